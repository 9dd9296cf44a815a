//! Entities: commands, rivals, command ids, snapshots and trimmed histories.

use futures::future::join_all;
use rheo_core::{Entities, ErrorKind, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::at, steps::*},
};

tests![
    rivals_never_overdraw_an_account,
    events_count_in_the_order_of_appending_whoever_appended_them,
    a_command_with_an_id_is_carried_out_once,
    a_command_costs_one_read_and_one_write,
    commands_on_one_key_cost_no_more_at_once_than_in_turn,
    a_snapshot_spares_reading_and_counts_only_while_it_is_true,
    nothing_is_decided_on_a_trimmed_history,
];

#[derive(Debug, Default, Serialize, Deserialize)]
struct Account(i64);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Change {
    Moved(i64),
    Doubled,
}

impl Entity for Account {
    type Command = i64;
    type Event = Change;
    type Error = i64;

    fn decide(&self, &cents: &i64) -> Result<Vec<Change>, i64> {
        if self.0 + cents < 0 { Err(self.0) } else { Ok(vec![Change::Moved(cents)]) }
    }

    fn evolve(&mut self, change: &Change) {
        self.0 += if let Change::Moved(cents) = change { *cents } else { self.0 };
    }
}

async fn moved(accounts: &Entities<Account>, key: &str, cents: i64) -> i64 {
    accounts.execute(key, cents).await.unwrap().unwrap().state.0
}

async fn rivals_never_overdraw_an_account(case: Case) {
    assert_eq!(Account::given([Change::Moved(3)]).when(-3).then([Change::Moved(-3)]).0, 0);
    let logs = [case.log_with(2, []).await, case.log().await];
    let accounts = logs.map(|log| log.entities::<Account>(STREAM));
    moved(&accounts[0], "a", 5).await;
    let answers = join_all((0..8).map(|n| accounts[n % 2].execute("a", -1))).await;
    let refusals: Vec<_> = answers.into_iter().filter_map(|answer| answer.unwrap().err()).collect();
    assert_eq!((refusals, accounts[1].load("a").await.unwrap().0), (vec![0; 3], 0));
}

async fn events_count_in_the_order_of_appending_whoever_appended_them(case: Case) {
    let log = case.log_with(2, []).await;
    let accounts = log.entities::<Account>(STREAM);
    moved(&accounts, "a", 5).await;
    let backdated = Event::typed(&Change::Doubled).unwrap().with_key("a").with_time(at(0));
    log.append(STREAM, [backdated]).await.unwrap();
    assert_eq!(moved(&accounts, "a", 1).await, 11);
    let typed = log.query(STREAM).by_position().decode_typed::<Change>().map_ok(|it| it.0);
    let changes: Vec<_> = typed.try_collect().await.unwrap();
    assert_eq!(changes, [Change::Moved(5), Change::Doubled, Change::Moved(1)]);

    log.append(STREAM, [Event::bytes("Frozen", "").with_key("a")]).await.unwrap();
    assert_mentions(&fails(ErrorKind::Invalid, accounts.execute("a", 1).await), ["Frozen"]);
    log.create_group(STREAM, GROUP).await.unwrap();
    let decoded = catching_up(&log).await.decode_typed::<Change>().map(Delivery::ack);
    assert_eq!(decoded.count().await, 3);
}

async fn a_command_with_an_id_is_carried_out_once(case: Case) {
    case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    log.set_patience(std::time::Duration::ZERO);
    let plain = log.entities::<Account>(STREAM);
    store.on_next(1, Call::Append, Fault::LoseReply);
    fails(ErrorKind::OutcomeUnknown, plain.execute_once("a", "c-1", 5).await);
    log.set_patience(HOUR);
    for accounts in [plain.clone(), plain.with_snapshots("v1", 1)] {
        moved(&accounts, "a", 1).await;
        let again = accounts.execute_once("a", "c-1", -99).await.unwrap().unwrap();
        assert_eq!((again.is_duplicate, again.events), (true, vec![Change::Moved(5)]));
        assert!(
            join_all([0, 0].map(|_| accounts.execute_once("b", "c-1", 2)))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert_eq!(accounts.load("b").await.unwrap().0, 2);
    }
}

async fn a_command_costs_one_read_and_one_write(case: Case) {
    case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    let accounts = log.entities::<Account>(STREAM);
    moved(&accounts, "a", 1).await;
    let before = store.all_calls();
    moved(&accounts, "a", 1).await;
    assert_eq!(store.all_calls() - before, 2);
}

async fn commands_on_one_key_cost_no_more_at_once_than_in_turn(case: Case) {
    case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    log.set_patience(HOUR);
    let deposit = async || moved(&log.entities(STREAM), "a", 1).await;
    deposit().await;
    let before = store.all_calls();
    let mut balances = join_all((0..40).map(|_| deposit())).await;
    balances.sort_unstable();
    assert_eq!(balances, Vec::from_iter(2..42));
    let calls = store.all_calls() - before;
    assert!(calls < 3 * 40, "{calls} calls");
}

async fn a_snapshot_spares_reading_and_counts_only_while_it_is_true(case: Case) {
    let one = || Event::typed(&Change::Moved(1)).unwrap().with_key("a");
    // The full size takes more than one read.
    let many = case.size(600, 30);
    case.log_with(2, (0..many).map(|_| one())).await;
    let (log, store) = case.faulty_log().await;
    let accounts = log.entities::<Account>(STREAM).with_snapshots("v1", 10);
    assert_eq!(moved(&accounts, "a", 1).await, many + 1);
    let read = |before: usize| store.traffic().rows_read - before;
    let before = read(0);
    assert_eq!(moved(&accounts, "a", 1).await, many + 2);
    assert!(read(before) < 5, "{} rows were read", read(before));

    let before = read(0);
    assert_eq!(accounts.clone().with_snapshots("v2", 10).load("a").await.unwrap().0, many + 2);
    assert!(read(before) > many as usize);
    assert!(log.stream("orders.rheo-snapshots").await.unwrap().retention.max_age.is_some());
    log.erase(STREAM, "a").await.unwrap();
    assert_eq!(moved(&accounts, "a", 1).await, 1);
}

async fn nothing_is_decided_on_a_trimmed_history(case: Case) {
    let log = case.log_with(1, []).await;
    let accounts = log.entities::<Account>(STREAM);
    for key in ["gone", "cut", "whole", "cut"] {
        moved(&accounts, key, 5).await;
    }
    log.trim(STREAM).keep(2).await.unwrap();
    for key in ["gone", "cut"] {
        assert_mentions(&fails(ErrorKind::Conflict, accounts.execute(key, 1).await), ["trimmed"]);
        fails(ErrorKind::Conflict, accounts.load(key).await);
    }
    assert_eq!(moved(&accounts, "whole", 1).await, 6);
}
