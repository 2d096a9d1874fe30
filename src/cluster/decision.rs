//! What an operator has decided: to pause the guard, to allow a loop, or to name its keeper.

use std::{fmt, time::Duration};

use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    policy::Scope,
    text::{account, span},
    time::Time,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Pause,
    Allow,
    Keep,
}

impl Kind {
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
    /// The terms that version 0.1 stored for the key `spec_key`. They do not apply to a value that
    /// another client has written since, as `kubectl patch` does.
    pub fn upgrade(kind: Kind, spec_key: &str, row: &ObjectMeta) -> Self {
        let is_rewritten = row.managed_fields.iter().flatten().any(|entry| {
            let Some(fields) = entry.fields_v1.as_ref().map(|fields| &fields.0) else {
                return false;
            };
            let annotations = &fields["f:metadata"]["f:annotations"];
            fields["f:spec"].get(format!("f:{spec_key}")).is_some()
                && annotations.get(format!("f:{}", kind.annotation())).is_none()
        });
        let json = row.annotations.as_ref().and_then(|all| all.get(kind.annotation()));
        let terms = json.and_then(|json| serde_json::from_str(json).ok());
        terms.filter(|_| !is_rewritten).unwrap_or_default()
    }

    pub fn have_run_out(&self, now: Time) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub kind: Kind,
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
    pub fn new(kind: Kind, keeper: Option<String>, terms: Terms) -> Self {
        Self { kind, name: None, keeper, scope: None, terms }
    }

    /// Such as "kim paused the guard 5 min ago, for another 55 min: the upgrade".
    pub fn describe(&self, now: Time) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let Terms { by, at, until, reason } = &self.terms;
            let [name, keeper] = [&self.name, &self.keeper].map(|s| s.as_deref().unwrap_or(""));
            f.write_str(by.as_deref().map_or("Someone", account))?;
            match self.kind {
                Kind::Pause => f.write_str(" paused the guard")?,
                Kind::Allow => write!(f, " allowed {name}")?,
                Kind::Keep => write!(f, " made {keeper} the keeper of {name}")?,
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
