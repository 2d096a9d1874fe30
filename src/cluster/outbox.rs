//! Events that wait for their turn at the one write a second.

use std::collections::VecDeque;

use k8s_openapi::api::events::v1::Event;

use crate::time::Time;

/// The Events in each lane. They take five minutes to send.
const MAX_QUEUED: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// The first Event of each change, which goes out promptly.
    First,
    /// The Events for a loop's other objects. They take turns with the refreshing of WriteLoops.
    Further,
}

#[derive(Default)]
pub struct Outbox {
    lanes: [VecDeque<Event>; 2],
    last_sent: Time,
}

impl Outbox {
    /// Queues the Events of one change, and says how many found no room. They replace those that
    /// still wait for the same loop and namespace, so no loop can fill the queue by changing often.
    pub fn add(&mut self, events: Vec<Event>) -> u64 {
        let is_outdated = |old: &Event| {
            events.iter().any(|new| {
                new.metadata.generate_name == old.metadata.generate_name
                    && new.metadata.namespace == old.metadata.namespace
            })
        };
        self.lanes.iter_mut().for_each(|lane| lane.retain(|old| !is_outdated(old)));
        let mut dropped = 0;
        for (at, event) in events.into_iter().enumerate() {
            let lane = &mut self.lanes[if at == 0 { Lane::First } else { Lane::Further } as usize];
            if lane.len() < MAX_QUEUED {
                lane.push_back(event);
            } else {
                dropped += 1;
            }
        }
        dropped
    }

    pub fn next(&self, lane: Lane) -> Option<&Event> {
        self.lanes[lane as usize].front()
    }

    pub fn last_sent(&self) -> Time {
        self.last_sent
    }

    pub fn on_sent(&mut self, event: &Event, now: Time) {
        self.last_sent = now;
        for lane in &mut self.lanes {
            lane.pop_front_if(|next| next == event);
        }
    }
}
