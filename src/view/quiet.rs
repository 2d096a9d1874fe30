//! The answer of the quiet check, for people.

use std::time::Duration;

use itertools::Itertools;
use loopguard_core::{
    finding::{
        Difference, Sample,
        cause::{Advice, Writers},
    },
    text::{counted, first_few, listed, span},
};

use super::output::{BAD, GOOD, Page, WARN};
use crate::analysis::quiet::{QuietOutcome, QuietVerdict, Unsettled, Unstored};

/// The objects that a terminal shows in full, and the names or fields in one line.
const SHOWN: usize = 10;
const NAMED: usize = 3;

pub type Facts = Vec<(&'static str, Vec<String>)>;

pub fn seconds(seconds: f64) -> String {
    span(Duration::from_secs_f64(seconds))
}

pub fn place(outcome: &QuietOutcome) -> String {
    outcome.namespace.as_ref().map_or("the cluster".into(), |name| format!("the namespace {name}"))
}

pub fn show(page: &mut Page, outcome: &QuietOutcome) {
    page.title("Whether the writes stop");
    verdict(page, outcome);
    let room = if page.is_document() { usize::MAX } else { SHOWN };
    let (shown, others) = outcome.unsettled.split_at(outcome.unsettled.len().min(room));
    for found in shown {
        page.line("");
        page.finding(BAD, &name(found), "");
        page.facts(facts(found));
    }
    if !others.is_empty() {
        page.heading("Also still written");
        page.table(
            2,
            ["", ""],
            others.iter().map(|one| [name(one), first_few(&one.fields, NAMED)]),
        );
    }
    for writes in &outcome.unstored {
        page.line("");
        page.finding(if writes.fails { BAD } else { WARN }, &writes.resource, "");
        page.facts(unstored_facts(writes));
    }
    if !outcome.gaps.is_empty() {
        page.line("");
        outcome.gaps.iter().for_each(|gap| page.line(gap));
    }
    // The last lines are those that stay in sight.
    if shown.len() > 1 {
        page.line("");
        verdict(page, outcome);
    }
}

pub fn verdict(page: &mut Page, outcome: &QuietOutcome) {
    let (style, word) = match outcome.verdict {
        QuietVerdict::Quiet => (GOOD, "Quiet."),
        QuietVerdict::NotQuiet => (BAD, "Not quiet."),
        QuietVerdict::Incomplete => (WARN, "Cannot tell."),
    };
    page.styled(style, word, &format!(" {}", summary(outcome)));
}

/// What the verdict rests on, and what it leaves out.
pub fn summary(outcome: &QuietOutcome) -> String {
    let place = place(outcome);
    let objects: usize = outcome.unsettled.iter().map(|found| found.names.len()).sum();
    let mut summary = match outcome.verdict {
        QuietVerdict::Quiet => {
            let kinds = counted(outcome.resources.len() as u64, "kind");
            let silence = seconds(outcome.silent_seconds);
            let before = match outcome.writes {
                0 => String::new(),
                writes => format!(", after {} at first", counted(writes, "write")),
            };
            format!("Nothing changed in {kinds} in {place} for {silence}{before}.")
        }
        QuietVerdict::NotQuiet if objects == 0 => {
            format!("Nothing changed in {place}, but writes that store nothing keep coming.")
        }
        QuietVerdict::NotQuiet => {
            let were = if objects == 1 { "was" } else { "were" };
            let objects = counted(objects as u64, "object");
            let settle = seconds(outcome.settle_seconds);
            format!("{objects} in {place} {were} still written after {settle}.")
        }
        QuietVerdict::Incomplete => format!("A write in {place} could have been missed."),
    };
    if let Some(cause) = &outcome.unstored_unknown {
        summary = format!(
            "Unchanged or failed writes were not counted, since {cause}. That takes /metrics, and \
             a watch of all namespaces. {summary}"
        );
    }
    if !outcome.cluster_scoped {
        summary += " Cluster-scoped objects were not checked.";
    }
    summary
}

pub fn name(found: &Unsettled) -> String {
    let resource = found.resource.clone();
    let namespace = found.namespace.clone();
    Sample { resource, namespace, name: first_few(&found.names, NAMED), uid: String::new() }
        .to_string()
}

pub fn facts(found: &Unsettled) -> Facts {
    let mut writes = found.writes.to_string();
    if let Some(apart) = found.seconds_apart {
        writes += &format!(", lately about {} apart", seconds(apart));
    }
    if found.is_deleted && found.names.len() == 1 {
        writes += "; the last deleted it";
    }
    let mut facts = vec![
        (
            "Field",
            if found.fields.is_empty() { vec![] } else { vec![first_few(&found.fields, NAMED)] },
        ),
        ("Writer", writers(found)),
        ("Writes", vec![writes]),
    ];
    facts.extend(Advice::of(found.difference, found.who).facts());
    facts
}

/// A write that only removes something leaves no name. Its writer comes first, since the named one
/// may only be putting back what it needs.
fn writers(found: &Unsettled) -> Vec<String> {
    let unnamed = found.suspects.as_ref().map(|suspects| match &suspects[..] {
        [] => "one that removes something, which leaves no name".into(),
        _ => format!(
            "one that removes something, which leaves no name; the suspects are the object's other \
             field managers: {}",
            listed(suspects)
        ),
    });
    let named = match &found.managers[..] {
        [] if unnamed.is_some() => None,
        [] => Some("not known, since these writes name no field manager".into()),
        [one] => Some(format!("field manager {one}")),
        all => Some(format!("field managers {}", listed(all))),
    };
    vec![unnamed.into_iter().chain(named).join(". Also ")]
}

pub fn unstored_facts(writes: &Unstored) -> Facts {
    let advice = Advice::of(Difference::Unchanged, Writers::Unknown);
    let (cause, fix) = advice.cause_and_fix.unwrap_or_default();
    let kinds = [
        (writes.unchanged, "changed nothing", fix),
        (
            writes.failed,
            "failed",
            "Find the error in the writer's log. Create only what is missing.",
        ),
        (
            writes.rejected,
            "got 429 or 403",
            "`loopguard status` lists what the guard or a block rejects.",
        ),
    ];
    let kinds = kinds.into_iter().filter(|(count, ..)| *count > 0);
    let counts = listed(kinds.clone().map(|(count, outcome, _)| format!("{count} {outcome}")));
    let mut text = format!(
        "In {}, about {counts}. The API server's counters do not say in which namespace.",
        seconds(writes.seconds)
    );
    if !writes.fails {
        text += " So few fail the check only with --fail-on-findings.";
    }
    let cause = if writes.unchanged > 0 { vec![cause.into()] } else { Vec::new() };
    vec![
        ("Writes", vec![text]),
        ("Usual cause", cause),
        ("Usual fix", kinds.map(|(.., fix)| fix.into()).collect()),
    ]
}
