//! What the pub/sub tests share. Every wait here ends, and fails the test if what it waits for does not come.

use std::ops::Deref;
use std::sync::{Mutex, Once};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use harebell::pubsub::{Envelope, HandlerError, Inbox, Preset, Publisher, Pulled, Received, Subscriber};
use harebell::{Channel, Delivery, Result};
use harebell_suite::Subject;
use harebell_testkit::Broker;
use harebell_testkit::engine::{Options, Profile, Record, Settlement};

use crate::steps::{PATIENCE, eventually};

/// A pause that no test waits out.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const INSTANT: Duration = Duration::from_millis(1);

pub(crate) type Verdict = std::result::Result<(), HandlerError>;

/// The recommended work queue, with next to no pause after a failure.
pub(crate) fn hasty() -> Preset {
    Preset::work_queue().backoff(INSTANT, INSTANT)
}

/// A topic of one test's own, and a plain channel to look at it. Dropping it deletes its exchange and queues.
pub(crate) struct Topic {
    name: String,
    pub(crate) channel: Channel,
}

impl Topic {
    pub(crate) fn new(broker: &Subject) -> Topic {
        Topic { name: broker.name("topic"), channel: broker.connect().channel().unwrap() }
    }

    pub(crate) fn with(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.name)
    }

    /// Takes the next message of the queue `<topic><suffix>` as a plain client would.
    #[track_caller]
    pub(crate) fn take(&self, suffix: &str) -> harebell::Content {
        let mut delivery: Option<Delivery> = None;
        eventually(&format!("{} has a message", self.with(suffix)), || {
            delivery = self.channel.get(self.with(suffix))?;
            Ok(delivery.is_some())
        });
        let (content, receipt) = delivery.unwrap().split();
        receipt.ack().unwrap();
        content
    }

    /// Waits until the queue `<topic><suffix>` has this many messages ready.
    #[track_caller]
    pub(crate) fn await_depth(&self, suffix: &str, depth: u32) {
        let queue = self.with(suffix);
        eventually(
            &format!("{queue} has {depth}"),
            || Ok(self.channel.inspect_queue(&queue)?.message_count() == depth),
        );
    }

    /// Waits until the queue `<topic><suffix>` has no message, ready or unacked. A queue counts a consumer for as long
    /// as that holds any.
    #[track_caller]
    pub(crate) fn await_drained(&self, suffix: &str) {
        let queue = self.with(suffix);
        eventually(&format!("{queue} is drained"), || {
            let found = self.channel.inspect_queue(&queue)?;
            Ok((found.consumer_count(), found.message_count()) == (0, 0))
        });
    }
}

impl Deref for Topic {
    type Target = str;

    fn deref(&self) -> &str {
        &self.name
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let channel = self.channel.with_timeout(PATIENCE / 4);
        let queues = ["", ".dead", "_a", "_a.dead", "_b", "_b.dead"].map(|suffix| self.with(suffix));
        // This is tidying, which a broker that the test has stopped may refuse.
        let _ = queues.iter().try_for_each(|queue| channel.delete_queue(queue).map(drop));
        let _ = channel.delete_exchange(&self.name);
    }
}

pub(crate) fn ends(broker: &Subject, preset: Preset) -> Result<(Publisher, Subscriber)> {
    Ok((Publisher::open_with(broker.config(), preset.clone())?, Subscriber::open_with(broker.config(), preset)?))
}

/// An in-memory broker that keeps a journal, as itself and as a subject.
pub(crate) fn journalled(profile: Profile) -> (Broker, Subject) {
    let broker = Broker::with_options(Options::new().profile(profile).journal());
    (broker.clone(), Subject::InMemory(broker))
}

/// Each settlement that the broker has read, with its message's body.
pub(crate) fn settlements(broker: &Broker) -> Vec<(String, Settlement)> {
    let settled = |record: &Record| match record {
        Record::Settled { body, settlement, .. } => Some((String::from_utf8_lossy(body).into_owned(), *settlement)),
        _ => None,
    };
    broker.with(|engine| engine.journal().iter().filter_map(settled).collect())
}

/// Envelopes whose payloads count from 0.
pub(crate) fn numbered(count: usize) -> impl Iterator<Item = Envelope> {
    (0..count).map(|number| Envelope::new(number.to_string()))
}

pub(crate) fn text(message: &Received) -> String {
    message.text().unwrap().to_owned()
}

#[track_caller]
pub(crate) fn pull(inbox: &Inbox) -> Pulled {
    inbox.recv_timeout(PATIENCE).expect("the inbox has ended").expect("no message came")
}

/// Pulls and acks `count` messages, and gives their payloads.
pub(crate) fn pull_texts(inbox: &Inbox, count: usize) -> Result<Vec<String>> {
    let pull_one = |message: Pulled| (text(&message), message.ack());
    (0..count).map(|_| pull_one(pull(inbox))).map(|(text, acked)| acked.map(|_| text)).collect()
}

/// Sees every call of the handlers that it wraps.
pub(crate) struct Spy(Sender<Received>, Receiver<Received>);

impl Spy {
    pub(crate) fn new() -> Spy {
        let (sender, receiver) = unbounded();
        Spy(sender, receiver)
    }

    pub(crate) fn on<R, F: Fn(&Received) -> R>(&self, handler: F) -> impl Fn(&Received) -> R + use<R, F> {
        let calls = self.0.clone();
        move |message| {
            let _ = calls.send(message.clone());
            handler(message)
        }
    }

    #[track_caller]
    pub(crate) fn next(&self) -> Received {
        self.1.recv_timeout(PATIENCE).expect("the handler was not called")
    }

    /// The next calls, each as `payload#attempt`.
    #[track_caller]
    pub(crate) fn expect(&self, calls: &[&str]) {
        let seen = calls.iter().map(|_| self.next()).map(|call| format!("{}#{}", text(&call), call.attempt()));
        assert_eq!(seen.collect::<Vec<_>>(), calls);
    }

    pub(crate) fn is_done(&self) -> bool {
        self.1.is_empty()
    }
}

/// Fails on payloads that start with `fail`.
pub(crate) fn picky(message: &Received) -> Verdict {
    if message.payload().starts_with(b"fail") { Err("as asked".into()) } else { Ok(()) }
}

pub(crate) fn fails_once(message: &Received) -> Verdict {
    if message.attempt() == 1 { picky(message) } else { Ok(()) }
}

/// A handler that waits until the sender is dropped, and then does as [`picky`] does.
pub(crate) fn gated() -> (Sender<()>, impl Fn(&Received) -> Verdict + Clone) {
    let (gate, opened) = unbounded();
    (gate, move |message: &Received| {
        let _ = opened.recv();
        picky(message)
    })
}

struct Log(Mutex<Vec<String>>);

impl log::Log for Log {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target() == "harebell::pubsub"
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            self.0.lock().unwrap().push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

/// What pub/sub has logged about a topic, since any test first asked.
pub(crate) fn logged(topic: &str) -> Vec<String> {
    static LOG: Log = Log(Mutex::new(Vec::new()));
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| log::set_logger(&LOG).map(|()| log::set_max_level(log::LevelFilter::Warn)).unwrap());
    LOG.0.lock().unwrap().iter().filter(|line| line.contains(topic)).cloned().collect()
}
