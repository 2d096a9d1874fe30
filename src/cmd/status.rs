//! `loopguard status`.

use std::{
    fmt::Debug,
    io::{IsTerminal, stdout},
    sync::Arc,
    time::{Duration, Instant},
};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Result, bail};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Event;
use kube::{
    Api, Resource,
    api::ListParams,
    core::DeserializeGuard,
    runtime::{WatchStreamExt, reflector, watcher},
};
use loopguard_core::time::{MINUTE, SECOND};
use serde::de::DeserializeOwned;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::{
    flags::namespace,
    remote::{Remote, runtime},
};
use crate::{
    cluster::{
        Cluster, failed,
        listing::{GuardReplies, Health, Listing},
    },
    k8s::errors::watch_failure,
    store::{CONTROLLER, WriteLoop},
    view::{
        describe::show_blocks,
        output::{Format, Output, formats, print, print_while_read},
    },
};

/// How often `--watch` asks the guard again how it is.
const ASK_AGAIN: Duration = SECOND.saturating_mul(30);

/// How often `--watch` checks that the API server still answers, and how long that may take. A
/// watch of a server that hangs looks just like one of a cluster in which nothing changes.
const PROBE: Duration = SECOND.saturating_mul(5);
const NO_ANSWER: &str = "the API server does not answer";

/// A watch whose own connection has died is replaced once it should have ended.
const WATCH_SECONDS: u32 = 30;

/// Moves to the top left of a terminal, and clears it.
const CLEAR: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
#[command(mut_arg("output", formats(&["text", "wide", "json", "yaml"])))]
pub struct Args {
    /// Show only the loops in this namespace. Permission to list its Events is enough for that
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Keep running, and show the list again whenever it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
}

/// Why no leader has written a WriteLoop, as far as a dry-run write in `namespace` can tell.
pub async fn why_no_leader_reports(cluster: &Cluster, namespace: Option<&str>) -> String {
    let listing =
        Listing::of_write_loops(Vec::new(), None, &GuardReplies::ask(cluster, namespace).await);
    match listing.health {
        Health::Reporting { .. } => "The leader may be from an older release.".into(),
        _ => listing.describe_health(),
    }
}

/// What the loops are read from: WriteLoops, or else one namespace's Events.
trait LoopSource:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    /// The field selector for those that matter.
    fn selector() -> String;

    fn listing(all: Vec<Self>, namespace: Option<&str>, answers: &GuardReplies) -> Listing;
}

impl LoopSource for DeserializeGuard<WriteLoop> {
    fn selector() -> String {
        String::new()
    }

    fn listing(all: Vec<Self>, namespace: Option<&str>, answers: &GuardReplies) -> Listing {
        Listing::of_write_loops(all.into_iter().map(WriteLoop::from).collect(), namespace, answers)
    }
}

impl LoopSource for Event {
    fn selector() -> String {
        format!("reportingComponent={CONTROLLER}")
    }

    fn listing(all: Vec<Self>, namespace: Option<&str>, answers: &GuardReplies) -> Listing {
        Listing::of_events(all, namespace, answers)
    }
}

impl Args {
    pub fn run(&self, remote: &Remote) -> Result<()> {
        if !self.watch {
            return remote.run(async |cluster| self.show(cluster).await);
        }
        runtime()?.block_on(async { self.show(&remote.cluster().await?).await })
    }

    async fn show(&self, cluster: &Cluster) -> Result<()> {
        let write_loops = cluster.api::<DeserializeGuard<WriteLoop>>();
        match (list(&write_loops).await?, &self.namespace) {
            (Err(kube::Error::Api(status)), Some(namespace)) if status.is_forbidden() => {
                let events = Api::<Event>::namespaced(cluster.client.clone(), namespace);
                let first = list(&events).await?;
                self.show_from(cluster, events, first).await
            }
            (first, _) => self.show_from(cluster, write_loops, first).await,
        }
    }

    async fn show_from<K: LoopSource>(
        &self,
        cluster: &Cluster,
        api: Api<K>,
        first: kube::Result<Vec<K>>,
    ) -> Result<()> {
        let (first, namespace) = match first {
            Ok(first) => (first, self.namespace.as_deref()),
            Err(error @ kube::Error::Api(_)) => {
                return Err(cluster.with_blocks(failed(&error)).await);
            }
            Err(error) => return Err(failed(&error)),
        };
        let answers = GuardReplies::ask(cluster, namespace).await;
        if self.watch {
            return self.follow(cluster, api, answers).await;
        }
        Ok(print(&self.render(&K::listing(first, namespace, &answers))?)?)
    }

    fn render(&self, listing: &Listing) -> Result<String> {
        let format = self.output.format();
        format.render(listing, |page| {
            listing.render(page, format == Format::Wide);
            show_blocks(page, &listing.context);
        })
    }

    /// Redraws a terminal each second. Anything else gets the list again only when it has changed.
    async fn follow<K: LoopSource>(
        &self,
        cluster: &Cluster,
        api: Api<K>,
        mut answers: GuardReplies,
    ) -> Result<()> {
        let namespace = self.namespace.as_deref();
        let format = self.output.format();
        // Where colour is off, the escape that clears the screen would be stripped too.
        let takes_escapes = AutoStream::choice(&stdout()) != ColorChoice::Never;
        let redraws = stdout().is_terminal()
            && takes_escapes
            && matches!(format, Format::Text | Format::Wide);
        let (store, writer) = reflector::store();
        let config = watcher::Config::default().fields(&K::selector()).timeout(WATCH_SECONDS);
        let watch = watcher::watcher(api, config);
        let mut events = reflector::reflector(writer, watch.default_backoff()).boxed();
        let mut ticks = interval(SECOND);
        let mut probes = interval(PROBE);
        probes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut asked = Instant::now();
        let mut is_listed = false;
        let mut hangs = false;
        let mut lost = None;
        let mut shown = None;
        loop {
            tokio::select! {
                Some(event) = events.next() => {
                    is_listed |= matches!(event, Ok(watcher::Event::InitDone));
                    lost = event.err().map(interruption).transpose()?.flatten();
                    continue;
                }
                _ = ticks.tick(), if is_listed => {}
                _ = probes.tick(), if is_listed => {
                    hangs = timeout(PROBE, cluster.client.apiserver_version()).await.is_err();
                }
            }
            if asked.elapsed() >= ASK_AGAIN && !hangs {
                if let Ok(again) = timeout(ASK_AGAIN, GuardReplies::ask(cluster, namespace)).await {
                    answers = again;
                    // A watch that has resumed says nothing until the next change.
                    lost = lost.filter(|_| !answers.reach_the_cluster());
                } else {
                    lost = Some(NO_ANSWER.into());
                }
                asked = Instant::now();
            }
            let all = store.state().into_iter().map(Arc::unwrap_or_clone).collect();
            let problem = if hangs { Some(NO_ANSWER.into()) } else { lost.clone() };
            let listing = K::listing(all, namespace, &answers).interrupted_by(problem);
            let data = Some(serde_json::to_value(&listing)?);
            let lead = match format {
                _ if redraws => CLEAR,
                _ if data == shown => continue,
                Format::Yaml => "---\n",
                Format::Text | Format::Wide if shown.is_some() => "\n",
                _ => "",
            };
            if !print_while_read(&format!("{lead}{}", self.render(&listing)?))? {
                return Ok(());
            }
            shown = data;
        }
    }
}

/// The outer error is for a server that never answers.
async fn list<K: LoopSource>(api: &Api<K>) -> Result<kube::Result<Vec<K>>> {
    match timeout(MINUTE, api.list(&ListParams::default().fields(&K::selector()))).await {
        Ok(list) => Ok(list.map(|list| list.items)),
        Err(_) => bail!("no answer within {} s", MINUTE.as_secs()),
    }
}

/// The words for a failure that may pass, `None` for a routine one, and an error for a missing
/// permission.
fn interruption(error: watcher::Error) -> Result<Option<String>> {
    match error {
        watcher::Error::WatchStartFailed(kube::Error::Api(status)) if status.is_forbidden() => {
            bail!("{}", status.message)
        }
        error => Ok(watch_failure(&error)),
    }
}
