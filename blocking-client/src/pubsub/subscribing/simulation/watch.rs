//! The rules for a subscription as a whole: its timer, its prefetch, its takers and its stop.

use std::time::{Duration, Instant};

use harebell_core::session::{ConsumerKey, ConsumerStatus};
use harebell_testkit::engine::LinkId;

use super::client::Client;
use super::plan::{Mix, QUEUE, millis};
use super::report::{require, trace};
use super::world::World;
use crate::pubsub::subscribing::machine::Written;

/// How long after its deadline a stop may end.
const GRACE: Duration = Duration::from_millis(500);
/// How long a message that keeps returning may run alone.
const LONGEST_TIME_ALONE: Duration = Duration::from_secs(60);
const MOST_STARTS: u64 = 20;
/// No message may wait behind a job this long. That can take a new consumer for each.
const SLOW: Duration = Duration::from_secs(5);

/// What the rules need to know of a subscription at one moment.
pub(super) struct Snapshot {
    pub(super) name: usize,
    pub(super) consumer: ConsumerKey,
    /// When the controller next wakes for the machine.
    pub(super) timer: Option<Instant>,
    pub(super) has_work: bool,
    pub(super) has_jobs: bool,
    pub(super) free_takers: usize,
    pub(super) is_paused: bool,
    pub(super) stopped_at: Option<Instant>,
    pub(super) overdue_at_end: Option<usize>,
}

pub(super) struct Watch {
    status: ConsumerStatus,
    /// Since then a taker has been free, although the queue had messages.
    starved_since: Option<Instant>,
    has_stopped: bool,
    first_link: Option<LinkId>,
}

impl Watch {
    pub(super) fn new() -> Watch {
        Watch { status: ConsumerStatus::default(), starved_since: None, has_stopped: false, first_link: None }
    }

    /// Follows each update of the machine.
    pub(super) fn check_update(&mut self, seen: &Snapshot, written: Written, client: &Client, world: &mut World) {
        require!(seen.timer.is_none_or(|due| due > world.now), "the machine's timer never spins", "{:?}", world.time());
        require!(seen.stopped_at.is_none() || !seen.has_work, "nothing begins while stopping", "");

        let status = client.session.consumer_status(seen.consumer);
        let before = std::mem::replace(&mut self.status, status);
        if status != before {
            trace!(world, "process {}: {status:?}", seen.name);
            if let Some(link) = client.link() {
                world.ledger.first_links.insert(link, *self.first_link.get_or_insert(link));
            }
        }
        if (status.channel_opening, status.timeouts) != (before.channel_opening, before.timeouts) {
            self.starved_since = None;
        } else if status.prefetch != before.prefetch {
            world.reach("a consumer is restarted");
            require!(!world.plan.has_single_consumer, "a single active consumer keeps its prefetch", "{status:?}");
        }
        let is_kept = world.plan.prefetch.is_none_or(|fixed| status.prefetch == fixed);
        require!(is_kept, "a fixed prefetch is never changed", "{status:?}");
        let most_starts = MOST_STARTS + if world.plan.job_time >= SLOW { world.plan.messages as u64 } else { 0 };
        let is_restless = world.plan.mix == Mix::Steady && status.starts > most_starts;
        require!(!is_restless, "steady traffic does not keep restarting the consumer", "{status:?}");

        if let Some(overdue) = seen.overdue_at_end.filter(|_| !self.has_stopped) {
            self.has_stopped = true;
            check_end_of_stop(seen, overdue, written, client, world);
        }
    }

    /// Follows each moment, once nothing more is due.
    pub(super) fn check_at_rest(&mut self, seen: &Snapshot, client: &Client, world: &mut World) {
        let is_late = seen.stopped_at.is_some_and(|at| world.now >= at + world.plan.shutdown_timeout + GRACE);
        require!(!is_late || self.has_stopped, "a stop keeps its deadline", "at {:?}", world.time());

        if let Some(since) = self.starved_since {
            let is_short = world.now - since <= millis(1500) + 30 * world.plan.delay;
            require!(is_short, "every taker gets to work on a backlog", "process {} at {:?}", seen.name, world.time());
        }
        let is_starved = world.plan.chooses_prefetch()
            && seen.free_takers > 0
            && !seen.is_paused
            && client.link().is_some()
            && !world.is_unreachable(client.link())
            && world.ledger.last_repeated_return.is_none_or(|at| world.now > at + LONGEST_TIME_ALONE)
            && world.engine.queue(QUEUE).is_some_and(|queue| queue.ready_count() > 0)
            && !world.has_overdue_delivery(client.link());
        self.starved_since = is_starved.then(|| self.starved_since.unwrap_or(world.now));
    }
}

fn check_end_of_stop(seen: &Snapshot, overdue: usize, written: Written, client: &Client, world: &mut World) {
    let is_past_deadline = seen.stopped_at.is_some_and(|at| world.now >= at + world.plan.shutdown_timeout);
    let is_in_use = overdue > 0 || seen.has_jobs;
    require!(is_past_deadline || !is_in_use, "a stop waits for handlers until its deadline", "{overdue} overdue");
    if overdue > 0 {
        world.ledger.has_had_loss = true;
        world.reach("a handler is overdue at a stop");
    }
    if written.calls && world.plan.has_single_consumer {
        world.reach("a consumer leaves without a cancel");
    }
    if is_past_deadline && world.is_unreachable(client.link()) {
        world.reach("a stop meets a silent broker");
    }
}
