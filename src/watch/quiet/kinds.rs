//! The kinds that a check covers, their objects, and what of them it could not see.

use std::{collections::BTreeMap, sync::Arc};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{api::ListParams, core::Request};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    text::listed,
    watch::{
        api::{Api, Fault, Form},
        collections::Coverages,
        resources::{Lookup, Resource},
    },
    write::ResourcePattern,
};

/// The objects in a page, and the pages that are read of one kind. The first write to any other
/// object has nothing to compare with, so it counts whatever its field.
const PAGE: u32 = 25;
const MAX_PAGES: usize = 40;

pub struct Kinds {
    wanted: Vec<ResourcePattern>,
    namespace: Option<String>,
    /// The API server has not said that the namespace exists.
    is_doubtful: bool,
    known: BTreeMap<Arc<str>, Resource>,
    /// Why the last discovery may have missed a kind.
    complaint: Option<String>,
}

impl Kinds {
    /// With none `wanted`, it is every kind that the namespace or the cluster can hold.
    pub fn new(wanted: Vec<ResourcePattern>, namespace: Option<String>, is_doubtful: bool) -> Self {
        Self { wanted, namespace, is_doubtful, known: BTreeMap::new(), complaint: None }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn all(&self) -> impl Iterator<Item = &Resource> {
        self.known.values()
    }

    /// Asks the cluster, and gives the kinds that were not known before.
    pub async fn discover(&mut self, api: &Api) -> Vec<Resource> {
        if let Err(fault) = api.address().await {
            self.complaint = Some(fault.to_string());
            return Vec::new();
        }
        let mut lookup;
        if self.wanted.is_empty() {
            lookup = Lookup::of(api, &["*".parse().expect("a pattern")], &[]).await;
            lookup.found.retain(|kind| kind.is_namespaced || self.namespace.is_none());
            self.complaint = lookup
                .fault
                .map(|fault| format!("an API group did not say which kinds it has, since {fault}"));
        } else {
            lookup = Lookup::of(api, &self.wanted, &[]).await;
            self.complaint = lookup.complaint();
        }
        let mut new = Vec::new();
        for kind in lookup.found {
            if !self.known.contains_key(&kind.name) {
                self.known.insert(kind.name.clone(), kind.clone());
                new.push(kind);
            }
        }
        new
    }

    /// A sentence for each way in which a write may have been missed.
    pub fn gaps(&self, watched: &Coverages) -> Vec<String> {
        let mut causes = BTreeMap::<String, Vec<&str>>::new();
        for (name, coverage) in watched {
            let cause = match (&coverage.fault, coverage.since) {
                // Its CRD has been deleted, and its objects with it.
                (Some(Fault::Absent), Some(_)) => continue,
                (Some(fault), _) => fault.to_string(),
                (None, None) => "the API server did not answer".into(),
                _ if self.namespace.is_none() && coverage.namespace.is_some() => {
                    "you have the right only in your own namespace".into()
                }
                _ => continue,
            };
            causes.entry(cause).or_default().push(name);
        }
        let unwatched = |(cause, names)| format!("Not watched, since {cause}: {}.", listed(names));
        let mut gaps = Vec::from_iter(causes.into_iter().map(unwatched));
        gaps.extend(self.complaint.iter().map(|cause| format!("Not all was watched: {cause}.")));
        if watched.values().any(|one| one.fault == Some(Fault::Forbidden)) {
            gaps.push(
                "Get list and watch on those, or name the kinds that are to be checked.".into(),
            );
        }
        if watched.is_empty() && gaps.is_empty() {
            gaps.push("The policy exempts every kind that you named.".into());
        }
        let mut within = watched.values().filter(|one| one.is_running() && one.namespace.is_some());
        if self.is_doubtful && within.all(|one| one.was_empty && one.events == 0) {
            gaps.push("The namespace shows no objects, and may not exist.".into());
        }
        gaps
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

/// The objects of the collection at `path`, for as long as the API server gives them.
pub fn pages(api: &Api, path: String, form: Form) -> impl Stream<Item = Vec<Box<RawValue>>> {
    let form = if form == Form::Whole { form } else { Form::MetadataList };
    let first = Some((Request::new(path), ListParams::default().limit(PAGE)));
    let pages = stream::unfold(first, move |next| async move {
        let (collection, params) = next?;
        let url = collection.list(&params).ok()?.uri().to_string();
        let Page { metadata, items } = api.json(&url, form).await.ok()?;
        let token = metadata.continue_.filter(|token| !token.is_empty());
        let next = token.map(|token| (collection, params.continue_token(&token)));
        Some((items.unwrap_or_default(), next))
    });
    pages.take(MAX_PAGES)
}
