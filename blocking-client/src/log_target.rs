//! The targets that applications can filter the log by.

#[cfg(feature = "dump")]
pub(crate) const ADMIN: &str = "harebell::admin";
pub(crate) const CONNECTION: &str = "harebell::connection";
pub(crate) const CHANNEL: &str = "harebell::channel";
pub(crate) const PUBLISH: &str = "harebell::publish";
pub(crate) const CONSUME: &str = "harebell::consume";
pub(crate) const PUBSUB: &str = "harebell::pubsub";
