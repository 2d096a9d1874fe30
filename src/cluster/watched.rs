//! When the API server is known to have reached the guard, under all of its leaders.
//!
//! Only a review proves that. A *span* runs from one review to a later one, with no long silence
//! between. The Lease holds the spans.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use crate::time::{MINUTE, TEN_SECONDS, Time};

const ANNOTATION: &str = "loopguard.dev/reached";

/// Older spans are forgotten, which only shortens the time watched.
const MAX_SPANS: usize = 64;

/// The time watched from `since` until `now`.
pub fn between(lease: &Lease, since: Time, now: Time) -> Duration {
    let spans = joined(spans(lease), now, |_| longest_silence(now.since(since)));
    spans.iter().map(|[start, end]| now.min(*end).since(since.max(*start))).sum()
}

pub fn record_review(lease: &mut Lease, review: Time) {
    // No report that looks back as far as a silence is stricter than this about it.
    let spans = joined(spans(lease), review, |end| longest_silence(review.since(end)));
    let latest = &spans[spans.len().saturating_sub(MAX_SPANS)..];
    lease.annotations_mut().insert(ANNOTATION.into(), serde_json::json!(latest).to_string());
}

/// A quiet cluster has silences, so one of an hour in a day counts as watched. A shorter period
/// allows less, down to what a change of leader takes.
fn longest_silence(period: Duration) -> Duration {
    (period / 24).clamp(TEN_SECONDS, MINUTE * 60)
}

fn spans(lease: &Lease) -> Vec<[Time; 2]> {
    let text = lease.annotations().get(ANNOTATION);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Adds the instant `last`, and joins the spans across each silence that is short enough.
/// `longest` is given the end of the silence.
fn joined(spans: Vec<[Time; 2]>, last: Time, longest: impl Fn(Time) -> Duration) -> Vec<[Time; 2]> {
    let mut joined: Vec<[Time; 2]> = Vec::new();
    for [start, end] in spans.into_iter().chain([[last, last]]) {
        match joined.last_mut() {
            Some([_, previous]) if start.since(*previous) <= longest(start) => *previous = end,
            _ => joined.push([start, end]),
        }
    }
    joined
}

#[test]
fn a_silence_counts_only_if_it_is_short_for_the_period() {
    let at = |minute: u32| Time::default() + MINUTE * minute;
    let day = 24 * 60;
    for (case, reviews, since, minutes) in [
        ("no review", vec![], 0, 0),
        ("one review", vec![600], 0, 0),
        ("a quiet cluster", (0..=day).step_by(30).collect(), 0, day),
        ("its last hour", (0..=day).step_by(30).collect(), day - 60, 0),
        ("a busy hour", (0..=day).collect(), day - 60, 60),
        ("an outage of two hours", (0..=60).chain(180..=day).collect(), 0, day - 120),
        ("watched only long ago", (0..=600).collect(), 700, 0),
    ] {
        let mut lease = Lease::default();
        reviews.into_iter().for_each(|minute| record_review(&mut lease, at(minute)));
        assert_eq!(between(&lease, at(since), at(day)), MINUTE * minutes, "{case}");
    }
}
