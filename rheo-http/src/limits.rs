//! The stated limits, and the budgets that bound the memory of bodies.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::problem::{Problem, Result};

/// Events in one append.
pub(crate) const APPEND_EVENTS: usize = 10_000;
/// Events in one receive or one page, and receipts in one settle.
pub(crate) const BATCH: usize = 1000;
/// The longest wait of a receive. Most proxies give up on an answer after a minute.
pub(crate) const WAIT: Duration = Duration::from_secs(60);
/// The bytes of payloads at which a page ends early.
pub(crate) const PAGE_BYTES: usize = 1 << 20;

/// A body of up to this size needs no room in a budget, so large ones never hold up small ones.
const SMALL_BYTES: usize = 64 << 10;

/// The limits that can be changed. `docs/http-api.md` lists these and the others.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes in a request's body. The default, 20 MiB, holds the largest payload in base64.
    pub body_bytes: usize,
    /// Bytes of large bodies in memory at once. Requests, webhooks, answers and tails have this much
    /// each, and a body that is larger still goes alone. The default is 32 MiB.
    pub buffer_bytes: usize,
    /// Open connections, under [`Api::listen`](crate::Api::listen). The default is 4,096.
    pub connections: usize,
    /// How long a client may take to send a body. Under [`Api::listen`](crate::Api::listen), also to
    /// send its headers, and to take more of an answer. The default is 30 s.
    pub client_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 20 << 20,
            buffer_bytes: 32 << 20,
            connections: 4096,
            client_timeout: Duration::from_secs(30),
        }
    }
}

/// Memory for the bodies of one kind, so that slow clients cannot take it all.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    free: Arc<Semaphore>,
    bytes: usize,
}

/// Room in a budget, which is given back on drop.
#[derive(Debug, Default)]
pub(crate) struct Room(Option<OwnedSemaphorePermit>);

impl Budget {
    pub(crate) fn new(bytes: usize) -> Self {
        let bytes = bytes.min(Semaphore::MAX_PERMITS).min(u32::MAX as usize);
        Self { free: Arc::new(Semaphore::new(bytes)), bytes }
    }

    pub(crate) fn reserve(&self, bytes: usize) -> Result<Room> {
        let mut room = Room::default();
        self.grow(&mut room, bytes).map(|()| room)
    }

    /// Makes `room` enough for `bytes`.
    pub(crate) fn grow(&self, room: &mut Room, bytes: usize) -> Result<()> {
        if bytes <= SMALL_BYTES {
            return Ok(());
        }
        let held = room.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let more = bytes.min(self.bytes).saturating_sub(held) as u32;
        let more = self.free.clone().try_acquire_many_owned(more).map_err(|_| {
            Problem::busy("the server has reached its memory limit for large bodies; try again")
        })?;
        match &mut room.0 {
            Some(held) => held.merge(more),
            None => room.0 = Some(more),
        }
        Ok(())
    }
}

impl Room {
    /// A body that keeps this room for as long as any of it is in memory.
    pub(crate) fn fill(self, mut bytes: Vec<u8>) -> Bytes {
        struct Filled {
            bytes: Vec<u8>,
            _room: Room,
        }
        impl AsRef<[u8]> for Filled {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        bytes.shrink_to_fit();
        Bytes::from_owner(Filled { bytes, _room: self })
    }
}
