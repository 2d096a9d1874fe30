//! Review in; response, patch and annotation out.

mod response;
mod review;

pub use review::Error;

use self::{response::Response, review::Review};
use crate::{
    finding::Outcome,
    guard::Guard,
    time::Time,
    write::{Operation, Outline, Request, Write},
};

/// A dry-run create with this label asks each hook to say who it is, in a warning.
pub const CANARY_LABEL: &str = "loopguard.dev/canary";
pub const CANARY_PREFIX: &str = "loopguard canary ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// Records, and may refuse.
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
    let review = Review::parse(body)?;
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
    let review = Review::parse(body)?;
    Ok(match review.request()? {
        Some(request) if is_canary(&review, &request) => {
            reply_to_canary(hook, review.uid(), &canary_reply())
        }
        _ => Response::allow(review.uid()).into(),
    })
}

fn is_canary(review: &Review<'_>, request: &Request<'_>) -> bool {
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

#[cfg(test)]
mod tests;
