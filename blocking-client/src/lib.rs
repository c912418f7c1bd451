//! A blocking RabbitMQ client that recovers by itself, never loses a message silently, and needs no async runtime.
//!
//! ```
//! use harebell::{Connection, Message, Queue};
//!
//! # let broker = harebell_testkit::Broker::new();
//! # let uri = &broker.uri().unwrap();
//! let connection = Connection::open(uri)?; // such as "amqp://localhost"; recovery is on
//! let channel = connection.channel()?; // confirms are on
//! let orders = channel.declare_queue(Queue::durable("orders"))?;
//!
//! channel.publish(Message::new("hello").to(&orders))?.wait()?; // persistent and mandatory
//!
//! for delivery in channel.consume(&orders)? {
//!     let delivery = delivery?;
//!     println!("{}", delivery.text()?);
//!     delivery.ack()?;
//!     # break;
//! }
//! # Ok::<(), harebell::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Connect | [`Connection`], [`Config`], [`Tls`], [`auth`], [`transport`] |
//! | Declare | [`BaseChannel`], [`Queue`], [`Exchange`], [`Binding`], [`Topology`] |
//! | Publish | [`Channel`], [`Message`], [`Confirmation`], [`UnconfirmedChannel`], [`TransactionalChannel`] |
//! | Consume | [`Subscription`], [`Consumer`], [`Delivery`], [`Content`] |
//! | Publish and consume from async code | [`Channel::publish_async`], [`ConfirmationFuture`], [`Consumer::recv_async`] |
//! | Watch and steer recovery | [`Events`], [`State`], [`Counters`], [`Recovery`] |
//! | Run handlers on topics, with retries and dead letters | [`pubsub`] |
//! | Call a service and wait for its answer | [`pubsub::rpc`] |
//! | Send a confirmed copy to each matching queue | [`routing`] |
//! | Look at, move and back up messages, and find settings that lose them | [`admin`], [`pubsub::DeadLetters`] |
//! | Test without RabbitMQ | The crate `harebell-testkit` |
//!
//! Handles are `Send + Sync` and cheap to clone. Every call that waits for the broker has a deadline: 30 seconds,
//! [`Config::timeout`], or that of a handle from `with_timeout`. Warnings go to the `log` crate, under the targets
//! `harebell::connection`, `harebell::channel`, `harebell::publish`, `harebell::consume` and `harebell::pubsub`.
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `native-tls` | On | `amqps://`, through the platform's TLS library |
//! | `rustls` | Off | `amqps://` with no OpenSSL, through rustls. It is used only if `native-tls` is off |
//! | `serde` | Off | Typed JSON payloads in [`pubsub`] |
//! | `metrics` | Off | Counters, gauges and histograms, through the `metrics` crate |
//! | `management` | Off | `routing::Management`, which lists queues through RabbitMQ's management API |
//! | `dump` | Off | Backups of a queue as JSON Lines, in [`admin`] |
//! | `tracing` | Off | Spans for what [`pubsub`] publishes and processes |
//! | `opentelemetry` | Off | The same, with the W3C trace context in each message |

pub mod admin;
mod channel;
mod config;
mod confirmation;
mod connection;
mod consumer;
mod contain;
mod deadline;
mod delivery;
mod driver;
mod events;
mod log_target;
mod observer;
mod owners;
pub mod pubsub;
#[cfg(feature = "metrics")]
mod recorded;
mod recovery;
pub mod routing;
mod supervisor;
#[cfg(not(harebell_model))]
mod sync;
#[cfg(harebell_model)]
#[path = "../../tests/model/sync/mod.rs"]
pub mod sync;
pub mod transport;

pub use channel::{BaseChannel, Channel, Delete, TransactionalChannel, TryPublishError, UnconfirmedChannel};
pub use config::{Config, Credentials, CredentialsProvider, Endpoint, Tls, auth};
pub use confirmation::{Confirmation, ConfirmationFuture};
pub use connection::Connection;
pub use consumer::Consumer;
/// The version of crossbeam whose `select!` works on [`Consumer::ready`] and [`Events::ready`].
pub use crossbeam_channel;
pub use delivery::{Delivery, Receipt, Settled};
pub use driver::OutcomeEvent;
pub use events::Events;
pub use harebell_core::connection::{Content, Death, DeathReason, Message, Outcome, QueueRef, Returned, ServerInfo};
pub use harebell_core::session::{
    Binding, Counters, Decision, DeclaredQueue, Entity, Event, Exchange, ExchangeKind, LeaderLocator, Overflow, Queue,
    RetryOn, RetryPolicy, Skipped, State, StateChange, StreamOffset, Subscription, Topology, TopologyRecovery,
};
pub use harebell_core::wire::{Array, Decimal, MethodId, Properties, ReplyCode, Table, Text, Value};
pub use harebell_core::{CloseReason, Error, ErrorKind, Result, table};
#[doc(hidden)]
pub use observer::Observer;
pub use recovery::{Recovery, SetUp};
