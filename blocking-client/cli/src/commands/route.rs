//! `harebell route`. A copy is printed only once it has been acked.

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use clap::ArgGroup;
use crossbeam_channel::Receiver;
use harebell::routing::{Address, PendingCopies, Published, QueueName, Routing, RoutingError};

use super::input::Input;
use super::names::{Names, or_exit, print, printable};
use crate::broker::Broker;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("address").required(true)))]
pub(crate) struct Route {
    /// To this queue: NAME or NAMESPACE:NAME
    #[arg(long, group = "address", value_name = "QUEUE")]
    direct: Option<String>,

    /// To every queue of the namespace whose name starts with these dot-separated segments
    #[arg(long, group = "address", value_name = "PATTERN", conflicts_with = "verbatim")]
    topic: Option<String>,

    /// To every queue of this fan-out
    #[arg(long, group = "address")]
    fanout: Option<String>,

    /// Print the queues that match, one a line, and neither read stdin nor publish
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    names: Names,
}

impl Route {
    pub(super) fn run(self, broker: &Broker) -> Result<()> {
        let address = self.address(broker);
        self.input.refuse_message_id("`route` gives each copy an id of its own");
        let messages = self.input.messages();
        if self.dry_run {
            let queues = broker.with_routing("route", |routing| routing.matches(&address))?;
            if queues.is_empty() {
                log::warn!("no queue matches the {address}");
            }
            return print(queues.iter().map(QueueName::as_str));
        }

        let options = broker.routing_options()?.at_least_once(true);
        let stdout = crate::output::stdout().context("can't use stdout")?;
        let connection = broker.connect("route")?;
        let routing = Routing::with_options(&connection, options)?;
        let write = |result: &_| (&stdout).write_all(acked_copies(result).as_bytes());
        let report = |pending: PendingCopies| {
            let result = pending.wait();
            let written = write(&result);
            result?;
            written.map_err(|error| anyhow!("it was acked, but can't write to stdout: {error}"))
        };
        // Later lines may have been delivered despite the failure. Print them, so that a script which resumes does not
        // repeat them.
        let on_unawaited = |sent: Receiver<PendingCopies>| {
            let deadline = Instant::now() + broker.close_timeout();
            while let Ok(pending) = sent.recv_deadline(deadline)
                && write(&pending.wait_timeout(deadline.saturating_duration_since(Instant::now()))).is_ok()
            {
            }
        };
        let result = messages.send_all(move |message| Ok(routing.send(&address, message)?), report, on_unawaited);
        broker.disconnect(&connection);
        result
    }

    fn address(&self, broker: &Broker) -> Address {
        match (&self.direct, &self.topic) {
            (Some(queue), _) => self.names.queue(broker, queue).into(),
            (_, Some(pattern)) => or_exit(pattern, Address::topic),
            _ => self.names.fanout(self.fanout.as_deref().unwrap_or_default()).into(),
        }
    }
}

fn acked_copies(result: &Result<Published, RoutingError>) -> String {
    let Some(published) = result.as_ref().map_or_else(RoutingError::published, Some) else { return String::new() };
    let acked = published.copies().iter().filter(|copy| copy.error().is_none());
    acked.map(|copy| format!("{}\t{}\t{}\n", published.tag(), printable(copy.queue().as_str()), copy.id())).collect()
}
