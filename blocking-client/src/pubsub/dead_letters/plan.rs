//! How a scan may treat the letters of a queue. It is decided before any letter is taken, and a letter is given back
//! only where that is known not to erase it.

use std::time::Duration;

use log::Level::Warn;

use super::probe::{self, QueueType};
use crate::contain::{describe, log_contained};
use crate::log_target::PUBSUB;
use crate::pubsub::layout::NO_LIMIT;
use crate::routing::queue_settings::Settings;
use crate::routing::{Directory, QueueDetails};
use crate::{Connection, Error, ErrorKind, Result};

/// A scan can do without the directory, so it does not wait long for one that a firewall hides.
const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(10);

const EXEMPT: &str = "Keep that policy off the queue";
const LIFT: &str = "Give it a policy with a `delivery-limit` of 2147483647. If an argument or an operator policy sets \
                    the limit, that must go too, since the lowest wins";

/// How a letter stays in its queue.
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

pub(super) struct Plan {
    pub(super) keeping: Keeping,
    /// A consumer would delete an auto-delete queue when it ends.
    pub(super) may_consume: bool,
    /// From RabbitMQ 4.3. A fresh copy can then be given back at no cost, but a letter keeps the count that it died with.
    pub(super) nacks_are_free: bool,
    limit: Limit,
    /// How many letters the queue is sure to have room for, if it is known to have a length limit.
    room: Option<u64>,
}

/// A delivery limit that a letter could reach.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    None,
    Of(u64),
    Unknown,
}

impl Plan {
    /// It logs a warning for each policy that would lose letters.
    pub(super) fn find(connection: &Connection, queue: &str, directory: Option<&dyn Directory>) -> Result<Plan> {
        let server = connection.server();
        let details = directory.and_then(|directory| look_up(directory, queue, connection.timeout()));
        let queue_type = match &details {
            Some(details) => {
                details.declaration().arguments().get_str("x-queue-type").map_or(QueueType::Unknown, QueueType::named)
            }
            None => probe::queue_type(connection, queue)?,
        };
        let is_quorum = queue_type == QueueType::Quorum;
        let is_before_4 = server.is_rabbitmq_before((4, 0));
        let settings = details.as_ref().map(|details| Settings { details, is_quorum, is_before_4 });
        for loss in settings.iter().flat_map(Settings::losses) {
            log_contained!(target: PUBSUB, Warn, "{queue:?} can lose dead letters: a policy sets {loss}. {EXEMPT}");
        }
        let (keeping, limit) = match (queue_type, &settings) {
            (QueueType::Stream, _) => {
                return Err(Error::new(ErrorKind::InvalidInput, "it is a stream: read it with a consumer"));
            }
            (QueueType::Classic, _) => (Keeping::InPlace, Limit::None),
            (QueueType::Quorum, Some(settings)) => match settings.delivery_limit() {
                Some(limit) if limit < NO_LIMIT.into() => (Keeping::ByCopy, Limit::Of(limit)),
                _ if settings.delays_returns() => (Keeping::ByCopy, Limit::None),
                Some(_) => (Keeping::BehindReturned, Limit::None),
                None => (Keeping::AtTheBack, Limit::None),
            },
            _ => (Keeping::ByCopy, Limit::Unknown),
        };
        if let Limit::Of(limit) = limit {
            log_contained!(
                target: PUBSUB, Warn,
                "{queue:?} can lose dead letters: it has a `delivery-limit` of {limit}, and erases a letter that is \
                 given back more often. {LIFT}"
            );
        }
        let may_consume = match &details {
            Some(details) => !details.declaration().is_auto_delete(),
            None => is_quorum || probe::outlives_consumers(connection, queue)?,
        };
        let nacks_are_free = server.nacks_are_free();
        Ok(Plan { keeping, may_consume, nacks_are_free, limit, room: settings.and_then(|settings| settings.room()) })
    }

    /// Refuses a look at this many letters that is known to be unsafe even with copies.
    pub(super) fn check_look(&self, letters: u32) -> Result<()> {
        let why = match self.limit {
            Limit::Of(0) => "with a delivery limit of 0, a look that is interrupted erases a letter".into(),
            Limit::Of(limit) if self.nacks_are_free => format!(
                "from RabbitMQ 4.3 a letter keeps the delivery count that it died with, so with a delivery limit of \
                 {limit} a look that is interrupted can erase one"
            ),
            Limit::Of(limit) if self.room.is_some_and(|room| room <= letters.into()) => format!(
                "it has a delivery limit of {limit}, so its letters must be replaced by copies, and its length limit \
                 may leave no room for those"
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("no letter was taken: {why}. {LIFT}")))
    }

    /// The refusal of a look that needs copies, when none can be published.
    pub(super) fn without_copies(&self, cause: Error) -> Error {
        let (why, advice) = match self.limit {
            Limit::Unknown => (
                "the queue may have a delivery limit, which a look could reach".into(),
                "give access to the management API, which shows whether it has one",
            ),
            Limit::Of(limit) => (format!("a look could reach the queue's delivery limit of {limit}"), "lift the limit"),
            Limit::None => ("the queue hides a letter that is given back".into(), "turn its delayed retry off"),
        };
        let message = format!(
            "no letter was taken: {why}, and letters can't be replaced by copies. Use a user who may write to \
             `amq.default`, or {advice}"
        );
        Error::caused_by(cause.kind(), message, cause)
    }
}

fn look_up(directory: &dyn Directory, queue: &str, timeout: Duration) -> Option<QueueDetails> {
    let why = match directory.queue(queue, timeout.min(DIRECTORY_TIMEOUT)) {
        Ok(Some(details)) => return Some(details),
        Ok(None) => "they are not reported, as for the first seconds of a queue on RabbitMQ 3".into(),
        Err(error) => describe(&error),
    };
    log_contained!(target: PUBSUB, Warn, "going on without knowing the policies of {queue:?}: {why}");
    None
}
