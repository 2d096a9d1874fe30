//! What timing alone says about objects in which the guard has found no loop.
//!
//! A Secret whose unread data keeps changing shows no undo. Two writers that share a manager's name
//! look like that, and so does one that renews a value, so at a fight's pace it is a suspected loop.
//! An object that keeps being rewritten, too slowly or too briefly for a finding, is undecided.

use std::{collections::BTreeMap, time::Duration};

use super::{
    history::{HiddenChanges, History, MAX_OBJECTS, Tally},
    source::Coverages,
};
use crate::{
    finding::{Loop, Sample, Shape, Side},
    policy::Thresholds,
    scan::{per_minute, sketch},
    time::{SECOND, TEN_SECONDS, Time},
    write::{Keys, Operation},
};

/// A shorter burst of changes may be someone setting up.
const SHORTEST_BURST: Duration = SECOND.saturating_mul(5);

/// An object is undecided only if its writes span one part in this many of its watch. It is then the
/// watch that was short, and not the writing.
const PART_OF_THE_WATCH: u32 = 3;

/// The objects that keep being written, and of which a run could not tell whether in a loop.
#[derive(Default)]
pub struct Undecided {
    /// It was too short for them.
    pub slow: u64,
    /// It was not sent their data.
    pub hidden: u64,
    /// Workloads that it was too short for.
    pub rolling: u64,
}

/// For each manager, its Secrets that changed at a fight's pace. Where many are slow and together at
/// the pace of churn, it is all of those.
pub fn suspected(history: &History, thresholds: &Thresholds, keys: &Keys, now: Time) -> Vec<Loop> {
    let mut managers = BTreeMap::<_, Vec<_>>::new();
    for (_, secret) in &history.objects {
        if let Some(hidden) = &secret.hidden
            && hidden.all.writes >= thresholds.report_undos.into()
        {
            managers.entry(&hidden.manager).or_default().push((&secret.object, hidden));
        }
    }
    let mut counted = sketch::Counted::new(keys, MAX_OBJECTS * 2);
    let mut loops = Vec::new();
    for (manager, mut secrets) in managers {
        let together = secrets.iter().map(|(_, hidden)| hidden.all).reduce(Tally::join);
        if !together.is_some_and(|together| is_churn(together, thresholds)) {
            secrets.retain(|(_, hidden)| is_as_fast_as_a_fight(hidden.largest_burst, thresholds));
        }
        let Some((_, first)) = secrets.first() else { continue };
        let mut found = sketch::blank(Shape::Churn, first.all.first);
        for (object, hidden) in secrets {
            sketch::absorb(&mut found, counted.place(manager.as_deref(), finding(object, hidden)));
        }
        let found = Loop { fields: vec!["data".into()], suspected: true, ..found };
        loops.push(sketch::finish(found, now));
    }
    loops
}

/// A heartbeat is slower than this.
const FIGHT_WRITES_PER_MINUTE: f64 = 20.0;

fn is_churn(tally: Tally, thresholds: &Thresholds) -> bool {
    tally.lasted() >= TEN_SECONDS
        && per_minute(tally.writes, tally.lasted()) >= thresholds.churn_writes_per_second * 60.0
}

fn is_as_fast_as_a_fight(burst: Tally, thresholds: &Thresholds) -> bool {
    burst.writes > thresholds.report_undos.into()
        && burst.lasted() >= SHORTEST_BURST
        && per_minute(burst.writes, burst.lasted()) >= FIGHT_WRITES_PER_MINUTE
}

fn finding(object: &Sample, hidden: &HiddenChanges) -> Loop {
    let Tally { writes, first: first_seen, last: last_seen } = hidden.all;
    let manager = hidden.manager.as_deref().map(Into::into);
    let side = Side { manager, attempts: writes, writes, first_seen, last_seen, ..Side::default() };
    let mut found = Loop {
        resource: object.resource.clone(),
        sample_objects: vec![object.clone()],
        sides: vec![side],
        first_seen,
        last_seen,
        ..Loop::default()
    };
    found.totals.writes = writes;
    found
}

/// One write that overrules another may be a rollback. Two on one object may be a fight, and so may
/// one on each of many.
pub fn undecided(
    history: &History,
    thresholds: &Thresholds,
    watches: &Coverages,
    now: Time,
) -> Undecided {
    let mut undecided = Undecided::default();
    let mut overruled_once = 0;
    for (_, object) in &history.objects {
        let lasted = object.all.lasted();
        let since = watches.get(&*object.object.resource).and_then(|coverage| coverage.since);
        let watched = now.since(since.unwrap_or(object.all.first));
        let is_deleted = object.latest.back().is_some_and(|it| it.operation == Operation::Delete);
        if is_deleted || lasted * PART_OF_THE_WATCH < watched {
            continue;
        }
        let writes = object.guarded_writes;
        let may_be_churn = lasted < thresholds.sustained
            && writes > thresholds.report_undos.into()
            && writes as f64 >= thresholds.churn_writes_per_second * lasted.as_secs_f64();
        if object.hidden.as_ref().is_some_and(|hidden| hidden.all.writes > 1) {
            undecided.hidden += 1;
        } else if may_be_churn || (2..=thresholds.report_undos).contains(&object.overrules) {
            undecided.slow += 1;
        } else if object.overrules == 1 {
            overruled_once += 1;
        }
    }
    if undecided.slow + overruled_once >= thresholds.spread_objects.into() {
        undecided.slow += overruled_once;
    }
    undecided
}
