//! `loopguard scan`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use loopguard_core::{change::ResourcePattern, time::Time};

use crate::{
    advice::AUDIT_POLICY,
    analysis::{
        report::{Report, saved},
        scan::scan,
    },
    clock,
    serve::read_policy,
    source::audit::seen::ScanScope,
    view::{
        describe::show_blocks,
        findings,
        output::{Details, Output, formats, print},
        overview,
    },
};

/// The exit status for findings. It is not 1, which is for a run that failed or was incomplete.
pub const FOUND: u8 = 3;

pub const FORMATS: &[&str] = &["text", "wide", "json", "markdown", "html"];

#[derive(Debug, clap::Args)]
#[command(mut_arg("output", formats(FORMATS)))]
pub struct Args {
    /// Audit logs or their exports, plain or gzipped, or directories of them; - is standard input.
    /// A file from `watch --save` is shown again
    #[arg(required_unless_present = "print_audit_policy", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only this resource, such as secrets or deployments.apps. It may be given more than once
    #[arg(long, env = "LOOPGUARD_RESOURCE", value_name = "RESOURCE", value_delimiter = ',')]
    resource: Vec<ResourcePattern>,
    /// Only this namespace, and the lists and watches of all namespaces
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only the requests from this time on: 2025-03-01T10:00:00Z, a time in UTC, or 2h for two
    /// hours ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Only the requests before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    /// The policy to try on this traffic
    #[arg(long, env = "LOOPGUARD_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Exit with 3 if there is a finding, and with 1 if the log could have hidden a loop
    #[arg(long, env = "LOOPGUARD_FAIL_ON_FINDINGS")]
    fail_on_findings: bool,
    /// Print an audit policy that logs all that a scan can use, and scan nothing
    #[arg(long, env = "LOOPGUARD_PRINT_AUDIT_POLICY", conflicts_with = "files")]
    print_audit_policy: bool,
    #[command(flatten)]
    details: Details,
    #[command(flatten)]
    output: Output,
}

fn time(text: &str) -> Result<Time, &'static str> {
    if let Ok(ago) = humantime::parse_duration(text) {
        return Ok(clock::now() - ago);
    }
    let time = Time::parse(text).or_else(|| Time::parse(&format!("{text}Z")));
    time.ok_or("write a time such as 2025-03-01T10:00:00Z, or a duration such as 2h")
}

impl Args {
    pub fn run(&self) -> Result<ExitCode> {
        if self.print_audit_policy {
            print(AUDIT_POLICY)?;
            return Ok(ExitCode::SUCCESS);
        }
        let policy = self.policy.as_deref().map(read_policy).transpose()?.unwrap_or_default();
        let scope = ScanScope {
            resources: self.resource.clone(),
            namespace: self.namespace.clone(),
            since: self.since,
            until: self.until,
        };
        if let [file] = &self.files[..]
            && let Some(report) = saved::load(file)?
        {
            ensure!(
                !scope.is_narrowed() && self.policy.is_none(),
                "a saved run holds its findings, so no flag or policy can narrow it: watch again"
            );
            return show(&report, self.output, self.details, self.fail_on_findings);
        }
        let style = ProgressStyle::with_template("{wide_bar} {bytes} at {bytes_per_sec} {msg}")?;
        let progress = ProgressBar::no_length().with_style(style);
        let report = scan(&self.files, scope, &policy, &progress);
        progress.finish_and_clear();
        show(&report?, self.output, self.details, self.fail_on_findings)
    }
}

/// Prints the report of a scan or a watch, and gives the exit status.
pub fn show(
    report: &Report,
    output: Output,
    details: Details,
    fail_on_findings: bool,
) -> Result<ExitCode> {
    output.show(report, |page| {
        page.title("Write loops and list storms");
        let details = details.are_on(page);
        findings::open(page, report, details);
        findings::show(page, report, details);
        show_blocks(page, &report.context);
        overview::summary(page, report, details);
        if details {
            overview::traffic(page, report);
            match &report.watch {
                Some(live) => overview::show(page, report, live),
                None => overview::of_log(page, report),
            }
        }
        findings::close(page, report, details);
    })?;
    Ok(match (fail_on_findings, report.findings().is_empty()) {
        (true, false) => FOUND.into(),
        (true, true) if report.log.incomplete => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    })
}
