//! One pass over the messages that are in a queue at its start. Those that stay are kept as the [`Plan`] says, and in
//! the order in which they were found.

use log::Level::Warn;
use uuid::Uuid;

use super::copies::{Copied, Copies};
use super::plan::{Keeping, Plan, Purpose};
use super::reader::Reader;
use super::source::Source;
use super::window;
use crate::contain::{describe, log_contained};
use crate::log_target::PUBSUB;
use crate::pubsub::format::copy::MessageCopy;
use crate::pubsub::format::headers::SCAN;
use crate::{Delivery, Error, ErrorKind, Message, Result};

/// Before RabbitMQ 4.3 a quorum queue delivers at most two messages of high priority for each other one. So after this
/// many of a pass's own copies in a row, no other message is left.
const MOST_COPIES_IN_A_ROW: usize = 4;

const RISK: &str =
    "could not be replaced by a copy and is given back, which counts toward any delivery limit of the queue";

pub(super) struct Pass<'a> {
    source: &'a Source,
    plan: Plan,
    /// Marks the copies that this pass has put in the queue.
    id: String,
    login: Option<String>,
    reader: Reader<'a>,
    copies: Copies,
    window: usize,
    /// Of the messages that were there at the start: all, those not yet taken, and those that were gone.
    total: u32,
    left: u32,
    missed: u32,
    /// Once one message has been copied to the back, all behind it must follow.
    has_copied: bool,
    copies_in_a_row: usize,
    /// The last message had been given back before, so there may be more of those.
    is_among_returned: bool,
    /// The queue has refused a copy, and would refuse the next.
    is_stuck: bool,
}

impl<'a> Pass<'a> {
    /// However `work` ends, what it has not acked stays in the queue.
    pub(super) fn run<T>(source: &'a Source, plan: Plan, work: impl FnOnce(&mut Pass<'a>) -> Result<T>) -> Result<T> {
        let mut pass = Pass {
            source,
            id: Uuid::new_v4().simple().to_string(),
            login: source.connection().login(),
            reader: Reader::open(source.connection(), source.queue(), plan.may_consume)?,
            copies: Copies::new(source.connection()),
            plan,
            window: window::FIRST,
            total: 0,
            left: 0,
            missed: 0,
            has_copied: false,
            copies_in_a_row: 0,
            is_among_returned: false,
            is_stuck: false,
        };
        let mut result = pass.prepare().and_then(|()| work(&mut pass));
        for step in [Pass::keep_the_rest, Pass::give_back, |pass: &mut Pass<'a>| pass.reader.close()] {
            // A broker that is blocked or silent would make each further step wait as long again.
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout) {
                break;
            }
            let stepped = step(&mut pass);
            result = result.and_then(|value| stepped.map(|()| value));
        }
        result.inspect_err(|_| pass.reader.abandon())
    }

    /// Counts the messages, and refuses what would be unsafe or incomplete. It takes none.
    fn prepare(&mut self) -> Result<()> {
        let purpose = self.plan.purpose;
        let expects_consumers = matches!(purpose, Purpose::Move | Purpose::Peek { beside_consumers: true, .. });
        let messages = self.reader.count(!expects_consumers)?;
        if self.reader.has_company() {
            self.meet_another_reader()?;
        } else if !self.plan.may_consume && !expects_consumers {
            log_contained!(
                target: PUBSUB, Warn,
                "{}s of {:?} that another listing holds now would be missed without notice. Listings see each other \
                 only on a queue that is known not to be auto-delete, by the management API or by a user who may \
                 configure it",
                purpose.noun(), self.source.queue()
            );
        }
        if messages == 0 {
            self.plan.check_is_empty(self.source)?;
        } else {
            self.plan.check(messages)?;
            if self.plan.needs_copies() {
                self.copies.check().map_err(|cause| self.plan.without_copies(cause))?;
            }
        }
        self.total = messages;
        self.left = messages;
        Ok(())
    }

    /// A listing would show only a part. Two replays do no harm to each other.
    fn meet_another_reader(&self) -> Result<()> {
        match self.plan.purpose {
            Purpose::List | Purpose::Peek { beside_consumers: false, .. } => {
                let message = "it has another reader, such as a listing, a replay or a consumer, so only a part would \
                               be shown. Try again when that has ended";
                return Err(Error::new(ErrorKind::Interrupted, message));
            }
            Purpose::TakeLetters { .. } => log_contained!(
                target: PUBSUB, Warn,
                "{:?} has another reader, and the letters that it holds are not replayed or removed", self.source.queue()
            ),
            Purpose::Move | Purpose::Peek { .. } => {}
        }
        Ok(())
    }

    pub(super) fn has_more(&self) -> bool {
        self.left > 0
    }

    /// How many have been taken.
    pub(super) fn position(&self) -> u32 {
        self.total - self.left - self.missed
    }

    pub(super) fn noun(&self) -> &'static str {
        self.plan.purpose.noun()
    }

    /// The message at this place in the queue, from 1.
    pub(super) fn name(&self, place: u32) -> String {
        let noun = if self.plan.purpose.is_for_dead_letters() { "dead letter" } else { "message" };
        format!("{noun} {place} of {:?}", self.source.queue())
    }

    /// Tells the watcher how far the work is, if up to `wanted` more are to be taken. Says whether to go on.
    pub(super) fn report(&self, wanted: u32) -> bool {
        self.source.report(self.position(), self.position() + self.left.min(wanted))
    }

    /// How many the next `take` would ask for.
    pub(super) fn window_size(&self, wanted: u32) -> usize {
        self.window.min(self.reader.largest_window(self.left as usize)).min(wanted.min(self.left) as usize)
    }

    /// The next of the messages that were there at the start. Each must be acked, held or kept before the next call.
    pub(super) fn take(&mut self, wanted: u32) -> Result<Vec<Delivery>> {
        let was_alone = !self.reader.has_company();
        let size = self.window_size(wanted);
        let mut messages = self.reader.take(size)?;
        let is_empty = messages.is_empty();
        let next_size = window::next(size, &messages, |one| self.plan.may_be_at_limit(one));
        self.window = next_size.min(window::largest(self.plan.mean_size));
        let own_copies = self.take_out_own_copies(&mut messages);
        self.left -= messages.len() as u32;
        if is_empty || self.copies_in_a_row >= MOST_COPIES_IN_A_ROW {
            self.missed = std::mem::take(&mut self.left);
        }
        self.is_among_returned = messages.last().is_some_and(Delivery::redelivered);
        let mut result = self.keep_own_copies(own_copies);
        // Another reader has started at the same moment.
        if was_alone && self.reader.has_company() {
            result = result.and(self.meet_another_reader());
        }
        match result {
            Ok(()) => Ok(messages),
            Err(error) => {
                let _ = self.keep(messages);
                Err(error)
            }
        }
    }

    /// Not while windows are small, as they are for messages that may be at a delivery limit.
    pub(super) fn can_ask_ahead(&self) -> bool {
        self.window >= window::SMALLEST_AHEAD && self.reader.can_ask_ahead()
    }

    /// Asks for the window of the next `take` now. If that is not called, the messages are kept.
    pub(super) fn ask_ahead(&mut self, wanted: u32) {
        let size = self.window_size(wanted);
        if size > 0 {
            self.reader.ask_ahead(size);
        }
    }

    /// A copy overtakes messages of a lower priority.
    fn take_out_own_copies(&mut self, messages: &mut Vec<Delivery>) -> Vec<Delivery> {
        if !self.has_copied {
            return Vec::new();
        }
        let is_own = |message: &mut Delivery| {
            let is_own = message.header(SCAN).ok().flatten().is_some_and(|id| id.as_str() == Some(&self.id));
            self.copies_in_a_row = if is_own && !self.plan.nacks_are_free { self.copies_in_a_row + 1 } else { 0 };
            is_own
        };
        messages.extract_if(.., is_own).collect()
    }

    fn keep_own_copies(&mut self, copies: Vec<Delivery>) -> Result<()> {
        if !self.plan.nacks_are_free {
            return self.keep(copies);
        }
        // Priorities are strict there, so a new copy would only overtake again.
        copies.into_iter().for_each(|copy| self.reader.hold(copy));
        Ok(())
    }

    /// A listing fails if messages went before it came to them. For other queues that is to be expected.
    pub(super) fn check_none_missed(&self) -> Result<()> {
        let (missed, total, noun) = (self.missed, self.total, self.noun());
        let message =
            format!("{missed} of its {total} {noun}s were not shown: another reader took them, or they expired");
        match self.plan.purpose {
            _ if missed == 0 => {}
            Purpose::List => return Err(Error::new(ErrorKind::Interrupted, message)),
            Purpose::Peek { beside_consumers: false, .. } => {
                log_contained!(target: PUBSUB, Warn, "{:?}: {message}", self.source.queue());
            }
            _ => {}
        }
        Ok(())
    }

    /// Removes a message from the queue.
    pub(super) fn ack(&mut self, message: Delivery) {
        self.reader.ack(message);
    }

    /// Gives a message back at the end, for when the broker does not answer.
    pub(super) fn hold(&mut self, message: Delivery) {
        self.reader.hold(message);
    }

    /// Leaves messages in the queue, in the way that is safe there.
    pub(super) fn keep(&mut self, messages: Vec<Delivery>) -> Result<()> {
        self.keep_and_show(messages, &mut |_| ())
    }

    /// As `keep`. `show` may block or end the process, so it runs only once all of them are safe.
    pub(super) fn keep_and_show(&mut self, messages: Vec<Delivery>, show: &mut dyn FnMut(&Delivery)) -> Result<()> {
        let mut result = self.reader.check_link();
        let needs_copies = result.is_ok() && self.plan.keeping == Keeping::ByCopy && !self.is_stuck;
        let mut outcomes = if needs_copies { self.copy_to_the_back(&messages) } else { Vec::new() }.into_iter();
        for message in messages {
            let outcome = outcomes.next();
            let (noun, queue) = (self.noun(), self.source.queue());
            match &outcome {
                Some(Copied::Confirmed) => self.has_copied = true,
                Some(Copied::Impossible(cause)) => {
                    log_contained!(target: PUBSUB, Warn, "a {noun} of {queue:?} {RISK}: {}", describe(cause));
                }
                Some(Copied::Failed(cause)) if result.is_ok() => {
                    self.is_stuck = true;
                    result = Err(Error::caused_by(cause.kind(), format!("a {noun} {RISK}"), cause.clone()));
                }
                Some(Copied::Failed(_)) | None => {}
            }
            if result.is_ok() {
                show(&message);
            }
            match outcome {
                Some(Copied::Confirmed) => self.reader.ack(message),
                _ => self.reader.hold(message),
            }
        }
        result
    }

    fn copy_to_the_back(&mut self, messages: &[Delivery]) -> Vec<Copied> {
        let Pass { source, id, login, copies, .. } = self;
        let copy = |message| own_copy(message, source.queue(), id, login.as_deref());
        messages.iter().for_each(|message| copies.add(copy(message)));
        let mut outcomes = copies.finish();
        // A quorum queue that was full refuses a channel until much room is free, but takes a new channel.
        for (message, outcome) in messages.iter().zip(&mut outcomes) {
            for _ in 0..2 {
                if matches!(outcome, Copied::Failed(error) if error.kind() == ErrorKind::Nacked) {
                    *outcome = copy(message).map_or_else(Copied::Impossible, |copy| copies.send_alone(copy));
                }
            }
            if matches!(outcome, Copied::Failed(_)) {
                break;
            }
        }
        outcomes
    }

    /// Keeps further messages, until the pass can stop without changing their order.
    fn keep_the_rest(&mut self) -> Result<()> {
        while self.reader.has_asked_ahead() || self.has_more() && self.would_change_order() {
            self.report(u32::MAX);
            let messages = self.take(u32::MAX)?;
            self.keep(messages)?;
        }
        Ok(())
    }

    fn would_change_order(&self) -> bool {
        match self.plan.keeping {
            // The other reader would wait for as long as this takes, and the order is not this pass's to keep.
            _ if self.reader.has_company() => false,
            Keeping::InPlace => false,
            Keeping::BehindReturned => self.reader.holds_any() && self.is_among_returned,
            Keeping::AtTheBack => self.reader.holds_any(),
            Keeping::ByCopy => self.has_copied && !self.is_stuck,
        }
    }

    fn give_back(&mut self) -> Result<()> {
        match self.plan.keeping {
            Keeping::InPlace => self.reader.give_back_in_place(),
            _ => self.reader.give_back_in_order(),
        }
    }
}

fn own_copy<'m>(message: &'m Delivery, queue: &'m str, id: &str, login: Option<&str>) -> Result<Message<'m>> {
    Ok(MessageCopy::of(message, login)?.for_one_queue().into_message().header(SCAN, id).to(queue))
}
