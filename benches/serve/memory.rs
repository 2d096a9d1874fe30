//! Resident memory.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::Review;

use crate::{
    load::{Until, distinct, drive, largest, of_lines, of_size},
    subject::Subject,
};

async fn report(what: &str, subject: &Subject) {
    tokio::time::sleep(Duration::from_secs(2)).await;
    println!("| {what} | {:.1} MiB |", subject.process.resident_kib() as f64 / 1024.0);
}

/// Rounds over `objects` objects. Each stays with one connection, so its writes keep their order.
async fn rounds(subject: &Subject, objects: u64, rounds: u64, review: impl Fn(u64, u64) -> Value) {
    let stride = objects.next_multiple_of(8);
    drive(subject, 8, Until::Count(stride * rounds), |n, body| {
        *body = review((n % stride).min(objects - 1), n / stride).to_string().into()
    })
    .await;
}

pub async fn all() {
    println!("\n| After | Resident |\n|---|---|");
    let subject = Subject::loopguard().await;
    report("Starting", &subject).await;
    rounds(&subject, 18_299, 8, |object, round| Review::turn(object, round).json()).await;
    report("A fight over 18,299 objects", &subject).await;

    // Too few undos in a row to be rejected, which would keep a history from growing.
    let subject = Subject::loopguard().await;
    rounds(&subject, 110_000, 12, |object, round| {
        let data = |round: u64| {
            (0..8)
                .map(|key| (format!("key-{key}"), json!(format!("v{}", round % 2))))
                .collect::<Value>()
        };
        let mut review = Review {
            account: format!("writer-{}", round % 6),
            object,
            version: round,
            old: data(round),
            new: data(round + 1),
        }
        .json();
        review["request"]["name"] = format!("{object:0253}").into();
        review
    })
    .await;
    report("Filling the table: the longest names, 8 keys and 6 writers each", &subject).await;

    let subject = Subject::loopguard().await;
    for (from, to) in [(0, 250_000), (250_000, 1_000_000)] {
        drive(&subject, 8, Until::Count((to - from) * 3), |n, body| {
            let object = from + n / 24 * 8 + n % 8;
            let step = n / 8 % 3;
            let mut review = Review::turn(object, step).json();
            review["request"]["operation"] = ["CREATE", "UPDATE", "DELETE"][step as usize].into();
            review["request"]["userInfo"]["extra"] =
                json!({"authentication.kubernetes.io/pod-name": [format!("pod-{object}")]});
            *body = review.to_string().into();
        })
        .await;
        report(&format!("{to} objects created, updated and deleted, each by a new pod"), &subject)
            .await;
    }

    for (label, review) in [
        ("16 bytes", of_size(16)),
        ("1 MB", of_size(1_000_000)),
        ("1 MB of YAML", of_lines(1_000_000)),
    ] {
        let subject = Subject::loopguard().await;
        drive(&subject, 8, Until::Count(500), distinct(&review)).await;
        report(&format!("500 ConfigMaps of {label}"), &subject).await;
    }

    let subject = Subject::loopguard().await;
    let large = largest();
    let run = drive(&subject, 64, Until::Count(256), |_, body| body.clone_from(&large)).await;
    let peak = subject.process.peak_kib() as f64 / 1024.0;
    println!(
        "| 64 reviews of 12.5 MB at once, at the peak ({} of 256 shed) | {peak:.1} MiB |",
        run.shed
    );
}
