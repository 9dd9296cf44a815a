//! Events that follow from other events.

use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid, Version};

use crate::{Event, Record};

/// The headers of W3C Trace Context.
const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

impl Event {
    /// Makes this the event number `index` that `producer` derives from `parent`.
    ///
    /// Its id is replaced by one that follows from those three, so deriving it again after a
    /// redelivery stores nothing twice. Duplicates are found within a partition: **if it has a key,
    /// that must be the same each time too.** Give each piece of code that derives events its own
    /// `producer`, or one's events are dropped as duplicates of another's.
    ///
    /// Its causation becomes the parent's id. Unless it has its own, it takes the parent's
    /// `traceparent` and `tracestate` headers, and the parent's correlation or else the parent's id.
    ///
    /// ```
    /// # use rheo_core::{Delivery, Event};
    /// # let (order, _) = Delivery::test(Event::bytes("placed", ""));
    /// let invoice = || Event::bytes("invoiced", "").derived_from(&order, "billing", 0);
    /// assert_eq!(invoice().id(), invoice().id());
    /// assert_eq!(invoice().causation(), Some(order.id()));
    /// ```
    #[must_use]
    pub fn derived_from(mut self, parent: &Record, producer: &str, index: usize) -> Self {
        self.id = derived_id(parent, producer, index);
        let extras = self.extras.get_or_insert_default();
        extras.causation = Some(parent.id().to_owned());
        extras.producer = Some(producer.to_owned());
        extras
            .correlation
            .get_or_insert_with(|| parent.correlation().unwrap_or(parent.id()).into());
        // A state belongs to its own trace, so the two go together or not at all.
        if !extras.headers.contains_key(TRACE_HEADERS[0]) {
            let carried =
                TRACE_HEADERS.map(|name| Some((name.into(), parent.header(name)?.into())));
            extras.headers.extend(carried.into_iter().flatten());
        }
        self
    }
}

/// Stored events depend on this staying as it is.
pub(crate) fn derived_id(parent: &Record, producer: &str, index: usize) -> Box<str> {
    let mut hash = Sha256::new();
    // An id is unique only within its partition, which the stream and the key decide.
    for part in [parent.stream(), parent.key().unwrap_or_default(), parent.id(), producer] {
        hash.update(part);
        hash.update([0]);
    }
    hash.update((index as u64).to_be_bytes());
    let hash = hash.finalize();
    let mut bytes = std::array::from_fn(|at| hash[at]);
    let mut version = Version::Custom;
    // Keeping the parent's millisecond makes ids ascend, so their index grows at one end.
    if let Ok(id) = Uuid::try_parse(parent.id())
        && id.get_version() == Some(Version::SortRand)
    {
        bytes[..6].copy_from_slice(&id.as_bytes()[..6]);
        version = Version::SortRand;
    }
    let id = Builder::from_random_bytes(bytes).with_version(version).into_uuid();
    (&*id.hyphenated().encode_lower(&mut Uuid::encode_buffer())).into()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::{Position, Timestamp};

    fn record(stream: &str, event: Event) -> Record {
        Record::new(event, stream.into(), Position::new(0, 1), Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn derived_ids_are_fixed() {
        let parent = |id| record("orders", Event::bytes("t", "").with_id(id).with_key("k"));
        assert_eq!(&*derived_id(&parent("a"), "p", 1), "00ba9123-93f7-8c7a-8960-a08de178fad4");
        assert_eq!(
            &*derived_id(&parent("01890a5d-ac96-774b-bcce-b302099a8057"), "p", 1),
            "01890a5d-ac96-7904-8014-afae7612918e"
        );
    }

    #[test]
    fn parents_that_share_an_id_have_different_children() {
        let event = Event::bytes("t", "").with_id("x".repeat(crate::limits::LABEL_BYTES));
        let ids = [
            derived_id(&record("a", event.clone()), "p", 0),
            derived_id(&record("a", event.clone()), "p", 1),
            derived_id(&record("a", event.clone()), "q", 0),
            derived_id(&record("b", event.clone()), "p", 0),
            derived_id(&record("a", event.with_key("k")), "p", 0),
        ];
        assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len());
    }

    #[test]
    fn lineage_and_the_trace_are_carried_down() {
        let first = Event::bytes("t", "").with_id("1").with_header("traceparent", "00-a");
        let second = Event::bytes("t", "").derived_from(&record("s", first), "p", 0);
        let third = Event::bytes("t", "").derived_from(&record("s", second.clone()), "q", 0);
        assert_eq!(third.correlation(), Some("1"));
        assert_eq!(third.causation(), Some(second.id()));
        assert_eq!(third.producer(), Some("q"));
        assert_eq!(third.header("traceparent"), Some("00-a"));
    }
}
