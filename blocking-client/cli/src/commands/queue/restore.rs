//! `harebell queue restore`.

use std::io::{self, IsTerminal, Write};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use harebell::Connection;
use harebell::admin::{self, LineRanges, RestoreError};

use super::dump_input::{Stdin, count_lines};
use crate::broker::{Broker, declare_if_missing};
use crate::output;
use crate::progress::Progress;

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// The queue that gets the messages
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    queue: String,

    /// First create it as a durable queue, unless it exists
    #[arg(long)]
    declare: bool,

    /// Restore only these lines of the input, such as 7-9,40-. A restore that fails says which remain
    #[arg(long, value_name = "RANGES", value_parser = LineRanges::from_str)]
    lines: Option<LineRanges>,
}

impl Restore {
    pub(super) fn run(self, broker: &Broker) -> Result<()> {
        if io::stdin().is_terminal() {
            let why = "the dump is read from stdin, as in `harebell queue restore QUEUE < FILE`\n";
            clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, why).exit();
        }
        let queue = broker.queue(&self.queue);
        let connection = broker.connect_for_job("queue")?;
        let restored = self.restore(broker, &connection, &queue);
        broker.disconnect(&connection);
        let restored = restored?;
        let report = format!("restored {restored} message{} to {queue:?}\n", if restored == 1 { "" } else { "s" });
        // A failure now would invite a second restore of the same messages.
        if let Err(error) = output::stdout().and_then(|mut stdout| stdout.write_all(report.as_bytes())) {
            log::warn!("{}, but can't write to stdout: {error}", report.trim_end());
        }
        Ok(())
    }

    fn restore(&self, broker: &Broker, connection: &Connection, queue: &str) -> Result<u64> {
        if self.declare {
            declare_if_missing(connection, queue)?;
        }
        let mut restore = admin::Restore::new(connection, queue);
        if let Some(lines) = &self.lines {
            restore = restore.lines(lines.clone());
        }
        if let Some(management) = broker.management_if_usable() {
            restore = restore.directory(management);
        }
        let is_stopped = watch_signals(connection)?;
        let total = count_lines();
        let progress = Progress::start("Restoring");
        let restored = restore.run_while(Stdin::open(), |now| {
            progress.set(total.get().map_or(now.restored(), |_| now.line()), total.get().copied());
            !is_stopped.load(Relaxed)
        });
        progress.finish();
        restored.map_err(|error| anyhow!("{error:#}{}", advice(&error)))
    }
}

/// How to go on without repeating a message.
fn advice(error: &RestoreError) -> String {
    let Some(remaining) = error.remaining() else { return String::new() };
    match error.after_bad_line() {
        Some(after) => {
            format!(". Correct it and go on with `--lines {remaining}`, or leave it out with `--lines {after}`")
        }
        None if error.restored() + error.in_doubt() == 0 => String::new(),
        None if error.is_cut_short() => format!(". If you have the whole dump, go on with `--lines {remaining}`"),
        None if error.in_doubt() > 0 => format!(". Go on with `--lines {remaining}`, which may repeat those in doubt"),
        None => format!(". Go on with `--lines {remaining}`"),
    }
}

/// The first Ctrl-C, SIGTERM or SIGHUP asks the restore to stop. The second also ends any wait for the broker.
fn watch_signals(connection: &Connection) -> Result<Arc<AtomicBool>> {
    let is_stopped = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_stopped);
    let impatient = connection.with_timeout(Duration::ZERO);
    let stop = move || {
        if flag.swap(true, Relaxed) {
            let _ = impatient.close();
        }
    };
    ctrlc::set_handler(stop).context("can't handle Ctrl-C")?;
    Ok(is_stopped)
}
