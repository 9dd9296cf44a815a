//! The `Store` contract for events and dead letters.

use rheo_core::{
    Bookmark, Event, Format, Position, Record, Timestamp, limits,
    store::{DeadCount, DeadRow, DeadSource, DeathId, GroupId, Select, Store, StreamRef, Test},
};

use crate::suite::{
    Case,
    data::{at, full_event, numbered, sequences},
    rows::*,
};

tests![
    a_keys_events_in_a_range_come_in_order_however_they_are_spread,
    a_scan_gives_just_the_ranges_that_were_asked_for,
    a_scan_stops_short_at_its_budget_and_skips_nothing,
    a_long_scan_gives_the_same_records_as_short_ones,
    a_query_resumes_after_its_bookmark_in_every_order,
    marks_give_offsets_that_sum_the_payloads,
    the_head_is_never_below_the_floor,
    a_row_at_or_below_the_floor_is_no_duplicate,
    deleting_takes_the_oldest_rows_in_bounded_steps,
    erasing_blanks_a_key_in_the_log_and_in_dead_letters,
    dead_letters_are_kept_once_and_listed_in_key_order,
    dead_letters_are_counted_and_removed_by_group,
    a_removed_dead_letter_is_never_stored_again,
    a_removal_wins_its_race_with_a_write_of_the_same_dead_letter,
];

fn sized(bytes: usize) -> Event {
    Event::bytes("t", vec![7; bytes])
}

fn dead(record: &Record, death: i64) -> DeadRow {
    let (record, death, reason) = (record.clone(), DeathId(death), "$it's \"bad\" \\ é".into());
    DeadRow {
        record,
        death,
        attempts: u32::MAX,
        reason,
        died_at: 1_700_000_000_123_456,
        source: DeadSource::Listed,
    }
}

/// Every dead letter of a group, read `limit` at a time.
async fn listed(store: &dyn Store, s: &StreamRef, group: GroupId, limit: usize) -> Vec<DeadRow> {
    let mut all: Vec<DeadRow> = Vec::new();
    loop {
        let after = all.last().map(DeadRow::key);
        let page = store.list_dead(s, group, after, limit, 1 << 20).await.unwrap();
        assert!(page.len() <= limit);
        if page.is_empty() {
            return all;
        }
        all.extend(page);
    }
}

async fn a_scan_gives_just_the_ranges_that_were_asked_for(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 2).await;
    append(&*store, &s, numbered(0..100)).await;
    let head = heads(&*store, &s).await[1];

    let ranges = [2..=4, 5..=5, 9..=9, head..=i64::MAX as u64];
    let found = store.scan(&s, 1, &ranges, 1 << 20).await.unwrap();
    assert_eq!(sequences(&found), [2, 3, 4, 5, 9, head]);
    assert!(found.iter().all(|record| record.position().partition() == 1));
    assert!(store.scan(&s, 1, &[head + 1..=head + 9], 1 << 20).await.unwrap().is_empty());
}

async fn a_scan_stops_short_at_its_budget_and_skips_nothing(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 1).await;
    // Small rows lie among large ones, to tempt a store into filling its budget with them.
    append(&*store, &s, (0..400).map(|n| sized(if n % 2 == 0 { 100_000 } else { 1 }))).await;

    for budget in [1, 150_000] {
        let found = store.scan(&s, 0, &[1..=2, 3..=400], budget).await.unwrap();
        assert!((1..400).contains(&found.len()), "{} rows for {budget} bytes", found.len());
        assert!(sequences(&found).into_iter().eq(1..=found.len() as u64));
    }
}

/// A store may read many rows in another way than few.
async fn a_long_scan_gives_the_same_records_as_short_ones(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 1).await;
    let event = |n: u64| match n % 6 {
        0 => full_event().with_id(format!("é{n}")),
        1 => Event::bytes("empty", ""),
        2 => Event::bytes("bytes", vec![0, 255, 0]).with_key("erased").with_time(at(-1)),
        3 => sized(n as usize * 5).with_causation("only this"),
        4 => sized(1).with_header("only", "this"),
        _ => sized(2).with_key("k".repeat(limits::KEY_BYTES)),
    };
    append(&*store, &s, (0..1300).map(event)).await;
    store.erase(&s, "erased").await.unwrap();
    let mut short = Vec::new();
    for first in (1..=1300).step_by(100) {
        short.extend(store.scan(&s, 0, &[first..=first + 99], usize::MAX).await.unwrap());
    }
    assert_eq!(short.len(), 1300);

    let ranges = [2..=2, 4..=259, 261..=517, 600..=2000];
    short.retain(|it| ranges.iter().any(|range| range.contains(&it.position().sequence())));
    assert_eq!(store.scan(&s, 0, &ranges, usize::MAX).await.unwrap(), short);
    let some = store.scan(&s, 0, &ranges, 100_000).await.unwrap();
    assert!((1..short.len()).contains(&some.len()) && short.starts_with(&some), "{}", some.len());
}

async fn a_query_resumes_after_its_bookmark_in_every_order(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 3).await;
    // Few times and many events, so that pages end within ties.
    let times = (0..4).cycle().map(|second| at(-second));
    append(&*store, &s, numbered(0..30).zip(times).map(|(event, time)| event.with_time(time)))
        .await;
    let mut all = [scan(&*store, &s, 0).await, scan(&*store, &s, 1).await].concat();
    all.extend(scan(&*store, &s, 2).await);

    for (by_position, descending) in [(false, false), (false, true), (true, false), (true, true)] {
        all.sort_by_key(|record| ((!by_position).then(|| record.time()), record.position()));
        if descending {
            all.reverse();
        }
        let mut select = select().await;
        (select.by_position, select.descending, select.limit) = (by_position, descending, 7);
        let mut found = Vec::new();
        loop {
            let rows = store.query(&s, &select).await.unwrap();
            assert!(rows.records.len() <= 7 && !(rows.more && rows.records.is_empty()));
            select.after = rows.records.last().map(Bookmark::from);
            found.extend(rows.records);
            if !rows.more {
                break;
            }
        }
        assert_eq!(found, all, "by position: {by_position}, descending: {descending}");
    }
}

async fn marks_give_offsets_that_sum_the_payloads(case: Case) {
    let (store, other) = (case.store().await, case.store().await);
    let s = create(&*store, "s", 1).await;
    let first = sized(10);
    append(&*store, &s, [first.clone(), sized(0)]).await;
    append(&*other, &s, [first, sized(5)]).await;
    append(&*store, &s, [sized(1)]).await;

    let wanted = [4, 1, 9, 3, 2].map(|sequence| Position::new(0, sequence));
    let mut marks = store.marks(&s, &wanted).await.unwrap();
    marks.sort_by_key(|mark| mark.position);
    let sizes: Vec<_> = marks.iter().map(|mark| (mark.offset, mark.payload_bytes)).collect();
    assert_eq!(sizes, [(0, 10), (10, 0), (10, 5), (15, 1)]);
    for (mark, record) in marks.iter().zip(scan(&*store, &s, 0).await) {
        assert_eq!((mark.position, &*mark.id), (record.position(), record.id()));
        assert_eq!(mark.time, record.time().as_microsecond());
        assert_eq!(mark.recorded_at, record.recorded_at().as_microsecond());
    }
    assert!(store.marks(&s, &[]).await.unwrap().is_empty());
}

async fn the_head_is_never_below_the_floor(case: Case) {
    let (store, trimmer) = (case.store().await, case.store().await);
    let s = stream("s", 1);
    store.create_stream(&s, &catalog(&[40]).await).await.unwrap();
    assert_eq!(append(&*store, &s, numbered(0..2)).await[0].position(), Position::new(0, 41));

    raise_floors(&*trimmer, &s, &[42]).await;
    trimmer.delete_events(&s, Position::new(0, 42), 100).await.unwrap();
    assert_eq!(heads(&*store, &s).await, [42]);
    assert_eq!(append(&*store, &s, numbered(2..3)).await[0].position(), Position::new(0, 43));
}

async fn a_row_at_or_below_the_floor_is_no_duplicate(case: Case) {
    let (store, trimmer) = (case.store().await, case.store().await);
    let s = create(&*store, "s", 1).await;
    append(&*store, &s, numbered(0..3)).await;
    raise_floors(&*trimmer, &s, &[2]).await;

    let again = async || {
        let answers = append(&*store, &s, numbered(0..3)).await;
        answers.iter().map(|it| (it.position().sequence(), it.is_duplicate())).collect::<Vec<_>>()
    };
    assert_eq!(again().await, [(4, false), (5, false), (3, true)]);
    // Deleting the old copies must not forget the new ones.
    trimmer.delete_events(&s, Position::new(0, 2), 100).await.unwrap();
    assert_eq!(again().await, [(4, true), (5, true), (3, true)]);
}

async fn deleting_takes_the_oldest_rows_in_bounded_steps(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 2).await;
    append(&*store, &s, numbered(0..60)).await;
    let (head, beside) = (heads(&*store, &s).await[0], scan(&*store, &s, 1).await);
    raise_floors(&*store, &s, &[11, 0]).await;

    let through = Position::new(0, 10);
    for (deleted, first_left) in [(4, 5), (4, 9), (2, 11), (0, 11)] {
        assert_eq!(store.delete_events(&s, through, 4).await.unwrap(), deleted);
        let left = sequences(&scan(&*store, &s, 0).await);
        // A read may hide what lies at or below the floor.
        assert!(left[0] >= first_left && left.ends_with(&Vec::from_iter(12..=head)), "{left:?}");
    }
    assert_eq!(scan(&*store, &s, 1).await, beside);
}

async fn erasing_blanks_a_key_in_the_log_and_in_dead_letters(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 1).await;
    let keys = ["ann", "Ann", "ann"];
    append(&*store, &s, numbered(0..3).zip(keys).map(|(event, key)| event.with_key(key))).await;
    let before = scan(&*store, &s, 0).await;
    store.put_dead(&s, GroupId(1), &[dead(&before[0], 1), dead(&before[1], 1)]).await.unwrap();

    assert_eq!(store.erase(&s, "ann").await.unwrap(), 2);
    assert_eq!(store.erase(&s, "ann").await.unwrap(), 0);

    let after = scan(&*store, &s, 0).await;
    assert_eq!(after[1], before[1]);
    for index in [0, 2] {
        let (was, is) = (&before[index], &after[index]);
        assert_eq!((is.format(), is.payload()), (Format::Erased, &[][..]));
        assert_eq!((is.position(), is.id(), is.key()), (was.position(), was.id(), was.key()));
    }
    let letters = listed(&*store, &s, GroupId(1), 10).await;
    assert_eq!(
        letters,
        [DeadRow { reason: String::new(), ..dead(&after[0], 1) }, dead(&after[1], 1)]
    );
}

async fn dead_letters_are_kept_once_and_listed_in_key_order(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 2).await;
    append(&*store, &s, numbered(0..30).chain([full_event(), sized(3)])).await;
    let records = [scan(&*store, &s, 1).await, scan(&*store, &s, 0).await].concat();
    let deaths = records.iter().flat_map(|record| [dead(record, i64::MAX), dead(record, 5)]);
    let mut deaths: Vec<_> = deaths.collect();

    store.put_dead(&s, GroupId(1), &deaths[..20]).await.unwrap();
    let mut again = deaths.clone();
    again[0].reason = "another reason".into();
    store.put_dead(&s, GroupId(1), &again).await.unwrap();
    // A dead letter is a whole copy, which outlives its event.
    let floors = heads(&*store, &s).await;
    raise_floors(&*store, &s, &floors).await;
    store.delete_events(&s, Position::new(0, floors[0]), 100).await.unwrap();

    deaths.sort_by_key(DeadRow::key);
    assert_eq!(listed(&*store, &s, GroupId(1), 7).await, deaths);
    assert_eq!(store.list_dead(&s, GroupId(1), None, 7, 1).await.unwrap()[0], deaths[0]);
}

async fn dead_letters_are_counted_and_removed_by_group(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 2).await;
    append(&*store, &s, numbered(0..20)).await;
    let (left, right) = (scan(&*store, &s, 0).await, scan(&*store, &s, 1).await);
    let letters = [dead(&left[0], 1), dead(&left[0], 2), dead(&right[0], 1)];
    for group in [1, 2] {
        store.put_dead(&s, GroupId(group), &letters).await.unwrap();
    }
    let counts = async || {
        let flat = |DeadCount { group, partition, count }| (group.0, partition, count);
        let mut counts: Vec<_> =
            store.count_dead(&s).await.unwrap().into_iter().map(flat).collect();
        counts.sort_unstable();
        counts
    };
    assert_eq!(counts().await, [(1, 0, 2), (1, 1, 1), (2, 0, 2), (2, 1, 1)]);

    let keys = [letters[1].key(), letters[2].key(), dead(&left[1], 1).key()];
    store.remove_dead(&s, GroupId(1), &keys).await.unwrap();
    assert_eq!(counts().await, [(1, 0, 1), (2, 0, 2), (2, 1, 1)]);
    store.delete_group(&s, GroupId(2)).await.unwrap();
    assert_eq!(counts().await, [(1, 0, 1)]);
    assert_eq!(listed(&*store, &s, GroupId(1), 10).await, letters[..1]);
}

async fn a_removed_dead_letter_is_never_stored_again(case: Case) {
    let (store, group) = (case.store().await, GroupId(1));
    let s = create(&*store, "s", 1).await;
    append(&*store, &s, numbered(0..2)).await;
    let records = scan(&*store, &s, 0).await;
    let letters = [dead(&records[0], 1), dead(&records[1], 1), dead(&records[1], 2)];
    // The first is removed after it was stored, and the second before.
    store.put_dead(&s, group, &letters[..1]).await.unwrap();
    for _ in 0..2 {
        store.remove_dead(&s, group, &[letters[0].key(), letters[1].key()]).await.unwrap();
    }
    assert_eq!(store.count_dead(&s).await.unwrap(), []);

    store.put_dead(&s, group, &letters).await.unwrap();
    assert_eq!(listed(&*store, &s, group, 1).await, letters[2..]);
    assert_eq!(store.count_dead(&s).await.unwrap(), [DeadCount { group, partition: 0, count: 1 }]);

    // The tombstones are the group's own, and go with it.
    store.put_dead(&s, GroupId(2), &letters).await.unwrap();
    assert_eq!(listed(&*store, &s, GroupId(2), 10).await, letters);
    store.delete_group(&s, group).await.unwrap();
    store.put_dead(&s, group, &letters).await.unwrap();
    assert_eq!(listed(&*store, &s, group, 10).await, letters);
}

async fn a_removal_wins_its_race_with_a_write_of_the_same_dead_letter(case: Case) {
    let (writer, remover, group) = (case.store().await, case.store().await, GroupId(1));
    let s = create(&*writer, "s", 1).await;
    append(&*writer, &s, numbered(0..20)).await;
    let records = scan(&*writer, &s, 0).await;
    for death in 1..=30 {
        let letters: Vec<_> = records.iter().map(|record| dead(record, death)).collect();
        let keys: Vec<_> = letters.iter().map(DeadRow::key).collect();
        let (put, remove) =
            (writer.put_dead(&s, group, &letters), remover.remove_dead(&s, group, &keys));
        tokio::try_join!(put, remove).unwrap();
    }
    assert_eq!(listed(&*writer, &s, group, 10).await, []);
}

async fn a_keys_events_in_a_range_come_in_order_however_they_are_spread(case: Case) {
    let store = case.store().await;
    let s = create(&*store, "s", 1).await;
    let key = |n: u64| match n {
        7 | 1400 => "two",
        100..400 | 1490 => "burst",
        _ if n.is_multiple_of(11) => "spread",
        _ => "most",
    };
    // Time runs backwards, so that a key's index has the wrong order.
    let time = |n: u64| Timestamp::from_second(9000 - n.cast_signed()).unwrap();
    let event = |n| Event::bytes("t", vec![0; 10]).with_key(key(n)).with_time(time(n));
    append(&*store, &s, (1..=1500).map(event).collect::<Vec<_>>()).await;

    for wanted in ["two", "burst", "spread", "most", "none"] {
        for (range, limit, max_bytes) in
            [(1..=1500, 50, 1 << 20), (390..=1450, 20, 1 << 20), (330..=700, 99, 300)]
        {
            let positions = Position::new(0, *range.start())..=Position::new(0, *range.end());
            let tests = vec![Test::Key(wanted.into()), Test::Positions(positions)];
            let mut select = Select::default();
            (select.tests, select.by_position) = (tests, true);
            (select.limit, select.max_bytes) = (limit, max_bytes);
            let mut found = Vec::new();
            loop {
                let rows = store.query(&s, &select).await.unwrap();
                assert!(rows.records.len() <= limit);
                let matches = |record: &&Record| {
                    record.key() == Some(wanted) && range.contains(&record.position().sequence())
                };
                found.extend(
                    rows.records.iter().filter(matches).map(|record| record.position().sequence()),
                );
                if !rows.more {
                    break;
                }
                select.after = Some(rows.records.last().unwrap().into());
            }
            assert_eq!(found, Vec::from_iter(range.filter(|&n| key(n) == wanted)), "{wanted}");
        }
    }
}
