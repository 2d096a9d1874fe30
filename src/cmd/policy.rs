//! `loopguard policy`.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail};
use loopguard_core::{
    policy::{BUILTIN, Carrier, Checked, Policy},
    text::counted,
};

use crate::{
    serve::read_within_limit,
    view::output::{Format, WARN, print},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say whether a policy is valid, and warn of what it probably does not mean
    Check {
        /// A policy file, the policy's ConfigMap or the chart's values, or - for standard input
        file: PathBuf,
        /// Fail if there is a warning
        #[arg(long)]
        strict: bool,
    },
    /// Print the built-in rules, as a policy file
    Builtin,
    /// Print the policy file's JSON Schema
    Schema,
}

impl Command {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check { file, strict } => check(file, *strict)?,
            Self::Builtin => print(BUILTIN)?,
            Self::Schema => print(&Policy::schema())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn check(file: &Path, is_strict: bool) -> anyhow::Result<()> {
    let is_piped = file == Path::new("-");
    let (name, bytes) = match is_piped {
        true => ("standard input".into(), read_within_limit(io::stdin())),
        false => (file.display().to_string(), File::open(file).and_then(read_within_limit)),
    };
    let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    // An empty policy is a valid one, but an empty pipe is what a failed `kubectl get` leaves.
    if is_piped && bytes.is_empty() {
        bail!("standard input is empty: did the command before the pipe fail?");
    }
    let (Checked { policy, warnings }, carrier) = Checked::any(&bytes).context(name.clone())?;
    let subject = match carrier {
        Carrier::File if !is_piped => name,
        Carrier::File => format!("The policy in {name}"),
        Carrier::ConfigMap => format!("The policy of the ConfigMap in {name}"),
        Carrier::HelmValues => format!("The policy of the Helm values in {name}"),
    };
    let (rules, count) = (counted(policy.own_rules as u64, "rule"), warnings.len() as u64);
    // Each warning stays on one line, for whatever reads a build's log.
    print(&Format::Wide.render(&(), |page| {
        warnings.iter().for_each(|warning| page.styled(WARN, "warning:", &format!(" {warning}")));
        if count == 0 || !is_strict {
            page.line(&format!("{subject} is valid: {rules}, and then the built-in ones."));
        }
    })?)?;
    if is_strict && count > 0 {
        bail!("{subject} has {}, and --strict allows none", counted(count, "warning"));
    }
    Ok(())
}
