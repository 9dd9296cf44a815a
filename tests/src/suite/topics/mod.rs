//! The tests, a file for each topic.
//!
//! A topic names its tests in `tests![…]`. Each is an `async fn(Case)`, and one that is left out
//! of the list is reported as dead code. A new topic needs its file, and its `mod` line below.
//!
//! After `with pages of N:`, they run with a ledger's caps scaled down to pages of so many events.

macro_rules! tests {
    (with pages of $events:literal: $($name:ident),+ $(,)?) => {
        tests![@ Some($events); $($name),+];
    };
    ($($name:ident),+ $(,)?) => {
        tests![@ None; $($name),+];
    };
    (@ $page_events:expr; $($name:ident),+) => {
        $(inventory::submit!($crate::suite::runner::Test {
            module: module_path!(),
            name: stringify!($name),
            page_events: $page_events,
            body: |case| Box::pin($name(case)),
        });)+
    };
}

mod append;
mod appender;
mod bad_day;
mod blocking;
mod content;
mod crashes;
mod damage;
mod dashboard;
mod delivery;
mod entities;
mod erasure;
mod groups;
mod guard;
mod hints;
mod http;
mod leases;
mod limits;
mod order;
mod outages;
mod paged_reading;
mod paged_redrive;
mod paged_steering;
mod paged_storage;
mod pending;
mod pipelines;
mod query;
mod receipts;
mod redrive;
mod retention;
mod scheduling;
mod sessions;
mod shared_commits;
mod shutdown;
mod steering;
mod store_rows;
mod store_state;
mod suspects;
mod tombstones;
mod transfer;
mod transfer_groups;
mod trimming;
mod wrong_clock;
