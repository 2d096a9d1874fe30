//! Parsers for the values of flags that several commands have.

use std::{ops::RangeInclusive, time::Duration};

use loopguard_core::{change::is_name, time::SECOND};

const DAY: Duration = Duration::from_hours(24);

/// How long a decision or a block lasts.
pub fn lifetime(text: &str) -> Result<Duration, String> {
    duration(text, SECOND..=DAY * 366, "a second to a year")
}

pub fn watch_time(text: &str) -> Result<Duration, String> {
    duration(text, SECOND..=DAY * 7, "1s to 7d")
}

pub fn settle_time(text: &str) -> Result<Duration, String> {
    duration(text, Duration::ZERO..=DAY, "0s to 1d")
}

fn duration(text: &str, range: RangeInclusive<Duration>, words: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).ok().filter(|it| range.contains(it));
    duration.ok_or(format!("write a time from {words} with its unit, such as 90s or 5m"))
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid = is_name(text) && !text.contains('.');
    is_valid.then(|| text.into()).ok_or("a namespace's name has lower-case letters, digits and -")
}
