//! A worker with many handlers, which is killed again and again.

use std::sync::Arc;

use rheo_core::prelude::*;

use crate::{
    faulty::{Fault, FaultyStore},
    suite::{Case, data::*, steps::*},
};

tests![
    two_kills_leave_half_speed,
    two_kills_leave_half_speed_per_key,
    two_kills_leave_half_speed_with_many_partitions,
    two_kills_leave_half_speed_per_key_with_many_partitions,
    an_event_that_kills_200_handlers_dies_alone,
    it_dies_alone_per_key_with_many_partitions,
];

const HANDLERS: usize = 200;
const ROUNDS: usize = 10;

/// A worker whose handlers all take equally long, and much longer than the database does. So it works
/// in rounds, and its speed is the number of events in a round, however fast the machine is.
struct Worker {
    consumer: Consumer,
    store: Arc<FaultyStore>,
}

impl Worker {
    /// Time enough has passed for the leases of each earlier life to run out.
    async fn start(case: &Case, life: u32) -> Self {
        let (log, store) = case.log_after(HOUR * 2 * life).await;
        let consumer = log.consumer(STREAM, GROUP).poll_interval(MOMENT * 2);
        Self { consumer: consumer.await.unwrap(), store }
    }

    /// As many deliveries as it has handlers, or else as many as it can get.
    async fn round(&mut self) -> Vec<Delivery> {
        let mut held = Vec::new();
        while held.len() < HANDLERS
            && let Some(delivery) = next_unless_idle(&mut self.consumer, &self.store).await
        {
            held.push(delivery);
        }
        held
    }

    /// From here on, nothing that it does reaches the database.
    fn kill(self) {
        self.store.on_all(Fault::Freeze);
    }
}

async fn log_with(case: &Case, order: Order, partitions: u32, events: usize) -> Log {
    let log = case.log_with(partitions, dealt(400, 0..events as u64)).await;
    let group = log.create_group(STREAM, GROUP).order(order).lease(HOUR);
    group.longest_hold(HOUR).max_attempts(2).retry_delay(MOMENT).await.unwrap();
    log
}

async fn keeps_half_its_speed(case: Case, order: Order, partitions: u32) {
    log_with(&case, order, partitions, HANDLERS * ROUNDS * 3 / 2).await;
    for life in 0..2 {
        let mut worker = Worker::start(&case, life).await;
        let held = worker.round().await;
        assert_eq!(held.len(), HANDLERS);
        worker.kill();
    }

    let (mut worker, mut rounds) = (Worker::start(&case, 2).await, Vec::new());
    for _ in 0..ROUNDS {
        let held = worker.round().await;
        assert!(held.iter().all(|delivery| delivery.attempt() == 1), "a crash cost an attempt");
        rounds.push(held.into_iter().map(Delivery::ack).count());
    }
    assert!(rounds.iter().sum::<usize>() >= HANDLERS * ROUNDS / 2, "its rounds were {rounds:?}");
}

async fn two_kills_leave_half_speed(case: Case) {
    keeps_half_its_speed(case, Order::Any, 1).await;
}

async fn two_kills_leave_half_speed_per_key(case: Case) {
    keeps_half_its_speed(case, Order::PerKey, 1).await;
}

async fn two_kills_leave_half_speed_with_many_partitions(case: Case) {
    let partitions = case.size(64, 16);
    keeps_half_its_speed(case, Order::Any, partitions).await;
}

async fn two_kills_leave_half_speed_per_key_with_many_partitions(case: Case) {
    let partitions = case.size(64, 16);
    keeps_half_its_speed(case, Order::PerKey, partitions).await;
}

async fn dies_alone(case: Case, order: Order, partitions: u32) {
    const KILLER: u64 = 25;
    let admin = log_with(&case, order, partitions, 600).await;
    let (mut worker, mut deaths_of_worker) = (Worker::start(&case, 0).await, 0);
    let mut rounds = 0;
    while lag(&admin).await.lag > 0 {
        let held = worker.round().await;
        rounds += usize::from(!held.is_empty());
        assert!(held.iter().all(|it| number(it) == KILLER || it.attempt() == 1));
        if held.iter().any(|delivery| number(delivery) == KILLER) {
            assert!(held.len() == 1 || held.iter().all(|delivery| delivery.attempt() == 1));
            worker.kill();
            deaths_of_worker += 1;
            assert!(deaths_of_worker <= 8, "the killer keeps coming back");
            worker = Worker::start(&case, deaths_of_worker).await;
        } else {
            held.into_iter().for_each(Delivery::ack);
        }
    }
    let dead = deaths(&admin).await.into_iter().map(|(number, attempts, _)| (number, attempts));
    assert_eq!(Vec::from_iter(dead), [(KILLER, 2)]);
    // With a round for each suspect, there would be 200.
    assert!(rounds <= 60, "it took {rounds} rounds");
}

async fn an_event_that_kills_200_handlers_dies_alone(case: Case) {
    dies_alone(case, Order::Any, 1).await;
}

async fn it_dies_alone_per_key_with_many_partitions(case: Case) {
    dies_alone(case, Order::PerKey, 16).await;
}
