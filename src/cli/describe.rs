//! One loop on a page, as `scan`, `watch` and `report` show it, and `loopguard explain`.

use std::{cmp::Reverse, time::Duration};

use anyhow::bail;
use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind},
};
use serde::Serialize;

use super::{
    output::{BAD, Output, WARN, bytes},
    page::{Page, Turns},
    remote::{Cluster, unreadable},
};
use crate::{
    clock::Clock,
    cluster::WriteLoop,
    finding::{
        Action, Chain, Fix, Grouping, Loop, Namespace, Outcome, Party, Shape, Side, Turn, Workloads,
    },
    policy::Scope,
    text::{counted, listed, rate, shell, span},
    time::Time,
    write::ANNOTATION,
};

/// The writers that a verdict names.
const NAMED: usize = 3;

/// What is wrong, who does it, and the usual fix.
pub fn answer(page: &mut Page, found: &Loop) {
    let suspected = if found.suspected { "suspected, " } else { "" };
    let ended =
        if found.is_active() { String::new() } else { format!(", until {}", found.last_seen) };
    let style = if found.held_since.is_some() { BAD } else { WARN };
    let pace = rate(found.rates.writes_per_minute);
    page.finding(style, &found.name, &format!("  {suspected}{pace} writes a minute{ended}"));
    page.line(&format!("{}.", found.short_headline()));
    if let Some(chain) = &found.chain {
        story(page, found, chain);
    }
    if found.shape != Shape::Rollout
        && let Some(advice) = found.advice()
    {
        page.facts(advice.facts());
    }
}

/// Who is behind it, in few words. For rollouts, that is whoever makes the first write.
pub fn culprits(found: &Loop) -> String {
    let mut names = Vec::from_iter(
        match found.chain.as_ref().and_then(|all| all.steps().next()) {
            Some(first) if found.shape == Shape::Rollout => first.writers.clone(),
            _ => found.sides.iter().map(|side| side.party(Grouping::Account)).collect(),
        }
        .iter()
        .map(Party::short),
    );
    names.dedup();
    if names.len() > NAMED {
        let others = names.split_off(NAMED - 1);
        names.push(counted(others.len() as u64, "other"));
    }
    listed(names)
}

/// All else that is known of it.
pub fn evidence(page: &mut Page, found: &Loop, workloads: &Workloads) {
    page.subheading("Evidence");
    facts(page, found);
    page.subheading("Writers");
    page.facts(
        found.sides.iter().map(|side| (side_label(found, side), writer(found, side, workloads))),
    );
    namespaces(page, found);
    turns(page, found);
}

fn story(page: &mut Page, found: &Loop, chain: &Chain) {
    if found.shape != Shape::Rollout {
        let times = counted(chain.rollouts, "time");
        return page.line(&format!("That has rolled {} {times}.", chain.stamp.object));
    }
    page.chain(chain.scenes());
    page.line(&format!("  Fix: {}", chain.fix()));
}

/// Such as "suspected fight, active".
pub fn shape(found: &Loop) -> String {
    let suspected = if found.suspected { "suspected " } else { "" };
    format!("{suspected}{}, {}", found.shape, found.state)
}

fn facts(page: &mut Page, found: &Loop) {
    let (rates, totals) = (&found.rates, &found.totals);
    let volume = (rates.bytes_per_minute > 0)
        .then(|| format!("; {} a minute", bytes(rates.bytes_per_minute)));
    let mode =
        found.mode.iter().zip(&found.mode_set_by).map(|(mode, by)| format!("{mode}, set by {by}"));
    let keeper = found
        .keeper
        .iter()
        .map(|keeper| format!("{}: {}", found.party_name(&keeper.party), keeper.explain()));
    let stray = found
        .stray_keeper
        .iter()
        .map(|name| format!("the policy names {name}, which is none of the writers"));
    let counts = [
        (totals.probes, ",", "as probes"),
        (totals.would_refuse, ",", "that enforce would refuse"),
        (totals.refused, ";", "refused"),
    ];
    let counts = counts.iter().filter(|(count, ..)| *count > 0);
    let counts: String =
        counts.map(|(count, stop, what)| format!("{stop} {count} {what}")).collect();
    let more = found.object_count.saturating_sub(found.sample_objects.len() as u64);
    let more = (more > 0).then(|| format!("and {}", counted(more, "other")));
    let of =
        found.origins_of.as_ref().filter(|_| found.object_count > 1 && found.origins.is_some());
    let origins = found.origins.iter().flatten().map(ToString::to_string);
    let beside = found.other_fields.iter().filter(|fields| !fields.is_empty()).map(listed);
    // A scan or a watch has no guard to speak of, unless it can say what one would do.
    let has_guard =
        found.mode.is_some() || found.action != Action::Reported || found.reason.is_some();
    let passed = if counts.is_empty() { "" } else { " let through" };
    page.facts([
        ("Shape", vec![shape(found)]),
        ("Seen", vec![format!("{} to {}", found.first_seen, found.last_seen)]),
        ("Rate", vec![found.pace() + &volume.unwrap_or_default()]),
        ("Guard", if has_guard { vec![found.short_stance()] } else { Vec::new() }),
        ("Mode", mode.collect()),
        ("Keeper", keeper.chain(stray).collect()),
        ("Writes", vec![format!("{}{passed}{counts}", totals.writes)]),
        ("Objects", found.sample_objects.iter().map(ToString::to_string).chain(more).collect()),
        ("From", origins.chain(of.map(|object| format!("(as {object} has it)"))).collect()),
        ("Other fields", beside.collect()),
    ]);
}

/// A side's account, and in a self-fight its value.
fn side_label(found: &Loop, side: &Side) -> String {
    let is_by_value = found.grouping() == Grouping::Value;
    side.party(if is_by_value { Grouping::Value } else { Grouping::Account }).short()
}

fn writer(found: &Loop, side: &Side, workloads: &Workloads) -> Vec<String> {
    let reaction = side
        .reaction_ms
        .map(|ms| format!(", and undoes after {}", span(Duration::from_millis(ms))));
    let lines = [
        found.own_origins(side).map(|origins| format!("for {origins}")),
        workloads.describe(&side.user, &side.pods),
        side.manager
            .as_ref()
            .filter(|_| !side.user.is_empty())
            .map(|name| format!("field manager {name}")),
        Some(format!(
            "stores {} a minute{}",
            rate(side.writes_per_minute),
            reaction.unwrap_or_default()
        )),
    ];
    lines.into_iter().flatten().collect()
}

/// A count for a table, which leaves out a column of zeros.
pub fn cell(count: u64) -> String {
    if count == 0 { "-".into() } else { count.to_string() }
}

fn namespaces(page: &mut Page, found: &Loop) {
    if found.namespaces().len() < 2 {
        return;
    }
    page.subheading("Namespaces");
    let row =
        |n: &Namespace| [n.name.clone(), cell(n.writes), cell(n.would_refuse), cell(n.refused)];
    page.table(
        2,
        ["NAMESPACE", "WRITES", "WOULD REFUSE", "REFUSED"],
        found.namespaces().iter().map(row),
    );
    if found.more_namespaces() > 0 {
        page.line(&format!(
            "  It is also in {}.",
            counted(found.more_namespaces(), "other namespace")
        ));
    }
}

pub fn turns(page: &mut Page, found: &Loop) {
    if found.timeline.is_empty() {
        return;
    }
    page.subheading("Latest turns");
    let grouping = found.grouping();
    // Where each writer has its one value, a letter for that adds nothing.
    let shows_values =
        grouping == Grouping::Value || found.timeline.iter().any(|turn| turn.value.len() > 1);
    // Nor do a writer and an outcome that are the same throughout.
    let shows_writers = grouping != Grouping::Value;
    let shows_outcomes = found.timeline.iter().any(|turn| turn.outcome != Outcome::Allowed);
    let row = |turn: &Turn| {
        let side = found.sides.iter().find(|side| turn.writer.is(side));
        let writer = side.map_or(turn.writer.clone(), |side| side.party(grouping));
        let writer = if shows_writers { writer.short() } else { String::new() };
        let outcome = if shows_outcomes { turn.outcome.to_string() } else { String::new() };
        let object = if found.object_count > 1 { &turn.object } else { "" };
        let value = if turn.value == Turn::UNKNOWN || !shows_values { "-" } else { &turn.value };
        [turn.time.of_day(), writer, object.into(), value.into(), outcome]
    };
    page.table(
        2,
        ["TIME (UTC)", "WRITER", "OBJECT", "VALUE", "OUTCOME"],
        found.timeline.iter().map(row),
    );
    page.turns(Turns::of(found));
}

pub fn show_fixes(page: &mut Page, fixes: impl IntoIterator<Item = Fix>) {
    for fix in fixes {
        page.subheading(&fix.title);
        page.snippet(&fix.text);
    }
}

#[derive(Serialize)]
struct Explained<'a> {
    #[serde(flatten)]
    found: &'a Loop,
    #[serde(skip_serializing_if = "Workloads::is_empty")]
    workloads: &'a Workloads,
}

pub async fn run(cluster: &Cluster, name: &str, output: Output) -> anyhow::Result<()> {
    let now = Clock::start().now();
    let (row, others) = match name.split_once('/') {
        Some((namespace, object)) if !is_our_resource(namespace) => {
            rows_of(cluster, namespace, object, now).await?
        }
        _ => (cluster.row(name).await?, Vec::new()),
    };
    let Some(found) = row.finding(now) else {
        if let Some(fault) = unreadable(&row) {
            bail!("{fault}. Its decisions stay in force");
        }
        bail!("the guard has not reported on `{name}` yet: try again in a few seconds");
    };
    let workloads = &cluster.workloads(found.pods()).await;
    let context = cluster.context([&found]).await;
    output.show(&Explained { found: &found, workloads }, |page| {
        if !others.is_empty() {
            page.line(&format!("{name} is also in {}.", listed(&others)));
            page.line("");
        }
        for decision in row.decisions(now) {
            page.line(&decision.describe(now).to_string());
            page.facts(decision.scope.iter().flat_map(Scope::describe));
            page.line("");
        }
        answer(page, &found);
        evidence(page, &found, workloads);
        show_fixes(page, found.commands());
        show_fixes(page, context.offers(&found));
        show_fixes(page, found.fixes());
    })
}

/// Whether `word` is one of kubectl's spellings, such as `writeloop.loopguard.dev`.
fn is_our_resource(word: &str) -> bool {
    let resource = word.split('.').next().unwrap_or(word).to_ascii_lowercase();
    matches!(&*resource, "writeloop" | "writeloops")
}

/// The worst loop that an object is in, and the names of the others.
async fn rows_of(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    now: Time,
) -> anyhow::Result<(WriteLoop, Vec<String>)> {
    let status = format!("`loopguard status -n {}`", shell(namespace));
    let rows = match cluster.rows().await {
        Ok((rows, _)) => rows,
        Err(error) => bail!("{error}. {status} works without the right to read WriteLoops"),
    };
    let mut all: Vec<_> =
        rows.into_iter().filter_map(|row| Some((row.finding(now)?, row))).collect();
    all.sort_by_cached_key(|(found, _)| Reverse((found.severity(), found.last_seen)));
    let lists = |found: &Loop| found.lists_object(namespace, name);
    // A row names only a few of its objects, but an object may name its loop.
    let is_listed = all.iter().any(|(found, _)| found.is_active() && lists(found));
    let marks = if is_listed { Vec::new() } else { marks(cluster, namespace, name).await };
    let (ours, rest): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|(found, _)| lists(found) || marks.contains(&found.name));
    let mut ours = ours.into_iter().map(|(_, row)| row);
    if let Some(worst) = ours.next() {
        return Ok((worst, ours.map(|row| row.name_any()).collect()));
    }
    let may_have_it = |found: &&Loop| {
        found.object_count > found.sample_objects.len() as u64
            && (found.namespace(namespace).is_some() || found.more_namespaces() > 0)
    };
    let wider = rest.iter().map(|(found, _)| found).filter(may_have_it);
    match &*listed(wider.map(|found| &found.name)) {
        "" => bail!("no loop has an object {namespace}/{name}: {status} lists that namespace's"),
        wider => bail!(
            "no loop lists {namespace}/{name}, but it may be among the unlisted objects of {wider}: \
             explain that by its name"
        ),
    }
}

/// Our annotation on the ConfigMap and on the Secret of this name, if the reader may see it. Only
/// their metadata is fetched.
async fn marks(cluster: &Cluster, namespace: &str, name: &str) -> Vec<String> {
    let marks = ["ConfigMap", "Secret"].map(async |kind| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        cluster.metadata(&resource, namespace, name).await?.annotations?.remove(ANNOTATION)
    });
    futures::future::join_all(marks).await.into_iter().flatten().collect()
}
