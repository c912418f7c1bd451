//! The lock, and the two ways through it: run a command, and wait for something.
//!
//! A caller checks its condition and registers under the same lock that every change is made under, so no wake-up is
//! lost.

use std::ops::{Deref, DerefMut};
use std::task::Waker;
use std::time::{Duration, Instant};

use harebell_core::session::{Options, Session, Task};

use super::link::{Link, Written};
use super::logging::Log;
use super::reader::Reader;
use super::role::{ConnectionId, Role};
use super::state::DriverState;
use super::waiters::Awaited;
use crate::contain::contain;
use crate::deadline::{Deadline, deadline_in, time_until};
use crate::observer::Observer;
use crate::sync::{self, Mutex, MutexGuard, PollerWaker};
use crate::{Error, ErrorKind};

/// How often a logger that waits looks whether it is holding up recovery.
const LOGGER_RECHECK: Duration = Duration::from_millis(50);

/// What the handles and the threads of one connection share.
pub(crate) struct Driver {
    state: Mutex<DriverState>,
    id: ConnectionId,
    log: Log,
    timeout: Duration,
    observer: Option<Observer>,
}

impl Driver {
    pub(super) fn new(options: Options, timeout: Duration, observer: Option<Observer>, waker: PollerWaker) -> Driver {
        let seed = sync::random_seed();
        let (id, session) = (ConnectionId::new(seed), Session::new(options.seed(seed), sync::now()));
        let log = Log::new(id);
        Driver { state: Mutex::new(DriverState::new(id, session, waker, log.clone())), id, log, timeout, observer }
    }

    #[inline]
    pub(crate) fn id(&self) -> ConnectionId {
        self.id
    }

    pub(crate) fn log(&self) -> &Log {
        &self.log
    }

    /// The default for each blocking call.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    #[inline]
    pub(crate) fn observer(&self) -> Option<&Observer> {
        self.observer.as_ref()
    }

    /// Reads the state, and changes nothing.
    #[inline]
    pub(crate) fn look<T>(&self, look: impl FnOnce(&DriverState) -> T) -> T {
        look(&self.lock())
    }

    /// Runs `command` under the lock. It then writes, or sees to it that somebody will, and wakes whom it concerns.
    #[inline(always)]
    pub(crate) fn run<T>(&self, command: impl FnOnce(&mut DriverState) -> T) -> T {
        let mut state = self.lock();
        let result = command(&mut state);
        let must_write = state.follow_up();
        self.unlock(state, must_write);
        result
    }

    /// As [`run`](Self::run), for a caller that holds a lock of its own, under which no transport or waker may run.
    /// The write and the wake-ups happen when the second value is dropped.
    #[inline]
    pub(crate) fn run_but_write_later<T>(&self, command: impl FnOnce(&mut DriverState) -> T) -> (T, LaterWrite<'_>) {
        let mut state = self.lock();
        let result = command(&mut state);
        let writer = state.follow_up().then_some(self);
        let wakers = if state.has_news() { state.take_news() } else { Vec::new() };
        (result, LaterWrite { writer, wakers })
    }

    /// Runs `check` as a command until it gives something, and parks in between until `awaited` may have come.
    ///
    /// It gives `None` at the deadline, and where waiting is of no use: in the transport or a waker, or once a thread
    /// has died.
    #[inline(always)]
    pub(crate) fn wait<T>(
        &self,
        awaited: Awaited,
        deadline: Deadline,
        mut check: impl FnMut(&mut DriverState) -> Option<T>,
    ) -> Option<T> {
        let (mut state, mut deadline) = (self.lock(), deadline);
        loop {
            if let Some(result) = check(&mut state) {
                let must_write = state.follow_up();
                self.unlock(state, must_write);
                return Some(result);
            }
            state = self.park(state, awaited, &mut deadline)?;
        }
    }

    /// For a caller that has looked for `awaited` in vain, and does not wait here.
    pub(crate) fn expect(&self, awaited: Awaited) {
        self.wait(awaited, Deadline::Now, |_| None::<()>);
    }

    #[inline(never)]
    fn park<'a>(&'a self, mut state: Locked<'a>, awaited: Awaited, deadline: &mut Deadline) -> Option<Locked<'a>> {
        let role = self.id.role_of_this_thread();
        if deadline.has_passed() || state.has_crashed() || matches!(role, Some(Role::Transport | Role::Waker)) {
            let must_write = state.follow_up_unmet(awaited);
            self.unlock(state, must_write);
            return None;
        }
        *deadline = deadline.fixed();
        if let Some(reader) = state.lend_reader(awaited, deadline.instant()) {
            self.run_or_fail("reading", || self.read_as_caller(state, reader, awaited, deadline.instant()));
            return Some(self.lock());
        }
        let place = state.add_waiter(awaited, sync::waker());
        let must_write = state.follow_up_before_waiting();
        self.unlock(state, must_write);
        let recheck = matches!(role, Some(Role::Logger | Role::InLogger)).then(|| deadline_in(LOGGER_RECHECK));
        sync::park(deadline.instant().into_iter().chain(recheck).min());
        let mut state = self.lock();
        state.remove_waiter(place);
        Some(state)
    }

    /// Stands in for parking: waits for input, and reads once.
    fn read_as_caller(&self, mut state: Locked, mut reader: Box<Reader>, awaited: Awaited, deadline: Option<Instant>) {
        let place = state.add_waiter(awaited, reader.waker());
        let must_write = state.follow_up_before_waiting();
        self.unlock(state, must_write);
        if !reader.readiness().is_readable {
            reader.wait(deadline.map(time_until));
        }
        let mut state = self.lock();
        state.remove_waiter(place);
        if reader.readiness().is_readable
            && let Some(link) = state.io().0.lend_to_reader()
        {
            state = self.read(state, &mut reader, link);
        }
        state.give_reader_back(reader);
    }

    /// Reads once without the lock, and gives the session what came.
    pub(super) fn read(&self, state: Locked, reader: &mut Reader, mut link: Box<Link>) -> Locked<'_> {
        drop(state);
        let input = reader.read(&mut link);
        let now = sync::now();
        let mut state = self.lock();
        state.handle_input(link, input, now);
        state
    }

    /// Waits for the supervisor's next task. There is none once the I/O thread has ended.
    pub(crate) fn next_task(&self, has_hook: impl Fn(&Task) -> bool) -> Option<Task> {
        loop {
            let mut state = self.lock();
            // With the last task, replay may have finished or failed.
            state.wake_for_admission();
            let task = state.poll_task(&has_hook);
            if state.has_io_thread_ended() {
                return None;
            } else if task.is_some() {
                return task;
            }
            drop(state);
            sync::park(None);
        }
    }

    /// Runs the body of one of the connection's threads, or a caller's read. If it panics, the connection ends, and
    /// every waiter is told why.
    pub(crate) fn run_or_fail(&self, thread_name: &str, body: impl FnOnce()) {
        if contain(body).is_some() {
            return;
        }
        let cause = Error::new(ErrorKind::LinkLost, format!("the connection's {thread_name} thread has panicked"));
        // The panic may have left the session in any state.
        contain(|| self.lock().session_mut().fail(cause, sync::now()));
        self.lock().note_crash();
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked(Some(sync::lock_busy(&self.state)))
    }

    #[inline(always)]
    pub(super) fn unlock(&self, state: Locked, must_write: bool) {
        if must_write {
            self.write_as_caller(state);
        }
    }

    /// Writes what the transport takes without waiting, or leaves that to the I/O thread.
    #[inline(never)]
    fn write_as_caller(&self, mut state: Locked) {
        let Some(mut link) = state.io().0.lend_to_writer() else { return };
        let mut state = self.write(state, &mut link);
        let (io, session) = state.io();
        if io.take_back(link, session) {
            io.wake_thread();
        }
    }

    /// Writes without the lock. What is added meanwhile is for its own caller to see to.
    pub(super) fn write<'a>(&'a self, mut state: Locked<'a>, link: &mut Link) -> Locked<'a> {
        let mut written = Written::All;
        if link.has_unwritten() {
            drop(state);
            written = link.write();
            state = self.lock();
        }
        let (io, session) = state.io();
        if written == Written::All && io.refill(link, session) {
            state.wake_for_admission();
            drop(state);
            written = link.write();
            state = self.lock();
        }
        state.io().0.note_written(link, written);
        state
    }
}

/// A write and wake-ups that may be due. Dropping this makes them.
#[must_use]
pub(crate) struct LaterWrite<'a> {
    writer: Option<&'a Driver>,
    wakers: Vec<Waker>,
}

impl Drop for LaterWrite<'_> {
    #[inline]
    fn drop(&mut self) {
        self.wakers.drain(..).for_each(Waker::wake);
        if let Some(driver) = self.writer {
            driver.write_as_caller(driver.lock());
        }
    }
}

/// The locked state. Letting go of it passes on the session's signals, and then wakes whom they concern.
pub(super) struct Locked<'a>(Option<MutexGuard<'a, DriverState>>);

impl Deref for Locked<'_> {
    type Target = DriverState;

    #[inline]
    fn deref(&self) -> &DriverState {
        self.0.as_ref().expect("the guard is there until the drop")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut DriverState {
        self.0.as_mut().expect("the guard is there until the drop")
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_news() {
            self.unlock_and_wake();
        }
    }
}

impl Locked<'_> {
    #[inline(never)]
    fn unlock_and_wake(&mut self) {
        let wakers = self.take_news();
        // Unlock first, or they would wake only to wait for the lock.
        self.0 = None;
        wakers.into_iter().for_each(Waker::wake);
    }
}
