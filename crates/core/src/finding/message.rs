//! A loop in words, for the terminal, the log and Events.

use super::{
    cause::{Advice, Writers},
    difference::Difference,
    model::{Action, Chain, ChainStep, Link, LinkEvidence, Loop},
    side::{Origin, Party, Side, writer_name},
};
use crate::{
    detect::Shape,
    text::{account, counted, listed, printable, rate, shell, short_accounts, sorted_set, span},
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
                let both = listed(self.sample_objects.iter());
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
            Shape::NoOp if let Some(fields) = &self.defaulted_fields => {
                format!(
                    "{writers} keep{s} updating {objects} without {}, which the API server fills in",
                    listed(fields)
                )
            }
            Shape::Churn => format!("{writers} keep{s} rewriting {fields} in {objects}"),
            Shape::Rollout => return printable(&self.rollout_headline(&objects)).into_owned(),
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
    pub(crate) fn only_manager(&self) -> Option<&str> {
        let manager = self.sides.first()?.manager.as_deref()?;
        let is_shared =
            self.sides.iter().all(|side| side.user.is_empty() && side.account() == manager);
        is_shared.then_some(manager)
    }

    /// Its stored writes a minute, and beside them any that are rejected.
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

    /// The keeper's rivals that have been rejected, or all of them before any has.
    pub fn refused_rivals(&self) -> Vec<Party> {
        let mut rivals: Vec<_> = self.sides.iter().filter(|side| !self.is_keeper(side)).collect();
        if rivals.iter().any(|side| side.refusals > Some(0)) {
            rivals.retain(|side| side.refusals > Some(0));
        }
        rivals.into_iter().map(|side| side.party(self.grouping())).collect()
    }

    /// Whether some of its rejections were of the side that keeps now.
    pub fn has_changed_keeper(&self) -> bool {
        self.sides.iter().any(|side| self.is_keeper(side) && side.refusals > Some(0))
    }

    fn is_keeper(&self, side: &Side) -> bool {
        self.keeper.as_ref().is_some_and(|keeper| keeper.party.is(side))
    }

    /// The action, with service accounts in short.
    pub fn short_action(&self) -> String {
        short_accounts(&self.action_in_words())
    }

    /// Whether its writes are being rejected by the rate limit, or in audit mode would be.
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
    pub fn action_in_words(&self) -> String {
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

/// One step of a chain.
pub struct StepText {
    pub writers: String,
    pub object: String,
    /// What the writers do, as it follows their names.
    pub action: String,
    /// What ties it to the rollouts. The last step needs nothing.
    pub evidence: Option<String>,
}

/// A sentence as a part of another.
fn clause(sentence: &str) -> String {
    sentence[..1].to_lowercase() + sentence[1..].trim_end_matches('.')
}

impl ChainStep {
    fn in_words(&self, action: String, evidence: Option<String>) -> StepText {
        let difference =
            self.difference().map(|it| format!("; {}", clause(it.sentence()))).unwrap_or_default();
        let rivals = match listed(self.rivals.iter()) {
            none if none.is_empty() => none,
            rivals => format!(", for {rivals} in turn"),
        };
        let writers = self.names();
        let object = self.object.to_string();
        StepText { writers, object, action: action + &difference + &rivals, evidence }
    }

    fn names(&self) -> String {
        listed(self.writers.iter().map(Party::short))
    }

    /// The ending of a verb that follows its writers.
    fn s(&self) -> &'static str {
        if self.writers.len() == 1 { "s" } else { "" }
    }
}

impl Link {
    fn in_words(&self) -> StepText {
        let step = &self.step;
        let rollouts = counted(self.rollouts, "rollout");
        let action = match &step.fields[..] {
            [] => format!("write{} {}", step.s(), step.object),
            fields => format!("rewrite{} {} in {}", step.s(), listed(fields), step.object),
        };
        let evidence = match self.evidence {
            LinkEvidence::Version => {
                format!("the pod template holds its version, and {rollouts} followed")
            }
            LinkEvidence::Name => format!("the pod template names it, and {rollouts} followed"),
            LinkEvidence::Timing => format!("{rollouts} each came right after a write of it"),
        };
        step.in_words(action, Some(format!("(linked since {evidence})")))
    }
}

impl Chain {
    pub fn in_words(&self) -> Vec<StepText> {
        let stamp = &self.stamp;
        let then = if self.causes.is_empty() { "" } else { "then " };
        let action = match &stamp.fields[..] {
            [] => format!("{then}update{} {}, which rolls", stamp.s(), stamp.object),
            fields => format!("{then}change{} {} in {}", stamp.s(), listed(fields), stamp.object),
        };
        self.causes.iter().map(Link::in_words).chain([stamp.in_words(action, None)]).collect()
    }

    /// What to do about its first write, as a sentence.
    pub fn fix(&self) -> String {
        let is_change = |step: &&ChainStep| step.difference() != Some(Difference::Unchanged);
        let cause = self.causes.iter().map(|link| &link.step).find(is_change);
        let first = cause.or(self.steps().next()).unwrap_or(&self.stamp);
        let writers = first.names();
        let object = &first.object;
        let advice = first.difference().map(|it| Advice::of(it, Writers::Unknown));
        let may_be_a_renewal =
            object.object().is_secret() && first.difference() == Some(Difference::NewEveryTime);
        match advice.and_then(|advice| advice.cause_and_fix) {
            _ if !first.rivals.is_empty() => {
                let rivals = listed(first.rivals.iter());
                format!("give {rivals} an object each, or remove one of them.")
            }
            _ if first.writers.len() > 1 => format!("give {object} one writer."),
            Some((_, fix)) if may_be_a_renewal => format!(
                "none, if these are credentials that expire this often, since the rollouts are then \
                 planned. Otherwise, in {writers}, {}.",
                clause(fix)
            ),
            Some((_, fix)) => format!("in {writers}, {}.", clause(fix)),
            None => format!("find out why {writers} keeps writing {object}."),
        }
    }
}

impl Loop {
    /// The headline of a loop of rollouts, which are of `objects`.
    pub(crate) fn rollout_headline(&self, objects: &str) -> String {
        let count = self.chain.as_ref().map_or(self.totals.writes, |chain| chain.rollouts);
        let times = counted(count, "time");
        let lasted = span(self.last_seen.since(self.first_seen));
        let (has, its) = if self.object_count > 1 { (", have", "their") } else { (" has", "its") };
        let image = if self.suspected {
            format!("the log does not show whether {its} image has changed")
        } else if self.parsed_fields().any(|path| path.last_key() == "image") {
            format!("{its} image only goes back and forth")
        } else {
            format!("{its} image has not changed")
        };
        format!("{objects}{has} rolled {times} in {lasted}, and {image}")
    }

    /// The origins on which all sides agree, as far as they are known.
    pub(crate) fn shared_origins(&self) -> Option<Vec<Origin>> {
        let mut known = self.sides.iter().filter_map(|side| side.origins.as_ref());
        let mut shared = known.next()?.clone();
        known.for_each(|origins| shared.retain(|origin| origins.contains(origin)));
        (!shared.is_empty()).then_some(shared)
    }

    /// The origins that `side` gives the object and another side does not, in words.
    pub fn own_origins(&self, side: &Side) -> Option<String> {
        let shared = self.origins.as_deref().unwrap_or_default();
        let own = side.origins.iter().flatten().filter(|origin| !shared.contains(origin));
        Some(listed(own)).filter(|words| !words.is_empty())
    }

    /// A side in short, with its own origins.
    pub fn side_name(&self, side: &Side) -> String {
        self.party_name(&side.party(self.grouping()))
    }

    /// A party in short, with the origins of its side.
    pub fn party_name(&self, party: &Party) -> String {
        let side = self.sides.iter().find(|side| party.is(side));
        let origins = side.and_then(|side| self.own_origins(side));
        party.short() + &origins.map(|origins| format!(" for {origins}")).unwrap_or_default()
    }

    /// Such as "Certificate java against Certificate plain", if two sides each have their own.
    pub fn rivalry(&self) -> Option<String> {
        let rivals = sorted_set(self.sides.iter().filter_map(|side| self.own_origins(side)));
        (rivals.len() > 1).then(|| rivals.join(" against "))
    }
}
