//! Stdin as messages. One thread reads and sends, and the main thread waits for each outcome in turn. So a failure is
//! reported even while stdin is idle, and it is always the first: every line before it was acked.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::{Result, anyhow, ensure};
use clap::error::ErrorKind as UsageError;
use crossbeam_channel::{Receiver, bounded};
use harebell::routing::RoutingError;
use harebell::{ErrorKind, Message, Table};

use super::properties::Property;
use crate::lines::{self, Lines};

/// The most messages that wait for their confirms. A lost link can duplicate about as many.
const IN_FLIGHT: usize = 4096;

#[derive(clap::Args)]
pub(super) struct Input {
    /// Give every message this header, with a string as its value; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_header)]
    header: Vec<(String, String)>,

    /// Give every message this property, such as content_type=application/json, priority=5, expiration=30s or
    /// timestamp=now; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = Property::parse)]
    property: Vec<Property>,

    /// Publish all of stdin as one message, byte for byte
    #[arg(long)]
    whole: bool,
}

pub(super) fn parse_header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').ok_or_else(|| anyhow!("write it as NAME=VALUE"))?;
    ensure!(!name.is_empty(), "its name is empty");
    ensure!(name == name.trim(), "its name has white space around it; write it as NAME=VALUE");
    Ok((name.into(), value.into()))
}

impl Input {
    /// Exits if the options contradict each other.
    pub(super) fn messages(&self) -> Messages {
        let mut headers = Table::new();
        for (name, value) in &self.header {
            if headers.insert(name, value.as_str()).is_some() {
                exit_with_conflict(&format!("the header {name:?} is given twice"));
            }
        }
        let mut names = HashSet::new();
        if let Some(name) = self.property.iter().map(Property::name).find(|&name| !names.insert(name)) {
            exit_with_conflict(&format!("the property {name} is given twice"));
        }
        Messages { headers, properties: self.property.clone(), is_whole: self.whole }
    }

    /// For a command that sets the ids itself: exits if the options set one too.
    pub(super) fn refuse_message_id(&self, why: &str) {
        if self.property.iter().any(|property| property.name() == "message_id") {
            exit_with_conflict(&format!("the property message_id can't be set, since {why}"));
        }
    }
}

fn exit_with_conflict(why: &str) -> ! {
    clap::Error::raw(UsageError::ArgumentConflict, format!("{why}\n")).exit()
}

pub(super) struct Messages {
    headers: Table,
    properties: Vec<Property>,
    is_whole: bool,
}

impl Messages {
    /// Gives each message to `send`, and what that returns to `wait`, until the input ends or either fails. If
    /// `wait` does, no further message is sent, and `on_unawaited` gets those that were sent and not waited for.
    pub(super) fn send_all<T: Send + 'static>(
        self,
        send: impl Fn(Message) -> Result<T> + Send + 'static,
        mut wait: impl FnMut(T) -> Result<()>,
        on_unawaited: impl FnOnce(Receiver<T>),
    ) -> Result<()> {
        let is_whole = self.is_whole;
        let (sender, sent) = bounded(IN_FLIGHT);
        // The reader borrows the sender for each message, so it can be taken away while stdin is idle.
        let slot = Arc::new(Mutex::new(Some(sender)));
        let stopper = Arc::downgrade(&slot);
        let reader = thread::spawn(move || {
            let stopped = || anyhow!("nobody waits for the outcome");
            self.read(|message| {
                let sender = slot.lock().unwrap_or_else(PoisonError::into_inner).clone().ok_or_else(stopped)?;
                sender.send(send(message)?).map_err(|_| stopped())
            })
        });
        let mut acked = 0_u64;
        // After a failed wait the reader is left behind, since it may be waiting for input.
        let result = match sent.iter().try_for_each(|sent| wait(sent).map(|()| acked += 1)) {
            Ok(()) => reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => {
                if let Some(slot) = stopper.upgrade() {
                    *slot.lock().unwrap_or_else(PoisonError::into_inner) = None;
                }
                on_unawaited(sent);
                Err(anyhow!("{error:#}{}", retry_advice(&error, is_whole)))
            }
        };
        result.map_err(|error| error.context(if is_whole { "stdin".into() } else { format!("line {}", acked + 1) }))
    }

    fn read(&self, take: impl Fn(Message) -> Result<()>) -> Result<()> {
        let take = |body: &[u8]| {
            let mut message = Message::new(body);
            self.properties.iter().for_each(|property| property.set_on(message.properties_mut()));
            take(if self.headers.is_empty() { message } else { message.headers(Cow::Borrowed(&self.headers)) })
        };
        if self.is_whole {
            return take(&lines::whole(io::stdin())?);
        }
        let mut lines = Lines::new(io::stdin().lock());
        while let Some(line) = lines.read()? {
            take(line)?;
        }
        Ok(())
    }
}

/// What someone who is about to try again needs to know.
fn retry_advice(error: &anyhow::Error, is_whole: bool) -> &'static str {
    let cause = error.downcast_ref().or_else(|| error.downcast_ref::<RoutingError>()?.client_error());
    match (cause.map(harebell::Error::kind), is_whole) {
        (Some(ErrorKind::Timeout), true) => " (it may yet arrive; --timeout sets the limit)",
        (Some(ErrorKind::Timeout), false) => " (it and later lines may yet arrive; --timeout sets the limit)",
        (_, true) => "",
        (_, false) => " (any earlier lines were acked; later ones may have been published)",
    }
}
