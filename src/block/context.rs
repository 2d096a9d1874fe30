//! The cluster context: what a command has learnt of its cluster, for the commands that it prints.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{installed::InstalledBlock, model::KINDS};
use crate::text::shell;

/// The columns that a command should fit in, under the indent that a terminal gives it.
const WIDTH: usize = 74;

#[derive(Clone, Debug, Default, Serialize)]
pub struct ClusterContext {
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

impl ClusterContext {
    /// A pipeline of commands for this cluster, broken into lines. Each word is quoted already.
    pub(super) fn command(&self, stages: &[&[String]]) -> String {
        let words = stages.iter().flat_map(|stage| stage.iter().chain(&self.flags));
        let mut lines: Vec<String> = Vec::new();
        for word in words {
            match lines.last_mut() {
                Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
                Some(_) => lines.push(format!("  {word}")),
                None => lines.push(word.clone()),
            }
        }
        lines.join(" \\\n")
    }

    pub fn lift(&self, block: &InstalledBlock) -> String {
        self.command(&[&["kubectl delete".into(), KINDS.into(), shell(&block.name).into()]])
    }
}

/// A flag with its value, which stays a value even if it starts with a dash.
pub fn flag(name: &str, value: &str) -> String {
    format!("{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell(value))
}
