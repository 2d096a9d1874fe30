//! What `status` has found out, from the WriteLoops or from one namespace's Events, and its page.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    admission::Hook,
    block::ClusterContext,
    cli::{
        health::{
            Configured, Replicas, Trouble, ask_the_replicas, dropped_reports, home, registered,
            sent, stray_keeper, unread,
        },
        output::{DIM, Page, WARN},
        page::terminal::Grid,
        remote::{Cluster, unreadable},
    },
    clock,
    cluster::{
        Columns, FINDING, PAUSED, REMINDER, WriteLoop,
        canary::CanaryReply,
        resource::{Decision, Kind},
    },
    detect::is_short_for,
    finding::{Action, Loop, Loops, Party, keep_command},
    text::{account, clipped, counted, listed, printable, rate, span},
    time::{TEN_MINUTES, Time},
};

/// What the guard says to dry-run writes. A list is only as good as what fills it.
pub struct Answers {
    /// Those of the validating hook, or why no write could be tried.
    replies: Result<Vec<CanaryReply>, String>,
    /// The guard's namespace.
    home: String,
    context: ClusterContext,
}

impl Answers {
    pub async fn ask(cluster: &Cluster, namespace: Option<&str>) -> Self {
        // Whoever may not read the webhooks' rules asks with a ConfigMap.
        let registered = registered(cluster).await.unwrap_or_default();
        let namespace = namespace.unwrap_or(cluster.0.default_namespace());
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
pub enum Origin {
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub troubles: Vec<Trouble>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decider: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub standbys: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<Decision>,
    #[serde(flatten)]
    pub context: ClusterContext,
    #[serde(rename = "source", skip_serializing_if = "is_usual")]
    pub origin: Origin,
    #[serde(skip)]
    pub namespace: Option<String>,
    #[serde(skip)]
    pub health: Health,
    #[serde(skip)]
    pub has_faults: bool,
    #[serde(skip)]
    pub now: Time,
}

fn is_usual(origin: &Origin) -> bool {
    *origin == Origin::WriteLoops
}

/// A row that has no status or cannot be read in full, or an Event that has only its note.
#[derive(Serialize)]
pub struct Incomplete {
    name: String,
    pub reason: String,
}

impl Incomplete {
    fn of(row: &WriteLoop) -> Option<Self> {
        let name = row.name_any();
        let reason = match row.summary() {
            None => format!("the guard has not reported on {name} yet"),
            Some(_) => unreadable(row)?,
        };
        Some(Self { name, reason })
    }
}

impl Listing {
    fn empty(origin: Origin, namespace: Option<&str>, answers: &Answers) -> Self {
        let replicas = Replicas::of(answers.replies());
        Self {
            troubles: replicas.troubles(),
            decider: replicas.leaders.first().map(ToString::to_string),
            standbys: replicas.standbys.into_keys().map(Into::into).collect(),
            context: answers.context.clone(),
            origin,
            namespace: namespace.map(Into::into),
            health: answers.health(),
            now: clock::now(),
            ..Self::default()
        }
    }

    pub fn of_rows(mut rows: Vec<WriteLoop>, namespace: Option<&str>, answers: &Answers) -> Self {
        let mut empty = Self::empty(Origin::WriteLoops, namespace, answers);
        let now = empty.now;
        let pause: Vec<_> = rows.extract_if(.., |row| row.name_any() == PAUSED).collect();
        let paused = pause.iter().any(|row| row.pauses(now));
        rows.sort_by_key(ResourceExt::name_any);
        let found = rows.iter().filter_map(|row| row.finding(now));
        let (here, elsewhere): (Vec<_>, Vec<_>) = found.partition(|found| {
            namespace.is_none_or(|name| found.known_namespaces().contains(&name))
        });

        let mut troubles = std::mem::take(&mut empty.troubles);
        troubles.extend(Configured::of(answers.replies()).troubles(&answers.home));
        troubles.extend(unread(answers.replies()));
        troubles.extend(dropped_reports(answers.replies(), now));
        let is_here = |row: &&WriteLoop| here.iter().any(|found| found.name == row.name_any());
        troubles.extend(rows.iter().filter(is_here).filter_map(|row| stray_keeper(row, now)));
        let shown = rows.iter().filter(|row| namespace.is_none() || is_here(row));
        let decisions = pause.iter().chain(shown).flat_map(|row| row.decisions(now)).collect();
        let unlisted = elsewhere.into_iter().filter(|f| f.is_active() && f.may_be_elsewhere());
        Self {
            all: Loops::worst_first(here),
            incomplete: rows.iter().filter_map(Incomplete::of).collect(),
            perhaps_here: unlisted.map(|found| found.name).collect(),
            has_faults: rows.iter().any(|row| row.fault().is_some()),
            troubles,
            paused,
            decisions,
            ..empty
        }
    }

    /// Each loop is as its latest Event has it.
    pub fn of_events(mut events: Vec<Event>, namespace: Option<&str>, answers: &Answers) -> Self {
        let mut listing = Self::empty(Origin::Events, namespace, answers);
        let time = |event: &Event| event.event_time.as_ref().map(|time| time.0);
        events.sort_by_key(time);
        let mut latest = BTreeMap::new();
        for event in &events {
            let Some(name) = event.related.as_ref().and_then(|row| row.name.clone()) else {
                continue;
            };
            latest.retain(|old: &String, _| !is_short_for(old, &name) && !is_short_for(&name, old));
            latest.insert(name, event);
        }
        let overdue = listing.now.timestamp() - (REMINDER + TEN_MINUTES);
        let mut loops = Vec::new();
        for (name, event) in latest {
            let json = event.annotations().get(FINDING);
            match json.and_then(|json| serde_json::from_str::<Loop>(json).ok()) {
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
        self.troubles
            .extend(detail.map(|detail| Trouble::new("watch", detail, "wait, it retries")));
        self
    }
}

/// The room for the table, and what a usual name, rate, action and age leave of it for namespaces.
const WIDTH: usize = 80;
const NAMESPACES_WIDTH: usize = 20;

impl Listing {
    pub fn render(&self, page: &mut Page, is_wide: bool) {
        if self.paused {
            let is_timed = |made: &Decision| made.kind == Kind::Pause && made.terms.until.is_some();
            let end = match self.decisions.iter().any(is_timed) {
                true => "for now",
                false => "until `loopguard resume`",
            };
            page.styled(WARN, "Paused:", &format!(" nothing is refused or annotated {end}."));
        }
        if is_wide {
            self.render_wide(page);
        } else {
            self.render_narrow(page);
        }
        for decision in &self.decisions {
            page.line(&decision.describe(self.now).to_string());
        }
        for row in &self.incomplete {
            page.styled(WARN, "Incomplete:", &format!(" {}.", row.reason));
        }
        if !self.perhaps_here.is_empty() {
            let names = listed(&self.perhaps_here);
            page.line(&format!(
                "Perhaps here too, since not all their namespaces are listed: {names}."
            ));
        }
        for trouble in &self.troubles {
            page.styled(WARN, "Warning:", &format!(" {}.", trouble.detail));
            page.line(&format!("  fix: {}", trouble.fix));
        }
        if !self.all.loops.iter().any(Loop::is_active) {
            let place =
                self.namespace.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
            let scope = if self.has_faults { " among those that can be read" } else { "" };
            page.line(&format!("No active loops{place}{scope}."));
            page.line(&self.describe_health());
            page.line(
                "Admission never sees a list: `loopguard watch` and `loopguard scan` show those.",
            );
        } else if matches!(self.health, Health::Absent) {
            let why = " No guard answered a dry-run write: it is down, or skips this namespace.";
            page.styled(WARN, "This list may be out of date.", why);
        } else if matches!(self.health, Health::Failing | Health::NotReporting) {
            page.styled(WARN, "This list may be out of date.", "");
            page.line(&self.describe_health());
        }
        if let Some(decider) = &self.decider {
            let standbys = counted(self.standbys.len() as u64, "standby");
            page.styled(DIM, &format!("The leader is {decider}, with {standbys}."), "");
        }
        if self.origin == Origin::Events {
            page.line(
                "You may not read WriteLoops, so this is from the namespace's Events. A loop that \
                 ended an hour ago is gone from them, and a very wide one may be missing.",
            );
        }
    }

    /// A line for each loop, and under it who writes what, and who is refused.
    fn render_narrow(&self, page: &mut Page) {
        let loops = &self.all.loops;
        let rows = loops.iter().map(|found| {
            let pace = format!("{}/min", rate(found.rates.writes_per_minute));
            [
                printable(&found.name).into(),
                printable(&self.namespaces(found, NAMESPACES_WIDTH)).into(),
                if self.has_rate(found) { pace } else { "-".into() },
                Columns::of(found).action,
                span(self.now.since(found.first_seen)),
            ]
        });
        let heading = ["LOOP", "NAMESPACE", "RATE", "ACTION", "AGE"].map(String::from);
        let rows: Vec<[String; 5]> = std::iter::once(heading).chain(rows).collect();
        let is_used = |at: &usize| rows[1..].iter().any(|row| row[*at] != "-");
        let cells = |row: &[String; 5]| (0..5).filter(is_used).map(|at| row[at].clone()).collect();
        if loops.is_empty() {
            return;
        }
        let lines = Grid(rows.iter().map(cells).collect()).lines(WIDTH, true);
        lines[0].iter().for_each(|line| page.styled(DIM, line, ""));
        for (found, lines) in loops.iter().zip(&lines[1..]) {
            lines.iter().for_each(|line| page.line(line));
            page.line(&format!("  {}.", self.seen_from_here(found).short_headline()));
            self.refusals(found).iter().for_each(|text| page.line(&format!("  {text}.")));
            if found.is_rate_limited() {
                page.line("  To end it, name the writer that wins:");
                page.snippet(&keep_command(&found.name));
            }
        }
    }

    fn render_wide(&self, page: &mut Page) {
        let row = |found: &Loop| {
            let Columns { writers, field, rate, action } = Columns::of(found);
            let (refused, would_refuse) = self.counts(found);
            let [refused, would_refuse] = [refused, would_refuse]
                .map(|count| if count > 0 { count.to_string() } else { "-".into() });
            [
                found.name.clone(),
                found.shape.to_string(),
                self.namespaces(found, 60),
                writers,
                if field.is_empty() { "-".into() } else { field },
                found.object_count.to_string(),
                if self.has_rate(found) { rate } else { "-".into() },
                action,
                found.keeper.as_ref().map_or("-".into(), |keeper| keeper.party.short()),
                refused,
                would_refuse,
                span(self.now.since(found.first_seen)),
            ]
        };
        let heading = [
            "LOOP",
            "SHAPE",
            "NAMESPACE",
            "WRITERS",
            "FIELD",
            "OBJECTS",
            "RATE",
            "ACTION",
            "KEEPER",
            "REFUSED",
            "WOULD-REFUSE",
            "AGE",
        ];
        page.table(0, heading, self.all.loops.iter().map(row));
    }

    /// An Event's figures are those of the moment at which it was sent, so none is shown.
    fn has_rate(&self, found: &Loop) -> bool {
        found.is_active() && self.origin == Origin::WriteLoops
    }

    /// The writes that were refused and that enforce would have, in the namespace if there is one.
    fn counts(&self, found: &Loop) -> (u64, u64) {
        match self.namespace.as_ref().and_then(|name| found.namespace(name)) {
            _ if self.origin == Origin::Events => (0, 0),
            Some(here) => (here.refused, here.would_refuse),
            None => (found.totals.refused, found.totals.would_refuse),
        }
    }

    /// As many of a loop's namespaces as fit in `room`, and how many more there are.
    fn namespaces(&self, found: &Loop, room: usize) -> String {
        let mut names = found.known_namespaces();
        names.sort_by_key(|name| Some(*name) != self.namespace.as_deref());
        let all = found.namespace_count.unwrap_or(0).max(names.len() as u64);
        let cell = |shown: usize| match all - shown as u64 {
            0 => names[..shown].join(","),
            more => format!("{},+{more}", names[..shown].join(",")),
        };
        match (1..=names.len()).rev().map(cell).find(|cell| cell.len() <= room) {
            Some(cell) => cell,
            None if all > 1 => counted(all, "namespace"),
            None => names.first().map_or("-".into(), |name| clipped(name, room).into()),
        }
    }

    /// The loop with an object of the namespace as its example.
    fn seen_from_here(&self, found: &Loop) -> Loop {
        let mut found = found.clone();
        if let Some(name) = &self.namespace {
            let here = found.namespace(name).map(|here| here.sample.clone());
            found.sample_objects.retain(|sample| sample.namespace == *name);
            found.sample_objects.extend(here.filter(|_| found.sample_objects.is_empty()));
        }
        found
    }

    /// Whose writes are refused or would be, and how many have been, without a full stop.
    fn refusals(&self, found: &Loop) -> Option<String> {
        let (refused, would_refuse) = self.counts(found);
        let (is_ended, writes) = (!found.is_active(), |count| counted(count, "write"));
        let (lead, count) = match found.action {
            _ if is_ended && refused > 0 => return Some(format!("It refused {}", writes(refused))),
            _ if is_ended && would_refuse > 0 => {
                return Some(format!("Enforce would have refused {}", writes(would_refuse)));
            }
            _ if is_ended => return None,
            Action::Refusing => ("Refusing", refused),
            Action::WouldRefuse => ("Enforce would refuse", would_refuse),
            _ => return Some(format!("Not refused: {}", without_prefixes(found.reason.as_ref()?))),
        };
        let so_far = if count > 0 { format!(" ({} so far)", writes(count)) } else { String::new() };
        if found.is_rate_limited() {
            let so_far = (found.action == Action::Refusing && count > 0)
                .then(|| format!(" ({count} refused so far)"));
            return Some(found.rate_limit_sentence() + &so_far.unwrap_or_default());
        }
        Some(match (&found.limit, &found.keeper) {
            (Some(limit), _) => format!("{lead} writes over the policy's {limit}{so_far}"),
            (None, Some(keeper)) => {
                let rivals = listed(found.refused_rivals().iter().map(Party::short));
                // The count may hold refusals of today's keeper, which are not its rivals'.
                let so_far = if found.has_changed_keeper() { "" } else { &so_far };
                format!("{lead} {rivals}{so_far}; the keeper is {}", keeper.party.short())
            }
            (None, None) => return None,
        })
    }

    pub fn describe_health(&self) -> String {
        let ask = match self.origin {
            Origin::WriteLoops => "Run `loopguard doctor`.",
            Origin::Events => "Tell whoever runs the cluster.",
        };
        match (&self.health, &self.namespace) {
            (Health::Reporting { mode }, _) => format!("A guard is reporting, in {mode} mode."),
            (Health::Failing | Health::NotReporting, _) => {
                format!("A guard answers, but it is not reporting. {ask}")
            }
            (Health::Absent, None) => {
                format!("No guard is reporting: none answered a dry-run write. {ask}")
            }
            (Health::Absent, Some(name)) => format!(
                "No guard answered a dry-run write in {name}: it is not running, or skips that \
                 namespace. `loopguard watch -n {name}` finds loops without one."
            ),
            (Health::Unknown(error), _) => {
                format!(
                    "Whether a guard is reporting is unknown, since a dry-run write failed: {error}"
                )
            }
        }
    }
}

/// A sentence with each service account in short.
fn without_prefixes(sentence: &str) -> String {
    sentence.split(' ').map(account).collect::<Vec<_>>().join(" ")
}
