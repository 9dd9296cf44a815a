//! Random identifiers. None is ever reused, so a stale one cannot name a new thing.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! random_id {
    ($(#[$doc:meta])* $vis:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        $vis struct $name(#[serde(with = "postcard::fixint::le")] $vis i64);

        impl $name {
            #[allow(dead_code, reason = "some ids are only drawn from a given generator")]
            pub(crate) fn random() -> Self {
                Self(random())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:x})", stringify!($name), self.0)
            }
        }
    };
}

random_id! {
    /// Tells a stream from an earlier one of the same name.
    pub StreamId
}
random_id! {
    /// Tells a group from an earlier one of the same name.
    pub GroupId
}
random_id! {
    /// The compare-and-swap key of a catalogue or a ledger, new at each write.
    pub Tag
}
random_id! {
    /// Tells apart two deaths of one event in one group.
    pub DeathId
}
random_id! {
    /// Names a page of a ledger, together with its generation.
    pub PageId
}
random_id! {
    /// One running consumer. Fencing uses this, never the consumer's name.
    pub(crate) HolderId
}

/// A generator for code that is given its random numbers. It is seeded as ids are drawn.
pub(crate) fn rng() -> fastrand::Rng {
    fastrand::Rng::with_seed(random().cast_unsigned())
}

/// 63 bits, so that every database holds it as a positive integer. They come from the generator
/// behind `uuid`, which the operating system seeds: processes that start together must not agree.
fn random() -> i64 {
    #[cfg(feature = "test-hooks")]
    if let Some(id) = seeded::next() {
        return id;
    }
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1).cast_signed()
}

#[cfg(feature = "test-hooks")]
pub(crate) mod seeded {
    use std::cell::RefCell;

    thread_local! {
        static SEEDED: RefCell<Option<fastrand::Rng>> = const { RefCell::new(None) };
    }

    /// Makes the ids that this thread draws follow from `seed`, so that a simulation can be replayed.
    /// Two processes that did this against a real database would break each other's fences.
    #[doc(hidden)]
    pub fn seed_ids(seed: u64) {
        SEEDED.set(Some(fastrand::Rng::with_seed(seed)));
    }

    pub(super) fn next() -> Option<i64> {
        SEEDED.with_borrow_mut(|seeded| Some(seeded.as_mut()?.i64(0..)))
    }
}
