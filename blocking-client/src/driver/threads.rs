//! Starts a connection's two threads, and sees them end.

use std::sync::Arc;
use std::time::Duration;

use harebell_core::session::Options;

use super::io_thread;
use super::reader::Reader;
use super::shared::Driver;
use super::waiters::Awaited;
use crate::deadline::{Deadline, deadline_in};
use crate::observer::Observer;
use crate::sync::{self, JoinHandle, Mutex, Poller, lock};
use crate::transport::Watcher;
use crate::{Error, ErrorKind, Result};

/// How long a close waits for the threads, the transport's `Drop` and the logger together.
const PATIENCE: Duration = Duration::from_millis(500);

/// The I/O thread and the supervisor, until they are joined.
pub(crate) struct Threads {
    handles: Mutex<Option<[JoinHandle<()>; 2]>>,
    #[cfg(feature = "metrics")]
    reporter: super::metrics::ReporterThread,
}

impl Threads {
    /// `supervise` is to do the driver's [tasks](Driver::next_task), of which the first is to dial.
    pub(crate) fn start(
        options: Options,
        timeout: Duration,
        observer: Option<Observer>,
        supervise: impl FnOnce(&Arc<Driver>, Watcher) + Send + 'static,
    ) -> Result<(Arc<Driver>, Threads)> {
        let no_resources = |cause| Error::caused_by(ErrorKind::Connect, "can't start the connection's threads", cause);
        let (poller, registry, waker) = Poller::new().map_err(no_resources)?;
        let reader = Reader::new(poller, waker.clone());
        let driver = Arc::new(Driver::new(options, timeout, observer, waker.clone()));
        let watcher = Watcher::new(registry, waker);
        let (for_io, for_supervisor) = (Arc::clone(&driver), Arc::clone(&driver));
        #[cfg(feature = "metrics")]
        let reporter = {
            let reporter = driver.lock().meter().reporter();
            let driver = Arc::clone(&driver);
            reporter.start(move |wants_times| driver.lock().snapshot(wants_times)).map_err(no_resources)?
        };
        let io = sync::spawn("harebell-io", move || io_thread::run(&for_io, reader));
        #[cfg(feature = "metrics")]
        let io = io.inspect_err(|_| driver.lock().meter().end());
        let io = io.map_err(no_resources)?;
        let supervisor = sync::spawn("harebell-super", move || {
            supervise(&for_supervisor, watcher);
            for_supervisor.lock().note_supervisor_ended();
        });
        let supervisor = supervisor.map_err(|cause| {
            driver.run(|state| state.command(|session, now| session.close(now, now)));
            no_resources(cause)
        })?;
        let threads = Threads {
            handles: Mutex::new(Some([io, supervisor])),
            #[cfg(feature = "metrics")]
            reporter,
        };
        Ok((driver, threads))
    }

    /// After a close, lets the threads finish. It does not wait for a task, since neither a name lookup nor a hook can
    /// be interrupted, and only briefly for the transport to be dropped and for the logger.
    pub(crate) fn join(&self, driver: &Driver) {
        let deadline = deadline_in(PATIENCE);
        driver.wait(Awaited::State, Deadline::At(deadline), |state| {
            (state.has_io_thread_ended() && (state.tasks().has_ended() || state.tasks().is_in_task())).then_some(())
        });
        let have_ended = driver.look(|state| [state.has_io_thread_ended(), state.tasks().has_ended()]);
        let threads = lock(&self.handles).take();
        for (thread, has_ended) in threads.into_iter().flatten().zip(have_ended) {
            if has_ended && sync::thread_of(&thread) != sync::current_thread() {
                // A panic there has been reported already.
                let _ = thread.join();
            }
        }
        if let Some(dropped) = driver.look(|state| state.transport_dropped()) {
            sync::wait_for_ring(&[&dropped], Some(deadline));
        }
        driver.log().finish(deadline);
        #[cfg(feature = "metrics")]
        self.reporter.join(deadline);
    }
}
