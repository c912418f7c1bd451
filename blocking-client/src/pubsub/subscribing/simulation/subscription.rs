//! A machine, with stand-ins for its controller and its takers. They call it when the threads would, and no more often.

use std::time::{Duration, Instant};

use harebell_core::session::ConsumerKey;

use super::batches::{BatchRun, Member};
use super::client::Client;
use super::copier::Copier;
use super::handler::{Ending, error_text};
use super::ledger::{End, number_of};
use super::plan::{User, millis};
use super::report::{require, trace};
use super::watch::{Snapshot, Watch};
use super::world::World;
use crate::pubsub::error::Fault;
use crate::pubsub::subscribing::machine::{Attempt, DeliveryId, Key, Machine, Request, Rules, Task, Verdict};
use crate::pubsub::subscribing::received::Received;

const BATCH: usize = 100;
/// How long the user of an inbox waits for the next message of a batch.
const BATCH_TIMEOUT: Duration = Duration::from_secs(10);

struct Job {
    id: DeliveryId,
    /// The first message of its batch, which stands for its taker.
    batch: DeliveryId,
    number: usize,
    attempt: u32,
    ending: Ending,
    /// `None` until its batch has an end for it.
    ends_at: Option<Instant>,
}

pub(super) struct Subscription {
    name: usize,
    machine: Machine,
    consumer: ConsumerKey,
    pub(super) copier: Copier,
    watch: Watch,
    jobs: Vec<Job>,
    batches: Vec<BatchRun>,
    takers: usize,
    pub(super) is_paused: bool,
    stopped_at: Option<Instant>,
    /// The takers that have asked for a message, and got none.
    idle_takers: usize,
    /// A batch is being settled, so no more are pulled.
    is_settling_batch: bool,
}

impl Subscription {
    pub(super) fn new(
        name: usize,
        rules: Rules,
        takers: usize,
        consumer: ConsumerKey,
        client: &mut Client,
        world: &mut World,
    ) -> Subscription {
        let mut subscription = Subscription {
            name,
            machine: Machine::new(rules, world.now),
            consumer,
            copier: Copier::new(client.session.server(), world),
            watch: Watch::new(),
            jobs: Vec::new(),
            batches: Vec::new(),
            takers: if world.plan.user == User::BatchInbox { BATCH } else { takers },
            is_paused: false,
            stopped_at: None,
            idle_takers: 0,
            is_settling_batch: false,
        };
        subscription.update(client, world, |_, _| ());
        subscription
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        let calls = self.batches.iter().map(BatchRun::call_ends_at);
        self.jobs
            .iter()
            .filter_map(|job| job.ends_at)
            .chain(calls)
            .chain(self.timer())
            .chain(self.copier.next_timeout())
            .min()
    }

    pub(super) fn stop_deadline_once_done(&self) -> Option<Instant> {
        self.machine.overdue_at_end().and(self.machine.stop_deadline())
    }

    pub(super) fn stop(&mut self, client: &mut Client, world: &mut World) {
        world.ledger.stops += 1;
        self.stopped_at.get_or_insert(world.now);
        self.update(client, world, |_, _| ());
    }

    pub(super) fn set_paused(&mut self, is_paused: bool, client: &mut Client, world: &mut World) {
        self.is_paused = is_paused;
        self.update(client, world, |machine, _| machine.set_paused(is_paused));
    }

    pub(super) fn set_workers(&mut self, workers: usize, client: &mut Client, world: &mut World) {
        world.ledger.has_had_several_takers |= workers > 1;
        self.takers = workers;
        self.update(client, world, |machine, _| machine.set_workers(workers));
    }

    pub(super) fn watch(&mut self, client: &Client, world: &mut World) {
        self.watch.check_at_rest(&self.snapshot(), client, world);
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            name: self.name,
            consumer: self.consumer,
            timer: self.timer(),
            has_work: self.machine.has_work(),
            has_jobs: !self.jobs.is_empty(),
            free_takers: self.free_takers(),
            is_paused: self.is_paused,
            stopped_at: self.stopped_at,
            overdue_at_end: self.machine.overdue_at_end(),
        }
    }

    /// When the controller next wakes for the machine.
    fn timer(&self) -> Option<Instant> {
        self.machine.next_timeout().filter(|_| self.machine.overdue_at_end().is_none())
    }

    /// How many takers want a message.
    fn free_takers(&self) -> usize {
        let is_taking = self.stopped_at.is_none() && !self.is_settling_batch;
        if is_taking { self.takers.saturating_sub(self.busy_takers()) } else { 0 }
    }

    fn busy_takers(&self) -> usize {
        self.jobs.chunk_by(|job, next| job.batch == next.batch).count()
    }

    /// Says whether anything was due, or how the process ends.
    pub(super) fn step(&mut self, has_event: bool, client: &mut Client, world: &mut World) -> Result<bool, End> {
        let mut was_busy = self.copier.step(world);
        while let Some((id, is_confirmed)) = self.copier.poll_answer() {
            was_busy = true;
            self.update(client, world, |machine, now| machine.copy_ended(id, is_confirmed, now));
        }
        let has_deliveries = self.machine.awaits_deliveries() && client.session.is_readable(self.consumer);
        let is_due = self.machine.next_timeout().is_some_and(|due| due <= world.now);
        if (has_event || has_deliveries || is_due) && self.machine.overdue_at_end().is_none() {
            was_busy = true;
            self.update(client, world, |_, _| ());
        }
        if let Some(place) = self.jobs.iter().position(|job| job.ends_at.is_some_and(|end| end <= world.now)) {
            was_busy = true;
            let job = self.jobs.remove(place);
            self.is_settling_batch = world.plan.user == User::BatchInbox && !self.jobs.is_empty();
            self.finish(job, client, world)?;
        } else if let Some(place) = self.batches.iter().position(|batch| batch.call_ends_at() <= world.now) {
            was_busy = true;
            self.end_call(place, client, world);
        }
        self.idle_takers = self.idle_takers.min(self.free_takers());
        while self.free_takers() > self.idle_takers || (self.idle_takers > 0 && self.machine.has_work()) {
            was_busy = true;
            self.take(client, world);
        }
        Ok(was_busy)
    }

    fn take(&mut self, client: &mut Client, world: &mut World) {
        let is_batch = world.plan.user == User::BatchInbox;
        if self.idle_takers == self.free_takers() || is_batch {
            self.idle_takers = if is_batch { 0 } else { self.idle_takers - 1 };
        }
        match self.update(client, world, |machine, now| machine.begin(now)) {
            None => {
                self.idle_takers = if is_batch { self.free_takers() } else { self.idle_takers + 1 };
                return;
            }
            Some(Task::ReadKeys(attempts)) => {
                let keys = world.plan.keys.expect("only then are keys read");
                let key = |attempt: &Attempt| (number_of(attempt.content.body()) % keys) as Key;
                let read = attempts.iter().map(|it| (it.id, read(it, world).map(|_| key(it)))).collect();
                return self.update(client, world, |machine, _| machine.set_keys(read));
            }
            Some(Task::Attempt(attempt)) => self.begin(&attempt, attempt.id, client, world),
            Some(Task::Batch(attempts)) => self.begin_batch(&attempts, client, world),
        }
        if is_batch {
            let wait = if self.jobs.len() == BATCH { world.plan.job_time } else { BATCH_TIMEOUT };
            self.jobs.iter_mut().for_each(|job| job.ends_at = Some(world.now + wait));
        }
        match world.plan.user {
            User::BatchInbox if self.jobs.len() == BATCH => world.reach("an inbox's user holds 100"),
            User::Workers if self.busy_takers() == self.takers.max(4) => {
                world.reach("all of several workers run at once")
            }
            _ => {}
        }
    }

    fn begin(&mut self, attempt: &Attempt, batch: DeliveryId, client: &Client, world: &mut World) {
        let number = number_of(attempt.content.body());
        let message = read(attempt, world);
        world.check_expiration(number, message.is_none());
        let Some(count) = message.map(|message| message.attempt()) else {
            trace!(world, "process {} refuses {number} as expired", self.name);
            world.note_refusal(number, client.link());
            let (id, attempt, ends_at) = (attempt.id, attempt.earlier + 1, Some(world.now));
            return self.jobs.push(Job { id, batch, number, attempt, ending: Ending::Expired, ends_at });
        };
        let (ending, time) = world.attempt_at(number);
        trace!(world, "process {} begins attempt {count} at {number}: {ending:?} in {time:?}", self.name);
        require!(!self.is_paused, "nothing begins while paused", "{number}");
        let has_same_key = |job: &Job| {
            job.ending != Ending::Expired && world.plan.keys.is_some_and(|keys| job.number % keys == number % keys)
        };
        require!(!self.jobs.iter().any(has_same_key), "one message of a key runs at a time", "{number}");
        world.note_beginning(number, count, attempt.earlier, client.link());
        self.jobs.push(Job { id: attempt.id, batch, number, attempt: count, ending, ends_at: Some(world.now + time) });
    }

    fn begin_batch(&mut self, attempts: &[Attempt], client: &Client, world: &mut World) {
        let size = world.plan.batching.expect("only then are there batches").size;
        require!((1..=size).contains(&attempts.len()), "a batch keeps to its size", "{}", attempts.len());
        world.reach(if attempts.len() == size { "a batch is full" } else { "a batch is not waited for any longer" });
        let start = self.jobs.len();
        attempts.iter().for_each(|attempt| self.begin(attempt, attempts[0].id, client, world));
        let mut members = Vec::new();
        let mut ends_at = world.now;
        for job in self.jobs[start..].iter_mut().filter(|job| job.ending != Ending::Expired) {
            ends_at = job.ends_at.take().map_or(ends_at, |own| own.max(ends_at));
            members.push(Member { id: job.id, number: job.number, ending: job.ending });
        }
        if !members.is_empty() {
            self.batches.push(BatchRun::begin(members, ends_at - world.now, world.now));
        }
    }

    fn end_call(&mut self, place: usize, client: &mut Client, world: &mut World) {
        self.update(client, world, |_, _| ());
        let batch = &mut self.batches[place];
        for (id, ending) in batch.end_call(self.stopped_at.is_some(), |id| self.machine.is_still_in_hand(id), world) {
            let job = self.jobs.iter_mut().find(|job| job.id == id).expect("it has had no end");
            job.ending = ending;
            job.ends_at = Some(world.now);
        }
        self.batches.retain(|batch| !batch.is_over());
    }

    fn finish(&mut self, job: Job, client: &mut Client, world: &mut World) -> Result<(), End> {
        let Job { id, number, attempt, ending, .. } = job;
        world.note_ending(number, attempt, ending);
        let failure = |fault| Verdict::Failed { fault, attempt, error: error_text(number, attempt) };
        let verdict = match ending {
            Ending::Done => Verdict::Done,
            Ending::Declined => Verdict::NotNow,
            Ending::Postponed => failure(Fault::Postponed { rest: millis(100), steps_aside: attempt % 2 == 1 }),
            Ending::Failed => failure(Fault::Passing),
            Ending::FailedForGood | Ending::Expired => failure(Fault::Permanent),
            Ending::Killed => return Err(End::Kill),
        };
        let fate = self.update(client, world, |machine, now| machine.finish(id, verdict, now));
        trace!(world, "process {} ends {number}: {fate:?}", self.name);
        world.note_fate(number, fate);
        Ok(())
    }

    /// The same calls in the same order as `TopicSubscription::update`.
    fn update<T>(
        &mut self,
        client: &mut Client,
        world: &mut World,
        change: impl FnOnce(&mut Machine, Instant) -> T,
    ) -> T {
        let machine = &mut self.machine;
        let session = &mut client.session;
        let now = world.now;
        machine.read_session(session, self.consumer, now);
        if self.stopped_at.is_some() {
            machine.stop(now);
        } else {
            require!(machine.end().is_none(), "a consumer ends only at a stop", "{:?}", machine.end());
        }
        let changed = change(machine, now);
        if self.idle_takers > 0 {
            machine.want_more();
        }
        machine.advance(now);
        let written = machine.write_session(session, self.consumer, now);
        while let Some(request) = self.machine.poll_request() {
            match request {
                Request::Copy(request) => self.copier.add(request, client.link(), world),
                Request::WarnOfLastDelivery { .. } => world.reach("a last delivery is warned of"),
            }
        }
        self.watch.check_update(&self.snapshot(), written, client, world);
        changed
    }
}

/// `None` if it has expired.
fn read(attempt: &Attempt, world: &World) -> Option<Received> {
    Received::read_by_clock(attempt, &Default::default(), &world.preset, || world.wall_clock()).ok()
}
