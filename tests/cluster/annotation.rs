//! Our annotation must start no loop and fail no write.

use crate::stage::*;

fn exact_owner() -> Edit {
    Edit::only("annotations", "at").with(Edit::stamp("annotations.at"))
}

#[tokio::test]
async fn a_client_that_strips_it_stores_nothing() {
    let stage = Stage::new("stripper", "annotate").await;
    let sides = stage.rivals();
    until("the annotation", async || mark(&stage.object().await).is_some()).await;
    drop(sides);
    pause(1).await;
    let before = stage.object().await;
    for _ in 0..4 {
        let after =
            stage.edit(&stage.a, &Edit::strip(&format!("annotations.{ANNOTATION}"))).await.unwrap();
        assert_eq!(after, before);
    }
}

#[tokio::test]
async fn an_owner_that_repairs_annotations_is_not_drawn_into_a_loop_nor_on_a_copy() {
    let stage = Stage::new("exact", "enforce").await;
    let owner =
        stage.control(&stage.a, Wakes::After(1), Edit::set("data.k", "a").and(exact_owner()));
    let sides = [owner, stage.control(&stage.b, Wakes::After(10), Edit::set("data.k", "b"))];
    assert_limited(&sides).await;

    let name = stage.only_loop("refusing").await["name"].take();
    let marked = Edit::set(&format!("annotations.{ANNOTATION}"), text(&name));
    stage.b.create(stage.namespace, "copy", &marked).await;
    let keeper_of_copy = stage.a.control(stage.namespace, "copy", Wakes::After(1), exact_owner());
    until("the repair", async || keeper_of_copy.counts().stored > 0).await;
    pause(2).await;
    assert_eq!(keeper_of_copy.counts().stored, 1);
}

#[tokio::test]
async fn it_is_left_out_where_it_would_not_fit() {
    let stage = Stage::new("full", "enforce").await;
    stage.edit(&stage.a, &Edit::set("annotations.x", &"y".repeat(256 * 1024 - 101))).await.unwrap();
    assert_limited(&stage.rivals()).await;
    assert_eq!(mark(&stage.object().await), None);
}
