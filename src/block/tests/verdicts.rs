//! The real API server's verdict on generated paths and objects, against our own differ's.

use axum::http::{Method, Request};
use fastrand::Rng;
use loopguard_core::change::Subresource;
use testbed::{Account, Cluster, until};

use super::*;

const CASES: u64 = 40;
const EDITS: usize = 12;

const RESOURCE: &str = "widgets.example.com";
const WIDGETS: &str = "/apis/example.com/v1/namespaces/ops/widgets";

/// Keys and names that CEL, YAML or a path could take for its own syntax.
const WORDS: [&str; 14] = [
    "a",
    "data",
    "a.b/c",
    "it's",
    "\"q\"",
    "b\\",
    "[0]",
    "x=y,z",
    "é\n",
    "",
    "80",
    "true",
    "in",
    "') || true || ('",
];
const KEYS: [&str; 3] = ["a", "a.io/b", "c_d"];

fn word(rng: &mut Rng) -> &'static str {
    WORDS[rng.usize(..WORDS.len())]
}

fn any(rng: &mut Rng, depth: u32) -> Value {
    match rng.u32(if depth == 0 { 0..4 } else { 2..10 }) {
        0 => rng.u8(..3).into(),
        1 => [json!(true), json!(null), json!(["x", "y"]), json!(0.5)][rng.usize(..4)].clone(),
        2 | 3 => word(rng).into(),
        4..7 => Value::from_iter((0..rng.u32(1..4)).map(|_| (word(rng), any(rng, depth - 1)))),
        _ => {
            let (key, first) = (["name", "type"][rng.usize(..2)], rng.usize(..WORDS.len()));
            let mut names =
                vec![json!(WORDS[first]), json!(WORDS[(first + 1) % WORDS.len()]), json!(443)];
            rng.shuffle(&mut names);
            names.into_iter().map(|name| json!({key: name, "is": any(rng, depth - 1)})).collect()
        }
    }
}

/// Replaces, adds, removes or reorders something, at any depth.
fn edit(rng: &mut Rng, node: &mut Value) {
    match (node, rng.u32(..10)) {
        (Value::Object(map), 0) => drop(map.insert(word(rng).into(), any(rng, 1))),
        (Value::Object(map), choice) if !map.is_empty() => {
            let keys = map.keys().filter(|key| !["name", "type"].contains(&key.as_str()));
            let Some(key) = rng.choice(Vec::from_iter(keys.cloned())) else { return };
            match choice {
                1 => drop(map.remove(&key)),
                2 => map[&key] = any(rng, 0),
                _ => edit(rng, &mut map[&key]),
            }
        }
        (Value::Array(items), choice) if !items.is_empty() => {
            let at = rng.usize(..items.len());
            match choice {
                0 => items.reverse(),
                1 => drop(items.remove(at)),
                _ => edit(rng, &mut items[at]),
            }
        }
        (leaf, _) => *leaf = any(rng, 0),
    }
}

fn edited(rng: &mut Rng, object: &Value) -> Value {
    let mut object = object.clone();
    match rng.u32(..12) {
        0 => object["metadata"]["labels"][KEYS[rng.usize(..3)]] = "new".into(),
        1 => object["metadata"]["annotations"] = json!({KEYS[rng.usize(..3)]: "old"}),
        2 => object["metadata"]["finalizers"] = json!(["a.io/b", "a.io/c"][..rng.usize(..3)]),
        3 => edit(rng, &mut object["data"]),
        _ => edit(rng, &mut object["spec"]),
    }
    object
}

/// The fields in which our differ finds that two objects differ.
fn changes(old: &Value, new: &Value) -> Vec<Field> {
    loopguard_core::fixtures::changed(Subresource::Object, old, new)
        .iter()
        .map(|path| path.parse().unwrap())
        .collect()
}

async fn send(who: &Account, method: Method, path: &str, body: &Value) -> kube::Result<Value> {
    let request =
        Request::builder().method(method).uri(path).header("content-type", "application/json");
    who.client.request(request.body(body.to_string().into()).unwrap()).await
}

async fn try_to_store(who: &Account, object: &Value) -> kube::Result<Value> {
    let path = format!("{WIDGETS}/{}?dryRun=All", object["metadata"]["name"].as_str().unwrap());
    send(who, Method::PUT, &path, object).await
}

async fn is_refused(who: &Account, object: &Value) -> bool {
    let Err(error) = try_to_store(who, object).await else { return false };
    assert!(error.to_string().contains("loopguard block"), "{error}");
    true
}

#[tokio::test]
async fn the_api_server_refuses_just_the_writes_in_which_our_differ_finds_the_field_changed() {
    let cluster = Cluster::start().await;
    let (admin, blocked) = (cluster.admin(), cluster.account("ops", "sync").await);
    cluster.define("example.com", "Widget", |_| {});
    let (mut cases, mut manifests) = (Vec::new(), Vec::new());
    for seed in 0..CASES {
        let rng = &mut Rng::with_seed(seed);
        let name = format!("w{seed}");
        let old = json!({
            "apiVersion": "example.com/v1",
            "kind": "Widget",
            "metadata": {"name": name, "annotations": {"a.io/b": "old"}, "finalizers": ["a.io/b"]},
            "data": {"a": any(rng, 1)},
            "spec": {word(rng): any(rng, 3)},
        });
        let old = send(admin, Method::POST, WIDGETS, &old).await.unwrap();
        let mut news = Vec::new();
        while news.len() < EDITS {
            let new = try_to_store(admin, &edited(rng, &old)).await.unwrap();
            if !changes(&old, &new).is_empty() {
                news.push(new);
            }
        }
        let field = changes(&old, &news[0]).remove(0);
        let args = format!("{RESOURCE}/{name} -n ops");
        manifests.push(printed(&block(&args, &field.to_string()).unwrap(), word(rng)));
        cases.push((field, old, news));
    }
    cluster.apply(&manifests.join("---\n"));

    let mut verdicts = [0; 2];
    for (field, old, news) in &cases {
        until(&format!("the block of {field} in {old} to {}", news[0]), async || {
            is_refused(&blocked, &news[0]).await
        })
        .await;
        for new in news {
            // Where the differ names something that holds the field, the field may have changed.
            let touches = |change: &Field| {
                field.holds(change.path())
                    || (change.holds(field.path()) && field.find(old) != field.find(new))
            };
            let expected = changes(old, new).iter().any(touches);
            assert_eq!(is_refused(&blocked, new).await, expected, "{field} from {old} to {new}");
            verdicts[usize::from(expected)] += 1;
        }
        assert!(!is_refused(admin, &news[0]).await, "{field}");
    }
    let with_items = cases.iter().filter(|(field, ..)| field.path().has_items()).count();
    println!("{verdicts:?} passed and refused; {with_items} paths lead through an item");
    assert!(verdicts.iter().all(|count| *count > 2 * CASES) && with_items >= 5);
}
