//! `harebell queue purge`.

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use harebell::{Connection, ReplyCode};

use crate::broker::Broker;
use crate::commands::names::write_stdout;
use crate::question;

#[derive(clap::Args)]
pub(crate) struct Purge {
    /// The queue
    // To the broker, the empty name is the queue that was declared last.
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    queue: String,

    /// Don't ask first
    #[arg(long, short)]
    yes: bool,
}

impl Purge {
    pub(super) fn run(self, broker: &Broker) -> Result<()> {
        if !self.yes {
            question::require_terminal("delete a queue's messages")?;
        }
        let queue = broker.queue(&self.queue);
        let connection = broker.connect_for_job("queue")?;
        let purged = self.purge(&connection, &queue);
        broker.disconnect(&connection);
        write_stdout(&format!("deleted {} from {queue:?}\n", messages(purged?)))
    }

    fn purge(&self, connection: &Connection, queue: &str) -> Result<u32> {
        let failure = || format!("can't purge the queue {queue:?}");
        // A line break in a name is dropped by RabbitMQ, which would then purge another queue than the one shown.
        ensure!(!queue.contains(['\r', '\n']), "{}: its name has a line break", failure());
        let channel = connection.channel()?;
        if !self.yes {
            let ready = channel.inspect_busy_queue(queue).with_context(failure)?.message_count();
            let count = match ready {
                0 => format!("{queue:?} has 0 messages ready, or is a quorum queue that has no leader just now"),
                _ => format!("{queue:?} has {} ready", messages(ready)),
            };
            let question = format!("{count}. Delete all that are ready when you answer? This can't be undone.");
            ensure!(question::ask(&question)?, "nothing was deleted");
        }
        match channel.purge_queue(queue) {
            Err(error) if error.reply_code() == Some(ReplyCode::NOT_IMPLEMENTED) => {
                bail!(
                    "{}: it is a stream, which removes messages only by its `max-age` or `max-length-bytes`",
                    failure()
                )
            }
            purged => purged.with_context(failure),
        }
    }
}

fn messages(count: u32) -> String {
    if count == 1 { "1 message".into() } else { format!("{count} messages") }
}
