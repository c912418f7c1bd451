//! Which message a dead letter is, and why it died, whoever wrote it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::foreign::{self, Cause};
use crate::pubsub::format::Failure;
use crate::pubsub::format::copy::MessageCopy;
use crate::pubsub::format::fingerprint::Fingerprint;
use crate::pubsub::format::headers::{ATTEMPTS, SCAN};
use crate::{Content, Death, DeathReason, Text};

/// Another program's error may quote a whole payload.
const ERROR_CHARS: usize = 1000;

/// Which message a dead letter is, and why it died. Any of it may be missing, since anyone can publish to a queue.
///
/// It reads RabbitMQ's `x-death`, harebell's own [`Failure`], and the error headers of Spring AMQP, MassTransit and
/// Watermill.
///
/// ```
/// use harebell::Message;
/// use harebell::pubsub::Letter;
/// # let channel = harebell_testkit::Broker::new().connect()?.channel()?;
/// # channel.declare_queue(harebell::Queue::durable("orders_error"))?;
///
/// let fault = Message::new("{}")
///     .header("MT-Fault-Message", "card declined")
///     .header("MT-Fault-InputAddress", "rabbitmq://rabbit.internal/orders");
/// channel.publish(fault.to("orders_error"))?.wait()?;
///
/// let delivery = channel.consume("orders_error")?.recv()?;
/// let letter = Letter::of(&delivery);
/// assert_eq!((letter.error(), letter.queue()), (Some("card declined"), Some("orders")));
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Letter<'a> {
    content: &'a Content,
    death: Option<Death>,
    failure: Option<Failure>,
    foreign: Option<Cause<'a>>,
}

impl<'a> Letter<'a> {
    /// Reads the headers. [`DeadLetters::describe`](super::DeadLetters::describe) does the same, and also knows which
    /// queue's entry of `x-death` is meant.
    pub fn of(content: &'a Content) -> Letter<'a> {
        Letter::found(content, None, None)
    }

    /// `work` is the queue that it is known to have died in, and `dead` the one that it is in.
    pub(super) fn found(content: &'a Content, work: Option<&str>, dead: Option<&str>) -> Letter<'a> {
        let failure = Failure::of(content);
        // The newest comes first, but may be of a queue that the letter has waited in since.
        let deaths = content.deaths().unwrap_or_default();
        let is_elsewhere = |death: &&Death| Some(death.queue()) != dead;
        let death = match work {
            Some(work) => deaths.iter().find(|death| death.queue() == work),
            None => deaths.iter().filter(is_elsewhere).find(|death| *death.reason() != DeathReason::Expired),
        };
        let death = death.or(deaths.iter().find(is_elsewhere)).or(deaths.first()).cloned();
        // A failure in another queue is not why it died in this one.
        let failure = failure.filter(|failure| death.as_ref().is_none_or(|at| at.queue() == failure.queue()));
        let mut foreign = content.headers().ok().filter(|_| failure.is_none()).and_then(foreign::cause);
        if let Some(error) = foreign.as_mut().and_then(|cause| cause.error.as_mut()) {
            error.truncate(error.char_indices().nth(ERROR_CHARS).map_or(error.len(), |(end, _)| end));
        }
        Letter { content, death, failure, foreign }
    }

    /// The header `_watermill_message_uuid`, else the message id, else the correlation id.
    pub fn id(&self) -> Option<&'a [u8]> {
        let properties = self.content.properties().ok()?;
        let in_header = properties.headers().and_then(|headers| headers.get_bytes("_watermill_message_uuid"));
        in_header.or(properties.message_id().or(properties.correlation_id()).map(Text::as_bytes))
    }

    /// The error that its handler failed with, up to 1,000 characters.
    pub fn error(&self) -> Option<&str> {
        self.failure.as_ref().and_then(Failure::error).or_else(|| self.foreign.as_ref()?.error.as_deref())
    }

    /// The name of that handler.
    pub fn handler(&self) -> Option<&str> {
        self.failure.as_ref().map(Failure::handler).or_else(|| self.foreign.as_ref()?.handler)
    }

    /// Why it left its queue: RabbitMQ's `rejected`, `expired`, `maxlen` or `delivery_limit`, or another program's word.
    pub fn reason(&self) -> Option<&str> {
        let of_broker = self.death.as_ref().and_then(|death| match death.reason() {
            DeathReason::Rejected => Some("rejected"),
            DeathReason::Expired => Some("expired"),
            DeathReason::MaxLength => Some("maxlen"),
            DeathReason::DeliveryLimit => Some("delivery_limit"),
            DeathReason::Other(other) => Some(other.as_str()),
            _ => None,
        });
        self.foreign.as_ref().and_then(|cause| cause.reason).or(of_broker)
    }

    /// The queue that it came from.
    pub fn queue(&self) -> Option<&str> {
        let foreign = self.foreign.as_ref().and_then(|cause| cause.queue.as_deref());
        foreign.or(self.failure.as_ref().map(Failure::queue)).or(self.death.as_ref().map(Death::queue))
    }

    /// When it died. If nothing says that, as with Spring AMQP, it is the message's own timestamp. Reading
    /// MassTransit's time needs the feature `management`.
    pub fn time(&self) -> Option<SystemTime> {
        let recorded = self.failure.as_ref().map(Failure::time).or_else(|| self.foreign.as_ref()?.time);
        let published = || UNIX_EPOCH.checked_add(Duration::from_secs(self.content.properties().ok()?.timestamp()?));
        recorded.or_else(|| self.death.as_ref()?.time()).or_else(published)
    }

    /// How many attempts were made. RabbitMQ does not pass its own count on. So unless the letter records a failure,
    /// this is the least that there were, and is known only after delayed retries.
    pub fn attempts(&self) -> Option<u64> {
        let recorded = self.failure.as_ref().map(|failure| failure.attempts().into());
        let earlier = || self.content.headers().ok()?.get_str(ATTEMPTS)?.parse::<u32>().ok();
        recorded.or_else(|| self.foreign.as_ref()?.attempts).or_else(|| Some(u64::from(earlier()?) + 1))
    }

    /// The entry of `x-death` that is about its queue.
    pub fn death(&self) -> Option<&Death> {
        self.death.as_ref()
    }

    /// Names this letter for [`LetterFilter::key`](super::LetterFilter::key), even if it has no id. Only letters with
    /// the same body and properties have the same key. It holds until the process ends.
    pub fn key(&self) -> String {
        // A listing may replace a letter by a copy.
        let as_copied = MessageCopy::of(self.content, None).and_then(|copy| {
            let mut copy = copy.for_one_queue().into_message();
            let mut headers = std::mem::take(copy.properties_mut().headers_mut());
            headers.remove(SCAN);
            let mut encoded = Vec::new();
            copy.properties_mut().set_headers(headers.sorted()).encode(&mut encoded).map(|()| encoded)
        });
        Fingerprint::of((as_copied.as_deref().unwrap_or(self.content.raw_properties()), self.content.body()))
            .to_string()
    }

    /// Names its [group](super::LetterGroup), for [`LetterFilter::group`](super::LetterFilter::group).
    pub fn group(&self) -> String {
        format!("{:016x}", self.group_number())
    }

    pub(super) fn group_number(&self) -> u64 {
        let reason = self.reason().filter(|_| self.error().is_none());
        BuildHasherDefault::<DefaultHasher>::default().hash_one((self.error(), self.handler(), reason))
    }

    pub(super) fn content(&self) -> &'a Content {
        self.content
    }

    pub(super) fn is_foreign(&self) -> bool {
        self.foreign.is_some()
    }

    /// The exchange and the routing key that it was published with, if another program has recorded them.
    pub(super) fn foreign_address(&self) -> Option<(&'a str, &'a str)> {
        self.foreign.as_ref()?.address
    }
}
