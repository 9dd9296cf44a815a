//! What one test logged, and where it panicked, on any of its threads.

use std::{
    cell::RefCell,
    io, panic,
    sync::{Arc, Mutex, Once},
};

use tracing::{Dispatch, dispatcher::DefaultGuard};
use tracing_subscriber::EnvFilter;

thread_local! {
    static CURRENT: RefCell<Option<(Journal, DefaultGuard)>> = const { RefCell::new(None) };
}

/// A test's own record, apart from those of the tests that run beside it.
#[derive(Clone, Debug)]
pub(super) struct Journal {
    text: Text,
    panics: Arc<Mutex<Vec<String>>>,
    dispatch: Dispatch,
}

#[derive(Clone, Debug, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl Journal {
    /// An empty journal that keeps warnings, or what `RUST_LOG` asks for.
    pub(super) fn new() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                let journal =
                    CURRENT.try_with(|current| Some(current.borrow().as_ref()?.0.clone()));
                match journal {
                    Ok(Some(journal)) => journal.panics.lock().unwrap().push(info.to_string()),
                    _ => usual(info),
                }
            }));
        });

        let text = Text::default();
        let writer = text.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into()))
            .with_ansi(false)
            .with_writer(move || writer.clone());
        Self { text, panics: Arc::default(), dispatch: subscriber.finish().into() }
    }

    /// Sends this thread's logs and panics here from now on.
    pub(super) fn adopt_thread(&self) {
        // The old guard must go first, since it restores what came before it.
        CURRENT.set(None);
        CURRENT.set(Some((self.clone(), tracing::dispatcher::set_default(&self.dispatch))));
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.text.0.lock().unwrap()).into_owned()
    }

    pub(super) fn panics(&self) -> Vec<String> {
        self.panics.lock().unwrap().clone()
    }
}

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
