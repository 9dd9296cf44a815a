//! A release's producers and consumers, and today's started beside them in mid-flight.
//!
//! Each of the release's processes must go on correctly, or stop and ask for an upgrade. Nothing may
//! be lost. `tests/run --upgrade COMMIT` builds both programs and runs these.

mod events;
mod process;

use std::{collections::BTreeSet, fs, panic::AssertUnwindSafe};

use events::{ROUND, SLOW, is_fatal, number, numbers};
use futures::FutureExt;
use process::{Process, Rheo, json_lines};
use rheo_tests::{
    fixtures::{MongoDatabase, MongoStandalone, PostgresSchema, SqliteFile},
    servers::Scratch,
    suite::Fixture,
    wait::until,
};
use serde_json::Value;

const APPEND: &str = "append s --type t --id-field n --key-field key";

/// Commands that only look, and so must stop no process.
const LOOKS: [&str; 15] = [
    "stream list",
    "stream show s",
    "stream trim s --keep 1 --dry-run",
    "group list s",
    "group show s keyed",
    "group seek s keyed --to beginning --dry-run",
    "lag",
    "lag s keyed --partitions",
    "pending s keyed",
    "reclaim s keyed --dry-run",
    "dead list s keyed",
    "dead redrive s keyed --dry-run",
    "explain s 3",
    "tail s --start beginning --limit 1",
    "export s",
];

macro_rules! on_each {
    ($($name:ident: $fixture:ty),*) => {$(
        #[tokio::test]
        #[ignore = "it needs a release's program: run `tests/run --upgrade COMMIT`"]
        async fn $name() {
            let fixture = <$fixture>::create().await;
            let outcome = AssertUnwindSafe(upgrade(fixture.url().unwrap())).catch_unwind().await;
            fixture.destroy().await;
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    )*};
}
on_each!(sqlite: SqliteFile, postgres: PostgresSchema, mongo: MongoDatabase, mongo_standalone: MongoStandalone);

/// The processes of one version.
struct Fleet {
    producer: Process,
    /// Consumers of the group `keyed`, which run `handler.sh` in per-key order.
    handlers: [Process; 2],
    /// A consumer of the group `printed`.
    printer: Process,
}

impl Fleet {
    fn start(rheo: &Rheo, version: &str) -> Self {
        let handle = format!("consume s keyed --concurrency 3 -- sh handler.sh {version}");
        Self {
            producer: rheo.start(&format!("{version}-producer"), APPEND),
            handlers: [1, 2].map(|n| rheo.start(&format!("{version}-handler-{n}"), &handle)),
            printer: rheo.start(&format!("{version}-printer"), "consume s printed"),
        }
    }

    fn consumers(&mut self) -> impl Iterator<Item = &mut Process> {
        self.handlers.iter_mut().chain([&mut self.printer])
    }
}

struct Run {
    old: Rheo,
    new: Rheo,
    home: Scratch,
    /// How many events have been given out to producers.
    sent: u64,
}

async fn upgrade(url: &str) {
    let home = Scratch::new("upgrade");
    fs::write(home.path().join("handler.sh"), include_str!("handler.sh")).unwrap();
    fs::write(home.path().join("handled"), "").unwrap();
    let [old, new] = ["RHEO_TEST_OLD_BIN", "RHEO_TEST_NEW_BIN"];
    let (old, new) = (Rheo::new(old, url, home.path()), Rheo::new(new, url, home.path()));
    let mut run = Run { old, new, home, sent: 0 };

    let mut old = run.start_the_release().await;
    run.look(&mut old).await;
    let mut new = run.start_today_beside(&mut old).await;
    run.leave_the_release_alone(&mut old, &mut new).await;
    run.finish_and_audit(&old, &new).await;
}

impl Run {
    /// Returns once the group has a lease, a key that waits behind it, and dead letters.
    async fn start_the_release(&mut self) -> Fleet {
        self.old.text("stream create s --partitions 2").await;
        let settings = "--lease 10s --max-attempts 4 --retry-delay 100ms";
        self.old.text(&format!("group create s keyed --order key {settings}")).await;
        self.old.text(&format!("group create s printed {settings}")).await;
        let mut old = Fleet::start(&self.old, "old");
        old.producer.feed(&self.next_round());
        until("the release's dead letters", async || self.old.lag("keyed", "dead").await == 3)
            .await;
        old
    }

    /// Looks with today's program. The release's processes go on, and more of them can start.
    async fn look(&mut self, old: &mut Fleet) {
        for command in LOOKS {
            self.new.text(command).await;
        }
        assert_eq!(self.new.text("query s").await, self.old.text("query s").await);

        old.producer.feed(&self.next_round());
        until("the release to go on after a look", async || {
            old.producer.assert_running("after a look");
            old.consumers().for_each(|it| it.assert_running("after a look"));
            self.old.lag("keyed", "dead").await == 6 && self.old.lag("printed", "lag").await == 0
        })
        .await;
    }

    /// Returns once today's consumers have done some of the work, and all of it is done.
    async fn start_today_beside(&mut self, old: &mut Fleet) -> Fleet {
        assert!(!self.handled().iter().any(|line| number(&line["record"]) == SLOW));
        old.producer.feed(&self.next_round());
        self.new.text("migrate").await;
        let mut new = Fleet::start(&self.new, "new");
        until("today's consumers to get work", async || {
            new.consumers().for_each(|it| it.assert_running("beside the release"));
            // Consumers that have stopped can hold every key until their leases end. Each round that
            // is added meanwhile has a second's worth of retries on one key.
            if self.new.lag("keyed", "lag").await < 10 * ROUND {
                old.producer.feed(&self.next_round());
                let round = self.next_round();
                new.producer.feed(&round);
                let last = format!("query s --count --id {}", self.sent - 1);
                until("today's producer", async || self.new.lines(&last).await == [1]).await;
            }
            self.handled().iter().any(|line| line["by"] == "new")
                && !new.printer.stdout().is_empty()
        })
        .await;

        fs::write(self.home.path().join("open"), "").unwrap();
        new.producer.succeeds().await;
        for group in ["keyed", "printed"] {
            until("both versions to catch up", async || self.new.lag(group, "lag").await == 0)
                .await;
        }
        new
    }

    /// Stops today's consumers, so that any of the release's that has stalled in silence shows.
    async fn leave_the_release_alone(&mut self, old: &mut Fleet, new: &mut Fleet) {
        for consumer in new.consumers() {
            consumer.terminate();
            consumer.succeeds().await;
        }
        old.producer.feed(&self.next_round());
        let has_sent_all = old.producer.succeeds_or_asks_for_an_upgrade().await;

        // Whatever a producer has counted as stored is stored. Anything else is sent again.
        let counted =
            |fleet: &Fleet| json_lines(&fleet.producer.stdout())[0]["appended"].as_u64().unwrap();
        let stored = self.new.lines("query s --count").await[0].as_u64().unwrap();
        assert!(stored >= counted(old) + counted(new), "appended events are missing");
        assert!(!has_sent_all || stored == self.sent, "{stored} of {} are stored", self.sent);
        self.next_round();
        let mut producer = self.new.start("last-producer", APPEND);
        producer.feed(&events::lines(0..self.sent));
        producer.succeeds().await;

        until("the release's consumers to catch up or stop", async || {
            let handlers_run = old.handlers.iter_mut().any(Process::is_running);
            (!handlers_run || self.new.lag("keyed", "lag").await == 0)
                && (!old.printer.is_running() || self.new.lag("printed", "lag").await == 0)
        })
        .await;
        for consumer in old.consumers() {
            consumer.terminate();
            consumer.succeeds_or_asks_for_an_upgrade().await;
        }
    }

    async fn finish_and_audit(&self, old: &Fleet, new: &Fleet) {
        self.new
            .text("consume s keyed --until-caught-up --concurrency 6 -- sh handler.sh new")
            .await;
        let rest = self.new.text("consume s printed --until-caught-up").await;

        let (all, stored) = (BTreeSet::from_iter(0..self.sent), self.new.lines("query s").await);
        assert_eq!((numbers(&stored), stored.len()), (all.clone(), all.len()));
        let printed = [old.printer.stdout(), new.printer.stdout(), rest].concat();
        assert_eq!(numbers(&json_lines(&printed)), all);
        events::check_handled(&self.handled(), &stored);

        let fatal = BTreeSet::from_iter(all.into_iter().filter(|n| is_fatal(*n)));
        let dead = self.new.lines("dead list s keyed").await;
        assert_eq!((numbers(&dead), dead.len()), (fatal.clone(), fatal.len()));
        self.new.text("dead redrive s keyed").await;
        assert_eq!(numbers(&self.new.lines("consume s keyed --until-caught-up").await), fatal);
    }

    fn next_round(&mut self) -> String {
        self.sent += ROUND;
        events::lines(self.sent - ROUND..self.sent)
    }

    fn handled(&self) -> Vec<Value> {
        json_lines(&fs::read_to_string(self.home.path().join("handled")).unwrap())
    }
}
