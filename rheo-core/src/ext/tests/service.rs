use std::{
    future::{Ready, pending, ready},
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use futures::{future::try_join_all, stream};
use tokio::time::Instant;
use tower::{Service, ServiceBuilder, retry::Policy, service_fn};

use super::*;
use crate::{BoxError, ErrorKind};

type Seen = Arc<Mutex<Vec<u64>>>;

/// Takes a tenth of a second, and notes the events that it has finished.
fn worker(
    seen: &Seen,
) -> impl Service<Record, Response = (), Error = BoxError, Future: Send> + Clone + Send + use<> {
    let seen = seen.clone();
    service_fn(move |record: Record| {
        let seen = seen.clone();
        async move {
            sleep(SECOND / 10).await;
            seen.lock().unwrap().push(number(&record));
            Ok(())
        }
    })
}

/// Serves 200 events that have one attempt each, and returns how long it took.
async fn serves_all<S>(stack: impl FnOnce(&Seen) -> S) -> Duration
where
    S: Service<Record, Error = BoxError>,
{
    let (log, seen, began) = (stream_of(0..200).await, Seen::default(), Instant::now());
    log.create_group(STREAM, GROUP).max_attempts(1).await.unwrap();
    let serving = catching_up(&log).await.serve(64, stack(&seen), Verdict::from);
    timeout(HOUR, serving).await.unwrap().unwrap();
    assert_eq!((dead(&log, GROUP).await, lag(&log, GROUP).await), (vec![], 0));
    assert_eq!(seen.lock().unwrap().len(), 200);
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_are_polled_while_a_limit_is_awaited() {
    let took = serves_all(|seen| ServiceBuilder::new().concurrency_limit(2).service(worker(seen)));
    assert!(took.await >= SECOND * 10);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_behind_a_buffer_sets_the_pace() {
    let stack = ServiceBuilder::new().buffer(8).rate_limit(10, SECOND);
    assert!(serves_all(|seen| stack.service(worker(seen))).await >= SECOND * 19);
}

#[tokio::test(start_paused = true)]
async fn overload_costs_no_attempt() {
    let stack = ServiceBuilder::new().timeout(HOUR).load_shed().concurrency_limit(4);
    serves_all(|seen| stack.service(worker(seen))).await;
}

#[tokio::test(start_paused = true)]
async fn the_retry_layer_hides_a_timeout() {
    #[derive(Clone)]
    struct Always;
    impl<R> Policy<Record, R, BoxError> for Always {
        type Future = Ready<()>;
        fn retry(&mut self, _: &mut Record, result: &mut Result<R, BoxError>) -> Option<Ready<()>> {
            result.is_err().then(|| ready(()))
        }
        fn clone_request(&mut self, record: &Record) -> Option<Record> {
            Some(record.clone())
        }
    }
    let recovery = Instant::now() + SECOND * 5;
    let stack = ServiceBuilder::new().retry(Always).timeout(SECOND);
    let stack = stack.map_future(move |call| async move {
        tokio::time::sleep_until(recovery).await;
        call.await
    });
    serves_all(|seen| stack.service(worker(seen))).await;
}

#[tokio::test(start_paused = true)]
async fn the_response_decides_and_no_failure_is_an_ack() {
    let (deliveries, probes): (Vec<_>, Vec<_>) = (0..6).map(probed).unzip();
    let service = service_fn(async |record: Record| match number(&record) {
        0 => Ok(200),
        1 => Ok(400),
        2 => Err(BoxError::from("refused")),
        3 => panic!("three"),
        _ => pending().await,
    });
    let classify = |response| match response {
        Ok(400) => Verdict::Reject("400".into()),
        other => Verdict::from(other),
    };
    let mut serving = tokio::spawn(stream::iter(deliveries).serve(8, service, classify));
    timeout(HOUR, &mut serving).await.unwrap_err();
    probes[4].lose_lease();
    serving.abort();
    serving.await.unwrap_err();

    let verdicts: Vec<_> = probes.iter().map(Probe::verdict).collect();
    let retry = |why: &str| Some(Verdict::Retry(why.into()));
    let reject = Some(Verdict::Reject("400".into()));
    assert_eq!(
        verdicts[..5],
        [Some(Verdict::Ack), reject, retry("refused"), retry("panicked: three"), None]
    );
    assert!(matches!(verdicts[5], Some(Verdict::Retry(_))));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_cannot_get_ready_is_given_nothing() {
    struct Broken;
    impl Service<Record> for Broken {
        type Response = ();
        type Error = BoxError;
        type Future = Ready<Result<(), BoxError>>;
        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
            Poll::Ready(Err("gone".into()))
        }
        fn call(&mut self, _: Record) -> Self::Future {
            ready(Ok(()))
        }
    }
    let log = log_of(0..1, Order::Any).await;
    let error = catching_up(&log).await.serve(1, Broken, Verdict::from).await.unwrap_err();
    assert_eq!(error.to_string(), "the service failed: gone");
    assert_eq!(unsettled(&log).await, [(0, 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_appender_is_a_service_whose_calls_fail_alone() {
    use tower::ServiceExt;

    let log = stream_of(0..0).await;
    let appender = log.appender(STREAM).await.unwrap();
    let refused = appender.clone().oneshot(event(0).with_id("")).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
    let service = ServiceBuilder::new().timeout(SECOND).concurrency_limit(4).service(appender);
    try_join_all((0..20).map(|n| service.clone().oneshot(event(n)))).await.unwrap();
    assert_eq!(numbers_in(&log, STREAM).await.len(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cancelled_or_loses_its_lease_is_not_acked() {
    let (seen, (delivery, probe)) = (Seen::default(), probed(1));
    let serving = stream::iter([delivery]).serve(1, worker(&seen), Verdict::from);
    assert!(timeout(SECOND / 100, serving).await.is_err());
    assert!(matches!(probe.verdict(), Some(Verdict::Retry(_))));

    let (delivery, probe) = probed(2);
    let serving = stream::iter([delivery]).serve(1, worker(&seen), Verdict::from);
    let lose = async {
        sleep(SECOND / 100).await;
        probe.lose_lease();
    };
    tokio::join!(serving, lose).0.unwrap();
    assert_eq!(probe.verdict(), None);
}
