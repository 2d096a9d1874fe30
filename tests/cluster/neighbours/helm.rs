//! helm, through the life of a release.

use super::*;

const CHART: &str = "{apiVersion: v2, name: shop, version: 1.0.0}";
const TEMPLATES: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {version: "{{ .Values.version }}"}
---
apiVersion: v1
kind: Secret
metadata: {name: credentials}
stringData: {password: "of-{{ .Values.version }}"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels: {app: shop}
      annotations: {checksum/settings: "{{ toJson .Values | sha256sum }}"}
    spec: {containers: [{name: shop, image: "shop:{{ .Values.version }}"}]}
"#;

/// Each command, and the version that it leaves installed.
const STEPS: [(&str, &str); 5] = [
    ("install shop ./chart --set=version=1", "1"),
    ("upgrade shop ./chart --set=version=2", "2"),
    ("upgrade shop ./chart --set=version=3", "3"),
    ("rollback shop 2", "2"),
    ("upgrade shop ./chart --set=version=4 --history-max=3", "4"),
];

async fn life_of_a_release(policy: Policy) -> guarded::Seen {
    let guarded = Guarded::start(policy).await;
    let account = guarded.account("pipeline").await;
    guarded.cluster.scratch().write("chart/Chart.yaml", CHART);
    guarded.cluster.scratch().write("chart/templates/all.yaml", TEMPLATES);
    let helm = async |args: &str| {
        let mut command = guarded.command(tool("helm"), &account);
        command.args(["--namespace", NAMESPACE]).args(args.split(' '));
        attempt(command).await
    };
    for (step, version) in STEPS {
        while let Err(error) = helm(step).await {
            // The limit may reject the chart's own objects. The release must not be left locked.
            assert!(policy == Policy::Limited && error.contains("loopguard"), "{step}: {error}");
            let status = helm("status shop -ojson").await.unwrap();
            assert_has(&status, &[r#""status":"failed""#]);
            pause(11).await;
        }
        assert_eq!(guarded.get("configmaps/settings").await["data"]["version"], version);
        let deployed = guarded.get("secrets?labelSelector=status%3Ddeployed").await;
        assert_eq!(list_at(&deployed, "items").len(), 1, "after {step}");
    }
    helm("uninstall shop").await.unwrap();
    assert_eq!(guarded.get("secrets").await["items"], json!([]));
    guarded.finish().await
}

#[tokio::test]
async fn by_default() {
    life_of_a_release(Policy::Default).await.assert_undisturbed();
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn under_a_write_limit() {
    life_of_a_release(Policy::Limited).await.assert_only_paced(&["settings", "credentials"]);
}
