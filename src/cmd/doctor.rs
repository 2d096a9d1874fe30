//! `loopguard doctor`. A guard that fails open looks healthy when it is unreachable, so this
//! trusts nothing but an answer that came back through the API server.

use std::process::ExitCode;

use futures::future::join_all;
use loopguard_core::{
    admission::Hook,
    policy::Mode,
    text::{listed, printable},
    time::{SECOND, TEN_SECONDS},
};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{
    clock,
    cluster::{
        Cluster,
        health::{
            Configured, Problem, Registered, Replicas, ask_the_replicas, dropped_reports, home,
            is_annotated, pods, registered, sent, stray_keeper, unread,
        },
        unreadable,
    },
    k8s::{canary::CanaryReply, discovery::Resource},
    serve::lease::NoLeader,
    store::WriteLoop,
    view::{
        output::{BAD, GOOD, Output, WARN},
        page::terminal::{WIDTH, within},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A guarded namespace in which you may create objects. Nothing is stored
    #[arg(short, long, env = "LOOPGUARD_NAMESPACE", default_value = "default")]
    namespace: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct HealthCheck {
    name: String,
    result: Grade,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Serialize)]
struct HealthChecks {
    healthy: bool,
    checks: Vec<HealthCheck>,
}

impl HealthChecks {
    fn add(&mut self, result: Grade, name: &str, detail: String, fix: Option<&str>) {
        self.healthy &= result != Grade::Failed;
        let fix = fix.map(Into::into);
        self.checks.push(HealthCheck { name: name.into(), result, detail, fix });
    }

    fn ok(&mut self, name: &str, detail: impl Into<String>) {
        self.add(Grade::Ok, name, detail.into(), None);
    }

    fn warn(&mut self, name: &str, detail: impl Into<String>, fix: &str) {
        self.add(Grade::Warning, name, detail.into(), Some(fix));
    }

    fn fail(&mut self, name: &str, detail: impl Into<String>, fix: &str) {
        self.add(Grade::Failed, name, detail.into(), Some(fix));
    }

    fn problems(&mut self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            let grade = if problem.is_fatal { Grade::Failed } else { Grade::Warning };
            self.add(grade, problem.name, problem.detail, Some(&problem.fix));
        }
    }
}

/// Keeps the left of the terminal for the results.
const INDENT: &str = "      ";

const INSTALL: &str = "install loopguard with `kubectl apply -k .`, or look for loops without it, \
    with `loopguard watch`";
const NO_CA: &str =
    "check that cert-manager and its cainjector run: kubectl -n loopguard get certificates";
const UNREACHABLE: &str = "check that its pods are ready (kubectl -n loopguard get pods), \
    that a firewall lets the control plane reach their port 8443, that caBundle signed their \
    certificate, and that this namespace is not skipped";

impl Args {
    pub async fn run(&self, cluster: &Cluster) -> anyhow::Result<ExitCode> {
        let registered = registered(cluster).await?;
        let mut report = HealthChecks { healthy: true, checks: Vec::new() };
        let write_loops = cluster.write_loops().await;
        match &write_loops {
            Ok((_, None)) => report.ok("crd", "writeloops.loopguard.dev is served"),
            Ok((_, Some(_))) => {
                report.warn("pause", "the guard refuses and annotates nothing", "loopguard resume")
            }
            Err(error) => {
                report.fail("crd", error.to_string(), "kubectl apply -f manifests/base/crd.yaml")
            }
        }
        for fault in
            write_loops.iter().flat_map(|(write_loops, _)| write_loops).filter_map(unreadable)
        {
            let fix = "finish the upgrade, or delete the WriteLoop if its loop is over";
            report.warn("rows", fault, fix);
        }
        for webhook in &registered {
            check_registration(&mut report, webhook);
        }

        let sent = sent(&registered);
        check_resources(&mut report, cluster, &sent).await;
        let replies = ask_after_any_handover(cluster, &sent, &self.namespace).await;
        match &replies {
            Ok(replies) => {
                check_answers(&mut report, &registered, replies);
                check_replicas(&mut report, cluster, replies, home(&registered)).await;
            }
            Err(error) => report.fail(
                "dry run",
                error,
                "use --namespace to name a guarded namespace that has one of the guarded \
                 resources, and in which you may list and create it",
            ),
        }
        let write_loops = write_loops.map(|(write_loops, _)| write_loops).unwrap_or_default();
        check_policy(&mut report, &replies.unwrap_or_default(), &write_loops, home(&registered));

        let context = cluster.context([]).await;
        if let Some(cause) = &context.blocks_unknown {
            let fix = "the ClusterRole loopguard-viewer may list them";
            report.warn("block", format!("blocks are not shown: {cause}"), fix);
        }
        for block in &context.blocks {
            let lift = context.lift(block).replace(" \\\n ", "");
            report.warn("block", block.describe(clock::now()), &lift);
        }

        self.output.show(&report, |page| {
            for check in &report.checks {
                let (style, word) = match check.result {
                    Grade::Ok => (GOOD, "ok  "),
                    Grade::Warning => (WARN, "warn"),
                    Grade::Failed => (BAD, "FAIL"),
                };
                let text = format!("{word}  {}: {}", check.name, printable(&check.detail));
                for line in textwrap::wrap(&text, within(WIDTH).subsequent_indent(INDENT)) {
                    match line.strip_prefix(word) {
                        Some(rest) => page.styled(style, word, rest),
                        None => page.line(&line),
                    }
                }
                check.fix.iter().for_each(|fix| page.line(&format!("{INDENT}fix: {fix}")));
            }
        })?;
        Ok(if report.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// The API server takes a rule for any name, so a misspelt one silently matches nothing.
async fn check_resources(report: &mut HealthChecks, cluster: &Cluster, sent: &[String]) {
    let api = crate::k8s::Api::new(cluster.client.clone());
    let found = join_all(sent.iter().map(|resource| Resource::find(&api, resource))).await;
    let unknown = sent.iter().zip(found).filter(|(_, found)| matches!(found, Ok(None)));
    let unknown = listed(unknown.map(|(resource, _)| resource));
    if !unknown.is_empty() {
        report.warn(
            "resources",
            format!("the cluster has no {unknown}"),
            "spell each as `kubectl api-resources -o name` does, or install its definition",
        );
    } else if !sent.is_empty() {
        report.ok("resources", listed(sent));
    }
}

fn check_policy(
    report: &mut HealthChecks,
    replies: &[CanaryReply],
    write_loops: &[WriteLoop],
    home: &str,
) {
    let configured = Configured::of(replies);
    let problems = configured.problems(home);
    if let Some(summary) = configured.summary().filter(|_| problems.is_empty()) {
        report.ok("policy", summary);
    }
    report.problems(problems);
    report.problems(unread(replies));
    report.problems(dropped_reports(replies, clock::now()));
    report.problems(write_loops.iter().filter_map(|it| stray_keeper(it, clock::now())));
}

/// Just after a rollout, old pods still answer and the Lease changes hands. That is no fault.
async fn ask_after_any_handover(
    cluster: &Cluster,
    sent: &[String],
    namespace: &str,
) -> Result<Vec<CanaryReply>, String> {
    let deadline = Instant::now() + TEN_SECONDS;
    loop {
        let replies = ask_through_each(cluster, sent, namespace).await?;
        let may_be_a_handover = |reply: &CanaryReply| {
            matches!(reply.get("lack").parse(), Ok(NoLeader::Vacant | NoLeader::Unreachable))
        };
        if !replies.iter().any(may_be_a_handover) || Instant::now() >= deadline {
            return Ok(replies);
        }
        sleep(SECOND).await;
    }
}

/// The Service picks the replica, so it asks again while a standby has had no dry run.
async fn ask_through_each(
    cluster: &Cluster,
    sent: &[String],
    namespace: &str,
) -> Result<Vec<CanaryReply>, String> {
    const MORE_ROUNDS: usize = 3;
    let mut replies = ask_the_replicas(cluster, sent, namespace).await?;
    for _ in 0..MORE_ROUNDS {
        if Replicas::of(&replies).standbys.values().any(|passed_one_on| !passed_one_on) {
            replies.extend(ask_the_replicas(cluster, sent, namespace).await?);
        }
    }
    Ok(replies)
}

async fn check_replicas(
    report: &mut HealthChecks,
    cluster: &Cluster,
    replies: &[CanaryReply],
    home: &str,
) {
    let replicas = Replicas::of(replies);
    report.problems(replicas.problems());
    let Some(leader) = replies.iter().find(|reply| reply.get("role") == "decider") else { return };
    check_reporting(report, leader);
    report.ok("decider", listed(&replicas.leaders));
    for (name, passed_one_on) in &replicas.standbys {
        let proof = match passed_one_on {
            true => "passed a dry-run write on to the leader",
            false => "reaches the leader; the API server sent it none of the dry-run writes",
        };
        report.ok("standby", format!("{name} {proof}"));
    }
    match pods(cluster, home).await {
        Ok(pods) => replicas.missing(&pods).into_iter().for_each(|pod| {
            let detail = format!("the pod {pod} is ready, and does not reach the leader");
            report.fail("standby", detail, &format!("kubectl -n {home} logs {pod} says why"));
        }),
        Err(error) => report.warn(
            "standby",
            format!("one that does not reach the leader may have been missed: {error:#}"),
            &format!("run doctor as someone who may list pods in {home}"),
        ),
    }
}

fn check_registration(report: &mut HealthChecks, webhook: &Registered) {
    let hook = webhook.hook.name();
    let name = format!("{hook} caBundle");
    let bundle = webhook.client.ca_bundle.as_ref().map_or(&[][..], |bundle| &bundle.0);
    let pems = x509_parser::pem::Pem::iter_from_buffer(bundle).map_while(Result::ok);
    match pems.filter_map(|pem| crate::serve::expiry(&pem.contents)).max() {
        Some(expiry) if expiry > clock::now() => report.ok(&name, format!("valid until {expiry}")),
        Some(expiry) => {
            let fix = "renew the CA, and then the serving certificate";
            report.fail(&name, format!("expired at {expiry}"), fix);
        }
        None => report.fail(&name, "holds no certificate", NO_CA),
    }
    if let Some(service) = &webhook.client.service {
        let name = format!("{hook} path");
        if service.path.is_none() {
            let fix = "a running guard sets it; if it does not, its log says why";
            report.fail(&name, "is not set, so no review is judged", fix);
        } else if service.path.as_deref() == Some(webhook.hook.path()) {
            let fix = "apply this release's manifests, or upgrade the chart";
            report.warn(&name, "is no secret, so any pod can have a made-up review judged", fix);
        }
    }
    if !webhook.fails_open {
        let name = format!("{hook} failurePolicy");
        report.warn(&name, "writes fail while the guard is down", "set failurePolicy: Ignore");
    }
}

fn check_answers(report: &mut HealthChecks, registered: &[Registered], replies: &[CanaryReply]) {
    // During a rollout the modes differ, and the mutating hook is needed if any replica uses it.
    let modes = replies.iter().filter_map(|reply| reply.get("mode").parse().ok());
    let mode = modes.max().unwrap_or(Mode::Audit);
    let sent = sent(registered);
    let annotates = sent.is_empty() || sent.iter().any(|resource| is_annotated(resource));
    for hook in Hook::ALL.into_iter().filter(|&hook| hook == Hook::Validate || annotates) {
        let name = format!("{} hook", hook.name());
        let is_needed = hook == Hook::Validate || mode != Mode::Audit;
        match replies.iter().find(|reply| reply.is_from(hook)) {
            Some(reply) if is_needed => {
                let [replica, version, mode] =
                    ["replica", "version", "mode"].map(|key| reply.get(key));
                let detail = format!("answered by {replica}, version {version}, in {mode} mode");
                report.ok(&name, detail);
            }
            Some(_) => {
                let fix = "kubectl delete mutatingwebhookconfiguration loopguard";
                report.warn(&name, "is registered, and audit mode has no use for it", fix);
            }
            None if registered.iter().any(|webhook| webhook.hook == hook) => {
                let detail = "did not answer a dry-run write, so writes pass unguarded";
                report.fail(&name, detail, UNREACHABLE);
            }
            None if hook == Hook::Validate => report.fail(&name, "is not registered", INSTALL),
            None if is_needed => {
                let fix = "apply manifests/annotate or manifests/enforce, or set the chart's mode";
                report.fail(&name, format!("is not registered, and {mode} mode needs it"), fix);
            }
            None => {}
        }
    }
}

fn check_reporting(report: &mut HealthChecks, leader: &CanaryReply) {
    match leader.get("reporting") {
        "ok" => report.ok("reporting", "the leader follows the WriteLoops"),
        "off" => {
            let fix = "mount its service account's token, or pass --kubeconfig";
            report.fail("reporting", "the guard has no access to the cluster", fix);
        }
        _ => {
            let fix = "its log says why; apply manifests/base/rbac.yaml and crd.yaml";
            report.fail("reporting", "the guard cannot read or write WriteLoops or Events", fix);
        }
    }
}
