//! Consuming with receipts.

use rheo_core::{Receipt, Received, Settled, Verdict, json::Object};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    forms::{self, Seconds},
    limits::{BATCH, WAIT},
    problem::{Problem, Result},
    route::{Answer, Call, Json},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Receive {
    /// The most events to lease, up to 1,000. The default is 1.
    max: Option<usize>,
    /// How long to wait for the first event, up to 60. The default is 0.
    wait_seconds: Option<Seconds>,
}

/// Up to 1,000 receipts.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct Receipts(#[schemars(with = "Vec<String>")] Vec<Receipt>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Ack {
    receipts: Receipts,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Retry {
    receipts: Receipts,
    reason: Option<String>,
    /// How long they stay away. The default is the group's backoff.
    delay_seconds: Option<Seconds>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reject {
    receipts: Receipts,
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Release {
    receipts: Receipts,
    /// How long they stay away. The default is 0.
    delay_seconds: Option<Seconds>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Extend {
    receipts: Receipts,
    /// How long from now the leases last. The default is the group's lease.
    delay_seconds: Option<Seconds>,
}

type Results = Result<Answer<forms::Settled>>;

pub(super) async fn receive(
    call: Call,
    Json(Receive { max, wait_seconds }): Json<Receive>,
) -> Result<Answer<forms::Deliveries>> {
    let (max, Seconds(wait)) = (max.unwrap_or(1), wait_seconds.unwrap_or_default());
    if !(1..=BATCH).contains(&max) {
        return Err(Problem::invalid(format!("max is {max}; it must be from 1 to {BATCH}")));
    }
    if wait > WAIT {
        return Err(Problem::invalid(format!("wait_seconds is {wait:?}; the limit is {WAIT:?}")));
    }
    let (log, stream, group) = call.group();
    let receive = log.receive(stream, group).max(max).wait(wait).into_future();
    let received = call.state.settings.stop.run_until_cancelled(receive).await;
    let received = received.transpose()?.unwrap_or_default();
    let answer = call.answer(|it| it.array("deliveries", &received, Object::received));
    if answer.is_err() {
        let receipts: Vec<_> = received.iter().map(Received::receipt).collect();
        drop(received);
        log.settle(stream, group, receipts, Verdict::Release).await?;
    }
    answer
}

pub(super) async fn ack(call: Call, Json(ack): Json<Ack>) -> Results {
    settle(&call, ack.receipts, Verdict::Ack).await
}

pub(super) async fn retry(call: Call, Json(retry): Json<Retry>) -> Results {
    let reason = or_no_reason(retry.reason);
    let verdict = match retry.delay_seconds {
        Some(Seconds(delay)) => Verdict::RetryAfter(delay, reason),
        None => Verdict::Retry(reason),
    };
    settle(&call, retry.receipts, verdict).await
}

pub(super) async fn reject(call: Call, Json(reject): Json<Reject>) -> Results {
    settle(&call, reject.receipts, Verdict::Reject(or_no_reason(reject.reason))).await
}

pub(super) async fn release(call: Call, Json(release): Json<Release>) -> Results {
    let verdict = release.delay_seconds.map_or(Verdict::Release, |it| Verdict::Snooze(it.0));
    settle(&call, release.receipts, verdict).await
}

pub(super) async fn extend(call: Call, Json(extend): Json<Extend>) -> Results {
    let ((log, stream, group), length) = (call.group(), extend.delay_seconds.map(|it| it.0));
    results(&call, log.extend(stream, group, extend.receipts.checked()?, length).await?)
}

async fn settle(call: &Call, receipts: Receipts, verdict: Verdict) -> Results {
    let (log, stream, group) = call.group();
    results(call, log.settle(stream, group, receipts.checked()?, verdict).await?)
}

fn or_no_reason(reason: Option<String>) -> String {
    reason.unwrap_or_else(|| "no reason was given".into())
}

fn results(call: &Call, answers: Vec<Settled>) -> Results {
    let word = |answer| match answer {
        Settled::Applied => "ok",
        Settled::AlreadySettled => "already_settled",
        _ => "lease_lost",
    };
    call.answer(|it| it.member("results", &Vec::from_iter(answers.into_iter().map(word))))
}

impl Receipts {
    fn checked(self) -> Result<Vec<Receipt>> {
        match self.0.len() {
            ..=BATCH => Ok(self.0),
            count => {
                Err(Problem::invalid(format!("there are {count} receipts; the limit is {BATCH}")))
            }
        }
    }
}
