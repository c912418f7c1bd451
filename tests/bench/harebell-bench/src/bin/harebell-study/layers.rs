//! What pub/sub and routing cost, beside the plain calls that they are built on.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use bench_driver::WINDOW;
use harebell::pubsub::{Envelope, Handler, Preset, Publisher, Subscriber};
use harebell::routing::{Address, Management, Routing, RoutingOptions, TAG_HEADER};
use harebell::{Config, Connection, Message, Queue, Result, Topology};
use harebell_bench::consume;

use crate::{Study, time_each};

const BODY: &[u8] = &[b'x'; 64];

pub(crate) fn measure(study: &Study, url: &str, management_url: &str) -> Result<()> {
    let (connection, count) = (Connection::open(url)?, 40_000 / study.divisor);
    let management = Management::with_url(&Config::from_uri(url)?, management_url)?;
    study.heading("RabbitMQ 4.2, time a message");
    for (title, preset) in [
        ("consume a quorum queue: a plain consumer, a handler that does nothing", Preset::work_queue()),
        ("the same on a classic queue", Preset::watermill_work_queue()),
    ] {
        study.compare(title, [false, true], |&by_handler| handle(&connection, &preset, by_handler, count))?;
    }
    let title = "a handler of 5 ms, ordered by 100 keys: 8 workers, 1";
    study.compare(title, [8, 1], |&workers| handle_by_key(&connection, workers, 400 * workers as u64))?;
    publish(study, &connection, &management, count)?;
    println!();
    look_up(study, &connection, &management)?;
    println!();
    study.heading("Among those 10,000 queues, time a message");
    publish(study, &connection, &management, 2 * count)
}

/// Both cases take the same messages. The plain consumer has a prefetch of 1,000, and the handler chooses its own.
fn handle(connection: &Connection, preset: &Preset, by_handler: bool, count: u64) -> Result<Duration> {
    const TOPIC: &str = "study.topic";
    let (channel, subscriber) = (connection.channel()?, Subscriber::new(connection, preset.clone()));
    subscriber.declare(TOPIC)?;
    Publisher::new(connection, preset.clone())?.publish_all(TOPIC, (0..count).map(|_| Envelope::new(BODY)))?;
    let time = time_each(count, || {
        if !by_handler {
            return consume(&channel, TOPIC, count, |_| Ok(()));
        }
        let (handled, (finish, finished)) = (AtomicU64::new(0), mpsc::channel());
        let workers = subscriber.handle(TOPIC, 1, move |_| {
            if handled.fetch_add(1, Ordering::Relaxed) + 1 == count {
                finish.send(())?;
            }
            Ok(())
        })?;
        finished.recv().expect("the handler lives until it is closed");
        workers.close()
    })?;
    channel.delete_queue(TOPIC)?;
    channel.delete_queue(format!("{TOPIC}.dead"))?;
    Ok(time)
}

fn handle_by_key(connection: &Connection, workers: usize, count: u64) -> Result<Duration> {
    const TOPIC: &str = "study.keyed";
    let preset = Preset::work_queue().queue(Queue::single_active_consumer);
    let (channel, subscriber) = (connection.channel()?, Subscriber::new(connection, preset.clone()));
    subscriber.declare(TOPIC)?;
    // Scattered, so that keys do meet in the prefetch.
    let key = |number: u64| BuildHasherDefault::<DefaultHasher>::default().hash_one(number) % 100;
    let envelope = |number| Envelope::new(BODY).with_metadata("key", key(number).to_string());
    Publisher::new(connection, preset)?.publish_all(TOPIC, (0..count).map(envelope))?;
    let time = time_each(count, || {
        let (finish, finished) = mpsc::channel();
        let handler = Handler::new(move |_| {
            std::thread::sleep(Duration::from_millis(5));
            Ok(finish.send(())?)
        });
        let running = subscriber.start(TOPIC, handler.workers(workers).ordered_by_metadata("key"))?;
        assert_eq!(finished.iter().take(count as usize).count() as u64, count);
        running.close()
    })?;
    channel.delete_queue(TOPIC)?;
    channel.delete_queue(format!("{TOPIC}.dead"))?;
    Ok(time)
}

/// Sends `count` things with at most `window` of them unfinished.
pub(crate) fn pipelined<T>(
    count: u64,
    window: u64,
    send: impl Fn(u64) -> Result<T>,
    wait: fn(T) -> Result<()>,
) -> Result<()> {
    let mut unfinished = VecDeque::new();
    for number in 0..count {
        if unfinished.len() as u64 == window {
            unfinished.pop_front().map_or(Ok(()), wait)?;
        }
        unfinished.push_back(send(number)?);
    }
    unfinished.into_iter().try_for_each(wait)
}

/// Each case puts `count` persistent messages in the same queues, with 1,000 of them unconfirmed.
fn publish(study: &Study, connection: &Connection, management: &Management, count: u64) -> Result<()> {
    const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";
    let (channel, routing) = (connection.channel()?, Routing::new(connection, management.clone())?);
    let for_a_minute = RoutingOptions::new().directory(management.clone()).max_age(Duration::from_secs(60));
    let patient = Routing::with_options(connection, for_a_minute)?;
    let queues = ["copies.a", "copies.b", "copies.c", "copies.d"];
    routing.create_fanout("copies")?;
    for queue in queues {
        routing.create_queue(queue)?;
        routing.bind("copies", queue)?;
    }
    let (direct, topic, fanout) = (Address::direct(queues[0])?, Address::topic("copies")?, Address::fanout("copies")?);
    for (title, is_tagged, routing, address) in [
        ("confirm: plain, routed directly", false, &routing, &direct),
        ("the same, but the plain ones have an id and a tag too", true, &routing, &direct),
        ("confirm to four queues: plain, routed by fan-out", false, &routing, &fanout),
        ("confirm to four queues: plain, routed by topic", false, &routing, &topic),
        ("the same, with a `max_age` of a minute", false, &patient, &topic),
    ] {
        let width = routing.matches(address)?.len() as u64;
        study.compare(title, [false, true], |&is_routed| {
            let plain = |number| {
                let message = Message::new(BODY).to(queues[(number % width) as usize]);
                channel.publish(if is_tagged { message.message_id(UUID).header(TAG_HEADER, UUID) } else { message })
            };
            let routed = |_| Ok(routing.send(address, Message::new(BODY))?);
            let time = time_each(count, || match is_routed {
                false => pipelined(count, WINDOW, plain, |confirmation| confirmation.wait()),
                true => pipelined(count / width, WINDOW / width, routed, |copies| Ok(copies.wait().map(drop)?)),
            })?;
            queues.into_iter().try_for_each(|queue| channel.purge_queue(queue).map(drop))?;
            Ok(time)
        })?;
    }
    Ok(())
}

fn look_up(study: &Study, connection: &Connection, management: &Management) -> Result<()> {
    // A handle that lists once and then stays warm, so that it can be measured again when there are more queues.
    let warm_with = |numbers: std::ops::Range<u64>| -> Result<Routing> {
        let name = |number: u64| format!("many.{}.{}.{}", number / 100, number / 10 % 10, number % 10);
        let queues = numbers.map(|number| Queue::durable(name(number)).unrecorded());
        let channel = connection.channel()?.with_timeout(Duration::from_secs(600));
        channel.declare(&queues.fold(Topology::new(), Topology::queue))?;
        let options = RoutingOptions::new().directory(management.clone()).max_age(Duration::MAX);
        let routing = Routing::with_options(connection, options)?;
        routing.queues()?;
        Ok(routing)
    };
    let (few, many) = (warm_with(0..100)?, warm_with(100..10_000 / study.divisor)?);
    let time = |&(routing, pattern, matches): &(&Routing, &str, usize)| {
        let (address, count) = (Address::topic(pattern)?, 100_000 / study.divisor);
        assert_eq!(routing.matches(&address)?.len(), matches);
        time_each(count, || (0..count).try_for_each(|_| Ok(black_box(routing.matches(&address)).map(drop)?)))
    };
    study.heading("Time of a warm lookup by topic");
    study.compare("10 matches: among 100 queues, 10,000", [(&few, "many.0.5", 10), (&many, "many.0.5", 10)], time)?;
    study.compare("among 10,000 queues: 10 matches, 100", [(&many, "many.0.5", 10), (&many, "many.0", 100)], time)
}
