//! `rheo completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output::Output};

/// Print a shell's completion script
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo completions bash > ~/.local/share/bash-completion/completions/rheo
  rheo completions fish > ~/.config/fish/completions/rheo.fish")]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, output: &mut Output) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "rheo", &mut script);
        output.verbatim(&String::from_utf8(script)?);
        Ok(())
    }
}
