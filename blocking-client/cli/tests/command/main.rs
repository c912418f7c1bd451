//! The `harebell` binary, run as a script would run it, against the in-memory broker and RabbitMQ.

#![cfg(unix)]

mod arguments;
mod check;
mod consume;
mod dead;
mod dead_choice;
mod dead_foreign;
mod graveyard;
mod json;
mod ledger;
mod lines;
mod look;
mod moving;
mod outages;
mod progress;
mod publish;
mod restore;
mod rig;
mod routing;
mod survey;
mod terminal;
mod until_empty;
