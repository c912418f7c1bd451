//! `harebell queue peek` and `harebell queue dump`.

use anyhow::{Result, anyhow, ensure};
use clap::value_parser;
use harebell::admin::Backlog;

use crate::broker::Broker;
use crate::job::Job;
use crate::output::Output;
use crate::{json, message_line};

#[derive(clap::Args)]
struct Look {
    /// The queue
    queue: String,

    /// Where a look could erase or dead-letter a message, replace each by a confirmed copy instead of refusing
    #[arg(long)]
    by_copy: bool,
}

impl Look {
    /// Says whether all that the work wrote has reached stdout.
    fn run(&self, broker: &Broker, work: impl FnOnce(Backlog, &Job) -> harebell::Result<()> + Send) -> Result<bool> {
        let connection = broker.connect_for_job("queue")?;
        let backlog = broker.backlog(&connection, &self.queue)?;
        let backlog = if self.by_copy { backlog.by_copy() } else { backlog };
        let mut output = Output::open()?;
        let result = Job::run(&mut output, &[&connection], "Reading", |job| {
            work(backlog.watch(job.watcher()), job).map_err(with_option)
        });
        broker.disconnect(&connection);
        result.map(|()| !output.has_dropped_a_write())
    }
}

/// The library's advice, with the option that follows it.
fn with_option(error: harebell::Error) -> anyhow::Error {
    match format!("{error:#}") {
        text if text.ends_with("replaced by a copy") => anyhow!("{text} with --by-copy"),
        text if text.ends_with("when that has ended") => anyhow!("{text}, or take that part with --beside-consumers"),
        _ => error.into(),
    }
}

#[derive(clap::Args)]
pub(crate) struct Peek {
    #[command(flatten)]
    look: Look,

    /// How many to show
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    count: u32,

    /// Print each as a JSON object, with its whole body
    #[arg(long)]
    json: bool,
}

impl Peek {
    pub(super) fn run(self, broker: &Broker) -> Result<()> {
        let line = |message: &_| match self.json {
            true => json::for_a_terminal(&json::delivery(message)),
            false => message_line::message(message),
        };
        let peek = |backlog: Backlog, job: &Job| backlog.count(self.count).peek(|message| job.print(&line(message)));
        self.look.run(broker, peek).map(drop)
    }
}

#[derive(clap::Args)]
pub(crate) struct Dump {
    #[command(flatten)]
    look: Look,

    /// Go on although the queue has consumers; the dump then lacks the messages that they hold or take
    #[arg(long)]
    beside_consumers: bool,
}

impl Dump {
    pub(super) fn run(self, broker: &Broker) -> Result<()> {
        let is_written = self.look.run(broker, |backlog, job| {
            if self.beside_consumers { backlog.beside_consumers() } else { backlog }.dump(job).map(drop)
        })?;
        ensure!(is_written, "the dump was cut short: it was stopped, or stdout was closed");
        Ok(())
    }
}
