//! Publishes the copies of one window, and tells what came of each. Its channel is not the one that holds the messages,
//! so that a refused copy does not give every message back.

use std::time::Duration;

use crate::{Channel, Confirmation, Connection, Error, ErrorKind, Message, ReplyCode, Result};

/// A body that any broker takes.
const SMALL_BODY: usize = 1024;

/// What came of a copy.
pub(super) enum Copied {
    Confirmed,
    /// It failed for what is in it, such as its size, so others may succeed.
    Impossible(Error),
    /// The next would fail too.
    Failed(Error),
}

impl Copied {
    /// For an error that concerns this copy alone.
    pub(super) fn after(error: Error) -> Copied {
        let is_invalid = matches!(error.kind(), ErrorKind::Malformed | ErrorKind::InvalidInput);
        if is_invalid || is_refusal(&error) { Copied::Impossible(error) } else { Copied::Failed(error) }
    }

    /// Whether the broker refused this copy, or another that was on its way.
    pub(super) fn is_refusal_of_some_copy(&self) -> bool {
        matches!(self, Copied::Failed(error) if is_refusal(error))
    }
}

fn is_refusal(error: &Error) -> bool {
    error.reply_code() == Some(ReplyCode::PRECONDITION_FAILED)
}

pub(super) struct Copies {
    connection: Connection,
    channel: Option<Channel>,
    /// The largest body that the broker is known to take. It refuses a larger one by closing the channel, which would
    /// leave every copy on the way in doubt, so such a copy is sent alone.
    largest_body: usize,
    /// `None` for a copy that is on its way.
    outcomes: Vec<Option<Copied>>,
    /// With their places among the outcomes.
    on_the_way: Vec<(usize, Confirmation)>,
    /// Why no further copy of this window is sent.
    failure: Option<Error>,
}

impl Copies {
    pub(super) fn new(connection: &Connection) -> Copies {
        Copies {
            connection: connection.clone(),
            channel: None,
            largest_body: SMALL_BODY,
            outcomes: Vec::new(),
            on_the_way: Vec::new(),
            failure: None,
        }
    }

    /// Fails if the user may not publish to a queue, or an alarm blocks that. No queue has the empty name.
    pub(super) fn check(&mut self) -> Result<()> {
        let confirmed = self.publish(Message::new("").to_exchange("", "").mandatory(false))?.wait();
        // The error speaks of "the message", which is not one of the user's.
        confirmed
            .map_err(|cause| Error::caused_by(cause.kind(), "an empty test message failed, so no copy was sent", cause))
    }

    /// Sends a copy, or notes why it could not be made.
    pub(super) fn add(&mut self, copy: Result<Message<'_>>) {
        let is_large = copy.as_ref().is_ok_and(|copy| copy.body().len() > self.largest_body);
        if is_large {
            self.await_confirms();
        }
        let outcome = match (self.failure.clone(), copy) {
            (Some(failure), _) => Copied::Failed(failure),
            (None, Err(error)) => Copied::after(error),
            (None, Ok(copy)) if is_large => self.send_alone(copy),
            (None, Ok(copy)) => match self.publish(copy) {
                Ok(confirmation) => {
                    self.on_the_way.push((self.outcomes.len(), confirmation));
                    return self.outcomes.push(None);
                }
                // It has closed the channel for an earlier copy.
                Err(error) if is_refusal(&error) => Copied::Failed(error),
                Err(error) => Copied::after(error),
            },
        };
        if let Copied::Failed(error) = &outcome {
            self.failure = Some(error.clone());
        }
        self.outcomes.push(Some(outcome));
    }

    /// How many have been added since the last `finish`.
    pub(super) fn added(&self) -> usize {
        self.outcomes.len()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Waits for the copies that were added, and gives their outcomes in order.
    pub(super) fn finish(&mut self) -> Vec<Copied> {
        self.await_confirms();
        if self.failure.take().is_some() {
            self.channel = None;
        }
        self.outcomes.drain(..).map(|outcome| outcome.expect("no copy is on its way")).collect()
    }

    /// Publishes a copy while no other is on its way, so that a refusal is this one's and harms no other.
    pub(super) fn send_alone(&mut self, copy: Message<'_>) -> Copied {
        let size = copy.body().len();
        match self.publish(copy).and_then(|confirmation| confirmation.wait()) {
            Ok(()) => {
                self.largest_body = self.largest_body.max(size);
                Copied::Confirmed
            }
            Err(error) => {
                self.channel = None;
                Copied::after(error)
            }
        }
    }

    fn publish(&mut self, copy: Message<'_>) -> Result<Confirmation> {
        match &self.channel {
            Some(channel) => channel.publish(copy),
            None => self.channel.insert(self.connection.channel()?).publish(copy),
        }
    }

    fn await_confirms(&mut self) {
        for (place, confirmation) in self.on_the_way.drain(..) {
            // After one wait has timed out, each of the others would take as long.
            let is_silent = self.failure.as_ref().is_some_and(|error| error.kind() == ErrorKind::Timeout);
            let timeout = if is_silent { Duration::ZERO } else { self.connection.timeout() };
            self.outcomes[place] = Some(match confirmation.wait_timeout(timeout) {
                Ok(()) => Copied::Confirmed,
                Err(error) => {
                    if !is_silent {
                        self.failure = Some(error.clone());
                    }
                    Copied::Failed(error)
                }
            });
        }
    }
}
