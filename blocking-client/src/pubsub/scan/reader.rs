//! Takes exactly as many messages from a queue as it is asked for, and settles them.
//!
//! Each window has a consumer whose prefetch is the window's size. An ack would make the broker send that consumer one
//! more, so acks wait until the next window is wanted, or the consumer has been cancelled. One consumer starts before
//! the last one ends: AMQP does not show that messages are held, but it counts consumers, and so other readers see this
//! one. Where no consumer can be used, messages are fetched one by one.

use std::thread;
use std::time::{Duration, Instant};

use super::probe;
use crate::{
    Channel, Connection, Consumer, DeclaredQueue, Delivery, Error, ErrorKind, Event, Events, Receipt, ReplyCode,
    Result, State, Subscription,
};

/// The most nacks that are sent without waiting for the queue. Past 32 RabbitMQ holds those for a quorum queue back,
/// and applies them out of order.
const BURST: usize = 16;
/// Before RabbitMQ 4.0 a quorum queue shuffles the messages of a nack that covers more than this.
const ORDERED_NACK_BEFORE_4: usize = 32;
/// The most messages that are fetched for one window.
const MOST_FETCHED: usize = 16;

/// How long messages that were given back may take to show in the queue. If they don't, another consumer has them.
const RETURN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a queue may go on counting a reader that has finished, and a message may be on its way from an empty queue.
const LAG: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Reader<'a> {
    connection: &'a Connection,
    queue: &'a str,
    channel: Channel,
    losses: Events,
    loss: Option<Error>,
    may_consume: bool,
    /// The queue had consumers when this reader came, or got one at that moment.
    has_company: bool,
    has_subscribed: bool,
    has_run_dry: bool,
    /// With its prefetch. It has been sent that many, so it gets no more.
    consumer: Option<(Consumer, usize)>,
    waiting_acks: Vec<Receipt>,
    /// Window by window.
    held: Vec<Vec<Receipt>>,
}

impl<'a> Reader<'a> {
    pub(super) fn open(connection: &'a Connection, queue: &'a str, may_consume: bool) -> Result<Reader<'a>> {
        let channel = connection.channel()?;
        Ok(Reader {
            connection,
            queue,
            losses: channel.events(),
            channel,
            loss: None,
            may_consume,
            has_company: false,
            has_subscribed: false,
            has_run_dry: false,
            consumer: None,
            waiting_acks: Vec::new(),
            held: Vec::new(),
        })
    }

    /// How many messages are ready. If `is_patient`, it first waits a little for consumers to leave.
    pub(super) fn count(&mut self, is_patient: bool) -> Result<u32> {
        let start = Instant::now();
        loop {
            let counts = self.inspect()?;
            self.has_company = counts.consumer_count() > 0;
            if !self.has_company || !is_patient || start.elapsed() >= LAG {
                return Ok(counts.message_count());
            }
            thread::sleep(POLL);
        }
    }

    pub(super) fn has_company(&self) -> bool {
        self.has_company
    }

    pub(super) fn largest_window(&self) -> usize {
        if self.may_consume { u16::MAX.into() } else { MOST_FETCHED }
    }

    /// Up to `size` messages, and none only if the queue is empty. Those of the last window must be acked or held.
    pub(super) fn take(&mut self, size: usize) -> Result<Vec<Delivery>> {
        self.check_link()?;
        if self.held.last().is_none_or(|window| !window.is_empty()) {
            self.held.push(Vec::new());
        }
        let mut window = Vec::with_capacity(size);
        match self.fill(&mut window, size).and_then(|()| self.check_link()) {
            Ok(()) => Ok(window),
            Err(error) => {
                window.into_iter().for_each(|message| self.hold(message));
                Err(error)
            }
        }
    }

    fn fill(&mut self, window: &mut Vec<Delivery>, size: usize) -> Result<()> {
        if self.may_consume
            && !self.has_run_dry
            && let Some(consumer) = self.ask_for(size)?
        {
            self.receive(&consumer, window, size)?;
        }
        if !self.may_consume && window.is_empty() {
            self.send_acks()?;
            while window.len() < size.min(MOST_FETCHED)
                && let Some(message) = self.channel.get(self.queue)?
            {
                window.push(message);
            }
        }
        Ok(())
    }

    /// A consumer that is about to be sent `size` messages, unless the queue takes no consumer.
    fn ask_for(&mut self, size: usize) -> Result<Option<Consumer>> {
        if let Some((consumer, prefetch)) = self.consumer.clone()
            && prefetch == size
            && self.waiting_acks.len() == size
        {
            return self.send_acks().map(|()| Some(consumer));
        }
        let prefetch = size.try_into().unwrap_or(u16::MAX);
        let is_first = !std::mem::replace(&mut self.has_subscribed, true);
        let consumer = match self.channel.consume(Subscription::new(self.queue).prefetch(prefetch).resubscribe(false)) {
            Ok(consumer) => consumer,
            // The other consumer is exclusive. The refusal has closed the channel.
            Err(error) if is_first && self.has_company && error.reply_code() == Some(ReplyCode::ACCESS_REFUSED) => {
                *self = Reader { has_company: true, ..Reader::open(self.connection, self.queue, false)? };
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        self.unsubscribe()?;
        self.consumer = Some((consumer.clone(), size));
        if is_first && self.inspect()?.consumer_count() > 1 {
            self.has_company = true;
        }
        Ok(Some(consumer))
    }

    fn receive(&mut self, consumer: &Consumer, window: &mut Vec<Delivery>, size: usize) -> Result<()> {
        let mut idle_since = None;
        while window.len() < size {
            if let Some(message) = consumer.recv_timeout(POLL)? {
                window.push(message);
                idle_since = None;
                continue;
            }
            self.check_link()?;
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if idle >= self.connection.timeout() {
                return Err(Error::new(ErrorKind::Timeout, "timed out waiting for the next message"));
            }
            if idle < LAG {
                continue;
            }
            self.has_run_dry = self.inspect()?.message_count() == 0;
            if self.has_run_dry || self.has_company {
                // If there are messages, the queue sends them only to a single active consumer, or to those that have
                // a higher priority.
                self.may_consume = self.has_run_dry;
                self.consumer = None;
                return consumer.stop_and_drain(window);
            }
        }
        Ok(())
    }

    /// Removes a message from the queue.
    pub(super) fn ack(&mut self, message: Delivery) {
        self.waiting_acks.push(message.into());
    }

    /// Keeps a message until the end, and then gives it back.
    pub(super) fn hold(&mut self, message: Delivery) {
        match self.held.last_mut() {
            Some(window) => window.push(message.into()),
            None => self.held.push(vec![message.into()]),
        }
    }

    pub(super) fn holds_any(&self) -> bool {
        self.held.iter().any(|window| !window.is_empty())
    }

    fn send_acks(&mut self) -> Result<()> {
        Receipt::ack_all(self.waiting_acks.drain(..)).map(drop)
    }

    /// Ends the consumer, and sends the acks that were waiting.
    fn unsubscribe(&mut self) -> Result<()> {
        self.check_link()?;
        if let Some((consumer, _)) = self.consumer.take() {
            consumer.cancel()?;
        }
        self.send_acks()
    }

    /// Gives the held messages back to a classic queue, which puts each in its place. The consumer stays until all but
    /// its own are back.
    pub(super) fn give_back_in_place(&mut self) -> Result<()> {
        let last_window = self.held.pop().unwrap_or_default();
        Receipt::nack_oldest(self.held.drain(..).flatten().collect())?;
        self.unsubscribe()?;
        self.inspect()?;
        Receipt::nack_oldest(last_window)?;
        self.inspect().map(drop)
    }

    /// Gives the held messages back to a quorum queue. Closing the channel would do it too, but would shuffle them. So
    /// would a nack that covers two windows.
    pub(super) fn give_back_in_order(&mut self) -> Result<()> {
        self.unsubscribe()?;
        let is_before_4 = self.connection.server().is_rabbitmq_before((4, 0));
        let most_in_a_nack = if is_before_4 { ORDERED_NACK_BEFORE_4 } else { usize::MAX };
        let mut ready = self.ready()?;
        let mut is_alone = !self.has_company;
        let mut unanswered = 0;
        for window in std::mem::take(&mut self.held) {
            let mut window = window.into_iter();
            while window.len() > 0 {
                let together: Vec<_> = window.by_ref().take(most_in_a_nack).collect();
                ready += together.len();
                unanswered += Receipt::nack_oldest(together)?;
                if unanswered >= BURST {
                    ready = self.await_ready(ready, &mut is_alone)?;
                    unanswered = 0;
                }
            }
        }
        self.await_ready(ready, &mut is_alone).map(drop)
    }

    /// Waits until the queue has `expected` messages, unless another consumer takes them. Gives how many it has.
    fn await_ready(&mut self, expected: usize, is_alone: &mut bool) -> Result<usize> {
        let start = Instant::now();
        let mut ready = self.ready()?;
        while *is_alone && ready < expected {
            thread::sleep(Duration::from_millis(1));
            ready = self.ready()?;
            *is_alone = start.elapsed() < RETURN_TIMEOUT;
        }
        Ok(ready)
    }

    pub(super) fn close(&self) -> Result<()> {
        self.channel.close()
    }

    /// Closes without waiting for the broker, which takes back what is unsettled.
    pub(super) fn abandon(&self) {
        let _ = self.channel.with_timeout(Duration::ZERO).close();
    }

    fn ready(&mut self) -> Result<usize> {
        Ok(self.inspect()?.message_count() as usize)
    }

    /// An answer also shows that the broker has read all that was sent before.
    fn inspect(&mut self) -> Result<DeclaredQueue> {
        self.check_link()?;
        let counts = probe::counts(&self.channel, self.queue)?;
        self.check_link().map(|()| counts)
    }

    /// After recovery the queue would start again from its head, with the messages that this reader has already had.
    pub(super) fn check_link(&mut self) -> Result<()> {
        while self.loss.is_none()
            && let Some(event) = self.losses.try_recv()?
        {
            if let Event::StateChanged(change) = event
                && change.to() != State::Open
            {
                self.loss = Some(match change.error() {
                    Some(cause) => Error::caused_by(ErrorKind::Interrupted, "it was interrupted", cause.clone()),
                    None => Error::new(ErrorKind::Closed, "the connection was closed"),
                });
            }
        }
        self.loss.clone().map_or(Ok(()), Err)
    }
}
