//! Consumes in every group, with every kind of verdict.

use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use rheo_core::prelude::*;
use rheo_tests::history::Held;
use tokio::time::sleep;

use super::{Client, insist, passing};
use crate::{STREAM, storm::GROUPS};

/// Handlers at once in each group.
const HANDLERS: usize = 64;
const MOMENT: Duration = Duration::from_millis(10);

pub(super) async fn run(client: &Client, mut random: Rng, key_rarity: u32) {
    let groups = GROUPS
        .map(|(group, order)| consume(client, group, Waits::of(order, key_rarity), random.fork()));
    tokio::join!(join_all(groups), follow(client));
}

async fn consume(client: &Client, group: &str, waits: Option<Waits>, mut random: Rng) {
    let Client { database, recorder, .. } = client;
    let consumer = insist(recorder, async || database.consumer(STREAM, group).await).await;
    let control = consumer.control();
    let work = consumer.for_each_concurrent(HANDLERS, |delivery| {
        let wait = waits.and_then(|waits| waits.draw(&mut random));
        handle(recorder.delivered(group, delivery), wait, random.u32(..5000))
    });
    let ended = control.run_until(work, client.stopped(), Duration::from_secs(5)).await;
    if !*client.stopping.borrow() {
        recorder.broke(format_args!("the consumer of {group:?} ended with {ended:?}"));
    }
    passing(recorder, ended);
}

/// How a group puts events off for long enough that they go to pages.
#[derive(Clone, Copy)]
struct Waits {
    one_in: u32,
    longest: Duration,
}

impl Waits {
    fn of(order: Order, key_rarity: u32) -> Option<Self> {
        // A wait holds up its key, and under strict order, which has no pages, its whole partition.
        match order {
            Order::Any => Some(Self { one_in: 20, longest: Duration::from_secs(8) }),
            Order::PerKey => Some(Self { one_in: key_rarity, longest: Duration::from_secs(2) }),
            _ => None,
        }
    }

    fn draw(self, random: &mut Rng) -> Option<Verdict> {
        (random.u32(..self.one_in) == 0).then(|| match random.u8(..4) {
            0 => Verdict::Retry(format!("failure {}", random.u8(..))),
            _ => Verdict::Snooze(self.longest.mul_f64(random.f64())),
        })
    }
}

async fn handle(held: Held, long_wait: Option<Verdict>, lot: u32) {
    if let Some(verdict) = long_wait {
        return held.settle(verdict);
    }
    match lot {
        0 => held.settle(Verdict::Reject("drawn by lot".into())),
        1 => held.settle(Verdict::Retry("drawn by lot".into())),
        2 => held.settle(Verdict::Release),
        3 => held.settle(Verdict::Snooze(MOMENT)),
        4 => drop(held),
        // A slow handler, so that faults find deliveries in the user's hands.
        5..8 => {
            for _ in 0..3 {
                sleep(MOMENT).await;
                held.is_live();
            }
            held.settle(Verdict::Ack);
        }
        // The history has the answer, and a consumer's own fault comes out when it ends.
        8..100 => drop(tokio::spawn(held.settle_confirmed(Verdict::Ack))),
        _ => held.settle(Verdict::Ack),
    }
}

async fn follow(client: &Client) {
    let Client { database, recorder, .. } = client;
    let tail = insist(recorder, async || database.tail(STREAM).start(Start::End).await).await;
    let reader = recorder.now();
    let pages = tail.try_ready_chunks(1024).take_until(client.stopped());
    pages
        .for_each(async |page| match page {
            Ok(records) => recorder.read(Some(reader), &records),
            Err(error) => recorder.broke(format_args!("a tail ended with {:?}", error.1)),
        })
        .await;
}
