//! Stops a fight with nothing installed.
//!
//! A block is a ValidatingAdmissionPolicy and its binding, with which the API server itself rejects
//! some writers' changes of some fields. A block request is what someone typed to get one. Nothing
//! here writes to a cluster.

mod checks;
mod installed;
mod manifests;
mod model;
mod offers;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use loopguard_core::{
    change::{Kind, ResourcePattern, is_name, join, split, user_of},
    text::account,
};

use self::model::{Block, BlockScope, BlockedObjects, BlockedWriter, Field};
pub use self::{
    checks::CheckedBlock,
    installed::InstalledBlock,
    manifests::Signature,
    offers::{ClusterContext, ScalableWorkload, flag, is_a_fight},
};
use crate::k8s::discovery::Resource;

/// The core group's resources that can be updated, beside those that [`Kind`] knows.
const OTHER_CORE: [&str; 4] = ["events", "limitranges", "podtemplates", "resourcequotas"];

#[derive(Debug, clap::Parser)]
#[command(group = clap::ArgGroup::new("who").required(true).multiple(true))]
pub struct BlockRequest {
    /// The objects: configmap/ca, configmap ca, or configmap shop/ca. With --all, only resources
    #[arg(required = true, value_name = "RESOURCE/NAME")]
    objects: Vec<String>,
    /// The objects' namespace [default: the context's, or with no cluster, default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// In every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Every object of the resource
    #[arg(long)]
    all: bool,
    /// The account to reject, as NAMESPACE:ACCOUNT or in full. It may be given more than once
    #[arg(long, group = "who", value_name = "ACCOUNT", value_parser = NonEmptyStringValueParser::new())]
    writer: Vec<String>,
    /// A user to reject, by exactly this name, which is not checked
    #[arg(long, group = "who", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Vec<String>,
    /// Reject whoever writes under this field manager, where the account is not known
    #[arg(long, group = "who", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    field_manager: Vec<String>,
    /// The fields that may not change, as a finding names them
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    field: Vec<Field>,
    /// Accept a field that the object does not have just now
    #[arg(long)]
    pub(super) allow_missing_fields: bool,
}

impl BlockRequest {
    /// The block, given what the cluster serves under each resource name that was typed.
    pub(super) fn block(
        &self,
        served: &BTreeMap<&str, Resource>,
        default_namespace: &str,
    ) -> Result<Block> {
        let mut objects = BTreeMap::<String, BlockedObjects>::new();
        let mut is_namespaced = false;
        for (typed, name) in self.objects()? {
            let resource = match served.get(typed) {
                Some(resource) => resource.clone(),
                None => self.guess_resource(typed)?,
            };
            ensure_blockable(&resource.name)?;
            is_namespaced |= resource.is_namespaced;
            let entry = objects.entry(resource.name.to_string()).or_default();
            entry.names.extend(name.map(String::from));
            entry.version = Some(resource.version().into()).filter(|version| version != "*");
        }
        let users = self.checked_users().chain(self.user.clone()).map(BlockedWriter::User);
        let managers = self.field_manager.iter().cloned().map(BlockedWriter::Manager);
        Ok(Block {
            objects,
            scope: if is_namespaced { self.scope(default_namespace)? } else { BlockScope::Cluster },
            writers: users.chain(managers).collect(),
            fields: self.field.iter().cloned().collect(),
            covers_scale: false,
        })
    }

    /// The authenticated name of each `--writer`.
    pub(super) fn checked_users(&self) -> impl Iterator<Item = String> {
        self.writer.iter().map(|typed| user_name(typed))
    }

    /// Each resource as it was typed, with a name, or with none for all of its objects.
    pub(super) fn objects(&self) -> Result<Vec<(&str, Option<&str>)>> {
        let mut objects = Vec::new();
        match &self.objects[..] {
            [resources] if !resources.contains('/') => {
                ensure!(self.all, "name an object, as in {resources}/NAME, or say --all");
                objects.extend(resources.split(',').map(|resource| (resource, None)));
            }
            _ if self.all => bail!("--all takes resources only, such as configmaps,secrets"),
            [resources, names @ ..] if !resources.contains('/') => {
                for resource in resources.split(',') {
                    objects.extend(names.iter().map(|name| (resource, Some(name.as_str()))));
                }
            }
            words => {
                let pairs = words.iter().map(|word| word.split_once('/').unwrap_or((word, "")));
                objects.extend(pairs.map(|(resource, name)| (resource, Some(name))));
            }
        }
        for (resource, name) in &objects {
            ensure!(
                !resource.contains(['*', '?']),
                "`{resource}` is a pattern: name each resource"
            );
            let Some(name) = name else { continue };
            ensure!(
                name.splitn(2, '/').all(is_path_segment),
                "`{resource}/{name}` is not RESOURCE/NAME. For every object of a resource, say --all"
            );
        }
        Ok(objects)
    }

    /// Whether each name is `NAMESPACE/NAME`. Either all are, or none.
    fn names_have_namespaces(&self) -> Result<bool> {
        let names = Vec::from_iter(self.objects()?.into_iter().filter_map(|(_, name)| name));
        let count = names.iter().filter(|name| name.contains('/')).count();
        ensure!(
            count == 0
                || (count == names.len() && self.namespace.is_none() && !self.all_namespaces),
            "write every name as NAMESPACE/NAME and leave out -n and -A, or write none so"
        );
        Ok(count > 0)
    }

    fn scope(&self, default_namespace: &str) -> Result<BlockScope> {
        if self.names_have_namespaces()? {
            return Ok(BlockScope::PerObject);
        }
        if self.all_namespaces {
            return Ok(BlockScope::AllNamespaces);
        }
        let namespace = self.namespace.as_deref().unwrap_or(default_namespace);
        ensure!(is_name(namespace), "`{namespace}` cannot be a namespace's name");
        Ok(BlockScope::Namespace(namespace.into()))
    }

    /// The resource that `typed` means, where no cluster has told. Its version may be `*`.
    fn guess_resource(&self, typed: &str) -> Result<Resource> {
        let pattern: ResourcePattern = typed.parse().map_err(anyhow::Error::msg)?;
        let typed = typed.to_lowercase();
        let (plural, group) = split(&typed);
        let is_meant = |kind: &&Kind| kind.is_called(plural) && pattern.matches(kind.resource);
        if let Some(kind) = Kind::all().iter().find(is_meant) {
            return Ok(Resource::new(kind.resource, &kind.api_version(), kind.is_namespaced));
        }
        let known = Kind::all().iter().map(|kind| kind.resource).chain(OTHER_CORE);
        ensure!(
            !group.is_empty() || OTHER_CORE.contains(&plural),
            "with no cluster to ask, write `{typed}` as PLURAL.VERSION.GROUP{}",
            hint(&typed, known)
        );
        let (version, group) = if pattern.may_be_in(group) { ("*", group) } else { split(group) };
        let is_namespaced =
            self.namespace.is_some() || self.all_namespaces || self.names_have_namespaces()?;
        Ok(Resource::new(&join(plural, group), &format!("{group}/{version}"), is_namespaced))
    }
}

/// The authenticated name of a `--writer`. `NAMESPACE:ACCOUNT` is a service account, but
/// Kubernetes' own users have names such as `system:kube-scheduler`.
fn user_name(typed: &str) -> String {
    match typed.split_once(':') {
        Some((namespace, name)) if namespace != "system" && is_name(namespace) && is_name(name) => {
            user_of(namespace, name)
        }
        _ => typed.into(),
    }
}

/// The shortest `--writer` that means `user`.
pub fn writer_arg(user: &str) -> &str {
    if user_name(account(user)) == user { account(user) } else { user }
}

fn ensure_blockable(resource: &str) -> Result<()> {
    match split(resource) {
        ("leases", "coordination.k8s.io") => {
            bail!("a Lease is a lock, and one rejected renewal can lose it")
        }
        (plural, "admissionregistration.k8s.io") if plural.contains("admissionpolic") => {
            bail!("Kubernetes applies no admission policy to {plural}")
        }
        _ => Ok(()),
    }
}

fn is_path_segment(text: &str) -> bool {
    !["", ".", ".."].contains(&text) && !text.contains(['/', '%', '?', '#', '*'])
}

/// The end of an error's sentence, which names the one of `known` that is most like `typed`.
pub fn hint<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> String {
    let typed = typed.to_lowercase();
    let likeness =
        |name: &T| strsim::normalized_damerau_levenshtein(&typed, &name.as_ref().to_lowercase());
    let scored = known.into_iter().map(|name| (likeness(&name), name));
    let nearest = scored.max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, name)| format!("; the nearest is {}", name.as_ref())).unwrap_or_default()
}
