//! Pasting what a command has printed.

use std::path::Path;

use crate::{Cluster, stdout, tool};

/// The lines to paste under the first heading of `report` that has `words`.
pub fn under(report: &str, words: &str) -> Option<String> {
    let lines = report.split_once(words)?.1.lines().skip_while(|line| !line.starts_with("    "));
    Some(Vec::from_iter(lines.map_while(|line| line.strip_prefix("    "))).join("\n"))
}

impl Cluster {
    /// Runs `commands` in a shell that has only kubectl and this `loopguard`. They must succeed.
    pub async fn paste(&self, loopguard: impl AsRef<Path>, commands: &str) -> String {
        let kubectl = tool("kubectl");
        let folders = [loopguard.as_ref(), &kubectl].map(|path| path.parent().expect("a folder"));
        let mut shell = self.command("/bin/sh");
        shell.env("PATH", std::env::join_paths(folders).expect("a PATH")).args(["-ec", commands]);
        tokio::task::spawn_blocking(move || stdout(&mut shell)).await.expect("the commands")
    }
}
