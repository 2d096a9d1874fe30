//! An archive's binary, in a root that holds only another distribution's C library.

use std::{fs, process::Command};

use crate::{
    release::{Release, given},
    stage::*,
};

/// The API server's certificate has this name, and only the root's own hosts file gives its
/// address.
const HOST: &str = "localhost";

#[tokio::test]
#[ignore = "make archive-test"]
async fn on_centos_7s_c_library_it_reaches_an_api_server_by_name() {
    let (root, cluster) = (Scratch::default(), Cluster::start().await);
    let release = Release::new(&given("ARCHIVE_BINARY"), "loopguard");
    fs::copy(release.install_plugin().join("loopguard"), root.join("loopguard")).unwrap();
    let libraries = tool("ldd").with_file_name("../../lib64");
    stdout(Command::new("cp").arg("-a").arg(libraries).arg(root.path()));
    std::os::unix::fs::symlink("lib64", root.join("lib")).unwrap();
    // Most distributions name a module here that is not built into glibc.
    root.write("etc/nsswitch.conf", "hosts: db files\n");
    let kubeconfig = fs::read_to_string(cluster.kubeconfig()).unwrap();
    root.write("kubeconfig", kubeconfig.replace("127.0.0.1", HOST));

    let mut watch = Command::new("unshare");
    watch.env_clear().env("PATH", "/usr/bin:/bin").args(["--map-root-user", "--root"]);
    watch.arg(root.path()).args(["/loopguard", "watch", "secrets", "--for=2s", "-ojson"]);
    watch.arg("--kubeconfig=/kubeconfig");

    let unknown = watch.output().unwrap();
    assert_eq!(unknown.status.code(), Some(1), "{unknown:?}");
    assert_has(&String::from_utf8_lossy(&unknown.stderr), &["failed to lookup address"]);

    root.write("etc/hosts", format!("127.0.0.1 {HOST}\n"));
    let report: serde_json::Value = serde_json::from_str(&stdout(&mut watch)).unwrap();
    let mut resources = list(&report["watch"]["resources"]).iter();
    let secrets = resources.find(|one| one["resource"] == "secrets").unwrap();
    assert!(secrets["watched"].is_object(), "{report:#}");
}
