//! The walk-through of the manual, with every sample of output that it and the README show.

use crate::stage::*;

const PAGE: &str = "docs/operate.md";

#[tokio::test]
async fn the_walk_through_leads_from_audit_to_a_named_keeper() {
    let cluster = Cluster::start().await;

    let sync = cluster.account("shop", "sync").await;
    let injector = cluster.account("certs", "injector").await;
    sync.create("shop", "ca", &Edit::nothing()).await;

    let guard = guard_of(&cluster, "enforce", "mode: audit").await;
    let sides = [(&sync, "old"), (&injector, "new")].map(|(account, value)| {
        account.control("shop", "ca", Wakes::After(40), Edit::set("data.ca.crt", value))
    });
    let shows = async |marker, args: &[&str]| {
        let output = loopguard(&cluster, args).await;
        assert_documented(PAGE, marker, &output);
        output
    };

    only_write_loop(&cluster, "would-refuse").await;
    let status = shows("would-refuse", &["status"]).await;
    assert_documented("README.md", "would-refuse", &status);
    shows("$ loopguard explain", &["explain", "fight-ca-crt"]).await;
    shows("$ loopguard report", &["report", "--since=5s", "-otext"]).await;

    guard.swap_policy("rules: [{match: {namespace: shop}, mode: enforce}]");
    let error = eventually("a rejection", async || sides[0].counts().last_refusal).await;
    for page in [PAGE, "README.md"] {
        assert_documented(page, "denied the request", &error.message);
    }
    only_write_loop(&cluster, "refusing").await;

    shows("$ loopguard keep", &["keep", "fight-ca-crt", "certs:injector"]).await;
    until("a rejection for the keeper", async || {
        loopguard(&cluster, &["status"]).await.contains("the keeper is")
    })
    .await;
    shows("the keeper is", &["status"]).await;
}
