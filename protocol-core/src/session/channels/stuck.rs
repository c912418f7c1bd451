//! The regular check of every channel, which replaces one that its [watch](super::watch) finds stuck.

use std::time::{Duration, Instant};

use super::Channels;
use super::channel::{Channel, OnLink, ReportedTo};
use super::watch::{Finding, WaitsFor};
use crate::connection::CallId;
use crate::session::context::Context;
use crate::session::link::Link;
use crate::session::purpose::Purpose;
use crate::session::{Mode, State};
use crate::{Error, ErrorKind};

/// Checks come every `replay_timeout`, but no more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

fn interval(cx: &Context) -> Duration {
    cx.options.replay_timeout.max(SHORTEST_INTERVAL)
}

impl Channels {
    /// For a new link.
    pub(crate) fn restart_checks(&mut self, now: Instant) {
        self.check_at = now;
    }

    /// Whether it is time to check the channels. If it is, the next check is planned.
    pub(crate) fn begin_check(&mut self, cx: &Context) -> bool {
        let is_due = self.next_check().is_some_and(|at| at <= cx.now);
        if is_due {
            self.check_at = crate::after(cx.now, interval(cx));
        }
        is_due
    }
}

impl Channel {
    pub(crate) fn forget_old_settlements(&mut self, now: Instant) {
        if self.closing.is_none() {
            self.late_settlements.forget_if_old(now);
        }
    }

    /// True if the channel is stuck. The link then has the events of a channel that the broker has closed.
    pub(crate) fn check_progress(
        &mut self,
        link: &mut Link,
        cx: &Context,
        is_awaited: impl Fn(&Purpose) -> bool,
    ) -> bool {
        let Some(OnLink::Up { id: main_id, side_id }) = self.id else { return false };
        if self.state != State::Open || self.for_set_up {
            return false;
        }
        // Of a channel and its side channel, the one that waits is checked.
        let id = side_id.filter(|_| link.connection.oldest_call(main_id).is_none()).unwrap_or(main_id);
        let publish = self.ledger.oldest_in_flight().filter(|_| self.publishing_id() == Some(id));
        let call = link.connection.oldest_call(id);
        // A purge or a commit may rightly take long. Its caller decides how long, by its deadline.
        let is_excused =
            self.transaction.is_committing() || call.and_then(|call| link.purpose(call)).is_some_and(is_awaited);
        let message = match self.watch.check(WaitsFor { publish, call }, is_excused, interval(cx), cx.now) {
            Finding::Nothing => return false,
            Finding::Stuck => {
                "the broker has stopped answering on the channel, as it can while a quorum queue has no leader"
            }
            Finding::FirstPublishLost if !self.has_consumers_or_deliveries(link, main_id) => {
                self.watch.give_up_on_first_publish();
                "the broker has not confirmed the channel's first publish: its queue is stalled, or lost its leader"
            }
            Finding::NoProgress | Finding::FirstPublishLost => {
                self.watch.send_pings(self.key, id, link);
                return false;
            }
        };
        if self.mode != Mode::Unconfirmed {
            // Whatever is lost has an outcome that says so, and the next call need not fail.
            self.reported_to = Some(ReportedTo::Bystander);
        }
        link.connection.abandon_channel(main_id, Error::new(ErrorKind::Timeout, message));
        true
    }

    pub(crate) fn ping_answered(&mut self, ping: CallId, now: Instant) {
        self.watch.ping_answered(ping, now);
    }

    pub(crate) fn control_ping_answered(&mut self, ping: CallId, now: Instant) {
        self.watch.control_ping_answered(ping, now);
    }
}
