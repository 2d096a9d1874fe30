//! The admin port: probes, metrics, and the leader's view of loops and writers. A standby fetches
//! those views from the leader. No metric's label holds an object's name, and every label has a
//! limit.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::AtomicU64},
};

use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware,
    middleware::Next,
    response::{IntoResponse, Response},
    routing::get,
};
use itertools::Itertools;
use loopguard_core::{
    change::service_account,
    finding::{Action, Loop, Shape},
    guard::Guard,
    text::{account, printable},
    time::Time,
};
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        info::Info,
    },
    registry::Registry,
};
use tokio::task::spawn_blocking;

use super::{
    lease::NoLeader,
    link::{HELLO, NOT_THE_LEADER, STANDBY, SUMMARY},
    shared::Shared,
    state::{ActiveGuard, Route},
};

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
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], encode(shared)).into_response()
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

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// How many pairs of a loop and a namespace have series.
const MAX_PLACES: usize = 500;

pub fn encode(shared: &Shared) -> String {
    let mut page = Registry::with_prefix("loopguard");
    register_replica(&mut page, shared);
    if let Some(active) = shared.replica.active() {
        register_guard(&mut page, &active, shared.names_objects);
    }
    let mut encoded = String::new();
    text::encode_registry(&mut encoded, &shared.counters.registry)
        .and_then(|()| text::encode(&mut encoded, &page))
        .expect("a String takes any write");
    encoded
}

/// What only a replica that judges has.
fn register_guard(page: &mut Registry, active: &ActiveGuard, names_objects: bool) {
    let now = active.clock.now();
    let loops = active.guard.loops(now).loops;
    let by_shape = Family::<[(&str, String); 1], Gauge>::default();
    for shape in Shape::ALL {
        let count = loops.iter().filter(|found| found.shape == shape && !found.suspected).count();
        by_shape.get_or_create(&[("shape", shape.to_string())]).set(count as i64);
    }
    page.register("active_loops", "Loops that are active", by_shape);
    register_places(page, &loops);
    register_descriptions(page, &loops, names_objects);

    let stats = active.guard.stats(now);
    let writes = Family::<[(&str, String); 1], Counter>::default();
    let undos = Family::<[(&str, String); 1], Counter>::default();
    for writer in &stats.busiest {
        let labels = [("writer", label(&writer.user))];
        writes.get_or_create(&labels).inc_by(writer.writes);
        undos.get_or_create(&labels).inc_by(writer.undos);
    }
    page.register("writer_writes", "Writes of the 20 busiest service accounts", writes);
    page.register("writer_undos", "Undos of the 20 busiest service accounts", undos);

    let help = "Objects pushed out of the table while still inside their window";
    page.register("early_evictions", help, ConstCounter::new(stats.early_evictions));
    page.register("table_objects", "Objects with a history", gauge(stats.objects));
    page.register("table_capacity", "Objects that the table can hold", gauge(stats.capacity));
    let is_paused = active.guard.is_paused();
    page.register("paused", "1 while an operator has paused the guard", gauge(is_paused));
    if let Some(is_up) = active.follows_labels() {
        let help = "1 while the labels of namespaces can be read";
        page.register("namespace_labels_up", help, gauge(is_up));
    }

    if let Some(reporter) = &active.reporter {
        let help = "1 while WriteLoops and Events can be written";
        page.register("reporting_up", help, gauge(reporter.is_up()));
        let help = "WriteLoops with a value that this release cannot read";
        page.register("unreadable_rows", help, gauge(reporter.unreadable_write_loops()));
    }
    let dropped_reports = active.reporter.as_ref().map_or(stats.unfollowed, |it| it.dropped());
    let help = "Loops that got no WriteLoop, and Events that were not sent";
    page.register("dropped_reports", help, ConstCounter::new(dropped_reports));
}

fn gauge(value: impl TryInto<i64>) -> ConstGauge {
    ConstGauge::new(value.try_into().unwrap_or(i64::MAX))
}

fn register_replica(page: &mut Registry, shared: &Shared) {
    let Shared { replica, connections, tls, dropped_lines, .. } = shared;
    page.register("decider", "1 on the leader", gauge(replica.leading().is_some()));
    let no_leader = Family::<[(&str, String); 1], Gauge>::default();
    for reason in NoLeader::ALL {
        let applies = replica.no_leader() == Some(reason);
        no_leader.get_or_create(&[("reason", reason.to_string())]).set(applies.into());
    }
    page.register("no_decider", "1 while this replica has no leader, by reason", no_leader);

    page.register("open_connections", "Connections on both ports", gauge(connections.count()));
    let expiry = gauge(tls.read().expiry().millis() / 1000);
    let help = "When the served certificate expires";
    page.register("certificate_expiry_timestamp_seconds", help, expiry);
    let dropped_lines = ConstCounter::new(dropped_lines.dropped_lines() as u64);
    page.register("dropped_log_lines", "Lines lost to a blocked log", dropped_lines);

    let build = [("version", env!("CARGO_PKG_VERSION")), ("mode", replica.mode.name())];
    page.register("build", "The release and its --mode", Info::new(build));
    let digest = [("digest", replica.policy_version().digest)];
    page.register("policy", "A short hash of the policy in force", Info::new(digest));
}

/// One series for each loop, from which an alert can say what the loop is.
fn register_descriptions(page: &mut Registry, loops: &[Loop], names_objects: bool) {
    let descriptions = Family::<[(&str, String); 7], Gauge>::default();
    for found in loops.iter().filter(|found| !found.suspected) {
        // A person's name is not for whoever can reach this port.
        let mut writers = found
            .users()
            .into_iter()
            .map(|user| if service_account(user).is_some() { account(user) } else { "(user)" });
        let object = found.sample_objects.first().filter(|_| names_objects);
        let labels = [
            ("loop", found.name.clone()),
            ("shape", found.shape.to_string()),
            ("writers", writers.join(",")),
            ("resource", found.resource.clone()),
            ("namespaces", found.known_namespaces().join(",")),
            ("object", object.map(|it| it.object().qualified_name()).unwrap_or_default()),
            ("field", found.fields.first().filter(|_| names_objects).cloned().unwrap_or_default()),
        ];
        descriptions.get_or_create(&labels.map(|(key, value)| (key, label(&value)))).set(1);
    }
    page.register("loop_description", "1 for each active loop, with what it is", descriptions);
}

/// One series for each loop and namespace.
fn register_places(page: &mut Registry, loops: &[Loop]) {
    let [active, refusing]: [Family<[(&str, String); 3], Gauge>; 2] = Default::default();
    let [writes, bytes]: [Family<_, Gauge<f64, AtomicU64>>; 2] = Default::default();
    for (found, namespace) in places(loops) {
        let labels = [
            ("loop", label(&found.name)),
            ("namespace", label(namespace)),
            ("shape", found.shape.to_string()),
        ];
        // A loop may be rejected in one namespace and only audited in the next.
        let is_refused = found.action == Action::Refusing
            && found.namespace(namespace).is_none_or(|here| here.refused > 0);
        active.get_or_create(&labels).set(1);
        refusing.get_or_create(&labels).set(is_refused.into());
        writes.get_or_create(&labels).set(found.rates.writes_per_minute / 60.0);
        bytes.get_or_create(&labels).set(found.rates.bytes_per_minute as f64 / 60.0);
    }
    page.register("loop_active", "1 for each loop in each namespace that it lists", active);
    page.register("loop_refusing", "1 where writes of that loop are being refused", refusing);
    page.register("loop_writes_per_second", "That loop's writes, in all namespaces", writes);
    page.register("loop_bytes_per_second", "The size of those writes", bytes);
}

/// Each loop with each of its namespaces. Every loop gets its first before any gets a second, so
/// a few wide ones cannot crowd the others out.
fn places(loops: &[Loop]) -> Vec<(&Loop, &str)> {
    let mut places = Vec::new();
    for found in loops.iter().filter(|found| !found.suspected) {
        let mut namespaces = found.known_namespaces();
        namespaces.extend(namespaces.is_empty().then_some(""));
        places.extend(namespaces.into_iter().enumerate().map(|(at, name)| (at, found, name)));
    }
    places.sort_by_key(|(at, ..)| *at);
    places.into_iter().take(MAX_PLACES).map(|(_, found, name)| (found, name)).collect()
}

/// The encoder does not escape label values.
fn label(text: &str) -> String {
    printable(text).replace(['\\', '"'], "_")
}

#[test]
fn the_series_of_loops_are_bounded_and_leave_no_loop_out() {
    let mut wide = loopguard_core::fixtures::fight(&["x:a", "x:b"]);
    let sample = wide.sample_objects.remove(0);
    let elsewhere =
        |at| loopguard_core::finding::Sample { namespace: format!("n{at}"), ..sample.clone() };
    wide.sample_objects = (0..5).map(elsewhere).collect();
    let loops: Vec<_> = (0..200).map(|at| Loop { name: at.to_string(), ..wide.clone() }).collect();
    let places = places(&loops);
    assert_eq!(places.len(), MAX_PLACES);
    assert!(loops.iter().all(|found| places.iter().any(|(named, _)| named.name == found.name)));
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
