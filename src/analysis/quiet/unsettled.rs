//! Records the writes that count, and describes the objects that were still written too late.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use loopguard_core::{
    change::{Change, Effect, Object, Operation, Path, Section, WORKLOADS, Write, split},
    finding::{Difference, Loop, cause::Writers},
    policy::Policy,
    time::Time,
};

use super::outcome::Unsettled;
use crate::{
    analysis::history::{EventReader, ObjectHistory, ObservedObjects},
    source::live::observation::{ObjectEvent, Observation, WatchState},
};

/// The bytes of objects' last states.
const MEMORY: usize = 64 << 20;

/// The latest writes that are kept of an object. They show what it goes on doing, where earlier
/// ones show how it was set up.
const KEPT: usize = 8;

pub struct WriteRecorder {
    pub writes: EventReader,
    pub count: u64,
    pub last_write: Time,
    /// When a watch last started. Nothing is known of the time before.
    pub last_restart: Time,
    history: ObservedObjects,
}

impl WriteRecorder {
    pub fn new(mut policy: Policy) -> Self {
        // Operators write endpoints too. `is_routine` still excuses Kubernetes' own writes.
        policy.drop_exemption("routine-endpoints");
        Self {
            writes: EventReader::new(policy, MEMORY),
            count: 0,
            last_write: Time::default(),
            last_restart: Time::default(),
            history: ObservedObjects::new(KEPT),
        }
    }

    pub fn take(&mut self, time: Time, observation: Observation) {
        match observation {
            Observation::Watch(_, WatchState::Started { .. }) => self.last_restart = time,
            Observation::Event(event) => {
                // Even across a gap, the last known state tells which fields have changed.
                let event = ObjectEvent { generation: 0, ..event };
                let keys = self.writes.keys.clone();
                self.writes.read(&event, time, |write, stored, visibility| {
                    if !write.is_exempt && !is_routine(write, stored) {
                        self.count += 1;
                        self.last_write = self.last_write.max(time);
                        self.history.add(write.object.name_key(&keys), write, stored, visibility);
                    }
                });
            }
            _ => {}
        }
    }

    pub fn forget_writes(&mut self) {
        self.count = 0;
        self.history.objects.clear();
    }

    /// The busiest first. Objects of one kind that one manager has created since then are one
    /// entry.
    pub fn written_after(&self, deadline: Time) -> Vec<Unsettled> {
        let loops = self.writes.replay.loops(self.last_write);
        let mut all = Vec::new();
        let mut new = BTreeMap::<_, Vec<_>>::new();
        for (_, history) in self.history.objects.iter().filter(|(_, it)| it.all.last > deadline) {
            match &history.created {
                Some(create) if create.time > deadline && !is_recreated(history) => {
                    let key =
                        (&history.object.resource, &history.object.namespace, &create.manager);
                    new.entry(key).or_default().push(describe(history, &loops));
                }
                _ => all.push(describe(history, &loops)),
            }
        }
        for ((_, _, manager), mut group) in new {
            group.sort_by_key(|one| one.last_write);
            all.extend(group.into_iter().reduce(|earlier, one| Unsettled {
                names: [earlier.names, one.names].concat(),
                writes: earlier.writes + one.writes,
                fields: Vec::new(),
                managers: manager.iter().map(ToString::to_string).collect(),
                suspects: None,
                difference: Difference::NewNames,
                seconds_apart: None,
                ..one
            }));
        }
        // Kubernetes only follows a changing workload with its pods and revisions.
        let workloads = all.iter().filter(|found| WORKLOADS.contains(&&*found.resource));
        let rolling = Vec::from_iter(workloads.map(|found| found.namespace.clone()));
        all.retain(|found| !(rolling.contains(&found.namespace) && may_follow_a_workload(found)));
        all.sort_by_cached_key(|it| (Reverse(it.writes), it.resource.clone(), it.names.clone()));
        all
    }
}

fn may_follow_a_workload(found: &Unsettled) -> bool {
    ["pods", "replicasets.apps", "controllerrevisions.apps"].contains(&&*found.resource)
        && found.managers.iter().all(|manager| KUBERNETES.contains(&&**manager))
}

fn is_recreated(history: &ObjectHistory) -> bool {
    let mut since_delete = history.latest.iter().skip_while(|it| it.operation != Operation::Delete);
    since_delete.any(|write| write.operation == Operation::Create)
}

/// The difference that most writes have. It takes two to show a pattern.
fn usual_difference(history: &ObjectHistory) -> Difference {
    if is_recreated(history) {
        return Difference::Recreated;
    }
    let all = Vec::from_iter(history.latest.iter().filter_map(|write| write.difference));
    let removes = all.contains(&Difference::AddedAndRemoved);
    let all = all.into_iter().map(|difference| match difference {
        Difference::Grows if removes => Difference::AddedAndRemoved,
        other => other,
    });
    match by_frequency(all.clone()).first() {
        Some(usual) if all.count() > 1 || *usual == Difference::Hidden => *usual,
        _ => Difference::Late,
    }
}

/// Where the writes were enough for one of `loops`, its cause is given, as by every other command.
fn describe(history: &ObjectHistory, loops: &[Loop]) -> Unsettled {
    let latest = &history.latest;
    let last = &latest[latest.len() - 1];
    let apart = last.time.since(latest[0].time).checked_div(latest.len() as u32 - 1);
    let found = loops.iter().find(|found| found.samples(&history.object));
    let difference = match usual_difference(history) {
        // The loop has only stand-ins for data that was not read.
        Difference::Hidden => Difference::Hidden,
        usual => found.and_then(Loop::what_differs).unwrap_or(usual),
    };
    // Whoever created it need not be who keeps changing it.
    let only_updates = last.operation == Operation::Update && difference != Difference::Recreated;
    let mut writes = latest.iter().filter(|it| it.operation == Operation::Update || !only_updates);
    let managers = by_frequency(writes.clone().filter_map(|write| write.manager.as_deref()));
    let has_unnamed_writer = writes.any(|write| write.manager.is_none() && write.is_guarded);
    let others = history.managers().filter(|name| !managers.contains(name));
    let mut fields = latest.iter().flat_map(|write| &write.changes);
    let names = by_frequency(fields.clone().map(|change| change.name.to_string()));
    let who = match found {
        Some(found) => found.who_writes(),
        None if managers.len() > 1 || has_unnamed_writer => Writers::Several,
        None if fields.all(|change| Path::parse(&change.name).is_status()) => Writers::TwoSteps,
        None => Writers::OneInTurn,
    };
    Unsettled {
        who,
        resource: history.object.resource.clone(),
        namespace: history.object.namespace.clone(),
        names: vec![history.object.name.clone()],
        fields: names,
        suspects: has_unnamed_writer.then(|| others.map(ToString::to_string).collect()),
        managers: managers.into_iter().map(Into::into).collect(),
        writes: history.all.count,
        seconds_apart: apart.map(|apart| apart.as_secs_f64()),
        last_write: last.time,
        is_deleted: last.operation == Operation::Delete,
        difference,
    }
}

/// Each item once, the most frequent first.
fn by_frequency<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let counts = items.sorted().dedup_with_count();
    counts.sorted_by_key(|(count, _)| Reverse(*count)).map(|(_, item)| item).collect()
}

const AUTOSCALER_HEARTBEAT: &str = "cluster-autoscaler.kubernetes.io/last-updated";
const REVISION: &str = "deployment.kubernetes.io/revision";

/// The field managers of Kubernetes' own controllers.
const KUBERNETES: [&str; 3] = ["kube-controller-manager", "kube-apiserver", "k3s"];

pub fn is_routine(write: &Write<'_>, stored: &Object<'_>) -> bool {
    let is_made_by = |kind: &str| {
        write.outlines().any(|object| object.origins().iter().any(|origin| origin.kind == kind))
    };
    match split(write.object.resource) {
        // The Deployment controller only numbers what others do to the template.
        ("deployments", "apps") => {
            let raises_revision = |change: &Change<'_>| {
                change.path().key == REVISION && change.effect == Effect::Rises
            };
            !write.changes.is_empty() && write.changes.iter().all(raises_revision)
        }
        ("endpoints", "") | ("endpointslices", "discovery.k8s.io") => {
            match write.writer.manager() {
                Some(manager) => KUBERNETES.contains(&manager),
                None => stored.managers().any(|manager| KUBERNETES.contains(&&*manager)),
            }
        }
        // Whoever keeps making Jobs shows by those.
        ("jobs", "batch") => is_made_by("CronJob"),
        ("pods", "") => is_made_by("Job"),
        // kopf's lock.
        ("kopfpeerings" | "clusterkopfpeerings", _) => true,
        ("configmaps", "") => {
            let is_heartbeat = |path: Path<'_>| path.key == AUTOSCALER_HEARTBEAT;
            write.outlines().any(|object| object.has_field(Section::Annotations, &is_heartbeat))
        }
        _ => false,
    }
}
