//! A live cluster in, findings out. It only reads, and needs nothing installed.
//!
//! This module decides what to watch and for how long. `analysis` finds the loops and the load.

mod analysis;
pub mod gaps;
mod listers;
mod load;
mod naming;
#[cfg(test)]
pub mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU64,
    pin::pin,
    time::Duration,
};

use anyhow::{Result, bail};
use loopguard_core::{
    change::{ResourcePattern, WORKLOADS},
    finding::Sample,
    policy::Policy,
    text::span,
    time::{SECOND, TEN_SECONDS, Time},
};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use self::{analysis::Analysis, gaps::Gaps};
use super::{
    load::SLICES,
    report::{Report, live::Live},
};
use crate::{
    k8s::{
        discovery::{Lookup, Resource},
        login::Login,
    },
    source::live::{
        self, FIRST_ANSWER, LiveStream, ObjectAccess, Purpose, counters::Series,
        observation::Observation, servers::Polling,
    },
};

/// The wait for the counters' last reading, once the time is up.
const LAST_READING: Duration = SECOND.saturating_mul(4);

/// What is watched unless someone names a resource.
const ALWAYS: [&str; 2] = ["configmaps", "secrets"];

/// What controllers often fight over. They are watched where no counters say what is busy.
const USUAL: [&str; 6] = [
    "serviceaccounts",
    "services",
    "ingresses.networking.k8s.io",
    "customresourcedefinitions.apiextensions.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
];

#[derive(Default)]
pub struct Options {
    /// With none, it is ConfigMaps, Secrets, workloads and whatever else is busy.
    pub wanted: Vec<ResourcePattern>,
    pub namespace: Option<String>,
    /// The name of the only object to watch.
    pub name: Option<String>,
    pub reads_secrets: bool,
    /// How long the watch is to last.
    pub span: Duration,
    pub policy: Policy,
}

impl Options {
    pub async fn open(&self, login: &Login) -> Result<LiveStream> {
        let reads = if self.reads_secrets {
            ObjectAccess::Everything
        } else {
            ObjectAccess::AllButSecretData
        };
        LiveStream::open(login, self.namespace.clone(), reads).await
    }
}

pub struct Watch {
    stream: LiveStream,
    analysis: Analysis,
    adds_busy_resources: bool,
    /// What to say of the resources that were asked for and are not in the cluster.
    absent: Option<String>,
    /// The resources that were busy and found no room.
    left_out: BTreeSet<String>,
    /// The resources whose size has been asked for.
    measured: BTreeSet<String>,
    object: Option<Sample>,
    polling: JoinSet<()>,
    end_polling: CancellationToken,
}

impl Watch {
    pub async fn start(login: Login, options: Options) -> Result<Self> {
        let mut stream = options.open(&login).await?;
        let always = ALWAYS.map(Resource::core);
        let lookup = match &options.wanted[..] {
            [] => Lookup { found: always.into(), ..Lookup::default() },
            wanted => Lookup::of(&stream.api, wanted, &always).await,
        };
        let absent = lookup.complaint();
        if lookup.found.is_empty() {
            bail!("{}. `kubectl api-resources` lists what there is", absent.unwrap_or_default());
        }
        let mut analysis = Analysis::new(options.policy, stream.now(), options.span);
        analysis.caught.namespace.clone_from(&stream.namespace);
        let mut object = None;
        if let Some(name) = options.name {
            let (sample, event) = stream.narrow_to(&lookup.found[0], name).await?;
            analysis.writes.read(&event, stream.now(), |_, _, _| {});
            analysis.changes = Some(BTreeMap::new());
            object = Some(sample);
        }
        for resource in lookup.found {
            stream.watch(resource, Purpose::Wanted);
        }
        if options.wanted.is_empty() {
            for resource in WORKLOADS.map(Resource::core) {
                stream.watch(resource, Purpose::Workload);
            }
        }

        let period = analysis.window / SLICES;
        let polling = Polling::new(stream.sender.clone(), analysis.schedule.clone(), period);
        Ok(Self {
            stream,
            analysis,
            adds_busy_resources: options.wanted.is_empty(),
            absent,
            left_out: BTreeSet::new(),
            measured: BTreeSet::new(),
            object,
            end_polling: polling.end.clone(),
            polling: JoinSet::from_iter([polling.run(login)]),
        })
    }

    /// Whether any source may still report something.
    pub fn can_see(&self) -> bool {
        self.stream.now().since(self.analysis.started) < FIRST_ANSWER
            || self.analysis.counters.answers + self.analysis.samples.answers > 0
            || self.stream.watches.values().any(|one| one.since.is_some() || !one.is_refused())
    }

    /// Whether each watch that was asked for has started or failed, and one has started.
    pub fn is_ready(&self) -> bool {
        let mut wanted = self.stream.watches.values().filter(|it| it.purpose.is_from_the_start());
        wanted.clone().all(|one| one.since.is_some() || one.fault.is_some())
            && wanted.any(live::Coverage::is_running)
    }

    /// Takes the next observation. Nothing is lost if this is dropped while it waits.
    pub async fn step(&mut self) {
        let (time, observation) = self.stream.next().await;
        // The counters are about all objects.
        if self.object.is_some() && matches!(observation, Observation::Counters(_)) {
            return;
        }
        let has_no_counters = matches!(observation, Observation::Counters(Err(_)))
            && self.analysis.counters.answers == 0;
        if has_no_counters {
            USUAL.into_iter().for_each(|name| self.add(name, "v1", Purpose::Usual));
        }
        let is_first = self.analysis.traffic.span.is_zero();
        let purpose = if is_first { Purpose::Busy } else { Purpose::BusyLater };
        for increase in self.analysis.take(&self.stream.watches, time, observation) {
            if self.analysis.is_busy(&increase) {
                self.add(&increase.resource, &increase.version, purpose);
            }
            let reads =
                increase.counts.get(Series::Lists) + increase.counts.get(Series::InitialEvents);
            if reads > 2 && self.measured.insert(increase.resource.clone()) {
                self.stream.ask_for_size(increase.resource, increase.version);
            }
        }
    }

    pub async fn run_until(&mut self, end: impl Future) {
        let mut end = pin!(end);
        loop {
            tokio::select! {
                biased;
                () = self.step() => {}
                _ = &mut end => return,
            }
        }
    }

    fn add(&mut self, resource: &str, version: &str, purpose: Purpose) {
        if self.adds_busy_resources && !self.stream.watch_by_name(resource, version, purpose) {
            self.left_out.insert(resource.into());
        }
    }

    pub fn so_far(&self) -> Report {
        self.report(self.stream.now())
    }

    pub async fn finish(mut self) -> Report {
        let end = self.stream.now();
        self.adds_busy_resources = false;
        let take = |watches: &_, time, observation| {
            self.analysis.take(watches, time, observation);
        };
        self.stream.catch_up(TEN_SECONDS, take).await;
        if self.analysis.counters.answers > 0 {
            self.end_polling.cancel();
            // Events go on being taken, or the writes that come meanwhile would pass for no-ops.
            let mut polling = std::mem::take(&mut self.polling);
            self.run_until(timeout(LAST_READING, polling.join_next())).await;
        }
        self.report(end)
    }

    fn report(&self, now: Time) -> Report {
        let analysis = &self.analysis;
        let watches = &self.stream.watches;
        let mut report = analysis.report(watches, now);
        let mut gaps = Gaps::of(&self.stream);
        gaps.add_short_watches(watches, analysis.started, now);
        gaps.blind.extend(self.absent.iter().map(|it| format!("Not all was watched: {it}.")));
        let stall = analysis.longest_stall(now);
        if stall > analysis.window / 2 {
            gaps.blind.push(format!(
                "Nothing arrived from the API server for {}, so writes could not be timed.",
                span(stall)
            ));
        }
        let left_out = self.left_out.iter().map(String::as_str);
        gaps.add_left_out(&Vec::from_iter(left_out.filter(|name| !watches.contains_key(*name))));
        let undecided = analysis.undecided(&report, watches, now);
        gaps.add_undecided(&undecided, now.since(analysis.started));
        gaps.blind.extend(report.log.crowding());
        // A loop that was found has its conflicts too.
        let list = if report.findings().is_empty() { &mut gaps.blind } else { &mut gaps.others };
        list.extend(analysis.unstored_writes());
        if analysis.traffic.span.is_zero() && self.object.is_none() {
            gaps.add_counters(&analysis.counters);
        }
        gaps.add_samples(&analysis.samples, analysis.samples_show_running);

        report.visible.lists = analysis.traffic.span >= analysis.window / 2;
        report.watch = Some(Live {
            samples: analysis.samples.answers,
            servers: analysis.servers,
            counted_seconds: analysis.traffic.span.as_secs_f64(),
            resources: analysis.resources(watches, now),
            undecided_objects: NonZeroU64::new(
                undecided.slow + undecided.hidden + undecided.rolling,
            ),
            gaps: [&gaps.blind[..], &gaps.others].concat(),
            missing_rules: gaps.missing_rules,
            object: self.object.clone(),
            changes: analysis.field_changes(),
            ..Live::default()
        });
        report.log.incomplete = !gaps.blind.is_empty();
        report.log.unseen = gaps.blind;
        report
    }
}
