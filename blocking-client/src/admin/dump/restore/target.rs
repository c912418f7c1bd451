//! The queue that a restore fills: whether it is there, what it can store, and whether it keeps what it confirms.

use std::cell::OnceCell;

use log::Level::Warn;

use crate::contain::log_contained;
use crate::log_target::ADMIN;
use crate::pubsub::scan::{self, Targets};
use crate::routing::Directory;
use crate::{Connection, Error, ErrorKind, Message, Result, Table, Value};

pub(super) struct Target<'a> {
    connection: &'a Connection,
    name: &'a str,
    limits: Targets<'a>,
    /// How many messages it held at the start, unless it had a consumer.
    held_before: Option<u64>,
    /// The broker logs the question as an error, so it is asked only if the answer matters.
    is_stream: OnceCell<bool>,
}

impl<'a> Target<'a> {
    pub(super) fn check(
        connection: &'a Connection,
        name: &'a str,
        directory: Option<&'a dyn Directory>,
    ) -> Result<Target<'a>> {
        let mut limits = Targets::new(connection, directory);
        if !limits.exists(name)? {
            return Err(Error::new(ErrorKind::InvalidInput, format!("there is no queue {name:?}")));
        }
        Ok(Target { connection, name, limits, held_before: held_unread(connection, name), is_stream: OnceCell::new() })
    }

    pub(super) fn name(&self) -> &'a str {
        self.name
    }

    /// RabbitMQ closes the whole connection for a decimal header that goes to a stream.
    pub(super) fn check_headers(&self, message: &Message<'_>) -> Result<()> {
        let mut headers = message.properties().headers().into_iter().flat_map(Table::iter);
        match headers.find(|(_, value)| matches!(value, Value::Decimal(_))) {
            Some((name, _)) if self.is_stream() => {
                Err(Error::new(ErrorKind::InvalidInput, format!("a stream can't store the decimal header {name:?}")))
            }
            _ => Ok(()),
        }
    }

    /// Fails if this message could make the queue drop its oldest.
    pub(super) fn take_room(&mut self, message: &Message<'_>) -> Result<()> {
        self.limits.admit(self.name, message)
    }

    /// Consumers may have made room. Every message that was sent must have its outcome.
    pub(super) fn count_again(&mut self) {
        self.limits.begin_window();
    }

    /// A queue confirms a message even if it drops another for it.
    pub(super) fn warn_if_short_of(&self, restored: u64) {
        if let Some(expected) = self.held_before.map(|before| before + restored).filter(|_| restored > 0)
            && let Some(held) = held_unread(self.connection, self.name).filter(|held| *held < expected)
            // A stream's count is some seconds old.
            && !self.is_stream()
        {
            log_contained!(
                target: ADMIN, Warn,
                "{:?} holds {held} messages and not {expected}: unless a reader has taken the others, they have \
                 expired or were dropped for a length limit",
                self.name
            );
        }
    }

    fn is_stream(&self) -> bool {
        *self.is_stream.get_or_init(|| scan::is_stream(self.connection, self.name).unwrap_or(false))
    }
}

/// How many messages a queue holds, if that can be told and it has no consumer.
fn held_unread(connection: &Connection, queue: &str) -> Option<u64> {
    let counts = connection.unconfirmed_channel().ok()?.inspect_busy_queue(queue).ok()?;
    (counts.consumer_count() == 0).then(|| counts.message_count().into())
}
