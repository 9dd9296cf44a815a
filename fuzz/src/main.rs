//! Built with `--cfg fuzzing`, this is libFuzzer on the target that `RHEO_FUZZ_TARGET` names.
//! Otherwise it checks that target on the files that it is given, as when a finding is replayed.

#![allow(unexpected_cfgs, reason = "tests/run sets `fuzzing`")]
#![cfg_attr(fuzzing, no_main)]

use std::{env, sync::LazyLock};

use rheo_fuzz::Target;

static TARGET: LazyLock<Target> =
    LazyLock::new(|| Target::named(&env::var("RHEO_FUZZ_TARGET").unwrap_or_default()));

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(init: sow(), |bytes: &[u8]| (TARGET.check)(bytes));

/// Writes the target's examples into the corpus, which is libFuzzer's first argument.
#[cfg_attr(not(fuzzing), expect(dead_code))]
fn sow() {
    let corpus = env::args_os().nth(1).map(std::path::PathBuf::from);
    let Some(corpus) = corpus.filter(|corpus| corpus.is_dir()) else { return };
    for (number, example) in (TARGET.examples)().iter().enumerate() {
        std::fs::write(corpus.join(format!("example-{number}")), example).expect("a corpus");
    }
}

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    for file in env::args_os().skip(1) {
        (TARGET.check)(&std::fs::read(file)?);
    }
    Ok(())
}
