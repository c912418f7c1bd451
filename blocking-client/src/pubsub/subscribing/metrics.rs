//! A subscription's metrics. The recorder is the application's code: it runs where the handler does, under no lock.

use std::collections::BTreeSet;
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Unit};

use crate::contain::contain;
use crate::pubsub::fate::Fate;
use crate::recorded::is_recorded;
use crate::sync::{Mutex, lock};

/// How many pairs of a topic and a handler get series of their own. A program may make up topics without end.
const MOST_LABELS: usize = 200;
const OTHER: &str = "(other)";

const FATES: [Fate; 7] =
    [Fate::Handled, Fate::Retried, Fate::Moved, Fate::DeadLettered, Fate::Dropped, Fate::GivenBack, Fate::Stale];

pub(super) struct Meter {
    /// There are none if the recorder panicked when asked for them.
    series: Option<Series>,
    /// This subscription's share of the gauge, until it has ended. There is none if nobody records that gauge.
    in_flight: Option<Mutex<Option<usize>>>,
}

struct Series {
    attempts: [(Fate, Counter); FATES.len()],
    duration: Histogram,
    in_flight: Gauge,
}

impl Meter {
    pub(super) fn new(topic: &str, handler: &str) -> Meter {
        let series = contain(|| Series::register(topic, handler));
        let has_gauge =
            |series: &&Series| contain(|| is_recorded(0.0, |none| series.in_flight.increment(none))) != Some(false);
        let in_flight = series.as_ref().filter(has_gauge).map(|_| Mutex::new(Some(0)));
        Meter { series, in_flight }
    }

    /// Gives what to pass to [`add_in_flight`](Self::add_in_flight). It may be called under a lock.
    pub(super) fn note_in_flight(&self, messages: usize) -> f64 {
        let Some(in_flight) = &self.in_flight else { return 0.0 };
        lock(in_flight).as_mut().map_or(0.0, |share| messages as f64 - std::mem::replace(share, messages) as f64)
    }

    pub(super) fn add_in_flight(&self, change: f64) {
        if let Some(series) = self.series.as_ref().filter(|_| change != 0.0) {
            contain(|| series.in_flight.increment(change));
        }
    }

    pub(super) fn record_attempt(&self, fate: Fate, duration: Duration) {
        let Some(series) = &self.series else { return };
        contain(|| series.duration.record(duration));
        if let Some((_, attempts)) = series.attempts.iter().find(|(counted, _)| *counted == fate) {
            contain(|| attempts.increment(1));
        }
    }

    /// What is still in a handler has gone back to its queue.
    pub(super) fn end(&self) {
        let share = self.in_flight.as_ref().and_then(|in_flight| lock(in_flight).take());
        self.add_in_flight(-(share.unwrap_or(0) as f64));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        contain(|| drop(self.series.take()));
    }
}

impl Series {
    fn register(topic: &str, handler: &str) -> Series {
        use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

        describe_counter!("harebell_attempts_total", "Attempts at a message, by their fate");
        describe_gauge!("harebell_messages_in_flight", "Messages that are in a handler, or pulled and not settled");
        describe_histogram!("harebell_handler_duration_seconds", Unit::Seconds, "How long an attempt took");
        let labels = bounded_labels(topic, handler);
        let attempts = |fate: Fate| {
            counter!("harebell_attempts_total", &[&labels[..], &[("fate", fate.as_str().to_owned())]].concat())
        };
        Series {
            attempts: FATES.map(|fate| (fate, attempts(fate))),
            duration: histogram!("harebell_handler_duration_seconds", &labels),
            in_flight: gauge!("harebell_messages_in_flight", &labels),
        }
    }
}

fn bounded_labels(topic: &str, handler: &str) -> [(&'static str, String); 2] {
    static KNOWN: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());
    let (mut known, pair) = (lock(&KNOWN), (topic.to_owned(), handler.to_owned()));
    if known.len() < MOST_LABELS {
        known.insert(pair.clone());
    }
    let (topic, handler) = if known.contains(&pair) { pair } else { (OTHER.into(), OTHER.into()) };
    [("topic", topic), ("handler", handler)]
}
