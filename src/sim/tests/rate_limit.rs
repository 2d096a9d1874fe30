//! The promises of the rate limit, as properties of generated traffic. Where a promise compares,
//! the same traffic is also played in audit mode, where the guard changes nothing.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use fastrand::Rng;

use super::*;
use crate::sim::controller::OnError;

/// Each scale is as likely as any other.
fn between(rng: &mut Rng, least: f64, most: f64) -> u64 {
    (least * (most / least).powf(rng.f64())) as u64
}

/// What a side of a fight puts in `data.k`. Its values end in `mark`.
fn any_value(rng: &mut Rng, mark: &'static str) -> Edit {
    let value = if rng.bool() { Edit::set("data.k", mark) } else { Edit::issue("data.k", mark) };
    if rng.u8(..4) == 0 { value.with(Edit::stamp("annotations.at")) } else { value }
}

/// Two accounts that answer each other at any two speeds, and at 9 undos a second or more.
fn any_fight(rng: &mut Rng, errors: &[OnError]) -> [Controller; 2] {
    ["one", "two"].map(|mark| Controller {
        on_error: errors[rng.usize(..errors.len())],
        ..Controller::new(mark, any_value(rng, mark))
            .after(between(rng, 3.0, 110.0))
            .per_second(500)
    })
}

impl Sim {
    /// The same cluster with no guard in the way, or with another.
    fn twin(&mut self, mode: Mode) -> Self {
        Self::new(self.rng.u64(..), mode, "")
    }

    /// Has the API server call twice for some writes, and give up on the call for a few.
    fn be_untidy(&mut self) {
        self.replicas.retried_admissions = self.rng.f64() / 5.0;
        self.replicas.lateness = 5;
        self.replicas.unseen = if self.rng.bool() { 0.0 } else { self.rng.f64() / 500.0 };
    }
}

#[test]
fn nothing_below_a_limit_is_refused() {
    play(120, |sim| {
        let rng = &mut sim.rng;
        let objects = if rng.bool() { 1 } else { between(rng, 2.0, 300.0) as usize };
        let has_new_values = rng.bool();
        let is_alone = objects == 1 && rng.u8(..4) == 0;
        let limit = match (is_alone, has_new_values) {
            (true, _) => 10.0,
            (false, true) => 4.0,
            (false, false) => 1.0,
        };
        // A round has two undos. A timer's jitter makes some rounds a fifth shorter.
        let shortest_round = f64::max(2.0 / limit, 2.0 * objects as f64 / 8.0) / 0.8;
        let round = (shortest_round * 1000.0) as u64 + between(rng, 10.0, 20_000.0);
        let value = if has_new_values { Edit::renew("data.k") } else { Edit::set("data.k", "v") };
        let answer = if rng.bool() { Edit::strip("data.k") } else { Edit::set("data.k", "w") };
        let rival = if is_alone { "setter" } else { "answerer" };
        let writers = [
            Controller::new("setter", value).every(round).per_second(200),
            Controller::new(rival, answer).after(between(rng, 2.0, 100.0)).per_second(200),
        ];
        sim.be_untidy();
        sim.stage_on(objects, writers);
        let tally = sim.run(MINUTE * 15);
        assert!(tally.refused() == 0 && tally.stored() > 0, "{objects}, {round} ms: {tally:?}");
    });
}

#[test]
fn a_backlog_drains_once_arrivals_are_below_one_undo_a_second() {
    let limited = Cell::new(0);
    play(60, |sim| {
        let backlog = Arc::new(AtomicU32::new(between(&mut sim.rng, 20.0, 400.0) as u32));
        let waiting = Arc::clone(&backlog);
        let is_numbered = sim.rng.bool();
        let feed = Edit::field("annotations.request", move |request, now| match request {
            None if waiting.load(Relaxed) == 0 => None,
            None if is_numbered => Some(format!("x{}", now.random)),
            _ => Some(request.unwrap_or("run").into()),
        });
        let on_error = [OnError::Retry, OnError::StopReconcile, OnError::Exit][sim.rng.usize(..3)];
        let worker = Controller::new("worker", Edit::strip("annotations.request"));
        let worker = Controller { on_error, ..worker.after(between(&mut sim.rng, 5.0, 300.0)) };
        sim.stage([Controller::new("queue", feed), worker]);

        // Each request takes two undos.
        let interval = Duration::from_millis(between(&mut sim.rng, 3000.0, 60_000.0));
        let serve = |sim: &mut Sim, span: Duration| {
            let end = sim.now + span;
            let mut refused = 0;
            while sim.now < end {
                backlog.fetch_add(1, Relaxed);
                sim.enqueue(0, 0);
                let next = sim.now + interval;
                while sim.now < next {
                    let tally = sim.run_until(next.since(sim.now), |sim| sim.tally.0[0].stored > 0);
                    backlog.fetch_sub(tally.0[0].stored, Relaxed);
                    refused += tally.refused();
                }
            }
            refused
        };
        limited.set(limited.get() + u32::from(serve(sim, MINUTE * 60) > 0));
        assert_eq!(serve(sim, MINUTE * 10), 0, "one every {interval:?}, {on_error:?}");
        assert_eq!(backlog.load(Relaxed), 0);
    });
    assert!(limited.get() >= 3, "only {} backlogs were limited", limited.get());
}

#[test]
fn each_value_keeps_its_share_of_the_time_whatever_its_writer_is_called() {
    play(90, |sim| {
        let writers =
            any_fight(&mut sim.rng, &[OnError::Retry, OnError::StopReconcile, OnError::Exit]);
        let share = |sim: &mut Sim, writers: [Controller; 2], minutes| {
            sim.stage(writers);
            sim.run(MINUTE);
            sim.share(MINUTE * minutes, "k", |value| value.ends_with("one"))
        };
        let mut renamed = writers.clone();
        renamed[0].user.clone_from(&writers[1].user);
        renamed[1].user.clone_from(&writers[0].user);
        let free = share(&mut sim.twin(Mode::Audit), writers.clone(), 1);
        let under_other_names = share(&mut sim.twin(Mode::Enforce), renamed, 30);
        let guarded = share(sim, writers, 30);
        assert!((guarded - free).abs() <= 0.15, "{free} became {guarded}");
        assert!((guarded - under_other_names).abs() <= 0.08, "{guarded} or {under_other_names}");
    });
}

#[test]
fn the_rival_of_a_writer_that_cannot_be_refused_gives_up_no_share() {
    for user in ["someone", "system:serviceaccount:argocd:argocd-application-controller"] {
        play(SEEDS, |sim| {
            let [spared, rival] = any_fight(&mut sim.rng, &[OnError::Retry]);
            sim.stage([Controller { user: user.into(), ..spared }, rival]);
            sim.assert_only_reported(MINUTE * 2, Shape::Fight);
        });
    }
}

#[test]
fn clients_that_back_off_send_fewer_requests_and_what_is_shown_is_what_is_stored() {
    play(90, |sim| {
        let objects = if sim.rng.bool() { 1 } else { between(&mut sim.rng, 2.0, 300.0) as usize };
        let mut writers = any_fight(&mut sim.rng, &[OnError::Retry, OnError::StopReconcile]);
        if objects > 1 {
            writers = writers.map(|writer| writer.per_second(sim.rng.u32(20..50)));
        }
        let mut unguarded = sim.twin(Mode::Audit);
        unguarded.stage_on(objects, writers.clone());
        let free = unguarded.run(MINUTE);
        sim.be_untidy();
        sim.stage_on(objects, writers);
        sim.run(MINUTE * 7);

        let shown = |sim: &Sim| sim.replicas.guard.loops(sim.now).loops.remove(0);
        let counted_before = shown(sim).totals.writes;
        let mut stored = 0;
        let mut requests = 0;
        let mut by_rate = 0.0;
        for _ in 0..600 {
            let tally = sim.run(SECOND);
            stored += tally.stored();
            requests += tally.requests();
            by_rate += shown(sim).rates.writes_per_minute / 60.0;
        }
        assert!(requests < free.requests() * 10, "{objects} objects: {requests}, and {free:?}");
        assert!(stored <= 8 * 600 && stored < free.stored() * 3, "{objects} objects: {stored}");
        for figure in [(shown(sim).totals.writes - counted_before) as f64, by_rate] {
            assert!((figure / f64::from(stored) - 1.0).abs() <= 0.1, "{figure} for {stored}");
        }
    });
}

#[test]
fn the_rate_that_is_shown_falls_when_a_limit_on_each_object_extends_to_the_whole_loop() {
    play(SEEDS, |sim| {
        sim.stage_on(20, rivals().map(|rival| rival.per_second(40)));
        sim.run(MINUTE * 4);
        let limited_on_each = sim.run(MINUTE).stored();
        sim.run(MINUTE);
        let stored = sim.run(MINUTE).stored();
        assert!(stored * 5 < limited_on_each, "{stored} after {limited_on_each}");
        let shown = sim.replicas.guard.loops(sim.now).loops[0].rates.writes_per_minute;
        assert!((shown / f64::from(stored) - 1.0).abs() <= 0.3, "{shown} for {stored}");
    });
}
