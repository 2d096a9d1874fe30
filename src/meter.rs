//! Counting events over time, in a few bytes.

use std::time::Duration;

use crate::time::{MINUTE, SECOND, Stamp, Time};

/// Events in the last period, from this period's count and a share of the one before.
#[derive(Clone, Copy, Default)]
pub struct Window {
    start: Stamp,
    current: u16,
    previous: u16,
}

impl Window {
    pub fn add(&mut self, period: Duration, now: Stamp) {
        *self = self.rolled(period, now);
        self.current = self.current.saturating_add(1);
    }

    pub fn count(self, period: Duration, now: Stamp) -> u32 {
        let window = self.rolled(period, now);
        let overlap = 1.0 - now.since(window.start).div_duration_f32(period);
        u32::from(window.current) + (f32::from(window.previous) * overlap) as u32
    }

    fn rolled(self, period: Duration, now: Stamp) -> Self {
        match now.since(self.start) {
            age if age >= period * 2 || self.current == 0 && self.previous == 0 => {
                Self { start: now, current: 0, previous: 0 }
            }
            age if age >= period => {
                Self { start: self.start + period, current: 0, previous: self.current }
            }
            _ => self,
        }
    }
}

/// Whether events have kept up a rate for a whole minute. Each event buys time, and little can be
/// saved up, so a burst does not pass for a steady stream.
#[derive(Clone, Copy, Default)]
pub struct Streak(Option<(Stamp, Stamp)>);

impl Streak {
    const MOST_SAVED: Duration = SECOND.saturating_mul(10);

    pub fn add(&mut self, per_second: f64, now: Stamp) -> bool {
        // A tenth of leeway, so that jitter does not break a streak at the threshold itself.
        let bought = SECOND.div_f64(per_second * 0.9);
        let (since, saved) = match self.0 {
            Some((since, until)) if now.since(until).is_zero() => (since, until.since(now)),
            _ => (now, SECOND),
        };
        let lasted = now.since(since) >= MINUTE;
        let until = now + (saved + bought).min(Self::MOST_SAVED.max(bought));
        self.0 = Some((if now.since(since) > MINUTE * 2 { since + MINUTE } else { since }, until));
        lasted
    }
}

/// A rate limit that lets one second's worth through at once.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// Microseconds, so that a limit of thousands a second is still exact.
    paid_until: u64,
}

impl Pace {
    pub fn has_room(self, per_second: f64, now: Time) -> bool {
        let owed = self.paid_until.saturating_sub(now.millis() * 1000);
        owed == 0 || owed + Self::cost(per_second) <= 1_000_000
    }

    pub fn spend(&mut self, per_second: f64, now: Time) {
        self.paid_until = self.paid_until.max(now.millis() * 1000) + Self::cost(per_second);
    }

    fn cost(per_second: f64) -> u64 {
        (1e6 / per_second) as u64
    }
}

/// A rate for people to read: it follows a change within a minute, and is not zero between the
/// rounds of a slow loop.
#[derive(Clone, Copy, Default)]
pub struct Meter {
    level: f64,
    started: Option<Time>,
    latest: [Option<Time>; 4],
}

impl Meter {
    const MEMORY: f64 = 20.0;

    pub fn add(&mut self, now: Time) {
        self.level = self.level_at(now) + 1.0;
        self.started.get_or_insert(now);
        self.latest.rotate_right(1);
        self.latest[0] = Some(now);
    }

    pub fn per_second(&self, now: Time) -> f64 {
        let (Some(started), level) = (self.started, self.level_at(now)) else { return 0.0 };
        match self.latest[3] {
            Some(fourth_last) if level < 3.0 => 3.0 / now.since(fourth_last).as_secs_f64().max(1.0),
            _ => {
                let age = now.since(started).as_secs_f64().max(0.1);
                // The first event only starts the clock.
                let first = (-age / Self::MEMORY).exp();
                (level - first).max(0.0) / (Self::MEMORY * (1.0 - first))
            }
        }
    }

    pub fn per_minute(&self, now: Time) -> f64 {
        crate::text::rounded(self.per_second(now) * 60.0)
    }

    fn level_at(&self, now: Time) -> f64 {
        let idle = self.latest[0].map_or(0.0, |last| now.since(last).as_secs_f64());
        self.level * (-idle / Self::MEMORY).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `count` times, `step` milliseconds apart, which cross the point where stamps wrap.
    fn times(count: u64, step: u64) -> impl Iterator<Item = Time> {
        (0..count).map(move |n| Time::from_millis(u64::from(u32::MAX) - 20_000 + n * step))
    }

    #[test]
    fn a_window_counts_the_last_period() {
        let mut window = Window::default();
        for (n, now) in (1..).zip(times(300, 1000)) {
            window.add(MINUTE, now.stamp());
            assert!(window.count(MINUTE, now.stamp()).abs_diff(n.min(60)) <= 1, "{n}");
        }
    }

    #[test]
    fn a_streak_needs_the_rate_for_the_whole_minute() {
        let lasts = |count, step| {
            let mut streak = Streak::default();
            times(count, step).any(|now| streak.add(3.0, now.stamp()))
        };
        assert!(lasts(190, 333));
        assert!(!lasts(170, 333));
        assert!(!lasts(1000, 500));
        assert!(!lasts(5000, 2));
    }

    #[test]
    fn a_pace_lets_its_rate_through() {
        for (rate, expected) in [(50.0, 549), (0.5, 5)] {
            let mut pace = Pace::default();
            let passed = times(10_000, 1)
                .filter(|&now| pace.has_room(rate, now).then(|| pace.spend(rate, now)).is_some());
            assert_eq!(passed.count(), expected);
        }
    }

    #[test]
    fn a_meter_reads_fast_and_slow_rates() {
        for (count, step, per_minute) in [(8, 25, 2400.0), (4000, 25, 2400.0), (9, 300_000, 0.2)] {
            let mut meter = Meter::default();
            let last = times(count, step).inspect(|&now| meter.add(now)).last().unwrap();
            assert!((meter.per_minute(last) / per_minute - 1.0).abs() < 0.02, "{count} {step}");
        }
    }
}
