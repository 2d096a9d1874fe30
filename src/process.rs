//! What the commands and the server ask of the operating system.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Above the 600 writes that three API servers admit at once by default.
const MAX_CONNECTIONS: u64 = 1024;

/// Memory holds Secrets in passing, and a core dump would put them on the node's disk.
pub fn disable_core_dumps() -> io::Result<()> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // Linux ignores the limit when it pipes dumps to a collector, such as systemd's.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// How many connections may be open. They get half of the file descriptors at most, so that
/// reloads and reports never go without.
pub fn connection_capacity() -> usize {
    let wanted = 2 * MAX_CONNECTIONS;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < wanted) {
        let current = Some(maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        // If this is rejected, we make do with what we have.
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).ok();
    }
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(wanted);
    (descriptors.min(wanted) / 2) as usize
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// SIGTERM, from a kubelet.
    Terminate,
    /// SIGINT, from someone at a terminal.
    Interrupt,
}

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.terminate.recv() => Stop::Terminate,
            _ = self.interrupt.recv() => Stop::Interrupt,
        }
    }
}
