//! The loop of one run, which goes from each moment at which something is due to the next.

use std::time::{Duration, Instant};

use super::plan::{Fault, Nature, Plan, Policy, QUEUE, Storage, millis};
use super::process::Process;
use super::report::{Cases, require, trace};
use super::world::World;
use super::{faults, operator};

/// After the last fault, each message has this long to be handled or to die. It is time for every attempt at every
/// message, one after the other.
const TIME_TO_FINISH: Duration = Duration::from_secs(4 * 3600);

pub(super) struct Run {
    world: World,
    processes: Vec<Process>,
    /// Those still to come, the last one first.
    faults: Vec<(Instant, Fault)>,
    first_publish: Instant,
    published: usize,
}

impl Run {
    pub(super) fn new(mut plan: Plan, is_traced: bool) -> Run {
        // Only differences of time matter, so any instant will do as the origin.
        let now = Instant::now();
        let faults = faults::schedule(&mut plan, now);
        // What a policy or an alarm does shows only once messages have had the time to fail.
        let longest = if plan.policy == Some(Policy::Cycle) { 20_000 } else { 60_000 };
        let aftermath = millis(plan.rng.u64(..longest) / [1, 10][plan.rng.usize(..2)]);
        let calm_at = faults.first().map_or(now, |last| last.0) + aftermath;
        let processes = (0..plan.processes).map(|name| Process::new(name, now)).collect();
        Run { world: World::new(plan, now, calm_at, is_traced), processes, faults, first_publish: now, published: 0 }
    }

    pub(super) fn play(mut self) -> Cases {
        trace!(self.world, "{:?}", self.world.plan);
        self.world.operator.declare(self.world.topology.queues(), &mut self.world.engine, self.world.now);
        self.publish();
        if let Some(policy) = self.world.plan.policy {
            operator::set_policy(&mut self.world.engine, policy);
        }
        loop {
            self.take_all_steps();
            if self.world.is_calm && self.published == self.world.plan.messages && is_drained(&self.world) {
                self.world.check_that_none_is_lost();
                return self.world.into_cases();
            }
            let is_in_time = self.world.now < self.world.calm_at + TIME_TO_FINISH;
            require!(is_in_time, "every message is handled or dead in the end", "{:?}", unfinished(&self.world));
            self.world.now = self.next_timeout();
        }
    }

    /// Does all that can be done without time passing.
    fn take_all_steps(&mut self) {
        let world = &mut self.world;
        world.engine.handle_timeout(world.now);
        world.read_journal();
        while let Some((_, fault)) = self.faults.pop_if(|(due, _)| *due <= world.now) {
            let victim = world.plan.rng.usize(..self.processes.len());
            world.inject(fault, &mut self.processes[victim]);
            world.read_journal();
        }
        if !world.is_calm && world.now >= world.calm_at {
            world.calm_down(&mut self.processes);
        }
        self.publish();
        let world = &mut self.world;
        for round in 0.. {
            require!(round < 10_000, "the clients and the broker come to rest", "at {:?}", world.time());
            if !self.processes.iter_mut().fold(false, |was_busy, process| process.step(world) | was_busy) {
                break;
            }
        }
        self.processes.iter_mut().for_each(|process| process.watch(world));
    }

    fn next_publish(&self) -> Option<Instant> {
        let is_possible = self.published < self.world.plan.messages && !self.world.has_alarm;
        is_possible.then(|| self.first_publish + self.world.plan.publish_gap * self.published as u32)
    }

    fn publish(&mut self) {
        while self.next_publish().is_some_and(|due| due <= self.world.now) {
            let World { operator, engine, ledger, plan, preset, now, .. } = &mut self.world;
            if let Some(delayed) = plan.delayed.get(&self.published) {
                ledger.messages[self.published].delayed_at = Some(*now);
                operator.publish_delayed(self.published, *delayed, preset, engine, *now);
            } else {
                operator.publish(self.published, engine, *now);
            }
            self.published += 1;
        }
        self.world.read_journal();
    }

    fn next_timeout(&self) -> Instant {
        let world = &self.world;
        let end = if world.is_calm { world.calm_at + TIME_TO_FINISH } else { world.calm_at };
        let own = [world.engine.poll_timeout(), self.next_publish(), self.faults.last().map(|fault| fault.0)];
        let timeouts = own.into_iter().chain(self.processes.iter().map(Process::next_timeout));
        let next = timeouts.flatten().fold(end, Instant::min);
        require!(next > world.now, "time passes", "at {:?}", world.time());
        next
    }
}

/// Whether nothing is left to do.
fn is_drained(world: &World) -> bool {
    if world.awaits_delayed_messages() {
        return false;
    }
    if world.plan.storage == Storage::Stream {
        return world.ledger.messages.iter().all(|message| message.is_handled || message.is_given_up);
    }
    let queue = world.engine.queue(QUEUE).expect("the queue is never deleted");
    // RabbitMQ offers a dead letter again after three minutes, but never one that would close a cycle.
    let are_stuck = world.plan.policy == Some(Policy::Cycle) && world.now > world.calm_at + Duration::from_secs(200);
    queue.ready_count() + queue.unacked_count() == 0 && (queue.dead_letter_count() == 0 || are_stuck)
}

fn unfinished(world: &World) -> Vec<(usize, Nature)> {
    let messages = world.ledger.messages.iter().enumerate();
    let unfinished =
        messages.filter(|(_, message)| message.is_published && !message.is_handled && !message.is_given_up);
    unfinished.map(|(number, message)| (number, message.nature)).take(5).collect()
}
