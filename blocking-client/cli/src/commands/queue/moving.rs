//! `harebell queue move`.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use harebell::admin::Backlog;

use crate::broker::Broker;
use crate::job::{Job, counted, report};
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Move {
    /// The queue to take them from
    from: String,

    /// The queue to put them in, which must exist
    to: String,

    /// Move only the first N
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    count: Option<u32>,

    /// Send at most this many a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,

    /// The broker of TO, if it is another, as amqp[s]://USER:PASSWORD@HOST:PORT/VHOST
    #[arg(long, value_name = "URL")]
    to_url: Option<String>,

    /// The management API of that broker, if it is not on its standard port
    #[arg(long, value_name = "URL", requires = "to_url")]
    to_management_url: Option<String>,
}

impl Move {
    pub(super) fn run(self, broker: &Broker) -> Result<()> {
        let (from, to) = (broker.queue(&self.from), broker.queue(&self.to));
        ensure!(from != to || self.to_url.is_some(), "the messages are in {to:?} already");
        let other = self.to_url.map(|url| broker.another(url, self.to_management_url));
        let target_broker = other.as_ref().unwrap_or(broker);
        // An alarm blocks the connection that publishes, and must not block the one that holds the messages.
        let (taking, sending) =
            (broker.connect_for_job("queue")?, target_broker.connect_for_job("queue").context("nothing was moved")?);
        let target = target_broker.backlog(&sending, &self.to).context("nothing was moved")?;
        let backlog = broker.backlog(&taking, &self.from).context("nothing was moved")?;
        let backlog = self.count.into_iter().fold(backlog, Backlog::count);
        let backlog = self.rate.into_iter().fold(backlog, Backlog::rate);

        let mut output = Output::open()?;
        let result = Job::run(&mut output, &[&sending, &taking], "Moving", |job| {
            let moved = backlog.watch(job.watcher()).move_to(&target)?;
            ensure!(
                !job.was_cut_short(),
                "the move to {to:?} was stopped after moving {moved}, and the rest stay in {from:?}"
            );
            Ok(moved)
        });
        // The broker has taken every settlement, so nothing is lost if a close fails.
        broker.disconnect(&taking);
        broker.disconnect(&sending);
        report(&mut output, &format!("moved {} to {to:?}", counted(result?, "message")))
    }
}
