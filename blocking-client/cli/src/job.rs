//! Long work on a queue. A thread talks to the broker while the main one writes and watches for signals, so that a
//! signal ends the command even if the broker has stopped answering.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, select};
use harebell::Connection;

use crate::output::Output;
use crate::progress::{self, Progress};

/// After a signal, how long the broker may be silent before the command stops waiting for it.
const GRACE: Duration = Duration::from_secs(3);
/// Lines are written once there are this many bytes of them, or when the work pauses.
const CHUNK: usize = 64 << 10;

/// What the work sees of the command.
#[derive(Clone)]
pub(crate) struct Job(Arc<Shared>);

struct Shared {
    lines: Mutex<Vec<u8>>,
    chunks: Sender<Vec<u8>>,
    progress: Progress,
    is_stopping: AtomicBool,
    was_cut_short: AtomicBool,
}

impl Job {
    /// Runs `work` to its end. `verb` labels the progress bar. The connections are closed if they stop answering after
    /// a signal.
    pub(crate) fn run<T: Send>(
        output: &mut Output,
        connections: &[&Connection],
        verb: &str,
        work: impl FnOnce(&Job) -> Result<T> + Send,
    ) -> Result<T> {
        // With no room in between, a chunk that was sent is either written or known not to be.
        let (chunks, to_write) = bounded(0);
        let (lines, progress) = (Mutex::default(), Progress::start(verb));
        let job =
            Job(Arc::new(Shared { lines, chunks, progress, is_stopping: false.into(), was_cut_short: false.into() }));
        let (working, done) = bounded::<()>(0);
        thread::scope(|scope| {
            let worker = scope.spawn(|| {
                let _working = working;
                let result = work(&job);
                job.0.progress.finish();
                job.send_lines();
                result
            });
            let written = write_all(output, &to_write, &done);
            job.0.is_stopping.store(true, Relaxed);
            drop(to_write);
            wait_or_close(connections, &done);
            let worked = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            written.and(worked)
        })
    }

    /// For the library: it moves the progress bar, and breaks off when the command is to stop.
    pub(crate) fn watcher(&self) -> impl Fn(u32, u32) -> ControlFlow<()> + Send + Sync + 'static {
        let job = self.clone();
        move |done, total| {
            job.0.progress.set(done.into(), Some(total.into()));
            job.send_lines();
            job.go_on()
        }
    }

    /// Breaks off when the command is to stop.
    pub(crate) fn print(&self, line: &str) -> ControlFlow<()> {
        let mut lines = self.0.lines.lock().unwrap_or_else(PoisonError::into_inner);
        lines.extend_from_slice(line.as_bytes());
        lines.push(b'\n');
        let is_full = lines.len() >= CHUNK;
        drop(lines);
        if is_full {
            self.send_lines();
        }
        self.go_on()
    }

    /// Whether the work was told to stop before it had ended.
    pub(crate) fn was_cut_short(&self) -> bool {
        self.0.was_cut_short.load(Relaxed)
    }

    fn go_on(&self) -> ControlFlow<()> {
        if !self.0.is_stopping.load(Relaxed) {
            return ControlFlow::Continue(());
        }
        self.0.was_cut_short.store(true, Relaxed);
        ControlFlow::Break(())
    }

    fn send_lines(&self) {
        let lines = std::mem::take(&mut *self.0.lines.lock().unwrap_or_else(PoisonError::into_inner));
        if !lines.is_empty() {
            // This fails only when the command is to stop, which the work is told.
            let _ = self.0.chunks.send(lines);
        }
    }
}

/// For work that has a buffer of its own.
impl Write for &Job {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.chunks.send(bytes.into()).map_err(|_| io::Error::other("it was stopped, or stdout was closed"))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints what a job has done. If the command was stopped just then, it says that as a failure instead.
pub(crate) fn report(output: &mut Output, done: &str) -> Result<()> {
    if output.write(format!("{done}\n").into_bytes())? {
        Ok(())
    } else {
        Err(anyhow!("stopped as it ended, having {done}"))
    }
}

/// As in "1 message" and "2 messages".
pub(crate) fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Until the work has ended and all is written, or the command is to stop.
fn write_all(output: &mut Output, chunks: &Receiver<Vec<u8>>, done: &Receiver<()>) -> Result<()> {
    let shares_the_terminal = io::stdout().is_terminal();
    loop {
        let chunk = select! {
            recv(chunks) -> chunk => chunk.ok(),
            recv(done) -> _ => None,
            recv(output.stop()) -> _ => {
                output.note_stop();
                None
            }
        };
        let Some(chunk) = chunk else { return Ok(()) };
        if !if shares_the_terminal { progress::suspend(|| output.write(chunk)) } else { output.write(chunk) }? {
            return Ok(());
        }
    }
}

/// Waits for the work to clean up, and closes a connection whose broker stops answering.
fn wait_or_close(connections: &[&Connection], done: &Receiver<()>) {
    while done.recv_timeout(GRACE) == Err(RecvTimeoutError::Timeout) {
        for connection in connections {
            if connection.with_timeout(GRACE).unconfirmed_channel().is_err() {
                let _ = connection.with_timeout(Duration::ZERO).close();
            }
        }
    }
}
