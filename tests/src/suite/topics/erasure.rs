//! After an erasure, nothing that Rheo stores or holds has the key's data.

use rheo_core::{ErrorKind, Format, MemoryModel, Settled, prelude::*, store::PageRow};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, companions, data::*, paged, steps::*},
    wait::{PATIENCE, until, within},
};

tests![
    a_marker_goes_from_workflows_timers_scheduled_events_and_snapshots,
    a_handler_can_erase_the_key_of_its_own_event,
    what_a_consumer_had_prefetched_or_read_comes_out_erased,
    what_a_log_has_just_appended_comes_out_erased_whoever_erases_it,
    what_a_frozen_receive_had_claimed_comes_out_erased,
    a_late_verdict_on_a_receipt_brings_no_reason_back,
    a_copy_that_a_seek_has_overtaken_does_not_arrive_after_an_erasure,
    a_command_that_stalls_across_an_erasure_leaves_no_snapshot,
    a_sender_that_stalls_across_an_erasure_carries_nothing_forward,
    a_second_import_erases_what_has_been_erased_at_its_source,
    processors_pass_over_an_erased_event_that_they_cannot_decode,
    an_erasure_names_the_streams_that_have_derived_events,
];
tests![with pages of 8:
    a_marker_is_nowhere_once_its_key_is_erased,
    a_page_that_a_frozen_settle_writes_after_an_erasure_is_deleted,
];

const MARKER: &str = "MARKER-7f3a";
const KEY: &str = "ann";

/// An event of [`KEY`]. Some are too large for a page of the database.
fn marked(n: u64) -> Event {
    let filler = "x".repeat([10, 500, 9000][n as usize % 3]);
    let event = Event::json("marked", &serde_json::json!({ "filler": filler, "name": MARKER }));
    event.unwrap().with_id(n.to_string()).with_key(KEY).with_header("from", MARKER)
}

/// A reason that quotes the payload's end, as serde's do.
fn quoting(record: &Record) -> String {
    let payload = String::from_utf8_lossy(record.payload());
    format!("cannot use {}", &payload[payload.len().saturating_sub(30)..])
}

/// All that the log's calls give.
async fn shown(log: &Log) -> String {
    let mut shown = String::new();
    for stream in log.streams().await.unwrap() {
        let export: Vec<_> = log.export(&stream.name).await.unwrap().try_collect().await.unwrap();
        for record in export {
            let headers = Vec::from_iter(record.headers());
            shown += &format!("{} {headers:?}", String::from_utf8_lossy(record.payload()));
        }
        for group in &stream.groups {
            shown += &format!("{:?}", log.pending(&stream.name, group).await.unwrap());
            shown += &format!("{:?}", log.dead_letters(&stream.name, group).await.unwrap());
            shown += &format!("{:?}", log.lag(&stream.name, group).await.unwrap());
        }
    }
    shown
}

async fn assert_nowhere(case: &Case, log: &Log) {
    assert!(!shown(log).await.contains(MARKER), "a call gives it");
    assert_eq!(case.fixture().search(MARKER).await.unwrap_or_default(), [""; 0]);
}

async fn a_marker_is_nowhere_once_its_key_is_erased(case: Case) {
    let event = |n| if n % 2 == 0 { marked(n) } else { one(n).with_key("bob") };
    let log = case.log_with(1, (0..200).map(event)).await;
    log.index_field(STREAM, Field::new("name")).await.unwrap();
    let group = log.create_group(STREAM, GROUP).retry_delay(HOUR).max_retry_delay(HOUR);
    group.await.unwrap();
    let settle = |delivery: Delivery| {
        let reason = quoting(&delivery);
        match number(&delivery) {
            ..10 => delivery.ack(),
            10..40 => delivery.reject(reason),
            _ => delivery.retry(reason),
        }
    };
    paged::handle(&case, 200, settle).await;
    // Trimmed events, dead letters that outlive them, and some that are redriven or discarded.
    assert_eq!(log.trim(STREAM).keep(180).await.unwrap().events, 20);
    log.dead_letters(STREAM, GROUP).limit(2).discard().await.unwrap();
    log.dead_letters(STREAM, GROUP).limit(4).redrive().await.unwrap();
    paged::handle(&case, 4, |it| {
        let reason = quoting(&it);
        it.retry(reason)
    })
    .await;
    paged::Pages::of(&case).await.assert_in_use().await;
    // Handlers that have the payload, and fail only later.
    log.append(STREAM, [marked(200), marked(202)]).await.unwrap();
    let mut consumer = eager(&log).await;
    let [retried, rejected] = hold_next(&mut consumer).await;
    assert!(shown(&log).await.contains(MARKER));
    assert_ne!(case.fixture().search(MARKER).await, Some(Vec::new()));

    log.erase(STREAM, KEY).await.unwrap();
    assert_nowhere(&case, &log).await;
    retried.retry(MARKER);
    rejected.reject(MARKER);
    paged::close(consumer).await;
    assert_nowhere(&case, &log).await;

    // The other key has lost nothing, and every event is still owed.
    let shown = shown(&log).await;
    assert!((21..200).step_by(2).all(|n| shown.contains(&format!(r#"cannot use {{\"n\":{n}}}"#))));
    let left = paged::drain_later(&case, false).await;
    assert_eq!(numbers(&left), Vec::from_iter((12..16).chain(40..=200)));
    assert!(left.iter().all(|it| (it.format() == Format::Erased) == (it.key() == Some(KEY))));
}

async fn a_marker_goes_from_workflows_timers_scheduled_events_and_snapshots(case: Case) {
    let log = case.log_with(2, []).await;
    companions::fill(&log, STREAM, KEY, MARKER).await;
    companions::fill(&log, STREAM, "bob", "kept").await;
    for suffix in [".collector.state", ".rheo-scheduled", ".rheo-snapshots"] {
        let has_marker = |it: &Record| String::from_utf8_lossy(it.payload()).contains(MARKER);
        assert!(
            found(log.query(&format!("{STREAM}{suffix}"))).await.iter().any(has_marker),
            "{suffix}"
        );
    }
    let erased = log.erase(STREAM, KEY).with_report().await.unwrap();
    assert_eq!(erased.derived_in, [companions::COUNTS]);
    assert_nowhere(&case, &log).await;

    // Only the other key's events are sent when their time comes.
    let (later, _) = case.log_after(HOUR * 2).await;
    companions::run_workflow(&later, STREAM).await;
    let sent = found(log.query(STREAM).event_type("later")).await;
    assert_eq!(Vec::from_iter(sent.iter().map(|it| it.key())), [Some("bob"); 3]);
    assert_nowhere(&case, &log).await;
}

async fn a_handler_can_erase_the_key_of_its_own_event(case: Case) {
    let log = case.log_with(1, [marked(0)]).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = eager(&log).await;
    let delivery = next(&mut consumer).await;
    assert_eq!(within("the erasure", log.erase(STREAM, KEY).into_future()).await.unwrap(), 1);
    delivery.ack_confirmed().await.unwrap();
    assert_eq!(lag(&log).await.lag, 0);
}

async fn what_a_consumer_had_prefetched_or_read_comes_out_erased(case: Case) {
    let admin = case.log_with(1, (0..300).map(marked)).await;
    admin.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut consumer = eager(&log).await;
    let before = ack_until_prefetching(&mut consumer).await.len();
    store.on_every(Call::Scan, Fault::FreezeReply);
    admin.erase(STREAM, KEY).await.unwrap();
    store.heal();
    for _ in before..300 {
        assert_eq!(acked(next(&mut consumer).await).format(), Format::Erased);
    }
}

async fn what_a_log_has_just_appended_comes_out_erased_whoever_erases_it(case: Case) {
    let (other, log) = (case.log_with(1, []).await, case.log().await);
    for group in [GROUP, "idle"] {
        log.create_group(STREAM, group).await.unwrap();
    }
    // With a consumer, the log caches what it appends.
    let (mut running, _idle) = (consumer(&log).await, log.consumer(STREAM, "idle").await.unwrap());
    for (n, eraser) in (0..).zip([&log, &other]) {
        log.append(STREAM, [marked(n)]).await.unwrap();
        eraser.erase(STREAM, KEY).await.unwrap();
        assert_eq!(acked(next(&mut running).await).format(), Format::Erased);
        settled(&log).await;
    }

    // A group that is made afterwards has no mark to go by.
    drop(running);
    log.append(STREAM, [marked(2)]).await.unwrap();
    other.erase(STREAM, KEY).await.unwrap();
    let last = Start::Positions(vec![Position::new(0, 3)]);
    log.create_group(STREAM, "later").start(last).await.unwrap();
    assert_eq!(drain_group(&log, "later").await[0].format(), Format::Erased);
}

/// A log that has `count` marked events, and a group in which nothing comes back by itself.
async fn for_receipts(case: &Case, count: u64) -> Log {
    let log = case.log_with(1, (0..count).map(marked)).await;
    let group = log.create_group(STREAM, GROUP).lease(HOUR).longest_hold(HOUR * 2);
    group.retry_delay(HOUR).max_retry_delay(HOUR).await.unwrap();
    log
}

async fn what_a_frozen_receive_had_claimed_comes_out_erased(case: Case) {
    let admin = for_receipts(&case, 1).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapLedger, Fault::FreezeReply);
    let receive = tokio::spawn(log.receive(STREAM, GROUP).wait(PATIENCE).into_future());
    until("the claim to freeze", async || store.frozen() == 1).await;
    within("the erasure", admin.erase(STREAM, KEY)).await.unwrap();
    store.heal();
    let received = receive.await.unwrap().unwrap();
    assert_eq!((received[0].format(), received[0].attempt()), (Format::Erased, 1));
}

async fn a_late_verdict_on_a_receipt_brings_no_reason_back(case: Case) {
    let log = for_receipts(&case, 3).await;
    let received = log.receive(STREAM, GROUP).max(3).wait(PATIENCE).await.unwrap();
    // Later by more than a handover, so that there is nothing to wait for.
    let (later, _) = case.log_after(HOUR / 60).await;
    later.erase(STREAM, KEY).await.unwrap();

    let extended = later.extend(STREAM, GROUP, [received[2].receipt()], Some(HOUR * 2)).await;
    assert_eq!(extended.unwrap(), [Settled::Applied]);
    for (event, verdict) in received.iter().zip([Verdict::Retry, Verdict::Reject, Verdict::Reject])
    {
        let settled = log.settle(STREAM, GROUP, [event.receipt()], verdict(quoting(event))).await;
        assert_eq!(settled.unwrap(), [Settled::Applied]);
    }
    assert_eq!(lag(&log).await.dead, 2);
    assert_nowhere(&case, &log).await;
}

async fn a_page_that_a_frozen_settle_writes_after_an_erasure_is_deleted(case: Case) {
    for_receipts(&case, 200).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::PutPages, Fault::Freeze);
    let retry_all = async {
        while let [event] = &log.receive(STREAM, GROUP).await.unwrap()[..] {
            let verdict = Verdict::Retry(quoting(event));
            log.settle(STREAM, GROUP, [event.receipt()], verdict).await.unwrap();
            if store.calls(Call::PutPages) > 0 {
                break;
            }
        }
    };
    let erase = async {
        until("a page to freeze", async || store.frozen() == 1).await;
        case.log_after(HOUR / 60).await.0.erase(STREAM, KEY).await.unwrap();
        store.heal();
    };
    tokio::join!(retry_all, erase);
    let pages = paged::Pages::of(&case).await;
    let has_marker = |row: &PageRow| String::from_utf8_lossy(&row.bytes).contains(MARKER);
    until("the page to go", async || !pages.rows().await.iter().any(has_marker)).await;
}

async fn a_copy_that_a_seek_has_overtaken_does_not_arrive_after_an_erasure(case: Case) {
    let admin = case.log_with(1, [marked(0)]).await;
    admin.create_group(STREAM, GROUP).await.unwrap();
    // The event dies while the seek is under way.
    let (operator, seeking) = case.faulty_log().await;
    seeking.on_next(1, Call::SwapCatalog, Fault::Freeze);
    let seek = tokio::spawn(operator.seek_group(STREAM, GROUP, Start::End).into_future());
    until("the seek to freeze", async || seeking.frozen() == 1).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::PutDead, Fault::Freeze);
    let mut consumer = consumer(&log).await;
    next(&mut consumer).await.reject(MARKER);
    until("the copy to freeze", async || store.frozen() == 1).await;
    seeking.heal();
    seek.await.unwrap().unwrap();

    admin.erase(STREAM, KEY).await.unwrap();
    store.heal();
    paged::close(consumer).await;
    assert_nowhere(&case, &admin).await;
}

async fn a_command_that_stalls_across_an_erasure_leaves_no_snapshot(case: Case) {
    let admin = case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    let notes = companions::notes(&log, STREAM);
    notes.execute(KEY, MARKER.into()).await.unwrap().unwrap();
    store.on_next(1, Call::Append, Fault::Freeze);
    let erase = async {
        until("the command to freeze", async || store.frozen() == 1).await;
        admin.erase(STREAM, KEY).await.unwrap();
        store.heal();
    };
    futures::join!(notes.execute(KEY, "late".into()), erase).0.unwrap().unwrap();
    assert_eq!(notes.load(KEY).await.unwrap().0, ["late"]);
    assert_nowhere(&case, &admin).await;

    notes.execute(KEY, "later".into()).await.unwrap().unwrap();
    let snapshots = found(admin.query("orders.rheo-snapshots").by_position()).await;
    assert_eq!(snapshots.last().unwrap().format(), Format::Json);
}

async fn a_sender_that_stalls_across_an_erasure_carries_nothing_forward(case: Case) {
    let admin = case.log_with(1, []).await;
    admin.create_group(STREAM, GROUP).await.unwrap();
    admin.schedule(STREAM, HOUR * 24 * 365, [marked(0)]).await.unwrap();
    admin.update_group("orders.rheo-scheduled", "sender").lease(SHORT_LEASE).await.unwrap();
    let (operator, erasing) = case.faulty_log().await;
    erasing.on_next(1, Call::Erase, Fault::Freeze);
    let erase = tokio::spawn(operator.erase(STREAM, KEY).into_future());
    until("the erasure to freeze", async || erasing.frozen() == 1).await;

    // To this sender the event has waited for a week, so it stores a copy.
    let (log, store) = case.log_after(HOUR * 24 * 7).await;
    store.on_next(1, Call::Append, Fault::Freeze);
    let consumer = consumer(&log).await;
    until("the sender to freeze", async || store.frozen() == 1).await;
    store.on_all(Fault::Freeze);
    erasing.heal();
    within("the erasure", erase).await.unwrap().unwrap();
    store.heal();
    drop(consumer);
    log.close().await.unwrap();
    assert_nowhere(&case, &admin).await;
}

async fn a_second_import_erases_what_has_been_erased_at_its_source(case: Case) {
    let (source, log) = (Log::memory(), case.log().await);
    source.create_stream(STREAM).await.unwrap();
    let copy = async || {
        let export = source.export(STREAM).await.unwrap();
        log.import(STREAM, export.manifest(), export).await.unwrap();
    };
    companions::fill(&source, STREAM, KEY, MARKER).await;
    copy().await;
    assert!(shown(&log).await.contains(MARKER));
    source.erase(STREAM, KEY).await.unwrap();
    companions::fill(&source, STREAM, KEY, "kept").await;
    // This import is cut off within its erasure.
    let (cut_off, store) = case.faulty_log().await;
    store.on_every(Call::SwapLedger, Fault::Fail(ErrorKind::Denied));
    let export = source.export(STREAM).await.unwrap();
    fails(ErrorKind::Denied, cut_off.import(STREAM, export.manifest(), export).await);
    for _ in 0..2 {
        copy().await;
        assert_nowhere(&case, &log).await;
        assert_eq!(records(&log).await, records(&source).await);
        assert_eq!(log.scheduled(STREAM).count().await, 3);
    }
}

async fn processors_pass_over_an_erased_event_that_they_cannot_decode(case: Case) {
    struct Payloads;

    impl Projector<Vec<u64>> for Payloads {
        async fn apply(&mut self, all: &mut Vec<u64>, records: &[Record]) -> Result<(), Failure> {
            records.iter().try_for_each(|it| it.decode().map(|n| all.push(n)))?;
            Ok(())
        }
    }

    impl Workflow for Payloads {
        type State = ();

        fn decide(&self, (): &mut (), input: &Record) -> Result<Vec<Emit>, Failure> {
            let n: u64 = input.decode().map_err(Failure::reject)?;
            Ok(vec![Emit::now(Event::json("echo", &n)?).to("echoes")])
        }
    }

    let event = |n: u64| Event::json("n", &n).unwrap().with_key([KEY, "bob"][n as usize % 2]);
    let log = case.log_with(1, (0..4).map(event)).await;
    log.create_stream("echoes").await.unwrap();
    log.erase(STREAM, KEY).await.unwrap();
    log.append(STREAM, [event(4)]).await.unwrap();
    let model = MemoryModel::default();
    let runner = log.runner(STREAM).with(Processor::projector("model", &model, Payloads));
    let runner = runner.with(Processor::workflow("echo", Payloads));
    let runner = runner.until_caught_up().await.unwrap();
    within("the processors", runner.finished()).await.unwrap();
    runner.close().await.unwrap();

    assert_eq!(model.get().await, [1, 3, 4]);
    let echoes = found(log.query("echoes")).await;
    assert_eq!(sorted(echoes.iter().map(|it| it.decode::<u64>().unwrap())), [1, 3, 4]);
    assert!(log.lags(STREAM).await.unwrap().iter().all(|it| it.lag() + it.dead() == 0));
}

async fn an_erasure_names_the_streams_that_have_derived_events(case: Case) {
    let own_effect = marked(1).with_causation("0");
    let log = case.log_with(2, [marked(0), own_effect, one(2).with_key("bob")]).await;
    for (stream, cause) in [("invoices", "0"), ("audit", "1"), ("other", "2")] {
        log.create_stream(stream).await.unwrap();
        log.append(stream, [one(9).with_key("x").with_causation(cause)]).await.unwrap();
    }
    let erased = log.erase(STREAM, KEY).with_report().await.unwrap();
    assert_eq!((erased.events, erased.derived_in), (2, vec!["audit".into(), "invoices".into()]));
    let has_server = case.fixture().url().is_some_and(|url| url.contains("://"));
    assert_eq!(erased.in_journal, has_server);

    log.erase("audit", "x").await.unwrap();
    assert_eq!(log.erase(STREAM, KEY).with_report().await.unwrap().derived_in, ["invoices"]);
}
