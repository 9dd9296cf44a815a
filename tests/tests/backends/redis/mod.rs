//! What only Redis does. Most of these have a server of their own, which starts in a moment.

mod durability;
mod import;
mod keys;
mod scripts;
mod servers;

use std::fmt::Debug;

use rheo_core::{Error, ErrorKind, Result, prelude::*};
use rheo_redis::RedisLog;
use rheo_tests::{servers::Redis, suite::data::number, wait::within};

const S: &str = "s";
const G: &str = "g";

/// The log at `url`, with the stream [`S`] and its group [`G`].
async fn log_at(url: &str) -> RedisLog {
    let log = rheo_redis::connect(url).await.unwrap();
    log.create_stream(S).await.unwrap();
    log.create_group(S, G).await.unwrap();
    log
}

/// Adds the user `rheo`, with the password `secret` and the rights that the manual gives it.
async fn add_the_manuals_user(server: &Redis) {
    server.run(&the_manuals_command(">PASSWORD").replace("PASSWORD", "secret")).await;
}

/// The manual's block of Redis's own commands that has `word`.
fn the_manuals_command(word: &str) -> &'static str {
    let manual = include_str!("../../../../docs/redis.md");
    let mut blocks = manual.split("```").filter_map(|part| part.strip_prefix("text\n"));
    blocks.find(|block| block.contains(word)).unwrap().trim()
}

/// Sees that a call failed with `kind`, in a message that has `words`.
#[track_caller]
fn fails<T: Debug>(kind: ErrorKind, words: &str, result: Result<T>) -> Error {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    error
}

/// Settles all that [`G`] has, and returns the events' numbers.
async fn drain(log: &Log, settle: impl Fn(Delivery)) -> Vec<u64> {
    let mut consumer = log.consumer(S, G).until_caught_up().await.unwrap();
    let mut numbers = Vec::new();
    while let Some(delivery) = within("a delivery", consumer.next()).await {
        numbers.push(number(&delivery));
        settle(delivery);
    }
    consumer.control().closed().await.unwrap();
    numbers
}
