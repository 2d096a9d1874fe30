//! Made-up logs, each at the worst for one part of `scan`.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

/// The ConfigMaps and Secrets of a large cluster.
const OBJECTS: u64 = 18_299;

/// One update. `value` is in its body, if it has one.
struct Update<'a> {
    id: u64,
    millis: u64,
    user: &'a str,
    object: u64,
    /// The version that it builds on. It stores the next.
    version: u64,
    value: Option<&'a str>,
}

impl Update<'_> {
    /// Formatted by hand, since building 5 GB through a JSON tree takes minutes.
    fn write(&self, log: &mut impl Write) {
        let Self { id, user, object, version, .. } = *self;
        let time = jiff::Timestamp::from_millisecond(1_740_823_200_000 + self.millis.cast_signed());
        let time = format!("{:.6}", time.unwrap());
        let body = self.value.map_or(String::new(), |value| {
            format!(
                r#","responseObject":{{"metadata":{{"name":"ca","uid":"u{object}","resourceVersion":"{}"}},"data":{{"ca.crt":"{value}"}}}}"#,
                version + 1
            )
        });
        writeln!(
            log,
            concat!(
                r#"{{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":"Metadata","#,
                r#""auditID":"00000000-0000-4000-8000-{id:012}","stage":"ResponseComplete","#,
                r#""requestURI":"/api/v1/namespaces/team-{object}/configmaps/ca","verb":"update","#,
                r#""user":{{"username":"system:serviceaccount:{user}:publisher","#,
                r#""groups":["system:serviceaccounts","system:authenticated"]}},"#,
                r#""sourceIPs":["127.0.0.1"],"userAgent":"publisher/v1 (linux/amd64)","#,
                r#""objectRef":{{"resource":"configmaps","namespace":"team-{object}","name":"ca","#,
                r#""apiVersion":"v1","resourceVersion":"{version}"}},"#,
                r#""responseStatus":{{"metadata":{{}},"code":200}}{body},"#,
                r#""requestReceivedTimestamp":"{time}","stageTimestamp":"{time}","#,
                r#""annotations":{{"authorization.k8s.io/decision":"allow","#,
                r#""authorization.k8s.io/reason":"RBAC: allowed by ClusterRoleBinding \"publisher\""}}}}"#,
            ),
            id = id, object = object, user = user, version = version, body = body, time = time,
        )
        .unwrap();
    }
}

/// A fight over a whole cluster, newest first so that all of it must be sorted.
pub fn wide_fight(path: &Path, updates: u64, has_bodies: bool) {
    let mut log = BufWriter::new(File::create(path).unwrap());
    let sides = ["blue", "green"].map(|user| (user, user.repeat(250)));
    for id in (0..updates).rev() {
        let (user, value) = &sides[(id / OBJECTS % 2) as usize];
        let value = has_bodies.then_some(&**value);
        let object = id % OBJECTS;
        let version = 1 + id / OBJECTS;
        Update { id, millis: id * 25, user, object, version, value }.write(&mut log);
    }
    log.flush().unwrap();
}

/// A day of one update a second with its body, shared among `loops` fights.
pub fn slow_loops(path: &Path, loops: u64) {
    let mut log = BufWriter::new(File::create(path).unwrap());
    for id in 0..86_400 {
        let object = id % loops;
        let side = ["blue", "green"][(id / loops % 2) as usize];
        let user = &format!("{side}-{object}");
        let version = 1 + id / loops;
        Update { id, millis: id * 1000, user, object, version, value: Some(side) }.write(&mut log);
    }
    log.flush().unwrap();
}

/// `count` times `start`, and then one event.
pub fn damaged(path: &Path, start: &str, count: usize) {
    let mut log = (start.repeat(count) + "\n").into_bytes();
    Update { id: 0, millis: 0, user: "blue", object: 0, version: 1, value: None }.write(&mut log);
    std::fs::write(path, log).unwrap();
}
