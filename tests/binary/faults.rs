//! Whatever goes wrong, it goes on serving and rejects no write because of it.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
};

use futures::future::join_all;
use serde_json::json;
use testbed::{Scratch, assert_has, free_port, until};

use super::*;

#[tokio::test]
async fn bad_reviews_get_an_http_error_that_names_the_cause() {
    let guard = Guard::enforcing().await;
    let good = Review::turn(1, 1).body();
    for (body, status, cause) in [
        (Vec::new(), 400, "cut short"),
        (good[..good.len() / 2].into(), 400, "cut short"),
        (b"<html>".into(), 400, "not valid JSON"),
        (b"{}".into(), 400, "has no request"),
        (b"[".repeat(100_000), 400, "limit of 128 levels"),
        (vec![b' '; (32 << 20) + 1], 413, "limit of 32 MiB"),
    ] {
        for hook in ["/validate", "/mutate"] {
            let answer = guard.newcomer().post(hook, body.clone()).await.unwrap();
            assert!(answer.0 == status && answer.1.contains(cause), "{answer:?}");
        }
    }
    assert!(refuses_a_fight(&guard.hooks, 1).await);
}

#[tokio::test]
async fn overload_is_answered_or_shed_and_counted() {
    let guard = Guard::enforcing().await;
    let large = Review {
        old: json!({"k": "a".repeat(6_000_000)}),
        new: json!({"k": "b".repeat(6_000_000)}),
        ..Review::turn(1, 1)
    }
    .body();
    let flood =
        join_all((0..32).map(async |_| guard.newcomer().post("/validate", large.clone()).await));
    let others = async {
        for version in 0..20 {
            assert!(guard.replica.admin.is_ok("/livez").await);
            assert!(is_allowed(&guard.hooks, &Review::turn(2 + version, 1)).await);
        }
    };
    let (answers, ()) = tokio::join!(flood, others);
    let judged: Vec<_> = answers.iter().flatten().filter(|(status, _)| *status == 200).collect();
    assert!(judged.iter().all(|(_, body)| body.contains(r#""allowed":true"#)));
    let count =
        async |outcome| guard.replica.metric("loopguard_reviews_total", &[outcome]).await as usize;
    assert!(count("shed").await > 0);
    assert_eq!(judged.len() + count("shed").await + count("timeout").await, 32);
}

#[tokio::test]
async fn stalled_handshakes_and_slow_bodies_time_out_and_keep_nobody_out() {
    let guard = Guard::enforcing().await;
    let address = guard.replica.url.trim_start_matches("https://");
    let mut stalled: Vec<_> = (0..300).map(|_| TcpStream::connect(address).unwrap()).collect();
    stalled.iter_mut().for_each(|stream| stream.write_all(&[0x16, 3, 1]).unwrap());
    let mut slow = Command::new("openssl");
    slow.args(["s_client", "-quiet", "-connect", address])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut slow = slow.spawn().unwrap();
    slow.stdin
        .as_mut()
        .unwrap()
        .write_all(b"POST /validate HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n{")
        .unwrap();

    assert!(refuses_a_fight(&guard.newcomer(), 1).await);
    until("the timeouts", async || {
        guard.replica.metric("loopguard_dropped_connections_total", &["expired"]).await >= 300.0
    })
    .await;
    assert_eq!(stalled[0].read(&mut [0]).unwrap_or(0), 0);
    let said = String::from_utf8(slow.wait_with_output().unwrap().stdout).unwrap();
    assert_has(&said, &["408", "limit of 5 s"]);
}

/// `serve` under a shell, with its log on a pipe that the test holds.
struct Piped {
    child: Child,
    port: u16,
    admin: Http,
    authority: Authority,
    _scratch: Scratch,
}

impl Piped {
    async fn start(before: &str) -> Self {
        let (scratch, authority, port, admin_port) =
            (Scratch::default(), Authority::new("test"), free_port(), free_port());
        let pair = authority.issue();
        scratch.write("pair.pem", pair.cert + &pair.key);
        scratch.write("policy.yaml", IMPATIENT);
        let flags = format!(
            "--mode enforce --policy policy.yaml --tls-cert pair.pem --tls-key pair.pem \
             --listen 127.0.0.1:{port} --admin-listen 127.0.0.1:{admin_port}"
        );
        let mut shell = Command::new("sh");
        shell.current_dir(scratch.path()).args([
            "-c",
            &format!("{before}; exec \"$0\" serve {flags}"),
            BINARY,
        ]);
        let admin = Http::new(&format!("http://127.0.0.1:{admin_port}"), &authority);
        let piped = Self {
            child: shell.stderr(Stdio::piped()).spawn().unwrap(),
            port,
            admin,
            authority,
            _scratch: scratch,
        };
        until("readiness", async || piped.admin.is_ok("/readyz").await).await;
        piped
    }

    fn hooks(&self) -> Http {
        Http::new(&format!("https://127.0.0.1:{}", self.port), &self.authority)
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[tokio::test]
async fn a_blocked_and_then_closed_log_holds_up_no_review() {
    let mut piped = Piped::start(":").await;
    let hooks = piped.hooks();
    // Each loop logs half a kilobyte, and a pipe holds 64.
    for object in 0..400 {
        for version in 0..10 {
            let turn = Review::turn(object, version);
            let review = Review { account: format!("{}{object}", turn.account), ..turn };
            assert!(is_allowed(&hooks, &review).await);
        }
    }
    assert!(refuses_a_fight(&hooks, 1000).await);
    drop(piped.child.stderr.take());
    assert_eq!(hooks.post("/validate", Vec::new()).await.unwrap().0, 400);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(refuses_a_fight(&hooks, 1001).await && piped.admin.is_ok("/livez").await);
}

#[tokio::test]
async fn with_no_file_descriptors_left_it_makes_room() {
    let piped = Piped::start("ulimit -n 20").await;
    let _hogs: Vec<_> =
        (0..60).map(|_| TcpStream::connect(("127.0.0.1", piped.port)).unwrap()).collect();
    until("room for a newcomer", async || piped.hooks().get("/").await.is_some()).await;
    assert!(refuses_a_fight(&piped.hooks(), 1).await);
    until("a probe", async || piped.admin.is_ok("/livez").await).await;
}
