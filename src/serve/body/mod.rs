//! Reads request bodies within one memory budget.
//!
//! A body is charged for the bytes that have arrived, not for the length that it announces, so
//! a stalled sender holds next to nothing. One that finds the budget spent is shed at once,
//! which frees its share for the others to finish.
//!
//! All but the smallest bodies live in anonymous memory maps. The allocator would keep the
//! memory of a burst of large reviews for good; a map goes back to the kernel.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use memmap2::MmapMut;
use parking_lot::Mutex;
use tokio::time::timeout;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A review holds two objects of about 1 MiB of data, and Go may write six bytes for each one:
/// 12.5 MB occurs.
pub const MAX_BODY: usize = 32 * MIB;

/// From this size a review takes long enough to judge that others would feel it.
pub const LARGE: usize = 256 * KIB;

/// For all bodies together.
const BUDGET: usize = 128 * MIB;

/// What large bodies may fill, which leaves room for the small ones that most writes are.
const LARGE_BUDGET: usize = 96 * MIB;

/// Charged before the first byte. It stands for the request's own task and headers, and so
/// bounds the number of requests in flight.
const BASE_CHARGE: usize = 16 * KIB;

/// Up to here the allocator is cheaper than a map, and what it keeps does not matter.
const MAX_ON_HEAP: usize = 32 * KIB;

/// Used maps kept for the next review, because faulting in fresh pages costs more than judging.
const MAX_SPARE: usize = 16 * MIB;

/// Five times the shipped webhook timeout: by then nobody is waiting for the answer.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the review is larger than the limit of {} MiB", MAX_BODY / MIB)]
    TooLarge,
    #[error("the review did not arrive within the limit of {} s", READ_TIMEOUT.as_secs())]
    TimedOut,
    #[error("the connection ended before the whole review had arrived")]
    Cut,
    #[error("overloaded: the memory for reviews in flight is all in use")]
    NoRoom,
}

#[derive(Default)]
pub struct Bodies {
    charged: AtomicUsize,
    spare: Mutex<Vec<MemoryMap>>,
}

impl Bodies {
    pub async fn read(self: &Arc<Self>, body: &mut Body) -> Result<Buffer, Error> {
        if body.size_hint().lower() > MAX_BODY as u64 {
            return Err(Error::TooLarge);
        }
        let mut buffer = Buffer::new(self)?;
        let fill = async {
            while let Some(frame) = body.frame().await {
                if let Some(data) = frame.map_err(|_| Error::Cut)?.data_ref() {
                    buffer.push(data)?;
                }
            }
            Ok(())
        };
        timeout(READ_TIMEOUT, fill).await.map_err(|_| Error::TimedOut)??;
        Ok(buffer)
    }

    /// Returns the spare maps, and the reviews that were last in them, to the kernel.
    pub fn release_spare(&self) {
        let spare = std::mem::take(&mut *self.spare.lock());
        drop(spare);
    }

    fn take_map(&self) -> Result<MemoryMap, Error> {
        let spare = self.spare.lock().pop();
        spare.map_or_else(MemoryMap::new, Ok)
    }

    fn keep(&self, map: MemoryMap) {
        let mut spare = self.spare.lock();
        if spare.iter().map(|map| map.resident).sum::<usize>() + map.resident <= MAX_SPARE {
            spare.push(map);
        }
    }
}

/// Reads a body that we will not judge, and keeps none of it.
///
/// Closing an HTTP/1.1 connection with data unread resets it, and the sender would see that
/// reset in place of our answer.
pub async fn discard(mut body: Body) {
    let to_the_end = async { while let Some(Ok(_)) = body.frame().await {} };
    timeout(READ_TIMEOUT, to_the_end).await.ok();
}

/// Address space for the largest body. Only the pages that were written take memory.
struct MemoryMap {
    pages: MmapMut,
    resident: usize,
}

impl MemoryMap {
    fn new() -> Result<Self, Error> {
        let pages = MmapMut::map_anon(MAX_BODY).map_err(|_| Error::NoRoom)?;
        // A huge page would take 2 MiB for the first byte. Kernels without them reject the advice.
        #[cfg(target_os = "linux")]
        pages.advise(memmap2::Advice::NoHugePage).ok();
        Ok(Self { pages, resident: 0 })
    }
}

/// One body, which holds its share of the budget until it is dropped.
pub struct Buffer {
    bodies: Arc<Bodies>,
    charge: usize,
    len: usize,
    heap: Vec<u8>,
    map: Option<MemoryMap>,
}

impl Buffer {
    fn new(bodies: &Arc<Bodies>) -> Result<Self, Error> {
        let mut buffer =
            Self { bodies: Arc::clone(bodies), charge: 0, len: 0, heap: Vec::new(), map: None };
        buffer.raise_charge(BASE_CHARGE)?;
        Ok(buffer)
    }

    fn push(&mut self, data: &[u8]) -> Result<(), Error> {
        let start = self.len;
        self.len += data.len();
        if self.len > MAX_BODY {
            return Err(Error::TooLarge);
        }
        if self.len > MAX_ON_HEAP && self.map.is_none() {
            let map = self.map.insert(self.bodies.take_map()?);
            map.pages[..start].copy_from_slice(&std::mem::take(&mut self.heap));
        }
        let resident = self.map.as_ref().map_or(0, |map| map.resident).max(self.len);
        self.raise_charge(resident)?;
        match &mut self.map {
            Some(map) => {
                map.pages[start..self.len].copy_from_slice(data);
                map.resident = resident;
            }
            None => self.heap.extend_from_slice(data),
        }
        Ok(())
    }

    fn raise_charge(&mut self, to: usize) -> Result<(), Error> {
        let more = to.saturating_sub(self.charge);
        let limit = if self.len >= LARGE { LARGE_BUDGET } else { BUDGET };
        let within_limit = |charged: usize| Some(charged + more).filter(|sum| *sum <= limit);
        if more > 0 {
            let charged = &self.bodies.charged;
            charged.fetch_update(Relaxed, Relaxed, within_limit).map_err(|_| Error::NoRoom)?;
            self.charge = to;
        }
        Ok(())
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.map.as_ref().map_or(&self.heap, |map| &map.pages[..self.len])
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(map) = self.map.take().filter(|map| map.resident > 0) {
            self.bodies.keep(map);
        }
        self.bodies.charged.fetch_sub(self.charge, Relaxed);
    }
}

#[cfg(test)]
mod tests;
