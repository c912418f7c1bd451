//! What a replay moves, and what it leaves.

use std::time::{Duration, UNIX_EPOCH};

use harebell::pubsub::Failure;
use harebell::{Message, Queue, Result, Value, table};
use harebell_suite::{Node, RabbitMq, Subject};

use crate::rig::{Scene, as_a_preset_declares, fails, list, says};

on_every_release!(
    a_user_who_may_not_configure_lists_and_replays_faithful_copies,
    a_letter_that_can_not_be_copied_stays_and_holds_up_no_other
);

fn a_user_who_may_not_configure_lists_and_replays_faithful_copies(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, as_a_preset_declares)?;
    let own = table! { "sizes" => [Value::Void, Value::from(30)], "nested" => table! { "on" => true }, "n" => 7u8 };
    let original = Message::new(b"\x1f\x8b\xff")
        .headers(own)
        .content_type("application/json")
        .content_encoding("gzip")
        .message_id("m")
        .correlation_id("c")
        .reply_to("r")
        .message_type("t")
        .app_id("a")
        .priority(3)
        .timestamp(UNIX_EPOCH + Duration::from_secs(1000));
    let failure = [("queue", &*scene.work), ("handler", "pay"), ("attempts", "2"), ("at", "5"), ("error", "no")];
    let letter = original.clone().user_id("guest");
    scene.put(
        failure.iter().fold(letter, |letter, (key, text)| letter.header(format!("x-harebell-failed-{key}"), *text)),
    )?;

    let letters = scene.letters(&subject.add_user("^$", ".*", ".*"))?;
    for _ in 0..2 {
        let mut errors = Vec::new();
        letters.list(|letter| {
            errors.extend(Failure::of(letter).unwrap().error().map(str::to_owned));
            std::ops::ControlFlow::Continue(())
        })?;
        assert_eq!(errors, ["no"]);
    }
    assert_eq!(letters.replay()?, 1);

    let copy = scene.channel.consume(scene.work.as_str())?.recv()?;
    let expected = original.header("x-harebell-user-id", "guest");
    let sorted = |message: Message<'_>| {
        let headers = message.properties().headers().unwrap().clone().sorted();
        format!("{:?}", message.headers(headers).properties())
    };
    assert_eq!((copy.body(), sorted(copy.to_message()?)), (expected.body(), sorted(expected.clone())));
    assert_eq!(scene.ready(&scene.dead), 0);
    Ok(())
}

fn a_letter_that_can_not_be_copied_stays_and_holds_up_no_other(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, Queue::durable)?;
    // Its headers fill a frame, so there is no room to move the user id there.
    let room = subject.connect().server().frame_max() as usize;
    let crowded = |padding| Message::new("crowded").user_id("guest").header("pad", "x".repeat(padding));
    scene.put(Message::new("1"))?;
    assert!((room - 100..room).rev().any(|padding| scene.put(crowded(padding)).is_ok()));
    scene.put(Message::new("2"))?;

    let letters = scene.informed_letters(&subject.add_user("^$", ".*", ".*"))?;
    fails(letters.replay(), &["after moving 2,", "1 letter can't be copied"]);
    says(&scene.warnings()[0], &["dead letter 2 ", "stays"]);
    fails(letters.replay(), &["after moving 0,", "1 letter can't be copied"]);
    assert_eq!(scene.drain_bodies(&scene.work)?, ["1", "2"]);
    assert_eq!(list(&letters)?, ["crowded"]);
    Ok(())
}

/// The broker refuses such a copy by closing the channel.
#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn letters_over_a_lowered_size_limit_stay_and_the_others_go() -> Result<()> {
    let node = Node::launch();
    let subject = &Subject::RabbitMq(RabbitMq::clone(&node));
    let (large, larger) = ("x".repeat(2000), "x".repeat(5000));
    let scenes = [Scene::new(subject, as_a_preset_declares)?, Scene::new(subject, Queue::durable)?];
    for scene in &scenes {
        for body in ["1", &larger, "2", &large, "3", &larger, "4"] {
            scene.put(Message::new(body))?;
        }
    }
    let set_limit = |bytes: usize| {
        let setting = format!("max_message_size, {bytes}");
        node.ctl(&["eval", &format!("application:set_env(rabbit, {setting}), persistent_term:put({setting}).")]);
    };
    set_limit(4096);
    for scene in &scenes {
        let letters = scene.letters(&subject.config())?;
        fails(letters.replay(), &["after moving 5,", "2 letters can't be copied", "larger than"]);
        let reports: Vec<_> = scene.warnings().into_iter().filter(|text| text.starts_with("dead letter ")).collect();
        says(&reports[0], &["dead letter 2 ", "stays"]);
        says(&reports[1], &["dead letter 6 ", "stays"]);
        assert_eq!(scene.drain_bodies(&scene.work)?, ["1", "2", &large, "3", "4"]);

        fails(letters.replay(), &["after moving 0,"]);
        assert_eq!(list(&letters)?, [&*larger; 2]);
    }

    // A letter under 1 KiB is sent among others. Its refusal leaves those in doubt, so they may be doubled.
    let (scene, small) = (Scene::new(subject, Queue::durable)?, "x".repeat(200));
    for body in ["1", "2", &small, "3", "4"] {
        scene.put(Message::new(body))?;
    }
    set_limit(100);
    fails(scene.letters(&subject.config())?.replay(), &["after moving 4,", "1 letter can't be copied"]);
    let mut moved = scene.drain_bodies(&scene.work)?;
    moved.sort_unstable();
    moved.dedup();
    assert_eq!(moved, ["1", "2", "3", "4"]);
    Ok(())
}
