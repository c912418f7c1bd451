//! Names of queues and fan-outs, from the command line and to stdout. A wrong one is a wrong command line.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use harebell::routing::{FanoutName, QueueName, RoutingError, ToFanoutName, ToQueueName};

use crate::broker::Broker;
use crate::passwords::mask_password;

#[derive(clap::Args)]
pub(crate) struct Names {
    /// Take names exactly as they are on the broker, whatever they hold, and with no namespace added
    #[arg(long)]
    verbatim: bool,
}

impl Names {
    pub(super) fn queue(&self, broker: &Broker, text: &str) -> QueueName {
        or_exit(text, |text| match self.verbatim {
            true => QueueName::verbatim(text).to_queue_name(broker.namespace()),
            false => QueueName::parse(text, broker.namespace()),
        })
    }

    pub(super) fn fanout(&self, text: &str) -> FanoutName {
        or_exit(
            text,
            |text| if self.verbatim { FanoutName::verbatim(text).to_fanout_name() } else { FanoutName::parse(text) },
        )
    }
}

/// The error quotes the text, which may be a URL in the wrong place, so it is built again with the password masked.
pub(super) fn or_exit<T>(text: &str, parse: impl Fn(&str) -> Result<T, RoutingError>) -> T {
    parse(text).unwrap_or_else(|error| {
        let error = parse(&mask_password(text.into()).to_string_lossy()).err().unwrap_or(error);
        clap::Error::raw(ErrorKind::ValueValidation, format!("{error:#}\n")).exit()
    })
}

/// A name that can't forge a line or a column, or drive a terminal.
pub(super) fn printable(name: &str) -> String {
    let mut text = String::with_capacity(name.len());
    name.chars().for_each(|c| if c.is_control() || c == '\\' { text.extend(c.escape_default()) } else { text.push(c) });
    text
}

/// A name on each line.
pub(super) fn print<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    write_stdout(&names.into_iter().map(|name| printable(name) + "\n").collect::<String>())
}

/// A reader that leaves early is no failure.
pub(super) fn write_stdout(lines: &str) -> Result<()> {
    match crate::output::stdout().and_then(|mut stdout| stdout.write_all(lines.as_bytes())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("can't write to stdout"),
    }
}
