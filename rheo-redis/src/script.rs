//! The Lua scripts, which are in `lua/`. Each says at its top what it takes and gives.

use std::sync::LazyLock;

use crate::error::Effect;

/// The most members, pages or places that a script is asked to read. As `STEP_READS` in `stream.lua`.
pub(crate) const STEP_READS: usize = 4096;

/// The most things that it is asked to change, and about the most bytes. As there too.
pub(crate) const STEP_CHANGES: usize = 1024;
pub(crate) const STEP_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) source: String,
    pub(crate) hash: String,
    pub(crate) effect: Effect,
}

/// What a script does, which decides when Redis refuses to start it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// It is not flagged `no-writes`, so that a replica, which may be behind, refuses it.
    Reads,
    /// It runs when memory is full, since that is how a log drains.
    Writes,
    /// It is refused when memory is full.
    Grows,
}

impl Script {
    fn new(access: Access, body: &str) -> Self {
        let flags = if access == Access::Grows { "" } else { " flags=allow-oom" };
        let shared = include_str!("../lua/stream.lua");
        let source = format!("#!lua{flags}\nlocal function require()\n{shared}\nend\n{body}");
        let effect = if access == Access::Reads { Effect::None } else { Effect::Write };
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source, effect }
    }
}

macro_rules! scripts {
    ($($name:ident: $access:ident $file:literal,)*) => {
        $(pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(Access::$access, include_str!(concat!("../lua/", $file)))
        });)*
    };
}

scripts! {
    APPEND: Grows "append.lua",
    COUNT_DEAD: Reads "count_dead.lua",
    COUNT_RANGES: Reads "count_ranges.lua",
    CREATE_STREAM: Grows "create_stream.lua",
    DELETE_EVENTS: Writes "delete_events.lua",
    DELETE_PAGES: Writes "delete_pages.lua",
    DELETE_STATE: Writes "delete_state.lua",
    DELETE_STREAM: Writes "delete_stream.lua",
    ERASE: Writes "erase.lua",
    FIND_ID: Reads "find_id.lua",
    LATEST_BY_KEY: Reads "latest_by_key.lua",
    LIST_DEAD: Reads "list_dead.lua",
    LOAD_PAGES: Reads "load_pages.lua",
    LOAD_STREAM: Reads "load_stream.lua",
    MARKS: Reads "marks.lua",
    PUT_DEAD: Writes "put_dead.lua",
    PUT_STATE: Writes "put_state.lua",
    RANGE: Reads "range.lua",
    REMOVE_DEAD: Writes "remove_dead.lua",
    SCAN: Reads "scan.lua",
    SNAPSHOT: Reads "snapshot.lua",
    SWAP_CATALOG: Writes "swap_catalog.lua",
    SWAP_LEDGER: Writes "swap_ledger.lua",
}
