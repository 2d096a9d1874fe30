//! A loop in words, for the terminal, the log and Events.

use super::{
    difference::Difference,
    model::{Action, Loop},
    side::{Party, Side, writer_name},
};
use crate::{
    detect::Shape,
    text::{account, counted, listed, printable, rate, shell},
};

/// The command that ends the fight `name`. Only a person can say which writer should win.
pub fn keep_command(name: &str) -> String {
    format!("loopguard keep {} WRITER", shell(name))
}

impl Loop {
    /// The loop in one sentence, without a full stop.
    pub fn headline(&self) -> String {
        self.headline_with(|name| name)
    }

    /// The headline, with service accounts in short.
    pub fn short_headline(&self) -> String {
        self.headline_with(account)
    }

    fn headline_with(&self, spell: fn(&str) -> &str) -> String {
        let writers = listed(self.writers.iter().map(|writer| {
            let name = writer_name(spell(&writer.user), writer.manager.as_deref());
            match &writer.pods[..] {
                [] => name.into_owned(),
                pods => format!("{name} (pod {})", pods.join(", ")),
            }
        }));
        let fields =
            if self.fields.is_empty() { "unknown fields".into() } else { listed(&self.fields) };
        let objects = match &self.sample_objects[..] {
            [only] if self.object_count <= 1 => only.to_string(),
            [first, ..] => format!("{}, such as {first}", counted(self.object_count, "object")),
            [] => counted(self.object_count, "object"),
        };
        let s = if self.writers.len() == 1 { "s" } else { "" };
        let sentence = match self.shape {
            Shape::Fight if let Some(manager) = self.only_manager() => format!(
                "one or more writers that call themselves {manager} change {fields} back and \
                 forth in {objects}"
            ),
            Shape::Fight if self.writers.len() == 1 => {
                format!("{writers} keeps undoing an unseen writer over {fields} in {objects}")
            }
            Shape::Fight if self.fields.is_empty() => {
                format!("{writers} take turns to write {objects}")
            }
            Shape::Fight => format!("{writers} undo each other over {fields} in {objects}"),
            Shape::SelfFight => format!("{writers} undoes itself over {fields} in {objects}"),
            Shape::Churn if self.upgrades_helm_releases() => {
                format!("{writers} keep{s} storing new revisions of a Helm release: {objects}")
            }
            Shape::Churn if self.has_detail(Difference::NewNames) => {
                format!("{writers} keep{s} creating objects under new names: {objects}")
            }
            Shape::Churn if self.has_detail(Difference::InTurns) => {
                let both = listed(self.sample_objects.iter().map(ToString::to_string));
                let objects = if self.object_count == 2 { both } else { objects };
                format!(
                    "{writers} rewrite {objects} in strict turns, as if each answered the other"
                )
            }
            Shape::Churn if let Some(webhook) = &self.webhook => {
                let fields = listed(&webhook.fields);
                format!(
                    "{writers} keep{s} updating {objects}, and {webhook} changes {fields} in each request"
                )
            }
            Shape::NoOp if let Some(webhook) = &self.webhook => {
                let fields = if webhook.fields.is_empty() {
                    "something".into()
                } else {
                    listed(&webhook.fields)
                };
                format!(
                    "{writers} keep{s} updating {objects}, and {webhook} puts {fields} back in each request"
                )
            }
            Shape::Churn => format!("{writers} keep{s} rewriting {fields} in {objects}"),
            Shape::Rollout => return printable(&self.rollouts(&objects)).into_owned(),
            Shape::Recreate => format!("{writers} keep{s} deleting and creating {objects}"),
            Shape::NoOp => format!("{writers} keep{s} sending unchanged updates of {objects}"),
        };
        let detail = if self.has_detail(Difference::Reordered) {
            ", with the same content in another order"
        } else {
            ""
        };
        let rivalry = self.rivalry().map(|rivals| format!(": {rivals}")).unwrap_or_default();
        printable(&(sentence + detail + &rivalry)).into_owned()
    }

    /// The field manager of every side, if that is all that is known of them.
    pub(super) fn only_manager(&self) -> Option<&str> {
        let manager = self.sides.first()?.manager.as_deref()?;
        let is_shared =
            self.sides.iter().all(|side| side.user.is_empty() && side.account() == manager);
        is_shared.then_some(manager)
    }

    /// Its stored writes a minute, and beside them any that are refused.
    pub fn pace(&self) -> String {
        let stored = format!("{} stored", rate(self.rates.writes_per_minute));
        match self.action {
            _ if !self.is_active() => format!("{stored} a minute on average, while it lasted"),
            Action::Refusing => {
                format!("{stored} and {} refused a minute", rate(self.rates.refusals_per_minute))
            }
            _ => format!("{stored} a minute"),
        }
    }

    /// The keeper's rivals that have been refused, or all of them before any has.
    pub fn refused_rivals(&self) -> Vec<Party> {
        let mut rivals: Vec<_> = self.sides.iter().filter(|side| !self.is_keeper(side)).collect();
        if rivals.iter().any(|side| side.refusals > Some(0)) {
            rivals.retain(|side| side.refusals > Some(0));
        }
        rivals.into_iter().map(|side| side.party(self.grouping())).collect()
    }

    /// Whether some of its refusals were of the side that keeps now.
    pub fn has_changed_keeper(&self) -> bool {
        self.sides.iter().any(|side| self.is_keeper(side) && side.refusals > Some(0))
    }

    fn is_keeper(&self, side: &Side) -> bool {
        self.keeper.as_ref().is_some_and(|keeper| keeper.party.is(side))
    }

    /// The stance, with service accounts in short.
    pub fn short_stance(&self) -> String {
        self.stance().split(' ').map(account).collect::<Vec<_>>().join(" ")
    }

    /// Whether its writes are being refused by the rate limit, or in audit mode would be.
    pub fn is_rate_limited(&self) -> bool {
        let has_no_other_cause = self.keeper.is_none() && self.limit.is_none();
        self.is_active()
            && matches!(self.action, Action::Refusing | Action::WouldRefuse)
            && (self.rate_limited || has_no_other_cause)
    }

    /// What the rate limit does to it, without a full stop.
    fn rate_limit(&self) -> String {
        let place = match self.object_count {
            ..=1 => "",
            _ if self.wide => " in all",
            _ => " on each object",
        };
        if self.action == Action::Refusing {
            return format!("slowed to about one write a second{place}");
        }
        let pace = rate(self.rates.writes_per_minute);
        let doubt = if self.wide { ", unless timers turn out to drive it" } else { "" };
        format!("enforce would slow {pace} writes a minute to about 60{place}{doubt}")
    }

    /// The same as a sentence of its own, without a full stop.
    pub fn rate_limit_sentence(&self) -> String {
        match self.action {
            Action::Refusing => format!("It is {}", self.rate_limit()),
            _ => self.rate_limit().replacen("enforce", "Enforce", 1),
        }
    }

    /// What the guard does about it, without a full stop.
    pub fn stance(&self) -> String {
        if self.is_rate_limited() {
            return format!("{}; to end it, run: {}", self.rate_limit(), keep_command(&self.name));
        }
        let keeper =
            self.keeper.as_ref().map(|keeper| keeper.party.to_string()).unwrap_or_default();
        let refused = match &self.limit {
            Some(limit) => format!("writes over the policy's {limit}"),
            None if let [only] = &self.refused_rivals()[..]
                && self.sides.len() > 2 =>
            {
                only.to_string()
            }
            None => format!("every writer but the keeper, {keeper}"),
        };
        let now = if self.totals.refused + self.totals.would_refuse > 0 { " now" } else { "" };
        let because = self.reason.as_ref().map(|why| format!(", not refused{now}: {why}"));
        let sentence = match self.action {
            Action::Refusing => format!("refusing {refused}"),
            Action::WouldRefuse if self.is_active() => format!("enforce would refuse {refused}"),
            _ if !self.is_active() && self.totals.refused > 0 => {
                format!("ended, after refusing {}", counted(self.totals.refused, "write"))
            }
            _ if !self.is_active() && self.totals.would_refuse > 0 => {
                format!(
                    "ended; enforce would have refused {}",
                    counted(self.totals.would_refuse, "write")
                )
            }
            Action::Allowed => "allowed by an operator".into(),
            Action::Paused => "reported; an operator has paused the guard".into(),
            action => format!("{action}{}", because.unwrap_or_default()),
        };
        printable(&sentence).into_owned()
    }
}
