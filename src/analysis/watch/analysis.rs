//! Finds loops and list storms in a stream of observations, and puts accounts to them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::HashSet;
use loopguard_core::{
    change::{ObjectRef, Subresource, Writer},
    finding::{Loop, Party, Shape, Turn, fold_effects, join_pairs},
    policy::Policy,
    table::Lru,
    text::{account, listed, rounded},
    time::{MINUTE, SECOND, Time},
};

use super::{
    gaps::PollResults,
    listers::{Age, Listers},
    load::{self, CaughtRequests},
    naming,
    naming::{MatchedRequest, RequestMatcher, SampledRequest},
};
use crate::{
    analysis::{
        history,
        history::{EventReader, MAX_OBJECTS, Manager, ObservedObjects, Undecided},
        load::overload::{OverloadKind, Overloads},
        report::{
            CountsOverTime, InCluster, LISTED, Report, SHORTEST_RUN,
            found::{Found, Sampled},
            live::{CountedRequests, FieldChanges, LiveResource, Watched},
        },
    },
    k8s::{Fault, Form},
    source::{
        Verb,
        live::{
            Coverages,
            counters::{Increase, MetricsPage, Series, Traffic},
            event_counts,
            observation::{ObjectEvent, Observation, WatchState},
            requests::{InFlight, RequestDump, Schedule},
        },
    },
};

/// The writes a second, routine left out, at which a resource is busy.
const BUSY: f64 = 0.2;

/// The requests that are remembered as sampled.
const MAX_SAMPLED: usize = 5000;

/// The bytes of objects' last states.
const MEMORY: usize = 16 << 20;

/// How long a reading of the counters may take, in which time the watches are sent more events.
const READING_LAG: Duration = SECOND.saturating_mul(3);

pub struct Analysis {
    pub started: Time,
    /// The time over which a storm is judged.
    pub window: Duration,
    /// When a sample would catch a write whose account is not known yet.
    pub schedule: Schedule,
    pub traffic: Traffic,
    pub servers: usize,
    pub counters: PollResults,
    pub samples: PollResults,
    pub samples_show_running: bool,
    last_answer: Time,
    longest_stall: Duration,
    pub writes: EventReader,
    history: ObservedObjects,
    matcher: RequestMatcher,
    listers: Listers,
    chart: CountsOverTime,
    sampled: Lru<u64, Age, MAX_SAMPLED>,
    pub caught: CaughtRequests,
    overloads: Overloads,
    /// In a watch of one object, how often each field manager has changed each field.
    pub changes: Option<BTreeMap<(String, Manager), u64>>,
}

impl Analysis {
    /// Starts a run that is to last for `span`.
    pub fn new(mut policy: Policy, started: Time, span: Duration) -> Self {
        policy.capacity = policy.capacity.min(MAX_OBJECTS);
        // Churn that had to last a minute would never show in a run of one.
        policy.thresholds.sustained = (span / 2).clamp(SHORTEST_RUN, MINUTE);
        // A watch has nothing to compare an object's first write with.
        policy.thresholds.rollouts -= 1;
        let window = span.clamp(SHORTEST_RUN, MINUTE);
        let writes = EventReader::new(policy, MEMORY);
        Self {
            started,
            window,
            schedule: Schedule::default(),
            traffic: Traffic::default(),
            servers: 0,
            counters: PollResults::default(),
            samples: PollResults::default(),
            samples_show_running: true,
            last_answer: started,
            longest_stall: Duration::ZERO,
            history: ObservedObjects::new(1),
            writes,
            matcher: RequestMatcher::default(),
            listers: Listers::new(window),
            chart: CountsOverTime::over(span),
            sampled: Lru::default(),
            caught: CaughtRequests::default(),
            overloads: Overloads::default(),
            changes: None,
        }
    }

    /// Gives what the counters have gained, if the observation is a reading of them.
    pub fn take(&mut self, watched: &Coverages, now: Time, observed: Observation) -> Vec<Increase> {
        if is_an_answer(&observed) {
            self.longest_stall = self.longest_stall(now);
            self.last_answer = self.last_answer.max(now);
        }
        match observed {
            Observation::Event(event) => self.on_event(&event, now),
            Observation::Watch(..) => {}
            Observation::Size(resource, size) => _ = self.listers.sizes.insert(resource, size),
            Observation::Servers(count) => self.servers = count,
            Observation::Requests(sample) => {
                self.samples.note(&sample);
                if let Ok(sample) = sample {
                    self.samples_show_running = sample.shows_running;
                    self.on_sample(&sample, watched);
                }
            }
            Observation::Counters(reading) => {
                self.counters.note(&reading);
                if let Ok(reading) = reading {
                    return self.on_counters(reading, watched, now);
                }
            }
        }
        Vec::new()
    }

    /// The longest time in which nothing was heard from the API server, although it is polled.
    pub fn longest_stall(&self, now: Time) -> Duration {
        self.longest_stall.max(now.since(self.last_answer))
    }

    fn on_event(&mut self, event: &ObjectEvent, now: Time) {
        let step = now.since(self.started).as_secs() / self.chart.step_seconds;
        if let Some(writes) = self.chart.writes.get_mut(step as usize) {
            *writes += 1;
        }
        let keys = self.writes.keys.clone();
        self.writes.read(event, now, |write, stored, visibility| {
            let key = write.object.name_key(&keys);
            let previous = self.history.last_write(key);
            let observed = self.history.add(key, write, stored, visibility);
            if observed.is_guarded {
                self.overloads.on_write(write, write.bytes, now);
            }
            if let Some(changes) = self.changes.as_mut().filter(|all| all.len() < MAX_SAMPLED) {
                for path in write.paths() {
                    *changes.entry((path.to_string(), observed.manager.clone())).or_default() += 1;
                }
            }
            self.matcher.on_write(key, &observed);
            // Writers that take turns repeat the previous write next, and after the same pause.
            if let Some(previous) = previous.filter(|write| self.matcher.needs_more(write)) {
                self.schedule.add(now + previous.pause, now);
            }
        });
    }

    fn on_sample(&mut self, RequestDump { time, requests, .. }: &RequestDump, watched: &Coverages) {
        self.matcher.expire(*time);
        // The API server's own cache lists and watches everything.
        for request in requests.iter().filter(|request| request.user != "system:apiserver") {
            let InFlight { user, verb, resource, namespace, name, arrived } = request;
            let id = self.writes.keys.long((user, resource, arrived));
            let age = match self.sampled.peek(&id) {
                None => Age::New,
                Some(Age::New) => Age::Second,
                Some(_) => Age::Older,
            };
            self.sampled.put(id, age);
            if age == Age::New {
                self.caught.add(request);
            }
            if matches!(verb, Verb::List | Verb::Watch) && namespace.is_empty() && name.is_empty() {
                let is_alike = |other: &&InFlight| (&other.user, other.verb) == (user, *verb);
                let others = requests.iter().filter(is_alike).count() - 1;
                self.listers.on_read(request, age, others, *time);
            } else if verb.is_write()
                && age == Age::New
                && !name.is_empty()
                && watched.get(&**resource).is_some_and(|coverage| coverage.covers(namespace))
            {
                let object =
                    ObjectRef::named(resource, namespace, name).name_key(&self.writes.keys);
                let user = user.as_str().into();
                let request = SampledRequest {
                    user,
                    resource: resource.as_str().into(),
                    object,
                    time: *time,
                };
                self.matcher.on_request(request, self.history.last_write(object));
            }
        }
    }

    fn on_counters(
        &mut self,
        reading: MetricsPage,
        watched: &Coverages,
        now: Time,
    ) -> Vec<Increase> {
        let mut all = self.traffic.add(reading, event_counts(watched), now);
        all.iter().for_each(|increase| self.listers.on_counts(increase, now));
        all.sort_by_cached_key(|increase| Reverse(self.guarded_writes(increase)));
        all
    }

    pub fn is_busy(&self, increase: &Increase) -> bool {
        self.guarded_writes(increase) as f64 >= (increase.span.as_secs_f64() * BUSY).max(2.0)
    }

    fn guarded_writes(&self, Increase { resource, counts, .. }: &Increase) -> u64 {
        let to_status = counts.get(Series::StatusWrites);
        let parts = [
            (Subresource::Object, counts.writes().saturating_sub(to_status)),
            (Subresource::Status, to_status),
        ];
        let parts = parts.into_iter().filter(|(_, writes)| *writes > 0);
        let parts =
            parts.filter(|(subresource, _)| !self.writes.exempts_all(resource, None, *subresource));
        parts.map(|(_, writes)| writes).sum()
    }

    fn loops(&self, watched: &Coverages, now: Time) -> Vec<Found> {
        let EventReader { policy, replay, .. } = &self.writes;
        let mut loops = replay.loops(now);
        loops.extend(history::suspected(&self.history, &policy.thresholds, now));
        fold_effects(&mut loops);
        join_pairs(&mut loops);
        loops.into_iter().filter_map(|it| self.complete(it, watched)).collect()
    }

    /// Names a loop's sides. `None` if the policy exempts one of those.
    fn complete(&self, mut found: Loop, watched: &Coverages) -> Option<Found> {
        let listed: HashSet<_> = found
            .sample_objects
            .iter()
            .map(|sample| sample.object().name_key(&self.writes.keys))
            .collect();
        // A wide loop does not list its objects. There its resources and fields have to do.
        let is_wide = found.object_count > listed.len() as u64 && !found.fields.is_empty();
        let resources = found.resource.clone();
        let is_on_its_objects = |MatchedRequest { request, .. }: &&MatchedRequest| {
            listed.contains(&request.object)
                || is_wide && resources.split(',').any(|one| *one == *request.resource)
        };
        let is_hidden = found.shape == Shape::Churn && found.suspected;
        let objects = listed.iter().filter_map(|key| self.history.objects.peek(key));
        let managers: BTreeSet<&str> = objects.flat_map(|it| it.managers()).collect();
        let matches = self.matcher.matched.iter().filter(is_on_its_objects);
        let users = naming::name(&mut found, managers.len() == 1, matches);
        naming::name_steps(&mut found, |object| {
            let key = object.name_key(&self.writes.keys);
            self.matcher.matched.iter().filter(|it| it.request.object == key).collect()
        });
        let mut named = found.sides.iter().filter(|side| !side.user.is_empty());
        let is_excused = named.any(|side| self.writes.exempts_writer(side.writer(), &found));
        let is_exempt = |name: &String| self.writes.exempts_writer(Writer::named(name), &found);
        if is_excused || is_hidden && !users.is_empty() && users.keys().all(is_exempt) {
            return None;
        }
        let has_unnamed_side = found.sides.iter().any(|side| side.account().is_empty());
        let suspects = managers.into_iter().filter(|name| {
            has_unnamed_side && found.sides.iter().all(|side| side.account() != *name)
        });
        let lacks_data =
            |name: &str| watched.get(name).is_some_and(|one| one.form == Form::Metadata);
        let sampled = Sampled {
            users,
            suspects: suspects.map(Into::into).collect(),
            metadata_only: found.resources().any(lacks_data),
        };
        if sampled.metadata_only && found.fields.iter().any(|field| field.starts_with("data")) {
            forget_stand_ins(&mut found);
        }
        // Whatever its metadata shows, a Secret's data may have changed too.
        if found.shape == Shape::Rollout
            && let Some(chain) = &mut found.chain
        {
            for step in chain.steps_mut().filter(|step| lacks_data(&step.object.resource)) {
                step.difference.take_if(|difference| difference != "fixed-values");
            }
            found.difference = chain.difference().map(Into::into);
        }
        Some(Found { sampled: Some(sampled), ..Found::new(found) })
    }

    /// The whole report, but for its `watch`.
    pub fn report(&self, watched: &Coverages, now: Time) -> Report {
        let mut report = Report::default();
        report.loops.extend(InCluster::all(None, self.loops(watched, now)));
        let span = now.since(self.started);
        if self.changes.is_none() {
            report.readers.extend(InCluster::all(None, self.listers.readers(span)));
        }
        let thresholds = &self.writes.policy.thresholds;
        let mut overloads = self.overloads.found(span, thresholds);
        overloads.retain(|overload| !report.loops.iter().any(|found| overload.is_part_of(found)));
        for overload in &mut overloads {
            let is_large = overload.kind == OverloadKind::LargeWrites;
            let verb = if is_large { Verb::Update } else { Verb::Create };
            if let Some(user) = self.caught.sender_in_scope(verb, &overload.object.resource) {
                overload.client = Party { user: user.into(), ..Party::default() };
            }
        }
        report.overloads.extend(InCluster::all(None, overloads));
        load::add_to(&mut report, &self.traffic, &self.caught, thresholds, now);
        report.objects = InCluster::all(None, self.history.busiest(LISTED)).collect();
        report.writers = InCluster::all(None, self.history.writers()).collect();
        report.rank();
        let events = watched.values().map(|coverage| coverage.events).sum();
        let log = &mut report.log;
        log.events = events;
        log.writes = events;
        log.from = Some(self.started);
        log.to = Some(now);
        log.forgotten_objects = self.writes.replay.forgotten;
        log.failed_writes =
            self.traffic.totals.values().map(|all| all.counts.failed_writes()).sum();
        let steps = now.since(self.started).as_secs().div_ceil(self.chart.step_seconds).max(1);
        let writes = self.chart.writes.iter().copied().take(steps as usize).collect();
        report.chart =
            CountsOverTime { step_seconds: self.chart.step_seconds, writes, lists: Vec::new() };
        report
    }

    /// The changes of the one object that is watched, the most frequent first.
    pub fn field_changes(&self) -> Vec<FieldChanges> {
        let mut all = Vec::new();
        for ((field, manager), &changes) in self.changes.iter().flatten() {
            let matches = self.matcher.matched.iter().filter(|MatchedRequest { write, .. }| {
                write.manager == *manager && write.changes.iter().any(|it| *it.name == **field)
            });
            let user = naming::only_user(matches).unwrap_or_default().into();
            let writer =
                Party { user, manager: manager.as_deref().map(Into::into), ..Party::default() };
            all.push(FieldChanges { field: field.clone(), writer, changes });
        }
        all.sort_by_key(|it| Reverse(it.changes));
        all
    }

    /// It leaves out what the loops in `report` may account for.
    pub fn undecided(&self, report: &Report, watched: &Coverages, now: Time) -> Undecided {
        let causes =
            |found: &Loop| found.chain.as_ref().map_or(0, |chain| chain.causes.len() as u64);
        let in_loops: u64 =
            report.loops.iter().map(|found| found.object_count + causes(found)).sum();
        let known = in_loops + report.overloads.len() as u64;
        let thresholds = &self.writes.policy.thresholds;
        let mut undecided = history::undecided(&self.history, thresholds, watched, now);
        if undecided.slow + undecided.hidden <= known {
            undecided = Undecided::default();
        }
        Undecided { rolling: self.writes.replay.guard().undecided_rollouts(now), ..undecided }
    }

    /// A sentence for each watched resource whose writes store nothing as often as a loop's do.
    pub fn unstored_writes(&self) -> Vec<String> {
        let seconds = self.traffic.span.max(SHORTEST_RUN).as_secs_f64();
        let too_many = seconds * self.writes.policy.thresholds.no_op_writes_per_second;
        let mut sentences = Vec::new();
        for (resource, total) in &self.traffic.totals {
            let Some(no_ops) = total.no_ops(READING_LAG) else { continue };
            let senders =
                match listed(self.matcher.unmatched(resource).keys().map(|it| account(it))) {
                    nobody if nobody.is_empty() => nobody,
                    users => format!(" Samples caught {users} sending such writes."),
                };
            for (count, outcome) in
                [(no_ops, "changed nothing"), (total.counts.failed_writes(), "failed")]
            {
                if count as f64 >= too_many {
                    sentences.push(format!(
                        "About {count} writes of {resource} {outcome}, and no watch is sent those. \
                         An audit log shows whether they are a loop.{senders}"
                    ));
                }
            }
        }
        sentences
    }

    /// The resources that were watched and the busiest others, the busiest first.
    pub fn resources(&self, watched: &Coverages, now: Time) -> Vec<LiveResource> {
        let started =
            watched.iter().filter(|(_, one)| one.since.is_some()).map(|(name, _)| &**name);
        let names: BTreeSet<_> =
            self.traffic.totals.keys().map(String::as_str).chain(started).collect();
        let row = |resource: &str| LiveResource {
            resource: resource.into(),
            watched: watched.get(resource).and_then(|one| {
                Some(Watched {
                    seconds: rounded(now.since(one.since?).as_secs_f64()),
                    metadata_only: one.form == Form::Metadata,
                    namespace: one.namespace.clone(),
                    events: one.events,
                })
            }),
            counted: self.traffic.totals.get(resource).map(|total| CountedRequests {
                writes: total.counts.writes(),
                failed_writes: total.counts.failed_writes(),
                no_ops: total.no_ops(READING_LAG),
                idle_writers: self.matcher.unmatched(resource),
                lists: total.counts.get(Series::Lists),
                list_bytes: total.counts.get(Series::ListBytes),
            }),
        };
        let requests = |row: &LiveResource| match (&row.counted, &row.watched) {
            (Some(counted), _) => counted.writes + counted.failed_writes + counted.lists,
            (None, watched) => watched.as_ref().map_or(0, |watched| watched.events),
        };
        let mut rows: Vec<_> = names.into_iter().map(row).collect();
        rows.sort_by_key(|row| Reverse(requests(row)));
        let mut places = 0..;
        rows.retain(|row| {
            places.next() < Some(LISTED) && requests(row) > 1 || row.watched.is_some()
        });
        rows
    }
}

fn is_an_answer(observation: &Observation) -> bool {
    match observation {
        Observation::Watch(_, WatchState::Failed(fault))
        | Observation::Counters(Err(fault))
        | Observation::Requests(Err(fault)) => !matches!(fault, Fault::Unanswered(_)),
        Observation::Servers(_) => false,
        _ => true,
    }
}

/// Takes back what the guard has concluded from values that only stood in for a Secret's data.
fn forget_stand_ins(found: &mut Loop) {
    found.difference.take_if(|difference| difference != "added-and-removed");
    found.detail = None;
    let written = found.timeline.iter_mut().filter(|turn| turn.value != "absent");
    written.for_each(|turn| turn.value = Turn::UNKNOWN.into());
}
