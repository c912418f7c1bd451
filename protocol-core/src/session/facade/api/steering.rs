//! Finer control of a consumer, for a layer that keeps the deliveries itself and chooses its own prefetch.
//!
//! It is there for harebell's pub/sub, and is no part of the stable API.

use std::time::Instant;

use crate::session::errors::consumer_cancelled;
use crate::session::facade::Session;
use crate::session::{ConsumerKey, ConsumerStatus, Receipt};

#[doc(hidden)]
impl Session {
    /// How a consumer stands at the broker.
    #[inline]
    pub fn consumer_status(&self, key: ConsumerKey) -> ConsumerStatus {
        let Some(consumer) = self.consumers.get(key) else { return ConsumerStatus::default() };
        let channel = self.channels.get(consumer.channel()).filter(|channel| channel.id().is_some());
        consumer.status(channel.map(|channel| channel.generation()))
    }

    /// Whether a consumer runs at the broker, or is only being restarted with another prefetch.
    pub fn is_consuming(&self, key: ConsumerKey) -> bool {
        self.consumers.get(key).is_some_and(|consumer| consumer.is_on() || consumer.is_restarting())
    }

    /// Cancels a running consumer and starts it again with another prefetch. Nothing is given back. If it is lost or
    /// the broker cancels it, it comes back with its first prefetch. Neither prefetch may be 0.
    pub fn restart_consumer(&mut self, key: ConsumerKey, prefetch: u16, now: Instant) {
        self.cx.now = now;
        if self.consumers.get_mut(key).is_some_and(|consumer| consumer.request_restart(prefetch)) {
            self.reconcile(key);
        }
        self.advance();
    }

    /// Cancels a consumer, but gives nothing back. [`take`](Self::take) hands over the rest, and then says that it has
    /// ended.
    pub fn stop_consumer(&mut self, key: ConsumerKey, now: Instant) {
        self.cx.now = now;
        self.give_up_consumer(key, consumer_cancelled());
        self.advance();
    }

    /// Gives deliveries back with one nack. It sends nothing and gives false unless they are the oldest that their
    /// channel holds, in order. None may be from a stream.
    pub fn nack_oldest(&mut self, receipts: &[Receipt]) -> bool {
        let Some(first) = receipts.first() else { return false };
        let Some((channel, link)) = self.channels.get_mut(first.channel).zip(self.link.as_mut()) else { return false };
        let is_alike = |receipt: &Receipt| (receipt.channel, receipt.generation) == (first.channel, first.generation);
        let tags: Vec<_> = receipts.iter().map(|receipt| receipt.tag).collect();
        let is_sent = receipts.iter().all(is_alike)
            && channel.id_in(first.generation).is_some_and(|id| link.connection.nack_together(id, &tags));
        if is_sent {
            for consumer in receipts.iter().filter_map(|receipt| receipt.consumer) {
                self.consumers.settled(consumer, channel.has_shared_prefetch());
            }
            channel.count_late_settlement();
            channel.note_settlement();
        }
        is_sent
    }

    /// Ends a consumer without telling the broker, so that it stays subscribed until its channel closes.
    pub fn leave_consumer(&mut self, key: ConsumerKey, now: Instant) {
        if let Some(consumer) = self.consumers.get(key).filter(|consumer| consumer.is_on()) {
            self.expect_late_settlements(consumer.channel(), &consumer.queue_name());
            self.consumer_stopped(key);
        }
        self.stop_consumer(key, now);
    }
}
