//! The AdmissionReview that goes back.

use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::{AddOperation, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde::Serialize;
use serde_json::json;
use serde_with::skip_serializing_none;

use crate::{
    enforce::{Limit, Mark},
    finding::{Cause, Outcome, Shape, Verdict},
    write::{ANNOTATION, Object},
};

/// The API server fails a write at 256 KiB. The last one is left to later webhooks.
const MAX_ANNOTATIONS: usize = 255 * 1024;

#[skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    status: Option<Status>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    audit_annotations: Option<AuditAnnotations<'a>>,
    patch_type: Option<&'static str>,
    patch: Option<String>,
}

#[derive(Serialize)]
struct Status {
    status: &'static str,
    code: u16,
    reason: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Details>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    retry_after_seconds: u8,
}

/// The form is fixed, for `scan` and for users' own queries: see docs/formats.md. The API server puts
/// the webhook's name before each key, and takes only strings.
#[skip_serializing_none]
#[derive(Serialize)]
struct AuditAnnotations<'a> {
    verdict: Outcome,
    message: String,
    #[serde(rename = "loop")]
    name: Option<&'a str>,
    shape: Option<Shape>,
    field: Option<&'a str>,
    writers: Option<String>,
    keeper: Option<String>,
}

impl<'a> AuditAnnotations<'a> {
    fn new(verdict: Outcome, cause: &'a Cause, message: String) -> Self {
        let notice = if let Cause::Loop(notice) = cause { Some(notice) } else { None };
        Self {
            verdict,
            message,
            name: notice.map(|notice| &*notice.name),
            shape: notice.map(|notice| notice.shape),
            field: notice.and_then(|notice| notice.field.as_deref()),
            writers: notice.and_then(|notice| serde_json::to_string(&notice.writers).ok()),
            keeper: notice.and_then(|notice| serde_json::to_string(notice.keeper.as_ref()?).ok()),
        }
    }
}

impl<'a> Response<'a> {
    pub fn allow(uid: &'a str) -> Self {
        Self { uid, allowed: true, ..Self::default() }
    }

    pub fn judged(uid: &'a str, verdict: &'a Verdict) -> Self {
        let mut response = Self::allow(uid);
        let Some(cause) = &verdict.cause else { return response };
        let (refused, would_refuse) =
            (verdict.outcome == Outcome::Refused, verdict.outcome == Outcome::WouldRefuse);
        let message = match cause {
            Cause::Loop(notice) if refused => notice.refusal(),
            Cause::Loop(notice) => notice.remark(would_refuse),
            Cause::Limit(limit) => limit.message(refused),
        };
        if verdict.warn {
            response.warnings.push(match cause {
                Cause::Loop(notice) => notice.warning(would_refuse),
                Cause::Limit(_) => message.clone(),
            });
        }
        if refused {
            let status = refusal(cause, verdict.refusal_code, message.clone());
            (response.allowed, response.status) = (false, Some(status));
        }
        response.audit_annotations = Some(AuditAnnotations::new(verdict.outcome, cause, message));
        response
    }

    /// A patch that does not apply fails the write, so it is built from the object as it was sent.
    pub fn marked(uid: &'a str, mark: Mark, object: &Object<'_>) -> Self {
        let annotations = PointerBuf::from_tokens(["metadata", "annotations"]);
        let path = annotations.with_trailing_token(ANNOTATION);
        let operation = match mark {
            Mark::Leave => return Self::allow(uid),
            Mark::Set(name)
                if object.annotation_bytes() + ANNOTATION.len() + name.len() > MAX_ANNOTATIONS =>
            {
                return Self::allow(uid);
            }
            Mark::Set(name) if object.has_annotations() => {
                PatchOperation::Add(AddOperation { path, value: name.into() })
            }
            Mark::Set(name) => PatchOperation::Add(AddOperation {
                path: annotations,
                value: json!({ANNOTATION: name}),
            }),
            Mark::Remove => PatchOperation::Remove(RemoveOperation { path }),
        };
        let patch = BASE64_STANDARD.encode(json_patch::Patch(vec![operation]).to_string());
        Self { patch_type: Some("JSONPatch"), patch: Some(patch), ..Self::allow(uid) }
    }

    pub fn is_patch(&self) -> bool {
        self.patch.is_some()
    }

    pub fn to_json(&self) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope<'r> {
            api_version: &'static str,
            kind: &'static str,
            response: &'r Response<'r>,
        }
        let envelope = Envelope {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response: self,
        };
        let mut json = Vec::with_capacity(if self.status.is_some() { 2048 } else { 512 });
        jiter::serde::write_to_vec(&mut json, &envelope).expect("a response is plain data");
        json
    }
}

fn refusal(cause: &Cause, code: u16, message: String) -> Status {
    // With Retry-After, client-go waits inside the call and holds up the whole controller.
    // Only a limit on the account means to do that.
    let slows_account = matches!(cause, Cause::Limit(Limit::PerAccount(_)));
    let code = if slows_account { 429 } else { code };
    Status {
        code,
        status: "Failure",
        reason: if code == 403 { "Forbidden" } else { "TooManyRequests" },
        message,
        details: if slows_account { Some(Details { retry_after_seconds: 1 }) } else { None },
    }
}
