//! An API server that is full, and a cluster that has two.

use tokio::{net::TcpListener, task::JoinSet};

use super::{faults::*, *};

#[tokio::test]
async fn a_server_with_many_requests_in_flight_is_asked_for_no_dump_of_them() {
    let rules = "{level: Metadata, nonResourceURLs: ['/debug/*']}";
    let cluster = Cluster::audited(rules).await;
    let sides = fight(&cluster).await;
    // A webhook that never answers keeps each create of a Secret in flight.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "silent"},
        "webhooks": [{
            "name": "silent.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
            "rules": [{
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["secrets"],
            }],
        }],
    });
    cluster.apply(&hook.to_string());
    let mut creates = JoinSet::new();
    for n in 0..250 {
        let admin = cluster.admin().clone();
        let secret = json!({"metadata": {"name": format!("waiting-{n}")}});
        creates.spawn(async move {
            // Their timeouts must not all come at once.
            tokio::time::sleep(Duration::from_millis(n * 40)).await;
            for _ in 0..100 {
                admin.send("POST", &path_in("shop", "secrets"), &secret).await.ok();
            }
        });
    }
    pause(10).await;

    let watching =
        Watching::start(&cluster, cluster.admin(), &["cm", "--for=10m", "--details"]).await;
    let log = || cluster.audit_text();
    until("three tries", async || log().matches("dump_priority_levels").count() >= 6).await;
    some_rounds(&sides).await;
    watching.0.signal(Signal::INT);
    let (_, text) = watching.report().await;
    assert_has(&text, &["too busy to name accounts", "data.k", "the writers' accounts."]);
    assert!(!log().contains("dump_requests"));
}

#[tokio::test]
async fn a_storm_on_either_of_two_api_servers_is_counted_and_named() {
    // Both servers give this as their address.
    let options = Options::default().flag("--external-hostname=api.invalid:443");
    let cluster = Cluster::start_with(options).await;
    let ports = [cluster.port(), free_port()];
    let _second = cluster.another_api_server(ports[1]);
    let balancer = Relay::balancing(ports.into());
    let mut tasks = JoinSet::new();
    for n in 0..20 {
        let blob = Edit::set("data.blob", &"x".repeat(100_000));
        cluster.admin().create("default", &format!("large-{n}"), &blob).await;
    }
    let mut users = Vec::new();
    for (name, port) in ["first", "second"].into_iter().zip(ports) {
        let lister = cluster.account("ops", name).await;
        let file =
            kube::config::Kubeconfig::read_from(cluster.through(&lister, port).kubeconfig).unwrap();
        let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        let client = kube::Client::try_from(config).unwrap();
        let list = async move || {
            let request = axum::http::Request::get("/api/v1/configmaps").body(Vec::new()).unwrap();
            client.request_text(request).await.is_ok()
        };
        until("a list", list.clone()).await;
        tasks.spawn(async move {
            while list().await {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        users.push(lister.username);
    }

    let watcher = cluster.through(cluster.admin(), balancer.port);
    let report =
        Watching::start(&cluster, &watcher, &["cm", "--for=30s", "-ojson"]).await.json().await;
    assert_eq!(report["watch"]["servers"], 2, "{report:#}");
    let readers = list(&report["readers"]);
    assert!(readers[0]["listStorm"] == true, "{report:#}");
    for user in users {
        assert!(readers.iter().any(|reader| reader["user"] == user), "{report:#}");
    }
}
