//! Every queue with its counts and its dead letters.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::dead_lettering::{DeadLettering, needs_topology};
use crate::routing::queue_settings::Settings;
use crate::routing::{Directory, QueueReport};
use crate::{Result, Topology};

/// Lists every queue of the directory's virtual host, the fullest first. Those whose counts are not known come last.
///
/// It asks only the directory, so it does not keep a queue with `x-expires` alive. RabbitMQ's counts are by default up
/// to 5 seconds old.
///
/// ```
/// use std::time::Duration;
/// use harebell::{Message, Queue, admin};
/// # let directory = harebell_testkit::Broker::new();
/// # let channel = directory.connect()?.channel()?;
///
/// channel.declare_queue(Queue::durable("orders.failed"))?;
/// let orders = channel.declare_queue(Queue::durable("orders").dead_letter_queue("orders.failed"))?;
/// channel.publish(Message::new("hello").to(&orders))?.wait()?;
///
/// let queues = admin::queue_statuses(&directory, Duration::from_secs(30))?;
/// assert_eq!((queues[0].name(), queues[0].ready()), ("orders", Some(1)));
/// assert_eq!((queues[0].dead_letter_queue(), queues[0].dead_letters()), (Some("orders.failed"), Some(0)));
/// assert_eq!(queues[1].dead_letter_queue_of(), ["orders"]);
/// # Ok::<(), harebell::Error>(())
/// ```
pub fn queue_statuses(directory: &dyn Directory, timeout: Duration) -> Result<Vec<QueueStatus>> {
    let began = Instant::now();
    let reports = directory.queue_reports(timeout)?;
    let topology = match needs_topology(&reports) {
        true => directory.exchanges(timeout.saturating_sub(began.elapsed()))?,
        false => Topology::new(),
    };
    let dead_lettering = DeadLettering::new(&reports, &topology);
    let mut statuses: Vec<_> = reports.iter().map(|report| QueueStatus::new(report, &dead_lettering)).collect();
    statuses.sort_unstable_by(|left, right| left.rank().cmp(&right.rank()));
    Ok(statuses)
}

/// One queue, as [`queue_statuses`] found it.
///
/// A count is `None` if the broker has not reported it: for a queue that is a few seconds old or is down, and for
/// consumers where statistics are disabled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueStatus {
    name: String,
    queue_type: Option<String>,
    ready: Option<u64>,
    unacked: Option<u64>,
    consumers: Option<u64>,
    dead_letter_queue: Option<String>,
    dead_letters: Option<u64>,
    is_dead_letter_queue: bool,
    dead_letter_queue_of: Vec<String>,
    expires: bool,
    is_exclusive: bool,
    is_down: bool,
}

fn total(ready: Option<u64>, unacked: Option<u64>) -> Option<u64> {
    Some(ready?.saturating_add(unacked?))
}

impl QueueStatus {
    fn new(report: &QueueReport, dead_lettering: &DeadLettering<'_>) -> QueueStatus {
        let name = report.name();
        let holder = dead_lettering.holder(name);
        QueueStatus {
            name: name.into(),
            queue_type: report.queue_type().map(String::from),
            ready: report.ready(),
            unacked: report.unacked(),
            consumers: report.consumers(),
            dead_letter_queue: holder.map(|holder| holder.name().into()),
            dead_letters: holder.and_then(|holder| total(holder.ready(), holder.unacked())),
            is_dead_letter_queue: dead_lettering.is_dead_letter_queue(name),
            dead_letter_queue_of: dead_lettering.sources(name).map(String::from).collect(),
            expires: Settings::of(report, false).expires().is_some(),
            is_exclusive: report.declaration().is_exclusive(),
            is_down: report.is_down(),
        }
    }

    fn rank(&self) -> impl Ord {
        (Reverse(total(self.ready, self.unacked)), Reverse(self.dead_letters.unwrap_or(0)), &self.name)
    }

    /// Its name on the broker.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `classic`, `quorum`, `stream`, or a plugin's type.
    pub fn queue_type(&self) -> Option<&str> {
        self.queue_type.as_deref()
    }

    /// How many messages wait in it. Of a stream, how many it holds.
    pub fn ready(&self) -> Option<u64> {
        self.ready
    }

    /// How many of its messages are delivered and not yet settled.
    pub fn unacked(&self) -> Option<u64> {
        self.unacked
    }

    /// How many consumers it has.
    pub fn consumers(&self) -> Option<u64> {
        self.consumers
    }

    /// The queue that holds its dead letters. That is the first to exist of `<name>.dead`, the queue to which its
    /// dead-letter exchange leads, MassTransit's `<name>_error` and Spring's `<name>.dlq`.
    ///
    /// The queue to which a retry or delay queue passes its messages does not count.
    pub fn dead_letter_queue(&self) -> Option<&str> {
        self.dead_letter_queue.as_deref()
    }

    /// How many messages its [dead-letter queue](Self::dead_letter_queue) holds. If queues share that one, the dead
    /// letters of all are counted.
    pub fn dead_letters(&self) -> Option<u64> {
        self.dead_letters
    }

    /// Whether it holds the dead letters of another queue, or has a name such as `orders.dead` or `orders-dlq`.
    pub fn is_dead_letter_queue(&self) -> bool {
        self.is_dead_letter_queue
    }

    /// The queues whose dead letters it holds, by name.
    pub fn dead_letter_queue_of(&self) -> &[String] {
        &self.dead_letter_queue_of
    }

    /// Whether `x-expires` or an `expires` policy deletes it once it is unused. To declare it, even passively, or to get
    /// a message from it counts as a use. A policy shows only once the broker has reported the queue's counts.
    pub fn expires(&self) -> bool {
        self.expires
    }

    /// Whether only the connection that declared it may use it.
    pub fn is_exclusive(&self) -> bool {
        self.is_exclusive
    }

    /// Whether it can't be used now: its node is down, it has crashed, or it lacks a majority of its replicas.
    pub fn is_down(&self) -> bool {
        self.is_down
    }
}
