//! The figures at which a pattern is reported or refused.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::scalar::{Count, Rate, Span};
use crate::time::{MINUTE, TEN_SECONDS};

/// The thresholds that stored policies may set and that have no effect, each with what applies.
pub const RETIRED: [(&str, &str); 5] = [
    ("wideObjects", "a fight over any number of objects is limited after `refuseBatchAfter`"),
    ("wideUndosPerSecond", "a fight over many objects is limited at twice `pacedUndosPerSecond`"),
    ("wideProbe", NO_PROBES),
    ("firstProbe", NO_PROBES),
    ("pacedProbe", NO_PROBES),
];

const NO_PROBES: &str = "a fight is slowed to 20 undos in 20 s, with no probes; `longestProbe` \
                         applies once you name a keeper";

/// Declares each threshold once: its meaning, its type in a file and in use, and its default.
macro_rules! thresholds {
    ($($(#[$doc:meta])* $name:ident: $written:ty => $used:ty = $default:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Thresholds {
            $($(#[$doc])* pub $name: $used,)*
            /// How long a rate of churn must last. No file sets it: a short watch does.
            pub sustained: Duration,
            /// The rollouts of one workload that are reported. Only a watch sets it.
            pub rollouts: u32,
        }

        impl Default for Thresholds {
            fn default() -> Self {
                Self { $($name: $default,)* sustained: MINUTE, rollouts: 4 }
            }
        }

        /// The thresholds to change. The others keep their value.
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        pub struct Overrides {
            $($(#[$doc])* $name: Option<$written>,)*
            /// Has no effect: a fight over any number of objects can be limited.
            wide_objects: Option<Count>,
            /// Has no effect: twice pacedUndosPerSecond applies.
            wide_undos_per_second: Option<Rate>,
            /// Has no effect: a limited fight has no probes.
            wide_probe: Option<Span>,
            /// Has no effect: a limited fight has no probes.
            first_probe: Option<Span>,
            /// Has no effect: a limited fight has no probes.
            paced_probe: Option<Span>,
        }

        impl Overrides {
            pub fn apply(&self, thresholds: &mut Thresholds) {
                $(if let Some(value) = self.$name {
                    thresholds.$name = value.0;
                })*
            }
        }
    };
}

thresholds! {
    /// A pause this long ends a count of undos or rounds.
    gap: Span => Duration = MINUTE.saturating_mul(20),
    /// Undos on one object at which a fight or self-fight is reported.
    report_undos: Count => u32 = 6,
    /// Objects over which a slower pattern is reported.
    spread_objects: Count => u32 = 20,
    /// Undos on each of those objects at which a fight is reported.
    spread_undos: Count => u32 = 3,
    /// How long rivals on one object must stay over their limit before they are slowed.
    refuse_after: Span => Duration = TEN_SECONDS,
    /// The same for one writer against itself, and for a fight over many objects. A batch looks
    /// like those, and ends.
    refuse_batch_after: Span => Duration = MINUTE.saturating_mul(5),
    /// The limit in undos a second for rivals that write new values to one object. Twice this is
    /// the limit over many objects.
    paced_undos_per_second: Rate => f64 = 4.0,
    /// The limit in undos a minute for rivals that repeat old values on one object.
    fight_undos_per_minute: Count => u32 = 60,
    /// The limit in undos in ten seconds for one writer against itself, on one object.
    self_fight_undos_per_ten_seconds: Count => u32 = 100,
    /// Undos in a minute at which a self-fight is reported once it has five times reportUndos.
    slow_self_fight_undos_per_minute: Count => u32 = 4,
    /// Writes a second, for a minute on one object or over spreadObjects, that are churn.
    churn_writes_per_second: Rate => f64 = 3.0,
    /// Writes a second in all, for a minute, that are churn over fewer than spreadObjects.
    few_objects_churn_writes_per_second: Rate => f64 = 6.0,
    /// Creates a second by one account, under new names and for two minutes, that are churn.
    creates_per_second: Rate => f64 = 5.0,
    /// Rewrites by one writer in ten minutes at which an object counts toward spread churn.
    churn_rewrites: Count => u32 = 6,
    /// Rounds of deleting and creating one name that are reported.
    recreate_rounds: Count => u32 = 6,
    /// Unchanged or failed writes a second that watch and scan report from mere counts.
    no_op_writes_per_second: Rate => f64 = 1.0,
    /// How often a named keeper's rival gets a write through, to check that the keeper is there.
    longest_probe: Span => Duration = MINUTE.saturating_mul(5),
}
