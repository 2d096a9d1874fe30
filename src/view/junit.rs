//! The answer of the quiet check as JUnit XML, for CI systems.

use itertools::Itertools;
use loopguard_core::text::printable;
use maud::html;

use super::quiet::{Facts, facts, name, place, summary, unstored_facts};
use crate::analysis::quiet::{QuietOutcome, QuietVerdict};

const SUITE: &str = "loopguard.expect-quiet";

#[derive(Clone, Copy, PartialEq, Eq)]
enum CaseResult {
    Passed,
    Failed,
    Error,
}

struct Case {
    name: String,
    ending: CaseResult,
    message: String,
    lines: Vec<String>,
}

fn lines(facts: Facts) -> Vec<String> {
    let line = |(label, texts): (&'static str, Vec<String>)| {
        texts.into_iter().map(move |text| format!("{label}: {text}"))
    };
    facts.into_iter().flat_map(line).collect()
}

pub fn of(outcome: &QuietOutcome) -> String {
    let mut cases = Vec::from_iter(outcome.unsettled.iter().map(|found| Case {
        name: name(found),
        ending: CaseResult::Failed,
        message: format!("Still written. {}", found.difference.sentence()),
        lines: lines(facts(found)),
    }));
    cases.extend(outcome.unstored.iter().map(|writes| Case {
        name: format!("updates of {}", writes.resource),
        ending: if writes.fails { CaseResult::Failed } else { CaseResult::Passed },
        message: "They store nothing.".into(),
        lines: lines(unstored_facts(writes)),
    }));
    if outcome.verdict == QuietVerdict::Quiet || !outcome.gaps.is_empty() {
        cases.push(Case {
            name: format!("writes stop in {}", place(outcome)),
            ending: if outcome.gaps.is_empty() { CaseResult::Passed } else { CaseResult::Error },
            message: "A write could have been missed.".into(),
            lines: [vec![summary(outcome)], outcome.gaps.clone()].concat(),
        });
    }
    document(&cases, outcome.seconds)
}

/// For a check that could not start.
pub fn of_error(cause: &str) -> String {
    let name = "writes stop".into();
    let lines = vec![cause.into()];
    document(&[Case { name, ending: CaseResult::Error, message: cause.into(), lines }], 0.0)
}

fn document(cases: &[Case], seconds: f64) -> String {
    let count = |ending| cases.iter().filter(|case| case.ending == ending).count();
    let suites = html! {
        testsuites {
            testsuite name=(SUITE) tests=(cases.len()) failures=(count(CaseResult::Failed))
                errors=(count(CaseResult::Error)) time=(format!("{seconds:.3}")) {
                @for Case { name, ending, message, lines } in cases {
                    @let text = lines.iter().map(|line| printable(line)).join("\n");
                    testcase classname=(SUITE) name=(printable(name)) {
                        @match ending {
                            CaseResult::Passed => { system-out { (text) } }
                            CaseResult::Failed => { failure message=(printable(message)) { (text) } }
                            CaseResult::Error => { error message=(printable(message)) { (text) } }
                        }
                    }
                }
            }
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", suites.into_string())
}

#[test]
fn other_peoples_text_stays_text() {
    let xml = of_error("<a b=\"&\">\u{1b}");
    assert!(xml.contains(r#"<error message="&lt;a b=&quot;&amp;&quot;&gt;\u001b">"#), "{xml}");
}
