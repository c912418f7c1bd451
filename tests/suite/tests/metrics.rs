//! The feature `metrics`, as Prometheus sees it. A process has one recorder, so these take turns.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use crossbeam_channel::unbounded;
use harebell::pubsub::{Envelope, HandlerError, Preset, Publisher, Subscriber};
use harebell::{Connection, ErrorKind, Message, Queue, Result};
use harebell_suite::{Direction, Subject, on_every_broker};
use harebell_testkit::Broker;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::steps::{PATIENCE, eventually};

#[allow(dead_code, reason = "these tests need only some of the client's steps")]
#[path = "client/steps.rs"]
mod steps;

on_every_broker!(publishes_are_counted_by_outcome_across_a_reconnect, attempts_are_counted_by_fate);

static PROMETHEUS: LazyLock<PrometheusRecorder> = LazyLock::new(|| PrometheusBuilder::new().build_recorder());
/// What the recorder does first, whenever it is asked for a series or given a value.
static HOOK: RwLock<Option<Arc<dyn Fn() + Send + Sync>>> = RwLock::new(None);

fn set_hook(hook: impl Fn() + Send + Sync + 'static) {
    *HOOK.write().unwrap() = Some(Arc::new(hook));
}

struct Hooked<T>(T);

impl<T> Hooked<T> {
    fn get(&self) -> &T {
        let hook = HOOK.read().unwrap().clone();
        if let Some(hook) = hook {
            hook();
        }
        &self.0
    }
}

impl metrics::CounterFn for Hooked<Counter> {
    fn increment(&self, value: u64) {
        self.get().increment(value);
    }

    fn absolute(&self, value: u64) {
        self.get().absolute(value);
    }
}

impl metrics::GaugeFn for Hooked<Gauge> {
    fn increment(&self, value: f64) {
        self.get().increment(value);
    }

    fn decrement(&self, value: f64) {
        self.get().decrement(value);
    }

    fn set(&self, value: f64) {
        self.get().set(value);
    }
}

impl metrics::HistogramFn for Hooked<Histogram> {
    fn record(&self, value: f64) {
        self.get().record(value);
    }
}

impl Recorder for Hooked<&PrometheusRecorder> {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, metadata: &Metadata) -> Counter {
        Counter::from_arc(Arc::new(Hooked(self.get().register_counter(key, metadata))))
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata) -> Gauge {
        Gauge::from_arc(Arc::new(Hooked(self.get().register_gauge(key, metadata))))
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata) -> Histogram {
        Histogram::from_arc(Arc::new(Hooked(self.get().register_histogram(key, metadata))))
    }
}

/// The sum of the series whose line starts with `harebell_` and this.
fn sum(page: &str, series: &str) -> f64 {
    let lines = page.lines().filter(|line| line.starts_with(&format!("harebell_{series}")));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// One test's turn, and the page as it was when that began.
struct Turn {
    before: String,
    _guard: MutexGuard<'static, ()>,
}

impl Turn {
    fn take() -> Turn {
        static TURN: Mutex<()> = Mutex::new(());
        let guard = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        *HOOK.write().unwrap() = None;
        // Only the first call installs it.
        let _ = metrics::set_global_recorder(Hooked(&*PROMETHEUS));
        Turn { before: PROMETHEUS.handle().render(), _guard: guard }
    }

    fn change(&self, series: &str) -> f64 {
        sum(&PROMETHEUS.handle().render(), series) - sum(&self.before, series)
    }

    #[track_caller]
    fn expect(&self, changes: &[(&str, u32)]) {
        for (series, change) in changes {
            eventually(&format!("{series} is up by {change}"), || Ok(self.change(series) == f64::from(*change)));
        }
    }

    #[track_caller]
    fn expect_gauges_back(&self) {
        self.expect(&[("connections", 0), ("publishes_in_flight", 0), ("messages_in_flight", 0)]);
    }
}

fn publishes_are_counted_by_outcome_across_a_reconnect(broker: &Subject) -> Result<()> {
    let (turn, (proxy, config)) = (Turn::take(), broker.behind_proxy());
    let connection = Connection::open_with(config)?;
    let channel = connection.channel()?;
    let full = Queue::server_named().argument("x-max-length", 2).argument("x-overflow", "reject-publish");
    let queue = channel.declare_queue(full)?;
    let acked = [(); 3].map(|()| channel.publish(Message::new("tea").to(&queue)).unwrap().wait().is_ok());
    assert_eq!(acked, [true, true, false]);
    assert!(channel.publish(Message::new("tea").to(broker.name("nowhere")).mandatory(true))?.wait().is_err());
    connection.unconfirmed_channel()?.publish(Message::new("tea").to(&queue))?;

    proxy.hold(Direction::ToClient);
    let lost = channel.publish(Message::new("tea").to(&queue))?;
    turn.expect(&[("publishes_in_flight", 1), (r#"connections{state="open"}"#, 1)]);
    proxy.admit(harebell_suite::Admission::Reset);
    proxy.cut();
    assert!(lost.wait().is_err());
    turn.expect(&[(r#"connections{state="reconnecting"}"#, 1), (r#"connections{state="open"}"#, 0)]);
    proxy.resume();
    proxy.admit(harebell_suite::Admission::Forward);

    turn.expect(&[
        ("reconnects_total", 1),
        ("published_total", 6),
        (r#"publish_outcomes_total{outcome="acked"}"#, 2),
        (r#"publish_outcomes_total{outcome="nacked"}"#, 1),
        (r#"publish_outcomes_total{outcome="returned"}"#, 1),
        (r#"publish_outcomes_total{outcome="unknown"}"#, 1),
        ("confirm_duration_seconds_count", 4),
    ]);
    assert!(turn.change("confirm_duration_seconds_sum") > 0.0);
    connection.close()?;
    turn.expect_gauges_back();
    Ok(())
}

fn attempts_are_counted_by_fate(broker: &Subject) -> Result<()> {
    let (turn, topic) = (Turn::take(), broker.name("topic"));
    let preset = Preset::work_queue().backoff(Duration::from_millis(1), Duration::from_millis(1));
    let subscriber = Subscriber::open_with(broker.config(), preset.clone())?;
    let _workers = subscriber.handle(&topic, 2, |message| match (message.text()?, message.attempt()) {
        ("bad", _) => Err(HandlerError::permanent("as asked")),
        ("flaky", 1) => Err("as asked".into()),
        _ => Ok(()),
    })?;
    let publisher = Publisher::open_with(broker.config(), preset)?;

    publisher.publish_all(&topic, ["good", "flaky", "bad"].map(Envelope::new))?;

    let attempts = |fate| format!(r#"attempts_total{{topic="{topic}",handler="",fate="{fate}"}}"#);
    turn.expect(&[(&attempts("handled"), 2), (&attempts("retried"), 1), (&attempts("dead_lettered"), 1)]);
    turn.expect(&[("attempts_total", 4), ("handler_duration_seconds_count", 4), ("messages_in_flight", 0)]);
    subscriber.close().and(publisher.close())?;
    turn.expect_gauges_back();
    Ok(())
}

#[test]
fn gauges_return_when_a_blocked_connection_and_an_overdue_handler_are_given_up() -> Result<()> {
    let (turn, broker, (gate, opened)) = (Turn::take(), Broker::new(), unbounded::<()>());
    let subscriber = Subscriber::open_with(broker.config(), Preset::work_queue().shutdown_timeout(Duration::ZERO))?;
    let (begins, has_begun) = unbounded();
    let _workers = subscriber.handle("slow", 1, move |_| {
        begins.send(())?;
        Ok(opened.recv()?)
    })?;
    let connection = steps::without_recovery(broker.config())?;
    let channel = connection.channel()?;
    channel.publish(Message::new("tea").to("slow"))?.wait()?;
    has_begun.recv_timeout(PATIENCE).expect("the handler has not begun");
    broker.raise_alarm("low on memory");
    let _unconfirmed = channel.publish(Message::new("tea").to("slow"))?;
    turn.expect(&[("messages_in_flight", 1), ("connections_blocked", 1), ("publishes_in_flight", 1)]);

    assert_eq!(subscriber.close().unwrap_err().kind(), ErrorKind::Timeout);
    broker.cut_all();

    turn.expect_gauges_back();
    gate.send(()).unwrap();
    turn.expect(&[("attempts_total", 1)]);
    turn.expect_gauges_back();
    Ok(())
}

#[test]
fn a_recorder_may_use_the_client_and_panic() -> Result<()> {
    let (turn, broker, (handled, calls)) = (Turn::take(), Broker::new(), unbounded());
    let subscriber = Subscriber::open_with(broker.config(), Preset::work_queue())?;
    let publisher = Publisher::new(subscriber.connection(), Preset::work_queue())?;
    let handler = move |_: &_| Ok(handled.send(())?);
    let workers = subscriber.handle("first", 1, handler.clone())?;
    turn.expect(&[(r#"connections{state="open"}"#, 1)]);
    set_hook(move || {
        // This takes the locks of the subscription and of the connection.
        assert!(workers.health().is_live(Duration::MAX));
        panic!("this recorder panics on purpose");
    });

    let _second = subscriber.handle("second", 1, handler)?;
    let late = broker.connect()?;
    for topic in ["first", "second", "first", "second"] {
        publisher.publish(topic, Envelope::new("tea"))?;
        calls.recv_timeout(PATIENCE).expect("the worker has ended");
    }
    broker.wait_until_idle();

    set_hook(|| ());
    steps::eventually("news has made the late connection register again", || {
        late.channel()?.publish(Message::new("tea").to("first"))?.wait()?;
        Ok(turn.change(r#"connections{state="open"}"#) == 2.0)
    });
    subscriber.close().and(late.close())?;
    turn.expect(&[("connections", 0)]);
    Ok(())
}

#[test]
fn a_recorder_that_is_stuck_holds_up_no_publish_and_no_close() -> Result<()> {
    let (turn, broker, (gate, opened)) = (Turn::take(), Broker::new(), unbounded::<()>());
    set_hook(move || opened.recv().unwrap_or_default());
    let connection = broker.connect()?;

    connection.channel()?.publish(Message::new("tea").to("nowhere").mandatory(false))?.wait()?;
    connection.close()?;

    drop(gate);
    turn.expect(&[("published_total", 1), ("confirm_duration_seconds_count", 1)]);
    turn.expect_gauges_back();
    Ok(())
}
