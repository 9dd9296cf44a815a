//! The `Store` contract for streams, catalogues, ledgers, pages and hints.

use std::time::Duration;

use futures::future::join_all;
use rheo_core::{
    ErrorKind, Timestamp,
    store::{
        GroupId, LastSeen, Ledgers, PageId, PageKey, PageRow, Store, StreamId, StreamRef, Swap, Tag,
    },
};
use tokio::time::timeout;

use crate::{
    suite::{Case, data::numbered, rows::*},
    wait::{until, within},
};

tests![
    a_name_goes_to_one_of_the_streams_that_race_for_it,
    a_stream_loads_as_it_was_created,
    a_deleted_stream_is_gone_though_its_name_is_used_again,
    a_catalogue_swaps_only_from_the_expected_tag,
    a_ledger_swaps_only_from_the_expected_tag,
    one_of_many_racing_swaps_is_applied,
    a_snapshot_holds_the_ledgers_that_were_asked_for,
    a_snapshot_gives_the_bytes_of_every_unknown_tag,
    a_snapshot_reads_a_clock_in_microseconds,
    only_what_a_snapshot_would_show_again_is_unchanged,
    pages_load_whole_and_never_change,
    many_large_pages_go_in_one_call,
    pages_belong_to_one_ledger_and_go_with_its_group,
    a_hint_that_comes_before_the_wait_is_kept,
    a_write_reaches_the_watchers_of_another_process,
];

async fn a_name_goes_to_one_of_the_streams_that_race_for_it(case: Case) {
    let stores = [case.store().await, case.store().await];
    let blank = catalog(&[0]).await;
    let racers = stores
        .iter()
        .cycle()
        .take(8)
        .map(async |store| store.create_stream(&stream("s", 1), &blank).await.unwrap().stream);
    let winners = join_all(racers).await;

    assert!(winners.iter().all(|winner| *winner == winners[0]), "{winners:?}");
    assert_eq!(stores[0].list_streams().await.unwrap().len(), 1);
}

async fn a_stream_loads_as_it_was_created(case: Case) {
    let (writer, reader) = (case.store().await, case.store().await);
    assert!(reader.load_stream("s").await.unwrap().is_none());
    assert!(reader.list_streams().await.unwrap().is_empty());

    let made = StreamRef { id: StreamId(i64::MAX), max_payload: 77, ..stream("s", 3) };
    let first = catalog(&[0, 5, 1 << 40]).await;
    writer.create_stream(&made, &first).await.unwrap();

    let loaded = reader.load_stream("s").await.unwrap().unwrap();
    let listed = reader.list_streams().await.unwrap().pop().unwrap();
    for row in [loaded, listed] {
        assert_eq!((&row.stream, &row.catalog), (&made, &first.blob));
    }
    assert_eq!(heads(&*reader, &made).await, first.floors);
}

async fn a_deleted_stream_is_gone_though_its_name_is_used_again(case: Case) {
    let (stale, other) = (case.store().await, case.store().await);
    let old = create(&*stale, "s", 1).await;
    append(&*stale, &old, numbered(0..3)).await;
    stale.swap_ledger(&old, None, &ledger(GroupId(1), 0).await).await.unwrap();
    stale.put_pages(&old, GroupId(1), 0, &[page(0, 1, 9)]).await.unwrap();
    let tag = stale.snapshot(&old, Ledgers::None, &[]).await.unwrap().catalog.tag;

    other.delete_stream(&old).await.unwrap();
    assert!(stale.load_stream("s").await.unwrap().is_none());
    let new = create(&*other, "s", 1).await;
    stale.delete_stream(&old).await.unwrap();

    let errors = [
        stale.append(&old, batch(&old, numbered(3..4))).await.unwrap_err(),
        stale.snapshot(&old, Ledgers::All, &[]).await.unwrap_err(),
        stale.swap_catalog(&old, tag, &catalog(&[0]).await).await.unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::NotFound), "{errors:?}");
    let fresh = stale.snapshot(&new, Ledgers::All, &[]).await.unwrap();
    assert_eq!((fresh.heads, fresh.ledgers.len()), (vec![0], 0));
    assert!(scan(&*stale, &new, 0).await.is_empty());
    assert_eq!(pages(&*stale, &new, 1, 0).await, []);
    assert_eq!(stale.list_pages(&old, GroupId(1), 0).await.unwrap_or_default(), []);
}

async fn a_catalogue_swaps_only_from_the_expected_tag(case: Case) {
    let (store, other) = (case.store().await, case.store().await);
    let s = stream("s", 1);
    let (first, second, third) = (catalog(&[0]).await, catalog(&[0]).await, catalog(&[9]).await);
    store.create_stream(&s, &first).await.unwrap();

    assert_eq!(store.swap_catalog(&s, first.blob.tag, &second).await.unwrap(), Swap::Applied);
    let beaten = other.swap_catalog(&s, first.blob.tag, &third).await.unwrap();
    assert_eq!(beaten, Swap::Conflict(Some(second.blob.clone())));

    let now = other.snapshot(&s, Ledgers::None, &[]).await.unwrap();
    assert_eq!((now.catalog, now.heads), (second.blob, vec![0]));
}

async fn a_ledger_swaps_only_from_the_expected_tag(case: Case) {
    let (store, other) = (case.store().await, case.store().await);
    let s = create(&*store, "s", 1).await;
    let (first, mut second) = (ledger(GroupId(1), 0).await, ledger(GroupId(1), 0).await);
    second.blob.bytes = (0..=255).cycle().take(1 << 20).collect();
    second.cursor = i64::MAX as u64;

    assert_eq!(store.swap_ledger(&s, Some(Tag(1)), &first).await.unwrap(), Swap::Conflict(None));
    assert_eq!(store.swap_ledger(&s, None, &first).await.unwrap(), Swap::Applied);
    for wrong in [None, Some(Tag(1))] {
        let beaten = other.swap_ledger(&s, wrong, &second).await.unwrap();
        assert_eq!(beaten, Swap::Conflict(Some(first.blob.clone())));
    }
    let from = Some(first.blob.tag);
    assert_eq!(other.swap_ledger(&s, from, &second).await.unwrap(), Swap::Applied);
    // This is how core learns that a swap whose reply was lost had been applied.
    let resent = store.swap_ledger(&s, from, &second).await.unwrap();
    assert!(resent == Swap::Conflict(Some(second.blob)));
}

async fn one_of_many_racing_swaps_is_applied(case: Case) {
    let stores = [case.store().await, case.store().await, case.store().await];
    let s = create(&*stores[0], "s", 1).await;
    let mut catalog_tag = stores[0].load_stream("s").await.unwrap().unwrap().catalog.tag;
    let mut ledger_tag = None;

    // Each loser is told of the winner.
    let winner = |answers: Vec<(Tag, Swap)>| {
        let applied: Vec<_> = answers.iter().filter(|(_, swap)| *swap == Swap::Applied).collect();
        let [&(won, _)] = applied[..] else { panic!("not one winner: {answers:?}") };
        let told = |swap: &Swap| matches!(swap, Swap::Conflict(Some(blob)) if blob.tag == won);
        assert!(answers.iter().all(|(tag, swap)| *tag == won || told(swap)), "{answers:?}");
        won
    };
    for _ in 0..10 {
        let ledgers = stores.iter().cycle().take(6).map(async |store| {
            let next = ledger(GroupId(1), 0).await;
            (next.blob.tag, store.swap_ledger(&s, ledger_tag, &next).await.unwrap())
        });
        ledger_tag = Some(winner(join_all(ledgers).await));
        let catalogs = stores.iter().cycle().take(6).map(async |store| {
            let next = catalog(&[0]).await;
            (next.blob.tag, store.swap_catalog(&s, catalog_tag, &next).await.unwrap())
        });
        catalog_tag = winner(join_all(catalogs).await);
    }
}

async fn a_snapshot_holds_the_ledgers_that_were_asked_for(case: Case) {
    let store = case.store().await;
    let (s, other) = (create(&*store, "s", 2).await, create(&*store, "other", 2).await);
    for (stream, group, partition) in [(&s, 1, 0), (&s, 1, 1), (&s, 2, 1), (&other, 3, 0)] {
        store.swap_ledger(stream, None, &ledger(GroupId(group), partition).await).await.unwrap();
    }
    let held = async |wanted| {
        let ledgers = store.snapshot(&s, wanted, &[]).await.unwrap().ledgers;
        let mut held: Vec<_> = ledgers.iter().map(|it| (it.group.0, it.partition)).collect();
        held.sort_unstable();
        held
    };

    assert_eq!(held(Ledgers::None).await, []);
    assert_eq!(held(Ledgers::Group(GroupId(1))).await, [(1, 0), (1, 1)]);
    assert_eq!(held(Ledgers::Group(GroupId(3))).await, []);
    assert_eq!(held(Ledgers::All).await, [(1, 0), (1, 1), (2, 1)]);
    store.delete_group(&s, GroupId(1)).await.unwrap();
    assert_eq!(held(Ledgers::All).await, [(2, 1)]);
}

async fn a_snapshot_gives_the_bytes_of_every_unknown_tag(case: Case) {
    let store = case.store().await;
    let (s, first) = (stream("s", 2), catalog(&[0, 0]).await);
    store.create_stream(&s, &first).await.unwrap();
    let (known, unknown) = (ledger(GroupId(1), 0).await, ledger(GroupId(1), 1).await);
    for row in [&known, &unknown] {
        store.swap_ledger(&s, None, row).await.unwrap();
    }

    let mut snapshot = store.snapshot(&s, Ledgers::All, &[known.blob.tag]).await.unwrap();
    snapshot.ledgers.sort_by_key(|ledger| ledger.partition);
    assert_eq!(snapshot.catalog, first.blob);
    assert_eq!(snapshot.ledgers[0].blob.tag, known.blob.tag);
    assert_eq!(snapshot.ledgers[1].blob, unknown.blob);
}

async fn a_snapshot_reads_a_clock_in_microseconds(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 1).await;
    let now = async || store.snapshot(&s, Ledgers::None, &[]).await.unwrap().now;

    let first = now().await;
    // The server may be another machine, but not one in another hour.
    assert!((first - Timestamp::now().as_microsecond()).abs() < 600_000_000);
    until("the clock to move with nothing written", async || now().await > first).await;
}

/// A page of `length` bytes, which differ from those of any other key.
fn page(generation: u64, id: i64, length: usize) -> PageRow {
    let pattern = [generation.to_le_bytes(), id.to_le_bytes()].concat();
    let mut bytes = pattern.repeat(length.div_ceil(pattern.len()));
    bytes.truncate(length);
    PageRow { key: PageKey { generation, id: PageId(id) }, bytes: bytes.into() }
}

/// All the pages of one ledger, in the order of their keys.
async fn pages(store: &dyn Store, stream: &StreamRef, group: i64, partition: u32) -> Vec<PageRow> {
    let keys = store.list_pages(stream, GroupId(group), partition).await.unwrap();
    let mut pages = store.load_pages(stream, GroupId(group), partition, &keys).await.unwrap();
    assert_eq!(pages.len(), keys.len());
    pages.sort_by_key(|page| page.key);
    pages
}

async fn only_what_a_snapshot_would_show_again_is_unchanged(case: Case) {
    let (store, group) = (case.store().await, GroupId(1));
    let mut seen = Vec::new();
    // The last is too wide to share a step with the others.
    for (n, partitions) in [2, 2, 2, 2, 2, 2, 2, 256].into_iter().enumerate() {
        let stream = create(&*store, &format!("s{n}"), partitions).await;
        append(&*store, &stream, numbered(0..8)).await;
        raise_floors(&*store, &stream, &vec![n as u64 % 2 * 20; partitions as usize]).await;
        let (row, mut ledgers) = (ledger(group, 1).await, vec![None; partitions as usize]);
        store.swap_ledger(&stream, None, &row).await.unwrap();
        ledgers[1] = Some(row.blob.tag);
        let now = store.snapshot(&stream, Ledgers::None, &[]).await.unwrap();
        seen.push(LastSeen { stream, group, catalog: now.catalog.tag, heads: now.heads, ledgers });
    }
    let before = store.snapshot(&seen[0].stream, Ledgers::None, &[]).await.unwrap().now;
    let found = store.unchanged(&seen).await.unwrap();
    assert_eq!(found.holds, [true; 8]);
    let after = store.snapshot(&seen[0].stream, Ledgers::None, &[]).await.unwrap().now;
    assert!((before..=after).contains(&found.now));

    let swap = async |n: usize, group, partition, expected| {
        let next = ledger(group, partition).await;
        assert_eq!(
            store.swap_ledger(&seen[n].stream, expected, &next).await.unwrap(),
            Swap::Applied
        );
    };
    append(&*store, &seen[0].stream, numbered(8..9)).await;
    raise_floors(&*store, &seen[1].stream, &[20, 20]).await;
    swap(2, group, 1, seen[2].ledgers[1]).await;
    swap(3, group, 0, None).await;
    store.delete_group(&seen[4].stream, group).await.unwrap();
    store.delete_stream(&seen[5].stream).await.unwrap();
    create(&*store, "s5", 2).await;
    swap(6, GroupId(2), 0, None).await;
    let holds = store.unchanged(&seen).await.unwrap().holds;
    assert_eq!(holds, [false, false, false, false, false, false, true, true]);
}

async fn pages_load_whole_and_never_change(case: Case) {
    let (store, other, g) = (case.store().await, case.store().await, GroupId(1));
    let s = create(&*store, "s", 1).await;
    let all =
        [page(0, 0, 0), page(0, 7, 1), page(1, 7, 1 << 20), page(i64::MAX as u64, i64::MAX, 99)];
    store.put_pages(&s, g, 0, &[]).await.unwrap();
    store.put_pages(&s, g, 0, &all[..2]).await.unwrap();
    // The pages that follow one that exists are stored too, by either of two racing writers.
    let resent = [page(0, 7, 50), all[2].clone(), all[3].clone()];
    let puts = join_all([&store, &other].map(|store| store.put_pages(&s, g, 0, &resent))).await;
    puts.into_iter().for_each(Result::unwrap);
    assert_eq!(pages(&*other, &s, 1, 0).await, all);

    let some = [all[1].key, page(1, 0, 0).key];
    assert_eq!(other.load_pages(&s, g, 0, &some).await.unwrap(), all[1..2]);
    assert_eq!(other.load_pages(&s, g, 0, &[]).await.unwrap(), []);
    for keys in [&some[..], &some, &[]] {
        other.delete_pages(&s, g, 0, keys).await.unwrap();
    }
    assert_eq!(pages(&*store, &s, 1, 0).await, [0, 2, 3].map(|n| all[n].clone()));
}

async fn many_large_pages_go_in_one_call(case: Case) {
    let (store, g) = (case.store().await, GroupId(1));
    let s = create(&*store, "s", 1).await;
    // More than one message of MongoDB's can hold.
    let all: Vec<_> = (0..300).map(|id| page(3, id, if id < 18 { 1 << 20 } else { 9 })).collect();
    store.put_pages(&s, g, 0, &all).await.unwrap();
    assert_eq!(pages(&*store, &s, 1, 0).await, all);

    let keys: Vec<_> = all[1..].iter().map(|page| page.key).collect();
    store.delete_pages(&s, g, 0, &keys).await.unwrap();
    assert_eq!(pages(&*store, &s, 1, 0).await, all[..1]);
}

async fn pages_belong_to_one_ledger_and_go_with_its_group(case: Case) {
    let store = case.store().await;
    let (s, other) = (create(&*store, "s", 2).await, create(&*store, "other", 2).await);
    let ledgers = [(&s, 1, 0), (&s, 1, 1), (&s, 2, 0), (&s, 2, 1), (&other, 1, 0)];
    for (length, (stream, group, partition)) in (1..).zip(ledgers) {
        store.put_pages(stream, GroupId(group), partition, &[page(0, 1, length)]).await.unwrap();
    }
    let lengths = async || -> Vec<usize> {
        let each =
            ledgers.map(|(stream, group, partition)| pages(&*store, stream, group, partition));
        join_all(each).await.concat().iter().map(|page| page.bytes.len()).collect()
    };

    assert_eq!(lengths().await, [1, 2, 3, 4, 5]);
    store.delete_pages(&s, GroupId(2), 0, &[page(0, 1, 0).key]).await.unwrap();
    assert_eq!(lengths().await, [1, 2, 4, 5]);
    store.delete_group(&s, GroupId(1)).await.unwrap();
    assert_eq!(lengths().await, [4, 5]);
}

async fn a_hint_that_comes_before_the_wait_is_kept(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 1).await;
    let mut watch = store.watch(&s);
    append(&*store, &s, numbered(0..1)).await;
    store.signal(&s);
    within("the hint", watch.changed()).await;
}

async fn a_write_reaches_the_watchers_of_another_process(case: Case) {
    let (writer, reader) = (case.store().await, case.store().await);
    let s = create(&*writer, "s", 1).await;
    let mut watch = reader.watch(&s);
    let mut written = 0;
    // A hint may be lost while the subscription is being set up, but not every one.
    until("a hint", async || {
        append(&*writer, &s, numbered(written..written + 1)).await;
        writer.signal(&s);
        written += 1;
        let heard = timeout(Duration::from_millis(100), watch.changed()).await.is_ok();
        heard || !case.fixture().has_notifications()
    })
    .await;
    assert_eq!(heads(&*reader, &s).await, [written]);
}
