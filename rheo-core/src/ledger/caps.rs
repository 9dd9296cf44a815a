//! The sizes that a ledger keeps to. Tests scale them down, so that small histories reach them.

use crate::model::time::Micros;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caps {
    /// Events that wait in pages, not counting those behind an earlier one of their key. Past this,
    /// no new event is handed out. It keeps the list of pages to about 50 KB.
    pub(super) waiting: u64,
    /// The same for keys that are blocked in pages. A consumer indexes them all, at 50 bytes each.
    pub(super) blocked_keys: u64,
    /// Open events in the ledger itself, where leased ones always are.
    pub(super) open: u64,
    /// The same under per-key order, and keys that are parked there. Each costs a hash.
    pub(super) keyed: usize,
    /// Redriven events under per-key order. They may all be of one key, whose waiting events come
    /// out of their page together.
    pub(super) keyed_redriven: u64,
    /// Bytes of waiting events, and their number, at which they all go to a page at once.
    pub(super) hot_bytes: u64,
    pub(super) hot_events: u64,
    /// What writing a page is taken to cost, in bytes of swaps. See `paging::spill`.
    pub(super) page_cost: u64,
    /// A wait this short is spent in the ledger, while there is room: the first three retries.
    pub(super) soon: Micros,
    /// Events in a page. A page of this size takes about 100 KB stored, and 1 MB in memory.
    pub(super) page_events: usize,
    /// Pages that are merged at a time. Each event is then rewritten about four times on the way to
    /// ten million.
    pub(super) merge_pages: usize,
    /// Pages that a consumer reads ahead of those that it has begun, and how many it may keep in all.
    pub(super) pages_ahead: usize,
    pub(super) kept_pages: usize,
    /// Unused pages that are worth the calls that delete them.
    pub(super) unused_pages: u32,
    /// How long the upkeep of pages is left to a holder that has gone silent. After that, anybody does it.
    pub(super) upkeep_grace: Micros,
    /// Bytes of reasons and marks that may await the dead letters before claims are held back.
    pub(crate) dying_bytes: usize,
    /// A search by key costs about as much as scanning this many rows.
    pub(super) search_rows: u64,
}

const REAL: Caps = Caps {
    waiting: 10_000_000,
    blocked_keys: 1_000_000,
    open: 128 * 1024,
    keyed: 32 * 1024,
    keyed_redriven: 256 * 1024,
    hot_bytes: 32 << 10,
    hot_events: 8192,
    page_cost: 2048,
    soon: 5_000_000,
    page_events: 8192,
    merge_pages: 8,
    pages_ahead: 8,
    kept_pages: 48,
    unused_pages: 32,
    upkeep_grace: 2_000_000,
    dying_bytes: 256 << 10,
    search_rows: 128,
};

#[cfg(not(any(test, feature = "test-hooks")))]
pub(crate) const fn caps() -> Caps {
    REAL
}

#[cfg(any(test, feature = "test-hooks"))]
pub(crate) fn caps() -> Caps {
    scaled::CURRENT.get()
}

#[cfg(any(test, feature = "test-hooks"))]
pub(crate) mod scaled {
    use std::cell::Cell;

    use super::{Caps, REAL};

    thread_local! {
        pub(super) static CURRENT: Cell<Caps> = const { Cell::new(REAL) };
    }

    /// Makes this thread's ledgers use pages of so many events, with the other caps in proportion,
    /// or with `None`, the real ones.
    #[doc(hidden)]
    pub fn scale_ledgers(page_events: Option<usize>) {
        CURRENT.set(page_events.map_or(REAL, |events| Caps {
            waiting: 2000 * events as u64,
            blocked_keys: 500 * events as u64,
            open: 64 * events as u64,
            keyed: 32 * events,
            keyed_redriven: 256 * events as u64,
            hot_bytes: 32 * events as u64,
            hot_events: events as u64,
            page_cost: 64,
            soon: 1000,
            page_events: events,
            merge_pages: 2 + events % 2,
            pages_ahead: 2,
            kept_pages: 12,
            unused_pages: 3,
            upkeep_grace: 50_000,
            dying_bytes: 256 * events,
            search_rows: 2,
        }));
    }

    /// Undoes [`scale_ledgers`] for the choice between a scan and a search by key. A search costs a
    /// real server as much with small pages as with large ones.
    #[cfg(feature = "test-hooks")]
    #[doc(hidden)]
    pub fn unscale_searches() {
        CURRENT.set(Caps { search_rows: REAL.search_rows, ..CURRENT.get() });
    }
}
