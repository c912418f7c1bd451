//! The settings that a topic's publishers and subscribers share, starting from one of the known layouts.

pub(crate) mod backoff;
mod publishing;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use self::backoff::Backoff;
pub use self::publishing::Publishing;
use crate::pubsub::error::catching;
use crate::pubsub::fate::FateReport;
use crate::pubsub::format::delayed::check_expiration;
use crate::pubsub::format::merge::set_own_properties;
use crate::pubsub::layout::delay::DelayQueues;
use crate::pubsub::layout::{DEFAULT_DELIVERY_LIMIT, Layout, Storage};
use crate::pubsub::{Envelope, HeaderMarshaler, Incoming, Marshaler, Names, Naming, Outgoing};
use crate::{Binding, Error, ErrorKind, Exchange, Message, Queue, Result, Table, Topology, Value};

type OutgoingHook = dyn for<'a> Fn(Message<'a>, &Outgoing<'a>) -> Message<'a> + Send + Sync;
type FateHook = dyn Fn(&FateReport<'_>) + Send + Sync;
type IncomingHook = dyn Fn(&mut Incoming<'_>) + Send + Sync;

/// What a topic is in the broker, and how its messages are written, published and settled.
///
/// | For topic T | Exchange | Queue | Key |
/// |---|---|---|---|
/// | [`work_queue`](Self::work_queue) | The default one | T | T |
/// | [`pub_sub`](Self::pub_sub) | Fanout, named T | `T_group` | Empty |
/// | [`topic`](Self::topic) | Topic, as named | As named | T |
///
/// These use a quorum queue with a [delivery limit](Self::delivery_limit) of 20 and a dead-letter queue. Each has a
/// `watermill_` twin that declares exactly what Watermill does, for a queue that is shared with it.
///
/// ```
/// use harebell::pubsub::{Preset, Publishing};
///
/// let preset = Preset::pub_sub("billing")
///     .delivery_limit(5)
///     .queue(|queue| queue.max_length(1_000_000))
///     .publishing(Publishing::AtLeastOnce)
///     .on_outgoing(|message, outgoing| message.content_type("application/json").header("type", outgoing.topic()));
/// assert_eq!(preset.names("orders")?.queue(), "orders_billing");
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Preset {
    pub(crate) layout: Layout,
    marshaler: Arc<dyn Marshaler>,
    on_outgoing: Vec<Arc<OutgoingHook>>,
    on_incoming: Vec<Arc<IncomingHook>>,
    pub(crate) on_fate: Vec<Arc<FateHook>>,
    pub(crate) publishing: Publishing,
    pub(crate) mandatory: Option<bool>,
    pub(crate) prefetch: Option<u16>,
    /// Whether, with no prefetch set, messages may wait here for a worker.
    pub(crate) reads_ahead: bool,
    pub(crate) exclusive: bool,
    pub(crate) consumer_arguments: Table,
    pub(crate) requeue: bool,
    pub(crate) max_attempts: Option<u32>,
    pub(crate) record_errors: bool,
    pub(crate) dead_letters_by_policy: bool,
    pub(crate) backoff: Backoff,
    pub(crate) shutdown_timeout: Duration,
}

impl Preset {
    /// Each message goes to one of the topic's subscribers.
    pub fn work_queue() -> Preset {
        Preset::watermill_work_queue().delivery_limit(DEFAULT_DELIVERY_LIMIT)
    }

    /// Each group gets a copy of each message, which goes to one of its subscribers. A publisher ignores the group.
    pub fn pub_sub(group: impl Into<String>) -> Preset {
        Preset::watermill_pub_sub(Naming::suffix(group)).delivery_limit(DEFAULT_DELIVERY_LIMIT)
    }

    /// One queue on a durable topic exchange. Topics are its routing keys, and a subscriber's may be a pattern such as
    /// `order.*`. A publisher ignores the queue.
    ///
    /// The queue can have one topic's handler only. To give that handler further patterns,
    /// [`declare`](crate::pubsub::Subscriber::declare) them.
    pub fn topic(exchange: impl Into<String>, queue: impl Into<String>) -> Preset {
        Preset::new(Naming::constant(exchange), Exchange::topic, Naming::topic(), Naming::constant(queue))
            .delivery_limit(DEFAULT_DELIVERY_LIMIT)
    }

    /// Watermill's `NewDurableQueueConfig`: a durable queue with no arguments.
    pub fn watermill_work_queue() -> Preset {
        Preset::new(Naming::constant(""), Exchange::direct, Naming::topic(), Naming::topic())
    }

    /// Watermill's `NewDurablePubSubConfig`: a durable fanout exchange, and a durable queue with no arguments.
    pub fn watermill_pub_sub(queue: Naming) -> Preset {
        Preset::new(Naming::topic(), Exchange::fanout, Naming::constant(""), queue)
    }

    /// Watermill's `NewDurableTopicConfig`: a durable queue with no arguments, on a topic exchange that is transient.
    pub fn watermill_topic(exchange: impl Into<String>, queue: impl Into<String>) -> Preset {
        let transient = |name| Exchange::topic(name).transient();
        Preset::new(Naming::constant(exchange), transient, Naming::topic(), Naming::constant(queue))
    }

    fn new(exchange: Naming, new_exchange: fn(String) -> Exchange, key: Naming, queue: Naming) -> Preset {
        Preset {
            layout: Layout::new(exchange, new_exchange, key, queue),
            marshaler: Arc::new(HeaderMarshaler::new()),
            on_outgoing: Vec::new(),
            on_incoming: Vec::new(),
            on_fate: Vec::new(),
            publishing: Publishing::Confirmed,
            mandatory: None,
            prefetch: None,
            reads_ahead: true,
            exclusive: false,
            consumer_arguments: Table::new(),
            requeue: true,
            max_attempts: None,
            record_errors: true,
            dead_letters_by_policy: false,
            backoff: Backoff::DEFAULT,
            shutdown_timeout: Duration::from_secs(20),
        }
    }

    /// Watermill's `NewNonDurable…` form: the exchange, the queue and the messages are transient, and there is no
    /// delivery limit or dead-letter queue. RabbitMQ 4.3 by default denies such a queue unless it is exclusive.
    pub fn transient(mut self) -> Preset {
        self.layout.storage = Storage::Transient;
        self
    }

    /// Makes the queue a quorum queue that delivers a message again this often, so one time more in all. The message
    /// then moves, at least once, to the quorum queue `<queue>.dead`, which has no such limit.
    ///
    /// The broker also counts a message that goes back with a lost link or a crash. A subscriber keeps that from adding
    /// up, but a limit of 0 or 1 leaves it no room to.
    pub fn delivery_limit(mut self, redeliveries: u32) -> Preset {
        self.layout.storage = Storage::Quorum { delivery_limit: redeliveries };
        self
    }

    /// Gives a failing message up after this many attempts, which may be fewer or more than the
    /// [delivery limit](Self::delivery_limit) allows. It changes nothing in the broker, so it suits a queue that
    /// exists. 0 counts as 1.
    ///
    /// The message is then dead-lettered, or dropped if its queue has no dead-letter exchange. What
    /// [middleware](crate::pubsub::middleware) retries is not counted. A message that failed in other processes can get
    /// up to two attempts more, since a subscriber must see three failures to tell those from restarts.
    pub fn max_attempts(mut self, attempts: u32) -> Preset {
        self.max_attempts = Some(attempts);
        self
    }

    /// Names the exchange. An empty name is the default exchange, to which nothing is bound.
    pub fn exchange_name(mut self, naming: Naming) -> Preset {
        self.layout.exchange_name = naming;
        self
    }

    /// Names the queue. In a work queue, change the [`routing_key`](Self::routing_key) to match.
    pub fn queue_name(mut self, naming: Naming) -> Preset {
        self.layout.queue_name = naming;
        self
    }

    /// Makes the key that is published with.
    pub fn routing_key(mut self, naming: Naming) -> Preset {
        self.layout.routing_key = naming;
        self
    }

    /// Makes the key that the queue is bound with.
    pub fn binding_key(mut self, naming: Naming) -> Preset {
        self.layout.binding_key = naming;
        self
    }

    /// Changes the exchange's kind, flags or arguments before it is declared. It must keep its name.
    pub fn exchange(mut self, edit: impl Fn(Exchange) -> Exchange + Send + Sync + 'static) -> Preset {
        self.layout.exchange_edits.push(Arc::new(edit));
        self
    }

    /// Changes the queue's flags or arguments before it is declared. It must keep its name.
    pub fn queue(mut self, edit: impl Fn(Queue) -> Queue + Send + Sync + 'static) -> Preset {
        self.layout.queue_edits.push(Arc::new(edit));
        self
    }

    /// Changes the binding's arguments before it is made.
    pub fn binding(mut self, edit: impl Fn(Binding) -> Binding + Send + Sync + 'static) -> Preset {
        self.layout.binding_edits.push(Arc::new(edit));
        self
    }

    /// Declares what `build` gives, which may be nothing, in place of the preset's own topology. A subscriber declares
    /// all of it. A publisher declares its exchanges, before it first publishes to [`Names::exchange`].
    pub fn topology(mut self, build: impl Fn(&Names) -> Topology + Send + Sync + 'static) -> Preset {
        self.layout.builder = Some(Arc::new(build));
        self
    }

    /// Sets the prefix in the names of the exchanges and queues for [delayed](Envelope::with_delay) messages. The default is
    /// `harebell.delay`. Publishers with the same prefix share them.
    pub fn delay_prefix(mut self, prefix: impl Into<String>) -> Preset {
        self.layout.delay_queues = DelayQueues::new(prefix.into());
        self
    }

    /// Sets the wire format. The default is [`HeaderMarshaler`].
    pub fn marshaler(mut self, marshaler: impl Marshaler) -> Preset {
        self.marshaler = Arc::new(marshaler);
        self
    }

    /// Adds a hook that changes each message after it is marshalled, such as to set a property. The exchange, the
    /// routing key and `mandatory` are set after it, by the preset.
    pub fn on_outgoing(
        mut self,
        hook: impl for<'a> Fn(Message<'a>, &Outgoing<'a>) -> Message<'a> + Send + Sync + 'static,
    ) -> Preset {
        self.on_outgoing.push(Arc::new(hook));
        self
    }

    /// Adds a hook that changes each delivery's properties before it is unmarshalled.
    pub fn on_incoming(mut self, hook: impl Fn(&mut Incoming<'_>) + Send + Sync + 'static) -> Preset {
        self.on_incoming.push(Arc::new(hook));
        self
    }

    /// What a publish promises. The default is [`Publishing::Confirmed`].
    pub fn publishing(mut self, publishing: Publishing) -> Preset {
        self.publishing = publishing;
        self
    }

    /// Whether a publish fails if no queue takes it. By default it does in a work queue, and not through an exchange.
    pub fn mandatory(mut self, mandatory: bool) -> Preset {
        self.mandatory = Some(mandatory);
        self
    }

    /// Fixes how many messages one subscription holds: waiting, in a handler, or pausing after a failure. 0 sets no
    /// limit. With 1, no message overtakes one that has failed or that a shutdown gave back. A handler that is
    /// [ordered by key](crate::pubsub::Handler::ordered_by) refuses 0.
    ///
    /// By default a subscription chooses for itself: one for each worker, one for each pausing message up to 100, and
    /// about 100 ms of work. That needs a consumer that can be replaced. So it is 100 on a stream, on an auto-delete
    /// queue and on one that the preset does not declare. For an exclusive or single active consumer it is also
    /// 100, or the number of workers and up to 19 more if the queue has a delivery limit.
    ///
    /// With order by key the default is the same for any number of workers: 40, or twice a lower delivery limit, or 100
    /// with no limit. It also has room for four batches.
    pub fn prefetch(mut self, messages: u16) -> Preset {
        self.prefetch = Some(messages);
        self
    }

    /// Whether a subscription must be its queue's only consumer. Quorum queues ignore it. For an exclusive queue, see
    /// [`queue`](Self::queue).
    pub fn exclusive(mut self, exclusive: bool) -> Preset {
        self.exclusive = exclusive;
        self
    }

    /// Sets an argument of the consumer, such as `x-priority`.
    pub fn consumer_argument(mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) -> Preset {
        self.consumer_arguments.insert(name, value);
        self
    }

    /// Whether a message that fails goes back to its queue, as it does by default. If not, it is dead-lettered at
    /// once, or dropped if its queue has no dead-letter exchange.
    pub fn requeue(mut self, requeue: bool) -> Preset {
        self.requeue = requeue;
        self
    }

    /// Whether a dead letter carries the [text of the error](crate::pubsub::Failure::error), as it does by default. Turn
    /// it off if errors may quote secrets.
    pub fn record_errors(mut self, record: bool) -> Preset {
        self.record_errors = record;
        self
    }

    /// Says that a policy gives the queue a dead-letter exchange, which AMQP has no way to find out. The broker's
    /// delivery limit is then left to act. Otherwise a queue that was declared with no type keeps a failing message, even
    /// where the virtual host has made it a quorum queue.
    pub fn dead_letters_by_policy(mut self, by_policy: bool) -> Preset {
        self.dead_letters_by_policy = by_policy;
        self
    }

    /// The pause before a failed message goes back: `first` after the first attempt, doubling up to `longest`. The
    /// defaults are 200 ms and 30 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Preset {
        self.backoff = Backoff::new(first, longest);
        self
    }

    /// How long a shutdown waits for running handlers before it gives their messages back. The default is 20 s. The
    /// whole shutdown takes at most 2 s longer, even if the broker does not answer.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Preset {
        self.shutdown_timeout = timeout;
        self
    }

    /// Adds a hook that is told how each attempt at a message ended, such as to count dead letters. It runs on the thread
    /// that made the attempt, once the fate is decided, and a panic in it changes nothing.
    ///
    /// ```
    /// use harebell::pubsub::{Fate, Preset};
    ///
    /// let preset = Preset::work_queue().on_fate(|report| {
    ///     if report.fate() == Fate::DeadLettered {
    ///         eprintln!("{} gave up after attempt {}: {:?}", report.topic(), report.attempt(), report.error());
    ///     }
    /// });
    /// ```
    pub fn on_fate(mut self, hook: impl Fn(&FateReport<'_>) + Send + Sync + 'static) -> Preset {
        self.on_fate.push(Arc::new(hook));
        self
    }

    /// The names that it gives to a topic. It fails if the topic is empty.
    pub fn names(&self, topic: &str) -> Result<Names> {
        self.layout.names(topic)
    }

    /// The message for an envelope that is sent at once, with no address yet.
    pub(crate) fn marshal<'a>(&self, outgoing: &Outgoing<'a>) -> Result<Message<'a>> {
        if !outgoing.envelope().delay().is_zero() {
            return Err(Error::new(ErrorKind::InvalidInput, "a request or a reply can't have a delay"));
        }
        self.marshal_for_publisher(outgoing)
    }

    /// The same, for a caller that sees to the envelope's delay.
    pub(crate) fn marshal_for_publisher<'a>(&self, outgoing: &Outgoing<'a>) -> Result<Message<'a>> {
        let marshalled = catching(|| {
            let mut message = self.marshaler.marshal(outgoing)?;
            if self.layout.storage == Storage::Transient {
                message.properties_mut().clear_delivery_mode();
            }
            set_own_properties(&mut message, outgoing.envelope())?;
            Ok(self.on_outgoing.iter().fold(message, |message, hook| hook(message, outgoing)))
        });
        let id = outgoing.envelope().id();
        marshalled.map_err(|error| error.into_error(format!("message {id:?} can't be marshalled")))
    }

    pub(crate) fn unmarshal(&self, incoming: Incoming<'_>) -> Result<Envelope> {
        self.unmarshal_by_clock(incoming, SystemTime::now)
    }

    /// The clock tells whether a delayed message has expired.
    pub(crate) fn unmarshal_by_clock(
        &self,
        mut incoming: Incoming<'_>,
        clock: impl FnOnce() -> SystemTime,
    ) -> Result<Envelope> {
        incoming.properties().headers().map_or(Ok(()), |headers| check_expiration(headers, clock))?;
        let unmarshalled = catching(|| {
            self.on_incoming.iter().for_each(|hook| hook(&mut incoming));
            self.marshaler.unmarshal(&incoming)
        });
        unmarshalled.map_err(|error| error.into_error("the message can't be unmarshalled"))
    }
}

impl fmt::Debug for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Preset")
            .field("storage", &self.layout.storage)
            .field("publishing", &self.publishing)
            .field("prefetch", &self.prefetch)
            .field("requeue", &self.requeue)
            .finish_non_exhaustive()
    }
}
