//! A workload that rolls after each write of a Secret.

use super::*;

impl Run {
    /// So many rounds, 20 s apart, of which samples catch each write of the Secret.
    fn rolled(rounds: u64) -> Self {
        let mut run = Self::new(Form::Metadata, "");
        for round in 0..rounds {
            run.wait(20_000);
            run.write(Some("ops:issuer"), &["issuer crt x"]);
            run.wait(10);
            let template = json!({
                "metadata": {"annotations": {"hash": format!("h{round}")}},
                "spec": {"volumes": [{"name": "tls", "secret": {"secretName": "tls"}}]},
            });
            let metadata = json!({"namespace": "shop", "name": "web", "uid": "2"});
            let object = json!({"metadata": metadata, "spec": {"template": template}});
            run.event("daemonsets.apps", Operation::Update, &object);
        }
        run
    }
}

#[test]
fn the_fourth_rollout_decides_and_the_third_is_undecided_while_more_may_come() {
    let counts = |run: &Run| (run.report().loops.len(), run.undecided().rolling);
    assert_eq!([2, 3, 4].map(|rounds| counts(&Run::rolled(rounds))), [(0, 0), (0, 1), (1, 0)]);
    let mut over = Run::rolled(3);
    over.wait(120_000);
    assert_eq!(counts(&over), (0, 0));
}

#[test]
fn samples_name_the_writer_of_a_secret_whose_data_is_not_sent() {
    let report = Run::rolled(8).report();
    let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
    let first = found.chain.as_ref().unwrap().in_words().remove(0);
    let expected = ("ops:issuer", "rewrites data in secret shop/tls");
    assert_eq!((&*first.writers, &*first.action), expected);
}

#[test]
fn a_rollout_ends_after_four_of_its_pauses() {
    let mut run = Run::rolled(6);
    for (millis, is_active) in [(70_000, true), (20_000, false)] {
        run.wait(millis);
        run.write(None, &["issuer crt x"]);
        assert_eq!(run.report().loops[0].is_active(), is_active);
    }
}
