//! What an operator does to the install in the namespace `loopguard`.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{
    install::{HOOKS, clear_annotations, healthy},
    stage::*,
};

/// Tells how far a run has come.
pub fn say(step: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("{:>4} s  {step}", START.elapsed().as_secs());
}

/// A running replica.
pub struct Pod {
    pub name: String,
    pub address: String,
    pub image: String,
    restarts: u64,
    admin: Http,
}

impl Pod {
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        metric(&self.admin.get("/metrics").await.expect("an answer").1, name, labels)
    }
}

/// The sum of a metric over `pods`.
pub async fn total(pods: &[Pod], name: &str, labels: &[&str]) -> f64 {
    futures::future::join_all(pods.iter().map(|pod| pod.metric(name, labels))).await.iter().sum()
}

pub struct Site {
    node: Node,
    /// The CA that an install starts with.
    pub authority: Authority,
}

impl Site {
    pub fn new(node: Node) -> Self {
        Self { node, authority: Authority::new("first") }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.node.cluster
    }

    pub fn kubectl(&self, args: &[&str]) -> String {
        self.cluster().kubectl(&[&["--namespace=loopguard"], args].concat())
    }

    /// Runs `helm install` or `helm upgrade` for enforce mode, with the test's own certificate.
    pub fn helm(&self, verb: &str, chart: &str) {
        let ca = format!("--set=tls.caBundle={}", BASE64_STANDARD.encode(self.authority.pem()));
        self.release(verb, &[chart, "--set=mode=enforce,tls.existingSecret=loopguard-tls", &ca]);
    }

    /// Runs a helm command on the release.
    pub fn release(&self, verb: &str, args: &[&str]) -> String {
        let mut helm = self.cluster().command(tool("helm"));
        stdout(helm.args(["--namespace=loopguard", verb, "loopguard"]).args(args))
    }

    pub fn prepare_for_helm(&self) {
        self.kubectl(&["create", "namespace", "loopguard"]);
        let restricted = "pod-security.kubernetes.io/enforce=restricted";
        self.kubectl(&["label", "namespace/loopguard", restricted]);
        self.issue(&self.authority, &[]);
    }

    pub fn stand_in_for_cert_manager(&self) {
        self.issue(&self.authority, &[]);
        self.trust(&[&self.authority]);
    }

    /// Stores a new serving certificate for the Service, and for these pods' addresses.
    pub fn issue(&self, authority: &Authority, pods: &[Pod]) {
        let names = pods.iter().map(|pod| pod.address.as_str()).chain(["loopguard.loopguard.svc"]);
        let pair = authority.issue_for(&names.collect::<Vec<_>>());
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": "loopguard", "name": "loopguard-tls"},
            "type": "kubernetes.io/tls",
            "stringData": {"tls.crt": pair.cert, "tls.key": pair.key},
        });
        self.cluster().apply(&secret.to_string());
    }

    /// Has the API server trust these CAs, and no other, when it calls a hook.
    pub fn trust(&self, authorities: &[&Authority]) {
        let bundle: String = authorities.iter().map(|authority| authority.pem()).collect();
        self.set_ca_bundle(bundle.as_bytes());
    }

    fn set_ca_bundle(&self, bundle: &[u8]) {
        let path = "/webhooks/0/clientConfig/caBundle";
        for hook in self.kubectl(&["get", HOOKS, "--output=name"]).lines() {
            self.cluster().json_patch(hook, "add", path, BASE64_STANDARD.encode(bundle));
        }
    }

    /// Waits until there are `count` pods, all ready, and none of them on its way out.
    pub async fn ready_pods(&self, count: usize) -> Vec<Pod> {
        let pods = eventually(&format!("{count} ready pods"), async || {
            // Quicker polling would be a list storm in the audit log, which the test scans.
            pause(1).await;
            let all = self.cluster().admin().items("/api/v1/namespaces/loopguard/pods").await;
            let pods: Vec<_> = all.iter().map(|pod| self.if_ready(pod)).collect::<Option<_>>()?;
            (pods.len() == count).then_some(pods)
        })
        .await;
        assert!(pods.iter().all(|pod| pod.restarts == 0), "a container has crashed");
        pods
    }

    fn if_ready(&self, pod: &Value) -> Option<Pod> {
        let status = &pod["status"]["containerStatuses"][0];
        let address = pod["status"]["podIP"].as_str()?;
        (status["ready"] == true && pod["metadata"]["deletionTimestamp"].is_null()).then(|| Pod {
            name: text(&pod["metadata"]["name"]).into(),
            address: address.into(),
            image: text(&pod["spec"]["containers"][0]["image"]).into(),
            restarts: parse(status["restartCount"].clone()),
            admin: Http::new(&format!("http://{address}:8080"), &self.authority),
        })
    }

    /// Waits until the Deployment has its two newest pods and `doctor` passes, and gives the pods.
    pub async fn rolled_out(&self) -> Vec<Pod> {
        self.kubectl(&["rollout", "status", "deployment/loopguard", "--timeout=3m"]);
        let pods = self.ready_pods(2).await;
        let namespace = self.cluster().admin().get("/api/v1/namespaces/loopguard").await.unwrap();
        assert_eq!(
            namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
            "restricted"
        );
        healthy(self.cluster()).await;
        pods
    }

    /// Waits until each pod has had a review, and one of them has given `verdict`.
    ///
    /// The API server keeps its connections, so a new pod may get no review at all. It opens new
    /// ones for a webhook whose CA bundle has changed, if only by a blank line, and kube-proxy
    /// spreads those.
    pub async fn each_gives(&self, pods: &[Pod], verdict: &str) {
        let path = "-ojsonpath={.webhooks[0].clientConfig.caBundle}";
        let original = self.kubectl(&["get", "validatingwebhookconfiguration/loopguard", path]);
        let original = BASE64_STANDARD.decode(original).unwrap();
        let mut bundle = original.clone();
        let verdicts = async || total(pods, "loopguard_verdicts_total", &[verdict]).await;
        let given = verdicts().await;
        for pod in pods {
            let count = async || pod.metric("loopguard_reviews_total", &["validate"]).await;
            let before = count().await;
            until(&format!("{} to get a review", pod.name), async || {
                bundle.push(b'\n');
                self.set_ca_bundle(&bundle);
                tokio::time::sleep(Duration::from_secs(1)).await;
                count().await > before
            })
            .await;
        }
        until(&format!("a write to be {verdict}"), async || verdicts().await > given).await;
        // Helm would take any other value for a conflict.
        self.set_ca_bundle(&original);
    }

    pub async fn uninstall_chart(&self) {
        self.uninstall(|| {
            self.release("uninstall", &[]);
            self.kubectl(&["delete", "crd/writeloops.loopguard.dev", "namespace/loopguard"])
        })
        .await;
    }

    /// Follows docs/install.md, with `delete` as its last step, and checks that nothing is left.
    pub async fn uninstall(&self, delete: impl FnOnce() -> String) {
        assert!(self.traces().len() > 5 && self.node.packet_rules().contains("loopguard"));
        self.cluster().kubectl(&["delete", HOOKS, "loopguard", "--ignore-not-found"]);
        until("the API server to drop the hooks, and the annotations to stay off", async || {
            stdout(&mut clear_annotations(self.cluster(), self.cluster().admin()));
            !self.kubectl(&["get", "configmaps", "--all-namespaces", "-ojson"]).contains(ANNOTATION)
        })
        .await;
        delete();
        assert_eq!(self.traces(), [""; 0]);
        until("the containers and the packet rules to go", async || {
            self.node.containers() == 0 && !self.node.packet_rules().contains("loopguard")
        })
        .await;
        self.cluster().kubectl(&["-nshop", "delete", "configmaps,events", "--all"]);
    }

    /// Every object whose metadata mentions loopguard, but for Events, which expire by themselves.
    fn traces(&self) -> Vec<String> {
        let kinds = self.kubectl(&["api-resources", "--verbs=list", "--output=name"]);
        let kinds: Vec<_> = kinds.lines().filter(|kind| !kind.starts_with("events")).collect();
        let all = self.kubectl(&["get", &kinds.join(","), "--all-namespaces", "--output=json"]);
        let all: Value = serde_json::from_str(&all).unwrap();
        let objects = list(&all["items"]).iter();
        objects
            .filter(|object| object["metadata"].to_string().contains("loopguard"))
            .map(|object| format!("{} {}", object["kind"], object["metadata"]["name"]))
            .collect()
    }
}
