//! A handler for each type of event.

use std::{collections::BTreeMap, fmt};

use futures::{
    FutureExt,
    future::{BoxFuture, ready},
};
use serde::de::DeserializeOwned;

use super::Failure;
use crate::Record;

type Handling = BoxFuture<'static, Result<(), Failure>>;
type Handler = Box<dyn Fn(Record) -> Handling + Send + Sync>;

/// Handlers by event type, each with a payload type of its own, for
/// [`route`](crate::DeliveryStreamExt::route).
///
/// A payload that does not decode becomes a dead letter. So does an event whose type has no handler,
/// unless there is an [`otherwise`](Self::otherwise); it can be redriven once there is one.
///
/// ```
/// # use rheo_core::prelude::*;
/// # async fn run(consumer: Consumer) -> rheo_core::Result<()> {
/// let routes = Routes::new()
///     .on("placed", |cents: u64, record| async move { Ok(println!("{cents} {}", record.id())) })
///     .on("cancelled", |why: String, _| async move { Ok(println!("{why}")) })
///     .otherwise(|_| async { Ok(()) });
/// consumer.route(16, routes).await
/// # }
/// ```
#[derive(Default)]
#[must_use]
pub struct Routes {
    by_type: BTreeMap<String, Handler>,
    otherwise: Option<Handler>,
}

impl Routes {
    /// No handlers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Handles the events of exactly this type.
    ///
    /// # Panics
    /// If the type has a handler already.
    #[track_caller]
    pub fn on<T: DeserializeOwned, F>(
        mut self,
        event_type: &str,
        handler: impl Fn(T, Record) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let decoding = move |record: Record| match record.decode() {
            Ok(value) => handler(value, record).boxed(),
            Err(why) => ready(Err(Failure::reject(why))).boxed(),
        };
        let earlier = self.by_type.insert(event_type.to_owned(), Box::new(decoding));
        assert!(earlier.is_none(), "the type {event_type:?} has two routes; give it one");
        self
    }

    /// Handles the events of every other type.
    pub fn otherwise<F>(mut self, handler: impl Fn(Record) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.otherwise = Some(Box::new(move |record| handler(record).boxed()));
        self
    }

    pub(super) fn dispatch(&self, record: Record) -> Handling {
        match self.by_type.get(record.event_type()).or(self.otherwise.as_ref()) {
            Some(handler) => handler(record),
            None => {
                let why = format!(
                    "the type {:?} has no route; add one with Routes::on or Routes::otherwise",
                    record.event_type()
                );
                ready(Err(Failure::reject(why))).boxed()
            }
        }
    }
}

impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Routes").field("types", &self.by_type.keys()).finish_non_exhaustive()
    }
}
