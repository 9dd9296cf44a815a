//! Writes each program of the manual's recipes to a file that is named for its heading, so that the
//! tests run the very text that a user copies.

use std::{env, fs, io, path::Path};

const RECIPES: &str = "../docs/recipes.md";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={RECIPES}");
    let out = env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    for recipe in fs::read_to_string(RECIPES)?.split("\n## ").skip(1) {
        let mut lines = recipe.lines();
        let heading = lines.next().unwrap_or_default();
        let code = lines.skip_while(|line| !line.starts_with("```")).skip(1);
        let code = Vec::from_iter(code.take_while(|line| !line.starts_with("```")));
        fs::write(Path::new(&out).join(format!("{heading}.rs")), code.join("\n"))?;
    }
    Ok(())
}
