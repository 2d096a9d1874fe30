//! The counters decide a storm, and the samples whose it is.

use super::*;

/// Each reader as `USER HEDGE LISTS-A-MINUTE IS-A-STORM`, after a watch of so many `seconds`.
/// `quarter` takes the samples of each quarter of a second, and gives the lists that the server
/// counts in it.
fn readers(
    seconds: u64,
    has_counters: bool,
    mut quarter: impl FnMut(&mut Run, u64) -> u64,
) -> Vec<String> {
    let (mut run, mut lists) = (Run::lasting(SECOND * seconds as u32, Form::Metadata, ""), 0);
    for at in 0..=seconds * 4 {
        if has_counters && (at == 0 || at % (seconds * 4 / 6) == 8 || at == seconds * 4) {
            run.count([(Series::Lists, lists), (Series::ListBytes, lists * 1000)]);
        }
        lists += quarter(&mut run, at);
        run.wait(250);
    }
    let told = |reader: &crate::analysis::load::Reader| {
        let rate = reader.lists_per_minute.round();
        format!("{} {}{rate} {}", reader.user, reader.hedge(), reader.list_storm)
    };
    run.report().readers.iter().map(|reader| told(reader)).collect()
}

#[test]
fn chance_in_the_samples_does_not_decide_a_storm() {
    let storm = |sampled: &[u64]| {
        readers(30, true, |run, at| {
            if sampled.contains(&at) {
                run.sample("lister", Verb::List, at);
            }
            4
        })
    };
    assert_eq!(storm(&[]), ["unknown about 960 true"]);
    assert_eq!(storm(&[50]), ["unknown about 960 true"]);
    assert_eq!(storm(&[50, 53, 60, 62, 75]), ["lister about 960 true"]);
    let mut rng = fastrand::Rng::with_seed(1);
    for count in (0..20).cycle().take(200) {
        let told = storm(&Vec::from_iter((0..count).map(|_| rng.u64(..120))));
        assert!(told[0].ends_with(" about 960 true"), "{told:?}");
        assert!(told[1..].iter().all(|other| other.ends_with("false")), "{told:?}");
    }
}

#[test]
fn a_storm_takes_its_rate_whatever_the_length_of_the_watch() {
    for seconds in [15, 30, 60] {
        let told = |each: u64| readers(seconds, true, |_, at| u64::from(at % each == 0));
        assert!(matches!(&told(6)[..], [one] if one.ends_with("true")), "{seconds}");
        assert_eq!(told(20), [""; 0], "{seconds}");
    }
}

#[test]
fn an_informer_that_pages_is_no_storm_and_is_not_blamed_for_one() {
    for start in (0..200).step_by(7) {
        for (has_counters, beside, storms) in [(true, 0, 0), (false, 0, 0), (true, 4, 1)] {
            let told = readers(60, has_counters, |run, at| {
                if !(start..start + 20).contains(&at) {
                    return beside;
                }
                run.sample("informer", Verb::List, at);
                beside + 3
            });
            assert_eq!(told[storms..], ["informer at least 20 false"], "{start}");
            assert!(told[..storms].iter().all(|storm| storm.starts_with("unknown")), "{told:?}");
        }
    }
}

#[test]
fn a_storm_is_told_from_a_slow_poller_with_or_without_counters() {
    let play = |run: &mut Run, at| {
        match at {
            // One slow list every ten seconds.
            _ if at % 40 < 3 => run.sample("poller", Verb::List, at / 40),
            _ if at % 40 == 5 => run.sample("rewatcher", Verb::Watch, at),
            _ if at % 2 == 0 => run.sample("storm", Verb::List, at),
            _ => {}
        }
        5
    };
    assert_eq!(readers(60, true, play), ["storm about 1193 true", "poller at least 7 false"]);
    assert_eq!(readers(60, false, play), ["storm at least 111 true", "poller at least 7 false"]);
}
