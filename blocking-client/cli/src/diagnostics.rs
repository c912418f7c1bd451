//! All that goes to stderr: warnings while the work goes on, and the one message of a failure, which is the last.

use std::io::{self, Write};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::passwords::mask_arguments_in;
use crate::progress;

/// Whether a warning of the library's tells of something that also fails a call, and so is told already.
fn is_also_a_failure(target: &str, warning: &str) -> bool {
    matches!(target, "harebell::publish" | "harebell::channel" | "harebell::consume")
        || warning.starts_with("the connection is Closed")
        // Only failed publishes come fast enough to overrun the library's log.
        || warning.ends_with("more lines were not logged")
}

struct Warnings;

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level().min(Level::Warn.to_level_filter())
    }

    fn log(&self, record: &Record) {
        let text = record.args().to_string();
        if is_also_a_failure(record.target(), &text) {
            return;
        }
        progress::suspend(|| {
            // Under the lock, so that no warning slips in after a failure.
            let mut stderr = io::stderr().lock();
            if self.enabled(record.metadata()) {
                // If stderr has gone there is nobody to tell.
                let _ = stderr.write_all(mask_arguments_in(format!("warning: {text}\n")).as_bytes());
            }
        });
    }

    fn flush(&self) {}
}

pub(crate) fn show_warnings() {
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

/// For a step whose error says all that its warnings would.
pub(crate) fn without_warnings<T>(step: impl FnOnce() -> T) -> T {
    let level = log::max_level();
    log::set_max_level(LevelFilter::Off);
    let result = step();
    log::set_max_level(level);
    result
}

pub(crate) fn fail(error: &anyhow::Error) {
    log::set_max_level(LevelFilter::Off);
    progress::end();
    let _ = io::stderr().write_all(mask_arguments_in(format!("error: {error:#}\n")).as_bytes());
}
