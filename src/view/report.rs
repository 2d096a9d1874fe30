//! A report for people: the decision first, and then the evidence.

use anstyle::Style;
use itertools::Itertools;
use loopguard_core::{
    finding::Loop,
    text::{counted, first_few, listed, sorted_set, span},
};

use super::{
    describe::{answer, cell, culprits, evidence, show_fixes},
    output::{BAD, GOOD, Page, WARN},
};
use crate::report::{
    ClusterReport, GuardState, NO_KEEPER, Readiness, ReadinessReport, ReadyVerdict, Refusal,
};

/// The namespaces that are named in one row. The policy and the JSON have all.
const NAMES: usize = 40;
/// The different policies that a report on several clusters prints without `--details`.
const POLICIES: usize = 3;

pub fn show(page: &mut Page, report: &ReadinessReport, details: bool) {
    page.title("Write loops, and where enforce is safe");
    let (style, ready, loops) = verdict(report);
    page.styled(style, &ready, &loops);
    for unread in &report.errors {
        page.styled(
            BAD,
            "Incomplete:",
            &format!(" {} could not be read: {}.", unread.context, unread.error),
        );
    }
    if let [only] = &report.clusters[..] {
        limits(page, only, report, details);
        if details { in_full(page, only) } else { in_short(page, only) }
    } else {
        fleet(page, report, details);
    }
    let doubt = if report.errors.is_empty() { "" } else { " Not every context could be read." };
    let more = if details { "" } else { " More: --details" };
    page.verdict_again(style, &ready, &format!("{loops}{doubt}{more}"));
}

/// Which namespaces are ready, and which loops are in the way.
fn verdict(report: &ReadinessReport) -> (Style, String, String) {
    let all = &report.clusters;
    let is_clear = |cluster: &ClusterReport| {
        is_any_ready(cluster) && !cluster.unsettled.iter().any(|unsettled| unsettled.blocks)
    };
    let style = if report.errors.is_empty() && all.iter().all(is_clear) { GOOD } else { WARN };
    let count =
        sorted_set(all.iter().flat_map(|cluster| &cluster.loops).map(|it| &it.name)).len() as u64;
    let open = all.iter().flat_map(undecided).unique_by(|(found, _)| &found.name).collect_vec();
    let loops = match (count, &open[..]) {
        (0, _) => " The guard has recorded no loop.".into(),
        (_, []) => format!(" {}, and none needs a decision.", counted(count, "loop")),
        (_, [(only, _)]) => format!(" 1 loop needs your decision, from {}.", culprits(only)),
        (_, [(first, _), ..]) => {
            format!(" {} loops need your decision, the worst from {}.", open.len(), culprits(first))
        }
    };
    (style, format!("Ready for enforce: {} guarded namespaces.", readiness(all)), loops)
}

/// The loops that nobody has decided on, worst first, each with the reason.
fn undecided(cluster: &ClusterReport) -> impl Iterator<Item = (&Loop, &str)> {
    cluster.unsettled.iter().filter_map(|unsettled| {
        let found = cluster.loops.iter().find(|found| found.name == unsettled.name)?;
        Some((found, &*unsettled.reason))
    })
}

fn is_any_ready(cluster: &ClusterReport) -> bool {
    cluster.namespaces.iter().any(|namespace| namespace.verdict.is_ready())
}

/// Such as "3 of 4".
fn readiness(clusters: &[ClusterReport]) -> String {
    let count = |is_counted: fn(ReadyVerdict) -> bool| {
        clusters.iter().flat_map(|one| &one.namespaces).filter(|n| is_counted(n.verdict)).count()
    };
    format!("{} of {}", count(ReadyVerdict::is_ready), count(ReadyVerdict::is_judged))
}

/// Several clusters. They mostly run the same controllers, so each loop is shown once.
fn fleet(page: &mut Page, report: &ReadinessReport, details: bool) {
    contexts_side_by_side(page, report);
    let notes = |cluster: &ClusterReport| {
        let paused = cluster.guard.paused.then(|| "The guard is paused.".to_owned());
        let doubt = cluster
            .guard
            .doubt
            .as_ref()
            .map(|doubt| format!("Run `loopguard doctor`, since {doubt}."));
        let decisions = cluster.decisions.iter().map(|it| it.describe(report.until).to_string());
        Vec::from_iter(
            paused.into_iter().chain(doubt).chain(cluster.caveats.clone()).chain(decisions),
        )
    };
    for (note, clusters) in grouped(report, notes) {
        page.line(&format!("In {}: {note}", contexts(&clusters)));
    }
    for (name, clusters) in
        grouped(report, |cluster| cluster.loops.iter().map(|it| it.name.clone()).collect())
    {
        let all = clusters
            .iter()
            .flat_map(|cluster| cluster.loops.iter().map(move |found| (cluster, found)));
        let worst =
            all.filter(|(_, found)| found.name == name).max_by_key(|(_, found)| found.severity());
        let Some((cluster, found)) = worst else { continue };
        let mut open = clusters.clone();
        open.retain(|cluster| cluster.unsettled.iter().any(|it| it.name == name));
        page.line("");
        page.place(Some(&cluster.context));
        answer(page, found);
        page.facts([
            ("Contexts", vec![contexts(&clusters)]),
            ("To decide in", vec![contexts(&open)]),
        ]);
        if details {
            evidence(page, found, &cluster.workloads);
        }
        if !open.is_empty() {
            page.line(&format!(
                "  {}Add --context NAME to a command, or put a rule in the policy of all.",
                cost(cluster, found)
            ));
            show_fixes(page, found.commands());
            show_fixes(page, found.fixes().into_iter().filter(|_| details));
        }
    }
    let policies = grouped(report, |cluster| {
        Vec::from_iter(is_any_ready(cluster).then(|| cluster.policy.clone()))
    });
    if policies.len() > POLICIES && !details {
        page.line("");
        return page.line(
            "For the policy to paste in one cluster, run `loopguard report --context NAME`.",
        );
    }
    for (_, clusters) in policies {
        page.heading(&format!("For {}", contexts(&clusters)));
        policy(page, clusters[0]);
    }
}

/// Each text that `texts` gives for some cluster, with the clusters for which it does.
fn grouped(
    report: &ReadinessReport,
    texts: impl Fn(&ClusterReport) -> Vec<String>,
) -> Vec<(String, Vec<&ClusterReport>)> {
    let mut groups: Vec<(String, Vec<&ClusterReport>)> = Vec::new();
    for cluster in &report.clusters {
        for text in texts(cluster) {
            match groups.iter_mut().find(|(known, _)| *known == text) {
                Some((_, clusters)) => clusters.push(cluster),
                None => groups.push((text, vec![cluster])),
            }
        }
    }
    groups
}

fn contexts(clusters: &[&ClusterReport]) -> String {
    listed(clusters.iter().map(|cluster| &cluster.context))
}

fn contexts_side_by_side(page: &mut Page, report: &ReadinessReport) {
    let row = |cluster: &ClusterReport| {
        let watched = cluster.guard.watching_since.map(|since| span(report.until.since(since)));
        [
            cluster.context.clone(),
            watched.unwrap_or("unknown".into()),
            cluster.loops.len().to_string(),
            cluster.unsettled.len().to_string(),
            readiness(std::slice::from_ref(cluster)),
        ]
    };
    let heading = ["CONTEXT", "WATCHED FOR", "LOOPS", "TO DECIDE", "NAMESPACES READY"];
    page.table(2, heading, report.clusters.iter().map(row));
}

/// What the guard could not see, and what it has been told not to do.
fn limits(page: &mut Page, cluster: &ClusterReport, report: &ReadinessReport, details: bool) {
    let context = &cluster.context;
    let lasted = span(report.until.since(report.since));
    let end = if details { format!(", up to {}", report.until) } else { String::new() };
    let covers = format!("This looks back {lasted} in the context {context}{end}.");
    page.line(
        &[&[covers, watching(&cluster.guard, report, details)], &cluster.caveats[..]]
            .concat()
            .join(" "),
    );
    if cluster.guard.paused {
        page.styled(WARN, "Paused:", " the guard refuses nothing for now.");
    }
    for decision in &cluster.decisions {
        page.line(&decision.describe(report.until).to_string());
    }
}

/// The worst loop that needs a decision, a line for each other one, and the policy.
fn in_short(page: &mut Page, cluster: &ClusterReport) {
    let worst = undecided(cluster).next();
    if let Some((found, reason)) = worst {
        page.line("");
        answer(page, found);
        let mut commands = found.commands();
        // Where the choice of a keeper is all that is missing, it must fit the same screen.
        let need = match commands.pop_if(|_| reason == NO_KEEPER) {
            Some(allow) => format!("{}: {}", allow.title, allow.text),
            None => format!("It needs a decision, since {reason}."),
        };
        page.line(&format!("  {}{need}", cost(cluster, found)));
        show_fixes(page, commands);
    }
    let is_shown = |found: &Loop| worst.is_some_and(|(worst, _)| worst.name == found.name);
    let others = Vec::from_iter(cluster.loops.iter().filter(|found| !is_shown(found)));
    if !others.is_empty() {
        page.subheading(if worst.is_some() { "Other loops" } else { "Loops" });
    }
    for found in others {
        let is_open = cluster.unsettled.iter().any(|unsettled| unsettled.name == found.name);
        let name = &found.name;
        let state = if is_open { ", to decide" } else { "" };
        page.line(&format!(
            "  {name}{state}: {}. {}",
            found.short_headline(),
            cost(cluster, found)
        ));
    }
    policy(page, cluster);
}

/// Whom `enforce` would reject in a loop and where, as a sentence and a space. Empty for nobody.
fn cost(cluster: &ClusterReport, found: &Loop) -> String {
    let all = Vec::from_iter(cluster.refusals.iter().filter(|refusal| refusal.name == found.name));
    let Some(first) = all.first() else { return String::new() };
    if found.is_rate_limited() {
        return format!("{}. ", found.rate_limit_sentence());
    }
    let has = |count: fn(&Refusal) -> u64| all.iter().any(|refusal| count(refusal) > 0);
    let action = match (has(|refusal| refusal.refused), has(|refusal| refusal.would_refuse)) {
        (true, true) => "The guard has refused, or would have,",
        (true, false) => "The guard has refused",
        (false, _) => "Enforce would refuse",
    };
    let place = match all.len() - 1 {
        0 => place(first).into(),
        others => format!("{} and {}", place(first), counted(others as u64, "other namespace")),
    };
    format!("{action} {} in {place}. ", refused_writers(found, first))
}

fn in_full(page: &mut Page, cluster: &ClusterReport) {
    let unsettled = undecided(cluster).map(|(found, why)| [found.name.clone(), why.into()]);
    section(page, "What needs a decision", ["LOOP", "WHY"], unsettled);
    refusals(page, cluster);
    let keepers = cluster.loops.iter().filter_map(|found| {
        let keeper = found.keeper.as_ref()?;
        Some([found.name.clone(), found.party_name(&keeper.party), keeper.explain().into()])
    });
    section(page, "Keepers", ["LOOP", "KEEPER", "WHY"], keepers);
    let groups =
        cluster.namespaces.chunk_by(|a, b| (a.verdict, &a.reason) == (b.verdict, &b.reason));
    section(page, "Namespaces", ["VERDICT", "NAMESPACES", "WHY"], groups.map(group));
    policy(page, cluster);
    for found in &cluster.loops {
        page.line("");
        answer(page, found);
        evidence(page, found, &cluster.workloads);
        if cluster.unsettled.iter().any(|unsettled| unsettled.name == found.name) {
            show_fixes(page, found.fixes().into_iter().chain(found.commands()));
        }
    }
}

fn policy(page: &mut Page, cluster: &ClusterReport) {
    if !is_any_ready(cluster) {
        return;
    }
    page.subheading("The policy to paste");
    let ceiling = match cluster.guard.mode.as_deref() {
        Some("enforce") => "",
        _ => " It takes effect once the guard is installed in enforce mode.",
    };
    page.line(&format!(
        "In Helm values it goes under `policy`. Put your own rules before this one.{ceiling}"
    ));
    page.snippet(&cluster.policy);
}

fn section<const N: usize>(
    page: &mut Page,
    title: &str,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) {
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        page.subheading(title);
        page.table(2, heading, rows);
    }
}

fn watching(guard: &GuardState, report: &ReadinessReport, details: bool) -> String {
    let ago = |time| span(report.until.since(time));
    let mut sentences = vec![match guard.watching_since {
        Some(since) => {
            format!("The guard is known to have been watching for {}.", ago(since))
        }
        None => "The guard is not known to be watching.".into(),
    }];
    let earlier = [
        (guard.registered_since, "Its webhook was registered"),
        (guard.first_record, "Its oldest loop began"),
    ];
    for (time, what) in earlier {
        if details
            && let Some(time) = time
            && guard.watching_since.is_none_or(|since| time < since)
        {
            sentences.push(format!("{what} {} ago.", ago(time)));
        }
    }
    sentences
        .extend(guard.doubt.iter().map(|doubt| format!("Run `loopguard doctor`, since {doubt}.")));
    sentences.join(" ")
}

fn refused_writers(found: &Loop, refusal: &Refusal) -> String {
    listed(refusal.writers.iter().map(|party| found.party_name(party)))
}

fn place(refusal: &Refusal) -> &str {
    match refusal.namespace.as_deref() {
        Some("") => "(cluster-scoped)",
        namespace => namespace.unwrap_or("(unlisted)"),
    }
}

fn refusals(page: &mut Page, cluster: &ClusterReport) {
    page.subheading("Who would have been refused");
    if cluster.refusals.is_empty() {
        return page.line("Nobody, as far as the WriteLoops tell.");
    }
    let row = |refusal: &Refusal| {
        let found = cluster.loops.iter().find(|found| found.name == refusal.name);
        [
            found.map(|found| refused_writers(found, refusal)).unwrap_or_default(),
            place(refusal).into(),
            cell(refusal.would_refuse),
            cell(refusal.refused),
            refusal.name.clone(),
        ]
    };
    let heading = ["WRITER", "NAMESPACE", "WOULD REFUSE", "REFUSED", "LOOP"];
    page.table(2, heading, cluster.refusals.iter().map(row));
    if cluster.refusals.iter().any(|refusal| refusal.would_refuse > 0) {
        page.line(
            "A refused writer backs off, so enforce would refuse fewer writes than audit counts.",
        );
    }
}

fn group(namespaces: &[Readiness]) -> [String; 3] {
    let names = Vec::from_iter(namespaces.iter().map(|namespace| &namespace.name));
    let verdict = namespaces[0].verdict.to_string().replace('-', " ");
    [verdict, first_few(&names, NAMES), namespaces[0].reason.clone()]
}
