//! How a transport tells the connection that it is ready. The poller stays out of every public signature.

use std::io;

use mio::event::Source;

use crate::sync::{PollerWaker, Registry};

/// The connection's side of [`Transport::watch`](super::Transport::watch).
#[derive(Debug)]
pub struct Watcher {
    registry: Registry,
    waker: Waker,
}

impl Watcher {
    pub(crate) fn new(registry: Registry, waker: PollerWaker) -> Watcher {
        Watcher { registry, waker: Waker(waker) }
    }

    /// A handle with which a transport that is no socket reports readiness.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub(super) fn register(&self, socket: &mut impl Source) -> io::Result<()> {
        self.registry.register(socket)
    }
}

/// Tells harebell to try reading and writing a transport again.
#[derive(Clone, Debug)]
pub struct Waker(PollerWaker);

impl Waker {
    /// Wakes the thread that waits for the transport. It is cheap, never blocks, works from any thread, and does no harm when nothing is ready.
    pub fn wake(&self) {
        self.0.wake();
    }
}
