//! Finds a channel that the broker no longer serves, on a link that is sound, and replaces it.
//!
//! A RabbitMQ channel that first uses a quorum queue during an election can wait a minute or more for the old leader,
//! and does nothing else meanwhile. A new channel finds the new leader.
//!
//! A channel that has made no progress between two checks is pinged, and a second ping follows on a spare channel. It
//! is stuck if only the second is answered. So a slow link, an alarm, or a queue that is slow to confirm never counts.
//!
//! A channel can also answer pings and yet never confirm. RabbitMQ registers a channel with a quorum queue at its first
//! publish, and if the leader dies in that moment, the next leader does not know the channel. Its publishes then go to
//! the dead leader for good. That looks the same as a queue without a majority, whose publishes are best left waiting.
//! So it is assumed only of a channel's very first publish, after a long time, and once. A channel that consumes is
//! spared, since a wrong guess could delete an auto-delete queue with its messages.

use std::time::{Duration, Instant};

use crate::connection::CallId;
use crate::session::ChannelKey;
use crate::session::link::{Link, PING};
use crate::session::purpose::Purpose;
use crate::wire::ChannelId;

/// A channel that is stuck again and again is given twice as long each time, this many times at most.
const MOST_DOUBLINGS: u32 = 4;

/// The number that the broker gives a channel's first publish.
const FIRST_PUBLISH: u64 = 1;
/// For this long a channel may answer pings without confirming its first publish.
const FIRST_CONFIRM_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Watch {
    /// At the last check.
    waits_for: WaitsFor,
    ping: Option<CallId>,
    /// Since when the broker is known to have the ping.
    unanswered_since: Option<Instant>,
    /// Since when the channel has answered every ping, and nothing else that it waits for.
    answers_only_pings_since: Option<Instant>,
    has_given_up: bool,
    has_lost_a_first_publish: bool,
    replacements_in_a_row: u32,
}

/// The oldest things that a channel has had no answer to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct WaitsFor {
    pub(super) publish: Option<u64>,
    pub(super) call: Option<CallId>,
}

impl Watch {
    /// Whether the channel is being closed for being stuck.
    pub(super) fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    pub(super) fn start_again(&mut self) {
        let Watch { has_lost_a_first_publish, replacements_in_a_row, .. } = *self;
        *self = Watch { has_lost_a_first_publish, replacements_in_a_row, ..Watch::default() };
    }

    /// Compares what the channel waits for with the last check, and says what to do about it.
    pub(super) fn check(&mut self, waits_for: WaitsFor, is_excused: bool, interval: Duration, now: Instant) -> Finding {
        let before = std::mem::replace(&mut self.waits_for, waits_for);
        let answers_only_pings_since = self.answers_only_pings_since.take();
        if waits_for == WaitsFor::default() {
            self.replacements_in_a_row = 0;
        } else if is_excused || before.publish != waits_for.publish {
            self.unanswered_since = self.unanswered_since.and(Some(now));
        } else if self.ping.is_none() && before == waits_for {
            self.answers_only_pings_since = answers_only_pings_since;
            return if self.seems_to_have_lost_first_publish(now) {
                Finding::FirstPublishLost
            } else {
                Finding::NoProgress
            };
        } else if let Some(since) = self.unanswered_since {
            let time_allowed = (interval / 2).saturating_mul(1 << self.replacements_in_a_row);
            if crate::after(since, time_allowed) <= now {
                self.has_given_up = true;
                self.replacements_in_a_row = MOST_DOUBLINGS.min(self.replacements_in_a_row + 1);
                return Finding::Stuck;
            }
        }
        Finding::Nothing
    }

    pub(super) fn give_up_on_first_publish(&mut self) {
        self.has_given_up = true;
        self.has_lost_a_first_publish = true;
    }

    fn seems_to_have_lost_first_publish(&self, now: Instant) -> bool {
        self.waits_for.publish == Some(FIRST_PUBLISH)
            && !self.has_lost_a_first_publish
            && self.answers_only_pings_since.is_some_and(|since| crate::after(since, FIRST_CONFIRM_TIME) <= now)
    }

    pub(super) fn send_pings(&mut self, key: ChannelKey, id: ChannelId, link: &mut Link) {
        link.on_spare_channel(|link, spare| {
            let ping = link.call(id, &PING, Purpose::Ping(key))?;
            self.ping = Some(ping);
            link.call(spare, &PING, Purpose::ControlPing(key, ping))
        });
    }

    pub(super) fn ping_answered(&mut self, ping: CallId, now: Instant) {
        if self.ping == Some(ping) {
            self.ping = None;
            self.unanswered_since = None;
            self.answers_only_pings_since.get_or_insert(now);
        }
    }

    pub(super) fn control_ping_answered(&mut self, ping: CallId, now: Instant) {
        if self.ping == Some(ping) {
            self.unanswered_since = Some(now);
        }
    }
}

/// What a check has found.
pub(super) enum Finding {
    Nothing,
    /// The channel is to be pinged.
    NoProgress,
    /// The channel answers nothing, and is to be replaced.
    Stuck,
    /// The channel answers pings, and has not confirmed its first publish for a long time.
    FirstPublishLost,
}
