//! A standby's connection to the leader.
//!
//! A large review may rightly take the leader half a second, so a review has no deadline of its
//! own. One that waits has the link say hello, and gives up when the leader has gone silent. That
//! closes the link, so no other review waits until there is a new one.

use std::{io, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, to_bytes},
    http::{HeaderName, HeaderValue, Method, Request, StatusCode, header, request::Builder},
    response::Response,
};
use http_body_util::Full;
use hyper::{client::conn::http2, rt::Executor};
use hyper_util::rt::TokioIo;
use loopguard_core::admission::Hook;
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{lease::NoLeader, proof::Proof};

pub const HELLO: &str = "/hello";
pub const HELLO_INTERVAL: Duration = Duration::from_secs(1);

/// The standby's name, and its line for canary replies.
pub const STANDBY: HeaderName = HeaderName::from_static("loopguard-standby");
pub const SUMMARY: HeaderName = HeaderName::from_static("loopguard-words");

pub const NOT_THE_LEADER: StatusCode = StatusCode::MISDIRECTED_REQUEST;

/// How long a review waits on a leader that says nothing. The write is to pass within 250 ms.
const MAX_SILENCE: Duration = Duration::from_millis(200);

/// How often a review that waits has the link say hello.
const HELLO_WHILE_WAITING: Duration = Duration::from_millis(25);

/// For a handshake or a hello, on which no review waits.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// Far above any answer or page.
const MAX_ANSWER: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreachable(io::Error),
    #[error("it did not answer in time")]
    Silent,
    #[error("it has another key: {0}")]
    Unproven(io::Error),
    #[error("it is not the leader")]
    NotTheLeader,
    #[error(transparent)]
    Http(#[from] hyper::Error),
    #[error(transparent)]
    Answer(#[from] axum::Error),
}

impl Error {
    pub fn reason(&self) -> NoLeader {
        match self {
            Self::Unproven(_) => NoLeader::Unproven,
            _ => NoLeader::Unreachable,
        }
    }
}

pub struct LeaderLink {
    sender: http2::SendRequest<Full<Bytes>>,
    standby: HeaderValue,
    /// When the leader last answered a hello.
    last_hello: Mutex<Instant>,
    hello_wanted: Notify,
    closed: CancellationToken,
    _close_on_drop: DropGuard,
}

impl LeaderLink {
    /// Connects to a leader that proves that it holds one of the keys of `proofs`.
    pub async fn open(address: &str, proofs: &[Proof], standby: &str) -> Result<Arc<Self>, Error> {
        let closed = CancellationToken::new();
        let close_on_drop = closed.clone().drop_guard();
        let handshake = async {
            let stream = TokioIo::new(prove(address, proofs).await?);
            Ok::<_, Error>(http2::handshake(UntilClosed(closed.clone()), stream).await?)
        };
        let (sender, connection) =
            timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(|_| Error::Silent)??;
        let close_on_exit = closed.clone().drop_guard();
        UntilClosed(closed.clone()).execute(async move {
            let _close_on_exit = close_on_exit;
            connection.await
        });
        Ok(Arc::new(Self {
            sender,
            standby: standby.try_into().expect("a replica's name is plain ASCII"),
            last_hello: Instant::now().into(),
            hello_wanted: Notify::new(),
            closed,
            _close_on_drop: close_on_drop,
        }))
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// Drops the connection, and with it the reviews that are queued on it.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Asks whether the other end is the leader, and sends it this standby's `summary`.
    pub async fn hello(&self, summary: Option<String>) -> Result<(), Error> {
        let mut request = self.request(Method::GET, HELLO);
        if let Some(summary) = summary {
            request = request.header(SUMMARY, summary);
        }
        let hello = self.send(request, Bytes::new());
        timeout(HANDSHAKE_TIMEOUT, hello).await.map_err(|_| Error::Silent)??;
        *self.last_hello.lock() = Instant::now();
        Ok(())
    }

    /// Resolves when it is time for the next hello.
    pub async fn hello_is_due(&self) {
        tokio::select! {
            () = sleep(HELLO_INTERVAL) => {}
            () = self.hello_wanted.notified() => {}
            () = self.closed.cancelled() => {}
        }
    }

    /// The leader's answer to a review, as it came.
    pub async fn review(&self, hook: Hook, review: Bytes) -> Result<Response, Error> {
        self.while_it_answers(self.send(self.request(Method::POST, hook.path()), review)).await
    }

    pub async fn page(&self, path: &str) -> Result<Response, Error> {
        self.while_it_answers(self.send(self.request(Method::GET, path), Bytes::new())).await
    }

    async fn while_it_answers(
        &self,
        answer: impl Future<Output = Result<Response, Error>>,
    ) -> Result<Response, Error> {
        let asked = Instant::now();
        let silence = async {
            let left = || MAX_SILENCE.saturating_sub(asked.max(*self.last_hello.lock()).elapsed());
            while !left().is_zero() {
                sleep(left().min(HELLO_WHILE_WAITING)).await;
                self.hello_wanted.notify_one();
            }
        };
        tokio::select! {
            biased;
            answer = answer => answer.inspect_err(|_| self.hello_wanted.notify_one()),
            () = silence => {
                self.close();
                Err(Error::Silent)
            }
        }
    }

    fn request(&self, method: Method, path: &str) -> Builder {
        let request = Request::builder().method(method).uri(format!("https://leader{path}"));
        request.header(STANDBY, &self.standby)
    }

    async fn send(&self, request: Builder, body: Bytes) -> Result<Response, Error> {
        let request = request.body(Full::new(body)).expect("our paths and headers are plain ASCII");
        let exchange = async {
            let (mut head, body) = self.sender.clone().send_request(request).await?.into_parts();
            if head.status == NOT_THE_LEADER {
                return Err(Error::NotTheLeader);
            }
            let mut response = Response::new(to_bytes(Body::new(body), MAX_ANSWER).await?.into());
            *response.status_mut() = head.status;
            let kind = head.headers.remove(header::CONTENT_TYPE);
            response.headers_mut().extend(kind.map(|kind| (header::CONTENT_TYPE, kind)));
            Ok(response)
        };
        let aborted = || Error::Unreachable(io::ErrorKind::ConnectionAborted.into());
        self.closed.run_until_cancelled(exchange).await.ok_or_else(aborted)?
    }
}

/// Tries each key in turn, since either end may have heard of a renewal first.
async fn prove(
    address: &str,
    proofs: &[Proof],
) -> Result<tokio_rustls::client::TlsStream<TcpStream>, Error> {
    let mut refusal = io::ErrorKind::InvalidData.into();
    for proof in proofs {
        let socket = TcpStream::connect(address).await.map_err(Error::Unreachable)?;
        socket.set_nodelay(true).map_err(Error::Unreachable)?;
        match proof.as_standby(socket).await {
            Ok(stream) => return Ok(stream),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => refusal = error,
            Err(error) => return Err(Error::Unreachable(error)),
        }
    }
    Err(Error::Unproven(refusal))
}

/// Runs the tasks of a connection until it is closed. Left alone, they would wait for a frozen
/// peer.
#[derive(Clone)]
struct UntilClosed(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for UntilClosed {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}
