//! `loopguard top`: who writes most, from the guard or else from a watch.
//!
//! The pages that name Secrets answer on loopback only. So a replica in a cluster is reached by a
//! port-forward, which the API server allows or forbids by the user's own permissions.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use axum::{
    body::{Body, Bytes},
    http::{Request, Uri, header},
};
use futures::future::select_ok;
use hyper_util::rt::TokioIo;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use loopguard_core::{
    finding::{Sample, Top},
    text::{account, clipped, listed, pace, printable, rate, span},
    time::{MINUTE, SECOND, TEN_SECONDS},
};
use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::sleep,
};

use super::{
    flags::namespace,
    remote::{Remote, in_time, runtime},
};
use crate::{
    analysis::{
        load::BusyObject,
        report::{Report, SHORTEST_RUN, live::Live},
        watch::{Options, Watch},
    },
    cluster::{
        Cluster, failed,
        health::{self, SELECTOR, home, registered},
    },
    k8s::login::Login,
    view::output::{Format, Output, Page, print, print_while_read},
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

    pub fn run(&self, remote: &Remote) -> Result<()> {
        runtime()?.block_on(async {
            if !self.needs_a_cluster() {
                let ports = self.urls.iter().cloned().map(AdminPort::Url).collect();
                return self.of_guard(ports, None).await;
            }
            let login = in_time(remote.login()).await?;
            let cluster = remote.connect(&login).await?;
            match in_time(AdminPort::find(&cluster)).await? {
                Some(ports) => self.of_guard(ports, Some(&cluster)).await,
                None => {
                    // Whoever may not read the webhooks may still send a dry run to a guard.
                    let namespace =
                        self.namespace.as_deref().unwrap_or(cluster.client.default_namespace());
                    let reason =
                        match health::try_a_write(&cluster, &[], namespace).await.as_deref() {
                            Ok([]) => "Found no guard",
                            Ok(_) => "You may not read the guard's figures",
                            Err(_) => "Could not reach a guard",
                        };
                    self.of_watch(login, reason).await
                }
            }
        })
    }

    async fn of_guard(&self, mut ports: Vec<AdminPort>, cluster: Option<&Cluster>) -> Result<()> {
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

    /// `reason` says why the guard is not asked.
    async fn of_watch(&self, login: Login, reason: &str) -> Result<()> {
        let options =
            Options { namespace: self.namespace.clone(), span: MINUTE, ..Options::default() };
        let mut source = Watch::start(login, options).await?;
        let screen = Screen::new(self.output.format());
        loop {
            source.run_until(sleep(if self.watch { REFRESH } else { SHORTEST_RUN })).await;
            let report = source.so_far();
            let seen = WatchedWrites::of(&report, self.limit);
            if seen.watched.is_empty() && !(self.watch && source.can_see()) {
                bail!("{reason}, and nothing could be watched. {}", report.log.unseen.join(" "));
            }
            let frame = self.output.format().render(&seen, |page| seen.render(page, reason))?;
            if !self.watch {
                return Ok(print(&frame)?);
            } else if !screen.show(&frame)? {
                return Ok(());
            }
        }
    }

    fn frame(&self, mut top: Top) -> Result<String> {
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
async fn read(ports: &[AdminPort]) -> Result<Top> {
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

/// The writes since the start.
#[derive(Serialize)]
pub struct WatchedWrites {
    source: &'static str,
    seconds: f64,
    /// Each resource, with its namespace if only one is watched.
    pub watched: Vec<String>,
    objects: Vec<BusyRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BusyRow {
    #[serde(flatten)]
    object: Sample,
    managers: Vec<String>,
    writes: u64,
    writes_per_minute: f64,
    idle_seconds: u64,
}

impl WatchedWrites {
    /// The `limit` busiest objects of a watch's report.
    pub fn of(report: &Report, limit: usize) -> Self {
        let now = report.log.to.unwrap_or_default();
        let row = |busy: &BusyObject| {
            let mut watched = report.watch.as_ref()?.watched();
            let (_, watch) = watched.find(|(name, _)| *name == busy.object.resource)?;
            Some(BusyRow {
                object: busy.object.clone(),
                managers: busy.writers.iter().filter_map(|one| one.manager.clone()).collect(),
                writes: busy.writes,
                writes_per_minute: busy.writes as f64 * 60.0 / watch.seconds.max(1.0),
                idle_seconds: now.since(busy.last_seen).as_secs(),
            })
        };
        Self {
            source: "watch",
            seconds: report.log.span().as_secs_f64(),
            watched: report.watch.as_ref().map(Live::watched_names).unwrap_or_default(),
            objects: report.objects.iter().filter_map(|busy| row(busy)).take(limit).collect(),
        }
    }

    fn render(&self, page: &mut Page, reason: &str) {
        if self.watched.is_empty() {
            return page.line(&format!("{reason}. Waiting for the API server."));
        }
        let lasted = span(Duration::from_secs_f64(self.seconds));
        let watched = listed(&self.watched);
        page.line(&format!("{reason}, so this is from {lasted} of watching {watched}."));
        if self.objects.is_empty() {
            return page.line("No writes have been seen.");
        }
        let rows = self.objects.iter().map(|row| {
            [
                row.object.to_string(),
                row.managers.join(", "),
                row.writes.to_string(),
                pace(row.writes_per_minute / 60.0),
                format!("{} s ago", row.idle_seconds),
            ]
        });
        page.line("");
        page.table(0, ["OBJECT", "FIELD MANAGERS", "WRITES", "RATE", "LAST"], rows);
    }
}

struct Screen(ProgressBar);

impl Screen {
    pub fn new(format: Format) -> Self {
        let target = match format {
            Format::Text => ProgressDrawTarget::stdout(),
            _ => ProgressDrawTarget::hidden(),
        };
        let style = ProgressStyle::with_template("{msg}").expect("a valid template");
        Self(ProgressBar::with_draw_target(None, target).with_style(style))
    }

    /// False once nobody reads any more.
    pub fn show(&self, frame: &str) -> io::Result<bool> {
        if !self.0.is_hidden() {
            self.0.set_message(frame.trim_end().to_owned());
            return Ok(true);
        }
        print_while_read(&format!("{frame}\n"))
    }

    /// The frame for a refresh that failed. A pipe gets none, and `text` goes to standard error.
    pub fn complaint(&self, text: &str) -> String {
        if !self.0.is_hidden() {
            return text.into();
        }
        writeln!(anstream::stderr(), "{text}").ok();
        String::new()
    }
}

const MAX_PAGE: usize = 8 << 20;

/// What both installs call the admin port.
const PORT_NAME: &str = "admin";

/// One replica's admin port.
enum AdminPort {
    /// An address that the user has given.
    Url(String),
    Forwarded {
        pods: Box<Api<Pod>>,
        pod: String,
        port: u16,
    },
}

impl AdminPort {
    /// Those of the running pods behind the webhook. `None` if there is no sign of a guard.
    pub async fn find(cluster: &Cluster) -> Result<Option<Vec<Self>>> {
        // Whoever may not read the webhooks tries the usual namespace.
        let registered = registered(cluster).await.unwrap_or_default();
        let namespace = home(&registered);
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
        let found = health::pods(cluster, namespace).await;
        if registered.is_empty() && !found.as_ref().is_ok_and(|pods| !pods.is_empty()) {
            return Ok(None);
        }
        let found = found?;
        let ports = found.iter().filter_map(|pod| {
            let pods = pods.clone().into();
            Some(Self::Forwarded { pods, pod: pod.name_any(), port: admin_port(pod)? })
        });
        let ports: Vec<_> = ports.collect();
        if ports.is_empty() {
            bail!(
                "no pod labelled {SELECTOR} runs in the namespace {namespace}: run `loopguard \
                 doctor`, or give the URL of a replica's admin port"
            );
        }
        Ok(Some(ports))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Url(name) | Self::Forwarded { pod: name, .. } => name,
        }
    }

    pub async fn page(&self, path: &str) -> Result<Bytes> {
        let answer = tokio::time::timeout(TEN_SECONDS * 2, self.fetch(path)).await;
        answer.map_err(|_| anyhow!("it did not answer in time"))?
    }

    async fn fetch(&self, path: &str) -> Result<Bytes> {
        match self {
            Self::Url(url) if url.starts_with("https://") => {
                bail!("the admin port speaks plain HTTP")
            }
            Self::Url(url) => {
                let base = url.trim_start_matches("http://").trim_end_matches('/');
                let uri: Uri = format!("http://{}{path}", base.trim_end_matches(path)).parse()?;
                let host = uri.host().unwrap_or_default();
                let address = format!("{host}:{}", uri.port_u16().unwrap_or(80));
                get(TcpStream::connect(&address).await?, &address, uri.path()).await
            }
            Self::Forwarded { pods, pod, port } => {
                let forward = pods.portforward(pod, &[*port]).await;
                let mut forward = forward.map_err(|error| failed(&error))?;
                let stream = forward.take_stream(*port).context("the port was not forwarded")?;
                let page = get(stream, "localhost", path).await;
                forward.abort();
                page
            }
        }
    }
}

fn admin_port(pod: &Pod) -> Option<u16> {
    let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|c| c.ports.iter().flatten());
    ports.find(|port| port.name.as_deref() == Some(PORT_NAME))?.container_port.try_into().ok()
}

async fn get(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: &str,
    path: &str,
) -> Result<Bytes> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(header::HOST, host).body(Body::empty())?;
    let response = sender.send_request(request).await?;
    let status = response.status();
    let body = axum::body::to_bytes(Body::new(response.into_body()), MAX_PAGE).await?;
    if !status.is_success() {
        bail!("{status}: {}", clipped(String::from_utf8_lossy(&body).trim(), 200));
    }
    Ok(body)
}
