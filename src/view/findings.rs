//! The top of a report: its verdict, what was found, and what to do about it.

use std::{collections::BTreeSet, time::Duration};

use anstyle::Style;
use itertools::Itertools;
use loopguard_core::{
    finding::{Fix, Loop, Workloads},
    text::{account, counted, listed, percent, rate, shell, span},
};

use super::{
    describe::{self, answer, culprits, evidence, show_fixes},
    output::{BAD, GOOD, Page, WARN, bytes},
    overview::chart,
};
use crate::{
    advice::Remedy,
    analysis::{
        load::{
            Logged, Reader, Storm, StuckWriter,
            overload::{Overload, OverloadKind},
            per_minute,
            requests::UNKNOWN,
        },
        report::{
            Finding, InCluster, Report,
            found::{Found, Sampled},
            live::Live,
        },
    },
};

/// The resources that are named where a finding needs the room.
const NAMED: usize = 3;

pub fn open(page: &mut Page, report: &Report, details: bool) {
    let log = &report.log;
    let has_findings = !report.findings().is_empty();
    let seen = match &report.watch {
        Some(live) => watched(report, live, has_findings && !details),
        None => read(report),
    };
    let hidden = match listed(hidden(report, has_findings)) {
        nothing if nothing.is_empty() => nothing,
        hidden => format!(" Not visible: {hidden}."),
    };
    let (style, verdict) = verdict(report);
    let has_no_write = report.watch.is_none() && log.writes + log.failed_writes + log.skipped == 0;
    if has_findings {
        page.styled(style, &verdict, "");
    }
    if has_no_write && let [reason] = &log.unseen[..] {
        page.styled(WARN, reason, "");
    } else if log.incomplete {
        let sentences = [&[format!(" {seen}.")], &log.unseen[..]].concat();
        page.styled(WARN, "Incomplete:", &sentences.join(" "));
        page.line(&match has_findings {
            true => format!("The figures may be too low.{hidden}"),
            false => "What was seen has no finding, but the rest may.".into(),
        });
    } else if has_findings {
        page.line(&format!("It {seen}.{hidden}"));
    } else {
        page.styled(style, &verdict, &format!(" It {seen}.{hidden}"));
    }
}

/// Says the verdict again, since the last lines are those that stay in sight.
pub fn close(page: &mut Page, report: &Report, details: bool) {
    let has_findings = !report.findings().is_empty();
    let lacks_permissions =
        report.watch.as_ref().is_some_and(|live| !live.missing_rules.is_empty());
    let more = match (details, lacks_permissions) {
        (true, _) => "",
        (_, true) => "You lack permissions that would show more: --details prints the role.",

        _ => "More: --details",
    };
    if details || has_findings || !report.rollouts.is_empty() || !report.context.blocks.is_empty() {
        let (style, verdict) = verdict(report);
        let doubt =
            if has_findings && report.log.incomplete { " It may have missed some." } else { "" };
        page.verdict_again(style, &verdict, format!("{doubt} {more}").trim_end());
    } else {
        page.line(more);
    }
}

fn verdict(report: &Report) -> (Style, String) {
    let findings = report.findings();
    let Some(worst) = findings.first() else {
        return match (report.log.incomplete, report.visible.lists) {
            (true, _) => (WARN, "Incomplete: a loop could have been missed.".into()),
            (_, true) => (GOOD, "No loop and no list storm.".into()),
            (_, false) => (GOOD, "No loop.".into()),
        };
    };
    let counts = findings.iter().map(kind).counts();
    let all =
        listed(KINDS.iter().filter_map(|kind| Some(counted(*counts.get(kind)? as u64, kind))));
    let culprit = match worst {
        Finding::Loop(found) => culprits(found),
        Finding::ListStorm(reader, _) => who(&reader.user).into(),
        Finding::StuckWriter(writer) => who(&writer.user).into(),
        Finding::Overload(overload) => who(&overload.client.short()).into(),
    };
    let tie = if findings.len() > 1 { ". The worst is" } else { "," };
    (BAD, format!("Found {all}{tie} from {culprit}."))
}

fn read(Report { log, .. }: &Report) -> String {
    let events = counted(log.events, "event");
    let read = match log.skipped {
        0 => format!("read {events} over {}", span(log.span())),
        _ => format!("read {events}, and skipped {}", log.skipped_by_cause),
    };
    match &log.scope {
        Some(scope) => format!("{read}, and checked only {scope}"),
        None => read,
    }
}

fn watched(report: &Report, live: &Live, in_short: bool) -> String {
    let names = live.watched_names();
    let namespaces = BTreeSet::from_iter(live.watched().map(|(_, one)| &one.namespace));
    let is_long = in_short && names.len() > NAMED;
    let names = match Vec::from_iter(namespaces)[..] {
        [] => "nothing".into(),
        [None] if is_long => format!("{} kinds", names.len()),
        [Some(namespace)] if is_long => format!("{} kinds in {namespace}", names.len()),
        _ => listed(names),
    };
    format!("watched {names} for {}", span(report.log.span()))
}

/// What this kind of run does not show.
fn hidden(report: &Report, has_findings: bool) -> Vec<String> {
    let mut hidden = Vec::new();
    if !report.visible.lists {
        hidden.push("lists".into());
    }
    if report.log.updates_without_body > 0 {
        hidden
            .push(format!("the fields of {}", counted(report.log.updates_without_body, "update")));
    }
    if let Some(live) = &report.watch {
        if live.watched().any(|(_, one)| one.metadata_only) {
            hidden.push("the data of Secrets".into());
        }
        let counted_too = live.resources.iter().flat_map(|one| &one.counted);
        let unstored = counted_too.filter_map(|one| Some(one.no_ops? + one.failed_writes));
        match unstored.reduce(u64::saturating_add) {
            None => hidden.push("unchanged or failed writes".into()),
            Some(count @ 3..) if !has_findings => {
                hidden.push(format!("the objects of about {count} unchanged or failed writes"));
            }
            Some(_) => {}
        }
        if !has_findings {
            hidden.push("a loop that writes fewer than three times in that time".into());
        } else if live.samples == 0 {
            hidden.push("the writers' accounts".into());
        }
    }
    hidden
}

/// The findings that are explained, in short and with details. The rest get one line each.
const EXPLAINED: usize = 3;
const EXPLAINED_WITH_DETAILS: usize = 30;

pub fn show(page: &mut Page, report: &Report, details: bool) {
    let findings = report.findings();
    let explained = if details { EXPLAINED_WITH_DETAILS } else { EXPLAINED };
    let worst_loop = findings.iter().position(|finding| matches!(finding, Finding::Loop(_)));
    for (place, finding) in findings.iter().take(explained).enumerate() {
        page.line("");
        match finding.cluster() {
            Some(cluster) if !page.is_document() => page.line(&format!("In {cluster}:")),
            cluster => page.place(cluster),
        }
        explain(page, finding, report, details, Some(place) == worst_loop);
    }
    if findings.len() > explained {
        page.heading("Also");
    }
    for finding in findings.iter().skip(explained) {
        let place = finding.cluster().map(|cluster| format!(", in {cluster}")).unwrap_or_default();
        page.line(&format!("  {}{place}", summary(finding)));
    }
    if !report.rollouts.is_empty() {
        page.heading("Rollouts that may be releases or a loop");
        for found in &report.rollouts {
            let users = listed(found.users().into_iter().map(account));
            page.line(&format!("  {}. The updates came from {users}.", found.short_headline()));
        }
        page.line("  `loopguard watch` tells which, and so does a log with the workloads' bodies.");
    }
}

/// A finding in one line.
pub fn summary(finding: &Finding<'_>) -> String {
    format!("{}: {}", title(finding), headline(finding))
}

/// What findings are called, in the order in which a verdict counts them.
const KINDS: [&str; 7] = [
    "loop",
    "suspected loop",
    "list storm",
    "read storm",
    "stuck writer",
    "large rewrite",
    "growing resource",
];

fn kind(finding: &Finding<'_>) -> &'static str {
    match finding {
        Finding::Loop(found) if found.suspected => "suspected loop",
        Finding::Loop(_) => "loop",
        Finding::ListStorm(..) => "list storm",
        Finding::StuckWriter(_) => "stuck writer",
        Finding::Overload(overload) => match overload.kind {
            OverloadKind::Gets => "read storm",
            OverloadKind::LargeWrites => "large rewrite",
            OverloadKind::NewObjects => "growing resource",
        },
    }
}

fn title<'a>(finding: &Finding<'a>) -> &'a str {
    if let Finding::Loop(found) = finding { &found.name } else { kind(finding) }
}

fn who(user: &str) -> &str {
    if user == UNKNOWN { "an unknown account" } else { account(user) }
}

fn headline(finding: &Finding<'_>) -> String {
    match finding {
        Finding::Loop(found) => found.short_headline(),
        Finding::ListStorm(reader, storm) => storm_headline(reader, storm),
        Finding::StuckWriter(writer) => stuck_headline(writer),
        Finding::Overload(overload) => overload_headline(overload),
    }
}

fn storm_headline(reader: &Reader, storm: &Storm) -> String {
    let hedge = reader.hedge();
    let user =
        if reader.is_unknown() { "one or more unknown accounts" } else { account(&reader.user) };
    let streaming = match storm.streaming_lists {
        0 => String::new(),
        count => format!(", {count} of them by a watch that sends every object"),
    };
    let place = match storm.namespaced_lists {
        0 => " in all namespaces",
        count if count == storm.lists => ", one namespace at a time,",
        _ => "",
    };
    format!(
        "{user} listed {}{place} {hedge}{} times in {}, {hedge}{} a minute{streaming}",
        listed(&storm.resources),
        storm.lists,
        span(Duration::from_secs_f64(storm.seconds)),
        rate(storm.lists_per_minute)
    )
}

fn stuck_headline(writer: &StuckWriter) -> String {
    let first = match writer.sample_objects.first() {
        Some(object) if object.name.is_empty() => format!("{object}*"),
        Some(object) => object.to_string(),
        None => writer.resource.clone(),
    };
    let objects = match writer.object_count {
        ..=1 => first,
        count => format!("{}, such as {first}", counted(count, "object")),
    };
    format!(
        "{} failed {} in {} on {objects}, last with status {}",
        who(&writer.user),
        counted(writer.counts.failures, "time"),
        span(writer.counts.lasted()),
        writer.counts.code,
    )
}

fn overload_headline(overload: &Overload) -> String {
    let Overload { object, requests, .. } = overload;
    let resource = &object.resource;
    let lasted = Duration::from_secs_f64(overload.seconds);
    let pace = format!("in {}, {} a minute", span(lasted), rate(per_minute(*requests, lasted)));
    let action = match overload.kind {
        OverloadKind::Gets => {
            let example = if object.name.is_empty() {
                resource.clone()
            } else {
                format!("objects such as {object}")
            };
            let share = percent(overload.share.unwrap_or_default());
            format!("sent {requests} GETs of {example} {pace}. That is {share} of all requests")
        }
        OverloadKind::LargeWrites => {
            let size = overload.bytes.unwrap_or_default();
            format!(
                "rewrote {object} {requests} times {pace}. Each write stores {} in etcd, {} in all",
                bytes(size / requests.max(&1)),
                bytes(size)
            )
        }
        OverloadKind::NewObjects => {
            format!(
                "created {requests} {resource} {pace}, and few or none were deleted. The first was {object}"
            )
        }
    };
    format!("{} {action}", who(&overload.client.short()))
}

fn explain(
    page: &mut Page,
    finding: &Finding<'_>,
    report: &Report,
    details: bool,
    is_worst_loop: bool,
) {
    let remedies = match finding {
        Finding::Loop(found) if details && (is_worst_loop || page.is_document()) => {
            return in_full(page, found, report);
        }
        Finding::Loop(found) if details => return with_facts(page, found, report),
        Finding::Loop(found) => return in_short(page, found, report),
        Finding::ListStorm(reader, _) if !reader.follows.is_empty() && !details => Vec::new(),
        Finding::ListStorm(reader, storm) => {
            storm.remedies(if reader.is_unknown() { None } else { Some(&reader.user) }, details)
        }
        Finding::StuckWriter(writer) if let Some(logged) = &writer.logged => {
            ask_the_guard(logged).map(Remedy::Paste).into_iter().collect()
        }
        Finding::StuckWriter(writer) => writer.remedies(),
        Finding::Overload(overload) => overload.remedies(),
    };
    page.finding(BAD, title(finding), "");
    page.line(&format!("{}.", headline(finding)));
    match finding {
        Finding::ListStorm(reader, _) => origin_of_lists(page, reader),
        Finding::StuckWriter(writer) if let Some(logged) = &writer.logged => {
            page.line(&rejections(logged, writer.counts.failures));
        }
        _ => {}
    }
    for remedy in remedies {
        match remedy {
            Remedy::Paste(fix) => show_fixes(page, [fix]),
            Remedy::Words(title, advice) => {
                page.subheading(title);
                page.line(&format!("  {advice}"));
            }
        }
    }
}

fn origin_of_lists(page: &mut Page, reader: &Reader) {
    if let Some(pods) = Workloads::default().describe(&reader.user, &reader.pods) {
        page.line(&format!("The lists came from {pods}."));
    }
    if !reader.follows.is_empty() {
        let loops = listed(reader.follows.keys());
        page.line(&format!("They come right after the writes of {loops}, so end that first."));
    }
}

/// What an installed guard or a block has done, as a sentence.
fn rejections(logged: &Logged, count: u64) -> String {
    let guard = logged.guard.as_ref().map(|_| "the installed guard".to_owned());
    let block = logged.block.as_ref().map(|name| format!("the block {name}"));
    let by = listed(guard.into_iter().chain(block));
    match count {
        0 => format!("It was reported by {by}."),
        _ => format!(
            "It is contained: the log has {} by {by}, counting dry runs.",
            counted(count, "rejection")
        ),
    }
}

/// The answer, and what is in doubt about it.
fn answer_with_doubts(page: &mut Page, found: &Found) {
    answer(page, found);
    let mut notes = Vec::from_iter(found.sampled.iter().flat_map(|sampled| sampled.doubts(found)));
    notes.extend(found.logged.as_ref().map(|logged| rejections(logged, found.totals.refused)));
    if !notes.is_empty() {
        page.line(&format!("  {}", notes.join(" ")));
    }
}

fn in_short(page: &mut Page, found: &Found, report: &Report) {
    answer_with_doubts(page, found);
    if !found.gitops_fixes().is_empty() {
        page.line("  Argo CD or Flux is one of the writers: --details prints its own fix.");
    }
    show_offers(page, found, report.context.quickest_offers(found));
}

/// A terminal has no room for all of every loop.
fn with_facts(page: &mut Page, found: &Found, report: &Report) {
    answer_with_doubts(page, found);
    describe::facts(page, found);
    show_offers(page, found, report.context.quickest_offers(found));
    show_fixes(page, found.gitops_fixes());
    page.line("  For its writers, latest writes and other fixes, add `-o markdown` to --details.");
}

/// A loop needs no block if it has ended, or if the guard or a block is rejecting its writes.
fn show_offers(page: &mut Page, found: &Found, offers: Vec<Fix>) {
    let is_contained = found.logged.is_some() && found.totals.refused > 0;
    if found.is_active() && !is_contained {
        show_fixes(page, offers);
    }
    show_fixes(page, found.logged.as_ref().and_then(ask_the_guard));
}

fn ask_the_guard(logged: &Logged) -> Option<Fix> {
    let name = shell(logged.guard.as_ref()?);
    Some(Fix::new("Ask the guard what to do", format!("loopguard explain {name}")))
}

fn in_full(page: &mut Page, found: &InCluster<Found>, report: &Report) {
    answer_with_doubts(page, found);
    show_offers(page, found, report.context.offers(found));
    evidence(page, found, &Workloads::default());
    if found.totals.would_refuse > 0 {
        page.line(
            "  What enforce would refuse is an estimate: a refused writer backs off, and \
             these did not.",
        );
    }
    if page.can_draw()
        && let Some(chart) = chart(report, Some((found.first_seen, found.last_seen)))
    {
        page.subheading("Over time");
        page.chart(chart);
    }
    match found.sampled.as_ref().map(Sampled::caught) {
        Some(Some(caught)) => {
            page.subheading("How the accounts are known");
            page.line(&format!("  {caught}"));
        }
        Some(None) => {}
        None => audience(page, found, found.cluster.as_deref(), report),
    }
    show_fixes(page, found.fixes());
}

fn audience(page: &mut Page, found: &Loop, cluster: Option<&str>, report: &Report) {
    page.subheading("Who reads it");
    let or_else = |names: Vec<String>, visible| match names.is_empty() {
        false => listed(names),
        true if visible => "none that this log shows".into(),
        true => "not visible".into(),
    };
    let readers = || report.readers.iter().filter(|reader| reader.cluster.as_deref() == cluster);
    let watchers = readers()
        .filter(|reader| reader.hears.contains(&found.name))
        .map(|reader| account(&reader.user).to_owned());
    let followers = readers().filter_map(|reader| {
        let Reader { user, pods, .. } = &**reader;
        let lists = reader.follows.get(&found.name)?;
        let pods = Workloads::default().describe(user, pods).map(|pods| format!(" from {pods}"));
        Some(format!("{} ({lists} lists{})", account(user), pods.unwrap_or_default()))
    });
    page.facts([
        (
            "Watchers that hear every write",
            vec![or_else(watchers.collect(), report.visible.watches)],
        ),
        ("Lists that follow its writes", vec![or_else(followers.collect(), report.visible.lists)]),
    ]);
}
