//! All that is recorded of one loop, and the finding that is made of it. What it says of the guard
//! comes from the latest rulings, so it is what was done.

use std::{cmp::Reverse, mem::discriminant, time::Duration};

use humantime::format_duration;
use itertools::Itertools;

use super::{
    counts::{LoopCounts, field_in_loop},
    sides::{SeenWrite, Sides, grouping},
};
use crate::{
    change::Write,
    detect::{Assessment, Decided, Detector, Direction, OpenLoop, Shape, Undo},
    enforce::{self, AllowReason, Extent, RejectReason, Review, Ruling, Spared, UndoLimit},
    finding::{
        model::{Action, Loop},
        notice::Notice,
        side::{Keeper, MAX_SIDES, Party, Side},
    },
    meter::IdleTimer,
    policy::{Glob, Mode, ModeSource, NamedBy, Settings, Thresholds},
    text::{counted, rate},
    time::Time,
};

/// The gaps for which a side stays listed without a write.
const GAPS_OF_ABSENCE: u32 = 3;

/// The core, at the time at which findings are made.
#[derive(Clone, Copy)]
pub struct CoreView<'a> {
    pub detector: &'a Detector,
    pub is_paused: bool,
    pub now: Time,
}

#[derive(Default)]
pub struct Record {
    counts: LoopCounts,
    sides: Sides,
    rulings: Rulings,
    /// The keepers that are named for its writes, the best first. Where its objects have different
    /// ones, these stay until the policy or a decision changes.
    keepers: Vec<(Glob, NamedBy)>,
    keepers_are_current: bool,
    /// The latest decision in its own WriteLoop.
    decision: Option<Decided>,
    /// Its latest write was allowed by a decision, in whichever WriteLoop.
    is_allowed: bool,
    /// Writes a minute when the loop was reported.
    first_rate: Option<f64>,
}

impl Record {
    pub fn is_reported(&self) -> bool {
        self.first_rate.is_some()
    }

    pub fn on_policy(&mut self) {
        self.rulings.on_policy();
        self.on_decisions();
    }

    pub fn on_decisions(&mut self) {
        self.keepers_are_current = false;
    }

    /// Takes in what its WriteLoop says. A rejected writer may not be back for minutes, and until
    /// then nothing else would show that an operator has overruled the rejection.
    pub fn on_stored(&mut self, found: &OpenLoop) {
        if self.decision.as_ref() != found.decision() {
            self.decision = found.decision().cloned();
            self.keepers.retain(|(_, named_by)| *named_by == NamedBy::Policy);
            self.is_allowed = false;
            self.rulings.rejections.clear();
        }
    }

    pub fn on_write(&mut self, seen: SeenWrite<'_>, assessment: &Assessment, ruling: Ruling) {
        let SeenWrite { write, settings, found, turn, .. } = seen;
        let now = write.time;
        self.on_stored(found);
        self.sides.forget_absent(&self.keepers, settings.thresholds.gap * GAPS_OF_ABSENCE, now);
        let (place, is_new) = self.counts.sample(seen);
        if place == 0 && is_new {
            self.sides.forget_origins();
        }
        let side = self.sides.on_write(seen);
        self.counts.on_write(seen, side);
        // A candidate without sides is mostly routine, and its writes should cost nothing more.
        if place == 0 && (found.name().is_some() || found.shape().has_sides()) {
            side.read_origins(write);
        }
        if found.name().is_none() {
            return;
        }

        // A leader that has the loop from its WriteLoop has seen a write or two, which give no
        // rate.
        let told = found.stored().filter(|it| it.is_active).map_or(0.0, |it| it.per_minute);
        self.first_rate.get_or_insert_with(|| self.counts.attempts.per_minute(now).max(told));
        self.rulings.on_write(settings);
        self.is_allowed = ruling == Ruling::Allow(AllowReason::Allowed);
        let is_undo = assessment.undo.as_ref().is_some_and(|undo| undo.loop_id == turn.loop_id);
        if is_undo {
            side.on_ruling(ruling);
        }
        if let Ruling::Reject(reason) = ruling
            && (is_undo || matches!(reason, RejectReason::WriteLimit(_)))
        {
            let is_stricter = self.rulings.on_rejection(settings.mode, reason, found.pause(), now);
            // The rates until a limit begins say nothing of what is stored from then on.
            if is_stricter && settings.mode == Mode::Enforce {
                self.counts.restart_rates(now);
                self.sides.restart_rates(now);
            }
        }
        if found.shape().can_have_a_keeper()
            && (self.keepers.is_empty() || !self.keepers_are_current)
        {
            let named = settings.keepers(write, self.sides.iter().map(|side| &*side.user));
            self.keepers = named.map(|(name, named_by)| (name.clone(), named_by)).collect();
            self.keepers_are_current = true;
        }
    }

    /// What is said to the client of one write.
    pub fn notice(
        &self,
        Review { write, assessment, .. }: Review<'_>,
        found: &OpenLoop,
        ruling: Ruling,
    ) -> Notice {
        let mut writers = Vec::new();
        if self.counts.namespaces.is_only(write.object.namespace) {
            let latest = self.sides.iter().sorted_by_key(|side| Reverse(side.last_seen()));
            writers.extend(latest.take(MAX_SIDES).map(|side| side.party(grouping(found))));
        } else {
            // The loop's other writers may be other tenants', so these are the object's own.
            let rivals = assessment.undo.iter().flat_map(|undo| &undo.rivals);
            for writer in rivals.map(|rival| rival.name.writer()).chain([write.writer]) {
                let party = Party::new(writer, Direction::Both, grouping(found));
                writers.push(Party { value: None, ..party });
            }
        }
        writers.sort();
        writers.dedup();
        let field = field_in_loop(write, assessment.undo.as_ref().map(|undo| &undo.lead), found);
        let keeper = match (ruling, &assessment.undo) {
            (Ruling::Reject(RejectReason::Keeper(keeper)), Some(undo)) => {
                party_of(keeper, write, undo)
            }
            _ => None,
        };
        let is_rate_limited = match ruling {
            Ruling::Reject(reason) => reason.extent().is_some(),
            _ => self.rate_limit(write.time).is_some(),
        };
        Notice {
            name: found.name_for(write).unwrap_or_default(),
            shape: found.shape(),
            object: write.object.into(),
            field: field.map(|field| field.to_string()),
            writers,
            keeper,
            is_rate_limited,
            per_minute: self.first_rate.unwrap_or_default(),
        }
    }

    fn rate_limit(&self, now: Time) -> Option<Extent> {
        self.rulings.rejections(now).filter_map(|run| run.reason.extent()).max()
    }

    fn action(&self, found: &OpenLoop, view: CoreView<'_>) -> Action {
        let mode = self.rulings.mode();
        let enforced = self.rulings.rejections(view.now).map(|run| run.are_enforced).max();
        let is_allowed = self.is_allowed || self.decision == Some(Decided::Allow);
        let annotates = found.shape().has_sides() && mode > Mode::Audit;
        match enforced {
            None if is_allowed => Action::Allowed,
            _ if view.is_paused => Action::Paused,
            Some(true) if mode == Mode::Enforce => Action::Refusing,
            Some(_) => Action::WouldRefuse,
            None if annotates && !self.rulings.is_other_kind => Action::Annotated,
            None => Action::Reported,
        }
    }

    /// The part of a finding whose change is worth a line in the log.
    pub fn standing(&self, found: &OpenLoop, view: CoreView<'_>) -> (Action, Option<Party>) {
        let is_named = self.keeper_names().next().is_some();
        let keeper = is_named.then(|| self.keeper(found, &self.sides(found, view.now)));
        (self.action(found, view), keeper.flatten().map(|keeper| keeper.party))
    }

    fn sides(&self, found: &OpenLoop, now: Time) -> Vec<Side> {
        let sides = self.sides.iter().map(|side| side.finding(found.shape(), now));
        Side::combine(found.shape(), sides.collect())
    }

    fn keeper_names(&self) -> impl Iterator<Item = (&Glob, NamedBy)> {
        let decided = match &self.decision {
            Some(Decided::Keep(name)) => Some((name, NamedBy::Operator)),
            _ => None,
        };
        decided.into_iter().chain(self.keepers.iter().map(|(name, named_by)| (name, *named_by)))
    }

    fn keeper(&self, found: &OpenLoop, sides: &[Side]) -> Option<Keeper> {
        let shape = found.shape();
        let mut names = self.keeper_names().filter(|_| shape.can_have_a_keeper());
        names.find_map(|(name, named_by)| Keeper::named(name, named_by, shape, sides))
    }

    /// The keeper that the policy names, if it names none of the sides.
    fn stray_keeper(&self, finding: &Loop) -> Option<String> {
        let mut names = self.keepers.iter().filter(|(_, named_by)| *named_by == NamedBy::Policy);
        let is_a_side = names.clone().any(|(name, named_by)| {
            Keeper::named(name, *named_by, finding.shape, &finding.sides).is_some()
        });
        names.next().filter(|_| finding.has_sides() && !is_a_side).map(|(name, _)| name.to_string())
    }

    pub fn finding(&self, found: &OpenLoop, view: CoreView<'_>) -> Loop {
        let now = view.now;
        let sides = self.sides(found, now);
        let paused = (Mode::Audit, &ModeSource::Pause);
        let mode = if view.is_paused { Some(paused) } else { self.rulings.mode_in_force() };
        let rate_limit = self.rate_limit(now);
        let mut finding = Loop {
            action: self.action(found, view),
            mode: mode.map(|(mode, _)| mode.to_string()),
            mode_set_by: mode.map(|(_, source)| source.to_string()),
            keeper: self.keeper(found, &sides),
            rate_limited: rate_limit.is_some(),
            wide: rate_limit == Some(Extent::WholeLoop),
            sides,
            ..self.counts.finding(found, now)
        };
        finding.difference = finding.difference_by(self.counts.difference());
        finding.stray_keeper = self.stray_keeper(&finding);
        for run in self.rulings.rejections(now) {
            match run.reason {
                RejectReason::WriteLimit(limit) => finding.limit = Some(limit.to_string()),
                _ => _ = finding.held_since.get_or_insert(run.since),
            }
        }
        if matches!(finding.action, Action::Annotated | Action::Reported) {
            finding.reason = self.reason(&finding);
        }
        finding.settle();
        finding
    }

    /// Why nothing is rejected. A side that is never rejected says more than one that is too slow.
    fn reason(&self, finding: &Loop) -> Option<String> {
        let ruled = self.sides.iter().filter_map(|side| Some((side, side.ruling?)));
        let (side, ruling) = ruled.max_by_key(|(side, ruling)| {
            (
                matches!(ruling, Ruling::Allow(AllowReason::Spared(_) | AllowReason::Status)),
                side.last_seen(),
            )
        })?;
        reason(ruling, &side.user, finding, &self.rulings.thresholds)
    }
}

fn party_of(keeper: enforce::KeptSide, write: &Write<'_>, undo: &Undo) -> Option<Party> {
    let (name, pod, value) = keeper.name(write, undo)?;
    Some(Party {
        user: (*name.user).into(),
        manager: name.manager.as_deref().map(Into::into),
        pod: pod.map(Into::into),
        value: value.map(|value| value.letter().into()),
    })
}

#[derive(Default)]
struct Rulings {
    /// The furthest mode of the loop's writes under the policy in force, and under the last one.
    mode: Option<Mode>,
    former_mode: Option<Mode>,
    /// What set the mode of the latest write that had the furthest.
    mode_source: Option<ModeSource>,
    pub is_other_kind: bool,
    /// Those of the latest write.
    pub thresholds: Thresholds,
    /// One loop can span namespaces with different modes and keepers, so there may be several.
    rejections: Vec<Rejections>,
}

/// A run of rejections on one kind of ground.
struct Rejections {
    /// They are real, and not just what `enforce` would do.
    pub are_enforced: bool,
    pub reason: RejectReason,
    pub since: Time,
    /// It is quiet once the rejected writer has had time to come back, and has not.
    idle: IdleTimer,
}

impl Rulings {
    pub fn on_policy(&mut self) {
        self.former_mode = self.mode.take().or(self.former_mode);
    }

    pub fn on_write(&mut self, settings: &Settings<'_>) {
        self.is_other_kind = settings.is_other_kind;
        self.thresholds = settings.thresholds;
        self.mode = self.mode.max(Some(settings.mode));
        if self.mode == Some(settings.mode)
            && self.mode_source.as_ref() != Some(settings.mode_source)
        {
            self.mode_source = Some(settings.mode_source.clone());
        }
    }

    /// Takes in a rejection in a loop whose rounds take `round`. Says whether it starts a run, or
    /// extends a run's rate limit to the whole loop.
    pub fn on_rejection(
        &mut self,
        mode: Mode,
        reason: RejectReason,
        round: Duration,
        now: Time,
    ) -> bool {
        let are_enforced = mode == Mode::Enforce;
        let gap = self.thresholds.gap;
        self.rejections.retain(|run| !run.idle.is_quiet(gap, now));
        let same = self.rejections.iter_mut().find(|run| {
            run.are_enforced == are_enforced && discriminant(&run.reason) == discriminant(&reason)
        });
        if let Some(run) = same {
            run.idle.reset(now.since(run.idle.last()), now);
            let former_extent = run.reason.extent();
            run.reason = former_extent.max(reason.extent()).map_or(reason, RejectReason::RateLimit);
            return reason.extent() > former_extent;
        }
        // A keeper's rival may be a sync, which comes back only at its next interval.
        let mut idle = IdleTimer::default();
        idle.reset(
            if matches!(reason, RejectReason::Keeper(_)) { round } else { Duration::ZERO },
            now,
        );
        self.rejections.push(Rejections { are_enforced, reason, since: now, idle });
        true
    }

    /// `None` from a change of policy until the next write.
    pub fn mode_in_force(&self) -> Option<(Mode, &ModeSource)> {
        self.mode.zip(self.mode_source.as_ref())
    }

    pub fn mode(&self) -> Mode {
        self.mode.or(self.former_mode).unwrap_or(Mode::Audit)
    }

    /// The runs of rejections that go on.
    pub fn rejections(&self, now: Time) -> impl Iterator<Item = &Rejections> {
        self.rejections.iter().filter(move |run| !run.idle.is_quiet(self.thresholds.gap, now))
    }
}

/// The reason that the latest `ruling` on a write of `user` gives, where the action does not say it
/// all.
pub fn reason(ruling: Ruling, user: &str, found: &Loop, thresholds: &Thresholds) -> Option<String> {
    let why = match ruling {
        Ruling::Allow(why) => why,
        Ruling::Probe => {
            return Some(format!("a write of {user} was let through, and the loop did not go on"));
        }
        Ruling::Reject(_) => return Some(format!("{user} is no longer trying")),
    };
    Some(match why {
        AllowReason::NoFight
        | AllowReason::Allowed
        | AllowReason::Keeper
        | AllowReason::Retried
        | AllowReason::OtherChange => return None,
        AllowReason::AllAreKeepers => "the named keeper covers every writer".into(),
        AllowReason::Spared(Spared::Person | Spared::SystemUser) => {
            format!("{user} is not a service account")
        }
        AllowReason::Spared(Spared::Rising) => format!("{user} raises a counter or a time"),
        AllowReason::Spared(Spared::RequiresKeeper) => {
            format!("{user} is refused only once someone has named the keeper")
        }
        AllowReason::Spared(Spared::Deletes) => {
            format!("{user} deletes the object when it is refused")
        }
        AllowReason::PasserBy => format!("{user} has hardly taken part"),
        AllowReason::KeeperIsGone => "the keeper no longer undoes the other writer".into(),
        AllowReason::Status => format!("{user} writes the status, which is never refused"),
        AllowReason::DrivenByTimers => "timers drive it, and not the other side's writes".into(),
        AllowReason::Within(limit) => shortfall(limit, found, thresholds),
    })
}

/// Such as "12 undos a minute; the limit is 60".
fn shortfall(limit: UndoLimit, found: &Loop, thresholds: &Thresholds) -> String {
    let seen = found.rates.writes_per_minute;
    let on_one = limit.per_second * 60.0;
    let many = UndoLimit::many_objects(thresholds);
    let in_all = many.per_second * 60.0;
    let is_wide = found.shape == Shape::Fight && found.object_count > 1;
    let objects = counted(found.object_count, "object");
    if seen >= on_one * found.object_count as f64 {
        return format!("it has not been over its limit for {}", format_duration(limit.lasting));
    }
    if is_wide && seen >= in_all {
        let lasting = format_duration(many.lasting);
        return format!("over {objects}, it has not been over its limit for {lasting}");
    }
    let has_new_values =
        found.shape == Shape::Fight && limit != UndoLimit::repeated_values(thresholds);
    let values = if has_new_values { ", with new values" } else { "" };
    let [seen, on_one, in_all] = [seen, on_one, in_all].map(rate);
    if found.object_count <= 1 {
        return format!("{seen} undos a minute{values}; the limit is {on_one}");
    }
    let total = if is_wide { format!(", or {in_all} in all") } else { String::new() };
    format!("{seen} undos a minute over {objects}{values}; the limit is {on_one} on one{total}")
}
