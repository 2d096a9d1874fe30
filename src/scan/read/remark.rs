//! Finds what an installed guard or a block said of a request, whatever the webhook is called.

use std::{borrow::Cow, sync::LazyLock};

use memchr::memmem::Finder;

use super::json::{Raw, members, pick};
use crate::scan::event::{Note, Verdict};

/// The longest name or field that is kept.
const MAX_LENGTH: usize = 1024;

/// The end of the audit annotation's key that names a loop. It starts with the webhook's name.
static LOOP_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("/loop\""));

pub struct Remark<'a> {
    verdict: Verdict,
    name: Cow<'a, str>,
    field: Cow<'a, str>,
}

impl<'a> Remark<'a> {
    /// An export may lack the annotations, and still have the `message` of a request that failed.
    pub fn find(annotations: &'a [u8], message: Raw<'a>) -> Option<Self> {
        let remark = Self::in_annotations(annotations).or_else(|| Self::in_message(message))?;
        (remark.name.len().max(remark.field.len()) <= MAX_LENGTH).then_some(remark)
    }

    fn in_annotations(annotations: &'a [u8]) -> Option<Self> {
        LOOP_KEY.find(annotations)?;
        let mut webhook = None;
        members(annotations, |key, _| webhook = webhook.or(key.strip_suffix(b"/loop")))?;
        let webhook = str::from_utf8(webhook?).ok()?;
        let keys = ["/loop", "/verdict", "/field"].map(|key| [webhook, key].concat());
        let [name, verdict, field] = pick(annotations, keys.each_ref().map(String::as_str))?;
        let is_rejected = verdict.text()? == "refused";
        let verdict = if is_rejected { Verdict::Rejected } else { Verdict::Allowed };
        Some(Self { verdict, name: name.text()?, field: field.text()? })
    }

    fn in_message(message: Raw<'a>) -> Option<Self> {
        let message = message.text().filter(|message| message.contains("loopguard"))?;
        let (verdict, rest) = match message.split_once("ValidatingAdmissionPolicy '") {
            Some((_, policy)) if policy.starts_with("loopguard-") => (Verdict::Blocked, policy),
            _ => (Verdict::Rejected, message.rsplit_once("loopguard explain ")?.1),
        };
        let name = rest.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
        Some(Self { verdict, name, field: "".into() })
    }

    pub fn note(&self) -> Note<'_> {
        Note { verdict: self.verdict, name: &self.name, field: &self.field }
    }
}
