//! The kinds that a check covers, and their objects.

use futures::{Stream, StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{api::ListParams, core::Request};
use loopguard_core::change::ResourcePattern;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::k8s::{
    Api, Form,
    discovery::{Lookup, Resource},
};

/// The objects in a page, and the pages that are read of one kind. The first write to any other
/// object has nothing to compare with, so it counts whatever its field.
const PAGE: u32 = 25;
const MAX_PAGES: usize = 40;

/// The kinds to check, and why one may have been missed. With none `wanted`, it is every kind that
/// a namespace or the cluster can hold.
pub async fn discover(
    api: &Api,
    wanted: &[ResourcePattern],
    is_one_namespace: bool,
) -> (Vec<Resource>, Option<String>) {
    if !wanted.is_empty() {
        let lookup = Lookup::of(api, wanted, &[]).await;
        let complaint = lookup.complaint();
        return (lookup.found, complaint);
    }
    let mut lookup = Lookup::of(api, &["*".parse().expect("a pattern")], &[]).await;
    lookup.found.retain(|kind| kind.is_namespaced || !is_one_namespace);
    let complaint =
        lookup.fault.map(|it| format!("an API group did not list its kinds, since {it}"));
    (lookup.found, complaint)
}

#[derive(Deserialize)]
struct ListPage {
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
        let ListPage { metadata, items } = api.json(&url, form).await.ok()?;
        let token = metadata.continue_.filter(|token| !token.is_empty());
        let next = token.map(|token| (collection, params.continue_token(&token)));
        Some((items.unwrap_or_default(), next))
    });
    pages.take(MAX_PAGES)
}
