//! Arguments and terminal output.

mod block;
mod doctor;
pub mod explain;
mod flags;
mod policy;
pub mod quiet;
mod remote;
mod report;
mod scan;
mod status;
mod steer;
mod top;
mod watch;

use std::{io::Write, process::ExitCode};

use clap::{
    CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind, parser::ValueSource,
};
use loopguard_core::text::printable;

use self::remote::Remote;
use crate::{
    serve,
    view::output::{self, BAD, Output},
};

/// A Kubernetes admission webhook that finds and stops controllers fighting over ConfigMaps and
/// Secrets
#[derive(Debug, Parser)]
#[command(name = "loopguard", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Watch a live cluster for a minute, and name its loops and other load. It only reads
    Watch(watch::Args),
    /// Print a ValidatingAdmissionPolicy that rejects one writer in a fight. It needs no install
    Block(block::Args),
    /// Run the admission webhook
    Serve(Box<serve::Config>),
    /// List the cluster's loops, worst first
    Status(status::Args),
    /// Show who is in a loop, what the webhook does about it, and how to end it
    Explain {
        /// The loop's name or the start of it, or an object in the loop
        #[arg(value_name = "LOOP|NAMESPACE/NAME")]
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Say what enforce would reject, and which namespaces are ready for it
    Report(report::Args),
    /// Let one loop run, with no write of it rejected or annotated
    Allow(steer::DecisionArgs),
    /// Name the writer that wins a fight. Its rivals are then rejected
    Keep(steer::Keep),
    /// Stop all rejecting and annotating, on every replica
    Pause(steer::Conditions),
    /// End a pause
    Resume,
    /// Prove that the API server reaches each webhook and replica, and check the install
    Doctor(doctor::Args),
    /// Show who writes most, from the webhook or else from a watch
    Top(top::Args),
    /// Find loops and other load in an audit log, or show a saved run. It needs no cluster
    Scan(scan::Args),
    /// Check a policy file, or print the built-in rules or the schema
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Print completions for a shell
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
///
/// The code is 0 for success, 1 for an error or a failed check, 2 for wrong usage, and 3
/// for the findings under `--fail-on-findings`.
pub fn run() -> ExitCode {
    let is_plugin = std::env::args_os()
        .next()
        .is_some_and(|name| name.to_string_lossy().contains("kubectl-loopguard"));
    let mut definition =
        if is_plugin { Cli::command().bin_name("kubectl loopguard") } else { Cli::command() };
    let matches = definition.get_matches_mut();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_given = |flag: &&&str| matches.value_source(flag) == Some(ValueSource::CommandLine);
    if let Some(flag) = cli.command.unusable_flags().iter().find(is_given) {
        let message =
            format!("`{}` takes no --{flag}", matches.subcommand_name().unwrap_or_default());
        definition.error(ErrorKind::ArgumentConflict, message).exit();
    }
    cli.run().unwrap_or_else(|error| {
        let error = format!("{error:#}");
        writeln!(anstream::stderr(), "{BAD}error:{BAD:#} {}", printable(&error)).ok();
        ExitCode::FAILURE
    })
}

impl Command {
    /// The global flags for which it has no use.
    fn unusable_flags(&self) -> &[&str] {
        match self {
            Self::Serve(_) => &["context"],
            Self::Policy(policy::PolicyCommand::Check { cluster: true, .. }) => &[],
            Self::Top(args) if args.needs_a_cluster() => &[],
            Self::Top(_) | Self::Scan(_) | Self::Policy(_) | Self::Completion { .. } => {
                &["kubeconfig", "context"]
            }
            _ => &[],
        }
    }
}

impl Cli {
    fn run(self) -> anyhow::Result<ExitCode> {
        let remote = &self.remote;
        match self.command {
            Command::Serve(config) => serve::serve(&config, remote.kubeconfig.as_deref())?,
            Command::Block(args) => args.run(remote)?,
            Command::Status(args) => args.run(remote)?,
            Command::Explain { name, output } => {
                remote.run(async |api| explain::run(api, &name, output).await)?
            }
            Command::Report(args) => args.run(remote)?,
            Command::Allow(args) => remote.run(async |api| steer::allow(api, &args).await)?,
            Command::Keep(args) => remote.run(async |api| args.run(api).await)?,
            Command::Pause(args) => remote.run(async |api| steer::pause(api, &args).await)?,
            Command::Resume => remote.run(steer::resume)?,
            Command::Doctor(args) => return remote.run(async |api| args.run(api).await),
            Command::Top(args) => args.run(remote)?,
            Command::Watch(args) => return args.run(remote),
            Command::Scan(args) => return args.run(),
            Command::Policy(command) => return command.run(remote),
            Command::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "loopguard", &mut script);
                output::print(&String::from_utf8_lossy(&script))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[test]
fn the_arguments_are_consistent() {
    Cli::command().debug_assert();
}
