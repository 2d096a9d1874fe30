//! The usual cause of a loop and its real fix, from one table over what differs and who writes.

use super::{
    difference::Difference,
    model::Loop,
    side::{Side, Wrote},
};
use crate::{
    change::{Path, service_account},
    detect::Shape,
};

/// The starts of names that unrelated programs share, for an account or a field manager. Most are
/// the defaults of client libraries, and `unknown` stands for a request with no user agent.
const GENERIC_NAMES: [&str; 14] = [
    "default",
    "manager",
    "controller-manager",
    "unknown",
    "curl",
    "fabric8",
    "Go-http-client",
    "helm",
    "kopf",
    "kubectl",
    "Kubernetes",
    "node-fetch",
    "OpenAPI-Generator",
    "python",
];

/// The second step of a reconcile follows the first within this time, and its value then stays at
/// least this many times as long.
const NEXT_STEP_MS: u64 = 1000;
const STEPS_TO_A_REST: u64 = 10;

/// Who is on the sides of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writers {
    /// Each side writes for a source of its own, such as a Certificate.
    ForSeveralSources,
    /// One account name or field manager, in two namespaces.
    TwoInstalls,
    TwoPods,
    /// One writer undoes itself within a reconcile.
    TwoSteps,
    /// One writer undoes itself from one reconcile to the next.
    OneInTurn,
    /// A webhook changes each of one writer's requests.
    AgainstAWebhook,
    /// The API server fills in fields that one writer's requests lack.
    AgainstDefaults,
    /// One writer stores revisions of a Helm release.
    Helm,
    Several,
    Unknown,
}

pub struct Advice {
    pub difference: &'static str,
    /// The usual cause and its fix. `None` where the evidence fits none.
    pub cause_and_fix: Option<(&'static str, &'static str)>,
}

impl Advice {
    pub fn of(difference: Difference, writers: Writers) -> Self {
        Self {
            difference: difference.sentence(),
            cause_and_fix: cause_and_fix(difference, writers),
        }
    }

    /// As labels, each with its lines.
    pub fn facts(&self) -> Vec<(&'static str, Vec<String>)> {
        let mut facts = vec![("Difference", vec![self.difference.into()])];
        if let Some((cause, fix)) = self.cause_and_fix {
            facts.push(("Usual cause", vec![cause.into()]));
            facts.push(("Usual fix", vec![fix.into()]));
        }
        facts
    }
}

impl Difference {
    pub fn sentence(self) -> &'static str {
        match self {
            Self::Recreated => "The object is deleted and created again.",
            Self::NewNames => "Each object has a new name.",
            Self::OwnVersion => "Each write stores the object's previous resourceVersion.",
            Self::Reordered => "Only the order differs.",
            Self::WhiteSpace => "Only white space differs.",
            Self::AddedAndRemoved => "It is added and removed.",
            Self::Grows => "Each write adds something.",
            Self::FilledAndEmptied => "It is filled and emptied.",
            Self::FixedValues => "The same values keep coming back.",
            Self::NewEveryTime => "A value is new every time.",
            Self::Counts => "A number goes up.",
            Self::OnlyATime => "Only a time differs.",
            Self::Hidden => {
                "The Secret's data changes. Add --read-secrets to see which key, and how."
            }
            Self::Bookkeeping => {
                "Only the API server's own metadata differs, such as managedFields."
            }
            Self::Unchanged => "Nothing differs.",
            Self::InTurns => "Each write to one object is followed by a write to the other.",
            Self::Late => "Too few writes were seen to tell.",
        }
    }
}

#[expect(clippy::too_many_lines, reason = "it is one table")]
fn cause_and_fix(difference: Difference, writers: Writers) -> Option<(&'static str, &'static str)> {
    use Difference::*;
    use Writers::*;

    Some(match (difference, writers) {
        (_, ForSeveralSources) => (
            "It is written for different sources, each of which takes the object for its own.",
            "Have each source write an object of its own, or remove one of them.",
        ),
        (_, TwoInstalls) => (
            "One controller is installed in two namespaces, and both installs manage this object.",
            "Remove one install, or give each its own class, selector or namespaces.",
        ),
        (_, TwoPods) => (
            "Two pods of one controller are active at once, with different versions or settings.",
            "Turn on leader election, or remove the pod that is left over.",
        ),
        (_, AgainstAWebhook) => (
            "The writer compares the object with its own template, which lacks what a webhook sets.",
            "Have the writer leave that field alone, or take the object out of the webhook's selector.",
        ),
        (_, AgainstDefaults) => (
            "The API server fills in defaults that the writer does not expect, so the stored \
             object never equals its template.",
            "Set those fields in the template, or compare only the fields that the writer sets.",
        ),
        (_, Helm) => (
            "An operator upgrades the release in each reconcile, often because the chart renders \
             something random or the current time.",
            "Compare two revisions with `helm get manifest`, and give what differs a fixed value.",
        ),
        (AddedAndRemoved | FilledAndEmptied | FixedValues, TwoSteps) => (
            "Two steps of one reconcile disagree: one resets the field, and the next sets it again.",
            "Work out the final value first, and write it once, only if it differs.",
        ),
        (AddedAndRemoved | FilledAndEmptied | FixedValues, OneInTurn) => (
            "Several resources share this one object, and their controller writes it for each in turn.",
            "Find the resources that name the object, and give each an object of its own.",
        ),
        (AddedAndRemoved, Several) => (
            "One writer sends the whole object, map or list from its own template, and so drops \
             what the other adds.",
            "Have that writer change only its own keys, by server-side apply or a patch, or put \
             the added key in an object of its own.",
        ),
        (FilledAndEmptied, Several) => (
            "A manifest or chart has an empty placeholder for something that a controller fills \
             in, such as a CA bundle.",
            "Delete the placeholder from the manifest, so that the controller alone sets the field.",
        ),
        (FixedValues, Several) => (
            "Two configurations set one field, such as two controllers, or a manifest and a controller.",
            "Remove the field from one writer, or give both the same value.",
        ),
        (AddedAndRemoved | FilledAndEmptied | FixedValues, Unknown) => return None,
        (Recreated, _) => (
            "One writer prunes what it does not know, or the object's owner is gone or in another \
             namespace, so that the garbage collector deletes it.",
            "Check its ownerReferences, and take it out of the pruning writer's selector.",
        ),
        (NewNames, _) => (
            "The writer does not find the object that it made last time, or puts something random \
             in the name.",
            "Derive the name from the owner or the content, and look for it before creating it.",
        ),
        (OwnVersion, _) => (
            "The writer reads its own output: each write raises the version, which starts the next.",
            "Have the writer skip its own source, or store a hash of the content instead.",
        ),
        (Reordered, _) => (
            "The value is built from a map or a set, whose order changes from run to run or from \
             writer to writer.",
            "Sort the items before writing them, or compare them without regard to order.",
        ),
        (WhiteSpace, _) => (
            "One side trims or formats the value, or ends it with a newline as YAML's `|` does.",
            "Give both sides the same bytes, or trim the values before comparing them.",
        ),
        (Grows, _) => (
            "The writer reads its own output, and appends to it without looking for what it \
             added before.",
            "Build the value from its sources each time, or find the item by its name and replace it.",
        ),
        (NewEveryTime | Hidden, _) => (
            "Something is generated on each run, such as a password, a salt or a certificate, so \
             the stored value never looks right to its writer.",
            "Keep the stored value while it is valid, and compare what it is made from instead.",
        ),
        (Counts, _) => (
            "A writer counts its runs in the object, or copies a version that its own write raises.",
            "Keep the count in a metric, or raise it only when something else has changed.",
        ),
        (OnlyATime, _) => (
            "A writer stamps the time of each run into the object, and that write starts the next \
             run.",
            "Drop the stamp, or set it only when something else has changed.",
        ),
        (Bookkeeping, _) => (
            "Writers take the same fields from each other, or one keeps changing its manager's name.",
            "Give each field one owner, with a fixed name.",
        ),
        (Unchanged, _) => (
            "The writer updates without comparing, or compares with what it sent and not with what \
             the API server stores.",
            "Compare the fields that the writer owns with the stored ones, and skip the update.",
        ),
        (InTurns, _) => (
            "Each controller works its own object out from the other's, and they never agree. Or \
             both run on one timer.",
            "Find the condition that each takes from the other, and have one of them own it.",
        ),
        (Late, _) => (
            "It is still settling, or is written on a slow timer.",
            "Allow more time with --settle. If it still fails, the further writes will show why.",
        ),
    })
}

impl Loop {
    /// The name of its difference, given the `usual` one of its writes.
    pub(crate) fn difference_by(&self, usual: Option<Difference>) -> Option<String> {
        let has_new_values = self.sides.iter().any(|side| side.wrote == Wrote::New);
        match usual? {
            Difference::FixedValues if has_new_values => Some(Difference::NewEveryTime.to_string()),
            usual => Some(usual.to_string()),
        }
    }

    /// `None` where the source does not show what differs.
    pub fn advice(&self) -> Option<Advice> {
        Some(Advice::of(self.what_differs()?, self.who_writes()))
    }

    pub fn what_differs(&self) -> Option<Difference> {
        match self.shape {
            Shape::Recreate => Some(Difference::Recreated),
            Shape::NoOp => Some(Difference::Unchanged),
            _ => Difference::named(self.difference.as_deref().or(self.detail.as_deref())),
        }
    }

    pub(crate) fn has_detail(&self, difference: Difference) -> bool {
        Difference::named(self.detail.as_deref()) == Some(difference)
    }

    pub(crate) fn upgrades_helm_releases(&self) -> bool {
        self.has_detail(Difference::NewNames)
            && self.sample_objects.iter().all(|sample| sample.object().helm_release().is_some())
    }

    pub fn who_writes(&self) -> Writers {
        let pairs = || self.sides.array_windows();
        match self.shape {
            _ if self.rivalry().is_some() => Writers::ForSeveralSources,
            _ if self.webhook.is_some() => Writers::AgainstAWebhook,
            _ if self.defaulted_fields.is_some() => Writers::AgainstDefaults,
            _ if self.upgrades_helm_releases() => Writers::Helm,
            Shape::Fight if self.only_manager().is_some() => Writers::Unknown,
            Shape::SelfFight if self.has_two_steps() => Writers::TwoSteps,
            Shape::SelfFight => Writers::OneInTurn,
            Shape::Fight if pairs().any(|[a, b]| are_two_installs(a, b)) => Writers::TwoInstalls,
            Shape::Fight
                if self.sides.len() > 1 && pairs().all(|[a, b]| a.account() == b.account()) =>
            {
                Writers::TwoPods
            }
            Shape::Fight => Writers::Several,
            _ if self.sides.len() > 1 => Writers::Several,
            _ => Writers::Unknown,
        }
    }

    /// No two resources share a status, so there it is always the steps of one reconcile.
    fn has_two_steps(&self) -> bool {
        let reactions = self.sides.iter().filter_map(|side| side.reaction_ms);
        let is_step_then_rest = |(quickest, slowest): (u64, u64)| {
            quickest < NEXT_STEP_MS && slowest > quickest * STEPS_TO_A_REST
        };
        self.parsed_fields().any(Path::is_status)
            || reactions.clone().min().zip(reactions.max()).is_some_and(is_step_then_rest)
    }
}

fn are_two_installs(one: &Side, other: &Side) -> bool {
    let accounts = service_account(&one.user).zip(service_account(&other.user));
    let Some(((namespace, name), (other_namespace, other_name))) = accounts else { return false };
    let is_shared = |own: Option<&str>, others: Option<&str>| {
        own == others && own.is_some_and(|own| !GENERIC_NAMES.iter().any(|it| own.starts_with(it)))
    };
    namespace != other_namespace
        && (is_shared(Some(name), Some(other_name))
            || is_shared(one.manager.as_deref(), other.manager.as_deref()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        change::script::Player,
        guard::Guard,
        policy::{Mode, Policy},
    };

    /// The loop that so many rounds make. `#` in a round is its number, and `%` the one before.
    fn found(rounds: u32, round: &str) -> Loop {
        let guard = Guard::new(Policy::default(), Mode::Audit);
        let mut player = Player::default();
        for n in 11..11 + rounds {
            let round =
                round.replace('#', &format!("{n:03}")).replace('%', &format!("{:03}", n - 1));
            player.play(&round, |write| guard.observe(write));
        }
        let [found] = guard.loops(player.now).loops.try_into().unwrap();
        found
    }

    #[test]
    fn each_kind_of_difference_is_named_and_has_advice() {
        for (rounds, round, expected) in [
            (20, "a:x>y b:y>x", "fixed-values"),
            (20, "a:>k# b:k#>", "added-and-removed"),
            (20, "a:finalizers=x>x+y b:finalizers=x+y>x", "added-and-removed"),
            (20, "a:_>ca b:ca>_", "filled-and-emptied"),
            (20, "a:p+q>q+p b:q+p>p+q", "reordered"),
            (20, "a:p>p+ b:p+>p", "white-space"),
            (800, "100ms a:9%>9#", "counts"),
            (20, "a:x>k# b:k#>x", "new-every-time"),
            (20, "a:1798216000>1798216# b:1798216#>1798216000", "only-a-time"),
            (800, "100ms a:1798216%>1798216#", "only-a-time"),
            (800, "100ms a:1798216%>1798216#,j=k%>k#", "new-every-time"),
        ] {
            let found = found(rounds, round);
            assert_eq!(found.difference.as_deref(), Some(expected), "{round}");
            assert_eq!(found.detail.is_some(), expected == "reordered", "{round}");
            assert!(found.advice().is_some(), "{round}");
        }
    }

    #[test]
    fn the_cause_depends_on_who_writes() {
        for (round, expected) in [
            ("a:x>y b:y>x", Writers::Several),
            ("a/p:x>y a/q:y>x", Writers::TwoPods),
            ("a:x>y a:y>z a:z>x", Writers::OneInTurn),
            ("5s a:x>y 20ms a:y>x", Writers::TwoSteps),
            ("blue.a:>y green.a:y>", Writers::TwoInstalls),
            ("blue.default:>y green.default:y>", Writers::Several),
        ] {
            assert_eq!(found(20, round).who_writes(), expected, "{round}");
        }
    }

    #[test]
    fn a_client_librarys_name_does_not_make_two_installs() {
        for (manager, expected) in [("traefik", true), ("unknown", false), ("kubectl-patch", false)]
        {
            let [one, other] = ["shop:sync", "certs:injector"].map(|account| Side {
                user: format!("system:serviceaccount:{account}"),
                manager: Some(manager.into()),
                ..Side::default()
            });
            assert_eq!(are_two_installs(&one, &other), expected, "{manager}");
        }
    }

    #[test]
    fn sides_are_named_by_their_origins_only_where_those_differ() {
        let name = "annotations.cert-manager.io/certificate-name";
        let app = "labels.argocd.argoproj.io/instance=web>web";
        let rivals =
            found(30, &format!("a:>k#,{name}=plain>java,{app} a:k#>,{name}=java>plain,{app}"));
        assert!(rivals.headline().ends_with(": Certificate java against Certificate plain"));
        assert_eq!(rivals.origins.unwrap()[0].to_string(), "Argo CD Application web");

        // Each side's latest write is to another object, which has another Certificate.
        let on = |object: &str, turns: [&str; 2]| {
            format!(
                "@{object} {}",
                turns.map(|turn| format!("{turn},{name}={object}>{object} ")).concat()
            )
        };
        let wide = found(20, &(on("one", ["a:x>y", "b:y>x"]) + &on("two", ["b:y>x", "a:x>y"])));
        assert_eq!((wide.object_count, wide.rivalry()), (2, None));
        assert_eq!([&wide.origins.unwrap()[0].name, &wide.origins_of.unwrap().name], ["one"; 2]);
    }

    #[test]
    fn keys_that_no_history_has_room_for_are_listed_beside_the_fields() {
        let found = found(20, "a:x>y,l=x>y,m=x>y,n=x>y,once#=>x b:y>x,l=y>x,m=y>x,n=y>x");
        let mut all = [found.fields, found.other_fields.unwrap()].concat();
        all.sort();
        assert_eq!(all, ["data.k", "data.l", "data.m", "data.n"]);
    }
}
