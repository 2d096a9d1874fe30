//! The files that `make dist` makes. The node tests install from them too.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{render::*, stage::*};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const URL: &str = "https://example.com/releases";

/// A path that the Makefile gives in a variable.
pub fn given(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("run this through make, which sets {variable}"))
        .into()
}

pub struct Release(Scratch);

impl Release {
    pub fn new(binary: &Path, image: &str) -> Self {
        let release = Self(Scratch::default());
        stdout(
            Command::new(format!("{ROOT}/release/archive.sh")).arg(binary).arg(release.0.path()),
        );
        stdout(&mut release.assemble(image));
        release
    }

    fn assemble(&self, image: &str) -> Command {
        let mut command = Command::new(format!("{ROOT}/release/assemble.sh"));
        command.arg(self.0.path()).args([image, URL]);
        command
    }

    pub fn chart(&self) -> String {
        self.0.join(&format!("loopguard-{VERSION}.tgz")).display().to_string()
    }

    pub fn install_yaml(&self) -> String {
        self.0.join("install.yaml").display().to_string()
    }

    /// Follows the krew manifest as krew does, and gives the directory to put on `PATH`.
    pub fn install_plugin(&self) -> PathBuf {
        let manifest = &documents(&fs::read_to_string(self.0.join("loopguard.yaml")).unwrap())[0];
        assert_eq!(manifest["spec"]["version"], format!("v{VERSION}"));
        let os = std::env::consts::OS.replace("macos", "darwin");
        let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let is_ours = |platform: &&Value| {
            platform["selector"]["matchLabels"] == serde_json::json!({"os": os, "arch": arch})
        };
        let platform = list(&manifest["spec"]["platforms"]).iter().find(is_ours).unwrap();
        let text = |key: &str| platform[key].as_str().unwrap();

        let archive = text("uri").strip_prefix(&format!("{URL}/")).unwrap();
        assert_eq!(self.sha256(archive), text("sha256"));
        let store = self.0.join("plugins");
        fs::create_dir(&store).unwrap();
        stdout(Command::new("tar").arg("-xzf").arg(self.0.join(archive)).arg("-C").arg(&store));
        assert!(store.join("LICENSE").exists(), "krew's index asks for the licence");
        let name = manifest["metadata"]["name"].as_str().unwrap();
        symlink(text("bin"), store.join(format!("kubectl-{name}"))).unwrap();
        store
    }

    fn sha256(&self, file: &str) -> String {
        let mut openssl = Command::new("openssl");
        stdout(openssl.args(["dgst", "-sha256", "-r"]).arg(self.0.join(file)))[..64].into()
    }

    /// The images that the chart and install.yaml run.
    fn images(&self) -> [Value; 2] {
        let mut helm = Command::new(tool("helm"));
        let chart = stdout(helm.args(["template", "--kube-version=1.34.3", &self.chart()]));
        [chart, fs::read_to_string(self.install_yaml()).unwrap()].map(|yaml| {
            let pod =
                find(&documents(&yaml), "Deployment", "loopguard")["spec"]["template"].clone();
            pod["spec"]["containers"][0]["image"].clone()
        })
    }
}

#[test]
fn a_release_has_a_plugin_that_runs_true_checksums_and_installs_of_the_given_image() {
    let release = Release::new(Path::new(BINARY), "example.com/team/guard");
    let sums = fs::read_to_string(release.0.join("SHA256SUMS")).unwrap();
    assert_eq!(sums.lines().count() + 1, fs::read_dir(release.0.path()).unwrap().count());
    for (sum, file) in sums.lines().map(|line| line.split_once("  ").unwrap()) {
        assert_eq!(release.sha256(file), sum, "{file}");
    }
    let mut kubectl = Command::new(tool("kubectl"));
    kubectl.env("PATH", release.install_plugin()).args(["loopguard", "--help"]);
    assert_has(&stdout(&mut kubectl), &["Usage: kubectl loopguard"]);

    assert_eq!(release.images(), [format!("example.com/team/guard:{VERSION}").as_str(); 2]);
    let digest = format!("@sha256:{}", "a".repeat(64));
    for (image, chart, install) in [
        ("example.com:5000/guard:1.10", ":1.10", ":1.10".to_owned()),
        (&format!("example.com:5000/guard:7{digest}"), &digest, format!(":7{digest}")),
    ] {
        stdout(&mut release.assemble(image));
        let wanted =
            [chart, &install].map(|end| Value::from(format!("example.com:5000/guard{end}")));
        assert_eq!(release.images(), wanted);
        // `helm upgrade --reuse-values` would carry these over to the next release.
        let values = stdout(Command::new(tool("helm")).args(["show", "values", &release.chart()]));
        assert_has(&values, &[r#"tag: """#, r#"digest: """#]);
    }
    for image in ["", "example.com/Team/guard", "guard:a b", "guard@sha256:short"] {
        let output = release.assemble(image).output().unwrap();
        assert!(!output.status.success(), "{image}");
        assert_has(&String::from_utf8_lossy(&output.stderr), &["is not REPOSITORY[:TAG][@DIGEST]"]);
    }
}

/// `UPDATE_GENERATED=1 cargo test generated` rewrites the files.
#[test]
fn the_generated_versions_of_the_chart_and_the_kustomization_are_the_crates() {
    for file in ["manifests/chart/Chart.yaml", "manifests/base/kustomization.yaml"] {
        let path = format!("{ROOT}/{file}");
        let with_version = |line: &str| match line.split_once(": ") {
            Some((key, _)) if ["version", "appVersion", "newTag"].contains(&key.trim()) => {
                format!("{key}: {VERSION}\n")
            }
            _ => format!("{line}\n"),
        };
        if std::env::var_os("UPDATE_GENERATED").is_some() {
            let text: String =
                fs::read_to_string(&path).unwrap().lines().map(with_version).collect();
            fs::write(&path, text).unwrap();
        }
    }
    for rendered in [kustomize("."), charted(&[])] {
        let pod = &find(&rendered, "Deployment", "loopguard")["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["image"], format!("loopguard:{VERSION}"));
    }
}
