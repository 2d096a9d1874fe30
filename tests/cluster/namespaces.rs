//! Loops as each namespace and its admin see them, and as the shipped roles do.

use std::process::Output;

use crate::{render::documents, stage::*};

const NAMESPACES: [&str; 5] = ["bank", "mail", "shop", "wiki", "zoo"];

async fn run_as(cluster: &Cluster, who: &Account, args: &[&str]) -> Output {
    run(cluster, &[&[&*who.flag()], args].concat()).await
}

/// What a command prints that must succeed for `who`, in 80 columns unless it is asked for more.
async fn said_to(cluster: &Cluster, who: &Account, args: &[&str]) -> String {
    let output = run_as(cluster, who, args).await;
    assert!(output.status.success(), "{args:?}: {output:?}");
    let said = String::from_utf8(output.stdout).unwrap();
    let fits = said.lines().all(|line| line.chars().count() <= 80);
    assert!(fits || args.iter().any(|arg| arg.starts_with("-o")), "{said}");
    said
}

/// An account with one of the cluster's roles, everywhere or in the namespace `shop`.
async fn person(cluster: &Cluster, binding: &str, role: &str) -> Account {
    let account = cluster.plain_account("shop", role).await;
    let (flag, who) = (format!("--clusterrole={role}"), format!("--serviceaccount=shop:{role}"));
    cluster.kubectl(&["-nshop", "create", binding, role, &flag, &who]);
    account
}

async fn nothing_installed_points_to_watch(cluster: &Cluster) {
    for command in [&["status"][..], &["explain", "x"], &["doctor"]] {
        assert_has(&failure(cluster, command).await, &["`loopguard watch`"]);
    }
}

#[tokio::test]
async fn each_reader_sees_a_loop_as_far_as_their_rights_reach() {
    let cluster = &Cluster::start().await;
    nothing_installed_points_to_watch(cluster).await;
    // The built-in role `admin` gets its rules from this controller.
    let _aggregator =
        cluster.controller_manager(cluster.admin(), &["clusterrole-aggregation-controller"], &[]);
    let guard = guard_of(cluster, "enforce", IMPATIENT).await;
    cluster.apply_shipped("roles.yaml");
    let tenant = person(cluster, "rolebinding", "admin").await;
    let viewer = person(cluster, "clusterrolebinding", "loopguard-viewer").await;
    let operator = person(cluster, "clusterrolebinding", "loopguard-operator").await;
    let writers = cluster.accounts("apps", ["a", "b"]).await;

    until("the role", async || tenant.get("/api/v1/namespaces/shop/events").await.is_ok()).await;

    let watch = |who: &Account, args: &[&str]| {
        let mut command = cluster.command(BINARY);
        command.env("KUBECONFIG", &who.kubeconfig).args(["status", "-w"]).args(args);
        Process::spawn(&mut command, &cluster.scratch().join(&who.username))
    };
    let watches = [watch(&tenant, &["-nshop"]), watch(&viewer, &["-oyaml"])];
    until("the first lists", async || watches.iter().all(|watch| watch.log().contains("loops")))
        .await;
    assert_has(
        &watches[0].log(),
        &["No active loops in shop.", "in enforce mode", "`loopguard watch`"],
    );

    let mut sides = Vec::new();
    for namespace in NAMESPACES {
        cluster.namespace(namespace).await;
        let name = format!("of-{namespace}");
        cluster.admin().create(namespace, &name, &Edit::nothing()).await;
        sides.extend(rivals(writers.each_ref(), namespace, &name, Wakes::Every(250)));
    }
    for namespace in NAMESPACES {
        until(namespace, async || {
            let events = cluster.events(namespace).await;
            events.iter().any(|event| event["reason"] == "WriteLoopRefused")
        })
        .await;
    }
    let name = only_write_loop(cluster, "refusing").await["name"].as_str().unwrap().to_owned();

    // The tenant follows the rejection's advice, and learns nothing of the neighbours.
    let refusal = || sides[4..6].iter().find_map(|side| side.counts().last_refusal);
    let refusal = eventually("a refusal", async || refusal()).await.message;
    let command = refusal.split_once("For details run `loopguard ").unwrap().1.split('`').next();
    let command: Vec<_> = command.unwrap().split(' ').collect();
    let mut said = said_to(cluster, &tenant, &command).await;
    assert_has(&said, &[&name, "configmap shop/of-shop", "data.k", "It is slowed"]);
    assert_has(&said, &[&format!("keep {name} WRITER")]);
    said += &said_to(cluster, &tenant, &["status", "-nshop", "-ojson"]).await;
    said += &Value::from(tenant.items("/api/v1/namespaces/shop/events").await).to_string();
    assert!(["bank", "mail", "wiki", "zoo"].iter().all(|other| !said.contains(other)), "{said}");
    for forbidden in [&["status"][..], &["explain", &name]] {
        let error = run_as(cluster, &tenant, forbidden).await.stderr;
        assert_has(&String::from_utf8(error).unwrap(), &["`loopguard status -n NAMESPACE`"]);
    }
    assert!(!run_as(cluster, &tenant, &["status", "-nbank"]).await.status.success());

    a_viewer_reads_every_form(cluster, &viewer, &name).await;
    for command in [&["keep", &name, "apps:a"][..], &["allow", &name], &["pause"], &["resume"]] {
        said_to(cluster, &operator, command).await;
        let is_allowed = run_as(cluster, &viewer, command).await.status.success();
        assert_eq!(is_allowed, command == ["resume"], "a viewer only finds that nothing is paused");
    }
    until("the watches", async || watches.iter().all(|watch| watch.log().contains("allowed")))
        .await;
    assert_eq!(documents(&watches[1].log()).pop().unwrap()["loops"][0]["name"], name);
    assert_eq!(guard.metric("loopguard_loop_active", &[&format!("loop=\"{name}\"")]).await, 5.0);
}

async fn a_viewer_reads_every_form(cluster: &Cluster, viewer: &Account, name: &str) {
    let status =
        async |args: &[&str]| said_to(cluster, viewer, &[&["status"], args].concat()).await;
    assert_has(&status(&[]).await, &["NAMESPACE", name, "bank,mail,shop,+2", "refused so far"]);
    assert_has(&status(&["-nzoo"]).await, &["zoo,bank", "configmap zoo/of-zoo"]);
    assert_has(&status(&["-napps"]).await, &["No active loops in apps."]);
    let wide = status(&["-owide"]).await;
    assert_has(&wide, &[" REFUSED", "bank,mail,shop,wiki,zoo", "apps:a,apps:b"]);
    assert!(wide.lines().count() == 2 && !wide.contains("WOULD-REFUSE"), "{wide}");
    for format in ["-ojson", "-oyaml"] {
        let listing = documents(&status(&[format]).await).remove(0);
        assert_eq!(listing["loops"][0]["namespaces"][4]["name"], "zoo");
    }
    let said = said_to(cluster, viewer, &["report", "-omarkdown", "--details"]).await;
    assert_has(&said, &[name, "zoo"]);
    let said = said_to(cluster, viewer, &["explain", name, "-otext"]).await;
    assert_has(&said, &["Keep apps:a", "Keep apps:b"]);
}
