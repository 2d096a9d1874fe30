//! Ways in which the policy in force differs from what someone has written. `doctor` and `status`
//! both show them.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::Serialize;

use crate::{
    cluster::{
        WriteLoop,
        canary::{CanaryReply, PolicyLoad, PolicyVersion},
    },
    finding::Keeper,
    policy::NamedBy,
    text::{counted, listed},
    time::{MINUTE, Time},
};

#[derive(Serialize)]
pub struct Trouble {
    pub name: &'static str,
    pub detail: String,
    pub fix: String,
    /// It makes `doctor` fail.
    #[serde(skip)]
    pub is_fatal: bool,
}

impl Trouble {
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
    pub fn troubles(&self, home: &str) -> Vec<Trouble> {
        let check = format!(
            "run `kubectl -n {home} get cm loopguard-policy -o yaml` and pipe it to \
             `loopguard policy check -`"
        );
        let mut troubles = Vec::new();
        if let Some(replicas) = self.replicas_with(PolicyLoad::Failed) {
            let detail = format!(
                "the policy's reload failed on {replicas}, so the last good one is in force, and a \
                 new pod would not have it"
            );
            troubles.push(Trouble::fatal("policy", detail, &check));
        }
        if let Some(replicas) = self.replicas_with(PolicyLoad::Missing) {
            let detail = format!(
                "the policy is missing, empty or cut on {replicas}, so the guard only audits"
            );
            let fix = format!(
                "put a policy in the ConfigMap {home}/loopguard-policy, under the key policy.yaml; \
                 `rules: []` applies the install's mode everywhere"
            );
            troubles.push(Trouble::fatal("policy", detail, fix));
        }
        let digests = self.policies().map(|(replica, policy)| (replica, policy.digest.as_str()));
        if let Some(groups) = differences(digests) {
            let fix =
                "a kubelet takes a minute or two to pass an edit on; after that, restart them";
            let detail = format!("the replicas' policies differ: {groups}");
            troubles.push(Trouble::new("policy", detail, fix));
        }
        if let Some(groups) = differences(self.0.iter().map(|(name, (mode, _))| (*name, *mode))) {
            let detail = format!(
                "the replicas' modes differ, so a new leader may act differently: {groups}"
            );
            let fix = "finish the rollout, or give every replica the same --mode";
            troubles.push(Trouble::new("mode", detail, fix));
        }
        if let Some(count @ 1..) = self.policies().map(|(_, policy)| policy.warnings).max() {
            let detail = format!("the policy has {}", counted(count as u64, "warning"));
            troubles.push(Trouble::new("policy", detail, check));
        }
        troubles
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
pub fn unread(replies: &[CanaryReply]) -> Vec<Trouble> {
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
    let troubles = causes.into_iter().filter_map(|(name, cause, fix)| {
        let replica = replies.iter().find(|reply| reply.get(name) == "unknown")?.get("replica");
        Some(Trouble::new(name, format!("{replica} {cause}, so it only audits"), fix))
    });
    troubles.collect()
}

/// A leader that has dropped a report within the last hour.
pub fn dropped_reports(replies: &[CanaryReply], now: Time) -> Option<Trouble> {
    let last = replies.iter().filter_map(|reply| Time::parse(reply.get("dropped"))).max()?;
    let detail = format!("some loops got no WriteLoop or no Event, most recently at {last}");
    let fix = "the guard's log names each loop; end or allow the worst, or exempt harmless ones";
    (now.since(last) < MINUTE * 60).then(|| Trouble::fatal("reports", detail, fix))
}

/// A keeper that is named for an active loop and is none of its sides, and so has no effect.
pub fn stray_keeper(row: &WriteLoop, now: Time) -> Option<Trouble> {
    let found = row.finding(now)?;
    if !found.is_active() {
        return None;
    }
    let (name, grouping) = (row.name_any(), found.grouping());
    let is_no_side =
        |glob: &_| Keeper::named(glob, NamedBy::Operator, found.shape, &found.sides).is_none();
    let (keeper, who, fix) =
        match row.decisions(now).filter_map(|made| row.keeper_of(&made)).find(is_no_side) {
            Some(glob) => {
                (glob.to_string(), "an operator", format!("`loopguard keep {name} WRITER`"))
            }
            None => (found.stray_keeper.clone()?, "the policy", "correct the rule's keeper".into()),
        };
    let sides = listed(found.sides.iter().map(|side| side.party(grouping).short()));
    let detail = format!(
        "{who} names `{keeper}` as the keeper of {name}, but that is no side of it: its sides \
         are {sides}"
    );
    Some(Trouble::new("keeper", detail, fix))
}
