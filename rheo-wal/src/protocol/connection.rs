//! A replication connection: first its commands, and then the changes that it streams.

use std::{pin::pin, time::Duration};

use futures::FutureExt;
use postgres_protocol::message::frontend::{self, CopyData};
use rheo_core::Result;
use rheo_postgres::source::Endpoint;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    login,
    lsn::Lsn,
    message::Message,
    wire::{Frames, Wire},
};
use crate::error;

const SETTINGS: &str = include_str!("../../sql/settings.sql");

/// Postgres would refuse to send text that is not UTF-8 as UTF-8, at every try.
const ENCODING: &str = "SELECT set_config('client_encoding', 'SQL_ASCII', false) \
                        WHERE getdatabaseencoding() = 'SQL_ASCII'";

/// How long logging in, or one command, may take.
const TIMEOUT: Duration = Duration::from_secs(10);

/// How often the server is told that the reader is alive. It ends a silent one after
/// `wal_sender_timeout`, which may be as short as a second or two.
const REPORT_EVERY: Duration = Duration::from_millis(500);

/// A connection that takes commands.
pub(crate) struct Connection(Wire);

/// A connection that holds a slot, and streams its changes.
pub(crate) struct Feed {
    wire: Wire,
    /// How far the server has sent, as far as the reader has looked.
    received: Lsn,
    next_report: Instant,
}

impl Connection {
    pub(crate) async fn open(endpoint: &Endpoint, place: &str) -> Result<Self> {
        let wire = timeout(TIMEOUT, login::connect(endpoint, place).boxed()).await;
        let mut connection = Self(wire.map_err(|_| error::silent(place, TIMEOUT))??);
        connection.ask(SETTINGS).await?;
        connection.ask(ENCODING).await?;
        Ok(connection)
    }

    /// The id of the server's process.
    pub(crate) async fn process(&mut self) -> Result<u32> {
        number(self.ask("SELECT pg_backend_pid()").await?.first())
    }

    /// Each promotion of a standby starts a new timeline.
    pub(crate) async fn timeline(&mut self) -> Result<u32> {
        number(self.ask("IDENTIFY_SYSTEM").await?.get(1))
    }

    /// Where the timeline `current` left the one called `earlier`, if it came from that one.
    pub(crate) async fn fork(&mut self, current: u32, earlier: u32) -> Result<Option<Lsn>> {
        if current <= earlier {
            return Ok(None);
        }
        let history = self.ask(&format!("TIMELINE_HISTORY {current}")).await?.pop();
        let (history, earlier) = (history.unwrap_or_default(), earlier.to_string());
        Ok(history.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            words.next().filter(|&timeline| timeline == earlier)?;
            words.next()?.parse().ok()
        }))
    }

    /// Takes the slot called `name`, and reads the publication of that name from wherever the slot
    /// stands.
    pub(crate) async fn start(mut self, name: &str) -> Result<Feed> {
        let command = format!(
            "START_REPLICATION SLOT {name} LOGICAL 0/0 \
             (proto_version '1', publication_names '{name}', messages 'true')"
        );
        self.ask(&command).await?;
        Ok(Feed { wire: self.0, received: Lsn::default(), next_report: Instant::now() })
    }

    pub(crate) async fn close(mut self) {
        say_goodbye(&mut self.0).await;
    }

    /// Runs `command`, and gives the values of its last row.
    async fn ask(&mut self, command: &str) -> Result<Vec<String>> {
        let wire = &mut self.0;
        let exchange = async {
            wire.send(|out| frontend::query(command, out)).await?;
            let mut values = Vec::new();
            loop {
                match wire.receive().await? {
                    (b'D', row) => values = row_values(&row),
                    // It is ready for the next command, or has begun to stream.
                    (b'Z' | b'W', _) => return Result::<Vec<String>>::Ok(values),
                    _ => {}
                }
            }
        };
        let answer = timeout(TIMEOUT, exchange).await;
        answer.map_err(|_| error::silent(&self.0.place, TIMEOUT))?
    }
}

impl Feed {
    /// The frames that have come, or none if it is time to [report](Self::report_if_due).
    pub(crate) async fn receive(&mut self) -> Result<Option<Frames>> {
        timeout_at(self.next_report, self.wire.receive_up_to(usize::MAX)).await.ok().transpose()
    }

    /// The message in a frame.
    pub(crate) fn read<'a>(&mut self, tag: u8, body: &'a [u8]) -> Result<Message<'a>> {
        let message = match tag {
            b'd' => Message::parse(body).ok_or_else(|| error::unexpected("a malformed change"))?,
            b'E' => return Err(self.wire.refusal(body)),
            b'c' | b'C' => return Err(error::lost(&self.wire.place, "it is shutting down")),
            // A notice, or a setting that has changed.
            _ => Message::Unused,
        };
        if let Message::KeepAlive { sent, wants_reply } = message {
            self.received = self.received.max(sent);
            if wants_reply {
                self.next_report = Instant::now();
            }
        }
        Ok(message)
    }

    /// Awaits `work`, and keeps the connection alive meanwhile.
    pub(crate) async fn beside<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            match timeout_at(self.next_report, work.as_mut()).await {
                Ok(outcome) => return outcome,
                Err(_) => self.confirm(Lsn::default()).await?,
            }
        }
    }

    /// Says how far the reader has received, and confirms nothing.
    ///
    /// A server that is shutting down waits until its readers have caught up. It goes by what is
    /// received only if nothing is confirmed, and a log on that same server can store no more.
    pub(crate) async fn report_if_due(&mut self) -> Result<()> {
        if Instant::now() < self.next_report {
            return Ok(());
        }
        self.confirm(Lsn::default()).await
    }

    /// Lets the server forget the transactions that committed before `stored`.
    pub(crate) async fn confirm(&mut self, stored: Lsn) -> Result<()> {
        self.next_report = Instant::now() + REPORT_EVERY;
        // Received, flushed, applied and the clock; and then that no reply is wanted.
        let numbers = [self.received.max(stored).0, stored.0, stored.0, 0].map(u64::to_be_bytes);
        let report = [&b"r"[..], numbers.as_flattened(), &b"\0"[..]].concat();
        let send = self.wire.send(|out| CopyData::new(&report[..]).map(|data| data.write(out)));
        let sent = timeout(TIMEOUT, send).await;
        sent.map_err(|_| error::silent(&self.wire.place, TIMEOUT))?
    }

    /// Gives the slot up. The server first reads what has been confirmed.
    pub(crate) async fn close(mut self) {
        say_goodbye(&mut self.wire).await;
    }
}

/// Waits a moment for the server to close its end. If this end went first with changes unread, the
/// server could lose the last frames that it was sent.
async fn say_goodbye(wire: &mut Wire) {
    let goodbye = async {
        let sent = wire.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
        let mut is_open = sent.await.is_ok();
        while is_open {
            tokio::task::yield_now().await;
            is_open = wire.receive_up_to(usize::MAX).await.is_ok();
        }
    };
    timeout(Duration::from_secs(1), goodbye).await.ok();
}

/// The values in the body of a `DataRow`. A null is empty.
fn row_values(body: &[u8]) -> Vec<String> {
    let (mut rest, mut values) = (body.get(2..).unwrap_or_default(), Vec::new());
    while let Some((length, after)) = rest.split_first_chunk::<4>() {
        let length = usize::try_from(i32::from_be_bytes(*length)).unwrap_or(0);
        let (value, after) = after.split_at(length.min(after.len()));
        values.push(String::from_utf8_lossy(value).into_owned());
        rest = after;
    }
    values
}

fn number(value: Option<&String>) -> Result<u32> {
    value.and_then(|it| it.parse().ok()).ok_or_else(|| error::unexpected("no number"))
}
