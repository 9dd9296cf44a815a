//! Pages last as long as they are needed, and one that is missing or damaged is named.

use rheo_core::{ErrorKind, prelude::*, store::PageRow};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, paged::*, steps::*},
    wait::{until, within},
};

tests![with pages of 8:
    pages_that_are_merged_or_used_up_are_deleted,
    pages_of_a_swap_that_never_came_are_deleted,
    pages_go_with_their_group,
    pages_go_with_their_stream,
    a_missing_page_is_reported_until_it_is_back,
    a_damaged_page_is_named_and_left_as_it_is,
    a_seek_gets_a_group_past_a_missing_page,
];

/// The byte after the version says which kind a page is.
fn is_root(page: &PageRow) -> bool {
    page.bytes[1] == 0
}

async fn pages_that_are_merged_or_used_up_are_deleted(case: Case) {
    let log = case.log_with(1, []).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let (client, store) = case.faulty_log().await;
    let mut consumer = client.consumer(STREAM, GROUP).poll_interval(MOMENT * 2).await.unwrap();
    // Each batch makes at least one page and one root, and overlaps all the others in time.
    for first in (0..200).step_by(10) {
        log.append(STREAM, (first..first + 10).map(|n| one(2 * n + 1))).await.unwrap();
        hold_next::<10>(&mut consumer).await.into_iter().for_each(put_off);
    }
    assert!(next_unless_idle(&mut consumer, &store).await.is_none());
    let pages = Pages::of(&case).await;
    let stored = pages.rows().await;
    // A page in use is at least half full, but for a few.
    assert!((200 / 8..200 / 4 + 10).contains(&stored.len()), "{} pages", stored.len());
    assert!(stored.iter().filter(|page| is_root(page)).count() <= 4);

    store.skew_clock(LATER.try_into().unwrap());
    assert_eq!(ack_next(&mut consumer, 200).await.len(), 200);
    pages.are_deleted().await;
}

async fn pages_of_a_swap_that_never_came_are_deleted(case: Case) {
    let admin = with_waiting(&case).await;
    let (pages, (log, store)) = (Pages::of(&case).await, case.faulty_log().await);
    let before = pages.keys().await;
    store.on_every(Call::SwapLedger, Fault::Freeze);
    let late = tokio::spawn(log.reject(STREAM, GROUP, "100").into_future());
    until("its pages", async || store.frozen() == 1).await;
    assert!(pages.keys().await.iter().any(|key| !before.contains(key)));

    let (later, _) = case.log_after(LATER).await;
    let mut consumer = eager(&later).await;
    ack_next(&mut consumer, 200).await;
    pages.are_deleted().await;
    settled(&admin).await;
    // It must not name those pages now.
    store.heal();
    fails(ErrorKind::Conflict, late.await.unwrap());
    assert_lag(&case, &admin, waiting(0, EVENTS)).await;
}

async fn pages_go_with_their_group(case: Case) {
    let (log, pages) = (with_stuck_keys(&case).await, Pages::of(&case).await);
    log.delete_group(STREAM, GROUP).await.unwrap();
    assert_eq!(pages.keys().await, []);
    log.create_group(STREAM, GROUP).order(Order::PerKey).await.unwrap();
    assert_eq!(drain(&log).await.len() as u64, 4 * KEYS + 1);
}

async fn pages_go_with_their_stream(case: Case) {
    let (log, pages) = (with_waiting(&case).await, Pages::of(&case).await);
    assert_ne!(case.fixture().stored_pages().await, Some(0));
    log.delete_stream(STREAM).await.unwrap();
    // A store may refuse to look for the pages of a stream that has gone.
    match case.fixture().stored_pages().await {
        Some(stored) => assert_eq!(stored, 0),
        None => assert_eq!(pages.try_keys().await.unwrap_or_default(), []),
    }
}

/// Spoils the roots, and then the other pages. Each reader must fail with `kind`, and lose nothing.
async fn is_named(case: Case, kind: ErrorKind, spoil: fn(&PageRow) -> Option<PageRow>) {
    with_stuck_keys(&case).await;
    let pages = Pages::of(&case).await;
    let whole = pages.rows().await;
    for roots in [true, false] {
        let spoilt = |it: &PageRow| if is_root(it) == roots { spoil(it) } else { Some(it.clone()) };
        pages.replace(&Vec::from_iter(whole.iter().filter_map(spoilt))).await;
        let (log, _) = case.log_after(LATER).await;
        let first = within("the consumer to fail", consumer(&log).await.results().next()).await;
        let mut errors = vec![
            fails(kind, first.expect("the stream ended in silence")),
            fails(kind, log.pending(STREAM, GROUP).await),
            fails(kind, log.explain(STREAM, "7").await),
            fails(kind, log.reject(STREAM, GROUP, "7").await),
        ];
        if !roots {
            errors.push(fails(kind, log.lag(STREAM, GROUP).await));
        }
        for error in errors {
            assert_mentions(&error, ["page", STREAM, GROUP, "partition 0"]);
        }
    }
    pages.replace(&whole).await;
    assert_left(&case, Order::PerKey, 0..4 * KEYS).await;
}

async fn a_missing_page_is_reported_until_it_is_back(case: Case) {
    is_named(case, ErrorKind::Diverged, |_| None).await;
}

async fn a_damaged_page_is_named_and_left_as_it_is(case: Case) {
    let flip = |page: &PageRow| {
        let mut bytes = page.bytes.to_vec();
        bytes[page.bytes.len() / 2] ^= 1;
        Some(PageRow { key: page.key, bytes: bytes.into() })
    };
    is_named(case, ErrorKind::Corrupt, flip).await;
}

/// With no backup to restore, a seek is the way out.
async fn a_seek_gets_a_group_past_a_missing_page(case: Case) {
    let log = with_waiting(&case).await;
    Pages::of(&case).await.replace(&[]).await;
    let sought = log.seek_group(STREAM, GROUP, Start::Beginning).await.unwrap();
    assert_eq!((sought.replayed, sought.skipped), (100, 0));
    assert_eq!(sorted(numbers(&drain(&log).await)), Vec::from_iter(0..EVENTS));
}
