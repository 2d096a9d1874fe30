//! An AdmissionReview, read by borrowing from its body.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::error::Category;

use crate::{
    json::Text,
    write::{
        AnyObject, Content, Object, ObjectRef, Operation, Outline, Part, Request, User, Writer,
    },
};

/// Far above the ten levels that a ConfigMap's `managedFields` need. Other kinds may go deeper.
const MAX_DEPTH: usize = 128;

/// Above any name or uid that an API server accepts, and so a bound on what the tables keep.
const MAX_NAME: usize = 1024;

/// None of these carries the parser's own text, which quotes values.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the body is cut short at byte {0}: expected an AdmissionReview in JSON")]
    Cut(usize),
    #[error("the body is not valid JSON at line {line}, column {column}")]
    Syntax { line: usize, column: usize },
    #[error("the JSON at line {line}, column {column} is not what an AdmissionReview has there")]
    Shape { line: usize, column: usize },
    #[error("the JSON is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the AdmissionReview has no {0}")]
    Missing(&'static str),
    #[error("a name in the AdmissionReview is longer than the limit of {MAX_NAME} bytes")]
    LongName,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a, O: Deserialize<'de>"))]
struct Envelope<'a, O> {
    request: Option<Review<'a, O>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a, O: Deserialize<'de>"))]
pub struct Review<'a, O = Object<'a>> {
    uid: Option<Text<'a>>,
    resource: Option<Resource<'a>>,
    sub_resource: Option<Text<'a>>,
    namespace: Option<Text<'a>>,
    name: Option<Text<'a>>,
    operation: Option<Text<'a>>,
    user_info: Option<UserInfo<'a>>,
    dry_run: Option<bool>,
    options: Option<Options<'a>>,
    pub object: Option<O>,
    pub old_object: Option<O>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Resource<'a> {
    group: Option<Text<'a>>,
    resource: Text<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct UserInfo<'a> {
    username: Option<Text<'a>>,
    uid: Option<Text<'a>>,
    extra: Option<Extra<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Extra<'a> {
    #[serde(rename = "authentication.kubernetes.io/pod-name")]
    pod: Option<smallvec::SmallVec<[Text<'a>; 1]>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Options<'a> {
    field_manager: Option<Text<'a>>,
}

impl UserInfo<'_> {
    fn user<'s>(&'s self, manager: Option<&'s str>) -> Option<User<'s>> {
        let pod = self.extra.as_ref().and_then(|extra| extra.pod.as_ref()?.first());
        Some(User {
            manager,
            name: self.username.as_deref()?,
            pod: pod.map(|pod| &**pod),
            uid: self.uid.as_deref(),
        })
    }
}

/// A review whose objects were skipped, whatever they hold.
pub type Heading<'a> = Review<'a, serde::de::IgnoredAny>;

impl<'a, O: Deserialize<'a>> Review<'a, O> {
    pub fn read(body: &'a [u8]) -> Result<Self, Error> {
        // One pass over all of it is cheaper than one for each string.
        let parsed = str::from_utf8(body)
            .map_or_else(|_| serde_json::from_slice(body), serde_json::from_str);
        let envelope: Envelope<'a, O> = parsed.map_err(|error| {
            let (line, column) = (error.line(), error.column());
            match error.classify() {
                Category::Eof | Category::Io => Error::Cut(body.len()),
                Category::Syntax => Error::Syntax { line, column },
                Category::Data => Error::Shape { line, column },
            }
        })?;
        let review = envelope.request.ok_or(Error::Missing("request"))?;
        if review.uid().is_empty() { Err(Error::Missing("request.uid")) } else { Ok(review) }
    }

    pub fn uid(&self) -> &str {
        self.uid.as_deref().unwrap_or_default()
    }

    /// As kubectl writes it.
    pub fn resource(&self) -> Result<Cow<'_, str>, Error> {
        let Resource { group, resource } =
            self.resource.as_ref().ok_or(Error::Missing("request.resource"))?;
        Ok(match group.as_deref().unwrap_or_default() {
            "" => Cow::Borrowed(resource),
            group => format!("{}.{group}", &**resource).into(),
        })
    }

    fn holds_json(&self) -> bool {
        self.resource().is_ok_and(|resource| Content::of(&resource) == Content::Json)
    }

    fn part(&self) -> Option<Part> {
        Part::of(self.sub_resource.as_deref().unwrap_or_default())
    }
}

impl<'a> Review<'a> {
    /// Reads a review of a ConfigMap or Secret in one pass, and any other in a second.
    pub fn parse(body: &'a [u8]) -> Result<Self, Error> {
        let first = Self::read(body);
        if first.as_ref().map_or(true, Self::holds_json)
            && let Some(other) = Review::read(body).ok().filter(Review::holds_json)
        {
            return Ok(Self::of_any_kind(other));
        }
        if is_too_deep(body) { Err(Error::TooDeep) } else { first }
    }

    fn of_any_kind(review: Review<'a, AnyObject<'a>>) -> Self {
        let part = review.part().unwrap_or(Part::Object);
        let Review {
            uid,
            resource,
            sub_resource,
            namespace,
            name,
            operation,
            user_info,
            dry_run,
            options,
            object,
            old_object,
        } = review;
        let [object, old_object] = [object, old_object].map(|any| Some(any?.seen_through(part)));
        Self {
            uid,
            resource,
            sub_resource,
            namespace,
            name,
            operation,
            user_info,
            dry_run,
            options,
            object,
            old_object,
        }
    }

    /// `None` for an action, such as a connection or an eviction. `resource` is its own.
    pub fn request<'s>(&'s self, resource: &'s str) -> Result<Option<Request<'s>>, Error> {
        let operation = self.operation.as_deref().ok_or(Error::Missing("request.operation"))?;
        let (operation, part) = match (operation, self.part()) {
            ("CREATE", Some(part)) => (Operation::Create, part),
            ("UPDATE", Some(part)) => (Operation::Update, part),
            ("DELETE", Some(part)) => (Operation::Delete, part),
            _ => return Ok(None),
        };
        if operation != Operation::Delete && self.object.is_none() {
            return Err(Error::Missing("request.object"));
        }
        if operation == Operation::Update && self.old_object.is_none() {
            return Err(Error::Missing("request.oldObject"));
        }
        let manager = self.options.as_ref().and_then(|options| options.field_manager.as_deref());
        let user = self.user_info.as_ref().and_then(|info| info.user(manager));
        let user = user.ok_or(Error::Missing("request.userInfo.username"))?;
        // Deleting a collection, or creating under a generated name, leaves the name to the object.
        let subject = self.old_object.as_ref().or(self.object.as_ref());
        let name =
            self.name.as_deref().filter(|name| !name.is_empty()).or(subject.map(Object::name));
        let (namespace, name) =
            (self.namespace.as_deref().unwrap_or_default(), name.unwrap_or_default());
        let uid = subject.map_or("", Object::uid);
        let names =
            [resource, namespace, name, uid, user.name].into_iter().chain(user.pod).chain(manager);
        if names.map(str::len).max() > Some(MAX_NAME) {
            return Err(Error::LongName);
        }
        Ok(Some(Request {
            operation,
            object: ObjectRef { uid, resource, namespace, name },
            part,
            writer: Writer::new(user),
            dry_run: self.dry_run == Some(true),
        }))
    }
}

/// serde_json sets no limit on what it skips, and we skip most of a review.
fn is_too_deep(json: &[u8]) -> bool {
    // Too few brackets to matter is the usual case, and counting them is nearly free.
    if memchr::memchr2_iter(b'{', b'[', json).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut at) = (0usize, 0);
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            b'{' | b'[' if depth == MAX_DEPTH => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => at += crate::json::string_length(&json[at..]).unwrap_or(json.len()),
            _ => {}
        }
    }
    false
}
