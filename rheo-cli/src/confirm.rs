//! Asks before anything is removed or skipped.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};

use crate::{
    exit::Usage,
    output::{Output, Row, text},
};

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Confirm {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,

    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Confirm {
    /// Whether to go ahead with `action`, which says how much is at stake and follows the word
    /// "would": `delete stream "fx" and its 12 events`. A dry run prints `plan` and says no.
    ///
    /// # Errors
    /// If the user declines, or there is neither `--yes` nor a terminal to ask on.
    pub(crate) async fn allows(
        self,
        action: &str,
        plan: &Row,
        output: &mut Output,
    ) -> Result<bool> {
        if self.dry_run {
            output.done(format!("This would {action}."), &plan.clone().with("dry_run", true));
            return Ok(false);
        }
        if self.yes {
            return Ok(true);
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            bail!(Usage(format!("this would {action}; pass --yes to go ahead")));
        }
        let question = format!("This will {}. Go ahead? [y/N] ", text::safe(action));
        let answer = tokio::task::spawn_blocking(move || {
            io::stderr().write_all(question.as_bytes())?;
            io::stdin().lines().next().unwrap_or(Ok(String::new()))
        });
        match answer.await??.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(true),
            _ => bail!("nothing was changed"),
        }
    }
}
