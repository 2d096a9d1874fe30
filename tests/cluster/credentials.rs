//! Client certificates and credential plugins, as kubectl takes them.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use jiff::Timestamp;

use crate::stage::*;

/// A cluster that trusts `ca.crt`, and logs what the users `first` and `second` ask for. Each has
/// an X.509 v1 certificate.
async fn start() -> (Cluster, Scratch) {
    let files = Scratch::default();
    let openssl = |args: &str| {
        let mut command = Command::new("openssl");
        command.current_dir(files.path()).args(args.split(' '));
        command
    };
    let key = "-newkey rsa:2048 -nodes -keyout";
    stdout(&mut openssl(&format!("req -x509 {key} ca.key -subj /CN=ca -out ca.crt")));
    for user in ["first", "second"] {
        let request = format!("req {key} {user}.key -subj /CN={user}/O=system:masters");
        let signed = format!("-CA ca.crt -CAkey ca.key -set_serial 1 -out {user}.crt");
        // From OpenSSL 3.2 on, it takes a flag to get v1.
        let with_flag = openssl(&format!("{request} -x509v1 -config /dev/null {signed}")).output();
        if !with_flag.unwrap().status.success() {
            stdout(&mut openssl(&format!("{request} -out {user}.csr")));
            stdout(&mut openssl(&format!("x509 -req -in {user}.csr {signed}")));
        }
        assert_has(&stdout(&mut openssl(&format!("x509 -text -in {user}.crt"))), &["Version: 1"]);
    }
    let ca = format!("--client-ca-file={}", files.join("ca.crt").display());
    let options = Options::audited("{level: Metadata, users: [first, second]}").flag(&ca);
    (Cluster::start_with(options).await, files)
}

/// The exit status of a watch as `user`, and all that it prints.
async fn watch(cluster: &Cluster, user: Value, time: &str) -> (Option<i32>, String) {
    let mut config: Value =
        serde_json::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"] = user;
    let file = cluster.scratch().write("user", config.to_string());
    let args = ["watch", "cm", "--for", time, "--kubeconfig", file.to_str().unwrap()];
    let output = run(cluster, &args).await;
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn a_v1_certificate_works_and_a_plugin_runs_once_for_each_credential() {
    let (cluster, files) = start().await;
    let pair =
        |key| json!({"client-certificate": files.join("first.crt"), "client-key": files.join(key)});
    let (status, text) = watch(&cluster, pair("first.key"), "1s").await;
    assert_eq!(status, Some(0), "{text}");
    let (_, text) = watch(&cluster, pair("second.key"), "1s").await;
    assert_has(&text, &["client key is not that of its certificate"]);

    let list = std::env::join_paths([&files.join("none"), cluster.kubeconfig()]).unwrap();
    let mut skips_a_missing_file = cluster.command(BINARY);
    stdout(skips_a_missing_file.env("KUBECONFIG", list).args(["watch", "cm", "--for=1s"]));

    // The plugin prints the file that has the number of its run.
    let script = "#!/bin/sh\ncd \"$DIR\"; echo >> runs; exec cat \"answer-$(grep -c '' runs)\"";
    let program = files.write("plugin", script);
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let plugin = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": program,
        "args": ["planted"],
        "env": [{"name": "DIR", "value": files.path()}],
    }});
    let runs = || fs::read_to_string(files.join("runs")).unwrap().len();
    let answer = |run: usize, status: Value| {
        files.write(&format!("answer-{run}"), json!({"status": status}).to_string());
    };
    let certificate = |user: &str, seconds: u64| {
        let read = |ending| fs::read_to_string(files.join(&format!("{user}.{ending}"))).unwrap();
        json!({
            "clientCertificateData": read("crt"),
            "clientKeyData": read("key"),
            "expirationTimestamp": Timestamp::now() + Duration::from_secs(seconds),
        })
    };

    let (status, text) = watch(&cluster, plugin.clone(), "1s").await;
    assert_has(&text, &[&format!("plugin `{}`: it failed", program.display()), "answer-1"]);
    assert_eq!((status, runs(), text.contains("planted")), (Some(1), 1, false), "{text}");

    answer(2, json!({"token": cluster.admin().token}));
    let (status, text) = watch(&cluster, plugin.clone(), "1s").await;
    assert_eq!((status, runs()), (Some(0), 2), "{text}");

    answer(3, certificate("first", 5));
    answer(4, certificate("second", 3600));
    let (_, text) = watch(&cluster, plugin, "20s").await;
    assert!(text.starts_with("No loop") && runs() == 4, "{} runs: {text}", runs());
    assert_has(&cluster.audit_text(), &[r#""username":"second""#]);

    let missing = json!({"exec": {"command": files.join("none"), "installHint": "Ask\nus."}});
    assert_has(&watch(&cluster, missing, "1s").await.1, &["none`: it is not installed. Ask us."]);
}
