//! Stdout, for a command that must be able to stop while a write is stuck. A thread does the writing, unbuffered, and
//! a write counts only once it has returned.

use std::io::{self, ErrorKind, Write};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, bounded, select};

/// A pipe on Linux takes this much whole or not at all, so giving up on such a write leaves no half line behind.
pub(crate) const ATOMIC_WRITE: usize = 4096;

/// How long a write that is under way may go on after the command was told to stop.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Output {
    chunks: Sender<Vec<u8>>,
    results: Receiver<io::Result<()>>,
    stop: Receiver<()>,
    has_stopped: bool,
    has_dropped_a_write: bool,
}

impl Output {
    /// From now on Ctrl-C, SIGTERM and SIGHUP only ask the command to stop.
    pub(crate) fn open() -> Result<Output> {
        let (ask_to_stop, stop) = bounded(1);
        let ask_to_stop = move || ask_to_stop.try_send(()).unwrap_or_default();
        #[cfg(unix)]
        when_the_reader_leaves(ask_to_stop.clone());
        ctrlc::set_handler(ask_to_stop).context("can't handle Ctrl-C")?;

        let mut stdout = stdout().context("can't use stdout")?;
        let (chunks, to_write) = bounded::<Vec<u8>>(1);
        let (report, results) = bounded(1);
        thread::spawn(move || {
            to_write.iter().try_for_each(|chunk| report.send(stdout.write_all(&chunk).and_then(|()| stdout.flush())))
        });
        Ok(Output { chunks, results, stop, has_stopped: false, has_dropped_a_write: false })
    }

    /// For `select!`: ready when the command is to stop.
    pub(crate) fn stop(&self) -> &Receiver<()> {
        &self.stop
    }

    pub(crate) fn should_stop(&self) -> bool {
        self.has_stopped || !self.stop.is_empty()
    }

    /// For whoever has received from [`stop`](Self::stop).
    pub(crate) fn note_stop(&mut self) {
        self.has_stopped = true;
    }

    pub(crate) fn has_dropped_a_write(&self) -> bool {
        self.has_dropped_a_write
    }

    /// Says whether all of `chunk` was written. If not, the command is to stop.
    pub(crate) fn write(&mut self, chunk: Vec<u8>) -> Result<bool> {
        let is_written = self.write_unless_stopped(chunk)?;
        self.has_dropped_a_write |= !is_written;
        Ok(is_written)
    }

    fn write_unless_stopped(&mut self, chunk: Vec<u8>) -> Result<bool> {
        if self.should_stop() {
            return Ok(false);
        }
        self.chunks.send(chunk)?;
        let result = select! {
            recv(self.results) -> result => Some(result?),
            recv(self.stop) -> _ => {
                self.has_stopped = true;
                self.results.recv_timeout(GRACE).ok()
            }
        };
        match result {
            Some(Ok(())) => Ok(true),
            Some(Err(error)) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("can't write to stdout"),
            _ => {
                self.has_stopped = true;
                Ok(false)
            }
        }
    }
}

/// `Stdout` itself reports success for a descriptor that is not open for writing.
#[cfg(unix)]
pub(crate) fn stdout() -> io::Result<std::fs::File> {
    std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned().map(Into::into)
}

#[cfg(not(unix))]
pub(crate) fn stdout() -> io::Result<io::Stdout> {
    Ok(io::stdout())
}

/// Without this, a closed pipe would go unnoticed until the next message came.
#[cfg(unix)]
fn when_the_reader_leaves(action: impl FnOnce() + Send + 'static) {
    use rustix::event::{PollFd, PollFlags, poll};

    thread::spawn(move || {
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        let polled = rustix::io::retry_on_intr(|| poll(&mut watched, None));
        if polled.is_ok() && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) {
            action();
        }
    });
}
