//! The headers in which other programs say why they gave a message up.

use std::time::SystemTime;

use iri_string::percent_encode::decode::decode_whatwg_bytes;

use crate::Table;

/// What a replay removes, so that a letter that dies again in another way does not show its old cause.
pub(super) const HEADERS: [&str; 18] = [
    "MT-Reason",
    "MT-Fault-ConsumerType",
    "MT-Fault-ExceptionType",
    "MT-Fault-InputAddress",
    "MT-Fault-Message",
    "MT-Fault-MessageType",
    "MT-Fault-RedeliveryCount",
    "MT-Fault-RetryCount",
    "MT-Fault-StackTrace",
    "MT-Fault-Timestamp",
    "MT-Redelivery-Count",
    "x-exception-message",
    "x-exception-stacktrace",
    "x-original-exchange",
    "x-original-routingKey",
    "reason_poisoned",
    "handler_poisoned",
    "subscriber_poisoned",
];

/// Any of it may be missing.
#[derive(Clone, Debug, Default)]
pub(super) struct Cause<'a> {
    pub(super) error: Option<String>,
    pub(super) handler: Option<&'a str>,
    pub(super) reason: Option<&'a str>,
    pub(super) queue: Option<String>,
    pub(super) time: Option<SystemTime>,
    pub(super) attempts: Option<u64>,
    /// The exchange and the routing key that it was published with.
    pub(super) address: Option<(&'a str, &'a str)>,
}

pub(super) fn cause(headers: &Table) -> Option<Cause<'_>> {
    mass_transit(headers).or_else(|| spring(headers)).or_else(|| poison_queue(headers))
}

fn mass_transit(headers: &Table) -> Option<Cause<'_>> {
    let (reason, message) = (headers.get_str("MT-Reason"), headers.get_str("MT-Fault-Message"));
    reason.or(message)?;
    let error: Vec<_> = headers.get_str("MT-Fault-ExceptionType").into_iter().chain(message).collect();
    Some(Cause {
        error: (!error.is_empty()).then(|| error.join(": ")),
        handler: headers.get_str("MT-Fault-ConsumerType"),
        reason,
        queue: headers.get_str("MT-Fault-InputAddress").and_then(queue_in_address),
        #[cfg(feature = "management")]
        time: headers.get_str("MT-Fault-Timestamp").and_then(|time| humantime::parse_rfc3339(time).ok()),
        attempts: headers.get_u64("MT-Fault-RetryCount").map(|retries| retries.saturating_add(1)),
        ..Cause::default()
    })
}

/// The address is like `rabbitmq://host/vhost/queue?bind=true`.
fn queue_in_address(address: &str) -> Option<String> {
    let (_, queue) = address.split('?').next()?.split_once("://")?.1.rsplit_once('/')?;
    decode_whatwg_bytes(queue.as_bytes()).into_string().ok()
}

/// As `RepublishMessageRecoverer` and Spring Cloud Stream write them. They do not name the queue.
fn spring(headers: &Table) -> Option<Cause<'_>> {
    let first_line = headers.get_str("x-exception-stacktrace").and_then(|trace| trace.lines().next());
    let error = headers.get_str("x-exception-message").or(first_line)?;
    let listener = first_line.and_then(|line| line.split_once("Listener method '")?.1.rsplit_once("' threw exception"));
    let address = headers.get_str("x-original-exchange").zip(headers.get_str("x-original-routingKey"));
    Some(Cause {
        error: Some(error.into()),
        handler: listener.map(|(method, _)| method),
        queue: address.filter(|(exchange, _)| exchange.is_empty()).map(|(_, key)| key.into()),
        address,
        ..Cause::default()
    })
}

/// As Watermill's middleware and [`PoisonQueue`](crate::pubsub::middleware::PoisonQueue) write them.
fn poison_queue(headers: &Table) -> Option<Cause<'_>> {
    Some(Cause {
        error: Some(headers.get_str("reason_poisoned")?.into()),
        handler: headers.get_str("handler_poisoned"),
        // Watermill itself has the subscriber's type there.
        queue: headers.get_str("subscriber_poisoned").filter(|name| *name != "amqp.Subscriber").map(Into::into),
        ..Cause::default()
    })
}
