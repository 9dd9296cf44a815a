//! Orders that are cancelled unless they are paid in time, as in the `orders` example, for tests that
//! make payments race their timeouts.

use std::time::Duration;

use rheo_core::prelude::*;
use serde::{Deserialize, Serialize};

/// What every event holds: that which the projector of [`totals`](crate::totals) sums. Each kind has
/// a rate of its own, so an order's sum tells what has happened to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Line {
    country: String,
    rate: f64,
}

/// What happens to an order.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is what its name says")]
pub enum Change {
    Placed(Line),
    Noted(Line),
    Due(Line),
    Paid(Line),
    Cancelled(Line),
}

impl Change {
    /// The event of this kind for an order.
    pub fn of(kind: fn(Line) -> Self, order: &str) -> Self {
        let line = |rate| Line { country: order.to_owned(), rate };
        kind(line(match kind(line(0.0)) {
            Self::Placed(_) | Self::Noted(_) => 1.0,
            Self::Due(_) => 10.0,
            Self::Paid(_) => 100.0,
            Self::Cancelled(_) => 1000.0,
        }))
    }

    /// The same, ready to append.
    pub fn event(kind: fn(Line) -> Self, order: &str) -> Event {
        Event::typed(&Self::of(kind, order)).unwrap().with_key(order)
    }
}

/// An order. Its one command, which names it, is to pay.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Order {
    is_closed: bool,
}

impl Entity for Order {
    type Command = String;
    type Event = Change;
    type Error = ();

    fn decide(&self, order: &String) -> Result<Vec<Change>, ()> {
        if self.is_closed { Err(()) } else { Ok(vec![Change::of(Change::Paid, order)]) }
    }

    fn evolve(&mut self, change: &Change) {
        self.is_closed |= matches!(change, Change::Paid(_) | Change::Cancelled(_));
    }
}

/// Cancels an order that is still open so long after it was placed.
#[derive(Debug)]
pub struct Expiry(pub Duration);

impl Workflow for Expiry {
    type State = Order;

    fn decide(&self, order: &mut Order, input: &Record) -> Result<Vec<Emit>, Failure> {
        let (change, key) = (input.decode_typed()?, input.key().unwrap_or_default());
        order.evolve(&change);
        Ok(match change {
            Change::Placed(_) => vec![Emit::after(self.0, Change::event(Change::Due, key))],
            Change::Due(_) if !order.is_closed => {
                // It must not outlast an emit that is overtaken, or the order would stay open.
                order.is_closed = true;
                vec![Emit::if_latest(Change::event(Change::Cancelled, key))]
            }
            _ => vec![],
        })
    }
}
