//! A client process as the run sees it, and the faults that strike one client alone.

use std::{
    cell::RefCell,
    env,
    fs::File,
    net::SocketAddr,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, Stdio},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rheo_tests::{
    proxy::{Mode, Proxy},
    wait::until_some,
};
use tokio::time::sleep;

use crate::client::{ORDERS, Orders};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientFault {
    /// `kill -9`, and a new process.
    Kill,
    /// SIGSTOP, at times for longer than a lease.
    Freeze,
    /// Its connections are closed, and new ones refused.
    Cut,
    Delay,
    Swallow,
    SwallowReplies,
}

#[derive(Debug)]
pub(crate) struct Worker {
    process: RefCell<(Child, Orders)>,
    /// Its way to the server, if it does not go straight there.
    proxy: Option<Proxy>,
}

impl Worker {
    pub(crate) async fn start(mut orders: Orders, proxied: bool) -> Self {
        let mut proxy = None;
        if proxied {
            let (started, through) = Proxy::for_url(&orders.url).await;
            (proxy, orders.url) = (Some(started), through);
        }
        Self { process: RefCell::new((spawn(&orders), orders)), proxy }
    }

    /// What can be done to this one.
    pub(crate) fn faults(&self) -> &'static [ClientFault] {
        use ClientFault::*;
        match self.proxy {
            Some(_) => &[Kill, Freeze, Cut, Delay, Swallow, SwallowReplies],
            None => &[Kill, Freeze],
        }
    }

    /// Does it harm for `length`, and mends it.
    pub(crate) async fn suffer(&self, fault: ClientFault, length: Duration) {
        let mode = match fault {
            ClientFault::Kill => return self.replace(),
            ClientFault::Freeze => {
                self.signal(Signal::SIGSTOP);
                sleep(length).await;
                return self.signal(Signal::SIGCONT);
            }
            ClientFault::Cut => Mode::Refuse,
            ClientFault::Delay => Mode::Delay(length / 8),
            ClientFault::Swallow => Mode::Swallow,
            ClientFault::SwallowReplies => Mode::SwallowReplies,
        };
        let proxy = self.proxy.as_ref().unwrap();
        proxy.set(mode);
        if fault == ClientFault::Cut {
            proxy.cut();
        }
        sleep(length).await;
        proxy.set(Mode::Pass);
    }

    /// Sends its connections to another server, as moving a virtual address would.
    pub(crate) fn redirect(&self, server: SocketAddr) {
        self.proxy.iter().for_each(|proxy| proxy.redirect(server));
    }

    /// Ends it with `kill -9`, and starts another.
    pub(crate) fn replace(&self) {
        let (child, orders) = &mut *self.process.borrow_mut();
        child.kill().unwrap();
        let status = child.wait().unwrap();
        assert_eq!(status.signal(), Some(Signal::SIGKILL as i32), "a client had ended by itself");
        orders.seed = orders.seed.wrapping_add(1);
        *child = spawn(orders);
    }

    /// Has it finish what it is doing, close its log and exit.
    pub(crate) async fn stop(&self) {
        drop(self.process.borrow_mut().0.stdin.take());
        let exited = async || self.process.borrow_mut().0.try_wait().unwrap();
        let status = until_some("a client to exit", exited).await;
        assert!(status.success(), "a client ended with {status}");
    }

    fn signal(&self, signal: Signal) {
        let id = self.process.borrow().0.id();
        kill(Pid::from_raw(id.try_into().unwrap()), signal).unwrap();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let (child, _) = self.process.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}

fn spawn(orders: &Orders) -> Child {
    let log = orders.history.join(format!("{:016x}.log", orders.seed));
    Command::new(env::current_exe().unwrap())
        .env(ORDERS, serde_json::to_string(orders).unwrap())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(File::create(log).unwrap())
        // If the run dies, the system ends a frozen process that has a group of its own.
        .process_group(0)
        .spawn()
        .unwrap()
}
