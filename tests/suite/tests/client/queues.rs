//! Queues, and that each typed option has its effect at the broker.

use std::time::{Duration, SystemTime};

use harebell::{
    Binding, DeathReason, Delete, ErrorKind, Exchange, Message, Overflow, Queue, ReplyCode, Result, StreamOffset,
    Subscription,
};
use harebell_suite::{Direction, RabbitMq, Subject, on_every_broker};

use crate::steps::*;

on_every_broker! {
    a_queue_is_declared_inspected_purged_and_deleted,
    a_conditional_delete_spares_a_queue_in_use,
    an_exclusive_queue_is_locked_to_its_connection,
    an_auto_delete_queue_goes_with_its_last_consumer,
    an_unused_queue_expires,
    an_expired_message_says_where_and_why_it_died,
    a_length_limit_drops_the_head_or_refuses_the_tail,
    a_priority_queue_gives_the_urgent_first,
    a_quorum_queue_counts_deliveries_up_to_its_limit,
    a_single_active_consumer_is_followed_by_the_next,
    a_stream_is_read_from_any_offset,
    a_consumer_of_a_stream_that_was_declared_elsewhere_ends_cleanly,
}

fn a_queue_is_declared_inspected_purged_and_deleted(broker: &Subject) -> Result<()> {
    let channel = broker.connect().channel()?;
    let name = broker.name("queue");
    let queue = channel.declare_queue(Queue::classic(&name))?;
    assert_eq!((queue.name(), queue.message_count(), queue.consumer_count()), (name.clone(), 0, 0));
    let other_arguments = Queue::classic(&name).argument("x-max-length", 5);
    refused(channel.declare_queue(other_arguments), ReplyCode::PRECONDITION_FAILED);

    fill(&channel, &queue, 3)?;
    assert_eq!(channel.inspect_queue(&name)?.message_count(), 3);
    assert_eq!(channel.purge_queue(&queue)?, 3);
    fill(&channel, &queue, 2)?;
    assert_eq!(channel.delete_queue(&queue)?, 2);

    refused(channel.inspect_queue(&name), ReplyCode::NOT_FOUND);
    Ok(())
}

fn a_conditional_delete_spares_a_queue_in_use(broker: &Subject) -> Result<()> {
    let connection = broker.connect();
    let (channel, deleter) = (connection.channel()?, connection.channel()?);
    let queue = channel.declare_queue(Queue::server_named())?;

    fill(&channel, &queue, 1)?;
    refused(deleter.delete_queue_if(&queue, Delete::new().empty()), ReplyCode::PRECONDITION_FAILED);
    let consumer = channel.consume(&queue)?;
    take(&consumer, 1)?;
    refused(deleter.delete_queue_if(&queue, Delete::new().unused()), ReplyCode::PRECONDITION_FAILED);
    consumer.cancel()?;

    assert_eq!(channel.delete_queue_if(&queue, Delete::new().unused().empty())?, 0);
    Ok(())
}

fn an_exclusive_queue_is_locked_to_its_connection(broker: &Subject) -> Result<()> {
    let (owner, other) = (broker.connect(), broker.connect().channel()?);
    let name = owner.channel()?.declare_queue(Queue::server_named())?.name();
    assert!(name.starts_with("amq.gen-"), "{name}");

    refused(other.inspect_queue(&name), ReplyCode::RESOURCE_LOCKED);
    owner.close()?;

    eventually(
        "it has gone",
        || Ok(other.inspect_queue(&name).unwrap_err().reply_code() == Some(ReplyCode::NOT_FOUND)),
    );
    Ok(())
}

fn an_auto_delete_queue_goes_with_its_last_consumer(broker: &Subject) -> Result<()> {
    let channel = broker.connect().channel()?;
    let queue = channel.declare_queue(Queue::durable(broker.name("passing")).auto_delete(true))?;

    channel.consume(&queue)?.cancel()?;

    eventually("it has gone", || Ok(channel.inspect_queue(&queue).is_err()));
    Ok(())
}

fn an_unused_queue_expires(broker: &Subject) -> Result<()> {
    let channel = broker.connect().channel()?;

    let queue = channel.declare_queue(Queue::durable(broker.name("unused")).expires(MOMENT))?;

    // Inspecting it would count as a use; publishing does not.
    let probe = Message::new("").to(&queue);
    eventually("it has gone", || Ok(channel.publish(&probe)?.wait().is_err_and(|e| e.kind() == ErrorKind::Returned)));
    Ok(())
}

fn an_expired_message_says_where_and_why_it_died(broker: &Subject) -> Result<()> {
    let (channel, dead) = channel_and_queue(broker)?;
    let (exchange, brief) = (broker.name("dead"), Duration::from_millis(10));
    channel.declare_exchange(Exchange::direct(&exchange).auto_delete(true))?;
    channel.bind(Binding::queue(&dead, &exchange).key("late"))?;
    let mortal = || Queue::server_named().dead_letter_exchange(&exchange).dead_letter_routing_key("late");
    let consumer = channel.consume(&dead)?;

    for (queue, message, expiration) in [
        (mortal().message_ttl(brief), Message::new("by the queue"), None),
        (mortal(), Message::new("by itself").expiration(brief), Some(brief)),
    ] {
        let (queue, start) = (channel.declare_queue(queue)?, SystemTime::now());
        channel.publish(message.to(&queue))?.wait()?;

        let delivery = next(&consumer);
        let [death] = &delivery.deaths()?[..] else { panic!("{delivery:?}") };
        assert_eq!((death.queue(), death.reason(), death.count()), (&*queue.name(), &DeathReason::Expired, 1));
        assert_eq!((death.exchange(), death.routing_keys()), ("", &[queue.name().into()][..]));
        assert_eq!(death.original_expiration(), expiration);
        assert!(death.time().unwrap() > start - PATIENCE);
        delivery.ack()?;
    }
    Ok(())
}

fn a_length_limit_drops_the_head_or_refuses_the_tail(broker: &Subject) -> Result<()> {
    let (channel, dead) = channel_and_queue(broker)?;
    let dead_letters = channel.consume(&dead)?;
    let limited = || Queue::server_named().dead_letter_queue(&dead.name());

    for (queue, is_acked, kept, died) in [
        (limited().max_length(2).overflow(Overflow::RejectPublish), false, ["0", "1"], None),
        (limited().max_length(2).overflow(Overflow::RejectPublishDeadLetter), false, ["0", "1"], Some("2")),
        (limited().max_length(2).overflow(Overflow::DropHead), true, ["1", "2"], Some("0")),
        (limited().max_length_bytes(2), true, ["1", "2"], Some("0")),
    ] {
        let queue = channel.declare_queue(queue)?;
        fill(&channel, &queue, 2)?;

        assert_eq!(channel.publish(Message::new("2").to(&queue))?.outcome()?.is_acked(), is_acked);

        assert_eq!(channel.wait_for_confirms().is_ok(), is_acked);
        assert_eq!(drain(&channel, &queue)?, kept);
        if let Some(body) = died {
            let delivery = next(&dead_letters);
            assert_eq!(delivery.deaths()?[0].reason(), &DeathReason::MaxLength);
            assert_eq!(ack(delivery)?, body);
        }
    }
    Ok(())
}

fn a_priority_queue_gives_the_urgent_first(broker: &Subject) -> Result<()> {
    let channel = broker.connect().channel()?;
    let queue = channel.declare_queue(Queue::server_named().max_priority(5))?;

    for priority in [1, 5, 3] {
        channel.publish(Message::new(priority.to_string()).to(&queue).priority(priority))?.wait()?;
    }

    assert_eq!(drain(&channel, &queue)?, ["5", "3", "1"]);
    Ok(())
}

fn a_quorum_queue_counts_deliveries_up_to_its_limit(broker: &Subject) -> Result<()> {
    let (channel, dead) = channel_and_queue(broker)?;
    let queue = Queue::quorum(broker.name("quorum")).initial_group_size(1).delivery_limit(2);
    let queue = channel.declare_queue(queue.dead_letter_queue(&dead.name()))?;
    fill(&channel, &queue, 1)?;
    let consumer = channel.consume(&queue)?;

    for failures in 0..=2 {
        let delivery = next(&consumer);
        assert_eq!((delivery.delivery_count()?, delivery.redelivered()), (failures, failures > 0));
        assert_eq!(delivery.acquired_count()?, (broker.is_from_4_3() && failures > 0).then_some(failures));
        delivery.reject()?;
    }

    let delivery = next(&channel.consume(&dead)?);
    assert_eq!(delivery.deaths()?[0].reason(), &DeathReason::DeliveryLimit);
    delivery.ack()?;
    channel.delete_queue(&queue).map(drop)
}

fn a_single_active_consumer_is_followed_by_the_next(broker: &Subject) -> Result<()> {
    let channel = broker.connect().channel()?;
    let queue = channel.declare_queue(Queue::server_named().single_active_consumer())?;
    let (active, waiting) = (channel.consume(&queue)?, channel.consume(&queue)?);

    fill(&channel, &queue, 6)?;
    assert_eq!(take(&active, 6)?, numbers(0..6));
    active.cancel()?;
    fill(&channel, &queue, 2)?;

    assert_eq!(take(&waiting, 2)?, numbers(0..2));
    Ok(())
}

fn a_stream_is_read_from_any_offset(broker: &Subject) -> Result<()> {
    let channel = broker.connect().channel()?;
    let hour = Duration::from_secs(3600);
    let stream = channel.declare_queue(Queue::stream(broker.name("stream")).max_age(hour))?;
    // Each waits for its confirm, so each is a chunk of its own.
    for body in numbers(0..5) {
        channel.publish(Message::new(body).to(&stream))?.wait()?;
    }
    // It has not declared the stream, and nothing would restore it if the broker took offence.
    let (reader, name) = (without_recovery(broker.config())?.channel()?, stream.name());
    let from = |offset| reader.consume(Subscription::new(&name).stream_offset(offset));

    for (offset, first) in [
        (StreamOffset::First, 0),
        (StreamOffset::At(2), 2),
        (StreamOffset::Last, 4),
        (StreamOffset::Since(SystemTime::now() - hour), 0),
        (StreamOffset::Age(hour), 0),
    ] {
        // It ends with deliveries unread, which a stream does not take back.
        let consumer = from(offset)?;
        let delivery = next(&consumer);
        assert_eq!(delivery.stream_offset()?, Some(first), "{offset:?}");
        assert_eq!(ack(delivery)?, first.to_string());
        consumer.cancel()?;
    }

    let consumer = from(StreamOffset::Next)?;
    channel.publish(Message::new("new").to(&stream))?.wait()?;
    assert_eq!(take(&consumer, 1)?, ["new"]);
    reader.close()?;
    channel.delete_queue(&stream).map(drop)
}

/// Only its deliveries hint that it is a stream, and RabbitMQ 3 drops a connection that gives one of them back.
fn a_consumer_of_a_stream_that_was_declared_elsewhere_ends_cleanly(broker: &Subject) -> Result<()> {
    let (channel, reader) = (broker.connect().channel()?, without_recovery(broker.config())?.channel()?);
    let stream = channel.declare_queue(Queue::stream(broker.name("stream")))?;
    let consumer = reader.consume(stream.name())?;
    fill(&channel, &stream, 5)?;
    drop(next(&consumer));

    consumer.cancel()?;

    reader.inspect_exchange("amq.direct")?;
    channel.delete_queue(&stream).map(drop)
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn rabbitmq_accepts_the_options_that_only_it_has() -> Result<()> {
    let broker = Subject::RabbitMq(RabbitMq::shared());
    let channel = broker.connect().channel()?;
    let dead = channel.declare_queue(Queue::durable(broker.name("dead")))?;
    let careful = Queue::quorum(broker.name("careful")).dead_letter_queue(&dead.name()).dead_letter_at_least_once();
    let careful = channel.declare_queue(careful)?;
    let segmented = Queue::stream(broker.name("segmented"));

    fill(&channel, &careful, 1)?;
    next(&channel.consume(&careful)?).discard()?;
    assert_eq!(take(&channel.consume(&dead)?, 1)?, ["0"]);

    // It would ignore an argument whose name it did not know.
    let stream = channel.declare_queue(segmented.clone().max_segment_bytes(1 << 20))?;
    let wrong = segmented.argument("x-stream-max-segment-size-bytes", "large");
    fails(channel.declare_queue(wrong), ErrorKind::Broker, "x-stream-max-segment-size-bytes");

    [careful, dead, stream].iter().try_for_each(|queue| channel.delete_queue(queue).map(drop))
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn a_quorum_queue_that_is_slow_to_answer_does_not_pass_for_empty() -> Result<()> {
    let node = RabbitMq::shared();
    let broker = Subject::RabbitMq(node.clone());
    let channel = broker.connect().channel()?;
    let queue = channel.declare_queue(Queue::quorum(broker.name("busy")))?;
    fill(&channel, &queue, 3)?;
    let find =
        format!(r#"{{ok, Queue}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{}">>))"#, queue.name());
    let delay_the_next_call = |millis: u32| {
        let delay = format!(
            "fun (_, {{in, {{{{call, _}}, _}}, _}}, _) -> timer:sleep({millis}), done; (State, _, _) -> State end"
        );
        node.ctl(&["eval", &format!("{find}, sys:install(amqqueue:get_pid(Queue), {{{delay}, watching}}).")]);
    };

    delay_the_next_call(600);
    assert_eq!(channel.inspect_busy_queue(&queue)?.message_count(), 3);

    delay_the_next_call(3000);
    fails(channel.with_timeout(Duration::from_secs(1)).inspect_busy_queue(&queue), ErrorKind::Timeout, "");
    channel.delete_queue(&queue).map(drop)
}

#[test]
fn a_slow_link_does_not_pass_for_a_busy_queue() -> Result<()> {
    let broker = Subject::InMemory(harebell_testkit::Broker::new());
    let (proxy, config) = broker.behind_proxy();
    let channel = harebell::Connection::open_with(config)?.channel()?;
    let queue = channel.declare_queue(Queue::durable("far-from-here"))?;
    // The answer takes over 300 ms, and the opening of a channel over 120 ms.
    proxy.throttle(Direction::ToClient, 2, Duration::from_millis(20));

    assert_eq!(channel.inspect_busy_queue(&queue)?.message_count(), 0);
    Ok(())
}
