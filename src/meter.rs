//! Counting events over time, in a few bytes.

use std::time::Duration;

use crate::time::{MINUTE, SECOND, Stamp, TEN_MINUTES, TEN_SECONDS, Time};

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
        let went_back = self.start.since(now) > period;
        match now.since(self.start) {
            age if went_back || age >= period * 2 || self.current == 0 && self.previous == 0 => {
                Self { start: now, current: 0, previous: 0 }
            }
            age if age >= period => {
                Self { start: self.start + period, current: 0, previous: self.current }
            }
            _ => self,
        }
    }
}

/// How long events have kept up a rate. Each event buys time, and little can be saved up, so a
/// burst does not pass for a steady stream.
#[derive(Clone, Copy, Default)]
pub struct Streak(Option<(Stamp, Stamp)>);

impl Streak {
    /// The longest pause that a streak survives, unless its rate is slower than that.
    const MOST_SAVED: Duration = TEN_SECONDS;

    /// Counts an event, and says whether the rate has been kept up for a minute.
    pub fn add(&mut self, per_second: f64, now: Stamp) -> bool {
        self.extend(per_second, now) >= MINUTE
    }

    /// Counts an event, and gives the streak's length, up to ten minutes.
    pub fn extend(&mut self, per_second: f64, now: Stamp) -> Duration {
        // A tenth of leeway, so that jitter does not break a streak at the threshold itself.
        let bought = SECOND.div_f64(per_second * 0.9);
        self.lapse(now);
        let (since, saved) =
            self.0.map_or((now, SECOND), |(since, until)| (since, until.since(now)));
        let lasted = now.since(since);
        let until = now + (saved + bought).min(Self::MOST_SAVED.max(bought));
        self.0 = Some((since + lasted.saturating_sub(TEN_MINUTES), until));
        lasted
    }

    /// Ends a streak that has run out, before its stamps can wrap.
    pub fn lapse(&mut self, now: Stamp) {
        self.0.take_if(|(_, until)| !now.since(*until).is_zero());
    }
}

/// The average rate over the last twenty minutes, or since the first event if that is less.
#[derive(Default)]
pub struct Average {
    /// The events in each minute of the clock, at that minute's number modulo the length.
    minutes: [u32; 20],
    /// The first event and the last.
    span: Option<(Time, Time)>,
}

impl Average {
    const MINUTES: u64 = 20;

    pub fn add(&mut self, now: Time) {
        if self.span.is_some_and(|(_, last)| last.since(now) > MINUTE) {
            // The clock has gone back.
            *self = Self::default();
        }
        let (_, last) = self.span.get_or_insert((now, now));
        let now = now.max(*last);
        let passed = minute(std::mem::replace(last, now)) + 1..=minute(now);
        for minute in passed.take(Self::MINUTES as usize) {
            self.minutes[(minute % Self::MINUTES) as usize] = 0;
        }
        let count = &mut self.minutes[(minute(now) % Self::MINUTES) as usize];
        *count = count.saturating_add(1);
    }

    /// The time from the first event to the last.
    pub fn life(&self) -> Duration {
        self.span.map_or(Duration::ZERO, |(first, last)| last.since(first))
    }

    /// The rate as of the last event.
    pub fn per_second(&self) -> f64 {
        let Some((_, last)) = self.span else { return 0.0 };
        let oldest = Time::from_millis((minute(last) + 1).saturating_sub(Self::MINUTES) * 60_000);
        let seconds = self.life().min(last.since(oldest)).as_secs_f64();
        self.minutes.iter().copied().map(f64::from).sum::<f64>() / seconds.max(1.0)
    }
}

fn minute(time: Time) -> u64 {
    time.millis() / 60_000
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
    /// The seconds over which an event fades to about a third.
    const MEMORY: f64 = 20.0;

    /// Forgets the past, for when it no longer says anything of the present.
    pub fn restart(&mut self, now: Time) {
        *self = Self::default();
        self.add(now);
    }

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
    fn an_average_spans_its_life_and_then_twenty_minutes() {
        let mut average = Average::default();
        times(601, 100).for_each(|now| average.add(now));
        assert_eq!((average.life(), average.per_second().round()), (MINUTE, 10.0));
        times(600, 1000).skip(61).for_each(|now| average.add(now));
        assert_eq!((average.per_second() * 10.0).round(), 19.0);
        times(1300, 1000).skip(600).for_each(|now| average.add(now));
        assert_eq!((average.per_second() * 10.0).round(), 10.0);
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
