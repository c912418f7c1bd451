//! An owned body of 1 MiB or more is not copied, and leaves in pieces.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use harebell::{Connection, Message, Outcome, Queue, Result, Subscription};
use harebell_suite::{Direction, Subject, on_every_broker};

use crate::steps::*;

const LARGE: usize = 1 << 20;

on_every_broker! {
    large_bodies_keep_their_place_among_other_messages,
    a_large_body_follows_a_commit_that_is_under_way,
    a_large_body_that_nobody_takes_is_returned,
    acks_leave_while_large_bodies_keep_coming,
    a_body_that_is_being_written_leaves_room_for_the_next_message,
    a_body_that_is_cut_midway_is_sent_again_whole,
}

fn large_bodies_keep_their_place_among_other_messages(broker: &Subject) -> Result<()> {
    for config in [broker.config(), broker.config().frame_max(8192).write_buffer(16 * LARGE)] {
        let channel = Connection::open_with(config)?.channel()?;
        let queue = channel.declare_queue(Queue::server_named())?;
        let sizes = [1, LARGE - 1, LARGE, LARGE + 1, 0, 3 * LARGE, 128 * (8192 - 8) + LARGE, 2];

        for size in sizes {
            channel.publish(Message::new(noise(size)).to(&queue))?;
        }

        channel.wait_for_confirms()?;
        let consumer = channel.consume(Subscription::new(&queue).no_ack())?;
        sizes.into_iter().for_each(|size| assert!(next(&consumer).body() == noise(size), "{size} bytes"));
    }
    Ok(())
}

fn a_large_body_follows_a_commit_that_is_under_way(broker: &Subject) -> Result<()> {
    let channel = broker.connect().transactional_channel()?;
    let queue = channel.declare_queue(Queue::server_named())?;

    std::thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| channel.commit().unwrap()));
        (0..4).try_for_each(|extra| channel.publish(Message::new(noise(LARGE + extra)).to(&queue)))
    })?;

    channel.commit()?;
    let consumer = channel.consume(Subscription::new(&queue).no_ack())?;
    (0..4).for_each(|extra| assert!(next(&consumer).body() == noise(LARGE + extra)));
    Ok(())
}

fn a_large_body_that_nobody_takes_is_returned(broker: &Subject) -> Result<()> {
    let channel = broker.connect().channel()?;

    let outcome = channel.publish(Message::new(noise(LARGE)).to(broker.name("nobody")))?.outcome()?;

    assert!(matches!(outcome, Outcome::Returned(message) if message.body() == noise(LARGE)));
    Ok(())
}

fn a_body_that_is_cut_midway_is_sent_again_whole(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let channel = Connection::open_with(config)?.at_least_once_channel()?;
    let queue = channel.declare_queue(Queue::classic(broker.name("large")))?;

    // The small one is kept in another way.
    for size in [2 * LARGE, 1000] {
        let links = proxy.accepted();
        proxy.cut_after(Direction::ToBroker, size / 2);
        channel.publish(Message::new(noise(size)).to(&queue).header("kept", 7).priority(3))?.wait()?;

        let delivery = channel.get(&queue)?.unwrap();
        assert!(delivery.body() == noise(size), "{} bytes came for {size}", delivery.body().len());
        assert!(proxy.accepted() > links);
        assert_eq!((delivery.headers()?.get_i64("kept"), delivery.properties()?.priority()), (Some(7), Some(3)));
        delivery.ack()?;
        // The answer shows that the broker has the ack, which the next cut could otherwise lose.
        assert_eq!(channel.inspect_queue(&queue)?.message_count(), 0);
    }
    assert_eq!(channel.delete_queue(&queue)?, 0);
    Ok(())
}

fn acks_leave_while_large_bodies_keep_coming(broker: &Subject) -> Result<()> {
    let connection = Connection::open_with(broker.config().write_buffer(8 * LARGE))?;
    let (channel, flood) = (connection.channel()?, connection.unconfirmed_channel()?);
    let queue = channel.declare_queue(Queue::server_named())?;
    fill(&channel, &queue, 8)?;
    let large = Message::new(vec![0; LARGE]).to_exchange("amq.direct", broker.name("nobody"));
    let is_done = AtomicBool::new(false);

    let sent = std::thread::scope(|scope| {
        let flooding =
            scope.spawn(|| (0..1000).take_while(|_| !is_done.load(SeqCst) && flood.publish(&large).is_ok()).count());
        eventually("the flood has begun", || Ok(connection.counters().published() > 16));
        let consumer = channel.consume(Subscription::new(&queue).prefetch(1)).unwrap();
        (0..8).for_each(|_| assert!(!next(&consumer).ack().unwrap().is_stale()));
        is_done.store(true, SeqCst);
        flooding.join().unwrap()
    });

    assert!(sent < 1000, "the acks waited until the flood had ended");
    Ok(())
}

fn a_body_that_is_being_written_leaves_room_for_the_next_message(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let channel = Connection::open_with(config)?.channel()?;
    proxy.hold(Direction::ToBroker);

    for size in [15 * LARGE, 1] {
        channel.publish(Message::new(vec![0; size]).to_exchange("amq.direct", broker.name("nobody")))?;
    }

    proxy.resume();
    channel.wait_for_confirms()
}
