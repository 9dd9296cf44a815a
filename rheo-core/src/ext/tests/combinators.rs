use std::panic::AssertUnwindSafe;

use futures::{
    FutureExt,
    stream::{self, BoxStream},
};

use super::*;

/// Each combinator, with a panic in the user's code for event 13 where it runs any.
const COMBINATORS: [fn(BoxStream<'static, Delivery>) -> BoxStream<'static, Delivery>; 5] = [
    |it| it.decode::<Lucky>().map_value(drop).boxed(),
    |it| it.decode::<u64>().map_value(|n| assert_ne!(n, 13)).boxed(),
    |it| it.filter_or_ack(|delivery| Lucky::from(number(delivery)).0).boxed(),
    |it| it.breaker(1, SECOND).boxed(),
    |it| it.batches(1, SECOND).flat_map(stream::iter).boxed(),
];

#[derive(serde::Deserialize)]
#[serde(from = "u64")]
struct Lucky(bool);

impl From<u64> for Lucky {
    fn from(n: u64) -> Self {
        assert_ne!(n, 13);
        Self(true)
    }
}

#[tokio::test(start_paused = true)]
async fn the_guard_comes_through_with_its_lease() {
    for combinator in COMBINATORS {
        let (deliveries, probes): (Vec<_>, Vec<_>) = (0..3).map(probed).unzip();
        let mut through = combinator(stream::iter(deliveries).boxed());
        through.next().await.unwrap().ack();
        probes[1].lose_lease();
        through.next().await.unwrap().ack();
        drop(through);
        assert_eq!(probes[0].verdict(), Some(Verdict::Ack));
        assert_eq!(probes[1].verdict(), None);
        assert!(matches!(probes[2].verdict(), Some(Verdict::Retry(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_combinator_is_no_ack() {
    for combinator in &COMBINATORS[..3] {
        let (delivery, probe) = probed(13);
        let through = combinator(stream::iter([delivery]).boxed());
        AssertUnwindSafe(through.count()).catch_unwind().await.unwrap_err();
        assert_eq!(probe.verdict(), Some(Verdict::Retry("dropped in a panic".into())));
    }
}

#[tokio::test(start_paused = true)]
async fn what_does_not_decode_is_dead_and_what_is_filtered_is_acked() {
    let log = log_of(0..99, Order::PerKey).await;
    log.append(STREAM, [Event::json("n", "seven").unwrap()]).await.unwrap();
    let mut sum = 0;
    let even = catching_up(&log).await.decode::<u64>().filter_or_ack(|it| it.value() % 2 == 0);
    let add = |half, _| {
        sum += half;
        async { Ok(()) }
    };
    even.map_value(|n| n / 2).handle(4, add).await.unwrap();

    assert_eq!((sum, lag(&log, GROUP).await), ((0..50).sum::<u64>(), 0));
    let dead = log.dead_letters(STREAM, GROUP).await.unwrap();
    assert_eq!(dead.len(), 1);
    assert!(dead[0].reason.contains("invalid type: string \"seven\", expected u64"));
}

#[tokio::test(start_paused = true)]
async fn the_stream_traits_of_futures_work_on_a_consumer() {
    let log = log_of(0..5, Order::Any).await;
    assert_eq!(catching_up(&log).await.map(Delivery::ack).count().await, 5);
}

mod with_tokio_stream {
    use tokio_stream::StreamExt;

    use super::{GROUP, SECOND, catching_up, lag, log_of};
    use crate::{DeliveryStreamExt, Order};

    #[tokio::test(start_paused = true)]
    async fn the_stream_traits_of_tokio_work_on_a_consumer() {
        let log = log_of(0..5, Order::Any).await;
        let slowly = catching_up(&log).await.throttle(SECOND).map(|delivery| delivery.map(|()| 1));
        slowly.handle(2, async |_, _| Ok(())).await.unwrap();
        assert_eq!(lag(&log, GROUP).await, 0);
    }
}
