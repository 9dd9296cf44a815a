//! Receipts, which any client of the HTTP API can send.
//!
//! An input is read as a receipt's text. It also says which bits to flip in the receipt of a real
//! lease, which is then settled.

use std::iter;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rheo_core::{ErrorKind, Receipt, Result, Settled, prelude::*, scale_ledgers, store::seed_ids};

use crate::on_virtual_time;

const STREAM: &str = "orders";
const GROUP: &str = "billing";
const EVENTS: u64 = 4;

pub(crate) fn examples() -> Vec<Vec<u8>> {
    // These flip a bit of the group, the partition, the sequence, the epoch and the token.
    let flips = [1, 9, 10, 11, 12].map(|at: usize| [vec![0u8; at], vec![2u8]].concat());
    let text = BASE64_URL_SAFE_NO_PAD.encode([1u8; 20]);
    assert!(read(&text).is_some());
    flips.into_iter().chain([vec![0u8; 16], text.into_bytes()]).collect()
}

pub(crate) fn check(bytes: &[u8]) {
    read(&String::from_utf8_lossy(bytes));
    on_virtual_time(settle_changed(bytes)).unwrap();
}

/// What is accepted reads back the same, as text and as JSON.
fn read(text: &str) -> Option<Receipt> {
    let parsed = text.parse::<Receipt>();
    let receipt = parsed.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Invalid)).ok()?;
    assert_eq!(receipt.to_string().parse::<Receipt>().unwrap(), receipt);
    let json = serde_json::to_string(&receipt).unwrap();
    assert_eq!(serde_json::from_str::<Receipt>(&json).unwrap(), receipt);
    Some(receipt)
}

/// A changed receipt settles an event only if it still names a lease that was given.
async fn settle_changed(flips: &[u8]) -> Result<()> {
    scale_ledgers(None);
    seed_ids(1);
    let log = Log::memory();
    log.create_stream(STREAM).await?;
    log.create_group(STREAM, GROUP).await?;
    log.append(STREAM, (0..EVENTS).map(|_| Event::bytes("placed", ""))).await?;
    let mut given = Vec::new();
    for max in [2, 1] {
        let received = log.receive(STREAM, GROUP).max(max).await?;
        given.extend(received.iter().map(|event| event.receipt()));
    }

    let mut bytes = to_bytes(given[0]);
    bytes.resize(bytes.len().max(flips.len()), 0);
    iter::zip(&mut bytes, flips).for_each(|(byte, flip)| *byte ^= flip);
    let Some(changed) = read(&BASE64_URL_SAFE_NO_PAD.encode(bytes)) else { return Ok(()) };

    let is_given = given.iter().any(|&receipt| lease(receipt) == lease(changed));
    let answers = log.settle(STREAM, GROUP, [changed], Verdict::Ack).await?;
    assert_eq!(answers == [Settled::Applied], is_given, "{changed:?} gave {answers:?}");
    assert_eq!(log.lag(STREAM, GROUP).await?.lag(), EVENTS - u64::from(is_given));
    Ok(())
}

/// The group, the position and the token. The epoch only picks the answer to a stale receipt.
fn lease(receipt: Receipt) -> ([u8; 8], Position, [u8; 8]) {
    let (_version, group, partition, sequence, _epoch, token): (u8, _, u32, u64, u64, _) =
        postcard::from_bytes(&to_bytes(receipt)).unwrap();
    (group, Position::new(partition, sequence), token)
}

fn to_bytes(receipt: Receipt) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(receipt.to_string()).unwrap()
}
