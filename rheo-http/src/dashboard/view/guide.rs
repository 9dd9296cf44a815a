//! What each screen is for, and what its words mean.

use maud::{Markup, html};

use super::facts;

/// A word, and its meaning.
type Term = (&'static str, &'static str);

/// The line under a screen's heading, and the terms that are folded under that line.
pub(crate) struct Guide {
    purpose: &'static str,
    terms: &'static [Term],
}

impl Guide {
    pub(super) fn show(&self) -> Markup {
        let terms = self.terms.iter().map(|&(word, meaning)| (word, html! { (meaning) }));
        html! {
            div.guide {
                p.note { (self.purpose) }
                details { summary { "What the words mean" } (facts(terms)) }
            }
        }
    }
}

pub(crate) const OVERVIEW: Guide = Guide {
    purpose: "A stream holds events, and each of its groups hands them to workers. \
        Lag counts the events that a group has still to finish.",
    terms: &[GROUP_TERM, KEY, POSITION, APPENDED, LAG, DEAD_LETTER],
};

pub(crate) const STREAM: Guide = Guide {
    purpose: "The events of this stream, and the groups that work through them.",
    terms: &[
        GROUP_TERM,
        KEY,
        POSITION,
        APPENDED,
        LAG,
        SETTLED,
        DEAD_LETTER,
        RETENTION,
        CORRELATION,
    ],
};

pub(crate) const GROUP: Guide = Guide {
    purpose: "This group hands the stream's events to its consumers. \
        Seek replays or skips events, and Reclaim takes them back from a consumer that hangs.",
    terms: &[CONSUMER, KEY, POSITION, LAG, SETTLED, LEASE, WAITING, RETRY, REJECT, DEAD_LETTER],
};

pub(crate) const DEAD_LETTERS: Guide = Guide {
    purpose: "A dead letter is an event that this group gave up on. \
        Redrive has the group try it again, and Discard drops it for good.",
    terms: &[KEY, POSITION, ATTEMPT, REJECT, HOLDING_BACK, LAG],
};

pub(crate) const EVENT: Guide = Guide {
    purpose: "One event, and what each group has done with it.",
    terms: &[POSITION, KEY, GROUP_TERM, SETTLED, REJECT, DEAD_LETTER, REDRIVE],
};

const APPENDED: Term = ("Appended", "How many events are added each second.");
const ATTEMPT: Term = ("Attempt", "One try at handling an event. The group sets how many it gets.");
const CONSUMER: Term =
    ("Consumer", "A running worker. Its handler is the code that gets each event.");
const CORRELATION: Term = ("Correlation", "A label that the events of one piece of work share.");
const DEAD_LETTER: Term =
    ("Dead letter", "An event that a group gave up on. It is kept, and can be tried again.");
const GROUP_TERM: Term =
    ("Group", "The workers that do one job, such as billing. Each group goes at its own pace.");
const HOLDING_BACK: Term = (
    "Holding back a key",
    "A group can be set to make a key's next events wait while that key has a dead letter.",
);
const KEY: Term = (
    "Key",
    "What an event is about, such as a customer. A group can keep each key's events in order.",
);
const LAG: Term = ("Lag", "The events that a group has still to finish.");
const LEASE: Term = (
    "Lease, in flight",
    "A consumer's hold on an event. If the consumer dies, the lease ends and the event goes out again.",
);
const POSITION: Term = (
    "#1:16",
    "An event's position: number 16 in partition 1. A partition is one part of a stream.",
);
const REDRIVE: Term =
    ("Redrive, discard", "Have the group try a dead letter again, or drop it for good.");
const REJECT: Term = (
    "Reject",
    "Make an event a dead letter of one group at once. The event itself is not undone or removed.",
);
const RETENTION: Term = ("Retention", "How much the stream keeps before old events are removed.");
const RETRY: Term = (
    "Retry",
    "Another attempt, after a delay. To try sooner, reject the event and redrive it, which can put it out of order.",
);
const SETTLED: Term = (
    "Settled",
    "The group is done with the event. Usually its handler acked it, which means reported success.",
);
const WAITING: Term =
    ("Waiting", "Events that wait for a retry, or behind an earlier event of their key.");
