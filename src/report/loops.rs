//! What one loop means for a report: its refusals, and whether anyone has decided on it.

use std::{cmp::Reverse, mem::take, time::Duration};

use serde::Serialize;

use crate::{
    cluster::decision::{Decision, Kind},
    finding::{Action, Keeper, Loop, Party, Side},
    policy::NamedBy,
    time::{MINUTE, Time},
};

/// A refused writer backs off for up to 1,000 s. A namespace that is still for longer is not held.
const LONGEST_SILENCE: Duration = MINUTE.saturating_mul(20);

pub const NO_KEEPER: &str = "nobody has named a keeper";

/// A loop, and what operators have decided on it. An ended loop's summary does not show that.
pub struct Row {
    pub found: Loop,
    pub decisions: Vec<Decision>,
}

impl Row {
    /// One that will end by itself settles nothing.
    fn lasting(&self, kind: Kind) -> Option<&Decision> {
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

    /// The namespaces in which its writes are being refused now.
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

/// One loop's refusals in one namespace.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    #[serde(rename = "loop")]
    pub name: String,
    pub writers: Vec<Party>,
    /// `None` for those that the row gives no namespace for.
    pub namespace: Option<String>,
    pub would_refuse: u64,
    pub refused: u64,
}

/// A loop that nobody has decided on.
#[derive(Serialize)]
pub struct Unsettled {
    #[serde(rename = "loop")]
    pub name: String,
    pub reason: String,
    /// It is a fight, or `enforce` would refuse its writes. So its namespaces are not ready.
    pub blocks: bool,
}

/// The sides that were refused. Where the row does not say, they are all but the keeper.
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
    // A stored row may list no namespaces, but its samples may be all of its objects.
    let only = found.sample_objects.first().map(|sample| &sample.namespace).filter(|namespace| {
        found.namespaces.is_none()
            && found.object_count <= found.sample_objects.len() as u64
            && found.sample_objects.iter().all(|sample| sample.namespace == **namespace)
    });
    let (mut all, mut rest) =
        (Vec::new(), refusal(only, found.totals.would_refuse, found.totals.refused));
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

pub fn unsettled(row: &Row, refusals: &[Refusal]) -> Option<Unsettled> {
    let found = &row.found;
    let is_refused = refusals.iter().any(|refusal| refusal.name == found.name);
    let is_named = match found.keeper.as_ref().map(|keeper| keeper.why) {
        Some(NamedBy::Operator) => row.lasting(Kind::Keep).is_some(),
        why => why == Some(NamedBy::Policy),
    };
    // Without sides, only a named keeper or a write limit refuses, and someone has asked for either.
    let is_asked_for = (is_named && !found.rate_limited)
        || found.limit.is_some()
        || (is_refused && !found.shape.has_sides());
    if row.lasting(Kind::Allow).is_some() || is_asked_for || !(is_refused || found.is_active()) {
        return None;
    }
    let named = row.decisions.iter().find_map(|made| made.keeper.as_ref());
    let reason = match named.or(found.stray_keeper.as_ref()) {
        _ if let Some(until) = row.decisions.iter().find_map(|made| made.terms.until) => {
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
    Some(Unsettled { name: found.name.clone(), reason, blocks })
}
