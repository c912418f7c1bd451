//! The faults and inspections that most tests need, as methods of the broker, so that they need no closure.

use std::time::Duration;

use crate::Broker;
use crate::engine::{Engine, Permissions, Policy, QueueView, SetupError};

/// Looking into queues.
impl Broker {
    /// The bodies of the messages that wait in a queue, in order.
    ///
    /// # Panics
    /// If there is no such queue.
    #[track_caller]
    pub fn bodies(&self, queue: &str) -> Vec<Vec<u8>> {
        let bodies = self.with(|engine| Some(engine.queue(queue)?.ready().map(|ready| ready.body().into()).collect()));
        let Some(bodies) = bodies else { panic!("the test broker has no queue {queue:?}") };
        bodies
    }

    /// The [`bodies`](Broker::bodies) as text.
    ///
    /// # Panics
    /// If there is no such queue, or a body is not UTF-8.
    #[track_caller]
    pub fn texts(&self, queue: &str) -> Vec<String> {
        let texts: Result<_, _> = self.bodies(queue).into_iter().map(String::from_utf8).collect();
        texts.expect("a body is not text; use `Broker::bodies`")
    }

    /// [Waits until](Broker::wait_until) the queue exists and the condition holds for it.
    ///
    /// ```
    /// # use harebell::{Message, Queue};
    /// # let broker = harebell_testkit::Broker::new();
    /// # let channel = broker.connect()?.channel()?;
    /// # channel.declare_queue(Queue::durable("jobs"))?;
    /// channel.publish(Message::new("resize").to("jobs"))?;
    /// broker.wait_for_queue("jobs", |jobs| jobs.ready_count() == 1);
    /// # Ok::<(), harebell::Error>(())
    /// ```
    ///
    /// # Panics
    /// After 30 seconds.
    #[track_caller]
    pub fn wait_for_queue(&self, queue: &str, mut condition: impl FnMut(QueueView<'_>) -> bool) {
        self.wait_until(|engine| engine.queue(queue).is_some_and(&mut condition));
    }
}

/// What an operator sets.
impl Broker {
    /// Adds or replaces a policy: [`Engine::set_policy`].
    ///
    /// # Errors
    /// If the policy is not valid.
    pub fn set_policy(&self, name: &str, policy: Policy) -> Result<(), SetupError> {
        self.with(|engine| engine.set_policy(name, policy))
    }

    /// Removes a policy, and says whether there was one: [`Engine::clear_policy`].
    pub fn clear_policy(&self, name: &str) -> bool {
        self.with(|engine| engine.clear_policy(name))
    }

    /// Sets what a user may do: [`Engine::set_permissions`].
    ///
    /// # Errors
    /// If a pattern is not valid, or the user or the virtual host does not exist.
    pub fn set_permissions(&self, user: &str, permissions: Permissions) -> Result<(), SetupError> {
        self.with(|engine| engine.set_permissions(user, permissions))
    }
}

/// Time and faults.
impl Broker {
    /// Skips time for queues and messages, but not for connections: [`Engine::advance_clock`].
    ///
    /// If a client in memory uses [`DelayedRetry`](harebell::pubsub::middleware::DelayedRetry) or has a route with
    /// outputs, this first [waits until all is idle](Broker::wait_until_idle), so that the time also passes for a retry
    /// or a delayed output that a handler is about to cause.
    /// It jumps anyway after 5 seconds, since a test may hold a delivery on purpose.
    ///
    /// Otherwise it jumps at once, as the engine's method always does. What a client has yet to send then comes after
    /// the jump, unless you wait first.
    pub fn advance_clock(&self, by: Duration) {
        self.wait_for_delayed_messages();
        self.with(|engine| engine.advance_clock(by));
    }

    /// Breaks every link: [`Engine::cut_all`].
    pub fn cut_all(&self) {
        self.with(Engine::cut_all);
    }

    /// Lets nothing through the links that exist now: [`Engine::silence`]. New ones are not affected.
    pub fn silence_all(&self) {
        self.with(|engine| engine.links().into_iter().for_each(|link| engine.silence(link)));
    }

    /// Ends every silence: [`Engine::unsilence`].
    pub fn unsilence_all(&self) {
        self.with(|engine| engine.links().into_iter().for_each(|link| engine.unsilence(link)));
    }

    /// Shuts the broker down until it is [started](Broker::start): [`Engine::stop`].
    pub fn stop(&self) {
        self.with(Engine::stop);
    }

    /// Starts a stopped broker: [`Engine::start`].
    pub fn start(&self) {
        self.with(Engine::start);
    }

    /// Restarts the broker, which keeps only what is durable: [`Engine::restart`].
    pub fn restart(&self) {
        self.with(Engine::restart);
    }

    /// Blocks connections when they next publish: [`Engine::raise_alarm`].
    pub fn raise_alarm(&self, reason: &str) {
        self.with(|engine| engine.raise_alarm(reason));
    }

    /// Unblocks them: [`Engine::clear_alarm`].
    pub fn clear_alarm(&self) {
        self.with(Engine::clear_alarm);
    }

    /// Nacks the next `count` publishes: [`Engine::nack_publishes`].
    pub fn nack_publishes(&self, count: usize) {
        self.with(|engine| engine.nack_publishes(count));
    }

    /// Cancels the consumer with this tag, and says whether there was one: [`Engine::cancel_consumer`].
    pub fn cancel_consumer(&self, tag: &str) -> bool {
        self.with(|engine| engine.cancel_consumer(tag))
    }
}
