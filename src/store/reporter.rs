//! Keeps a store in step with the API server, off the request path.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::StatusCode;
use futures::{StreamExt, TryStreamExt};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions, WatchEvent, WatchParams},
    core::DeserializeGuard,
    runtime::watcher::DefaultBackoff,
};
use loopguard_core::{
    guard::Guard,
    time::{SECOND, Time},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::{
    labels::LabelWatch,
    resource::WriteLoop,
    retries::Failure,
    sync::{Done, Store, Task},
};
use crate::{
    clock::Clock,
    k8s::errors::{WATCH_RETRY, cause},
};

/// Coalesces a burst of watch events.
const SYNC_INTERVAL: Duration = Duration::from_millis(250);

/// Each watch asks the API server to end it after this long. That end proves that the connection
/// was alive, and that no decision has been missed.
const WATCH_SECONDS: u32 = 10;

/// A leader that has had no such proof for this long only audits, since it may have been paused.
const LONGEST_IGNORANCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum WatchError {
    #[error("{}", cause(.0))]
    Api(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    Silence(#[from] tokio::time::error::Elapsed),
}

impl WatchError {
    fn is(&self, code: StatusCode) -> bool {
        matches!(self, Self::Api(kube::Error::Api(status)) if status.code == code)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReporterJob {
    Watching,
    WritingWriteLoops,
    WritingEvents,
}

pub struct Reporter {
    client: Client,
    guard: Arc<Guard>,
    clock: Clock,
    store: Mutex<Store>,
    changed: AtomicBool,
    /// The first list has succeeded or failed.
    started: AtomicBool,
    /// When the store's WriteLoops were last known to be current. `None` while it has none.
    current_at: Mutex<Option<Instant>>,
    failing: Mutex<Vec<ReporterJob>>,
    labels: LabelWatch,
}

impl Reporter {
    /// `guard` must be new: all that it counts is added to what the WriteLoops hold. It only audits
    /// until the WriteLoops have been read.
    pub fn new(client: Client, guard: Arc<Guard>, clock: Clock, replica: &str) -> Self {
        guard.set_only_audits(true);
        Self {
            client,
            guard,
            clock,
            store: Store::new(replica).into(),
            changed: false.into(),
            started: false.into(),
            current_at: None.into(),
            failing: Mutex::default(),
            labels: LabelWatch::default(),
        }
    }

    pub fn has_started(&self) -> bool {
        self.started.load(Relaxed)
    }

    /// Whether the guard knows of any pause, `allow` and keeper. Otherwise it only audits.
    pub fn knows_decisions(&self) -> bool {
        self.current_at.lock().is_some_and(|time| time.elapsed() < LONGEST_IGNORANCE)
    }

    pub fn is_up(&self) -> bool {
        self.has_started() && self.failing.lock().is_empty()
    }

    /// Whether the namespaces' labels are being followed.
    pub fn follows_labels(&self) -> bool {
        self.labels.is_up()
    }

    pub fn dropped(&self) -> u64 {
        self.store.lock().dropped
    }

    pub fn last_dropped(&self) -> Option<Time> {
        self.store.lock().last_dropped
    }

    /// How many WriteLoops hold something that this release cannot read.
    pub fn unreadable_write_loops(&self) -> u64 {
        self.store.lock().write_loops().loops().filter_map(|(_, it)| it.fault()).count() as u64
    }

    pub async fn run(&self) {
        let labels = self.labels.run(&self.client, &self.guard);
        tokio::join!(self.watch(), self.follow(), self.write(), labels);
    }

    /// Stores what the guard has counted since each WriteLoop's last refresh. Call it once `run` is
    /// over.
    pub async fn finish(&self) {
        const AT_ONCE: usize = 8;
        let tasks = {
            let mut store = self.store.lock();
            let now = self.clock.now();
            store.sync(&self.guard, now);
            store.last_tasks(now)
        };
        let send = |task| async move { drop(attempt(&self.client, &task).await) };
        futures::stream::iter(tasks).for_each_concurrent(AT_ONCE, send).await;
    }

    /// Keeps the store's WriteLoops current, and lists them anew after each error.
    async fn watch(&self) {
        for wait in DefaultBackoff::default() {
            let Err(error) = self.list_and_watch().await;
            if error.is(StatusCode::NOT_FOUND) {
                self.store.lock().write_loops().definition_removed();
                *self.current_at.lock() = None;
            }
            self.started.store(true, Relaxed);
            // A watch that has fallen behind ends with 410, which is routine.
            self.note(
                ReporterJob::Watching,
                (!error.is(StatusCode::GONE)).then(|| error.to_string()),
            );
            sleep(wait.min(WATCH_RETRY)).await;
        }
    }

    async fn list_and_watch(&self) -> Result<Infallible, WatchError> {
        let api = Api::<DeserializeGuard<WriteLoop>>::all(self.client.clone());
        let list = timeout(LONGEST_IGNORANCE, api.list(&ListParams::default())).await??;
        let mut version = list.metadata.resource_version.unwrap_or_default();
        {
            let mut store = self.store.lock();
            store.write_loops().listed(list.items.into_iter().map(WriteLoop::from));
            store.reconnected();
            store.sync(&self.guard, self.clock.now());
        }
        self.note(ReporterJob::Watching, None);
        // No Event may be due for days. If they still fail, the next one says so.
        self.note(ReporterJob::WritingEvents, None);
        loop {
            *self.current_at.lock() = Some(Instant::now());
            self.guard.set_only_audits(false);
            self.started.store(true, Relaxed);
            let longest = SECOND * WATCH_SECONDS + REQUEST_TIMEOUT;
            // A server that ends each watch at once must not make us spin.
            let watch = timeout(longest, self.watch_once(&api, &mut version));
            tokio::join!(watch, sleep(SYNC_INTERVAL)).0??;
        }
    }

    /// Copies the changes after `version` to the store, until the API server ends the watch.
    async fn watch_once(
        &self,
        api: &Api<DeserializeGuard<WriteLoop>>,
        version: &mut String,
    ) -> kube::Result<()> {
        let params = WatchParams::default().timeout(WATCH_SECONDS);
        let mut events = api.watch(&params, version).await?.boxed();
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(write_loop) | WatchEvent::Modified(write_loop) => {
                    *version = write_loop.resource_version().unwrap_or_default();
                    self.store.lock().write_loops().applied(write_loop.into());
                }
                WatchEvent::Deleted(write_loop) => {
                    *version = write_loop.resource_version().unwrap_or_default();
                    self.store.lock().write_loops().deleted(&write_loop.name_any());
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
            self.changed.store(true, Relaxed);
        }
        Ok(())
    }

    /// Passes the WriteLoops on to the guard, also while a write hangs.
    async fn follow(&self) {
        for beat in (0..4).cycle() {
            sleep(SYNC_INTERVAL).await;
            self.guard.set_only_audits(!self.knows_decisions());
            if self.changed.swap(false, Relaxed) || beat == 0 {
                self.store.lock().sync(&self.guard, self.clock.now());
            }
        }
    }

    async fn write(&self) {
        loop {
            let task = {
                let mut store = self.store.lock();
                let now = self.clock.now();
                store.sync(&self.guard, now);
                store.next_task(now)
            };
            let mut complaint = None;
            if let Some(task) = task {
                let done;
                (done, complaint) = attempt(&self.client, &task).await;
                if matches!(task, Task::Emit(_)) {
                    let is_routine = matches!(done, Err(Failure::Outdated));
                    self.note(ReporterJob::WritingEvents, complaint.take().filter(|_| !is_routine));
                }
                self.store.lock().finished(task, done, self.clock.now());
            }
            // The store knows of every WriteLoop, so one's success does not hide another's failure.
            let is_failing = self.store.lock().is_failing();
            if !is_failing || complaint.is_some() {
                self.note(ReporterJob::WritingWriteLoops, complaint.filter(|_| is_failing));
            }
            sleep(SECOND).await;
        }
    }

    /// Logs once when reporting starts to fail, and once when all of it works again.
    fn note(&self, activity: ReporterJob, failure: Option<String>) {
        let mut failing = self.failing.lock();
        let was_up = failing.is_empty();
        failing.retain(|other| *other != activity);
        match failure {
            Some(error) => {
                failing.push(activity);
                if was_up {
                    warn!(?activity, error, "cannot report to the cluster; judging goes on");
                }
            }
            None if !was_up && failing.is_empty() => info!("reporting to the cluster again"),
            None => {}
        }
    }
}

/// An API server that is this slow is taken not to answer, so that other WriteLoops get their turn.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// What became of `task`, and the words for a failure.
pub async fn attempt(client: &Client, task: &Task) -> (Done, Option<String>) {
    match timeout(REQUEST_TIMEOUT, send(client, task)).await {
        Ok(Ok(write_loop)) => (Ok(write_loop.map(Box::new)), None),
        Ok(Err(error)) => (Err(failure(task, &error)), Some(cause(&error))),
        Err(_) => (Err(Failure::Unserved), Some("the API server did not answer in time".into())),
    }
}

async fn send(client: &Client, task: &Task) -> kube::Result<Option<WriteLoop>> {
    let write_loops = Api::<WriteLoop>::all(client.clone());
    let post = PostParams { field_manager: Some("loopguard".into()), ..PostParams::default() };
    match task {
        Task::Create(write_loop) => write_loops.create(&post, write_loop).await.map(Some),
        Task::UpdateStatus { write_loop, .. } => {
            write_loops.replace_status(&write_loop.name_any(), &post, write_loop).await.map(Some)
        }
        Task::Delete(write_loop) => {
            // An operator may have written its spec since we looked.
            let unchanged = Preconditions {
                resource_version: write_loop.resource_version(),
                uid: write_loop.uid(),
            };
            let params = DeleteParams::default().preconditions(unchanged);
            write_loops.delete(&write_loop.name_any(), &params).await.map(|_| None)
        }
        Task::Emit(event) => {
            let events = Api::namespaced(client.clone(), &event.namespace().unwrap_or_default());
            events.create(&post, &**event).await.map(|_| None)
        }
    }
}

fn failure(task: &Task, error: &kube::Error) -> Failure {
    let status = match error {
        kube::Error::Api(status) => status,
        kube::Error::SerdeError(_) => return Failure::Unserved,
        _ => return Failure::Unreachable,
    };
    // The WriteLoop, or the Event's namespace, has just been deleted.
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let is_gone = (status.is_not_found() && !matches!(task, Task::Create(_)))
        || causes.any(|cause| cause.reason == "NamespaceTerminating");
    if is_gone || status.is_conflict() || status.is_already_exists() {
        Failure::Outdated
    } else if status.code < StatusCode::TOO_MANY_REQUESTS.as_u16() {
        Failure::Rejected
    } else {
        Failure::Unserved
    }
}
