//! Turns each test and each backend into a named test of the binary.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    process::ExitCode,
    sync::{Arc, RwLock},
    time::Duration,
};

use futures::{FutureExt, future::LocalBoxFuture};
use libtest_mimic::{Arguments, Failed, Trial};
use rheo_core::scale_ledgers;
use tokio::{runtime::Builder, time::timeout};

use super::{Case, Fixture, journal::Journal};
use crate::wait::PATIENCE;

/// Lines of a failed test's log that are shown.
const LOG_LINES: usize = 40;

/// One test, to be run on every backend.
#[derive(Clone, Copy, Debug)]
pub(super) struct Test {
    pub(super) module: &'static str,
    pub(super) name: &'static str,
    /// What to give [`scale_ledgers`] on each of its threads.
    pub(super) page_events: Option<usize>,
    pub(super) body: fn(Case) -> LocalBoxFuture<'static, ()>,
}

impl Test {
    /// Whether its name counts events in thousands. Such a test runs alone: on a small machine, two
    /// of them make each other's calls time out.
    fn is_large(&self) -> bool {
        self.name.contains("_000_")
    }
}

inventory::collect!(Test);

/// Shared by the tests that are running, or held by a large one.
static MACHINE: RwLock<()> = RwLock::new(());

/// A named kind of [`Fixture`].
#[derive(Clone, Copy, Debug)]
pub struct Backend {
    name: &'static str,
    create: fn() -> LocalBoxFuture<'static, Arc<dyn Fixture>>,
}

impl Backend {
    /// The backend whose tests are named `name::…` and run on a new `F` each.
    pub fn new<F: Fixture>(name: &'static str) -> Self {
        Self { name, create: || async { Arc::new(F::create().await) as _ }.boxed_local() }
    }
}

/// Runs the suite on `backends`, taking the arguments that any test binary takes.
pub fn main(backends: &[Backend]) -> ExitCode {
    let mut tests: Vec<Test> = inventory::iter::<Test>.into_iter().copied().collect();
    assert!(!tests.is_empty(), "the linker has left out the tests");
    tests.sort_by_key(|test| (test.is_large(), test.module, test.name));
    let mut trials = Vec::new();
    for &backend in backends {
        trials.extend(tests.iter().map(|&test| {
            let (_, topic) = test.module.split_once("topics::").unwrap();
            let name = format!("{}::{topic}::{}", backend.name, test.name);
            Trial::test(name, move || run(backend, test))
        }));
    }
    let mut arguments = Arguments::from_args();
    let threads = || std::env::var("RUST_TEST_THREADS").ok()?.parse().ok();
    arguments.test_threads = arguments.test_threads.or_else(threads);
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn run(backend: Backend, test: Test) -> Result<(), Failed> {
    let _alone = test.is_large().then(|| MACHINE.write());
    let _beside_others = (!test.is_large()).then(|| MACHINE.read());
    let journal = Journal::new();
    let adopter = journal.clone();
    let prepare_thread = move || {
        adopter.adopt_thread();
        scale_ledgers(test.page_events);
    };
    prepare_thread();
    let mut runtime = Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().on_thread_start(prepare_thread).build()?;
    let returned = catch_unwind(AssertUnwindSafe(|| {
        runtime.block_on(async {
            let fixture = (backend.create)().await;
            let case = Case::new(fixture.clone(), journal.clone());
            // Longer than any one wait, so that a wait which knows what it is for speaks first.
            let body = timeout(PATIENCE * 2, (test.body)(case.clone()));
            let outcome = AssertUnwindSafe(body).catch_unwind().await;
            case.finish().await;
            matches!(outcome.map(|timed| timed.expect("the test did not end")), Ok(()))
        })
    }));
    // A panic in a background task fails the test as well, though the runtime would swallow it.
    // One during the shutdown does not: MongoDB's driver panics if its tasks end in the wrong order.
    let panics = journal.panics();
    runtime.shutdown_timeout(Duration::from_secs(5));
    if matches!(returned, Ok(true)) && panics.is_empty() {
        return Ok(());
    }
    let text = journal.text();
    let lines: Vec<&str> = text.lines().collect();
    let last = &lines[lines.len().saturating_sub(LOG_LINES)..];
    Err(format!("{}\n{}", panics.join("\n"), last.join("\n")).into())
}
