//! The queues in which delayed retries wait. Each delay has one of its own, since a message expires only at the head.
//!
//! Nothing consumes from them, so an `expires` policy would delete one with all that waits in it, however often it is
//! published to or declared. Only a `basic.get` renews a quorum queue. One is made before a message is sent, at most
//! once in each delay or second. So a message is safe if the policy allows for that time and the delay together.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::contain::log_contained;
use crate::log_target::PUBSUB;
use crate::observer::{Observer, Token};
use crate::pubsub::publishing::Publisher;
use crate::pubsub::publishing::send_error::SendError;
use crate::pubsub::stop_signal::StopSignal;
use crate::pubsub::subscribing::Received;
use crate::sync::{Mutex, lock};
use crate::{Error, ErrorKind, Message, Queue, ReplyCode, Result};

const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct RetryQueues {
    pub(super) publisher: Publisher,
    /// By the queue's name.
    uses: Mutex<HashMap<String, Use>>,
    /// Has the testkit wait for handlers before it skips time.
    _observed: Option<Token>,
}

#[derive(Debug, Default)]
struct Use {
    renewed: Option<Instant>,
    /// The user may not read from it.
    is_forbidden: bool,
    last_sent: Option<Instant>,
}

/// Every later release must declare it just so.
fn retry_queue(queue: &str, delay: Duration) -> Queue {
    let name = format!("{queue}.retry.{}ms", delay.as_nanos().div_ceil(1_000_000));
    Queue::quorum(name).message_ttl(delay).dead_letter_queue(queue).dead_letter_at_least_once()
}

impl RetryQueues {
    pub(super) fn new(publisher: &Publisher) -> RetryQueues {
        let observed = publisher.connection().driver().observer().map(Observer::delay_token);
        RetryQueues { publisher: publisher.clone(), uses: Mutex::default(), _observed: observed }
    }

    /// Has the broker confirm a copy of `original` that comes back to its queue after `delay`.
    pub(super) fn send(
        &self,
        original: &Received,
        copy: Message,
        delay: Duration,
        stop: Option<&StopSignal>,
    ) -> Result<(), SendError> {
        let queue = retry_queue(original.queue(), delay);
        let name = queue.name();
        let send = || {
            self.publisher.declare_own_queue(original.topic(), &queue, stop)?;
            self.renew_if_due(name, delay);
            self.publisher.send_to_own_queue(name, copy.clone(), stop)
        };
        let is_missing = |error: &SendError| error.cause.kind() == ErrorKind::Returned;
        let mut sent = send();
        if sent.as_ref().is_err_and(is_missing) {
            self.report_deleted(name, delay);
            sent = send();
        }
        match sent {
            Ok(()) => self.with_use(name, |used| used.last_sent = Some(Instant::now())),
            Err(error) if is_missing(&error) => {
                let advice = "declare the retry queue beforehand, or give the user the configure permission on it";
                return Err(Error::caused_by(ErrorKind::Returned, advice, error.cause).into());
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn with_use<T>(&self, queue: &str, change: impl FnOnce(&mut Use) -> T) -> T {
        change(lock(&self.uses).entry(queue.to_owned()).or_default())
    }

    fn renew_if_due(&self, queue: &str, delay: Duration) {
        let is_blocked = self.publisher.connection().blocked().is_some();
        let is_due = self.with_use(queue, |used| {
            let is_fresh = used.renewed.is_some_and(|then| then.elapsed() < delay.max(SHORTEST_RENEWAL));
            let is_due = !(is_fresh || is_blocked || used.is_forbidden);
            if is_due {
                used.renewed = Some(Instant::now());
            }
            is_due
        });
        // The publish that follows meets any other fault too, and reports it.
        if is_due && self.renew(queue).is_err_and(|error| error.reply_code() == Some(ReplyCode::ACCESS_REFUSED)) {
            self.with_use(queue, |used| used.is_forbidden = true);
            log_contained!(
                target: PUBSUB, log::Level::Warn,
                "without the read permission, the user can't renew the queue {queue:?}. If an `expires` policy matches \
                 it, the broker will delete it with the messages that wait in it"
            );
        }
    }

    /// Fetches the first message, if there is one, and gives it back to its place.
    fn renew(&self, queue: &str) -> Result<()> {
        let connection = self.publisher.connection();
        let channel = connection.unconfirmed_channel()?;
        let Some(first) = channel.get(queue)? else { return Ok(()) };
        // RabbitMQ 3 moves a nacked message to the back. From 4.3 a close would count as a failed delivery.
        match connection.server().version().is_some_and(|version| version.starts_with("3.")) {
            true => channel.close(),
            false => first.nack().map(drop),
        }
    }

    fn report_deleted(&self, queue: &str, delay: Duration) {
        let Some(last_sent) = self.with_use(queue, |used| used.last_sent.take()) else { return };
        let (level, loss) = match last_sent.elapsed() < delay {
            true => (log::Level::Error, "The messages that waited in it are lost"),
            false => (log::Level::Warn, "If messages still waited in it then, they are lost"),
        };
        log_contained!(
            target: PUBSUB, level,
            "the queue {queue:?} has been deleted, as an `expires` policy does. {loss}. Keep such policies off it"
        );
    }
}
