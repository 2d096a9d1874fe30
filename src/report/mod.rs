//! From a cluster's WriteLoops to a decision: what `enforce` would reject, and where it is safe.
//!
//! This is the JSON of `report`. There is no I/O here.

#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BTreeMap, mem::take, time::Duration};

use derive_more::Display;
use itertools::Itertools;
use loopguard_core::{
    finding::{Action, Keeper, Loop, Party, Side, Workloads},
    policy::{NamedBy, Policy},
    text::{listed, quoted, span},
    time::{MINUTE, Time},
};
use serde::Serialize;

use crate::store::resource::{Decision, DecisionKind};

/// How long the guard must have watched before it calls anything ready. A nightly job needs a
/// night.
const ENOUGH: Duration = MINUTE.saturating_mul(24 * 60);

#[derive(Serialize)]
pub struct ReadinessReport {
    pub since: Time,
    pub until: Time,
    pub clusters: Vec<ClusterReport>,
    /// The contexts that could not be read.
    pub errors: Vec<UnreadContext>,
}

#[derive(Serialize)]
pub struct UnreadContext {
    pub context: String,
    pub error: String,
}

/// What was read from one cluster.
#[derive(Default)]
pub struct Survey {
    pub context: String,
    pub guard: GuardState,
    pub write_loops: Vec<DecidedLoop>,
    pub pause: Option<Decision>,
    /// Why some loop may be missing from `write_loops`.
    pub gaps: Vec<String>,
    /// `None` if they may not be listed.
    pub namespaces: Option<BTreeMap<String, Listed>>,
    pub workloads: Workloads,
}

/// What is known of the guard itself.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GuardState {
    /// Now, less the time within the report's period in which the API server is known to have
    /// reached the guard. `None` if no guard is known to be reporting.
    pub watching_since: Option<Time>,
    pub registered_since: Option<Time>,
    /// The start of the oldest loop that has a WriteLoop.
    pub first_record: Option<Time>,
    /// The furthest that it may go.
    pub mode: Option<String>,
    pub paused: bool,
    /// Why a dry-run write brought no word that it is reporting.
    pub doubt: Option<String>,
}

#[derive(Serialize)]
pub struct ClusterReport {
    pub context: String,
    pub guard: GuardState,
    /// What the report cannot know.
    pub caveats: Vec<String>,
    pub refusals: Vec<Refusal>,
    pub unsettled: Vec<UndecidedLoop>,
    pub decisions: Vec<Decision>,
    /// The loops that began before the report's span, whose counts include earlier writes.
    pub estimated: Vec<String>,
    pub namespaces: Vec<Readiness>,
    /// A policy that enforces in the namespaces that are ready, and audits everywhere else.
    pub policy: String,
    pub loops: Vec<Loop>,
    #[serde(skip_serializing_if = "Workloads::is_empty")]
    pub workloads: Workloads,
}

impl ClusterReport {
    /// The report on what has happened from `since` until `now`.
    pub fn of(survey: Survey, since: Time, now: Time) -> Self {
        let Survey { context, mut guard, mut write_loops, pause, gaps, namespaces, workloads } =
            survey;
        guard.first_record = write_loops.iter().map(|it| it.found.first_seen).min();
        guard.paused = pause.is_some();
        let made = write_loops.iter().flat_map(|it| it.decisions.clone());
        let decisions = pause.into_iter().chain(made).collect();
        write_loops
            .retain(|DecidedLoop { found, .. }| found.is_active() || found.last_seen >= since);
        let may_refuse = !guard.paused && guard.mode.as_ref().is_none_or(|mode| mode == "enforce");
        let mut enforced = Vec::new();
        let mut estimated = Vec::new();
        for write_loop in &mut write_loops {
            write_loop.apply_keeper();
            if may_refuse {
                enforced.extend(write_loop.enforced_in());
            }
            if write_loop.found.first_seen < since {
                estimated.push(write_loop.found.name.clone());
                write_loop.forget_namespaces_quiet_since(since);
            }
        }
        write_loops.sort_by_cached_key(|DecidedLoop { found, .. }| {
            (
                Reverse((found.totals.refused + found.totals.would_refuse, found.severity())),
                found.name.clone(),
            )
        });
        let refusals: Vec<_> = write_loops.iter().flat_map(|it| refusals(&it.found)).collect();
        let unsettled: Vec<_> =
            write_loops.iter().filter_map(|it| unsettled(it, &refusals)).collect();
        let loops: Vec<_> = write_loops.into_iter().map(|it| it.found).collect();

        let needed = ENOUGH.min(now.since(since));
        let blind = match guard.watching_since.map(|start| now.since(start)) {
            None => Some("no guard is known to be reporting".into()),
            Some(watched) if watched < needed => Some(format!(
                "the guard has watched for only {} of the {} that it takes",
                span(watched),
                span(needed)
            )),
            Some(_) => None,
        };
        let doubts: Vec<_> = blind.into_iter().chain(gaps).collect();
        let none = if enforced.is_empty() { "No namespace" } else { "No further namespace" };
        let mut caveats: Vec<_> = doubts
            .iter()
            .map(|doubt| format!("{none} can be called ready, since {doubt}."))
            .collect();
        if namespaces.is_none() {
            caveats.push("You may not list namespaces or webhooks, so only namespaces with a loop are judged.".into());
        }
        if !estimated.is_empty() {
            caveats.push(format!(
                "The counts of {} include writes from before the start of this report.",
                listed(&estimated)
            ));
        }
        let evidence = ReadinessFacts {
            loops: &loops,
            refusals: &refusals,
            unsettled: &unsettled,
            enforced: &enforced,
            old_enough: now - needed,
            doubt: doubts.first(),
        };
        let namespaces = evidence.judge(namespaces);
        let policy = policy(&namespaces);
        Self {
            context,
            guard,
            caveats,
            refusals,
            unsettled,
            decisions,
            estimated,
            namespaces,
            policy,
            loops,
            workloads,
        }
    }
}

fn policy(namespaces: &[Readiness]) -> String {
    let ready = namespaces.iter().filter(|namespace| namespace.verdict.is_ready());
    let names: String =
        ready.map(|namespace| format!("\n        - {}", quoted(&namespace.name))).collect();
    // A rule that lists no namespace would match them all.
    match names.as_str() {
        "" => "mode: audit\n".into(),
        _ => {
            format!("mode: audit\nrules:\n  - match:\n      namespace:{names}\n    mode: enforce\n")
        }
    }
}

/// A rejected writer backs off for up to 1,000 s. A namespace that is still for longer is not held.
const LONGEST_SILENCE: Duration = MINUTE.saturating_mul(20);

pub const NO_KEEPER: &str = "nobody has named a keeper";

/// A loop, and what operators have decided on it. An ended loop's summary does not show that.
pub struct DecidedLoop {
    pub found: Loop,
    pub decisions: Vec<Decision>,
}

impl DecidedLoop {
    /// One that will end by itself settles nothing.
    fn lasting(&self, kind: DecisionKind) -> Option<&Decision> {
        self.decisions.iter().find(|made| made.kind == kind && made.terms.until.is_none())
    }

    /// Brings the loop's keeper into line with what an operator has named, or no longer names.
    pub(super) fn apply_keeper(&mut self) {
        let Loop { shape, sides, keeper, .. } = &mut self.found;
        let name = self.decisions.iter().find_map(|made| made.keeper.as_ref()?.parse().ok());
        let named = name.and_then(|name| Keeper::named(&name, NamedBy::Operator, *shape, sides));
        *keeper = named.or(keeper.take().filter(|keeper| keeper.why != NamedBy::Operator));
    }

    /// Takes the counts of the namespaces that have had no write since `since` out of the loop.
    pub(super) fn forget_namespaces_quiet_since(&mut self, since: Time) {
        let Loop { namespaces, totals, .. } = &mut self.found;
        for here in namespaces.iter_mut().flatten().filter(|here| here.last_seen < since) {
            totals.refused = totals.refused.saturating_sub(take(&mut here.refused));
            totals.would_refuse = totals.would_refuse.saturating_sub(take(&mut here.would_refuse));
            totals.writes = totals.writes.saturating_sub(take(&mut here.writes));
        }
    }

    /// The namespaces in which its writes are being rejected now.
    pub(super) fn enforced_in(&self) -> Vec<String> {
        if !self.found.is_active() || self.found.action != Action::Refusing {
            return Vec::new();
        }
        let refused = self.found.namespaces().iter().filter(|here| {
            here.enforced && self.found.last_seen.since(here.last_seen) < LONGEST_SILENCE
        });
        refused.map(|here| here.name.clone()).collect()
    }
}

/// One loop's rejections in one namespace.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    #[serde(rename = "loop")]
    pub name: String,
    pub writers: Vec<Party>,
    /// `None` for those that the WriteLoop gives no namespace for.
    pub namespace: Option<String>,
    pub would_refuse: u64,
    pub refused: u64,
}

/// A loop that nobody has decided on.
#[derive(Serialize)]
pub struct UndecidedLoop {
    #[serde(rename = "loop")]
    pub name: String,
    pub reason: String,
    /// It is a fight, or `enforce` would reject its writes. So its namespaces are not ready.
    pub blocks: bool,
}

/// The sides that were rejected. Where the WriteLoop does not say, they are all but the keeper.
fn refused_sides(found: &Loop) -> Vec<Party> {
    let is_counted = found.sides.iter().any(|side| side.refusals > Some(0));
    let is_refused = |side: &&Side| match &found.keeper {
        _ if is_counted => side.refusals > Some(0),
        Some(keeper) => !keeper.party.is(side),
        None => true,
    };
    found.sides.iter().filter(is_refused).map(|side| side.party(found.grouping())).collect()
}

pub fn refusals(found: &Loop) -> Vec<Refusal> {
    let refusal = |namespace: Option<&String>, would_refuse, refused| Refusal {
        name: found.name.clone(),
        writers: refused_sides(found),
        namespace: namespace.cloned(),
        would_refuse,
        refused,
    };
    // A stored WriteLoop may list no namespaces, but its samples may be all of its objects.
    let only = found.sample_objects.first().map(|sample| &sample.namespace).filter(|namespace| {
        found.namespaces.is_none()
            && found.object_count <= found.sample_objects.len() as u64
            && found.sample_objects.iter().all(|sample| sample.namespace == **namespace)
    });
    let mut all = Vec::new();
    let mut rest = refusal(only, found.totals.would_refuse, found.totals.refused);
    for namespace in found.namespaces() {
        rest.would_refuse = rest.would_refuse.saturating_sub(namespace.would_refuse);
        rest.refused = rest.refused.saturating_sub(namespace.refused);
        all.push(refusal(Some(&namespace.name), namespace.would_refuse, namespace.refused));
    }
    if found.namespaces.is_none() || found.more_namespaces() > 0 {
        all.push(rest);
    }
    all.retain(|refusal| refusal.would_refuse + refusal.refused > 0);
    all.sort_by_key(|refusal| Reverse(refusal.would_refuse + refusal.refused));
    all
}

pub fn unsettled(write_loop: &DecidedLoop, refusals: &[Refusal]) -> Option<UndecidedLoop> {
    let found = &write_loop.found;
    let is_refused = refusals.iter().any(|refusal| refusal.name == found.name);
    let is_named = match found.keeper.as_ref().map(|keeper| keeper.why) {
        Some(NamedBy::Operator) => write_loop.lasting(DecisionKind::Keep).is_some(),
        why => why == Some(NamedBy::Policy),
    };
    // Without sides, only a named keeper or a write limit rejects, and someone has asked for
    // either.
    let is_asked_for = (is_named && !found.rate_limited)
        || found.limit.is_some()
        || (is_refused && !found.shape.has_sides());
    if write_loop.lasting(DecisionKind::Allow).is_some()
        || is_asked_for
        || !(is_refused || found.is_active())
    {
        return None;
    }
    let named = write_loop.decisions.iter().find_map(|made| made.keeper.as_ref());
    let reason = match named.or(found.stray_keeper.as_ref()) {
        _ if let Some(until) = write_loop.decisions.iter().find_map(|made| made.terms.until) => {
            format!("what was decided on it ends at {until}")
        }
        Some(_) if found.keeper.is_some() => "its keeper is named for only part of it".into(),
        Some(name) => format!("{name} is named as the keeper, but is none of its writers"),
        _ if !found.is_active() => {
            format!("it ended at {}, but nothing says that it was fixed", found.last_seen)
        }
        _ if is_refused => NO_KEEPER.into(),
        _ if found.action == Action::Paused => "it goes on while the guard is paused".into(),
        _ => format!(
            "it goes on, and nothing is refused: {}",
            found.reason.as_deref().unwrap_or("it is only reported")
        ),
    };
    let blocks = is_refused || found.shape.has_sides();
    Some(UndecidedLoop { name: found.name.clone(), reason, blocks })
}

/// What the cluster says of a namespace.
#[derive(Clone, Copy)]
pub struct Listed {
    /// The webhook gets its writes.
    pub is_guarded: bool,
    pub created: Time,
}

#[derive(Serialize)]
pub struct Readiness {
    pub name: String,
    pub verdict: ReadyVerdict,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum ReadyVerdict {
    /// It has a fight that nobody has decided on.
    NotReady,
    Unknown,
    /// Writes are being rejected there now.
    Enforcing,
    Ready,
    /// A built-in rule keeps it in `audit`, which only its operators should undo.
    Platform,
    /// The webhook does not get its writes.
    NotGuarded,
}

impl ReadyVerdict {
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Ready | Self::Enforcing)
    }

    /// Whether the namespace could ever be ready.
    pub fn is_judged(self) -> bool {
        !matches!(self, Self::Platform | Self::NotGuarded)
    }
}

pub(super) struct ReadinessFacts<'a> {
    pub loops: &'a [Loop],
    pub refusals: &'a [Refusal],
    pub unsettled: &'a [UndecidedLoop],
    /// The namespaces in which writes are being rejected now.
    pub enforced: &'a [String],
    /// A namespace that was created after this has not been watched for long enough.
    pub old_enough: Time,
    /// Why the loops may not be all.
    pub doubt: Option<&'a String>,
}

impl ReadinessFacts<'_> {
    /// Judges the namespaces of the cluster, or else those of the loops.
    /// The least ready come first.
    pub fn judge(&self, namespaces: Option<BTreeMap<String, Listed>>) -> Vec<Readiness> {
        let namespaces = namespaces.unwrap_or_else(|| {
            let listed =
                self.loops.iter().flat_map(Loop::namespaces).map(|namespace| &namespace.name);
            let all = listed.chain(self.refusals.iter().flat_map(|refusal| &refusal.namespace));
            let known = Listed { is_guarded: true, created: Time::default() };
            all.filter(|name| !name.is_empty()).map(|name| (name.clone(), known)).collect()
        });
        let builtin = Policy::default();
        let judged = namespaces.into_iter().map(|(name, facts)| {
            let (verdict, reason) = self.verdict(&name, facts, &builtin);
            Readiness { name, verdict, reason }
        });
        judged.sorted_by_key(|it| (it.verdict, it.reason.clone())).collect()
    }

    fn verdict(&self, namespace: &str, facts: Listed, builtin: &Policy) -> (ReadyVerdict, String) {
        let undecided = self.loops.iter().filter(|found| {
            self.unsettled.iter().any(|unsettled| unsettled.blocks && unsettled.name == found.name)
        });
        let known_here =
            undecided.clone().filter(|found| found.known_namespaces().contains(&namespace));
        let blocking = listed(known_here.map(|found| &found.name));
        let unplaced = undecided.filter(|found| found.may_be_elsewhere());
        let unplaced = listed(unplaced.map(|found| &found.name));
        let here = self.refusals.iter().filter(|it| it.namespace.as_deref() == Some(namespace));
        let decided = listed(here.map(|refusal| &refusal.name));
        if !facts.is_guarded {
            (ReadyVerdict::NotGuarded, "the guard is not sent its writes".into())
        } else if self.enforced.iter().any(|name| name == namespace) {
            (ReadyVerdict::Enforcing, "writes are already being refused".into())
        } else if builtin.only_audits(namespace) {
            (ReadyVerdict::Platform, "a built-in rule keeps it in audit".into())
        } else if !blocking.is_empty() {
            (ReadyVerdict::NotReady, format!("decide on {blocking}"))
        } else if !unplaced.is_empty() {
            (
                ReadyVerdict::Unknown,
                format!("it may be among the unlisted namespaces of {unplaced}"),
            )
        } else if let Some(doubt) = self.doubt {
            (ReadyVerdict::Unknown, doubt.clone())
        } else if facts.created > self.old_enough {
            (ReadyVerdict::Unknown, "it is too new to have been watched for long enough".into())
        } else if decided.is_empty() {
            (ReadyVerdict::Ready, "nothing would have been refused".into())
        } else {
            (ReadyVerdict::Ready, format!("someone has decided on {decided}"))
        }
    }
}
