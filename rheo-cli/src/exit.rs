//! How a command's outcome becomes a message and an exit status.

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

use crate::{
    output::{PipeClosed, note, text},
    secrets,
};

const WRONG_USAGE: u8 = 2;

/// An error in how the command was called, which clap could not see.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// The first failure, looking past a closed pipe, which must not hide one.
pub(crate) fn worst(outcomes: impl IntoIterator<Item = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut errors = outcomes.into_iter().filter_map(Result::err);
    errors.find(|error| !error.is::<PipeClosed>()).map_or(Ok(()), Err)
}

/// Reports how a command ended: 0 done, 1 failed, 2 wrong usage.
pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(describe(&error));
            if error.is::<Usage>() { WRONG_USAGE.into() } else { ExitCode::FAILURE }
        }
    }
}

/// Prints help, or what is wrong with the arguments.
pub(crate) fn report_arguments(error: &clap::Error) -> ExitCode {
    let message = error.render().to_string();
    let hidden = secrets::hide(&message);
    let clean = hidden.split('\n').map(text::safe).collect::<Vec<_>>().join("\n");
    // clap's own printing has colours, but quotes the arguments as they were given.
    match clean == message || !error.use_stderr() {
        true => error.print().ok(),
        false => io::stderr().write_all(clean.as_bytes()).ok(),
    };
    if error.use_stderr() { WRONG_USAGE.into() } else { ExitCode::SUCCESS }
}

/// The error and its causes on one line, leaving out any that an earlier one has already quoted.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    let mut is_complete = false;
    for (above, cause) in error.chain().zip(error.chain().skip(1)) {
        // Rheo's own messages end with the remedy, so a driver's detail goes in brackets.
        let cause = cause.to_string();
        if is_complete || message.contains(&cause) {
            continue;
        }
        is_complete = above.is::<rheo_core::Error>();
        if !is_complete {
            message += &format!(": {cause}");
        } else if !message.contains(without_labels(&cause)) {
            message += &format!(" ({cause})");
        }
    }
    message
}

/// A driver's message without what sqlx and MongoDB's driver put before and after it.
fn without_labels(cause: &str) -> &str {
    let detail = cause.split_once(": ").map_or(cause, |(_, detail)| detail);
    let end = [" at line ", ", labels: "].iter().find_map(|label| detail.rfind(label));
    &detail[..end.unwrap_or(detail.len())]
}

#[cfg(test)]
mod tests {
    use rheo_core::{Error, ErrorKind};

    use super::*;

    fn described(message: &str, cause: &str) -> String {
        let error = Error::new(ErrorKind::Unavailable, message);
        describe(&error.with_source(io::Error::other(cause.to_owned())).into())
    }

    #[test]
    fn a_drivers_cause_is_printed_once() {
        let message = "db: no such role; check the user";
        let from_sqlx = "error returned from database: no such role at line 331";
        assert_eq!(described(message, from_sqlx), message);
        assert_eq!(described(message, "Kind: no such role, labels: {}, source: None"), message);
        assert_eq!(described("no answer", "Kind: timed out"), "no answer (Kind: timed out)");
    }
}
