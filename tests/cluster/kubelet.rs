//! Stands in for the kubelet, kube-proxy and cert-manager around a rendered install.

use std::{process::Command, sync::OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{install::HOOKS, render::find, stage::*};

pub struct Kubelet<'a> {
    cluster: &'a Cluster,
    documents: Vec<Value>,
    /// The Service, which gives new connections to the latest pod.
    service: Relay,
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
        let service = Relay::balancing(Vec::new());
        let ca = BASE64_STANDARD.encode(cluster.authority().pem());
        for hook in cluster.kubectl(&["get", HOOKS, "--output=name"]).lines() {
            cluster.json_patch(hook, "add", "/webhooks/0/clientConfig/caBundle", &*ca);
            cluster.json_patch(hook, "add", "/webhooks/0/clientConfig/service/port", service.port);
        }
        let loopback = r#"-p={"spec": {"type": "ExternalName", "externalName": "localhost"}}"#;
        cluster.kubectl(&["-nloopguard", "patch", "service/loopguard", loopback]);

        Self { cluster, documents, service, pair: OnceLock::new() }
    }

    /// Runs the Deployment's container, with only its addresses and its root directory moved.
    pub async fn start_pod(&self) -> Pod {
        let spec = &find(&self.documents, "Deployment", "loopguard")["spec"]["template"]["spec"];
        let (container, root) = (&spec["containers"][0], Scratch::default());
        for (mount, volume) in list(&container["volumeMounts"]).iter().zip(list(&spec["volumes"])) {
            assert_eq!(mount["name"], volume["name"]);
            let files = self.files(volume);
            let files: Vec<_> =
                files.iter().map(|(name, content)| (name.as_str(), content.as_str())).collect();
            root.mount(&text(&mount["mountPath"])[1..], &files);
        }
        let (port, admin_port) = (free_port(), free_port());
        let mut command = Command::new(BINARY);
        command.env_clear().args(list(&container["args"]).iter().map(|arg| {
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
        self.service.retarget(port);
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
        let names: Vec<_> =
            list(&certificate["dnsNames"]).iter().map(text).chain(["127.0.0.1"]).collect();
        let pair = self.pair.get_or_init(|| self.cluster.authority().issue_for(&names));
        vec![("tls.crt".into(), pair.cert.clone()), ("tls.key".into(), pair.key.clone())]
    }
}
