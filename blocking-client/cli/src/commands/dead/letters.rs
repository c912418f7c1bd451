//! The options that say which dead letters a command is for.

use std::time::SystemTime;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, value_parser};
use harebell::Connection;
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

impl Letters {
    pub(super) fn open(&self, broker: &Broker, connection: &Connection) -> Result<DeadLetters> {
        let dead = match &self.from {
            Some(queue) => DeadLetters::in_queue(connection, &broker.queue(queue))?,
            None => DeadLetters::new(connection, &broker.queue(self.queue.as_deref().unwrap_or_default()))?,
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
