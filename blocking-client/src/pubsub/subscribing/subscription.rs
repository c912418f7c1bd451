//! One subscription to one topic: its machine behind a lock, and the waking of the threads that serve it.
//!
//! It has a channel of its own, so that no other's trouble takes its messages back. None of the application's code,
//! and no I/O, runs under the lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use log::Level;

use super::copier::{Copier, CopyJob};
use super::copies::Copies;
use super::health::HandlerHealth;
use super::machine::{DeliveryId, Fate, Key, Machine, Request, Rules, Takers, Task, Verdict, Written};
#[cfg(feature = "metrics")]
use super::metrics::Meter;
use super::received::Origin;
use super::worker_threads::WorkerThreads;
use crate::deadline::Deadline;
use crate::driver::{Awaited, DriverState};
use crate::log_target::PUBSUB;
use crate::observer::{Part, Registration};
use crate::pubsub::layout;
use crate::pubsub::preset::Preset;
use crate::sync::{self, Condvar, Doorbell, Mutex, ThreadId, lock};
use crate::{BaseChannel, Connection, Consumer, Error, ErrorKind, Result, Subscription};

pub(super) struct TopicSubscription {
    origin: Arc<Origin>,
    preset: Arc<Preset>,
    connection: Connection,
    channel: BaseChannel,
    consumer: Consumer,
    copier: Arc<Copier>,
    copies: Arc<Copies>,
    threads: Arc<WorkerThreads>,
    #[cfg(feature = "metrics")]
    meter: Meter,
    state: Mutex<State>,
    has_news_for_takers: Condvar,
    controller_doorbell: (Doorbell, Receiver<()>),
    /// Of an inbox that is used in `select!`.
    ready: OnceLock<Receiver<()>>,
    /// How the shutdown went.
    result: Mutex<Option<Result<()>>>,
    has_ended: Condvar,
}

struct State {
    machine: Machine,
    /// The thread that took each message that is in hand, and when.
    holders: BTreeMap<DeliveryId, (ThreadId, Instant)>,
    /// Since when each of these has been in the application's code outside an attempt.
    watched: HashMap<ThreadId, Instant>,
    idle_takers: usize,
    /// This many workers have no state.
    unprepared_workers: usize,
    /// This many workers are to end.
    surplus_workers: usize,
    /// What the controller was told when it last went to wait.
    controller_wait: Wait,
    ready: Option<Doorbell>,
    /// Why the consumer ended, if that was before a stop.
    early_end: Option<Error>,
}

/// What the controller has to wait for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Wait {
    pub(super) until: Option<Instant>,
    pub(super) for_deliveries: bool,
    /// When the handlers' time is over, once it is stopping.
    pub(super) stop_deadline: Option<Instant>,
    /// Once the channel may be closed: how many handlers were still running at that time.
    pub(super) overdue_at_end: Option<usize>,
}

impl Wait {
    fn of(machine: &Machine) -> Wait {
        Wait {
            until: machine.next_timeout(),
            for_deliveries: machine.awaits_deliveries(),
            stop_deadline: machine.stop_deadline(),
            overdue_at_end: machine.overdue_at_end(),
        }
    }

    fn ends_sooner_than(self, other: Wait) -> bool {
        self.until.is_some_and(|until| other.until.is_none_or(|other| until < other))
            || (self.for_deliveries && !other.for_deliveries)
            || (self.overdue_at_end.is_some() && other.overdue_at_end.is_none())
    }
}

/// What a taker gets.
pub(super) enum Next {
    Task(Task),
    TimedOut,
    /// The subscription is stopping, or has one worker too many.
    Leave,
}

impl State {
    fn is_stopping(&self) -> bool {
        self.machine.stop_deadline().is_some()
    }

    fn may_leave(&mut self) -> bool {
        let may_leave = self.is_stopping() || self.surplus_workers > 0;
        self.surplus_workers = self.surplus_workers.saturating_sub(1);
        may_leave
    }

    fn next(&mut self, now: Instant) -> Option<Next> {
        if self.may_leave() {
            return Some(Next::Leave);
        }
        let task = self.machine.begin(now)?;
        let begun = match &task {
            Task::Attempt(attempt) => std::slice::from_ref(attempt),
            Task::Batch(attempts) => attempts,
            Task::ReadKeys(_) => &[],
        };
        self.holders.extend(begun.iter().map(|attempt| (attempt.id, (sync::current_thread(), now))));
        Some(Next::Task(task))
    }
}

impl TopicSubscription {
    /// Declares the topic and starts consuming. It needs a [controller](super::controller) next.
    pub(super) fn open(
        connection: &Connection,
        copier: &Arc<Copier>,
        preset: &Arc<Preset>,
        topic: &str,
        handler: &str,
        takers: Takers,
    ) -> Result<TopicSubscription> {
        let names = preset.names(topic)?;
        let topology = preset.layout.for_subscriber(&names)?;
        let queue = topology.queues().iter().find(|queue| queue.name() == names.queue());
        takers.check(preset, queue, topic)?;
        layout::declare(&*connection.unconfirmed_channel()?, topic, &topology)?;

        let server = connection.server();
        let rules = Rules::new(preset, queue, &server, takers);
        let channel = BaseChannel::clone(&*connection.unconfirmed_channel()?);
        let consumer = channel.consume(consumer_options(preset, names.queue(), &rules)).map_err(|cause| {
            let advice = layout::advice_if_missing(&cause);
            Error::caused_by(cause.kind(), format!("subscribing to topic {topic:?} failed{advice}"), cause)
        })?;
        let origin =
            Origin { topic: topic.into(), queue: names.queue().into(), handler: handler.into(), ..Origin::default() };
        Ok(TopicSubscription {
            origin: Arc::new(origin),
            preset: Arc::clone(preset),
            connection: connection.clone(),
            channel,
            consumer: consumer.unobserved(),
            copier: Arc::clone(copier),
            copies: Arc::new(Copies::new(preset, &names, handler, &topology, &server)),
            threads: Arc::default(),
            #[cfg(feature = "metrics")]
            meter: Meter::new(topic, handler),
            state: Mutex::new(State {
                machine: Machine::new(rules, sync::now()),
                holders: BTreeMap::new(),
                watched: HashMap::new(),
                idle_takers: 0,
                unprepared_workers: 0,
                surplus_workers: 0,
                controller_wait: Wait::default(),
                ready: None,
                early_end: None,
            }),
            has_news_for_takers: Condvar::default(),
            controller_doorbell: Doorbell::new(),
            ready: OnceLock::new(),
            result: Mutex::default(),
            has_ended: Condvar::default(),
        })
    }

    pub(super) fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    pub(super) fn preset(&self) -> &Preset {
        &self.preset
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(super) fn channel(&self) -> &BaseChannel {
        &self.channel
    }

    pub(super) fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    pub(super) fn threads(&self) -> &Arc<WorkerThreads> {
        &self.threads
    }

    #[cfg(feature = "metrics")]
    pub(super) fn meter(&self) -> &Meter {
        &self.meter
    }

    /// Waits for a message. The deadline must be [fixed](Deadline::fixed).
    pub(super) fn next(self: &Arc<Self>, deadline: Deadline) -> Next {
        loop {
            if let Some(next) = self.update(State::next).0 {
                return next;
            }
            self.expect_deliveries();
            if deadline.has_passed() {
                return Next::TimedOut;
            }
            lock(&self.state).idle_takers += 1;
            let has_news =
                |state: &mut State| state.machine.has_work() || state.is_stopping() || state.surplus_workers > 0;
            self.has_news_for_takers.wait_until(&self.state, deadline.instant(), has_news).idle_takers -= 1;
        }
    }

    /// Ends an attempt, and says how long it took.
    pub(super) fn finish(self: &Arc<Self>, id: DeliveryId, verdict: Verdict) -> (Fate, Duration) {
        let ((fate, took), written) = self.update(|state, now| {
            let took = state.holders.remove(&id).map(|(_, since)| now.saturating_duration_since(since));
            (state.machine.finish(id, verdict, now), took.unwrap_or_default())
        });
        (if written.stale_settlement && fate == Fate::Handled { Fate::Stale } else { fate }, took)
    }

    pub(super) fn set_keys(self: &Arc<Self>, keys: Vec<(DeliveryId, Option<Key>)>) {
        self.update(|state, _| state.machine.set_keys(keys));
    }

    /// Runs code of the application's that is no attempt, so that the health shows if it is stuck. It must not panic.
    pub(super) fn watch<T>(&self, run: impl FnOnce() -> T) -> T {
        lock(&self.state).watched.insert(sync::current_thread(), sync::now());
        let result = run();
        lock(&self.state).watched.remove(&sync::current_thread());
        result
    }

    pub(super) fn is_still_in_hand(self: &Arc<Self>, id: DeliveryId) -> bool {
        self.update(|state, _| state.machine.is_still_in_hand(id)).0
    }

    /// Takes out the messages in hand that may not be run any more.
    pub(super) fn take_out_stale<T>(self: &Arc<Self>, messages: &mut Vec<(DeliveryId, T)>) -> Vec<(DeliveryId, T)> {
        self.update(|state, _| messages.extract_if(.., |(id, _)| !state.machine.is_still_in_hand(*id)).collect()).0
    }

    /// Whether a worker that has no message is to end. If so, it no longer counts.
    pub(super) fn may_leave(self: &Arc<Self>) -> bool {
        self.update(|state, _| state.may_leave()).0
    }

    pub(super) fn add_unprepared(&self) {
        lock(&self.state).unprepared_workers += 1;
    }

    pub(super) fn remove_unprepared(&self) {
        lock(&self.state).unprepared_workers -= 1;
    }

    /// `can_publish` is about the handler's outputs.
    pub(super) fn health(&self, can_publish: bool) -> HandlerHealth {
        let is_subscribed = self.consumer.driver().look(|state| state.session().is_consuming(self.consumer.key()));
        let is_blocked = self.connection.blocked().is_some();
        let state = lock(&self.state);
        let oldest = state.holders.values().map(|(_, since)| *since).chain(state.watched.values().copied()).min();
        HandlerHealth {
            name: self.origin.handler.clone(),
            topic: self.origin.topic.clone(),
            is_stopping: !self.is_running(),
            failure: self.origin.stop.cause(),
            is_subscribed,
            is_blocked: is_blocked || !can_publish,
            is_paused: state.machine.is_paused() || state.machine.is_resting(),
            workers: state.machine.workers().saturating_sub(state.unprepared_workers),
            running: state.holders.len(),
            waiting: state.machine.waiting(),
            longest_running: oldest.map(|since| sync::now().saturating_duration_since(since)),
        }
    }

    /// Tells the connection's observer, if it has one, when there is work here.
    pub(super) fn observe(self: &Arc<Self>) -> Option<Registration> {
        let subscription = Arc::downgrade(self);
        let check = move || {
            let subscription = subscription.upgrade().filter(|subscription| subscription.is_busy())?;
            Some(format!("has not finished with the messages of topic {:?}", subscription.origin.topic))
        };
        Some(self.consumer.driver().observer()?.register(Part::Receiver, check))
    }

    fn is_busy(&self) -> bool {
        if !self.is_running() {
            return lock(&self.result).is_none();
        }
        let state = lock(&self.state);
        let buffered = self.consumer.driver().look(|driver| driver.session().buffered(self.consumer.key()));
        state.machine.is_busy(buffered, state.idle_takers + state.unprepared_workers) || state.surplus_workers > 0
    }

    /// Ready when [`next`](Self::next) is likely to give something.
    pub(super) fn ready(self: &Arc<Self>) -> &Receiver<()> {
        let (ready, has_work) = self
            .update(|state, _| {
                let ready = self.ready.get_or_init(|| {
                    let (doorbell, ready) = Doorbell::new();
                    state.ready = Some(doorbell);
                    ready
                });
                // It is rung again if there is work.
                let _ = ready.try_recv();
                (ready, state.machine.has_work())
            })
            .0;
        if !has_work {
            self.expect_deliveries();
        }
        ready
    }

    pub(super) fn set_paused(self: &Arc<Self>, is_paused: bool) {
        self.update(|state, _| {
            state.machine.set_paused(is_paused);
            self.origin.pause.set(is_paused);
        });
    }

    pub(super) fn is_paused(&self) -> bool {
        lock(&self.state).machine.is_paused()
    }

    /// How many workers can have messages at once, if the prefetch never changes.
    pub(super) fn most_workers(&self) -> Option<usize> {
        lock(&self.state).machine.most_workers()
    }

    /// Gives how many more threads are needed.
    pub(super) fn set_workers(self: &Arc<Self>, workers: usize) -> usize {
        let change = |state: &mut State, _| {
            let threads = state.machine.workers() + state.surplus_workers;
            state.machine.set_workers(workers);
            state.surplus_workers = threads.saturating_sub(workers);
            workers.saturating_sub(threads)
        };
        self.update(change).0
    }

    /// This many of the threads that were needed could not be started.
    pub(super) fn forget_workers(self: &Arc<Self>, missing: usize) {
        self.update(|state, _| state.machine.set_workers(state.machine.workers() - missing));
    }

    /// Begins the shutdown, unless it has begun. `cause` says why, if the application did not ask for it.
    pub(super) fn stop(&self, cause: Option<Error>) {
        self.origin.stop.raise(cause);
    }

    pub(super) fn is_running(&self) -> bool {
        !self.origin.stop.is_raised()
    }

    /// Why its consumer ended, if that was before a stop.
    pub(super) fn early_end(&self) -> Option<Error> {
        lock(&self.state).early_end.clone()
    }

    /// This thread is about to wait for the shutdown, which therefore can't wait for it. What it holds goes back.
    fn excuse_this_thread(self: &Arc<Self>) {
        let this_thread = sync::current_thread();
        self.threads.excuse(this_thread);
        self.update(|State { machine, holders, .. }, _| {
            holders.extract_if(.., |_, (holder, _)| *holder == this_thread).for_each(|(id, _)| machine.abandon(id));
        });
    }

    /// Does what is due, and says what the controller has to wait for.
    pub(super) fn advance(self: &Arc<Self>) -> Wait {
        // Nobody need ring while it is awake.
        lock(&self.state).controller_wait = Wait { until: Some(sync::now()), for_deliveries: true, ..Wait::default() };
        self.update(|_, _| ());
        let mut state = lock(&self.state);
        state.controller_wait = Wait::of(&state.machine);
        state.controller_wait
    }

    /// Rings when the controller has to wait for something else.
    pub(super) fn controller_doorbell(&self) -> &Receiver<()> {
        &self.controller_doorbell.1
    }

    /// The threads that still have a message.
    pub(super) fn holders(&self) -> Vec<ThreadId> {
        lock(&self.state).holders.values().map(|(thread, _)| *thread).collect()
    }

    /// The shutdown is over.
    pub(super) fn end(&self, result: Result<()>) {
        *lock(&self.result) = Some(result);
        self.has_ended.notify_all();
    }

    fn wait(&self) -> Result<()> {
        self.has_ended.wait_until(&self.result, None, |result| result.is_some()).clone().unwrap_or(Ok(()))
    }

    /// A taker is about to wait, so the broker must have the settlements that make room for more deliveries.
    fn expect_deliveries(&self) {
        self.consumer.driver().expect(Awaited::Delivery(self.consumer.key()));
    }

    /// Brings the machine up to date, changes it, and does what it then asks for.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Instant) -> T) -> (T, Written) {
        let mut state = lock(&self.state);
        let now = sync::now();
        let (driver, consumer) = (self.consumer.driver(), self.consumer.key());
        let losses = state.machine.losses();
        let ((), earlier_write) =
            driver.run_but_write_later(|driver| state.machine.read_session(driver.session_mut(), consumer, now));
        if state.machine.losses() != losses {
            self.origin.pause.end_waits();
        }
        self.stop_if_due(&mut state, now);
        let changed = change(&mut state, now);
        if state.idle_takers > 0 || state.ready.is_some() {
            state.machine.want_more();
        }
        state.machine.advance(now);
        let has_commands = state.machine.has_commands();
        let write = |driver: &mut DriverState| {
            let written = state.machine.write_session(driver.session_mut(), consumer, now);
            if written.calls {
                // They were given the time.
                driver.command(|_, _| ());
            }
            written
        };
        let (written, write) = has_commands.then(|| driver.run_but_write_later(write)).unzip();
        let requests: Vec<Request> = std::iter::from_fn(|| state.machine.poll_request()).collect();
        self.wake_threads(&mut state);
        #[cfg(feature = "metrics")]
        let in_flight = self.meter.note_in_flight(state.holders.len());
        drop(state);
        drop((earlier_write, write));
        requests.into_iter().for_each(|request| self.pass_on(request));
        #[cfg(feature = "metrics")]
        self.meter.add_in_flight(in_flight);
        (changed, written.unwrap_or_default())
    }

    fn stop_if_due(&self, state: &mut State, now: Instant) {
        if let Some(end) = state.machine.end().filter(|_| !state.is_stopping()).cloned() {
            self.stop(Some(end.clone()).filter(|end| end.kind() != ErrorKind::Closed));
            state.early_end = Some(end);
        }
        if !self.is_running() {
            state.machine.stop(now);
        }
    }

    fn wake_threads(&self, state: &mut State) {
        let has_work = state.machine.has_work();
        if state.is_stopping() {
            // With no sender, it is always ready.
            state.ready = None;
        }
        if let Some(ready) = state.ready.as_ref().filter(|_| has_work) {
            ready.ring();
        }
        if state.idle_takers > 0 && (state.is_stopping() || state.surplus_workers > 0) {
            self.has_news_for_takers.notify_all();
        } else if state.idle_takers > 0 && has_work {
            // That one wakes the next.
            self.has_news_for_takers.notify_one();
        }
        let wait = Wait::of(&state.machine);
        if wait.ends_sooner_than(state.controller_wait) {
            state.controller_wait = wait;
            self.controller_doorbell.0.ring();
        }
    }

    fn pass_on(self: &Arc<Self>, request: Request) {
        match request {
            Request::Copy(request) => {
                let (subscription, id) = (Arc::downgrade(self), request.id);
                let answer = Box::new(move |is_confirmed| {
                    if let Some(subscription) = subscription.upgrade() {
                        subscription.update(|state, now| state.machine.copy_ended(id, is_confirmed, now));
                    }
                });
                self.copier.add(CopyJob { request, copies: Arc::clone(&self.copies), answer });
            }
            Request::WarnOfLastDelivery { returns } => self.connection.log().add(PUBSUB, Level::Error, None, || {
                format!(
                    "a message of queue {:?} has gone back {returns} times without failing here, as one does that kills \
                     its process. The next time, the broker may give it up. That erases it if its queue has no \
                     dead-letter exchange, or if a policy sends dead letters back to that queue",
                    self.origin.queue
                )
            }),
        }
    }
}

pub(super) fn consumer_options(preset: &Preset, queue: &str, rules: &Rules) -> Subscription {
    let plain = Subscription::new(queue).prefetch(rules.first_prefetch()).exclusive(preset.exclusive).resubscribe(true);
    preset.consumer_arguments.iter().fold(plain, |options, (name, value)| options.argument(name, value.clone()))
}

/// Shuts subscriptions down side by side, and waits for them all.
pub(super) fn close_all(subscriptions: &[Arc<TopicSubscription>]) -> Result<()> {
    for subscription in subscriptions {
        subscription.stop(None);
        subscription.excuse_this_thread();
    }
    wait_all(subscriptions)
}

/// Waits until they have shut down, and says how that went.
pub(super) fn wait_all(subscriptions: &[Arc<TopicSubscription>]) -> Result<()> {
    subscriptions.iter().map(|subscription| subscription.wait()).fold(Ok(()), Result::and)
}
