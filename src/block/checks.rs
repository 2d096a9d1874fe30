//! Checks the names in a block request against the cluster.
//!
//! A mistake is a name that the cluster does not know. A block with one would do nothing, and say
//! nothing, so it is an error. A check that the cluster does not answer only gives a warning.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::rbac::v1::ClusterRoleBinding,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::version::Info,
};
use kube::{Client, api::ObjectList};
use loopguard_core::{
    change::{Kind, Path, service_account, split, user_of},
    policy::is_lock,
    text::account,
    time::Time,
};
use serde_json::Value;

use super::{
    BlockRequest, hint, installed,
    installed::{InstalledBlock, SAMPLE_SIZE, from_cache},
    model::{Block, BlockScope, Field},
    writer_arg,
};
use crate::k8s::{
    Api, Fault, Form,
    discovery::{Lookup, Resource},
    who_am_i, within,
};

/// The wait for all checks. An API server in trouble is slow, and the block may be its cure.
const TIMEOUT: Duration = Duration::from_secs(20);

const CONCURRENT_READS: usize = 4;

/// The first Kubernetes 1.x that serves ValidatingAdmissionPolicy by default.
const FIRST_MINOR: u32 = 30;

/// A user's name is taken for a mistake if a known name is within this many edits of it.
const MAX_TYPOS: usize = 2;

pub struct CheckedBlock {
    pub block: Block,
    pub warnings: Vec<String>,
    /// The kubeconfig's user, if a cluster has told.
    pub user: Option<String>,
    /// The API server's time, by which a block expires.
    pub now: Option<Time>,
}

impl BlockRequest {
    /// Asks no cluster. A `cause` for that becomes a warning.
    pub fn unchecked(&self, namespace: &str, cause: Option<&str>) -> Result<CheckedBlock> {
        Ok(CheckedBlock {
            block: self.block(&BTreeMap::new(), namespace)?,
            warnings: Vec::from_iter(cause.map(|cause| format!("no name was checked: {cause}"))),
            user: None,
            now: None,
        })
    }

    pub async fn checked(&self, client: &Client) -> Result<CheckedBlock> {
        let checker =
            Checker { api: Api::new(client.clone()), mistakes: Vec::new(), warnings: Vec::new() };
        let fault = match within(TIMEOUT, async { Ok(checker.run(self, client).await) }).await {
            Ok(Ok(checked)) => return Ok(checked),
            Ok(Err(error)) => error.downcast::<Fault>()?,
            Err(fault) => fault,
        };
        self.unchecked(client.default_namespace(), Some(&fault.to_string()))
    }
}

struct Checker {
    api: Api,
    mistakes: Vec<String>,
    warnings: Vec<String>,
}

impl Checker {
    async fn run(mut self, request: &BlockRequest, client: &Client) -> Result<CheckedBlock> {
        self.ensure_policies_are_served().await?;
        let mut versions = BTreeMap::new();
        for (typed, _) in request.objects()? {
            if !versions.contains_key(typed) {
                versions.insert(typed, self.discover(typed).await?);
            }
        }
        let served =
            versions.iter().filter_map(|(typed, all)| Some((*typed, all.first()?.clone())));
        let mut block = match request.block(&served.collect(), client.default_namespace()) {
            Ok(block) => block,
            Err(error) => return Err(self.mistakes.pop().map_or(error, anyhow::Error::msg)),
        };

        if let BlockScope::Namespace(namespace) = &block.scope {
            let result = self.check_namespace(namespace).await;
            self.warn_if_unanswered("the namespace", result);
        }
        for user in request.checked_users() {
            let result = self.check_user(&user).await;
            self.warn_if_unanswered("the writer", result);
        }
        let versions = Vec::from_iter(versions.into_values().filter(|all| !all.is_empty()));
        let result = self.check_objects(&mut block, &versions, request.allow_missing_fields).await;
        self.warn_if_unanswered("the objects and their fields", result);
        for all in &versions {
            let result = self.check_scale(&mut block, &all[0]).await;
            self.warn_if_unanswered("which field /scale sets", result);
        }

        // A block is lifted by printing it again, and what it names may have been deleted since.
        if let Some(mistake) = self.mistakes.first() {
            ensure!(InstalledBlock::exists(&self.api, &block.name()).await, "{mistake}");
            self.warnings.append(&mut self.mistakes);
        }
        let (user, now) = who_am_i(client).await;
        Ok(CheckedBlock { block, warnings: self.warnings, user, now })
    }

    fn warn_if_unanswered(&mut self, what: &str, result: Result<(), Fault>) {
        if let Err(fault) = result {
            self.warnings.push(format!("could not check {what}: {fault}"));
        }
    }

    async fn ensure_policies_are_served(&self) -> Result<()> {
        let version: Info = self.api.json("/version", Form::Whole).await?;
        // A managed cluster's minor version is such as `30+`.
        let minor = version.minor.trim_end_matches('+').parse().unwrap_or(FIRST_MINOR);
        if version.major == "1" && minor < FIRST_MINOR {
            bail!(
                "a block is a ValidatingAdmissionPolicy, which needs Kubernetes 1.{FIRST_MINOR}, and \
                 this cluster runs {}. Scale the writer's workload to zero, or install the guard",
                version.git_version
            );
        }
        Ok(())
    }

    /// Each version of the resource that `typed` means, the preferred one first.
    async fn discover(&mut self, typed: &str) -> Result<Vec<Resource>> {
        let pattern = typed.parse().map_err(anyhow::Error::msg)?;
        let Lookup { mut found, fault, .. } = Lookup::of(&self.api, &[pattern], &[]).await;
        // As with kubectl, the first group that has the name wins.
        if let Some(name) = found.first().map(|resource| resource.name.clone()) {
            found.retain(|resource| resource.name == name);
            return Ok(found);
        }
        if let Some(fault) = fault {
            return Err(fault.into());
        }
        let all = Lookup::of(&self.api, &["*".parse().expect("a pattern")], &[]).await.found;
        let names = all.iter().map(|resource| &*resource.name);
        let hint = hint(typed, names.flat_map(|name| [name, split(name).0]));
        self.mistakes.push(format!("the cluster has no resource `{typed}` to block{hint}"));
        Ok(Vec::new())
    }

    async fn exists(&self, path: &str) -> Result<bool, Fault> {
        match self.api.json::<Value>(path, Form::Metadata).await {
            Ok(_) => Ok(true),
            Err(Fault::Absent) => Ok(false),
            Err(fault) => Err(fault),
        }
    }

    /// Names the object at `path` that `typed` was most likely meant for.
    async fn hint(&self, typed: &str, path: &str) -> String {
        let all = installed::list(&self.api, path, &from_cache()).await.unwrap_or_default();
        hint(typed, all.into_iter().filter_map(|object| object.name))
    }

    async fn check_namespace(&mut self, name: &str) -> Result<(), Fault> {
        if !self.exists(&format!("/api/v1/namespaces/{name}")).await? {
            let hint = self.hint(name, "/api/v1/namespaces").await;
            self.mistakes.push(format!("there is no namespace {name}{hint}"));
        }
        Ok(())
    }

    async fn check_user(&mut self, user: &str) -> Result<(), Fault> {
        let mut known = Vec::new();
        if let Some((namespace, name)) = service_account(user) {
            let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}");
            if self.exists(&path).await? {
                return Ok(());
            }
        } else {
            known = self.bound_users().await?;
            if known.iter().any(|name| name == user) {
                return Ok(());
            }
        }
        let accounts = installed::list(&self.api, "/api/v1/serviceaccounts", &from_cache()).await;
        let accounts = accounts.into_iter().flatten();
        known.extend(accounts.filter_map(|one| Some(user_of(&one.namespace?, &one.name?))));
        let is_meant = |name: &&String| {
            let is_close = |text| strsim::damerau_levenshtein(user, text) <= MAX_TYPOS;
            name.ends_with(&format!(":{user}")) || is_close(name) || is_close(account(name))
        };
        if service_account(user).is_none() {
            known = known.iter().filter(is_meant).cloned().collect();
            if known.is_empty() {
                let warning =
                    format!("{user} is no service account, so its spelling was not checked");
                self.warnings.push(warning);
                return Ok(());
            }
        }
        let hint = hint(account(user), known.iter().map(|name| writer_arg(name)));
        self.mistakes.push(format!(
            "there is no service account {}{hint}. For any other user, use --user",
            account(user)
        ));
        Ok(())
    }

    /// Kubernetes keeps no list of users, but most have a ClusterRoleBinding.
    async fn bound_users(&self) -> Result<Vec<String>, Fault> {
        let path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings?resourceVersion=0";
        let bindings: ObjectList<ClusterRoleBinding> = self.api.json(path, Form::Whole).await?;
        let subjects = bindings.into_iter().flat_map(|one| one.subjects.unwrap_or_default());
        Ok(subjects.filter(|one| one.kind == "User").map(|one| one.name).collect())
    }

    /// Checks that the objects exist and have the fields. `resources` has each in every version.
    async fn check_objects(
        &mut self,
        block: &mut Block,
        resources: &[Vec<Resource>],
        allow_missing_fields: bool,
    ) -> Result<(), Fault> {
        let mut missing = Vec::from_iter(block.fields.iter().cloned());
        let mut seen = Vec::new();
        let mut is_a_sample = false;
        for versions in resources {
            let (resource, objects) = self.read_in_best_version(block, versions).await?;
            if let Some(blocked) = block.objects.get_mut(&*resource.name) {
                blocked.version = Some(resource.version().into());
                is_a_sample |= blocked.names.is_empty() && objects.len() == SAMPLE_SIZE;
            }
            missing.retain(|field| !field.is_in_any(&objects));
            missing.retain(|field| !(resource.has_scale && *field == Field::replicas()));
            seen.extend(objects.into_iter().map(|object| (resource, object)));
        }
        if allow_missing_fields || missing.is_empty() || !self.mistakes.is_empty() {
            return Ok(());
        }
        if let Some((resource, object)) = seen.first() {
            installed::await_fields(&self.api, resource, object, &mut missing).await?;
        }
        for field in missing {
            let known = seen.iter().flat_map(|(_, object)| Field::all_in(object));
            let hint = hint(&field.to_string(), known);
            let complaint = format!(
                "no object that was read has a field {field}{hint}. \
                 If it comes and goes, add --allow-missing-fields"
            );
            if is_a_sample {
                self.warnings.push(complaint);
            } else {
                self.mistakes.push(complaint);
            }
        }
        Ok(())
    }

    /// Reads the objects in the first version that has any of the fields, or else the preferred
    /// one.
    async fn read_in_best_version<'a>(
        &mut self,
        block: &Block,
        versions: &'a [Resource],
    ) -> Result<(&'a Resource, Vec<Value>), Fault> {
        let mut preferred = None;
        for resource in versions {
            let objects = self.read(block, resource).await?;
            if !self.mistakes.is_empty() || block.fields.iter().any(|one| one.is_in_any(&objects)) {
                return Ok((resource, objects));
            }
            preferred.get_or_insert(objects);
        }
        Ok((&versions[0], preferred.unwrap_or_default()))
    }

    async fn read(&mut self, block: &Block, resource: &Resource) -> Result<Vec<Value>, Fault> {
        let namespace = match &block.scope {
            BlockScope::Namespace(namespace) if resource.is_namespaced => Some(namespace.as_str()),
            _ => None,
        };
        let names = &block.objects[&*resource.name].names;
        if names.is_empty() {
            return installed::sample(&self.api, resource, namespace, None).await;
        }
        let places = Vec::from_iter(names.iter().map(|name| match name.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name),
            None => (namespace, name.as_str()),
        }));
        let reads = stream::iter(&places).map(|(namespace, name)| {
            installed::sample(&self.api, resource, *namespace, Some(name))
        });
        let found: Vec<_> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        for ((namespace, name), objects) in places.into_iter().zip(&found) {
            let object = format!("{}/{name}", resource.name);
            if objects.iter().any(|one| is_lock(&resource.name, &one.to_string())) {
                self.mistakes.push(format!("{object} is a lock, and one rejection can lose it"));
            }
            if objects.is_empty() && self.mistakes.is_empty() {
                // A hint is not worth a list of all namespaces.
                let nearby = namespace.or(resource.is_namespaced.then(|| self.api.own_namespace()));
                let hint = self.hint(name, &resource.path(nearby)).await;
                let place = namespace.map(|name| format!(" in namespace {name}"));
                self.mistakes
                    .push(format!("there is no {object}{}{hint}", place.unwrap_or_default()));
            }
        }
        Ok(found.concat())
    }

    /// A custom resource's definition says which of its fields `/scale` sets.
    async fn check_scale(&self, block: &mut Block, resource: &Resource) -> Result<(), Fault> {
        if !resource.has_scale || Kind::of(&resource.name).is_some() {
            return Ok(());
        }
        let path =
            format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", resource.name);
        let definition: CustomResourceDefinition = self.api.json(&path, Form::Whole).await?;
        for scale in definition.spec.versions.into_iter().filter_map(|one| one.subresources?.scale)
        {
            let scaled = Path::parse(&scale.spec_replicas_path);
            block.covers_scale |= block.fields.iter().any(|field| field.holds(scaled));
        }
        Ok(())
    }
}
