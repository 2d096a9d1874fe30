//! `loopguard serve`: TLS, ports, limits, shutdown, metrics and leader election.
//!
//! The *leader* is the replica that holds the Lease. It judges every review. The other replicas,
//! *standbys*, pass their reviews on to it.
//!
//! ```text
//! API server -> port -> hooks -> the active guard              on the leader
//!                            `-> link -> the leader's hooks    on a standby
//! ```

mod admin;
mod body;
mod config;
mod connections;
mod counters;
mod election;
mod files;
mod hooks;
pub mod lease;
mod link;
mod log;
mod paths;
mod port;
mod proof;
mod reload;
mod shared;
mod state;
mod tls;

use std::{
    net::SocketAddr,
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use loopguard_core::{
    admission,
    finding::{Transition, TransitionKind},
    text::printable,
    time::SECOND,
};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tracing::{info, warn};

pub use self::{config::Config, files::read_policy, reload::read_within_limit, tls::expiry};
use self::{
    counters::{Counters, Dropped},
    election::Election,
    files::Files,
    hooks::Hooks,
    lease::LeaseName,
    log::Logger,
    paths::HookPaths,
    port::Port,
    shared::Shared,
    state::{ActiveGuard, ReplicaState},
};
use crate::{
    k8s::login,
    process::{self, Signals, Stop},
};

/// Past any webhook timeout that we ship.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A pod without a CPU limit sees all of its node's cores, and has work for few.
const MAX_THREADS: usize = 4;

pub fn serve(config: &Config, kubeconfig: Option<&Path>) -> Result<()> {
    process::disable_core_dumps().context("cannot turn core dumps off")?;
    let log = Logger::start(config.log_format, config.log_level);
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .max_blocking_threads(threads + 2)
        // A thread keeps what a large review took from the allocator until it ends.
        .thread_keep_alive(SECOND / 2)
        .enable_all()
        .build()?;
    let result = runtime.block_on(run(config, kubeconfig, &log, threads));
    runtime.shutdown_background();
    result
}

async fn run(
    config: &Config,
    kubeconfig: Option<&Path>,
    log: &Logger,
    threads: usize,
) -> Result<()> {
    let mut signals = Signals::listen()?;
    let files = Files::open(config)?;
    let client = login::for_server(kubeconfig).await?;
    let paths = match (&config.webhook_configuration, &client) {
        (Some(name), Some(client)) => HookPaths::registered(client, name),
        (Some(_), None) => bail!("--webhook-configuration needs a service account or --kubeconfig"),
        (None, _) => HookPaths::fixed(),
    };
    let host = config.replica.clone().or_else(|| std::env::var("HOSTNAME").ok());
    let replica = ReplicaState::new(
        host.as_deref().unwrap_or("loopguard"),
        config.mode,
        config.lease.clone().unwrap_or_else(LeaseName::usual),
        files.first_policy(config.mode)?,
    );
    let counters = Counters::new(files.names());
    let shared = Shared::new(
        replica,
        paths,
        files.first_tls()?,
        counters,
        log.dropped_lines(),
        config.metrics_name_objects,
    );
    let listener = bind(config.listen)?;
    let admin_listener = bind(config.admin_listen)?;
    info!(
        listen = %listener.local_addr()?,
        admin_listen = %admin_listener.local_addr()?,
        mode = %config.mode,
        replica = shared.replica.name,
        reporting = client.is_some(),
        version = env!("CARGO_PKG_VERSION"),
        "listening"
    );

    let address = config.advertised(listener.local_addr()?);
    if client.is_none() {
        shared.replica.activate(ActiveGuard::standalone);
    }
    let election = client.map(|client| Election::start(&shared, client, address.as_deref()));
    let hooks = Hooks::new(&shared, admission::answer, threads);
    let hooks = Port::webhook(&shared, &hooks);
    let accepting = tokio::spawn(Arc::clone(&hooks).accept(listener));
    tokio::spawn(Port::admin(&shared).accept(admin_listener));
    start_background_tasks(&shared, files)?;

    let stop = signals.next().await;
    shared.stop();
    info!("shutting down");
    let delay = sleep(if stop == Stop::Terminate { config.shutdown_delay } else { Duration::ZERO });
    let leave = async {
        // With nobody to hand over to, a leader stays the leader for as long as it serves.
        if let Some(election) = &election
            && shared.replica.has_standbys()
        {
            election.resign().await;
        }
        delay.await;
        accepting.abort();
        timeout(DRAIN_TIMEOUT, hooks.drain()).await.ok();
        if let Some(election) = &election {
            election.resign().await;
        }
    };
    tokio::select! {
        () = leave => {}
        _ = signals.next() => {}
    }
    Ok(())
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    port::bind(address).with_context(|| format!("cannot listen on {address}"))
}

/// Each task has its own thread, so that a hung file system cannot keep a loop from ending.
fn start_background_tasks(shared: &Arc<Shared>, mut files: Files) -> std::io::Result<()> {
    every(shared, "reload", SECOND, move |shared| files.reload(shared))?;
    every(shared, "tick", SECOND / 4, |shared| {
        if let Some(active) = shared.replica.active() {
            active.guard.tick(active.clock.now()).iter().for_each(announce);
        }
    })?;
    every(shared, "sweep", SECOND, |shared| {
        let expired = shared.connections.close_expired(Instant::now());
        shared.counters.dropped(Dropped::Expired, expired as u64);
        shared.bodies.release_spare();
        // Left alone, the allocator gives freed memory back only when it is next busy.
        mimalloc::collect(true);
    })
}

fn every(
    shared: &Arc<Shared>,
    name: &str,
    period: Duration,
    mut task: impl FnMut(&Shared) + Send + 'static,
) -> std::io::Result<()> {
    let shared = Arc::clone(shared);
    let repeat = move || loop {
        thread::sleep(period);
        shared.contain(|| task(&shared));
    };
    thread::Builder::new().name(name.into()).spawn(repeat).map(drop)
}

fn announce(Transition { kind, found }: &Transition) {
    macro_rules! log {
        ($level:ident, $message:literal) => {
            $level!(
                "loop" = found.name,
                shape = %found.shape,
                action = %found.action,
                what = found.headline(),
                stance = found.action_in_words(),
                writes_per_minute = found.rates.writes_per_minute,
                refused = found.totals.refused,
                would_refuse = found.totals.would_refuse,
                next = format!("loopguard explain {}", printable(&found.name)),
                $message
            )
        };
    }
    match kind {
        TransitionKind::Started if found.suspected => log!(info, "loop suspected"),
        TransitionKind::Started => log!(warn, "loop started"),
        TransitionKind::Changed => log!(warn, "loop changed"),
        TransitionKind::Ended => log!(info, "loop ended"),
    }
}
