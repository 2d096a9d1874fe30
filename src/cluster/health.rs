//! Whether the guard is installed and working: its webhooks as they are registered, what its
//! replicas answer to a dry-run write, and what is wrong with them. `doctor` and `status` both show
//! this.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::join_all;
use k8s_openapi::{
    api::{
        admissionregistration::v1::{RuleWithOperations, ValidatingWebhook, WebhookClientConfig},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{Api, ResourceExt, api::ListParams};
use loopguard_core::{
    admission::Hook,
    change::{Content, join},
    finding::Keeper,
    policy::NamedBy,
    text::{counted, listed},
    time::{MINUTE, Time},
};
use serde::{Deserialize, Serialize};

use super::{Cluster, failed};
use crate::{
    clock,
    k8s::canary::{self, CanaryReply, PolicyLoad, PolicyVersion},
    serve::lease::NoLeader,
    store::WriteLoop,
};

/// One of our webhooks, as it is registered.
pub struct Registered {
    pub hook: Hook,
    pub client: WebhookClientConfig,
    pub rules: Vec<RuleWithOperations>,
    pub fails_open: bool,
    /// The namespaces whose writes it gets.
    pub namespaces: Option<LabelSelector>,
    /// When its configuration was created.
    pub created: Option<Time>,
}

pub async fn registered(cluster: &Cluster) -> Result<Vec<Registered>> {
    let mut ours = Vec::new();
    for hook in Hook::ALL {
        let api = canary::webhook_configurations(&cluster.client, hook);
        for configuration in api.list(&ListParams::default()).await.map_err(|e| failed(&e))? {
            let is_named = configuration.name_any() == "loopguard";

            // A mutating webhook has every field of a validating one.
            let webhooks =
                Option::<Vec<ValidatingWebhook>>::deserialize(&configuration.data["webhooks"])?;
            for webhook in webhooks.into_iter().flatten() {
                let takes_any_object = webhook.object_selector == Some(LabelSelector::default());
                if webhook.name.contains("loopguard") || (is_named && takes_any_object) {
                    ours.push(Registered {
                        hook,
                        client: webhook.client_config,
                        rules: webhook.rules.unwrap_or_default(),
                        fails_open: webhook.failure_policy.as_deref() == Some("Ignore"),
                        namespaces: webhook.namespace_selector,
                        created: clock::created(&configuration.metadata),
                    });
                }
            }
        }
    }
    Ok(ours)
}

/// The namespace in which the guard runs.
pub fn home(registered: &[Registered]) -> &str {
    let mut services = registered.iter().filter_map(|webhook| webhook.client.service.as_ref());
    services.next().map_or("loopguard", |service| &service.namespace)
}

/// The resources that the validating hook's rules name, as kubectl writes them.
pub fn sent(registered: &[Registered]) -> Vec<String> {
    let validating = registered.iter().filter(|webhook| webhook.hook == Hook::Validate);
    let mut sent = BTreeSet::new();
    for rule in validating.flat_map(|webhook| &webhook.rules) {
        for group in rule.api_groups.iter().flatten() {
            let plurals = rule.resources.iter().flatten().filter(|name| !name.contains('/'));
            sent.extend(plurals.map(|plural| join(plural, group).into_owned()));
        }
    }
    sent.into_iter().filter(|name| !name.contains('*')).collect()
}

/// Whether objects of this resource go to the mutating hook too.
pub fn is_annotated(resource: &str) -> bool {
    Content::of(resource) != Content::Json
}

/// The answers to the first dry-run write that the API server accepts. Where some resources go to
/// both hooks, only those are tried.
pub async fn try_a_write(
    cluster: &Cluster,
    sent: &[String],
    namespace: &str,
) -> Result<Vec<CanaryReply>, String> {
    let both_hooks = sent.iter().any(|resource| is_annotated(resource));
    let candidates = sent.iter().filter(|resource| is_annotated(resource) == both_hooks);
    let mut causes = Vec::new();
    for resource in candidates {
        match canary::send(&cluster.client, resource, namespace).await {
            Ok(replies) => return Ok(replies),
            Err(cause) => causes.push(cause),
        }
    }
    causes.dedup();
    match sent {
        [] => canary::send(&cluster.client, canary::USUAL, namespace).await,
        _ => Err(causes.join("; ")),
    }
}

/// The answers of as many replicas as can be reached. The API server keeps its connection to one,
/// and opens others only for calls that overlap.
pub async fn ask_the_replicas(
    cluster: &Cluster,
    sent: &[String],
    namespace: &str,
) -> Result<Vec<CanaryReply>, String> {
    const AT_ONCE: usize = 8;
    let mut replies = try_a_write(cluster, sent, namespace).await?;
    if !replies.is_empty() {
        let more = join_all((0..AT_ONCE).map(|_| try_a_write(cluster, sent, namespace))).await;
        replies.extend(more.into_iter().flatten().flatten());
    }
    Ok(replies)
}

/// What both installs label the guard's pods with.
pub const SELECTOR: &str = "app.kubernetes.io/name=loopguard";

#[derive(Default)]
pub struct Replicas<'a> {
    pub leaders: BTreeSet<&'a str>,
    /// Each standby that the leader knows, and whether a dry run went through it.
    pub standbys: BTreeMap<&'a str, bool>,
    /// Those that answered for want of a leader.
    stranded: BTreeMap<&'a str, &'a CanaryReply>,
}

impl<'a> Replicas<'a> {
    pub fn of(replies: &'a [CanaryReply]) -> Self {
        let mut all = Self::default();
        for reply in replies {
            let replica = reply.get("replica");
            match reply.get("role") {
                "decider" => _ = all.leaders.insert(replica),
                "standby" => _ = all.standbys.entry(replica).or_default(),
                "stranded" => _ = all.stranded.insert(replica, reply),
                _ => {}
            }
            if !reply.get("via").is_empty() {
                all.standbys.insert(reply.get("via"), true);
            }
        }
        all.standbys.retain(|name, _| !all.stranded.contains_key(name));
        all
    }

    pub fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> =
            self.stranded.iter().filter_map(|(name, reply)| stranded(name, reply)).collect();
        if self.leaders.len() > 1 {
            let detail = format!("{} each judge a share of the writes", listed(&self.leaders));
            let fix = "unless a handover is under way, give them one cluster and one --lease";
            problems.push(Problem::new("decider", detail, fix));
        }
        problems
    }

    /// The names of those `pods` that are none of these replicas.
    pub fn missing<'p>(&self, pods: &'p [Pod]) -> Vec<&'p str> {
        let all = self.leaders.iter().chain(self.standbys.keys()).chain(self.stranded.keys());
        let hosts: Vec<_> = all.filter_map(|name| Some(name.rsplit_once('-')?.0)).collect();
        let serving = pods.iter().filter(|pod| is_serving(pod));
        let mut names: Vec<_> = serving.filter_map(|pod| pod.metadata.name.as_deref()).collect();
        // With `--replica`, a replica need not have its pod's name.
        let is_short = hosts.len() < names.len();
        names.retain(|name| is_short && !hosts.contains(name));
        names
    }
}

fn stranded(name: &str, reply: &CanaryReply) -> Option<Problem> {
    let reason: NoLeader = reply.get("lack").parse().ok()?;
    let mut lease = format!("The Lease is {}", reply.get("lease"));
    if !reply.get("holder").is_empty() {
        lease += &format!(", held by {}", reply.get("holder"));
    }
    let cause = reason.cause();
    let consequence = reason.consequence();
    let detail = format!("{name} has no leader: {cause}. So {consequence}. {lease}");
    Some(Problem::fatal("decider", detail, reason.fix()))
}

/// The guard's running pods in the namespace `home`.
pub async fn pods(cluster: &Cluster, home: &str) -> Result<Vec<Pod>> {
    let running = ListParams::default().labels(SELECTOR).fields("status.phase=Running");
    let found = Api::<Pod>::namespaced(cluster.client.clone(), home).list(&running).await;
    let found = found.map_err(|error| failed(&error));
    Ok(found.with_context(|| format!("cannot find the replicas in {home}"))?.items)
}

/// Whether the Service sends it reviews.
fn is_serving(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

#[derive(Serialize)]
pub struct Problem {
    pub name: &'static str,
    pub detail: String,
    pub fix: String,
    /// It makes `doctor` fail.
    #[serde(skip)]
    pub is_fatal: bool,
}

impl Problem {
    pub fn new(name: &'static str, detail: String, fix: impl Into<String>) -> Self {
        Self { name, detail, fix: fix.into(), is_fatal: false }
    }

    pub fn fatal(name: &'static str, detail: String, fix: impl Into<String>) -> Self {
        Self { is_fatal: true, ..Self::new(name, detail, fix) }
    }
}

/// The mode and the policy of each replica that has replied.
pub struct Configured<'a>(BTreeMap<&'a str, (&'a str, PolicyVersion)>);

impl<'a> Configured<'a> {
    pub fn of(replies: &'a [CanaryReply]) -> Self {
        let entries = replies.iter().filter_map(|reply| {
            Some((reply.get("replica"), (reply.get("mode"), reply.policy_version()?)))
        });
        Self(entries.collect())
    }

    /// Such as "3fa2b1c0, on 2 replicas", or `None` if none has replied.
    pub fn summary(&self) -> Option<String> {
        let digest = &self.policies().next()?.1.digest;
        Some(format!("{digest}, on {} heard from", counted(self.0.len() as u64, "replica")))
    }

    fn policies(&self) -> impl Iterator<Item = (&str, &PolicyVersion)> {
        self.0.iter().map(|(replica, (_, policy))| (*replica, policy))
    }

    fn replicas_with(&self, load: PolicyLoad) -> Option<String> {
        let replicas = self.policies().filter(|(_, policy)| policy.load == load);
        Some(listed(replicas.map(|(replica, _)| replica))).filter(|names| !names.is_empty())
    }

    /// `home` is the guard's namespace.
    pub fn problems(&self, home: &str) -> Vec<Problem> {
        let check = format!(
            "run `kubectl -n {home} get cm loopguard-policy -o yaml` and pipe it to \
             `loopguard policy check -`"
        );
        let mut problems = Vec::new();
        if let Some(replicas) = self.replicas_with(PolicyLoad::Failed) {
            let detail = format!(
                "the policy's reload failed on {replicas}, so the last good one is in force, and a \
                 new pod would not have it"
            );
            problems.push(Problem::fatal("policy", detail, &check));
        }
        if let Some(replicas) = self.replicas_with(PolicyLoad::Missing) {
            let detail = format!(
                "the policy is missing, empty or cut on {replicas}, so the guard only audits"
            );
            let fix = format!(
                "put a policy in the ConfigMap {home}/loopguard-policy, under the key policy.yaml; \
                 `rules: []` applies the install's mode everywhere"
            );
            problems.push(Problem::fatal("policy", detail, fix));
        }
        let digests = self.policies().map(|(replica, policy)| (replica, policy.digest.as_str()));
        if let Some(groups) = differences(digests) {
            let fix =
                "a kubelet takes a minute or two to pass an edit on; after that, restart them";
            let detail = format!("the replicas' policies differ: {groups}");
            problems.push(Problem::new("policy", detail, fix));
        }
        if let Some(groups) = differences(self.0.iter().map(|(name, (mode, _))| (*name, *mode))) {
            let detail = format!(
                "the replicas' modes differ, so a new leader may act differently: {groups}"
            );
            let fix = "finish the rollout, or give every replica the same --mode";
            problems.push(Problem::new("mode", detail, fix));
        }
        if let Some(count @ 1..) = self.policies().map(|(_, policy)| policy.warnings).max() {
            let detail = format!("the policy has {}", counted(count as u64, "warning"));
            problems.push(Problem::new("policy", detail, check));
        }
        problems
    }
}

/// Takes each replica's value. Gives "audit on a, b; enforce on c", or `None` if all agree.
fn differences<'a>(values: impl Iterator<Item = (&'a str, &'a str)>) -> Option<String> {
    let mut by_value = BTreeMap::<_, Vec<_>>::new();
    for (replica, value) in values.filter(|(_, value)| !value.is_empty()) {
        by_value.entry(value).or_default().push(replica);
    }
    let groups: Vec<_> = by_value
        .iter()
        .map(|(value, replicas)| format!("{value} on {}", listed(replicas)))
        .collect();
    (groups.len() > 1).then(|| groups.join("; "))
}

/// The things that a leader cannot read, each of which makes it only audit.
pub fn unread(replies: &[CanaryReply]) -> Vec<Problem> {
    let causes = [
        (
            "decisions",
            "cannot read WriteLoops, and so any pause, allow or keep",
            "its log says why; install the CRD again, or apply manifests/base/rbac.yaml",
        ),
        (
            "labels",
            "cannot read namespaces, and the policy uses namespaceLabels",
            "its log says why; apply manifests/base/rbac.yaml, or upgrade the chart",
        ),
    ];
    let problems = causes.into_iter().filter_map(|(name, cause, fix)| {
        let replica = replies.iter().find(|reply| reply.get(name) == "unknown")?.get("replica");
        Some(Problem::new(name, format!("{replica} {cause}, so it only audits"), fix))
    });
    problems.collect()
}

/// A leader that has dropped a report within the last hour.
pub fn dropped_reports(replies: &[CanaryReply], now: Time) -> Option<Problem> {
    let last = replies.iter().filter_map(|reply| Time::parse(reply.get("dropped"))).max()?;
    let detail = format!("some loops got no WriteLoop or no Event, most recently at {last}");
    let fix = "the guard's log names each loop; end or allow the worst, or exempt harmless ones";
    (now.since(last) < MINUTE * 60).then(|| Problem::fatal("reports", detail, fix))
}

/// A keeper that is named for an active loop and is none of its sides, and so has no effect.
pub fn stray_keeper(write_loop: &WriteLoop, now: Time) -> Option<Problem> {
    let found = write_loop.finding(now)?;
    if !found.is_active() {
        return None;
    }
    let name = write_loop.name_any();
    let grouping = found.grouping();
    let is_no_side =
        |glob: &_| Keeper::named(glob, NamedBy::Operator, found.shape, &found.sides).is_none();
    let mut named = write_loop.decisions(now).filter_map(|made| write_loop.keeper_of(&made));
    let (keeper, who, fix) = match named.find(is_no_side) {
        Some(glob) => (glob.to_string(), "an operator", format!("`loopguard keep {name} WRITER`")),
        None => (found.stray_keeper.clone()?, "the policy", "correct the rule's keeper".into()),
    };
    let sides = listed(found.sides.iter().map(|side| side.party(grouping).short()));
    let detail = format!(
        "{who} names `{keeper}` as the keeper of {name}, but that is no side of it: its sides \
         are {sides}"
    );
    Some(Problem::new("keeper", detail, fix))
}
