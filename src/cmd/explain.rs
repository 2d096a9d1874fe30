//! `loopguard explain`.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind},
};
use loopguard_core::{
    change::ANNOTATION,
    finding::{Loop, Workloads},
    text::{listed, shell},
    time::Time,
};
use serde::Serialize;

use crate::{
    clock,
    cluster::{Cluster, unreadable},
    store::WriteLoop,
    view::{describe::explain, output::Output},
};

#[derive(Serialize)]
struct Explained<'a> {
    #[serde(flatten)]
    found: &'a Loop,
    #[serde(skip_serializing_if = "Workloads::is_empty")]
    workloads: &'a Workloads,
}

pub async fn run(cluster: &Cluster, name: &str, output: Output) -> Result<()> {
    let now = clock::now();
    let (write_loop, others) = match name.split_once('/') {
        Some((namespace, object)) if !is_our_resource(namespace) => {
            write_loops_of(cluster, namespace, object, now).await?
        }
        _ => (cluster.write_loop(name).await?, Vec::new()),
    };
    let Some(found) = write_loop.finding(now) else {
        if let Some(fault) = unreadable(&write_loop) {
            bail!("{fault}. Its decisions stay in force");
        }
        bail!("the guard has not reported on `{name}` yet: try again in a few seconds");
    };
    let workloads = &cluster.workloads(found.pods()).await;
    let context = cluster.context([&found]).await;
    output.show(&Explained { found: &found, workloads }, |page| {
        if !others.is_empty() {
            page.line(&format!("{name} is also in {}.", listed(&others)));
            page.line("");
        }
        explain(page, &write_loop, &found, workloads, &context, now);
    })
}

/// Whether `word` is one of kubectl's spellings, such as `writeloop.loopguard.dev`.
fn is_our_resource(word: &str) -> bool {
    let resource = word.split('.').next().unwrap_or(word).to_ascii_lowercase();
    matches!(&*resource, "writeloop" | "writeloops")
}

/// The worst loop that an object is in, and the names of the others.
async fn write_loops_of(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    now: Time,
) -> Result<(WriteLoop, Vec<String>)> {
    let status = format!("`loopguard status -n {}`", shell(namespace));
    let write_loops = match cluster.write_loops().await {
        Ok((write_loops, _)) => write_loops,
        Err(error) => bail!("{error}. {status} works without permission to read WriteLoops"),
    };
    let mut all: Vec<_> =
        write_loops.into_iter().filter_map(|it| Some((it.finding(now)?, it))).collect();
    all.sort_by_cached_key(|(found, _)| Reverse((found.severity(), found.last_seen)));
    let lists = |found: &Loop| found.lists_object(namespace, name);
    // A WriteLoop names only a few of its objects, but an object may name its loop.
    let is_listed = all.iter().any(|(found, _)| found.is_active() && lists(found));
    let marks = if is_listed { Vec::new() } else { marks(cluster, namespace, name).await };
    let (ours, rest): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|(found, _)| lists(found) || marks.contains(&found.name));
    let mut ours = ours.into_iter().map(|(_, write_loop)| write_loop);
    if let Some(worst) = ours.next() {
        return Ok((worst, ours.map(|write_loop| write_loop.name_any()).collect()));
    }
    let may_have_it = |found: &&Loop| {
        found.object_count > found.sample_objects.len() as u64
            && (found.namespace(namespace).is_some() || found.more_namespaces() > 0)
    };
    let wider = rest.iter().map(|(found, _)| found).filter(may_have_it);
    match &*listed(wider.map(|found| &found.name)) {
        "" => bail!("no loop has an object {namespace}/{name}: {status} lists that namespace's"),
        wider => bail!(
            "no loop lists {namespace}/{name}, but it may be among the unlisted objects of {wider}: \
             explain that by its name"
        ),
    }
}

/// Our annotation on the ConfigMap and on the Secret of this name, if the reader may see it. Only
/// their metadata is fetched.
async fn marks(cluster: &Cluster, namespace: &str, name: &str) -> Vec<String> {
    let marks = ["ConfigMap", "Secret"].map(async |kind| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        cluster.metadata(&resource, namespace, name).await?.annotations?.remove(ANNOTATION)
    });
    futures::future::join_all(marks).await.into_iter().flatten().collect()
}
