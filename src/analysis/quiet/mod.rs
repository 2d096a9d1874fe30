//! Whether writes stop, once a test has stopped changing things.
//!
//! A silence of `span` must begin within `settle`. So any stored write after that deadline fails,
//! at whatever rate it comes. Writes that store nothing are counted during the silence.

mod outcome;
#[cfg(test)]
mod tests;
pub(super) mod unsettled;

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use anyhow::bail;
use futures::{
    Stream, StreamExt,
    future::{OptionFuture, join},
    stream,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{api::ListParams, core::Request};
use loopguard_core::{
    change::{Operation, ResourcePattern, Subresource},
    time::Time,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::sleep;

pub use self::outcome::{QuietOutcome, QuietVerdict, Unsettled, Unstored};
use self::{
    outcome::{CheckedKind, UnstoredCounts},
    unsettled::WriteRecorder,
};
use super::watch::{Options, gaps::Gaps};
use crate::{
    k8s::{
        Api, Fault, Form, PATIENCE,
        discovery::{Lookup, Resource},
        login::Login,
    },
    source::live::{Coverage, LiveStream, Purpose, observation::ObjectEvent},
};

/// The kinds whose objects are read at a time.
const AT_ONCE: usize = 4;

pub struct QuietCheck<'a> {
    /// It reaches each API server for its counters. Without it, only the stream's server is asked.
    login: Option<&'a Login>,
    span: Duration,
    settle: Duration,
    wanted: Vec<ResourcePattern>,
    stream: LiveStream,
    recorder: WriteRecorder,
    kinds: BTreeMap<Arc<str>, Resource>,
    /// Why the last discovery may have missed a kind.
    complaint: Option<String>,
    /// When every watch had started.
    began: Time,
    /// The time up to which the watches were last asked to catch up.
    checked_until: Time,
    unstored: UnstoredCounts,
}

impl<'a> QuietCheck<'a> {
    /// Returns once every write will be seen.
    pub async fn start(
        login: Option<&'a Login>,
        stream: LiveStream,
        options: Options,
        settle: Duration,
    ) -> anyhow::Result<Self> {
        let mut check = Self {
            login,
            span: options.span,
            settle,
            wanted: options.wanted,
            recorder: WriteRecorder::new(options.policy),
            kinds: BTreeMap::new(),
            complaint: None,
            began: stream.now(),
            checked_until: stream.now(),
            unstored: UnstoredCounts::default(),
            stream,
        };
        check.watch_new_kinds().await;
        if !check.stream.watches.values().any(Coverage::is_running) {
            bail!("nothing could be watched. {}", check.gaps().join(" "));
        }
        Ok(check)
    }

    /// Runs until the verdict is in. If this is dropped sooner, [`Self::outcome`] says so.
    pub async fn run(&mut self) {
        self.wait_for_silence().await;
        let is_behind = self.stream.watches.values().any(|coverage| coverage.is_behind);
        // An operator may install its CRDs as it starts.
        if !is_behind && self.silent_since() <= self.deadline() && self.watch_new_kinds().await {
            self.wait_for_silence().await;
        }
    }

    fn exempts_all(&self, kind: &Resource, subresource: Subresource) -> bool {
        self.recorder.writes.exempts_all(&kind.name, self.stream.namespace.as_deref(), subresource)
    }

    /// Starts a watch of each kind that has none. If there was such a kind, the time starts again.
    async fn watch_new_kinds(&mut self) -> bool {
        let is_one_namespace = self.stream.namespace.is_some();
        let (found, complaint) = discover(&self.stream.api, &self.wanted, is_one_namespace).await;
        self.complaint = complaint;
        let mut new = Vec::new();
        for kind in found {
            if !self.kinds.contains_key(&kind.name) && !self.exempts_all(&kind, Subresource::Object)
            {
                self.kinds.insert(kind.name.clone(), kind.clone());
                self.stream.watch(kind.clone(), Purpose::Wanted);
                new.push(kind);
            }
        }
        if new.is_empty() {
            return false;
        }
        let take = |_: &_, time, observation| self.recorder.take(time, observation);
        self.stream.read_until(Coverage::is_settled, PATIENCE, take).await;
        self.read_objects(new).await;
        // The writes until now may have had nothing to be compared with.
        self.recorder.forget_writes();
        self.began = self.stream.now();
        true
    }

    /// Reads the objects that exist already, to compare their next writes with.
    async fn read_objects(&mut self, kinds: Vec<Resource>) {
        let api = self.stream.api.clone();
        let mut lists = Vec::new();
        for kind in kinds {
            let coverage = &self.stream.watches[&kind.name];
            if coverage.was_empty || !coverage.is_running() {
                continue;
            }
            let form = coverage.form;
            let pages = pages(&api, kind.path(coverage.namespace.as_deref()), form);
            let events = pages.flat_map(stream::iter).map(move |object| {
                let resource = kind.name.clone();
                ObjectEvent { resource, form, operation: Operation::Update, object, generation: 0 }
            });
            lists.push(events.boxed_local());
        }
        let mut events = stream::iter(lists).flatten_unordered(AT_ONCE);
        loop {
            match self.step_unless(events.next()).await {
                Some(Some(event)) => {
                    self.recorder.writes.read(&event, self.stream.now(), |_, _, _| {})
                }
                Some(None) => return,
                None => {}
            }
        }
    }

    /// Returns after a whole silence, or once late writes have been collected for as long.
    async fn wait_for_silence(&mut self) {
        'silence: loop {
            let since = self.silent_since();
            let is_late = since > self.deadline();
            let end = sleep((since.min(self.deadline()) + self.span).since(self.stream.now()));
            let count = OptionFuture::from((!is_late).then(|| self.count_unstored()));
            let mut silence = pin!(join(count, end));
            self.unstored = UnstoredCounts::default();
            self.unstored = loop {
                if let Some((counts, ())) = self.step_unless(&mut silence).await {
                    break counts.unwrap_or_default();
                }
                if !is_late && self.silent_since() != since {
                    continue 'silence;
                }
            };
            self.checked_until = self.stream.now();
            let take = |_: &_, time, observation| self.recorder.take(time, observation);
            self.stream.catch_up(PATIENCE, take).await;
            if is_late || self.silent_since() == since {
                return;
            }
        }
    }

    fn count_unstored(&self) -> impl Future<Output = UnstoredCounts> + use<'a> {
        let kinds = self.kinds.values().map(|kind| CheckedKind {
            has_objects: self.stream.watches[&kind.name].has_had_objects(),
            ignores_status: self.exempts_all(kind, Subresource::Status),
            resource: kind.clone(),
        });
        let too_fast = self.recorder.writes.policy.thresholds.no_op_writes_per_second;
        outcome::count(self.login, self.stream.api.clone(), kinds.collect(), self.span, too_fast)
    }

    /// Takes the next observation, unless `other` is ready first.
    async fn step_unless<T>(&mut self, other: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = other => return Some(done),
            (time, observation) = self.stream.next() => self.recorder.take(time, observation),
        }
        None
    }

    fn deadline(&self) -> Time {
        self.began + self.settle
    }

    fn silent_since(&self) -> Time {
        self.began.max(self.recorder.last_restart).max(self.recorder.last_write)
    }

    /// A sentence for each way in which a write may have been missed.
    fn gaps(&self) -> Vec<String> {
        let watches = &self.stream.watches;
        let mut gaps = Gaps::of(&self.stream).blind;
        gaps.extend(self.complaint.iter().map(|cause| format!("Not all was watched: {cause}.")));
        if watches.values().any(|one| one.fault == Some(Fault::Forbidden)) {
            gaps.push("Get list and watch on those, or name the kinds to check.".into());
        }
        // Writes that store nothing may be the very reason why the counters could not be read.
        if self.unstored.fault.as_ref().is_some_and(|fault| !fault.is_refusal()) {
            gaps.push("Run the check again, to count the writes that store nothing.".into());
        }
        if watches.is_empty() && gaps.is_empty() {
            gaps.push("The policy exempts every kind that you named.".into());
        }
        gaps
    }

    pub fn outcome(self) -> QuietOutcome {
        let unsettled = self.recorder.written_after(self.deadline());
        let mut gaps = self.gaps();
        let silence = self.checked_until.since(self.silent_since());
        if unsettled.is_empty() && silence < self.span {
            let cause = match self.recorder.last_restart > self.deadline() {
                true => "A watch lost writes and had to start again",
                false => "The check was ended early",
            };
            gaps.push(format!("{cause}, so the silence was too short to tell."));
        }
        let running = self.stream.watches.iter().filter(|(_, one)| one.is_running());
        QuietOutcome {
            namespace: self.stream.namespace.clone(),
            resources: running.map(|(name, _)| name.to_string()).collect(),
            cluster_scoped: self.kinds.values().any(|kind| !kind.is_namespaced),
            seconds: self.stream.now().since(self.began).as_secs_f64(),
            settle_seconds: self.settle.as_secs_f64(),
            silent_seconds: silence.as_secs_f64(),
            writes: self.recorder.count,
            verdict: QuietVerdict::of(&unsettled, &self.unstored.found, &gaps),
            unstored: self.unstored.found,
            unstored_unknown: self.unstored.fault.map(|fault| fault.to_string()),
            unsettled,
            gaps,
        }
    }
}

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
