//! The methods of [`Log`] that consume with receipts.

use std::time::Duration;

use crate::{
    Error, Log, Receipt, Result, Settled, Verdict, ledger::Action, model::time::micros,
    pull::Receive,
};

/// # Receipts
///
/// A [`Consumer`](crate::Consumer)'s leases belong to its process. These calls lease events to nobody
/// in particular: each comes with a [`Receipt`], which any process can settle, even after the one that
/// received it has died. They are for handing work on, as `rheo serve` does over HTTP. Consumers and
/// receivers can share a group.
///
/// ```
/// # use rheo_core::{Settled, prelude::*};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
/// # let log = Log::memory();
/// # log.create_stream("orders").await?;
/// # log.create_group("orders", "billing").await?;
/// # log.append("orders", [Event::json("placed", &7)?]).await?;
/// let received = log.receive("orders", "billing").max(10).await?;
/// let text = received[0].receipt().to_string();
///
/// // Later, and perhaps elsewhere:
/// let answers = log.settle("orders", "billing", [text.parse()?], Verdict::Ack).await?;
/// assert_eq!(answers, [Settled::Applied]);
/// # log.close().await }
/// ```
impl Log {
    /// Leases some of a group's events. Nothing renews these leases: settle each or
    /// [`extend`](Self::extend) it within the group's lease, or the event goes out again.
    ///
    /// Under an [`Order`](crate::Order), a key has one event out at a time. All the calls that wait on
    /// one group of one `Log` cost the database the same as one.
    ///
    /// # Cancel safety
    /// Events that were leased for a call that has been dropped go back at no cost.
    pub fn receive(&self, stream: &str, group: &str) -> Receive {
        Receive::new(self.dispatchers.clone(), stream, group)
    }

    /// Gives one verdict to the events of `receipts`, and answers for each once that is durable.
    ///
    /// # Errors
    /// After [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) some may be settled; after any other
    /// error none is. Either way, calling again is safe.
    ///
    /// # Cancel safety
    /// The verdict may still be stored.
    pub async fn settle(
        &self,
        stream: &str,
        group: &str,
        receipts: impl IntoIterator<Item = Receipt>,
        verdict: Verdict,
    ) -> Result<Vec<Settled>> {
        self.dispatchers.settle(stream, group, receipts, Action::End(verdict.into())).await
    }

    /// Makes the leases of `receipts` last for at least `length` from the time of this call, or with
    /// `None`, for the group's lease. The receipts stay the same.
    ///
    /// An event that has been out for the group's longest hold is refused, as
    /// [`LeaseLost`](Settled::LeaseLost). Cancelling is as for [`settle`](Self::settle).
    ///
    /// # Errors
    /// As for `settle`, and [`Invalid`](crate::ErrorKind::Invalid) if `length` is more than the
    /// longest hold.
    pub async fn extend(
        &self,
        stream: &str,
        group: &str,
        receipts: impl IntoIterator<Item = Receipt>,
        length: Option<Duration>,
    ) -> Result<Vec<Settled>> {
        if let Some(length) = length {
            let longest = self.group(stream, group).await?.longest_hold;
            if length > longest {
                return Err(Error::invalid(format!(
                    "{length:?} is more than the longest hold of group {group:?}, which is \
                     {longest:?}; ask for a shorter lease, or raise the group's longest_hold"
                )));
            }
        }
        self.dispatchers.settle(stream, group, receipts, Action::Extend(length.map(micros))).await
    }
}
