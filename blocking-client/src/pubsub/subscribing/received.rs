//! What a handler is given: an envelope, where it came from, and which attempt this is.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::machine::Attempt;
use super::pause_signal::PauseSignal;
use crate::pubsub::format::headers::{ATTEMPTS, Address, FAILURES, count};
use crate::pubsub::format::{Envelope, Incoming};
use crate::pubsub::preset::Preset;
use crate::pubsub::spans::Span;
use crate::pubsub::stop_signal::StopSignal;
use crate::{Content, Result};

/// A message for a handler. It reads as its [`Envelope`].
///
/// To test a handler with no broker, build one:
///
/// ```
/// use harebell::pubsub::{Envelope, HandlerError, Received};
///
/// fn handle(message: &Received) -> Result<(), HandlerError> {
///     if message.attempt() < 3 { Err("not yet".into()) } else { Ok(()) }
/// }
///
/// let message = Received::new(Envelope::new("hello"));
/// assert!(handle(&message).is_err());
/// assert!(handle(&message.with_attempt(3)).is_ok());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Received {
    pub(crate) envelope: Envelope,
    pub(crate) attempt: u32,
    pub(crate) origin: Arc<Origin>,
    pub(crate) content: Option<Arc<Content>>,
    /// Read when it is first asked for, since most handlers never do.
    pub(crate) address: OnceLock<Address>,
}

/// What all the messages of one subscription have in common.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub(crate) topic: String,
    pub(crate) queue: String,
    pub(crate) handler: String,
    pub(crate) stop: Arc<StopSignal>,
    pub(crate) pause: Arc<PauseSignal>,
}

impl Origin {
    /// Starts the span in which these messages are processed.
    pub(super) fn process_span(&self, messages: &[Received]) -> Span {
        let messages = messages.iter().map(|message| (message.id(), message.attempt, message.content()));
        Span::process(&self.topic, &self.queue, messages)
    }
}

impl Received {
    /// The first attempt at a message that came from no broker.
    pub fn new(envelope: Envelope) -> Received {
        Received { envelope, attempt: 1, origin: Arc::default(), content: None, address: OnceLock::new() }
    }

    /// Unmarshals a delivery, which runs the application's code.
    pub(super) fn read(attempt: &Attempt, origin: &Arc<Origin>, preset: &Preset) -> Result<Received> {
        Received::read_by_clock(attempt, origin, preset, SystemTime::now)
    }

    pub(super) fn read_by_clock(
        attempt: &Attempt,
        origin: &Arc<Origin>,
        preset: &Preset,
        clock: impl FnOnce() -> SystemTime,
    ) -> Result<Received> {
        let incoming = Incoming::new(&attempt.content)?;
        let carried = incoming
            .properties()
            .headers()
            .map_or([0; 2], |headers| [ATTEMPTS, FAILURES].map(|name| count(headers, name)));
        Ok(Received {
            attempt: [carried[0], carried[1], attempt.earlier].into_iter().fold(1, u32::saturating_add),
            envelope: preset.unmarshal_by_clock(incoming, clock)?,
            origin: Arc::clone(origin),
            content: Some(Arc::clone(&attempt.content)),
            address: OnceLock::new(),
        })
    }

    /// Sets the [`attempt`](Self::attempt).
    pub fn with_attempt(self, attempt: u32) -> Received {
        Received { attempt, ..self }
    }

    /// Sets the [`topic`](Self::topic).
    pub fn with_topic(mut self, topic: impl Into<String>) -> Received {
        Arc::make_mut(&mut self.origin).topic = topic.into();
        self
    }

    /// Sets the [`routing_key`](Self::routing_key).
    pub fn with_routing_key(self, routing_key: impl Into<String>) -> Received {
        let address = Address { exchange: self.exchange().into(), routing_key: routing_key.into() };
        Received { address: address.into(), ..self }
    }

    /// Replaces the envelope, as middleware may before it passes the message on.
    pub fn with_envelope(self, envelope: Envelope) -> Received {
        Received { envelope, ..self }
    }

    /// Which attempt this is, from 1.
    ///
    /// A quorum queue keeps the count. A classic queue keeps none, so there it covers the failures that this
    /// subscription has seen, and is at least 2 for any redelivery. Retries by middleware are added, and a delayed
    /// retry carries the count along. But a delivery that goes back to its queue counts as one attempt, however often
    /// [`Retry`](crate::pubsub::middleware::Retry) ran the handler on it.
    ///
    /// The broker counts a lost link or a crash too, and before RabbitMQ 4.3 a shutdown. So this can be over 1 the first
    /// time that a handler sees the message.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The topic that was subscribed to. If that is a pattern, see [`routing_key`](Self::routing_key).
    pub fn topic(&self) -> &str {
        &self.origin.topic
    }

    /// The key that it was published with, also after a delayed retry or a replay. With
    /// [`Preset::topic`](crate::pubsub::Preset::topic), that is the publisher's topic. Bytes that are not UTF-8 are escaped.
    pub fn routing_key(&self) -> &str {
        &self.address().routing_key
    }

    /// The exchange that it was published to, also after a delayed retry or a replay; empty for the default one.
    pub fn exchange(&self) -> &str {
        &self.address().exchange
    }

    pub(crate) fn address(&self) -> &Address {
        self.address.get_or_init(|| self.content().map(Address::of).unwrap_or_default())
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        &self.origin.queue
    }

    /// The name of the router's handler that it is for. It is empty outside a router.
    pub fn handler(&self) -> &str {
        &self.origin.handler
    }

    /// Whether its subscription has begun to shut down, so that a long handler can give up. If the handler then fails,
    /// the message goes back without a pause.
    pub fn is_stopping(&self) -> bool {
        self.origin.stop.is_raised()
    }

    /// The message as the broker delivered it, with its properties and typed headers. `None` if it was
    /// built by hand.
    pub fn content(&self) -> Option<&Content> {
        self.content.as_deref()
    }

    /// A copy of the envelope, to change or pass on. It shares the payload.
    pub fn to_envelope(&self) -> Envelope {
        self.envelope.clone()
    }
}

impl Deref for Received {
    type Target = Envelope;

    fn deref(&self) -> &Envelope {
        &self.envelope
    }
}

impl AsRef<Envelope> for Received {
    fn as_ref(&self) -> &Envelope {
        &self.envelope
    }
}
