//! What AMQP alone can tell about a queue, from the broker's refusals. No question takes a message.
//!
//! A refusal closes the channel, so each question has its own.

use crate::routing::QueueDetails;
use crate::{Connection, Error, Queue, ReplyCode, Result, StreamOffset, Subscription};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum QueueType {
    Classic,
    Quorum,
    Stream,
    Unknown,
}

impl QueueType {
    pub(super) fn of(details: &QueueDetails) -> QueueType {
        details.declaration().arguments().get_str("x-queue-type").map_or(QueueType::Unknown, QueueType::named)
    }

    fn named(name: &str) -> QueueType {
        match name {
            "classic" => QueueType::Classic,
            "quorum" => QueueType::Quorum,
            "stream" => QueueType::Stream,
            _ => QueueType::Unknown,
        }
    }
}

pub(crate) fn exists(connection: &Connection, queue: &str) -> Result<bool> {
    match connection.unconfirmed_channel()?.inspect_queue(queue) {
        Ok(_) => Ok(true),
        Err(error) if error.close_reason().is_some_and(|reason| reason.is_missing_queue()) => Ok(false),
        // It is exclusive to another connection.
        Err(error) if error.reply_code() == Some(ReplyCode::RESOURCE_LOCKED) => Ok(true),
        Err(error) => Err(error),
    }
}

/// Only a stream takes a consumer with an offset, and the refusal names the type. That needs only the permission to
/// read. Other brokers, and older ones, might ignore the offset and deliver, so they are not asked.
pub(super) fn queue_type(connection: &Connection, queue: &str) -> Result<QueueType> {
    let server = connection.server();
    if server.is_rabbitmq_before((3, 8)) {
        return Ok(QueueType::Classic);
    }
    if server.is_rabbitmq_before((3, 10)) || server.product() != Some("RabbitMQ") {
        return Ok(QueueType::Unknown);
    }
    let of_a_stream = Subscription::new(queue).prefetch(1).stream_offset(StreamOffset::Next);
    let Err(error) = connection.unconfirmed_channel()?.consume(of_a_stream) else { return Ok(QueueType::Stream) };
    let Some(refusal) = failed_precondition(&error) else { return Err(error) };
    // A long name cuts the end off.
    let name = refusal.strip_suffix("_queue").and_then(|rest| rest.rsplit_once(" of queue type rabbit_"));
    Ok(name.map_or(QueueType::Unknown, |(_, name)| QueueType::named(name)))
}

#[cfg(feature = "dump")]
pub(crate) fn is_stream(connection: &Connection, queue: &str) -> Result<bool> {
    Ok(queue_type(connection, queue)? == QueueType::Stream)
}

/// Whether the queue is known not to be auto-delete. The broker compares a declaration's flags before its arguments.
pub(super) fn outlives_consumers(connection: &Connection, queue: &str) -> Result<bool> {
    let Err(error) = connection.unconfirmed_channel()?.declare_queue(Queue::durable(queue).unrecorded()) else {
        return Ok(true);
    };
    match failed_precondition(&error) {
        Some(refusal) => Ok(refusal.starts_with("PRECONDITION_FAILED - inequivalent arg 'x-")),
        None if error.reply_code() == Some(ReplyCode::ACCESS_REFUSED) => Ok(false),
        None => Err(error),
    }
}

fn failed_precondition(error: &Error) -> Option<&str> {
    let reason = error.close_reason().filter(|reason| reason.reply_code() == ReplyCode::PRECONDITION_FAILED)?;
    Some(reason.reply_text())
}
