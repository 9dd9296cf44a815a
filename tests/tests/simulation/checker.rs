//! Each rule fires on a history that breaks it, and stays quiet on the nearest one that does not.

use std::{fs, io::Write};

use rheo_core::{Order, Position};
use rheo_tests::history::{
    self, Budget, Change, DeliveredEvent, Exit, Fact, GroupConfig, Label, Line, Outcome, Recorder,
    Resource, Rule, Seen, Ticket, Via,
};

const LEASE: u64 = 100;

/// A history of one partition and one group, in which event `n` belongs at sequence `n`.
#[derive(Clone, Default)]
struct History {
    lines: Vec<Line>,
    now: u64,
}

fn label(n: u64) -> Label {
    Label { id: format!("e{n}"), key: Some("k".into()), kind: format!("t{n}"), sum: 0 }
}

fn at(n: u64) -> Position {
    Position::new(0, n)
}

fn seen(all: &[u64]) -> Vec<Seen> {
    all.iter().map(|&n| Seen(at(n), label(n))).collect()
}

impl History {
    /// Events 1 and 2 are stored, and the group has these config.
    fn under(config: GroupConfig) -> Self {
        let mut history = Self::default();
        history
            .add(Fact::Group { group: "g".into(), config: GroupConfig { lease: LEASE, ..config } });
        history.send(Via::Atomic, &[1, 2], Outcome::Ok);
        history
    }

    fn ordered(order: Order) -> Self {
        Self::under(GroupConfig { order, ..GroupConfig::default() })
    }

    fn add(&mut self, fact: Fact) -> u64 {
        self.now += 1;
        self.lines.push(Line { at: self.now, client: 0, fact });
        self.now
    }

    fn send(&mut self, via: Via, all: &[u64], outcome: Outcome) -> &mut Self {
        let began =
            self.add(Fact::Sending { via, events: all.iter().map(|&n| label(n)).collect() });
        self.add(Fact::Sent { began, outcome, positions: Vec::new() });
        self
    }

    fn batch(&mut self, all: &[u64], redriven: bool) -> Ticket {
        let events =
            seen(all).into_iter().map(|seen| DeliveredEvent { seen, redriven, live: true });
        Ticket(self.add(Fact::Delivered { group: "g".into(), events: events.collect() }), 0)
    }

    fn deliver(&mut self, n: u64) -> Ticket {
        self.batch(&[n], false)
    }

    fn settle(&mut self, ticket: Ticket, exit: Exit) -> &mut Self {
        self.add(Fact::Settling { ticket, exit, live: true });
        self
    }

    fn handle(&mut self, n: u64, exit: Exit) -> &mut Self {
        let ticket = self.deliver(n);
        self.settle(ticket, exit)
    }

    fn ack(&mut self, n: u64) -> &mut Self {
        self.handle(n, Exit::Ack)
    }

    fn confirm(&mut self, n: u64, outcome: Outcome) -> &mut Self {
        let ticket = self.deliver(n);
        self.settle(ticket, Exit::Ack).add(Fact::Confirmed { ticket, outcome });
        self
    }

    fn change(&mut self, change: Change) -> &mut Self {
        let began = self.add(Fact::Changing { group: None, change });
        self.add(Fact::Changed { began, outcome: Outcome::Ok });
        self
    }

    fn wait_a_lease(&mut self) -> &mut Self {
        self.now += LEASE;
        self
    }

    fn lag(&mut self, frontier: u64, lag: u64, missed: u64) -> &mut Self {
        let (group, began) = ("g".into(), self.now);
        self.add(Fact::Lag { group, began, frontiers: vec![frontier], lag, missed });
        self
    }

    fn snooze(&mut self, n: u64, delay: u64) -> &mut Self {
        let ticket = self.deliver(n);
        self.add(Fact::Delaying { ticket, delay });
        self.settle(ticket, Exit::Back)
    }

    /// Says that a consumer has been healthy since `began`, and that the bound is a lease.
    fn healthy_since(&mut self, began: u64) -> &mut Self {
        self.add(Fact::Healthy { group: "g".into(), began, bound: LEASE });
        self
    }

    /// Says that so many rows have been read since `began`, of 10 and 5 for each delivery.
    fn read_since(&mut self, began: u64, amount: u64) -> &mut Self {
        let budget = Budget { resource: Resource::RowsRead, fixed: 10, per_delivery: 5 };
        self.add(Fact::Used { group: "g".into(), began, amount, budget });
        self
    }

    fn dead(&mut self, n: u64, last: bool) -> &mut Self {
        self.add(Fact::Dead { group: "g".into(), events: seen(&[n]), last });
        self
    }

    /// The rules that are broken if the log ends up with the events so numbered, after `floor`.
    fn ends(&mut self, floor: u64, kept: &[u64]) -> Vec<Rule> {
        let events = (floor + 1..).zip(kept).map(|(place, &n)| Seen(at(place), label(n)));
        self.add(Fact::Kept { events: events.collect() });
        self.add(Fact::End { floors: vec![floor], heads: vec![floor + kept.len() as u64] });
        self.broken()
    }

    /// The same for events 1 and 2, with no lag.
    fn drains(&mut self) -> Vec<Rule> {
        self.lag(0, 0, 0).ends(0, &[1, 2])
    }

    fn broken(&self) -> Vec<Rule> {
        history::check(&self.lines).broken.into_keys().collect()
    }
}

fn sent(via: Via, all: &[u64], outcome: Outcome) -> History {
    History::default().send(via, all, outcome).clone()
}

fn any() -> History {
    History::ordered(Order::Any)
}

#[test]
fn acknowledged_event_must_be_stored_or_trimmed() {
    assert_eq!(sent(Via::Loose, &[1, 2], Outcome::Ok).ends(0, &[1]), [Rule::Lost]);
    assert_eq!(sent(Via::Loose, &[1, 2], Outcome::Ok).ends(1, &[2]), []);
    assert_eq!(sent(Via::Loose, &[1, 2], Outcome::Unknown).ends(0, &[1]), []);
}

#[test]
fn event_that_was_seen_must_stay_as_it_was() {
    let mut history = sent(Via::Loose, &[1, 2], Outcome::Unknown);
    history.add(Fact::Read { reader: None, events: seen(&[1]) });
    assert_eq!(history.clone().ends(0, &[]), [Rule::Lost]);
    assert_eq!(history.ends(0, &[2]), [Rule::Rewritten]);

    let mut history = History::default();
    history.add(Fact::Sending { via: Via::Loose, events: vec![Label { sum: 7, ..label(1) }] });
    assert_eq!(history.ends(0, &[1]), [Rule::Rewritten]);
}

#[test]
fn event_is_stored_once_while_its_first_copy_is_retained() {
    let mut history = sent(Via::Loose, &[1], Outcome::Ok);
    history.add(Fact::Read { reader: None, events: seen(&[1]) });
    assert_eq!(history.clone().ends(0, &[1, 1]), [Rule::Doubled]);
    assert_eq!(history.ends(1, &[1]), []);
}

#[test]
fn refused_event_must_not_be_stored() {
    let mut history = sent(Via::Atomic, &[1], Outcome::Failed);
    assert_eq!(history.clone().ends(0, &[1]), [Rule::Phantom]);
    assert_eq!(history.send(Via::Atomic, &[1], Outcome::Unknown).ends(0, &[1]), []);
    assert_eq!(History::default().ends(0, &[1]), [Rule::Phantom]);
}

#[test]
fn batch_is_stored_whole() {
    assert_eq!(sent(Via::Atomic, &[1, 2], Outcome::Unknown).ends(0, &[1]), [Rule::Torn]);
    assert_eq!(sent(Via::Atomic, &[1, 2], Outcome::Unknown).ends(0, &[]), []);
}

#[test]
fn sink_stores_a_prefix_in_order() {
    let history = sent(Via::Sink(1), &[1], Outcome::Unknown);
    let then = |sink| history.clone().send(Via::Sink(sink), &[2], Outcome::Unknown).clone();
    assert_eq!(then(1).ends(0, &[2]), [Rule::SinkOrder]);
    assert_eq!(then(1).ends(0, &[2, 1]), [Rule::SinkOrder]);
    assert_eq!(then(1).ends(0, &[1]), []);
    assert_eq!(then(2).ends(0, &[2, 1]), []);
}

#[test]
fn neither_the_log_nor_a_reader_has_gaps() {
    let mut history = sent(Via::Loose, &[1, 2, 3], Outcome::Unknown);
    let mut holed = history.clone();
    holed.add(Fact::Kept { events: seen(&[1, 3]) });
    holed.add(Fact::End { floors: vec![0], heads: vec![3] });
    assert_eq!(holed.broken(), [Rule::Gap]);

    history.add(Fact::Read { reader: Some(1), events: seen(&[1, 3]) });
    assert_eq!(history.clone().ends(0, &[1, 2, 3]), [Rule::Gap]);
    assert_eq!(history.ends(2, &[3]), []);
}

#[test]
fn nothing_arrives_below_a_position_that_was_seen() {
    let mut history = sent(Via::Loose, &[2], Outcome::Ok);
    assert_eq!(history.clone().send(Via::Loose, &[1], Outcome::Ok).ends(0, &[1, 2]), []);
    history.add(Fact::Read { reader: None, events: seen(&[2]) });
    assert_eq!(history.send(Via::Loose, &[1], Outcome::Ok).ends(0, &[1, 2]), [Rule::LateArrival]);
}

#[test]
fn group_acks_or_dead_letters_every_event() {
    assert_eq!(any().ack(1).ack(2).drains(), []);
    assert_eq!(any().ack(1).dead(2, true).drains(), []);
    assert_eq!(any().ack(1).drains(), [Rule::Unsettled]);
    assert_eq!(any().ack(1).handle(2, Exit::Dropped).drains(), [Rule::Unsettled]);
    assert_eq!(any().ack(1).confirm(2, Outcome::Failed).drains(), [Rule::Unsettled]);
    assert_eq!(any().ack(1).dead(2, false).drains(), [Rule::Unsettled]);
    assert_eq!(any().ack(1).dead(2, false).change(Change::Discard).drains(), []);
    assert_eq!(any().change(Change::Delete).drains(), []);
}

#[test]
fn seek_changes_what_is_owed() {
    assert_eq!(any().change(Change::Seek(vec![at(2)])).ack(2).drains(), []);
    let mut history = any().ack(1).ack(2).change(Change::Seek(vec![at(2)])).clone();
    assert_eq!(history.clone().drains(), [Rule::Unsettled]);
    assert_eq!(history.ack(2).drains(), []);
}

#[test]
fn only_a_forced_trim_takes_unsettled_events_and_it_tells() {
    let mut history = any().handle(1, Exit::Back).ack(2).clone();
    assert_eq!(history.clone().lag(0, 0, 1).ends(1, &[2]), [Rule::Unsettled]);
    history.change(Change::ForcedTrim);
    assert_eq!(history.clone().lag(2, 0, 0).ends(1, &[2]), [Rule::Unsettled]);
    assert_eq!(history.lag(2, 0, 1).ends(1, &[2]), []);
}

#[test]
fn filter_and_start_leave_events_out() {
    let filtered = GroupConfig { types: Some(vec!["t2".into()]), ..GroupConfig::default() };
    for config in [filtered, GroupConfig { skips: vec![1], ..GroupConfig::default() }] {
        assert_eq!(History::under(config.clone()).ack(2).lag(2, 0, 0).drains(), []);
        assert_eq!(History::under(config).ack(1).ack(2).drains(), [Rule::Unwanted]);
    }
}

#[test]
fn leases_overlap_only_for_one_lease_after_they_are_cut() {
    let overlap = |history: &mut History| {
        let first = history.deliver(1);
        history.ack(1).settle(first, Exit::Back).ack(2).drains()
    };
    assert_eq!(overlap(&mut any()), [Rule::Overlap]);
    assert_eq!(overlap(any().change(Change::CutLeases)), []);
    assert_eq!(overlap(any().change(Change::CutLeases).wait_a_lease()), [Rule::Overlap]);

    let mut history = any();
    let ticket = history.deliver(1);
    history.ack(1).add(Fact::Settling { ticket, exit: Exit::Ack, live: false });
    assert_eq!(history.ack(2).drains(), []);
}

#[test]
fn confirmed_ack_never_comes_back() {
    assert_eq!(any().ack(2).confirm(1, Outcome::Unknown).ack(1).drains(), []);
    let history = any().ack(2).confirm(1, Outcome::Ok).clone();
    assert_eq!(history.clone().ack(1).drains(), [Rule::CameBack]);
    assert_eq!(history.clone().dead(1, true).drains(), [Rule::CameBack]);
    assert_eq!(history.clone().change(Change::Seek(vec![at(1)])).ack(1).ack(2).drains(), []);
    let twice = history.clone().change(Change::CutLeases).confirm(1, Outcome::Ok).drains();
    assert_eq!(twice, [Rule::CameBack]);
}

#[test]
fn keys_keep_their_order() {
    for order in [Order::PerKey, Order::Strict] {
        let history = || History::ordered(order);
        assert_eq!(history().ack(2).ack(1).drains(), [Rule::KeyOrder]);
        assert_eq!(history().handle(1, Exit::Back).ack(2).ack(1).drains(), [Rule::KeyOrder]);
        // An ack that was not durable yet is lost in a crash, and the key resumes from there.
        assert_eq!(history().ack(1).ack(2).ack(1).ack(2).drains(), []);
        assert_eq!(history().ack(1).confirm(2, Outcome::Ok).ack(1).drains(), [Rule::KeyOrder]);

        let mut both = history();
        let first = both.deliver(1);
        assert_eq!(both.ack(2).settle(first, Exit::Ack).drains(), [Rule::KeyOrder]);

        for (batch, broken) in [([1, 2], &[][..]), ([2, 1], &[Rule::KeyOrder])] {
            let mut history = history();
            let Ticket(at, _) = history.batch(&batch, false);
            history.settle(Ticket(at, 1), Exit::Ack).settle(Ticket(at, 0), Exit::Ack);
            assert_eq!(history.drains(), broken);
        }

        let mut redriven = history().handle(1, Exit::Back).ack(2).change(Change::Redrive).clone();
        let ticket = redriven.batch(&[1], true);
        assert_eq!(redriven.settle(ticket, Exit::Ack).drains(), []);
    }
    assert_eq!(any().ack(2).ack(1).drains(), []);
}

#[test]
fn frontier_never_passes_unsettled_work() {
    assert_eq!(any().ack(1).lag(1, 1, 0).ack(2).drains(), []);
    assert_eq!(any().ack(2).lag(2, 0, 0).lag(0, 1, 0).ack(1).drains(), [Rule::Frontier]);
    assert_eq!(any().ack(1).ack(2).lag(2, 0, 0).ack(1).drains(), [Rule::Frontier]);
}

#[test]
fn everything_drains() {
    assert_eq!(any().ack(1).ack(2).lag(1, 1, 0).ends(0, &[1, 2]), [Rule::Undrained]);
}

/// Makes the history say that its two events were in the log by now.
fn stored(mut history: History) -> History {
    history.add(Fact::Read { reader: None, events: seen(&[1, 2]) });
    history
}

#[test]
fn due_event_goes_out_within_the_bound_while_a_consumer_is_healthy() {
    let waited = || stored(any()).ack(1).wait_a_lease().clone();
    assert_eq!(stored(any()).ack(1).ack(2).wait_a_lease().healthy_since(0).drains(), []);
    assert_eq!(waited().ack(2).healthy_since(0).drains(), [Rule::Progress]);
    assert_eq!(waited().healthy_since(0).ack(2).drains(), [Rule::Progress]);
    assert_eq!(waited().ack(2).healthy_since(LEASE).drains(), []);
    assert_eq!(waited().ack(2).drains(), []);
}

#[test]
fn event_is_not_due_during_its_delay() {
    let snoozed = || stored(any()).ack(1).snooze(2, LEASE).wait_a_lease().clone();
    assert_eq!(snoozed().ack(2).healthy_since(0).drains(), []);
    assert_eq!(snoozed().healthy_since(0).ack(2).drains(), []);
    assert_eq!(snoozed().wait_a_lease().healthy_since(0).ack(2).drains(), [Rule::Progress]);
}

#[test]
fn only_its_own_key_may_hold_an_event_up() {
    for (order, broken) in [(Order::PerKey, &[][..]), (Order::Any, &[Rule::Progress])] {
        let mut behind_a_delay = stored(History::ordered(order));
        behind_a_delay.snooze(1, LEASE).wait_a_lease().healthy_since(0);
        assert_eq!(behind_a_delay.ack(1).ack(2).drains(), broken);

        let mut behind_a_handler = stored(History::ordered(order));
        let ticket = behind_a_handler.deliver(1);
        behind_a_handler.wait_a_lease().healthy_since(0).settle(ticket, Exit::Ack);
        assert_eq!(behind_a_handler.ack(2).drains(), broken);
    }
}

#[test]
fn event_that_is_not_owed_is_never_late() {
    let ends = |history: &mut History| history.ack(2).wait_a_lease().healthy_since(0).drains();
    let filtered = GroupConfig { types: Some(vec!["t2".into()]), ..GroupConfig::default() };
    assert_eq!(ends(&mut stored(History::under(filtered))), []);
    assert_eq!(ends(stored(any()).change(Change::Seek(vec![at(2)]))), []);
    assert_eq!(ends(stored(any()).dead(1, true)), []);
}

#[test]
fn cost_grows_only_with_the_deliveries_of_its_own_time() {
    assert_eq!(any().ack(1).ack(2).read_since(0, 20).drains(), []);
    assert_eq!(any().ack(1).ack(2).read_since(0, 21).drains(), [Rule::Cost]);
    assert_eq!(any().ack(1).read_since(0, 16).ack(2).drains(), [Rule::Cost]);
    assert_eq!(any().ack(1).wait_a_lease().ack(2).read_since(LEASE, 16).drains(), [Rule::Cost]);
}

#[test]
fn history_that_cannot_be_judged_does_not_pass() {
    assert_eq!(History::default().broken(), [Rule::Incomplete]);
    assert_eq!(any().ack(1).ack(2).ends(0, &[1, 2]), [Rule::Incomplete]);
    assert_eq!(sent(Via::Loose, &[1, 2], Outcome::Ok).ack(1).drains(), [Rule::Incomplete]);
    let mut history = History::default();
    history.add(Fact::Broke { message: "the consumer ended".into() });
    assert_eq!(history.ends(0, &[]), [Rule::Broke]);
}

#[test]
fn files_share_a_clock_and_survive_a_torn_line() {
    let directory = tempfile::tempdir().unwrap();
    let [first, second] = [(); 2].map(|()| Recorder::in_directory(directory.path(), "s"));
    for (recorder, message) in [(&first, "a"), (&second, "b"), (&first, "c")] {
        recorder.broke(message);
    }
    let path = fs::read_dir(directory.path()).unwrap().next().unwrap().unwrap().path();
    fs::File::options().append(true).open(path).unwrap().write_all(b"{\"at\":1").unwrap();

    let mut lines = history::load(directory.path());
    lines.sort_by_key(|line| line.at);
    let facts: Vec<_> = lines.into_iter().map(|line| line.fact).collect();
    assert_eq!(facts, ["a", "b", "c"].map(|message| Fact::Broke { message: message.into() }));
}
