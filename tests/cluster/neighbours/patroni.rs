//! Patroni and PostgreSQL, with their state in ConfigMaps.

use super::*;

const SCOPE: &str = "db";

struct Member<'a> {
    guarded: &'a Guarded,
    name: &'static str,
    account: Account,
    port: u16,
    settings: PathBuf,
}

impl<'a> Member<'a> {
    async fn new(guarded: &'a Guarded, name: &'static str) -> Self {
        let account = guarded.cluster.pod(&guarded.account("patroni").await, name).await;
        let labels = json!({"metadata": {"labels": {"app": "patroni", "cluster-name": SCOPE}}});
        guarded.cluster.admin().patch(&path_in(NAMESPACE, &format!("pods/{name}")), labels).await;

        let (port, scratch) = (free_port(), guarded.cluster.scratch());
        let [sql, rest] = [port, free_port()].map(|port| format!("127.0.0.1:{port}"));
        let settings = json!({
            "scope": SCOPE,
            "name": name,
            "kubernetes": {"namespace": NAMESPACE, "labels": {"app": "patroni"}, "context": "testbed"},
            "restapi": {"listen": rest, "connect_address": rest},
            "bootstrap": {
                // Its shortest lease and loop, and each mode that keeps a state of its own.
                "dcs": {
                    "ttl": 20, "loop_wait": 1, "retry_timeout": 9,
                    "synchronous_mode": true, "failsafe_mode": true,
                    "postgresql": {"use_pg_rewind": true},
                },
                "initdb": ["no-sync", "data-checksums", {"auth": "trust"}],
            },
            "postgresql": {
                "listen": sql,
                "connect_address": sql,
                "bin_dir": tool("postgres").parent(),
                "data_dir": scratch.join(name),
                "pgpass": scratch.join(&format!("{name}.pgpass")),
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator"},
                },
                "parameters": {"fsync": "off", "unix_socket_directories": ""},
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
            },
        });
        let settings = scratch.write(&format!("{name}.yaml"), settings.to_string());
        Self { guarded, name, account, port, settings }
    }

    /// As in a pod, it is not root, which PostgreSQL rejects, and all its processes die together.
    fn start(&self) -> Process {
        let mut command = self.guarded.command("unshare", &self.account);
        command.args(["--map-user=65534", "--map-group=65534", "--pid", "--kill-child"]);
        // Patroni knows its own postmaster by the process table.
        command.arg("--mount-proc").arg(from_pypi("neighbours", "patroni")).arg(&self.settings);
        self.guarded.spawn(self.name, &mut command)
    }

    async fn control(&self, args: &str) {
        let mut command =
            self.guarded.command(from_pypi("neighbours", "patronictl"), &self.account);
        command.arg("-c").arg(&self.settings).args(args.split(' '));
        attempt(command).await.unwrap_or_else(|error| panic!("patronictl {args}: {error}"));
    }

    async fn query(&self, sql: &str) -> Result<String, String> {
        let mut command = Command::new(tool("postgres").with_file_name("psql"));
        let address = format!("postgres://postgres@127.0.0.1:{}", self.port);
        command.args(["--no-psqlrc", "--tuples-only", "--no-align", "--command", sql, &address]);
        attempt(command).await
    }

    /// Waits until it takes writes, with `standby` as its synchronous standby, and makes one.
    async fn leads(&self, standby: Option<&Self>) {
        until(&format!("{} to lead", self.name), async || {
            let sync = self.guarded.get(&format!("configmaps/{SCOPE}-sync")).await;
            let sync = &sync["metadata"]["annotations"];
            sync["leader"] == self.name
                && sync["sync_standby"].as_str() == standby.map(|standby| standby.name)
                && self.query("select pg_is_in_recovery()").await.is_ok_and(|is| is == "f\n")
        })
        .await;
        let sql = "create table if not exists terms (name text); insert into terms values";
        self.query(&format!("{sql} ('{}')", self.name)).await.unwrap();
    }
}

async fn switchovers_and_a_failover(policy: Policy) {
    let guarded = Guarded::start(policy).await;
    let (first, second) =
        (Member::new(&guarded, "db-0").await, Member::new(&guarded, "db-1").await);
    let mut crashing = first.start();
    until("the first member", async || {
        crashing.assert_running();
        first.query("select 1").await.is_ok()
    })
    .await;
    let _running = second.start();
    first.leads(Some(&second)).await;

    for (from, to) in [(&first, &second), (&second, &first)] {
        let members = format!("--leader {} --candidate {}", from.name, to.name);
        from.control(&format!("switchover {SCOPE} --force {members}")).await;
        to.leads(Some(from)).await;
    }
    for command in ["pause --wait", "resume --wait", "edit-config --force --pg work_mem=8MB"] {
        first.control(&format!("{command} {SCOPE}")).await;
    }
    crashing.kill();
    second.leads(None).await;
    let _restarted = first.start();
    second.leads(Some(&first)).await;

    let terms = second.query("select string_agg(name, ' ') from terms").await.unwrap();
    assert_eq!(terms, "db-0 db-1 db-0 db-1 db-1\n");
    guarded.finish().await.assert_undisturbed();
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn by_default() {
    switchovers_and_a_failover(Policy::Default).await;
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn under_a_write_limit() {
    switchovers_and_a_failover(Policy::Limited).await;
}
