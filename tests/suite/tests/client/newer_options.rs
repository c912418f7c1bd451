//! The typed options that only newer brokers have. Each takes effect, or the call fails.

use std::time::{Duration, Instant};

use harebell::{Channel, ErrorKind, LeaderLocator, Message, Queue, Result, RetryOn, StreamOffset, Subscription};
use harebell_suite::{RabbitMq, Subject, Version, on_every_broker};
use harebell_testkit::{Broker, Options, Profile};

use crate::steps::*;

on_every_broker! {
    each_option_is_taken_or_unsupported_as_the_version_says,
    a_leader_locator_is_known_to_the_broker,
    a_value_that_would_have_no_effect_is_refused,
}

const HOUR: Duration = Duration::from_secs(3600);

fn on_4_3() -> Result<(Broker, Channel)> {
    let broker = Broker::with_options(Options::new().profile(Profile::RabbitMq4_3));
    let channel = broker.connect()?.channel()?;
    Ok((broker, channel))
}

fn each_option_is_taken_or_unsupported_as_the_version_says(broker: &Subject) -> Result<()> {
    let channel = without_recovery(broker.config())?.channel()?;
    let quorum = || Queue::quorum(broker.name("newer"));
    let declare = |queue| channel.declare_queue(queue).and_then(|queue| channel.delete_queue(&queue)).map(drop);
    let plain = channel.declare_queue(quorum())?;
    let timed = Subscription::new(&plain).consumer_timeout(HOUR);

    for (result, is_known, since) in [
        (declare(quorum().consumer_timeout(HOUR)), broker.version() != Some(Version::V3_10), "3.12"),
        (declare(quorum().delayed_retry(RetryOn::All, HOUR, HOUR)), broker.is_from_4_3(), "4.3"),
        (declare(quorum().consumer_disconnected_timeout(HOUR)), broker.is_from_4_3(), "4.3"),
        (channel.consume(timed).and_then(|consumer| consumer.cancel()), broker.is_from_4_3(), "4.3"),
    ] {
        if is_known {
            result?;
        } else {
            fails(result, ErrorKind::Unsupported, &format!("came in version {since}"));
        }
    }

    declare(quorum().argument("x-delayed-retry-type", "all"))?;
    channel.delete_queue(&plain).map(drop)
}

fn a_leader_locator_is_known_to_the_broker(broker: &Subject) -> Result<()> {
    let channel = broker.connect().channel()?;
    for locator in [LeaderLocator::ClientLocal, LeaderLocator::Balanced] {
        let queue = Queue::quorum(broker.name("located"));
        let declared = channel.declare_queue(queue.clone().leader_locator(locator))?;

        // It would not compare an argument whose name it did not know.
        fails(channel.declare_queue(queue), ErrorKind::Broker, "x-queue-leader-locator");
        channel.delete_queue(&declared)?;
    }
    Ok(())
}

fn a_value_that_would_have_no_effect_is_refused(broker: &Subject) -> Result<()> {
    let channel = without_recovery(broker.config())?.channel()?;
    let name = broker.name("never");

    for (queue, words) in [
        (Queue::quorum(&name).delayed_retry(RetryOn::All, Duration::ZERO, HOUR), "shortest delay"),
        (Queue::quorum(&name).delayed_retry(RetryOn::All, HOUR, HOUR / 2), "longest delay"),
        (Queue::quorum(&name).consumer_timeout(Duration::ZERO), "consumer_timeout"),
        (Queue::stream(&name).stream_filter_size(15), "from 16 to 255"),
    ] {
        fails(channel.declare_queue(queue), ErrorKind::InvalidInput, words);
    }
    for (subscription, words) in [
        (Subscription::new(&name).consumer_timeout(Duration::ZERO), "consumer_timeout"),
        (Subscription::new(&name).stream_filter([""; 0]), "at least one value"),
    ] {
        fails(channel.consume(subscription), ErrorKind::InvalidInput, words);
    }
    channel.inspect_exchange("amq.direct")
}

#[test]
fn a_delayed_retry_holds_back_the_returns_that_it_names() -> Result<()> {
    for (on, at_once, later) in [
        (RetryOn::Failed, &["1"][..], &["0"][..]),
        (RetryOn::Returned, &["0"], &["1"]),
        (RetryOn::All, &[], &["0", "1"]),
    ] {
        let (broker, channel) = on_4_3()?;
        let queue = channel.declare_queue(Queue::quorum("retried").delayed_retry(on, HOUR, 2 * HOUR))?;
        fill(&channel, &queue, 2)?;
        let (rejected, nacked) = (channel.get(&queue)?.unwrap(), channel.get(&queue)?.unwrap());
        rejected.reject()?;
        nacked.nack()?;

        assert_eq!(drain(&channel, &queue)?, at_once, "{on:?}");
        broker.advance_clock(HOUR);
        assert_eq!(drain(&channel, &queue)?, later, "{on:?}");
    }
    Ok(())
}

#[test]
fn a_consumers_own_timeout_comes_before_its_queues() -> Result<()> {
    let (broker, channel) = on_4_3()?;
    let queue = channel.declare_queue(Queue::quorum("timed").consumer_timeout(HOUR / 4))?;
    fill(&channel, &queue, 2)?;
    let ordinary = channel.consume(Subscription::new(&queue).prefetch(1))?;
    let hasty = channel.consume(Subscription::new(&queue).prefetch(1).consumer_timeout(HOUR / 12))?;
    let _held = [next(&ordinary), next(&hasty)];

    broker.advance_clock(HOUR / 10);
    assert_eq!(channel.inspect_queue(&queue)?.message_count(), 1);
    broker.advance_clock(HOUR / 6);
    assert_eq!(channel.inspect_queue(&queue)?.message_count(), 2);
    Ok(())
}

/// The shared node. A release before 4.3 refuses the options, which another test checks.
fn real_4_3() -> Option<Subject> {
    Some(Subject::RabbitMq(RabbitMq::shared())).filter(Subject::is_from_4_3)
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn rabbitmq_holds_back_the_returns_that_a_delayed_retry_names() -> Result<()> {
    let Some(broker) = real_4_3() else { return Ok(()) };
    let channel = broker.connect().channel()?;
    for (on, at_once) in [(RetryOn::Failed, &["1"][..]), (RetryOn::Returned, &["0"]), (RetryOn::All, &[])] {
        let queue = channel.declare_queue(Queue::quorum(broker.name("retried")).delayed_retry(on, HOUR, 2 * HOUR))?;
        fill(&channel, &queue, 2)?;
        let (rejected, nacked) = (channel.get(&queue)?.unwrap(), channel.get(&queue)?.unwrap());
        rejected.reject()?;
        nacked.nack()?;

        await_ready(&channel, &queue, at_once.len() as u32);
        assert_eq!(drain(&channel, &queue)?, at_once, "{on:?}");
        channel.delete_queue(&queue)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn rabbitmq_gives_a_message_again_after_a_delayed_retry_or_either_consumer_timeout() -> Result<()> {
    const SHORT: Duration = Duration::from_millis(300);
    let Some(broker) = real_4_3() else { return Ok(()) };
    let (channel, name) = (broker.connect().channel()?, broker.name("again"));
    let (queue, subscription) = (Queue::quorum(&name), Subscription::new(&name).resubscribe(true));
    for (queue, subscription, rejects) in [
        (queue.clone().delayed_retry(RetryOn::Failed, SHORT, SHORT), subscription.clone(), true),
        (queue.clone().consumer_timeout(SHORT), subscription.clone(), false),
        (queue.consumer_timeout(HOUR), subscription.consumer_timeout(SHORT), false),
    ] {
        let queue = channel.declare_queue(queue)?;
        fill(&channel, &queue, 1)?;
        let (start, consumer) = (Instant::now(), channel.consume(subscription)?);
        let first = next(&consumer);
        if rejects {
            first.reject()?;
        }

        assert!(next(&consumer).redelivered());
        // The broker counts whole milliseconds.
        assert!(start.elapsed() >= SHORT - Duration::from_millis(2), "it came after {:?}", start.elapsed());
        consumer.cancel()?;
        channel.delete_queue(&queue)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn a_stream_filter_skips_the_chunks_that_do_not_match() -> Result<()> {
    let broker = Subject::RabbitMq(RabbitMq::shared());
    let (channel, name) = (broker.connect().channel()?, broker.name("filtered"));
    let declared = channel.declare_queue(Queue::stream(&name).stream_filter_size(255));
    let filtered = Subscription::new(&name).stream_offset(StreamOffset::First).stream_filter(["red", "blue"]);
    if broker.version() == Some(Version::V3_10) {
        fails(declared, ErrorKind::Unsupported, "stream filters");
        fails(channel.consume(filtered), ErrorKind::Unsupported, "stream filters");
        return Ok(());
    }
    let stream = declared?;
    // Each waits for its confirm, so each is a chunk of its own.
    channel.publish(Message::new("none").to(&stream))?.wait()?;
    for colour in ["green", "red", "green", "blue"] {
        channel.publish(Message::new(colour).to(&stream).stream_filter_value(colour))?.wait()?;
    }

    let (strict, lenient) =
        (channel.consume(filtered.clone())?, channel.consume(filtered.stream_match_unfiltered(true))?);

    for colour in ["red", "blue"] {
        assert_eq!(next(&strict).stream_filter_value()?, Some(colour));
    }
    assert_eq!(take(&lenient, 3)?, ["none", "red", "blue"]);
    // It would ignore an argument whose name it did not know.
    let size = "x-stream-filter-size-bytes";
    assert_eq!(Queue::stream("").stream_filter_size(255).arguments().get_i64(size), Some(255));
    let too_small = Queue::stream(broker.name("small")).argument(size, 15);
    fails(broker.connect().channel()?.declare_queue(too_small), ErrorKind::Broker, size);
    channel.delete_queue(&stream).map(drop)
}
