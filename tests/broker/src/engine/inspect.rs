//! Looking into the broker. Views borrow the engine and copy nothing, so a condition can be checked often.

use std::fmt;
use std::time::Duration;

use harebell_core::wire::{ChannelId, Properties, Table, Text};

use super::entry::Entry;
use super::ids::QueueId;
use super::link::{Link, Phase};
use super::queue::{Consumer, Queue};
use super::routing::{Destination, Exchange, VirtualHost};
use super::{Engine, LinkId, Outage, Record};

/// Inspection. Lists are in a fixed order. A name is looked for in `/` first, then in the other virtual hosts.
impl Engine {
    /// Every link that the broker or a client still holds, oldest first, also those in their handshake.
    pub fn links(&self) -> Vec<LinkId> {
        self.links.keys().copied().collect()
    }

    /// The connections that the broker takes to be open, oldest first.
    pub fn connections(&self) -> impl Iterator<Item = ConnectionView<'_>> {
        let open = self.links.iter().filter(|(_, link)| link.phase == Phase::Open);
        open.map(|(id, link)| ConnectionView { id: *id, link, host: &self.hosts[link.host] })
    }

    /// The exchanges by name, the built-in ones included.
    pub fn exchanges(&self) -> impl Iterator<Item = ExchangeView<'_>> {
        self.hosts
            .iter()
            .flat_map(|host| host.exchanges.iter().map(move |(name, exchange)| ExchangeView { host, name, exchange }))
    }

    /// The exchange of this name.
    pub fn exchange(&self, name: &str) -> Option<ExchangeView<'_>> {
        self.hosts.iter().find_map(|host| {
            host.exchanges.get_key_value(name).map(|(name, exchange)| ExchangeView { host, name, exchange })
        })
    }

    /// The queues by name.
    pub fn queues(&self) -> impl Iterator<Item = QueueView<'_>> {
        self.hosts.iter().flat_map(|host| host.queues.values()).map(|id| self.view(*id))
    }

    /// The queue of this name.
    pub fn queue(&self, name: &str) -> Option<QueueView<'_>> {
        self.queue_id(name).map(|id| self.view(id))
    }

    /// The bindings, without the implicit ones of the default exchange.
    pub fn bindings(&self) -> impl Iterator<Item = BindingView<'_>> {
        self.exchanges().flat_map(|source| {
            source.exchange.bindings.iter().flat_map(move |(key, bound)| {
                bound.iter().map(move |((to, _), arguments)| BindingView { source, key, to, arguments })
            })
        })
    }

    /// The consumers of all queues.
    pub fn consumers(&self) -> impl Iterator<Item = ConsumerView<'_>> {
        self.queues().flat_map(QueueView::consumers)
    }

    /// Of the RabbitMQ that it plays.
    pub(crate) fn version(&self) -> &'static str {
        self.options.profile.version()
    }

    pub(super) fn queue_id(&self, name: &str) -> Option<QueueId> {
        self.hosts.iter().find_map(|host| host.queues.get(name).copied())
    }

    fn view(&self, id: QueueId) -> QueueView<'_> {
        QueueView { engine: self, id, queue: &self.queues[&id] }
    }

    /// What has happened since the journal was last taken, in order.
    ///
    /// # Panics
    /// Without [`Options::journal`](super::Options::journal), since a check of an empty journal would prove nothing.
    #[track_caller]
    pub fn journal(&self) -> &[Record] {
        self.journal.records()
    }

    /// Returns the [`journal`](Engine::journal) and empties it.
    ///
    /// # Panics
    /// Without [`Options::journal`](super::Options::journal).
    #[track_caller]
    pub fn take_journal(&mut self) -> Vec<Record> {
        self.journal.take()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("connections", &self.connections().collect::<Vec<_>>())
            .field("queues", &self.queues().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

/// Writes the getters of a view, and a `Debug` that shows them.
macro_rules! getters {
    ($view:ident, $this:ident; $($doc:literal $name:ident -> $type:ty = $value:expr;)*) => {
        impl<'a> $view<'a> {
            $(
                #[doc = $doc]
                pub fn $name($this) -> $type {
                    $value
                }
            )*
        }

        impl fmt::Debug for $view<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($view))$(.field(stringify!($name), &self.$name()))*.finish()
            }
        }
    };
}

/// An open connection.
#[derive(Clone, Copy)]
pub struct ConnectionView<'a> {
    id: LinkId,
    link: &'a Link,
    host: &'a VirtualHost,
}

getters! { ConnectionView, self;
    "Its link, at which faults are aimed." link -> LinkId = self.id;
    "Who logged in." user -> &'a str = &self.link.user;
    "Its virtual host." virtual_host -> &'a str = &self.host.name;
    "What the client said about itself." client_properties -> &'a Table = &self.link.client_properties;
    "The agreed heartbeat; zero if there is none." heartbeat -> Duration = self.link.heartbeat;
    "Whether an alarm has stopped the broker reading it." is_blocked -> bool = self.link.blocked;
    "Its open channels, in order." channels -> Vec<ChannelId> = self.link.channels.keys().copied().collect();
}

/// An exchange.
#[derive(Clone, Copy)]
pub struct ExchangeView<'a> {
    host: &'a VirtualHost,
    name: &'a str,
    exchange: &'a Exchange,
}

getters! { ExchangeView, self;
    "Its name." name -> &'a str = self.name;
    "Its virtual host." virtual_host -> &'a str = &self.host.name;
    "`direct`, `fanout`, `topic` or `headers`." kind -> &'a str = self.exchange.kind.name();
    "Whether the broker made it." is_built_in -> bool = self.name.is_empty() || self.name.starts_with("amq.");
    "Whether it survives a restart." is_durable -> bool = self.exchange.flags.durable;
    "Whether it goes with its last binding." is_auto_delete -> bool = self.exchange.flags.auto_delete;
    "Whether clients may not publish to it." is_internal -> bool = self.exchange.flags.internal;
    "Its arguments as declared." arguments -> &'a Table = &self.exchange.arguments;
}

/// A binding from an exchange to a queue or to another exchange.
#[derive(Clone, Copy)]
pub struct BindingView<'a> {
    source: ExchangeView<'a>,
    key: &'a [u8],
    to: &'a Destination,
    arguments: &'a Table,
}

getters! { BindingView, self;
    "The exchange that it leads from." source -> &'a str = self.source.name;
    "The queue or exchange that it leads to." destination -> &'a str = match self.to {
        Destination::Queue(name) | Destination::Exchange(name) => name,
    };
    "Whether the destination is a queue." is_to_queue -> bool = matches!(self.to, Destination::Queue(_));
    "Its virtual host." virtual_host -> &'a str = self.source.virtual_host();
    "Its key or pattern." routing_key -> Text<'a> = self.key.into();
    "Its arguments, sorted by name." arguments -> &'a Table = self.arguments;
}

/// A queue.
#[derive(Clone, Copy)]
pub struct QueueView<'a> {
    engine: &'a Engine,
    id: QueueId,
    queue: &'a Queue,
}

getters! { QueueView, self;
    "Its name." name -> &'a str = &self.queue.name;
    "Its virtual host." virtual_host -> &'a str = &self.engine.hosts[self.queue.host].name;
    "`classic`, `quorum` or `stream`." kind -> &'a str = self.queue.settings.kind.name();
    "Whether it survives a restart. An exclusive queue never does." is_durable -> bool = self.queue.flags.durable;
    "Whether it goes with its last consumer." is_auto_delete -> bool = self.queue.flags.auto_delete;
    "The link that owns it, if it is exclusive." owner -> Option<LinkId> = self.queue.owner;
    "Its arguments as declared." arguments -> &'a Table = &self.queue.arguments;
    "What its policy and operator policy set together." effective_policy -> &'a Table = &self.queue.settings.definition;
    "How many messages wait in it; of a stream, how many it holds." ready_count -> usize = self.queue.ready().len();
    "How many of its deliveries are not settled." unacked_count -> usize = self.queue.unacked;
    "How many messages it keeps back for a delayed retry." delayed_count -> usize = self.queue.delayed.len();
    "How many at-least-once dead letters it has yet to pass on." dead_letter_count -> usize =
        self.queue.dead_letters.len();
    "How many consumers it has." consumer_count -> usize = self.queue.consumers.len();
}

impl<'a> QueueView<'a> {
    /// Whether RabbitMQ's management API would show it as not running.
    pub(crate) fn is_down(self) -> bool {
        matches!(self.queue.outage, Some(Outage::ProcessAway | Outage::NoMajority))
    }

    /// The messages that wait, by priority and then by age.
    pub fn ready(self) -> impl Iterator<Item = MessageView<'a>> {
        self.queue.ready().map(MessageView)
    }

    /// The messages that are delivered and not settled, oldest first.
    pub fn unacked(self) -> impl Iterator<Item = MessageView<'a>> {
        let channels = self.engine.links.values().flat_map(|link| link.channels.values());
        let held = channels.flat_map(|channel| channel.held()).filter(|unacked| unacked.queue == Some(self.id));
        let mut entries: Vec<_> = held.map(|unacked| &unacked.entry).collect();
        entries.sort_by_key(|entry| entry.number);
        entries.into_iter().map(MessageView)
    }

    /// Its consumers, oldest first.
    pub fn consumers(self) -> impl Iterator<Item = ConsumerView<'a>> {
        self.queue.consumers.iter().map(move |consumer| ConsumerView { queue: self.queue, consumer })
    }
}

/// A consumer.
#[derive(Clone, Copy)]
pub struct ConsumerView<'a> {
    queue: &'a Queue,
    consumer: &'a Consumer,
}

getters! { ConsumerView, self;
    "Its tag." tag -> Text<'a> = Text::from(&*self.consumer.tag);
    "The name of its queue." queue -> &'a str = &self.queue.name;
    "Its link." link -> LinkId = self.consumer.at.link;
    "Its channel." channel -> ChannelId = self.consumer.at.channel;
    "Its own prefetch; 0 for no limit." prefetch -> u16 = self.consumer.prefetch;
    "Whether its deliveries need no ack." is_no_ack -> bool = self.consumer.flags.no_ack;
    "Whether it asked to be the only consumer." is_exclusive -> bool = self.consumer.flags.exclusive;
    "Its arguments." arguments -> &'a Table = &self.consumer.arguments;
    "How many of its deliveries are not settled." unacked_count -> usize = self.consumer.unacked;
}

/// A message in a queue.
#[derive(Clone, Copy)]
pub struct MessageView<'a>(&'a Entry);

getters! { MessageView, self;
    "Its body." body -> &'a [u8] = &self.0.message.body;
    "The exchange that it was published or dead-lettered to." exchange -> &'a str = &self.0.message.exchange;
    "Its routing key." routing_key -> Text<'a> = self.0.message.routing_key().into();
    "Its properties, without the headers that a delivery adds." properties -> Properties<'a> = self.0.message.decoded();
    "Whether it has come back from a delivery." redelivered -> bool = self.0.returns > 0;
}
