//! The modes as values of a flag. They are described here so that the core needs no clap.

use clap::{ValueEnum, builder::PossibleValue};

use crate::policy::Mode;

impl ValueEnum for Mode {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(match self {
            Self::Audit => "Report loops, and what enforce would refuse",
            Self::Annotate => "Also mark looping objects",
            Self::Enforce => "Also slow fights down, and refuse the rivals of a named keeper",
        }))
    }
}
