//! Reads a stream from its first message to the one that was last at the start.
//!
//! AMQP does not tell a stream's last offset. A consumer of the `last` chunk gives one that is near it, and one that
//! waits for the `next` message gives the first that is too new. If there is none, the end is where no more comes.

use std::ops::ControlFlow;
use std::time::Duration;

use super::choice::Choice;
use super::source::Source;
use crate::{BaseChannel, Consumer, Delivery, Error, ErrorKind, Result, StreamOffset, Subscription};

const PREFETCH: u16 = 200;
/// How long an empty stream is given to deliver.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// How long the rest of the last chunk is given.
const LAST_WAIT: Duration = Duration::from_millis(200);

pub(super) fn look(
    source: &Source,
    choice: &mut Choice<'_>,
    visit: &mut dyn FnMut(&Delivery) -> ControlFlow<()>,
) -> Result<bool> {
    let (queue, timeout) = (source.queue(), source.connection().timeout());
    let channel = source.connection().unconfirmed_channel()?;
    let from = |offset, prefetch| channel.consume(Subscription::new(queue).prefetch(prefetch).stream_offset(offset));
    let newer = from(StreamOffset::Next, 1)?;
    let last_chunk = from(StreamOffset::Last, 1)?;
    let patience = if channel.inspect_queue(queue)?.message_count() > 0 { timeout } else { FIRST_WAIT };
    let Some(in_last_chunk) = next(&last_chunk, &channel, queue, patience)? else {
        return channel.close().map(|()| true);
    };
    last_chunk.cancel()?;
    let near_end = ack(in_last_chunk)?;

    let all = from(StreamOffset::First, PREFETCH)?;
    let (mut first, mut end, mut is_near_end, mut is_stopped) = (None, None, false, false);
    while choice.wanted() > 0 {
        let message = match is_near_end {
            true => next(&all, &channel, queue, LAST_WAIT)?,
            false => Some(all.recv_timeout(timeout)?.ok_or_else(timed_out)?),
        };
        let Some(message) = message else { break };
        if end.is_none()
            && let Some(too_new) = newer.try_recv()?
        {
            newer.cancel()?;
            end = Some(ack(too_new)?);
        }
        let offset = offset_of(&message)?;
        let first = *first.get_or_insert(offset);
        let since_first = |offset: u64| offset.saturating_sub(first).try_into().unwrap_or(u32::MAX);
        is_near_end = offset >= near_end;
        is_stopped = !source.report(since_first(offset), since_first(near_end.max(offset)));
        if is_stopped || end.is_some_and(|end| offset >= end) {
            choice.end();
        }
        choice.show(&message, visit);
        message.ack()?;
    }
    channel.close().map(|()| !is_stopped)
}

/// The round trip makes sure that a slow link is not taken for the end.
fn next(consumer: &Consumer, channel: &BaseChannel, queue: &str, patience: Duration) -> Result<Option<Delivery>> {
    if let Some(message) = consumer.recv_timeout(patience)? {
        return Ok(Some(message));
    }
    channel.inspect_queue(queue)?;
    consumer.recv_timeout(LAST_WAIT)
}

/// Gives its offset.
fn ack(message: Delivery) -> Result<u64> {
    let offset = offset_of(&message);
    message.ack().and(offset)
}

fn offset_of(message: &Delivery) -> Result<u64> {
    message.stream_offset()?.ok_or_else(|| Error::new(ErrorKind::Malformed, "a message of the stream has no offset"))
}

fn timed_out() -> Error {
    Error::new(ErrorKind::Timeout, "timed out waiting for the next message")
}
