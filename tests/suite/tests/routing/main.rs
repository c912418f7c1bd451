//! Routing by the producer, on the in-memory broker and on RabbitMQ with its management plugin.

mod cache;
mod check;
mod failures;
mod fanouts;
mod http;
mod management;
mod names;
mod outages;
mod publishing;
mod queues;
mod refreshes;
mod rig;
mod secrecy;
mod statuses;
