//! The handle to a consumer. A delivery leaves the session's buffer only in a call of the application's, so the
//! session always knows what has been handed over and what it can still give back.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Receiver;
use harebell_core::session::ConsumerKey;

use crate::deadline::Deadline;
use crate::driver::{Awaited, Caller, Driver, DriverState};
use crate::observer::{Part, Registration};
use crate::owners::OpenChannel;
use crate::{Delivery, Error, ErrorKind, Result};

/// The deliveries from one queue. It goes on through recovery.
///
/// As an iterator it ends quietly only if the application cancelled it or closed its channel. Any other end comes as
/// an error first. Clones share the one stream, and each delivery goes to one of them, so it can feed worker threads.
/// Dropping the last clone cancels it.
///
/// ```
/// use harebell::{Message, Queue};
/// # let channel = harebell_testkit::Broker::new().connect()?.channel()?;
/// # let jobs = channel.declare_queue(Queue::durable("jobs"))?;
/// # channel.publish(Message::new("stop").to(&jobs))?;
///
/// let consumer = channel.consume("jobs")?;
/// for delivery in &consumer {
///     let delivery = delivery?;
///     if delivery.text()? == "stop" {
///         consumer.cancel()?;
///     }
///     delivery.ack()?;
/// }
/// # Ok::<(), harebell::Error>(())
/// ```
pub struct Consumer {
    open: Arc<OpenConsumer>,
    caller: Caller,
    /// This handle, as an iterator, has ended.
    is_exhausted: bool,
}

/// Cancels the consumer when the last handle has gone.
struct OpenConsumer {
    channel: Arc<OpenChannel>,
    key: ConsumerKey,
    tag: String,
    is_no_ack: bool,
    ready: OnceLock<Receiver<()>>,
    observed: Option<Registration>,
}

impl Drop for OpenConsumer {
    fn drop(&mut self) {
        let buffered = self.channel.driver().run(|state| {
            let buffered = state.session().buffered(self.key);
            state.mailbox().remove_doorbell(self.key);
            state.command(|session, now| session.release_consumer(self.key, now));
            buffered
        });
        if self.is_no_ack && buffered > 0 {
            let text = || format!("a no-ack consumer was dropped with {buffered} messages, which are lost");
            self.channel.driver().log().add(crate::log_target::CONSUME, log::Level::Warn, None, text);
        }
    }
}

impl Consumer {
    pub(crate) fn new(
        channel: &Arc<OpenChannel>,
        caller: Caller,
        key: ConsumerKey,
        tag: String,
        is_no_ack: bool,
    ) -> Consumer {
        let observed = channel.driver().observer().map(|observer| {
            let (driver, work) =
                (Arc::clone(channel.driver()), format!("has deliveries that consumer {tag:?} has not taken"));
            let has_work =
                move |state: &DriverState| state.session().buffered(key) > 0 && !state.session().is_paused(key);
            observer.register(Part::Receiver, move || driver.look(has_work).then(|| work.clone()))
        });
        let open = OpenConsumer { channel: Arc::clone(channel), key, tag, is_no_ack, ready: OnceLock::new(), observed };
        Consumer { open: Arc::new(open), caller, is_exhausted: false }
    }

    /// For the owner of a new consumer, if it tells the observer about the deliveries itself.
    pub(crate) fn unobserved(mut self) -> Consumer {
        if let Some(open) = Arc::get_mut(&mut self.open) {
            open.observed = None;
        }
        self
    }

    /// A handle to the same consumer whose pause, resume and cancel each have this deadline.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Consumer {
        Consumer { caller: Caller { timeout, ..self.caller }, ..self.clone() }
    }

    /// The consumer's tag, which it keeps through recovery.
    pub fn tag(&self) -> &str {
        &self.open.tag
    }

    /// Waits for the next delivery, for as long as it takes. Once the consumer has ended, the error says why: it is of
    /// kind [`ErrorKind::Closed`] if the application ended it.
    #[inline]
    pub fn recv(&self) -> Result<Delivery> {
        self.recv_by(Deadline::Never)?.ok_or_else(|| {
            Error::new(
                ErrorKind::LinkLost,
                "can't wait: the I/O thread has failed, or this is a call from the transport or a waker",
            )
        })
    }

    /// As [`recv`](Self::recv), for async code. A future that is dropped has taken no delivery, so it is safe in a
    /// `select!` or under a timeout.
    ///
    /// ```
    /// async fn work(consumer: harebell::Consumer) -> harebell::Result<()> {
    ///     loop {
    ///         let delivery = consumer.recv_async().await?;
    ///         println!("{}", delivery.text()?);
    ///         delivery.ack()?; // never blocks
    ///     }
    /// }
    /// ```
    pub async fn recv_async(&self) -> Result<Delivery> {
        let mut delivery = None;
        let take = |state: &mut DriverState| self.take_into(&mut delivery, state, true);
        self.driver().wait_async(Awaited::Delivery(self.key()), Deadline::Never, take).await.transpose()?;
        delivery.ok_or_else(|| Error::new(ErrorKind::LinkLost, "can't wait: the I/O thread has failed"))
    }

    /// As [`recv`](Self::recv), but gives `None` if nothing comes in time.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<Delivery>> {
        self.recv_by(Deadline::In(timeout))
    }

    /// As [`recv`](Self::recv), but gives `None` instead of waiting.
    pub fn try_recv(&self) -> Result<Option<Delivery>> {
        self.recv_by(Deadline::Now)
    }

    /// An iterator over the deliveries, which leaves this handle free.
    pub fn iter(&self) -> Consumer {
        self.clone()
    }

    /// For crossbeam's `select!`: ready when [`try_recv`](Self::try_recv) is likely to give a delivery or an error.
    ///
    /// ```
    /// # use harebell::{Message, Queue};
    /// # let channel = harebell_testkit::Broker::new().connect()?.channel()?;
    /// # let jobs = channel.declare_queue(Queue::durable("jobs"))?;
    /// # channel.publish(Message::new("work").to(&jobs))?;
    /// let consumer = channel.consume("jobs")?;
    /// let (stop, stopped) = crossbeam_channel::bounded(1);
    /// loop {
    ///     crossbeam_channel::select! {
    ///         recv(stopped) -> _ => break,
    ///         recv(consumer.ready()) -> _ => if let Some(delivery) = consumer.try_recv()? {
    ///             delivery.ack()?;
    ///             stop.send(())?;
    ///         },
    ///     }
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn ready(&self) -> &Receiver<()> {
        let key = self.key();
        let (ready, is_readable) = self.driver().run(|state| {
            let has_ended = state.session().has_ended(key);
            let ready = self.open.ready.get_or_init(|| state.mailbox().add_doorbell(key, has_ended));
            let is_readable = state.session().is_readable(key);
            if is_readable {
                state.wake_a_receiver(key);
            } else {
                let _ = ready.try_recv();
            }
            (ready, is_readable)
        });
        if !is_readable {
            self.driver().expect(Awaited::Delivery(key));
        }
        ready
    }

    /// Stops handing over deliveries until [`resume`](Self::resume). Receivers wait meanwhile.
    ///
    /// It also stops at the broker and gives back what it had prefetched, unless that could cost something. So it stays
    /// subscribed and keeps up to its prefetch if it is exclusive, or if its queue is auto-delete, expiring, or
    /// not declared through this connection. Before RabbitMQ 4.3 it also does if the queue may be a quorum queue, as
    /// one that was declared with no type may.
    pub fn pause(&self) -> Result<()> {
        self.driver().call(self.caller, "pausing", |session, now| session.set_paused(self.key(), true, now)).map(drop)
    }

    /// Hands over deliveries again.
    pub fn resume(&self) -> Result<()> {
        self.driver().call(self.caller, "resuming", |session, now| session.set_paused(self.key(), false, now)).map(drop)
    }

    /// Whether it is paused.
    pub fn is_paused(&self) -> bool {
        self.driver().look(|state| state.session().is_paused(self.key()))
    }

    /// Ends the consumer, through every handle. What it had prefetched, and what was dropped unsettled, goes back to
    /// the queue; a no-ack consumer hands its buffer over first. Deliveries in hand can still be settled.
    ///
    /// Before RabbitMQ 4.3, going back counts toward a quorum queue's delivery limit. So give a consumer that is to take
    /// only a few messages a prefetch to match.
    pub fn cancel(&self) -> Result<()> {
        self.driver().call(self.caller, "cancelling", |session, now| Ok(session.cancel(self.key(), now)))?;
        // The nacks were written as the answer came.
        self.driver().tell(|_, _| Ok(()))
    }

    /// Ends it without telling the broker, so that it stays subscribed until its channel closes.
    pub(crate) fn end_with_channel(&self) {
        self.driver().run(|state| state.command(|session, now| session.leave_consumer(self.key(), now)));
    }

    /// Cancels it and gives nothing back: what it had prefetched is added to `rest`.
    pub(crate) fn stop_and_drain(&self, rest: &mut Vec<Delivery>) -> Result<()> {
        self.driver().run(|state| state.command(|session, now| session.stop_consumer(self.key(), now)));
        loop {
            match self.recv_timeout(self.caller.timeout) {
                Ok(Some(delivery)) => rest.push(delivery),
                Ok(None) => return Err(Error::new(ErrorKind::Timeout, "timed out cancelling")),
                Err(end) if end.kind() == ErrorKind::Closed => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Driver {
        self.open.channel.driver()
    }

    #[inline]
    pub(crate) fn key(&self) -> ConsumerKey {
        self.open.key
    }

    #[inline(always)]
    fn recv_by(&self, deadline: Deadline) -> Result<Option<Delivery>> {
        let may_wait = !matches!(deadline, Deadline::Now | Deadline::In(Duration::ZERO));
        // Filled in place: handing it back through the wait would copy it several times.
        let mut delivery = None;
        let awaited = Awaited::Delivery(self.key());
        self.driver().wait(awaited, deadline, |state| self.take_into(&mut delivery, state, may_wait)).transpose()?;
        Ok(delivery)
    }

    /// Gives `None` if there is neither a delivery nor an error.
    #[inline(always)]
    fn take_into(
        &self,
        delivery: &mut Option<Delivery>,
        state: &mut DriverState,
        may_wait: bool,
    ) -> Option<Result<()>> {
        let OpenConsumer { channel, key, .. } = &*self.open;
        match state.session_mut().take(*key) {
            Ok(Some(taken)) => *delivery = Some(Delivery::new(channel, taken, None)),
            Ok(None) => return may_wait.then(|| state.refuse_in_hook(channel.key())).flatten().map(Err),
            Err(end) => return Some(Err(end)),
        }
        // If there is another delivery, this wakes one more receiver, which then does the same.
        state.wake_a_receiver(*key);
        Some(Ok(()))
    }
}

impl Clone for Consumer {
    fn clone(&self) -> Consumer {
        Consumer { open: Arc::clone(&self.open), caller: self.caller, is_exhausted: false }
    }
}

impl Iterator for Consumer {
    type Item = Result<Delivery>;

    #[inline]
    fn next(&mut self) -> Option<Result<Delivery>> {
        if self.is_exhausted {
            return None;
        }
        match self.recv() {
            Ok(delivery) => Some(Ok(delivery)),
            Err(end) => {
                self.is_exhausted = true;
                (end.kind() != ErrorKind::Closed).then_some(Err(end))
            }
        }
    }
}

impl IntoIterator for &Consumer {
    type Item = Result<Delivery>;
    type IntoIter = Consumer;

    fn into_iter(self) -> Consumer {
        self.iter()
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("tag", &self.open.tag).finish_non_exhaustive()
    }
}
