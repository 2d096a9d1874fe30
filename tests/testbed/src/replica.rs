//! `loopguard serve`, as a child process.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::{
    Account, Authority, Cluster, Http, KeyPair, Process, Scratch, Webhook, free_port, metric, until,
};

/// How to run `loopguard serve`.
#[derive(Clone)]
pub struct Serve {
    binary: PathBuf,
    policy: String,
    port: Option<u16>,
    args: Vec<String>,
}

impl Serve {
    /// `mode` is `audit`, `annotate` or `enforce`.
    pub fn new(binary: impl AsRef<Path>, mode: &str) -> Self {
        Self {
            binary: binary.as_ref().to_owned(),
            policy: "rules: []".into(),
            port: None,
            args: vec![format!("--mode={mode}")],
        }
    }

    /// The policy file's text.
    pub fn policy(mut self, policy: &str) -> Self {
        self.policy = policy.into();
        self
    }

    /// Reports to the cluster as `account`.
    pub fn reporting_as(self, account: &Account) -> Self {
        self.arg(&account.flag())
    }

    /// Serves the hooks on this port, and not on any free one.
    pub fn on_port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Starts a replica that `cluster` would trust, and waits until it is ready.
    pub async fn start(&self, cluster: &Cluster) -> Replica {
        self.start_alone(cluster.authority()).await
    }

    /// Starts replicas one after another, so that the first one decides.
    pub async fn start_several(&self, cluster: &Cluster, count: usize) -> Vec<Replica> {
        let mut replicas = Vec::new();
        for _ in 0..count {
            let replica = self.start(cluster).await;
            replica.has_a_leader().await;
            replicas.push(replica);
        }
        replicas
    }

    /// Starts a replica with a certificate from `authority`, and waits until it is ready.
    pub async fn start_alone(&self, authority: &Authority) -> Replica {
        self.start_with(authority, authority.serving()).await
    }

    /// The same with a key pair that the other replicas do not have.
    pub async fn start_with(&self, authority: &Authority, pair: &KeyPair) -> Replica {
        let scratch = Scratch::default();
        let port = self.port.unwrap_or_else(free_port);
        let admin_port = free_port();
        mount_certificate(&scratch, pair);
        mount_policy(&scratch, &self.policy);

        let mut command = Command::new(&self.binary);
        command
            .current_dir(scratch.path())
            .env_clear()
            .env("HOSTNAME", format!("loopguard-{port}"))
            .args([
                "serve",
                &format!("--listen=127.0.0.1:{port}"),
                &format!("--admin-listen=127.0.0.1:{admin_port}"),
                "--tls-cert=tls/tls.crt",
                "--tls-key=tls/tls.key",
                "--policy=policy/policy.yaml",
                "--log-format=json",
            ])
            .args(&self.args);

        let admin_url = format!("http://127.0.0.1:{admin_port}");
        let mut replica = Replica {
            process: Process::spawn(&mut command, &scratch.join("serve.log")),
            url: format!("https://127.0.0.1:{port}"),
            admin: Http::new(&admin_url, authority),
            admin_url,
            command,
            scratch,
        };
        replica.ready().await;
        replica
    }
}

/// A running `loopguard serve`. A test that fails prints the end of its log.
pub struct Replica {
    pub process: Process,
    /// The TLS port.
    pub url: String,
    pub admin_url: String,
    pub admin: Http,
    command: Command,
    /// Its working directory, with the volumes `tls` and `policy`.
    pub scratch: Scratch,
}

impl Replica {
    /// Both of its hooks, to [`Cluster::register`].
    pub fn webhook(&self) -> Webhook {
        Webhook::at(&self.url)
    }

    /// Kills it and starts it again on the same ports. The log carries on.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command, &self.scratch.join("serve.log"));
        self.ready().await;
    }

    /// Swaps the policy file as a kubelet would, and does not wait for the reload.
    pub fn swap_policy(&self, policy: &str) {
        mount_policy(&self.scratch, policy);
    }

    /// Swaps in a new key pair as a kubelet would, and does not wait for the reload.
    pub fn renew_certificate(&self, authority: &Authority) {
        self.swap_certificate(&authority.issue());
    }

    /// The same, for a key pair that other replicas get too.
    pub fn swap_certificate(&self, pair: &KeyPair) {
        mount_certificate(&self.scratch, pair);
    }

    pub async fn decides(&self) -> bool {
        self.metric("loopguard_decider", &[]).await == 1.0
    }

    /// Waits until it decides, or passes its reviews to the replica that does.
    pub async fn has_a_leader(&self) {
        until("a decider", async || self.metric("loopguard_no_decider", &[]).await == 0.0).await;
    }

    /// The body of a page on the admin port.
    pub async fn page(&self, path: &str) -> String {
        match self.admin.get(path).await {
            Some((200, body)) => body,
            other => panic!("GET {path} gave {other:?}"),
        }
    }

    /// The loops that its leader sees.
    pub async fn loops(&self) -> Vec<Value> {
        let page: Value = serde_json::from_str(&self.page("/loops").await).expect("JSON");
        page["loops"].as_array().expect("a list of loops").clone()
    }

    /// Waits until it has logged `text`.
    pub async fn logged(&self, text: &str) {
        until(text, async || self.process.log().contains(text)).await;
    }

    /// The sum of a metric's series that have all of these labels, each as `name="value"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        metric(&self.page("/metrics").await, name, labels)
    }

    async fn ready(&mut self) {
        until("loopguard to be ready", async || {
            self.process.assert_running();
            self.admin.is_ok("/readyz").await
        })
        .await;
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The log of {}:\n{}", self.url, self.process.last_lines());
        }
    }
}

fn mount_certificate(scratch: &Scratch, pair: &KeyPair) {
    scratch.mount("tls", &[("tls.crt", &pair.cert), ("tls.key", &pair.key)]);
}

fn mount_policy(scratch: &Scratch, policy: &str) {
    scratch.mount("policy", &[("policy.yaml", policy)]);
}
