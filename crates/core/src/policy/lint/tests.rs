use crate::policy::{BUILTIN, Checked};

fn warnings(policy: &str) -> Vec<String> {
    let checked = Checked::file(policy.as_bytes()).unwrap_or_else(|e| panic!("{policy}: {e}"));
    checked.warnings.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_warns(policy: &str, expected: &[&str]) {
    let found = warnings(policy);
    let has_all = found.len() == expected.len()
        && found
            .iter()
            .zip(expected)
            .all(|(text, parts)| parts.split('…').all(|p| text.contains(p)));
    assert!(has_all, "{policy} gave {found:#?}");
}

#[test]
fn a_slip_in_the_shape_of_a_rule_is_named_with_its_line() {
    let (idle, dash) = ("has no setting", "`mode: enforce` applies to every write…remove the dash");
    for (rules, expected) in [
        ("- match: {namespace: a}\n", &["line 2: rule 1 has no setting"][..]),
        ("- name: x\n  mode:\n  thresholds: {}\n", &[idle]),
        ("- match: {namespace: a}\n- mode: enforce\n", &[idle, &format!("line 3: rule 2…{dash}")]),
        ("- mode: enforce\n- match: {namespace: a}\n", &[&format!("line 2: …{dash}"), idle]),
        ("- match: {name: a}\n  keeper: b\n- mode: enforce\n", &[&format!("line 4: …{dash}")]),
        ("- match: {name: a}\n- exempt: true\n", &[idle, "sets `exempt` for every write"]),
        ("- match:\n    labels: {}\n  mode: enforce\n", &["line 3: `labels` is empty"]),
        ("- match: {labels: {v: 1.10}}\n  mode: enforce\n", &["reads `1.10` as `1.1`"]),
        // Each of these is meant.
        ("- mode: enforce\n", &[]),
        ("- requireKeeper: true\n", &[]),
        ("- {match: {name: a}, mode: audit}\n- mode: enforce\n", &[]),
        ("- {match: {name: a}, exempt: true}\n- mode: enforce\n", &[]),
        ("- {match: {name: a}, keeper: b}\n- {match: {}, mode: enforce}\n", &[]),
        ("- {match: {labels: {a: true, b: 7}}, mode: enforce}\n", &[]),
    ] {
        assert_warns(&format!("rules:\n{rules}"), expected);
    }
}

#[test]
fn a_rule_is_shadowed_only_by_one_that_matches_all_its_writes() {
    for (first, second, is_shadowed) in [
        ("", "namespace: shop", true),
        ("namespace: 'team-*'", "namespace: [team-a, 'team-b*'], name: x", true),
        ("namespace: 'team-*'", "namespace: [team-a, shop]", false),
        ("namespace: 'team-?'", "namespace: 'team-*'", false),
        ("namespace: shop", "", false),
        ("namespace: shop, name: a", "namespace: shop", false),
        ("resource: Secret", "resource: secrets", true),
        ("resource: secrets", "resource: configmaps", false),
        ("writer: 'shop:*'", "writer: 'system:serviceaccount:shop:a'", true),
        ("field: ca.crt", "field: data.ca.crt", true),
        ("field: data.ca.crt", "field: ca.crt", false),
        ("labels: {a: '*'}", "labels: {a: x, b: z}", true),
        ("namespaceLabels: {a: x}", "labels: {a: x}", false),
        ("hasFields: [data.a]", "hasFields: [data.a, data.b]", true),
        ("hasFields: [data.a, data.b]", "hasFields: [data.a]", false),
    ] {
        let policy = format!(
            "rules:\n- {{match: {{{first}}}, mode: enforce}}\n- {{match: {{{second}}}, mode: audit}}"
        );
        let expected = ["line 3: rule 2 is shadowed: rule 1…`mode`"];
        assert_warns(&policy, &expected[..usize::from(is_shadowed)]);
    }
    assert_warns("rules: [{keeper: a}, {keeper: b}, {thresholds: {gap: 1m}}]", &[]);
    assert_warns(
        "rules: [{thresholds: {gap: 1m}}, {thresholds: {gap: 2m, longestProbe: 1s}}]",
        &["sets `thresholds.gap` first"],
    );
}

#[test]
fn a_pattern_that_can_match_nothing_comes_with_the_right_form() {
    let writers =
        ["system:serviceaccount:shop/sync", "system:serviceaccounts:shop", "system:masters"];
    for (key, form, patterns) in [
        ("keeper", "NAMESPACE:ACCOUNT", &["platform/injector", "shop:sync/sync-0"][..]),
        ("keeper", "one glob", &["a:b, c:d"]),
        ("writer", "NAMESPACE:ACCOUNT", &writers),
        ("writer", "one glob", &["system:serviceaccount:shop:.*"]),
        ("namespace", "one glob", &["shop,web", "team-{a,b}", "^(shop|web)$", "!prod", "shop "]),
        ("namespace", "lower-case", &["shop web", "team.*", "team-[0-9]+", "Shop", "my_shop"]),
        ("name", "lower-case", &["shop/db", "secret/db"]),
        ("name", "one glob", &["^db-.*$"]),
        ("resource", "`secrets`", &["secrest"]),
        ("field", "one glob", &[r"data.ca\.crt", "data.a,data.b"]),
        (
            "field",
            "`data.ca.crt`",
            &["/data/ca.crt", ".data.ca", "data[\"ca.crt\"]", "stringData.a"],
        ),
        ("field", "`metadata.labels.*`", &["data", "annotations", "metadata.label.app"]),
        ("field", "[name=app]", &["spec.containers[0].image"]),
        ("hasFields", "only keys", &["$.spec.replicas"]),
    ] {
        for pattern in patterns {
            let expected = format!("line 3: {key} `{pattern}` can match nothing: …{form}");
            assert_warns(&rule_with(key, pattern), &[&expected]);
        }
    }
    assert_warns("rules: [{match: {labels: {a=b: x}}, mode: audit}]", &["KEY: VALUE"]);
    assert_warns("rules: [{match: {namespaceLabels: {a: '!b'}}, mode: audit}]", &["one glob"]);
}

#[test]
fn names_that_really_occur_raise_no_warning() {
    for (key, patterns) in [
        ("keeper", "A shop:sync sync-7d9f-* system:serviceaccount:a:b alice@example.com"),
        ("writer", "arn:aws:iam::1:role/deploy */deploy https://issuer.example/x#sub CN=a,O=b"),
        ("writer", r"auth0|123 CORP\alice system:serviceaccount:* system:node:* oidc:a.b@c"),
        ("namespace", "* team-? kube-*"),
        ("name", "kube-root-ca.crt sh.helm.release.v1.* system:aggregate-to-edit"),
        ("resource", "Secret cm secretstores *.apps"),
        ("fieldManager", "Go-http-client kubectl-client-side-apply"),
        (
            "field",
            "ca.crt .dockerconfigjson data..dockerconfigjson metadata.json data.* $.status.*",
        ),
        (
            "field",
            r#"annotations.a.io/* finalizers spec.ports[port=80,protocol=TCP].name a["b.c"]"#,
        ),
    ] {
        patterns.split(' ').for_each(|pattern| assert_warns(&rule_with(key, pattern), &[]));
    }
    assert_warns(BUILTIN, &[]);
}

fn rule_with(key: &str, pattern: &str) -> String {
    match key {
        "keeper" => format!("rules:\n- name: x\n  keeper: '{pattern}'"),
        _ => format!("rules:\n- mode: audit\n  match: {{{key}: '{pattern}'}}"),
    }
}
