use axum::body::Body;
use http_body_util::BodyExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};

use super::*;

#[tokio::test]
async fn a_panic_allows_the_write_and_is_counted() {
    let shared = Shared::for_test();
    let routes = TowerToHyperService::new(routes(&shared, |_, _, _, _, _| panic!("a bug"), 1));
    // A large review is judged on another thread.
    for (faults, padding) in [(1, 0), (2, body::LARGE)] {
        let review = json!({"request": {"uid": "u", "object": " ".repeat(padding)}});
        let request = Request::post("/validate").body(Body::from(review.to_string()));
        let response = routes.call(request.unwrap()).await.unwrap();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        let answer: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(answer["response"], json!({"uid": "u", "allowed": true}));
        assert_eq!(shared.metrics.faults.get(), faults);
    }
}

#[tokio::test]
async fn a_large_review_that_cannot_have_a_turn_is_shed_and_a_small_one_goes_by() {
    let routes = TowerToHyperService::new(routes(&Shared::for_test(), admission::answer, 0));
    for (padding, status) in [(body::LARGE, 503), (0, 200)] {
        let pod = json!({"resource": {"resource": "pods"}, "operation": "CONNECT", "uid": "u"});
        let review = format!("{}{}", json!({"request": pod}), " ".repeat(padding));
        let response = routes.call(Request::post("/validate").body(Body::from(review)).unwrap());
        assert_eq!(response.await.unwrap().status(), status);
    }
}
