//! The rules for the death of a message, and the only cases in which AMQP leaves no way to keep them.

use harebell_testkit::Profile;
use harebell_testkit::engine::Settlement;

use super::handler::error_text;
use super::ledger::{Delivery, End, Message, number_of};
use super::plan::{DEAD_QUEUE, Mix, Nature, Policy, User};
use super::report::require;
use super::world::World;
use crate::{DeathReason, Value};

impl World {
    /// A subscriber has decided not to try a message again.
    pub(super) fn check_giving_up(&self, number: usize) {
        let message = &self.ledger.messages[number];
        let is_spent = self.plan.last_attempt().is_some_and(|last| message.failures.iter().any(|it| *it >= last));
        require!(is_spent || self.is_rejected(message), "a message is given up only for its own failures", "{number}");
    }

    fn is_rejected(&self, message: &Message) -> bool {
        message.has_expired
            || (!message.failures.is_empty() && (message.nature == Nature::FailsForGood || !self.plan.requeue))
    }

    /// The broker has taken a message out of its queue.
    pub(super) fn check_death(&mut self, number: usize, reason: DeathReason) {
        let message = &mut self.ledger.messages[number];
        if reason != DeathReason::DeliveryLimit {
            require!(message.is_given_up, "only what is given up is discarded", "{number}: {reason:?}");
            message.was_discarded = true;
            if self.plan.has_dead_queue() {
                self.reach("a letter is left to the broker");
            }
            return;
        }
        message.has_died_at_limit = true;
        let was_settled =
            message.deliveries.iter().any(|it| matches!(it.end, Some((End::Settled(_), at)) if at == self.now));
        self.ledger.has_extra_credit |= was_settled && self.plan.profile == Profile::RabbitMq3_10;
        let message = &self.ledger.messages[number];
        let case = self.explain_death_at_limit(message);
        let ends: Vec<_> = message.deliveries.iter().rev().take(4).map(|it| it.end.map(|end| end.0)).collect();
        let nature = message.nature;
        let storage = self.plan.storage;
        require!(case.is_some(), "no healthy message dies", "{number}, {nature:?} in {storage:?}, last by {ends:?}");
        self.reach(case.unwrap_or_default());
    }

    /// Why the broker may give this message up. It then writes the letter itself, if it has a dead-letter queue.
    fn explain_death_at_limit(&self, message: &Message) -> Option<&'static str> {
        let (known_limit, true_limit) = (self.plan.known_limit(), self.plan.true_limit());
        if message.nature == Nature::Kills && message.attempts > 0 && self.plan.has_dead_queue() {
            return Some("a message that kills dies at the limit");
        }
        if self.plan.mix != Mix::Random {
            return None;
        }
        if message.deliveries.is_empty() {
            return (true_limit == 0).then_some("exempt: it goes back before it arrives");
        }
        // From this count a subscriber protects a message.
        let danger = (known_limit.min(20) / 2).max(2);
        if true_limit < known_limit
            && (true_limit < danger || !message.failures.is_empty() || self.plan.puts_order_first())
        {
            return Some("exempt: a policy lowers the limit");
        }
        // After a silence a cancel can reach the broker together with earlier acks, and overtake a delivery.
        if known_limit == 0 && message.deliveries.is_empty() && self.plan.cancel_races && self.ledger.stops > 0 {
            return Some("exempt: a limit of 0 or 1");
        }
        if known_limit == 0 && message.deliveries.iter().any(|it| self.silent_timeout(it).is_some()) {
            return Some("exempt: a limit of 0 or 1");
        }
        let was_left_over =
            |it: &Delivery| it.was_being_copied && !matches!(it.end, Some((End::Settled(Settlement::Ack), _)));
        if message.was_renewed && message.was_copied && message.deliveries.iter().any(was_left_over) {
            return Some("exempt: a renewal that was cut short has left a duplicate");
        }
        if !message.failures.is_empty() && self.plan.has_dead_queue() {
            let last = message.deliveries.last()?;
            let was_declined = message.nature == Nature::DeclinedAtFirst && last.was_begun;
            let was_lost = !matches!(last.end, Some((End::Settled(_) | End::Stop, _)));
            let case = "a message that has failed is lost at its last delivery";
            return (was_declined || was_lost).then_some(case).or(self.explain_return(message, last));
        }
        let mut counted = message.deliveries.iter().rev().filter(|delivery| self.was_counted(delivery));
        let last = counted.next()?;
        // Every return since it was in danger needs a reason.
        let is_renewed_late =
            self.plan.puts_order_first() || message.nature == Nature::Kills || !message.failures.is_empty();
        let more = if is_renewed_late { 0 } else { true_limit.saturating_sub(danger + 1) };
        // In an inbox a suspect runs alone for long only at the last.
        let had_company = |delivery: &Delivery| self.plan.user != User::Workers && delivery.was_begun;
        let are_explained =
            counted.take(more as usize).all(|it| had_company(it) || self.explain_return(message, it).is_some());
        self.explain_return(message, last).filter(|_| are_explained)
    }

    /// Whether a delivery went back in a way that counts toward the limit.
    fn was_counted(&self, delivery: &Delivery) -> bool {
        match delivery.end {
            _ if self.silent_timeout(delivery).is_some() => false,
            Some((End::Settled(Settlement::Nack), _)) => self.plan.profile < Profile::RabbitMq4_3,
            Some((End::Settled(how), _)) => how == Settlement::Reject,
            _ => true,
        }
    }

    /// Why a delivery that was in danger went back, and was not renewed.
    fn explain_return(&self, message: &Message, delivery: &Delivery) -> Option<&'static str> {
        let (end, ended_at) = delivery.end.unwrap_or((End::Cut, self.now));
        let is_loss = matches!(end, End::Crash | End::Kill | End::Cut | End::Timeout);
        // The close of a channel has to travel too.
        let on_the_way = self.plan.delay * if end == End::Stop { 2 } else { 1 };
        let is_unseen = !matches!(end, End::Settled(_)) && ended_at <= delivery.at + on_the_way;
        if delivery.was_being_copied {
            Some("exempt: the renewal fails, or is cut short")
        } else if is_unseen || self.is_unreachable(Some(delivery.link)) {
            Some("exempt: it goes back before it arrives")
        } else if is_loss && self.plan.known_limit() < 2 {
            Some("exempt: a limit of 0 or 1")
        } else if is_loss && end != End::Kill && self.plan.puts_order_first() {
            Some("exempt: order comes first")
        } else if is_loss
            && (end != End::Kill || self.plan.true_limit() < 5)
            && self.looks_like_a_killer(message, delivery)
        {
            Some("exempt: it can't be told from a message that kills")
        } else if end == End::Settled(Settlement::Reject) && !self.plan.has_dead_queue() {
            Some("a message fails after its renewal has failed").filter(|_| message.was_renewed)
        } else {
            None
        }
    }

    /// A process knows better once it has lived through a loss of the message, while it still held it.
    fn looks_like_a_killer(&self, message: &Message, delivery: &Delivery) -> bool {
        let is_known_loss = |earlier: &Delivery| {
            let was_held = |(end, at)| matches!(end, End::Cut | End::Timeout) && at > earlier.at + self.plan.delay;
            let may_have_been_acked = earlier.was_begun && message.is_handled;
            earlier.at < delivery.at
                && !may_have_been_acked
                && earlier.was_redelivered
                && earlier.end.is_some_and(was_held)
                && !self.is_unreachable(Some(earlier.link))
                && self.ledger.are_of_one_process(earlier.link, delivery.link)
        };
        !message.failures.is_empty() || !message.deliveries[message.entered_after..].iter().any(is_known_loss)
    }

    /// Reads the letters as a program would.
    pub(super) fn check_letters(&mut self) {
        let mut says_why = false;
        for letter in self.engine.queue(DEAD_QUEUE).into_iter().flat_map(|queue| queue.ready()) {
            let number = number_of(letter.body());
            let properties = letter.properties();
            let message = &self.ledger.messages[number];
            let headers = properties.headers().expect("it has died");
            let death = headers.get_array("x-death").and_then(|deaths| deaths.first()).and_then(Value::as_table);
            let attempts = headers.get_str("x-harebell-failed-attempts").and_then(|count| count.parse::<u32>().ok());
            let is_true = match death.and_then(|death| death.get_str("reason")) {
                Some("rejected") => self.is_rejected(message) || message.was_discarded,
                Some("delivery_limit") => message.has_died_at_limit || attempts >= self.plan.last_attempt(),
                _ => false,
            };
            require!(is_true, "a dead letter gives the true reason", "{number}: {death:?}");
            let is_told = match attempts {
                Some(attempt) => {
                    let error = error_text(number, attempt);
                    message.failures.contains(&attempt) && headers.get_str("x-harebell-failed-error") == Some(&error)
                }
                None => message.was_discarded || message.has_died_at_limit,
            };
            require!(is_told, "a subscriber's letter has the error and the attempts", "{number}: {headers:?}");
            says_why |= attempts.is_some();
        }
        if says_why {
            self.reach("a letter says why");
        }
    }

    fn letters(&self) -> Vec<usize> {
        let letters = self.engine.queue(DEAD_QUEUE).into_iter().flat_map(|queue| queue.ready());
        letters.map(|letter| number_of(letter.body())).collect()
    }

    pub(super) fn note_erased_letters(&mut self) {
        self.letters().into_iter().for_each(|number| self.ledger.messages[number].is_erased = true);
    }

    pub(super) fn check_that_none_is_lost(&mut self) {
        let letters = self.letters();
        let mut has_exemption = false;
        for (number, message) in self.ledger.messages.iter().enumerate().filter(|(_, message)| message.is_published) {
            let is_dead = match self.plan.has_dead_queue() {
                true => letters.contains(&number) || message.is_erased,
                false => message.is_given_up || message.has_died_at_limit,
            };
            if !message.is_handled && !is_dead {
                // RabbitMQ drops a letter that returns to a queue in which it reached the limit.
                // Version 3 does so too if an earlier letter said that, and the broker has written the latest.
                let is_old = self.plan.profile == Profile::RabbitMq3_10;
                let seems_so =
                    is_old && message.was_discarded && message.confirmed_copies > 0 && !self.is_rejected(message);
                has_exemption = (message.has_died_at_limit || seems_so) && self.plan.policy == Some(Policy::Cycle);
                require!(has_exemption, "no message is lost", "{number}, {:?}", message.nature);
            }
        }
        if has_exemption {
            self.reach("exempt: a policy sends the broker's own letter back");
        }
    }
}
