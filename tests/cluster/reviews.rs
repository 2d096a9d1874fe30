//! A review is not a stored write: what the API server really sends, and how it is counted.

use std::collections::BTreeSet;

use kube::api::{Patch, PatchParams, PostParams};

use crate::stage::*;

/// Reviews that each hook has answered: mutating, then validating. None may have been turned away.
async fn calls(stage: &Stage) -> [u32; 2] {
    let count = async |labels| stage.guard.metric("loopguard_reviews_total", labels).await as u32;
    assert_eq!(count(&["invalid"]).await + count(&["fault"]).await, 0);
    [count(&["mutate"]).await, count(&["validate"]).await]
}

#[tokio::test]
async fn concurrent_patches_count_once_each() {
    let stage = Stage::new("patches", "enforce").await;
    let client = async |key: &str| {
        for n in 0..25 {
            let patch = json!({"data": {key: format!("v{n}")}});
            stage.a.patch(&path_in("patches", "configmaps/shared"), patch).await;
        }
    };
    futures::future::join_all(["a", "b", "c", "d"].map(client)).await;
    assert!(calls(&stage).await[1] > 100, "admission is retried");
    assert_eq!(stage.counted().await, 100);
    assert!(stage.guard.loops().await.is_empty());
}

#[tokio::test]
async fn one_write_counts_once_and_a_stale_one_not_at_all() {
    let stage = Stage::new("stale", "enforce").await;
    let mut stale = stage.object().await;
    stage.edit(&stage.a, &Edit::set("data.k", "a")).await.unwrap();
    assert_eq!((calls(&stage).await, stage.counted().await), ([1, 1], 1));
    Edit::set("data.k", "b").apply(&mut stale, Moment::now());
    stage.b.api(stage.namespace).replace(NAME, &PostParams::default(), &stale).await.unwrap_err();
    let [mutating, validating] = calls(&stage).await;
    assert!(mutating > 1 && validating == 1);
    assert_eq!(stage.counted().await, 1);
}

#[tokio::test]
async fn an_apply_that_conflicts_is_unseen_and_forced_ones_fight() {
    let stage = Stage::with_policy("applies", "enforce", IMPATIENT).await;
    let apply = async |side: usize, force| {
        let (account, name) = [(&stage.a, "a"), (&stage.b, "b")][side];
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"k": name}});
        let params = PatchParams { force, ..PatchParams::apply(name) };
        account.api::<ConfigMap>(stage.namespace).patch(NAME, &params, &Patch::Apply(object)).await
    };
    apply(0, false).await.unwrap();
    apply(1, false).await.unwrap_err();
    assert_eq!(calls(&stage).await, [1, 1]);
    let mut refused = BTreeSet::new();
    for side in (1..30).map(|turn| turn % 2) {
        next_turn().await;
        refused.extend(apply(side, true).await.err().map(|_| side));
    }
    assert_eq!(refused.len(), 1);
}

#[tokio::test]
async fn unchanged_updates_dry_runs_and_creates_of_a_taken_name_make_no_fight() {
    let stage = Stage::new("nothing", "enforce").await;
    let (api, before) = (stage.b.api::<ConfigMap>(stage.namespace), stage.object().await);
    let taken: ConfigMap = parse(json!({"metadata": {"name": NAME}, "data": {"other": "b"}}));
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    for _ in 0..30 {
        assert_eq!(stage.edit(&stage.a, &Edit::nothing()).await.unwrap(), before);
        api.create(&PostParams::default(), &taken).await.unwrap_err();
        api.replace(NAME, &dry_run, &taken).await.unwrap();
    }
    assert_eq!(calls(&stage).await, [90, 90]);
    assert_eq!(stage.guard.metric("loopguard_verdicts_total", &[]).await, 60.0);
    assert!(stage.guard.loops().await.is_empty());
}

#[tokio::test]
async fn generated_names_and_deleted_collections_are_followed_by_name() {
    let stage = Stage::new("collections", "enforce").await;
    let maps = path_in(stage.namespace, "configmaps");
    for _ in 0..7 {
        stage.a.post(&maps, json!({"metadata": {"generateName": "x-"}})).await;
        stage.a.delete(&maps).await;
        stage.b.create(stage.namespace, NAME, &Edit::nothing()).await;
    }
    calls(&stage).await;
    let found = stage.only_loop("reported").await;
    assert_json(
        &found,
        &json!({"shape": "recreate", "objectCount": 1, "sampleObjects/0/name": NAME}),
    );
}

#[tokio::test]
async fn string_data_is_the_same_field_as_data() {
    let stage = Stage::new("string-data", "audit").await;
    stage.a.post(&path_in(stage.namespace, "secrets"), json!({"metadata": {"name": NAME}})).await;
    let sides =
        [(&stage.a, json!({"stringData": {"k": "a"}})), (&stage.b, json!({"data": {"k": "Yg=="}}))];
    for (account, patch) in sides.iter().cycle().take(10) {
        account.patch(&path_in(stage.namespace, "secrets/shared"), patch.clone()).await;
    }
    let found = stage.only_loop("reported").await;
    assert_json(&found, &json!({"resource": "secrets", "fields": ["data.k"]}));
}

/// Like every call from the API server, these also carry `?timeout=` in their URL.
#[tokio::test]
async fn the_largest_review_is_judged() {
    let stage = Stage::new("largest", "enforce").await;
    for text in ["<", ">"] {
        stage.edit(&stage.a, &Edit::set("data.k", &text.repeat(1_040_000))).await.unwrap();
    }
    assert_eq!((calls(&stage).await, stage.counted().await), ([2, 2], 2));
}

#[tokio::test]
async fn a_client_is_warned_but_not_on_every_write() {
    let stage = Stage::with_policy("warnings", "audit", IMPATIENT).await;
    let mut printed = String::new();
    for (account, value) in [(&stage.a, "k=a"), (&stage.b, "k=b")].into_iter().cycle().take(30) {
        let mut kubectl = stage.cluster.command(tool("kubectl"));
        kubectl.arg(account.flag()).args([
            "-nwarnings",
            "label",
            "--overwrite",
            "configmap",
            NAME,
            value,
        ]);
        printed += &String::from_utf8(kubectl.output().unwrap().stderr).unwrap();
    }
    assert_has(
        &printed,
        &["Warning: enforce would slow this fight", "warnings/shared", "loopguard keep"],
    );
    assert!(printed.lines().count() < 15, "{printed}");
}
