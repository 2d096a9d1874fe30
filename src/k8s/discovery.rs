//! Discovery of the resources that a cluster serves.

use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};
use loopguard_core::{
    change::{Kind, ResourcePattern, group_of, join, split},
    text::listed,
};

use super::{Api, Fault, Form};

/// The groups that are asked for their resources at a time.
const AT_ONCE: usize = 4;

/// A resource that can be watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// As kubectl writes it.
    pub name: Arc<str>,
    pub api_version: String,
    /// Empty unless discovery has told it.
    pub kind: String,
    pub is_namespaced: bool,
    /// Discovery has listed a `/scale` subresource for it.
    pub has_scale: bool,
}

impl Resource {
    pub fn new(name: &str, api_version: &str, is_namespaced: bool) -> Self {
        Self {
            name: name.into(),
            api_version: api_version.into(),
            kind: String::new(),
            is_namespaced,
            has_scale: false,
        }
    }

    /// `v1` of `apps/v1`.
    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// A namespaced resource that every cluster has in `v1` of its group.
    pub fn core(name: &str) -> Self {
        let api_version = Kind::of(name).map_or("v1".into(), Kind::api_version);
        Self::new(name, &api_version, true)
    }

    /// The resource with this name in this version of its group, if it can be watched there.
    pub async fn at(api: &Api, name: &str, version: &str) -> Result<Self, Fault> {
        let api_version = match split(name).1 {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
        };
        let mut all = served(api, &api_version).await?.into_iter().map(|(resource, _)| resource);
        all.find(|resource| *resource.name == *name).ok_or(Fault::Absent)
    }

    /// The resource with exactly this name, in its preferred version. `None` if the cluster has
    /// none.
    pub async fn find(api: &Api, name: &str) -> Result<Option<Self>, Fault> {
        let lookup = Lookup::of(api, &Vec::from_iter(name.parse()), &[]).await;
        let found = lookup.found.into_iter().find(|resource| *resource.name == *name);
        lookup.fault.filter(|_| found.is_none()).map_or(Ok(found), Err)
    }

    /// The path of its collection, in one namespace or in all.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let within = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("{}{within}/{}", root(&self.api_version), split(&self.name).0)
    }
}

fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// The resources of one version of a group that can be watched, each with its short names.
async fn served(api: &Api, api_version: &str) -> Result<Vec<(Resource, Vec<String>)>, Fault> {
    let all: APIResourceList = api.json(&root(api_version), Form::Whole).await?;
    let group = group_of(api_version);
    let watchable = all.resources.iter().filter(|one| one.verbs.iter().any(|v| v == "watch"));
    let entry = |one: &APIResource| {
        let scale = format!("{}/scale", one.name);
        let mut resource = Resource::new(&join(&one.name, group), api_version, one.namespaced);
        resource.kind.clone_from(&one.kind);
        resource.has_scale = all.resources.iter().any(|other| other.name == scale);
        (resource, one.short_names.clone().unwrap_or_default())
    };
    Ok(watchable.map(entry).collect())
}

/// What a cluster has of the resources that someone has typed.
#[derive(Default)]
pub struct Lookup {
    /// Each comes once for each of its versions, the preferred one first.
    pub found: Vec<Resource>,
    pub absent: Vec<String>,
    /// Why a group did not say what it has. One broken extension must not hide the rest.
    pub fault: Option<Fault>,
}

impl Lookup {
    /// Only asks the cluster about what is not among the `known` resources.
    pub async fn of(api: &Api, wanted: &[ResourcePattern], known: &[Resource]) -> Self {
        let mut all: Vec<_> = known.iter().map(|resource| (resource.clone(), Vec::new())).collect();
        let is_known = |one: &&ResourcePattern| {
            !one.as_str().contains(['*', '?']) && known.iter().any(|it| one.matches(&it.name))
        };
        let unknown: Vec<_> = wanted.iter().filter(|one| !is_known(one)).collect();
        let mut lookup = Self::default();
        if !unknown.is_empty() {
            all.extend(lookup.ask(api, &unknown).await);
        }
        for pattern in wanted {
            let text = pattern.as_str().to_owned();
            let is_meant = |(resource, short_names): &&(Resource, Vec<String>)| {
                pattern.matches(&resource.name) || short_names.contains(&text)
            };
            let before = lookup.found.len();
            lookup.found.extend(all.iter().filter(is_meant).map(|(resource, _)| resource.clone()));
            if lookup.found.len() == before {
                lookup.absent.push(text);
            }
        }
        lookup
    }

    /// The resources of each group that may have one of `wanted`.
    async fn ask(
        &mut self,
        api: &Api,
        wanted: &[&ResourcePattern],
    ) -> Vec<(Resource, Vec<String>)> {
        let groups = api.json::<APIGroupList>("/apis", Form::Whole).await;
        let groups = groups.map_err(|fault| self.fault = Some(fault)).unwrap_or_default().groups;
        // A group lists its preferred version first.
        let versions = groups.into_iter().flat_map(|group| group.versions).map(|v| v.group_version);
        let versions = std::iter::once("v1".to_owned())
            .chain(versions)
            .filter(|api_version| wanted.iter().any(|one| one.may_be_in(group_of(api_version))));
        let lists = stream::iter(versions).map(async |version| served(api, &version).await);
        let lists: Vec<_> = lists.buffered(AT_ONCE).collect().await;
        let lists = lists.into_iter().map(|list| list.map_err(|fault| self.fault = Some(fault)));
        lists.flatten().flatten().collect()
    }

    /// What to say of the absent resources, if there are any.
    pub fn complaint(&self) -> Option<String> {
        let absent = Some(listed(&self.absent)).filter(|names| !names.is_empty())?;
        Some(match &self.fault {
            None => format!("the cluster has no {absent} that can be watched"),
            Some(fault) => format!("found no {absent}, but not every group answered: {fault}"),
        })
    }
}
