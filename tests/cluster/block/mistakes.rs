//! What `block` says of a mistake, and of a cluster that does not tell it everything.

use super::*;

#[tokio::test]
async fn each_mistake_is_named_with_the_nearest_match_and_prints_no_manifest() {
    let (cluster, sync, _) = &shop().await;
    sync.create("shop", "bundle", &Edit::set("data.ca.crt", PLANTED)).await;
    sync.create("shop", "lock", &Edit::set(LEADER, "a")).await;
    let literal = format!("--from-literal=tls.key={PLANTED}");
    cluster.kubectl(&["-nshop", "create", "secret", "generic", "tls", &literal]);
    cluster.account("system", "sync").await;
    let good = "cm/bundle -n shop --writer shop:sync --field data.ca.crt";
    for (right, wrong, said) in [
        ("cm/", "confgmap/", "no resource `confgmap` to block; the nearest is configmaps"),
        ("cm/", "tokenreviews/", "no resource `tokenreviews` to block"),
        ("bundle", "bundel", "no configmaps/bundel in namespace shop; the nearest is bundle"),
        ("bundle -n shop", "none -A", "there is no configmaps/none"),
        ("-n shop", "-n shpo", "no namespace shpo; the nearest is shop"),
        ("shop:sync", "shop:snyc", "no service account shop:snyc; the nearest is shop:sync"),
        ("shop:sync", "sohp:sync", "the nearest is shop:sync"),
        ("shop:sync", "other", "no service account other; the nearest is shop:other"),
        ("shop:sync", "system:sync", "the nearest is system:serviceaccount:system:sync"),
        ("shop:sync", "system:serviceacount:shop:sync", "the nearest is shop:sync"),
        (
            "shop:sync",
            "system:kube-controller-manger",
            "the nearest is system:kube-controller-manager",
        ),
        ("data.ca.crt", "data.ca.cert", "has a field data.ca.cert; the nearest is data.ca.crt"),
        ("cm/bundle", "secret/tls", "has a field data.ca.crt; the nearest is data.tls.key"),
        ("cm/bundle", "secrets --all", "has a field data.ca.crt"),
        ("cm/bundle", "cm", "or say --all"),
        ("cm/bundle", "cm/bundle --all", "--all takes resources only"),
        ("cm/bundle", "cm/lock", "configmaps/lock is a lock"),
        ("cm/bundle", "lease/any", "a Lease is a lock"),
        ("-n shop", "-n shop --context none", "cannot use the kubeconfig"),
    ] {
        let error = failure(cluster, &words(&good.replacen(right, wrong, 1))).await;
        assert_has(&error, &[said]);
        assert!(error.starts_with("error: ") && !error.contains(PLANTED), "{error}");
    }
    for other in ["system:kube-controller-manager", "system:serviceaccount:shop:sync"] {
        let output = run(cluster, &words(&good.replace("shop:sync", other))).await;
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }

    let come_and_go = Edit::cycle("data.k", &["a", "b"]);
    let comes = async {
        loop {
            sync.edit("shop", "bundle", &come_and_go).await.unwrap();
            cluster.kubectl(&["-nshop", "patch", "cm/bundle", "-p", r#"{"data":{"k":null}}"#]);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let args = good.replace("ca.crt", "k");
    let args = words(&args);
    tokio::select! {
        manifests = loopguard(cluster, &args) => assert_has(&manifests, &["may not change data.k"]),
        () = comes => unreachable!(),
    }

    let nobody = cluster.plain_account("shop", "nobody").await;
    let unreachable = cluster.through(&nobody, free_port()).kubeconfig;
    let name = |manifests: &str| {
        manifests.lines().find(|line| line.contains("policyName")).unwrap().to_owned()
    };
    let checked = name(&loopguard(cluster, &words(good)).await);
    for (kubeconfig, warning) in [
        (nobody.kubeconfig, "could not check the objects and their fields"),
        (unreachable, "no name was checked: cannot reach"),
        (cluster.scratch().join("none"), "no name was checked"),
    ] {
        let mut command = cluster.command(BINARY);
        command.env("KUBECONFIG", kubeconfig).env_remove("KUBERNETES_SERVICE_HOST");
        let output = command.args(words(good)).output().unwrap();
        assert_has(&String::from_utf8_lossy(&output.stderr), &[warning]);
        assert_eq!(name(&String::from_utf8_lossy(&output.stdout)), checked);
    }
}

#[tokio::test]
async fn a_cluster_without_admission_policies_is_named() {
    let cluster = Cluster::start_with(Options::default().oldest()).await;
    let error = failure(&cluster, &words("cm/a --writer a:b --field data.k")).await;
    assert_has(&error, &["needs Kubernetes 1.30", "runs v1.23", "install the guard"]);
}
