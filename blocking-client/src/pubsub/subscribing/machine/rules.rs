//! What a subscription knows of its queue and its settings, and what that makes of a failure.

use std::time::Duration;

use super::fate::Fate;
use super::history::History;
use super::prefetch::Sizing;
use crate::pubsub::error::Fault;
use crate::pubsub::format::dead_letter::Reason;
use crate::pubsub::layout::{self, DEFAULT_DELIVERY_LIMIT};
use crate::pubsub::preset::Preset;
use crate::pubsub::preset::backoff::Backoff;
use crate::{Error, ErrorKind, Queue, Result, ServerInfo};

/// The prefetch where it can't be changed later, and a return costs nothing or the limit is somebody else's.
const FIXED_PREFETCH: usize = 100;
/// The default prefetch of a handler with keys and batches has room for this many batches.
const KEYED_BATCHES: usize = 4;
/// However often it has gone back for other reasons, a message gets this many attempts of its own.
const LEAST_FAILURES: u32 = 3;
/// Below this limit, no message waits here that a worker is not ready for.
const LOW_LIMIT: u32 = 5;

/// The delivery limit of the queue. A policy can lower it, and AMQP does not tell.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Declared(u32),
    /// The queue was declared with no type. If the virtual host makes that a quorum queue, RabbitMQ erases a message at
    /// its default limit.
    Unwanted,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Batching {
    pub(crate) size: usize,
    /// From the arrival of a batch's first message.
    pub(crate) wait: Duration,
}

/// Who takes the messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Takers {
    Workers {
        count: usize,
        is_keyed: bool,
        batching: Option<Batching>,
    },
    /// The application pulls them.
    Inbox,
}

impl Takers {
    /// Refuses settings with which a handler would not get what it has asked for.
    pub(crate) fn check(self, preset: &Preset, queue: Option<&Queue>, topic: &str) -> Result<()> {
        let Takers::Workers { count, is_keyed, batching } = self else { return Ok(()) };
        let refuse =
            |why: &str| Err(Error::new(ErrorKind::InvalidInput, format!("the handler of topic {topic:?} {why}")));
        let size = batching.map_or(1, |batching| batching.size);
        if !(1..=u16::MAX.into()).contains(&size) {
            return refuse(&format!("has a batch size of {size}, which must be from 1 to {}", u16::MAX));
        }
        if let Some(prefetch) = preset.prefetch.filter(|prefetch| (1..size).contains(&usize::from(*prefetch))) {
            return refuse(&format!(
                "has a batch size of {size}, which a prefetch of {prefetch} would never fill: leave the prefetch unset"
            ));
        }
        if is_keyed && preset.prefetch == Some(0) {
            return refuse(
                "is ordered by key, so with `prefetch(0)` one slow key could bring the whole queue into memory: leave \
                 the prefetch unset, or give it the most messages that may wait here",
            );
        }
        // A quorum queue takes an exclusive consumer, but lets others in beside it.
        let has_one_consumer = |queue: &Queue| {
            let is_quorum = queue.arguments().get_str("x-queue-type") == Some("quorum");
            has_single_consumer(queue) || is_stream(preset, Some(queue)) || (preset.exclusive && !is_quorum)
        };
        if is_keyed && !queue.is_none_or(has_one_consumer) {
            return refuse(
                "is ordered by key, so its queue must have one consumer at a time, or a restart or a lost link would \
                 break the order: add `.queue(Queue::single_active_consumer)` to the preset",
            );
        }
        if is_keyed && queue.is_some_and(delays_retries) {
            return refuse(
                "is ordered by key, but with `Queue::delayed_retry` later messages would overtake those that a stop or \
                 a lost link gives back: leave it out, and set the pause after a failure with `Preset::backoff`",
            );
        }
        let most_workers = usize::from(keyed_prefetch(queue, size)).div_ceil(size);
        if is_keyed && preset.prefetch.is_none() && count > most_workers {
            return refuse(&format!(
                "is ordered by key, so its prefetch does not follow its workers, and the default is for {most_workers} \
                 and not {count}: set `Preset::prefetch` to {} or more",
                count.saturating_mul(size).min(u16::MAX.into())
            ));
        }
        Ok(())
    }
}

/// The default prefetch with order by key. It must not depend on the workers, which differ from one process to the next.
///
/// A quorum queue sends messages again in the order in which they went back. So a consumer has to take all that the last
/// one held, or what it gives back in turn would come after the rest.
fn keyed_prefetch(queue: Option<&Queue>, batch_size: usize) -> u16 {
    // If each start handles two messages, restarts take no prefetched message to the limit.
    let below_limit = |limit: u64| (2 * limit.min(DEFAULT_DELIVERY_LIMIT.into()) as usize).max(1);
    let messages = queue.and_then(layout::delivery_limit).map_or(FIXED_PREFETCH, below_limit);
    messages.max(messages.min(KEYED_BATCHES).saturating_mul(batch_size)).try_into().unwrap_or(u16::MAX)
}

fn has_single_consumer(queue: &Queue) -> bool {
    queue.arguments().get_bool("x-single-active-consumer") == Some(true)
}

fn delays_retries(queue: &Queue) -> bool {
    queue.arguments().get_str("x-delayed-retry-type").is_some_and(|retried| retried != "disabled")
}

fn is_stream(preset: &Preset, queue: Option<&Queue>) -> bool {
    queue.and_then(|queue| queue.arguments().get_str("x-queue-type")) == Some("stream")
        || preset.consumer_arguments.get("x-stream-offset").is_some()
}

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    takers: Takers,
    sizing: Sizing,
    first_prefetch: u16,
    limit: Limit,
    max_attempts: Option<u32>,
    has_dead_letters: bool,
    requeue: bool,
    backoff: Backoff,
    shutdown_timeout: Duration,
    keeps_order: bool,
    keeps_turn: bool,
    nacks_are_free: bool,
}

impl Rules {
    /// `queue` is the declaration, unless the preset leaves that to others.
    pub(crate) fn new(preset: &Preset, queue: Option<&Queue>, server: &ServerInfo, takers: Takers) -> Rules {
        let (count, is_keyed, batch_size) = match takers {
            Takers::Workers { count, is_keyed, batching } => {
                (count, is_keyed, batching.map_or(1, |batching| batching.size))
            }
            Takers::Inbox => (1, false, 1),
        };
        // Each place in a batch counts as a worker.
        let workers = count.saturating_mul(batch_size);
        let queue_type = queue.and_then(|queue| queue.arguments().get_str("x-queue-type"));
        let gets_default_type = queue_type.is_none()
            && queue.is_some_and(|queue| queue.is_durable() && !queue.is_exclusive() && !queue.is_auto_delete())
            && !server.is_rabbitmq_before((3, 11));
        let has_single_consumer = queue.is_some_and(has_single_consumer);
        let is_alone = has_single_consumer || preset.exclusive;
        // A new prefetch needs a new consumer. That would lose a turn or a place in a stream, or delete the queue.
        let can_restart = !is_alone && !is_stream(preset, queue) && queue.is_some_and(|queue| !queue.is_auto_delete());

        let has_dead_letters = preset.dead_letters_by_policy || queue.is_some_and(layout::has_dead_letter_exchange);
        let limit = match queue.and_then(layout::delivery_limit) {
            Some(limit) => Limit::Declared(limit.try_into().unwrap_or(u32::MAX)),
            None if gets_default_type && !has_dead_letters && !server.is_rabbitmq_before((4, 0)) => Limit::Unwanted,
            None => Limit::Unknown,
        };
        // The read-ahead stays below the limit. If each start handles one message, restarts then take no prefetched
        // message to the limit.
        let fixed_prefetch = match limit {
            _ if is_keyed => keyed_prefetch(queue, batch_size).into(),
            _ if !preset.reads_ahead => workers,
            Limit::Declared(limit) if is_alone && takers != Takers::Inbox => {
                workers.saturating_add(limit.min(DEFAULT_DELIVERY_LIMIT).saturating_sub(1) as usize)
            }
            _ => workers.max(FIXED_PREFETCH),
        };
        let (sizing, first_prefetch) = match (preset.prefetch, can_restart) {
            (Some(prefetch), _) => (Sizing::Fixed, prefetch.into()),
            (None, true) if !preset.reads_ahead => (Sizing::OneForEachTaker, workers),
            (None, true) if matches!(limit, Limit::Declared(..LOW_LIMIT)) => (Sizing::OneForEachTaker, 1),
            (None, true) => (Sizing::Measured, 1),
            (None, false) => (Sizing::Fixed, fixed_prefetch),
        };
        // At this limit a stop renews all that it holds, and the copies come back until the consumer is cancelled.
        let would_renew_for_ever = limit == Limit::Declared(0) && preset.prefetch == Some(0);
        Rules {
            takers,
            sizing,
            first_prefetch: first_prefetch.try_into().unwrap_or(u16::MAX),
            limit,
            max_attempts: preset.max_attempts,
            has_dead_letters,
            requeue: preset.requeue,
            backoff: preset.backoff,
            shutdown_timeout: preset.shutdown_timeout,
            keeps_order: is_keyed || preset.prefetch == Some(1) || (is_alone && workers == 1),
            // Of a queue that others declare, only a wish for order hints that it may have a single active consumer.
            keeps_turn: ((has_single_consumer || (is_keyed && preset.exclusive)) && !would_renew_for_ever)
                || (queue.is_none() && (is_keyed || preset.prefetch == Some(1))),
            nacks_are_free: server.nacks_are_free(),
        }
    }

    pub(crate) fn first_prefetch(&self) -> u16 {
        self.first_prefetch
    }

    /// How many workers can have messages at once, if the prefetch never changes.
    pub(crate) fn most_workers(&self) -> Option<usize> {
        let is_limited = self.sizing == Sizing::Fixed && self.first_prefetch > 0;
        is_limited.then(|| usize::from(self.first_prefetch).div_ceil(self.batch_size()))
    }

    pub(crate) fn takers(&self) -> Takers {
        self.takers
    }

    pub(super) fn is_inbox(&self) -> bool {
        self.takers() == Takers::Inbox
    }

    pub(super) fn is_keyed(&self) -> bool {
        matches!(self.takers, Takers::Workers { is_keyed: true, .. })
    }

    pub(super) fn batching(&self) -> Option<Batching> {
        if let Takers::Workers { batching, .. } = self.takers { batching } else { None }
    }

    /// How many messages one worker takes at once.
    pub(super) fn batch_size(&self) -> usize {
        self.batching().map_or(1, |batching| batching.size)
    }

    pub(super) fn sizing(&self) -> Sizing {
        self.sizing
    }

    pub(super) fn shutdown_timeout(&self) -> Duration {
        self.shutdown_timeout
    }

    /// Whether no message may overtake another. A renewal is then the last resort.
    pub(super) fn keeps_order(&self) -> bool {
        self.keeps_order
    }

    /// Whether a cancel would start another consumer, which must not happen before this one has finished.
    pub(super) fn keeps_turn(&self) -> bool {
        self.keeps_turn
    }

    /// Whether a nack leaves its count as it is. A dead letter that has come back may be past the limit already.
    pub(super) fn can_nack_for_free(&self, history: &History) -> bool {
        self.nacks_are_free && history.returns() <= self.limit()
    }

    /// Whether the queue is known to count. From one that does not, any redelivery is taken for a second attempt.
    pub(super) fn counts_attempts(&self) -> bool {
        matches!(self.limit, Limit::Declared(_))
    }

    /// Whether the queue gives up whatever goes back.
    pub(super) fn allows_no_return(&self) -> bool {
        self.limit() == 0
    }

    fn limit(&self) -> u32 {
        if let Limit::Declared(limit) = self.limit { limit } else { DEFAULT_DELIVERY_LIMIT }
    }

    /// From this many returns that were no failures here, a message is in danger of the limit.
    fn danger_from(&self) -> u32 {
        let limit = self.limit().min(DEFAULT_DELIVERY_LIMIT);
        (limit / 2).max(2).min(limit).max(1)
    }

    pub(super) fn is_in_danger(&self, history: &History) -> bool {
        history.unexplained_returns() >= self.danger_from()
    }

    /// Whether it is better renewed than left to go back.
    pub(super) fn cannot_afford_return(&self, history: &History) -> bool {
        (self.is_in_danger(history) && !self.keeps_order) || self.is_last_delivery(history)
    }

    /// Whether it has gone back, and would be in danger if it did so again.
    pub(super) fn is_close_to_danger(&self, history: &History) -> bool {
        history.unexplained_returns() >= (self.danger_from() - 1).max(1)
    }

    /// Whether it has been requeued more often than chance would explain.
    pub(super) fn keeps_returning(&self, history: &History) -> bool {
        // To run all of a batch's messages alone takes long, so that is left until they are close to danger.
        let often = if self.batching().is_some() { self.danger_from().saturating_sub(2).max(2) } else { 2 };
        history.unexplained_returns() >= self.danger_from().min(often)
    }

    /// Whether the queue gives it up if it goes back once more.
    pub(super) fn is_last_delivery(&self, history: &History) -> bool {
        self.returns_left(history) == 0
    }

    /// How often it can still go back.
    pub(super) fn returns_left(&self, history: &History) -> u32 {
        self.limit().saturating_sub(history.returns())
    }

    /// Whether a crash or two more would erase it.
    pub(super) fn is_about_to_be_erased(&self, history: &History) -> bool {
        self.limit == Limit::Unwanted && history.returns() >= DEFAULT_DELIVERY_LIMIT - 2
    }

    fn most_attempts(&self, is_stream: bool) -> Option<u32> {
        // A keyed message is retried here, so no policy's limit would ever end it.
        let has_limit = is_stream || self.counts_attempts() || (self.is_keyed() && self.has_dead_letters);
        self.max_attempts.or(has_limit.then(|| self.limit().saturating_add(1)))
    }

    /// Whether a failing message is to get more attempts than its queue would allow.
    fn must_outlast_limit(&self) -> bool {
        self.limit == Limit::Unwanted || self.max_attempts.is_some_and(|most| most > self.limit().saturating_add(1))
    }

    /// What becomes of a message whose attempt has failed. `history` includes that failure.
    pub(super) fn after_failure(&self, fault: Fault, attempt: u32, history: &History, is_stream: bool) -> Fate {
        let gives_up = match fault {
            Fault::Permanent => true,
            Fault::Passing | Fault::Stopping => !self.requeue,
            Fault::Exhausted => !self.requeue || self.has_dead_letters,
            // These are no fault of the message's, so it is never dropped for them.
            Fault::Output => !self.requeue && self.has_dead_letters,
            Fault::Unsendable => self.has_dead_letters,
            Fault::Postponed { .. } => false,
        };
        let most = self.most_attempts(is_stream);
        let is_at_limit =
            most.is_some_and(|most| history.carried_failures().saturating_add(history.attempts()) >= most);
        let failures = history.carried_failures().saturating_add(history.failures());
        let is_spent = is_at_limit && most.is_some_and(|most| failures >= most.min(LEAST_FAILURES));
        let pause = self.backoff.after(attempt);
        if is_stream {
            if gives_up || is_spent { Fate::Skipped } else { Fate::RetriedHere(pause) }
        } else if (gives_up || is_spent) && self.has_dead_letters {
            Fate::DeadLettered(if gives_up { Reason::Rejected } else { Reason::DeliveryLimit })
        } else if gives_up || is_spent {
            Fate::Discarded
        } else if is_at_limit || self.is_keyed() {
            Fate::RetriedHere(pause)
        } else if self.must_outlast_limit() && history.returns() >= self.limit() - self.limit() / 4 {
            // The last quarter is left for lost links.
            if self.keeps_order { Fate::RetriedHere(pause) } else { Fate::Renewed(pause) }
        } else if self.limit == Limit::Unknown && self.is_last_delivery(history) {
            Fate::RetriedUnlessLimited(pause)
        } else {
            Fate::Retried(pause)
        }
    }
}
