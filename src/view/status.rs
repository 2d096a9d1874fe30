//! The page of `status`.

use loopguard_core::{
    finding::{Action, Loop, Party, keep_command},
    text::{clipped, counted, listed, printable, rate, short_accounts, span},
};

use super::{
    describe::cell,
    output::{DIM, Page, WARN},
    page::terminal::{Grid, WIDTH},
};
use crate::{
    cluster::listing::{Health, Listing, ListingSource},
    store::{
        Columns,
        resource::{Decision, DecisionKind},
    },
};

/// What a usual name, rate, action and age leave of the table's width for namespaces.
const NAMESPACES_WIDTH: usize = 20;

impl Listing {
    pub fn render(&self, page: &mut Page, is_wide: bool) {
        if self.paused {
            let is_timed =
                |made: &Decision| made.kind == DecisionKind::Pause && made.terms.until.is_some();
            let end = match self.decisions.iter().any(is_timed) {
                true => "for now",
                false => "until `loopguard resume`",
            };
            page.styled(
                WARN,
                "Paused:",
                &format!(" the guard refuses and annotates nothing {end}."),
            );
        }
        if is_wide {
            self.render_wide(page);
        } else {
            self.render_narrow(page);
        }
        for decision in &self.decisions {
            page.line(&decision.describe(self.now).to_string());
        }
        for incomplete in &self.incomplete {
            page.styled(WARN, "Incomplete:", &format!(" {}.", incomplete.reason));
        }
        if !self.perhaps_here.is_empty() {
            let names = listed(&self.perhaps_here);
            page.line(&format!(
                "Perhaps here too, since not all their namespaces are listed: {names}."
            ));
        }
        for problem in &self.problems {
            page.styled(WARN, "Warning:", &format!(" {}.", problem.detail));
            page.line(&format!("  fix: {}", problem.fix));
        }
        if !self.all.loops.iter().any(Loop::is_active) {
            let place =
                self.namespace.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
            let scope = if self.has_faults { " among those that can be read" } else { "" };
            page.line(&format!("No active loops{place}{scope}."));
            page.line(&self.describe_health());
            page.line(
                "Admission never sees a list: `loopguard watch` and `loopguard scan` show those.",
            );
        } else if matches!(self.health, Health::Absent) {
            let why = " No guard answered a dry-run write: it is down, or skips this namespace.";
            page.styled(WARN, "This list may be out of date.", why);
        } else if matches!(self.health, Health::Failing | Health::NotReporting) {
            page.styled(WARN, "This list may be out of date.", "");
            page.line(&self.describe_health());
        }
        if let Some(leader) = &self.leader {
            let standbys = counted(self.standbys.len() as u64, "standby");
            page.styled(DIM, &format!("The leader is {leader}, with {standbys}."), "");
        }
        if self.origin == ListingSource::Events {
            page.line(
                "You may not read WriteLoops, so this is from the namespace's Events. A loop that \
                 ended an hour ago is gone from them, and a very wide one may be missing.",
            );
        }
    }

    /// A line for each loop, and under it who writes what, and who is rejected.
    fn render_narrow(&self, page: &mut Page) {
        let loops = &self.all.loops;
        let rows = loops.iter().map(|found| {
            let pace = format!("{}/min", rate(found.rates.writes_per_minute));
            [
                printable(&found.name).into(),
                printable(&self.namespaces(found, NAMESPACES_WIDTH)).into(),
                if self.has_rate(found) { pace } else { "-".into() },
                Columns::of(found).action,
                span(self.now.since(found.first_seen)),
            ]
        });
        let heading = ["LOOP", "NAMESPACE", "RATE", "ACTION", "AGE"].map(String::from);
        let rows: Vec<[String; 5]> = std::iter::once(heading).chain(rows).collect();
        let is_used = |at: &usize| rows[1..].iter().any(|row| row[*at] != "-");
        let cells = |row: &[String; 5]| (0..5).filter(is_used).map(|at| row[at].clone()).collect();
        if loops.is_empty() {
            return;
        }
        let lines = Grid(rows.iter().map(cells).collect()).lines(WIDTH, true);
        lines[0].iter().for_each(|line| page.styled(DIM, line, ""));
        for (found, lines) in loops.iter().zip(&lines[1..]) {
            lines.iter().for_each(|line| page.line(line));
            page.line(&format!("  {}.", self.seen_from_here(found).short_headline()));
            self.refusals(found).iter().for_each(|text| page.line(&format!("  {text}.")));
            if found.is_rate_limited() {
                page.line("  To end it, name the writer that wins:");
                page.snippet(&keep_command(&found.name));
            }
        }
    }

    fn render_wide(&self, page: &mut Page) {
        let row = |found: &Loop| {
            let Columns { writers, field, rate, action } = Columns::of(found);
            let (refused, would_refuse) = self.counts(found);
            [
                found.name.clone(),
                found.shape.to_string(),
                self.namespaces(found, 60),
                writers,
                if field.is_empty() { "-".into() } else { field },
                found.object_count.to_string(),
                if self.has_rate(found) { rate } else { "-".into() },
                action,
                found.keeper.as_ref().map_or("-".into(), |keeper| keeper.party.short()),
                cell(refused),
                cell(would_refuse),
                span(self.now.since(found.first_seen)),
            ]
        };
        let heading = [
            "LOOP",
            "SHAPE",
            "NAMESPACE",
            "WRITERS",
            "FIELD",
            "OBJECTS",
            "RATE",
            "ACTION",
            "KEEPER",
            "REFUSED",
            "WOULD-REFUSE",
            "AGE",
        ];
        page.table(0, heading, self.all.loops.iter().map(row));
    }

    /// An Event's figures are those of the moment at which it was sent, so none is shown.
    fn has_rate(&self, found: &Loop) -> bool {
        found.is_active() && self.origin == ListingSource::WriteLoops
    }

    /// The writes that were rejected and that enforce would have, in the namespace if there is one.
    fn counts(&self, found: &Loop) -> (u64, u64) {
        match self.namespace.as_ref().and_then(|name| found.namespace(name)) {
            _ if self.origin == ListingSource::Events => (0, 0),
            Some(here) => (here.refused, here.would_refuse),
            None => (found.totals.refused, found.totals.would_refuse),
        }
    }

    /// As many of a loop's namespaces as fit in `room`, and how many more there are.
    fn namespaces(&self, found: &Loop, room: usize) -> String {
        let mut names = found.known_namespaces();
        names.sort_by_key(|name| Some(*name) != self.namespace.as_deref());
        let all = found.namespace_count.unwrap_or(0).max(names.len() as u64);
        let cell = |shown: usize| match all - shown as u64 {
            0 => names[..shown].join(","),
            more => format!("{},+{more}", names[..shown].join(",")),
        };
        match (1..=names.len()).rev().map(cell).find(|cell| cell.len() <= room) {
            Some(cell) => cell,
            None if all > 1 => counted(all, "namespace"),
            None => names.first().map_or("-".into(), |name| clipped(name, room).into()),
        }
    }

    /// The loop with an object of the namespace as its example.
    fn seen_from_here(&self, found: &Loop) -> Loop {
        let mut found = found.clone();
        if let Some(name) = &self.namespace {
            let here = found.namespace(name).map(|here| here.sample.clone());
            found.sample_objects.retain(|sample| sample.namespace == *name);
            found.sample_objects.extend(here.filter(|_| found.sample_objects.is_empty()));
        }
        found
    }

    /// Whose writes are rejected or would be, and how many have been, without a full stop.
    fn refusals(&self, found: &Loop) -> Option<String> {
        let (refused, would_refuse) = self.counts(found);
        let is_ended = !found.is_active();
        let writes = |count| counted(count, "write");
        let (lead, count) = match found.action {
            _ if is_ended && refused > 0 => return Some(format!("It refused {}", writes(refused))),
            _ if is_ended && would_refuse > 0 => {
                return Some(format!("Enforce would have refused {}", writes(would_refuse)));
            }
            _ if is_ended => return None,
            Action::Refusing => ("Refusing", refused),
            Action::WouldRefuse => ("Enforce would refuse", would_refuse),
            _ => return Some(format!("Not refused: {}", short_accounts(found.reason.as_ref()?))),
        };
        let so_far = if count > 0 { format!(" ({} so far)", writes(count)) } else { String::new() };
        if found.is_rate_limited() {
            let so_far = (found.action == Action::Refusing && count > 0)
                .then(|| format!(" ({count} refused so far)"));
            return Some(found.rate_limit_sentence() + &so_far.unwrap_or_default());
        }
        Some(match (&found.limit, &found.keeper) {
            (Some(limit), _) => format!("{lead} writes over the policy's {limit}{so_far}"),
            (None, Some(keeper)) => {
                let rivals = listed(found.refused_rivals().iter().map(Party::short));
                // The count may hold rejections of today's keeper, which are not its rivals'.
                let so_far = if found.has_changed_keeper() { "" } else { &so_far };
                format!("{lead} {rivals}{so_far}; the keeper is {}", keeper.party.short())
            }
            (None, None) => return None,
        })
    }

    pub fn describe_health(&self) -> String {
        let ask = match self.origin {
            ListingSource::WriteLoops => "Run `loopguard doctor`.",
            ListingSource::Events => "Tell whoever runs the cluster.",
        };
        match (&self.health, &self.namespace) {
            (Health::Reporting { mode }, _) => format!("A guard is reporting, in {mode} mode."),
            (Health::Failing | Health::NotReporting, _) => {
                format!("A guard answers, but it is not reporting. {ask}")
            }
            (Health::Absent, None) => {
                format!("No guard is reporting: none answered a dry-run write. {ask}")
            }
            (Health::Absent, Some(name)) => format!(
                "No guard answered a dry-run write in {name}: it is not running, or skips that \
                 namespace. `loopguard watch -n {name}` finds loops without one."
            ),
            (Health::Unknown(error), _) => {
                format!(
                    "Whether a guard is reporting is unknown, since a dry-run write failed: {error}"
                )
            }
        }
    }
}
