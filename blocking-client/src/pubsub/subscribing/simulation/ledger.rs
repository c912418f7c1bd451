//! The true past of each message, from the broker's journal and from the handlers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use harebell_testkit::engine::{ChannelId, DeliveryTag, LinkId, Settlement};

use super::plan::{Nature, Plan, User, natures_and_times};

pub(super) fn number_of(body: &[u8]) -> usize {
    str::from_utf8(body).ok().and_then(|text| text.parse().ok()).expect("a body is a number")
}

/// How a delivery ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Settled(Settlement),
    Crash,
    /// A message killed the process.
    Kill,
    Cut,
    /// Its channel was closed, over this delivery or another.
    Timeout,
    Stop,
}

#[derive(Debug)]
pub(super) struct Delivery {
    pub(super) link: LinkId,
    pub(super) channel: ChannelId,
    pub(super) tag: DeliveryTag,
    pub(super) at: Instant,
    /// It is known not to be the first since the message came into its queue.
    pub(super) was_redelivered: bool,
    pub(super) was_begun: bool,
    pub(super) was_being_copied: bool,
    pub(super) end: Option<(End, Instant)>,
}

#[derive(Debug)]
pub(super) struct Message {
    pub(super) nature: Nature,
    pub(super) job_time: Duration,
    pub(super) deliveries: Vec<Delivery>,
    /// How many of those were before it, or a copy, last came into a queue.
    pub(super) entered_after: usize,
    pub(super) attempts: usize,
    /// The number of each attempt that failed, as its handler was told.
    pub(super) failures: Vec<u32>,
    pub(super) kills_when_calm: u32,
    pub(super) confirmed_copies: usize,
    /// When it was sent to the delay queues.
    pub(super) delayed_at: Option<Instant>,
    /// When it first came into its queue.
    pub(super) due_at: Option<Instant>,
    pub(super) has_expired: bool,
    /// It has come into the dead-letter queue.
    pub(super) has_been_a_letter: bool,
    pub(super) is_published: bool,
    pub(super) is_handled: bool,
    /// A subscriber has decided that it is not to be tried again.
    pub(super) is_given_up: bool,
    /// A renewal has been asked for.
    pub(super) was_renewed: bool,
    /// It has come into its queue more than once.
    pub(super) was_copied: bool,
    pub(super) was_discarded: bool,
    /// The broker gave it up at its limit.
    pub(super) has_died_at_limit: bool,
    /// Its letter was in the dead-letter queue when that was deleted.
    pub(super) is_erased: bool,
}

pub(super) struct Ledger {
    pub(super) messages: Vec<Message>,
    pub(super) stops: usize,
    /// A link, a channel or a process has been lost, or a handler was overdue at a stop.
    pub(super) has_had_loss: bool,
    pub(super) has_had_several_takers: bool,
    /// RabbitMQ 3.10 raises a consumer's prefetch for good when a message that it gives back dies at the limit.
    pub(super) has_extra_credit: bool,
    /// When a message was last delivered or begun that had gone back often enough to be run alone.
    pub(super) last_repeated_return: Option<Instant>,
    /// The links that have been silent or half-open. Their two ends may disagree on what is held.
    pub(super) unreachable: BTreeSet<LinkId>,
    /// For each link of a subscription, the first link of its process.
    pub(super) first_links: BTreeMap<LinkId, LinkId>,
}

impl Ledger {
    pub(super) fn new(plan: &mut Plan) -> Ledger {
        let message = |(nature, job_time)| Message {
            nature,
            job_time,
            deliveries: Vec::new(),
            entered_after: 0,
            attempts: 0,
            failures: Vec::new(),
            kills_when_calm: 0,
            confirmed_copies: 0,
            delayed_at: None,
            due_at: None,
            has_expired: false,
            has_been_a_letter: false,
            is_published: false,
            is_handled: false,
            is_given_up: false,
            was_renewed: false,
            was_copied: false,
            was_discarded: false,
            has_died_at_limit: false,
            is_erased: false,
        };
        Ledger {
            messages: natures_and_times(plan).into_iter().map(message).collect(),
            stops: 0,
            has_had_loss: false,
            has_had_several_takers: plan.takers > 1 || plan.batching.is_some() || plan.user == User::BatchInbox,
            has_extra_credit: false,
            last_repeated_return: None,
            unreachable: BTreeSet::new(),
            first_links: BTreeMap::new(),
        }
    }

    pub(super) fn are_of_one_process(&self, link: LinkId, other: LinkId) -> bool {
        self.first_links.get(&link).is_some_and(|first| self.first_links.get(&other) == Some(first))
    }

    pub(super) fn end_deliveries(&mut self, is_meant: impl Fn(&Delivery) -> bool, end: End, now: Instant) {
        let deliveries = self.messages.iter_mut().flat_map(|message| &mut message.deliveries);
        for delivery in deliveries.filter(|delivery| delivery.end.is_none() && is_meant(delivery)) {
            delivery.end = Some((end, now));
        }
    }
}

impl Message {
    pub(super) fn open_delivery(&mut self, link: Option<LinkId>) -> impl Iterator<Item = &mut Delivery> {
        self.deliveries.iter_mut().filter(move |delivery| Some(delivery.link) == link && delivery.end.is_none())
    }
}
