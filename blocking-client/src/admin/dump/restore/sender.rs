//! Publishing messages with many confirms on the way, and keeping count of what became of each.
//!
//! The broker refuses a message by closing the channel, which leaves all others on it in doubt. So a message that it
//! might refuse is sent alone.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use log::Level::Warn;

use super::target::Target;
use crate::admin::dump::decode::Stored;
use crate::admin::dump::line_ranges::NO_END;
use crate::contain::{describe, log_contained};
use crate::deadline::time_since;
use crate::log_target::ADMIN;
use crate::pubsub::format::copy::for_restoring;
use crate::{
    Channel, Confirmation, Connection, Error, ErrorKind, Message, Outcome, Properties, ReplyCode, Result, sync,
};

/// The most messages, and bytes of bodies, that wait for their confirms. A lost link leaves these in doubt.
const WINDOW: usize = 4096;
const WINDOW_BYTES: usize = 32 << 20;
/// A body that any broker takes.
const SMALL_BODY: usize = 1024;
/// RabbitMQ refuses a time to live of more than ten years.
const LONGEST_EXPIRATION: u64 = 315_360_000_000;

/// How long to wait before asking the caller again whether to go on.
const SLICE: Duration = Duration::from_millis(100);
/// After the caller has said to stop, how long the broker may be silent.
const GRACE: Duration = Duration::from_secs(3);

/// How far a [`Restore`](crate::admin::Restore) is.
#[derive(Clone, Copy, Debug, Default)]
pub struct RestoreProgress {
    line: u64,
    restored: u64,
}

impl RestoreProgress {
    /// The number of the line that is being read.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// How many messages the broker has confirmed.
    pub fn restored(&self) -> u64 {
        self.restored
    }
}

/// What became of the messages.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) restored: u64,
    /// How many the broker can't take, and why not the first.
    pub(super) skipped: Option<(u64, Error)>,
    /// From each message that was sent and not acked, up to the next that was acked.
    pub(super) unacked: Vec<RangeInclusive<u64>>,
    /// How many of those may have arrived all the same.
    pub(super) in_doubt: u64,
    /// Why no more are sent.
    pub(super) halt: Option<Error>,
}

impl Tally {
    fn note_acked(&mut self, line: u64) {
        self.restored += 1;
        if let Some(open) = self.unacked.last_mut().filter(|range| *range.end() == NO_END) {
            *open = *open.start()..=line - 1;
        }
    }

    fn note_unacked(&mut self, line: u64) {
        if self.unacked.last().is_none_or(|range| *range.end() != NO_END) {
            self.unacked.push(line..=NO_END);
        }
    }
}

struct Sent {
    line: u64,
    size: usize,
    is_alone: bool,
    confirmation: Confirmation,
}

pub(super) struct Sender<'a> {
    connection: &'a Connection,
    target: Target<'a>,
    login: Option<String>,
    /// There is none at first and after a refusal.
    channel: Option<Channel>,
    window: VecDeque<Sent>,
    window_bytes: usize,
    /// The largest body that the broker is known to take.
    largest_body: usize,
    tally: Tally,
    line: u64,
    go_on: &'a mut dyn FnMut(RestoreProgress) -> bool,
    is_stopped: bool,
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        connection: &'a Connection,
        target: Target<'a>,
        go_on: &'a mut dyn FnMut(RestoreProgress) -> bool,
    ) -> Sender<'a> {
        Sender {
            connection,
            target,
            login: connection.login(),
            channel: None,
            window: VecDeque::new(),
            window_bytes: 0,
            largest_body: SMALL_BODY,
            tally: Tally::default(),
            line: 0,
            go_on,
            is_stopped: false,
        }
    }

    /// Takes the outcomes that have come, and says whether to go on.
    pub(super) fn poll(&mut self, line: u64) -> bool {
        self.line = line;
        while let Some(outcome) = self.window.front().and_then(|oldest| oldest.confirmation.try_outcome()) {
            self.settle_oldest(outcome);
        }
        self.ask_caller();
        self.goes_on()
    }

    /// Sends or skips a message. It gives `false` if it has done neither, since the restore is to end.
    pub(super) fn send(&mut self, line: u64, stored: Stored<'_>) -> bool {
        if !self.poll(line) {
            return false;
        }
        let sent = self.prepare(stored).and_then(|message| self.send_in_turn(&message));
        sent.unwrap_or_else(|cause| {
            let is_skipped = matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::Malformed);
            if is_skipped {
                self.skip(line, cause);
            } else {
                self.halt(cause);
            }
            is_skipped
        })
    }

    /// Waits for the outcomes that are still due.
    pub(super) fn finish(mut self) -> Tally {
        self.drain();
        if self.tally.halt.is_none() && !self.is_stopped {
            self.target.warn_if_short_of(self.tally.restored);
        }
        self.tally
    }

    fn goes_on(&self) -> bool {
        !self.is_stopped && self.tally.halt.is_none()
    }

    fn ask_caller(&mut self) {
        if !self.is_stopped {
            self.is_stopped = !(self.go_on)(RestoreProgress { line: self.line, restored: self.tally.restored });
        }
    }

    fn prepare<'m>(&mut self, stored: Stored<'m>) -> Result<Message<'m>>
    where
        'a: 'm,
    {
        let message = match stored {
            Stored::Whole(message) => *message,
            Stored::Undecodable { raw_properties } => {
                Properties::decode(&raw_properties)?;
                return Err(Error::new(ErrorKind::Malformed, "a message can't be published with raw properties"));
            }
        };
        self.target.check_headers(&message)?;
        Ok(for_restoring(message, self.login.as_deref()).to(self.target.name()))
    }

    fn send_in_turn(&mut self, message: &Message<'_>) -> Result<bool> {
        let size = message.body().len();
        let is_alone = size > self.largest_body || may_be_refused(message.properties());
        if is_alone {
            self.drain();
        }
        while self.goes_on() && (self.window.len() >= WINDOW || self.window_bytes >= WINDOW_BYTES) {
            self.await_oldest();
        }
        if self.goes_on() && self.target.take_room(message).is_err() {
            self.drain();
            self.target.count_again();
            self.target.take_room(message).unwrap_or_else(|cause| self.halt(cause));
        }
        let Some(confirmation) = self.publish(message)? else { return Ok(false) };
        self.window.push_back(Sent { line: self.line, size, is_alone, confirmation });
        self.window_bytes += size;
        if is_alone {
            self.drain();
        }
        Ok(true)
    }

    /// `None` if the restore is to end before there is room for the message.
    fn publish(&mut self, message: &Message<'_>) -> Result<Option<Confirmation>> {
        let mut since = None;
        while self.goes_on() {
            let channel = match &self.channel {
                Some(channel) => channel,
                None => self.channel.insert(self.connection.channel()?),
            };
            // A publish that waited out a lost link would overtake the messages that the loss left in doubt.
            let may_wait = self.window.is_empty();
            match channel.with_timeout(if may_wait { SLICE } else { Duration::ZERO }).publish(message) {
                Err(error) if error.kind() == ErrorKind::Timeout && !may_wait => self.await_oldest(),
                Err(error) if error.kind() == ErrorKind::Timeout => {
                    self.check_patience(*since.get_or_insert_with(sync::now))?;
                    self.poll(self.line);
                }
                published => return published.map(Some),
            }
        }
        Ok(None)
    }

    fn drain(&mut self) {
        while !self.window.is_empty() {
            self.await_oldest();
        }
    }

    /// If the broker stays silent, it gives up on the whole window.
    fn await_oldest(&mut self) {
        let since = sync::now();
        while let Some(oldest) = self.window.front() {
            if let Ok(outcome) = oldest.confirmation.outcome_timeout(SLICE) {
                self.settle_oldest(outcome);
                return self.ask_caller();
            }
            self.ask_caller();
            if let Err(silence) = self.check_patience(since) {
                while let Some(oldest) = self.window.front() {
                    let outcome = oldest.confirmation.try_outcome();
                    self.settle_oldest(outcome.unwrap_or_else(|| Outcome::Unknown(silence.clone())));
                }
            }
        }
    }

    fn check_patience(&self, since: Instant) -> Result<()> {
        let timeout = self.connection.timeout();
        let patience = if self.goes_on() { timeout } else { timeout.min(GRACE) };
        if time_since(since) < patience {
            return Ok(());
        }
        let why = match self.connection.blocked() {
            Some(reason) => format!("the broker has blocked the connection ({reason:?})"),
            None => "the broker does not answer".into(),
        };
        let ending = if self.is_stopped { "it was stopped".into() } else { format!("timed out after {patience:?}") };
        Err(Error::new(ErrorKind::Timeout, format!("{ending}, and {why}")))
    }

    fn settle_oldest(&mut self, outcome: Outcome) {
        let Some(Sent { line, size, is_alone, .. }) = self.window.pop_front() else { return };
        self.window_bytes -= size;
        let cause = match outcome {
            Outcome::Acked => {
                self.tally.note_acked(line);
                self.largest_body = self.largest_body.max(size);
                return;
            }
            Outcome::Nacked => Error::new(ErrorKind::Nacked, "the queue is full or unavailable"),
            Outcome::Returned(_) => Error::new(ErrorKind::Returned, "the queue has been deleted"),
            Outcome::Unknown(cause) => match cause.close_reason() {
                Some(reason) if is_alone && reason.reply_code() == ReplyCode::PRECONDITION_FAILED => {
                    self.channel = None;
                    return self.skip(line, Error::new(ErrorKind::Broker, format!("the broker refused it: {reason}")));
                }
                // The broker checks the permission first, and takes nothing on the channel after that.
                Some(reason) if reason.reply_code() == ReplyCode::ACCESS_REFUSED => {
                    Error::new(ErrorKind::Broker, format!("the broker refused a message: {reason}"))
                }
                _ => {
                    self.tally.in_doubt += 1;
                    cause
                }
            },
        };
        self.tally.note_unacked(line);
        self.halt(cause);
    }

    fn skip(&mut self, line: u64, cause: Error) {
        log_contained!(target: ADMIN, Warn, "line {line} is skipped: {}", describe(&cause));
        let first = || (0, Error::caused_by(cause.kind(), format!("line {line}"), cause));
        self.tally.skipped.get_or_insert_with(first).0 += 1;
    }

    fn halt(&mut self, cause: Error) {
        self.tally.halt.get_or_insert(cause);
    }
}

fn may_be_refused(properties: &Properties<'_>) -> bool {
    let is_valid = |millis: &str| millis.parse().is_ok_and(|millis: u64| millis <= LONGEST_EXPIRATION);
    properties.expiration().is_some_and(|millis| !millis.to_str().is_ok_and(is_valid))
        || properties.reply_to().is_some_and(|queue| *queue == "amq.rabbitmq.reply-to")
}
