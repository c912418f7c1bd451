//! Retrying through the broker.

use std::sync::Arc;
use std::time::Duration;

use super::chain::{BuiltIn, Handled, Middleware, Next, Placement};
use super::retry_queues::RetryQueues;
use crate::Text;
use crate::contain::log_contained;
use crate::log_target::PUBSUB;
use crate::pubsub::error::{Fault, HandlerError};
use crate::pubsub::format::copy::for_republishing;
use crate::pubsub::format::headers::{ATTEMPTS, DELAYS, count};
use crate::pubsub::publishing::Publisher;
use crate::pubsub::subscribing::Received;

/// Moves a message that fails to the queue `<queue>.retry.<milliseconds>ms`, which sends it back to its own queue, and
/// no other, when the delay is over. That frees the worker and the prefetch, survives a restart, and needs no plugin.
///
/// After the last delay the failure is passed on. If no other middleware takes it, the message is dead-lettered, or
/// fails as usual if its preset declares no dead-letter exchange: it is requeued, or dropped under `requeue(false)`. A
/// failure to publish its outputs stays that, so the message is never dropped for it. A
/// [permanent](HandlerError::permanent) failure is not retried.
///
/// A message whose copy can never be sent, as when its headers fill a frame, is passed on at once, and is never dropped.
///
/// An `expires` policy on a retry queue must allow twice the delay, and at least a second more than the delay.
/// Otherwise the broker deletes the queue with the messages in it.
///
/// Watermill can't read a message that has come back so, since the broker adds the nested header `x-death`.
///
/// ```
/// use std::time::Duration;
/// use harebell::pubsub::middleware::DelayedRetry;
/// use harebell::pubsub::{Preset, Router};
/// # let broker = harebell_testkit::Broker::new();
///
/// let router = Router::open_with(broker.config(), Preset::work_queue())?;
/// let later = DelayedRetry::new(router.publisher(), [10, 60, 600].map(Duration::from_secs));
/// let router = router.middleware(later);
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DelayedRetry {
    queues: Arc<RetryQueues>,
    delays: Vec<Duration>,
}

impl DelayedRetry {
    /// One retry after each of the delays, which are rounded up to milliseconds. The publisher must reach the virtual
    /// host of the handler's queue; its preset's names and format play no part.
    pub fn new(publisher: &Publisher, delays: impl IntoIterator<Item = Duration>) -> DelayedRetry {
        DelayedRetry { queues: Arc::new(RetryQueues::new(publisher)), delays: delays.into_iter().collect() }
    }
}

impl BuiltIn for DelayedRetry {
    fn check(&self, placement: Placement) -> Result<(), &'static str> {
        match placement.is_ordered_by_key {
            true => Err("would let later messages of a key overtake one that has failed: use `Preset::backoff`"),
            false => Ok(()),
        }
    }

    fn moves_failures(&self) -> bool {
        true
    }
}

impl Middleware for DelayedRetry {
    fn works_on_batches(&self) -> bool {
        true
    }

    fn handle(&self, message: &Received, next: Next<'_>) -> Result<Handled, HandlerError> {
        let (error, content) = match (next.run(message), message.content()) {
            (Err(error), Some(content)) if matches!(error.fault, Fault::Passing | Fault::Output) => (error, content),
            (result, _) => return result,
        };
        let before = count(content.headers()?, DELAYS);
        let Some(&delay) = self.delays.get(before as usize) else {
            return Err(if error.fault == Fault::Output { error } else { error.with_fault(Fault::Exhausted) });
        };
        let not_moved = |cause, is_final| error.not_moved("for a delayed retry", &cause, is_final);
        let login = self.queues.publisher.connection().login();
        let copy = for_republishing(content, Some(message.address().clone()), login.as_deref());
        let copy = copy.map_err(|cause| not_moved(cause, true))?;
        let copy = copy.header(ATTEMPTS, error.attempt.to_string()).header(DELAYS, (before + 1).to_string());
        self.queues.send(message, copy, delay, next.stop).map_err(|why| not_moved(why.cause, why.is_final))?;
        let id = message.id();
        let queue = message.queue();
        let error = Text::from(error.with_causes());
        log_contained!(
            target: PUBSUB, log::Level::Warn,
            "message {id:?} of queue {queue:?} failed, and comes again in {delay:?}: {error}"
        );
        Ok(Handled::Moved)
    }
}
