//! `loopguard doctor`. A guard that fails open looks healthy when it is unreachable, so this
//! trusts nothing but an answer that came back through the API server.

use std::process::ExitCode;

use futures::future::join_all;
use serde::Serialize;

use super::{
    output::{BAD, GOOD, Output, WARN},
    page::layout::within,
    remote::{Cluster, Remote, unreadable},
    replicas::{Replicas, pods},
    troubles::{Editions, Trouble, stray_keeper, unknown_labels},
    webhooks::{Registered, ask_the_replicas, home, is_annotated, registered, sent},
};
use crate::{
    admission::Hook,
    clock,
    cluster::{
        WriteLoop,
        canary::{Echo, Served},
    },
    text::{listed, printable},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A guarded namespace in which you may create objects. Nothing is stored
    #[arg(short, long, env = "LOOPGUARD_NAMESPACE", default_value = "default")]
    namespace: String,
    #[command(flatten)]
    pub remote: Remote,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Result {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Check {
    name: String,
    result: Result,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Default, Serialize)]
struct Report {
    healthy: bool,
    checks: Vec<Check>,
}

impl Report {
    fn add(&mut self, result: Result, name: &str, detail: impl Into<String>, fix: &str) {
        let fix = (result != Result::Ok).then(|| fix.into());
        self.checks.push(Check { name: name.into(), result, detail: detail.into(), fix });
    }

    fn trouble(&mut self, trouble: Trouble) {
        let result = if trouble.is_fatal { Result::Failed } else { Result::Warning };
        self.add(result, trouble.name, trouble.detail, &trouble.fix);
    }

    fn ok(&mut self, name: &str, detail: impl Into<String>) {
        self.add(Result::Ok, name, detail, "");
    }

    fn fail(&mut self, name: &str, detail: impl Into<String>, fix: &str) {
        self.add(Result::Failed, name, detail, fix);
    }
}

/// The width of the terminal's text, and what keeps the left of it for the results.
const WIDTH: usize = 80;
const INDENT: &str = "      ";

const INSTALL: &str = "install loopguard with `kubectl apply -k .`, or look for loops without it, \
    with `loopguard watch`";
const UNREACHABLE: &str = "check that its pods are ready (kubectl -n loopguard get pods), \
    that a firewall lets the control plane reach their port 8443, that caBundle signed their \
    certificate, and that this namespace is not skipped";

impl Args {
    pub async fn run(&self, cluster: &Cluster) -> anyhow::Result<ExitCode> {
        let registered = registered(cluster).await?;
        let mut report = Report::default();
        let rows = cluster.rows().await;
        match &rows {
            Ok((_, None)) => report.ok("crd", "writeloops.loopguard.dev is served"),
            Ok((_, Some(_))) => report.add(
                Result::Warning,
                "pause",
                "nothing is refused or annotated",
                "loopguard resume",
            ),
            Err(error) => {
                report.fail("crd", error.to_string(), "kubectl apply -f manifests/base/crd.yaml")
            }
        }
        for fault in rows.iter().flat_map(|(rows, _)| rows).filter_map(unreadable) {
            let fix = "finish the upgrade, or delete the row if its loop is over";
            report.add(Result::Warning, "rows", fault, fix);
        }
        for webhook in &registered {
            check_registration(&mut report, webhook);
        }

        let sent = sent(&registered);
        check_resources(&mut report, cluster, &sent).await;
        let echoes = ask_through_each(cluster, &sent, &self.namespace).await;
        match &echoes {
            Ok(echoes) => {
                check_answers(&mut report, &registered, echoes);
                check_replicas(&mut report, cluster, echoes, home(&registered)).await;
            }
            Err(error) => report.fail(
                "dry run",
                error,
                "use --namespace to name a guarded namespace that has one of the guarded \
                 resources, and in which you may list and create it",
            ),
        }
        let rows = rows.map(|(rows, _)| rows).unwrap_or_default();
        check_policy(&mut report, &echoes.unwrap_or_default(), &rows, home(&registered));

        let site = cluster.site([]).await;
        for block in &site.blocks {
            let lift = site.lift(block).replace(" \\\n ", "");
            report.add(Result::Warning, "block", block.describe(clock::now()), &lift);
        }

        report.healthy = report.checks.iter().all(|check| check.result != Result::Failed);
        self.output.show(&report, |page| {
            for check in &report.checks {
                let (style, word) = match check.result {
                    Result::Ok => (GOOD, "ok  "),
                    Result::Warning => (WARN, "warn"),
                    Result::Failed => (BAD, "FAIL"),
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
async fn check_resources(report: &mut Report, cluster: &Cluster, sent: &[String]) {
    let found = join_all(sent.iter().map(|resource| Served::find(&cluster.0, resource))).await;
    let unknown = sent.iter().zip(found).filter(|(_, found)| matches!(found, Ok(None)));
    let unknown = listed(unknown.map(|(resource, _)| resource));
    if !unknown.is_empty() {
        report.add(
            Result::Warning,
            "resources",
            format!("the cluster has no {unknown}"),
            "spell each as `kubectl api-resources -o name` does, or install its definition",
        );
    } else if !sent.is_empty() {
        report.ok("resources", listed(sent));
    }
}

fn check_policy(report: &mut Report, echoes: &[Echo], rows: &[WriteLoop], home: &str) {
    let now = clock::now();
    let editions = Editions::of(echoes);
    let mut troubles = editions.troubles(home);
    if let Some(summary) = editions.summary().filter(|_| troubles.is_empty()) {
        report.ok("policy", summary);
    }
    troubles.extend(unknown_labels(echoes));
    troubles.extend(rows.iter().filter_map(|row| stray_keeper(row, now)));
    troubles.into_iter().for_each(|trouble| report.trouble(trouble));
}

/// The Service picks the replica, so it asks again while a standby has had no dry run.
async fn ask_through_each(
    cluster: &Cluster,
    sent: &[String],
    namespace: &str,
) -> std::result::Result<Vec<Echo>, String> {
    const MORE_ROUNDS: usize = 3;
    let mut echoes = ask_the_replicas(cluster, sent, namespace).await?;
    for _ in 0..MORE_ROUNDS {
        if Replicas::of(&echoes).standbys.values().any(|is_crossed| !is_crossed) {
            echoes.extend(ask_the_replicas(cluster, sent, namespace).await?);
        }
    }
    Ok(echoes)
}

async fn check_replicas(report: &mut Report, cluster: &Cluster, echoes: &[Echo], home: &str) {
    let replicas = Replicas::of(echoes);
    replicas.troubles().into_iter().for_each(|trouble| report.trouble(trouble));
    if replicas.deciders.is_empty() {
        return;
    }
    report.ok("decider", listed(&replicas.deciders));
    for (name, is_crossed) in &replicas.standbys {
        let proof = match is_crossed {
            true => "passed a dry-run write on to the decider",
            false => "reaches the decider; the API server sent it none of the dry-run writes",
        };
        report.ok("standby", format!("{name} {proof}"));
    }
    match pods(cluster, home).await {
        Ok(pods) => replicas.missing(&pods).into_iter().for_each(|pod| {
            let detail = format!("the pod {pod} is ready, and does not reach the decider");
            report.fail("standby", detail, &format!("kubectl -n {home} logs {pod} says why"));
        }),
        Err(error) => report.add(
            Result::Warning,
            "standby",
            format!("one that does not reach the decider may have been missed: {error:#}"),
            &format!("run doctor as someone who may list pods in {home}"),
        ),
    }
}

fn check_registration(report: &mut Report, webhook: &Registered) {
    let name = format!("{} caBundle", webhook.hook.name());
    let bundle = webhook.client.ca_bundle.as_ref().map_or(&[][..], |bundle| &bundle.0);
    let pems = x509_parser::pem::Pem::iter_from_buffer(bundle).map_while(std::result::Result::ok);
    let expiry = pems.filter_map(|pem| crate::server::expiry(&pem.contents)).max();
    match expiry {
        Some(expiry) if expiry > clock::now() => report.ok(&name, format!("valid until {expiry}")),
        Some(expiry) => report.fail(
            &name,
            format!("expired at {expiry}"),
            "renew the CA, and then the serving certificate",
        ),
        None => report.fail(
            &name,
            "holds no certificate",
            "check that cert-manager and its cainjector run: kubectl -n loopguard get certificates",
        ),
    }
    let name = format!("{} path", webhook.hook.name());
    match webhook.client.service.as_ref().map(|service| service.path.as_deref()) {
        Some(None) => report.fail(
            &name,
            "is not set, so no review is judged",
            "a running guard sets it; if it does not, its log says why",
        ),
        Some(Some(path)) if path == webhook.hook.path() => report.add(
            Result::Warning,
            &name,
            "is no secret, so any pod can have a made-up review judged",
            "apply this release's manifests, or upgrade the chart",
        ),
        _ => {}
    }
    if !webhook.fails_open {
        let name = format!("{} failurePolicy", webhook.hook.name());
        report.add(
            Result::Warning,
            &name,
            "writes fail while the guard is down",
            "set failurePolicy: Ignore",
        );
    }
}

fn check_answers(report: &mut Report, registered: &[Registered], echoes: &[Echo]) {
    let mode = echoes.first().map(|echo| echo.get("mode"));
    let sent = sent(registered);
    let annotates = sent.is_empty() || sent.iter().any(|resource| is_annotated(resource));
    for hook in Hook::ALL.into_iter().filter(|&hook| hook == Hook::Validate || annotates) {
        let name = format!("{} hook", hook.name());
        let echo = echoes.iter().find(|echo| echo.is_from(hook));
        match (echo, registered.iter().any(|webhook| webhook.hook == hook), hook, mode) {
            (Some(_), _, Hook::Mutate, Some("audit")) => report.add(
                Result::Warning,
                &name,
                "is registered, and audit mode has no use for it",
                "kubectl delete mutatingwebhookconfiguration loopguard",
            ),
            (Some(echo), ..) => {
                let [replica, version, mode] =
                    ["replica", "version", "mode"].map(|key| echo.get(key));
                report
                    .ok(&name, format!("answered by {replica}, version {version}, in {mode} mode"));
            }
            (None, true, ..) => report.fail(
                &name,
                "did not answer a dry-run write, so writes pass unguarded",
                UNREACHABLE,
            ),
            (None, false, Hook::Validate, _) => report.fail(&name, "is not registered", INSTALL),
            (None, false, Hook::Mutate, None | Some("audit")) => {}
            (None, false, Hook::Mutate, Some(mode)) => report.fail(
                &name,
                format!("is not registered, and {mode} mode needs it"),
                "apply manifests/annotate or manifests/enforce, or set the chart's mode",
            ),
        }
    }
    let decider = echoes.iter().find(|echo| !["standby", "stranded"].contains(&echo.get("role")));
    match decider.map(|echo| echo.get("reporting")) {
        None => {}
        Some("ok") => report.ok("reporting", "the decider follows the WriteLoops"),
        Some("off") => report.fail(
            "reporting",
            "the guard has no access to the cluster",
            "mount its service account's token, or pass --kubeconfig",
        ),
        Some(_) => report.fail(
            "reporting",
            "the guard cannot read or write WriteLoops or Events",
            "its log says why; apply manifests/base/rbac.yaml and crd.yaml",
        ),
    }
}
