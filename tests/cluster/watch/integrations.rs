//! The Go helper and the GitHub Action, which other projects run in their own CI.

use std::{fs::read_to_string, path::Path};

use super::*;
use crate::render::documents;

const GO_TEST: &str = r#"package quiet

import ("os"; "testing")

func TestQuiet(t *testing.T) {
	kubeconfig, _ := os.ReadFile(os.Getenv("KUBECONFIG"))
	Expect(t, kubeconfig, os.Getenv("NAMESPACE"), "--for=3s")
}"#;

#[tokio::test]
async fn each_passes_a_quiet_namespace_and_fails_one_with_a_stamp() {
    let cluster = Cluster::start().await;
    let account = cluster.account("restless", "operator").await;
    cluster.namespace("calm").await;
    account.create("restless", NAME, &Edit::nothing()).await;
    let _stamper = account.control("restless", NAME, Wakes::After(500), Edit::stamp("data.at"));

    let source = |name: &str| read_to_string(format!("{ROOT}/integrations/quiet/{name}")).unwrap();
    let scratch = cluster.scratch();
    scratch.write("quiet.go", source("quiet.go"));
    scratch.write("quiet_test.go", GO_TEST);
    let action = documents(&source("action.yml")).remove(0);
    let step = &action["runs"]["steps"][0];
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    for (namespace, is_quiet) in [("calm", true), ("restless", false)] {
        let mut go = cluster.command(tool("go"));
        go.args(["test", "-count=1", "-vet=off", "quiet.go", "quiet_test.go"])
            .env("NAMESPACE", namespace);

        // This is how a runner starts a step whose shell is bash.
        let mut bash = cluster.command("bash");
        bash.args(["--noprofile", "--norc", "-eo", "pipefail", "-c", text(&step["run"])]);
        let inputs = json!({"namespace": namespace, "for": "3s", "settle": "3s"});
        for (variable, expression) in step["env"].as_object().unwrap() {
            let input = text(expression)
                .trim_matches(['$', '{', '}', ' '])
                .strip_prefix("inputs.")
                .unwrap();
            let default = &action["inputs"][input]["default"];
            bash.env(variable, text(inputs.get(input).unwrap_or(default)));
        }
        bash.env("GITHUB_STEP_SUMMARY", namespace);
        for mut command in [go, bash] {
            command.current_dir(scratch.path()).env("PATH", &path);
            let output = output_of(command).await;
            let names_the_field = String::from_utf8_lossy(&output.stdout).contains("data.at");
            assert_eq!([output.status.success(), !names_the_field], [is_quiet; 2], "{output:?}");
        }
        let written = |name| read_to_string(scratch.join(name)).unwrap();
        assert_has(&written(namespace), &["# Whether the writes stop"]);
        assert_eq!(written("quiet.xml").contains("<failure"), !is_quiet);
    }
}
