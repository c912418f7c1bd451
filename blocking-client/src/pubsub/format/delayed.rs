//! A delayed message on the wire.
//!
//! The broker would apply an expiration during the delay, and removes it at each dead-lettering. So it travels in a
//! header, and the subscriber applies it.

use std::time::{Duration, SystemTime};

use super::copy::MessageCopy;
use super::headers::{Address, EXPIRATION};
use crate::pubsub::layout::Names;
use crate::pubsub::layout::delay::{Delay, DelayQueues, EXIT_HEADER, Exit};
use crate::{Error, ErrorKind, Message, Result, Table, Value};

/// Addresses a marshalled message to the delay queues.
pub(crate) fn delayed<'a>(
    message: Message<'a>,
    delay: Delay,
    names: &'a Names,
    queues: &'a DelayQueues,
    exit: &Exit,
) -> Message<'a> {
    // Only through a fanout does it arrive from another exchange than the topic's.
    let address =
        exit.fanout().map(|_| Address { exchange: names.exchange().into(), routing_key: names.routing_key().into() });
    // A marshaler may have passed on the `x-death` of an earlier delay, which RabbitMQ 3 would take for a cycle.
    let copy = MessageCopy::of_message(message).without_history().never_expiring();
    let mut message = copy.first_published_to(address).into_message();
    message.properties_mut().headers_mut().extend(queues.headers(delay, exit));
    message.to_exchange(queues.entrance(), names.routing_key()).mandatory(true)
}

/// Fails if these are the headers of a delayed message that has waited in its queue for longer than its expiration.
pub(crate) fn check_expiration(headers: &Table, clock: impl FnOnce() -> SystemTime) -> Result<()> {
    let Some((expiration, due)) = expiration_and_due_time(headers) else { return Ok(()) };
    // The broker cuts the time to whole seconds.
    let waited = clock().duration_since(due).unwrap_or_default().saturating_sub(Duration::from_secs(1));
    match waited > expiration {
        true => Err(Error::new(ErrorKind::Timeout, format!("the message expired {expiration:?} after it was due"))),
        false => Ok(()),
    }
}

/// A dead letter or a delayed retry has died elsewhere since, and does not expire.
fn expiration_and_due_time(headers: &Table) -> Option<(Duration, SystemTime)> {
    let expiration = Duration::from_millis(headers.get_str(EXPIRATION)?.parse().ok()?);
    let exit = headers.get_str(EXIT_HEADER)?;
    let last_death = headers.get_array("x-death")?.first()?.as_table()?;
    let seconds = last_death.get("time").and_then(Value::as_timestamp)?;
    let due = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?;
    (last_death.get_str("queue") == Some(exit)).then_some((expiration, due))
}
