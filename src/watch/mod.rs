//! A live cluster in, findings out. It only reads, and needs nothing installed.
//!
//! Three sources each show a part. Watches show the objects, the fields and the field managers
//! (`events`). The API server's counters show which resources are busy (`counters`). Samples of the
//! requests in flight show the accounts (`requests`). `witness` puts the parts together.

mod api;
mod collections;
mod counters;
mod cues;
mod events;
mod gaps;
mod hidden;
mod listers;
mod naming;
mod news;
mod objects;
pub mod quiet;
mod requests;
mod resources;
mod servers;
mod sightings;
#[cfg(test)]
mod tests;
mod traces;
mod traffic;
mod witness;

use std::{collections::BTreeSet, num::NonZeroU64, time::Duration};

use anyhow::bail;
use serde::de::IgnoredAny;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::{
    api::{Api, Fault, Form, within},
    collections::{Choice, Collections},
    cues::Cues,
    gaps::{Gaps, Polled},
    news::{Event, Inbox, News, Outbox},
    resources::{Lookup, Resource},
    servers::Polling,
    witness::Witness,
};
use crate::{
    clock::Clock,
    cluster::client::Login,
    policy::Policy,
    scan::{Live, Report, SLICES},
    time::{SECOND, Time},
    write::{ResourcePattern, WORKLOADS},
};

/// The wait for the cluster's first answer, and for a server that refuses everything to relent.
const FIRST_ANSWER: Duration = SECOND.saturating_mul(8);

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

pub struct Options {
    /// With none, it is ConfigMaps, Secrets, workloads and whatever else is busy.
    pub wanted: Vec<ResourcePattern>,
    pub namespace: Option<String>,
    pub reads_secrets: bool,
    /// How long the watch is to last.
    pub span: Duration,
    pub policy: Policy,
}

pub struct Watch {
    clock: Clock,
    namespace: Option<String>,
    /// The API server has not said that the namespace exists.
    doubts_namespace: bool,
    follows_the_counters: bool,
    inbox: Inbox,
    collections: Collections,
    witness: Witness,
    cues: Cues,
    servers: usize,
    counters: Polled,
    samples: Polled,
    samples_show_running: bool,
    /// What was asked for and is not in the cluster, and what was busy and found no room.
    absent: Option<String>,
    left_out: BTreeSet<String>,
    polling: JoinSet<()>,
    end: CancellationToken,
}

impl Watch {
    pub async fn start(login: Login, options: Options) -> anyhow::Result<Self> {
        let Options { wanted, namespace, reads_secrets, span, policy } = options;
        let api = Api::new(login.client().await?);
        // A server that only sheds load is worth waiting for.
        let first = within(FIRST_ANSWER, api.json::<IgnoredAny>("/api", Form::Whole)).await;
        if let Err(fault @ (Fault::Unanswered(_) | Fault::Unauthenticated)) = first {
            bail!("{fault}");
        }
        let doubts_namespace = match &namespace {
            Some(name) => !exists(&api, name).await?,
            None => false,
        };
        let always = ALWAYS.map(Resource::core);
        let lookup = match &wanted[..] {
            [] => Lookup { found: always.into(), ..Lookup::default() },
            wanted => Lookup::of(&api, wanted, &always).await,
        };
        let absent = lookup.complaint();
        if lookup.found.is_empty() {
            bail!("{}. `kubectl api-resources` lists what there is", absent.unwrap_or_default());
        }

        let clock = Clock::start();
        let (outbox, inbox) = Outbox::new(clock);
        let mut collections =
            Collections::new(api, outbox.clone(), namespace.clone(), reads_secrets);
        lookup
            .found
            .into_iter()
            .for_each(|resource| collections.add_known(resource, Choice::Wanted));
        if wanted.is_empty() {
            for resource in WORKLOADS.map(Resource::core) {
                collections.add_known(resource, Choice::Workload);
            }
        }
        let witness = Witness::new(policy, clock.now(), span);
        let (mut polling, cues, end) = (JoinSet::new(), Cues::default(), CancellationToken::new());
        let (period, known) = (witness.window / SLICES, Default::default());
        polling.spawn(
            Polling { outbox, cues: cues.clone(), period, end: end.clone(), known }.run(login),
        );
        Ok(Self {
            follows_the_counters: wanted.is_empty(),
            counters: Polled::default(),
            samples: Polled::default(),
            samples_show_running: true,
            left_out: BTreeSet::new(),
            servers: 0,
            witness,
            polling,
            end,
            doubts_namespace,
            clock,
            namespace,
            inbox,
            collections,
            cues,
            absent,
        })
    }

    /// Whether any source may still tell something.
    pub fn can_see(&self) -> bool {
        self.clock.now().since(self.witness.started) < FIRST_ANSWER
            || self.counters.answers + self.samples.answers > 0
            || self.collections.all().values().any(|one| one.since.is_some() || !one.is_refused())
    }

    /// Whether each watch that was asked for has started or failed, and one has started.
    pub fn is_ready(&self) -> bool {
        let wanted =
            || self.collections.all().iter().filter(|(_, one)| one.choice.is_from_the_start());
        wanted().all(|(_, one)| one.since.is_some() || one.fault.is_some())
            && wanted().any(|(_, one)| one.is_running())
    }

    /// Takes the next piece of news. Nothing is lost if this is dropped while it waits.
    pub async fn step(&mut self) {
        let (time, news) = self.inbox.recv().await.expect("the collections keep an outbox");
        self.take(news, time);
    }

    fn take(&mut self, news: News, time: Time) {
        match news {
            News::Event(resource, event) => {
                let coverage = self.collections.on_event(&resource, &event, time);
                if let Event::Written(operation, object) = event
                    && let Some(due) = self.witness.on_write(
                        (&resource, coverage),
                        (operation, object.get()),
                        time,
                    )
                {
                    self.cues.add(due, time);
                }
            }
            News::Servers(count) => self.servers = self.servers.max(count),
            News::Requests(sample) => {
                if let Some(sample) = self.samples.note(sample) {
                    self.samples_show_running = sample.shows_running;
                    self.witness.on_sample(&sample, self.collections.all());
                }
            }
            News::Counters(reading) => match self.counters.note(reading) {
                Some(reading) => {
                    let is_first = self.witness.counted().is_zero();
                    let choice = if is_first { Choice::Busy } else { Choice::BusyLater };
                    for busy in self.witness.on_counters(reading, self.collections.all(), time) {
                        self.add(&busy.resource, &busy.version, choice);
                    }
                }
                None if self.counters.answers == 0 => {
                    USUAL.into_iter().for_each(|name| self.add(name, "v1", Choice::Usual));
                }
                None => {}
            },
        }
    }

    fn add(&mut self, resource: &str, version: &str, choice: Choice) {
        if self.follows_the_counters && !self.collections.add_other(resource, version, choice) {
            self.left_out.insert(resource.into());
        }
    }

    /// The resources that are being watched, and the events that they have sent.
    pub fn progress(&self) -> (Vec<&str>, u64) {
        let running = self.collections.all().iter().filter(|(_, coverage)| coverage.is_running());
        let events = self.collections.all().values().map(|coverage| coverage.events).sum();
        (running.map(|(name, _)| &**name).collect(), events)
    }

    /// A report that has only the findings so far.
    pub fn findings(&self) -> Report {
        self.witness.findings(self.collections.all(), self.clock.now())
    }

    /// The whole report so far.
    pub fn so_far(&self) -> Report {
        self.report(self.clock.now())
    }

    pub async fn finish(mut self) -> Report {
        self.follows_the_counters = false;
        if self.counters.answers > 0 {
            self.end.cancel();
            // Events go on being taken, or the writes that come meanwhile would pass for no-ops.
            let mut polling = std::mem::take(&mut self.polling);
            let mut last = std::pin::pin!(tokio::time::timeout(LAST_READING, polling.join_next()));
            loop {
                tokio::select! {
                    _ = &mut last => break,
                    () = self.step() => {}
                }
            }
            while let Ok((time, news)) = self.inbox.try_recv() {
                self.take(news, time);
            }
        }
        self.report(self.clock.now())
    }

    fn report(&self, now: Time) -> Report {
        let (watched, started) = (self.collections.all(), self.witness.started);
        let (mut report, mut gaps) = (self.witness.report(watched, now), Gaps::default());
        gaps.blind
            .extend(self.absent.iter().map(|absent| format!("Not all was watched: {absent}.")));
        gaps.of_watches(watched, self.namespace.as_deref(), [started, now]);
        if self.doubts_namespace
            && let Some(namespace) = &self.namespace
        {
            gaps.of_doubtful_namespace(watched, namespace);
        }
        let left_out = self.left_out.iter().map(String::as_str);
        gaps.of_crowding(&Vec::from_iter(left_out.filter(|name| !watched.contains_key(*name))));
        let undecided = self.witness.undecided(&report, now);
        gaps.of_undecided(&undecided, now.since(started));
        gaps.blind.extend(report.log.crowding());
        if report.findings().is_empty() {
            self.witness.no_ops().for_each(|(resource, count)| gaps.of_no_ops(resource, count));
        }
        if self.witness.counted().is_zero() {
            gaps.of_counters(&self.counters);
        }
        gaps.of_samples(&self.samples, self.samples_show_running);

        report.visible.lists = self.witness.counted() >= self.witness.window / 2;
        report.watch = Some(Live {
            samples: self.samples.answers,
            servers: self.servers,
            counted_seconds: self.witness.counted().as_secs_f64(),
            resources: self.witness.resources(watched, now),
            undecided_objects: NonZeroU64::new(
                undecided.slow + undecided.hidden + undecided.rolling,
            ),
            gaps: [&gaps.blind[..], &gaps.others].concat(),
            missing_rules: gaps.missing_rules,
        });
        (report.log.incomplete, report.log.unseen) = (!gaps.blind.is_empty(), gaps.blind);
        report
    }
}

/// False if the API server does not say.
async fn exists(api: &Api, namespace: &str) -> anyhow::Result<bool> {
    let path = format!("/api/v1/namespaces/{namespace}");
    match within(FIRST_ANSWER, api.json::<IgnoredAny>(&path, Form::Metadata)).await {
        Err(Fault::Absent) => {
            bail!("the cluster has no namespace {namespace}. `kubectl get namespaces` lists them")
        }
        answer => Ok(answer.is_ok()),
    }
}
