//! Tells a policy file that has lost its end from one that someone has edited.
//!
//! Every key is optional, so most of a policy's beginnings are valid policies, which lack its
//! exemptions and may enforce where it did not.

use super::file::decode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cut {
    #[error("the file is empty: if you mean to have no rules, write `rules: []`")]
    Empty,
    #[error("the file ends before the value of its last key, so it may have been cut short")]
    BeforeAValue,
    #[error("the file is the last one cut in the middle of a line: if you mean that, end the line")]
    InALine,
}

impl Cut {
    /// Whether `next` looks cut, given the policy that is in force.
    pub fn check(in_force: &[u8], next: &[u8]) -> Result<(), Self> {
        let old = decode(in_force).unwrap_or_default();
        if is_blank(&old) {
            return Ok(());
        }
        Self::check_alone(next)?;
        let new = decode(next).unwrap_or_default();
        let lost = old.strip_prefix(&new).unwrap_or_default();
        if !new.ends_with('\n') && !is_blank(lost.lines().next().unwrap_or_default()) {
            return Err(Self::InALine);
        }
        Ok(())
    }

    /// Whether `file` looks cut, with no earlier version to compare it with.
    pub fn check_alone(file: &[u8]) -> Result<(), Self> {
        let Ok(text) = decode(file) else { return Ok(()) };
        if is_blank(&text) {
            return Err(Self::Empty);
        }
        let last = text.trim_end().lines().last().unwrap_or_default();
        if last.ends_with(':') && !last.contains('#') {
            return Err(Self::BeforeAValue);
        }
        Ok(())
    }
}

fn is_blank(text: &str) -> bool {
    text.lines().map(str::trim).all(|line| ["", "---"].contains(&line) || line.starts_with('#'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    const POLICY: &str = "# ours\n---\nmode: audit\ncapacity: 5000\nrules:\n\
                          - match: {name: baton}\n  exempt: true\n- keeper: shop:injector\n";

    #[test]
    fn of_all_cuts_only_those_after_a_whole_line_with_a_value_can_be_loaded() {
        let cuts = (0..=POLICY.len()).map(|length| &POLICY[..length]).filter(|cut| {
            let bytes = cut.as_bytes();
            Policy::parse(bytes).is_ok() && Cut::check(POLICY.as_bytes(), bytes).is_ok()
        });
        let mut ends: Vec<_> = cuts.map(|cut| cut.lines().last().unwrap()).collect();
        ends.dedup();
        let whole = POLICY.lines().skip(2).filter(|line| *line != "rules:");
        assert_eq!(ends, whole.collect::<Vec<_>>());
    }

    #[test]
    fn an_edit_is_no_cut() {
        for next in ["rules: []", "{}", "mode: enforce", "rules: null\n", "rules:\n# - match:\n"] {
            assert_eq!(Cut::check(POLICY.as_bytes(), next.as_bytes()), Ok(()), "{next}");
        }
        assert_eq!(Cut::check(b"", b"# nothing yet\n"), Ok(()));
    }
}
