//! The conformance suite: each promise is tested once, here, and run on every backend.
//!
//! To run it on a backend of your own, implement [`Fixture`], and name it to
//! [`conformance!`](crate::conformance) in a test target that has `harness = false`.

mod case;
mod companions;
pub mod data;
mod fixture;
mod journal;
mod paged;
mod process;
mod rows;
mod runner;
mod steps;
mod topics;

use case::Case;
pub use fixture::Fixture;
pub use runner::{Backend, main};

/// Writes the `main` of a test binary that runs the suite on each [`Fixture`]. Its tests are named
/// `backend::topic::promise`.
///
/// ```no_run
/// # use rheo_tests::fixtures::Memory as MyFixture;
/// rheo_tests::conformance! {
///     my_backend: MyFixture,
/// }
/// ```
#[macro_export]
macro_rules! conformance {
    ($($name:ident: $fixture:ty),+ $(,)?) => {
        fn main() -> ::std::process::ExitCode {
            $crate::suite::main(&[$($crate::suite::Backend::new::<$fixture>(stringify!($name))),+])
        }
    };
}
