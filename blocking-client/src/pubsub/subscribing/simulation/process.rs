//! A process from its start to its end: it connects, declares, subscribes, and closes its channel after a stop. A
//! supervisor then starts it again.

use std::time::{Duration, Instant};

use harebell_core::session::{Answer, ChannelKey, Mode, Request, Signal};

use super::client::Client;
use super::ledger::End;
use super::plan::{Plan, QUEUE, User, millis};
use super::report::trace;
use super::subscription::Subscription;
use super::world::World;
use crate::State;
use crate::pubsub::subscribing::controller::TIME_TO_CLOSE;
use crate::pubsub::subscribing::machine::{Rules, Takers};
use crate::pubsub::subscribing::subscription::consumer_options;

pub(super) struct Process {
    pub(super) name: usize,
    starts_at: Instant,
    kills: u64,
    life: Option<Life>,
}

/// What ends with the process.
struct Life {
    client: Client,
    step: Step,
    /// How many it starts with.
    takers: usize,
    subscription: Option<Subscription>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Connecting,
    OpeningChannel,
    /// This many queues have been declared.
    Declaring(ChannelKey, usize),
    Subscribing(ChannelKey),
    Running(ChannelKey),
    Closing,
}

impl Process {
    pub(super) fn new(name: usize, starts_at: Instant) -> Process {
        Process { name, starts_at, kills: 0, life: None }
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        let Some(life) = &self.life else { return Some(self.starts_at) };
        let subscription = life.subscription.as_ref().and_then(Subscription::next_timeout);
        subscription.into_iter().chain(life.client.next_timeout()).min()
    }

    /// Does what is due, and says whether there was anything.
    pub(super) fn step(&mut self, world: &mut World) -> bool {
        if self.life.is_none() && self.starts_at <= world.now {
            let client = Client::new("guest", true, world.plan.delay, world.plan.rng.u64(..), world.now);
            let takers = world.plan.takers_of_next_start();
            self.life = Some(Life { client, step: Step::Connecting, takers, subscription: None });
        }
        let Some(life) = &mut self.life else { return false };
        life.step(self.name, world).unwrap_or_else(|end| {
            self.end(end, world);
            true
        })
    }

    pub(super) fn watch(&mut self, world: &mut World) {
        if let Some((subscription, client)) = self.subscription() {
            subscription.watch(client, world);
        }
    }

    pub(super) fn end(&mut self, end: End, world: &mut World) {
        let Some(life) = &mut self.life else { return };
        if end == End::Kill {
            life.client.send_what_was_written(&mut world.engine, world.now);
            world.read_journal();
        }
        let link = life.client.link();
        trace!(world, "process {} ends: {end:?}", self.name);
        world.note_end_of_link(link, end);
        self.cut_copier(world);
        if let Some(mut life) = self.life.take() {
            life.client.cut(&mut world.engine, false, world.now);
        }
        world.read_journal();
        self.kills += u64::from(end == End::Kill);
        // A supervisor waits longer for a process that keeps dying.
        self.starts_at = world.now + millis(world.plan.rng.u64(1..300) + 100 * self.kills.saturating_sub(20));
    }

    pub(super) fn cut(&mut self, is_half_open: bool, world: &mut World) {
        let Some(life) = &mut self.life else { return };
        if is_half_open {
            world.note_unreachable(life.client.link());
        }
        world.note_end_of_link(life.client.link(), End::Cut);
        life.client.cut(&mut world.engine, is_half_open, world.now);
        if world.plan.rng.bool() {
            self.cut_copier(world);
        }
    }

    pub(super) fn cut_copier(&mut self, world: &mut World) {
        if let Some((subscription, _)) = self.subscription() {
            subscription.copier.cut(world);
        }
    }

    pub(super) fn silence(&mut self, time: Duration, world: &mut World) {
        if let Some((subscription, client)) = self.subscription() {
            world.note_unreachable(client.link());
            client.silence(world.now + time);
            subscription.copier.silence(world.now + time);
        }
    }

    pub(super) fn stop(&mut self, world: &mut World) {
        if let Some((subscription, client)) = self.subscription() {
            subscription.stop(client, world);
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.life.as_ref().and_then(|life| life.subscription.as_ref()).is_some_and(|running| running.is_paused)
    }

    pub(super) fn set_paused(&mut self, is_paused: bool, world: &mut World) {
        if let Some((subscription, client)) = self.subscription() {
            subscription.set_paused(is_paused, client, world);
        }
    }

    pub(super) fn set_workers(&mut self, workers: usize, world: &mut World) {
        if let Some((subscription, client)) = self.subscription() {
            subscription.set_workers(workers, client, world);
        }
    }

    fn subscription(&mut self) -> Option<(&mut Subscription, &mut Client)> {
        let life = self.life.as_mut()?;
        Some((life.subscription.as_mut()?, &mut life.client))
    }
}

impl Life {
    /// Says whether anything was due, or how the process ends.
    fn step(&mut self, name: usize, world: &mut World) -> Result<bool, End> {
        let mut was_busy = self.client.step(&mut world.engine, world.now);
        let mut has_event = false;
        world.read_journal();
        while let Some(signal) = self.client.poll_signal() {
            match signal {
                Signal::Finished(..) if self.step == Step::Closing => return Err(End::Stop),
                Signal::Finished(_, answer) => self.go_on_starting(answer.map_err(|_| End::Crash)?, name, world)?,
                Signal::Event(None, _) => has_event = true,
                _ => {}
            }
        }
        let session = &mut self.client.session;
        match (self.step, session.state()) {
            (_, State::Closed) => return Err(End::Crash),
            (Step::Connecting, State::Open) => {
                session.open_channel(Mode::Unconfirmed, world.now).map_err(|_| End::Crash)?;
                self.step = Step::OpeningChannel;
            }
            _ => {}
        }
        let Some(subscription) = &mut self.subscription else { return Ok(was_busy) };
        was_busy |= subscription.step(has_event, &mut self.client, world)?;
        if let (Step::Running(channel), Some(deadline)) = (self.step, subscription.stop_deadline_once_done()) {
            self.client.session.close_channel(channel, deadline + TIME_TO_CLOSE, world.now);
            self.step = Step::Closing;
            was_busy = true;
        }
        Ok(was_busy)
    }

    /// A process that can't start ends.
    fn go_on_starting(&mut self, answer: Answer, name: usize, world: &mut World) -> Result<(), End> {
        let (channel, declared) = match (self.step, answer) {
            (Step::OpeningChannel, Answer::Channel(channel)) => (channel, 0),
            (Step::Declaring(channel, declared), _) => (channel, declared + 1),
            (Step::Subscribing(channel), Answer::Consumer(consumer, _)) => {
                let rules = self.rules(world);
                self.subscription =
                    Some(Subscription::new(name, rules, self.takers, consumer, &mut self.client, world));
                self.step = Step::Running(channel);
                return Ok(());
            }
            (_, answer) => panic!("nothing has asked for {answer:?}"),
        };
        let call = match world.topology.queues().get(declared) {
            Some(queue) => {
                self.step = Step::Declaring(channel, declared);
                self.client.session.request(channel, &Request::DeclareQueue(queue.clone()), world.now)
            }
            None => {
                self.step = Step::Subscribing(channel);
                let options = consumer_options(&world.preset, QUEUE, &self.rules(world));
                self.client.session.consume(channel, &options, world.now)
            }
        };
        call.map(drop).map_err(|_| End::Crash)
    }

    fn rules(&self, world: &World) -> Rules {
        let Plan { keys, batching, user, .. } = world.plan;
        let workers = Takers::Workers { count: self.takers, is_keyed: keys.is_some(), batching };
        let takers = if user == User::Workers { workers } else { Takers::Inbox };
        let queue = world.topology.queues().iter().find(|queue| queue.name() == QUEUE);
        Rules::new(&world.preset, queue, self.client.session.server(), takers)
    }
}
