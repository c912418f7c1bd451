//! The `harebell` binary, run as a script would run it, against the in-memory broker and RabbitMQ.

#![cfg(unix)]

mod arguments;
mod consume;
mod dead;
mod json;
mod lines;
mod outages;
mod progress;
mod publish;
mod restore;
mod rig;
mod routing;
