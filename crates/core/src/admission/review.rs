//! An AdmissionReview, read by borrowing from its body.

use std::borrow::Cow;

use jiter::LinePosition;

use crate::{
    change::{
        AnyObject, Content, Object, ObjectRef, Operation, Outline, Request, Subresource, User,
        Writer, join,
    },
    json::{self, JsonFault, JsonReader, JsonText, Members},
};

/// Far above the ten levels that a ConfigMap's `managedFields` need. Other kinds may go deeper.
const MAX_DEPTH: usize = 128;

/// Above any name or uid that an API server accepts, and so a bound on what the tables keep.
const MAX_NAME: usize = 1024;

/// The key under which a pod's token names the pod.
const POD_NAME: &str = "authentication.kubernetes.io/pod-name";

/// None of these quotes the body, which holds values.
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

impl Error {
    fn of(fault: JsonFault, body: &[u8]) -> Self {
        let (JsonFault::Syntax(at) | JsonFault::Misfit(at)) = fault else {
            return Self::Cut(body.len());
        };
        let LinePosition { line, column } = LinePosition::find(body, at);
        match fault {
            JsonFault::Misfit(_) => Self::Shape { line, column },
            _ => Self::Syntax { line, column },
        }
    }
}

pub struct AdmissionReview<'a> {
    info: RequestInfo<'a>,
    /// As kubectl writes it.
    resource: Cow<'a, str>,
    pub object: Option<Object<'a>>,
    pub old_object: Option<Object<'a>>,
}

/// A review's `request`, as far as it has been read.
#[derive(Default)]
struct ReviewRequest<'a> {
    info: RequestInfo<'a>,
    resource: Option<Cow<'a, str>>,
    object: Option<AnyObject<'a>>,
    old_object: Option<AnyObject<'a>>,
}

#[derive(Default)]
struct RequestInfo<'a> {
    uid: Option<JsonText<'a>>,
    sub_resource: Option<JsonText<'a>>,
    namespace: Option<JsonText<'a>>,
    name: Option<JsonText<'a>>,
    operation: Option<JsonText<'a>>,
    user: UserInfo<'a>,
    field_manager: Option<JsonText<'a>>,
    dry_run: bool,
}

#[derive(Default)]
struct UserInfo<'a> {
    name: Option<JsonText<'a>>,
    uid: Option<JsonText<'a>>,
    pod: Option<JsonText<'a>>,
}

impl<'a> Members<'a> for ReviewRequest<'a> {
    fn read(&mut self, key: JsonText<'a>, value: &mut JsonReader<'a>) -> json::Result {
        let info = &mut self.info;
        match &*key {
            "uid" => info.uid = value.text()?,
            "subResource" => info.sub_resource = value.text()?,
            "namespace" => info.namespace = value.text()?,
            "name" => info.name = value.text()?,
            "operation" => info.operation = value.text()?,
            "userInfo" => info.user = value.members()?.unwrap_or_default(),
            "options" => info.field_manager = value.member("fieldManager", JsonReader::text)?,
            "dryRun" => info.dry_run = value.flag()? == Some(true),
            "resource" => {
                let GroupResource { group, plural } = value.members()?.unwrap_or_default();
                self.resource = plural.map(|plural| join(plural.0, &group.unwrap_or_default()));
            }
            "object" => self.object = value.members()?,
            "oldObject" => self.old_object = value.members()?,
            _ => value.skip()?,
        }
        Ok(())
    }
}

#[derive(Default)]
struct GroupResource<'a> {
    group: Option<JsonText<'a>>,
    plural: Option<JsonText<'a>>,
}

impl<'a> Members<'a> for GroupResource<'a> {
    fn read(&mut self, key: JsonText<'a>, value: &mut JsonReader<'a>) -> json::Result {
        match &*key {
            "group" => self.group = value.text()?,
            "resource" => self.plural = value.text()?,
            _ => value.skip()?,
        }
        Ok(())
    }
}

impl<'a> Members<'a> for UserInfo<'a> {
    fn read(&mut self, key: JsonText<'a>, value: &mut JsonReader<'a>) -> json::Result {
        match &*key {
            "username" => self.name = value.text()?,
            "uid" => self.uid = value.text()?,
            "extra" => self.pod = value.member(POD_NAME, JsonReader::first_text)?,
            _ => value.skip()?,
        }
        Ok(())
    }
}

impl RequestInfo<'_> {
    fn subresource(&self) -> Option<Subresource> {
        Subresource::of(self.sub_resource.as_deref().unwrap_or_default())
    }

    fn user(&self) -> Option<User<'_>> {
        Some(User {
            name: self.user.name.as_deref()?,
            uid: self.user.uid.as_deref(),
            pod: self.user.pod.as_deref(),
            manager: self.field_manager.as_deref(),
        })
    }
}

impl<'a> AdmissionReview<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Error> {
        let error = |fault| Error::of(fault, body);
        let mut reader = reader(body)?;
        let sent = reader.member("request", JsonReader::members::<ReviewRequest<'a>>);
        let resource = sent.as_ref().ok().and_then(|sent| sent.as_ref()?.resource.as_deref());
        if reader.deepest() > MAX_DEPTH && resource.map(Content::of) != Some(Content::Json) {
            return Err(Error::TooDeep);
        }
        let sent = sent.and_then(|sent| reader.finish().map(|()| sent)).map_err(error)?;
        let ReviewRequest { info, resource, object, old_object } =
            sent.ok_or(Error::Missing("request"))?;
        if info.uid.as_deref().is_none_or(str::is_empty) {
            return Err(Error::Missing("request.uid"));
        }
        let resource = resource.ok_or(Error::Missing("request.resource"))?;
        let of_kind = |object: Option<AnyObject<'a>>| {
            let subresource = info.subresource().unwrap_or(Subresource::Object);
            object.map(|object| object.of_kind(&resource, subresource)).transpose().map_err(error)
        };
        Ok(Self { object: of_kind(object)?, old_object: of_kind(old_object)?, info, resource })
    }

    pub fn uid(&self) -> &str {
        self.info.uid.as_deref().unwrap_or_default()
    }

    /// `None` for an action, such as a connection or an eviction.
    pub fn request(&self) -> Result<Option<Request<'_>>, Error> {
        let info = &self.info;
        let resource = &*self.resource;
        let operation = info.operation.as_deref().ok_or(Error::Missing("request.operation"))?;
        let (operation, subresource) = match (operation, info.subresource()) {
            ("CREATE", Some(subresource)) => (Operation::Create, subresource),
            ("UPDATE", Some(subresource)) => (Operation::Update, subresource),
            ("DELETE", Some(subresource)) => (Operation::Delete, subresource),
            _ => return Ok(None),
        };
        if operation != Operation::Delete && self.object.is_none() {
            return Err(Error::Missing("request.object"));
        }
        if operation == Operation::Update && self.old_object.is_none() {
            return Err(Error::Missing("request.oldObject"));
        }
        let user = info.user().ok_or(Error::Missing("request.userInfo.username"))?;
        // Deleting a collection, or creating under a generated name, leaves the name to the object.
        let subject = self.old_object.as_ref().or(self.object.as_ref());
        let name =
            info.name.as_deref().filter(|name| !name.is_empty()).or(subject.map(Object::name));
        let namespace = info.namespace.as_deref().unwrap_or_default();
        let name = name.unwrap_or_default();
        let uid = subject.map_or("", Object::uid);
        let names = [resource, namespace, name, uid, user.name]
            .into_iter()
            .chain(user.pod)
            .chain(user.manager);
        if names.map(str::len).max() > Some(MAX_NAME) {
            return Err(Error::LongName);
        }
        Ok(Some(Request {
            operation,
            object: ObjectRef { uid, resource, namespace, name },
            subresource,
            writer: Writer::new(user),
            dry_run: info.dry_run,
        }))
    }
}

/// A review's uid, whatever else it holds.
pub fn uid(body: &[u8]) -> Result<JsonText<'_>, Error> {
    let uid = reader(body)?.member("request", |request| request.member("uid", JsonReader::text));
    uid.map_err(|fault| Error::of(fault, body))?.ok_or(Error::Missing("request.uid"))
}

fn reader(body: &[u8]) -> Result<JsonReader<'_>, Error> {
    let text = str::from_utf8(body);
    text.map(JsonReader::new).map_err(|bad| Error::of(JsonFault::Syntax(bad.valid_up_to()), body))
}
