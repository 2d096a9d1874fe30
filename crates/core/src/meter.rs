//! Counting events over time, in a few bytes.

use std::time::Duration;

use crate::time::{SECOND, Stamp, TEN_MINUTES, TEN_SECONDS, Time};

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
        if self.is_over(now) {
            self.0 = None;
        }
    }

    pub fn is_over(self, now: Stamp) -> bool {
        self.0.is_none_or(|(_, until)| !now.since(until).is_zero())
    }
}

/// A number of events, with the times of the first and the last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub count: u64,
    pub first: Time,
    pub last: Time,
}

impl Period {
    pub fn add(&mut self, now: Time) {
        *self = self.join(Self { count: 1, first: now, last: now });
    }

    pub fn join(self, other: Self) -> Self {
        if self.count == 0 {
            return other;
        }
        if other.count == 0 {
            return self;
        }
        Self {
            count: self.count + other.count,
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }

    pub fn lasted(self) -> Duration {
        self.last.since(self.first)
    }

    pub fn per_second(self) -> f64 {
        self.count as f64 / self.lasted().max(SECOND).as_secs_f64()
    }
}

/// Which of the last sixteen events were of some kind.
#[derive(Clone, Copy, Default)]
pub struct Share {
    bits: u16,
    known: u8,
}

impl Share {
    pub fn add(&mut self, is_of_the_kind: bool) {
        self.bits = self.bits << 1 | u16::from(is_of_the_kind);
        self.known = (self.known + 1).min(u16::BITS as u8);
    }

    /// Makes the latest event one of the kind, if there has been any.
    pub fn mark_latest(&mut self) {
        self.bits |= u16::from(!self.is_empty());
    }

    pub fn is_empty(self) -> bool {
        self.known == 0
    }

    pub fn is_at_least_one_in(self, count: u32) -> bool {
        !self.is_empty() && self.bits.count_ones() * count >= self.known.into()
    }
}

/// The median of the last `N` spans of time, to the millisecond.
#[derive(Clone, Copy)]
pub struct Median<const N: usize> {
    /// The latest first.
    millis: [u32; N],
    known: u8,
}

impl<const N: usize> Default for Median<N> {
    fn default() -> Self {
        Self { millis: [0; N], known: 0 }
    }
}

impl<const N: usize> Median<N> {
    pub fn add(&mut self, span: Duration) {
        self.millis.rotate_right(1);
        self.millis[0] = span.as_millis().try_into().unwrap_or(u32::MAX);
        self.known = (self.known + 1).min(N as u8);
    }

    pub fn get(mut self) -> Option<Duration> {
        let known = &mut self.millis[..usize::from(self.known)];
        known.sort_unstable();
        let middle = known.len().checked_sub(1)? / 2;
        Some(Duration::from_millis(known[middle].into()))
    }
}

/// Tells when something that keeps happening has gone quiet.
#[derive(Clone, Copy, Default)]
pub struct IdleTimer {
    last: Time,
    /// The longest of its recent pauses.
    pause: Duration,
}

impl IdleTimer {
    /// How many of its own pauses it must miss. A rejected client doubles each one.
    const MISSED_PAUSES: u32 = 4;

    /// The least silence that counts. A controller's restart takes less.
    const LEAST_SILENCE: Duration = SECOND.saturating_mul(30);

    pub fn reset(&mut self, pause: Duration, now: Time) {
        let remembered = self.pause.saturating_sub(now.since(self.last) / Self::MISSED_PAUSES);
        *self = Self { last: now, pause: pause.max(remembered) };
    }

    pub fn last(self) -> Time {
        self.last
    }

    pub fn pause(self) -> Duration {
        self.pause
    }

    /// A silence of `limit` is always enough.
    pub fn is_quiet(self, limit: Duration, now: Time) -> bool {
        let patience = self.pause.saturating_mul(Self::MISSED_PAUSES).max(Self::LEAST_SILENCE);
        now.since(self.last) >= patience.min(limit)
    }
}

/// A rate limit that lets one second's worth through at once.
#[derive(Clone, Copy, Default)]
pub struct TokenBucket {
    /// Microseconds, so that a limit of thousands a second is still exact.
    paid_until: u64,
}

impl TokenBucket {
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
    is_throttled: bool,
    started: Option<Time>,
    latest: [Option<Time>; 4],
}

impl Meter {
    /// A meter for events that come in batches from `now` on. It averages over several of those.
    pub fn throttled(now: Time) -> Self {
        let mut meter = Self { is_throttled: true, ..Self::default() };
        meter.add(now);
        meter
    }

    /// The seconds over which an event fades to about a third.
    fn memory(&self) -> f64 {
        if self.is_throttled { 60.0 } else { 20.0 }
    }

    pub fn add(&mut self, now: Time) {
        self.level = self.level_at(now) + 1.0;
        self.started.get_or_insert(now);
        self.latest.rotate_right(1);
        self.latest[0] = Some(now);
    }

    pub fn per_second(&self, now: Time) -> f64 {
        let Some(started) = self.started else { return 0.0 };
        let level = self.level_at(now);
        // A few events far apart say more than what is left of them. A burst that is over does not.
        if let [Some(last), .., Some(fourth_last)] = self.latest
            && level < 3.0
            && last.since(fourth_last).as_secs_f64() > self.memory()
        {
            return 3.0 / now.since(fourth_last).as_secs_f64();
        }
        let age = now.since(started).as_secs_f64().max(0.1);
        // The first event only starts the clock.
        let first = (-age / self.memory()).exp();
        (level - first).max(0.0) / (self.memory() * (1.0 - first))
    }

    pub fn per_minute(&self, now: Time) -> f64 {
        crate::text::rounded(self.per_second(now) * 60.0)
    }

    fn level_at(&self, now: Time) -> f64 {
        let idle = self.latest[0].map_or(0.0, |last| now.since(last).as_secs_f64());
        self.level * (-idle / self.memory()).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::MINUTE;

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
            times(count, step).any(|now| streak.extend(3.0, now.stamp()) >= MINUTE)
        };
        assert!(lasts(190, 333));
        assert!(!lasts(170, 333));
        assert!(!lasts(1000, 500));
        assert!(!lasts(5000, 2));
    }

    #[test]
    fn a_share_is_of_the_last_sixteen_events() {
        let mut share = Share::default();
        share.mark_latest();
        assert!(!share.is_at_least_one_in(16));
        (0..20).for_each(|n| share.add(n < 8));
        assert_eq!([3, 4].map(|count| share.is_at_least_one_in(count)), [false, true]);
    }

    #[test]
    fn a_timer_is_quiet_after_four_of_its_pauses_within_bounds() {
        for (pause, expected) in [(1, 30), (60, 240), (600, 600)] {
            let mut timer = IdleTimer::default();
            timer.reset(SECOND * pause, Time::default());
            let is_quiet =
                |seconds: &u32| timer.is_quiet(TEN_MINUTES, timer.last + SECOND * *seconds);
            assert_eq!((0..).find(is_quiet), Some(expected));
        }
    }

    #[test]
    fn a_bucket_lets_its_rate_through() {
        for (rate, expected) in [(50.0, 549), (0.5, 5)] {
            let mut bucket = TokenBucket::default();
            let passed = times(10_000, 1).filter(|&now| {
                bucket.has_room(rate, now).then(|| bucket.spend(rate, now)).is_some()
            });
            assert_eq!(passed.count(), expected);
        }
    }

    #[test]
    fn a_meter_shows_no_more_of_a_burst_than_there_was() {
        let mut meter = Meter::default();
        let mut shown = 0.0;
        for (second, now) in times(3000, 1000).enumerate() {
            if second % 300 == 0 {
                (0..8).for_each(|_| meter.add(now));
            }
            shown += if second >= 300 { meter.per_second(now) } else { 0.0 };
        }
        assert!((shown / (9.0 * 8.0) - 1.0).abs() < 0.05, "{shown}");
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
