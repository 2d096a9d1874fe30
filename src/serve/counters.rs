//! The metrics that are counted as things happen.

use std::time::Duration;

use loopguard_core::{admission::Hook, finding::Outcome};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type MetricLabels<const N: usize> = [(&'static str, &'static str); N];

/// Why the guard closed a connection.
#[derive(Clone, Copy)]
pub enum Dropped {
    Evicted,
    Handshake,
    Expired,
}

/// What became of a review.
#[derive(Clone, Copy)]
pub enum Reviewed {
    Allowed,
    Patched,
    Refused,
    Invalid,
    TooLarge,
    Timeout,
    Shed,
    Fault,
    PassedOn,
    NoLeader,
}

/// The label of each variant, in the order of its enum.
const OUTCOMES: [&str; 10] = [
    "allowed",
    "patched",
    "refused",
    "invalid",
    "too-large",
    "timeout",
    "shed",
    "fault",
    "passed-on",
    "no-decider",
];
const DROPPED: [&str; 3] = ["evicted", "handshake", "expired"];
const VERDICTS: [&str; 4] = ["allowed", "probe", "would-refuse", "refused"];

/// What is counted as it happens. The rest is read from its owner at each scrape.
pub struct Counters {
    /// Holds the families of the series below. A review uses its series directly, which saves two
    /// hashes and two locks.
    pub registry: Registry,
    pub faults: Counter,
    reviews: [[Counter; OUTCOMES.len()]; Hook::ALL.len()],
    latency: [Histogram; Hook::ALL.len()],
    verdicts: [Counter; VERDICTS.len()],
    dropped: [Counter; DROPPED.len()],
    reloads: Family<MetricLabels<2>, Counter>,
}

impl Counters {
    /// Every series starts at zero, since `increase()` misses a counter's first appearance.
    pub fn new(files: impl Iterator<Item = &'static str>) -> Self {
        let histogram: fn() -> Histogram =
            || Histogram::new(exponential_buckets(0.000_062_5, 4.0, 9));
        let latency = Family::<MetricLabels<1>, Histogram, _>::new_with_constructor(histogram);
        let faults = Counter::default();
        let mut registry = Registry::with_prefix("loopguard");
        let help = "From a review's headers to its answer";
        registry.register("review_duration_seconds", help, latency.clone());
        let help = "Panics, each of which allowed its write";
        registry.register("internal_faults", help, faults.clone());
        let reviews = family(&mut registry, "reviews", "Admission reviews, by what became of them");
        let verdicts = family(&mut registry, "verdicts", "Verdicts on real writes");
        let dropped =
            family(&mut registry, "dropped_connections", "Connections that the guard closed");
        let reloads = family(&mut registry, "reloads", "Changes of a file");
        for (file, result) in files.flat_map(|file| [(file, "ok"), (file, "error")]) {
            drop(reloads.get_or_create(&[("file", file), ("result", result)]));
        }
        let hooks = Hook::ALL.map(|hook| ("hook", hook.name()));
        Self {
            registry,
            faults,
            reviews: hooks.map(|hook| {
                OUTCOMES.map(|it| reviews.get_or_create_owned(&[hook, ("outcome", it)]))
            }),
            latency: hooks.map(|hook| latency.get_or_create_owned(&[hook])),
            verdicts: VERDICTS.map(|it| verdicts.get_or_create_owned(&[("verdict", it)])),
            dropped: DROPPED.map(|it| dropped.get_or_create_owned(&[("reason", it)])),
            reloads,
        }
    }

    pub fn reviewed(&self, hook: Hook, outcome: Reviewed, took: Duration) {
        self.reviews[hook as usize][outcome as usize].inc();
        self.latency[hook as usize].observe(took.as_secs_f64());
    }

    pub fn judged(&self, outcome: Outcome) {
        self.verdicts[outcome as usize].inc();
    }

    pub fn reloaded(&self, file: &'static str, ok: bool) {
        let result = if ok { "ok" } else { "error" };
        self.reloads.get_or_create(&[("file", file), ("result", result)]).inc();
    }

    pub fn dropped(&self, why: Dropped, count: u64) {
        self.dropped[why as usize].inc_by(count);
    }
}

fn family<const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> Family<MetricLabels<N>, Counter> {
    let family = Family::default();
    registry.register(name, help, family.clone());
    family
}
