//! `loopguard report`.

mod page;
mod survey;

use std::{path::PathBuf, time::Duration};

use super::{
    output::{Details, Offer, Output},
    remote::{Cluster, Leading, block_on},
};
use crate::{
    clock::Clock,
    cluster::client,
    report::{self, Report, Unread},
    text::listed,
    time::{Time, millis},
};

#[derive(Clone, Copy, Debug)]
struct Formats;

impl Offer for Formats {
    const FORMATS: &[&str] = &["markdown", "html", "json", "text"];
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How far to look back, up to 30 days. Readiness takes a day watched, or this if it is less
    #[arg(long, env = "LOOPGUARD_SINCE", default_value = "7d", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    since: Duration,
    /// The kubeconfig to use [default: as kubectl]
    #[arg(long, env = "LOOPGUARD_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A kubeconfig context to report on. It may be given more than once
    #[arg(long, env = "LOOPGUARD_CONTEXT", value_name = "NAME")]
    context: Vec<String>,
    #[command(flatten)]
    details: Details,
    #[command(flatten)]
    output: Output<Formats>,
}

impl Args {
    /// A context that cannot be read is an error, but does not cost the report on the others.
    pub fn run(&self, leading: &Leading) -> anyhow::Result<()> {
        let kubeconfig = leading.kubeconfig.as_deref().or(self.kubeconfig.as_deref());
        let until = Clock::start().now();
        let since = Time::from_millis(until.millis().saturating_sub(millis(self.since)));
        let mut contexts = Vec::new();
        for context in leading.context.iter().chain(&self.context).map(|name| Some(&**name)) {
            contexts.extend((!contexts.contains(&context)).then_some(context));
        }
        if contexts.is_empty() {
            contexts.push(None);
        }

        let mut report = Report { since, until, clusters: Vec::new(), errors: Vec::new() };
        for context in contexts {
            let current = || client::read_kubeconfig(kubeconfig).ok()?.current_context;
            let name = context.map(String::from).or_else(current).unwrap_or("this cluster".into());
            let survey = block_on(async {
                let cluster = Cluster(client::for_command(kubeconfig, context).await?, Vec::new());
                survey::take(&cluster, &name, since, until).await
            });
            match survey {
                Ok(survey) => report.clusters.push(report::Cluster::of(survey, since, until)),
                Err(error) => {
                    report.errors.push(Unread { context: name, error: format!("{error:#}") })
                }
            }
        }
        if !report.clusters.is_empty() {
            self.output
                .show(&report, |page| page::show(page, &report, self.details.are_on(page)))?;
        }
        let errors =
            report.errors.iter().map(|unread| format!("{} ({})", unread.context, unread.error));
        anyhow::ensure!(report.errors.is_empty(), "cannot report on {}", listed(errors));
        Ok(())
    }
}
