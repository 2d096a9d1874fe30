//! `loopguard report`, and what it reads from each cluster. Only the WriteLoops are needed.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use itertools::Itertools;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Namespace};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};
use loopguard_core::{admission::Hook, text::listed, time::Time};

use super::remote::{Remote, in_time, runtime};
use crate::{
    clock,
    cluster::{
        Cluster,
        health::{Registered, home, registered, sent, try_a_write},
        unreadable,
    },
    k8s::{canary::CanaryReply, login},
    report::{self, DecidedLoop, GuardState, Listed, ReadinessReport, Survey, UnreadContext},
    serve::lease,
    store::{MAX_WRITE_LOOPS, WriteLoop},
    view,
    view::output::{Details, Output, formats},
};

const CONTEXTS_AT_ONCE: usize = 8;

#[derive(Debug, clap::Args)]
#[command(mut_arg("output", formats(&["markdown", "html", "json", "text"])))]
pub struct Args {
    /// How far to look back, up to 30 days. A namespace is ready once it has been watched for a
    /// day, or for this long if that is shorter
    #[arg(long, env = "LOOPGUARD_SINCE", default_value = "7d", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    since: Duration,
    #[command(flatten)]
    details: Details,
    #[command(flatten)]
    output: Output,
}

impl Args {
    /// A context that cannot be read is an error, but does not cost the report on the others.
    pub fn run(&self, remote: &Remote) -> Result<()> {
        let kubeconfig = remote.kubeconfig.as_deref();
        let until = clock::now();
        let since = until - self.since;
        let mut contexts = remote.context.iter().unique().map(Some).collect_vec();
        if contexts.is_empty() {
            contexts.push(None);
        }
        let surveys = stream::iter(contexts).map(async |context| {
            let current = || login::read_kubeconfig(kubeconfig).ok()?.current_context;
            let name = context.cloned().or_else(current).unwrap_or("this cluster".into());
            let one = Remote {
                kubeconfig: remote.kubeconfig.clone(),
                context: context.into_iter().cloned().collect(),
            };
            let survey =
                in_time(async { take(&one.cluster().await?, &name, since, until).await }).await;
            survey.map_err(|error| UnreadContext { context: name, error: format!("{error:#}") })
        });
        let mut report = ReadinessReport { since, until, clusters: Vec::new(), errors: Vec::new() };
        for survey in runtime()?.block_on(surveys.buffered(CONTEXTS_AT_ONCE).collect::<Vec<_>>()) {
            match survey {
                Ok(survey) => report.clusters.push(report::ClusterReport::of(survey, since, until)),
                Err(unread) => report.errors.push(unread),
            }
        }
        if !report.clusters.is_empty() {
            self.output.show(&report, |page| {
                view::report::show(page, &report, self.details.are_on(page))
            })?;
        }
        let errors =
            report.errors.iter().map(|unread| format!("{} ({})", unread.context, unread.error));
        anyhow::ensure!(report.errors.is_empty(), "cannot report on {}", listed(errors));
        Ok(())
    }
}

pub async fn take(cluster: &Cluster, context: &str, since: Time, until: Time) -> Result<Survey> {
    let (stored, pause) = cluster.write_loops().await?;
    let now = clock::now();
    let hooks = registered(cluster).await.ok().map(|mut hooks| {
        hooks.retain(|webhook| webhook.hook == Hook::Validate);
        hooks
    });
    let namespaces = match &hooks {
        Some(hooks) => namespaces(cluster, hooks).await,
        None => None,
    };
    let hooks = hooks.unwrap_or_default();
    let reply = ask(cluster, &hooks, namespaces.as_ref()).await;

    // A WriteLoop that is current has a leader behind it.
    let is_watching = reply.is_ok() || stored.iter().any(|it| it.is_fresh(now));
    let lease = lease(cluster, &hooks, reply.as_ref().ok()).await.unwrap_or_default();
    let watched = lease::between(&lease, since, until);
    let guard = GuardState {
        watching_since: is_watching.then(|| until - watched),
        registered_since: hooks.iter().filter_map(|webhook| webhook.created).min(),
        mode: reply.as_ref().ok().map(|reply| reply.get("mode").into()),
        doubt: reply.err(),
        ..GuardState::default()
    };

    let mut gaps: Vec<_> = stored.iter().filter_map(unreadable).collect();
    if stored.iter().filter(|it| !it.has_a_decision(now)).count() >= MAX_WRITE_LOOPS {
        gaps.push(format!(
            "all {MAX_WRITE_LOOPS} WriteLoops are in use, and some loops may have none"
        ));
    }
    let write_loop = |write_loop: &WriteLoop| {
        let found = write_loop.finding(now)?;
        Some(DecidedLoop { found, decisions: write_loop.decisions(now).collect() })
    };
    let write_loops: Vec<_> = stored.iter().filter_map(write_loop).collect();
    let active_first = write_loops.iter().sorted_by_key(|it| !it.found.is_active());
    let workloads = cluster.workloads(active_first.flat_map(|it| it.found.pods())).await;
    Ok(Survey { context: context.into(), guard, write_loops, pause, gaps, namespaces, workloads })
}

/// The leader's Lease, if it may be read.
async fn lease(
    cluster: &Cluster,
    hooks: &[Registered],
    reply: Option<&CanaryReply>,
) -> Option<Lease> {
    let told = reply.and_then(|reply| reply.get("lease").split_once('/'));
    let (namespace, name) = told.unwrap_or((home(hooks), "loopguard"));
    Api::namespaced(cluster.client.clone(), namespace).get(name).await.ok()
}

/// Whether any of `hooks` gets each namespace's writes.
async fn namespaces(cluster: &Cluster, hooks: &[Registered]) -> Option<BTreeMap<String, Listed>> {
    let all = cluster.api::<Namespace>().list(&ListParams::default()).await.ok()?;
    let selector = |webhook: &Registered| {
        Selector::try_from(webhook.namespaces.clone().unwrap_or_default()).ok()
    };
    let selectors: Vec<_> = hooks.iter().filter_map(selector).collect();
    let is_guarded = |namespace: &Namespace| {
        selectors.iter().any(|selector| selector.matches(namespace.labels()))
    };
    let listed = |namespace: &Namespace| Listed {
        is_guarded: is_guarded(namespace),
        created: clock::created(&namespace.metadata).unwrap_or_default(),
    };
    Some(all.iter().map(|namespace| (namespace.name_any(), listed(namespace))).collect())
}

/// A reporting replica's answer to a dry-run write, in a namespace that it guards.
async fn ask(
    cluster: &Cluster,
    hooks: &[Registered],
    namespaces: Option<&BTreeMap<String, Listed>>,
) -> Result<CanaryReply, String> {
    let own = cluster.client.default_namespace();
    let guarded = namespaces.into_iter().flatten().filter(|(_, listed)| listed.is_guarded);
    let namespace = guarded.map(|(name, _)| &**name).min_by_key(|name| *name != own).unwrap_or(own);
    let replies = try_a_write(cluster, &sent(hooks), namespace).await;
    let replies = replies.map_err(|error| format!("a dry-run write failed: {error}"))?;
    match replies.into_iter().find(|reply| reply.is_from(Hook::Validate)) {
        Some(reply) if reply.get("reporting") == "ok" => Ok(reply),
        Some(_) => Err("the guard answers, but it is not reporting".into()),
        None => Err("no guard answered a dry-run write".into()),
    }
}
