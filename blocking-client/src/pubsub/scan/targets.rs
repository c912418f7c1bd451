//! The queues that messages are moved to. Each is checked before its first copy, and none is filled past a length limit
//! that would make it drop its oldest message.

use std::collections::HashMap;

use log::Level::Warn;

use super::plan::look_up;
use super::probe::{self, QueueType};
use crate::contain::log_contained;
use crate::log_target::PUBSUB;
use crate::routing::Directory;
use crate::routing::queue_settings::{Settings, WhenFull};
use crate::{Connection, Error, ErrorKind, Result};

pub(crate) struct Targets<'a> {
    connection: &'a Connection,
    directory: Option<&'a dyn Directory>,
    known: HashMap<String, Target>,
}

enum Target {
    Missing,
    /// It refuses what it has no room for, or nothing else is known.
    Safe,
    /// With the room that it has left in this window, once that has been asked.
    DropsOldest {
        limit: u64,
        room: Option<u64>,
    },
}

impl<'a> Targets<'a> {
    /// The directory is that of the connection's broker.
    pub(crate) fn new(connection: &'a Connection, directory: Option<&'a dyn Directory>) -> Targets<'a> {
        Targets { connection, directory, known: HashMap::new() }
    }

    pub(super) fn connection(&self) -> &'a Connection {
        self.connection
    }

    pub(crate) fn exists(&mut self, queue: &str) -> Result<bool> {
        if !self.known.contains_key(queue) {
            self.known.insert(queue.into(), self.find(queue)?);
        }
        Ok(!matches!(self.known[queue], Target::Missing))
    }

    /// Takes the room for one copy. Every copy of earlier windows must have been confirmed.
    pub(crate) fn admit(&mut self, queue: &str) -> Result<()> {
        if !self.exists(queue)? {
            return Err(Error::new(ErrorKind::InvalidInput, format!("there is no queue {queue:?}")));
        }
        let Some(Target::DropsOldest { limit, room }) = self.known.get_mut(queue) else { return Ok(()) };
        let left = match room {
            Some(left) => *left,
            None => limit.saturating_sub(probe::counts(&*self.connection.channel()?, queue)?.message_count().into()),
        };
        *room = Some(left.saturating_sub(1));
        if left > 0 {
            return Ok(());
        }
        let message = format!("{queue:?} is at its length limit of {limit}, and would drop its oldest for each copy");
        Err(Error::new(ErrorKind::Interrupted, message))
    }

    /// Consumers may have made room since the last window.
    pub(crate) fn begin_window(&mut self) {
        for target in self.known.values_mut() {
            if let Target::DropsOldest { room, .. } = target {
                *room = None;
            }
        }
    }

    fn find(&self, queue: &str) -> Result<Target> {
        // A letter's headers can name any queue, and the broker takes the empty name for the last that was declared.
        if queue.is_empty() || queue.len() > usize::from(u8::MAX) || !probe::exists(self.connection, queue)? {
            return Ok(Target::Missing);
        }
        let details = self.directory.and_then(|directory| look_up(directory, queue, self.connection.timeout()));
        let Some(details) = details.filter(|details| QueueType::of(details) != QueueType::Stream) else {
            return Ok(Target::Safe);
        };
        let is_quorum = QueueType::of(&details) == QueueType::Quorum;
        let is_before_4 = self.connection.server().is_rabbitmq_before((4, 0));
        let settings = Settings { details: &details, is_quorum, is_before_4 };
        if settings.when_full() != WhenFull::DropsOldest {
            return Ok(Target::Safe);
        }
        if let Some(bytes) = settings.lowest("max-length-bytes") {
            log_contained!(target: PUBSUB, Warn, "{queue:?} drops its oldest messages once it holds {bytes} bytes");
        }
        Ok(settings.lowest("max-length").map_or(Target::Safe, |limit| Target::DropsOldest { limit, room: None }))
    }
}
