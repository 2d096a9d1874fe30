//! `loopguard watch`.

use std::{fs::File, io::Write, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use loopguard_core::{
    change::ResourcePattern,
    text::{counted, listed, span},
    time::SECOND,
};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::{
    flags::{namespace, watch_time},
    quiet,
    remote::{Remote, runtime},
    scan,
};
use crate::{
    analysis::{
        report::{Report, SHORTEST_RUN, live::Live, saved},
        watch::{Options, Watch},
    },
    process::Signals,
    serve::read_policy,
    view::{
        findings::summary,
        output::{Details, Format, Output, formats},
        page::Page,
    },
};

/// The findings that the live view has room for.
const SHOWN: usize = 6;

#[derive(Debug, clap::Args)]
#[command(mut_arg("output", formats(scan::FORMATS)))]
pub struct Args {
    /// What to watch, such as secrets or deployments.apps. With RESOURCE/NAME, it also shows who
    /// changes which field of that object [default: ConfigMaps, Secrets, workloads, and the 20
    /// busiest others]
    #[arg(value_name = "RESOURCE[/NAME]", value_delimiter = ',', value_parser = target)]
    targets: Vec<(ResourcePattern, Option<String>)>,
    /// Only this namespace [default: all, or the context's if you may watch no more]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// How long to watch. Ctrl-C ends it early, and it still reports
    #[arg(long = "for", env = "LOOPGUARD_FOR", value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = watch_time)]
    span: Duration,
    /// Read Secret data, to detect changed values. Only fingerprints are kept
    #[arg(long)]
    read_secrets: bool,
    /// Also store the run in this file, for `loopguard scan FILE`. It holds no value of any object
    #[arg(long, value_name = "FILE", conflicts_with = "expect_quiet")]
    save: Option<PathBuf>,
    /// The policy whose exemptions and thresholds apply
    #[arg(long, env = "LOOPGUARD_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Exit with 3 if there is a finding, and with 1 if the watch could have missed a loop
    #[arg(long, env = "LOOPGUARD_FAIL_ON_FINDINGS")]
    fail_on_findings: bool,
    #[command(flatten)]
    details: Details,
    #[command(flatten)]
    quiet: quiet::Args,
    #[command(flatten)]
    output: Output,
}

fn target(text: &str) -> Result<(ResourcePattern, Option<String>), String> {
    match text.split_once('/') {
        Some((resource, name)) if !name.is_empty() => Ok((resource.parse()?, Some(name.into()))),
        _ => Ok((text.parse()?, None)),
    }
}

impl Args {
    pub fn run(&self, remote: &Remote) -> Result<ExitCode> {
        let name = self.targets.iter().find_map(|(_, name)| name.clone());
        ensure!(
            name.is_none() || self.targets.len() == 1 && !self.quiet.expect_quiet,
            "RESOURCE/NAME takes no other resource, and no --expect-quiet"
        );
        // A file that cannot be written should not cost a whole run.
        if let Some(path) = &self.save {
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let options = Options {
            wanted: self.targets.iter().map(|(resource, _)| resource.clone()).collect(),
            name,
            namespace: self.namespace.clone(),
            reads_secrets: self.read_secrets,
            span: self.span,
            policy: self.policy.as_deref().map(read_policy).transpose()?.unwrap_or_default(),
        };
        if self.quiet.expect_quiet {
            return self.quiet.run(options, remote, self.output, self.fail_on_findings);
        }
        let report = runtime()?.block_on(async {
            let login = remote.login().await?;
            let cluster = remote.connect(&login).await?;
            let mut report = self.follow(Watch::start(login, options).await?).await?;
            report.context = cluster.context(report.loops.iter().map(|found| &***found)).await;
            let users = report.users();
            if let Some(live) = &mut report.watch {
                (live.kubernetes_version, live.programs) =
                    futures::join!(cluster.version(), cluster.programs(users));
            }
            anyhow::Ok(report)
        })?;
        if let Some(path) = &self.save {
            saved::save(&report, path)?;
        }
        let status = scan::show(&report, self.output, self.details, self.fail_on_findings)?;
        // A test that has seen nothing must not pass.
        ensure!(
            report.watch.iter().flat_map(Live::watched).count() > 0,
            "nothing could be watched"
        );
        Ok(status)
    }

    /// Watches until the time is up, or until someone ends it.
    async fn follow(&self, mut watch: Watch) -> Result<Report> {
        let mut signals = Signals::listen()?;
        let mut end = Instant::now() + self.span;
        let mut redraw = interval(SECOND);
        redraw.set_missed_tick_behavior(MissedTickBehavior::Skip);
        // The terminal's echo of Ctrl-C takes a line, so the first one is never cleared.
        let view = ProgressBar::new(self.span.as_secs())
            .with_style(ProgressStyle::with_template("\n{bar:40} {prefix}\n{msg}")?);
        let mut is_ready = false;
        while watch.can_see() {
            tokio::select! {
                () = watch.step() => {}
                _ = redraw.tick(), if !view.is_hidden() => {
                    draw(&view, &watch, end.saturating_duration_since(Instant::now()));
                }
                () = sleep_until(end) => break,
                _ = signals.next() => break,
            }
            if !is_ready && watch.is_ready() {
                is_ready = true;
                end = end.max(Instant::now() + self.span.min(SHORTEST_RUN));
                // A script waits for this line before it starts what is to be watched.
                if view.is_hidden() {
                    writeln!(anstream::stderr(), "Watching for {}.", span(self.span)).ok();
                }
            }
        }
        let report = watch.finish().await;
        view.finish_and_clear();
        Ok(report)
    }
}

/// The countdown, and what has been found so far.
fn draw(view: &ProgressBar, watch: &Watch, left: Duration) {
    let report = watch.so_far();
    let findings = report.findings();
    let resources = report.watch.as_ref().map(Live::watched_names).unwrap_or_default();
    let mut page = Page::new(Format::Text);
    page.line(&match &resources[..] {
        [] => "Waiting for the API server.".into(),
        all => format!("{} so far in {}.", counted(report.log.events, "write"), listed(all)),
    });
    findings.iter().take(SHOWN).for_each(|found| page.line(&format!("  {}", summary(found))));
    match findings.len() {
        0 => page.line("  Nothing found yet."),
        1..=SHOWN => {}
        count => page.line(&format!("  And {} more.", count - SHOWN)),
    }
    let left = left.as_secs_f64().round() as u64;
    view.set_position(view.length().unwrap_or(0).saturating_sub(left));
    view.set_prefix(format!("{left} s left, or Ctrl-C to report now"));
    view.set_message(page.finish().trim_end().to_owned());
}
