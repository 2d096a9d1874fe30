//! The commands that stop a fight, ready to paste.
//!
//! loopguard cannot know which value is right. Unless a person has named a keeper, it offers a
//! block for every side of a fight, or for none.

use std::collections::{BTreeMap, BTreeSet};

use loopguard_core::{
    change::{Content, Path, Section, service_account},
    finding::{Choice, Fix, Loop, MAX_FIELDS, Sample, Wrote, model::MAX_OTHER_FIELDS},
    text::{account, shell},
};
use serde::{Deserialize, Serialize};

use super::{
    installed::InstalledBlock,
    model::{BlockedWriter, Field, KINDS},
    writer_arg,
};

/// How long a printed block lasts: long enough to get a fix reviewed and rolled out.
const LIFETIME: &str = "24h";

/// Copies of one object are named one by one up to this many, and beyond it with `-A`.
const MAX_NAMED_COPIES: u64 = 100;

/// The objects of a fight, as the arguments of `block`.
struct ObjectArgs {
    args: Vec<String>,
    /// Words for the title, if the arguments name more or fewer than the fight's own objects.
    difference: String,
}

/// One way to end a fight.
struct BlockOffer {
    /// What it leaves in place, with the evidence about that.
    outcome: String,
    writers: BTreeSet<BlockedWriter>,
    /// It must also reject a writer whose account is unknown.
    lacks_an_account: bool,
    leaves_it_empty: bool,
}

impl ClusterContext {
    /// The blocks that would stop `found`, each with the blunter way beside it.
    pub fn offers(&self, found: &Loop) -> Vec<Fix> {
        let mut fixes = self.quickest_offers(found);
        if !fixes.is_empty() {
            let keeper = found.keeper.as_ref().map(|keeper| keeper.party.user.as_str());
            let rivals = found.users().into_iter().filter(|user| keeper != Some(user));
            fixes.extend(rivals.filter_map(|user| self.scale_down(user)).flatten());
        }
        fixes
    }

    /// Only the blocks, or else the command that finds out what a block needs.
    pub fn quickest_offers(&self, found: &Loop) -> Vec<Fix> {
        if !is_a_fight(found) {
            return Vec::new();
        }
        let Some(objects) = ObjectArgs::of(found) else { return Vec::new() };
        // Where a Secret's keys cannot be seen, `data` stands for some of them.
        if found.fields.is_empty() || found.fields.iter().any(|field| field == "data") {
            let title = "To stop it with `loopguard block`, first learn the field";
            return vec![Fix::new(title, self.watch_again(found, "1m"))];
        }
        if let [user] = found.users()[..]
            && !user.is_empty()
        {
            // A controller that cannot write its status stops, and goes on showing the old one.
            if found.parsed_fields().any(Path::is_status) {
                return Vec::new();
            }
            let both = account(user);
            let offer = BlockOffer {
                outcome: format!("freeze the field as it then is: both writers are {both}."),
                writers: BTreeSet::from([BlockedWriter::User(user.into())]),
                lacks_an_account: false,
                leaves_it_empty: false,
            };
            return vec![self.block(found, &objects, "Stop it now", &offer)];
        }

        let mut choices = found.choices();
        choices
            .retain(|choice| found.keeper.as_ref().is_none_or(|kept| kept.party.is(choice.side)));
        let mut offers = Vec::from_iter(choices.iter().map(|one| BlockOffer::keeping(one, found)));
        // People paste the first command that works, which should not be one that empties the
        // field.
        offers.sort_by_key(|offer| (offer.lacks_an_account, offer.leaves_it_empty));
        let Some(first) = offers.first() else { return Vec::new() };
        let is_one_sided = offers.iter().any(|offer| offer.lacks_an_account);
        if first.lacks_an_account || (is_one_sided && first.leaves_it_empty) {
            return vec![self.learn_accounts(found)];
        }
        let starts = std::iter::once("Stop it now").chain(std::iter::repeat("Or stop it"));
        starts
            .zip(&offers)
            .map(|(start, offer)| self.block(found, &objects, start, offer))
            .collect()
    }

    fn block(&self, found: &Loop, objects: &ObjectArgs, start: &str, offer: &BlockOffer) -> Fix {
        let fields = blocked_fields(found);
        let keys = if fields.contains("data") {
            " for every key"
        } else if found.fields.len() >= MAX_FIELDS {
            // It may have others, on which it would go on.
            " for the fields that are listed"
        } else {
            ""
        };
        let mut title = format!("{start}{keys}{}, and {}", objects.difference, offer.outcome);
        if found.resources().any(|resource| Content::of(resource) == Content::Json) {
            title += " A rejected write loses its other changes too.";
        }

        let mut args = vec!["loopguard block".into()];
        args.extend(objects.args.clone());
        args.extend(offer.writers.iter().map(|writer| match writer {
            BlockedWriter::User(user) if service_account(user).is_some() => {
                flag("--writer", writer_arg(user))
            }
            BlockedWriter::User(user) => flag("--user", user),
            BlockedWriter::Manager(manager) => flag("--field-manager", manager),
        }));
        if offer.lacks_an_account {
            title += " First set WRITER to the unknown account, which an audit log names.";
            args.push(r#"--writer "$WRITER""#.into());
        }
        args.extend(fields.iter().map(|field| flag("--field", field)));
        // Of several fields, each side may have some that it removes.
        if fields.len() > 1 || found.sides.iter().any(|side| side.wrote == Wrote::Absent) {
            args.push("--allow-missing-fields".into());
        }
        args.push(flag("--for", LIFETIME));
        args.push(flag("--reason", &found.name));
        Fix::new(title, self.command(&[&args, &["| kubectl apply -f -".into()]]))
    }

    fn learn_accounts(&self, found: &Loop) -> Fix {
        let mut title = String::from("No block is offered, since a writer's account is unknown.");
        for choice in found.choices() {
            title += &format!(" For {}: {}", found.party_name(&choice.party), choice.evidence());
        }
        title += " To learn the account, scan an audit log, or watch for longer";
        Fix::new(title, self.watch_again(found, "5m"))
    }

    fn scale_down(&self, user: &str) -> Option<[Fix; 2]> {
        let ScalableWorkload { kind, namespace, name, replicas } = self.workloads.get(user)?;
        let object = shell(&format!("{}/{name}", kind.to_lowercase())).into_owned();
        let scale = |count| {
            let count = format!("--replicas={count}");
            self.command(&[&["kubectl scale".into(), object.clone(), flag("-n", namespace), count]])
        };
        let title = format!("Or stop all that {kind} {name} does, which runs {}", account(user));
        Some([Fix::new(title, scale(0)), Fix::new("And later bring it back", scale(*replicas))])
    }

    fn watch_again(&self, found: &Loop, span: &str) -> String {
        let mut args = vec!["loopguard watch".into(), shell(&found.resource).into()];
        let first = found.sample_objects.first().filter(|object| !object.namespace.is_empty());
        if found.namespace_count.unwrap_or(1) == 1 {
            args.extend(first.map(|object| flag("-n", &object.namespace)));
        }
        if found.fields.iter().any(|field| field == "data") {
            args.push("--read-secrets".into());
        }
        args.push(flag("--for", span));
        self.command(&[&args])
    }
}

pub fn is_a_fight(found: &Loop) -> bool {
    found.shape.has_sides() && found.sides.len() > 1
}

impl BlockOffer {
    fn keeping(choice: &Choice<'_>, found: &Loop) -> Self {
        let kept = choice.side;
        let name = found.party_name(&choice.party);
        let unknown = if kept.user.is_empty() { " Its account is unknown." } else { "" };
        let mut offer = Self {
            outcome: format!("let {name} win. {}{unknown}", choice.evidence()),
            writers: BTreeSet::new(),
            lacks_an_account: false,
            leaves_it_empty: kept.wrote == Wrote::Absent,
        };
        // A write through `/scale` shows no manager.
        let may_be_scaled = found.fields.contains(&Field::replicas().to_string());
        for Choice { side: rival, .. } in found.choices() {
            if !rival.user.is_empty() {
                if rival.user != kept.user {
                    offer.writers.insert(BlockedWriter::User(rival.user.clone()));
                }
            } else if let Some(manager) = &rival.manager
                && rival.manager != kept.manager
                && !may_be_scaled
            {
                offer.writers.insert(BlockedWriter::Manager(manager.clone()));
            } else if !std::ptr::eq(rival, kept) {
                offer.lacks_an_account = true;
            }
        }
        offer
    }
}

/// A block lets a write through if it changes other data, so it must list every key that keeps
/// changing along with the fight's own fields.
fn blocked_fields(found: &Loop) -> BTreeSet<&str> {
    let is_a_key = |field: &&str| Path::parse(field).across_resources().section == Section::Data;
    let others = found.other_fields.as_deref().unwrap_or_default();
    let mut fields = BTreeSet::from_iter(found.fields.iter().map(String::as_str));
    fields.extend(others.iter().map(String::as_str).filter(is_a_key));
    if others.len() >= MAX_OTHER_FIELDS && fields.iter().any(is_a_key) {
        fields.retain(|field| !is_a_key(field));
        fields.extend(["data", "binaryData"]);
    }
    fields
}

impl ObjectArgs {
    fn of(found: &Loop) -> Option<Self> {
        let mut objects = found.objects();
        if found.all_objects.len() > objects.known.len() {
            objects.known = found.all_objects.iter().collect();
        }
        let first = *objects.known.first()?;
        if found.object_count > MAX_NAMED_COPIES && objects.copied().is_some() {
            return Some(Self {
                args: vec![
                    shell(&format!("{}/{}", first.resource, first.name)).into(),
                    "-A".into(),
                ],
                difference: format!(" on {} in every namespace", first.name),
            });
        }
        let has_one_resource = objects.known.iter().all(|one| one.resource == first.resource);
        let has_one_namespace = objects.known.iter().all(|one| one.namespace == first.namespace);
        let mut args = Vec::new();
        if has_one_resource && !has_one_namespace {
            args.push(shell(&first.resource).into());
        }
        for Sample { resource, namespace, name, .. } in &objects.known {
            let word = if has_one_namespace {
                format!("{resource}/{name}")
            } else if has_one_resource {
                format!("{namespace}/{name}")
            } else {
                format!("{resource}/{namespace}/{name}")
            };
            args.push(shell(&word).into());
        }
        if has_one_namespace && !first.namespace.is_empty() {
            args.push(flag("-n", &first.namespace));
        }
        let mut difference = String::new();
        if (objects.known.len() as u64) < found.object_count {
            difference =
                format!(" on {} of its {} objects", objects.known.len(), found.object_count);
        }
        Some(Self { args, difference })
    }
}

/// The columns that a command should fit in, under the indent that a terminal gives it.
const WIDTH: usize = 74;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterContext {
    /// The flags that chose the cluster. Without them, what is pasted would go to another.
    #[serde(rename = "kubectlFlags", skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    /// By user.
    #[serde(rename = "scalable", skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<String, ScalableWorkload>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<InstalledBlock>,
    /// Why the blocks could not be listed.
    #[serde(rename = "blocksUnknown", skip_serializing_if = "Option::is_none")]
    pub blocks_unknown: Option<String>,
}

/// What runs a writer, and can be scaled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScalableWorkload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub replicas: i32,
}

impl ClusterContext {
    /// A pipeline of commands for this cluster, broken into lines. Each word is quoted already.
    pub(super) fn command(&self, stages: &[&[String]]) -> String {
        let words = stages.iter().flat_map(|stage| stage.iter().chain(&self.flags));
        let mut lines: Vec<String> = Vec::new();
        for word in words {
            match lines.last_mut() {
                Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
                Some(_) => lines.push(format!("  {word}")),
                None => lines.push(word.clone()),
            }
        }
        lines.join(" \\\n")
    }

    pub fn lift(&self, block: &InstalledBlock) -> String {
        self.command(&[&["kubectl delete".into(), KINDS.into(), shell(&block.name).into()]])
    }
}

/// A flag with its value, which stays a value even if it starts with a dash.
pub fn flag(name: &str, value: &str) -> String {
    format!("{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell(value))
}
