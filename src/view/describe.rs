//! One loop on a page, as `scan`, `watch` and `report` show it, and `loopguard explain`.

use std::time::Duration;

use itertools::Itertools;
use loopguard_core::{
    finding::{
        Action, Chain, Fix, Grouping, Loop, Namespace, Outcome, Party, Shape, Side, Turn, Workloads,
    },
    policy::Scope,
    text::{counted, listed, rate, span},
    time::Time,
};

use super::{
    output::{BAD, WARN, bytes},
    page::{Page, Turns},
};
use crate::{block::ClusterContext, clock, store::WriteLoop};

/// The writers that a verdict names.
const NAMED: usize = 3;

/// The page of `loopguard explain`.
pub fn explain(
    page: &mut Page,
    write_loop: &WriteLoop,
    found: &Loop,
    workloads: &Workloads,
    context: &ClusterContext,
    now: Time,
) {
    for decision in write_loop.decisions(now) {
        page.line(&decision.describe(now).to_string());
        page.facts(decision.scope.iter().flat_map(Scope::describe));
        page.line("");
    }
    answer(page, found);
    evidence(page, found, workloads);
    show_fixes(page, found.commands());
    show_fixes(page, context.offers(found));
    show_fixes(page, found.fixes());
}

/// What is wrong, who does it, and the usual fix.
pub fn answer(page: &mut Page, found: &Loop) {
    let suspected = if found.suspected { "suspected, " } else { "" };
    let ended =
        if found.is_active() { String::new() } else { format!(", until {}", found.last_seen) };
    let style = if found.held_since.is_some() { BAD } else { WARN };
    let pace = rate(found.rates.writes_per_minute);
    let size = match found.rates.bytes_per_minute {
        large @ 10_000_000.. => format!(", of {} in all", bytes(large)),
        _ => String::new(),
    };
    let writes = if pace == "1" { "write" } else { "writes" };
    page.finding(
        style,
        &found.name,
        &format!("  {suspected}{pace} {writes} a minute{size}{ended}"),
    );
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
    let parties = match found.chain.as_ref().and_then(|all| all.steps().next()) {
        Some(first) if found.shape == Shape::Rollout => first.writers.clone(),
        _ => found.sides.iter().map(|side| side.party(Grouping::Account)).collect(),
    };
    let mut names = parties.iter().map(Party::short).dedup().collect_vec();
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
    page.facts(found.sides.iter().map(|side| writer(found, side, workloads)));
    namespaces(page, found);
    turns(page, found);
}

fn story(page: &mut Page, found: &Loop, chain: &Chain) {
    if found.shape != Shape::Rollout {
        let times = counted(chain.rollouts, "time");
        return page.line(&format!("That has rolled {} {times}.", chain.stamp.object));
    }
    page.chain(chain.in_words());
    page.line(&format!("  Fix: {}", chain.fix()));
}

/// Such as "suspected fight, active".
pub fn shape(found: &Loop) -> String {
    let suspected = if found.suspected { "suspected " } else { "" };
    format!("{suspected}{}, {}", found.shape, found.state)
}

pub fn facts(page: &mut Page, found: &Loop) {
    let rates = &found.rates;
    let totals = &found.totals;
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
        ("Guard", if has_guard { vec![found.short_action()] } else { Vec::new() }),
        ("Mode", mode.collect()),
        ("Keeper", keeper.chain(stray).collect()),
        ("Writes", vec![format!("{}{passed}{counts}", totals.writes)]),
        ("Objects", found.sample_objects.iter().map(ToString::to_string).chain(more).collect()),
        ("From", origins.chain(of.map(|object| format!("(as {object} has it)"))).collect()),
        ("Other fields", beside.collect()),
    ]);
}

/// A side's account, with its value in a self-fight, and what is known of it.
fn writer(found: &Loop, side: &Side, workloads: &Workloads) -> (String, Vec<String>) {
    let is_by_value = found.grouping() == Grouping::Value;
    let label = side.party(if is_by_value { Grouping::Value } else { Grouping::Account }).short();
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
    (label, lines.into_iter().flatten().collect())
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
    let heading = ["NAMESPACE", "WRITES", "WOULD REFUSE", "REFUSED"];
    page.table(2, heading, found.namespaces().iter().map(row));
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
    let heading = ["TIME (UTC)", "WRITER", "OBJECT", "VALUE", "OUTCOME"];
    page.table(2, heading, found.timeline.iter().map(row));
    page.turns(Turns::of(found));
}

pub fn show_fixes(page: &mut Page, fixes: impl IntoIterator<Item = Fix>) {
    for fix in fixes {
        page.subheading(&fix.title);
        page.snippet(&fix.text);
    }
}

pub fn show_blocks(page: &mut Page, context: &ClusterContext) {
    if let Some(cause) = &context.blocks_unknown {
        page.line(&format!("Blocks are not shown: {cause}."));
    }
    if context.blocks.is_empty() {
        return;
    }
    page.heading("Blocks in place");
    for block in &context.blocks {
        page.line(&format!("  {}. To lift it:", block.describe(clock::now())));
        page.snippet(&context.lift(block));
    }
}
