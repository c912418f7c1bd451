//! When a channel that answers pings is replaced for not confirming its first publish.

use std::time::Duration;

use harebell_core::connection::Outcome;
use harebell_core::session::{Mode, State};

use crate::app::{Acking, Wish};
use crate::model::{Id, Shape};
use crate::world::{Plan, RECOVERY_TIME, World};

const CHANNEL: usize = 0;
const LONG: Duration = Duration::from_secs(600);

/// A world with one channel, and a queue to publish to.
fn open(mode: Mode) -> (World, Id) {
    let mut world = World::new(Plan::plain(), false);
    let queue =
        world.model.add(Shape::Queue { durable: true, exclusive: false, auto_delete: false, server_named: false });
    assert!(world.run_until(RECOVERY_TIME, |world| world.session.state() == State::Open));
    world.open_channel(mode);
    world.run_dry();
    world.make(CHANNEL, queue);
    world.run_dry();
    (world, queue)
}

fn publish_and_wait(world: &mut World, queue: Id, time: Duration) {
    world.publish(CHANNEL, queue, "", false);
    world.run_for(time);
}

fn last_outcome(world: &World) -> Option<&Outcome> {
    world.ledger.publishes.last()?.outcome.as_ref()
}

#[track_caller]
fn assert_acked_once_released(mut world: World) {
    assert!(last_outcome(&world).is_none(), "{:?}", last_outcome(&world));
    world.engine.release_confirms();
    world.run_dry();
    assert!(matches!(last_outcome(&world), Some(Outcome::Acked)), "{:?}", last_outcome(&world));
    world.conclude();
}

#[test]
fn it_ends_as_unknown_after_30_seconds_and_the_next_is_waited_for() {
    let (mut world, queue) = open(Mode::Confirmed);
    world.engine.hold_confirms();

    publish_and_wait(&mut world, queue, Duration::from_secs(30));
    assert!(last_outcome(&world).is_none());
    world.run_for(Duration::from_secs(4));
    let Some(Outcome::Unknown(error)) = last_outcome(&world) else { panic!("{:?}", last_outcome(&world)) };
    assert!(format!("{error:?}").contains("has not confirmed the channel's first publish"), "{error:?}");

    publish_and_wait(&mut world, queue, LONG);
    assert_acked_once_released(world);
}

#[test]
fn at_least_once_it_costs_one_resend_however_long_the_queue_takes() {
    let (mut world, queue) = open(Mode::AtLeastOnce(u32::MAX));
    world.engine.hold_confirms();

    publish_and_wait(&mut world, queue, LONG);

    assert_eq!(world.session.counters().resent(), 1);
    assert_acked_once_released(world);
}

#[test]
fn a_later_publish_is_waited_for() {
    let (mut world, queue) = open(Mode::Confirmed);
    publish_and_wait(&mut world, queue, Duration::from_secs(1));
    world.engine.hold_confirms();

    publish_and_wait(&mut world, queue, LONG);

    assert_acked_once_released(world);
}

#[test]
fn a_channel_that_consumes_is_left_alone() {
    let (mut world, queue) = open(Mode::Confirmed);
    let acking = Acking::Manual;
    world.consume(Wish { channel: CHANNEL, queue, acking, prefetch: 1, exclusive: false, resubscribe: false });
    world.run_dry();
    world.engine.hold_confirms();

    publish_and_wait(&mut world, queue, LONG);

    assert_acked_once_released(world);
}

#[test]
fn the_time_of_an_alarm_does_not_count() {
    let (mut world, queue) = open(Mode::Confirmed);
    world.engine.hold_confirms();
    world.engine.raise_alarm("low on memory");

    publish_and_wait(&mut world, queue, LONG);
    world.engine.clear_alarm();
    world.run_for(Duration::from_secs(25));

    assert_acked_once_released(world);
}
