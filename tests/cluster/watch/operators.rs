//! Small operators, each in a namespace that has its name, and each with one Widget to look after.

use tokio::{task::JoinSet, time::sleep};

use super::*;

pub const WIDGETS: &str = "apis/example.com/v1/widgets";
pub const MAPS: &str = "api/v1/configmaps";
const SECRETS: &str = "api/v1/secrets";
const ENDPOINTS: &str = "api/v1/endpoints";
const ROLES: &str = "apis/rbac.authorization.k8s.io/v1/roles";
const DEPLOYMENTS: &str = "apis/apps/v1/deployments";

pub fn define(cluster: &Cluster, kind: &str) {
    cluster.define("example.com", kind, |spec| {
        spec["versions"][0]["subresources"] = json!({"status": {}});
    });
}

#[derive(Clone)]
pub struct Operator {
    account: Account,
    pub name: &'static str,
    manager: &'static str,
}

impl Operator {
    /// Makes its namespace, with the objects that it is to find there.
    pub async fn install(cluster: &Cluster, name: &'static str) -> Self {
        cluster.namespace(name).await;
        let test = Self { account: cluster.admin().clone(), name, manager: "test" };
        let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"size": 1}});
        until("the CRD", async || test.send("POST", WIDGETS, "", &widget).await.is_ok()).await;
        test.create(MAPS, "a", json!({"data": {"k": "x"}})).await;
        test.create(SECRETS, "a", json!({"stringData": {"hash": PLANTED}})).await;
        Self { manager: name, ..test }
    }

    pub async fn send(
        &self,
        verb: &str,
        kind: &str,
        rest: &str,
        body: &Value,
    ) -> kube::Result<Value> {
        let (root, plural) = kind.rsplit_once('/').unwrap();
        let Self { name, manager, account } = self;
        let url = format!("/{root}/namespaces/{name}/{plural}{rest}?fieldManager={manager}");
        account.send(verb, &url, body).await
    }

    pub async fn create(&self, kind: &str, name: &str, mut object: Value) {
        object["metadata"]["name"] = name.into();
        self.send("POST", kind, "", &object).await.unwrap();
    }

    pub async fn patch(&self, kind: &str, rest: &str, patch: Value) {
        self.send("PATCH", kind, rest, &patch).await.unwrap();
    }

    async fn repeat(&self, verb: &str, kind: &str, rest: &str, body: Value) {
        futures::future::join_all([(); 4].map(|()| self.send(verb, kind, rest, &body))).await;
    }

    /// Reconciles twice a second, until it is dropped.
    pub fn run(self) -> JoinSet<()> {
        JoinSet::from_iter([async move {
            for round in 0.. {
                self.reconcile(round).await;
                sleep(Duration::from_millis(500)).await;
            }
        }])
    }

    async fn reconcile(&self, round: usize) {
        let now = json!(jiff::Timestamp::now().to_string());
        let data = async |value: Value| self.patch(MAPS, "/a", json!({"data": {"k": value}})).await;
        match (self.name, round) {
            ("stamps", _) => self.patch(WIDGETS, "/a/status", json!({"status": {"at": now}})).await,
            ("stamps-slowly", _) if round.is_multiple_of(8) => data(now).await,
            ("salts" | "salts-unread", _) => {
                let hash = format!("{PLANTED}-{:x}", fastrand::u64(..));
                self.patch(SECRETS, "/a", json!({"stringData": {"hash": hash}})).await;
            }
            ("shuffles", _) => data(["a,b,c", "c,a,b", "b,c,a"][round % 3].into()).await,
            ("flips", 0) => self.create(DEPLOYMENTS, "web", crate::kinds::deployment(1, "a")).await,
            ("flips", _) => {
                let patch = json!({"spec": {"replicas": 1 + round % 2}});
                self.patch(DEPLOYMENTS, "/web", patch).await;
            }
            ("fights", _) => {
                let manager = ["fights", "rival"][round % 2];
                let patch = json!({"metadata": {"labels": {"team": manager}}});
                Self { manager, ..self.clone() }.patch(WIDGETS, "/a", patch).await;
            }
            ("routes" | "is-routed", 0) => {
                self.create(ENDPOINTS, "a", json!({"metadata": {"labels": {"app": "a"}}})).await
            }
            ("routes", _) => self.route(["routes", "rival"][round % 2], round).await,
            ("is-routed", _) => self.route("kube-controller-manager", round).await,
            ("strips", _) => {
                let patch = json!({"metadata": {"labels": {"team": "a"}}});
                Self { manager: "adder", ..self.clone() }.patch(WIDGETS, "/a", patch).await;
                self.patch(WIDGETS, "/a", json!({"metadata": {"labels": null}})).await;
            }
            ("appends", _) => {
                let patch = json!({"status": {"log": vec!["ok"; round + 1]}});
                self.patch(WIDGETS, "/a/status", patch).await;
            }
            ("recreates", _) => {
                self.send("DELETE", MAPS, "/a", &json!({})).await.unwrap();
                self.create(MAPS, "a", json!({"data": {"k": "x"}})).await;
            }
            ("leaks", _) => {
                self.create(MAPS, &format!("a-{round}"), json!({"data": {"k": "x"}})).await
            }
            ("exempted", _) => data(now).await,
            ("updates-in-vain", 0) => self.create("api/v1/serviceaccounts", "a", json!({})).await,
            ("updates-in-vain", _) => {
                self.repeat("PATCH", "api/v1/serviceaccounts", "/a", json!({})).await;
            }
            ("resyncs" | "strict", 0) => self.create(ROLES, "a", json!({})).await,
            ("resyncs", _) if round.is_multiple_of(4) => self.patch(ROLES, "/a", json!({})).await,
            ("creates-in-vain", _) => {
                let object = json!({"metadata": {"name": "a"}});
                self.repeat("POST", "api/v1/limitranges", "", object).await;
            }
            ("blocked", _) if round % 5 == 4 => {
                let patch = json!({"metadata": {"labels": {"team": "a"}}});
                self.send("PATCH", "api/v1/resourcequotas", "/a", &patch).await.unwrap_err();
            }
            ("edits-a-list", _) => {
                let patch = json!({"spec": {"items": [{"name": "a", "at": now}]}});
                self.patch(WIDGETS, "/a", patch).await;
            }
            ("leads", _) => self.lead(round, now).await,
            _ => {}
        }
    }

    async fn route(&self, manager: &'static str, round: usize) {
        let addresses = [json!({"ip": (["192.0.2.1", "192.0.2.2"][round % 2])})];
        let patch = json!({"subsets": [{"addresses": addresses}]});
        Self { manager, ..self.clone() }.patch(ENDPOINTS, "/a", patch).await;
    }

    /// All that a sound operator and the platform go on writing.
    async fn lead(&self, round: usize, now: Value) {
        const LEASES: &str = "apis/coordination.k8s.io/v1/leases";
        if round == 0 {
            self.create(LEASES, "a", json!({})).await;
            self.create(ENDPOINTS, "a", json!({})).await;
            self.create(DEPLOYMENTS, "web", crate::kinds::deployment(1, "a")).await;
        }
        let lock = json!({"annotations": {"control-plane.alpha.kubernetes.io/leader": now}});
        self.patch(MAPS, "/a", json!({"metadata": lock})).await;
        self.patch(ENDPOINTS, "/a", json!({"metadata": lock})).await;
        self.patch(LEASES, "/a", json!({"spec": {"leaseTransitions": round}})).await;
        let event = json!({"involvedObject": {"namespace": self.name}});
        self.create("api/v1/events", &format!("a-{round}"), event).await;
    }
}
