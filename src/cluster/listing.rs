//! What `status` has found out, from the WriteLoops or from one namespace's Events, and its page.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use loopguard_core::{
    admission::Hook,
    detect::is_short_for,
    finding::{Loop, Loops},
    time::{TEN_MINUTES, Time},
};
use serde::Serialize;

use super::{
    Cluster,
    health::{
        Configured, Problem, Replicas, ask_the_replicas, dropped_reports, home, registered, sent,
        stray_keeper, unread,
    },
    unreadable,
};
use crate::{
    block::ClusterContext,
    clock,
    k8s::canary::CanaryReply,
    store::{FINDING, REMINDER, WriteLoop, resource::Decision, upgrade::upgrade},
};

/// What the guard says to dry-run writes. A list is only as good as what fills it.
pub struct GuardReplies {
    /// Those of the validating hook, or why no write could be tried.
    replies: Result<Vec<CanaryReply>, String>,
    /// The guard's namespace.
    home: String,
    context: ClusterContext,
}

impl GuardReplies {
    pub async fn ask(cluster: &Cluster, namespace: Option<&str>) -> Self {
        // Whoever may not read the webhooks' rules asks with a ConfigMap.
        let registered = registered(cluster).await.unwrap_or_default();
        let namespace = namespace.unwrap_or(cluster.client.default_namespace());
        let mut replies = ask_the_replicas(cluster, &sent(&registered), namespace).await;
        replies
            .iter_mut()
            .for_each(|replies| replies.retain(|reply| reply.is_from(Hook::Validate)));
        Self { replies, home: home(&registered).into(), context: cluster.context([]).await }
    }

    pub fn reach_the_cluster(&self) -> bool {
        self.replies.is_ok()
    }

    fn replies(&self) -> &[CanaryReply] {
        self.replies.as_deref().unwrap_or_default()
    }

    fn health(&self) -> Health {
        let says = |reply: &&CanaryReply, state: &str| reply.get("reporting") == state;
        match &self.replies {
            Err(error) => Health::Unknown(error.clone()),
            Ok(replies) if replies.iter().any(|reply| says(&reply, "failing")) => Health::Failing,
            Ok(replies) if replies.is_empty() => Health::Absent,
            Ok(replies) => match replies.iter().find(|reply| says(reply, "ok")) {
                Some(reply) => Health::Reporting { mode: reply.get("mode").into() },
                None => Health::NotReporting,
            },
        }
    }
}

#[derive(Default)]
pub enum Health {
    Reporting {
        mode: String,
    },
    /// It tries to report, and cannot.
    Failing,
    NotReporting,
    #[default]
    Absent,
    /// With the reason for which no dry-run write could be made.
    Unknown(String),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ListingSource {
    #[default]
    WriteLoops,
    Events,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    #[serde(flatten)]
    pub all: Loops,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub incomplete: Vec<Incomplete>,
    /// With a namespace: the active loops that are in more namespaces than they list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub perhaps_here: Vec<String>,
    #[serde(rename = "troubles", skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    #[serde(rename = "decider", skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub standbys: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<Decision>,
    #[serde(flatten)]
    pub context: ClusterContext,
    #[serde(rename = "source", skip_serializing_if = "is_usual")]
    pub origin: ListingSource,
    #[serde(skip)]
    pub namespace: Option<String>,
    #[serde(skip)]
    pub health: Health,
    #[serde(skip)]
    pub has_faults: bool,
    #[serde(skip)]
    pub now: Time,
}

fn is_usual(origin: &ListingSource) -> bool {
    *origin == ListingSource::WriteLoops
}

/// A WriteLoop that has no status or cannot be read in full, or an Event that has only its note.
#[derive(Serialize)]
pub struct Incomplete {
    name: String,
    pub reason: String,
}

impl Incomplete {
    fn of(write_loop: &WriteLoop) -> Option<Self> {
        let name = write_loop.name_any();
        let reason = match write_loop.summary() {
            None => format!("the guard has not reported on {name} yet"),
            Some(_) => unreadable(write_loop)?,
        };
        Some(Self { name, reason })
    }
}

impl Listing {
    fn empty(origin: ListingSource, namespace: Option<&str>, answers: &GuardReplies) -> Self {
        let replicas = Replicas::of(answers.replies());
        Self {
            problems: replicas.problems(),
            leader: replicas.leaders.first().map(ToString::to_string),
            standbys: replicas.standbys.into_keys().map(Into::into).collect(),
            context: answers.context.clone(),
            origin,
            namespace: namespace.map(Into::into),
            health: answers.health(),
            now: clock::now(),
            ..Self::default()
        }
    }

    pub fn of_write_loops(
        mut write_loops: Vec<WriteLoop>,
        namespace: Option<&str>,
        answers: &GuardReplies,
    ) -> Self {
        let mut empty = Self::empty(ListingSource::WriteLoops, namespace, answers);
        let now = empty.now;
        let pause: Vec<_> = write_loops.extract_if(.., |it| it.is_the_pause()).collect();
        let paused = pause.iter().any(|it| it.pauses(now));
        write_loops.sort_by_key(ResourceExt::name_any);
        let found = write_loops.iter().filter_map(|it| it.finding(now));
        let (here, elsewhere): (Vec<_>, Vec<_>) = found.partition(|found| {
            namespace.is_none_or(|name| found.known_namespaces().contains(&name))
        });

        let mut problems = std::mem::take(&mut empty.problems);
        problems.extend(Configured::of(answers.replies()).problems(&answers.home));
        problems.extend(unread(answers.replies()));
        problems.extend(dropped_reports(answers.replies(), now));
        let is_here = |it: &&WriteLoop| here.iter().any(|found| found.name == it.name_any());
        problems.extend(write_loops.iter().filter(is_here).filter_map(|it| stray_keeper(it, now)));
        let shown = write_loops.iter().filter(|it| namespace.is_none() || is_here(it));
        let decisions = pause.iter().chain(shown).flat_map(|it| it.decisions(now)).collect();
        let unlisted = elsewhere.into_iter().filter(|f| f.is_active() && f.may_be_elsewhere());
        Self {
            all: Loops::worst_first(here),
            incomplete: write_loops.iter().filter_map(Incomplete::of).collect(),
            perhaps_here: unlisted.map(|found| found.name).collect(),
            has_faults: write_loops.iter().any(|it| it.fault().is_some()),
            problems,
            paused,
            decisions,
            ..empty
        }
    }

    /// Each loop is as its latest Event has it.
    pub fn of_events(
        mut events: Vec<Event>,
        namespace: Option<&str>,
        answers: &GuardReplies,
    ) -> Self {
        let mut listing = Self::empty(ListingSource::Events, namespace, answers);
        let time = |event: &Event| event.event_time.as_ref().map(|time| time.0);
        events.sort_by_key(time);
        let mut latest = BTreeMap::new();
        for event in &events {
            let Some(name) = event.related.as_ref().and_then(|it| it.name.clone()) else {
                continue;
            };
            latest.retain(|old: &String, _| !is_short_for(old, &name) && !is_short_for(&name, old));
            latest.insert(name, event);
        }
        let overdue = listing.now.timestamp() - (REMINDER + TEN_MINUTES);
        let mut loops = Vec::new();
        for (name, event) in latest {
            let found = event.annotations().get(FINDING).and_then(|json| {
                let mut stored = serde_json::from_str(json).ok()?;
                upgrade(&mut stored);
                serde_json::from_value::<Loop>(stored.into()).ok()
            });
            match found {
                Some(mut found) => {
                    if found.is_active() && time(event) < Some(overdue) {
                        found.end();
                    }
                    loops.push(found);
                }
                None => {
                    let note = event.message.as_deref().unwrap_or_default();
                    let reason = format!("of {name} there is only this note: {note}");
                    listing.incomplete.push(Incomplete { name, reason });
                }
            }
        }
        listing.has_faults = !listing.incomplete.is_empty();
        listing.paused = answers.replies().iter().any(|reply| reply.get("paused") == "true");
        Self { all: Loops::worst_first(loops), ..listing }
    }

    /// Says that the watch behind it has failed, if it has.
    pub fn interrupted_by(mut self, error: Option<String>) -> Self {
        let detail = error.map(|error| format!("this list may be out of date: {error}"));
        self.problems
            .extend(detail.map(|detail| Problem::new("watch", detail, "wait, it retries")));
        self
    }
}
