//! A one-node cluster with containerd, a kubelet and kube-proxy, inside `isolate.sh`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use serde_json::json;

use crate::{
    Cluster, Image, Images, Options, Process,
    plane::{Plane, Reach},
    stdout, tool, until,
};

/// The node's address, on the bridge that its pods share.
pub(crate) const ADDRESS: &str = "10.244.0.1";
const PODS: &str = "10.244.0.0/24";
pub(crate) const SERVICES: &str = "10.96.0.0/24";
/// The address of the Service `kubernetes`, which is the first of [`SERVICES`].
pub(crate) const API_SERVICE: &str = "10.96.0.1";

/// The name that `isolate.sh` gives the host.
const HOSTNAME: &str = "testbed-node";
const BRIDGE: &str = "pods";
const SANDBOX: &str = "localhost/sandbox:1";
const SOCKET: &str = "/run/containerd/containerd.sock";

/// Every request, and the bodies of writes.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{level: RequestResponse, verbs: [create, update, patch, delete]}, {level: Metadata}]";

/// A control plane with every controller, and one node. It has no DNS, and enforces neither
/// resource limits nor NetworkPolicies. A process can have only one.
pub struct Node {
    pub cluster: Cluster,
    images: Images,
    logs: PathBuf,
    daemons: Vec<Process>,
}

impl Node {
    pub async fn start() -> Self {
        assert_eq!(
            fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim(),
            HOSTNAME,
            "a node would change this machine, so it starts only inside isolate.sh: run make node-test"
        );
        for command in [
            format!("link add {BRIDGE} up type bridge"),
            format!("address add {ADDRESS}/24 dev {BRIDGE}"),
            // A packet for a Service must have a route before kube-proxy's rules can rewrite it.
            format!("route add {SERVICES} dev {BRIDGE}"),
        ] {
            stdout(Command::new("ip").args(command.split(' ')));
        }
        let options = Options { audit_policy: Some(AUDIT_POLICY.into()), ..Options::default() };
        let plane = Plane::spawn(options, Reach::Pods);
        let mut node = Self {
            cluster: Cluster::join(Arc::new(plane)).await,
            images: Images::default(),
            logs: std::env::var_os("NODE_LOGS").expect("isolate.sh needs NODE_LOGS").into(),
            daemons: Vec::new(),
        };
        node.start_containerd().await;
        node.start_components();
        until("the node to take pods", async || {
            node.daemons.iter_mut().for_each(Process::assert_running);
            let nodes = node.cluster.admin().items("/api/v1/nodes").await;
            nodes.first().is_some_and(|only| only["spec"]["taints"].is_null())
        })
        .await;
        node
    }

    /// Builds the Dockerfile in `source` around a static `binary`, and gives the node the image.
    pub fn load_image(&self, name: &str, source: &Path, binary: &Path) {
        self.import(&self.images.build(source, binary), name);
    }

    /// How many containers there are, running or not. A pod's sandbox is one.
    pub fn containers(&self) -> usize {
        stdout(ctr().args(["containers", "list", "--quiet"])).lines().count()
    }

    /// The packet rules that kube-proxy has made.
    pub fn packet_rules(&self) -> String {
        stdout(&mut Command::new("iptables-save"))
    }

    fn import(&self, image: &Image, name: &str) {
        stdout(
            ctr()
                .args(["images", "import", "--snapshotter=native"])
                .arg(self.images.export(image, name)),
        );
    }

    async fn start_containerd(&mut self) {
        let scratch = &self.cluster.plane.scratch;
        let network = json!({"cniVersion": "0.4.0", "name": BRIDGE, "plugins": [{
            "type": "bridge",
            "bridge": BRIDGE,
            "isDefaultGateway": true,
            "ipam": {"type": "host-local", "subnet": PODS},
        }]});
        scratch.write("cni/pods.conflist", network.to_string());
        // The cgroups are read-only, which runc accepts only from a user who is not root.
        let runc = scratch.write("runc", "#!/bin/sh\nexec runc --rootless=true \"$@\"\n");
        fs::set_permissions(&runc, Permissions::from_mode(0o755)).expect("chmod");
        let settings = format!(
            r#"version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{SANDBOX}"
            disable_apparmor = true
            disable_cgroup = true
            restrict_oom_score_adj = true
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = {:?} }}
            [plugins."io.containerd.grpc.v1.cri".containerd]
            snapshotter = "native"
            runtimes.runc = {{ runtime_type = "io.containerd.runc.v2", options.BinaryName = {runc:?} }}
            "#,
            scratch.join("cni"),
        );
        let settings = scratch.write("containerd.toml", settings);
        self.run(Command::new("containerd").arg("--config").arg(settings));
        until("containerd", async || {
            self.daemons[0].assert_running();
            Path::new(SOCKET).exists()
        })
        .await;
        self.import(&self.images.build_sandbox(), SANDBOX);
    }

    fn start_components(&mut self) {
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            "resolvConf": "",
            // How soon a changed Secret or ConfigMap reaches a volume. The default is a minute.
            "syncFrequency": "3s",
            // Only the test is on this network.
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            // The machine's cgroups, memory and disk are not the kubelet's to manage.
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": [],
            "failSwapOn": false,
            "oomScoreAdj": 0,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": false,
        });
        self.cluster.plane.scratch.write("kubelet.json", kubelet.to_string());
        self.cluster.plane.scratch.write("root-ca.crt", self.cluster.authority().pem());
        let alone = "--leader-elect=false --secure-port=0";
        for (program, flags) in [
            ("kube-controller-manager", format!("{alone} --root-ca-file=root-ca.crt")),
            ("kube-scheduler", alone.into()),
            ("kubelet", format!("--config=kubelet.json --node-ip={ADDRESS}")),
            // The size of the connection table is a setting of the whole machine.
            (
                "kube-proxy",
                format!("--cluster-cidr={PODS} --conntrack-max-per-core=0 --oom-score-adj=0"),
            ),
        ] {
            let mut command = Command::new(tool(program));
            self.run(
                command.arg("--kubeconfig").arg(self.cluster.kubeconfig()).args(flags.split(' ')),
            );
        }
    }

    fn run(&mut self, command: &mut Command) {
        let name = Path::new(command.get_program()).file_name().expect("a program's name");
        let log = self.logs.join(name).with_extension("log");
        self.daemons
            .push(Process::spawn(command.current_dir(self.cluster.plane.scratch.path()), &log));
    }
}

/// A test that fails keeps the logs that would vanish with the namespaces.
impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let api_server =
                [self.cluster.plane.scratch.join("apiserver.log"), self.cluster.audit_log().into()];
            let mut copy = Command::new("cp");
            copy.args(["-r", "/var/log/pods"]).args(api_server).arg(&self.logs).status().ok();
            eprintln!("The logs of the node and its pods are in {}", self.logs.display());
        }
    }
}

fn ctr() -> Command {
    let mut command = Command::new("ctr");
    command.args(["--address", SOCKET, "--namespace", "k8s.io"]);
    command
}
