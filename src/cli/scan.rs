//! `loopguard scan`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};

use super::{
    explain::{describe, show_fixes},
    output::{BAD, GOOD, Output, Page, bytes},
};
use crate::{
    finding::Loop,
    scan::{AUDIT_POLICY, Finding, Reader, Report, Visible, scan},
    server::read_policy,
    text::{counted, listed, rate, span},
};

/// The rest get one line each.
const EXPLAINED: usize = 3;
const ROWS: usize = 10;

/// Not 1, so that a pipeline can tell a finding from a log that could not be read.
const FOUND: u8 = 3;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Audit logs or their exports, plain or gzipped, or directories of them; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The policy to try on this traffic
    #[arg(long, env = "LOOPGUARD_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Exit with 3 if there is a loop or a list storm
    #[arg(long, env = "LOOPGUARD_FAIL_ON_FINDINGS")]
    fail_on_findings: bool,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        let policy = self.policy.as_deref().map(read_policy).transpose()?.unwrap_or_default();
        let style = ProgressStyle::with_template("{wide_bar} {bytes} at {bytes_per_sec} {msg}")?;
        let progress = ProgressBar::no_length().with_style(style);
        let report = scan(&self.files, policy, &progress);
        progress.finish_and_clear();
        let report = report?;
        self.output.show(&report, |page| {
            findings(page, &report);
            chart(page, &report);
            readers(page, &report);
            writers(page, &report);
            limits(page, &report);
        })?;
        Ok(if self.fail_on_findings && !report.findings().is_empty() {
            FOUND.into()
        } else {
            ExitCode::SUCCESS
        })
    }
}

fn findings(page: &mut Page, report: &Report) {
    let findings = report.findings();
    if findings.is_empty() {
        page.styled(
            GOOD,
            if report.visible.lists { "No loop and no list storm." } else { "No loop." },
            "",
        );
    }
    for (index, finding) in findings.iter().enumerate() {
        match index {
            0 => {}
            EXPLAINED => page.heading("Also"),
            1..EXPLAINED => page.line(""),
            _ => {}
        }
        match finding {
            Finding::Loop(found) if index < EXPLAINED => explain_loop(page, found, report),
            Finding::Loop(found) => page.line(&format!("  {}: {}", found.name, found.headline())),
            Finding::ListStorm(reader) if index < EXPLAINED => {
                page.styled(BAD, "list storm", "");
                page.line(&format!("{}.", storm(reader)));
                show_fixes(page, reader.remedies());
            }
            Finding::ListStorm(reader) => page.line(&format!("  list storm: {}", storm(reader))),
        }
    }
}

fn storm(reader: &Reader) -> String {
    let (resources, lists) = (listed(&reader.resources), reader.lists.total());
    format!(
        "{} listed {resources} in all namespaces {lists} times, {} a minute",
        reader.user,
        rate(reader.lists_per_minute)
    )
}

fn explain_loop(page: &mut Page, found: &Loop, report: &Report) {
    describe(page, found);
    if found.totals.would_refuse > 0 {
        page.line(
            "  What enforce would refuse is an estimate: a refused writer backs off, and \
             these did not.",
        );
    }
    page.heading("Its audience");
    let or_else = |names: Vec<String>, visible| match names.is_empty() {
        false => listed(names),
        true if visible => "none in this log".into(),
        true => "not visible".into(),
    };
    let watchers = report
        .readers
        .iter()
        .filter(|reader| reader.hears.contains(&found.name))
        .map(|reader| reader.user.clone());
    let followers = report.readers.iter().filter_map(|reader| {
        Some(format!("{} ({} lists)", reader.user, reader.follows.get(&found.name)?))
    });
    let rows = [
        [
            "Watchers that hear every write".into(),
            or_else(watchers.collect(), report.visible.watches),
        ],
        ["Lists that follow its writes".into(), or_else(followers.collect(), report.visible.lists)],
    ];
    page.table(2, ["", ""], rows);
    show_fixes(page, found.fixes());
}

fn chart(page: &mut Page, report: &Report) {
    let (Some(from), Some(to), chart) = (report.log.from, report.log.to, &report.chart) else {
        return;
    };
    page.heading(&format!("From {from} to {to}"));
    let row = |label: &str, counts: &[u64]| {
        let peak = counts.iter().copied().max().unwrap_or(0);
        let bars = counts.iter().map(|count| {
            ['.', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
                [(count * 8).div_ceil(peak.max(1)) as usize]
        });
        [
            label.into(),
            bars.collect(),
            format!("peak {}/s", rate(peak as f64 / chart.step_seconds as f64)),
        ]
    };
    let lists = report.visible.lists.then(|| row("Lists", &chart.lists));
    page.table(2, [""; 3], std::iter::once(row("Writes", &chart.writes)).chain(lists));
}

fn readers(page: &mut Page, report: &Report) {
    let Visible { lists, watches, selectors, .. } = report.visible;
    page.heading("Readers of all namespaces");
    if report.readers.is_empty() {
        let word = |visible| if visible { "none" } else { "not visible" };
        return page.line(&format!("  Lists: {}. Watches: {}.", word(lists), word(watches)));
    }
    let row = |reader: &Reader| {
        let [lists, watches] =
            [(reader.lists, lists), (reader.watches, watches)].map(|(reads, visible)| match reads
                .without_selector
            {
                _ if !visible && reads.total() == 0 => "not visible".into(),
                whole if whole > 0 && selectors => {
                    format!("{} ({whole} with no selector)", reads.total())
                }
                _ => reads.total().to_string(),
            });
        let size = if reader.bytes_heard > 0 {
            format!(" ({})", bytes(reader.bytes_heard))
        } else {
            String::new()
        };
        let [again, slow, failed] =
            [reader.relists, reader.slow_lists, reader.failed_lists].map(|count| count.to_string());
        [
            reader.user.clone(),
            Vec::from_iter(reader.resources.clone()).join(","),
            lists,
            again,
            slow,
            failed,
            watches,
            format!("{}{size}", reader.writes_heard),
        ]
    };
    page.table(
        2,
        ["READER", "OF", "LISTS", "AGAIN", "SLOW", "FAILED", "WATCHES", "WRITES HEARD"],
        report.readers.iter().take(ROWS).map(row),
    );
}

fn writers(page: &mut Page, report: &Report) {
    if !report.writers.is_empty() {
        page.heading("Busiest writers");
        page.table(
            2,
            ["WRITER", "WRITES"],
            report
                .writers
                .iter()
                .take(ROWS)
                .map(|writer| [writer.user.clone(), writer.writes.to_string()]),
        );
    }
    if !report.bursts.is_empty() {
        page.heading("Bursts, which are not loops");
        let rows = report.bursts.iter().take(ROWS).map(|burst| {
            let lasted = span(burst.last_seen.since(burst.first_seen));
            [
                burst.user.clone(),
                burst.first_seen.to_string(),
                lasted,
                burst.objects.to_string(),
                burst.writes.to_string(),
            ]
        });
        page.table(2, ["WRITER", "FROM", "FOR", "OBJECTS", "WRITES"], rows);
    }
    if !report.leases.is_empty() {
        page.heading("Leader-election renewals that failed or were slow");
        let rows = report.leases.iter().take(ROWS).map(|lease| {
            let (codes, slowest) = (
                listed(lease.codes.iter().map(u16::to_string)),
                span(Duration::from_millis(lease.slowest_ms)),
            );
            [
                format!("{}/{}", lease.namespace, lease.name),
                lease.user.clone(),
                lease.failed.to_string(),
                codes,
                lease.slow.to_string(),
                slowest,
            ]
        });
        page.table(2, ["LEASE", "HOLDER", "FAILED", "CODES", "SLOW", "SLOWEST"], rows);
    }
}

fn limits(page: &mut Page, report: &Report) {
    let (log, visible) = (&report.log, report.visible);
    page.heading("This log");
    page.line(&format!(
        "  {}, with {} of ConfigMaps and Secrets and {} that failed. Skipped {}.",
        counted(log.events, "event"),
        counted(log.writes, "stored write"),
        log.failed_writes,
        counted(log.skipped, "cut or foreign line"),
    ));
    let kinds = [
        (visible.lists, "lists"),
        (visible.watches, "watches"),
        (visible.selectors, "selectors"),
        (visible.leases, "lease renewals"),
    ];
    let missing: Vec<_> =
        kinds.iter().filter(|(is_there, _)| !is_there).map(|(_, kind)| kind).collect();
    if !missing.is_empty() {
        page.line(&format!("  It has no {}, so those are not visible.", listed(&missing)));
    }
    if log.updates_without_body > 0 {
        let updates = counted(log.updates_without_body, "update");
        page.line(&format!(
            "  It has no body for {updates}, so it cannot show their fields, or \
             tell an undo from other work."
        ));
    }
    if log.updates_without_body > 0 || !missing.is_empty() {
        page.line(
            "  Where the audit policy is yours to set, this one shows all that it safely can:",
        );
        page.snippet(AUDIT_POLICY);
    }
}
