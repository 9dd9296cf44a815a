//! Commands on entities, one at a time, beside the select and the conditional insert that a program
//! would write for a table of its own. Each entity has 20 events before its command.

use anyhow::{Result, ensure};
use rheo_core::prelude::*;
use serde::{Deserialize, Serialize};
use sqlx::{Connection, Executor, PgConnection};

use crate::{
    databases::{Backend, STREAM},
    lab::Lab,
    report::{Finding, Sheet, Target},
    rounds::{Side, interleave, rate},
};

const COMMANDS: usize = 1000;
const HISTORY: i32 = 20;

/// The primary key is the condition. The commit is as durable as Rheo's.
const TABLE: &str = "
    SET synchronous_commit = on;
    CREATE TABLE bench_accounts (
        key text, version integer, type text NOT NULL, payload text NOT NULL, PRIMARY KEY (key, version)
    )";

#[derive(Default)]
struct Account {
    cents: i64,
}

#[derive(Serialize, Deserialize)]
enum Change {
    Moved(Amount),
}

#[derive(Serialize, Deserialize)]
struct Amount {
    cents: i64,
}

impl Entity for Account {
    /// So many payments of a cent.
    type Command = i32;
    type Event = Change;
    type Error = std::convert::Infallible;

    fn decide(&self, &count: &i32) -> Result<Vec<Change>, Self::Error> {
        Ok((0..count).map(|_| Change::Moved(Amount { cents: 1 })).collect())
    }

    fn evolve(&mut self, Change::Moved(amount): &Change) {
        self.cents += amount.cents;
    }
}

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let keys: Vec<_> = (0..lab.size.count(COMMANDS)).map(|n| format!("account-{n}")).collect();
    sheet.note(format!("Postgres; {} entities of {HISTORY} events.", keys.len()));
    let sides = [
        Side::new("Rheo", async || with_rheo(lab, &keys).await),
        Side::new("A select and an insert", async || by_hand(lab, &keys).await),
    ];
    let [rheo, by_hand] = interleave(lab.size.rounds, sides).await?;
    let finding = Finding::rate("Commands on entities", &rheo);
    sheet.add(finding.beside(by_hand).target(Target::AtLeast(0.7)));
    Ok(())
}

async fn with_rheo(lab: &Lab, keys: &[String]) -> Result<f64> {
    lab.with_database(Backend::Postgres, async |database| {
        database.log().create_stream(STREAM).await?;
        let accounts = database.log().entities::<Account>(STREAM);
        for key in keys {
            accounts.execute(key, HISTORY).await??;
        }
        database.settle().await?;
        rate(keys.len(), async {
            for key in keys {
                let cents = accounts.execute(key, 1).await??.state.cents;
                ensure!(cents == i64::from(HISTORY) + 1, "{key} has {cents} cents");
            }
            Ok(())
        })
        .await
    })
    .await
}

async fn by_hand(lab: &Lab, keys: &[String]) -> Result<f64> {
    let mut connection = PgConnection::connect(&lab.postgres_url().await).await?;
    connection.execute(TABLE).await?;
    let fill = sqlx::query(
        r#"INSERT INTO bench_accounts SELECT key, version, 'Moved', '{"cents":1}'
           FROM unnest($1) key, generate_series(1, $2) version ORDER BY key, version"#,
    );
    fill.bind(keys).bind(HISTORY).execute(&mut connection).await?;
    connection.execute("VACUUM ANALYZE bench_accounts").await?;
    let rate = rate(keys.len(), async {
        for key in keys {
            let select =
                "SELECT version, type, payload FROM bench_accounts WHERE key = $1 ORDER BY version";
            let rows: Vec<(i32, String, String)> =
                sqlx::query_as(select).bind(key).fetch_all(&mut connection).await?;
            let mut account = Account::default();
            for (_, _, payload) in &rows {
                account.evolve(&Change::Moved(serde_json::from_str(payload)?));
            }
            ensure!(account.cents == i64::from(HISTORY), "{key} has {} cents", account.cents);
            let insert = sqlx::query("INSERT INTO bench_accounts VALUES ($1, $2, 'Moved', $3)");
            let insert = insert.bind(key).bind(rows.last().map_or(1, |last| last.0 + 1));
            insert
                .bind(serde_json::to_string(&Amount { cents: 1 })?)
                .execute(&mut connection)
                .await?;
        }
        Ok(())
    })
    .await;
    connection.execute("DROP TABLE bench_accounts").await?;
    rate
}
