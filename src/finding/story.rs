//! A chain in words, from cause to effect.

use super::{
    cause::{Advice, Writers},
    chain::{Chain, Link, Step, Tie},
    difference::Difference,
    model::Loop,
    side::Party,
};
use crate::text::{counted, listed, span};

/// One step of a chain.
pub struct Scene {
    pub writers: String,
    pub object: String,
    /// What the writers do, as it follows their names.
    pub deed: String,
    /// What ties it to the rollouts. The last step needs nothing.
    pub evidence: Option<String>,
}

/// A sentence as a part of another.
fn clause(sentence: &str) -> String {
    sentence[..1].to_lowercase() + sentence[1..].trim_end_matches('.')
}

impl Step {
    fn scene(&self, deed: String, evidence: Option<String>) -> Scene {
        let difference =
            self.difference().map(|it| format!("; {}", clause(it.sentence()))).unwrap_or_default();
        let rivals = match listed(self.rivals.iter().map(ToString::to_string)) {
            none if none.is_empty() => none,
            rivals => format!(", for {rivals} in turn"),
        };
        let (writers, object) = (self.names(), self.object.to_string());
        Scene { writers, object, deed: deed + &difference + &rivals, evidence }
    }

    fn names(&self) -> String {
        listed(self.writers.iter().map(Party::short))
    }

    /// The ending of a verb that follows its writers.
    fn s(&self) -> &'static str {
        if self.writers.len() == 1 { "s" } else { "" }
    }
}

impl Link {
    fn scene(&self) -> Scene {
        let (step, rollouts) = (&self.step, counted(self.rollouts, "rollout"));
        let deed = match &step.fields[..] {
            [] => format!("write{} {}", step.s(), step.object),
            fields => format!("rewrite{} {} in {}", step.s(), listed(fields), step.object),
        };
        let evidence = match self.evidence {
            Tie::Version => format!("the pod template holds its version, and {rollouts} followed"),
            Tie::Name => format!("the pod template names it, and {rollouts} followed"),
            Tie::Timing => format!("{rollouts} each came right after a write of it"),
        };
        step.scene(deed, Some(format!("(linked since {evidence})")))
    }
}

impl Chain {
    pub fn scenes(&self) -> Vec<Scene> {
        let (stamp, then) = (&self.stamp, if self.causes.is_empty() { "" } else { "then " });
        let deed = match &stamp.fields[..] {
            [] => format!("{then}update{} {}, which rolls", stamp.s(), stamp.object),
            fields => format!("{then}change{} {} in {}", stamp.s(), listed(fields), stamp.object),
        };
        self.causes.iter().map(Link::scene).chain([stamp.scene(deed, None)]).collect()
    }

    /// What to do about its first write, as a sentence.
    pub fn fix(&self) -> String {
        let is_change = |step: &&Step| step.difference() != Some(Difference::Unchanged);
        let cause = self.causes.iter().map(|link| &link.step).find(is_change);
        let first = cause.or(self.steps().next()).unwrap_or(&self.stamp);
        let writers = first.names();
        let object = &first.object;
        let advice = first.difference().map(|it| Advice::of(it, Writers::Unknown));
        let may_be_a_renewal =
            object.object().is_secret() && first.difference() == Some(Difference::NewEveryTime);
        match advice.and_then(|advice| advice.cause_and_fix) {
            _ if !first.rivals.is_empty() => {
                let rivals = listed(first.rivals.iter().map(ToString::to_string));
                format!("give {rivals} an object each, or remove one of them.")
            }
            _ if first.writers.len() > 1 => format!("give {object} one writer."),
            Some((_, fix)) if may_be_a_renewal => format!(
                "none, if these are credentials that expire this often, since the rollouts are then \
                 planned. Otherwise, in {writers}, {}.",
                clause(fix)
            ),
            Some((_, fix)) => format!("in {writers}, {}.", clause(fix)),
            None => format!("find out why {writers} keeps writing {object}."),
        }
    }
}

impl Loop {
    /// The headline of a loop of rollouts, which are of `objects`.
    pub(super) fn rollouts(&self, objects: &str) -> String {
        let count = self.chain.as_ref().map_or(self.totals.writes, |chain| chain.rollouts);
        let (times, lasted) = (counted(count, "time"), span(self.last_seen.since(self.first_seen)));
        let (has, its) = if self.object_count > 1 { (", have", "their") } else { (" has", "its") };
        let image = if self.suspected {
            format!("the log does not show whether {its} image has changed")
        } else if self.parsed_fields().any(|path| path.last_key() == "image") {
            format!("{its} image only goes back and forth")
        } else {
            format!("{its} image has not changed")
        };
        format!("{objects}{has} rolled {times} in {lasted}, and {image}")
    }
}
