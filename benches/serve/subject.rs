//! The servers that are measured.

use std::process::Command;

use testbed::{Authority, Cluster, Http, Process, Scratch, free_port, tool, until};

const ALLOW_ALL: &str = r#"package system
response := {"uid": input.request.uid, "allowed": true}
main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}"#;

pub const ALL: [&str; 3] = ["floor", "loopguard", "OPA"];

pub struct Subject {
    pub process: Process,
    pub port: u16,
    /// Only loopguard answers there.
    pub admin: Http,
    pub path: &'static str,
    pub authority: Vec<u8>,
    _scratch: Scratch,
}

impl Subject {
    pub async fn loopguard() -> Self {
        Self::start("loopguard", &Authority::new("bench")).await
    }

    /// A leader and its standby.
    pub async fn replicas(cluster: &Cluster) -> [Self; 2] {
        let flags = [cluster.install_reporting().await.flag()];
        let start = async |sign: &str| {
            let replica = Self::start_with("loopguard", cluster.authority(), &flags).await;
            until(sign, async || replica.process.log().contains(sign)).await;
            replica
        };
        [start("this replica is the leader").await, start("passing reviews on").await]
    }

    pub async fn start(name: &str, authority: &Authority) -> Self {
        Self::start_with(name, authority, &[]).await
    }

    async fn start_with(name: &str, authority: &Authority, flags: &[String]) -> Self {
        let scratch = Scratch::default();
        let pair = authority.serving();
        let port = free_port();
        for (file, content) in
            [("tls.crt", &*pair.cert), ("tls.key", &pair.key), ("allow.rego", ALLOW_ALL)]
        {
            scratch.write(file, content);
        }
        let admin = format!("127.0.0.1:{}", free_port());
        let (program, args) = match name {
            "floor" => (std::env::current_exe().unwrap(), format!("floor {port}")),
            "OPA" => (
                tool("opa"),
                format!(
                    "run --server --skip-version-check --log-level=error --addr=127.0.0.1:{port} \
                     --tls-cert-file=tls.crt --tls-private-key-file=tls.key allow.rego"
                ),
            ),
            _ => (
                env!("CARGO_BIN_EXE_loopguard").into(),
                format!(
                    "serve --mode=enforce --listen=127.0.0.1:{port} --admin-listen={admin} \
                     --tls-cert=tls.crt --tls-key=tls.key"
                ),
            ),
        };
        let mut process = Process::spawn(
            Command::new(program).current_dir(scratch.path()).args(args.split(' ')).args(flags),
            &scratch.join("log"),
        );
        let http = Http::new(&format!("https://127.0.0.1:{port}"), authority);
        until(name, async || {
            process.assert_running();
            http.get("/").await.is_some()
        })
        .await;
        Self {
            process,
            port,
            admin: Http::new(&format!("http://{admin}"), authority),
            path: if name == "OPA" { "/" } else { "/validate" },
            authority: authority.der(),
            _scratch: scratch,
        }
    }
}
