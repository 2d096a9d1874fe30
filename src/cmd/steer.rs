//! `allow`, `keep`, `pause` and `resume`. Each writes a WriteLoop's `spec`, and then waits until
//! the leader says that it applies the decision.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    core::DeserializeGuard,
};
use loopguard_core::{
    finding::{Keeper, Loop},
    policy::{NamedBy, Scope},
    text::listed,
    time::SECOND,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    flags::{lifetime, namespace},
    status::why_no_leader_reports,
};
use crate::{
    clock,
    cluster::{Cluster, failed, unreadable},
    k8s::who_am_i,
    store::{
        PAUSED, Spec, WriteLoop,
        resource::{Decision, DecisionKind, Terms},
    },
    view::output::{Format, print, say},
};

const MAX_REASON: usize = 500;

/// Long enough for a standby to take over from a leader that has died.
const LONGEST_CONFIRMATION: Duration = SECOND.saturating_mul(20);

#[derive(Debug, clap::Args)]
pub struct Conditions {
    /// End it after this long, such as 30m or 7d [default: never]
    #[arg(long = "for", id = "for", value_name = "DURATION", value_parser = lifetime)]
    lifetime: Option<Duration>,
    /// Why, for whoever runs `status` or `report`
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

fn reason(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        1..=MAX_REASON => Ok(text.trim().into()),
        _ => Err(format!("give a reason of 1 to {MAX_REASON} characters")),
    }
}

impl Conditions {
    async fn terms(&self, cluster: &Cluster) -> Terms {
        let (by, _) = who_am_i(&cluster.client).await;
        let now = clock::now();
        Terms {
            by,
            at: Some(now),
            until: self.lifetime.map(|span| now + span),
            reason: self.reason.clone(),
        }
    }
}

/// What `allow` and `keep` have in common.
#[derive(Debug, clap::Args)]
pub struct DecisionArgs {
    /// The loop's name, or the start of it
    #[arg(value_name = "LOOP")]
    name: String,
    /// Decide only for the loop's objects in this namespace
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Take the decision back
    #[arg(long, conflicts_with_all = ["for", "reason"])]
    undo: bool,
    /// Change nothing, and print the same decision as a rule for your policy
    #[arg(long, conflicts_with_all = ["for", "reason", "undo"])]
    print_rule: bool,
    #[command(flatten)]
    conditions: Conditions,
}

impl DecisionArgs {
    /// `None` if the WriteLoop does not say where its loop is. The leader then uses what it has seen.
    fn scope(&self, write_loop: &WriteLoop) -> Result<Option<Scope>> {
        let name = write_loop.name_any();
        let whole = write_loop.finding(clock::now()).map(|found| found.scope());
        let Some(namespace) = &self.namespace else { return Ok(whole) };
        let part = whole.and_then(|whole| whole.within(namespace));
        part.map(Some).with_context(|| format!("{name} is not known to be in {namespace}"))
    }

    /// Whether `decision` is about nothing but what this request is about.
    fn covers(&self, decision: &Decision) -> bool {
        let Some(namespace) = &self.namespace else { return true };
        decision.scope.as_ref().is_some_and(|scope| {
            scope.objects.iter().all(|objects| objects.namespaces == [namespace.clone()])
        })
    }

    /// Stores a decision, or prints it as a rule. `outcome` says what it does.
    async fn decide(
        &self,
        cluster: &Cluster,
        write_loop: WriteLoop,
        keeper: Option<&String>,
        outcome: &str,
    ) -> Result<()> {
        let scope = self.scope(&write_loop)?;
        if self.print_rule {
            let (found, scope) = write_loop.summary().zip(scope.as_ref()).with_context(|| {
                format!(
                    "the status of {} does not say which writes it is about",
                    write_loop.name_any()
                )
            })?;
            return found
                .decision_as_rules(scope, keeper.map(String::as_str))
                .lines()
                .try_for_each(say);
        }
        let kind = if keeper.is_some() { DecisionKind::Keep } else { DecisionKind::Allow };
        let terms = self.conditions.terms(cluster).await;
        let decision = Decision { scope, ..Decision::new(kind, keeper.cloned(), terms) };
        // A keeper stays below a later `allow`, and applies again when that ends.
        let is_replaced = |old: &Decision| {
            self.covers(old) && (kind == DecisionKind::Keep || old.kind == DecisionKind::Allow)
        };
        store(cluster, write_loop, Some(&decision), is_replaced).await?;

        let until = decision.terms.until;
        let ending = until.map(|until| format!(" That ends by itself at {until}."));
        let text = Format::Text.render(&(), |page| {
            page.line(&format!("{outcome}{}", ending.unwrap_or_default()));
            page.facts(decision.scope.iter().flat_map(Scope::describe));
        })?;
        Ok(print(&text)?)
    }

    /// Removes the decisions of one kind.
    async fn undo(
        &self,
        cluster: &Cluster,
        write_loop: WriteLoop,
        kind: DecisionKind,
    ) -> Result<()> {
        let is_undone = |old: &Decision| old.kind == kind && self.covers(old);
        if let Some(namespace) = &self.namespace
            && !write_loop.decisions(clock::now()).any(|old| is_undone(&old))
        {
            bail!("{} has no such decision for {namespace} alone", write_loop.name_any());
        }
        store(cluster, write_loop, None, is_undone).await
    }
}

pub async fn allow(cluster: &Cluster, request: &DecisionArgs) -> Result<()> {
    let write_loop = cluster.write_loop(&request.name).await?;
    let name = write_loop.name_any();
    if request.undo {
        request.undo(cluster, write_loop, DecisionKind::Allow).await?;
        return say(&format!("{name} is guarded again."));
    }
    let outcome = format!("{name} is allowed: its writes are neither refused nor annotated.");
    request.decide(cluster, write_loop, None, &outcome).await
}

#[derive(Debug, clap::Args)]
pub struct Keep {
    #[command(flatten)]
    request: DecisionArgs,
    /// A user name, NAMESPACE:ACCOUNT, a pod, or in a self-fight the value A or B
    #[arg(required_unless_present = "undo", conflicts_with = "undo")]
    writer: Option<String>,
}

impl Keep {
    pub async fn run(&self, cluster: &Cluster) -> Result<()> {
        let write_loop = cluster.write_loop(&self.request.name).await?;
        let name = write_loop.name_any();
        let Some(writer) = &self.writer else {
            self.request.undo(cluster, write_loop, DecisionKind::Keep).await?;
            return say(&format!("The keeper that was named for {name} no longer wins."));
        };
        let glob = write_loop.keeper_by(writer);
        let found = write_loop.summary();
        let keeper = found
            .and_then(|found| Keeper::named(&glob, NamedBy::Operator, found.shape, &found.sides));
        let outcome = match (found.filter(|_| write_loop.fault().is_none()), keeper) {
            (Some(found), _) if !found.has_sides() => {
                bail!("{name} is not a fight, so it has no keeper")
            }
            (_, Some(keeper)) => format!("{} is now the keeper of {name}.", keeper.party),
            (Some(found), None) => {
                let sides = listed(found.choices().iter().map(|choice| choice.party.to_string()));
                bail!("`{writer}` is not a writer in {name}, whose writers are {sides}");
            }
            (None, None) => format!(
                "`{writer}` is now the keeper of {name}, if it is one of its sides. \
                 The WriteLoop's status does not show them all, so check the spelling."
            ),
        };
        self.request.decide(cluster, write_loop, Some(writer), &outcome).await
    }
}

/// Puts `new` at the front of a WriteLoop's decisions, removes those that `is_replaced`, and waits
/// for the leader. The WriteLoop's other decisions are written back with their scopes.
async fn store(
    cluster: &Cluster,
    mut write_loop: WriteLoop,
    new: Option<&Decision>,
    is_replaced: impl Fn(&Decision) -> bool,
) -> Result<()> {
    let name = write_loop.name_any();
    loop {
        let kept = write_loop.decisions(clock::now()).filter(|old| !is_replaced(old));
        let kept = kept.filter(|_| !write_loop.has_unreadable_spec());
        let all = new.cloned().into_iter().chain(kept);
        let decisions: Vec<_> = all.map(|decision| Decision { name: None, ..decision }).collect();
        let old_terms = [DecisionKind::Pause, DecisionKind::Allow, DecisionKind::Keep]
            .map(|kind| (kind.annotation(), ()));
        let patch = Patch::Merge(json!({
            "metadata": {
                "resourceVersion": write_loop.resource_version(),
                "annotations": serde_json::Value::from_iter(old_terms),
            },
            "spec": {"allow": null, "keeper": null, "decisions": decisions},
        }));
        // A dry run shows whether the CRD would drop the decisions, and the WriteLoop's old ones
        // with them.
        let api = cluster.api::<DeserializeGuard<WriteLoop>>();
        let dry_run = PatchParams::default().dry_run();
        let stored = match api.patch(&name, &dry_run, &patch).await.map(WriteLoop::from) {
            Ok(tried) if tried.spec.decisions.len() < decisions.len() => bail!(
                "the cluster's WriteLoop CRD is from an older release, so nothing was changed: \
                 upgrade the guard, or use the loopguard command of its release"
            ),
            Ok(_) => api.patch(&name, &PatchParams::default(), &patch).await,
            Err(error) => Err(error),
        };
        match stored {
            Ok(stored) => return confirm(cluster, &stored.into()).await,
            Err(kube::Error::Api(status)) if status.is_conflict() => {
                write_loop = get(cluster, &name).await?
            }
            Err(error) => return Err(failed(&error)),
        }
    }
}

async fn get(cluster: &Cluster, name: &str) -> Result<WriteLoop> {
    let stored = cluster.api::<DeserializeGuard<WriteLoop>>().get(name).await;
    stored.map(WriteLoop::from).map_err(|error| failed(&error))
}

/// Waits until the leader says that it applies the `spec` of `stored`, or a later one.
async fn confirm(cluster: &Cluster, stored: &WriteLoop) -> Result<()> {
    let deadline = Instant::now() + LONGEST_CONFIRMATION;
    loop {
        let write_loop = match get(cluster, &stored.name_any()).await {
            // The leader deletes a pause that has run out, perhaps before it has confirmed it.
            Err(_) if stored.name_any() == PAUSED && !stored.pauses(clock::now()) => return Ok(()),
            result => result?,
        };
        let observed = write_loop.status.as_ref().and_then(|status| status.observed_generation);
        if observed >= stored.metadata.generation {
            return Ok(());
        }
        if Instant::now() >= deadline {
            let namespaces = write_loop.summary().map(Loop::known_namespaces).unwrap_or_default();
            let cause = match unreadable(&write_loop) {
                Some(fault) => fault,
                None => why_no_leader_reports(cluster, namespaces.first().copied()).await,
            };
            bail!(
                "the decision is stored, but no leader has confirmed that it applies it. {cause}"
            );
        }
        sleep(SECOND / 5).await;
    }
}

/// A second pause takes the place of the first.
pub async fn pause(cluster: &Cluster, conditions: &Conditions) -> Result<()> {
    let pause = Decision::new(DecisionKind::Pause, None, conditions.terms(cluster).await);
    let Terms { at, until, reason, .. } = &pause.terms;
    let write_loop =
        WriteLoop::new(PAUSED, Spec { decisions: vec![pause.clone()], ..Spec::default() });
    match cluster.api().create(&PostParams::default(), &write_loop).await {
        Ok(stored) => confirm(cluster, &stored).await?,
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            let write_loop = get(cluster, PAUSED).await?;
            let old = write_loop.decisions(at.unwrap_or_default()).next();
            let is_endless = old.is_some_and(|old| old.terms.until.is_none());
            if is_endless && until.is_none() && reason.is_none() {
                confirm(cluster, &write_loop).await?;
                return say("Already paused.");
            }
            store(cluster, write_loop, Some(&pause), |_| true).await?;
        }
        Err(error) => return Err(failed(&error)),
    }
    let until = until.map_or("`loopguard resume`".into(), |until| until.to_string());
    say(&format!("Paused until {until}."))?;
    say("The guard only reports. Any blocks stay in force.")
}

pub async fn resume(cluster: &Cluster) -> Result<()> {
    if cluster.write_loops().await?.1.is_none() {
        return say("Not paused.");
    }
    let deleted = cluster.api::<WriteLoop>().delete_opt(PAUSED, &DeleteParams::default()).await;
    deleted.map_err(|error| failed(&error))?;
    say("Resumed.")
}
