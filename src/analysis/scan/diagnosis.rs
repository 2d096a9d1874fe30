//! The second pass: one cluster's events, in the order of time, played to each analysis.

use loopguard_core::{
    change::{Keys, Orders},
    finding::join_pairs,
    policy::Policy,
    time::Time,
};

use super::loops::LoopThread;
use crate::{
    analysis::{
        load::Load,
        report::{InCluster, Report, found::Found},
    },
    source::{
        Verb,
        audit::{event::AuditEvent, seen::Error},
    },
};

pub struct Diagnosis {
    load: Load,
    loops: LoopThread,
    now: Time,
}

impl Diagnosis {
    pub fn new(policy: &Policy, keys: &Keys, orders: &Orders) -> Self {
        Self {
            load: Load::new(policy.clone()),
            loops: LoopThread::start(policy.clone(), keys.clone(), orders.clone()),
            now: Time::default(),
        }
    }

    /// Takes an event, and the bytes that it was read from.
    pub fn note(
        &mut self,
        event: &AuditEvent<'_>,
        encoded: &[u8],
        report: &mut Report,
    ) -> Result<(), Error> {
        self.now = event.time();
        self.load.on_request(event);
        match event.request() {
            Some(request) if !request.dry_run || event.is_rejection() => {
                report.count_write(event);
                if event.code != 0 {
                    self.loops.push(encoded, self.load.on_write(event, request));
                }
            }
            None if event.verb != Verb::Get && self.load.on_read(event) => report.count_list(event),
            _ => {}
        }
        self.load.check_size()
    }

    /// Adds the findings to `report`.
    pub fn finish(self, cluster: Option<&str>, report: &mut Report) {
        let mut findings = self.loops.finish(self.now);
        report.log.updates_after_a_gap += findings.updates_after_a_gap;
        report.log.forgotten_objects += findings.forgotten_objects;
        let rollouts = findings.rollouts.into_iter().map(Found::new);
        report.rollouts.extend(InCluster::all(cluster, rollouts));
        findings.loops.iter_mut().for_each(|found| self.load.add_mutation(found));
        join_pairs(&mut findings.loops);
        let loops = findings.loops.into_iter().map(Found::new).collect();
        self.load.finish(loops, cluster, report);
        report.rank();
    }
}
