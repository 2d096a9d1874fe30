//! `loopguard top`.

mod admin_port;
mod screen;
mod unguarded;

use std::time::Duration;

use anyhow::{Context, bail};
use futures::future::select_ok;
use tokio::time::sleep;

use self::{admin_port::AdminPort, screen::Screen, unguarded::Seen};
use super::{
    output::{Output, Page, print},
    remote::{Cluster, Remote, in_time, runtime},
    status::namespace,
};
use crate::{
    cluster::client::Login,
    finding::Top,
    scan::SHORTEST_LOOK,
    text::{account, printable, rate},
    time::{MINUTE, SECOND},
    watch::{Options, Watch},
};

const REFRESH: Duration = SECOND.saturating_mul(2);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Any replica's admin port, such as 127.0.0.1:8080 [default: a port-forward to a pod]
    #[arg(value_name = "URL")]
    urls: Vec<String>,
    /// Only the objects in this namespace
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Refresh every two seconds, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    /// How many rows of each table to show
    #[arg(long, env = "LOOPGUARD_LIMIT", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn needs_a_cluster(&self) -> bool {
        self.urls.is_empty()
    }

    pub fn run(&self, remote: &Remote) -> anyhow::Result<()> {
        runtime()?.block_on(async {
            if !self.needs_a_cluster() {
                let ports = self.urls.iter().cloned().map(AdminPort::Url).collect();
                return self.of_guard(ports, None).await;
            }
            let login = in_time(remote.login()).await?;
            let cluster = remote.connect(&login).await?;
            match in_time(AdminPort::find(&cluster)).await? {
                Some(ports) => self.of_guard(ports, Some(&cluster)).await,
                None => self.of_watch(login).await,
            }
        })
    }

    async fn of_guard(
        &self,
        mut ports: Vec<AdminPort>,
        cluster: Option<&Cluster>,
    ) -> anyhow::Result<()> {
        let mut frame = self.frame(read(&ports).await?)?;
        if !self.watch {
            return Ok(print(&frame)?);
        }
        let screen = Screen::new(self.output.format());
        while screen.show(&frame)? {
            sleep(REFRESH).await;
            frame = match read(&ports).await {
                Ok(top) => self.frame(top)?,
                Err(error) => {
                    // A rollout replaces the pods.
                    if let Some(cluster) = cluster
                        && let Ok(Some(new)) = in_time(AdminPort::find(cluster)).await
                    {
                        ports = new;
                    }
                    screen.complaint(&format!("Trying again: {}", printable(&format!("{error:#}"))))
                }
            };
        }
        Ok(())
    }

    async fn of_watch(&self, login: Login) -> anyhow::Result<()> {
        let options =
            Options { namespace: self.namespace.clone(), span: MINUTE, ..Options::default() };
        let mut source = Watch::start(login, options).await?;
        let screen = Screen::new(self.output.format());
        loop {
            source.run_until(sleep(if self.watch { REFRESH } else { SHORTEST_LOOK })).await;
            let report = source.so_far();
            let seen = Seen::of(&report, self.limit);
            if seen.watched.is_empty() && !(self.watch && source.can_see()) {
                bail!(
                    "found no guard, and nothing could be watched. {}",
                    report.log.unseen.join(" ")
                );
            }
            let frame = self.output.format().render(&seen, |page| seen.render(page))?;
            if !self.watch {
                return Ok(print(&frame)?);
            } else if !screen.show(&frame)? {
                return Ok(());
            }
        }
    }

    fn frame(&self, mut top: Top) -> anyhow::Result<String> {
        if let Some(namespace) = &self.namespace {
            top.objects.retain(|rate| rate.namespace == *namespace);
            top.writers.retain(|writer| top.objects.iter().any(|rate| rate.user == writer.user));
        }
        self.output.format().render(&top, |page| self.render(&top, page))
    }

    fn render(&self, top: &Top, page: &mut Page) {
        match (&self.namespace, top.writers.is_empty()) {
            (None, true) => return page.line("No writes have been seen."),
            (None, false) => {}
            (Some(name), true) => {
                return page.line(&format!("None of the busiest objects is in {name}."));
            }
            (Some(name), false) => page.line(&format!(
                "The busiest objects that are in {name}. A writer's totals are for all namespaces."
            )),
        }
        let objects = top.objects.iter().take(self.limit).map(|rate| {
            [
                rate.object().qualified_name(),
                rate.resource.clone(),
                account(&rate.user).into(),
                rate.last_minute.to_string(),
                rate.last_ten_minutes.to_string(),
            ]
        });
        page.table(0, ["OBJECT", "RESOURCE", "WRITER", "LAST MIN", "LAST 10 MIN"], objects);
        page.line("");
        let writers = top.writers.iter().take(self.limit).map(|writer| {
            [
                account(&writer.user).into(),
                rate(writer.writes_per_minute),
                writer.writes.to_string(),
                writer.undos.to_string(),
            ]
        });
        page.table(0, ["WRITER", "WRITES/MIN", "WRITES", "UNDOS"], writers);
    }
}

/// Every replica gives the leader's answer, so the first one will do. `ports` is not empty.
async fn read(ports: &[AdminPort]) -> anyhow::Result<Top> {
    let read = async |port: &AdminPort| {
        let page = port.page("/top").await?;
        serde_json::from_slice(&page).ok().context("the answer is not from loopguard's admin port")
    };
    let answers = ports.iter().map(|port| {
        Box::pin(async move {
            read(port).await.with_context(|| format!("cannot read /top from {}", port.name()))
        })
    });
    Ok(select_ok(answers).await?.0)
}
