//! What a run could not see, and what would let it.

use std::{collections::BTreeMap, time::Duration};

use loopguard_core::{
    change::split,
    text::{counted, listed, quoted, span},
    time::{MINUTE, Time},
};

use crate::{
    analysis::{history::Undecided, report::SHORTEST_RUN},
    k8s::Fault,
    source::live::{Coverage, Coverages, LiveStream, MAX_BUSY, Purpose, counters, requests},
};

/// Fewer events than this are no loop, whenever they arrive.
const FEW_EVENTS: u64 = 6;

/// How a source that is asked again and again has fared.
#[derive(Debug, Default)]
pub struct PollResults {
    pub answers: u64,
    /// How often the server was too busy to be asked.
    crowded: u64,
    /// Why it did not answer the last time.
    fault: Option<Fault>,
}

impl PollResults {
    pub fn note<T>(&mut self, answer: &Result<T, Fault>) {
        match answer {
            Ok(_) => self.answers += 1,
            Err(Fault::Crowded) => self.crowded += 1,
            Err(_) => {}
        }
        self.fault = answer.as_ref().err().cloned();
    }
}

/// Sentences, and RBAC rules as YAML.
#[derive(Default)]
pub struct Gaps {
    /// Those in which a loop may have been missed.
    pub blind: Vec<String>,
    pub others: Vec<String>,
    pub missing_rules: Vec<String>,
}

impl Gaps {
    /// Those of the watches that are not running, are behind, or cover less than was asked for.
    pub fn of(stream: &LiveStream) -> Self {
        let watches = &stream.watches;
        let mut gaps = Self::default();
        let narrowed_to =
            |it: &Coverage| it.namespace.clone().filter(|_| stream.namespace.is_none());
        gaps.add_by_cause(watches, failure);
        gaps.add_by_cause(watches, |coverage| {
            let own = narrowed_to(coverage)?;
            Some(format!("Watched only in the namespace {own}, since you lack permission for all"))
        });
        for (resource, coverage) in watches {
            if narrowed_to(coverage).is_some() || coverage.fault == Some(Fault::Forbidden) {
                let (plural, group) = split(resource);
                gaps.missing_rules.push(format!(
                    "{{apiGroups: [{}], resources: [{}], verbs: [list, watch]}}",
                    quoted(group),
                    quoted(plural)
                ));
            }
        }
        let mut within = watches.values().filter(|one| one.namespace.is_some()).peekable();
        if let Some(namespace) = &stream.namespace
            && stream.doubts_namespace
            && within.peek().is_some()
            && !within.any(Coverage::has_had_objects)
        {
            gaps.blind.push(format!(
                "The namespace {namespace} has none of these objects, and may not exist."
            ));
        }
        gaps
    }

    /// Adds those of the watches that saw too little of the time from `start` to `end` as it
    /// passed.
    pub fn add_short_watches(&mut self, watches: &Coverages, start: Time, end: Time) {
        self.add_by_cause(watches, |coverage| shortfall(coverage, start, end));
        self.add_by_cause(watches, |coverage| {
            let times = counted(coverage.restarts.into(), "time");
            let gap =
                format!("Started again from the present {times}, so that some writes were missed");
            (coverage.restarts > 0).then_some(gap)
        });
    }

    /// Resources that share a cause share its sentence.
    fn add_by_cause(&mut self, watches: &Coverages, cause: impl Fn(&Coverage) -> Option<String>) {
        let mut sentences = BTreeMap::<_, Vec<&str>>::new();
        for (resource, coverage) in watches {
            let is_optional = matches!(coverage.purpose, Purpose::Workload | Purpose::Usual);
            if let Some(cause) = cause(coverage) {
                let is_blind = !is_optional || coverage.is_behind;
                sentences.entry((cause, is_blind)).or_default().push(resource);
            }
        }
        for ((cause, is_blind), resources) in sentences {
            let list = if is_blind { &mut self.blind } else { &mut self.others };
            list.push(format!("{cause}: {}.", listed(resources)));
        }
    }

    pub fn add_left_out(&mut self, left_out: &[&str]) {
        if !left_out.is_empty() {
            self.blind.push(format!(
                "Busy but not watched, since {MAX_BUSY} others were: {}. Name one to watch it.",
                listed(left_out)
            ));
        }
    }

    pub fn add_undecided(&mut self, undecided: &Undecided, watched: Duration) {
        let longer = humantime::format_duration(MINUTE * (watched.as_secs() as u32 / 20).max(2));
        if undecided.rolling > 0 {
            self.blind.push(format!(
                "Undecided: {} kept rolling with no new image, too few times to tell a loop. Run \
                 again with --for {longer}.",
                counted(undecided.rolling, "workload")
            ));
        }
        if undecided.slow > 0 {
            self.blind.push(format!(
                "Undecided: {} kept being rewritten, too few times to tell a loop from a rollout. \
                 Run again with --for {longer}.",
                counted(undecided.slow, "object")
            ));
        }
        if undecided.hidden > 0 {
            self.blind.push(format!(
                "Undecided: the data of {} kept changing. Run again with --read-secrets.",
                counted(undecided.hidden, "Secret")
            ));
        }
    }

    pub fn add_counters(&mut self, counters: &PollResults) {
        let cost = "So nothing shows which other resources are busy, how often lists come, or the \
                    writes that store nothing";
        self.add_paths(&[counters::PATH, counters::HEALTH_PATH], counters, cost);
    }

    pub fn add_samples(&mut self, samples: &PollResults, show_running: bool) {
        let cost = "So writers are known only by their field managers, and no lister is named";
        if samples.crowded > 0 {
            self.others.push(format!(
                "The API server was too busy to name accounts, in {} of {} tries: asking for so many \
                 requests could have held them all up.",
                samples.crowded,
                samples.crowded + samples.answers
            ));
        } else if samples.answers == 0 {
            self.add_paths(&[requests::LEVELS, requests::PATH], samples, cost);
        } else if !show_running {
            self.others.push(
                "Before Kubernetes 1.28, a sample shows only the requests that wait in a queue. So \
                 writers and listers are named only while the API server is overloaded."
                    .into(),
            );
        }
    }

    fn add_paths(&mut self, paths: &[&str], source: &PollResults, cost: &str) {
        if source.fault == Some(Fault::Forbidden) {
            let rule = |path| format!("{{nonResourceURLs: [{path}], verbs: [get]}}");
            self.missing_rules.extend(paths.iter().map(rule));
        }
        let cause = source.fault.as_ref().map_or("the time was too short".into(), Fault::to_string);
        self.others.push(format!("Could not use {}, since {cause}. {cost}.", listed(paths)));
    }
}

/// Why a watch has not sent every write up to now, if it has not.
fn failure(coverage: &Coverage) -> Option<String> {
    let has_started = coverage.since.is_some();
    let cause = match &coverage.fault {
        // Its CRD has been deleted with its objects, or nobody asked for it.
        Some(Fault::Absent) if has_started || coverage.purpose != Purpose::Wanted => return None,
        Some(fault) => fault.to_string(),
        None if coverage.is_behind => "the API server did not confirm that it had sent all".into(),
        None if has_started || is_added_late(coverage) => return None,
        None => "the API server had not answered yet".into(),
    };
    Some(format!("Not watched{}, since {cause}", if has_started { " to the end" } else { "" }))
}

fn is_added_late(coverage: &Coverage) -> bool {
    matches!(coverage.purpose, Purpose::BusyLater | Purpose::Usual)
}

fn shortfall(coverage: &Coverage, start: Time, end: Time) -> Option<String> {
    let since = coverage.since.filter(|_| !is_added_late(coverage))?;
    if coverage.purpose == Purpose::Wanted && end.since(since) < SHORTEST_RUN {
        Some(format!("Watched for less than {}, which is too short", span(SHORTEST_RUN)))
    } else if since.since(start) > end.since(since) {
        Some("Watched for less than half of the time".into())
    } else if coverage.late_events > FEW_EVENTS.max(coverage.events / 2) {
        Some("A connection stalled, so that most writes arrived too late to be timed".into())
    } else {
        None
    }
}
