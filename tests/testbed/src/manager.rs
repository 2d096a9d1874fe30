//! The real kube-controller-manager, with some of its controllers.

use std::process::Command;

use crate::{Account, Cluster, Process, tool};

impl Cluster {
    /// Starts these controllers, which all write as `account`. It does not wait for them.
    pub fn controller_manager(
        &self,
        account: &Account,
        controllers: &[&str],
        flags: &[&str],
    ) -> Process {
        let mut command = Command::new(tool("kube-controller-manager"));
        command
            .arg(format!("--controllers={}", controllers.join(",")))
            .args(["--leader-elect=false", "--secure-port=0"])
            .args(flags)
            .arg("--kubeconfig")
            .arg(&account.kubeconfig);
        let log = format!("manager-{:x}.log", fastrand::u64(..));
        Process::spawn(&mut command, &self.scratch().join(&log))
    }
}
