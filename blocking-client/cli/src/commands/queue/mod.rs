//! `harebell queue`.

mod dump_input;
mod list;
mod look;
mod moving;
mod purge;
mod restore;

use anyhow::Result;
use harebell::routing::QueueName;

use super::names::{Names, or_exit};
use crate::broker::Broker;

#[derive(clap::Subcommand)]
pub(crate) enum Queue {
    /// Create a durable queue, unless it exists
    Create {
        /// NAME or NAMESPACE:NAME
        queue: String,

        /// Make it a quorum queue, whatever the virtual host's default type is
        #[arg(long)]
        quorum: bool,
    },
    /// Delete a queue with its messages
    Delete {
        /// NAME or NAMESPACE:NAME
        queue: String,

        #[command(flatten)]
        names: Names,
    },
    /// Print the queues of the namespace, one a line
    List(list::List),
    /// Show the first messages, and leave them where they are
    Peek(look::Peek),
    /// Move messages to another queue; each is removed only once its copy is confirmed
    Move(moving::Move),
    /// Write every message to stdout as a backup, and leave them where they are
    Dump(look::Dump),
    /// Publish the messages of a dump on stdin to a queue; exit 0 means that every one was confirmed
    Restore(restore::Restore),
    /// Delete the messages that wait in a queue, after asking
    Purge(purge::Purge),
}

impl Queue {
    pub(super) fn run(self, broker: &Broker) -> Result<()> {
        match self {
            Queue::Peek(peek) => peek.run(broker)?,
            Queue::Move(moving) => moving.run(broker)?,
            Queue::Dump(dump) => dump.run(broker)?,
            Queue::Restore(restore) => restore.run(broker)?,
            Queue::Create { queue, quorum } => {
                let queue = or_exit(&queue, |text| QueueName::parse(text, broker.namespace()));
                let describe = if quorum { harebell::Queue::quorum } else { harebell::Queue::durable };
                if !broker.with_routing("queue", |routing| routing.create_queue_with(&queue, describe))? && quorum {
                    log::warn!("the queue {queue:?} exists already, and keeps its type");
                }
            }
            Queue::Delete { queue, names } => {
                let queue = names.queue(broker, &queue);
                match broker.with_routing("queue", |routing| routing.delete_queue(&queue))? {
                    0 => {}
                    1 => log::warn!("1 message was deleted with the queue {queue:?}"),
                    count => log::warn!("{count} messages were deleted with the queue {queue:?}"),
                }
            }
            Queue::List(list) => list.run(broker)?,
            Queue::Purge(purge) => purge.run(broker)?,
        }
        Ok(())
    }
}
