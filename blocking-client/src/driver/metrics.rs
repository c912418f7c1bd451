//! A connection's metrics. The recorder is the application's code, so it runs on a thread of its own.
//!
//! Under the connection's lock a [`Meter`] only notes times. The thread takes those and the session's totals, and adds
//! what has changed to series that all connections share. It sleeps while nothing changes. Once it finds that
//! nobody records the times, they are no longer taken.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use harebell_core::session::{ChannelKey, Counters, Session, Signal};
use metrics::{Counter, Gauge, Histogram, Unit};

use crate::contain::contain;
use crate::recorded::is_recorded;
use crate::sync::{self, Doorbell, JoinHandle, Mutex, lock};
use crate::{Outcome, State};

/// The pause after a report, so that a busy connection wakes the thread seldom.
const PAUSE: Duration = Duration::from_millis(50);
/// The most latencies that wait for a recorder that is stuck.
const BACKLOG: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Meter {
    unconfirmed: u64,
    /// When each of those was published, unless it is untimed.
    published: BTreeMap<(ChannelKey, u64), Instant>,
    is_untimed: bool,
    latencies: Vec<Duration>,
    has_rung: bool,
    /// For news, and for the end. Both are dropped when the connection has ended.
    doorbells: Option<[Doorbell; 2]>,
}

/// What the thread takes from under the lock.
#[derive(Default)]
pub(super) struct Snapshot {
    totals: Counters,
    /// It is `None` before the first report and in the last.
    state: Option<State>,
    unconfirmed: u64,
    latencies: Vec<Duration>,
}

impl Meter {
    /// A publish has a sequence number if it will get a confirm.
    #[inline]
    pub(crate) fn note_publish(&mut self, channel: ChannelKey, sequence: Option<u64>) {
        if let Some(sequence) = sequence {
            self.unconfirmed += 1;
            if !self.is_untimed {
                self.published.insert((channel, sequence), sync::now());
            }
        }
        self.ring();
    }

    #[inline]
    pub(super) fn note_signal(&mut self, signal: &Signal) {
        match signal {
            Signal::Confirmed(channel, sequences, outcome) => {
                self.unconfirmed = self.unconfirmed.saturating_sub(sequences.end() - sequences.start() + 1);
                if !self.is_untimed {
                    self.note_latencies(*channel, sequences.clone(), outcome);
                }
                self.ring();
            }
            Signal::Event(..) => self.ring(),
            _ => {}
        }
    }

    fn note_latencies(&mut self, channel: ChannelKey, sequences: RangeInclusive<u64>, outcome: &Outcome) {
        let now = sync::now();
        for sequence in sequences {
            let since = self.published.remove(&(channel, sequence));
            if !matches!(outcome, Outcome::Unknown(_)) && self.latencies.len() < BACKLOG {
                self.latencies.extend(since.map(|since| now.saturating_duration_since(since)));
            }
        }
    }

    pub(super) fn end(&mut self) {
        self.doorbells = None;
    }

    pub(super) fn snapshot(&mut self, session: &Session, wants_times: bool) -> Snapshot {
        if !wants_times {
            self.is_untimed = true;
            self.published.clear();
        }
        self.has_rung = false;
        Snapshot {
            totals: session.counters(),
            state: self.doorbells.as_ref().map(|_| session.state()),
            unconfirmed: self.unconfirmed,
            latencies: std::mem::take(&mut self.latencies),
        }
    }

    /// Gives what the thread waits on.
    pub(super) fn reporter(&mut self) -> Reporter {
        let ((news_bell, news), (end_bell, end)) = (Doorbell::new(), Doorbell::new());
        self.doorbells = Some([news_bell, end_bell]);
        Reporter { news, end }
    }

    #[inline]
    fn ring(&mut self) {
        if !self.has_rung
            && let Some([news, _]) = &self.doorbells
        {
            self.has_rung = true;
            news.ring();
        }
    }
}

pub(super) struct Reporter {
    news: Receiver<()>,
    end: Receiver<()>,
}

impl Reporter {
    /// `snapshot` is told whether the times of publishes are still wanted.
    pub(super) fn start(self, snapshot: impl Fn(bool) -> Snapshot + Send + 'static) -> io::Result<ReporterThread> {
        let (running, finished) = Doorbell::new();
        let handle = sync::spawn("harebell-meter", move || {
            contain(|| self.run(snapshot));
            drop(running);
        })?;
        Ok(ReporterThread { handle: Mutex::new(Some(handle)), finished })
    }

    fn run(self, snapshot: impl Fn(bool) -> Snapshot) {
        let mut wants_times = true;
        let (mut series, mut reported) = (None, Snapshot::default());
        loop {
            series = series.or_else(|| contain(Series::register));
            let mut next = snapshot(wants_times);
            let is_last = next.state.is_none();
            if let Some(series) = &series {
                for latency in std::mem::take(&mut next.latencies) {
                    let record = || is_recorded(latency.as_secs_f64(), |sample| series.latency.record(sample));
                    wants_times &= contain(record) != Some(false);
                }
                series.add_change(&reported, &next);
                reported = next;
            }
            if is_last {
                return;
            }
            sync::wait_for_ring(&[&self.end], Some(sync::now() + PAUSE));
            sync::wait_for_ring(&[&self.news], None);
        }
    }
}

pub(super) struct ReporterThread {
    handle: Mutex<Option<JoinHandle<()>>>,
    finished: Receiver<()>,
}

impl ReporterThread {
    /// Gives the recorder until `deadline` to take the last report of a closed connection.
    pub(super) fn join(&self, deadline: Instant) {
        let handle = sync::wait_for_ring(&[&self.finished], Some(deadline)).and_then(|_| lock(&self.handle).take());
        if let Some(handle) = handle {
            // It contains its panics.
            let _ = handle.join();
        }
    }
}

type Total = fn(&Counters) -> u64;
type Level = fn(&Snapshot) -> f64;

struct Series {
    counters: Vec<(Counter, Total)>,
    gauges: Vec<(Gauge, Level)>,
    latency: Histogram,
}

impl Series {
    fn register() -> Series {
        use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

        describe_counter!("harebell_published_total", "Messages published, with or without confirms");
        describe_counter!("harebell_publish_outcomes_total", "Publishes by their outcome");
        describe_counter!("harebell_reconnects_total", "Times that a connection was restored");
        describe_gauge!("harebell_publishes_in_flight", "Publishes that wait for their confirm");
        describe_gauge!("harebell_connections", "Connections by their state");
        describe_gauge!("harebell_connections_blocked", "Connections that the broker has blocked");
        describe_histogram!("harebell_confirm_duration_seconds", Unit::Seconds, "From a publish to its confirm");
        let outcomes = |outcome: &'static str| counter!("harebell_publish_outcomes_total", "outcome" => outcome);
        let connections = |state: &'static str| gauge!("harebell_connections", "state" => state);
        Series {
            counters: vec![
                (counter!("harebell_published_total"), Counters::published),
                (outcomes("acked"), Counters::acked),
                (outcomes("nacked"), Counters::nacked),
                (outcomes("returned"), Counters::returned),
                (outcomes("unknown"), Counters::unknown),
                (counter!("harebell_reconnects_total"), Counters::reconnects),
            ],
            gauges: vec![
                (gauge!("harebell_publishes_in_flight"), |it| it.state.map_or(0.0, |_| it.unconfirmed as f64)),
                (connections("open"), |it| f64::from(it.state == Some(State::Open))),
                (connections("reconnecting"), |it| f64::from(it.state == Some(State::Reconnecting))),
                (gauge!("harebell_connections_blocked"), |it| f64::from(it.state.is_some() && it.totals.is_blocked())),
            ],
            latency: histogram!("harebell_confirm_duration_seconds"),
        }
    }

    fn add_change(&self, last: &Snapshot, next: &Snapshot) {
        for (counter, total) in &self.counters {
            let change = total(&next.totals) - total(&last.totals);
            if change > 0 {
                contain(|| counter.increment(change));
            }
        }
        for (gauge, level) in &self.gauges {
            let change = level(next) - level(last);
            if change != 0.0 {
                contain(|| gauge.increment(change));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Connection, Message, Result};

    #[test]
    fn without_a_recorder_publishes_are_soon_untimed() -> Result<()> {
        let broker = harebell_testkit::Broker::new();
        let connection = Connection::open(&broker.uri().unwrap())?;
        let (channel, start) = (connection.channel()?, Instant::now());
        let message = Message::new("tea").to("nowhere").mandatory(false);
        while !connection.driver().run(|state| state.meter().is_untimed) {
            assert!(start.elapsed() < Duration::from_secs(30), "they are still timed");
            channel.publish(&message)?.wait()?;
        }

        broker.silence_all();
        let confirmation = channel.publish(&message)?;
        assert_eq!(connection.driver().run(|state| (state.meter().unconfirmed, state.meter().published.len())), (1, 0));
        broker.unsilence_all();
        confirmation.wait()
    }
}
