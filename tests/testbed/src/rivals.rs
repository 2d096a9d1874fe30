//! Two real controllers that fight.

use crate::{Account, Authority, Cluster, Process};

/// The ConfigMap that a [`Rival`] keeps in every namespace. The key is `ca.crt`.
pub const ROOT_CA: &str = "kube-root-ca.crt";

/// A kube-controller-manager that does nothing but publish a root CA of its own.
pub struct Rival {
    pub process: Process,
    pub account: Account,
    /// The value that it wants in `ca.crt`.
    pub root_ca: String,
}

impl Cluster {
    /// Starts two controller-managers, `blue:ca-publisher` and `green:ca-publisher`, which undo
    /// each other in every namespace at 40 writes a second in all. It does not wait for them.
    pub async fn rivals(&self) -> [Rival; 2] {
        let blue = self.account("blue", "ca-publisher").await;
        let green = self.account("green", "ca-publisher").await;
        [self.rival(blue), self.rival(green)]
    }

    /// Starts one controller-manager as `account`.
    pub fn rival(&self, account: Account) -> Rival {
        let root_ca = Authority::new(&account.username).pem();
        let file = self.scratch().write(&format!("rival-{:x}.crt", fastrand::u64(..)), &root_ca);
        let process = self.controller_manager(
            &account,
            &["root-ca-certificate-publisher-controller"],
            &[&format!("--root-ca-file={}", file.display())],
        );
        Rival { process, account, root_ca }
    }
}
