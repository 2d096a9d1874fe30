//! Who asks to do what to which object, and those names as the small numbers that tables keep.
//!
//! The ids of fields and accounts take no key. Their names are no secret, and a name that is read
//! from a WriteLoop must give the same id as one that is read from a review.

use std::{
    hash::{BuildHasher, Hash},
    num::NonZeroU32,
};

use foldhash::quality::{FixedState, SeedableRandomState};

use super::path::Path;

/// What a review or an audit event says about a write, apart from the object's content.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub operation: Operation,
    pub object: ObjectRef<'a>,
    pub subresource: Subresource,
    pub writer: Writer<'a>,
    pub dry_run: bool,
}

impl<'a> Request<'a> {
    /// An update of the object itself, by a writer of whom nothing is known.
    pub fn update(object: ObjectRef<'a>) -> Self {
        Self {
            operation: Operation::Update,
            object,
            subresource: Subresource::Object,
            writer: Writer::Unknown,
            dry_run: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

/// The subresource through which a write reaches its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Subresource {
    #[default]
    Object,
    Status,
    Scale,
}

impl Subresource {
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
    /// Whichever object has this name.
    pub fn named(resource: &'a str, namespace: &'a str, name: &'a str) -> Self {
        Self { uid: "", resource, namespace, name }
    }

    /// Its resource, namespace and name, which stay the same when it is deleted and created again.
    pub fn place(self) -> [&'a str; 3] {
        [self.resource, self.namespace, self.name]
    }

    /// The Helm release of which it stores one revision.
    pub fn helm_release(self) -> Option<&'a str> {
        Some(self.name.strip_prefix("sh.helm.release.v1.")?.rsplit_once(".v")?.0)
    }

    /// Its place, as the key of a table.
    pub fn name_key(self, keys: &Keys) -> u64 {
        keys.long(self.place())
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

    /// A user of whom only the name is known.
    pub fn named(name: &'a str) -> Self {
        Self::new(User { name, ..User::default() })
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

    /// Its account by name alone, as a WriteLoop knows it.
    pub fn account(self) -> AccountId {
        AccountId::named(self.user(), self.manager())
    }
}

/// The namespace and name of a service account, if `user` is one.
pub fn service_account(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix("system:serviceaccount:")?.split_once(':')
}

/// The user name of a service account.
pub fn user_of(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

/// Whether `text` is a DNS subdomain, as the names of most objects are. It is then safe in a URL.
pub fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-.".contains(c))
}

/// A hash that is the same in every process of one build. Names that are stored use `fnv`.
pub fn stable_hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

fn unkeyed(name: impl Hash) -> u32 {
    stable_hash(name) as u32
}

/// One object. It includes the uid, so a review that lacks the real one cannot touch its history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId(u64);

impl ObjectId {
    pub fn of(object: ObjectRef<'_>, keys: &Keys) -> Self {
        Self(keys.long(object))
    }

    /// Whichever object has this name.
    pub fn named(object: ObjectRef<'_>, keys: &Keys) -> Self {
        Self(object.name_key(keys))
    }

    /// The object's status, which has a history of its own so that it pushes no other field out.
    pub fn status(self) -> Self {
        Self(!self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FieldId(u32);

impl FieldId {
    /// Its place in a set of 64.
    pub(super) fn bit(self) -> u64 {
        1 << (self.0 % u64::BITS)
    }

    pub fn of(path: Path<'_>) -> Self {
        Self(unkeyed(path.across_resources()))
    }
}

/// A user, or where there is none, a field manager.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccountId(u32);

impl AccountId {
    /// By name alone, as a WriteLoop knows it.
    pub fn named(user: &str, manager: Option<&str>) -> Self {
        Self(unkeyed((user, manager.filter(|_| user.is_empty()))))
    }
}

/// An account, and which of its pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct WriterId {
    /// It includes the account's uid, so a review that lacks the real one is another account's.
    pub account: AccountId,
    /// Zero if the token names no pod.
    pub pod: u16,
}

impl WriterId {
    pub fn of(writer: Writer<'_>) -> Self {
        Self {
            account: AccountId(unkeyed((writer.account(), writer.uid()))),
            pod: writer.pod().map_or(0, |pod| (unkeyed(pod) as u16).max(1)),
        }
    }
}

/// A resourceVersion. Of all the writes that build on one, the API server stores at most one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(NonZeroU32);

impl Version {
    /// Marks a version that is no number. The other 31 bits are then its hash.
    const OPAQUE: u32 = 1 << 31;

    pub fn of(text: &str) -> Self {
        let bits = match text.parse::<u64>() {
            Ok(number) => number.wrapping_add(1) as u32 & !Self::OPAQUE,
            Err(_) => unkeyed(text) | Self::OPAQUE,
        };
        Self(NonZeroU32::new(bits).unwrap_or(NonZeroU32::MAX))
    }

    /// Whether both are numbers, and this one is the higher. The numbers wrap.
    pub fn is_after(self, other: Self) -> bool {
        let this = self.0.get();
        let other = other.0.get();
        (this | other) & Self::OPAQUE == 0 && (this.wrapping_sub(other) << 1).cast_signed() > 0
    }
}

/// Tells one value from another, within one process. It cannot be printed or serialised.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub(super) u32);

impl Fingerprint {
    pub const ABSENT: Self = Self(0);
    const EMPTY: Self = Self(1);

    pub fn is_absent(self) -> bool {
        self == Self::ABSENT
    }

    /// Whether the field is absent or empty.
    pub fn is_blank(self) -> bool {
        self.is_absent() || self == Self::EMPTY
    }
}

impl std::fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.is_absent() { "absent" } else { "present" })
    }
}

/// The random key of this process's hashes.
#[derive(Clone, Default)]
pub struct Keys(SeedableRandomState);

impl Keys {
    /// The same keys each time, for a simulation.
    pub fn seeded(seed: u64) -> Self {
        Self(SeedableRandomState::with_seed(seed, foldhash::SharedSeed::global_fixed()))
    }

    pub fn fingerprint(&self, value: &str) -> Fingerprint {
        if value.is_empty() { Fingerprint::EMPTY } else { Fingerprint(self.short(value).max(2)) }
    }

    /// A hash that tells apart the few things that meet on one object. Never zero.
    pub fn short(&self, value: impl Hash) -> u32 {
        (self.long(value) as u32).max(1)
    }

    /// A hash that is long enough to key a table.
    pub fn long(&self, value: impl Hash) -> u64 {
        self.0.hash_one(value)
    }
}

#[test]
fn versions_compare_only_as_numbers_and_across_the_wrap() {
    for (this, other, is_after) in [
        ("10", "9", true),
        ("9", "10", false),
        ("9", "9", false),
        ("2147483650", "2147483640", true),
        ("b", "a", false),
        ("a", "b", false),
    ] {
        assert_eq!(Version::of(this).is_after(Version::of(other)), is_after, "{this} {other}");
    }
}
