//! Ctrl-C and SIGTERM, for the commands that have work to finish first.

use std::{io, process};

use tokio_util::sync::CancellationToken;

use crate::output::note;

/// Takes over the signals. The first cancels the token, and a second ends the process at once.
pub(crate) fn on_signal() -> io::Result<CancellationToken> {
    let (mut signals, token) = (Signals::new()?, CancellationToken::new());
    let stop = token.clone();
    tokio::spawn(async move {
        signals.next().await;
        stop.cancel();
        // `timeout` and some shells signal both the process and its group, which is one request.
        let echoes = async {
            loop {
                signals.next().await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_millis(250), echoes).await.ok();
        signals.next().await;
        note("stopped at once; any events still held come back when their leases end");
        process::exit(1);
    });
    Ok(token)
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
