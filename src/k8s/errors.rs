//! Why a call or a watch has failed, in words.

use std::time::Duration;

use axum::http::StatusCode;
use kube::{core::Status, runtime::watcher};
use loopguard_core::text::printable;

/// The cause of a command's failed call, with what to do instead where there is a usual answer.
pub fn explain(error: &kube::Error) -> String {
    let instead = match error {
        kube::Error::Api(status) if lacks_the_definition(status) => {
            ". With nothing installed, `loopguard watch` finds loops with only your kubeconfig"
        }
        kube::Error::Api(status) if status.is_forbidden() && is_about_write_loops(status) => {
            ". The ClusterRoles loopguard-viewer and loopguard-operator grant this. Without \
             them, `loopguard status -n NAMESPACE` shows the loops of your own namespace"
        }
        _ => "",
    };
    cause(error) + instead
}

fn kind(status: &Status) -> &str {
    status.details.as_ref().map_or("", |details| &details.kind)
}

fn is_about_write_loops(status: &Status) -> bool {
    kind(status) == "writeloops"
}

/// The API server names no kind when it knows no such resource.
fn lacks_the_definition(status: &Status) -> bool {
    status.code == 404 && kind(status).is_empty()
}

/// The cause of a failed call, for the log.
pub fn cause(error: &kube::Error) -> String {
    let text = match error {
        kube::Error::Api(status) if lacks_the_definition(status) => {
            "the cluster has no writeloops.loopguard.dev: install loopguard, or apply \
             manifests/base/crd.yaml"
                .into()
        }
        kube::Error::Api(status) => status.message.clone(),
        other => {
            let causes = std::iter::successors(Some(other as &dyn std::error::Error), |error| {
                error.source()
            });
            match causes.last().unwrap_or(other).to_string() {
                alert if alert.ends_with("alert: DecryptError") => {
                    "the kubeconfig's client key is not that of its certificate".into()
                }
                cause => format!("cannot reach the API server: {cause}"),
            }
        }
    };
    printable(&text).into_owned()
}

/// The longest wait before the next list. A pause set during an outage must arrive within seconds
/// of its end, and kube's backoff alone grows to half a minute.
pub const WATCH_RETRY: Duration = Duration::from_secs(2);

/// A dead connection is noticed only when the watch should have ended.
pub const WATCH_SECONDS: u32 = 60;

/// The failed call behind a watcher's error.
fn failed_call(error: &watcher::Error) -> Option<&kube::Error> {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => Some(error),
        _ => None,
    }
}

/// `None` for the routine end of a watch that has fallen behind.
pub fn watch_failure(error: &watcher::Error) -> Option<String> {
    match error {
        watcher::Error::WatchError(status) if status.code == StatusCode::GONE => None,
        _ => Some(failed_call(error).map_or_else(|| error.to_string(), cause)),
    }
}
