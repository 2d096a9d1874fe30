//! The table of open connections, which decides when each has had its time.
//!
//! A full table never turns a newcomer away, since the newcomer may be the API server or a
//! probe. It closes the connection that looks least useful instead.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Time for the TLS handshake and the first request's headers. Go gives up on a handshake after
/// the same time.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer than the API server's own 90 s, so that it is the one to hang up and never sends a
/// review down a connection that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);

pub struct Connections {
    capacity: usize,
    table: Mutex<OpenConnections>,
}

#[derive(Default)]
struct OpenConnections {
    next_id: u64,
    open: HashMap<u64, Arc<Connection>>,
}

struct Connection {
    activity: Mutex<Activity>,
    close: CancellationToken,
}

#[derive(Clone, Copy)]
struct Activity {
    /// When the connection was opened, or last sent a request.
    time: Instant,
    is_silent: bool,
}

impl Activity {
    fn deadline(self) -> Instant {
        self.time + if self.is_silent { FIRST_REQUEST_TIMEOUT } else { IDLE_TIMEOUT }
    }
}

impl Connections {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, table: Mutex::default() })
    }

    pub fn count(&self) -> usize {
        self.table.lock().open.len()
    }

    pub fn is_full(&self) -> bool {
        self.count() >= self.capacity
    }

    pub fn open(self: &Arc<Self>, now: Instant) -> Slot {
        let state = Arc::new(Connection {
            activity: Mutex::new(Activity { time: now, is_silent: true }),
            close: CancellationToken::new(),
        });
        let mut table = self.table.lock();
        let id = table.next_id;
        table.next_id += 1;
        table.open.insert(id, Arc::clone(&state));
        Slot { id, state, connections: Arc::clone(self) }
    }

    /// Closes the connection that has been quiet for longest, if that is at least `min_quiet`.
    ///
    /// Once half of the connections have never sent a request, only those are candidates. So a
    /// flood of stalled handshakes pushes out its own kind, and a table full of idle
    /// connections does not push out each newcomer in mid-handshake.
    pub fn evict(&self, now: Instant, min_quiet: Duration) -> bool {
        let mut table = self.table.lock();
        let all = || table.open.iter().map(|(id, state)| (*id, *state.activity.lock()));
        let silent = all().filter(|(_, activity)| activity.is_silent).count();
        let only_silent = silent * 2 >= table.open.len();
        let victim = all()
            .filter(|(_, activity)| activity.is_silent || !only_silent)
            .filter(|(_, activity)| now.duration_since(activity.time) >= min_quiet)
            .min_by_key(|(id, activity)| (activity.time, *id));
        let state = victim.and_then(|(id, _)| table.open.remove(&id));
        state.inspect(|state| state.close.cancel()).is_some()
    }

    /// Closes the connections whose time is up, and says how many there were.
    pub fn close_expired(&self, now: Instant) -> usize {
        let mut table = self.table.lock();
        let expired = table.open.extract_if(|_, state| state.activity.lock().deadline() <= now);
        expired.inspect(|(_, state)| state.close.cancel()).count()
    }
}

/// One connection's place in the table, given up on drop.
pub struct Slot {
    id: u64,
    state: Arc<Connection>,
    connections: Arc<Connections>,
}

impl Slot {
    pub fn note_request(&self, now: Instant) {
        *self.state.activity.lock() = Activity { time: now, is_silent: false };
    }

    /// Resolves when the table wants the connection closed.
    pub async fn closed(&self) {
        self.state.close.cancelled().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.table.lock().open.remove(&self.id);
    }
}

#[cfg(test)]
mod tests;
