//! Moving a message that fails to another topic, with Watermill's metadata on why.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::chain::{BuiltIn, Handled, Middleware, Next};
use crate::contain::{describe, log_contained};
use crate::log_target::PUBSUB;
use crate::pubsub::error::{Fault, HandlerError};
use crate::pubsub::format::copy::for_republishing;
use crate::pubsub::format::merge::merge;
use crate::pubsub::publishing::Publisher;
use crate::pubsub::publishing::send_error::SendError;
use crate::pubsub::stop_signal::StopSignal;
use crate::pubsub::subscribing::Received;
use crate::{ErrorKind, Text};

/// All the headers must fit one frame, and an error may quote a whole payload.
const REASON_CHARS: usize = 1000;
/// For a message whose own headers leave no room for that.
const SHORT_REASON_CHARS: usize = 100;

type Filter = dyn Fn(&Received, &HandlerError) -> bool + Send + Sync;

/// Publishes a message that fails to another topic, and acks it once that is confirmed. The copy has the same body,
/// properties and typed headers, except for what outer middleware has changed in the envelope, and this metadata:
///
/// | Metadata | Value |
/// |---|---|
/// | `reason_poisoned` | The error and its causes, up to 1,000 characters |
/// | `topic_poisoned` | The topic that the message came from |
/// | `handler_poisoned` | The handler's name |
/// | `subscriber_poisoned` | The queue that it came from |
///
/// If that does not fit a frame, the reason is cut to 100 characters. If it still does not, the message goes as it came,
/// without this metadata. A message whose copy can never be sent is dead-lettered at once, or kept in a queue that has
/// no dead-letter exchange.
///
/// Declare the topic first. While no queue takes the copy, the message fails as it would without this middleware. A
/// message whose outputs the broker did not take is not at fault, and is not moved. Nor is one that came by the poison
/// topic. [`Preset::topic`](crate::pubsub::Preset::topic) has one queue for all topics, so there declare the poison
/// topic through a preset that names another.
///
/// ```
/// use harebell::pubsub::middleware::PoisonQueue;
/// use harebell::pubsub::{Preset, Router};
/// # let broker = harebell_testkit::Broker::new();
///
/// let router = Router::open_with(broker.config(), Preset::work_queue())?;
/// router.publisher().declare("poison")?;
/// let poison = PoisonQueue::new(router.publisher(), "poison").filter(|message, _| message.attempt() >= 3);
/// let router = router.middleware(poison);
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct PoisonQueue {
    publisher: Publisher,
    topic: String,
    filter: Arc<Filter>,
    /// A queue took the last copy.
    has_queue: Arc<AtomicBool>,
}

impl PoisonQueue {
    /// Moves a message to `topic` at its first failure.
    pub fn new(publisher: &Publisher, topic: impl Into<String>) -> PoisonQueue {
        PoisonQueue {
            publisher: publisher.clone(),
            topic: topic.into(),
            filter: Arc::new(|_, _| true),
            has_queue: Arc::default(),
        }
    }

    /// Moves only the messages for which `is_poison` holds. Other failures are passed on.
    pub fn filter(self, is_poison: impl Fn(&Received, &HandlerError) -> bool + Send + Sync + 'static) -> PoisonQueue {
        PoisonQueue { filter: Arc::new(is_poison), ..self }
    }

    fn takes(&self, message: &Received, error: &HandlerError) -> bool {
        !matches!(error.fault, Fault::Output | Fault::Stopping | Fault::Postponed { .. })
            && !self.is_copy(message)
            && (self.filter)(message, error)
    }

    /// Whether it came by the poison topic, as through a pattern that matches that too. It would go round for ever.
    fn is_copy(&self, message: &Received) -> bool {
        let Ok(names) = self.publisher.names(&self.topic) else { return false };
        (message.exchange() == names.exchange() && message.routing_key() == names.routing_key())
            || (message.topic() == names.topic() && message.queue() == names.queue())
    }

    /// Sends the fullest copy that can be sent.
    fn send(&self, message: &Received, reason: &str, stop: Option<&StopSignal>) -> Result<(), SendError> {
        let publisher = &self.publisher;
        let names = self.publisher.names(&self.topic)?;
        let login = publisher.connection().login();
        let copy = message.content().and_then(|content| for_republishing(content, None, login.as_deref()).ok());
        let with_reason = |reason: String| {
            let envelope = message
                .to_envelope()
                .with_metadata("reason_poisoned", reason)
                .with_metadata("topic_poisoned", message.topic())
                .with_metadata("handler_poisoned", message.handler())
                .with_metadata("subscriber_poisoned", message.queue());
            let marshalled =
                publisher.marshal(&envelope, &names).map_err(|cause| SendError { cause, is_final: true })?;
            let merged = match &copy {
                Some(copy) => merge(copy, &envelope, marshalled),
                None => marshalled,
            };
            publisher.send_copy(&names, merged, stop)
        };
        let does_not_fit = |error: &SendError| error.cause.kind() == ErrorKind::InvalidInput;
        let mut sent = with_reason(reason.into());
        if sent.as_ref().is_err_and(does_not_fit) {
            sent = with_reason(reason.chars().take(SHORT_REASON_CHARS).collect());
        }
        match (sent, copy) {
            // Not if the payload has been replaced, which may have been done to hide something.
            (Err(error), Some(copy)) if does_not_fit(&error) && copy.body() == message.payload() => {
                publisher.send_copy(&names, copy, stop)?;
                let id = message.id();
                let topic = &self.topic;
                let cause = Text::from(describe(&error.cause));
                log_contained!(
                    target: PUBSUB, log::Level::Warn,
                    "message {id:?} went to topic {topic:?} as it came, without the metadata on why: {cause}"
                );
                Ok(())
            }
            (sent, _) => sent,
        }
    }

    fn report_if_deleted(&self, error: &SendError) {
        if error.cause.kind() == ErrorKind::Returned && self.has_queue.swap(false, Ordering::Relaxed) {
            log_contained!(
                target: PUBSUB, log::Level::Error,
                "the poison topic {:?} no longer has a queue. If that was deleted, as an `expires` policy does, the \
                 messages in it are lost. Declare it again, and keep such policies off it",
                self.topic
            );
        }
    }
}

impl BuiltIn for PoisonQueue {
    fn moves_failures(&self) -> bool {
        true
    }
}

impl Middleware for PoisonQueue {
    fn works_on_batches(&self) -> bool {
        true
    }

    fn handle(&self, message: &Received, next: Next<'_>) -> Result<Handled, HandlerError> {
        let error = match next.run(message) {
            Err(error) if self.takes(message, &error) => error,
            result => return result,
        };
        let reason: String = error.with_causes().chars().take(REASON_CHARS).collect();
        if let Err(why) = self.send(message, &reason, next.stop) {
            self.report_if_deleted(&why);
            return Err(error.not_moved("to the poison queue", &why.cause, why.is_final));
        }
        self.has_queue.store(true, Ordering::Relaxed);
        let id = message.id();
        let queue = message.queue();
        let topic = &self.topic;
        let reason = Text::from(reason);
        log_contained!(
            target: PUBSUB, log::Level::Error,
            "message {id:?} of queue {queue:?} failed, and moved to topic {topic:?}: {reason}"
        );
        Ok(Handled::Moved)
    }
}

impl fmt::Debug for PoisonQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoisonQueue").field("topic", &self.topic).finish_non_exhaustive()
    }
}
