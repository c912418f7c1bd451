//! Keeps track of a subscription's threads, so that a shutdown can wait until they have ended.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use crate::contain::contain;
use crate::sync::{self, Condvar, Doorbell, JoinHandle, Mutex, ThreadId, lock};

#[derive(Default)]
pub(super) struct WorkerThreads {
    list: Mutex<List>,
    changed: Condvar,
}

#[derive(Default)]
struct List {
    handles: Vec<JoinHandle<()>>,
    /// Those that a shutdown waits for: they are at work, and are not excused.
    awaited: HashSet<ThreadId>,
    excused: HashSet<ThreadId>,
}

impl WorkerThreads {
    pub(super) fn spawn(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let threads = Arc::clone(self);
        let run = move || {
            contain(work);
            lock(&threads.list).awaited.remove(&sync::current_thread());
            threads.changed.notify_all();
        };
        let mut list = lock(&self.list);
        list.handles.retain(|handle| !handle.is_finished());
        let handle = sync::spawn("harebell-worker", run)?;
        list.awaited.insert(sync::thread_of(&handle));
        list.handles.push(handle);
        Ok(())
    }

    /// The shutdown does not wait for this thread, which is waiting for the shutdown or is stuck in a handler.
    pub(super) fn excuse(&self, thread: ThreadId) {
        let mut list = lock(&self.list);
        if list.awaited.remove(&thread) {
            list.excused.insert(thread);
        }
        self.changed.notify_all();
    }

    /// Waits until they have ended and their thread-local state has been dropped, or until `deadline`. It says
    /// whether they have.
    #[must_use]
    pub(super) fn join(&self, deadline: Instant) -> bool {
        let mut list = self.changed.wait_until(&self.list, Some(deadline), |list| list.awaited.is_empty());
        let mut ending = std::mem::take(&mut list.handles);
        ending
            .retain(|handle| [&list.awaited, &list.excused].iter().all(|set| !set.contains(&sync::thread_of(handle))));
        let have_all_returned = list.awaited.is_empty();
        drop(list);
        if ending.is_empty() || !have_all_returned {
            return have_all_returned;
        }
        // A join has no timeout, and dropping that state is the application's code.
        let (doorbell, joined) = Doorbell::new();
        let join_all = move || {
            ending.into_iter().for_each(|handle| drop(handle.join()));
            doorbell.ring();
        };
        // With no thread to spare, only their thread-local state is not waited for.
        sync::spawn("harebell-join", join_all).is_err() || sync::wait_for_ring(&[&joined], Some(deadline)).is_some()
    }
}
