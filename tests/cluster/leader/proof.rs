//! Only a holder of the serving key is sent reviews.

use std::process::Command;

use super::*;

async fn install(replica: &Replica, pair: &KeyPair) {
    let reloads = async || replica.metric("loopguard_reloads_total", &["certificate", "ok"]).await;
    let before = reloads().await;
    replica.swap_certificate(pair);
    until("the reload", async || reloads().await > before).await;
}

#[tokio::test]
async fn a_server_that_the_lease_is_pointed_at_gets_no_review_without_the_key() {
    let held = Held::start().await;
    let (cluster, standby) = (&held.stage.cluster, &held.stage.guard);
    // It speaks our protocol, and has a certificate for our names from our CA.
    let pair = cluster.authority().issue();
    let stranger = Serve::new(BINARY, "enforce").start_with(cluster.authority(), &pair).await;
    let identity = format!("some \"one\"\n@{}", stranger.url.trim_start_matches("https://"));

    let identity = std::cell::RefCell::new(identity);
    let rewrite = async {
        loop {
            let now = format!("{:.6}", k8s_openapi::jiff::Timestamp::now());
            let spec = json!({"holderIdentity": identity, "renewTime": now, "leaseDurationSeconds": 86_400});
            cluster.admin().patch(LEASE, json!({"spec": spec})).await;
            pause(1).await;
        }
    };
    let check = async {
        for replica in [&held.leader, standby] {
            lacks_a_leader(replica, "unproven").await;
        }
        let stored = held.sides[0].counts().stored;
        until("writes to pass", async || held.sides[0].counts().stored > stored + 5).await;
        let parts = ["has not proved that it has the serving key", "some__one__@127.0.0.1"];
        assert_has(&failure(cluster, &["doctor"]).await, &parts);
        assert_has(&loopguard(cluster, &["status"]).await, &parts);
        identity.replace("nowhere".into());
        lacks_a_leader(standby, "unadvertised").await;
    };
    tokio::select! {
        () = rewrite => {}
        () = check => {}
    }
    // Once nobody renews it, the Lease comes back, whatever duration it states.
    held.refuses_again().await;
    assert_eq!(stranger.metric("loopguard_reviews_total", &[]).await, 0.0);
    assert!(stranger.metric("loopguard_dropped_connections_total", &["handshake"]).await > 0.0);
}

/// RSA in PKCS#1, self-signed, for another name, and for servers only.
fn home_made() -> KeyPair {
    let scratch = Scratch::default();
    for args in [
        "genrsa -traditional -out key 2048",
        "req -x509 -key key -out cert -subj /CN=elsewhere -addext extendedKeyUsage=serverAuth",
    ] {
        stdout(Command::new("openssl").current_dir(scratch.path()).args(args.split(' ')));
    }
    let [cert, key] = ["cert", "key"].map(|it| std::fs::read_to_string(scratch.join(it)).unwrap());
    KeyPair { cert, key }
}

#[tokio::test]
async fn replicas_find_each_other_whichever_hears_of_a_renewal_first_and_with_a_client_ca() {
    let ((cluster, serve), port) = (reporting().await, free_port());
    let clients = cluster.scratch().write("clients.crt", Authority::new("clients").pem());
    let (serve, network) =
        (serve.arg(&format!("--client-ca={}", clients.display())), Relay::to(port));
    let leader =
        serve.clone().on_port(port).arg(&format!("--advertise=localhost:{}", network.port));
    let leader = leader.start_several(&cluster, 1).await.remove(0);
    let mut standby = serve.start(&cluster).await;
    let links_anew = async |standby: &Replica| {
        network.stall(true);
        lacks_a_leader(standby, "unreachable").await;
        network.stall(false);
        standby.has_a_leader().await;
        assert!(!standby.decides().await && standby.loops().await.is_empty());
    };

    let (second, third) = (cluster.authority().issue(), home_made());
    install(&leader, &second).await;
    links_anew(&standby).await;
    install(&standby, &second).await;
    install(&standby, &third).await;
    links_anew(&standby).await;

    // A new pod has never had the old key, so it must wait for the leader's kubelet.
    standby.restart().await;
    lacks_a_leader(&standby, "unproven").await;
    install(&leader, &third).await;
    standby.has_a_leader().await;
    assert!(leader.decides().await);
}
