//! Which namespaces are ready for `enforce`. In doubt, a namespace is not.

use std::collections::BTreeMap;

use serde::Serialize;

use super::loops::{Refusal, Unsettled};
use crate::{finding::Loop, policy::Policy, text::listed, time::Time};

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
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// It has a fight that nobody has decided on.
    NotReady,
    Unknown,
    /// Writes are being refused there now.
    Enforcing,
    Ready,
    /// A built-in rule keeps it in `audit`, which only its operators should undo.
    Platform,
    /// The webhook does not get its writes.
    NotGuarded,
}

impl Verdict {
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Ready | Self::Enforcing)
    }

    /// Whether the namespace could ever be ready.
    pub fn is_judged(self) -> bool {
        !matches!(self, Self::Platform | Self::NotGuarded)
    }
}

pub(super) struct Evidence<'a> {
    pub loops: &'a [Loop],
    pub refusals: &'a [Refusal],
    pub unsettled: &'a [Unsettled],
    /// The namespaces in which writes are being refused now.
    pub enforced: &'a [String],
    /// A namespace that was created after this has not been watched for long enough.
    pub old_enough: Time,
    /// Why the loops may not be all.
    pub doubt: Option<&'a String>,
}

impl Evidence<'_> {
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
        let mut all: Vec<_> = judged.collect();
        all.sort_by(|a, b| (a.verdict, &a.reason).cmp(&(b.verdict, &b.reason)));
        all
    }

    fn verdict(&self, namespace: &str, facts: Listed, builtin: &Policy) -> (Verdict, String) {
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
            (Verdict::NotGuarded, "the guard is not sent its writes".into())
        } else if self.enforced.iter().any(|name| name == namespace) {
            (Verdict::Enforcing, "writes are already being refused".into())
        } else if builtin.only_audits(namespace) {
            (Verdict::Platform, "a built-in rule keeps it in audit".into())
        } else if !blocking.is_empty() {
            (Verdict::NotReady, format!("decide on {blocking}"))
        } else if !unplaced.is_empty() {
            (Verdict::Unknown, format!("it may be among the unlisted namespaces of {unplaced}"))
        } else if let Some(doubt) = self.doubt {
            (Verdict::Unknown, doubt.clone())
        } else if facts.created > self.old_enough {
            (Verdict::Unknown, "it is too new to have been watched for long enough".into())
        } else if decided.is_empty() {
            (Verdict::Ready, "nothing would have been refused".into())
        } else {
            (Verdict::Ready, format!("someone has decided on {decided}"))
        }
    }
}
