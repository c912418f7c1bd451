//! Takes exactly as many messages from a queue as it is asked for, and settles them.
//!
//! Each window has a consumer whose prefetch is the window's size. An ack would make the broker send that consumer one
//! more, so acks wait until the next window is wanted, or the consumer has been cancelled. One consumer starts before
//! the last one ends: AMQP does not show that messages are held, but it counts consumers, and so other readers see this
//! one. Where no consumer can be used, messages are fetched one by one.

use std::thread;
use std::time::{Duration, Instant};

use super::holder::Holder;
use super::returns::Returns;
use crate::{
    Connection, Consumer, DeclaredQueue, Delivery, Error, ErrorKind, Receipt, ReplyCode, Result, Subscription,
};

/// The most messages that are fetched for one window.
const MOST_FETCHED: usize = 16;
/// The size of a window where many messages are acked among many that are held, which is slow in a large one.
const MIXED_WINDOW: usize = 400;
/// What a pass needs beside the earlier holders: the present one, two for copies, and one for questions.
const OTHER_CHANNELS: usize = 4;

/// How long a queue may go on counting a reader that has finished, and a message may be on its way from an empty queue.
const LAG: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Reader<'a> {
    connection: &'a Connection,
    queue: &'a str,
    /// Where messages are taken now.
    holder: Holder,
    /// The oldest first.
    earlier_holders: Vec<Holder>,
    may_consume: bool,
    /// The queue had consumers when this reader came, or got one at that moment.
    has_company: bool,
    has_subscribed: bool,
    has_run_dry: bool,
    /// With its prefetch. It has been sent that many, so it gets no more.
    consumer: Option<(Consumer, usize)>,
    /// The consumer of the next window, if that has been asked for.
    ahead: Option<Result<(Consumer, usize)>>,
    waiting_acks: Vec<Receipt>,
}

impl<'a> Reader<'a> {
    pub(super) fn open(connection: &'a Connection, queue: &'a str, may_consume: bool) -> Result<Reader<'a>> {
        Ok(Reader {
            connection,
            queue,
            holder: Holder::open(connection)?,
            earlier_holders: Vec::new(),
            may_consume,
            has_company: false,
            has_subscribed: false,
            has_run_dry: false,
            consumer: None,
            ahead: None,
            waiting_acks: Vec::new(),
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

    /// If `left` more messages are to be taken.
    pub(super) fn largest_window(&self, left: usize) -> usize {
        if !self.may_consume {
            return MOST_FETCHED;
        }
        if !self.has_slow_acks() {
            return u16::MAX.into();
        }
        // Each window may need a channel of its own.
        (left / self.spare_channels().max(1)).clamp(MIXED_WINDOW, u16::MAX.into())
    }

    fn has_slow_acks(&self) -> bool {
        self.holder.is_slow() || !self.earlier_holders.is_empty()
    }

    /// Half of the connection's channels are left to others.
    fn spare_channels(&self) -> usize {
        let most = usize::from(self.connection.server().channel_max() / 2);
        most.saturating_sub(OTHER_CHANNELS + self.earlier_holders.len())
    }

    /// Up to `size` messages, and none only if the queue is empty. Those of the last window must be acked or held.
    pub(super) fn take(&mut self, size: usize) -> Result<Vec<Delivery>> {
        self.check_link()?;
        let has_new_holder = self.replace_slow_holder()?;
        self.holder.begin_window();
        let mut window = Vec::with_capacity(size);
        match self.fill(&mut window, size, has_new_holder).and_then(|()| self.check_link()) {
            Ok(()) => Ok(window),
            Err(error) => {
                window.into_iter().for_each(|message| self.hold(message));
                Err(error)
            }
        }
    }

    /// Says whether it did.
    fn replace_slow_holder(&mut self) -> Result<bool> {
        if !self.holder.is_slow() || self.ahead.is_some() || self.spare_channels() == 0 {
            return Ok(false);
        }
        let slow = std::mem::replace(&mut self.holder, Holder::open(self.connection)?);
        self.earlier_holders.push(slow);
        Ok(true)
    }

    fn fill(&mut self, window: &mut Vec<Delivery>, size: usize, has_new_holder: bool) -> Result<()> {
        if let Some(ahead) = self.ahead.take() {
            let (consumer, size) = ahead?;
            self.unsubscribe()?;
            self.consumer = Some((consumer.clone(), size));
            self.receive(&consumer, window, size)?;
        } else if self.may_consume
            && !self.has_run_dry
            && let Some(consumer) = self.ask_for(size, has_new_holder)?
        {
            self.receive(&consumer, window, size)?;
        }
        if !self.may_consume && window.is_empty() {
            self.send_acks()?;
            while window.len() < size.min(MOST_FETCHED)
                && let Some(message) = self.holder.channel().get(self.queue)?
            {
                window.push(message);
            }
        }
        Ok(())
    }

    /// A consumer that is about to be sent `size` messages, unless the queue takes no consumer.
    fn ask_for(&mut self, size: usize, has_new_holder: bool) -> Result<Option<Consumer>> {
        if let Some((consumer, prefetch)) = self.consumer.clone()
            && !has_new_holder
            && prefetch == size
            && self.waiting_acks.len() == size
        {
            return self.send_acks().map(|()| Some(consumer));
        }
        let is_first = !std::mem::replace(&mut self.has_subscribed, true);
        let consumer = match self.subscribe(size) {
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

    fn subscribe(&self, size: usize) -> Result<Consumer> {
        let prefetch = size.try_into().unwrap_or(u16::MAX);
        self.holder.channel().consume(Subscription::new(self.queue).prefetch(prefetch).resubscribe(false))
    }

    pub(super) fn can_ask_ahead(&self) -> bool {
        self.consumer.is_some() && !self.has_slow_acks()
    }

    /// Lets the broker send the next window while this one is worked on. The next `take` gives it, or the failure.
    pub(super) fn ask_ahead(&mut self, size: usize) {
        self.ahead = Some(self.subscribe(size).map(|consumer| (consumer, size)));
    }

    pub(super) fn has_asked_ahead(&self) -> bool {
        self.ahead.is_some()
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
        self.holder.note_ack();
        self.waiting_acks.push(message.into());
    }

    /// Keeps a message until the end, and then gives it back.
    pub(super) fn hold(&mut self, message: Delivery) {
        self.holder.hold(message.into());
    }

    pub(super) fn holds_any(&self) -> bool {
        self.holder.holds_any() || self.earlier_holders.iter().any(Holder::holds_any)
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

    /// Gives the held messages back to a classic queue, which puts each in its place. Closing a channel does that in one
    /// step, while for a nack the queue goes through all messages again for each window.
    pub(super) fn give_back_in_place(&mut self) -> Result<()> {
        self.check_link()?;
        if !self.waiting_acks.is_empty() {
            self.unsubscribe()?;
            self.inspect()?;
        }
        // The newest first, so that each finds its place at the head.
        while let Some(holder) = self.earlier_holders.pop() {
            holder.channel().close()?;
        }
        if let Some((consumer, _)) = &self.consumer {
            consumer.end_with_channel();
        }
        self.close()
    }

    /// Gives the held messages back to a quorum queue.
    pub(super) fn give_back_in_order(&mut self) -> Result<()> {
        self.unsubscribe()?;
        let is_before_4 = self.connection.server().is_rabbitmq_before((4, 0));
        let mut returns = Returns::new(self.queue, is_before_4, !self.has_company);
        self.earlier_holders.iter_mut().chain([&mut self.holder]).try_for_each(|holder| returns.give_back(holder))
    }

    pub(super) fn close(&self) -> Result<()> {
        self.holders().try_for_each(|holder| holder.channel().close())
    }

    pub(super) fn abandon(&self) {
        self.holders().for_each(Holder::abandon);
    }

    fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.earlier_holders.iter().chain([&self.holder])
    }

    fn inspect(&mut self) -> Result<DeclaredQueue> {
        self.holder.inspect(self.queue)
    }

    pub(super) fn check_link(&mut self) -> Result<()> {
        self.earlier_holders.iter_mut().chain([&mut self.holder]).try_for_each(Holder::check_link)
    }
}
