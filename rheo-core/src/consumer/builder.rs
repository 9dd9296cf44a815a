//! Starting a consumer.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::{
    Consumer,
    mailbox::Mailbox,
    member::{Member, Options},
    session::Session,
    sessions::{Arrival, Driven, Sessions},
};
use crate::{
    Error, Result,
    inbox::Source,
    link::{Link, POLL_INTERVAL, View, check_poll_interval},
    model::{
        ids::{self, HolderId},
        limits,
    },
};

/// A consumer about to start, from [`Log::consumer`](crate::Log::consumer). Await it.
#[derive(Debug)]
#[must_use = "no consumer starts until this is awaited"]
pub struct ConsumerBuilder {
    sessions: Arc<Sessions>,
    stream: String,
    group: String,
    name: Option<String>,
    until_caught_up: bool,
    poll_interval: Duration,
}

impl ConsumerBuilder {
    pub(crate) fn new(sessions: Arc<Sessions>, stream: &str, group: &str) -> Self {
        let (stream, group) = (stream.to_owned(), group.to_owned());
        let (name, until_caught_up) = (None, false);
        Self { sessions, stream, group, name, until_caught_up, poll_interval: POLL_INTERVAL }
    }

    /// Names the consumer, for people to read. The default is the host and the process id. Two may
    /// share a name: leases are not fenced by it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Ends the stream once every event that is there at the start has been acked or is dead.
    ///
    /// That includes committed outbox events, scheduled events that are due, and redriven dead letters.
    /// It waits for retries and for other consumers' leases, but not for guards in your own hands,
    /// or `collect` would hang. A retry posted after the end stays in the group. Under an
    /// [`Order`](crate::Order) other than `Any`, a key's next event does wait for its guard.
    pub fn until_caught_up(mut self) -> Self {
        self.until_caught_up = true;
        self
    }

    /// How often an idle consumer looks for events that no notification told it of. The default is
    /// one second. A log's consumers of one group all go by the shortest of their intervals.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    async fn start(self) -> Result<Consumer> {
        let Self { sessions, stream, group, until_caught_up, .. } = self;
        let link = &sessions.link;
        let name = self.name.unwrap_or_else(default_name);
        limits::check_name("the consumer's name", &name)?;
        let poll_interval = check_poll_interval(self.poll_interval)?;
        let load = |link: Arc<Link>| async move {
            let loaded = link.group_view(&stream, &group).await?;
            let View { stream: found, catalog, .. } = &loaded.0;
            match until_caught_up && link.send_due(found, catalog.policy).await? {
                true => link.group_view(&stream, &group).await,
                false => Ok(loaded),
            }
        };
        let (view, group) = link.run(load).await?;

        let (stream, now, mut rng) = (&view.stream, Instant::now(), ids::rng());
        let targets = until_caught_up.then(|| view.heads.clone());
        let options = Options { name, targets: targets.clone(), poll_interval };
        let holder = HolderId(rng.i64(0..));
        let member = Member::new(options, holder, stream.partitions, link.suspects.clone(), now);
        let mailbox =
            Arc::new(Mailbox::new(stream.name.clone(), group.name.as_str().into(), member));
        let source = Source::new(link, stream.clone(), group.id);
        let session = Session::new(&view, group, link.idle_polls.origin, now, rng)?;
        // Taken before the check, so that a close either refuses this consumer or waits for it.
        let _starting = link.consumers.token();
        if link.closing.borrow().is_some() {
            return Err(Error::closed());
        }
        sessions.join(Arrival { mailbox: Driven(mailbox.clone()), session });
        Ok(Consumer::new(mailbox, source, targets))
    }
}

fn default_name() -> String {
    let host = gethostname::gethostname().to_string_lossy().replace(char::is_control, "");
    format!("{}:{}", &host[..host.floor_char_boundary(limits::NAME_BYTES / 2)], std::process::id())
}

impl IntoFuture for ConsumerBuilder {
    type Output = Result<Consumer>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}
