//! `loopguard policy`.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::{ResourceExt, api::ListParams};
use loopguard_core::{
    change::user_of,
    finding::{Loop, trial::Inventory},
    policy::{BUILTIN, Checked, Mode, Policy, PolicySource},
    text::{counted, first_few},
};

use super::remote::Remote;
use crate::{
    clock,
    cluster::{Cluster, failed, health},
    serve::read_within_limit,
    view::output::{Format, Page, WARN, print},
};

#[derive(Debug, clap::Subcommand)]
pub enum PolicyCommand {
    /// Say whether a policy is valid, and warn of what it probably does not mean
    Check {
        /// A policy file, the policy's ConfigMap or the chart's values, or - for standard input
        file: PathBuf,
        /// Fail if there is a warning
        #[arg(long)]
        strict: bool,
        /// Also say what each rule matches in the cluster, and what would change for its loops
        #[arg(long)]
        cluster: bool,
    },
    /// Print the built-in rules, as a policy file
    Builtin,
    /// Print the policy file's JSON Schema
    Schema,
}

impl PolicyCommand {
    pub fn run(&self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Check { file, strict, cluster } => {
                check(file, *strict, cluster.then_some(remote))?
            }
            Self::Builtin => print(BUILTIN)?,
            Self::Schema => print(&Policy::schema())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn check(file: &Path, is_strict: bool, remote: Option<&Remote>) -> Result<()> {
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
        PolicySource::File if !is_piped => name,
        PolicySource::File => format!("The policy in {name}"),
        PolicySource::ConfigMap => format!("The policy of the ConfigMap in {name}"),
        PolicySource::HelmValues(_) => format!("The policy of the Helm values in {name}"),
    };
    let rules = counted(policy.own_rules as u64, "rule");
    let mut warnings = Vec::from_iter(warnings.iter().map(ToString::to_string));
    if let Some(remote) = remote {
        let mut inventory = remote.run(self::inventory)?;
        if let PolicySource::HelmValues(mode) = carrier {
            inventory.ceiling = mode;
        }
        print(&Format::Text.render(&(), |page| trial(page, &policy, &inventory, &mut warnings))?)?;
    }
    let count = warnings.len() as u64;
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

/// Shows what the policy would do in a cluster, and adds to `warnings`.
fn trial(page: &mut Page, policy: &Policy, inventory: &Inventory, warnings: &mut Vec<String>) {
    let names =
        |names: &[&str]| vec![if names.is_empty() { "none".into() } else { first_few(names, 8) }];
    for (matches, number) in inventory.matches(policy).iter().zip(1..) {
        page.heading(&format!("Rule {number} matches"));
        page.facts([
            ("Namespaces", matches.namespaces.as_deref().map_or(vec!["all".into()], names)),
            ("Accounts", matches.accounts.as_deref().map(names).unwrap_or_default()),
            ("Known loops", names(&matches.loops)),
        ]);
        warnings.extend(matches.warnings.iter().map(|warning| format!("rule {number}: {warning}")));
    }
    page.heading("What would change");
    let active = inventory.loops.iter().filter(|found| found.is_active());
    let change = |found: &Loop| {
        Some(format!("  {} would {}.", found.name, inventory.change(policy, found)?))
    };
    let changes: Vec<_> = active.filter_map(change).collect();
    if changes.is_empty() {
        page.line("  Nothing, for the loops that are active.");
    }
    changes.iter().for_each(|change| page.line(change));
    if inventory.ceiling != Mode::Enforce {
        page.line(&format!(
            "  The install's mode is {}, and no rule can exceed that.",
            inventory.ceiling
        ));
    }
    page.line("");
}

/// What a policy is tried on.
async fn inventory(cluster: &Cluster) -> Result<Inventory> {
    let all = ListParams::default();
    let namespaces =
        cluster.api::<Namespace>().list_metadata(&all).await.map_err(|e| failed(&e))?;
    let accounts =
        cluster.api::<ServiceAccount>().list_metadata(&all).await.map_err(|e| failed(&e))?;
    // A cluster with no guard has no WriteLoops.
    let registered = health::registered(cluster).await?;
    let write_loops =
        if registered.is_empty() { Vec::new() } else { cluster.write_loops().await?.0 };
    let replies = health::try_a_write(
        cluster,
        &health::sent(&registered),
        cluster.client.default_namespace(),
    )
    .await;
    let ceiling = replies.ok().and_then(|replies| replies.first()?.get("mode").parse().ok());
    let labels = namespaces.iter().map(|it| (it.name_any(), it.labels().clone().into()));
    let users =
        accounts.iter().map(|it| user_of(&it.namespace().unwrap_or_default(), &it.name_any()));
    Ok(Inventory {
        namespaces: labels.collect(),
        accounts: users.collect(),
        loops: write_loops.iter().filter_map(|it| it.finding(clock::now())).collect(),
        ceiling: ceiling.unwrap_or(Mode::Enforce),
    })
}
