//! The one way to copy a received message. A copy has the same body, properties and typed headers, and no address yet.
//!
//! What the broker would refuse or act on again is moved to a header of ours, so nothing is lost. Whoever publishes a
//! copy acks the original only once the copy is confirmed.

use super::headers::{Address, CC, COUNTERS, EXCHANGE, EXPIRATION, HISTORY, ROUTING_KEY, USER_ID, steers_delay};
use crate::{Content, Message, Result, Table};

/// A copy that is being made.
pub(crate) struct MessageCopy<'a>(Message<'a>);

impl<'a> MessageCopy<'a> {
    /// `login` is the user that will publish it, if that is known. RabbitMQ refuses the user id of any other.
    ///
    /// It fails if the properties can't be decoded.
    pub(crate) fn of(content: &'a Content, login: Option<&str>) -> Result<MessageCopy<'a>> {
        Ok(MessageCopy::of_received(content.to_message()?, login))
    }

    fn of_received(message: Message<'a>, login: Option<&str>) -> MessageCopy<'a> {
        let mut copy = MessageCopy(message).without_headers(&COUNTERS);
        let properties = copy.0.properties_mut();
        if let Some(user) = properties.user_id().filter(|user| login.is_none_or(|login| **user != login)).cloned() {
            properties.clear_user_id().headers_mut().insert(USER_ID, user);
        }
        copy
    }

    /// For a new message that has to wait somewhere first, and so needs the same care.
    pub(super) fn of_message(message: Message<'a>) -> MessageCopy<'a> {
        MessageCopy(message)
    }

    /// With `CC`, the broker would send it to further queues.
    pub(crate) fn for_one_queue(mut self) -> MessageCopy<'a> {
        if let Some(keys) = self.0.properties().headers().and_then(|headers| headers.get("CC")).cloned() {
            self.0 = self.0.header(CC, keys);
        }
        self.without_headers(&["CC", "BCC"])
    }

    /// With its expiration, it would vanish from the queue in which it is to wait.
    pub(crate) fn never_expiring(mut self) -> MessageCopy<'a> {
        let properties = self.0.properties_mut();
        if let Some(expiration) = properties.expiration().cloned() {
            properties.clear_expiration().headers_mut().insert(EXPIRATION, expiration);
        }
        self
    }

    /// As if it were published for the first time. With its `x-death`, RabbitMQ 3 could take it for a cycle and drop it.
    pub(crate) fn without_history(self) -> MessageCopy<'a> {
        let names = self.0.properties().headers().into_iter().flat_map(Table::iter).map(|(name, _)| name);
        let of_delay: Vec<_> = names.filter(|name| steers_delay(name.as_bytes())).cloned().collect();
        self.without_headers(&HISTORY).without_headers(&of_delay)
    }

    /// Notes where it was first published, for a copy that goes straight to a queue.
    pub(crate) fn first_published_to(self, address: Option<Address>) -> MessageCopy<'a> {
        let Some(Address { exchange, routing_key }) = address else { return self };
        MessageCopy(self.0.header(EXCHANGE, exchange).header(ROUTING_KEY, routing_key))
    }

    pub(crate) fn into_message(self) -> Message<'a> {
        self.0
    }

    fn without_headers(mut self, names: &[impl AsRef<[u8]>]) -> MessageCopy<'a> {
        let properties = self.0.properties_mut();
        if properties.headers().is_some() {
            for name in names {
                properties.headers_mut().remove(name);
            }
        }
        self
    }
}

/// A copy that starts again in one queue, as after a delayed retry or a replay.
pub(crate) fn for_republishing<'a>(
    content: &'a Content,
    first: Option<Address>,
    login: Option<&str>,
) -> Result<Message<'a>> {
    let copy = MessageCopy::of(content, login)?.for_one_queue().never_expiring();
    Ok(copy.without_history().first_published_to(first).into_message())
}

/// A message from a backup, for one queue. It keeps its history, but not its place in a stream.
#[cfg(feature = "dump")]
pub(crate) fn for_restoring<'a>(message: Message<'a>, login: Option<&str>) -> Message<'a> {
    MessageCopy::of_received(message, login).for_one_queue().without_headers(&["x-stream-offset"]).into_message()
}
