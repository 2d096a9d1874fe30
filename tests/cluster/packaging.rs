//! The product as people get it. Each needs an optimised build, so `make packaging` has them.

use std::{
    fs::{Permissions, set_permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use crate::stage::*;

fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(ROOT).env("CARGO_TARGET_DIR", format!("{ROOT}/target"));
    command
}

fn assert_stripped(binary: &Path) {
    let sections = stdout(Command::new("readelf").arg("--sections").arg(binary));
    assert!(sections.contains(".text") && !sections.contains(".symtab"), "{sections}");
}

async fn judges_a_fight(cluster: Cluster, binary: &Path) -> Stage {
    let stage = Stage::on(cluster, "shop", &Serve::new(binary, "enforce")).await;
    assert_limited(&stage.rivals()).await;
    stage
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn installed_from_a_clone_or_a_git_url_it_judges_a_fight() {
    let scratch = Scratch::default();
    let url = format!("file://{}", Path::new(ROOT).canonicalize().unwrap().display());
    // A fresh clone has only what is committed.
    stdout(Command::new("git").current_dir(scratch.path()).args(["clone", &url, "clone"]));
    for source in [&["--path", "clone"][..], &["--git", &url, "loopguard"]] {
        stdout(
            cargo()
                .current_dir(scratch.path())
                .args(["install", "--locked", "--force", "--root", "."])
                .args(source),
        );
        let binary = scratch.join("bin/loopguard");
        assert_stripped(&binary);
        judges_a_fight(Cluster::start().await, &binary).await;
    }
}

/// The Dockerfile's build stage needs a registry, so its one command runs outside, and its result
/// stands in for that stage.
#[tokio::test]
#[ignore = "needs a dist build, buildah and root"]
async fn the_image_is_small_and_under_any_uid_reports_with_its_pods_token() {
    let (scratch, dockerfile) =
        (Scratch::default(), std::fs::read_to_string(format!("{ROOT}/Dockerfile")).unwrap());
    let build = dockerfile.lines().find_map(|line| line.strip_prefix("RUN cargo ")).unwrap();
    stdout(cargo().args(build.trim_end_matches([' ', '\\']).split(' ')));
    let (images, binary) = (Images::default(), Path::new(ROOT).join("target/dist/loopguard"));
    assert_stripped(&binary);
    let image = images.build(Path::new(ROOT), &binary);
    images.buildah(&["from", "--pull-never", "--name=guard", &image.0]);
    let usage = stdout(Command::new("du").arg("-sb").arg(images.buildah(&["mount", "guard"])));
    let size: u64 = usage.split('\t').next().unwrap().parse().unwrap();
    eprintln!("the image holds {size} bytes");
    assert!(size < 25_000_000);

    // A killed buildah leaves its container running, unless their namespace ends with it.
    let buildah = format!("unshare --pid --kill-child --mount-proc {}", images.command().join(" "));
    let cluster = Cluster::start().await;
    let (token, ca) = (cluster.install_reporting().await.token, cluster.authority().pem());
    let account =
        scratch.mount("account", &[("token", &token), ("ca.crt", &ca), ("namespace", "loopguard")]);
    let (account, port) = (account.display(), cluster.port());
    let script = format!(
        "#!/bin/sh\nexport PATH=/usr/bin:/usr/sbin:/bin\nchmod 755 .\nexec {buildah} run --isolation=chroot --user=1000650000:0 \
         --env KUBERNETES_SERVICE_HOST=127.0.0.1 --env KUBERNETES_SERVICE_PORT={port} --workingdir /work --volume \"$PWD:/work:ro\" \
         --volume {account}:/var/run/secrets/kubernetes.io/serviceaccount:ro guard -- /loopguard \"$@\""
    );
    let container = scratch.write("container", script);
    set_permissions(&container, Permissions::from_mode(0o755)).unwrap();
    only_write_loop(&judges_a_fight(cluster, &container).await.cluster, "refusing").await;
}
