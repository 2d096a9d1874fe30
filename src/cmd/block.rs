//! `loopguard block`, and what other commands show of the blocks that are in place.

use std::{io::Write, time::Duration};

use anyhow::Result;
use loopguard_core::text::printable;

use super::{
    flags::lifetime,
    remote::{Remote, runtime},
};
use crate::{
    block::{BlockRequest, CheckedBlock, Signature},
    clock,
    view::output::{WARN, print},
};

const EXAMPLES: &str = "\
Examples:
  loopguard block configmap/ca -n shop --writer ops:sync --field data.ca.crt | kubectl apply -f -
  loopguard block configmaps shop/ca web/ca --writer ops:sync --field data.ca.crt --for 2h
  loopguard block secrets --all -A --writer ops:keystores --field data.keystore.jks

To lift a block, pipe the same command to `kubectl delete -f -`.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    request: BlockRequest,
    /// End it after this long, such as 30m or 7d [default: never]
    #[arg(long = "for", id = "for", value_name = "DURATION", value_parser = lifetime)]
    lifetime: Option<Duration>,
    /// Why, for whoever finds the block or is rejected by it
    #[arg(long, value_name = "TEXT", default_value = "to stop a write loop")]
    reason: String,
    /// Ask no cluster, and so check no name
    #[arg(long)]
    local: bool,
}

impl Args {
    pub fn run(&self, remote: &Remote) -> Result<()> {
        let CheckedBlock { block, mut warnings, user, now } =
            runtime()?.block_on(self.check(remote))?;
        warnings.extend(block.warnings());
        if self.lifetime.is_some() && block.affects_scale() {
            warnings.push("a write to /scale carries no time, so lift this block yourself".into());
        }
        for warning in warnings {
            writeln!(anstream::stderr(), "{WARN}warning:{WARN:#} {}", printable(&warning)).ok();
        }
        let now = now.unwrap_or_else(clock::now);
        let signature = Signature {
            by: user.or_else(|| std::env::var("USER").ok()).unwrap_or("an unknown user".into()),
            at: now,
            reason: self.reason.clone(),
            expires: self.lifetime.map(|lifetime| now + lifetime),
        };
        Ok(print(&block.manifests(&signature))?)
    }

    async fn check(&self, remote: &Remote) -> Result<CheckedBlock> {
        if self.local {
            return self.request.unchecked("default", None);
        }
        match remote.cluster().await {
            Ok(cluster) => self.request.checked(&cluster.client).await,
            Err(error) if remote.kubeconfig.is_none() && remote.context.is_empty() => {
                self.request.unchecked("default", Some(&format!("{error:#}")))
            }
            Err(error) => Err(error),
        }
    }
}
