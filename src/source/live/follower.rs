//! Follows one collection from the present on, without ever listing it.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use kube::core::Status;
use loopguard_core::{
    change::Operation,
    time::{MINUTE, SECOND},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::observation::{ObjectEvent, Observation, Sender, WatchState};
use crate::k8s::{Api, Fault, Form, discovery::Resource};

/// The longest event. Go's JSON spends six bytes on some characters of an object's 1.5 MiB.
const MAX_EVENT: u64 = 10 << 20;

/// The silence after which a connection is taken for dead. A bookmark comes about once a minute.
const LONGEST_SILENCE: Duration = MINUTE.saturating_mul(3);

/// The wait before a watch starts again.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = SECOND.saturating_mul(8);

/// What is watched, and how much of each object is sent.
#[derive(Clone, Debug)]
pub struct Collection {
    pub resource: Resource,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    /// `None` for all objects.
    pub name: Option<String>,
    pub form: Form,
}

#[derive(Deserialize)]
struct WatchLine {
    #[serde(rename = "type")]
    kind: EventType,
    object: Box<RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// A list of at most one object.
#[derive(Deserialize)]
pub struct ShortList {
    metadata: VersionMetadata,
    items: Option<Vec<IgnoredAny>>,
}

impl ShortList {
    /// The metadata of one object is the least that gives a collection's version and size.
    pub async fn of(api: &Api, path: &str) -> Result<Self, Fault> {
        api.json(&format!("{path}?limit=1"), Form::MetadataList).await
    }

    pub fn size(&self) -> u64 {
        self.items.iter().flatten().count() as u64 + self.metadata.remaining_item_count
    }
}

/// An object, of which only the version is read.
#[derive(Deserialize)]
struct Versioned {
    metadata: VersionMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionMetadata {
    resource_version: String,
    #[serde(default)]
    remaining_item_count: u64,
}

pub struct Follower {
    api: Api,
    collection: Collection,
    sender: Sender,
    /// Changes with each request to catch up, and is marked as seen once that is done.
    catch_up: watch::Receiver<()>,
    /// The resourceVersion of the last event, from which the watch goes on.
    version: Option<String>,
    /// What to report once the next connection is open.
    opening: WatchState,
    generation: u32,
    backoff: Duration,
}

impl Follower {
    pub fn new(
        api: Api,
        collection: Collection,
        sender: Sender,
        catch_up: watch::Receiver<()>,
    ) -> Self {
        Self {
            api,
            collection,
            sender,
            catch_up,
            version: None,
            opening: WatchState::Resumed,
            generation: 0,
            backoff: FIRST_BACKOFF,
        }
    }

    /// Runs until it is dropped. Whoever may not watch all namespaces may still be the admin of
    /// their own, so that one is watched for as long as all are forbidden.
    pub async fn run(mut self) {
        let Collection { resource, namespace, .. } = &self.collection;
        let may_narrow = resource.is_namespaced && namespace.is_none();
        loop {
            match self.connect().await {
                Err(Fault::Forbidden) if may_narrow && self.generation == 0 => {
                    self.narrow_while_forbidden().await;
                }
                outcome => self.recover(outcome).await,
            }
        }
    }

    async fn narrow_while_forbidden(&mut self) {
        let namespace = Some(self.api.own_namespace().into());
        let own = Collection { namespace, ..self.collection.clone() };
        let mut own = Self::new(self.api.clone(), own, self.sender.clone(), self.catch_up.clone());
        let follow_own = async {
            loop {
                let outcome = own.connect().await;
                own.recover(outcome).await;
            }
        };
        let is_allowed = async {
            loop {
                sleep(self.next_backoff()).await;
                self.version = None;
                if self.open("").await.is_ok() {
                    break;
                }
            }
        };
        tokio::select! {
            () = follow_own => {}
            () = is_allowed => {}
        }
        self.generation = own.generation;
    }

    /// Reads one connection until it ends, or until there is a request to catch up.
    async fn connect(&mut self) -> Result<(), Fault> {
        if self.catch_up.has_changed().unwrap_or(false) {
            self.catch_up().await?;
            self.catch_up.mark_unchanged();
            self.report(WatchState::CaughtUp).await;
        }
        let mut requests = self.catch_up.clone();
        tokio::select! {
            outcome = self.read("", None) => outcome,
            Ok(()) = requests.changed() => Ok(()),
        }
    }

    /// Reports why a connection has ended, and waits before the next.
    async fn recover(&mut self, outcome: Result<(), Fault>) {
        let mut requests = self.catch_up.clone();
        if let Err(fault) = outcome {
            if fault == Fault::Expired {
                self.version = None;
            }
            // A request to catch up that has already failed must not cut the wait short again.
            requests.mark_unchanged();
            self.report(WatchState::Failed(fault)).await;
        }
        timeout(self.next_backoff(), requests.changed()).await.ok();
    }

    fn next_backoff(&mut self) -> Duration {
        let backoff = self.backoff;
        self.backoff = LONGEST_BACKOFF.min(backoff * 2);
        backoff
    }

    /// Reads on new connections until an event has the collection's present version. Other kinds
    /// raise that version too, so it also ends when the server has nothing to send for a second.
    async fn catch_up(&mut self) -> Result<(), Fault> {
        let present =
            ShortList::of(&self.api, &self.path()).await?.metadata.resource_version.parse().ok();
        loop {
            let before = self.version.clone();
            let opened = Instant::now();
            self.read("timeoutSeconds=1&", present).await?;
            if self.has_reached(present) {
                return Ok(());
            }
            if opened.elapsed() < SECOND {
                return Err(Fault::broken());
            }
            if self.version == before {
                return Ok(());
            }
        }
    }

    fn has_reached(&self, goal: Option<u64>) -> bool {
        let version = self.version.as_ref().and_then(|version| version.parse().ok());
        goal.is_some() && version >= goal
    }

    async fn report(&self, state: WatchState) {
        let resource = Arc::clone(&self.collection.resource.name);
        self.sender.send(Observation::Watch(resource, state)).await;
    }

    fn path(&self) -> String {
        self.collection.resource.path(self.collection.namespace.as_deref())
    }

    /// A watch with no version would be sent every object, so the first asks for the present one.
    async fn open(&mut self, options: &str) -> Result<impl AsyncBufRead + use<>, Fault> {
        let path = self.path();
        let version = match &self.version {
            Some(version) => version,
            None => {
                let ShortList { metadata, items } = ShortList::of(&self.api, &self.path()).await?;
                if matches!(&*metadata.resource_version, "" | "0") {
                    return Err(Fault::Absent);
                }
                self.opening = WatchState::Started {
                    namespace: self.collection.namespace.clone(),
                    is_empty: items.is_none_or(|items| items.is_empty()),
                };
                self.version.insert(metadata.resource_version)
            }
        };
        let mut query =
            format!("watch=true&allowWatchBookmarks=true&{options}resourceVersion={version}");
        if let Some(name) = &self.collection.name {
            query += "&fieldSelector=metadata.name%3D";
            query.extend(form_urlencoded::byte_serialize(name.as_bytes()));
        }
        self.api.stream(&format!("{path}?{query}"), self.collection.form).await
    }

    /// Reports the events of one connection, until the server closes it or `goal` is reached.
    /// Nothing is lost if this is dropped.
    async fn read(&mut self, options: &str, goal: Option<u64>) -> Result<(), Fault> {
        let mut stream = pin!(self.open(options).await?);
        self.report(self.opening.clone()).await;
        if let WatchState::Started { .. } = self.opening {
            self.opening = WatchState::Resumed;
            self.generation += 1;
        }
        while !self.has_reached(goal) {
            let mut line = Vec::new();
            let mut bounded = stream.as_mut().take(MAX_EVENT);
            let read = timeout(LONGEST_SILENCE, bounded.read_until(b'\n', &mut line)).await;
            match serde_json::from_slice(&line) {
                Ok(line) => self.take(line).await?,
                // The same line would come again, so the watch starts anew after it.
                Err(_) if line.ends_with(b"\n") || bounded.limit() == 0 => {
                    return Err(Fault::Expired);
                }
                Err(_) if matches!(read, Ok(Ok(0))) => break,
                Err(_) => return Err(Fault::broken()),
            }
        }
        Ok(())
    }

    async fn take(&mut self, WatchLine { kind, object }: WatchLine) -> Result<(), Fault> {
        let operation = match kind {
            EventType::Added => Some(Operation::Create),
            EventType::Modified => Some(Operation::Update),
            EventType::Deleted => Some(Operation::Delete),
            EventType::Bookmark => None,
            EventType::Error => {
                let status = serde_json::from_str::<Status>(object.get());
                return Err(Fault::of_code(status.map_err(|_| Fault::unreadable())?.code));
            }
        };
        let read = serde_json::from_str::<Versioned>(object.get()).map_err(|_| Fault::Expired)?;
        if let Some(operation) = operation {
            let resource = Arc::clone(&self.collection.resource.name);
            let form = self.collection.form;
            let event =
                ObjectEvent { resource, form, operation, object, generation: self.generation };
            self.sender.send(Observation::Event(event)).await;
        }
        self.version = Some(read.metadata.resource_version);
        self.backoff = FIRST_BACKOFF;
        Ok(())
    }
}
