//! What a seed makes of a run: the broker, the preset, the processes, the messages and the kinds of fault.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use harebell_testkit::Profile;

use crate::Queue;
use crate::pubsub::Preset;
use crate::pubsub::subscribing::machine::Batching;

pub(super) const QUEUE: &str = "jobs";
pub(super) const DEAD_QUEUE: &str = "jobs.dead";

pub(super) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mix {
    /// Default settings and one kind of fault, more often than the limit. No healthy message may die, for any reason.
    Heavy,
    /// Many like messages, and no fault.
    Steady,
    Random,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Storage {
    /// With this delivery limit, and a dead-letter queue.
    WorkQueue(u32),
    WatermillOnClassic,
    /// The virtual host makes it a quorum queue, which has the default limit and no dead-letter queue.
    WatermillOnQuorum,
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum User {
    Workers,
    Inbox,
    /// It pulls 100 messages before it settles any, unless no more come.
    BatchInbox,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Policy {
    /// Dead letters go back to their queue after a while.
    Cycle,
    DeliveryLimit(u32),
    /// This queue refuses what is published while it has a few messages.
    Overflow(&'static str),
}

/// How a message behaves in its handler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Nature {
    Healthy,
    /// This many of its attempts fail.
    FailsAtFirst(usize),
    /// This many of its attempts take longer than the consumer timeout, or than most shutdown timeouts.
    OverdueAtFirst(usize),
    /// An inbox's user nacks it once.
    DeclinedAtFirst,
    /// A circuit breaker postpones this many of its attempts.
    PostponedAtFirst(usize),
    FailsForGood,
    AlwaysFails,
    /// Its process dies while it is being handled.
    Kills,
}

/// How a message is published with a delay.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delayed {
    pub(super) delay: Duration,
    /// From when it is due.
    pub(super) expiration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Crash,
    Cut,
    /// A cut that only the client notices.
    HalfOpen,
    Silence,
    CutCopier,
    Stop,
    StopInSilence,
    PauseOrResume,
    ChangeWorkers,
    /// These two begin, or end if they are in force.
    Alarm,
    RefuseCopies,
    DeleteDeadQueue,
}

impl Fault {
    /// The common ones are here more than once.
    const KINDS: &[Fault] = &[
        Fault::Crash,
        Fault::Crash,
        Fault::Cut,
        Fault::Cut,
        Fault::Cut,
        Fault::HalfOpen,
        Fault::Silence,
        Fault::CutCopier,
        Fault::Stop,
        Fault::Stop,
        Fault::Stop,
        Fault::StopInSilence,
        Fault::PauseOrResume,
        Fault::PauseOrResume,
        Fault::PauseOrResume,
        Fault::ChangeWorkers,
        Fault::ChangeWorkers,
        Fault::Alarm,
        Fault::RefuseCopies,
        Fault::DeleteDeadQueue,
    ];
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) rng: Rng,
    pub(super) mix: Mix,
    pub(super) profile: Profile,
    pub(super) cancel_races: bool,
    pub(super) consumer_timeout: Option<Duration>,
    pub(super) policy: Option<Policy>,
    /// Of the network, each way.
    pub(super) delay: Duration,

    pub(super) storage: Storage,
    pub(super) has_single_consumer: bool,
    pub(super) prefetch: Option<u16>,
    pub(super) requeue: bool,
    pub(super) max_attempts: Option<u32>,
    pub(super) longest_backoff: Duration,
    pub(super) shutdown_timeout: Duration,

    pub(super) processes: usize,
    pub(super) user: User,
    /// In each process: the workers, or the threads that pull.
    pub(super) takers: usize,
    /// The workers keep order by key. A message's key is its number modulo this.
    pub(super) keys: Option<usize>,
    pub(super) batching: Option<Batching>,

    pub(super) messages: usize,
    /// The time between two publishes.
    pub(super) publish_gap: Duration,
    pub(super) job_time: Duration,
    /// Some jobs take a tenth of that, and some ten times as long.
    pub(super) has_uneven_jobs: bool,
    /// Each is given to one message. The others are healthy.
    pub(super) natures: Vec<Nature>,
    /// By the message's number.
    pub(super) delayed: BTreeMap<usize, Delayed>,

    pub(super) fault_kinds: Vec<Fault>,
    pub(super) faults: usize,
    /// The time between two faults is from this to three times this.
    pub(super) fault_gap: Duration,
}

impl Plan {
    pub(super) fn of(seed: u64) -> Plan {
        let rng = &mut Rng::with_seed(seed);
        let plain = Plan {
            rng: rng.fork(),
            mix: Mix::Random,
            profile: pick(rng, &[Profile::RabbitMq3_10, Profile::RabbitMq4_2, Profile::RabbitMq4_3]),
            cancel_races: rng.u8(..4) > 0,
            consumer_timeout: None,
            policy: None,
            delay: millis(pick(rng, &[0, 1, 1, 5, 20])),
            storage: Storage::WorkQueue(20),
            has_single_consumer: false,
            prefetch: None,
            requeue: true,
            max_attempts: None,
            longest_backoff: millis(30_000),
            shutdown_timeout: millis(20_000),
            processes: pick(rng, &[1, 1, 2, 3]),
            user: User::Workers,
            takers: pick(rng, &[1, 1, 1, 2, 3, 4, 4, 8]),
            keys: None,
            batching: None,
            messages: rng.usize(5..50),
            publish_gap: Duration::ZERO,
            job_time: millis(pick(rng, &[0, 1, 10, 50, 150, 400, 1500, 6000])),
            has_uneven_jobs: false,
            natures: Vec::new(),
            delayed: BTreeMap::new(),
            fault_kinds: Vec::new(),
            faults: 0,
            fault_gap: millis(400),
        };
        match rng.u8(..20) {
            0..3 => plain.heavy(rng).with_handler(rng),
            3 => plain.steady(rng),
            _ => plain.with_settings(rng).with_messages(rng).with_faults(rng).with_handler(rng).with_delays(rng),
        }
    }

    fn heavy(self, rng: &mut Rng) -> Plan {
        let plan = Plan { mix: Mix::Heavy, messages: rng.usize(60..=200), faults: rng.usize(25..40), ..self };
        match rng.u8(..4) {
            0 => Plan { job_time: millis(150), fault_kinds: vec![Fault::Stop], processes: 1, ..plan },
            1 => Plan { job_time: millis(400), fault_kinds: vec![Fault::Cut], processes: 1, ..plan },
            2 => Plan { job_time: millis(800), consumer_timeout: Some(millis(2000)), faults: 0, ..plan },
            _ => Plan { natures: vec![Nature::Kills], job_time: plan.job_time.min(millis(400)), faults: 0, ..plan },
        }
    }

    fn steady(self, rng: &mut Rng) -> Plan {
        let user = pick(rng, &[User::Workers, User::Inbox]);
        let publish_gap = millis(pick(rng, &[0, 5, 100]));
        Plan { mix: Mix::Steady, messages: 300, user, publish_gap, ..self }
    }

    fn with_settings(mut self, rng: &mut Rng) -> Plan {
        self.storage = match rng.u8(..12) {
            0 => Storage::WatermillOnClassic,
            1 | 2 if self.profile > Profile::RabbitMq3_10 => Storage::WatermillOnQuorum,
            3 => Storage::Stream,
            4..8 => Storage::WorkQueue(pick(rng, &[0, 1, 2, 3, 5, 5, 8, 30])),
            _ => Storage::WorkQueue(20),
        };
        self.has_single_consumer = self.storage != Storage::Stream && rng.u8(..4) == 0;
        self.prefetch = (rng.u8(..3) == 0).then(|| pick(rng, &[1, 1, 1, 3, 10, 100, 0]));
        self.prefetch.take_if(|prefetch| *prefetch == 0 && self.storage == Storage::Stream);
        self.requeue = rng.u8(..10) > 0;
        self.max_attempts = (rng.u8(..8) == 0).then(|| pick(rng, &[3, 30]));
        self.longest_backoff = millis(pick(rng, &[200, 1000, 30_000]));
        self.shutdown_timeout = millis(pick(rng, &[0, 1000, 5000, 20_000]));
        self.user = match rng.u8(..20) {
            0..3 => User::Inbox,
            3 if self.prefetch.is_none() => User::BatchInbox,
            _ => User::Workers,
        };
        if self.user != User::BatchInbox && rng.u8(..5) == 0 {
            self.consumer_timeout = Some(millis(2000).max(self.job_time * 3));
        }
        if self.has_dead_queue() && rng.u8(..3) == 0 {
            let lower = Policy::DeliveryLimit(pick(rng, &[2, 12, 15]));
            let (full, dead_is_full) = (Policy::Overflow(QUEUE), Policy::Overflow(DEAD_QUEUE));
            self.policy = Some(pick(rng, &[Policy::Cycle, Policy::Cycle, lower, full, dead_is_full]));
        }
        self
    }

    fn with_messages(mut self, rng: &mut Rng) -> Plan {
        if self.user == User::BatchInbox {
            self.messages += 100;
        }
        self.publish_gap = millis(pick(rng, &[0, 0, 0, 20, 500]));
        self.has_uneven_jobs = rng.u8(..3) == 0;
        for _ in 0..pick(rng, &[0, 0, 1, 2, 3, 5]) {
            self.natures.push(match rng.u8(..12) {
                0..3 => Nature::FailsAtFirst(rng.usize(1..4)),
                3..6 => Nature::FailsForGood,
                6..8 => Nature::AlwaysFails,
                // It would die with each batch that it is in.
                8 | 9 if self.user != User::BatchInbox => Nature::Kills,
                10 if self.user != User::Workers => Nature::DeclinedAtFirst,
                _ => Nature::OverdueAtFirst(pick(rng, &[1, 2, 30])),
            });
        }
        self
    }

    fn with_faults(mut self, rng: &mut Rng) -> Plan {
        self.fault_kinds = (0..pick(rng, &[1, 1, 2, 3, 6])).map(|_| pick(rng, Fault::KINDS)).collect();
        self.faults = pick(rng, &[0, 2, 5, 12, 30, 45]);
        self.fault_gap = millis(pick(rng, &[20, 100, 400, 1500]));
        // Otherwise few copies would be made while such a fault lasts.
        let hinders_copies =
            |fault: &Fault| matches!(fault, Fault::Alarm | Fault::RefuseCopies | Fault::DeleteDeadQueue);
        if self.fault_kinds.iter().any(hinders_copies) || self.policy == Some(Policy::Overflow(DEAD_QUEUE)) {
            self.natures.extend([Nature::FailsForGood; 3]);
            self.publish_gap = self.fault_gap * 2 * self.faults as u32 / self.messages as u32;
        }
        self
    }

    fn with_handler(mut self, rng: &mut Rng) -> Plan {
        if self.user != User::Workers {
            return self;
        }
        if self.mix == Mix::Random && rng.u8(..4) == 0 {
            self.keys = Some(pick(rng, &[1, 2, 3, 10]));
            self.has_single_consumer = self.storage != Storage::Stream;
            self.prefetch.take_if(|prefetch| *prefetch == 0);
        }
        if rng.u8(..5) == 0 {
            let size = pick(rng, &[2, 5, 20]);
            self.batching = Some(Batching { size, wait: millis(pick(rng, &[0, 50, 200])) });
            self.prefetch.take_if(|prefetch| (1..size).contains(&usize::from(*prefetch)));
        }
        if self.mix == Mix::Random && rng.u8(..5) == 0 {
            self.natures.extend((0..3).map(|_| Nature::PostponedAtFirst(pick(rng, &[1, 3, 30]))));
        }
        if self.mix == Mix::Random
            && let Some(batching) = &mut self.batching
            && self.prefetch.is_none()
            && rng.u8(..3) == 0
        {
            // To a large batch, that looks like an outage.
            batching.size = 20;
            self.natures.extend((0..3 * self.messages).map(|_| Nature::FailsAtFirst(1)));
        }
        if self.has_single_consumer && self.prefetch.is_none() && rng.u8(..3) == 0 {
            // A backlog that outlasts a change of the workers.
            self.messages += 60;
            self.faults = self.faults.max(5);
            self.fault_kinds.extend([Fault::ChangeWorkers; 2]);
        }
        self
    }

    fn with_delays(mut self, rng: &mut Rng) -> Plan {
        if rng.u8(..5) == 0 {
            for _ in 0..pick(rng, &[1, 3, 10]) {
                let delay = millis(pick(rng, &[1, 250, 3000, 12_345]));
                let expiration = millis(pick(rng, &[0, 500, 2000, 60_000]));
                self.delayed.insert(rng.usize(..self.messages), Delayed { delay, expiration });
            }
        }
        self
    }

    pub(super) fn preset(&self) -> Preset {
        let mut preset = match self.storage {
            Storage::WorkQueue(limit) => Preset::work_queue().delivery_limit(limit),
            Storage::WatermillOnClassic | Storage::WatermillOnQuorum => Preset::watermill_work_queue(),
            Storage::Stream => Preset::watermill_work_queue()
                .queue(|queue| Queue::stream(queue.name()))
                .consumer_argument("x-stream-offset", "first"),
        };
        if self.has_single_consumer {
            preset = preset.queue(Queue::single_active_consumer);
        }
        if let Some(prefetch) = self.prefetch {
            preset = preset.prefetch(prefetch);
        }
        if let Some(attempts) = self.max_attempts {
            preset = preset.max_attempts(attempts);
        }
        preset.requeue(self.requeue).backoff(millis(200), self.longest_backoff).shutdown_timeout(self.shutdown_timeout)
    }

    /// Order by key has to hold when a deploy changes the number of workers.
    pub(super) fn takers_of_next_start(&mut self) -> usize {
        if self.keys.is_some() { pick(&mut self.rng, &[self.takers, 1, 8]) } else { self.takers }
    }

    pub(super) fn has_dead_queue(&self) -> bool {
        matches!(self.storage, Storage::WorkQueue(_))
    }

    /// The delivery limit as far as a subscriber can know it.
    pub(super) fn known_limit(&self) -> u32 {
        if let Storage::WorkQueue(limit) = self.storage { limit } else { 20 }
    }

    pub(super) fn true_limit(&self) -> u32 {
        match self.policy {
            Some(Policy::DeliveryLimit(limit)) => limit.min(self.known_limit()),
            _ => self.known_limit(),
        }
    }

    /// The attempt after which a failing message is given up, if there is one.
    pub(super) fn last_attempt(&self) -> Option<u32> {
        let has_limit = self.has_dead_queue() || self.storage == Storage::Stream;
        self.max_attempts.or(has_limit.then(|| self.known_limit() + 1))
    }

    /// Whether the subscriber would rather let a message's count rise than move it.
    pub(super) fn puts_order_first(&self) -> bool {
        let takes_one = (self.takers == 1 && self.batching.is_none()) || self.user != User::Workers;
        self.keys.is_some() || self.prefetch == Some(1) || (self.has_single_consumer && takes_one)
    }

    /// Whether a subscription can change its own prefetch.
    pub(super) fn chooses_prefetch(&self) -> bool {
        self.prefetch.is_none() && !self.has_single_consumer && self.storage != Storage::Stream
    }
}

/// The nature of each message, and how long it takes.
pub(super) fn natures_and_times(plan: &mut Plan) -> Vec<(Nature, Duration)> {
    let tenths: &[u32] = if plan.has_uneven_jobs { &[1, 1, 10, 10, 10, 10, 10, 100] } else { &[10] };
    let longest = plan.consumer_timeout.map_or(Duration::MAX, |timeout| timeout / 2);
    let mut messages: Vec<_> = (0..plan.messages)
        .map(|_| (Nature::Healthy, (plan.job_time * pick(&mut plan.rng, tenths) / 10).min(longest)))
        .collect();
    for nature in &plan.natures {
        let message = &mut messages[plan.rng.usize(..plan.messages)];
        // It may be over long before the messages that began with it.
        *message = (*nature, message.1 / pick(&mut plan.rng, &[1, 100]));
    }
    messages
}
