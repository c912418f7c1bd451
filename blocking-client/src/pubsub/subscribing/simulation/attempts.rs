//! Enters what a subscriber does with a message in the ledger, and checks the rules for handing it over.

use std::time::Duration;

use harebell_testkit::engine::LinkId;

use super::handler::Ending;
use super::ledger::Delivery;
use super::plan::{Nature, Storage};
use super::report::require;
use super::world::World;
use crate::pubsub::subscribing::machine::{CopyKind, Fate};

impl World {
    pub(super) fn note_copy_request(&mut self, number: usize, kind: &CopyKind, link: Option<LinkId>) {
        let message = &mut self.ledger.messages[number];
        message.open_delivery(link).for_each(|delivery| delivery.was_being_copied = true);
        if let CopyKind::Renewal(_) = kind {
            message.was_renewed = true;
            let is_last_resort = message.deliveries.len() + self.ledger.stops + 2 > self.plan.known_limit() as usize;
            require!(
                is_last_resort || !self.plan.puts_order_first(),
                "order is given up only at the limit",
                "{number}"
            );
        }
    }

    pub(super) fn note_beginning(&mut self, number: usize, attempt: u32, earlier: u32, link: Option<LinkId>) {
        if self.plan.storage != Storage::Stream {
            self.check_not_stale(number, link);
            self.check_first_attempt(number, attempt);
            self.check_order(number);
        }
        self.check_order_of_key(number);
        let message = &mut self.ledger.messages[number];
        message.attempts += 1;
        if message.deliveries.len() > self.plan.known_limit().clamp(1, 2) as usize {
            self.ledger.last_repeated_return = Some(self.now);
        }
        message.open_delivery(link).for_each(|delivery| delivery.was_begun = true);
        if earlier >= 10 && message.failures.is_empty() && !self.plan.puts_order_first() {
            self.reach("a suspect keeps its count");
        }
    }

    /// It fails without a handler, so it has no place in any order.
    pub(super) fn note_refusal(&mut self, number: usize, link: Option<LinkId>) {
        self.ledger.messages[number].open_delivery(link).for_each(|delivery| delivery.was_begun = true);
    }

    pub(super) fn note_ending(&mut self, number: usize, attempt: u32, ending: Ending) {
        let message = &mut self.ledger.messages[number];
        match ending {
            Ending::Done => message.is_handled = true,
            Ending::Failed | Ending::FailedForGood | Ending::Expired | Ending::Declined => {
                message.failures.push(attempt)
            }
            Ending::Postponed => {}
            Ending::Killed => message.kills_when_calm += u32::from(self.is_calm),
        }
        // Each crash may clear only one other message, if the limit leaves no return at which to go slowly. With a fixed
        // prefetch nothing runs alone before it is in danger, so each ten may.
        let limit = self.plan.known_limit();
        let is_fixed = self.plan.prefetch.is_some() || self.plan.has_single_consumer;
        let for_each_other = if limit < 2 {
            1
        } else if is_fixed {
            limit.min(20) / 2
        } else {
            0
        };
        let most = 10 * (limit + 1) + for_each_other * self.plan.messages as u32;
        require!(message.kills_when_calm <= most, "a message that kills the process dies", "{number}");
    }

    pub(super) fn note_fate(&mut self, number: usize, fate: Fate) {
        match fate {
            Fate::Stale => self.reach("a result comes too late"),
            Fate::Postponed => self.reach("a message is postponed"),
            Fate::Skipped => self.reach("a stream's message is skipped"),
            _ => {}
        }
        if matches!(fate, Fate::DeadLettered(_) | Fate::Discarded | Fate::Skipped) {
            self.check_giving_up(number);
            self.ledger.messages[number].is_given_up = true;
        }
    }

    /// A delivery is stale once the news that it was taken back has had the time to arrive.
    fn check_not_stale(&self, number: usize, link: Option<LinkId>) {
        let may_be_held = |delivery: &Delivery| {
            let taken_back = self.silent_timeout(delivery).or(delivery.end.map(|end| end.1));
            Some(delivery.link) == link && taken_back.is_none_or(|at| self.now <= at + self.plan.delay)
        };
        let is_fresh = self.ledger.messages[number].deliveries.iter().any(may_be_held) || self.is_unreachable(link);
        require!(is_fresh, "no stale message is handed over", "{number} at {:?}", self.time());
    }

    /// What holds until something is lost.
    fn check_first_attempt(&self, number: usize, attempt: u32) {
        let message = &self.ledger.messages[number];
        if self.ledger.has_had_loss || self.plan.consumer_timeout.is_some() || !message.failures.is_empty() {
            return;
        }
        let is_repeat = message.is_handled && !message.was_renewed && self.plan.shutdown_timeout > Duration::ZERO;
        require!(!is_repeat, "a stop repeats no message", "{number}");
        require!(attempt == 1 || self.ledger.stops > 0, "a pause or a new prefetch costs no attempt", "{number}");
    }

    fn check_order_of_key(&mut self, number: usize) {
        let Some(keys) = self.plan.keys else { return };
        for earlier in (number % keys..number).step_by(keys) {
            let message = &self.ledger.messages[earlier];
            let is_over =
                !message.is_published || message.is_handled || message.is_given_up || message.has_died_at_limit;
            // RabbitMQ 4.3 then goes on with the next consumer, and leaves the old one what has not timed out yet.
            let has_had_timeout = message.deliveries.iter().any(|it| self.has_had_silent_timeout(it.link));
            let may_be_overtaken = is_over || message.was_renewed || message.delayed_at.is_some() || has_had_timeout;
            require!(may_be_overtaken, "order by key holds", "{number} before {earlier} at {:?}", self.time());
            if message.is_handled && !message.failures.is_empty() {
                self.reach("a key waits for a message that has failed");
            }
            if self.ledger.messages[earlier].deliveries.len() > 1 {
                self.reach("order by key is kept across a return");
            }
        }
    }

    fn check_order(&mut self, number: usize) {
        let is_one_by_one = self.plan.prefetch == Some(1);
        let has_one_consumer = self.plan.processes == 1 || self.plan.has_single_consumer;
        // At a limit of 0 a stop can give nothing back, so it has to move what it holds.
        let is_moved = self.plan.known_limit() == 0 && self.ledger.stops > 0;
        if !has_one_consumer
            || self.plan.keys.is_some()
            || is_moved
            || self.ledger.has_extra_credit
            || (self.ledger.has_had_several_takers && !is_one_by_one)
        {
            return;
        }
        for (earlier, message) in self.ledger.messages[..number].iter().enumerate() {
            let is_over =
                !message.is_published || message.is_handled || message.is_given_up || message.has_died_at_limit;
            // The broker goes on to later messages while it takes these to be held, or as soon as it takes them back.
            let was_out_of_reach =
                |it: &Delivery| self.is_unreachable(Some(it.link)) || self.has_had_silent_timeout(it.link);
            let has_gone_back = || message.deliveries.iter().any(|delivery| delivery.end.is_some());
            // The broker sends messages again in the order in which they went back.
            let are_both_returned = !is_one_by_one
                && self.ledger.has_had_loss
                && has_gone_back()
                && self.ledger.messages[number].deliveries.len() > 1;
            let may_be_overtaken = is_over
                || message.was_renewed
                || message.delayed_at.is_some()
                || (!is_one_by_one && matches!(message.nature, Nature::PostponedAtFirst(_)))
                || message.deliveries.iter().any(was_out_of_reach)
                || are_both_returned
                || (!is_one_by_one
                    && (!message.failures.is_empty() || (!self.plan.has_single_consumer && has_gone_back())));
            require!(may_be_overtaken, "promised order holds", "{number} before {earlier} at {:?}", self.time());
        }
        if self.ledger.stops > 0 && self.plan.processes > 1 {
            self.reach("order is kept across a stop");
        }
    }
}
