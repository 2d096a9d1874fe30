//! The etcd and kube-apiserver processes.

use std::{
    ffi::OsStr,
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::{Authority, Process, Scratch, certs, free_port, node, tool};

/// How a control plane differs from the usual one.
#[derive(Default)]
pub struct Options {
    /// An audit policy, in YAML. The log is at [`Cluster::audit_log`](crate::Cluster::audit_log).
    pub audit_policy: Option<String>,
    /// A version of kube-apiserver other than the pinned one.
    pub version: Option<String>,
    /// More flags for kube-apiserver.
    pub flags: Vec<String>,
}

impl Options {
    /// With an audit policy that has these rules, in YAML and with commas between them.
    pub fn audited(rules: &str) -> Self {
        let policy = format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{rules}]");
        Self { audit_policy: Some(policy), ..Self::default() }
    }

    /// With the oldest kube-apiserver that is supported.
    pub fn oldest(self) -> Self {
        Self { version: Some("1.23.6".into()), ..self }
    }

    /// With one more flag for kube-apiserver.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }
}

/// Who can reach an API server.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    Loopback,
    /// Also the pods of a [`Node`](crate::Node), through the Service `kubernetes`.
    Pods,
}

impl Reach {
    fn flags(self) -> Vec<String> {
        match self {
            Self::Loopback => vec![
                "--bind-address=127.0.0.1".into(),
                "--advertise-address=127.0.0.1".into(),
                "--endpoint-reconciler-type=none".into(),
                "--service-cluster-ip-range=127.1.0.0/24".into(),
                // It would wait for a token controller, and none runs here.
                "--disable-admission-plugins=ServiceAccount".into(),
            ],
            Self::Pods => vec![
                format!("--advertise-address={}", node::ADDRESS),
                format!("--service-cluster-ip-range={}", node::SERVICES),
                "--kubelet-preferred-address-types=InternalIP".into(),
            ],
        }
    }
}

pub(crate) struct Plane {
    api_server: Mutex<Process>,
    etcd: Mutex<Process>,
    command: Mutex<Command>,
    pub(crate) url: String,
    pub(crate) etcd_url: String,
    pub(crate) admin_token: String,
    pub(crate) authority: Authority,
    pub(crate) scratch: Scratch,
}

impl Plane {
    /// Starts both processes, and does not wait for them.
    pub(crate) fn spawn(options: Options, reach: Reach) -> Self {
        let scratch = Scratch::default();
        let authority = Authority::new("testbed");
        let admin_token = format!("{:032x}", fastrand::u128(..));
        let port = free_port();
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let etcd = Process::spawn(&mut etcd(&scratch, &etcd_url), &scratch.join("etcd.log"));

        let serving = authority.issue_for(&["127.0.0.1", "localhost", node::API_SERVICE]);
        let signing = certs::new_key();
        scratch.write("apiserver.crt", serving.cert);
        scratch.write("apiserver.key", serving.key);
        scratch.write("accounts.key", signing.serialize_pem());
        scratch.write("accounts.pub", signing.public_key_pem());
        let tokens = format!("{admin_token},admin,admin,system:masters\n");
        scratch.write("tokens.csv", tokens);

        let mut command = go_program(match &options.version {
            Some(version) => tool(&format!("kube-apiserver={version}")),
            None => tool("kube-apiserver"),
        });
        command.current_dir(scratch.path()).args([
            &format!("--etcd-servers={etcd_url}"),
            &format!("--secure-port={port}"),
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=apiserver.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://127.0.0.1",
        ]);
        if let Some(policy) = options.audit_policy {
            scratch.write("audit.yaml", policy);
            command.args([
                "--audit-policy-file=audit.yaml",
                "--audit-log-path=audit.log",
                "--audit-log-maxsize=100000",
            ]);
        }
        command.args(reach.flags()).args(options.flags);

        Self {
            api_server: Process::spawn(&mut command, &scratch.join("apiserver.log")).into(),
            etcd: etcd.into(),
            command: command.into(),
            url: format!("https://127.0.0.1:{port}"),
            etcd_url,
            admin_token,
            authority,
            scratch,
        }
    }

    pub(crate) fn api_server(&self) -> MutexGuard<'_, Process> {
        lock(&self.api_server)
    }

    pub(crate) fn respawn_api_server(&self) {
        let mut process = self.api_server();
        process.kill();
        *process = Process::spawn(&mut lock(&self.command), &self.scratch.join("apiserver.log"));
    }

    /// One more API server on the same etcd, at `port`.
    pub(crate) fn spawn_api_server(&self, port: u16) -> Process {
        let first = lock(&self.command);
        let mut command = go_program(first.get_program());
        command.current_dir(self.scratch.path()).args(first.get_args());
        command.arg(format!("--secure-port={port}"));
        Process::spawn(&mut command, &self.scratch.join(&format!("apiserver-{port}.log")))
    }

    pub(crate) fn assert_running(&self) {
        lock(&self.etcd).assert_running();
        self.api_server().assert_running();
    }
}

/// By default, Go spends a third of a server's start-up collecting garbage.
fn go_program(path: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(path);
    command.env("GOGC", "300");
    command
}

fn etcd(scratch: &Scratch, url: &str) -> Command {
    let peer = format!("http://127.0.0.1:{}", free_port());
    let mut command = go_program(tool("etcd"));
    command.current_dir(scratch.path()).args([
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        &format!("--listen-peer-urls={peer}"),
        &format!("--initial-advertise-peer-urls={peer}"),
        &format!("--initial-cluster=default={peer}"),
        "--data-dir=etcd",
        "--unsafe-no-fsync",
    ]);
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command
}

/// One failed test must not fail the others that share the control plane.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
