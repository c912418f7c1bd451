//! Enters the broker's journal in the ledger, and checks each ack, death and refusal on the way.

use harebell_testkit::engine::{Record, Settlement};

use super::ledger::{Delivery, End, Message, number_of};
use super::plan::{DEAD_QUEUE, QUEUE, Storage};
use super::report::{require, trace};
use super::world::World;
use crate::{DeathReason, MethodId};

impl World {
    pub(super) fn read_journal(&mut self) {
        if self.engine.journal().is_empty() {
            return;
        }
        let mut has_new_letter = false;
        for record in self.engine.take_journal() {
            has_new_letter |= matches!(&record, Record::Enqueued { queue, .. } if queue == DEAD_QUEUE);
            self.enter(record);
        }
        if has_new_letter {
            self.check_letters();
        }
    }

    fn enter(&mut self, record: Record) {
        let now = self.now;
        match record {
            Record::Enqueued { queue, .. } | Record::Died { queue, .. } if queue != QUEUE && queue != DEAD_QUEUE => {}
            Record::Enqueued { queue, body, .. } => {
                trace!(self, "    {queue} takes {}", number_of(&body));
                let message = &mut self.ledger.messages[number_of(&body)];
                message.was_copied |= message.is_published && queue == QUEUE;
                message.is_published = true;
                message.entered_after = message.deliveries.len();
                message.has_been_a_letter |= queue == DEAD_QUEUE;
                self.note_arrival(number_of(&body));
            }
            Record::Delivered { link, channel, tag, body, .. } => {
                trace!(self, "    {} is delivered on {link:?}", number_of(&body));
                let Message { deliveries, entered_after, .. } = &mut self.ledger.messages[number_of(&body)];
                let was_redelivered = deliveries.len() > *entered_after;
                if deliveries.len() >= self.plan.known_limit().clamp(1, 2) as usize {
                    self.ledger.last_repeated_return = Some(now);
                }
                deliveries.push(Delivery {
                    link,
                    channel,
                    tag,
                    at: now,
                    was_redelivered,
                    was_begun: false,
                    was_being_copied: false,
                    end: None,
                });
            }
            Record::Settled { link, channel, tag, body, settlement, .. } => {
                let number = number_of(&body);
                trace!(self, "    {settlement:?} of {number} on {link:?}");
                let message = &mut self.ledger.messages[number];
                if let Some(delivery) =
                    message.open_delivery(Some(link)).find(|it| (it.channel, it.tag) == (channel, tag))
                {
                    delivery.end = Some((End::Settled(settlement), now));
                }
                let is_safe =
                    message.is_handled || message.confirmed_copies > 0 || self.plan.storage == Storage::Stream;
                require!(
                    settlement != Settlement::Ack || is_safe,
                    "only what is handled or copied is acked",
                    "{number}"
                );
            }
            Record::Died { queue, body, reason, .. } => {
                trace!(self, "    {} dies in {queue}: {reason:?}", number_of(&body));
                match reason {
                    DeathReason::Expired if queue == DEAD_QUEUE => self.reach("a dead letter comes back"),
                    reason => self.check_death(number_of(&body), reason),
                }
            }
            Record::Refused { link, channel, reply_text, .. } => {
                trace!(self, "    {link:?} is refused: {reply_text}");
                let is_timeout = reply_text.contains("timed out");
                let is_expected =
                    is_timeout || reply_text.starts_with("ACCESS_REFUSED") || reply_text.contains(DEAD_QUEUE);
                require!(is_expected, "the client causes no protocol error", "{reply_text}");
                if is_timeout {
                    self.reach("a delivery times out");
                    self.ledger.has_had_loss = true;
                    self.ledger.end_deliveries(|it| (it.link, it.channel) == (link, channel), End::Timeout, now);
                }
            }
            Record::Received { link, channel, method, .. } if method == MethodId::CHANNEL_CLOSE => {
                trace!(self, "    {link:?} closes {channel:?}");
                self.ledger.end_deliveries(|it| (it.link, it.channel) == (link, channel), End::Stop, now);
            }
            Record::Received { link, method, .. } if method == MethodId::BASIC_CANCEL => {
                trace!(self, "    {link:?} cancels");
            }
            _ => {}
        }
    }
}
