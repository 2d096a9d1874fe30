//! What one block rejects.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::field::Field;
use crate::{
    finding::{GitOps, fnv},
    text::{account, listed},
};

/// The label of every block's policy and binding, and their annotations.
pub const LABEL: &str = "loopguard.dev/block";
pub const REFUSES: &str = "loopguard.dev/refuses";
pub const MADE_BY: &str = "loopguard.dev/made-by";
pub const MADE_AT: &str = "loopguard.dev/made-at";
pub const EXPIRES_AT: &str = "loopguard.dev/expires-at";
pub const REASON: &str = "loopguard.dev/reason";

/// A block's two resources, as `kubectl get` and `kubectl delete` take them.
pub const KINDS: &str = "validatingadmissionpolicy,validatingadmissionpolicybinding";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockedWriter {
    /// An authenticated name, in full.
    User(String),
    /// Whoever writes under this field manager.
    Manager(String),
}

impl fmt::Display for BlockedWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(user) => f.write_str(account(user)),
            Self::Manager(manager) => write!(f, "field manager {manager}"),
        }
    }
}

#[derive(Debug)]
pub struct Block {
    /// By resource, as kubectl writes it.
    pub objects: BTreeMap<String, BlockedObjects>,
    pub scope: BlockScope,
    pub writers: BTreeSet<BlockedWriter>,
    pub fields: BTreeSet<Field>,
    /// One of the fields is where a custom resource keeps what `/scale` sets.
    pub covers_scale: bool,
}

#[derive(Debug, Default)]
pub struct BlockedObjects {
    /// Empty for every object of the resource.
    pub names: BTreeSet<String>,
    /// The API version in which the fields are spelt, if it is known. The API server converts
    /// requests in other versions to this one.
    pub version: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum BlockScope {
    Namespace(String),
    AllNamespaces,
    /// Each name is `NAMESPACE/NAME`.
    PerObject,
    Cluster,
}

impl Block {
    /// It follows from the description alone, and must not change between releases: printing the
    /// same block again gives what to replace or delete.
    pub fn name(&self) -> String {
        let key = self.fields.first().map(|field| field.path().last_key()).unwrap_or_default();
        let words = key.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut slug = Vec::from_iter(words).join("-").to_ascii_lowercase();
        slug.truncate(24);
        let hash = fnv(&self.to_string());
        match slug.trim_end_matches('-') {
            "" => format!("loopguard-{hash:08x}"),
            slug => format!("loopguard-{slug}-{hash:08x}"),
        }
    }

    /// Such as "data.a or data.b".
    pub fn any_field(&self) -> String {
        Vec::from_iter(self.fields.iter().map(ToString::to_string)).join(" or ")
    }

    pub fn affects_scale(&self) -> bool {
        self.covers_scale || self.fields.contains(&Field::replicas())
    }

    /// What the block does that its maker may not expect.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.writers.iter().filter_map(|one| self.warning(one)));
        let is_guessed = self.objects.values().any(|objects| objects.version.is_none());
        if is_guessed && self.scope == BlockScope::Cluster {
            warnings.push("with no -n, the resource is taken to have no namespaces".into());
        }
        warnings
    }

    fn warning(&self, writer: &BlockedWriter) -> Option<String> {
        let tool = match writer {
            BlockedWriter::User(user) => GitOps::of(user, None),
            BlockedWriter::Manager(manager) => GitOps::of("", Some(manager)),
        };
        let is_manager = matches!(writer, BlockedWriter::Manager(_));
        let harm = match tool {
            Some(GitOps::ArgoCd) => "is Argo CD, which gives up on a sync after a few rejections",
            Some(_) => "is Flux, which gives up on a whole Kustomization or HelmRelease",
            None if is_manager && self.affects_scale() => {
                "is not rejected on /scale, unless its request names that manager"
            }
            None => return None,
        };
        Some(format!("{writer} {harm}"))
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let objects = self.objects.iter().map(|(resource, BlockedObjects { names, .. })| {
            if names.is_empty() {
                return format!("all {resource}");
            }
            listed(names.iter().map(|name| format!("{resource}/{name}")))
        });
        let writers = listed(self.writers.iter().map(ToString::to_string));
        write!(f, "{writers} may not change {} of {}", self.any_field(), listed(objects))?;
        match &self.scope {
            BlockScope::Namespace(namespace) => write!(f, " in namespace {namespace}"),
            BlockScope::AllNamespaces => f.write_str(" in any namespace"),
            BlockScope::PerObject | BlockScope::Cluster => Ok(()),
        }
    }
}
