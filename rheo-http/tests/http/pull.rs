//! Receiving and settling.

use std::time::{Duration, Instant};

use futures::{StreamExt, future::join_all};
use serde_json::{Value, json};

use crate::{
    harness::{Database, G, S, each, numbered},
    wait::{until, within},
};

tests![
    a_receipt_outlives_its_server_and_settles_once,
    a_receipt_is_refused_once_its_lease_has_gone_to_another,
    each_verb_costs_what_it_does_in_rust,
    a_key_has_one_event_out_whoever_consumes,
    one_receive_takes_from_every_partition,
    long_polls_are_woken_by_an_append_elsewhere,
    an_event_that_is_always_abandoned_dies_alone,
    a_pause_and_a_seek_hold_at_once,
    a_delayed_event_comes_when_it_is_due,
    a_dead_letter_can_block_its_key,
    what_was_read_ahead_of_an_erasure_comes_out_erased,
    a_stop_answers_long_polls,
];

async fn a_receipt_outlives_its_server_and_settles_once(database: Database) {
    let first = database.serve_group(3, json!({})).await;
    let second = database.serve().await;
    let one = second.receive(1, 0).await;
    // The second server's copy of the ledger knows nothing of these.
    let two = first.receive(5, 0).await;
    assert_eq!((each(&two, "payload"), each(&two, "attempt")), (json!([1, 2]), json!([1, 1])));
    drop(first);
    assert_eq!(second.ack(&two).await, json!(["ok", "ok"]));
    let twice = json!([one[0], one[0], two[0]]);
    assert_eq!(second.ack(&twice).await, json!(["ok", "already_settled", "already_settled"]));
    assert_eq!(second.lag().await["lag"], 0);
    assert_eq!(second.receive(1, 0).await, json!([]));
}

async fn a_receipt_is_refused_once_its_lease_has_gone_to_another(database: Database) {
    let served = database.serve_group(1, json!({ "lease_seconds": 0.3 })).await;
    let (old, new) = (served.receive(1, 0).await, served.receive(1, 30).await);
    assert_eq!((&new[0]["payload"], &new[0]["attempt"]), (&json!(0), &json!(1)));
    for verb in ["ack", "retry", "reject", "release", "extend"] {
        assert_eq!(served.settle(verb, &old, json!({})).await, json!(["lease_lost"]), "{verb}");
    }
    assert_eq!(served.settle("extend", &new, json!({ "delay_seconds": 600 })).await, json!(["ok"]));
    assert_eq!(served.receive(1, 1).await, json!([]));
    assert_eq!(served.ack(&new).await, json!(["ok"]));
    served
        .post(&format!("{G}/ack"), json!({ "receipts": ["0:1"] }))
        .await
        .fails(400, "Invalid", "receipt");
}

async fn each_verb_costs_what_it_does_in_rust(database: Database) {
    let served =
        database.serve_group(2, json!({ "max_attempts": 2, "retry_delay_seconds": 0.01 })).await;
    for (verb, more, attempt) in [
        ("release", json!({}), 1),
        ("release", json!({ "delay_seconds": 0.05 }), 1),
        ("retry", json!({ "reason": "first" }), 1),
        ("retry", json!({ "reason": "last", "delay_seconds": 0 }), 2),
    ] {
        let both = served.receive(2, 30).await;
        assert_eq!(each(&both, "attempt"), json!([attempt, attempt]));
        assert_eq!(served.settle(verb, &both, more).await, json!(["ok", "ok"]));
    }
    served.log.append("s", numbered(2..3)).await.unwrap();
    served.settle("reject", &served.receive(2, 30).await, json!({ "reason": "no" })).await;
    let dead = served.get(&format!("{G}/dead")).await.ok()["dead"].take();
    assert_eq!(each(&dead, "reason"), json!(["last", "last", "no"]));

    served.post(&format!("{G}/dead/redrive"), json!({ "filter": { "id": "2" } })).await.ok();
    let back = served.receive(2, 30).await;
    assert_eq!((each(&back, "payload"), each(&back, "redriven")), (json!([2]), json!([true])));
}

async fn a_key_has_one_event_out_whoever_consumes(database: Database) {
    let served = database.serve_group(6, json!({ "order": "key" })).await;
    let firsts = served.receive(10, 0).await;
    assert_eq!(each(&firsts, "payload"), json!([0, 1, 2]));
    assert_eq!(served.receive(10, 0).await, json!([]));

    served.ack(&json!([firsts[1]])).await;
    let mut consumer = database.log().await.consumer("s", "g").await.unwrap();
    let delivery = within("the freed key", consumer.next()).await.unwrap();
    assert_eq!(delivery.id(), "4");
    delivery.ack_confirmed().await.unwrap();
    let control = consumer.control();
    drop(consumer);
    control.closed().await.unwrap();

    served.settle("retry", &json!([firsts[0]]), json!({ "delay_seconds": 3600 })).await;
    served.ack(&json!([firsts[2]])).await;
    assert_eq!(each(&served.receive(10, 0).await, "payload"), json!([5]));
}

async fn one_receive_takes_from_every_partition(database: Database) {
    let served = database.serve().await;
    served.log.create_stream("s").partitions(16).await.unwrap();
    served.log.create_group("s", "g").await.unwrap();
    assert_eq!(served.receive(1, 0).await, json!([]));
    served.log.append("s", numbered(0..100).map(|it| it.clone().with_key(it.id()))).await.unwrap();
    let (most, rest) = (served.receive(70, 0).await, served.receive(70, 0).await);
    assert_eq!(served.ack(&most).await, json!(vec!["ok"; 70]));
    assert_eq!(served.ack(&rest).await, json!(vec!["ok"; 30]));
}

async fn long_polls_are_woken_by_an_append_elsewhere(database: Database) {
    let (served, producer) = (database.serve_group(0, json!({})).await, database.log().await);
    let polls = join_all((0..20).map(|_| served.receive(1, 50)));
    let (received, _) = tokio::join!(polls, async {
        assert_eq!(served.receive(1, 1).await, json!([]));
        producer.append("s", numbered(0..20)).await.unwrap()
    });
    let mut numbers: Vec<_> =
        received.iter().map(|it| it[0]["payload"].as_u64().unwrap()).collect();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..20));
}

async fn an_event_that_is_always_abandoned_dies_alone(database: Database) {
    let settings = json!({ "lease_seconds": 0.3, "max_attempts": 1 });
    let served = database.serve_group(3, settings).await;
    until("the group to settle", async || {
        let batch = served.receive(10, 1).await;
        if !each(&batch, "payload").as_array().unwrap().contains(&json!(1)) {
            served.ack(&batch).await;
        }
        served.lag().await["lag"] == 0
    })
    .await;
    assert_eq!(each(&served.get(&format!("{G}/dead")).await.ok()["dead"], "payload"), json!([1]));
}

async fn a_pause_and_a_seek_hold_at_once(database: Database) {
    let (served, operator) = (database.serve_group(2, json!({})).await, database.serve().await);
    let first = served.receive(1, 0).await;
    operator.post(&format!("{G}/pause"), Value::Null).await.ok();
    assert_eq!(served.receive(1, 0).await, json!([]));
    operator.post(&format!("{G}/resume"), Value::Null).await.ok();
    operator.post(&format!("{G}/seek"), json!({ "to": "beginning" })).await.ok();
    assert_eq!(served.ack(&first).await, json!(["lease_lost"]));

    let both = served.receive(5, 0).await;
    operator.call("DELETE", G, Value::Null).await.ok();
    served.post(&format!("{G}/receive"), Value::Null).await.fails(404, "NotFound", "\"g\"");
    operator.call("PUT", G, Value::Null).await.ok();
    assert_eq!(served.ack(&both).await, json!(["lease_lost", "lease_lost"]));
    assert_eq!(each(&served.receive(5, 0).await, "payload"), json!([0, 1]));
}

async fn a_delayed_event_comes_when_it_is_due(database: Database) {
    let (served, began) = (database.serve_group(0, json!({})).await, Instant::now());
    let body =
        json!({ "events": [{ "type": "t", "id": "a", "payload": 7 }], "delay_seconds": 0.5 });
    let answer = served.post(&format!("{S}/events"), body).await.ok();
    assert_eq!(answer, json!({ "results": [{ "id": "a" }], "scheduled": 1, "duplicates": 0 }));
    assert_eq!(each(&served.receive(1, 30).await, "payload"), json!([7]));
    assert!(began.elapsed() >= Duration::from_millis(500));
}

async fn a_dead_letter_can_block_its_key(database: Database) {
    let served = database.serve_group(3, json!({ "order": "strict", "block_on_dead": true })).await;
    let first = served.receive(10, 0).await;
    assert_eq!(served.settle("reject", &first, json!({})).await, json!(["ok"]));
    assert_eq!(served.ack(&first).await, json!(["already_settled"]));
    assert_eq!(served.receive(10, 0).await, json!([]));
    served.post(&format!("{G}/dead/discard"), json!({ "all": true })).await.ok();
    assert_eq!(each(&served.receive(10, 0).await, "payload"), json!([1]));
}

async fn what_was_read_ahead_of_an_erasure_comes_out_erased(database: Database) {
    let served = database.serve_group(4, json!({ "order": "strict", "lease_seconds": 600 })).await;
    // This reads ahead, to the key's second event.
    served.ack(&served.receive(10, 0).await).await;
    database.log().await.erase("s", "k0").await.unwrap();
    for erased in [Value::Null, Value::Null, true.into()] {
        let next = served.receive(10, 0).await;
        assert_eq!((&next[0]["erased"], served.ack(&next).await), (&erased, json!(["ok"])));
    }
}

async fn a_stop_answers_long_polls(database: Database) {
    let mut served = database.serve_group(0, json!({})).await;
    let (received, ()) = tokio::join!(served.receive(1, 60), async {
        served.receive(1, 1).await;
        served.stop.cancel();
    });
    assert_eq!(received, json!([]));
    within("the server to end", &mut served.task).await.unwrap();
    served.log.close().await.unwrap();
}
