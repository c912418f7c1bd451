//! The engine behind a lock, on the real clock.
//!
//! Every change goes through [`Shared::change`], which then wakes whoever it concerns: the ends of links, waiting
//! tests and the timer thread.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::engine::{Engine, LinkId};

/// How many bytes a client can write to a link that the broker is not reading, like a socket's buffer.
const INPUT_BUFFER: usize = 64 << 10;

/// The client's end of a link, and what it last failed to do.
pub(crate) struct Port {
    pub(crate) wake: Option<Box<dyn Fn() + Send>>,
    pub(crate) awaits_output: bool,
    pub(crate) awaits_room: bool,
    /// The client is in memory, and tells the broker's observer what it is doing.
    pub(crate) is_observed: bool,
}

pub(crate) struct State {
    pub(crate) engine: Engine,
    pub(crate) ports: BTreeMap<LinkId, Port>,
    /// How often bytes have moved, or a link has been opened or dropped.
    pub(crate) transfers: u64,
    /// The last handle is gone, and the threads must end.
    pub(crate) retired: bool,
    /// When the timer thread will wake by itself.
    armed: Option<Instant>,
}

/// How many bytes a link takes now.
pub(crate) fn room(engine: &Engine, link: LinkId) -> usize {
    INPUT_BUFFER.saturating_sub(engine.unread_input(link))
}

pub(crate) struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    rearm: Condvar,
}

impl Shared {
    pub(crate) fn new(engine: Engine) -> Shared {
        let state = State { engine, ports: BTreeMap::new(), transfers: 0, retired: false, armed: None };
        Shared { state: Mutex::new(state), changed: Condvar::new(), rearm: Condvar::new() }
    }

    /// An assertion that fails in a test's closure poisons the lock, but leaves the engine whole.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state, Instant::now());
        self.announce(&mut state);
        let due = state.engine.poll_timeout();
        if state.retired || due.is_some_and(|due| state.armed.is_none_or(|armed| due < armed)) {
            self.rearm.notify_one();
        }
        result
    }

    fn announce(&self, state: &mut State) {
        let engine = &state.engine;
        for (&link, port) in &mut state.ports {
            let over = engine.has_hung_up(link);
            let readable = port.awaits_output && (over || !engine.output(link).is_empty());
            let writable = port.awaits_room && (over || room(engine, link) > 0);
            if let Some(wake) = port.wake.as_ref().filter(|_| readable || writable) {
                port.awaits_output &= !readable;
                port.awaits_room &= !writable;
                wake();
            }
        }
        self.changed.notify_all();
    }

    /// Waits for a condition. On a time-out, returns a description of the broker.
    pub(crate) fn wait(&self, timeout: Duration, mut condition: impl FnMut(&Engine) -> bool) -> Result<(), String> {
        let start = Instant::now();
        let mut state = self.lock();
        while !condition(&state.engine) {
            let Some(left) = timeout.checked_sub(start.elapsed()) else { return Err(format!("{:#?}", state.engine)) };
            state = self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(())
    }

    /// The timer thread's work.
    pub(crate) fn keep_time(&self) {
        let mut state = self.lock();
        while !state.retired {
            let now = Instant::now();
            state.engine.handle_timeout(now);
            self.announce(&mut state);
            state.armed = state.engine.poll_timeout();
            let pause = state.armed.map_or(Duration::MAX, |due| due.saturating_duration_since(now));
            state = self.rearm.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
