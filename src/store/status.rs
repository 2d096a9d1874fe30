//! A WriteLoop's status. Reading one never fails, so that it cannot hide the `spec` beside it.

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use loopguard_core::{
    finding::{Action, Loop, State},
    policy::{Scope, nothing_is_required},
    text::{account, clipped, printable, rate},
    time::Time,
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::upgrade::upgrade;

/// The largest number that is read. An object has room for fewer than 2^16 numbers this long, so
/// no sum of them overflows.
const MAX_NUMBER: f64 = (1_u64 << 48) as f64;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, remote = "Self", rename_all = "camelCase")]
// Until an upgrade is over, the totals of a stored WriteLoop hang on keys that are not listed here.
#[schemars(!default, !remote, extend("x-kubernetes-preserve-unknown-fields" = true))]
#[schemars(transform = nothing_is_required)]
pub struct Status {
    #[serde(flatten)]
    pub summary: Loop,
    pub columns: Columns,
    pub conditions: Vec<Condition>,
    pub updated: Option<Time>,
    /// Unless it is refreshed by then, no guard follows the loop, which counts as ended.
    pub expires: Option<Time>,
    /// The generation whose decisions the leader is applying.
    pub observed_generation: Option<i64>,
    /// The scope of each decision that has none of its own: the loop as it was when the leader
    /// first read that decision.
    pub decision_scope: Option<Scope>,
    /// The path of the first value that could not be read.
    #[serde(skip)]
    pub fault: Option<String>,
    /// As it is stored, it must be written again.
    #[serde(skip)]
    pub had_secret_uids: bool,
}

impl Status {
    pub fn unreadable(path: &str) -> Self {
        Self::default().with_fault(path.into())
    }

    /// Whether it has more than the leader's word that it has read the `spec`.
    pub fn tells_of_a_loop(&self) -> bool {
        *self != Self { observed_generation: self.observed_generation, ..Self::default() }
    }

    /// Defaults are no ground for a rejection. An ended summary only says which loop this is.
    fn with_fault(mut self, path: String) -> Self {
        self.summary.state = State::Ended;
        self.summary.keeper = None;
        Self { fault: Some(path), ..self }
    }

    /// Leaves out each key whose value cannot be read.
    fn read(json: Value) -> Self {
        let Value::Object(mut keys) = json else { return Self::unreadable("status") };
        let had_secret_uids = upgrade(&mut keys);
        let parse = |json: Value| {
            let status = Self::deserialize(&json).ok()?;
            is_in_range(&json).then_some(Self { had_secret_uids, ..status })
        };
        if let Some(status) = parse(keys.clone().into()) {
            return status;
        }
        let (sound, damaged): (Map<_, _>, Map<_, _>) =
            keys.into_iter().partition(|(key, value)| parse(json!({key: value})).is_some());
        let path = damaged.keys().next().map_or("status".into(), |key| format!("status.{key}"));
        parse(sound.into()).unwrap_or_default().with_fault(path)
    }
}

fn is_in_range(json: &Value) -> bool {
    match json {
        Value::Array(items) => items.iter().all(is_in_range),
        Value::Object(keys) => keys.values().all(is_in_range),
        Value::Number(number) => number.as_f64().is_some_and(|n| (0.0..=MAX_NUMBER).contains(&n)),
        _ => true,
    }
}

impl<'de> Deserialize<'de> for Status {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::read)
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.tells_of_a_loop() {
            return Self::serialize(self, serializer);
        }
        json!({"observedGeneration": self.observed_generation}).serialize(serializer)
    }
}

/// The summary in short, for tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Columns {
    pub writers: String,
    pub field: String,
    pub rate: String,
    pub action: String,
}

impl Columns {
    pub fn of(found: &Loop) -> Self {
        let cell = |items: Vec<String>, shown: usize| {
            let more = items.len().saturating_sub(shown);
            let names =
                items.iter().take(shown).map(|item| clipped(&printable(item), 70).into_owned());
            names.chain((more > 0).then(|| format!("+{more}"))).join(",")
        };
        let by_pod = found.users().len() < found.writers.len();
        let writers = found.writers.iter().map(|writer| {
            let account = account(&writer.user);
            match writer.pods.last().filter(|_| by_pod) {
                Some(pod) => format!("{account}/{pod}"),
                None => account.to_owned(),
            }
        });
        let [stored, refused] =
            [found.rates.writes_per_minute, found.rates.refusals_per_minute].map(rate);
        Self {
            writers: cell(writers.collect(), 3),
            field: cell(found.fields.clone(), 1),
            rate: match found.action {
                _ if !found.is_active() => "-".into(),
                Action::Refusing => format!("{stored}/min (+{refused} refused)"),
                _ => format!("{stored}/min"),
            },
            action: match found.action {
                _ if !found.is_active() => "ended".into(),
                action => action.to_string(),
            },
        }
    }
}

#[test]
fn a_value_that_cannot_be_read_is_named_and_costs_no_other_key() {
    for (key, value) in [
        ("firstSeen", json!("0001-01-01T00:00:00Z")),
        ("objectCount", json!(-1)),
        ("objectCount", json!(u64::MAX)),
        ("rates", json!({"writesPerMinute": 1e308})),
        ("action", json!("quarantined")),
        ("keeper", json!({"user": "a", "why": "voted"})),
        ("sides", json!([{}, {"reactionMs": i64::MAX}])),
        ("expires", json!(7)),
    ] {
        let status = Status::read(json!({key: value, "fields": ["data.k"], "unknown": 1}));
        assert_eq!(status.fault, Some(format!("status.{key}")));
        assert!(status.summary.fields == ["data.k"] && !status.summary.is_active());
    }
}
