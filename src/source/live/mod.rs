//! One stream of observations from a live cluster, which also knows what it could not see.
//!
//! Watches show objects, fields and field managers (`follower`). The API server's counters show
//! which resources are busy (`counters`). Samples of the requests in flight show accounts
//! (`requests`).

pub mod counters;
mod follower;
pub mod observation;
pub mod requests;
pub mod servers;

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use loopguard_core::{
    change::{Content, Operation},
    finding::Sample,
    time::{SECOND, Time},
};
use serde::de::IgnoredAny;
use tokio::{sync::watch, task::JoinSet, time::sleep};

use self::{
    counters::EventCounts,
    follower::{Collection, Follower, ShortList},
    observation::{ObjectEvent, Observation, Receiver, Sender, WatchState},
};
use crate::{
    clock::Clock,
    k8s::{Api, Fault, Form, discovery::Resource, login::Login, within},
};

/// The wait for the cluster's first answer, and for a server that rejects everything to relent.
pub const FIRST_ANSWER: Duration = SECOND.saturating_mul(8);

/// The busy resources that are watched beside ConfigMaps, Secrets and workloads.
pub const MAX_BUSY: usize = 20;

/// Why a resource is watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// Someone asked for it, or it is a ConfigMap or Secret.
    #[default]
    Wanted,
    /// The counters show it to be busy from the start, or only later.
    Busy,
    BusyLater,
    /// It is a workload, which a loop may roll far too seldom to make it busy.
    Workload,
    /// There are no counters, and it is often fought over.
    Usual,
}

impl Purpose {
    pub fn is_from_the_start(self) -> bool {
        matches!(self, Self::Wanted | Self::Workload)
    }
}

/// How much of each object is asked for.
#[derive(Clone, Copy)]
pub enum ObjectAccess {
    Metadata,
    AllButSecretData,
    Everything,
}

/// How one resource's watch has fared.
#[derive(Debug, Default)]
pub struct Coverage {
    pub purpose: Purpose,
    pub form: Form,
    /// The only namespace that is watched.
    pub namespace: Option<String>,
    pub since: Option<Time>,
    /// How often it has had to start again from the present.
    pub restarts: u32,
    /// It had no object when it started.
    pub was_empty: bool,
    pub events: u64,
    /// It has been asked to catch up, and has not yet done so.
    pub is_behind: bool,
    /// The events that arrived only while it caught up.
    pub late_events: u64,
    /// Why it is not running now.
    pub fault: Option<Fault>,
}

impl Coverage {
    pub fn is_refused(&self) -> bool {
        self.fault.as_ref().is_some_and(Fault::is_refusal)
    }

    pub fn is_running(&self) -> bool {
        self.since.is_some() && self.fault.is_none()
    }

    /// Whether there is no need to wait for it to start.
    pub fn is_settled(&self) -> bool {
        self.is_running() || self.is_refused()
    }

    pub fn has_had_objects(&self) -> bool {
        !self.was_empty || self.events > 0
    }

    /// Whether it is being sent the writes in this namespace.
    pub fn covers(&self, namespace: &str) -> bool {
        self.is_running() && self.namespace.as_ref().is_none_or(|only| only == namespace)
    }

    fn update(&mut self, state: &WatchState, now: Time) {
        self.fault = None;
        match state {
            WatchState::Started { namespace, is_empty } => {
                if self.since.is_some() && self.namespace == *namespace {
                    self.restarts += 1;
                } else {
                    self.since = Some(now);
                    self.was_empty = *is_empty;
                    self.namespace.clone_from(namespace);
                }
            }
            WatchState::Resumed => {}
            WatchState::CaughtUp => self.is_behind = false,
            WatchState::Failed(fault) => {
                self.is_behind &= !fault.is_refusal();
                self.fault = Some(fault.clone());
            }
        }
    }
}

/// By resource.
pub type Coverages = BTreeMap<Arc<str>, Coverage>;

pub struct LiveStream {
    pub api: Api,
    pub sender: Sender,
    /// The only namespace that was asked for.
    pub namespace: Option<String>,
    /// The API server has not said whether that namespace exists.
    pub doubts_namespace: bool,
    /// The name of the only object that was asked for.
    pub name: Option<String>,
    pub watches: Coverages,
    reads: ObjectAccess,
    receiver: Receiver,
    catch_up: watch::Sender<()>,
    followers: JoinSet<()>,
}

impl LiveStream {
    /// Fails if the cluster cannot be reached, or has no such namespace.
    pub async fn open(
        login: &Login,
        namespace: Option<String>,
        reads: ObjectAccess,
    ) -> Result<Self> {
        let api = Api::new(login.client().await?);
        let (path, form) = match &namespace {
            Some(name) => (format!("/api/v1/namespaces/{name}"), Form::Metadata),
            None => ("/api".into(), Form::Whole),
        };
        let answer = within(FIRST_ANSWER, api.json::<IgnoredAny>(&path, form)).await;
        // A server that only sheds load is worth waiting for.
        if let Err(fault @ (Fault::Unanswered(_) | Fault::Unauthenticated)) = &answer {
            bail!("{fault}");
        }
        if let (Err(Fault::Absent), Some(name)) = (&answer, &namespace) {
            bail!("the cluster has no namespace {name}. `kubectl get namespaces` lists them");
        }
        let doubts_namespace = answer.is_err();
        Ok(Self { namespace, doubts_namespace, ..Self::new(api, reads) })
    }

    /// A stream for all namespaces, with no watch yet.
    pub fn new(api: Api, reads: ObjectAccess) -> Self {
        let (sender, receiver) = Sender::new(Clock::start());
        Self {
            api,
            sender,
            namespace: None,
            doubts_namespace: false,
            name: None,
            watches: Coverages::new(),
            reads,
            receiver,
            catch_up: watch::Sender::default(),
            followers: JoinSet::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.sender.clock.now()
    }

    pub fn watch(&mut self, resource: Resource, purpose: Purpose) {
        self.spawn(Arc::clone(&resource.name), purpose, async { Ok(resource) });
    }

    /// Has each watch from now on follow one object, which is in the context's namespace unless
    /// another was asked for. Gives its name, and its present state for the first write to be
    /// compared with.
    pub async fn narrow_to(
        &mut self,
        resource: &Resource,
        name: String,
    ) -> Result<(Sample, ObjectEvent)> {
        let namespace = self.namespace.take().unwrap_or_else(|| self.api.own_namespace().into());
        self.namespace = resource.is_namespaced.then_some(namespace);
        let sample = Sample {
            resource: resource.name.to_string(),
            namespace: self.namespace.clone().unwrap_or_default(),
            name: name.clone(),
            uid: String::new(),
        };
        let escaped: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        let path = format!("{}/{escaped}", resource.path(self.namespace.as_deref()));
        let form = self.form(&resource.name);
        let object = match self.api.json(&path, form).await {
            Err(Fault::Absent) => bail!("the cluster has no {sample}"),
            object => object.with_context(|| format!("cannot read {sample}"))?,
        };
        self.name = Some(name);
        let resource = Arc::clone(&resource.name);
        Ok((
            sample,
            ObjectEvent { resource, form, operation: Operation::Update, object, generation: 1 },
        ))
    }

    fn form(&self, resource: &str) -> Form {
        match self.reads {
            ObjectAccess::Metadata => Form::Metadata,
            ObjectAccess::AllButSecretData if Content::of(resource) == Content::Bytes => {
                Form::Metadata
            }
            ObjectAccess::AllButSecretData | ObjectAccess::Everything => Form::Whole,
        }
    }

    /// Adds a resource, and says whether there was room. Whether it can be watched shows later.
    pub fn watch_by_name(&mut self, name: &str, version: &str, purpose: Purpose) -> bool {
        if let Some(known) = self.watches.get_mut(name) {
            let was_optional = matches!(known.purpose, Purpose::Workload | Purpose::Usual);
            if was_optional && purpose != Purpose::Usual {
                known.purpose = purpose;
            }
            return true;
        }
        let added = self.watches.values().filter(|one| !one.purpose.is_from_the_start());
        if added.filter(|one| !one.is_refused()).count() >= MAX_BUSY {
            return false;
        }
        let api = self.api.clone();
        let is_narrowed = self.namespace.is_some();
        let name = Arc::<str>::from(name);
        let version = version.to_owned();
        self.spawn(Arc::clone(&name), purpose, async move {
            loop {
                match Resource::at(&api, &name, &version).await {
                    Ok(resource) if is_narrowed && !resource.is_namespaced => {
                        break Err(Fault::Absent);
                    }
                    Err(fault) if fault != Fault::Absent => sleep(SECOND * 2).await,
                    found => break found,
                }
            }
        });
        true
    }

    /// Asks how many objects a resource has. Without the permission, no answer is observed.
    pub fn ask_for_size(&mut self, name: String, version: String) {
        let api = self.api.clone();
        let sender = self.sender.clone();
        self.followers.spawn(async move {
            let Ok(resource) = Resource::at(&api, &name, &version).await else { return };
            if let Ok(list) = ShortList::of(&api, &resource.path(None)).await {
                sender.send(Observation::Size(name, list.size())).await;
            }
        });
    }

    fn spawn(
        &mut self,
        name: Arc<str>,
        purpose: Purpose,
        resource: impl Future<Output = Result<Resource, Fault>> + Send + 'static,
    ) {
        if self.watches.contains_key(&name) {
            return;
        }
        let form = self.form(&name);
        self.watches.insert(Arc::clone(&name), Coverage { purpose, form, ..Coverage::default() });
        let api = self.api.clone();
        let sender = self.sender.clone();
        let namespace = self.namespace.clone();
        let object = self.name.clone();
        let catch_up = self.catch_up.subscribe();
        self.followers.spawn(async move {
            match resource.await {
                Ok(resource) => {
                    let namespace = namespace.filter(|_| resource.is_namespaced);
                    let collection = Collection { resource, namespace, name: object, form };
                    Follower::new(api, collection, sender, catch_up).run().await;
                }
                Err(fault) => {
                    sender.send(Observation::Watch(name, WatchState::Failed(fault))).await;
                }
            }
        });
    }

    /// Nothing is lost if this is dropped while it waits.
    pub async fn next(&mut self) -> (Time, Observation) {
        let (time, observation) = self.receiver.recv().await.expect("we keep a sender");
        match &observation {
            Observation::Event(event) => {
                let coverage = self.coverage(&event.resource);
                coverage.events += 1;
                if coverage.is_behind {
                    coverage.late_events += 1;
                }
            }
            Observation::Watch(resource, state) => self.coverage(resource).update(state, time),
            _ => {}
        }
        (time, observation)
    }

    fn coverage(&mut self, resource: &str) -> &mut Coverage {
        self.watches.get_mut(resource).expect("only a watched resource is observed")
    }

    /// Gives `take` each observation until `done` holds, or `patience` runs out.
    pub async fn read_until(
        &mut self,
        done: impl Fn(&Coverage) -> bool,
        patience: Duration,
        mut take: impl FnMut(&Coverages, Time, Observation),
    ) {
        let mut late = pin!(sleep(patience));
        while !self.watches.values().all(&done) {
            tokio::select! {
                (time, observation) = self.next() => take(&self.watches, time, observation),
                () = &mut late => return,
            }
        }
    }

    /// Has each watch prove that it has sent every write up to now. A stalled connection looks just
    /// like silence, so no verdict may rest on a watch that is still behind afterwards.
    pub async fn catch_up(
        &mut self,
        patience: Duration,
        take: impl FnMut(&Coverages, Time, Observation),
    ) {
        for coverage in self.watches.values_mut() {
            coverage.is_behind = coverage.since.is_some();
        }
        self.catch_up.send_replace(());
        self.read_until(|coverage| !coverage.is_behind, patience, take).await;
    }
}

/// Those of the watches that see all that the counters count.
pub fn event_counts(watches: &Coverages) -> EventCounts {
    let whole = watches.iter().filter(|(_, one)| one.is_running() && one.namespace.is_none());
    let whole = whole.filter(|(_, one)| !one.is_behind);
    whole.map(|(name, one)| (name.clone(), (one.events, one.restarts))).collect()
}
