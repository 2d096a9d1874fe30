//! The first and the last lines of a report: what was found, and what could not be seen.

use std::collections::BTreeSet;

use anstyle::Style;

use crate::{
    cli::{
        describe::culprits,
        output::{BAD, GOOD, Page, WARN},
    },
    scan::{Finding, Live, Report},
    text::{account, counted, listed, span},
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
    let more = match (details, lacks_permissions, has_findings) {
        (true, ..) => "",
        (_, true, _) => "You lack permissions that would show more: --details prints the role.",
        (_, _, true) => "More: --details",
        _ => "For the busiest objects: --details",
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
    let suspected = report.loops.iter().filter(|found| found.suspected).count();
    let counts = [
        (report.loops.len() - suspected, "loop"),
        (suspected, "suspected loop"),
        (findings.len() - report.loops.len() - report.conflicts.len(), "list storm"),
        (report.conflicts.len(), "stuck writer"),
    ];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let all = listed(counts.map(|(count, noun)| counted(count as u64, noun)));
    let who = match worst {
        Finding::Loop(found) => culprits(found),
        Finding::ListStorm(reader, _) if reader.is_unknown() => "an unknown account".into(),
        Finding::ListStorm(reader, _) => account(&reader.user).into(),
        Finding::Conflicts(writer) => account(&writer.user).into(),
    };
    let tie = if findings.len() > 1 { ". The worst is" } else { "," };
    (BAD, format!("Found {all}{tie} from {who}."))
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
