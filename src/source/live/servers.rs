//! Finds the API servers behind the cluster's address, and asks each for its counters and samples.
//!
//! A connection stays with one server, so each has a connection of its own, and one request at a
//! time.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use loopguard_core::{
    change::Keys,
    time::{SECOND, TEN_SECONDS, Time},
};
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    counters::{self, MAX_SERVERS},
    observation::{Observation, Sender},
    requests::{RequestDump, Sampler, Schedule},
};
use crate::k8s::{Api, Fault, login::Login};

/// The connections that are tried at the start, and the time for those. After them, one is tried
/// every ten seconds.
const FIRST_TRIES: usize = 12;
const FIRST_SEARCH: Duration = SECOND.saturating_mul(5);

/// The wait for the second reading, which is the first that shows what is busy. A slow server
/// gets no longer one: no other resource is watched until then.
const FIRST_PAUSE: Duration = SECOND.saturating_mul(2);

/// The shortest pause between two samples. A sample then waits up to as long again: for a write
/// that is due, or else for a random time, so that samples do not keep in step with a timer.
const PAUSE_MS: u64 = 200;

/// A pause is also at least this many times as long as the last answer took.
const IDLE_FACTOR: u32 = 4;

/// A sample that is aimed at a write reaches the server this long before the write's event is due.
const LEAD_MS: Range<u64> = 1..4;

/// What tells one API server from the others. `None` if it did not answer.
type ServerId = Option<String>;

/// Servers may all give one address, so that is used only where their start times may not be read.
async fn identify(api: &Api) -> ServerId {
    for path in [counters::HEALTH_PATH, counters::PATH] {
        match counters::read(api, path).await {
            Ok(reading) if !reading.server.is_empty() => return Some(reading.server),
            Err(fault) if !fault.is_refusal() => return None,
            _ => {}
        }
    }
    api.address().await.ok()
}

async fn connect(login: &Login) -> Option<(ServerId, Api)> {
    let api = Api::new(login.client().await.ok()?);
    Some((identify(&api).await, api))
}

fn first_connections(login: &Login) -> impl Stream<Item = (ServerId, Api)> {
    let tries = stream::repeat(()).take(FIRST_TRIES).take_until(sleep(FIRST_SEARCH));
    tries.filter_map(move |()| connect(login))
}

/// A connection to each server that a short search finds.
pub async fn find(login: &Login) -> Vec<Api> {
    let servers: BTreeMap<_, _> = first_connections(login).collect().await;
    servers.into_values().take(MAX_SERVERS).collect()
}

#[derive(Clone)]
pub struct Polling {
    sender: Sender,
    schedule: Schedule,
    /// The pause between two readings of the counters.
    period: Duration,
    /// Asks for a last reading, after which [`Self::run`] returns.
    pub end: CancellationToken,
    /// The servers that are being asked.
    known: Arc<Mutex<BTreeSet<ServerId>>>,
}

impl Polling {
    pub fn new(sender: Sender, schedule: Schedule, period: Duration) -> Self {
        Self { sender, schedule, period, end: CancellationToken::new(), known: Arc::default() }
    }

    pub async fn run(self, login: Login) {
        let mut servers = JoinSet::new();
        let later =
            stream::repeat(()).then(|()| sleep(TEN_SECONDS)).filter_map(|()| connect(&login));
        let connections = first_connections(&login).chain(later).take_until(self.end.cancelled());
        let mut connections = pin!(connections);
        while let Some((id, api)) = connections.next().await {
            if self.claim(id.clone()) {
                servers.spawn(self.clone().poll(api, id));
            }
            while servers.try_join_next().is_some() {}
            let count = self.known.lock().len();
            self.sender.send(Observation::Servers(count)).await;
        }
        servers.join_all().await;
    }

    /// Whether this is one more server. One that did not answer may be any of the known ones.
    fn claim(&self, id: ServerId) -> bool {
        let mut known = self.known.lock();
        let is_doubtful = known.contains(&None) || id.is_none() && !known.is_empty();
        !is_doubtful && known.len() < MAX_SERVERS && known.insert(id)
    }

    /// Returns at the end, or when its connection has moved to a server that has one already.
    pub async fn poll(self, api: Api, mut id: ServerId) {
        let clock = self.sender.clock;
        let mut sampling = Sampling::new(&api);
        let mut next_reading = clock.now();
        let mut next_sample = clock.now();
        let mut first_pause = Some(FIRST_PAUSE.min(self.period));
        while !self.end.is_cancelled() {
            let now = clock.now();
            if now >= next_reading {
                let reading = counters::read(&api, counters::PATH).await;
                if let Ok(reading) = &reading {
                    let mut known = self.known.lock();
                    known.remove(&id.replace(reading.server.clone()));
                    if !known.insert(id.clone()) {
                        return;
                    }
                }
                self.sender.send(Observation::Counters(reading)).await;
                let pause = self.period.max(clock.now().since(now) * IDLE_FACTOR);
                next_reading = clock.now() + first_pause.take().unwrap_or(pause);
            } else if now >= next_sample {
                self.sender.send(Observation::Requests(sampling.take(&self).await)).await;
                next_sample = clock.now() + sampling.pause();
            }
            let wait = sleep(next_reading.min(next_sample).since(clock.now()));
            self.end.run_until_cancelled(wait).await;
        }
        if let Ok(reading) = counters::read(&api, counters::PATH).await {
            self.sender.send(Observation::Counters(Ok(reading))).await;
        }
    }
}

/// When one server is sampled.
struct Sampling<'a> {
    sampler: Sampler<'a>,
    keys: Keys,
    /// How long the last two requests took.
    took: [Duration; 2],
    backoff: Duration,
}

impl<'a> Sampling<'a> {
    fn new(api: &'a Api) -> Self {
        Self {
            sampler: Sampler::new(api),
            keys: Keys::default(),
            took: Default::default(),
            backoff: Duration::ZERO,
        }
    }

    fn pause(&self) -> Duration {
        let idle = self.took[0].max(self.took[1]) * IDLE_FACTOR;
        Duration::from_millis(PAUSE_MS).max(idle).max(self.backoff)
    }

    fn random(&self, range: Range<u64>, seed: Time) -> Duration {
        Duration::from_millis(range.start + self.keys.long(seed) % (range.end - range.start))
    }

    async fn take(
        &mut self,
        Polling { sender, schedule, .. }: &Polling,
    ) -> Result<RequestDump, Fault> {
        let clock = sender.clock;
        let shortest = Duration::from_millis(PAUSE_MS);
        let now = clock.now();
        let patience = if schedule.first_from(now).is_some() {
            shortest
        } else {
            self.random(0..PAUSE_MS, now)
        };
        let lead = self.took[1] / 2 + self.random(LEAD_MS, now);
        let due = timeout(patience, schedule.next(clock, self.took[0] * 2 + lead)).await;

        self.backoff = ((self.backoff + shortest) * 2).min(TEN_SECONDS);
        let asked = clock.now();
        let permit = self.sampler.permit().await;
        self.took[0] = clock.now().since(asked);
        let permit = permit?;
        // The count of requests must still hold, so this waits no longer than it took to get.
        let early = due.unwrap_or(now).since(clock.now() + lead).min(self.took[0]);
        if !early.is_zero() {
            sleep(early).await;
        }
        let sent = clock.now();
        let sample = self.sampler.take(permit, sent).await;
        self.took[1] = clock.now().since(sent);
        let sample = RequestDump { time: sent + self.took[1] / 2, ..sample? };
        self.backoff = Duration::ZERO;
        Ok(sample)
    }
}
