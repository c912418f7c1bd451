//! How a pass may treat the messages of a queue. It is decided before any is taken, and a message is given back only
//! where that is known not to erase it.

use std::time::Duration;

use log::Level::Warn;

use super::probe::{self, QueueType};
use super::source::Source;
use crate::contain::{describe, log_contained};
use crate::log_target::PUBSUB;
use crate::pubsub::layout::NO_LIMIT;
use crate::routing::queue_settings::Settings;
use crate::routing::{Directory, QueueDetails};
use crate::{Delivery, Error, ErrorKind, Result};

/// A pass can do without the directory, so it does not wait long for one that a firewall hides.
const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(10);

const EXEMPT: &str = "Keep that policy off the queue";
const LIFT: &str = "Give it a policy with a `delivery-limit` of 2147483647. If an argument or an operator policy sets \
                    the limit, that must go too, since the lowest wins";

/// What a pass is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    /// Showing dead letters.
    List,
    /// Replaying or removing dead letters. If it is selective, it passes some over, as a listing does.
    TakeLetters { is_selective: bool },
    /// Showing the messages of any queue.
    Peek { may_copy: bool, beside_consumers: bool },
    /// Moving the messages of any queue.
    Move,
}

impl Purpose {
    /// What to call a message.
    pub(super) fn noun(self) -> &'static str {
        if self.is_for_dead_letters() { "letter" } else { "message" }
    }

    pub(super) fn is_for_dead_letters(self) -> bool {
        matches!(self, Purpose::List | Purpose::TakeLetters { .. })
    }
}

/// How a message stays in its queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Keeping {
    /// It is given back, and takes its old place.
    InPlace,
    /// It is given back, and goes behind those that were given back before.
    BehindReturned,
    /// It is given back, and may go behind all others.
    AtTheBack,
    /// It is replaced by a copy, which has no delivery count.
    ByCopy,
}

pub(super) enum Found {
    Queue(Plan),
    Stream,
}

pub(super) struct Plan {
    pub(super) purpose: Purpose,
    pub(super) keeping: Keeping,
    /// A consumer would delete an auto-delete queue when it ends.
    pub(super) may_consume: bool,
    /// From RabbitMQ 4.3. A fresh copy can then be given back at no cost, but a letter keeps the count that it died with.
    pub(super) nacks_are_free: bool,
    /// Of the queue's messages in bytes, or 0 if that is not known.
    pub(super) mean_size: u64,
    limit: Limit,
    /// How many messages the queue is sure to have room for, if it is known to have a length limit.
    room: Option<u64>,
}

/// A delivery limit that a message could reach.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    None,
    Of(u64),
    Unknown,
}

impl Plan {
    /// For dead letters, it logs a warning for each policy that would lose them.
    pub(super) fn find(source: &Source, purpose: Purpose) -> Result<Found> {
        let (connection, queue) = (source.connection(), source.queue());
        let server = connection.server();
        let details = source.directory().and_then(|directory| look_up(directory, queue, connection.timeout()));
        let queue_type = match &details {
            Some(details) => QueueType::of(details),
            None => probe::queue_type(connection, queue)?,
        };
        let is_quorum = queue_type == QueueType::Quorum;
        let is_before_4 = server.is_rabbitmq_before((4, 0));
        let settings = details.as_ref().map(|details| Settings { details, is_quorum, is_before_4 });
        let (keeping, limit) = match (queue_type, &settings) {
            (QueueType::Stream, _) => return Ok(Found::Stream),
            (QueueType::Classic, _) => (Keeping::InPlace, Limit::None),
            (QueueType::Quorum, Some(settings)) => match settings.delivery_limit() {
                Some(limit) if limit < NO_LIMIT.into() => (Keeping::ByCopy, Limit::Of(limit)),
                _ if settings.delays_returns() => (Keeping::ByCopy, Limit::None),
                Some(_) => (Keeping::BehindReturned, Limit::None),
                None => (Keeping::AtTheBack, Limit::None),
            },
            _ => (Keeping::ByCopy, Limit::Unknown),
        };
        if let Some(settings) = settings.as_ref().filter(|_| purpose.is_for_dead_letters()) {
            warn_of_losses(queue, settings, limit);
        }
        let may_consume = match &details {
            Some(details) => !details.declaration().is_auto_delete(),
            None => is_quorum || probe::outlives_consumers(connection, queue)?,
        };
        let nacks_are_free = server.nacks_are_free();
        let room = settings.and_then(|settings| settings.room());
        let mean_size = details.and_then(|details| details.contents()).unwrap_or_default().mean_size();
        Ok(Found::Queue(Plan { purpose, keeping, may_consume, nacks_are_free, mean_size, limit, room }))
    }

    /// Whether messages are to be left in the queue by copies as a matter of course, and not only after a failure.
    pub(super) fn needs_copies(&self) -> bool {
        self.keeping == Keeping::ByCopy
            && !matches!(self.purpose, Purpose::Move | Purpose::TakeLetters { is_selective: false })
    }

    /// Whether the message could be erased if it went back, as it does when the process is killed.
    pub(super) fn may_be_at_limit(&self, message: &Delivery) -> bool {
        match self.limit {
            Limit::None => false,
            Limit::Of(0) => true,
            Limit::Of(_) | Limit::Unknown => message.redelivered(),
        }
    }

    /// A quorum queue without a leader counts no messages too, and a job on it would seem to be complete.
    pub(super) fn check_is_empty(&self, source: &Source) -> Result<()> {
        if self.keeping == Keeping::InPlace {
            return Ok(());
        }
        let timeout = source.connection().timeout().min(DIRECTORY_TIMEOUT);
        let reports = source.directory().and_then(|directory| directory.queue_reports(timeout).ok());
        if reports.iter().flatten().any(|report| report.is_down() && report.name() == source.queue()) {
            let message = "it is down, as when most of its nodes are, so its messages can't be counted";
            return Err(Error::new(ErrorKind::Interrupted, message));
        }
        Ok(())
    }

    /// Refuses a pass over this many messages that is not safe.
    pub(super) fn check(&self, messages: u32) -> Result<()> {
        let noun = self.purpose.noun();
        let why = match (self.purpose, self.limit) {
            (Purpose::Peek { may_copy: false, .. }, _) if self.keeping == Keeping::ByCopy => {
                let (why, advice) = self.why_copies_are_needed();
                format!("{why}. Either {advice}, or have each message replaced by a copy")
            }
            (Purpose::TakeLetters { is_selective: false }, _) => return Ok(()),
            (_, Limit::Of(0)) => {
                format!("with a delivery limit of 0, a {noun} that is in hand at an interruption is erased. {LIFT}")
            }
            (Purpose::List | Purpose::TakeLetters { .. }, Limit::Of(limit)) if self.nacks_are_free => format!(
                "from RabbitMQ 4.3 a letter keeps the delivery count that it died with, so with a delivery limit of \
                 {limit} a look that is interrupted can erase one. {LIFT}"
            ),
            (_, Limit::Of(limit)) if self.needs_copies() && self.room.is_some_and(|room| room <= messages.into()) => {
                format!(
                    "it has a delivery limit of {limit}, so its {noun}s must be replaced by copies, and its length \
                     limit may leave no room for those. {LIFT}"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("no {noun} was taken: {why}")))
    }

    /// The refusal of a look that needs copies, when none can be published.
    pub(super) fn without_copies(&self, cause: Error) -> Error {
        let (noun, (why, advice)) = (self.purpose.noun(), self.why_copies_are_needed());
        let message = format!(
            "no {noun} was taken: {why}, and {noun}s can't be replaced by copies. Use a user who may write to \
             `amq.default`, or {advice}"
        );
        Error::caused_by(cause.kind(), message, cause)
    }

    /// The reason, and what would remove it.
    fn why_copies_are_needed(&self) -> (String, &'static str) {
        match self.limit {
            Limit::Unknown => (
                "the queue may have a delivery limit, past which a look would erase or dead-letter a message".into(),
                "give access to the management API, which shows whether it has one",
            ),
            Limit::Of(limit) => (
                format!(
                    "a look counts toward the queue's delivery limit of {limit}, past which a message is erased or \
                     dead-lettered"
                ),
                "lift the limit",
            ),
            Limit::None => ("the queue hides a message that is given back".into(), "turn its delayed retry off"),
        }
    }
}

pub(super) fn is_a_stream() -> Error {
    Error::new(ErrorKind::InvalidInput, "it is a stream, from which no message can be taken: read it with a consumer")
}

fn warn_of_losses(queue: &str, settings: &Settings<'_>, limit: Limit) {
    for loss in settings.losses() {
        log_contained!(target: PUBSUB, Warn, "{queue:?} can lose dead letters: a policy sets {loss}. {EXEMPT}");
    }
    if let Limit::Of(limit) = limit {
        log_contained!(
            target: PUBSUB, Warn,
            "{queue:?} can lose dead letters: it has a `delivery-limit` of {limit}, and erases a letter that is given \
             back more often. {LIFT}"
        );
    }
}

pub(super) fn look_up(directory: &dyn Directory, queue: &str, timeout: Duration) -> Option<QueueDetails> {
    let why = match directory.queue(queue, timeout.min(DIRECTORY_TIMEOUT)) {
        Ok(Some(details)) => return Some(details),
        Ok(None) => "they are not reported, as for the first seconds of a queue on RabbitMQ 3".into(),
        Err(error) => describe(&error),
    };
    log_contained!(target: PUBSUB, Warn, "going on without knowing the policies of {queue:?}: {why}");
    None
}
