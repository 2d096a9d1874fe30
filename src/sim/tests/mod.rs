//! Each test plays one kind of traffic over many seeds, with the default policy unless it says so.

mod bursts;
mod crowds;
mod decisions;
mod endings;
mod kinds;
mod legitimate;
mod locks;
mod loops;
mod neighbours;
mod pages;
mod promises;
mod rate_limit;
mod replicas;
mod reporting;
mod scan;
mod slow;
mod turns;
mod wide;
mod write_loops;

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use loopguard_core::{
    finding::{Action, Shape},
    policy::Mode,
    time::{MINUTE, SECOND},
};
use testbed::Edit;

use super::{Controller, Form, Sim, Tally, Trigger};

const SEEDS: u64 = 12;

/// The share of each test's seeds that is played, unless `SIM_SEEDS` gives another. Every case
/// gets at least one.
const SHARE: f64 = 1.0 / 6.0;

/// Plays `scenario` in enforce mode, once for each seed.
fn play(seeds: u64, scenario: impl Fn(&mut Sim)) {
    play_in(Mode::Enforce, seeds, scenario);
}

fn play_in(mode: Mode, seeds: u64, scenario: impl Fn(&mut Sim)) {
    // Through `dyn`, the rest is compiled once and not for each test.
    play_seeds(mode, seeds, &scenario);
}

fn play_seeds(mode: Mode, seeds: u64, scenario: &dyn Fn(&mut Sim)) {
    let factor =
        std::env::var("SIM_SEEDS").map_or(SHARE, |factor| factor.parse().expect("a number"));
    for seed in 0..(seeds as f64 * factor).ceil() as u64 {
        let mut sim = Sim::new(seed, mode, "");
        if catch_unwind(AssertUnwindSafe(|| scenario(&mut sim))).is_err() {
            for line in sim.replicas.log.iter().take(10) {
                eprintln!(
                    "{} {:?} {}: {}",
                    line.found.last_seen,
                    line.kind,
                    line.found.headline(),
                    line.found.action_in_words()
                );
            }
            panic!("failed with seed {seed} at {}", sim.now);
        }
    }
}

/// Two accounts with one field manager, which want different values in one key.
fn rivals() -> [Controller; 2] {
    ["a", "b"].map(|name| Controller::new(name, Edit::set("data.ca", name)).manager("same"))
}

/// One adds a key with new bytes each time, and the owner strips it.
fn keystore() -> [Controller; 2] {
    [
        Controller::new("adder", Edit::issue("data.jks", "adder")),
        Controller::new("owner", Edit::strip("data.jks")),
    ]
}

/// Each issues a new certificate whenever it finds the other's.
fn issuers() -> [Controller; 2] {
    ["a", "b"].map(|name| Controller::new(name, Edit::issue("data.tls.crt", name)))
}

/// A sync resets a bundle every two seconds, and an injector refills it at once.
fn sync_and_injector() -> [Controller; 2] {
    [
        Controller::new("a-sync", Edit::set("data.bundle", "")).every(2000),
        Controller::new("injector", Edit::set("data.bundle", "roots")).after(50),
    ]
}

/// A name for each of many pods or keys.
fn numbered(prefix: &str, number: usize) -> &'static str {
    format!("{prefix}-{number}").leak()
}

impl Sim {
    /// Has a controller on a timer go on at another pace.
    fn set_period(&mut self, controller: usize, period: Duration) {
        self.controllers[controller].spec.trigger = Trigger::Every(period);
    }

    /// Starts `controllers` on one new ConfigMap.
    fn stage(&mut self, controllers: impl IntoIterator<Item = Controller>) {
        self.stage_on(1, controllers);
    }

    fn stage_on(&mut self, count: usize, controllers: impl IntoIterator<Item = Controller>) {
        let objects = self.objects(count, Form::ConfigMap, &Edit::set("data.other", "kept"));
        controllers.into_iter().for_each(|controller| _ = self.start(controller.on(&objects)));
    }

    /// The size of a large cluster.
    fn stage_everywhere(&mut self, controllers: [Controller; 2]) {
        self.objects(12_644, Form::Secret, &Edit::nothing());
        self.objects(5_655, Form::BinaryConfigMap, &Edit::nothing());
        controllers.into_iter().for_each(|controller| _ = self.start(controller.on(&(0..18_299))));
    }

    fn until_refused(&mut self, within: Duration) -> Tally {
        let tally = self.run_until(within, |sim| sim.tally.refused() > 0);
        assert!(tally.refused() > 0, "nothing was refused: {tally:?}");
        tally
    }

    /// Checks that a fight is slowed to about one write a second, and gives the tally of that.
    #[track_caller]
    fn assert_limited(&mut self, shape: Shape) -> Tally {
        self.until_refused(MINUTE * if shape == Shape::SelfFight { 6 } else { 3 });
        let tally = self.run(MINUTE * 10);
        // Beside each batch, two writers may each pass twice with another change, and be undone.
        assert!((300..=850).contains(&tally.stored()), "{tally:?}");
        let found = self.replicas.only_loop();
        assert_eq!((found.shape, found.action), (shape, Action::Refusing));
        assert!(found.rate_limited && found.keeper.is_none());
        assert!(
            found.action_in_words().ends_with(&format!("loopguard keep {} WRITER", found.name))
        );
        tally
    }

    /// Checks that a named keeper leaves a round in five minutes, and gives its rejected rivals.
    #[track_caller]
    fn assert_stopped(&mut self, shape: Shape) -> Vec<usize> {
        self.until_refused(MINUTE * 3);
        self.run(MINUTE * 30);
        let tally = self.run(MINUTE * 30);
        assert!(tally.stored() as usize <= 11 * self.controllers.len().max(2), "{tally:?}");
        let found = self.replicas.only_loop();
        assert_eq!((found.shape, found.action, found.is_active()), (shape, Action::Refusing, true));
        tally.losers()
    }

    /// Lets time pass, and gives the share of it for which `key` had a value that `is_it`, over all
    /// objects. A missing value is given as an empty one.
    fn share(&mut self, span: Duration, key: &str, is_it: impl Fn(&str) -> bool) -> f64 {
        const SAMPLES: u32 = 4000;
        let mut count = 0;
        for _ in 0..SAMPLES {
            let step = self.jitter(span / SAMPLES);
            self.run(step);
            let values = (0..self.store.len()).map(|object| self.store.data(object, key));
            count += values.filter(|value| is_it(value.unwrap_or_default())).count();
        }
        count as f64 / f64::from(SAMPLES) / self.store.len() as f64
    }

    /// Runs on, and checks that nothing is rejected, reported or annotated, but for these shapes.
    #[track_caller]
    fn assert_left_alone(&mut self, span: Duration, may_be: &[Shape]) -> Tally {
        let tally = self.run(span);
        let before = std::mem::replace(&mut self.checked_reviews, self.replicas.reviews);
        assert!(self.checked_reviews > before, "nothing was written");
        assert!(tally.losers().is_empty(), "{tally:?}");
        for found in self.replicas.log.iter().map(|line| &line.found) {
            assert!(may_be.contains(&found.shape), "{}", found.headline());
        }
        assert!(!self.store.ever_marked || may_be.iter().any(|shape| shape.has_sides()));
        tally
    }

    /// Runs on, and checks that there is one loop of this shape, in which nothing is rejected.
    #[track_caller]
    fn assert_only_reported(&mut self, span: Duration, shape: Shape) {
        self.assert_left_alone(span, &[shape]);
        let found = self.replicas.only_loop();
        assert_eq!((found.shape, found.is_active()), (shape, true));
    }
}
