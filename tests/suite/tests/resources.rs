//! Memory, threads and descriptors. These tests measure the whole process, so they have one of their own and take turns.
#![cfg(target_os = "linux")]

#[expect(dead_code, reason = "these tests need only some of the steps")]
#[path = "client/steps.rs"]
mod steps;

use std::fs;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};

use harebell::{Binding, Connection, ErrorKind, Exchange, Message, Queue, Result, State, Subscription, Topology};
use harebell_suite::{Admission, Direction, RabbitMq, Subject};
use peak_alloc::PeakAlloc;
use steps::*;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As `on_every_broker!`, but the in-memory broker too lives only within its test's turn.
macro_rules! in_turn_on_every_broker {
    ($($test:ident,)*) => {$(
        mod $test {
            use super::*;

            #[test]
            fn in_memory() -> Result<()> {
                let (_turn, broker) = (take_turn(), Subject::InMemory(harebell_testkit::Broker::new()));
                super::$test(&broker)
            }

            #[test]
            #[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
            fn rabbitmq() -> Result<()> {
                let _turn = take_turn();
                super::$test(&Subject::RabbitMq(RabbitMq::shared()))
            }
        }
    )*};
}

in_turn_on_every_broker! {
    messages_whose_confirmations_are_dropped_leave_nothing_behind,
    channels_consumers_and_temporary_queues_leave_nothing_behind,
    reconnects_leave_nothing_behind,
    a_connection_that_ends_in_any_way_leaves_no_thread_or_descriptor,
    a_small_body_that_is_kept_pins_little_else,
    a_publisher_that_is_held_back_uses_little_memory,
    futures_need_no_thread_and_leave_nothing_behind,
}

/// Fewer will do, since the first count may include a thread of the last test that was still ending.
fn holds_no_more_than(before: (usize, usize)) -> bool {
    let (threads, descriptors) = threads_and_descriptors();
    threads <= before.0 && descriptors <= before.1
}

/// Runs `step` in ten rounds after two that let buffers reach their size, and asserts that the heap has not grown by
/// `slack`. A leak raises every later reading, and work under way only some, so it compares the lowest.
#[track_caller]
fn assert_flat(slack: usize, steps_in_a_round: usize, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    let mut readings = Vec::with_capacity(12);
    for _ in 0..12 {
        (0..steps_in_a_round).try_for_each(|_| step())?;
        readings.push(HEAP.current_usage());
    }
    let (early, late) = (readings[2..5].iter().min().unwrap(), readings[9..].iter().min().unwrap());
    assert!(*late < early + slack, "the heap has grown: {readings:?}");
    Ok(())
}

fn messages_whose_confirmations_are_dropped_leave_nothing_behind(broker: &Subject) -> Result<()> {
    let (channel, queue) = channel_and_queue(broker)?;
    let (consumer, missing) = (channel.consume(&queue)?, broker.name("missing"));

    // 120,000 messages, so two bytes left by each would show.
    assert_flat(128 << 10, 20, || {
        for number in 0..500 {
            let message = Message::new("small");
            channel.publish(if number % 10 == 0 { message.to(&missing) } else { message.to(&queue) })?;
        }
        take(&consumer, 450).map(drop)
    })
}

fn channels_consumers_and_temporary_queues_leave_nothing_behind(broker: &Subject) -> Result<()> {
    let connection = broker.connect();
    let exchange = broker.name("passing");
    let mut count = 0;

    assert_flat(16 << 10, if broker.version().is_some() { 40 } else { 400 }, || {
        count += 1;
        let (channel, exchange) = (connection.channel()?, format!("{exchange}.{count}"));
        let _unread = (channel.events(), channel.outcomes(), connection.events());
        let queue = channel.declare_queue(Queue::server_named().auto_delete(true))?;
        channel.declare_exchange(Exchange::fanout(&exchange).transient().auto_delete(true))?;
        channel.bind(Binding::queue(&queue, &exchange))?;
        let consumer = channel.consume(&queue)?;
        channel.publish(Message::new("").to_exchange(&exchange, ""))?;
        take(&consumer, 1)?;
        // Every other one is only dropped.
        if count % 2 == 0 { consumer.cancel().and(channel.close()) } else { Ok(()) }
    })?;

    eventually("nothing is recorded", || Ok(connection.topology() == Topology::new()));
    Ok(())
}

fn reconnects_leave_nothing_behind(broker: &Subject) -> Result<()> {
    let connection = broker.connect();
    let (channel, events) = (connection.channel()?, connection.events());
    let queue = channel.declare_queue(Queue::server_named())?;
    channel.bind(Binding::queue(&queue, "amq.direct").key(broker.name("key")))?;
    let (consumer, before) = (channel.consume(&queue)?, threads_and_descriptors());

    assert_flat(16 << 10, if broker.version().is_some() { 15 } else { 200 }, || {
        connection.reconnect()?;
        await_state(&events, State::Open);
        fill(&channel, &queue, 1)?;
        take(&consumer, 1).map(drop)
    })?;

    assert_eq!((connection.topology().queues().len(), connection.topology().bindings().len()), (1, 1));
    eventually("the old links have gone", || Ok(holds_no_more_than(before)));
    Ok(())
}

/// The test harness starts threads of its own meanwhile, so only the client's are counted, and those with this test's
/// name. A new thread has that name until it first runs.
fn threads_and_descriptors() -> (usize, usize) {
    let test_name = fs::read("/proc/thread-self/comm").unwrap();
    let is_ours = |task: &fs::DirEntry| {
        fs::read(task.path().join("comm")).is_ok_and(|name| name.starts_with(b"harebell") || name == test_name)
    };
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten().filter(is_ours).count();
    (threads, fs::read_dir("/proc/self/fd").unwrap().count())
}

fn a_connection_that_ends_in_any_way_leaves_no_thread_or_descriptor(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let open = || Connection::open_with(config.clone());
    let before = threads_and_descriptors();
    let assert_released = |after: &str| {
        eventually(&format!("all is released after {after}"), || Ok(holds_no_more_than(before)));
    };

    let connection = open()?;
    assert!(threads_and_descriptors() > before);
    connection.close()?;
    drop(connection);
    assert_released("a close");

    let channel = open()?.channel()?;
    let outliving = (channel.events(), channel.publish(Message::new("").to("nowhere"))?);
    drop(channel);
    assert_released("a drop");
    drop(outliving);

    let connection = without_recovery(config.clone())?;
    proxy.cut();
    connection.wait_for(State::Closed)?;
    eventually("its threads have ended", || Ok(threads_and_descriptors().0 <= before.0));
    drop(connection);
    assert_released("a lost link");

    let connection = open()?;
    proxy.admit(Admission::Reset);
    proxy.cut();
    connection.wait_for(State::Reconnecting)?;
    drop(connection);
    assert_released("a drop in recovery");

    fails(open(), ErrorKind::Connect, "");
    assert_released("a reset");

    proxy.admit(Admission::Silent);
    fails(Connection::open_with(config.clone().connection_timeout(MOMENT)), ErrorKind::Timeout, "");
    proxy.cut();
    assert_released("a timeout");

    proxy.admit(Admission::Forward);
    fails(Connection::open_with(config.clone().virtual_host("elsewhere")), ErrorKind::VirtualHost, "");
    assert_released("a refusal");
    Ok(())
}

fn a_small_body_that_is_kept_pins_little_else(broker: &Subject) -> Result<()> {
    let (channel, queue) = channel_and_queue(broker)?;
    let (consumer, large) = (channel.consume(&queue)?, noise(50_000));
    let (mut contents, mut bodies) = (Vec::with_capacity(100), Vec::with_capacity(100));

    for _ in 0..100 {
        for message in [Message::new(&large), Message::new("small"), Message::new("small").header("large", &large[..])]
        {
            channel.publish(message.to(&queue))?;
        }
        let [_, plain, with_headers] = [(); 3].map(|()| {
            let (content, receipt) = next(&consumer).split();
            receipt.ack().unwrap();
            content
        });
        contents.push(plain);
        bodies.push(with_headers.into_body());
    }
    channel.close()?;

    let while_kept = HEAP.current_usage();
    contents.clear();
    bodies.clear();
    let pinned = while_kept.saturating_sub(HEAP.current_usage());
    assert!(pinned < 200 * 256, "200 small messages pinned {pinned} bytes");
    Ok(())
}

fn futures_need_no_thread_and_leave_nothing_behind(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let channel = Connection::open_with(config.unconfirmed_buffer(1))?.channel()?;
    let queue = channel.declare_queue(Queue::server_named())?;
    let (consumer, message) = (channel.consume(&queue)?, Message::new("held").to(&queue));
    proxy.hold(Direction::ToBroker);
    let (confirmation, before) = (channel.publish(&message)?, threads_and_descriptors());
    let wait =
        async || tokio::join!(channel.publish_async(&message), confirmation.outcome_async(), consumer.recv_async());

    assert_flat(64 << 10, 1, || {
        let mut futures: Vec<_> = (0..2000).map(|_| Box::pin(wait())).collect();
        let mut context = Context::from_waker(Waker::noop());
        assert!(futures.iter_mut().all(|future| future.as_mut().poll(&mut context).is_pending()));
        assert!(holds_no_more_than(before));
        Ok(())
    })?;

    proxy.resume();
    channel.wait_for_confirms()
}

/// The most that the heap grows by while `work` runs.
fn peak_growth(work: impl FnOnce() -> Result<()>) -> Result<usize> {
    let before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    work().map(|()| HEAP.peak_usage().saturating_sub(before))
}

fn a_publisher_that_is_held_back_uses_little_memory(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let channel = Connection::open_with(config)?.channel()?;
    let message = Message::new(noise(10_000)).to_exchange("amq.direct", broker.name("nobody"));
    proxy.hold(Direction::ToBroker);

    let growth = peak_growth(|| {
        let turned_down = (0..20_000).filter(|_| channel.try_publish(&message).is_err()).count();
        assert!(turned_down > 10_000);
        Ok(())
    })?;

    assert!(growth < 2 << 20, "the heap grew by {growth} bytes");
    proxy.resume();
    channel.wait_for_confirms()
}

/// The in-memory broker would take the messages into this very heap.
#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn copies_that_are_kept_for_a_resend_stay_within_their_buffer() -> Result<()> {
    let (_turn, broker) = (take_turn(), Subject::RabbitMq(RabbitMq::shared()));
    let (proxy, config) = broker.behind_proxy();
    let connection = Connection::open_with(config.unconfirmed_buffer(2 << 20))?;
    let channel = connection.at_least_once_channel()?;
    let queue = channel.declare_queue(Queue::server_named())?;
    proxy.hold(Direction::ToClient);

    let growth = peak_growth(|| {
        eventually("the buffer is full", || {
            while channel.try_publish(Message::new("small").to(&queue)).is_ok() {}
            Ok(connection.counters().buffered_bytes() >= 2 << 20)
        });
        Ok(())
    })?;

    assert!(growth < 4 << 20, "the heap grew by {growth} bytes");
    proxy.resume();
    channel.wait_for_confirms()
}

/// The in-memory broker would take the message into this very heap.
#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn a_large_owned_body_is_not_copied() -> Result<()> {
    let (_turn, broker) = (take_turn(), Subject::RabbitMq(RabbitMq::shared()));
    let connection = broker.connect();

    for channel in [connection.channel()?, connection.at_least_once_channel()?] {
        let message = Message::new(noise(12 << 20)).to_exchange("amq.direct", broker.name("nobody"));
        let growth = peak_growth(|| channel.publish(&message)?.wait())?;
        assert!(growth < 2 << 20, "the heap grew by {growth} bytes");
    }
    Ok(())
}

/// The in-memory broker would keep the queue in this very heap.
#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn a_slow_consumer_of_a_deep_queue_uses_little_memory() -> Result<()> {
    let (_turn, broker) = (take_turn(), Subject::RabbitMq(RabbitMq::shared()));
    let channel = without_recovery(broker.config().read_buffer(1 << 20))?.channel()?;
    let queue = channel.declare_queue(Queue::server_named())?;
    let message = Message::new(noise(10_000)).transient().to(&queue);

    for mode in [Subscription::no_ack, Subscription::auto_ack] {
        (0..3000).try_for_each(|_| channel.publish(&message).map(drop))?;
        channel.wait_for_confirms()?;

        let growth = peak_growth(|| {
            let consumer = channel.consume(mode(Subscription::new(&queue)))?;
            for _ in 0..3000 {
                next(&consumer).ack()?;
                std::thread::sleep(std::time::Duration::from_micros(300));
            }
            consumer.cancel()
        })?;

        assert!(growth < 4 << 20, "the heap grew by {growth} bytes");
    }
    Ok(())
}
