//! Stands in for the thread that publishes copies. It makes the real copies, and sends them on a session of its own.

use std::collections::VecDeque;
use std::time::Instant;

use harebell_core::session::{Answer, ChannelKey, Mode, Request, Signal};
use harebell_testkit::engine::LinkId;

use super::client::Client;
use super::ledger::number_of;
use super::operator::COPIER;
use super::plan::QUEUE;
use super::report::trace;
use super::world::World;
use crate::pubsub::subscribing::copies::Copies;
use crate::pubsub::subscribing::machine::{CopyKind, CopyRequest, DeliveryId};
use crate::{Outcome, ServerInfo, State};

struct Job {
    request: CopyRequest,
    /// Once it has been published.
    sequence: Option<u64>,
    was_returned: bool,
}

pub(super) struct Copier {
    copies: Copies,
    client: Option<Client>,
    channel: Option<ChannelKey>,
    /// A channel is being opened, or the dead-letter queue declared.
    is_calling: bool,
    silent_until: Instant,
    jobs: Vec<Job>,
    answers: VecDeque<(DeliveryId, bool)>,
}

impl Copier {
    pub(super) fn new(server: &ServerInfo, world: &World) -> Copier {
        let names = world.preset.names(QUEUE).expect("the topic is valid");
        Copier {
            copies: Copies::new(&world.preset, &names, "", &world.topology, server),
            client: None,
            channel: None,
            is_calling: false,
            silent_until: world.now,
            jobs: Vec::new(),
            answers: VecDeque::new(),
        }
    }

    /// `link` is that of the subscription.
    pub(super) fn add(&mut self, request: CopyRequest, link: Option<LinkId>, world: &mut World) {
        let number = number_of(request.content.body());
        trace!(world, "copy {number}: {:?}", request.kind);
        world.note_copy_request(number, &request.kind, link);
        self.jobs.push(Job { request, sequence: None, was_returned: false });
    }

    /// Whether a copy was confirmed.
    pub(super) fn poll_answer(&mut self) -> Option<(DeliveryId, bool)> {
        self.answers.pop_front()
    }

    pub(super) fn silence(&mut self, until: Instant) {
        self.silent_until = until;
    }

    pub(super) fn cut(&mut self, world: &mut World) {
        if let Some(mut client) = self.client.take() {
            client.cut(&mut world.engine, false, world.now);
        }
        self.channel = None;
        self.is_calling = false;
        self.answer(|_| true, false, world);
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.client.as_ref()?.next_timeout()
    }

    /// Does what is due, and says whether there was anything.
    pub(super) fn step(&mut self, world: &mut World) -> bool {
        let now = world.now;
        self.answer(|job| job.request.deadline <= now, false, world);
        if self.client.is_none() && !self.jobs.is_empty() {
            self.client = Some(Client::new(COPIER, false, world.plan.delay, 0, now).without_heartbeats());
        }
        let Some(client) = &mut self.client else { return false };
        client.silence(self.silent_until);
        let was_busy = client.step(&mut world.engine, now);
        world.read_journal();
        while let Some(signal) = self.client.as_mut().and_then(Client::poll_signal) {
            self.handle_signal(signal, world);
        }
        self.send(world) || was_busy
    }

    fn handle_signal(&mut self, signal: Signal, world: &mut World) {
        match signal {
            Signal::Finished(_, Ok(answer)) => {
                self.is_calling = false;
                if let Answer::Channel(channel) = answer {
                    self.channel = Some(channel);
                }
            }
            Signal::Finished(_, Err(_)) => self.cut(world),
            Signal::Confirmed(_, sequences, outcome) => {
                let is_meant = |job: &Job| job.sequence.is_some_and(|sequence| sequences.contains(&sequence));
                match outcome {
                    Outcome::Nacked => world.reach("a copy is nacked"),
                    Outcome::Unknown(_) if world.refuses_copies => world.reach("a copy is refused"),
                    Outcome::Returned(_) => self.declare_dead_queue(is_meant, world),
                    _ => {}
                }
                self.answer(is_meant, outcome.is_acked(), world);
            }
            _ => {}
        }
    }

    /// Has the letters that were returned for the first time sent again.
    fn declare_dead_queue(&mut self, is_meant: impl Fn(&Job) -> bool, world: &mut World) {
        let (Some(client), Some(channel), Some(queue)) =
            (&mut self.client, self.channel, self.copies.dead_letter_queue())
        else {
            return;
        };
        for job in self.jobs.iter_mut().filter(|job| is_meant(job) && !job.was_returned) {
            world.reach("a dead-letter queue is declared again");
            job.was_returned = true;
            job.sequence = None;
            self.is_calling = client.session.request(channel, &Request::DeclareQueue(queue.clone()), world.now).is_ok();
        }
    }

    /// Says whether it did anything.
    fn send(&mut self, world: &mut World) -> bool {
        let Some(Client { session, .. }) = &mut self.client else { return false };
        let is_closed = |state| state == State::Closed;
        if is_closed(session.state()) || self.channel.is_some_and(|key| session.channel_state(key) != State::Open) {
            self.cut(world);
            return true;
        }
        if session.blocked().is_some() {
            world.reach("a copy is blocked by an alarm");
            self.answer(|_| true, false, world);
            return false;
        }
        if session.state() != State::Open || self.is_calling {
            return false;
        }
        let Some(channel) = self.channel else {
            self.is_calling = session.open_channel(Mode::Confirmed, world.now).is_ok();
            return self.is_calling;
        };
        let mut has_sent = false;
        for job in self.jobs.iter_mut().filter(|job| job.sequence.is_none()) {
            let copy = self.copies.make(&job.request, Some(COPIER), world.wall_clock()).expect("it is readable");
            job.sequence = copy.and_then(|copy| session.publish(channel, &copy).ok().flatten());
            has_sent = true;
        }
        self.answer(|job| job.sequence.is_none(), false, world);
        has_sent
    }

    fn answer(&mut self, is_meant: impl Fn(&Job) -> bool, is_confirmed: bool, world: &mut World) {
        for Job { request, .. } in self.jobs.extract_if(.., |job| is_meant(job)) {
            let number = number_of(request.content.body());
            trace!(world, "copy of {number} confirmed: {is_confirmed}");
            let message = &mut world.ledger.messages[number];
            message.confirmed_copies += usize::from(is_confirmed);
            if is_confirmed && matches!(request.kind, CopyKind::Renewal(_)) {
                world.reach("a message is renewed");
            }
            self.answers.push_back((request.id, is_confirmed));
        }
    }
}
