//! The real image and installs under a real kubelet, reached through the Service and kube-proxy.
//! `make node-test` runs this.

mod audit;
mod operations;
mod site;
mod upgrade;

use std::path::Path;

use self::site::{Site, say};
use crate::{
    install::stops_a_fight,
    release::{Release, VERSION, given},
    render::define_other_kinds,
    stage::*,
};

/// The image that the release files are made for.
const PUBLISHED: &str = "localhost/published/guard:7";

/// One test, since a process can have only one node.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and containerd"]
async fn every_install_works_on_a_real_node() {
    let binary = given("NODE_BINARY");
    let node = Node::start().await;
    say("the node is ready");
    for name in [&format!("loopguard:{VERSION}"), PUBLISHED] {
        node.load_image(name, Path::new(ROOT), &binary);
    }
    node.load_image(upgrade::IMAGE, &given("RELEASED_SOURCE"), &given("RELEASED_BINARY"));
    define_other_kinds(&node.cluster);
    let site = Site::new(node);
    let release = Release::new(&binary, PUBLISHED);

    the_kustomization(&site).await;
    upgrade::with_helm(&site).await;
    the_packaged_chart(&site, &release).await;
    the_one_file_and_the_plugin(&site, &release).await;
    audit::accuses_nobody_else(&site);
}

async fn the_kustomization(site: &Site) {
    let directory = format!("{ROOT}/manifests/enforce");
    upgrade::with_kustomize(site, &directory).await;
    stops_a_fight(site.cluster()).await;
    say("kustomize: a fight is stopped, and is one WriteLoop");

    operations::top_finds_the_replicas(site).await;
    operations::a_policy_arrives(site).await;
    operations::a_certificate_arrives(site).await;
    operations::pods_go_under_steady_writes(site).await;
    site.uninstall(|| site.kubectl(&["delete", "--ignore-not-found", "-k", &directory])).await;
    say("kustomize: the uninstall leaves nothing");
}

async fn the_packaged_chart(site: &Site, release: &Release) {
    site.prepare_for_helm();
    site.helm("install", &release.chart());
    assert!(site.rolled_out().await.iter().all(|pod| pod.image == PUBLISHED));
    stops_a_fight(site.cluster()).await;
    site.uninstall_chart().await;
    say("the packaged chart installs, stops a fight, and leaves nothing");
}

async fn the_one_file_and_the_plugin(site: &Site, release: &Release) {
    site.kubectl(&["apply", "--warnings-as-errors", "-f", &release.install_yaml()]);
    site.stand_in_for_cert_manager();
    assert!(site.rolled_out().await.iter().all(|pod| pod.image == PUBLISHED));
    let mut kubectl = site.cluster().command(tool("kubectl"));
    kubectl.env("PATH", release.install_plugin()).args(["loopguard", "status"]);
    assert_has(&stdout(&mut kubectl), &["audit mode"]);
    site.uninstall(|| {
        site.kubectl(&["delete", "--ignore-not-found", "-f", &release.install_yaml()])
    })
    .await;
    say("install.yaml installs, the archive's kubectl plugin reads it, and it leaves nothing");
}
