//! A channel, with the messages that were taken on it and are to be given back.

use std::time::Duration;

use crate::{
    BaseChannel, Connection, DeclaredQueue, Error, ErrorKind, Event, Events, Receipt, Result, State, UnconfirmedChannel,
};

/// For each ack, RabbitMQ steps through all the older messages that the channel holds. This many steps take it some
/// milliseconds, which is more than a new channel costs.
const MOST_STEPS: usize = 20_000;

pub(super) struct Holder {
    channel: UnconfirmedChannel,
    losses: Events,
    loss: Option<Error>,
    /// Window by window.
    held: Vec<Vec<Receipt>>,
    held_count: usize,
    steps: usize,
}

impl Holder {
    pub(super) fn open(connection: &Connection) -> Result<Holder> {
        let channel = connection.unconfirmed_channel()?;
        Ok(Holder { losses: channel.events(), channel, loss: None, held: Vec::new(), held_count: 0, steps: 0 })
    }

    pub(super) fn channel(&self) -> &BaseChannel {
        &self.channel
    }

    pub(super) fn begin_window(&mut self) {
        if self.held.last().is_none_or(|window| !window.is_empty()) {
            self.held.push(Vec::new());
        }
    }

    pub(super) fn hold(&mut self, receipt: Receipt) {
        self.held_count += 1;
        match self.held.last_mut() {
            Some(window) => window.push(receipt),
            None => self.held.push(vec![receipt]),
        }
    }

    pub(super) fn holds_any(&self) -> bool {
        self.held_count > 0
    }

    pub(super) fn take_windows(&mut self) -> Vec<Vec<Receipt>> {
        self.held_count = 0;
        std::mem::take(&mut self.held)
    }

    pub(super) fn note_ack(&mut self) {
        self.steps += self.held_count;
    }

    /// Whether acks have become so slow that further messages should be taken on another channel.
    pub(super) fn is_slow(&self) -> bool {
        self.steps > MOST_STEPS
    }

    /// Closes without waiting for the broker, which takes back what is unsettled.
    pub(super) fn abandon(&self) {
        let _ = self.channel.with_timeout(Duration::ZERO).close();
    }

    /// An answer also shows that the broker has read all that was sent before.
    pub(super) fn inspect(&mut self, queue: &str) -> Result<DeclaredQueue> {
        self.check_link()?;
        let counts = self.channel.inspect_busy_queue(queue)?;
        self.check_link().map(|()| counts)
    }

    /// After recovery the queue would start again from its head, with the messages that were taken already.
    pub(super) fn check_link(&mut self) -> Result<()> {
        while self.loss.is_none()
            && let Some(event) = self.losses.try_recv()?
        {
            if let Event::StateChanged(change) = event
                && change.to() != State::Open
            {
                self.loss = Some(match change.error() {
                    Some(cause) => Error::caused_by(ErrorKind::Interrupted, "it was interrupted", cause.clone()),
                    None => Error::new(ErrorKind::Closed, "the connection was closed"),
                });
            }
        }
        self.loss.clone().map_or(Ok(()), Err)
    }
}
