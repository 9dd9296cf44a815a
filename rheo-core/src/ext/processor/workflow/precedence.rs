//! Chooses which of a key's undecided inputs is decided next, once one of them has been overtaken.
//!
//! Whichever goes first is decided on a state that lacks the others, though they are in the log. So a
//! conditional decision is first tried out on a state that has them too. None of that is stored.

use super::{Emit, Workflow};
use crate::{Failure, Record, Verdict};

/// What the other inputs do to an input's conditional decision, the least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    /// It emits events of the same types on condition, but not quite the same.
    Alters,
    CallsOff,
    /// The same, of an input that the workflow emitted. A timeout yields to what happened outside.
    CallsOffOwn,
}

/// Whether `failure` counts against its input, rather than asking the workflow to wait or halt.
pub(super) fn is_charged(failure: &Failure) -> bool {
    !matches!(failure.verdict(), None | Some(Verdict::Snooze(_)))
}

/// The first of `inputs` that asks to be retried wherever it is tried, with its failure. Nobody can
/// tell yet what it does to the others. It may be one that only newer code can decode.
pub(super) fn first_unknown<'a, W: Workflow>(
    workflow: &W,
    name: &str,
    state: &W::State,
    inputs: &'a [Record],
) -> Result<Option<(&'a Record, Failure)>, Failure> {
    let state = serde_json::to_string(state).map_err(Failure::reject)?;
    let (mut in_turn, mut overtaking) = (state.clone(), state.clone());
    Ok(inputs.iter().enumerate().find_map(|(index, input)| {
        // It may only need the events that the first input, or a timeout, will yield to.
        let yields = index == 0 || input.producer() == Some(name);
        let overtakes = !yields && decide(workflow, &mut overtaking, input).is_ok();
        decide(workflow, &mut in_turn, input).err()?;
        let why = decide(workflow, &mut state.clone(), input).err()?;
        let is_retry = matches!(why.verdict(), Some(Verdict::Retry(_) | Verdict::RetryAfter(..)));
        (is_retry && !overtakes && !why.is_for_erased(input)).then_some((input, why))
    }))
}

/// The index of the first of `inputs` whose decision has no condition, or is the same whether or not
/// the others come before it. Failing that, of the first that they affect least.
pub(super) fn next<W: Workflow>(
    workflow: &W,
    name: &str,
    state: &W::State,
    inputs: &[Record],
) -> Result<usize, Failure> {
    let state = serde_json::to_string(state).map_err(Failure::reject)?;
    let alone = |index: usize| try_out(workflow, &mut state.clone(), &inputs[index]);
    let after_others = |index: usize, but: &[usize]| {
        let mut state = state.clone();
        for other in (0..inputs.len()).filter(|other| *other != index && !but.contains(other)) {
            try_out(workflow, &mut state, &inputs[other])?;
        }
        try_out(workflow, &mut state, &inputs[index])
    };
    let (mut least, mut yielding) = (None, Vec::new());
    for (index, input) in inputs.iter().enumerate() {
        let emits = alone(index)?;
        if !emits.iter().any(Emit::is_conditional) {
            // An earlier input keeps its place if only those that yield to it would call it off.
            return Ok(match least {
                Some((Effect::CallsOff, earlier))
                    if are_same(&alone(earlier)?, &after_others(earlier, &yielding)?) =>
                {
                    earlier
                }
                _ => index,
            });
        } else if matches!(least, Some((Effect::Alters, _))) {
            // Trying out each of a long backlog against all the rest would take too long.
            continue;
        }
        let informed = after_others(index, &[])?;
        let effect = if are_same(&emits, &informed) {
            return Ok(index);
        } else if conditional_types(&emits).eq(conditional_types(&informed)) {
            Effect::Alters
        } else if input.producer() == Some(name) {
            yielding.push(index);
            Effect::CallsOffOwn
        } else {
            Effect::CallsOff
        };
        least = least.into_iter().chain([(effect, index)]).min();
    }
    Ok(least.map_or(0, |(_, index)| index))
}

/// What `input` would emit. It changes `state`, which is JSON, unless it fails.
fn decide<W: Workflow>(
    workflow: &W,
    state: &mut String,
    input: &Record,
) -> Result<Vec<Emit>, Failure> {
    let mut next = serde_json::from_str(state)?;
    let emits = workflow.decide(&mut next, input)?;
    *state = serde_json::to_string(&next)?;
    Ok(emits)
}

/// The same, but an input that is to blame for its failure emits nothing.
fn try_out<W: Workflow>(
    workflow: &W,
    state: &mut String,
    input: &Record,
) -> Result<Vec<Emit>, Failure> {
    decide(workflow, state, input)
        .or_else(|failure| if is_charged(&failure) { Ok(Vec::new()) } else { Err(failure) })
}

fn are_same(one: &[Emit], other: &[Emit]) -> bool {
    one.iter().map(content).eq(other.iter().map(content))
}

/// All of an emit but its event's id and time, which differ each time that it is made.
fn content(emit: &Emit) -> impl PartialEq {
    let Emit { event, stream, delay, conditional } = emit;
    (event.event_type(), event.key(), event.payload(), &event.extras, stream, delay, conditional)
}

fn conditional_types(emits: &[Emit]) -> impl Iterator<Item = &str> {
    emits.iter().filter(|emit| emit.conditional).map(|emit| emit.event.event_type())
}
