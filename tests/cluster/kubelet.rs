//! Stands in for the kubelet, kube-proxy and cert-manager around a rendered install.

use std::{
    process::Command,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testbed::{Cluster, Http, KeyPair, Process, Scratch, free_port, until};
use tokio::net::{TcpListener, TcpStream};

use crate::{BINARY, install::HOOKS, render::find};

pub struct Kubelet<'a> {
    cluster: &'a Cluster,
    documents: Vec<Value>,
    /// The port of the pod that gets the Service's new connections.
    endpoint: Arc<AtomicU16>,
    /// What the Secret holds.
    pair: OnceLock<KeyPair>,
}

pub struct Pod {
    pub process: Process,
    pub admin: Http,
    pub hooks_url: String,
    _root: Scratch,
}

impl<'a> Kubelet<'a> {
    /// Points the applied Service at loopback, and injects the CA into the applied webhooks.
    pub async fn new(cluster: &'a Cluster, documents: Vec<Value>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Arc::<AtomicU16>::default();
        let patch = json!([
            {
                "op": "add",
                "path": "/webhooks/0/clientConfig/caBundle",
                "value": BASE64_STANDARD.encode(cluster.authority().pem()),
            },
            {
                "op": "replace",
                "path": "/webhooks/0/clientConfig/service/port",
                "value": listener.local_addr().unwrap().port(),
            },
        ]);
        for hook in cluster.kubectl(&["get", HOOKS, "--output=name"]).lines() {
            cluster.kubectl(&["patch", hook, "--type=json", "--patch", &patch.to_string()]);
        }
        let loopback = r#"-p={"spec": {"type": "ExternalName", "externalName": "localhost"}}"#;
        cluster.kubectl(&["-nloopguard", "patch", "service/loopguard", loopback]);

        let backend = Arc::clone(&endpoint);
        // On a thread of its own, since kubectl blocks the test's while the API server calls.
        let listener = listener.into_std().unwrap();
        let forward = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((mut caller, _)) = listener.accept().await {
                if let Ok(mut pod) = TcpStream::connect(("127.0.0.1", backend.load(Relaxed))).await
                {
                    tokio::spawn(async move {
                        tokio::io::copy_bidirectional(&mut caller, &mut pod).await
                    });
                }
            }
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread()
                .enable_io()
                .build()
                .unwrap()
                .block_on(forward)
        });
        Self { cluster, documents, endpoint, pair: OnceLock::new() }
    }

    /// Runs the Deployment's container, with only its addresses and its root directory moved.
    pub async fn start_pod(&self) -> Pod {
        let spec = &find(&self.documents, "Deployment", "loopguard")["spec"]["template"]["spec"];
        let (container, root) = (&spec["containers"][0], Scratch::default());
        for (mount, volume) in list(&container["volumeMounts"]).zip(list(&spec["volumes"])) {
            assert_eq!(mount["name"], volume["name"]);
            let files = self.files(volume);
            let files: Vec<_> =
                files.iter().map(|(name, content)| (name.as_str(), content.as_str())).collect();
            root.mount(&text(&mount["mountPath"])[1..], &files);
        }
        let (port, admin_port) = (free_port(), free_port());
        let mut command = Command::new(BINARY);
        command.env_clear().args(list(&container["args"]).map(|arg| {
            let arg = text(arg).replace("=/", &format!("={}/", root.path().display()));
            arg.replace("[::]:8443", &format!("127.0.0.1:{port}"))
                .replace("[::]:8080", &format!("127.0.0.1:{admin_port}"))
        }));
        for variable in list(&container["env"]) {
            let value = variable["value"].as_str().unwrap_or("loopguard-pod");
            let value = value.replace("[$(POD_IP)]:8443", &format!("[127.0.0.1]:{port}"));
            command.env(text(&variable["name"]), value);
        }
        let account =
            self.cluster.plain_account("loopguard", text(&spec["serviceAccountName"])).await;
        let process = Process::spawn(
            command.env("LOOPGUARD_KUBECONFIG", account.kubeconfig),
            &root.join("log"),
        );
        let admin = Http::new(&format!("http://127.0.0.1:{admin_port}"), self.cluster.authority());
        for probe in ["livenessProbe", "readinessProbe"] {
            until(probe, async || admin.is_ok(text(&container[probe]["httpGet"]["path"])).await)
                .await;
        }
        self.endpoint.store(port, Relaxed);
        Pod { process, admin, hooks_url: format!("https://127.0.0.1:{port}"), _root: root }
    }

    fn files(&self, volume: &Value) -> Vec<(String, String)> {
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let flags = ["--namespace=loopguard", "--ignore-not-found", "--output=json"];
            let stored = self.cluster.kubectl(&[&["get", "configmap", name], &flags[..]].concat());
            assert!(!stored.is_empty() || volume["configMap"]["optional"] == true);
            let stored: Value = serde_json::from_str(&stored).unwrap_or_default();
            return (stored["data"].as_object().into_iter().flatten())
                .map(|(name, content)| (name.clone(), text(content).into()))
                .collect();
        }
        let certificate = &find(&self.documents, "Certificate", "loopguard")["spec"];
        assert_eq!(certificate["secretName"], volume["secret"]["secretName"]);
        let names: Vec<_> = list(&certificate["dnsNames"]).map(text).chain(["127.0.0.1"]).collect();
        let pair = self.pair.get_or_init(|| self.cluster.authority().issue_for(&names));
        vec![("tls.crt".into(), pair.cert.clone()), ("tls.key".into(), pair.key.clone())]
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
