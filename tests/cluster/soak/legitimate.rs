//! Writers whose honest work looks like a fight, and who must never be rejected.

use testbed::Wakes::{After, Every};

use crate::stage::*;

type Writer = (Wakes, Edit);

/// The writers of each object, by its name.
fn protocols() -> Vec<(&'static str, Vec<Writer>)> {
    let start = Edit::set("data.s", "starting").when("data.s", &["", "completed"]);
    let step = Edit::cycle("data.s", &["starting", "orchestrating", "completed"])
        .when("data.s", &["starting", "orchestrating"]);
    let lock =
        |name| Edit::set("annotations.leader", name).and(Edit::stamp("annotations.renewTime"));
    let rotate = Edit::renew("data.token").and(Edit::strip("labels.team"));
    let mutex = Edit::field("data.lock", |held, _| held.is_none().then(|| "worker".into()));
    let request = |delay| {
        vec![
            (Every(5000), Edit::stamp("data.request")),
            (After(delay), Edit::strip("data.request")),
        ]
    };
    let push = Edit::field("data.queue", |jobs, now| {
        Some(format!("{}x{} ", jobs.unwrap_or(""), now.random))
    });
    vec![
        ("job", vec![(Every(500), start), (After(50), step)]),
        ("lock", vec![(Every(500), lock("a")), (Every(700), lock("b"))]),
        ("counter", vec![(Every(500), Edit::count("data.n")), (Every(700), Edit::count("data.n"))]),
        (
            "own-keys",
            vec![(Every(500), Edit::renew("data.a")), (Every(700), Edit::renew("data.b"))],
        ),
        ("token", vec![(Every(3000), rotate), (After(10), Edit::set("labels.team", "a"))]),
        ("mutex", vec![(Every(167), mutex)]),
        ("quick-request", request(20)),
        ("slow-request", request(3500)),
        ("queue", vec![(Every(2000), push), (After(300), Edit::set("data.queue", "[]"))]),
        ("members", vec![(Every(10_000), Edit::renew("data.members")); 5]),
        (
            "finalizers",
            vec![(Every(9000), own_finalizer("a")), (Every(11_000), own_finalizer("b"))],
        ),
    ]
}

/// Adds its finalizer, or removes it if it is there.
fn own_finalizer(owner: &'static str) -> Edit {
    Edit::new(move |object, _| {
        let (own, all) = (
            format!("{owner}.example.com/hold"),
            object.metadata.finalizers.get_or_insert_default(),
        );
        match all.iter().position(|name| *name == own) {
            Some(at) => drop(all.remove(at)),
            None => all.push(own),
        }
    })
}

pub struct Legitimate {
    writers: Vec<(&'static str, Controller)>,
    tenant: Syncer,
    /// The other side of the tenant's sync, which is the keeper.
    _injector: Controller,
}

impl Legitimate {
    pub async fn start(stage: &Stage) -> Self {
        let mut writers = Vec::new();
        for (object, protocol) in protocols() {
            stage.a.create("shop", object, &Edit::nothing()).await;
            for (index, (wakes, edit)) in protocol.into_iter().enumerate() {
                let account = stage.cluster.account("shop", &format!("{object}-{index}")).await;
                writers.push((object, account.control("shop", object, wakes, edit)));
            }
        }

        // The accounts and the key of the held fight, on an object where they undo each other
        // rarely.
        stage.a.create("shop", "calm", &Edit::nothing()).await;
        for (account, wakes, value) in [(&stage.a, Every(15_000), "a"), (&stage.b, After(10), "b")]
        {
            writers
                .push(("calm", account.control("shop", "calm", wakes, Edit::set("data.k", value))));
        }

        // No built-in rule knows this account. Only the field manager that it names spares it.
        let tenant = stage.cluster.account("shop", "argocd-controller").await;
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "synced"},
            "data": {"bundle": ""},
        });
        let injector = stage.cluster.account("shop", "injector").await;
        Self {
            writers,
            tenant: tenant.sync("/api/v1/namespaces/shop/configmaps", manifest),
            _injector: injector.control(
                "shop",
                "synced",
                After(10),
                Edit::set("data.bundle", "roots"),
            ),
        }
    }

    /// Checks that each writer has been at work and has had no write fail, and says how much.
    pub fn assert_left_alone(&self) {
        let answers = self.tenant.answers();
        assert!(answers.applied > 300 && answers.refusals.is_empty(), "{:?}", answers.refusals);
        let mut stored = answers.applied;
        for (object, writer) in &self.writers {
            let counts = writer.counts();
            assert!(
                counts.stored > 20 && counts.refused == 0 && counts.error.is_none(),
                "{object}: {counts:?}"
            );
            stored += counts.stored;
        }
        eprintln!(
            "{} legitimate writers made {stored} writes, and none was refused",
            self.writers.len() + 1
        );
    }
}

/// Two accounts fight over a new object for five seconds, and then the old owner gives up.
pub async fn takeover(stage: &Stage, object: &str) {
    let mut sides = Vec::new();
    stage.a.create("shop", object, &Edit::nothing()).await;
    for owner in ["old", "new"] {
        let account = stage.cluster.account("shop", &format!("{owner}-owner")).await;
        sides.push(account.control("shop", object, After(20), Edit::set("data.owner", owner)));
    }
    pause(5).await;
    let counts: Vec<_> = sides.iter().map(Controller::counts).collect();
    assert!(counts.iter().all(|side| side.stored > 6 && side.refused == 0), "{object}: {counts:?}");
}
