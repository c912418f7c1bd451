//! Declaring, inspecting, binding and deleting. What the broker accepts is recorded for recovery.

use std::time::Duration;

use harebell_core::session::{Answer, Request};

use super::base::{BaseChannel, unexpected};
use crate::deadline::time_since;
use crate::{Binding, DeclaredQueue, Error, ErrorKind, Exchange, Queue, QueueRef, Result, Topology, sync};

/// RabbitMQ reports no messages and no consumers for a quorum queue that has not answered it in 250 ms.
const UNANSWERED: Duration = Duration::from_millis(240);
/// A slow link looks the same, so on one of those this many such answers in a row are believed.
const MOST_UNANSWERED: usize = 8;

/// The conditions on a delete. If one does not hold, the broker refuses with 406.
///
/// ```
/// use harebell::{Delete, Queue};
/// # let channel = harebell_testkit::Broker::new().connect()?.channel()?;
///
/// let queue = channel.declare_queue(Queue::durable("old"))?;
/// channel.delete_queue_if(&queue, Delete::new().unused().empty())?;
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Delete {
    if_unused: bool,
    if_empty: bool,
}

impl Delete {
    /// No conditions.
    pub fn new() -> Delete {
        Delete::default()
    }

    /// The queue has no consumer.
    pub fn unused(self) -> Delete {
        Delete { if_unused: true, ..self }
    }

    /// The queue has no message.
    pub fn empty(self) -> Delete {
        Delete { if_empty: true, ..self }
    }
}

fn queue_of(answer: Answer) -> Result<DeclaredQueue> {
    if let Answer::Queue(queue) = answer { Ok(queue) } else { Err(unexpected(&answer)) }
}

fn count_of(answer: Answer) -> Result<u32> {
    if let Answer::Count(count) = answer { Ok(count) } else { Err(unexpected(&answer)) }
}

impl BaseChannel {
    /// Declares a whole topology in one round trip: exchanges, then queues, then bindings. It gives the queues in the
    /// order that they were added. It stops at the first that is refused; those before it stay.
    pub fn declare(&self, topology: &Topology) -> Result<Vec<DeclaredQueue>> {
        let exchanges = topology.exchanges().iter().cloned().map(Request::DeclareExchange);
        let queues = topology.queues().iter().cloned().map(Request::DeclareQueue);
        let bindings = topology.bindings().iter().cloned().map(Request::Bind);
        let requests: Vec<_> = exchanges.chain(queues).chain(bindings).collect();
        let answers =
            self.driver().call_many(self.caller(), "declaring a topology", requests.len(), |index, session, now| {
                session.request(self.key(), &requests[index], now)
            })?;
        answers.into_iter().skip(topology.exchanges().len()).take(topology.queues().len()).map(queue_of).collect()
    }

    /// Creates an exchange, or checks that the one that exists is the same.
    pub fn declare_exchange(&self, exchange: Exchange) -> Result<()> {
        self.request("declaring an exchange", Request::DeclareExchange(exchange)).map(drop)
    }

    /// Checks that an exchange exists: a passive declare. If not, the broker refuses with 404.
    pub fn inspect_exchange(&self, name: &str) -> Result<()> {
        self.request("inspecting an exchange", Request::InspectExchange(name.into())).map(drop)
    }

    /// Deletes an exchange and its bindings.
    pub fn delete_exchange(&self, name: &str) -> Result<()> {
        self.request("deleting an exchange", Request::DeleteExchange { name: name.into(), if_unused: false }).map(drop)
    }

    /// Deletes an exchange if nothing is bound to it. Otherwise the broker refuses with 406.
    pub fn delete_exchange_if_unused(&self, name: &str) -> Result<()> {
        self.request("deleting an exchange", Request::DeleteExchange { name: name.into(), if_unused: true }).map(drop)
    }

    /// Creates a queue, or checks that the one that exists is the same.
    pub fn declare_queue(&self, queue: Queue) -> Result<DeclaredQueue> {
        self.request("declaring a queue", Request::DeclareQueue(queue)).and_then(queue_of)
    }

    /// Gives a queue's counts of messages and consumers: a passive declare. If it is missing, the broker refuses with 404.
    pub fn inspect_queue<'a>(&self, queue: impl Into<QueueRef<'a>>) -> Result<DeclaredQueue> {
        self.request("inspecting a queue", Request::InspectQueue(queue.into().into_owned())).and_then(queue_of)
    }

    /// As [`inspect_queue`](Self::inspect_queue), for when a wrong count of zero would do harm.
    ///
    /// RabbitMQ reports no messages and no consumers for a quorum queue that is too busy to answer it in 250 ms. So
    /// this asks again after such an answer has taken that long, and fails with `Timeout` if the queue stays busy. It
    /// can't tell a queue that has no leader, for which RabbitMQ gives that answer at once.
    pub fn inspect_busy_queue<'a>(&self, queue: impl Into<QueueRef<'a>>) -> Result<DeclaredQueue> {
        let (queue, timeout, began) = (queue.into(), self.caller().timeout, sync::now());
        let mut unanswered = 0;
        loop {
            let asked = sync::now();
            let counts = self.with_timeout(timeout.saturating_sub(time_since(began))).inspect_queue(queue.clone())?;
            if counts.message_count() > 0 || counts.consumer_count() > 0 || time_since(asked) < UNANSWERED {
                return Ok(counts);
            }
            unanswered += 1;
            if unanswered == MOST_UNANSWERED && self.has_slow_link() {
                return Ok(counts);
            }
            if time_since(began) + 2 * UNANSWERED >= timeout {
                let message =
                    format!("the queue {:?} was too busy to count its messages for {timeout:?}", queue.name());
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
    }

    /// Opening a channel takes a round trip, and involves no queue.
    fn has_slow_link(&self) -> bool {
        let start = sync::now();
        self.open_another().is_ok_and(|_| time_since(start) >= UNANSWERED / 2)
    }

    /// Removes a queue's ready messages, and says how many there were.
    pub fn purge_queue<'a>(&self, queue: impl Into<QueueRef<'a>>) -> Result<u32> {
        self.request("purging a queue", Request::PurgeQueue(queue.into().into_owned())).and_then(count_of)
    }

    /// Deletes a queue, and says how many messages went with it.
    pub fn delete_queue<'a>(&self, queue: impl Into<QueueRef<'a>>) -> Result<u32> {
        self.delete_queue_if(queue, Delete::new())
    }

    /// Deletes a classic queue if the conditions hold. For a quorum queue RabbitMQ closes the connection instead.
    pub fn delete_queue_if<'a>(&self, queue: impl Into<QueueRef<'a>>, conditions: Delete) -> Result<u32> {
        let (queue, Delete { if_unused, if_empty }) = (queue.into().into_owned(), conditions);
        self.request("deleting a queue", Request::DeleteQueue { queue, if_unused, if_empty }).and_then(count_of)
    }

    /// Binds a queue or an exchange to an exchange.
    pub fn bind(&self, binding: Binding) -> Result<()> {
        self.request("binding", Request::Bind(binding)).map(drop)
    }

    /// Removes the binding with the same ends, key and arguments.
    pub fn unbind(&self, binding: Binding) -> Result<()> {
        self.request("unbinding", Request::Unbind(binding)).map(drop)
    }
}
