//! `harebell queue list`.

use anyhow::Result;
use harebell::admin::{self, QueueStatus};
use harebell::routing::QueueName;
use serde_json::json;

use crate::broker::Broker;
use crate::commands::names::{print, printable, write_stdout};
use crate::json;

/// The name comes last, since it can be long and can hold spaces.
const HEADINGS: [&str; 6] = ["TYPE", "READY", "UNACKED", "CONSUMERS", "DEAD", "QUEUE"];

#[derive(clap::Args)]
pub(crate) struct List {
    /// Those of every namespace
    #[arg(long)]
    all: bool,

    /// Print a table with each queue's type, messages, consumers and dead letters, the fullest first
    #[arg(long)]
    long: bool,

    /// As --long, with each queue as a JSON object on a line
    #[arg(long)]
    json: bool,
}

impl List {
    pub(super) fn run(self, broker: &Broker) -> Result<()> {
        if !self.long && !self.json {
            let queues = broker
                .with_routing("queue", |routing| if self.all { routing.all_queues() } else { routing.queues() })?;
            return print(queues.iter().map(QueueName::as_str));
        }
        let mut queues = admin::queue_statuses(&broker.required_management()?, broker.timeout())?;
        let in_all = queues.len();
        queues.retain(|queue| self.all || QueueName::verbatim(queue.name()).namespace() == broker.namespace());
        if self.json {
            return write_stdout(&queues.iter().map(json_line).collect::<String>());
        }
        write_stdout(&table(&queues))?;
        // Any name with a colon is in another namespace, and may be that of the queue which is backed up.
        if queues.len() < in_all {
            log::warn!("queues in other namespaces are left out: --all shows {} more", in_all - queues.len());
        }
        Ok(())
    }
}

fn row(queue: &QueueStatus) -> [String; 6] {
    let count = |count: Option<u64>| count.map_or_else(|| "?".into(), |count| count.to_string());
    [
        if queue.is_down() { "down".into() } else { printable(queue.queue_type().unwrap_or("?")) },
        count(queue.ready()),
        count(queue.unacked()),
        count(queue.consumers()),
        if queue.dead_letter_queue().is_some() { count(queue.dead_letters()) } else { "-".into() },
        printable(queue.name()),
    ]
}

fn table(queues: &[QueueStatus]) -> String {
    let rows: Vec<_> = [HEADINGS.map(String::from)].into_iter().chain(queues.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths = [0, 1, 2, 3, 4].map(width);
    let line = |[queue_type, counts @ .., name]: &[String; 6]| {
        let counts: String =
            counts.iter().zip(&widths[1..]).map(|(count, width)| format!("  {count:>width$}")).collect();
        format!("{queue_type:width$}{counts}  {name}\n", width = widths[0])
    };
    rows.iter().map(line).collect()
}

fn json_line(queue: &QueueStatus) -> String {
    let object = json!({
        "name": queue.name(),
        "type": queue.queue_type(),
        "ready": queue.ready(),
        "unacked": queue.unacked(),
        "consumers": queue.consumers(),
        "dead_letters": queue.dead_letters(),
        "dead_letter_queue": queue.dead_letter_queue(),
        "is_dead_letter_queue": queue.is_dead_letter_queue(),
        "dead_letter_queue_of": queue.dead_letter_queue_of(),
        "expires": queue.expires(),
        "exclusive": queue.is_exclusive(),
        "down": queue.is_down(),
    });
    json::for_a_terminal(&object) + "\n"
}
