//! Runs the manual's recipes. Each module is one recipe as it is written, and a test of what it does.
//! The recipe of the reminder is a whole program, and runs as a doctest.

#![allow(clippy::print_stdout, clippy::unit_arg, reason = "a recipe prints in place of real work")]

use rheo_sqlite::prelude::*;
use rheo_tests::{
    servers::{Postgres, Scratch},
    wait::until,
};
use serde::Serialize;

/// Includes the code under this heading.
macro_rules! recipe {
    ($heading:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $heading, ".rs"));
    };
}

/// Makes `stream`, with an event of this type for each value, all under one key.
async fn fill<T: Serialize>(log: &Log, stream: &str, event_type: &str, values: &[T]) {
    let events = values.iter().map(|it| Event::json(event_type, it).unwrap().with_key("a"));
    log.create_stream(stream).await.unwrap();
    log.append(stream, events).await.unwrap();
}

async fn sqlite() -> (SqliteLog, Scratch) {
    let home = Scratch::new("recipe");
    (rheo_sqlite::open(home.path().join("rheo.db")).await.unwrap(), home)
}

/// On a server of its own, since a recipe's tables are not in Rheo's schema.
async fn postgres() -> (rheo_postgres::PostgresLog, Postgres) {
    let server = Postgres::start().await;
    (rheo_postgres::connect(server.url()).await.unwrap(), server)
}

/// Waits for the group to exist and to have acked all of its events.
async fn acked(log: &Log, stream: &str, group: &str) {
    let lag = async || log.lag(stream, group).await.ok().filter(|lag| lag.lag() == 0);
    until("the group to catch up", async || lag().await.is_some()).await;
    assert!(log.dead_letters(stream, group).await.unwrap().is_empty());
}

/// Runs a recipe that never ends, until `done` does.
async fn run_until<T: std::fmt::Debug>(recipe: impl Future<Output = T>, done: impl Future) {
    tokio::select! {
        ended = recipe => panic!("the recipe ended with {ended:?}"),
        _ = done => {}
    }
}

mod shutdown {
    recipe!("Handle events, and shut down cleanly");

    /// A process that listens for Ctrl-C can never again be ended by it.
    #[tokio::test]
    #[ignore = "another test runs it, in a process of its own"]
    async fn a_process_that_bills() {
        let (log, _home) = super::sqlite().await;
        let orders = [250, 0].map(|cents| serde_json::json!({ "cents": cents }));
        super::fill(&log, "orders", "placed", &orders).await;
        let interrupt = async {
            super::acked(&log, "orders", "billing").await;
            nix::sys::signal::raise(nix::sys::signal::SIGINT).unwrap();
        };
        tokio::join!(bill(&log), interrupt).0.unwrap();
    }

    #[tokio::test]
    async fn orders_are_charged_until_ctrl_c() {
        let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
        child.args(["recipes::shutdown::a_process_that_bills", "--ignored", "--nocapture"]);
        let output = child.kill_on_drop(true).output().await.unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && printed.contains("250 for "), "{output:?}");
        assert_eq!(printed.matches(" for ").count(), 1, "{printed}");
    }
}

mod routing {
    recipe!("Route two streams by event type");

    #[tokio::test]
    async fn both_streams_are_acked() {
        let (log, _home) = super::sqlite().await;
        super::fill(&log, "orders", "placed", &[1, 2]).await;
        super::fill(&log, "orders", "noted", &["fragile"]).await;
        super::fill(&log, "refunds", "refunded", &[2]).await;
        let both = ["orders", "refunds"].map(|stream| super::acked(&log, stream, "audit"));
        super::run_until(audit(&log), futures::future::join_all(both)).await;
    }
}

mod bulk {
    recipe!("Write in bulk");

    #[tokio::test]
    async fn every_rate_gets_a_row() {
        let (log, _server) = super::postgres().await;
        super::fill(&log, "rates", "rate", &[0.5, 1.25]).await;
        log.create_group("rates", "load").await.unwrap();
        let rates = log.consumer("rates", "load").until_caught_up().await.unwrap();
        load(rates, log.pool().clone()).await.unwrap().unwrap();
        let sum = sqlx::query_scalar::<_, f64>("SELECT sum(rate) FROM rates");
        assert_eq!(sum.fetch_one(log.pool()).await.unwrap(), 1.75);
    }
}

mod copy {
    recipe!("Copy a stream to another database, in order");

    #[tokio::test]
    async fn the_centre_gets_the_edges_events() {
        let ((edge, _here), (centre, _there)) = tokio::join!(super::sqlite(), super::sqlite());
        super::fill(&edge, "readings", "read", &[3, 1, 2]).await;
        centre.create_stream("readings").await.unwrap();
        super::run_until(upload(&edge, &centre), super::acked(&edge, "readings", "upload")).await;
        let copies = centre.query("readings").by_position().await.unwrap();
        assert_eq!(Vec::from_iter(copies.iter().map(|it| it.decode::<u8>().unwrap())), [3, 1, 2]);
    }
}

mod service {
    recipe!("Call a tower service");

    #[tokio::test]
    async fn every_event_is_served() {
        let (log, _home) = super::sqlite().await;
        super::fill(&log, "mail", "sent", &[1, 2]).await;
        log.create_group("mail", "send").await.unwrap();
        send(log.consumer("mail", "send").until_caught_up().await.unwrap()).await.unwrap();
        super::acked(&log, "mail", "send").await;
    }
}

mod read_model {
    recipe!("Keep a read model");

    #[tokio::test]
    async fn it_makes_its_table_and_sums_each_payment_once() {
        let (log, _home) = super::sqlite().await;
        super::fill(&log, "payments", "paid", &[2, 3]).await;
        for _ in 0..2 {
            project(&log, &log).await.unwrap();
        }
        let file = Connection::open(log.path()).unwrap();
        assert_eq!(file.query_row("SELECT cents FROM balances", [], |row| row.get(0)), Ok(5));
    }
}

mod inbox {
    recipe!("Take effect once from a plain handler");

    #[tokio::test]
    async fn an_order_that_comes_again_takes_no_more_stock() {
        let (log, _server) = super::postgres().await;
        log.create_stream("orders").await.unwrap();
        reserve(&log).await.unwrap();
        sqlx::query("INSERT INTO stock VALUES (7, 10)").execute(log.pool()).await.unwrap();
        super::fill(&log, "orders", "placed", &[7, 7]).await;
        for _ in 0..2 {
            log.seek_group("orders", "stock", Start::Beginning).await.unwrap();
            reserve(&log).await.unwrap();
        }
        let left = sqlx::query_scalar::<_, i64>("SELECT count FROM stock");
        assert_eq!(left.fetch_one(log.pool()).await.unwrap(), 8);
    }
}

mod latest {
    recipe!("Show only the latest");

    #[tokio::test]
    async fn the_screen_catches_up() {
        let (log, _home) = super::sqlite().await;
        super::fill(&log, "ticks", "tick", &[1.5, 2.5]).await;
        super::run_until(display(&log), super::acked(&log, "ticks", "screen")).await;
    }
}
