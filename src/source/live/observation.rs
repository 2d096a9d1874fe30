//! What the sources report, each from a task of its own.

use std::sync::Arc;

use loopguard_core::{change::Operation, time::Time};
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::{counters::MetricsPage, requests::RequestDump};
use crate::{
    clock::Clock,
    k8s::{Fault, Form},
};

/// The observations that may be queued. Each can hold a whole object, so the sources wait instead.
const QUEUE: usize = 4;

pub enum Observation {
    Event(ObjectEvent),
    /// The watch of this resource has changed its state.
    Watch(Arc<str>, WatchState),
    /// This many API servers are being asked for counters and samples.
    Servers(usize),
    /// A resource has this many objects.
    Size(String, u64),
    Counters(Result<MetricsPage, Fault>),
    Requests(Result<RequestDump, Fault>),
}

/// An object as a write has left it.
pub struct ObjectEvent {
    pub resource: Arc<str>,
    pub form: Form,
    pub operation: Operation,
    pub object: Box<RawValue>,
    /// It changes when the watch starts anew, after which writes may have been missed.
    pub generation: u32,
}

#[derive(Clone)]
pub enum WatchState {
    /// Every write from now on will be sent. Those since the last event never will.
    Started {
        namespace: Option<String>,
        is_empty: bool,
    },
    /// The watch goes on where it had broken off.
    Resumed,
    /// Every write up to the last request to catch up has been sent.
    CaughtUp,
    Failed(Fault),
}

/// Gives each observation with the time at which it arrived.
pub type Receiver = mpsc::Receiver<(Time, Observation)>;

#[derive(Clone)]
pub struct Sender {
    channel: mpsc::Sender<(Time, Observation)>,
    pub clock: Clock,
}

impl Sender {
    pub fn new(clock: Clock) -> (Self, Receiver) {
        let (channel, receiver) = mpsc::channel(QUEUE);
        (Self { channel, clock }, receiver)
    }

    /// Once the time is up nobody listens, which is no error.
    pub async fn send(&self, observation: Observation) {
        self.channel.send((self.clock.now(), observation)).await.ok();
    }
}
