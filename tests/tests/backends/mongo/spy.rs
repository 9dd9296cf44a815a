//! Watches a client's commands, and can hold one back just before it is sent.

use std::sync::{Arc, Mutex, mpsc};

use mongodb::{
    Client,
    bson::Document,
    event::{EventHandler, command::CommandEvent},
    options::ClientOptions,
};
use rheo_mongo::{MongoLog, Options};
use rheo_tests::wait::within;
use tokio::sync::oneshot;

/// A test that stalls a command needs the multi-threaded runtime.
#[derive(Clone, Default)]
pub(super) struct Spy(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    commands: Vec<Document>,
    trap: Option<Trap>,
}

struct Trap {
    command: &'static str,
    skip: usize,
    sprung: oneshot::Sender<()>,
    released: mpsc::Receiver<()>,
}

/// Holds a command back until it is dropped.
pub(super) struct Stall {
    sprung: oneshot::Receiver<()>,
    _release: mpsc::Sender<()>,
}

impl Spy {
    /// Opens a log on a client of its own.
    pub(super) async fn open(url: &str) -> (Self, MongoLog) {
        let (spy, mut options) = (Self::default(), ClientOptions::parse(url).await.unwrap());
        let watcher = spy.clone();
        options.command_event_handler = Some(EventHandler::callback(move |event| {
            if let CommandEvent::Started(event) = event {
                watcher.see(event.command);
            }
        }));
        let database = Client::with_options(options).unwrap().default_database().unwrap();
        (spy, Options::new().listen(false).with_database(database).await.unwrap())
    }

    /// The commands sent since the last call.
    pub(super) fn take(&self) -> Vec<Document> {
        std::mem::take(&mut self.0.lock().unwrap().commands)
    }

    /// Holds back the next such command, as a pause of the process would.
    pub(super) fn stall(&self, command: &'static str) -> Stall {
        self.stall_after(0, command)
    }

    /// Lets `skip` such commands go first.
    pub(super) fn stall_after(&self, skip: usize, command: &'static str) -> Stall {
        let ((sprung, heard), (release, released)) = (oneshot::channel(), mpsc::channel());
        self.0.lock().unwrap().trap = Some(Trap { command, skip, sprung, released });
        Stall { sprung: heard, _release: release }
    }

    fn see(&self, command: Document) {
        let mut state = self.0.lock().unwrap();
        let sprung = state.trap.take_if(|trap| {
            let due = trap.skip == 0;
            let named = trap.command == name(&command);
            trap.skip -= usize::from(named && !due);
            named && due
        });
        state.commands.push(command);
        drop(state);
        if let Some(trap) = sprung {
            let _ = trap.sprung.send(());
            let _ = tokio::task::block_in_place(|| trap.released.recv());
        }
    }
}

impl Stall {
    pub(super) async fn reached(&mut self) {
        within("the command to be reached", &mut self.sprung).await.unwrap();
    }
}

pub(super) fn name(command: &Document) -> &str {
    command.keys().next().unwrap()
}
