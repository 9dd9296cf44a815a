//! The tests, a file for each topic.
//!
//! A topic names its tests in `tests![…]`. Each is an `async fn(Case)`, and one that is left out
//! of the list is reported as dead code. A new topic needs its file, and its `mod` line below.

macro_rules! tests {
    ($($name:ident),+ $(,)?) => {
        $(inventory::submit!($crate::suite::runner::Test {
            module: module_path!(),
            name: stringify!($name),
            body: |case| Box::pin($name(case)),
        });)+
    };
}

mod append;
mod appender;
mod content;
mod damage;
mod delivery;
mod groups;
mod guard;
mod leases;
mod limits;
mod order;
mod outages;
mod pending;
mod pipelines;
mod query;
mod redrive;
mod retention;
mod shutdown;
mod steering;
mod store_rows;
mod store_state;
mod suspects;
mod transfer;
mod trimming;
