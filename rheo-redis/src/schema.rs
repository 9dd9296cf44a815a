//! The log's own key, which has its format. A stream's keys are made with the stream.

use redis::cmd;
use rheo_core::{
    ErrorKind, Result,
    store::{Ladder, Level, Migrator, Step, async_trait},
};

use crate::{
    connection::Connection, database::Database, error::Effect, names::Names, reply::Reply,
};

const LADDER: Ladder<()> = Ladder(&[Step { format: 1, change: () }]);

/// Checks the log's format and, if `create` allows, sets the log up.
pub(crate) async fn open(connection: Connection, names: Names, create: bool) -> Result<Database> {
    let mut db = Database { connection, names, id: None };
    Migrator::open(&db, create).await?;
    db.id = db.current_id().await?;
    Ok(db)
}

pub(crate) fn script(names: &Names) -> String {
    let lines =
        fields(LADDER.top()).map(|(name, value)| format!("HSETNX {} {name} {value}\n", names.log));
    lines.concat()
}

/// The fields of a new log's key. The step goes last, and so vouches for the rest.
fn fields(level: Level) -> [(&'static str, String); 3] {
    [
        ("id", format!("{:016x}", fastrand::u64(..))),
        ("format", level.format.to_string()),
        ("step", level.step.to_string()),
    ]
}

#[async_trait]
impl Migrator for Database {
    type Change = ();

    const LADDER: Ladder<()> = LADDER;

    fn subject(&self) -> String {
        format!("{}, under the prefix {:?},", self.connection.name(), self.names.prefix)
    }

    async fn level(&self) -> Result<Level> {
        let key = self.names.log.as_str();
        let found =
            self.send(key, Effect::None, cmd("HMGET").arg(key).arg("step").arg("format")).await?;
        let [step, format] = found.parts()?;
        let number = |field: Reply| field.optional().map_or(Ok(0), Reply::parsed::<u32>);
        Ok(Level { step: number(step)?, format: number(format)? })
    }

    /// No field is replaced, so of the processes that race to set a log up, one gives it its id.
    async fn apply(&self, steps: &[(Level, &'static ())]) -> Result<()> {
        let Some(&(level, _)) = steps.last() else { return Ok(()) };
        let key = self.names.log.as_str();
        for (name, value) in fields(level) {
            // It can be repeated, so nothing is in doubt.
            let set =
                self.send(key, Effect::None, cmd("HSETNX").arg(key).arg(name).arg(value)).await;
            set.map_err(|error| match error.kind() {
                ErrorKind::Denied => {
                    let message = format!(
                        "{} holds no Rheo log, and this user may not make one; as a user who may \
                         write, run `rheo migrate`",
                        self.subject()
                    );
                    error.reworded(ErrorKind::Denied, message)
                }
                _ => error,
            })?;
        }
        Ok(())
    }
}
