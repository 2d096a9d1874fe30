//! Child processes that never outlive the test.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

/// A running program whose output goes to a log file.
pub struct Process {
    // Dismissed first, so that it can never kill a later owner of the pid.
    reaper: Option<Reaper>,
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, and appends all that it prints to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log);
        let file = file.expect("open the log");
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone().expect("share the log"))
            .stderr(file)
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self {
            reaper: Some(Reaper::new("kill -9 \"$1\"", child.id().to_string())),
            child,
            log: log.to_owned(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.reaper.is_some(), "the process has already ended");
        kill_process(Pid::from_child(&self.child), signal).expect("send a signal");
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("poll the process")?;
        self.reaper = None;
        Some(status)
    }

    /// Panics with the end of its log if it has ended.
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("a process ended ({status}):\n{}", self.last_lines());
        }
    }

    pub(crate) fn last_lines(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(30)..].join("\n")
    }

    /// User and system time so far. Linux only.
    pub fn cpu(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).expect("a process");
        let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        ticks.map(|ticks| Duration::from_millis(ticks.parse::<u64>().unwrap() * 10)).sum()
    }

    /// Resident memory in KiB. Linux only.
    pub fn resident_kib(&self) -> u64 {
        self.status_kib("VmRSS:").expect("a running process has a resident size")
    }

    /// The most that it has had resident, or zero once it has ended.
    pub fn peak_kib(&self) -> u64 {
        self.status_kib("VmHWM:").unwrap_or(0)
    }

    fn status_kib(&self, key: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
    }

    /// Ends it at once, as a crash would.
    pub fn kill(&mut self) {
        self.reaper = None;
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A shell that cleans up if this process dies without running destructors, as on Ctrl-C or with
/// a value in a static. It waits on a pipe that only this process holds open.
pub(crate) struct Reaper(Child);

impl Reaper {
    pub(crate) fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("/bin/sh")
            .args(["-c", &format!("read -r _; {script}"), "reaper"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Self(shell.expect("start a shell"))
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command that must succeed, and gives what it printed.
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{command:?} failed ({}):\n{printed}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    printed.into_owned()
}

/// A loopback port that nothing listens on, and that this process has not handed out before.
pub fn free_port() -> u16 {
    // Below the range that the kernel gives to outgoing connections, so that the port stays free
    // until its server binds it, and while that server restarts.
    const FIRST: u32 = 12_000;
    const COUNT: u32 = 20_000;
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..COUNT).into());
    (0..COUNT)
        .map(|_| (FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT) as u16)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .expect("a free port")
}
