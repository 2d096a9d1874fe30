//! Reads what earlier releases have stored. Nothing else knows their forms.

use kube::api::ObjectMeta;
use loopguard_core::time::Time;
use serde_json::{Map, Value};

/// Why version 0.1 had chosen a keeper by itself.
const GUESSES: [&str; 5] = ["never-refused", "stands-longest", "present", "owner", "tie"];

/// Brings a stored loop into today's form. Says whether it held the uid of a Secret, which must not
/// stay stored: whoever knows one can send a review in its name.
pub fn upgrade(stored: &mut Map<String, Value>) -> bool {
    // A suspicion that was dismissed is no loop.
    if stored.get("handshake") == Some(&Value::Bool(true)) {
        stored.clear();
    }
    if stored
        .get("keeper")
        .is_some_and(|keeper| GUESSES.iter().any(|guess| keeper["why"] == *guess))
    {
        stored.remove("keeper");
    }
    // Each replica had an entry of its own, with an expiry.
    if let Some(Value::Array(entries)) = stored.remove("replicas")
        && let Some(latest) =
            entries.iter().filter_map(|it| Time::parse(it["expires"].as_str()?)).max()
    {
        stored.entry("expires").or_insert(serde_json::json!(latest));
    }
    stored.values_mut().map(clear_uids_of_secrets).max() == Some(true)
}

fn clear_uids_of_secrets(json: &mut Value) -> bool {
    let is_exposed = json["resource"] == "secrets" && json["uid"].as_str() > Some("");
    if is_exposed {
        json["uid"] = "".into();
    }
    let within = match json {
        Value::Array(items) => items.iter_mut().map(clear_uids_of_secrets).max(),
        Value::Object(members) => members.values_mut().map(clear_uids_of_secrets).max(),
        _ => None,
    };
    is_exposed || within == Some(true)
}

/// The terms of a decision in `spec.{spec_key}`, which version 0.1 stored in an `annotation`. They
/// do not apply to a value that another client has written since, as `kubectl patch` does.
pub fn terms<'a>(metadata: &'a ObjectMeta, annotation: &str, spec_key: &str) -> Option<&'a String> {
    let mut managed =
        metadata.managed_fields.iter().flatten().filter_map(|it| it.fields_v1.as_ref());
    let is_rewritten = managed.any(|fields| {
        fields.0["f:spec"].get(format!("f:{spec_key}")).is_some()
            && fields.0["f:metadata"]["f:annotations"].get(format!("f:{annotation}")).is_none()
    });
    metadata.annotations.as_ref()?.get(annotation).filter(|_| !is_rewritten)
}
