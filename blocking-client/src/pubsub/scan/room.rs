//! How much more a queue takes before a length limit makes it drop its oldest message.

use std::collections::VecDeque;

use crate::routing::Contents;
use crate::routing::queue_settings::{Settings, WhenFull};
use crate::{Message, ServerInfo};

pub(super) struct Room {
    most_messages: Option<u64>,
    most_bytes: Option<u64>,
    /// From RabbitMQ 4.3 a quorum queue counts them among a message's bytes.
    counts_properties: bool,
    /// What it held before the first copy. AMQP counts only messages, so their size comes from the directory.
    before: Contents,
    /// The sizes of the copies that may still be in it, the oldest first. Kept only if it has a limit in bytes.
    copies: VecDeque<u32>,
    /// What it holds with the copies that were admitted, once it has been counted.
    held: Option<Contents>,
}

impl Room {
    /// `None` if the queue has no limit, or refuses what it has no room for.
    pub(super) fn of(settings: &Settings<'_>, server: &ServerInfo) -> Option<Room> {
        let (most_messages, most_bytes) = (settings.lowest("max-length"), settings.lowest("max-length-bytes"));
        let drops = settings.when_full() == WhenFull::DropsOldest && most_messages.or(most_bytes).is_some();
        drops.then(|| Room {
            most_messages,
            most_bytes,
            counts_properties: settings.is_quorum && !server.is_rabbitmq_before((4, 3)),
            before: settings.details.contents().unwrap_or_default(),
            copies: VecDeque::new(),
            held: None,
        })
    }

    pub(super) fn needs_count(&self) -> bool {
        self.held.is_none()
    }

    pub(super) fn forget_count(&mut self) {
        self.held = None;
    }

    /// The queue has so many messages now, and `next` is about to be sent. Consumers take the oldest first.
    pub(super) fn set_count(&mut self, messages: u32, next: &Message<'_>) {
        self.copies.drain(..self.copies.len().saturating_sub(messages as usize));
        let others = u64::from(messages) - self.copies.len() as u64;
        // Nothing tells which of them are left, or how large those are that came after the report.
        let unreported = others.saturating_sub(self.before.messages) * self.before.mean_size().max(self.size_of(next));
        let bytes_of_others = if others == 0 { 0 } else { self.before.bytes + unreported };
        let bytes = bytes_of_others + self.copies.iter().copied().map(u64::from).sum::<u64>();
        self.held = Some(Contents { messages: messages.into(), bytes });
    }

    /// The limit in bytes, if the copy would pass it even in the empty queue.
    pub(super) fn never_fits(&self, copy: &Message<'_>) -> Option<u64> {
        self.most_bytes.filter(|&limit| self.size_of(copy) > limit)
    }

    /// Takes the room for a copy, or names the limit that it would pass.
    pub(super) fn take(&mut self, copy: &Message<'_>) -> Result<(), String> {
        let (held, size) = (self.held.unwrap_or_default(), self.size_of(copy));
        let held = Contents { messages: held.messages + 1, bytes: held.bytes + size };
        // If this one does not fit, no smaller one may overtake it.
        self.held = Some(held);
        match (self.most_messages, self.most_bytes) {
            (Some(limit), _) if held.messages > limit => return Err(limit.to_string()),
            (_, Some(limit)) if held.bytes > limit => return Err(format!("{limit} bytes")),
            (_, Some(_)) => self.copies.push_back(size.try_into().unwrap_or(u32::MAX)),
            (_, None) => {}
        }
        Ok(())
    }

    fn size_of(&self, copy: &Message<'_>) -> u64 {
        let mut properties = Vec::new();
        if self.counts_properties && self.most_bytes.is_some() {
            // If they can't be encoded, the publish fails.
            let _ = copy.properties().encode(&mut properties);
        }
        (copy.body().len() + properties.len()) as u64
    }
}
