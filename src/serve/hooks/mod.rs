//! The two webhooks: the leader judges a review, and a standby passes it on.
//!
//! Whatever goes wrong here ends in an HTTP error or in "allowed". The API server ignores an
//! HTTP error under `failurePolicy: Ignore`, but it never ignores `allowed: false`.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Bytes,
    extract::Request,
    http::{HeaderValue, StatusCode, Version, header},
    response::{IntoResponse, Response},
};
use loopguard_core::{
    admission::{self, Answer, Hook},
    finding::Outcome,
    guard::Guard,
    time::Time,
};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};
use tracing::warn;

use super::{
    body::{self, Buffer},
    counters::Reviewed,
    link::{self, LeaderLink},
    log::LogThrottle,
    shared::Shared,
    state::{ActiveGuard, Route},
};

/// Half of the shipped webhook timeout. A large review that would wait longer is shed.
const MAX_QUEUE_WAIT: Duration = Duration::from_millis(500);

/// [`admission::answer`], unless a test wants a fault.
type Judge = fn(Hook, &Guard, &[u8], Time, &dyn Fn() -> String) -> Result<Answer, admission::Error>;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Body(#[from] body::Error),
    #[error(transparent)]
    Review(#[from] admission::Error),
    #[error("overloaded: too many large reviews are waiting")]
    Busy,
    #[error("this replica is not the leader")]
    Misdirected,
    #[error("internal fault")]
    Fault,
}

impl Error {
    /// The status of the answer, and the outcome for metrics.
    fn class(&self) -> (StatusCode, Reviewed) {
        use body::Error::{Cut, NoRoom, TimedOut, TooLarge};
        match self {
            Self::Body(Cut) | Self::Review(_) => (StatusCode::BAD_REQUEST, Reviewed::Invalid),
            Self::Body(TooLarge) => (StatusCode::PAYLOAD_TOO_LARGE, Reviewed::TooLarge),
            Self::Body(TimedOut) => (StatusCode::REQUEST_TIMEOUT, Reviewed::Timeout),
            // No Retry-After: the API server would wait and try again while the write hangs.
            Self::Body(NoRoom) | Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, Reviewed::Shed),
            Self::Misdirected => (link::NOT_THE_LEADER, Reviewed::NoLeader),
            Self::Fault => (StatusCode::INTERNAL_SERVER_ERROR, Reviewed::Fault),
        }
    }
}

/// Who sent a review.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    ApiServer,
    Standby,
}

/// What to send back.
struct Reply {
    response: Response,
    outcome: Reviewed,
}

impl Reply {
    fn of(answer: Answer, outcome: Reviewed) -> Self {
        let json = HeaderValue::from_static("application/json");
        Self { response: ([(header::CONTENT_TYPE, json)], answer.body).into_response(), outcome }
    }
}

pub struct Hooks {
    shared: Arc<Shared>,
    large_reviews: Arc<Semaphore>,
    warnings: LogThrottle,
    judge: Judge,
}

impl Hooks {
    /// Both hooks, which together read at most `parallel` large reviews at any time.
    pub fn new(shared: &Arc<Shared>, judge: Judge, parallel: usize) -> Arc<Self> {
        Arc::new(Self {
            shared: Arc::clone(shared),
            large_reviews: Arc::new(Semaphore::new(parallel)),
            warnings: LogThrottle::default(),
            judge,
        })
    }

    /// The hook that `caller` reaches at `path`. A standby has proved who it is with TLS.
    pub fn at(&self, caller: Caller, path: &str) -> Option<Hook> {
        match caller {
            Caller::ApiServer => self.shared.paths.hook_at(path),
            Caller::Standby => Hook::ALL.into_iter().find(|hook| hook.path() == path),
        }
    }

    pub async fn handle(&self, hook: Hook, caller: Caller, request: Request) -> Response {
        let started = Instant::now();
        let is_http1 = request.version() < Version::HTTP_2;
        let standby =
            request.headers().get(link::STANDBY).cloned().filter(|_| caller == Caller::Standby);
        let mut body = request.into_body();
        let result = match self.shared.bodies.read(&mut body).await {
            Ok(review) => self.route(hook, caller, standby, review).await,
            Err(error) => {
                if is_http1 && matches!(error, body::Error::TooLarge | body::Error::NoRoom) {
                    tokio::spawn(body::discard(body));
                }
                Err(error.into())
            }
        };
        let Reply { mut response, outcome } = result.unwrap_or_else(|error| {
            // A standby says for itself that it has lost its leader.
            let is_worth_a_warning = !matches!(error, Error::Misdirected);
            if is_worth_a_warning && self.warnings.allows() {
                warn!(hook = hook.name(), error = error.to_string(), "review not judged");
            }
            let (status, outcome) = error.class();
            Reply { response: (status, format!("{error}\n")).into_response(), outcome }
        });
        if is_http1 && self.shared.is_stopping() {
            // Moves the API server's kept-alive connections to another replica between two
            // reviews. Closing them ourselves could cross a review on the wire.
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        self.shared.counters.reviewed(hook, outcome, started.elapsed());
        response
    }

    async fn route(
        &self,
        hook: Hook,
        caller: Caller,
        standby: Option<HeaderValue>,
        review: Buffer,
    ) -> Result<Reply, Error> {
        let active = match (caller, self.shared.replica.route()) {
            (Caller::ApiServer, Route::Judge(active)) => active,
            (Caller::ApiServer, Route::PassOn(link)) => {
                return self.pass_on(hook, &link, Bytes::from_owner(review)).await;
            }
            (Caller::ApiServer, Route::Allow(_)) => {
                return self.allow(hook, Bytes::from_owner(review)).await;
            }
            (Caller::Standby, Route::Judge(active)) if active.is_leader => active,
            (Caller::Standby, _) => return Err(Error::Misdirected),
        };
        let judge = self.judge;
        self.schedule(review.len(), move |shared| {
            judged(shared, &active, judge, hook, &review, standby.as_ref())
        })
        .await
    }

    async fn pass_on(&self, hook: Hook, link: &LeaderLink, review: Bytes) -> Result<Reply, Error> {
        match link.review(hook, review.clone()).await {
            Ok(response) => Ok(Reply { response, outcome: Reviewed::PassedOn }),
            Err(_) => self.allow(hook, review).await,
        }
    }

    /// Lets a write pass for want of a leader.
    async fn allow(&self, hook: Hook, review: Bytes) -> Result<Reply, Error> {
        self.schedule(review.len(), move |shared| {
            let canary_reply = || shared.replica.canary_reply_without_leader();
            let answer = shared.contain(|| admission::pass(hook, &review, &canary_reply));
            Ok(Reply::of(answer.ok_or(Error::Fault)??, Reviewed::NoLeader))
        })
        .await
    }

    /// Reads a small review on the spot, and a large one on another thread, where it holds up
    /// neither small ones nor probes.
    async fn schedule(
        &self,
        size: usize,
        read: impl FnOnce(&Shared) -> Result<Reply, Error> + Send + 'static,
    ) -> Result<Reply, Error> {
        if size < body::LARGE {
            return read(&self.shared);
        }
        let turn = timeout(MAX_QUEUE_WAIT, Arc::clone(&self.large_reviews).acquire_owned()).await;
        let Ok(Ok(turn)) = turn else { return Err(Error::Busy) };
        let shared = Arc::clone(&self.shared);
        let reading = spawn_blocking(move || {
            let _turn = turn;
            read(&shared)
        });
        reading.await.unwrap_or(Err(Error::Fault))
    }
}

fn judged(
    shared: &Shared,
    active: &ActiveGuard,
    judge: Judge,
    hook: Hook,
    review: &[u8],
    standby: Option<&HeaderValue>,
) -> Result<Reply, Error> {
    let canary_reply =
        || shared.replica.canary_reply(active, standby.and_then(|name| name.to_str().ok()));
    let answer = || judge(hook, &active.guard, review, active.on_review(), &canary_reply);
    if let Some(answer) = shared.contain(answer) {
        let answer = answer?;
        answer.verdict.into_iter().for_each(|verdict| shared.counters.judged(verdict));
        let outcome = match answer.verdict {
            Some(Outcome::Refused) => Reviewed::Refused,
            _ if answer.patched => Reviewed::Patched,
            _ => Reviewed::Allowed,
        };
        return Ok(Reply::of(answer, outcome));
    }
    let allowed = catch_unwind(AssertUnwindSafe(|| admission::allow(review)));
    Ok(Reply::of(allowed.map_err(|_| Error::Fault)??, Reviewed::Fault))
}

#[cfg(test)]
mod tests;
