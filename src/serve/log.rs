//! Logs, which can be lost but can never hold up a review.

use std::{
    io,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt};

/// Room for a burst of loops that start together, at a megabyte or two.
const QUEUED_LINES: usize = 2048;

/// How long exit waits for the last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The least time between two lines about one kind of trouble. Metrics count every case.
const THROTTLE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

/// Keeps the log running, and flushes it on drop.
pub struct Logger {
    worker: Option<WorkerGuard>,
    dropped: ErrorCounter,
}

impl Logger {
    /// Sends this crate's events, and panics, to standard error through a bounded queue.
    pub fn start(format: LogFormat, level: LevelFilter) -> Self {
        let (writer, worker) = NonBlockingBuilder::default()
            .buffered_lines_limit(QUEUED_LINES)
            .thread_name("log")
            .finish(io::stderr());
        let dropped = writer.error_counter();
        let layer = fmt::layer().with_writer(writer).with_target(false).with_ansi(false);
        let layer = match format {
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
            LogFormat::Text => layer.boxed(),
        };
        // Libraries stay silent at every level: their traces hold what goes over the wire.
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        let subscriber = tracing_subscriber::registry().with(layer).with(ours);
        tracing::subscriber::set_global_default(subscriber).expect("the log is started once");

        // The default hook blocks on standard error, and prints the panic's message, which may
        // quote the text that was being read.
        std::panic::set_hook(Box::new(|panic| {
            let at = panic.location().map(ToString::to_string);
            tracing::error!(at, "internal fault");
        }));
        Self { worker: Some(worker), dropped }
    }

    pub fn dropped_lines(&self) -> ErrorCounter {
        self.dropped.clone()
    }
}

impl Drop for Logger {
    /// With its queue full the worker's guard complains on standard output, which may be the
    /// same blocked pipe. So it is dropped on a thread that exit can leave behind.
    fn drop(&mut self) {
        let (flushing, flushed) = mpsc::channel::<()>();
        let worker = self.worker.take();
        thread::Builder::new().spawn(move || drop((worker, flushing))).ok();
        flushed.recv_timeout(FLUSH_TIMEOUT).ok();
    }
}

/// Keeps trouble that a peer can repeat at will from flooding the log.
#[derive(Default)]
pub struct LogThrottle(Mutex<Option<Instant>>);

impl LogThrottle {
    pub fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let due = last.is_none_or(|last| last.elapsed() >= THROTTLE);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}
