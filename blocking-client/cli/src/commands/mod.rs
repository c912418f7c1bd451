//! The subcommands. Each has a module with its options and its `run`.

mod check;
mod completions;
mod consume;
mod dead;
mod fanout;
mod input;
mod names;
mod properties;
mod publish;
mod queue;
mod route;
mod serve;
mod target;
mod until_empty;

use anyhow::Result;

use crate::broker::Broker;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Publish each line of stdin as a persistent message; exit 0 means that every one was acked
    Publish(publish::Publish),
    /// Print each message on a line, and ack it once it has been written
    Consume(consume::Consume),
    /// List, look into, move, back up, restore, purge, create and delete queues
    #[command(subcommand)]
    Queue(queue::Queue),
    /// Manage fan-outs: named sets of queues
    #[command(subcommand)]
    Fanout(fanout::Fanout),
    /// Publish a copy of each line of stdin to every queue that an address matches, and print the copies
    Route(route::Route),
    /// Look at dead letters, send them back to their queue, or delete them
    Dead(dead::Dead),
    /// Find the settings of queues and policies that would lose messages; exit 1 if there are any
    Check(check::Check),
    /// Serve a web page and an HTTP API for queues, dead letters and routing
    Serve(serve::Serve),
    /// Print a script that lets a shell complete harebell's commands and options
    Completions(completions::Completions),
}

impl Command {
    /// `command_line` describes the whole command line, which completions are made from.
    pub(crate) fn run(self, broker: &Broker, command_line: fn() -> clap::Command) -> Result<()> {
        match self {
            Command::Publish(publish) => publish.run(broker),
            Command::Consume(consume) => consume.run(broker),
            Command::Queue(queue) => queue.run(broker),
            Command::Fanout(fanout) => fanout.run(broker),
            Command::Route(route) => route.run(broker),
            Command::Dead(dead) => dead.run(broker),
            Command::Check(check) => check.run(broker),
            Command::Serve(serve) => serve.run(broker),
            Command::Completions(completions) => completions.run(command_line()),
        }
    }
}
