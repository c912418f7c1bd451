//! `harebell consume`. A delivery is acked only after the write that held its line has returned. However the command
//! ends, the rest goes back to the queue.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use crossbeam_channel::Select;
use harebell::{
    Binding, Channel, Consumer, Delivery, Event, Events, Queue, Receipt, ReplyCode, StreamOffset, Subscription,
};

use super::target::{Place, Target};
use super::until_empty::UntilEmpty;
use crate::broker::Broker;
use crate::json;
use crate::output::{ATOMIC_WRITE, Output};
use crate::times::When;

/// How long the queue may be idle before the acks that `--count` holds back are sent after all.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Consume {
    #[command(flatten)]
    target: Target,

    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=u64::MAX))]
    count: Option<u64>,

    /// How many messages the broker may send ahead of their acks
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u16).range(1..))]
    prefetch: u16,

    /// Print each message as a JSON object, with its address, properties and headers
    #[arg(long)]
    json: bool,

    /// Where to start in a stream: first, last, next, an offset, a date, a time such as 2026-03-01T09:30+02:00, or an
    /// age such as 2h [default: next]
    #[arg(long, value_name = "WHERE", conflicts_with = "exchange", value_parser = parse_offset)]
    offset: Option<StreamOffset>,

    /// Stop when the queue is empty, or at the end of the stream
    #[arg(long, conflicts_with = "exchange")]
    until_empty: bool,
}

fn parse_offset(text: &str) -> Result<StreamOffset> {
    let word = text.trim().to_lowercase();
    Ok(match (&*word, word.parse()) {
        ("first", _) => StreamOffset::First,
        ("last", _) => StreamOffset::Last,
        ("next", _) => StreamOffset::Next,
        (_, Ok(offset)) => StreamOffset::At(offset),
        _ => match When::parse(text) {
            Ok(When::At(time)) => StreamOffset::Since(time),
            // By the broker's clock.
            Ok(When::Ago(age)) => StreamOffset::Age(age),
            Err(error) => bail!("it is not first, last, next or a whole number, and for a time: {error}"),
        },
    })
}

impl Consume {
    pub(super) fn run(mut self, broker: &Broker) -> Result<()> {
        let connection = self.target.connect(broker, "consume")?;
        let remaining = self.count.unwrap_or(u64::MAX);
        let prefetch = self.prefetch.min(remaining.try_into().unwrap_or(u16::MAX));
        let mut gaps =
            Gaps { events: connection.events(), limit: broker.timeout(), missing: BTreeMap::new(), has_changed: false };
        let channel = connection.channel()?;
        let until_empty = match self.target.place() {
            Place::Queue(queue) if self.until_empty => {
                Some(UntilEmpty::new(&connection, &channel, queue, self.offset, broker.timeout())?)
            }
            _ => None,
        };
        let mut printer = Printer {
            consumer: self.subscribe(&channel, prefetch)?,
            output: Output::open()?,
            json: self.json,
            is_for_terminal: io::stdout().is_terminal(),
            is_stream: self.offset.is_some(),
            until_empty,
            last_written: Instant::now(),
            prefetch,
            remaining,
            chunk: Vec::new(),
            unwritten: Vec::new(),
            written: VecDeque::new(),
        };
        let result = printer.print_all(&mut gaps);
        let ended = printer.finish(broker.close_timeout());
        let closed = connection.with_timeout(broker.close_timeout()).close();
        if let (Ok(()), Err(error)) = (&result, ended.and(closed.map_err(Into::into))) {
            log::warn!("the last messages that were printed may be delivered again: {error:#}");
        }
        result
    }

    fn subscribe(&self, channel: &Channel, prefetch: u16) -> Result<Consumer> {
        match self.target.place() {
            Place::Queue(name) => {
                let subscription = Subscription::new(name).prefetch(prefetch);
                let consumer = channel.consume(self.offset.into_iter().fold(subscription, Subscription::stream_offset));
                let code = consumer.as_ref().err().and_then(harebell::Error::reply_code);
                consumer.with_context(|| match self.offset.and(code) {
                    Some(ReplyCode::PRECONDITION_FAILED) => {
                        format!("can't consume from {name:?} with --offset, which only a stream takes")
                    }
                    _ => format!("can't consume from the queue {name:?}"),
                })
            }
            Place::Exchange { name, key } => {
                let queue = channel.declare_queue(Queue::server_named())?;
                // With no key: all that a topic exchange gets, and what `publish` sends to a direct one with no key.
                for key in key.map_or(vec!["", "#"], |key| vec![key]) {
                    let binding = Binding::queue(&queue, name).key(key);
                    channel.bind(binding).with_context(|| format!("can't consume from the exchange {name:?}"))?;
                }
                Ok(channel.consume(Subscription::new(&queue).prefetch(prefetch))?)
            }
        }
    }
}

struct Printer {
    consumer: Consumer,
    output: Output,
    json: bool,
    is_for_terminal: bool,
    /// It is known to be one, so nothing that is sent past the count has to go back.
    is_stream: bool,
    until_empty: Option<UntilEmpty>,
    last_written: Instant,
    prefetch: u16,
    /// How many more deliveries are to be taken.
    remaining: u64,
    /// The lines of `unwritten`.
    chunk: Vec<u8>,
    unwritten: Vec<Receipt>,
    /// Written, and not acked yet.
    written: VecDeque<Receipt>,
}

impl Printer {
    fn print_all(&mut self, gaps: &mut Gaps) -> Result<()> {
        let mut is_empty = false;
        while self.remaining > 0 && !self.output.should_stop() {
            match self.consumer.try_recv() {
                Ok(Some(delivery)) => {
                    // The last answer holds for a queue. A stream had more than it had sent.
                    is_empty &= !self.is_stream;
                    self.print(delivery)?;
                }
                Ok(None) if !self.unwritten.is_empty() => self.flush()?,
                Ok(None) if is_empty && !gaps.has_changed()? => break,
                Ok(None) => is_empty = self.wait(gaps)?,
                Err(error) => return self.flush().and(Err(error.into())),
            }
        }
        self.flush()
    }

    fn print(&mut self, delivery: Delivery) -> Result<()> {
        if let Some(until_empty) = &mut self.until_empty {
            until_empty.note_delivery();
        }
        let text = match (self.json, self.is_for_terminal) {
            (true, true) => Some(json::for_a_terminal(&json::delivery(&delivery))),
            (true, false) => Some(json::delivery(&delivery).to_string()),
            (false, true) => Some(for_a_terminal(delivery.body())),
            (false, false) => None,
        };
        let (content, receipt) = delivery.split();
        let line = text.as_ref().map_or(content.body(), String::as_bytes);
        let flushed = if self.chunk.len() + line.len() >= ATOMIC_WRITE { self.flush() } else { Ok(()) };
        self.chunk.extend_from_slice(line);
        self.chunk.push(b'\n');
        self.unwritten.push(receipt);
        self.remaining -= 1;
        flushed
    }

    fn flush(&mut self) -> Result<()> {
        if self.chunk.is_empty() || !self.output.write(std::mem::take(&mut self.chunk))? {
            return Ok(());
        }
        self.written.extend(self.unwritten.drain(..));
        self.last_written = Instant::now();
        if self.is_stream {
            return self.ack_all_but(0);
        }
        // Each ack lets the broker send one more. Near the count, holding these keeps it from sending any past it,
        // which would go back marked as redelivered.
        self.ack_all_but(u64::from(self.prefetch).saturating_sub(self.remaining) as usize)
    }

    fn ack_all_but(&mut self, held: usize) -> Result<()> {
        // Some may be stale, after a lost link. The broker delivers those again.
        Ok(Receipt::ack_all(self.written.drain(..self.written.len().saturating_sub(held))).map(drop)?)
    }

    /// Says whether the queue was found to be empty.
    fn wait(&mut self, gaps: &mut Gaps) -> Result<bool> {
        let mut time_limit = gaps.check()?.min(LONGEST_HOLD);
        if self.last_written.elapsed() >= LONGEST_HOLD {
            self.ack_all_but(0)?;
        }
        if let Some(until_empty) = &mut self.until_empty {
            if std::mem::take(&mut gaps.has_changed) {
                until_empty.note_lost_link();
            }
            match until_empty.until_next_question() {
                Duration::ZERO => return Ok(until_empty.ask()? && gaps.missing.is_empty()),
                left => time_limit = time_limit.min(left),
            }
        }
        let mut select = Select::new();
        select.recv(self.consumer.ready());
        select.recv(self.output.stop());
        select.recv(gaps.events.ready());
        let _ = select.ready_timeout(time_limit);
        Ok(false)
    }

    /// Cancels first, so that settling does not draw more deliveries.
    fn finish(self, timeout: Duration) -> Result<()> {
        let cancelled = self.consumer.with_timeout(timeout).cancel();
        // If this fails the link has gone, which gives them back too.
        let _ = Receipt::nack_all(self.unwritten);
        ensure!(!Receipt::ack_all(self.written)?.is_stale(), "the link was lost before they were acked");
        Ok(cancelled?)
    }
}

/// The body with nothing that a terminal would act on, apart from line feeds and tabs.
fn for_a_terminal(body: &[u8]) -> String {
    let mut text = String::with_capacity(body.len());
    for chunk in body.utf8_chunks() {
        for c in chunk.valid().chars() {
            // The others change the direction of text.
            let is_acted_on = c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if is_acted_on && !matches!(c, '\n' | '\t') { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// What recovery has not brought back. Without its queue or binding the command would wait for ever.
struct Gaps {
    events: Events,
    limit: Duration,
    /// By entity: since when, and why.
    missing: BTreeMap<String, (Instant, String)>,
    /// The connection's state has changed since this was last cleared.
    has_changed: bool,
}

impl Gaps {
    /// Whether the link was lost or restored since `has_changed` was last cleared.
    fn has_changed(&mut self) -> Result<bool> {
        self.check()?;
        Ok(self.has_changed)
    }

    /// Fails if something has been missing for longer than the limit, and otherwise says when to look again.
    fn check(&mut self) -> Result<Duration> {
        // If the events have ended, so has the consumer, which says why.
        while let Ok(Some(event)) = self.events.try_recv() {
            let skipped = match &event {
                Event::StateChanged(change) => {
                    self.has_changed = true;
                    self.missing.clear();
                    change.skipped()
                }
                Event::Skipped(skipped) => std::slice::from_ref(skipped),
                Event::Restored(entity) => {
                    self.missing.remove(&entity.to_string());
                    &[]
                }
                _ => &[],
            };
            for skipped in skipped {
                self.missing.entry(skipped.entity().to_string()).or_insert((Instant::now(), skipped.to_string()));
            }
        }
        let Some((since, why)) = self.missing.values().min() else { return Ok(self.limit) };
        match self.limit.checked_sub(since.elapsed()) {
            Some(left) => Ok(left),
            None => bail!("gave up after {:?} (--timeout): {why}", self.limit),
        }
    }
}
