//! tower, at both ends: a consumer drives a service, and an appender is one.

use std::{
    any::Any,
    iter,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{Sink, Stream, future::BoxFuture, stream};
use tokio::time::sleep;
use tower::{Service, load_shed::error::Overloaded};

use super::{
    Failure,
    drive::{Attempt, drive},
    failure::{Answer, broken, with_causes},
};
use crate::{Appended, Appender, BoxError, Delivery, Error, Event, Record, Result, Verdict};

/// How long a call that was shed keeps its place. `load_shed` is always ready, so a place that was
/// freed at once would race through the backlog, having every event turned away.
const SHED_WAIT: Duration = Duration::from_millis(50);

pub(super) async fn serve<T, S>(
    deliveries: impl Stream<Item = Delivery<T>>,
    limit: usize,
    mut service: S,
    classify: impl Fn(Result<S::Response, S::Error>) -> Verdict,
) -> Result<()>
where
    S: Service<Record, Error: Into<BoxError> + 'static>,
{
    let (mut deliveries, classify) = (pin!(deliveries), &classify);
    // As a stream, it waits for readiness while `drive` polls the calls that must end to bring it.
    let calls = stream::poll_fn(move |cx| {
        if let Err(error) = ready!(service.poll_ready(cx)) {
            return Poll::Ready(Some(Err(broken("service", error))));
        }
        let delivery = ready!(deliveries.as_mut().poll_next(cx));
        Poll::Ready(delivery.map(|delivery| {
            let call = |record| judge(service.call(record), classify);
            Ok(Attempt::start(delivery.into_value().1, call))
        }))
    });
    drive(calls, limit, |call| async move { call?.finish().await }).await
}

async fn judge<R, E: 'static>(
    call: impl Future<Output = Result<R, E>>,
    classify: &impl Fn(Result<R, E>) -> Verdict,
) -> Result<(), Failure> {
    let verdict = match call.await {
        Err(error) if was_shed(&error) => None,
        response => Some(classify(response)),
    };
    match verdict {
        Some(Verdict::Ack) => Ok(()),
        Some(verdict) => Err(Failure(Answer::Settle(verdict))),
        None => {
            sleep(SHED_WAIT).await;
            Err(Failure::snooze(SHED_WAIT))
        }
    }
}

/// The stock layers all box their errors.
fn was_shed(error: &dyn Any) -> bool {
    let top = error.downcast_ref::<BoxError>().map(|error| &**error as &dyn std::error::Error);
    iter::successors(top, |error| error.source()).any(|error| error.is::<Overloaded>())
}

/// Acks any response, and retries any error. An HTTP client's 500 is a response.
impl<R, E: Into<BoxError>> From<Result<R, E>> for Verdict {
    fn from(result: Result<R, E>) -> Self {
        result.map_or_else(|error| Self::Retry(with_causes(&*error.into())), |_| Self::Ack)
    }
}

/// Each call is an [`append`](Appender::append): it answers once the event is durable, shares its
/// commit with other calls, and fails alone. The service is ready while the queue has room.
impl Service<Event> for Appender {
    type Response = Appended;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Appended>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Sink::poll_ready(Pin::new(self), cx)
    }

    fn call(&mut self, event: Event) -> Self::Future {
        let appender = self.clone();
        Box::pin(async move { appender.append(event).await })
    }
}
