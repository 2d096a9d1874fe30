//! Two installs of Traefik, each of which puts its own address into an Ingress's status.

use super::*;
use crate::watch::Watching;

#[tokio::test]
#[ignore = "needs Traefik"]
async fn two_traefiks_fight_over_a_status_and_watch_and_scan_name_them() {
    let rule = "{level: RequestResponse, resources: [{group: networking.k8s.io}]}";
    let cluster = Cluster::audited(rule).await;
    cluster.namespace("shop").await;
    cluster.kubectl(&["create", "ingress", "web", "-nshop", "--rule=shop.example/=web:80"]);
    let _traefiks = [
        traefik(&cluster, "public", "192.0.2.1").await,
        traefik(&cluster, "internal", "192.0.2.2").await,
    ];
    let watching = Watching::start(&cluster, cluster.admin(), &["ingresses", "--for=20s"]).await;
    watching.ends_with(0, &["status.loadBalancer.ingress", "ingress shop/web"]).await;
    let report = loopguard(&cluster, &["scan", &cluster.audit_log()]).await;
    assert_has(
        &report,
        &["Found 1 loop, from internal:traefik and public:traefik.", "installed in two namespaces"],
    );
}

async fn traefik(cluster: &Cluster, namespace: &str, address: &str) -> Process {
    let account = cluster.account(namespace, "traefik").await;
    let mut command = Command::new(tool("traefik"));
    command.env("KUBECONFIG", &account.kubeconfig).args([
        format!("--entrypoints.web.address=127.0.0.1:{}", free_port()),
        format!("--providers.kubernetesingress.ingressendpoint.ip={address}"),
        "--global.checknewversion=false".into(),
    ]);
    Process::spawn(&mut command, &cluster.scratch().join(&format!("{namespace}.log")))
}
