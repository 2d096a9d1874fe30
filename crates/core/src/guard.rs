//! The one synchronous entry point to the core. It owns the tables, and has no I/O and no clock.
//!
//! Whatever grows with the size of a write happens before the tables are locked.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::{
    change::{Keys, Write},
    detect::{Assessment, Detector, Outcome, Progress, RulingFacts, Shape},
    enforce::{Enforcer, Mark, Marks, RejectReason, Review, Ruling},
    finding::{CoreView, Loop, Loops, Recorder, Stats, StoredLoop, Top, Transition, Verdict},
    policy::{DecisionRule, Mode, ModeSource, Namespaces, Policy, Settings},
    time::Time,
};

pub struct Guard {
    keys: Keys,
    ceiling: Mode,
    paused: AtomicBool,
    only_audits: AtomicBool,
    rules: RwLock<Rules>,
    core: Mutex<Core>,
}

/// The policy and the labels that it asks about, which change together.
struct Rules {
    policy: Arc<Policy>,
    namespaces: Namespaces,
}

/// The stages that a write goes through. Each returns a value, and none calls another.
struct Core {
    detector: Detector,
    enforcer: Enforcer,
    marks: Marks,
    recorder: Recorder,
}

impl Core {
    fn judge(&mut self, write: &Write<'_>, settings: &Settings<'_>) -> Verdict {
        let (assessment, ruling) = self.decide(write, settings);
        let review = review(write, settings, &assessment, &self.detector);
        let verdict = self.recorder.verdict(review, ruling);
        // Flux sends a dry run first, and nothing more if that is rejected. So a rejection counts.
        if write.dry_run && verdict.outcome != Outcome::Refused {
            return verdict;
        }
        if verdict.warn {
            self.recorder.on_warned(review, verdict.outcome);
        }
        self.record(write, settings, &assessment, ruling);
        verdict
    }

    fn decide(&self, write: &Write<'_>, settings: &Settings<'_>) -> (Assessment, Ruling) {
        let assessment = self.detector.read(write, settings);
        let ruling = self.enforcer.rule(review(write, settings, &assessment, &self.detector));
        (assessment, ruling)
    }

    fn record(
        &mut self,
        write: &Write<'_>,
        settings: &Settings<'_>,
        assessment: &Assessment,
        ruling: Ruling,
    ) {
        if assessment.progress == Progress::Overtaken {
            return;
        }
        let handling = RulingFacts {
            is_refused: ruling.outcome(settings.mode) == Outcome::Refused,
            is_over_limit: matches!(ruling, Ruling::Reject(RejectReason::WriteLimit(_))),
        };
        let recorded = self.detector.record(write, settings, assessment, handling);
        let review = review(write, settings, assessment, &self.detector);
        self.enforcer.record(review, ruling);
        self.marks.record(review, &self.detector);
        self.recorder.note(review, ruling, &recorded, &self.detector);
    }

    fn view(&self, is_paused: bool, now: Time) -> CoreView<'_> {
        CoreView { detector: &self.detector, is_paused, now }
    }
}

fn review<'a>(
    write: &'a Write<'a>,
    settings: &'a Settings<'a>,
    assessment: &'a Assessment,
    detector: &'a Detector,
) -> Review<'a> {
    Review {
        write,
        settings,
        assessment,
        found: assessment.subject.and_then(|id| detector.loops().get(id)),
    }
}

impl Guard {
    pub fn new(policy: Policy, ceiling: Mode) -> Self {
        Self::with_keys(policy, ceiling, Keys::default())
    }

    pub fn with_keys(policy: Policy, ceiling: Mode, keys: Keys) -> Self {
        let core = Core {
            detector: Detector::new(&keys, &policy),
            enforcer: Enforcer::default(),
            marks: Marks::new(keys.clone()),
            recorder: Recorder::new(keys.clone()),
        };
        let mut namespaces = Namespaces::default();
        namespaces.on_policy(policy.label_keys());
        Self {
            core: core.into(),
            rules: Rules { policy: policy.into(), namespaces }.into(),
            paused: false.into(),
            only_audits: false.into(),
            ceiling,
            keys,
        }
    }

    /// Has each fight list up to `max` of its objects, which takes more memory than `serve` spends.
    pub fn listing_objects(self, max: usize) -> Self {
        self.core.lock().recorder.max_objects = max;
        self
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// Only audits, as a guard must while it does not know what operators have decided.
    pub fn set_only_audits(&self, only_audits: bool) {
        if self.only_audits.swap(only_audits, Relaxed) != only_audits {
            self.core.lock().recorder.on_policy();
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused.load(Relaxed)
    }

    /// Remembers a write that has already happened. Nothing can be rejected, so its loop only
    /// counts what `enforce` would have done.
    pub fn observe(&self, write: Write<'_>) {
        self.with(write, Mode::Audit, |core, write, settings| {
            let (assessment, ruling) = core.decide(write, settings);
            core.record(write, settings, &assessment, ruling);
        });
    }

    /// Remembers a write whose changes its source does not show, as a possible step toward a
    /// rollout. One to a workload must be known to have rolled it.
    pub fn observe_hidden(&self, write: Write<'_>) {
        self.with(write, Mode::Audit, |core, write, settings| {
            core.recorder.note_hidden(write, settings);
        });
    }

    /// The workloads that keep rolling, too few times yet for a finding.
    pub fn undecided_rollouts(&self, now: Time) -> u64 {
        self.core.lock().recorder.undecided_rollouts(now)
    }

    /// Decides a write and, unless it is a dry run that passes, remembers it.
    pub fn judge(&self, write: Write<'_>) -> Verdict {
        if is_a_free_guess(&write) {
            return Verdict::ALLOWED;
        }
        self.with(write, self.ceiling, Core::judge)
    }

    /// Says what to do with our annotation, and changes nothing.
    pub fn mark(&self, write: Write<'_>) -> Mark {
        if is_a_free_guess(&write) {
            return Mark::Leave;
        }
        self.with(write, self.ceiling, |core, write, settings| {
            core.marks.decide(write, settings, &core.detector)
        })
    }

    /// Applies the policy to a write, and locks.
    fn with<T>(
        &self,
        mut write: Write<'_>,
        ceiling: Mode,
        then: impl FnOnce(&mut Core, &Write<'_>, &Settings<'_>) -> T,
    ) -> T {
        let (policy, labels) = {
            let Rules { policy, namespaces } = &*self.rules.read();
            (Arc::clone(policy), namespaces.get(write.object.namespace))
        };
        let mut settings = policy.apply_in(labels, &mut write, ceiling);
        if self.is_paused() {
            settings = settings.audited(&ModeSource::Pause);
        } else if self.only_audits.load(Relaxed) && settings.mode != Mode::Audit {
            settings = settings.audited(&ModeSource::UnknownDecisions);
        }
        then(&mut self.core.lock(), &write, &settings)
    }

    /// To be called about once a second. Says which loops have started, changed or ended.
    pub fn tick(&self, now: Time) -> Vec<Transition> {
        let Core { detector, enforcer, marks, recorder } = &mut *self.core.lock();
        let closed = detector.tick(now);
        enforcer.tick(detector, now);
        marks.tick(detector);
        recorder.tick(&closed, CoreView { detector, is_paused: self.is_paused(), now })
    }

    /// Replaces the policy's rules. Operators' decisions stay.
    pub fn set_policy(&self, mut policy: Policy) {
        let policy = {
            let mut rules = self.rules.write();
            policy.decisions.clone_from(&rules.policy.decisions);
            rules.namespaces.on_policy(policy.label_keys());
            rules.policy = Arc::new(policy);
            Arc::clone(&rules.policy)
        };
        let mut core = self.core.lock();
        core.detector.on_policy(&policy);
        core.recorder.on_policy();
    }

    /// Applies operators' decisions, the latest first, from the next write on.
    pub fn set_decisions(&self, decisions: Vec<DecisionRule>, paused: bool) {
        self.paused.store(paused, Relaxed);
        if self.rules.read().policy.decisions != decisions {
            Arc::make_mut(&mut self.rules.write().policy).decisions = decisions;
            self.core.lock().recorder.on_decisions();
        }
    }

    /// See [`Namespaces::demand`].
    pub fn demand_for_labels(&self) -> Option<u64> {
        self.rules.read().namespaces.demand()
    }

    /// Lets `change` bring the namespaces' labels up to date. Reviews wait for it.
    pub fn on_namespaces(&self, change: impl FnOnce(&mut Namespaces)) {
        change(&mut self.rules.write().namespaces);
    }

    /// Takes in what the WriteLoops say of their loops.
    pub fn adopt(&self, write_loops: Vec<StoredLoop>, now: Time) {
        let (rollouts, write_loops): (Vec<_>, Vec<_>) =
            write_loops.into_iter().partition(|it| it.summary.shape == Shape::Rollout);
        let stored: Vec<_> = write_loops.iter().map(|it| it.stored(&self.keys)).collect();
        let Core { detector, enforcer, marks, recorder } = &mut *self.core.lock();
        for write_loop in write_loops.iter().filter(|it| it.is_inherited) {
            write_loop.deleters().for_each(|account| enforcer.inherit_deleter(account));
            if let Some(extent) = write_loop.limit() {
                enforcer.inherit_limit(&write_loop.summary.name, extent, now);
            }
        }
        marks.adopt(&stored);
        detector.adopt(stored);
        recorder.adopt(rollouts, detector);
    }

    /// The loops that go on.
    pub fn loops(&self, now: Time) -> Loops {
        Loops::worst_first(self.open(now))
    }

    /// Takes the lock anew for each loop, so that a review waits for one finding at most.
    fn open(&self, now: Time) -> Vec<Loop> {
        let mut core = self.core.lock();
        let mut all = Vec::from_iter(core.recorder.open_rollouts());
        for id in core.detector.loops().iter().map(|(id, _)| id).collect::<Vec<_>>() {
            all.extend(core.recorder.open(id, core.view(self.is_paused(), now)));
            MutexGuard::bump(&mut core);
        }
        all
    }

    /// What there is to say in the WriteLoops: the loops that go on, and those that ended lately.
    pub fn entries(&self, now: Time) -> Vec<Loop> {
        // In this order, a loop that ends meanwhile is in one list or the other.
        let mut all = self.open(now);
        let ended = self.core.lock().recorder.ended();
        for ended in ended {
            all.retain(|open| (&open.name, open.first_seen) != (&ended.name, ended.first_seen));
            all.push(Arc::unwrap_or_clone(ended));
        }
        all
    }

    /// How many loops and candidates are open, which is what a tick takes time for.
    pub fn open_loops(&self) -> usize {
        self.core.lock().detector.loops().iter().len()
    }

    pub fn top(&self, now: Time) -> Top {
        let core = self.core.lock();
        core.recorder.top(&core.detector, now)
    }

    pub fn stats(&self, now: Time) -> Stats {
        let core = self.core.lock();
        core.recorder.stats(&core.detector, now)
    }
}

/// A dry run leaves no trace. An answer that depended on a Secret's history would let its sender
/// try one password after another.
fn is_a_free_guess(write: &Write<'_>) -> bool {
    write.dry_run && write.object.is_secret()
}
