//! What is remembered of one key, or of one event, to judge its next delivery.

/// A client, and the time of its line. The events of a batch share one.
pub(super) type DeliveryId = (u32, u64);

/// Something that one delivery at a time may hold.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Exclusive(Option<(DeliveryId, u64)>);

impl Exclusive {
    /// Notes that `delivery` has been live from its start until `at`. Returns a time in between at
    /// which another one was, if there is one.
    pub(super) fn held(&mut self, delivery: DeliveryId, at: u64) -> Option<u64> {
        let (other, then) = self.0.replace((delivery, at))?;
        (other != delivery && then > delivery.1).then_some(then)
    }
}

#[derive(Debug, Default)]
pub(super) struct Key {
    pub(super) holder: Exclusive,
    /// The last sequence whose ack was confirmed, with when it was posted. All before it are settled.
    pub(super) confirmed: Option<(u64, u64)>,
    /// Sequences and times of the deliveries that no later one has reached. The sequences descend.
    peaks: Vec<(u64, u64)>,
}

impl Key {
    /// Notes a delivery. Returns the sequence and the time of the last one that was further on.
    pub(super) fn delivered(&mut self, sequence: u64, at: u64) -> Option<(u64, u64)> {
        while self.peaks.pop_if(|peak| peak.0 <= sequence).is_some() {}
        let ahead = self.peaks.last().copied();
        self.peaks.push((sequence, at));
        ahead
    }
}
