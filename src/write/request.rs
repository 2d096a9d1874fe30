//! Who asks to do what to which object.

use super::value::Keys;

/// What a review or an audit event says about a write, apart from the object's content.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub operation: Operation,
    pub object: ObjectRef<'a>,
    pub part: Part,
    pub writer: Writer<'a>,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

/// The door through which a write reaches its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Part {
    Object,
    Status,
    Scale,
}

impl Part {
    /// `None` for a subresource that is an action, such as `token` or `eviction`.
    pub fn of(subresource: &str) -> Option<Self> {
        match subresource {
            "" => Some(Self::Object),
            "status" => Some(Self::Status),
            "scale" => Some(Self::Scale),
            _ => None,
        }
    }
}

/// Names one object of any kind. Objects sort by their uids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef<'a> {
    /// Empty where the API server has not given one yet, or the source does not tell.
    pub uid: &'a str,
    /// As kubectl writes it: `secrets`, `deployments.apps`.
    pub resource: &'a str,
    /// Empty for a cluster-scoped object.
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> ObjectRef<'a> {
    /// The Helm release of which it stores one revision.
    pub fn helm_release(self) -> Option<&'a str> {
        Some(self.name.strip_prefix("sh.helm.release.v1.")?.rsplit_once(".v")?.0)
    }

    /// A key for a table. It stays the same when the object is deleted and created again.
    pub fn name_key(self, keys: &Keys) -> u64 {
        keys.long((self.resource, self.namespace, self.name))
    }

    pub fn is_secret(self) -> bool {
        self.resource == "secrets"
    }

    /// NAMESPACE/NAME, or the name of a cluster-scoped object.
    pub fn qualified_name(self) -> String {
        if self.namespace.is_empty() {
            self.name.into()
        } else {
            [self.namespace, self.name].join("/")
        }
    }
}

/// Who made a write, as far as its source tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer<'a> {
    User(User<'a>),
    /// Only the field manager is known. A client chooses that name itself.
    Manager(&'a str),
    Unknown,
}

/// A writer whom the API server has authenticated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct User<'a> {
    pub name: &'a str,
    /// The account's uid. Unlike its name, it cannot be guessed.
    pub uid: Option<&'a str>,
    /// The pod that the token names.
    pub pod: Option<&'a str>,
    /// The field manager that the request names.
    pub manager: Option<&'a str>,
}

impl<'a> Writer<'a> {
    /// The most that `user` tells, whose name is empty where the source has none.
    pub fn new(user: User<'a>) -> Self {
        match user {
            User { name: "", manager: Some(manager), .. } => Self::Manager(manager),
            User { name: "", .. } => Self::Unknown,
            user => Self::User(user),
        }
    }

    fn as_user(self) -> User<'a> {
        match self {
            Self::User(user) => user,
            Self::Manager(manager) => User { manager: Some(manager), ..User::default() },
            Self::Unknown => User::default(),
        }
    }

    /// Empty where no one has authenticated the writer.
    pub fn user(self) -> &'a str {
        self.as_user().name
    }

    pub fn uid(self) -> Option<&'a str> {
        self.as_user().uid
    }

    pub fn pod(self) -> Option<&'a str> {
        self.as_user().pod
    }

    pub fn manager(self) -> Option<&'a str> {
        self.as_user().manager
    }
}

/// The namespace and name of a service account, if `user` is one.
pub fn service_account(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix("system:serviceaccount:")?.split_once(':')
}
