//! Waiting until clients are idle, and skipping time while handlers retry.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use harebell::crossbeam_channel::unbounded;
use harebell::pubsub::middleware::DelayedRetry;
use harebell::pubsub::{Envelope, HandlerError, Preset, Publisher, Received, Route, Router, Subscriber, Workers};
use harebell::{Connection, Message, Queue, Recovery, Result, State, Subscription};
use harebell_testkit::Broker;

const HOUR: Duration = Duration::from_secs(3600);

/// Asserts that the broker is not idle, and that in the end it is for this reason.
#[track_caller]
fn assert_busy(broker: &Broker, reason: &str) {
    let start = Instant::now();
    loop {
        let wait = AssertUnwindSafe(|| broker.wait_until_idle_timeout(Duration::from_millis(10)));
        let message = *catch_unwind(wait).expect_err("it was idle").downcast::<String>().unwrap();
        if message.contains(reason) {
            return;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "{message}");
    }
}

/// Handles the topic `jobs`, with a retry after one hour and another after two.
fn retry_hourly(
    broker: &Broker,
    handler: impl Fn(&Received) -> Result<(), HandlerError> + Send + Sync + 'static,
) -> Result<(Workers, Publisher)> {
    let router = Router::open_with(broker.config(), Preset::work_queue())?;
    let publisher = router.publisher().clone();
    let router = router.middleware(DelayedRetry::new(&publisher, [HOUR, 2 * HOUR]));
    Ok((router.route(Route::new("jobs", "jobs", handler)).start()?, publisher))
}

#[test]
fn what_was_published_or_settled_has_arrived() -> Result<()> {
    let broker = Broker::new();
    let channel = broker.connect()?.unconfirmed_channel()?;
    channel.declare_queue(Queue::durable("jobs"))?;

    for round in 1..=50 {
        (0..5).try_for_each(|_| channel.publish(Message::new("job").to("jobs")))?;
        broker.wait_until_idle();
        assert_eq!(broker.texts("jobs").len(), 4 * round + 1);

        channel.get("jobs")?.unwrap().ack()?;
        broker.wait_until_idle();
        assert_eq!(broker.with(|engine| engine.queue("jobs").unwrap().unacked_count()), 0);
    }
    Ok(())
}

#[test]
fn workers_have_handled_everything_also_what_they_published() -> Result<()> {
    let (broker, handled) = (Broker::new(), Arc::new(AtomicUsize::new(0)));
    let subscriber = Subscriber::open_with(broker.config(), Preset::work_queue())?;
    // On a connection of its own, and with no wait for a confirm.
    let channel = broker.connect()?.unconfirmed_channel()?;
    let (count, onward) = (Arc::clone(&handled), channel.clone());
    let _workers = subscriber.handle("jobs", 3, move |message: &Received| {
        count.fetch_add(1, SeqCst);
        if let Some(rest) = message.text()?.strip_prefix('+') {
            (0..2).try_for_each(|_| onward.publish(Message::new(rest).to("jobs")))?;
        }
        Ok(())
    })?;

    for round in 1..=10 {
        channel.publish(Message::new("+++++").to("jobs"))?;
        broker.wait_until_idle();
        assert_eq!(handled.load(SeqCst), round * 63);
    }
    Ok(())
}

#[test]
fn the_hooks_of_a_handler_have_run() -> Result<()> {
    let (broker, (release, released)) = (Broker::new(), unbounded::<()>());
    let preset = Preset::work_queue().on_fate(move |_| released.recv().unwrap_or_default());
    let _workers = Subscriber::open_with(broker.config(), preset.clone())?.handle("jobs", 2, |_| Ok(()))?;
    Publisher::open_with(broker.config(), preset)?.publish("jobs", Envelope::new("job"))?;

    // The ack leaves before the hook runs.
    broker.wait_for_queue("jobs", |jobs| jobs.ready_count() + jobs.unacked_count() == 0);
    assert_busy(&broker, "topic \"jobs\"");
    drop(release);
    broker.wait_until_idle();
    Ok(())
}

#[test]
fn what_a_paused_subscription_has_prefetched_is_no_work() -> Result<()> {
    // With no prefetch, some of them stay in the consumer.
    for preset in [Preset::work_queue(), Preset::work_queue().prefetch(0)] {
        let (broker, handled) = (Broker::new(), Arc::new(AtomicUsize::new(0)));
        let (subscriber, count) = (Subscriber::open_with(broker.config(), preset.clone())?, Arc::clone(&handled));
        let workers = subscriber.handle("jobs", 1, move |_| {
            count.fetch_add(1, SeqCst);
            Ok(())
        })?;
        workers.pause();
        Publisher::open_with(broker.config(), preset)?.publish_all("jobs", ["job"; 150].map(Envelope::new))?;

        broker.wait_until_idle();
        assert!(broker.with(|engine| engine.queue("jobs").unwrap().unacked_count()) > 0);
        assert_eq!(handled.load(SeqCst), 0);

        workers.resume();
        broker.wait_until_idle();
        assert_eq!(handled.load(SeqCst), 150);
    }
    Ok(())
}

#[test]
fn a_delivery_is_work_until_it_is_let_go_unless_its_consumer_is_paused() -> Result<()> {
    let manual = || Subscription::new("jobs").exclusive(true);
    for subscription in [manual(), manual().auto_ack(), manual().no_ack()] {
        let broker = Broker::new();
        let channel = broker.connect()?.channel()?;
        channel.declare_queue(Queue::durable("jobs"))?;
        let consumer = channel.consume(subscription)?;
        channel.publish(Message::new("job").to("jobs"))?.wait()?;
        consumer.ready().recv().unwrap();
        assert_busy(&broker, "has not taken");

        consumer.pause()?;
        broker.wait_until_idle();
        consumer.resume()?;

        let delivery = consumer.recv()?;
        assert_busy(&broker, "neither settled nor dropped");
        delivery.ack()?;
        broker.wait_until_idle();
    }
    Ok(())
}

#[test]
fn a_delivery_to_a_client_on_loopback_is_work_until_it_is_settled() -> Result<()> {
    let broker = Broker::new();
    let channel = Connection::open(&broker.uri().unwrap())?.channel()?;
    channel.declare_queue(Queue::durable("jobs"))?;
    channel.publish(Message::new("job").to("jobs"))?.wait()?;

    let held = channel.get("jobs")?.unwrap();
    assert_busy(&broker, "a delivery from queue \"jobs\" is not settled");
    held.ack()?;
    broker.wait_until_idle();
    Ok(())
}

#[test]
fn a_client_that_connects_in_the_background_has_connected() -> Result<()> {
    let broker = Broker::new();
    let open = || Connection::open_with(broker.config().recovery(Recovery::new().connect_in_background(true)));
    let early = open()?;
    broker.wait_until_idle();
    assert_eq!(early.state(), State::Open);
    early.close()?;

    broker.stop();
    let late = open()?;
    assert_busy(&broker, "is connecting");
    broker.start();
    broker.wait_until_idle();
    assert_eq!(late.state(), State::Open);
    Ok(())
}

#[test]
fn a_client_has_recovered() -> Result<()> {
    let broker = Broker::new();
    let connection = broker.connect()?;
    let channel = connection.channel()?;
    let _consumer = channel.consume(&channel.declare_queue(Queue::server_named())?)?;

    for fault in [Broker::cut_all, Broker::restart] {
        fault(&broker);
        broker.wait_until_idle();
        assert_eq!((connection.state(), broker.with(|engine| engine.consumers().count())), (State::Open, 1));
    }

    connection.close()?;
    broker.wait_until_idle();
    Ok(())
}

#[test]
fn a_wait_that_times_out_says_what_is_not_finished() -> Result<()> {
    let broker = Broker::new();
    let channel = broker.connect()?.channel()?;
    channel.declare_queue(Queue::durable("jobs"))?;

    broker.silence_all();
    let confirmation = channel.publish(Message::new("job").to("jobs"))?;
    assert_busy(&broker, "");
    broker.unsilence_all();
    confirmation.wait()?;

    let held = channel.get("jobs")?.unwrap();
    assert_busy(&broker, "a delivery");
    held.ack()?;
    broker.wait_until_idle();

    broker.stop();
    assert_busy(&broker, "");
    Ok(())
}

#[test]
fn skipped_time_counts_for_a_retry_that_is_yet_to_be_published() -> Result<()> {
    for _ in 0..10 {
        let (broker, attempts) = (Broker::new(), Arc::new(AtomicUsize::new(0)));
        let count = Arc::clone(&attempts);
        let (_workers, publisher) = retry_hourly(&broker, move |_| {
            count.fetch_add(1, SeqCst);
            Err("it always fails".into())
        })?;

        publisher.publish("jobs", Envelope::new("job"))?;
        broker.advance_clock(HOUR);
        broker.advance_clock(HOUR);
        broker.wait_until_idle();
        assert_eq!((attempts.load(SeqCst), broker.texts("jobs.retry.7200000ms").len()), (2, 1));

        broker.advance_clock(HOUR);
        broker.wait_until_idle();
        assert_eq!((attempts.load(SeqCst), broker.texts("jobs.dead").len()), (3, 1));
    }
    Ok(())
}

#[test]
fn skipped_time_counts_for_a_delayed_output_that_is_yet_to_be_published() -> Result<()> {
    let broker = Broker::new();
    let router = Router::open_with(broker.config(), Preset::work_queue())?;
    let publisher = router.publisher().clone();
    publisher.declare("reminders")?;
    let remind = Route::between("remind", "jobs", "reminders", |job| Ok(vec![job.to_envelope().with_delay(HOUR)]));
    let _workers = router.route(remind).start()?;

    for round in 1..=10 {
        publisher.publish("jobs", Envelope::new("job"))?;
        broker.advance_clock(2 * HOUR);
        assert_eq!(broker.texts("reminders").len(), round);
    }
    Ok(())
}

#[test]
fn time_is_skipped_in_the_end_although_a_handler_is_stuck() -> Result<()> {
    let (broker, (release, released)) = (Broker::new(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let (_workers, publisher) = retry_hourly(&broker, move |_| {
        let _ = released.lock().unwrap().recv();
        Ok(())
    })?;
    let channel = broker.connect()?.channel()?;
    channel.declare_queue(Queue::durable("offers"))?;
    channel.publish(Message::new("half price").expiration(HOUR / 4).to("offers"))?.wait()?;
    publisher.publish("jobs", Envelope::new("job"))?;

    broker.advance_clock(HOUR / 4);

    assert!(broker.texts("offers").is_empty());
    drop(release);
    Ok(())
}
