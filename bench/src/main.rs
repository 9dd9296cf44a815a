//! Rheo.
fn main() {}
