//! Hands each reply to whoever made the call.
//!
//! A call that is under way when its channel or link ends gets an error as its reply, and by then the channel or
//! consumer that it was for may have been forgotten.

use super::Session;
use crate::connection::{self, CallId, Reply};
use crate::session::consumers::consumer::AtBroker;
use crate::session::purpose::Purpose;
use crate::session::replay_item::Item;
use crate::session::{Answer, ChannelKey, ConsumerKey, Delivery, Receipt, Request};
use crate::{Error, Result};

impl Session {
    pub(super) fn handle_reply(&mut self, call: CallId, purpose: Purpose, result: Result<Reply>) {
        match purpose {
            Purpose::Opening(key) if result.is_ok() => self.opening_answered(key),
            Purpose::OverdueLitter(kind, name) if !self.link_is_alive() => self.records.disown(kind, name),
            // A failure closes the channel or the connection, which is reported by itself.
            Purpose::Ignored | Purpose::Opening(_) | Purpose::OverdueLitter(..) | Purpose::Secret(None) => {}
            Purpose::Request(ticket, key, request) => {
                let is_awaited = self.cx.is_awaited(ticket);
                let result = match result {
                    Ok(reply) => Ok(self.request_succeeded(key, *request, reply, is_awaited)),
                    Err(error) => Err(self.call_failed(key, error, is_awaited)),
                };
                self.cx.finish(ticket, result);
            }
            Purpose::Commit(ticket, key, lost) => {
                self.channels.commit_answered(key, ticket, lost, result, &mut self.cx)
            }
            Purpose::Start(key) => self.start_answered(key, call, result),
            Purpose::Stop(key) if result.is_ok() => self.cancel_succeeded(key),
            // The channel is closing, which stops the consumer too.
            Purpose::Stop(_) => {}
            Purpose::Replay(item, borrowed) => {
                if let (Some(key), Err(error)) = (borrowed, &result) {
                    self.replay_call_failed(key, error);
                }
                self.replay_answered(item, result);
            }
            Purpose::Overdue => {
                if let Ok(reply) = result {
                    self.records.declared_in_vain(reply);
                }
            }
            Purpose::AfterCancel(key) => self.queue_inspected_after_cancel(key, result),
            Purpose::SettlementCheck(key, check) => {
                if let Some(channel) = self.channels.get_mut(key) {
                    channel.settlement_check_answered(check, result, self.cx.now);
                }
            }
            Purpose::Ping(key) => {
                if let Some(channel) = self.channels.get_mut(key) {
                    channel.ping_answered(call, self.cx.now);
                }
            }
            Purpose::ControlPing(key, ping) => {
                // A refusal comes from the broker too.
                if (result.is_ok() || self.link_is_alive())
                    && let Some(channel) = self.channels.get_mut(key)
                {
                    channel.control_ping_answered(ping, self.cx.now);
                }
            }
            Purpose::Secret(Some(ticket)) => self.cx.finish(ticket, result.map(|_| Answer::Done)),
        }
    }

    fn request_succeeded(&mut self, key: ChannelKey, request: Request, reply: Reply, is_awaited: bool) -> Answer {
        match (request, reply) {
            (Request::Get(queue), Reply::Get(got)) => {
                self.expect_late_settlements(key, &queue.name());
                Answer::Got(got.and_then(|(delivery, left)| Some((self.got(key, delivery, is_awaited)?, left))))
            }
            (Request::SharedPrefetch(count), _) => {
                if let Some(channel) = self.channels.get_mut(key) {
                    channel.shared_prefetch_accepted(count);
                }
                Answer::Done
            }
            (request, reply) => {
                let (answer, added) = self.records.apply(request, reply, is_awaited);
                if let Some(id) = added {
                    self.declared_by_application(id);
                }
                answer
            }
        }
    }

    /// The message that a get brought. If it is not awaited any more, it is given back.
    fn got(&mut self, key: ChannelKey, delivery: connection::Delivery, is_awaited: bool) -> Option<Delivery> {
        let receipt = Receipt::of_get(key, self.channels.get(key)?.generation(), delivery.tag);
        if !is_awaited {
            self.nack_unasked(&receipt);
            self.commit_if_idle(key);
            return None;
        }
        self.cx.counters.delivered += 1;
        Some(Delivery { content: delivery.content, redelivered: delivery.redelivered, receipt: Some(receipt) })
    }

    /// The error to give for a failed call of the application's.
    fn call_failed(&mut self, key: ChannelKey, error: Error, is_awaited: bool) -> Error {
        let is_alive = self.link_is_alive();
        match self.channels.get_mut(key) {
            Some(channel) if is_alive => channel.call_failed(error, is_awaited, &self.cx),
            _ => error,
        }
    }

    fn replay_call_failed(&mut self, key: ChannelKey, error: &Error) {
        if self.link_is_alive()
            && let Some(channel) = self.channels.get_mut(key)
        {
            channel.replay_call_failed(error);
        }
    }

    fn start_answered(&mut self, key: ConsumerKey, call: CallId, result: Result<Reply>) {
        let consumer = self.consumers.get(key).filter(|consumer| consumer.at_broker() == AtBroker::Starting(call));
        let Some(consumer) = consumer else { return };
        let channel = consumer.channel();
        match result {
            Ok(_) => self.finish_starting(key),
            Err(error) if consumer.is_new() => {
                let error = self.call_failed(channel, error, true);
                self.end_consumer(key, error);
                self.consumer_lost(key);
            }
            Err(error) => {
                self.replay_call_failed(channel, &error);
                self.consumer_stopped(key);
                self.replay_answered(Item::Consumer(key), Err(error));
            }
        }
    }

    /// If a consumer is starting, notes that the broker has accepted it.
    pub(super) fn finish_starting(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.get_mut(key) else { return impossible!("a start of an unknown consumer") };
        let AtBroker::Starting(call) = consumer.at_broker() else { return };
        consumer.started(call);
        let is_new = consumer.is_new();
        if is_new {
            let (record, queue) = self.records.add_consumer(&consumer.options().queue);
            consumer.first_started(record, queue, &mut self.cx);
        }
        if let Some(record) = consumer.record() {
            self.records.mark_used(record);
        }
        if !is_new {
            self.replay_answered(Item::Consumer(key), Ok(Reply::Ok));
        }
        self.reconcile(key);
    }

    fn cancel_succeeded(&mut self, key: ConsumerKey) {
        self.consumer_stopped(key);
        if self.consumers.get_mut(key).is_some_and(|consumer| consumer.continue_restart()) {
            // If this fails, replay starts it.
            let _ = self.send_consume(key);
        }
        self.reconcile(key);
    }
}
