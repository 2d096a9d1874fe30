//! Points in time, as plain numbers. Whoever calls the core says what time it is.

use std::{
    borrow::Cow,
    fmt,
    ops::{Add, Sub},
    time::Duration,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub const SECOND: Duration = Duration::from_secs(1);
pub const TEN_SECONDS: Duration = Duration::from_secs(10);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const TEN_MINUTES: Duration = Duration::from_secs(600);

/// Milliseconds since the Unix epoch. RFC 3339 in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(u64);

impl Time {
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> u64 {
        self.0
    }

    pub fn of(timestamp: jiff::Timestamp) -> Option<Self> {
        timestamp.as_millisecond().try_into().ok().map(Self::from_millis)
    }

    /// Reads RFC 3339.
    pub fn parse(text: &str) -> Option<Self> {
        Self::of(text.parse().ok()?)
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// In UTC, to the millisecond.
    pub fn of_day(self) -> String {
        self.timestamp().strftime("%H:%M:%S%.3f").to_string()
    }

    pub fn stamp(self) -> Stamp {
        Stamp(self.0 as u32)
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        let millis = self.0.try_into().unwrap_or(i64::MAX);
        jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }
}

/// To the second, for people.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:.3}", self.timestamp()))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Cow::<str>::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| de::Error::custom("expected an RFC 3339 time"))
    }
}

impl schemars::JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "date-time"})
    }
}

/// A [`Time`] in half the room, for per-object history. It wraps, so it only compares with stamps
/// less than 24 days away; history is forgotten long before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(u32);

impl Stamp {
    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        let signed = self.0.wrapping_sub(earlier.0).cast_signed();
        Duration::from_millis(signed.try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Stamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.wrapping_add(span.as_millis() as u32))
    }
}

pub fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_compare_across_the_wrap() {
        let before = Time(u64::from(u32::MAX) - 500);
        let after = before + SECOND;
        assert_eq!(after.stamp().since(before.stamp()), SECOND);
        assert_eq!(before.stamp().since(after.stamp()), Duration::ZERO);
    }

    #[test]
    fn json_keeps_milliseconds() {
        let time = Time::parse("2025-03-01T11:00:00.104999+01:00").unwrap();
        let json = serde_json::to_string(&time).unwrap();
        assert_eq!(json, r#""2025-03-01T10:00:00.104Z""#);
        assert_eq!(serde_json::from_str::<Time>(&json).unwrap(), time);
    }
}
