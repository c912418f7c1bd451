//! Sets the broker up and publishes the messages. Its network takes no time, and never fails.

use std::time::{Duration, Instant, UNIX_EPOCH};

use harebell_core::session::{Answer, ChannelKey, Mode, Request, Signal, Ticket};
use harebell_testkit::engine::Engine;
use harebell_testkit::{Options, Permissions, Policy as BrokerPolicy, QueueKind};

use super::client::Client;
use super::plan::{DEAD_QUEUE, Delayed, Plan, Policy, QUEUE, Storage};
use crate::pubsub::Preset;
use crate::pubsub::format::delayed::delayed;
use crate::pubsub::layout::delay::Delay;
use crate::{Message, Queue, Topology};

/// Copies are published under a login of their own, so that only they lose the permission to write.
pub(super) const COPIER: &str = "copier";
const POLICY: &str = "policy";

pub(super) fn start_broker(plan: &Plan, now: Instant) -> Engine {
    let mut options = Options::new().profile(plan.profile).journal().user(COPIER, COPIER).heartbeat(Duration::ZERO);
    if plan.cancel_races {
        options = options.cancel_races();
    }
    if plan.storage == Storage::WatermillOnQuorum {
        options = options.default_queue_type("/", QueueKind::Quorum);
    }
    let options = options.start_time(UNIX_EPOCH);
    Engine::new(options.consumer_timeout(plan.consumer_timeout.unwrap_or(Duration::from_secs(86_400))), now)
}

pub(super) fn set_policy(engine: &mut Engine, policy: Policy) {
    let of = |queue: &str| BrokerPolicy::new(format!("^{queue}$"));
    let policy = match policy {
        Policy::Cycle => way_back().set("message-ttl", 3000),
        Policy::DeliveryLimit(limit) => of(QUEUE).set("delivery-limit", limit),
        Policy::Overflow(queue) => {
            of(queue).set("max-length", if queue == QUEUE { 5 } else { 0 }).set("overflow", "reject-publish")
        }
    };
    engine.set_policy(POLICY, policy).expect("the policy is valid");
}

/// A letter keeps the time to live that it came with, so it still needs its way back.
pub(super) fn end_policy(engine: &mut Engine, policy: Policy) {
    if policy == Policy::Cycle {
        engine.set_policy(POLICY, way_back()).expect("the policy is valid");
    } else {
        engine.clear_policy(POLICY);
    }
}

fn way_back() -> BrokerPolicy {
    BrokerPolicy::new(DEAD_QUEUE).set("dead-letter-exchange", "").set("dead-letter-routing-key", QUEUE)
}

pub(super) fn allow_copies(engine: &mut Engine, is_allowed: bool) {
    let permissions = Permissions::new(".*", if is_allowed { ".*" } else { "^$" }, ".*");
    engine.set_permissions(COPIER, permissions).expect("the user exists");
}

pub(super) struct Operator {
    client: Client,
    channel: ChannelKey,
}

impl Operator {
    pub(super) fn connect(engine: &mut Engine, now: Instant) -> Operator {
        let mut client = Client::new("guest", false, Duration::ZERO, 0, now).without_heartbeats();
        while client.step(engine, now) {}
        let ticket = client.session.open_channel(Mode::Unconfirmed, now).expect("it is connected");
        let Answer::Channel(channel) = await_answer(&mut client, ticket, engine, now) else { panic!("no channel") };
        Operator { client, channel }
    }

    pub(super) fn declare(&mut self, queues: &[Queue], engine: &mut Engine, now: Instant) {
        queues.iter().for_each(|queue| self.call(Request::DeclareQueue(queue.clone()), engine, now));
    }

    pub(super) fn delete_dead_queue(&mut self, engine: &mut Engine, now: Instant) {
        self.call(Request::DeleteQueue { queue: DEAD_QUEUE.into(), if_unused: false, if_empty: false }, engine, now);
    }

    /// A message's body is its number.
    pub(super) fn publish(&mut self, number: usize, engine: &mut Engine, now: Instant) {
        let message = Message::new(number.to_string()).to_exchange("", QUEUE);
        self.send(&message, engine, now);
    }

    /// It declares the real delay queues, and sends what a publisher would.
    pub(super) fn publish_delayed(
        &mut self,
        number: usize,
        how: Delayed,
        preset: &Preset,
        engine: &mut Engine,
        now: Instant,
    ) {
        let names = preset.names(QUEUE).expect("the topic is valid");
        let queues = &preset.layout.delay_queues;
        let exit = queues.exit(&names, true).expect("the prefix is valid");
        let delay = Delay::new(how.delay, None).expect("it is short");
        self.declare_topology(&queues.for_exit(&exit), engine, now);
        delay.levels().for_each(|level| self.declare_topology(&queues.for_level(level), engine, now));
        let message = Message::new(number.to_string()).expiration(how.expiration);
        self.send(&delayed(message, delay, &names, queues, &exit), engine, now);
    }

    fn declare_topology(&mut self, topology: &Topology, engine: &mut Engine, now: Instant) {
        topology.exchanges().iter().for_each(|it| self.call(Request::DeclareExchange(it.clone()), engine, now));
        self.declare(topology.queues(), engine, now);
        topology.bindings().iter().for_each(|it| self.call(Request::Bind(it.clone()), engine, now));
    }

    fn send(&mut self, message: &Message, engine: &mut Engine, now: Instant) {
        self.client.session.publish(self.channel, message).expect("the operator can publish");
        while self.client.step(engine, now) {}
    }

    fn call(&mut self, request: Request, engine: &mut Engine, now: Instant) {
        let ticket = self.client.session.request(self.channel, &request, now).expect("the channel is open");
        await_answer(&mut self.client, ticket, engine, now);
    }
}

fn await_answer(client: &mut Client, ticket: Ticket, engine: &mut Engine, now: Instant) -> Answer {
    while client.step(engine, now) {}
    let answer = std::iter::from_fn(|| client.poll_signal()).find_map(|signal| match signal {
        Signal::Finished(finished, answer) if finished == ticket => Some(answer),
        _ => None,
    });
    answer.expect("the broker answers at once").expect("the operator may do everything")
}
