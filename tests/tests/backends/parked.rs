//! The queries with which consumers find a key's parked events, for the tests of what they cost.

use rheo_core::{
    prelude::*,
    store::{Select, Test},
};

/// How far apart the two events of the key `rare` are.
const SPAN: u64 = 30_000;

/// The most rows that one such query may read.
pub(crate) const ROWS: u64 = 200;

/// The events of a stream of one partition. All but the first and the last have the key `common`.
pub(crate) fn events() -> impl Iterator<Item = Event> {
    let key = |n: u64| if n.is_multiple_of(SPAN) { "rare" } else { "common" };
    (0..=SPAN).map(move |n| Event::bytes("t", vec![]).with_key(key(n)))
}

/// Each query, with how many rows it returns.
pub(crate) fn queries() -> [(Select, usize); 5] {
    let cases = [
        ("rare", 1, SPAN + 1, 2),
        ("rare", 2, SPAN + 1, 1),
        ("rare", 2, 15_000, 0),
        ("common", 1, SPAN, 10),
        ("common", 20_000, SPAN, 10),
    ];
    cases.map(|(key, first, last, count)| {
        let range = Position::new(0, first)..=Position::new(0, last);
        let mut select = Select::default();
        select.tests = vec![Test::Key(key.into()), Test::Positions(range)];
        (select.by_position, select.limit, select.max_bytes) = (true, 10, 1 << 20);
        (select, count)
    })
}
