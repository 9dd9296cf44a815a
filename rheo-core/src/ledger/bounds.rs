//! Tests at the bounds that a consumer cannot be steered to.

use super::{
    AT_ONCE, Allowance, Demand, Draws, Grant, Intents, Ledger, Now, Outcome, PagedKeys, ReadBuffer,
    Sequences, Stage, Standing, Token, Turn, caps,
};
use crate::{Event, Order, Position, Record, Timestamp, catalog::Settings, model::ids::HolderId};

fn turn(settings: &Settings) -> Turn<'_> {
    Turn::new(
        HolderId(1),
        Token(1),
        Now { earliest: 1, latest: 1 },
        settings,
        Draws::new(&mut fastrand::Rng::with_seed(1)),
    )
}

/// Claims with one event in hand for each of `keys`, from the sequence `first` on.
fn claim(
    ledger: &mut Ledger,
    turn: &Turn<'_>,
    first: u64,
    keys: impl IntoIterator<Item = usize>,
) -> Vec<Grant> {
    let record = |(sequence, key): (u64, usize)| {
        let event = Event::bytes("t", "").with_key(key.to_string());
        Record::new(event, "s".into(), Position::new(0, sequence), Timestamp::UNIX_EPOCH)
    };
    let mut buffer = ReadBuffer::default();
    buffer.add((first..).zip(keys).map(record).collect(), 0);
    let last = buffer.sequences().last().unwrap();
    let demand =
        Demand { count: caps().keyed, depth: 1, last, suspects: Allowance::FULL, solo: false };
    ledger.claim(turn, demand, &buffer, PagedKeys::NONE).grants
}

fn settle(ledger: &mut Ledger, turn: &Turn<'_>, grants: &[Grant], outcome: Outcome) {
    let sequences = grants.iter().map(|grant| grant.record.sequence()).collect();
    ledger.settle(turn, &Intents::from([((turn.token, outcome), sequences)]));
}

/// A key is parked behind an open event, so the cap on those comes first, unless parked events are
/// read back more slowly than new keys are parked.
#[test]
fn up_to_32_768_free_keys_are_parked() {
    let settings = Settings { order: Order::PerKey, ..Settings::default() };
    let (turn, mut ledger) = (turn(&settings), Ledger { cursor: 1, ..Ledger::default() });
    // Each key has two events. The first is acked, and the second stays parked.
    let park = |ledger: &mut Ledger, keys: std::ops::Range<usize>| {
        let grants = claim(ledger, &turn, ledger.cursor, keys.flat_map(|key| [key, key]));
        settle(ledger, &turn, &grants, Outcome::Ack);
        (ledger.parked.len(), ledger.is_full())
    };
    assert_eq!(park(&mut ledger, 0..32_767), (32_767, false));
    assert_eq!(park(&mut ledger, 32_767..32_768), (32_768, true));
    assert_eq!(park(&mut ledger, 32_768..32_769), (32_768, true));
    let refused = 2 * 32_769;
    assert_eq!(ledger.cursor, refused, "the cursor passed an event that it could not park");

    assert_eq!(claim(&mut ledger, &turn, 2, [0]).len(), 1);
    assert!(!ledger.is_full());
    assert_eq!(claim(&mut ledger, &turn, refused, [32_768]).len(), 1);
}

#[test]
fn the_last_attempt_that_can_be_counted_ends_in_a_dead_letter() {
    let settings = Settings { max_attempts: u32::MAX, ..Settings::default() };
    let (turn, mut ledger) = (turn(&settings), Ledger { cursor: 2, ..Ledger::default() });
    assert_eq!(settings.backoff(u32::MAX - 1, 1.0), settings.max_retry_delay);
    let waiting = Standing::fresh(Stage::Waiting { until: AT_ONCE });
    ledger.put(Standing { attempts: u32::MAX - 1, ..waiting }, &Sequences::range(1..=1));

    let grants = claim(&mut ledger, &turn, 1, [0]);
    assert_eq!(grants[0].attempt, u32::MAX);
    settle(&mut ledger, &turn, &grants, Outcome::Retry(None, "again".into()));
    let standing = ledger.unpaged().standing(1).unwrap();
    assert!(matches!(standing.stage, Stage::Dying { .. }) && standing.attempts == u32::MAX);
}
