//! Review in; response, patch and annotation out.

mod review;
#[cfg(test)]
mod tests;

use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::{AddOperation, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde::Serialize;
use serde_json::json;
use serde_with::skip_serializing_none;

use self::review::AdmissionReview;
pub use self::review::Error;
use crate::{
    change::{ANNOTATION, Object, Operation, Outline, Request, Write},
    enforce::{Limit, Mark},
    finding::{Cause, Outcome, Shape, Verdict},
    guard::Guard,
    time::Time,
};

/// A dry-run create with this label asks each hook to say who it is, in a warning.
pub const CANARY_LABEL: &str = "loopguard.dev/canary";
pub const CANARY_PREFIX: &str = "loopguard canary ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// Records, and may reject.
    Validate,
    /// Only reads state, and may patch.
    Mutate,
}

impl Hook {
    pub const ALL: [Self; 2] = [Self::Validate, Self::Mutate];

    pub fn name(self) -> &'static str {
        match self {
            Self::Validate => "validate",
            Self::Mutate => "mutate",
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Validate => "/validate",
            Self::Mutate => "/mutate",
        }
    }
}

pub struct Answer {
    pub body: Vec<u8>,
    /// `None` unless a real write was judged, or a dry run was rejected.
    pub verdict: Option<Outcome>,
    pub patched: bool,
}

impl From<Response<'_>> for Answer {
    fn from(response: Response<'_>) -> Self {
        Self { body: response.to_json(), verdict: None, patched: response.is_patch() }
    }
}

/// Answers one review. `canary_reply` gives the `key=value` pairs for a canary, in a line for each
/// replica.
pub fn answer(
    hook: Hook,
    guard: &Guard,
    body: &[u8],
    now: Time,
    canary_reply: &dyn Fn() -> String,
) -> Result<Answer, Error> {
    let review = AdmissionReview::parse(body)?;
    let uid = review.uid();
    let Some(request) = review.request()? else { return Ok(Response::allow(uid).into()) };
    let old = review.old_object.as_ref().filter(|_| request.operation != Operation::Create);
    let new = review.object.as_ref().filter(|_| request.operation != Operation::Delete);

    if is_canary(&review, &request) {
        return Ok(reply_to_canary(hook, uid, &canary_reply()));
    }
    let write = || Write::of_objects(request, [old, new], guard.keys(), now);
    Ok(match (hook, old.and(new)) {
        (Hook::Validate, _) => {
            let verdict = guard.judge(write());
            let counts = !request.dry_run || verdict.outcome == Outcome::Refused;
            Answer {
                verdict: counts.then_some(verdict.outcome),
                ..Response::judged(uid, &verdict).into()
            }
        }
        (Hook::Mutate, Some(new)) => Response::marked(uid, guard.mark(write()), new).into(),
        (Hook::Mutate, None) => Response::allow(uid).into(),
    })
}

/// Allows a review where there is no guard to judge it. A canary is still answered.
pub fn pass(hook: Hook, body: &[u8], canary_reply: &dyn Fn() -> String) -> Result<Answer, Error> {
    let review = AdmissionReview::parse(body)?;
    Ok(match review.request()? {
        Some(request) if is_canary(&review, &request) => {
            reply_to_canary(hook, review.uid(), &canary_reply())
        }
        _ => Response::allow(review.uid()).into(),
    })
}

fn is_canary(review: &AdmissionReview<'_>, request: &Request<'_>) -> bool {
    request.dry_run
        && request.operation == Operation::Create
        && review.object.as_ref().is_some_and(|new| new.label(CANARY_LABEL).is_some())
}

fn reply_to_canary(hook: Hook, uid: &str, lines: &str) -> Answer {
    let mut response = Response::allow(uid);
    let warning = |line| format!("{CANARY_PREFIX}hook={} {line}", hook.name());
    response.warnings.extend(lines.lines().map(warning));
    response.into()
}

/// Allows a review unjudged, after a fault of ours.
pub fn allow(body: &[u8]) -> Result<Answer, Error> {
    Ok(Response::allow(&review::uid(body)?).into())
}

/// The API server fails a write at 256 KiB. The last one is left to later webhooks.
const MAX_ANNOTATIONS: usize = 255 * 1024;

#[skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    status: Option<Rejection>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    audit_annotations: Option<AuditAnnotations<'a>>,
    patch_type: Option<&'static str>,
    patch: Option<String>,
}

#[derive(Serialize)]
struct Rejection {
    status: &'static str,
    code: u16,
    reason: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<StatusDetails>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusDetails {
    retry_after_seconds: u8,
}

/// The form is fixed, for `scan` and for users' own queries: see docs/formats.md. The API server
/// puts the webhook's name before each key, and takes only strings.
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
        let refused = verdict.outcome == Outcome::Refused;
        let would_refuse = verdict.outcome == Outcome::WouldRefuse;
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
            response.allowed = false;
            response.status = Some(status);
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

fn refusal(cause: &Cause, code: u16, message: String) -> Rejection {
    // With Retry-After, client-go waits inside the call and holds up the whole controller.
    // Only a limit on the account means to do that.
    let slows_account = matches!(cause, Cause::Limit(Limit::PerAccount(_)));
    let code = if slows_account { 429 } else { code };
    Rejection {
        code,
        status: "Failure",
        reason: if code == 403 { "Forbidden" } else { "TooManyRequests" },
        message,
        details: if slows_account { Some(StatusDetails { retry_after_seconds: 1 }) } else { None },
    }
}
