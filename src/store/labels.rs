//! Follows the labels of namespaces, for as long as the policy has a rule that asks about them.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    core::PartialObjectMeta,
    runtime::watcher::{self, DefaultBackoff, Event},
};
use loopguard_core::{guard::Guard, time::SECOND};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::k8s::errors::{WATCH_RETRY, WATCH_SECONDS, watch_failure};

/// How long labels are trusted without a watch. That outlasts the restart of an API server. After
/// it, a team may have taken its label off unseen.
const TRUSTED: Duration = SECOND.saturating_mul(30);

/// How often it looks whether the policy's need for labels has changed.
const POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct LabelWatch {
    is_up: AtomicBool,
}

impl LabelWatch {
    pub fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    pub async fn run(&self, client: &Client, guard: &Guard) {
        loop {
            self.is_up.store(false, Relaxed);
            let demand = guard.demand_for_labels();
            let changed = async {
                while guard.demand_for_labels() == demand {
                    sleep(POLL).await;
                }
            };
            tokio::select! {
                () = changed => {}
                () = self.follow(client, guard), if demand.is_some() => {}
            }
        }
    }

    /// Lists anew after each error, since only a list shows that the watch works again.
    async fn follow(&self, client: &Client, guard: &Guard) {
        let mut lost = Instant::now();
        let mut has_warned = false;
        for wait in DefaultBackoff::default() {
            let failure = self.reflect(client, guard).await.err();
            if self.is_up.swap(false, Relaxed) {
                lost = Instant::now();
                has_warned = false;
            }
            if lost.elapsed() >= TRUSTED {
                guard.on_namespaces(|known| known.retain(|_| false));
            }
            if let Some(error) = failure.as_ref().and_then(watch_failure).filter(|_| !has_warned) {
                warn!(
                    error,
                    "cannot follow namespace labels; where they are unknown, only auditing"
                );
                has_warned = true;
            }
            sleep(wait.min(WATCH_RETRY)).await;
        }
    }

    /// Copies the labels to the guard until the watch fails.
    async fn reflect(&self, client: &Client, guard: &Guard) -> watcher::Result<()> {
        let api = Api::<PartialObjectMeta<Namespace>>::all(client.clone());
        let config = watcher::Config::default().timeout(WATCH_SECONDS);
        let mut events = watcher::watcher(api, config).boxed();
        let set = |namespace: &PartialObjectMeta<Namespace>| {
            guard.on_namespaces(|known| known.set(&namespace.name_any(), namespace.labels()));
        };
        let mut listed = BTreeSet::new();
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(namespace) => {
                    set(&namespace);
                    listed.insert(namespace.name_any());
                }
                Event::InitDone => {
                    let listed = std::mem::take(&mut listed);
                    guard.on_namespaces(|known| known.retain(|name| listed.contains(name)));
                    self.is_up.store(true, Relaxed);
                    info!(namespaces = listed.len(), "following namespace labels");
                }
                Event::Apply(namespace) => set(&namespace),
                Event::Delete(namespace) => {
                    guard.on_namespaces(|known| known.remove(&namespace.name_any()));
                }
            }
        }
        Ok(())
    }
}
