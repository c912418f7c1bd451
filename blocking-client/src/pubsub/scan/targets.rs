//! The queues that messages are moved to. Each is checked before its first copy, and none is filled past a length limit
//! that would make it drop its oldest message.
//!
//! A queue confirms a copy even if it drops that or another. So one that may do so is also counted after each window.

use std::collections::HashMap;

use log::Level::Warn;

use super::plan::look_up;
use super::probe::{self, QueueType};
use super::room::Room;
use crate::contain::log_contained;
use crate::log_target::PUBSUB;
use crate::routing::Directory;
use crate::routing::queue_settings::Settings;
use crate::{Connection, DeclaredQueue, Error, ErrorKind, Message, Result, UnconfirmedChannel};

pub(crate) struct Targets<'a> {
    counter: Counter<'a>,
    directory: Option<&'a dyn Directory>,
    /// `None` for a queue that does not exist.
    known: HashMap<String, Option<Target>>,
}

#[derive(Default)]
struct Target {
    room: Option<Room>,
    /// Why messages could vanish from it, if they could.
    risk: Option<&'static str>,
    /// How many it held when it was last counted for that risk, unless it had a consumer.
    held: Option<u32>,
}

impl<'a> Targets<'a> {
    /// The directory is that of the connection's broker.
    pub(crate) fn new(connection: &'a Connection, directory: Option<&'a dyn Directory>) -> Targets<'a> {
        Targets { counter: Counter { connection, channel: None }, directory, known: HashMap::new() }
    }

    pub(super) fn connection(&self) -> &'a Connection {
        self.counter.connection
    }

    pub(crate) fn exists(&mut self, queue: &str) -> Result<bool> {
        if !self.known.contains_key(queue) {
            let target = self.find(queue)?;
            self.known.insert(queue.into(), target);
        }
        Ok(self.known[queue].is_some())
    }

    /// Takes the room for one copy. Every copy of earlier windows must have been confirmed.
    pub(crate) fn admit(&mut self, queue: &str, copy: &Message<'_>) -> Result<()> {
        if !self.exists(queue)? {
            return Err(Error::new(ErrorKind::InvalidInput, format!("there is no queue {queue:?}")));
        }
        let Some(Some(Target { room: Some(room), .. })) = self.known.get_mut(queue) else { return Ok(()) };
        if let Some(limit) = room.never_fits(copy) {
            let message = format!("it is larger than the {limit} bytes that {queue:?} may hold");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        if room.needs_count() {
            room.set_count(self.counter.count(queue)?.message_count(), copy);
        }
        room.take(copy).map_err(|limit| {
            let message =
                format!("{queue:?} is at its length limit of {limit}, and would drop its oldest for each copy");
            Error::new(ErrorKind::Interrupted, message)
        })
    }

    /// Consumers may have made room since the last window.
    pub(crate) fn begin_window(&mut self) {
        self.known.values_mut().flatten().filter_map(|target| target.room.as_mut()).for_each(Room::forget_count);
    }

    /// Fails if the queue has no consumer, and has not grown by the copies that it has confirmed since the last call.
    pub(super) fn check_kept(&mut self, queue: &str, confirmed: u32) -> Result<()> {
        let Some(Some(Target { risk: Some(risk), held, .. })) = self.known.get_mut(queue) else { return Ok(()) };
        let before = std::mem::replace(held, self.counter.count_unread(queue));
        let Some((before, now)) = before.zip(*held) else { return Ok(()) };
        let expected = before.saturating_add(confirmed);
        if now >= expected {
            return Ok(());
        }
        // A stream's count is some seconds old.
        if probe::queue_type(self.counter.connection, queue)? == QueueType::Stream {
            self.known.insert(queue.into(), Some(Target::default()));
            return Ok(());
        }
        let message = format!(
            "{queue:?} has no consumer, but holds {now} messages and not {expected}. Unless a program fetches them one \
             by one, it drops messages {risk}. The last {confirmed} that were sent stay too, and may be in both queues"
        );
        Err(Error::new(ErrorKind::Interrupted, message))
    }

    fn find(&mut self, queue: &str) -> Result<Option<Target>> {
        let connection = self.connection();
        // A letter's headers can name any queue, and the broker takes the empty name for the last that was declared.
        if queue.is_empty() || queue.len() > usize::from(u8::MAX) || !probe::exists(connection, queue)? {
            return Ok(None);
        }
        let details = self.directory.and_then(|directory| look_up(directory, queue, connection.timeout()));
        let mut target = match details.as_ref().map(|details| (details, QueueType::of(details))) {
            Some((_, QueueType::Stream)) => Target::default(),
            Some((details, queue_type)) => {
                let is_before_4 = connection.server().is_rabbitmq_before((4, 0));
                let settings = Settings { details, is_quorum: queue_type == QueueType::Quorum, is_before_4 };
                Target::of(queue, &settings, Room::of(&settings, &connection.server()))
            }
            None => {
                let risk = "for a length limit or a time to live, which only the management API would show";
                Target { risk: Some(risk), ..Target::default() }
            }
        };
        target.held = target.risk.and_then(|_| self.counter.count_unread(queue));
        Ok(Some(target))
    }
}

impl Target {
    fn of(queue: &str, settings: &Settings<'_>, room: Option<Room>) -> Target {
        let time_to_live = settings.lowest("message-ttl").filter(|_| settings.dead_letter_exchange().is_none());
        let risk = match time_to_live {
            Some(millis) => {
                log_contained!(target: PUBSUB, Warn, "{queue:?} erases each message that has waited for {millis} ms");
                Some("for its time to live")
            }
            // How many bytes it holds is known only roughly.
            None => settings.lowest("max-length-bytes").and(room.as_ref()).map(|_| "for its `max-length-bytes`"),
        };
        Target { room, risk, held: None }
    }
}

struct Counter<'a> {
    connection: &'a Connection,
    channel: Option<UnconfirmedChannel>,
}

impl Counter<'_> {
    fn count(&mut self, queue: &str) -> Result<DeclaredQueue> {
        // A refusal closes the channel.
        let channel = self.channel.take().map_or_else(|| self.connection.unconfirmed_channel(), Ok)?;
        channel.inspect_busy_queue(queue).inspect(|_| self.channel = Some(channel))
    }

    /// How many messages a queue holds, if that can be told and it has no consumer.
    fn count_unread(&mut self, queue: &str) -> Option<u32> {
        let counts = self.count(queue).ok()?;
        (counts.consumer_count() == 0).then(|| counts.message_count())
    }
}
