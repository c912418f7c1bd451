//! The options that say which dead letters a command is for.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, value_parser};
use harebell::Connection;
use harebell::admin::queue_statuses;
use harebell::pubsub::{DeadLetters, LetterFilter};

use crate::broker::Broker;
use crate::commands::input::parse_header;
use crate::times::parse_time_or_age;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("place").required(true)))]
pub(super) struct Letters {
    /// The work queue, whose dead letters are in QUEUE.dead
    #[arg(group = "place")]
    queue: Option<String>,

    /// In place of QUEUE: any queue that holds dead letters, such as another program's
    #[arg(long, group = "place", value_name = "DEAD_LETTER_QUEUE")]
    from: Option<String>,

    /// Only the letters with this id; may be repeated
    #[arg(long, value_parser = NonEmptyStringValueParser::new(), help_heading = CHOOSING)]
    id: Vec<String>,

    /// Only those with this header; if repeated, with all of them
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_header, help_heading = CHOOSING)]
    header: Vec<(String, String)>,

    /// Only those whose error has this text in it, in upper or lower case; or whose reason has, if there is no error
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), help_heading = CHOOSING)]
    error: Option<String>,

    /// Only those that died since then: an age such as 2h, a date, or a time such as 2026-03-01T09:30+02:00
    #[arg(long, value_name = "WHEN", value_parser = parse_time_or_age, help_heading = CHOOSING)]
    since: Option<SystemTime>,

    /// At most this many, from the oldest on
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = CHOOSING)]
    count: Option<u32>,
}

const CHOOSING: &str = "Choosing letters";

/// How long the management API may take for what only makes an error more helpful.
const HINT_TIMEOUT: Duration = Duration::from_secs(5);

impl Letters {
    pub(super) fn open(&self, broker: &Broker, connection: &Connection) -> Result<DeadLetters> {
        let dead = match &self.from {
            Some(queue) => DeadLetters::in_queue(connection, &broker.queue(queue))?,
            None => {
                let work = self.work_queue(broker).unwrap_or_default();
                DeadLetters::new(connection, &work).map_err(|error| pointing_to_from(error, broker, &work))?
            }
        };
        let dead = dead.filter(self.filter());
        Ok(broker.management_if_usable().into_iter().fold(dead, DeadLetters::directory))
    }

    /// The queue that they all died in, if it is named.
    pub(super) fn work_queue(&self, broker: &Broker) -> Option<String> {
        self.queue.as_deref().map(|queue| broker.queue(queue))
    }

    pub(super) fn filter(&self) -> LetterFilter {
        let filter = self.id.iter().fold(LetterFilter::new(), LetterFilter::id);
        let filter = self.header.iter().fold(filter, |filter, (name, value)| filter.header(name, value));
        let filter = self.error.as_deref().into_iter().fold(filter, LetterFilter::error);
        let filter = self.since.into_iter().fold(filter, LetterFilter::since);
        self.count.into_iter().fold(filter, LetterFilter::count)
    }
}

/// `queue list --long` counts a queue's dead letters wherever they are, so this says how to get at them.
fn pointing_to_from(error: harebell::Error, broker: &Broker, queue: &str) -> anyhow::Error {
    if !error.to_string().contains("has no dead-letter queue") {
        return error.into();
    }
    let statuses = broker.own_management().ok().flatten().and_then(|api| queue_statuses(&api, HINT_TIMEOUT).ok());
    let status = statuses.into_iter().flatten().find(|status| status.name() == queue);
    match status.as_ref().map(|status| (status.dead_letter_queue(), status.is_dead_letter_queue())) {
        Some((Some(holder), _)) => anyhow!("{error}. Its dead letters are in {holder:?}: name that with --from"),
        Some((None, true)) => anyhow!("{error}. It holds dead letters itself: name it with --from"),
        _ => anyhow!("{error}. To read dead letters from a queue with another name, name that with --from"),
    }
}
