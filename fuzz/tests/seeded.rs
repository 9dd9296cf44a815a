//! Each target on seeded mutations of its examples.

use std::{cell::Cell, panic, sync::Once};

use fastrand::Rng;
use rheo_fuzz::Target;

thread_local! {
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

#[test]
fn damaged_state_is_named_or_harmless() {
    run("state", 1200);
}

#[test]
fn an_origin_from_a_future_epoch_does_not_replay_for_ever() {
    (Target::named("state").check)(include_bytes!("found/future_origin.bin"));
}

#[test]
fn an_event_that_is_both_parked_and_open_does_no_further_damage() {
    (Target::named("state").check)(include_bytes!("found/parked_and_open.bin"));
}

#[test]
fn a_rejection_does_not_try_for_ever_on_a_damaged_page() {
    (Target::named("state").check)(include_bytes!("found/reject_in_contradicted_page.bin"));
}

#[test]
fn a_trim_that_meets_damage_halfway_names_it() {
    (Target::named("state").check)(include_bytes!("found/trim_of_contradicted_page.bin"));
}

#[test]
fn a_consumer_catches_up_beside_a_blocking_dead_letter() {
    (Target::named("state").check)(include_bytes!("found/blocking_dead_letter.bin"));
}

#[test]
fn queries_round_trip_and_agree_with_serde_json() {
    run("query", 20_000);
}

#[test]
fn every_spelling_of_a_time_is_that_time() {
    run("times", 2000);
}

#[test]
fn input_reads_the_same_however_it_is_cut_or_saved() {
    run("input", 3000);
}

#[test]
fn an_exports_damaged_state_is_refused_or_readable() {
    run("export", 600);
}

#[test]
fn an_exported_key_under_another_order_does_no_damage() {
    (Target::named("export").check)(include_bytes!("found/key_under_any_order.bin"));
}

#[test]
fn pages_with_two_keys_in_one_slot_are_not_merged_for_ever() {
    (Target::named("export").check)(include_bytes!("found/two_keys_in_a_slot.bin"));
}

#[test]
fn a_changed_receipt_settles_only_a_lease_that_was_given() {
    run("receipt", 1000);
}

#[test]
fn a_webhook_with_a_changed_byte_is_refused() {
    run("webhook", 2000);
}

#[test]
fn a_damaged_message_from_the_wal_never_passes_for_a_whole_one() {
    run("wal", 20_000);
}

fn run(name: &str, rounds: usize) {
    // A runtime swallows its tasks' panics, so they are noted as they happen.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
    });
    let (target, mut random) = (Target::named(name), Rng::with_seed(1));
    let examples = (target.examples)();
    let mutants = (0..rounds).map(|round| mutant(&examples, round, &mut random));
    for input in examples.iter().cloned().chain(mutants) {
        let _ = panic::catch_unwind(|| (target.check)(&input));
        assert!(!PANICKED.get(), "on the input b\"{}\"", input.escape_ascii());
    }
}

fn mutant(examples: &[Vec<u8>], round: usize, random: &mut Rng) -> Vec<u8> {
    let mut bytes = examples[round % examples.len()].clone();
    for _ in 0..random.usize(1..=3) {
        let donor = &examples[random.usize(..examples.len())];
        let (at, from) = (random.usize(..bytes.len()), random.usize(..donor.len()));
        match random.u8(..6) {
            0 => bytes[at] = random.u8(..),
            1 => bytes[at] ^= 1 << random.u8(..3),
            2 => bytes[at] = donor[from],
            3 if bytes.len() > 1 => _ = bytes.remove(at),
            // The largest number that a stored value can hold.
            4 => _ = bytes.splice(at..=at, [0xff; 9].into_iter().chain([1])),
            _ => _ = bytes.splice(at..at, donor[from..].iter().copied().take(random.usize(1..8))),
        }
    }
    bytes
}
