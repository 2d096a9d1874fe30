//! A cluster on which `serve`, `watch` and `scan` all look at the same writes.

use std::{collections::BTreeSet, path::Path};

use super::*;
use crate::{
    render::charted_rules,
    scan::{as_advised, log_without_bodies, scan},
    watch::Watching,
};

/// Where the programs run.
pub const NAMESPACE: &str = "apps";

/// What the validating hook is sent. Locks are sent too, as they are before Kubernetes 1.28.
const RESOURCES: &str = "configmaps,secrets,pods,services,serviceaccounts,deployments.apps,\
    replicasets.apps,statefulsets.apps,jobs.batch,kopfpeerings.kopf.dev";

/// The ConfigMap on which a test shows that the write limit is in force.
const CONTROL: &str = "control";

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Default,
    Limited,
}

impl Policy {
    fn text(self) -> &'static str {
        match self {
            Self::Default => "rules: []",
            Self::Limited => "rules: [{writeLimit: {perObject: 6/min, perAccount: 1/s}}]",
        }
    }
}

pub struct Guarded {
    pub cluster: Cluster,
    policy: Policy,
    replicas: Vec<Replica>,
    watches: Vec<(&'static str, Watching)>,
}

impl Guarded {
    pub async fn start(policy: Policy) -> Self {
        let cluster = Cluster::start_with(as_advised()).await;
        let serve = reporting_to(&cluster, "enforce", NO_RULES).await;
        let replicas = serve.policy(policy.text()).start_several(&cluster, 2).await;
        // Each replica has one hook, so the standby has reviews to pass on, whichever that is.
        let rules = Some(charted_rules(RESOURCES));
        let validate = Webhook { mutate: None, rules, ..replicas[1].webhook() };
        let mutate = Webhook { name: "annotate".into(), validate: None, ..replicas[0].webhook() };
        for webhook in [validate, mutate] {
            cluster.register(&webhook).await;
        }
        cluster.namespace(NAMESPACE).await;
        let mut watches = Vec::new();
        for (name, flags) in [("watch", &[][..]), ("watch --read-secrets", &["--read-secrets"])] {
            let args = [&["--for=1h", "-ojson"], flags].concat();
            watches.push((name, Watching::start(&cluster, cluster.admin(), &args).await));
        }
        Self { cluster, policy, replicas, watches }
    }

    pub async fn account(&self, name: &str) -> Account {
        self.cluster.account(NAMESPACE, name).await
    }

    /// A command that acts as `account`, and reads and writes no file of the user's.
    pub fn command(&self, program: impl AsRef<Path>, account: &Account) -> Command {
        let (mut command, home) = (Command::new(program.as_ref()), self.cluster.scratch().path());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", home).current_dir(home);
        command.env("KUBECONFIG", &account.kubeconfig).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        Process::spawn(command, &self.cluster.scratch().join(&format!("{name}.log")))
    }

    /// The object at a path such as `configmaps/NAME`, or null.
    pub async fn get(&self, path: &str) -> Value {
        self.cluster.admin().get(&path_in(NAMESPACE, path)).await.unwrap_or_default()
    }

    /// The answered requests in the audit log.
    pub fn requests(&self) -> Vec<Value> {
        let events = self.cluster.audit_events().into_iter();
        events.filter(|event| event["stage"] == "ResponseComplete").collect()
    }

    /// Ends the run, and gives what each command has made of it.
    pub async fn finish(self) -> Seen {
        let refused = self.requests().into_iter().filter(is_refusal);
        let refused = refused.map(|event| event["objectRef"]["name"].as_str().unwrap().to_owned());
        let mut seen = Seen { refused: refused.collect(), reports: Vec::new() };
        self.replicas[0].has_a_leader().await;
        let loops = self.replicas[0].loops().await;
        seen.reports.push(("serve", json!({"loops": loops})));
        seen.reports.push(("WriteLoops", json!({"loops": self.cluster.writeloops().await})));
        seen.reports.push(("scan", scan(self.cluster.audit_log()).0));
        seen.reports.push(("scan without bodies", scan(log_without_bodies(&self.cluster)).0));

        let [allowed, passed_on] = [self.reviews("allowed").await, self.reviews("passed-on").await];
        println!("{allowed} reviews allowed, {passed_on} passed on, refused on {:?}", seen.refused);
        assert!(allowed > 0.0 && passed_on > 0.0);
        for (name, watching) in self.watches {
            seen.reports.push((name, watching.stop().await));
        }
        if self.policy == Policy::Limited {
            limit_is_in_force(&self.cluster).await;
        }
        seen
    }

    async fn reviews(&self, outcome: &str) -> f64 {
        let (label, mut sum) = (format!("outcome=\"{outcome}\""), 0.0);
        for replica in &self.replicas {
            sum += replica.metric("loopguard_reviews_total", &[&label]).await;
        }
        sum
    }
}

/// It goes by the message, since the API server has 429s of its own.
pub fn is_refusal(event: &Value) -> bool {
    let message = event["responseStatus"]["message"].as_str();
    message.is_some_and(|message| message.contains("loopguard.dev\" denied the request"))
}

async fn limit_is_in_force(cluster: &Cluster) {
    let account = cluster.account(NAMESPACE, CONTROL).await;
    account.create(NAMESPACE, CONTROL, &Edit::nothing()).await;
    until("the limit to refuse an ordinary writer", async || {
        let outcome = account.edit(NAMESPACE, CONTROL, &Edit::renew("data.k")).await;
        matches!(outcome, Err(kube::Error::Api(status)) if status.code == 429)
    })
    .await;
}

pub struct Seen {
    /// The names of the objects on which a write was rejected.
    pub refused: BTreeSet<String>,
    /// What each command reported, as JSON.
    pub reports: Vec<(&'static str, Value)>,
}

impl Seen {
    /// Nothing was rejected or reported.
    #[track_caller]
    pub fn assert_undisturbed(&self) {
        self.assert_only_paced(&[]);
    }

    /// Nothing was rejected or reported, except that the write limit may have paced these objects.
    #[track_caller]
    pub fn assert_only_paced(&self, names: &[&str]) {
        let mut faults = Vec::new();
        for name in self.refused.iter().filter(|name| !names.contains(&name.as_str())) {
            faults.push(format!("a write of {name} was refused"));
        }
        let is_paced = |found: &Value| {
            let was_refused = |one: &Value| self.refused.iter().any(|name| one["name"] == *name);
            found["shape"] == "churn" && list_at(found, "sampleObjects").iter().any(was_refused)
        };
        for (command, report) in &self.reports {
            let loops = list_at(report, "loops").iter().filter(|found| !is_paced(found));
            let storms = list_at(report, "readers").iter().filter(|one| one["listStorm"] == true);
            for found in loops.chain(storms).chain(list_at(report, "conflicts")) {
                faults.push(format!("{command} reported {found}"));
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}
