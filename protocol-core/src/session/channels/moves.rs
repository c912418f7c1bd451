//! Moves a channel whose publishes are nacked to a new channel at the broker, without the application noticing.
//!
//! In RabbitMQ 3.8.10 to 3.12.4, a channel that first publishes to a quorum queue just after the leader's node has died
//! keeps asking that node, and nacks until it is back. A new channel finds the new leader.
//!
//! Those nacks look like the nacks of a full queue, so a move must cost nothing. It is made when the old channel owes
//! no outcome and no reply, which keeps the order. Until then new publishes are accepted, but held back. If closing the
//! old channel would disturb a consumer or a delivery, it stays open for those, and the new one is a *side channel* for
//! publishes and topology. An error on either closes both, as if they were one.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Channels;
use super::channel::{Channel, OnLink};
use crate::session::context::Context;
use crate::session::link::Link;
use crate::session::purpose::Purpose;
use crate::session::{ChannelKey, ConsumerKey, State};
use crate::wire::{ChannelId, Method};
use crate::{Error, ErrorKind, Result};

const AFFECTED_VERSIONS: RangeInclusive<(u32, u32, u32)> = (3, 8, 10)..=(3, 12, 4);

/// From a nack to the move. It doubles with each move, and starts again after the longest wait without a nack.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(32);
/// Publishes are held back only while outcomes come at least this often, so that a slow queue does not delay the
/// others.
const HOLD_TIME: Duration = Duration::from_secs(1);

impl Channels {
    /// Outcomes have come on a channel, and they are nacks or it is holding publishes back.
    #[cold]
    pub(super) fn plan_move(&mut self, key: ChannelKey, cx: &Context) {
        let Some(Channel { moves, .. }) = self.by_key.get_mut(&key) else { return impossible!("an unknown channel") };
        if moves.is_holding {
            self.moves_due.insert(key, crate::after(cx.now, HOLD_TIME));
        } else if !self.moves_due.contains_key(&key)
            && cx.options.recover
            && cx.server.rabbitmq_version().is_some_and(|version| AFFECTED_VERSIONS.contains(&version))
        {
            let is_recent = moves.last_ended.is_some_and(|at| cx.now < crate::after(at, LONGEST_WAIT));
            moves.wait = if is_recent { LONGEST_WAIT.min(moves.wait * 2) } else { FIRST_WAIT };
            self.moves_due.insert(key, crate::after(cx.now, moves.wait));
        }
    }

    pub(crate) fn advance_moves(
        &mut self,
        link: &mut Link,
        cx: &mut Context,
        takes_direct_replies: impl Fn(ConsumerKey) -> bool,
    ) {
        if self.moves_due.is_empty() {
            return;
        }
        for (key, due) in self.moves_due.clone() {
            let is_due = due <= cx.now;
            let Some(channel) = self.by_key.get_mut(&key).filter(|channel| is_due || channel.moves.is_holding) else {
                continue;
            };
            // RabbitMQ takes a request for a direct reply only on the channel that consumes the replies.
            let may_move =
                channel.state == State::Open && channel.flowing && !channel.consumers().any(&takes_direct_replies);
            let has_ended = if !may_move {
                true
            } else if channel.is_drained(link) {
                channel.move_now(link, cx);
                true
            } else if !channel.moves.is_holding {
                channel.moves.is_holding = true;
                self.moves_due.insert(key, crate::after(cx.now, HOLD_TIME));
                false
            } else {
                is_due
            };
            if has_ended {
                // Whether the move was made or called off, the next nack plans another.
                self.moves_due.remove(&key);
                channel.moves.is_holding = false;
                channel.moves.last_ended = Some(cx.now);
                channel.send_held(link);
            }
        }
    }
}

impl Channel {
    /// Whether the channel that it publishes on owes no outcome and no reply.
    fn is_drained(&self, link: &Link) -> bool {
        self.ledger.oldest_in_flight().is_none()
            && self.publishing_id().is_some_and(|id| link.connection.oldest_call(id).is_none())
    }

    /// Whether its own channel at the broker has nothing that a new one would lack.
    fn can_be_replaced(&self, link: &Link, id: ChannelId) -> bool {
        !self.has_consumers_or_deliveries(link, id)
            && self.shared_prefetch == 0
            && !self.late_settlements.are_at_risk()
            && link.connection.oldest_call(id).is_none()
    }

    pub(super) fn has_consumers_or_deliveries(&self, link: &Link, id: ChannelId) -> bool {
        !self.consumers.is_empty() || !self.draining.is_empty() || link.connection.has_unsettled(id)
    }

    fn move_now(&mut self, link: &mut Link, cx: &mut Context) {
        let generation = cx.next_key();
        let Some(OnLink::Up { id: old, side_id }) = self.id else {
            return impossible!("an open channel that is not up");
        };
        let replaces = self.can_be_replaced(link, old);
        // The application may need the numbers itself.
        let are_numbers_scarce = link.channels().len() >= usize::from(cx.server.channel_max() / 2);
        if !replaces && side_id.is_none() && are_numbers_scarce {
            return;
        }
        let Ok(new) = link.connection.open_channel() else { return };
        // This can't fail: the old channel has confirms, so the broker supports them.
        let _ = link.call(new, &Method::ConfirmSelect { no_wait: false }, Purpose::Ignored);
        link.add_channel(new, self.key);
        if let Some(side) = side_id {
            link.retire(side);
        }
        if replaces {
            link.retire(old);
            self.id = Some(OnLink::Up { id: new, side_id: None });
            self.generation = generation;
            self.prefetch_sent = Some(0);
        } else {
            self.id = Some(OnLink::Up { id: old, side_id: Some(new) });
        }
    }

    /// Closes its side channel, if it has one. It fails with `WouldBlock` while that owes an answer.
    pub(crate) fn leave_side_channel(&mut self, link: &mut Link) -> Result<()> {
        let Some(OnLink::Up { id, side_id: Some(side) }) = self.id else { return Ok(()) };
        if !self.is_drained(link) {
            return Err(Error::new(ErrorKind::WouldBlock, "the broker has not confirmed the channel's publishes yet"));
        }
        self.id = Some(OnLink::Up { id, side_id: None });
        link.retire(side);
        Ok(())
    }

    /// One of its two channels at the broker has closed. Fails the other with the same error, if it is still open, and
    /// says whether it was.
    pub(crate) fn fail_other_half(&mut self, error: &Error, link: &mut Link) -> bool {
        let Some(other) = self.ids().find(|id| link.channel_key(*id) == Some(self.key)) else { return false };
        self.moves.has_lost_a_half = true;
        link.connection.abandon_channel(other, error.clone());
        true
    }
}
