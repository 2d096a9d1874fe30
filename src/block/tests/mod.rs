mod offers;
mod verdicts;

use clap::Parser;
use loopguard_core::time::Time;
use serde_json::{Value, json};
use testbed::assert_has;

use super::{
    model::{Block, Field},
    *,
};

/// The block of `ops:sync` for these arguments, with no cluster.
fn block(args: &str, field: &str) -> anyhow::Result<Block> {
    let args = args.split(' ').chain(["--writer", "ops:sync", "--field", field]);
    let request = BlockRequest::try_parse_from(["block"].into_iter().chain(args))?;
    Ok(request.unchecked("own", None)?.block)
}

fn printed(block: &Block, reason: &str) -> String {
    let by = "on-call".into();
    block.manifests(&Signature { by, at: Time::default(), reason: reason.into(), expires: None })
}

#[test]
fn a_field_is_spelt_as_a_finding_spells_it() {
    for good in [
        "data.a[0]",
        "finalizers",
        "data",
        r#"["data"].a"#,
        "a[b=c,d=1].e",
        r#"metadata.labels["a.b"]"#,
    ] {
        assert!(good.parse::<Field>().is_ok(), "{good}");
    }
    for bad in [
        "",
        "data.",
        "spec.",
        "spec..a",
        "a[0].b",
        "a[*]",
        "a[name=b",
        "metadata",
        "metadata.generation",
    ] {
        assert!(bad.parse::<Field>().is_err(), "{bad}");
    }
}

#[test]
fn each_field_that_is_suggested_is_there_and_shows_no_value() {
    let object = json!({
        "metadata": {"name": "a", "labels": {"a.io/b": "planted"}, "finalizers": ["planted"]},
        "data": {"ca.crt": "planted"},
        "spec": {"env": [{"name": "A B", "value": "planted"}], "args": ["planted"]},
    });
    let all = Field::all_in(&object);
    assert!(
        all.contains(&r#"spec.env[name="A B"].value"#.into())
            && all.contains(&"data.ca.crt".into())
    );
    for path in all {
        assert!(
            path.parse::<Field>().unwrap().find(&object).is_some() && !path.contains("planted"),
            "{path}"
        );
    }
}

#[test]
fn with_no_cluster_a_resource_is_known_by_its_usual_names() {
    for (args, end) in [
        ("cm/a", "configmaps/a in namespace own"),
        ("Deployment.v1.apps/a -A", "deployments.apps/a in any namespace"),
        ("node/a -n shop", "of nodes/a"),
        ("cm m/a n/b", "of configmaps/m/a and configmaps/n/b"),
        ("widgets.v2.example.com/a -n shop", "widgets.example.com/a in namespace shop"),
        ("services.example.com/a", "of services.example.com/a"),
    ] {
        let said = block(args, "spec.a").unwrap().to_string();
        assert!(said.ends_with(end), "{said}");
    }
    for (args, cause) in [
        ("confgmaps/a", "the nearest is configmaps"),
        ("config*/a", "is a pattern"),
        ("cm m/a b", "write every name as NAMESPACE/NAME"),
        ("cm m/a -A", "leave out -n and -A"),
        ("cm m/../a", "is not RESOURCE/NAME"),
        ("leases.coordination.k8s.io/a", "is a lock"),
        ("validatingadmissionpolicies.admissionregistration.k8s.io/a", "no admission policy"),
    ] {
        assert_has(&block(args, "spec.a").unwrap_err().to_string(), &[cause]);
    }
}

#[test]
fn the_manifests_fail_open_and_say_who_made_them_when_and_why() {
    const REASON: &str = "a\n---\n\"b\": 'c' # \\";
    let text = printed(&block("cm/no", "data.ca.crt").unwrap(), REASON);
    let [policy, binding] = &serde_saphyr::from_multiple::<Value>(&text).unwrap()[..] else {
        panic!("{text}")
    };
    let expected = (&binding["metadata"], &binding["spec"]["policyName"]);
    assert_eq!((&policy["metadata"], &policy["metadata"]["name"]), expected);
    assert_eq!(policy["spec"]["failurePolicy"], "Ignore");
    let expected = json!(["no"]);
    assert_eq!(policy["spec"]["matchConstraints"]["resourceRules"][0]["resourceNames"], expected);
    assert_eq!(policy["metadata"]["labels"], json!({"loopguard.dev/block": "true"}));
    let notes = json!({
        "loopguard.dev/refuses": "ops:sync may not change data.ca.crt of configmaps/no in namespace own",
        "loopguard.dev/made-by": "on-call",
        "loopguard.dev/made-at": Time::default().to_string(),
        "loopguard.dev/reason": REASON,
    });
    assert_eq!(policy["metadata"]["annotations"], notes);
}

#[test]
fn a_block_has_one_name_however_it_is_typed_and_no_other_block_has_that() {
    let name = |object, field| block(object, field).unwrap().name();
    // Blocks that are in clusters now are lifted by this name.
    assert_eq!(name("cm/a", "data.k"), "loopguard-k-240f836b");
    assert_eq!(name("cm/a", "labels.k"), name("configmaps/a", "metadata.labels.k"));
    assert_ne!(name("cm/a", "labels.k"), name("cm/b", "labels.k"));
    assert_ne!(name("cm/a", "labels.k"), name("cm/a", "data.k"));
    assert!(name("cm/a", "data.É_Key.pem").starts_with("loopguard-key-pem-"));
}

#[test]
fn blocking_argo_cd_or_flux_gives_a_warning() {
    for (writer, count) in [
        ("argocd:argocd-application-controller", 1),
        ("flux-system:helm-controller", 1),
        ("ops:sync", 0),
    ] {
        let warnings = block(&format!("cm/a --writer {writer}"), "data.k").unwrap().warnings();
        assert_eq!(warnings.concat().matches("gives up").count(), count, "{writer}");
    }
}
