//! Objects with resourceVersions and managedFields, and the reviews of writes to them.

use std::{cell::OnceCell, rc::Rc};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use loopguard_core::{
    admission,
    change::{ANNOTATION, split},
};
use serde_json::{Value, json};
use testbed::{Edit, Moment};

use super::{
    controller::Controller,
    forms::{Form, Version},
    managers::{Managers, Update},
};

/// A version that was stored. It is the old object of many reviews, and is printed once for all.
struct Stored {
    version: Version,
    json: OnceCell<String>,
}

struct Slot {
    form: Form,
    object: Option<Rc<Stored>>,
}

pub struct Store {
    slots: Vec<Slot>,
    version: u64,
    rng: Rng,
    /// Whether any stored object has ever had our annotation.
    pub ever_marked: bool,
}

/// A write on its way through the API server.
pub struct Attempt {
    pub object: usize,
    form: Form,
    old: Option<Rc<Stored>>,
    new: Option<Version>,
}

/// What a client learns.
#[derive(Debug)]
pub struct Answer {
    pub allowed: bool,
    pub would_refuse: bool,
    pub retry_after: bool,
    /// The AdmissionReview that came back.
    pub review: String,
}

impl Store {
    pub fn new(rng: Rng) -> Self {
        Self { slots: Vec::new(), version: 0, rng, ever_marked: false }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// A name that no object has had yet.
    pub fn reserve(&mut self, form: Form) -> usize {
        self.slots.push(Slot { form, object: None });
        self.len() - 1
    }

    pub fn seed(&mut self, form: Form, content: &Edit, moment: Moment) {
        let object = self.reserve(form);
        let attempt = self.attempt(&Controller::account("installer"), object, content, moment);
        self.commit(attempt);
    }

    pub fn get(&self, object: usize) -> &ConfigMap {
        &self.slots[object].object.as_ref().expect("the object exists").version.content
    }

    pub fn data(&self, object: usize, key: &str) -> Option<&str> {
        self.get(object).data.as_ref()?.get(key).map(String::as_str)
    }

    pub fn mark(&self, object: usize) -> Option<&str> {
        self.get(object).metadata.annotations.as_ref()?.get(ANNOTATION).map(String::as_str)
    }

    pub fn attempt(
        &mut self,
        writer: &Controller,
        object: usize,
        edit: &Edit,
        moment: Moment,
    ) -> Attempt {
        let mut attempt = self.deletion(object);
        let old = attempt.old();
        let mut new = old.cloned().unwrap_or_else(|| {
            let uid = format!("{:032x}", self.rng.u128(..));
            let content = testbed::parse(json!({"metadata": {
                "namespace": format!("team-{object}"),
                "name": "shared",
                "uid": uid,
            }}));
            Version { content, managers: Managers::default() }
        });
        edit.apply(&mut new.content, moment);
        new.managers.record(&Update {
            old: old.map(|old| &old.content),
            new: &new.content,
            manager: &writer.manager,
            second: moment.time.as_second(),
            section: attempt.form.section(),
        });
        attempt.new = Some(new);
        attempt
    }

    pub fn deletion(&self, object: usize) -> Attempt {
        let slot = &self.slots[object];
        Attempt { object, form: slot.form, old: slot.object.clone(), new: None }
    }

    pub fn has_moved_on(&self, attempt: &Attempt) -> bool {
        let address = |stored: &Option<Rc<Stored>>| stored.as_ref().map(Rc::as_ptr);
        address(&self.slots[attempt.object].object) != address(&attempt.old)
    }

    /// Says whether anything was stored.
    pub fn commit(&mut self, mut attempt: Attempt) -> bool {
        if attempt.changes_nothing() {
            return false;
        }
        self.version += 1;
        if let Some(Version { content: new, .. }) = &mut attempt.new {
            new.metadata.resource_version = Some(self.version.to_string());
            self.ever_marked |=
                new.metadata.annotations.iter().any(|all| all.contains_key(ANNOTATION));
        }
        self.slots[attempt.object].object =
            attempt.new.map(|version| Stored { version, json: OnceCell::new() }.into());
        true
    }
}

impl Attempt {
    fn old(&self) -> Option<&Version> {
        self.old.as_ref().map(|stored| &stored.version)
    }

    pub fn changes_nothing(&self) -> bool {
        self.old() == self.new.as_ref()
    }

    pub fn is_delete(&self) -> bool {
        self.new.is_none()
    }

    pub fn review(&self, writer: &Controller) -> Vec<u8> {
        let operation = match (&self.old, &self.new) {
            (None, _) => "CREATE",
            (_, None) => "DELETE",
            _ => "UPDATE",
        };
        let metadata =
            &self.old().or(self.new.as_ref()).expect("there is an object").content.metadata;
        let render = |version| self.form.render(version, writer);
        let old = match &self.old {
            Some(old) if writer.subresource.is_empty() => {
                old.json.get_or_init(|| render(self.old()))
            }
            _ => &render(self.old()),
        };
        let new = render(self.new.as_ref());
        let (plural, group) = split(self.form.resource());
        let extra = writer.pod.map(|pod| {
            format!(r#","extra":{{"authentication.kubernetes.io/pod-name":["{pod}"]}}"#)
        });
        format!(
            r#"{{"request":{{"uid":"u","resource":{{"group":"{group}","resource":"{plural}"}},"subResource":"{}","namespace":"{}","name":"{}",
            "operation":"{operation}","userInfo":{{"username":"{}"{}}},"dryRun":{},"options":{{"fieldManager":"{}"}},"object":{new},"oldObject":{old}}}}}"#,
            writer.subresource,
            metadata.namespace.as_deref().filter(|_| self.form.is_namespaced()).unwrap_or_default(),
            metadata.name.as_deref().unwrap_or_default(),
            writer.user,
            extra.unwrap_or_default(),
            writer.dry_run,
            writer.manager,
        )
        .into_bytes()
    }

    pub fn audit_event(
        &self,
        writer: &Controller,
        code: u16,
        now: loopguard_core::time::Time,
    ) -> String {
        let metadata = &self.new.as_ref().expect("controllers only update").content.metadata;
        let event = json!({
            "verb": "update",
            "requestURI": if writer.dry_run { "/?dryRun=All" } else { "/" },
            "user": {
                "username": writer.user,
                "extra": {"authentication.kubernetes.io/pod-name": writer.pod.as_slice()},
            },
            "objectRef": {
                "resource": self.form.resource(),
                "namespace": metadata.namespace,
                "name": metadata.name,
                "resourceVersion": metadata.resource_version,
            },
            "responseStatus": {"code": code},
            "requestReceivedTimestamp": now,
        });
        format!("{event}\n")
    }

    /// Applies the patch in a mutating hook's response. One that does not apply fails the test.
    pub fn patch(&mut self, response: &Value) {
        let Some(patch) = response["patch"].as_str() else { return };
        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
        let new = self.new.as_mut().expect("a delete is never patched");
        let mut object = json!(new.content);
        json_patch::patch(&mut object, &patch).expect("the patch applies");
        let mut object: ConfigMap = testbed::parse(object);
        object.metadata.annotations.take_if(|all| all.is_empty());
        let bytes: usize = object
            .metadata
            .annotations
            .iter()
            .flatten()
            .map(|(key, value)| key.len() + value.len())
            .sum();
        assert!(bytes <= 256 * 1024, "the patch takes the annotations past their limit");
        new.content = object;
    }
}

impl Answer {
    pub fn unseen() -> Self {
        Self { allowed: true, would_refuse: false, retry_after: false, review: String::new() }
    }
}

impl From<admission::Answer> for Answer {
    /// Searches the JSON, since parsing it would slow each review. In a name a quote is escaped.
    fn from(answer: admission::Answer) -> Self {
        let review = String::from_utf8(answer.body).unwrap();
        let allowed = review.contains(r#""allowed":true"#);
        Self {
            allowed,
            would_refuse: review.contains(r#""verdict":"would-refuse""#),
            retry_after: !allowed && review.contains(r#""retryAfterSeconds":"#),
            review,
        }
    }
}
