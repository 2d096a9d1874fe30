//! The admin port: probes, metrics, and the leader's view of loops and writers. A standby fetches
//! those views from the leader.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::task::spawn_blocking;

use super::{
    link::{HELLO, NOT_THE_LEADER, STANDBY, SUMMARY},
    metrics,
    shared::Shared,
    state::Route,
};
use crate::{guard::Guard, time::Time};

type App = State<Arc<Shared>>;
type Render = fn(&Guard, Time) -> Response;

/// The pages that show the guard's tables.
const VIEWS: [(&str, Render); 2] = [
    ("/loops", |guard, now| Json(guard.loops(now)).into_response()),
    ("/top", |guard, now| Json(guard.top(now)).into_response()),
];

pub fn routes(shared: &Arc<Shared>) -> Router {
    let elsewhere =
        (StatusCode::NOT_FOUND, "this port serves /livez, /readyz, /metrics, /loops and /top\n");
    let views = VIEWS.into_iter().fold(Router::new(), |routes, (path, render)| {
        routes.route(path, get(move |State(shared): App| view_of_the_leader(shared, path, render)))
    });
    views
        .route_layer(middleware::from_fn(loopback_only))
        .route("/metrics", get(|State(shared): App| view(shared, scrape)))
        .route("/livez", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .fallback(elsewhere)
        .with_state(Arc::clone(shared))
}

/// What the leader serves its standbys, besides the hooks.
pub fn routes_for_standbys(shared: &Arc<Shared>) -> Router {
    let mut routes = Router::new().route(HELLO, get(hello));
    for (path, render) in VIEWS {
        let page = move |shared: &Shared| match shared.replica.leading() {
            Some(active) => render(&active.guard, active.clock.now()),
            None => NOT_THE_LEADER.into_response(),
        };
        routes = routes.route(path, get(move |State(shared)| view(shared, page)));
    }
    routes.with_state(Arc::clone(shared))
}

async fn hello(State(shared): App, headers: HeaderMap) -> StatusCode {
    if shared.replica.leading().is_none() {
        return NOT_THE_LEADER;
    }
    let text = |name| headers.get(name)?.to_str().ok();
    if let Some(name) = text(STANDBY) {
        shared.replica.on_hello(name, text(SUMMARY));
    }
    StatusCode::OK
}

async fn ready(State(shared): App) -> (StatusCode, &'static str) {
    if shared.is_stopping() {
        (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
    } else if shared.is_starting() {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

fn scrape(shared: &Shared) -> Response {
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::encode(shared)).into_response()
}

async fn view_of_the_leader(shared: Arc<Shared>, path: &'static str, render: Render) -> Response {
    let page = match shared.replica.route() {
        Route::Judge(active) => {
            return view(shared, move |_| render(&active.guard, active.clock.now())).await;
        }
        Route::PassOn(link) => link.page(path).await.map_err(|_| "the leader did not answer"),
        Route::Allow(reason) => Err(reason.cause()),
    };
    page.unwrap_or_else(|cause| {
        let text = format!("this replica is a standby, and {cause}: run `loopguard doctor`\n");
        (StatusCode::SERVICE_UNAVAILABLE, text).into_response()
    })
}

/// Walks the guard's tables on another thread, and for one caller at a time, so that reviews and
/// probes do not wait behind a busy scraper.
async fn view(
    shared: Arc<Shared>,
    render: impl FnOnce(&Shared) -> Response + Send + 'static,
) -> Response {
    let turn = Arc::clone(&shared.viewing).lock_owned().await;
    let rendering = spawn_blocking(move || {
        let _turn = turn;
        shared.contain(|| render(&shared))
    });
    let fault = || (StatusCode::INTERNAL_SERVER_ERROR, "internal fault\n").into_response();
    rendering.await.ok().flatten().unwrap_or_else(fault)
}

/// Goes by the socket's address. A forwarding header is only the caller's word.
async fn loopback_only(
    Extension(peer): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    if peer.ip().to_canonical().is_loopback() {
        return next.run(request).await;
    }
    let why = "this page names Secrets and their keys, so it answers on loopback only: \
               use kubectl port-forward\n";
    (StatusCode::FORBIDDEN, why).into_response()
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use hyper::service::Service;
    use hyper_util::service::TowerToHyperService;

    use super::*;

    #[tokio::test]
    async fn pages_that_name_secrets_answer_loopback_peers_only() {
        let routes = TowerToHyperService::new(routes(&Shared::for_test()));
        for (peer, private) in [
            ("127.0.0.1:1", 200),
            ("[::1]:1", 200),
            ("[::ffff:127.0.0.1]:1", 200),
            ("192.0.2.1:1", 403),
            ("[::ffff:192.0.2.1]:1", 403),
            ("[2001:db8::1]:1", 403),
        ] {
            let public = ["/livez", "/readyz", "/metrics"].map(|path| (path, 200));
            for (path, status) in [("/loops", private), ("/top", private)].into_iter().chain(public)
            {
                let request = Request::get(path)
                    .header("x-forwarded-for", "127.0.0.1")
                    .extension(peer.parse::<SocketAddr>().unwrap());
                let response = routes.call(request.body(Body::empty()).unwrap()).await.unwrap();
                assert_eq!(response.status(), status, "{path} from {peer}");
            }
        }
    }
}
