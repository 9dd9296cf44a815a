//! Holds the ledger against a naive model that keeps a row for each event.

mod pages;

use std::collections::BTreeMap;

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use self::pages::Pages;
use super::{
    AT_ONCE, Allowance, Demand, Draws, Intents, Ledger, Now, Outcome, ReadBuffer, Refusal,
    Sequences, Spill, Stage, Token, Turn, Wanted,
    caps::scaled::scale_ledgers,
    suspects::{ALONE, SUSPECT, raised},
};
use crate::{
    Event, Filter, Order, Position, Record, Timestamp,
    catalog::Settings,
    model::{ids::HolderId, time::Micros},
    store::{DeadRow, DeathId, GroupId},
};

const LEASE: Micros = 100;
/// Too short to be rounded or to double, so that the model knows each wait exactly.
const DELAY: Micros = 30;
/// A snooze that outlasts many steps, and is a whole number of the steps that it is rounded to.
const LONG: Micros = 512;
const MAX_ATTEMPTS: u32 = 3;

#[derive(Clone, Debug)]
enum Step {
    Append {
        key: Option<u8>,
        wanted: bool,
    },
    /// The hand has a hole at each sequence whose bit is set in `holes`.
    Claim {
        holder: i64,
        count: usize,
        depth: usize,
        solo: bool,
        holes: u64,
    },
    /// Settles one of all the grants that there have ever been, stale ones too.
    Settle {
        grant: usize,
        outcome: Outcome,
    },
    Wait(Micros),
    DeadLetters,
    Redrive,
    Reclaim {
        holder: i64,
    },
    Upkeep,
    /// Spills as an operator does.
    Tidy,
    /// Another consumer takes over, with no page in memory.
    ForgetPages,
}

fn step() -> impl Strategy<Value = Step> {
    let outcome = prop_oneof![
        4 => Just(Outcome::Ack),
        2 => Just(Outcome::Retry(None, "failed".into())),
        1 => Just(Outcome::Reject("bad".into())),
        1 => Just(Outcome::Release(0)),
        1 => Just(Outcome::Release(DELAY)),
        3 => Just(Outcome::Release(LONG)),
        1 => Just(Outcome::Expire),
        1 => Just(Outcome::Panic),
    ];
    let holes = prop_oneof![3 => Just(0), 1 => any::<(u64, u64)>().prop_map(|(a, b)| a & b)];
    prop_oneof![
        6 => (prop::option::weighted(0.9, 0..8u8), prop::bool::weighted(0.85))
            .prop_map(|(key, wanted)| Step::Append { key, wanted }),
        6 => (1..4i64, 1..6usize, 1..4usize, prop::bool::weighted(0.15), holes).prop_map(
            |(holder, count, depth, solo, holes)| Step::Claim { holder, count, depth, solo, holes }
        ),
        8 => (0..8usize, outcome).prop_map(|(grant, outcome)| Step::Settle { grant, outcome }),
        2 => (1..LEASE).prop_map(Step::Wait),
        1 => Just(Step::DeadLetters),
        1 => Just(Step::Redrive),
        4 => Just(Step::Upkeep),
        1 => Just(Step::Tidy),
        1 => Just(Step::ForgetPages),
        1 => (1..4i64).prop_map(|holder| Step::Reclaim { holder }),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Fresh,
    Leased { holder: HolderId, token: Token, solo: bool },
    Waiting(Micros),
    Dying,
    Dead(DeathId),
    Settled,
}

#[derive(Debug)]
struct Row {
    record: Record,
    key: Option<u8>,
    place: Place,
    attempts: u32,
    expiries: u8,
    redriven: bool,
}

impl Row {
    fn is_pending(&self) -> bool {
        matches!(self.place, Place::Fresh | Place::Leased { .. } | Place::Waiting(_))
    }

    fn end(&mut self, outcome: &Outcome, now: Micros, crowd: u64) {
        let solo = matches!(self.place, Place::Leased { solo: true, .. });
        self.expiries *= u8::from(!matches!(outcome, Outcome::Release(1..)));
        self.place = match outcome {
            Outcome::Ack => Place::Settled,
            Outcome::Release(0) => Place::Waiting(AT_ONCE),
            Outcome::Release(LONG) => Place::Waiting((now + LONG + 15) / 16 * 16),
            Outcome::Release(delay) => Place::Waiting(now + delay),
            Outcome::Expire | Outcome::Panic if !solo => {
                self.expiries = raised(self.expiries, *outcome == Outcome::Panic, crowd);
                Place::Waiting(AT_ONCE)
            }
            _ => {
                self.attempts += 1;
                self.expiries *= u8::from(!matches!(outcome, Outcome::Retry(..)));
                let last = self.attempts >= MAX_ATTEMPTS || matches!(outcome, Outcome::Reject(_));
                if last { Place::Dying } else { Place::Waiting(now + DELAY) }
            }
        };
    }
}

struct World {
    settings: Settings,
    ledger: Ledger,
    pages: Pages,
    rows: Vec<Row>,
    deadlines: BTreeMap<HolderId, Micros>,
    granted: Vec<(HolderId, Token, u64)>,
    now: Micros,
    swaps: u64,
}

impl World {
    fn new(order: Order) -> Self {
        let settings = Settings {
            order,
            max_attempts: MAX_ATTEMPTS,
            lease: LEASE,
            retry_delay: DELAY,
            max_retry_delay: DELAY,
            filter: Filter::new().event_type("wanted"),
            ..Settings::default()
        };
        let ledger = Ledger { order, cursor: 1, ..Ledger::default() };
        let (pages, rows, deadlines, granted) = Default::default();
        Self { settings, ledger, pages, rows, deadlines, granted, now: 1, swaps: 0 }
    }

    fn apply(&mut self, step: Step) {
        self.swaps += 1;
        let (settings, now) = (self.settings.clone(), Now { earliest: self.now, latest: self.now });
        let swaps = self.swaps;
        let turn = |holder| Turn::new(holder, Token(swaps), now, &settings, draws(swaps));
        let spill = if matches!(step, Step::Tidy) { Spill::All } else { Spill::NotDue };
        match step {
            Step::Upkeep => self.pages.keep_up(&self.ledger, &turn(HolderId(0))),
            Step::Tidy => {}
            Step::ForgetPages => self.pages.cache = Default::default(),
            Step::Append { key, wanted } => self.append(key, wanted),
            Step::Claim { holder, count, depth, solo, holes } => {
                let (count, last) = (if solo { 1 } else { count }, self.rows.len() as u64);
                let demand = Demand { count, depth, last, suspects: Allowance::FULL, solo };
                self.claim(&turn(HolderId(holder)), demand, |at| holes >> (at % 64) & 1 == 0);
            }
            Step::Settle { grant, outcome } => {
                let Some(&(holder, token, at)) = self.granted.iter().rev().nth(grant) else {
                    return;
                };
                self.settle(&turn(holder), token, at, outcome);
            }
            Step::Wait(length) => self.now += length,
            Step::DeadLetters => self.update_dead_letters(),
            Step::Redrive => self.redrive(),
            Step::Reclaim { holder } => {
                self.ledger.reclaim(&turn(HolderId(0)), |id, _| id == HolderId(holder));
                self.end_leases(&Outcome::Release(0), |id, _, _| id == HolderId(holder));
            }
        }
        self.pages.update(&mut self.ledger, &turn(HolderId(0)), spill);
        self.check(&turn(HolderId(0)));
    }

    fn append(&mut self, key: Option<u8>, wanted: bool) {
        let event = Event::bytes(if wanted { "wanted" } else { "other" }, "");
        let event = key.into_iter().fold(event, |event, key| event.with_key(key.to_string()));
        let position = Position::new(0, self.rows.len() as u64 + 1);
        self.rows.push(Row {
            record: Record::new(event, "s".into(), position, Timestamp::UNIX_EPOCH),
            key: match self.settings.order {
                Order::Any => None,
                Order::PerKey => key,
                Order::Strict => Some(0),
            },
            place: if wanted { Place::Fresh } else { Place::Settled },
            attempts: 0,
            expiries: 0,
            redriven: false,
        });
    }

    fn sign(&mut self, turn: &Turn<'_>) {
        self.ledger.sign(turn, "name", false);
        self.deadlines.insert(turn.holder, self.now + LEASE);
    }

    /// Ends the chosen leases. What goes back to wait takes its key's later leases with it.
    fn end_leases(&mut self, outcome: &Outcome, chosen: impl Fn(HolderId, Token, u64) -> bool) {
        let crowd = |least: u8| {
            let ending = |row: &&Row| matches!(row.place, Place::Leased { holder, token, .. } if chosen(holder, token, row.record.sequence()));
            self.rows.iter().filter(ending).filter(|row| row.expiries >= least).count() as u64
        };
        let (crowds, mut returned) = ([crowd(0), crowd(SUSPECT)], Vec::new());
        for row in &mut self.rows {
            let Place::Leased { holder, token, .. } = row.place else { continue };
            if chosen(holder, token, row.record.sequence()) {
                row.end(outcome, self.now, crowds[usize::from(row.expiries >= SUSPECT)]);
                returned.extend(row.key.filter(|_| matches!(row.place, Place::Waiting(_))));
            } else if row.key.is_some_and(|key| returned.contains(&key)) {
                row.place = Place::Waiting(AT_ONCE);
            }
        }
    }

    fn settle(&mut self, turn: &Turn<'_>, token: Token, at: u64, outcome: Outcome) {
        self.end_leases(&outcome, |holder, own, row| {
            (holder, own, row) == (turn.holder, token, at)
        });
        self.ledger.settle(turn, &Intents::from([((token, outcome), Sequences::range(at..=at))]));
        self.sign(turn);
    }

    /// Whether the rules let `holder` lease the row at `index` now.
    fn may_lease(&self, index: usize, holder: HolderId, demand: Demand) -> bool {
        let row = &self.rows[index];
        let due = row.place == Place::Fresh
            || matches!(row.place, Place::Waiting(until) if until <= self.now);
        let same_key =
            |other: &&Row| other.key.is_some() && other.key == row.key && other.is_pending();
        let mine = |other: &Row| matches!(other.place, Place::Leased { holder: own, solo: false, .. } if own == holder);
        let earlier: Vec<_> = self.rows[..index].iter().filter(same_key).collect();
        let mut later = self.rows[index + 1..].iter().filter(same_key);
        due && (row.expiries >= ALONE) == demand.solo
            && !(self.settings.order == Order::PerKey
                && row.attempts == 0
                && earlier.iter().any(|other| other.attempts > 0))
            && earlier.iter().all(|other| mine(other))
            && earlier.len() < demand.depth
            && !later.any(|other| matches!(other.place, Place::Leased { .. }))
    }

    fn promote(&mut self, turn: &Turn<'_>, demand: Demand) {
        self.pages.load(&self.ledger, turn);
        self.ledger.promote(turn, demand, &self.pages.cache);
    }

    fn claim(&mut self, turn: &Turn<'_>, demand: Demand, is_read: impl Fn(u64) -> bool) -> usize {
        let (deadlines, now) = (self.deadlines.clone(), self.now);
        self.end_leases(&Outcome::Expire, |id, _, _| id != turn.holder && deadlines[&id] < now);
        self.ledger.expire(turn);
        self.promote(turn, demand);

        let records = self.rows.iter().map(|row| row.record.clone());
        let records: Vec<_> = records.filter(|record| is_read(record.sequence())).collect();
        let all_read = records.len() == self.rows.len();
        let mut buffer = ReadBuffer::default();
        buffer.add(records, 0);

        let paged = self.ledger.paged_keys(&self.pages.cache).unwrap();
        let grants = self.ledger.claim(turn, demand, &buffer, paged).grants;
        // What is due may have to wait its turn in the pages, or for them to be merged.
        let all_read = all_read
            && self.ledger.room() > 0
            && self.ledger.paging.paged.as_ref().is_none_or(|it| it.due > now);
        assert!(grants.len() <= demand.count);
        for grant in &grants {
            let (at, index) = (grant.record.sequence(), grant.record.sequence() as usize - 1);
            assert!(is_read(at) && self.may_lease(index, turn.holder, demand), "leased {at}");
            if all_read && self.settings.order == Order::Any {
                let lower = (0..index).find(|&lower| self.may_lease(lower, turn.holder, demand));
                assert_eq!(lower, None, "leased {at} before a lower one");
            }
            let row = &mut self.rows[index];
            assert_eq!((grant.attempt, grant.redriven), (row.attempts + 1, row.redriven));
            row.place = Place::Leased { holder: turn.holder, token: turn.token, solo: demand.solo };
            self.granted.push((turn.holder, turn.token, at));
        }
        if all_read && grants.len() < demand.count {
            let left = (0..self.rows.len()).find(|&left| self.may_lease(left, turn.holder, demand));
            assert_eq!(left, None, "left an event that it could have leased");
        }
        self.sign(turn);
        grants.len()
    }

    fn update_dead_letters(&mut self) {
        for row in self.rows.iter_mut().filter(|row| row.place == Place::Dying) {
            let at = row.record.sequence();
            let standing = self.ledger.unpaged().standing(at).unwrap();
            let Stage::Dying { death, .. } = standing.stage else { panic!("{at} is not dying") };
            assert!(standing.failure.is_some(), "{at} dies with no reason");
            self.ledger.copied(&BTreeMap::from([(death, Sequences::range(at..=at))]), false);
            row.place = Place::Dead(death);
        }
    }

    fn redrive(&mut self) {
        for row in &mut self.rows {
            let Place::Dead(death) = row.place else { continue };
            let record = row.record.clone();
            let dead = DeadRow {
                record,
                death,
                attempts: 1,
                reason: String::new(),
                died_at: 0,
                source: crate::store::DeadSource::Listed,
            };
            assert_eq!(self.ledger.redrive(&dead), Ok(()));
            assert_eq!(self.ledger.redrive(&dead), Err(Refusal::AlreadyDue));
            self.ledger.spent.clear();
            (row.place, row.attempts, row.expiries) = (Place::Waiting(AT_ONCE), 0, 0);
            row.redriven = true;
        }
    }

    fn check(&mut self, turn: &Turn<'_>) {
        let stored = self.ledger.next_row(GroupId(1), 0, draws(self.swaps));
        assert_eq!(Ledger::decode(&stored.blob.bytes).unwrap(), self.ledger);

        let whole = self.pages.unpaged(&self.ledger, turn);
        assert_eq!(whole.first_unsettled(), self.ledger.first_unsettled());
        assert_eq!(whole.revised_dead_letters(), self.ledger.revised_dead_letters());
        let (mut unsettled, mut frontier) = (0, self.ledger.cursor - 1);
        for row in &self.rows {
            let at = row.record.sequence();
            let standing = whole.unpaged().standing(at);
            let place = standing.map(|standing| match standing.stage {
                Stage::Leased { holder, token, solo, .. } => Place::Leased { holder, token, solo },
                Stage::Waiting { until } => Place::Waiting(until),
                Stage::Dying { .. } => Place::Dying,
            });
            let open = !matches!(row.place, Place::Fresh | Place::Dead(_) | Place::Settled);
            assert_eq!(place, open.then_some(row.place), "the state of {at}");
            if let Some(standing) = standing {
                assert_eq!((standing.attempts, standing.expiries), (row.attempts, row.expiries));
            }
            let parked = row.place == Place::Fresh && at < self.ledger.cursor;
            if parked {
                let range = whole.parked[&self.ledger.key_of(&row.record).unwrap()];
                assert!((range.first..=range.last).contains(&at), "{at} has been lost");
            }
            unsettled += u64::from(open || parked);
            frontier =
                if (open || parked) && !row.redriven { frontier.min(at - 1) } else { frontier };
        }
        assert_eq!(stored.unsettled, unsettled);
        // A parked range may begin before its first event, until a scan has passed that far.
        assert!(
            stored.frontier == frontier || stored.frontier < frontier && !whole.parked.is_empty()
        );
    }

    /// One consumer that reads only what the ledger asks for must get through everything.
    fn drain(&mut self) {
        let (settings, last) = (self.settings.clone(), self.rows.len() as u64);
        for round in 0..8 * last + 40 {
            (self.now, self.swaps) = (self.now + LEASE + 1, self.swaps + 1);
            let now = Now { earliest: self.now, latest: self.now };
            let turn = Turn::new(HolderId(9), Token(self.swaps), now, &settings, draws(self.swaps));
            let demand = Demand {
                count: 1,
                depth: 1,
                last,
                suspects: Allowance::FULL,
                solo: round % 2 == 0,
            };
            self.promote(&turn, demand);
            let paged = self.ledger.paged_keys(&self.pages.cache).unwrap();
            let Wanted { records: mut wanted, searches } =
                self.ledger.wanted(&turn, demand, 2, (&ReadBuffer::default(), paged));
            searches
                .iter()
                .for_each(|it| wanted.add(&Sequences::range(it.parked.first..=it.parked.last)));
            if self.claim(&turn, demand, |at| wanted.contains(at)) > 0 {
                let (_, token, at) = self.granted[self.granted.len() - 1];
                self.settle(&turn, token, at, Outcome::Ack);
            }
            self.update_dead_letters();
            self.apply(Step::Upkeep);
        }
        assert!(self.pages.stored.is_empty(), "pages are left");
        assert!(
            self.ledger.frontier() == last && self.ledger.unsettled() == 0,
            "{:?}",
            self.ledger
        );
        assert!(self.ledger.keys.is_empty() && self.ledger.redriven.is_empty());
    }
}

fn draws(seed: u64) -> Draws {
    Draws::new(&mut fastrand::Rng::with_seed(seed))
}

/// The events in a page, or else the real caps.
fn scale() -> impl Strategy<Value = Option<usize>> {
    prop::option::weighted(0.8, 2..5usize)
}

fn run(order: Order, scale: Option<usize>, steps: Vec<Step>) {
    scale_ledgers(scale);
    let mut world = World::new(order);
    steps.into_iter().for_each(|step| world.apply(step));
    world.drain();
}

proptest! {
    #![proptest_config(Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(1304),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_order_matches_the_model(steps in vec(step(), 0..150), scale in scale()) {
        run(Order::Any, scale, steps);
    }

    #[test]
    fn per_key_order_matches_the_model(steps in vec(step(), 0..250), scale in scale()) {
        run(Order::PerKey, scale, steps);
    }

    #[test]
    fn strict_order_matches_the_model(steps in vec(step(), 0..150)) {
        run(Order::Strict, None, steps);
    }
}
