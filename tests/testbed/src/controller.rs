//! A small controller for one ConfigMap on a real API server.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::PostParams,
    runtime::{WatchStreamExt, watcher},
};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use crate::{Account, Edit, Moment};

/// What makes a controller look at its object.
#[derive(Clone, Copy)]
pub enum Wakes {
    /// This many milliseconds after each change. It retries a failed write as client-go does.
    After(u64),
    /// Every so many milliseconds, and at no other time.
    Every(u64),
}

#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub stored: u32,
    pub refused: u32,
    pub last_refusal: Option<Box<kube::core::Status>>,
    /// The last failure that was neither a rejection nor a conflict.
    pub error: Option<String>,
}

/// Runs until it is dropped.
pub struct Controller {
    counts: Arc<Mutex<Counts>>,
    _tasks: JoinSet<()>,
}

impl Controller {
    pub fn counts(&self) -> Counts {
        self.counts.lock().unwrap().clone()
    }
}

impl Account {
    pub fn control(&self, namespace: &str, name: &str, wakes: Wakes, edit: Edit) -> Controller {
        let api = self.api::<ConfigMap>(namespace);
        let counts = Arc::<Mutex<Counts>>::default();
        let (sender, mut cache) = watch::channel(None);
        let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let mut tasks = JoinSet::new();
        tasks.spawn(watcher(api.clone(), config).default_backoff().applied_objects().for_each(
            move |object| {
                object.into_iter().for_each(|object| drop(sender.send_replace(Some(object))));
                async {}
            },
        ));
        let tally = Arc::clone(&counts);
        tasks.spawn(async move {
            let mut failures = 0;
            loop {
                let (Wakes::After(pause) | Wakes::Every(pause)) = wakes;
                if let Wakes::After(_) = wakes {
                    tokio::select! {
                        _ = cache.changed() => {}
                        () = sleep(Duration::from_millis(5 << failures.min(18))), if failures > 0 => {}
                    }
                }
                // Its own write must not start the wait, or it would answer the next one early.
                let is_content = cache.borrow().as_ref().is_some_and(|now| wanted(now, &edit) == *now);
                if is_content && matches!(wakes, Wakes::After(_)) {
                    failures = 0;
                    continue;
                }
                sleep(Duration::from_millis(pause)).await;
                let Some(object) = cache.borrow_and_update().clone() else { continue };
                failures = if reconcile(&api, &object, &edit, &tally).await { 0 } else { failures + 1 };
            }
        });
        Controller { counts, _tasks: tasks }
    }

    /// Reads the object, edits it and writes it back, whether or not that changes it.
    pub async fn edit(&self, namespace: &str, name: &str, edit: &Edit) -> kube::Result<ConfigMap> {
        let api = self.api::<ConfigMap>(namespace);
        loop {
            let mut object = api.get(name).await?;
            edit.apply(&mut object, Moment::now());
            match api.replace(name, &PostParams::default(), &object).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                result => return result,
            }
        }
    }

    /// Creates a ConfigMap as `edit` wants it.
    pub async fn create(&self, namespace: &str, name: &str, edit: &Edit) -> ConfigMap {
        let mut object = ConfigMap::default();
        object.metadata.name = Some(name.into());
        edit.apply(&mut object, Moment::now());
        self.api(namespace)
            .create(&PostParams::default(), &object)
            .await
            .expect("create a ConfigMap")
    }
}

fn wanted(object: &ConfigMap, edit: &Edit) -> ConfigMap {
    let mut wanted = object.clone();
    edit.apply(&mut wanted, Moment::now());
    wanted
}

async fn reconcile(
    api: &Api<ConfigMap>,
    object: &ConfigMap,
    edit: &Edit,
    counts: &Mutex<Counts>,
) -> bool {
    let wanted = wanted(object, edit);
    if wanted == *object {
        return true;
    }
    let result = api
        .replace(object.metadata.name.as_deref().unwrap(), &PostParams::default(), &wanted)
        .await;
    let mut counts = counts.lock().unwrap();
    match &result {
        Ok(stored) => {
            counts.stored +=
                u32::from(stored.metadata.resource_version != object.metadata.resource_version)
        }
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        Err(kube::Error::Api(status)) if status.message.contains("denied the request") => {
            counts.refused += 1;
            counts.last_refusal = Some(status.clone());
        }
        Err(error) => counts.error = Some(error.to_string()),
    }
    result.is_ok()
}
