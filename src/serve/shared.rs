//! What every connection and task can reach.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use tracing_appender::non_blocking::ErrorCounter;

use super::{
    body::Bodies, connections::Connections, counters::Counters, paths::HookPaths,
    state::ReplicaState, tls::Tls,
};
use crate::process;

/// How long readiness waits for a leader that has read the WriteLoops.
const START_WAIT: Duration = Duration::from_secs(3);

pub struct Shared {
    pub replica: ReplicaState,
    pub paths: Arc<HookPaths>,
    pub tls: RwLock<Tls>,
    pub counters: Counters,
    pub dropped_lines: ErrorCounter,
    pub bodies: Arc<Bodies>,
    pub connections: Arc<Connections>,
    /// Whether metrics may name objects and fields.
    pub names_objects: bool,
    pub viewing: Arc<tokio::sync::Mutex<()>>,
    started: Instant,
    has_been_ready: AtomicBool,
    stopping: AtomicBool,
}

impl Shared {
    pub fn new(
        replica: ReplicaState,
        paths: Arc<HookPaths>,
        tls: Tls,
        counters: Counters,
        dropped_lines: ErrorCounter,
        names_objects: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            replica,
            paths,
            tls: RwLock::new(tls),
            counters,
            dropped_lines,
            bodies: Arc::default(),
            connections: Connections::new(process::connection_capacity()),
            names_objects,
            viewing: Arc::default(),
            started: Instant::now(),
            has_been_ready: false.into(),
            stopping: false.into(),
        })
    }

    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Once this is over it never comes back, whatever becomes of the Lease.
    pub fn is_starting(&self) -> bool {
        let is_settled = self.replica.is_settled() || self.started.elapsed() >= START_WAIT;
        self.has_been_ready.fetch_or(is_settled && self.paths.are_known(), Relaxed);
        !self.has_been_ready.load(Relaxed)
    }

    /// Runs `work`, and turns a panic into `None` and a count.
    pub fn contain<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(work)).inspect_err(|_| _ = self.counters.faults.inc()).ok()
    }

    /// A replica with no cluster.
    #[cfg(test)]
    pub fn for_test() -> Arc<Self> {
        use super::{
            state::ActiveGuard,
            tls::{Clients, KeyPair},
        };
        let mode = loopguard_core::policy::Mode::Audit;
        let replica = ReplicaState::new("test", mode, "a/b".parse().unwrap(), Default::default());
        replica.activate(ActiveGuard::standalone);
        let tls = Tls::new(KeyPair::self_signed().unwrap(), Clients::anyone());
        let dropped_lines = tracing_appender::non_blocking(std::io::sink()).0.error_counter();
        Self::new(
            replica,
            HookPaths::fixed(),
            tls,
            Counters::new(std::iter::empty()),
            dropped_lines,
            false,
        )
    }
}
