//! The start and the end of an attempt, on the thread that makes it: unmarshalling, printing and logging an error, and
//! reporting the fate. All of that is the application's code.

use std::sync::Arc;
use std::time::Duration;

use log::Level;

use super::machine::{Attempt, DeliveryId, Fate, Task, Verdict};
use super::received::Received;
use super::subscription::{Next, TopicSubscription};
use super::work::Success;
use crate::Text;
use crate::contain::{contain, describe, log_contained};
use crate::deadline::Deadline;
use crate::log_target::PUBSUB;
use crate::pubsub::error::{Fault, HandlerError};
use crate::pubsub::fate::{self, FateReport};
use crate::pubsub::format::dead_letter::Reason;

pub(super) enum Taken {
    Message(DeliveryId, Received),
    TimedOut,
    /// The subscription is stopping, or has one worker too many.
    Leave,
}

/// For an inbox: waits for the next message that can be unmarshalled.
pub(super) fn take(subscription: &Arc<TopicSubscription>, deadline: Deadline) -> Taken {
    let deadline = deadline.fixed();
    loop {
        let attempt = match subscription.next(deadline) {
            Next::Task(Task::Attempt(attempt)) => attempt,
            Next::Task(_) => unreachable!("an inbox has neither keys nor batches"),
            Next::TimedOut => return Taken::TimedOut,
            Next::Leave => return Taken::Leave,
        };
        if let Some(message) = read(subscription, &attempt) {
            return Taken::Message(attempt.id, message);
        }
    }
}

/// Unmarshals a message. If that fails, the message has failed for good.
pub(super) fn read(subscription: &Arc<TopicSubscription>, attempt: &Attempt) -> Option<Received> {
    let unreadable = match Received::read(attempt, subscription.origin(), subscription.preset()) {
        Ok(message) => return Some(message),
        Err(error) => error,
    };
    let error = describe(&unreadable);
    contain(|| drop(unreadable));
    let verdict =
        Verdict::Failed { fault: Fault::Permanent, attempt: attempt.earlier.saturating_add(1), error: error.clone() };
    if let Some((_, fate)) =
        describe_fate(end(subscription, attempt.id, None, verdict, Success::Handled).report(subscription, None))
    {
        let queue = &subscription.origin().queue;
        let error = Text::from(error);
        log_contained!(target: PUBSUB, Level::Error, "a message of queue {queue:?} {fate}: {error}");
    }
    None
}

/// Ends an attempt as whoever pulled the message says, and logs nothing.
pub(super) fn settle(
    subscription: &Arc<TopicSubscription>,
    id: DeliveryId,
    message: &Received,
    verdict: Verdict,
) -> Fate {
    end(subscription, id, Some(message), verdict, Success::Handled).report(subscription, Some(message))
}

/// Ends an attempt that has failed, and logs what becomes of its message.
pub(super) fn fail(
    subscription: &Arc<TopicSubscription>,
    id: DeliveryId,
    message: &Received,
    error: HandlerError,
) -> Fate {
    end_with(subscription, id, message, Err(error)).report(subscription, Some(message))
}

/// Ends an attempt with the result of a handler.
pub(super) fn end_with(
    subscription: &Arc<TopicSubscription>,
    id: DeliveryId,
    message: &Received,
    result: Result<Success, HandlerError>,
) -> Ended {
    let error = match result {
        Ok(success) => return end(subscription, id, Some(message), Verdict::Done, success),
        Err(error) => error,
    };
    let fault = error.fault;
    let attempt = message.attempt();
    let text = error.with_causes();
    let counted = if fault == Fault::Passing || fault == Fault::Output { attempt } else { attempt.max(error.attempt) };
    contain(|| drop(error));
    let verdict = Verdict::Failed { fault, attempt: counted, error: text };
    let is_logged = !matches!(fault, Fault::Stopping | Fault::Postponed { .. });
    Ended { is_logged, ..end(subscription, id, Some(message), verdict, Success::Handled) }
}

/// Every attempt ends here.
fn end(
    subscription: &Arc<TopicSubscription>,
    id: DeliveryId,
    message: Option<&Received>,
    verdict: Verdict,
    success: Success,
) -> Ended {
    let (attempt, error) = match &verdict {
        Verdict::Failed { attempt, error, .. } => (*attempt, Some(error.clone())),
        _ => (message.map_or(1, Received::attempt), None),
    };
    let (fate, duration) = subscription.finish(id, verdict);
    Ended { fate, success, attempt, duration, error, is_logged: false }
}

/// An attempt whose fate is decided. Reporting that is a step of its own, since a hook may block or close.
#[must_use]
pub(super) struct Ended {
    fate: Fate,
    success: Success,
    attempt: u32,
    duration: Duration,
    error: Option<String>,
    is_logged: bool,
}

impl Ended {
    pub(super) fn report(self, subscription: &TopicSubscription, message: Option<&Received>) -> Fate {
        let fate = public_fate(self.fate, self.success);
        #[cfg(feature = "metrics")]
        subscription.meter().record_attempt(fate, self.duration);
        for hook in &subscription.preset().on_fate {
            let report = FateReport {
                fate,
                topic: &subscription.origin().topic,
                handler: &subscription.origin().handler,
                envelope: message.map(AsRef::as_ref),
                attempt: self.attempt,
                duration: self.duration,
                error: self.error.as_deref(),
            };
            subscription.watch(|| contain(|| hook(&report)));
        }
        if self.is_logged
            && let (Some(message), Some(error), Some((level, fate))) = (message, self.error, describe_fate(self.fate))
        {
            let attempt = message.attempt();
            let id = message.id();
            let queue = message.queue();
            let text = Text::from(error);
            log_contained!(target: PUBSUB, level, "attempt {attempt} at message {id:?} of queue {queue:?} failed, and it {fate}: {text}");
        }
        self.fate
    }
}

fn public_fate(fate: Fate, success: Success) -> fate::Fate {
    match fate {
        Fate::Handled if success == Success::Moved => fate::Fate::Moved,
        Fate::Handled => fate::Fate::Handled,
        Fate::Retried(_) | Fate::RetriedUnlessLimited(_) | Fate::RetriedHere(_) | Fate::Renewed(_) => {
            fate::Fate::Retried
        }
        Fate::DeadLettered(_) => fate::Fate::DeadLettered,
        Fate::Discarded | Fate::Skipped => fate::Fate::Dropped,
        Fate::GivenBack | Fate::Postponed => fate::Fate::GivenBack,
        Fate::Stale => fate::Fate::Stale,
    }
}

/// How a log line tells the fate of a message that has failed.
fn describe_fate(fate: Fate) -> Option<(Level, String)> {
    Some(match fate {
        Fate::Handled | Fate::GivenBack | Fate::Postponed => return None,
        Fate::Retried(pause) | Fate::Renewed(pause) => (Level::Warn, format!("goes back in {pause:?}")),
        Fate::RetriedUnlessLimited(pause) => {
            (Level::Warn, format!("goes back in {pause:?}, unless its queue has a delivery limit that this reaches"))
        }
        Fate::RetriedHere(pause) => (Level::Warn, format!("is tried again in {pause:?}")),
        Fate::DeadLettered(Reason::Rejected) => (Level::Error, "is dead-lettered".into()),
        Fate::DeadLettered(Reason::DeliveryLimit) => (Level::Error, "has reached the delivery limit".into()),
        Fate::Discarded => (Level::Error, "is dropped, unless a policy gives its queue a dead-letter exchange".into()),
        Fate::Skipped => (Level::Error, "is skipped, and stays in its stream".into()),
        Fate::Stale => (Level::Warn, "had gone back to its queue already".into()),
    })
}
