//! The progress bar of long work. It is drawn on stderr, only if that is a terminal, and leaves no trace.
//!
//! The work only stores two numbers. A thread draws them, so a slow terminal never holds the work up.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that ends sooner than this shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);

const WITH_TOTAL: &str = "{prefix} [{wide_bar}] {human_pos}/{human_len}, {eta} left";
const WITHOUT_TOTAL: &str = "{prefix} {spinner} {human_pos} in {elapsed}";
const NO_TOTAL: u64 = u64::MAX;

/// The bar that is on the terminal. Whoever writes to stderr holds this lock.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

fn shown() -> MutexGuard<'static, Option<ProgressBar>> {
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How far one piece of work is. Dropping the last clone clears the bar too.
#[derive(Clone)]
pub(crate) struct Progress(Arc<Work>);

struct Work {
    verb: String,
    done: AtomicU64,
    total: AtomicU64,
    is_finished: AtomicBool,
}

impl Progress {
    /// `verb` starts the line, as in "Restoring".
    pub(crate) fn start(verb: &str) -> Progress {
        let work =
            Arc::new(Work { verb: verb.into(), done: 0.into(), total: NO_TOTAL.into(), is_finished: false.into() });
        if io::stderr().is_terminal() {
            let work = Arc::downgrade(&work);
            // Without the thread there is no bar, and the work goes on.
            let _ = thread::Builder::new().name("progress".into()).spawn(move || keep_drawing(&work));
        }
        Progress(work)
    }

    pub(crate) fn set(&self, done: u64, total: Option<u64>) {
        self.0.done.store(done, Relaxed);
        self.0.total.store(total.unwrap_or(NO_TOTAL), Relaxed);
    }

    /// Clears the bar for good. Call it before printing a result.
    pub(crate) fn finish(&self) {
        self.0.finish();
    }
}

impl Work {
    fn finish(&self) {
        if !self.is_finished.swap(true, Relaxed) {
            clear();
        }
    }

    /// Says whether the work goes on.
    fn draw(&self) -> bool {
        let mut shown = shown();
        if self.is_finished.load(Relaxed) || HAS_ENDED.load(Relaxed) {
            return false;
        }
        let done = self.done.load(Relaxed);
        let total = self.total.load(Relaxed);
        let template = if total == NO_TOTAL { WITHOUT_TOTAL } else { WITH_TOTAL };
        let style = ProgressStyle::with_template(template).expect("both templates are valid");
        let bar = shown.get_or_insert_with(|| {
            let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
            bar.with_prefix(self.verb.clone()).with_elapsed(DELAY)
        });
        bar.set_style(style.progress_chars("=> ").tick_chars(r"-\|/ "));
        bar.update(|state| {
            state.set_len(total.max(done));
            state.set_pos(done);
        });
        true
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.finish();
    }
}

fn keep_drawing(work: &Weak<Work>) {
    thread::sleep(DELAY);
    while work.upgrade().is_some_and(|work| work.draw()) {
        thread::sleep(REDRAW);
    }
}

fn clear() {
    let mut shown = shown();
    if let Some(bar) = shown.take() {
        bar.finish_and_clear();
    }
}

/// Takes the bar off the terminal while `write` writes whole lines to it.
pub(crate) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match &*shown() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Clears the bar and draws no other, since the command is about to exit.
pub(crate) fn end() {
    HAS_ENDED.store(true, Relaxed);
    clear();
}
