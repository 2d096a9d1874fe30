//! Whether the CRD is being deleted, found out with no right to read it.
//!
//! The API server marks a CRD as terminating before it deletes the first row, and from then on
//! creates none. So a dry-run create tells.

use std::time::Duration;

use axum::http::StatusCode;
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};

use super::{
    resource::{PAUSED, Spec, WriteLoop},
    rows::Fate,
};
use crate::time::SECOND;

/// The time between two looks. The first catches a CRD that is installed again at once, and the
/// second an API server that had not yet heard of the mark.
const SECOND_LOOK: Duration = SECOND;

/// Why rows have just vanished. `None` if the API server does not say.
pub async fn fate(client: &Client) -> Option<Fate> {
    if look(client).await? == Fate::Lost {
        return Some(Fate::Lost);
    }
    tokio::time::sleep(SECOND_LOOK).await;
    look(client).await
}

/// Whether a list or a create has failed because there is no such kind.
pub fn is_missing(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == StatusCode::NOT_FOUND)
}

/// Older API servers answer 405. Newer ones answer 403, which only its text tells from RBAC's.
fn is_terminating(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == StatusCode::METHOD_NOT_ALLOWED
        || (status.is_forbidden() && status.message.contains("definition is terminating")))
}

async fn look(client: &Client) -> Option<Fate> {
    let rows = Api::<WriteLoop>::all(client.clone());
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    match rows.create(&dry_run, &WriteLoop::new(PAUSED, Spec::default())).await {
        Ok(_) => Some(Fate::Withdrawn),
        Err(error) if is_missing(&error) || is_terminating(&error) => Some(Fate::Lost),
        // `resume` must work also while the guard may not create rows. A list is the next best.
        Err(_) => match rows.list_metadata(&ListParams::default().limit(1)).await {
            Ok(_) => Some(Fate::Withdrawn),
            Err(error) => is_missing(&error).then_some(Fate::Lost),
        },
    }
}
