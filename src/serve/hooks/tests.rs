use axum::body::Body;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::*;

async fn validate(hooks: &Hooks, caller: Caller, review: impl Into<Body>) -> Response {
    hooks.handle(Hook::Validate, caller, Request::new(review.into())).await
}

#[tokio::test]
async fn a_panic_allows_the_write_and_is_counted() {
    let shared = Shared::for_test();
    let hooks = Hooks::new(&shared, |_, _, _, _, _| panic!("a bug"), 1);
    // A large review is judged on another thread.
    for (faults, padding) in [(1, 0), (2, body::LARGE)] {
        let review = json!({"request": {"uid": "u", "object": " ".repeat(padding)}});
        let response = validate(&hooks, Caller::ApiServer, review.to_string()).await;
        let body = response.into_body().collect().await.unwrap().to_bytes();
        let answer: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(answer["response"], json!({"uid": "u", "allowed": true}));
        assert_eq!(shared.counters.faults.get(), faults);
    }
}

#[tokio::test]
async fn a_large_review_that_cannot_have_a_turn_is_shed_and_a_small_one_goes_by() {
    let hooks = Hooks::new(&Shared::for_test(), admission::answer, 0);
    for (padding, status) in [(body::LARGE, 503), (0, 200)] {
        let pod = json!({"resource": {"resource": "pods"}, "operation": "CONNECT", "uid": "u"});
        let review = format!("{}{}", json!({"request": pod}), " ".repeat(padding));
        assert_eq!(validate(&hooks, Caller::ApiServer, review).await.status(), status);
    }
}

#[tokio::test]
async fn with_no_leader_a_write_passes_and_a_standbys_review_is_turned_back() {
    let shared = Shared::for_test();
    shared.replica.deactivate();
    let hooks = Hooks::new(&shared, |_, _, _, _, _| panic!("nothing is judged"), 1);
    for (caller, status) in [(Caller::ApiServer, 200), (Caller::Standby, 421)] {
        let review = testbed::Review::turn(1, 1).body();
        assert_eq!(validate(&hooks, caller, review).await.status(), status);
    }
    assert_eq!(shared.counters.faults.get(), 0);
}
