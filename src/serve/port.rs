//! Accepts connections on one port and speaks HTTP on them.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{Method, StatusCode},
    response::Response,
};
use futures::future::Either;
use hyper::{
    body::Incoming,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustix::io::Errno;
use rustls::server::Acceptor;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::{TcpListener, TcpSocket, TcpStream},
};
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::warn;

use super::{
    admin,
    connections::Slot,
    counters::Dropped,
    hooks::{Caller, Hooks},
    log::LogThrottle,
    shared::Shared,
};

/// Room for every connection that the table can hold to arrive at once.
const BACKLOG: u32 = 1024;

/// rustls asks the socket for 4 KiB at a time, which would be most of a large review's cost.
const SOCKET_BUFFER: usize = 32 * 1024;

/// Each connection's HTTP/1.1 buffer, and so the limit on a request's headers.
const HTTP1_BUFFER: usize = 64 * 1024;

/// Go's default. It opens another connection when it needs more.
const HTTP2_STREAMS: u32 = 100;

/// A standby has one connection for all of its reviews, and must still get a word in.
const STANDBY_STREAMS: u32 = 4096;

/// The pause after `accept` fails, which it would otherwise do again at once.
const ACCEPT_RETRY: Duration = Duration::from_millis(5);

/// With no descriptor free, `accept` fails whether or not anyone is waiting. That is no reason
/// to close a connection that is at work.
const SPARED_WHEN_STARVED: Duration = Duration::from_millis(250);

/// What one kind of caller is served.
struct Handler {
    /// Reviews go to these directly. A router would take a twentieth of a small one's time.
    hooks: Option<(Arc<Hooks>, Caller)>,
    pages: TowerToHyperService<Router>,
    http: auto::Builder<TokioExecutor>,
}

impl Handler {
    fn new(hooks: Option<(Arc<Hooks>, Caller)>, pages: Router, streams: u32) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(HTTP1_BUFFER);
        http.http2().max_concurrent_streams(streams);
        Self { hooks, pages: TowerToHyperService::new(pages), http }
    }

    fn answer(
        &self,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response, Infallible>> + use<> {
        if let Some((hooks, caller)) = self.hooks.clone()
            && request.method() == Method::POST
            && let Some(hook) = hooks.at(caller, request.uri().path())
        {
            let request = request.map(Body::new);
            return Either::Left(async move { Ok(hooks.handle(hook, caller, request).await) });
        }
        Either::Right(self.pages.call(request))
    }
}

/// `[::]` means every address, also on a node without IPv6.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() } {
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            return bind(SocketAddr::from(([0, 0, 0, 0], address.port())));
        }
        socket => socket?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub struct Port {
    shared: Arc<Shared>,
    handler: Handler,
    /// For callers that prove that they hold the serving key. A port without this has no TLS.
    standbys: Option<Handler>,
    tasks: TaskTracker,
    draining: CancellationToken,
    accept_warnings: LogThrottle,
    handshake_warnings: LogThrottle,
}

impl Port {
    pub fn admin(shared: &Arc<Shared>) -> Arc<Self> {
        Self::new(shared, Handler::new(None, admin::routes(shared), HTTP2_STREAMS), None)
    }

    pub fn webhook(shared: &Arc<Shared>, hooks: &Arc<Hooks>) -> Arc<Self> {
        let not_found = (StatusCode::NOT_FOUND, "this port takes only POSTs to a webhook's path\n");
        let not_found = Router::new().fallback(not_found);
        let views = admin::routes_for_standbys(shared);
        let hooks = |caller| Some((Arc::clone(hooks), caller));
        let api_server = Handler::new(hooks(Caller::ApiServer), not_found, HTTP2_STREAMS);
        let standbys = Handler::new(hooks(Caller::Standby), views, STANDBY_STREAMS);
        Self::new(shared, api_server, Some(standbys))
    }

    fn new(shared: &Arc<Shared>, handler: Handler, standbys: Option<Handler>) -> Arc<Self> {
        Arc::new(Self {
            shared: Arc::clone(shared),
            handler,
            standbys,
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            accept_warnings: LogThrottle::default(),
            handshake_warnings: LogThrottle::default(),
        })
    }

    /// Accepts connections until the future is dropped.
    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let evicted = self.shared.connections.is_full() && self.evict(Duration::ZERO);
                    let slot = self.shared.connections.open(Instant::now());
                    self.tasks.spawn(Arc::clone(&self).connection(stream, peer, slot));
                    if evicted {
                        // The evicted connection holds its descriptor until its task has run.
                        tokio::task::yield_now().await;
                    }
                }
                Err(error) => {
                    if self.accept_warnings.allows() {
                        warn!(%error, "cannot accept a connection");
                    }
                    if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                        self.evict(SPARED_WHEN_STARVED);
                    }
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    /// Lets each connection finish the requests that it has begun, and waits for that.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn evict(&self, min_quiet: Duration) -> bool {
        let evicted = self.shared.connections.evict(Instant::now(), min_quiet);
        self.shared.counters.dropped(Dropped::Evicted, evicted.into());
        evicted
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, slot: Slot) {
        // Without this an answer can wait 40 ms for an acknowledgement. It only fails on a
        // socket that is already dead.
        stream.set_nodelay(true).ok();
        tokio::select! {
            () = self.serve(stream, peer, &slot) => {}
            () = slot.closed() => {}
        }
    }

    async fn serve(&self, stream: TcpStream, peer: SocketAddr, slot: &Slot) {
        let Some(standbys) = &self.standbys else {
            return self.speak_http(&self.handler, stream, peer, slot).await;
        };
        let handshake = async {
            let stream = BufReader::with_capacity(SOCKET_BUFFER, stream);
            let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
            let proofs = self.shared.tls.read().proofs();
            let (handler, config) =
                match proofs.iter().find(|it| it.is_asked(&start.client_hello())) {
                    Some(proof) => (standbys, proof.as_leader()),
                    None => (&self.handler, self.shared.tls.read().config()),
                };
            Ok((handler, start.into_stream(config).await?))
        };
        match self.draining.run_until_cancelled(handshake).await {
            Some(Ok((handler, stream))) => self.speak_http(handler, stream, peer, slot).await,
            Some(Err(error)) => self.handshake_failed(peer, &error),
            None => {}
        }
    }

    fn handshake_failed(&self, peer: SocketAddr, error: &io::Error) {
        // A TCP health check connects and hangs up. A peer that distrusts us sends an alert.
        if error.kind() != io::ErrorKind::InvalidData {
            return;
        }
        self.shared.counters.dropped(Dropped::Handshake, 1);
        if self.handshake_warnings.allows() {
            warn!(%peer, %error, "TLS handshake failed");
        }
    }

    async fn speak_http<S>(&self, handler: &Handler, stream: S, peer: SocketAddr, slot: &Slot)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let service = service_fn(|mut request: Request<Incoming>| {
            slot.note_request(Instant::now());
            if self.standbys.is_none() {
                request.extensions_mut().insert(peer);
            }
            handler.answer(request)
        });
        let mut connection =
            std::pin::pin!(handler.http.serve_connection(TokioIo::new(stream), service));
        // An error here is a peer that hung up or does not speak HTTP: there is nobody to tell.
        if self.draining.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}
