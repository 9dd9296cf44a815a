//! The events of an upgrade run, and what must have become of them.

use std::{collections::BTreeSet, ops::Range};

use serde_json::{Value, json};

/// Events go out in rounds of this many, and each round has every fate.
pub(super) const ROUND: u64 = 24;
/// Event `n` has the key `n % KEYS`.
const KEYS: u64 = 6;
/// This event's handler waits for the file `open`, and holds up its key until then.
pub(super) const SLOW: u64 = 0;

/// What `handler.sh` does with event `n`.
pub(super) fn fate(n: u64) -> &'static str {
    match n % ROUND {
        _ if n == SLOW => "slow",
        1 | 8 | 16 => "flaky",
        3 | 20 => "poison",
        11 => "doomed",
        _ => "fine",
    }
}

pub(super) fn is_fatal(n: u64) -> bool {
    matches!(fate(n), "poison" | "doomed")
}

/// The input of `rheo append`.
pub(super) fn lines(numbers: Range<u64>) -> String {
    let line = |n| format!("{}\n", json!({ "n": n, "key": n % KEYS, "fate": fate(n) }));
    numbers.map(line).collect()
}

pub(super) fn number(record: &Value) -> u64 {
    record["payload"]["n"].as_u64().unwrap()
}

pub(super) fn numbers(records: &[Value]) -> BTreeSet<u64> {
    records.iter().map(number).collect()
}

/// Checks the file `handled` against the `stored` records: every event was handled to its end, and
/// none before the event that was stored ahead of it with its key.
pub(super) fn check_handled(handled: &[Value], stored: &[Value]) {
    let mut stored = stored.to_vec();
    stored.sort_by_key(|record| record["sequence"].as_u64());
    let stored = Vec::from_iter(stored.iter().map(number));
    let ahead_of =
        |n| stored.iter().take_while(move |it| **it != n).filter(move |it| **it % KEYS == n % KEYS);

    let mut finished = BTreeSet::new();
    for line in handled {
        let n = number(&line["record"]);
        assert!(ahead_of(n).all(|it| finished.contains(it)), "out of order: {line}");
        if fate(n) != "flaky" || line["record"]["attempt"] != 1 {
            finished.insert(n);
        }
    }
    assert_eq!(finished, BTreeSet::from_iter(stored), "the handlers missed events");
}
