//! `loopguard watch --expect-quiet`, and its answer: a page for people, and JUnit XML for CI systems.

use std::{io::Write, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;
use maud::html;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    output::{BAD, GOOD, Output, Page, WARN},
    remote::{Remote, runtime},
    scan::{FOUND, Formats},
};
use crate::{
    cluster::client::Login,
    finding::{
        Difference, Sample,
        cause::{Advice, Writers},
    },
    text::{counted, listed, printable, span},
    time::SECOND,
    watch::{
        Options,
        quiet::{Check, Outcome, Unsettled, Unstored, Verdict},
    },
    write::Path,
};

#[derive(Debug, clap::Args)]
#[group(id = "quiet")]
pub struct Args {
    /// Test an operator: exit with 0 once no object of any kind has been written for the time of
    /// --for, with 3 if writes go on, and with 1 if that cannot be told
    #[arg(long, env = "LOOPGUARD_EXPECT_QUIET", conflicts_with = "details")]
    pub expect_quiet: bool,
    /// With --expect-quiet, how long writes may go on at first [default: as long as --for]
    #[arg(long, value_name = "DURATION", requires = "expect_quiet", value_parser = settle)]
    settle: Option<Duration>,
    /// With --expect-quiet, also write the result to this file as JUnit XML
    #[arg(long, value_name = "FILE", requires = "expect_quiet")]
    junit: Option<PathBuf>,
}

fn settle(text: &str) -> Result<Duration, &'static str> {
    let span = humantime::parse_duration(text).ok();
    span.filter(|span| *span <= SECOND * 86_400)
        .ok_or("write a time from 0s to 1d with its unit, such as 90s or 5m")
}

impl Args {
    pub fn run(
        &self,
        options: Options,
        remote: &Remote,
        output: Output<Formats>,
        fails_at_any_rate: bool,
    ) -> anyhow::Result<ExitCode> {
        // A file that cannot be written should not cost a whole run.
        self.save("")?;
        let checked =
            runtime()?.block_on(async { self.check(&remote.login().await?, options).await });
        let mut outcome = match checked {
            Ok(outcome) => outcome,
            Err(error) => {
                self.save(&of_error(&format!("{error:#}")))?;
                return Err(error);
            }
        };
        if fails_at_any_rate {
            for writes in &mut outcome.unstored {
                writes.fails = true;
                outcome.verdict = Verdict::NotQuiet;
            }
        }
        output.show(&outcome, |page| show(page, &outcome))?;
        self.save(&of(&outcome))?;
        Ok(match outcome.verdict {
            Verdict::Quiet => ExitCode::SUCCESS,
            Verdict::NotQuiet => FOUND.into(),
            Verdict::Incomplete => ExitCode::FAILURE,
        })
    }

    async fn check(&self, login: &Login, options: Options) -> anyhow::Result<Outcome> {
        let silence = span(options.span);
        let settle = self.settle.unwrap_or(options.span);
        let mut check = Check::start(login, options, settle).await?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let settle = span(settle);
        writeln!(anstream::stderr(), "Watching for {silence} of quiet, to begin within {settle}.")
            .ok();
        tokio::select! {
            () = check.run() => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Ok(check.outcome())
    }

    fn save(&self, xml: &str) -> anyhow::Result<()> {
        let Some(path) = &self.junit else { return Ok(()) };
        std::fs::write(path, xml).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The objects that a terminal shows in full, and the names or fields in one line.
const SHOWN: usize = 10;
const NAMED: usize = 3;

type Facts = Vec<(&'static str, Vec<String>)>;

fn seconds(seconds: f64) -> String {
    span(Duration::from_secs_f64(seconds))
}

pub fn place(outcome: &Outcome) -> String {
    outcome.namespace.as_ref().map_or("the cluster".into(), |name| format!("the namespace {name}"))
}

pub fn show(page: &mut Page, outcome: &Outcome) {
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
        page.table(2, ["", ""], others.iter().map(|one| [name(one), some(&one.fields)]));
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

fn verdict(page: &mut Page, outcome: &Outcome) {
    let (style, word) = match outcome.verdict {
        Verdict::Quiet => (GOOD, "Quiet."),
        Verdict::NotQuiet => (BAD, "Not quiet."),
        Verdict::Incomplete => (WARN, "Cannot tell."),
    };
    page.styled(style, word, &format!(" {}", summary(outcome)));
}

/// What the verdict rests on, and what it leaves out.
pub fn summary(outcome: &Outcome) -> String {
    let place = place(outcome);
    let objects: usize = outcome.unsettled.iter().map(|found| found.names.len()).sum();
    let mut summary = match outcome.verdict {
        Verdict::Quiet => {
            let kinds = counted(outcome.resources.len() as u64, "kind");
            let silence = seconds(outcome.silent_seconds);
            let before = match outcome.writes {
                0 => String::new(),
                writes => format!(", after {} at first", counted(writes, "write")),
            };
            format!("Nothing changed in {kinds} in {place} for {silence}{before}.")
        }
        Verdict::NotQuiet if objects == 0 => {
            format!("Nothing changed in {place}, but writes that store nothing keep coming.")
        }
        Verdict::NotQuiet => {
            let were = if objects == 1 { "was" } else { "were" };
            let objects = counted(objects as u64, "object");
            let settle = seconds(outcome.settle_seconds);
            format!("{objects} in {place} {were} still written after {settle}.")
        }
        Verdict::Incomplete => format!("A write in {place} could have been missed."),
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

/// The first few, and how many more there are.
fn some(all: &[String]) -> String {
    match all.split_at_checked(NAMED) {
        Some((first, more @ [_, ..])) => format!("{} and {} more", first.join(", "), more.len()),
        _ => listed(all),
    }
}

pub fn name(found: &Unsettled) -> String {
    let resource = found.resource.clone();
    let namespace = found.namespace.clone();
    Sample { resource, namespace, name: some(&found.names), uid: String::new() }.to_string()
}

pub fn facts(found: &Unsettled) -> Facts {
    let is_alone = found.managers.len() == 1 && found.suspects.is_none();
    let who = match found.fields.iter().all(|field| Path::parse(field).is_status()) {
        _ if !is_alone => Writers::Several,
        true => Writers::TwoSteps,
        false => Writers::OneInTurn,
    };
    let mut writes = found.writes.to_string();
    if let Some(apart) = found.seconds_apart {
        writes += &format!(", lately about {} apart", seconds(apart));
    }
    if found.is_deleted && found.names.len() == 1 {
        writes += "; the last deleted it";
    }
    let mut facts = vec![
        ("Field", if found.fields.is_empty() { vec![] } else { vec![some(&found.fields)] }),
        ("Writer", writers(found)),
        ("Writes", vec![writes]),
    ];
    facts.extend(Advice::of(found.difference, who).facts());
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
    vec![Vec::from_iter(unnamed.into_iter().chain(named)).join(". Also ")]
}

fn unstored_facts(writes: &Unstored) -> Facts {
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

const SUITE: &str = "loopguard.expect-quiet";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Passed,
    Failed,
    Error,
}

struct Case {
    name: String,
    ending: Ending,
    message: String,
    lines: Vec<String>,
}

fn lines(facts: Facts) -> Vec<String> {
    let line = |(label, texts): (&'static str, Vec<String>)| {
        texts.into_iter().map(move |text| format!("{label}: {text}"))
    };
    facts.into_iter().flat_map(line).collect()
}

pub fn of(outcome: &Outcome) -> String {
    let mut cases = Vec::from_iter(outcome.unsettled.iter().map(|found| Case {
        name: name(found),
        ending: Ending::Failed,
        message: format!("Still written. {}", found.difference.sentence()),
        lines: lines(facts(found)),
    }));
    cases.extend(outcome.unstored.iter().map(|writes| Case {
        name: format!("updates of {}", writes.resource),
        ending: if writes.fails { Ending::Failed } else { Ending::Passed },
        message: "They store nothing.".into(),
        lines: lines(unstored_facts(writes)),
    }));
    if outcome.verdict == Verdict::Quiet || !outcome.gaps.is_empty() {
        cases.push(Case {
            name: format!("writes stop in {}", place(outcome)),
            ending: if outcome.gaps.is_empty() { Ending::Passed } else { Ending::Error },
            message: "A write could have been missed.".into(),
            lines: [vec![summary(outcome)], outcome.gaps.clone()].concat(),
        });
    }
    document(&cases, outcome.seconds)
}

/// For a check that could not start.
fn of_error(cause: &str) -> String {
    let name = "writes stop".into();
    let lines = vec![cause.into()];
    document(&[Case { name, ending: Ending::Error, message: cause.into(), lines }], 0.0)
}

fn document(cases: &[Case], seconds: f64) -> String {
    let count = |ending| cases.iter().filter(|case| case.ending == ending).count();
    let suites = html! {
        testsuites {
            testsuite name=(SUITE) tests=(cases.len()) failures=(count(Ending::Failed))
                errors=(count(Ending::Error)) time=(format!("{seconds:.3}")) {
                @for Case { name, ending, message, lines } in cases {
                    @let text = Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n");
                    testcase classname=(SUITE) name=(printable(name)) {
                        @match ending {
                            Ending::Passed => { system-out { (text) } }
                            Ending::Failed => { failure message=(printable(message)) { (text) } }
                            Ending::Error => { error message=(printable(message)) { (text) } }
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
