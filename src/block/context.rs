//! What a command has learnt of its cluster, for the commands that it prints.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{installed::InstalledBlock, model::KINDS};
use crate::text::shell;

/// The columns that a command should fit in, under the indent that a terminal gives it.
const WIDTH: usize = 74;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Site {
    /// The flags that chose the cluster. Without them, what is pasted would go to another.
    #[serde(skip)]
    pub flags: Vec<String>,
    /// By user.
    #[serde(skip)]
    pub workloads: BTreeMap<String, Workload>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<InstalledBlock>,
    /// Why the blocks could not be listed.
    #[serde(rename = "blocksUnknown", skip_serializing_if = "Option::is_none")]
    pub blocks_unknown: Option<String>,
}

/// What runs a writer, and can be scaled.
#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub replicas: i32,
}

impl Site {
    /// The parts of a command for this cluster. Each of `args` is quoted already.
    pub(super) fn command(
        &self,
        program: &str,
        args: impl IntoIterator<Item = String>,
    ) -> Vec<String> {
        [program.into()].into_iter().chain(args).chain(self.flags.iter().cloned()).collect()
    }

    pub fn lift(&self, block: &InstalledBlock) -> String {
        wrapped(self.command("kubectl delete", [KINDS.into(), shell(&block.name).into()]))
    }

    pub(super) fn scale(&self, workload: &Workload, replicas: i32) -> String {
        let object = format!("{}/{}", workload.kind.to_lowercase(), workload.name);
        let args = [
            shell(&object).into(),
            flag("-n", &workload.namespace),
            format!("--replicas={replicas}"),
        ];
        wrapped(self.command("kubectl scale", args))
    }
}

/// A flag with its value, which stays a value even if it starts with a dash.
pub fn flag(name: &str, value: &str) -> String {
    format!("{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell(value))
}

/// Breaks a command between its parts.
pub fn wrapped(parts: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = Vec::new();
    for part in parts {
        match lines.last_mut() {
            Some(line) if line.len() + part.len() < WIDTH => *line += &format!(" {part}"),
            Some(_) => lines.push(format!("  {part}")),
            None => lines.push(part),
        }
    }
    lines.join(" \\\n")
}
