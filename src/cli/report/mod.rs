//! `loopguard report`.

mod page;
mod survey;

use std::time::Duration;

use super::{
    output::{Details, Offer, Output},
    remote::Remote,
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
    #[command(flatten)]
    details: Details,
    #[command(flatten)]
    output: Output<Formats>,
}

impl Args {
    /// A context that cannot be read is an error, but does not cost the report on the others.
    pub fn run(&self, remote: &Remote) -> anyhow::Result<()> {
        let kubeconfig = remote.kubeconfig.as_deref();
        let until = Clock::start().now();
        let since = Time::from_millis(until.millis().saturating_sub(millis(self.since)));
        let mut contexts = Vec::new();
        for context in remote.context.iter().map(Some) {
            contexts.extend((!contexts.contains(&context)).then_some(context));
        }
        if contexts.is_empty() {
            contexts.push(None);
        }

        let mut report = Report { since, until, clusters: Vec::new(), errors: Vec::new() };
        for context in contexts {
            let current = || client::read_kubeconfig(kubeconfig).ok()?.current_context;
            let name = context.cloned().or_else(current).unwrap_or("this cluster".into());
            let one = Remote {
                kubeconfig: remote.kubeconfig.clone(),
                context: context.into_iter().cloned().collect(),
            };
            let survey = one.run(async |cluster| survey::take(cluster, &name, since, until).await);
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
