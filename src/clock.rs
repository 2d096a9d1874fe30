//! The time of day, for the parts that may ask.

use std::time::{Duration, SystemTime};

use kube::api::ObjectMeta;
use loopguard_core::time::Time;
use tokio::time::Instant;

/// How far a clock may be from the API server's. This is more than a request may take, so that a
/// slow answer is not mistaken for a wrong clock.
const MAX_SKEW: Duration = Duration::from_secs(15);

/// This machine's wall clock.
pub fn now() -> Time {
    Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// When the API server created an object, by its own clock.
pub fn created(metadata: &ObjectMeta) -> Option<Time> {
    Time::of(metadata.creation_timestamp.as_ref()?.0)
}

/// A clock that never jumps, so that setting the machine's clock cannot squeeze a minute of writes
/// into a second.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    start_time: Time,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), start_time: now() }
    }

    /// Starts from this machine's time, which is more precise, unless the API server's is far off.
    pub fn start_near(api_server_time: Time) -> Self {
        let local = Self::start();
        if local.is_near(api_server_time) {
            return local;
        }
        Self { start_time: api_server_time, ..local }
    }

    pub fn is_near(&self, time: Time) -> bool {
        self.now().since(time) <= MAX_SKEW && time.since(self.now()) <= MAX_SKEW
    }

    pub fn now(&self) -> Time {
        self.start_time + self.started.elapsed()
    }
}

#[test]
fn a_clock_follows_the_api_server_when_this_machine_is_two_hours_ahead_or_behind() {
    let two_hours = 2 * 60 * 60 * 1000;
    for millis in [now().millis() - two_hours, now().millis() + two_hours] {
        let api_server_time = Time::from_millis(millis);
        assert!(!Clock::start().is_near(api_server_time));
        assert!(Clock::start_near(api_server_time).is_near(api_server_time));
    }
}
