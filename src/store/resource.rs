//! The WriteLoop: one loop as the leader reports it, and what operators have decided on it.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use std::{fmt, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::{v1 as meta, v1::Condition};
use kube::{CustomResource, ResourceExt, core::DeserializeGuard};
use loopguard_core::{
    detect::Decided,
    finding::{Action, Loop},
    policy::{DecisionRule, Glob, Scope},
    text::{account, clipped, span},
    time::Time,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    status::{Columns, Status},
    upgrade,
};
use crate::clock;

/// The name of the WriteLoop that exists while the guard is paused.
pub const PAUSED: &str = "paused";

const SPEC: &str = "spec";

/// What operators have decided. The guard only reads it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "loopguard.dev", version = "v1alpha1", kind = "WriteLoop", status = "Status")]
#[kube(doc = "Writers that keep rewriting ConfigMaps or Secrets, as loopguard found them")]
#[kube(printcolumn(name = "Shape", type_ = "string", json_path = ".status.shape"))]
#[kube(printcolumn(name = "Writers", type_ = "string", json_path = ".status.columns.writers"))]
#[kube(printcolumn(name = "Field", type_ = "string", json_path = ".status.columns.field"))]
#[kube(printcolumn(name = "Objects", type_ = "integer", json_path = ".status.objectCount"))]
#[kube(printcolumn(name = "Rate", type_ = "string", json_path = ".status.columns.rate"))]
#[kube(printcolumn(name = "Action", type_ = "string", json_path = ".status.columns.action"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct Spec {
    /// Neither reject nor annotate the writes in status.decisionScope. This goes before decisions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow: bool,
    /// The side that wins in status.decisionScope: a user, a pod, or in a self-fight A or B. This
    /// goes before decisions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeper: Option<String>,
    /// What the commands keep, allow and pause have stored, the latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<Decision>,
}

/// A WriteLoop whose `spec` cannot be read stands in as allowed: someone may have decided just
/// that.
impl From<DeserializeGuard<Self>> for WriteLoop {
    fn from(write_loop: DeserializeGuard<Self>) -> Self {
        write_loop.0.unwrap_or_else(|invalid| Self {
            metadata: invalid.metadata,
            spec: Spec { allow: true, ..Spec::default() },
            status: Some(Status::unreadable(SPEC)),
        })
    }
}

impl WriteLoop {
    pub fn is_the_pause(&self) -> bool {
        self.metadata.name.as_deref() == Some(PAUSED)
    }

    /// All that are written in it, in whichever form, the one that goes first at the front.
    fn written_decisions(&self) -> Vec<Decision> {
        let plain = |kind, spec_key, keeper| {
            let json = upgrade::terms(&self.metadata, DecisionKind::annotation(kind), spec_key);
            let terms = json.and_then(|json| serde_json::from_str(json).ok());
            Decision::new(kind, keeper, terms.unwrap_or_default())
        };
        let listed = self.spec.decisions.iter().cloned();
        if self.is_the_pause() {
            let pause = listed.into_iter().find(|decision| decision.kind == DecisionKind::Pause);
            return vec![pause.unwrap_or_else(|| plain(DecisionKind::Pause, "", None))];
        }
        let mut all = Vec::new();
        if self.spec.allow {
            all.push(plain(DecisionKind::Allow, "allow", None));
        }
        if self.spec.keeper.is_some() {
            all.push(plain(DecisionKind::Keep, "keeper", self.spec.keeper.clone()));
        }
        all.extend(listed.filter(|decision| match decision.kind {
            DecisionKind::Pause => false,
            DecisionKind::Allow => true,
            DecisionKind::Keep => decision.keeper.is_some(),
        }));
        all
    }

    /// Those that are in force, each with its scope if that is known.
    pub fn decisions(&self, now: Time) -> impl Iterator<Item = Decision> {
        let all = self.written_decisions().into_iter();
        all.filter(move |decision| !decision.terms.have_run_out(now)).map(|mut decision| {
            if decision.kind != DecisionKind::Pause {
                decision.name = Some(self.name_any());
                decision.scope = decision.scope.or_else(|| self.decision_scope());
            }
            decision
        })
    }

    /// What the first of those is.
    pub fn decided(&self, now: Time) -> Option<Decided> {
        Some(self.keeper_of(&self.decisions(now).next()?).map_or(Decided::Allow, Decided::Keep))
    }

    pub fn has_a_decision(&self, now: Time) -> bool {
        self.decisions(now).next().is_some()
    }

    pub fn pauses(&self, now: Time) -> bool {
        self.is_the_pause() && self.has_a_decision(now)
    }

    /// The scope of a decision that has none of its own. Once the leader has read the decision it
    /// stays as it is, however the loop grows.
    fn decision_scope(&self) -> Option<Scope> {
        let status = self.status.as_ref()?;
        let settled = status.decision_scope.clone().filter(|_| self.is_observed());
        let current = self.summary().filter(|_| self.fault().is_none()).map(Loop::scope);
        settled.or(current).filter(|scope| !scope.objects.is_empty())
    }

    /// One of its decisions as a rule. Where the WriteLoop gives no scope, that of the loop as the
    /// leader has `seen` it applies.
    pub fn rule(&self, decision: &Decision, seen: Option<&Loop>) -> Option<DecisionRule> {
        let scope = decision.scope.clone().or_else(|| seen.map(Loop::scope))?;
        Some(DecisionRule::new(&scope, self.keeper_of(decision)))
    }

    pub fn keeper_of(&self, decision: &Decision) -> Option<Glob> {
        let name = decision.keeper.as_ref().filter(|_| decision.kind == DecisionKind::Keep)?;
        Some(self.keeper_by(name))
    }

    /// Whether the leader has said that it applies the present `spec`.
    pub fn is_observed(&self) -> bool {
        let observed = self.status.as_ref().and_then(|status| status.observed_generation);
        observed == self.metadata.generation
    }

    /// This WriteLoop with the leader's word that it applies the `spec`.
    pub fn observed(&self) -> Self {
        let needs_a_scope = !self.is_the_pause()
            && self.written_decisions().iter().any(|decision| decision.scope.is_none());
        let status = Status {
            observed_generation: self.metadata.generation,
            decision_scope: self.decision_scope().filter(|_| needs_a_scope),
            ..self.status.clone().unwrap_or_default()
        };
        self.with(status)
    }

    fn with(&self, status: Status) -> Self {
        Self { metadata: self.metadata.clone(), spec: self.spec.clone(), status: Some(status) }
    }

    /// `name` as a pattern, unless it is a side's very name: a user may be called `*`.
    pub fn keeper_by(&self, name: &str) -> Glob {
        let mut sides = self.summary().into_iter().flat_map(|found| &found.sides);
        if sides.any(|side| side.user == name) { Glob::exactly(name) } else { Glob::new(name) }
    }

    /// Whether a leader still vouches for it.
    pub fn is_fresh(&self, now: Time) -> bool {
        self.status.as_ref().is_some_and(|status| status.expires > Some(now))
    }

    pub fn updated(&self) -> Time {
        self.status.as_ref().and_then(|status| status.updated).unwrap_or_default()
    }

    /// The path of a value that this release cannot read.
    pub fn fault(&self) -> Option<&str> {
        self.status.as_ref()?.fault.as_deref()
    }

    pub fn has_unreadable_spec(&self) -> bool {
        self.fault() == Some(SPEC)
    }

    pub fn summary(&self) -> Option<&Loop> {
        self.status.as_ref().filter(|status| status.tells_of_a_loop()).map(|status| &status.summary)
    }

    pub fn created(&self) -> Time {
        clock::created(&self.metadata).unwrap_or_default()
    }

    /// The loop for a reader, if it can be read in full. With no leader left to say so, it has
    /// ended all the same.
    pub fn finding(&self, now: Time) -> Option<Loop> {
        if self.fault().is_some() {
            return None;
        }
        let mut found = Loop { name: self.name_any(), ..self.summary()?.clone() };
        if found.is_active() && !self.is_fresh(now) {
            found.end();
        }
        Some(found)
    }

    /// This WriteLoop with `summary`, which is good for `lifetime`.
    pub fn saying(&self, summary: Loop, lifetime: Duration, now: Time) -> Self {
        let active = summary.is_active();
        let refusing = active && summary.action == Action::Refusing;
        let conditions = vec![
            self.condition("Active", active, ["Looping", "NotLooping"], &summary.headline(), now),
            self.condition(
                "Refusing",
                refusing,
                ["KeeperChosen", "NotRefusing"],
                &summary.action_in_words(),
                now,
            ),
        ];
        let columns = Columns::of(&summary);
        let status = Status {
            summary,
            columns,
            conditions,
            updated: Some(now),
            expires: Some(now + lifetime),
            fault: None,
            had_secret_uids: false,
            ..self.observed().status.unwrap_or_default()
        };

        // The WriteLoop may have had no loop to take a scope from until now.
        self.with(status).observed()
    }

    fn condition(
        &self,
        kind: &str,
        holds: bool,
        reasons: [&str; 2],
        message: &str,
        now: Time,
    ) -> Condition {
        let status = if holds { "True" } else { "False" };
        let mut before = self.status.iter().flat_map(|status| &status.conditions);
        let unchanged =
            before.find(|condition| condition.type_ == kind && condition.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reasons[usize::from(!holds)].into(),
            message: clipped(message, 1024).into(),
            observed_generation: self.metadata.generation,
            last_transition_time: unchanged
                .map_or(meta::Time(now.timestamp()), |c| c.last_transition_time.clone()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DecisionKind {
    Pause,
    Allow,
    Keep,
}

impl DecisionKind {
    /// The annotation in which version 0.1 stored the terms of such a decision, as JSON.
    pub fn annotation(self) -> &'static str {
        match self {
            Self::Pause => "loopguard.dev/pause",
            Self::Allow => "loopguard.dev/allow",
            Self::Keep => "loopguard.dev/keep",
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    /// Who says that they made it.
    pub by: Option<String>,
    pub at: Option<Time>,
    /// When it ends by itself.
    pub until: Option<Time>,
    pub reason: Option<String>,
}

impl Terms {
    pub fn have_run_out(&self, now: Time) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub kind: DecisionKind,
    /// The WriteLoop that holds it. Only the commands' output has this.
    #[serde(rename = "loop", skip_deserializing)]
    #[schemars(skip)]
    pub name: Option<String>,
    /// For keep, the side that wins: a user, a pod, or in a self-fight A or B.
    pub keeper: Option<String>,
    /// The writes that it covers. Without this, it covers status.decisionScope.
    pub scope: Option<Scope>,
    #[serde(flatten)]
    pub terms: Terms,
}

impl Decision {
    pub fn new(kind: DecisionKind, keeper: Option<String>, terms: Terms) -> Self {
        Self { kind, name: None, keeper, scope: None, terms }
    }

    /// Such as "kim paused the guard 5 min ago, for another 55 min: the upgrade".
    pub fn describe(&self, now: Time) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let Terms { by, at, until, reason } = &self.terms;
            let [name, keeper] = [&self.name, &self.keeper].map(|s| s.as_deref().unwrap_or(""));
            f.write_str(by.as_deref().map_or("Someone", account))?;
            match self.kind {
                DecisionKind::Pause => f.write_str(" paused the guard")?,
                DecisionKind::Allow => write!(f, " allowed {name}")?,
                DecisionKind::Keep => write!(f, " made {keeper} the keeper of {name}")?,
            }
            let whole = |time: Duration| span(Duration::from_secs(time.as_secs().max(1)));
            if let Some(at) = at {
                write!(f, " {} ago", whole(now.since(*at)))?;
            }
            match until {
                Some(until) => write!(f, ", for another {}", whole(until.since(now)))?,
                None => f.write_str(", with no end")?,
            }
            match reason {
                Some(reason) => write!(f, ": {reason}"),
                None => f.write_str("."),
            }
        })
    }
}

/// `UPDATE_GENERATED=1 cargo test generated` rewrites the files.
#[test]
fn the_generated_files_follow_the_types() {
    use kube::CustomResourceExt;

    let yaml = serde_saphyr::to_string(&serde_json::json!(WriteLoop::crd())).unwrap();
    let crd = format!("# Generated from src/store/resource.rs. See docs/development.md.\n{yaml}");
    let schema = loopguard_core::policy::Policy::schema();
    let values = "manifests/chart/values.schema.json";
    for (path, expected) in [
        (values, &with_the_policy(&std::fs::read_to_string(values).unwrap(), &schema)),
        ("manifests/chart/files/crd/writeloops.yaml", &crd),
    ] {
        if std::env::var_os("UPDATE_GENERATED").is_some() {
            std::fs::write(path, expected).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == *expected, "{path} is out of date");
    }
}

/// The chart's schema, whose last key holds the definitions of the policy's schema.
#[cfg(test)]
fn with_the_policy(values: &str, schema: &str) -> String {
    let mut policy: serde_json::Map<_, _> = serde_json::from_str(schema).unwrap();
    let mut definitions = policy.remove("$defs").unwrap();
    policy.remove("$schema");
    definitions["Policy"] = policy.into();
    let (written, _) = values.split_once("  \"$defs\": ").unwrap();
    format!("{written}  \"$defs\": {}\n}}\n", format!("{definitions:#}").replace('\n', "\n  "))
}
