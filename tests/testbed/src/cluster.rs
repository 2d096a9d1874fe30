//! A test's handle on a control plane.

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::{Arc, LazyLock, Mutex, MutexGuard},
    time::Instant,
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Account, Authority, Options, PATIENCE, Process, ROOT, Scratch, metric, path_in,
    plane::{Plane, Reach},
    pool,
    pool::Reusable,
    stdout, tool, until,
};

/// etcd and kube-apiserver, with RBAC and no controllers.
pub struct Cluster {
    admin: Account,
    pub(crate) plane: Arc<Plane>,
    scratch: Scratch,
    /// It is there while the control plane is fit for another test.
    reusable: Mutex<Option<Reusable>>,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking()
            && let Some(reusable) = self.reusable.lock().unwrap().take()
        {
            pool::give_back(reusable);
        }
    }
}

impl Cluster {
    /// An empty control plane, which no other test uses at the same time.
    pub async fn start() -> Self {
        let reused = pool::take().await;
        let cluster = match &reused {
            Some(reused) => Self::join(reused.plane.clone()).await,
            None => Self::start_with(Options::default()).await,
        };
        let new =
            Reusable { plane: cluster.plane.clone(), clean_revision: cluster.revision().await };
        *cluster.reusable.lock().unwrap() = reused.or(Some(new));
        cluster
    }

    /// A new control plane whose audit log has these rules.
    pub async fn audited(rules: &str) -> Self {
        Self::start_with(Options::audited(rules)).await
    }

    /// A new control plane, which ends with this test.
    pub async fn start_with(options: Options) -> Self {
        Self::join(Arc::new(Plane::spawn(options, Reach::Loopback))).await
    }

    /// The control plane that this process's tests share, which saves seconds of CPU for each.
    /// Keep to a namespace of your own, and limit your [`Webhook`](crate::Webhook) to it.
    /// It is unfit for `watch`, which reads counters that include the other tests' requests.
    pub async fn shared() -> Self {
        static SHARED: LazyLock<Arc<Plane>> =
            LazyLock::new(|| Arc::new(Plane::spawn(Options::default(), Reach::Loopback)));
        Self::join(SHARED.clone()).await
    }

    pub(crate) async fn join(plane: Arc<Plane>) -> Self {
        let admin = Account::new(&plane, "admin", &plane.admin_token);
        let cluster = Self { admin, plane, scratch: Scratch::default(), reusable: None.into() };
        cluster.ready().await;
        cluster
    }

    async fn ready(&self) {
        let answers = async |path| self.admin.get_text(path).await.is_ok();
        until("the API server to be ready", async || {
            self.plane.assert_running();
            answers("/readyz").await && answers("/api/v1/namespaces/default").await
        })
        .await;
    }

    /// The administrator: a person, not a service account.
    pub fn admin(&self) -> &Account {
        &self.admin
    }

    /// The administrator's client.
    pub fn client(&self) -> Client {
        self.admin.client.clone()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.admin.kubeconfig
    }

    pub fn url(&self) -> &str {
        &self.plane.url
    }

    pub fn port(&self) -> u16 {
        self.url().rsplit(':').next().unwrap().parse().unwrap()
    }

    /// The private key with which the API server signs tokens.
    pub fn signing_key(&self) -> PathBuf {
        self.plane.scratch.join("accounts.key")
    }

    /// The CA of the API server's certificate, and of the replicas'.
    pub fn authority(&self) -> &Authority {
        &self.plane.authority
    }

    /// A directory for this test alone.
    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    /// Written only with [`Options::audit_policy`].
    pub fn audit_log(&self) -> String {
        self.plane.scratch.join("audit.log").display().to_string()
    }

    /// What the audit log holds so far.
    pub fn audit_text(&self) -> String {
        std::fs::read_to_string(self.audit_log()).unwrap()
    }

    /// The same as events. The last line may be half written.
    pub fn audit_events(&self) -> Vec<Value> {
        self.audit_text().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The sum of one of the API server's own metrics, over the series with these labels.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        metric(&self.admin.get_text("/metrics").await.expect("the metrics"), name, labels)
    }

    /// The Events of a namespace.
    pub async fn events(&self, namespace: &str) -> Vec<Value> {
        self.admin.items(&path_in(namespace, "events")).await
    }

    /// The process, to read its log, or to kill or freeze it.
    pub fn api_server(&self) -> MutexGuard<'_, Process> {
        self.reusable.lock().unwrap().take();
        self.plane.api_server()
    }

    /// Starts the API server again, on the same port and data.
    pub async fn restart_api_server(&self) {
        self.plane.respawn_api_server();
        self.ready().await;
    }

    /// Starts one more API server at `port`, and does not wait for it.
    pub fn another_api_server(&self, port: u16) -> Process {
        self.plane.spawn_api_server(port)
    }

    /// A command that talks to this cluster, as the administrator, and to no other.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.scratch().join("kubectl-cache"))
            .env_remove("LOOPGUARD_KUBECONFIG");
        command
    }

    /// Runs kubectl, which must succeed, and gives what it printed.
    pub fn kubectl(&self, args: &[&str]) -> String {
        stdout(self.command(tool("kubectl")).args(args))
    }

    /// Applies one operation of a JSON patch. `target` has kubectl's words for the object.
    pub fn json_patch(&self, target: &str, op: &str, path: &str, value: impl Into<Value>) {
        let patch = json!([{"op": op, "path": path, "value": value.into()}]).to_string();
        let args = ["patch", "--type=json", "-p", &patch].into_iter().chain(target.split(' '));
        self.kubectl(&Vec::from_iter(args));
    }

    /// Applies a shipped file of `manifests/base`.
    pub fn apply_shipped(&self, file: &str) {
        let path = format!("{ROOT}/manifests/base/{file}");
        self.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &path]);
    }

    /// `kubectl apply` of YAML or JSON.
    pub fn apply(&self, manifests: &str) -> String {
        let name = format!("apply-{:x}.yaml", fastrand::u64(..));
        let file = self.scratch().write(&name, manifests);
        self.kubectl(&["apply", "--server-side", "-f", &file.to_string_lossy()])
    }

    /// Defines a namespaced custom resource that takes any fields, after `edit` of the CRD's spec.
    pub fn define(&self, group: &str, kind: &str, edit: impl FnOnce(&mut Value)) {
        let plural = format!("{}s", kind.to_lowercase());
        let name = format!("{plural}.{group}");
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
        let mut definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [version],
            },
        });
        edit(&mut definition["spec"]);
        self.apply(&definition.to_string());
        self.wait_for_definitions();
    }

    /// Waits until every CRD is established. `kubectl wait` fails on one that has no conditions
    /// yet.
    fn wait_for_definitions(&self) {
        let template = r#"-ojsonpath={range .items[*]}{.status.conditions[?(@.type=="Established")].status}{"\n"}{end}"#;
        let deadline = Instant::now() + PATIENCE;
        let is_done = |output: Output| {
            let lines = String::from_utf8_lossy(&output.stdout);
            output.status.success() && lines.lines().all(|status| status == "True")
        };
        let mut get = self.command(tool("kubectl"));
        get.args(["get", "crd", template]);
        while !get.output().is_ok_and(is_done) {
            assert!(Instant::now() < deadline, "gave up waiting for the CRDs");
        }
    }

    /// Creates a namespace, unless it exists.
    pub async fn namespace(&self, name: &str) {
        let namespace = json!({"metadata": {"name": name}});
        put(&Api::<Namespace>::all(self.client()), namespace).await;
    }
}

/// Server-side apply of `object`, which needs no `apiVersion` or `kind`.
pub(crate) async fn put<K>(api: &Api<K>, mut object: Value) -> K
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    object["apiVersion"] = K::api_version(&()).into();
    object["kind"] = K::kind(&()).into();
    let name = object["metadata"]["name"].as_str().expect("a name");
    let params = PatchParams::apply("testbed").force();
    api.patch(name, &params, &Patch::Apply(&object))
        .await
        .unwrap_or_else(|error| panic!("cannot apply {} {name}: {error}", K::kind(&())))
}

/// A typed object from `json!`.
pub fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("JSON of the right type")
}
