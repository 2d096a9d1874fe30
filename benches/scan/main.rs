//! `scan` beside DuckDB and `jq`, and on the logs that are worst for it. Linux only. `make bench`.
//!
//! `cargo bench --bench scan -- PART...` runs only some of `queries`, `loops`, `damage` and
//! `memory`.

mod made;
mod recorded;

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use testbed::{Process, Scratch, assert_has, stdout};

/// DuckDB's own command-line program, as it is on PyPI.
const DUCKDB: &str = "duckdb-cli==2.0.1";

/// Writes by user and object. Naming the columns spares DuckDB from inferring and reading the rest.
const COUNT: &str = "
    SELECT user.username, objectRef.resource, objectRef.namespace, objectRef.name, count(*) AS writes
    FROM read_ndjson('audit.log', columns = {
        verb: 'VARCHAR', stage: 'VARCHAR', user: 'STRUCT(username VARCHAR)',
        objectRef: 'STRUCT(resource VARCHAR, namespace VARCHAR, name VARCHAR)'})
    WHERE stage = 'ResponseComplete' AND verb IN ('create', 'update', 'patch', 'delete')
    GROUP BY ALL ORDER BY writes DESC LIMIT 20";

/// The same writes, which `jq` only selects.
const SELECT: &str = r#"select(.stage == "ResponseComplete" and (.verb | IN("create", "update", "patch", "delete")))
    | [.user.username, .objectRef.resource, .objectRef.namespace, .objectRef.name]"#;

/// Runs of a quick command, of which the median counts.
const RUNS: usize = 7;

struct Run {
    seconds: f64,
    peak_mib: u64,
    output: String,
}

fn run(command: &mut Command, scratch: &Scratch) -> Run {
    let output = scratch.write("output", "");
    let started = Instant::now();
    let mut peak = 0;
    let mut process = Process::spawn(command.current_dir(scratch.path()), &output);
    let status = loop {
        if let Some(status) = process.exit_status() {
            break status;
        }
        peak = peak.max(process.peak_kib());
        std::thread::sleep(Duration::from_millis(3));
    };
    let seconds = started.elapsed().as_secs_f64();
    assert!(status.success(), "{}", process.log());
    Run { seconds, peak_mib: peak / 1024, output: process.log() }
}

fn scan(scratch: &Scratch) -> Run {
    run(Command::new(env!("CARGO_BIN_EXE_loopguard")).args(["scan", "audit.log"]), scratch)
}

fn median(mut runs: Vec<Run>) -> Run {
    runs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    runs.swap_remove(runs.len() / 2)
}

/// Installs DuckDB under the build directory, once.
fn duckdb() -> PathBuf {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(DUCKDB);
    let program = home.join("duckdb_cli/duckdb");
    if !program.exists() {
        let install =
            ["-m", "pip", "install", "--quiet", "--only-binary=:all:", DUCKDB, "--target"];
        stdout(Command::new("python3").args(install).arg(&home));
    }
    program
}

fn queries(scratch: &Scratch) {
    let duckdb = duckdb();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    println!(
        "\n| 290 MB from a real API server | `scan` | Its peak memory | DuckDB | Times DuckDB | `jq` \
         |\n|---|---|---|---|---|---|"
    );
    for level in ["Metadata", "RequestResponse"] {
        let log = runtime.block_on(recorded::record(level));
        recorded::extend(&log, 290_000_000, &scratch.join("audit.log"));
        // In turns, so that both meet the same noise.
        let pair = |_| (scan(scratch), run(Command::new(&duckdb).args(["-c", COUNT]), scratch));
        let (ours, theirs) = (0..RUNS).map(pair).unzip();
        let ours = median(ours);
        let theirs = median(theirs);
        assert_has(&ours.output, &["fight", "blue:ca-publisher"]);
        assert_has(&theirs.output, &["kube-root-ca.crt"]);
        let jq = run(Command::new("jq").args(["-c", SELECT, "audit.log"]), scratch);
        println!(
            "| {level}, {} MB recorded | {:.2} s | {} MiB | {:.2} s | {:.1} | {:.1} s |",
            log.len() / 1_000_000,
            ours.seconds,
            ours.peak_mib,
            theirs.seconds,
            ours.seconds / theirs.seconds,
            jq.seconds
        );
    }
}

/// Prints a row for the log that is in place, whose report must have `expected`.
fn row(label: &str, runs: usize, expected: &str, scratch: &Scratch) {
    let Run { seconds, peak_mib, output } = median((0..runs).map(|_| scan(scratch)).collect());
    assert_has(&output, &[expected]);
    let megabytes = scratch.join("audit.log").metadata().unwrap().len() as f64 / 1e6;
    println!("| {label} | {megabytes:.1} MB | {seconds:.2} s | {peak_mib} MiB |");
}

fn main() {
    let parts: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let scratch = Scratch::default();
    let log = scratch.join("audit.log");
    if is_wanted("queries") {
        queries(&scratch);
    }
    println!("\n| Made-up log | Size | `scan` | Its peak memory |\n|---|---|---|---|");
    for loops in [5, 500].into_iter().filter(|_| is_wanted("loops")) {
        made::slow_loops(&log, loops);
        row(&format!("A day of {loops} slow fights, with bodies"), 3, "undo each other", &scratch);
    }
    for count in [40_000, 4_000_000].into_iter().filter(|_| is_wanted("damage")) {
        made::damaged(&log, "{\"a\":[\n", count);
        row(&format!("{count} lines cut after `[`"), 3, &format!("{count} records cut"), &scratch);
    }
    let sizes = [("without bodies", 7_000_000, false), ("with bodies", 2_550_000, true)];
    for (label, updates, has_bodies) in sizes.into_iter().filter(|_| is_wanted("memory")) {
        made::wide_fight(&log, updates, has_bodies);
        row(&format!("A fight over 18,299 objects, {label}"), 1, "18299 objects", &scratch);
    }
}
