//! `queue move`.

use std::collections::BTreeSet;
use std::time::Duration;

use harebell::{Binding, Message, Overflow, Queue, Result, Subscription, Value, table};
use harebell_suite::{RabbitMq, Subject, on_every_broker};
use harebell_testkit::{Broker, Options};
use rustix::process::Signal;

use crate::graveyard::{as_a_preset_declares, declared, lines, management_option};
use crate::rig::{Ended, Scene, in_memory, numbered, run, start, wait_until};

on_every_broker!(
    it_moves_the_first_so_many_or_all_in_their_order,
    a_copy_is_like_its_message_and_goes_to_that_queue_only,
    a_wrong_name_takes_no_message,
    it_moves_to_another_broker_and_back,
    a_full_queue_gets_what_fits,
    it_stops_when_a_queue_with_unknown_settings_drops_messages,
    it_moves_what_a_consumer_that_has_the_queue_to_itself_leaves,
    a_move_that_is_stopped_says_how_many_it_moved,
);

fn move_between(from: &Scene, to: &Scene, options: &str) -> Ended {
    run(&from.url, &format!("queue move {} {} {options}", from.queue, to.queue), "")
}

fn it_moves_the_first_so_many_or_all_in_their_order(subject: &Subject) -> Result<()> {
    for declare in [Queue::durable, Queue::quorum, as_a_preset_declares] {
        let (from, to) = (declared(subject, declare)?, declared(subject, declare)?);
        from.fill(&numbered(4000))?;
        assert_eq!(move_between(&from, &to, "--count 1").quietly(), format!("moved 1 message to \"{}\"\n", to.queue));
        assert!(move_between(&from, &to, "--count 99").quietly().starts_with("moved 99 messages"));
        assert_eq!((from.ready(), to.ready()), (3900, 100));
        assert!(move_between(&from, &to, "").quietly().starts_with("moved 3900 messages"));
        assert!(move_between(&from, &to, "").quietly().starts_with("moved 0 messages"));
        assert!(lines(to.drain()?) == numbered(4000));
    }
    Ok(())
}

fn a_copy_is_like_its_message_and_goes_to_that_queue_only(subject: &Subject) -> Result<()> {
    let (from, to, other) = (Scene::new(subject)?, Scene::new(subject)?, Scene::new(subject)?);
    for scene in [&from, &other] {
        scene.channel.bind(Binding::queue(&scene.queue, "amq.direct").key(&scene.queue))?;
    }
    let headers = table! { "CC" => [other.queue.as_str()], "small" => 7i8, "when" => Value::Timestamp(60) };
    let message = Message::new(b"\xff\0").headers(headers).message_id("1").user_id("guest").priority(3);
    let message = message.expiration(Duration::from_secs(3600));
    from.channel.publish(message.clone().to_exchange("amq.direct", &from.queue))?.wait()?;

    move_between(&from, &to, "").quietly();
    let copy = to.channel.consume(&*to.queue)?.recv()?;
    let headers = table! {
        "small" => 7i8,
        "when" => Value::Timestamp(60),
        "x-harebell-cc" => [other.queue.as_str()],
        "x-harebell-exchange" => "amq.direct",
        "x-harebell-routing-key" => from.queue.as_str(),
    };
    let mut properties = copy.properties()?.clone();
    properties.set_headers(copy.headers()?.clone().sorted());
    assert_eq!((copy.body(), &properties), (&b"\xff\0"[..], message.properties().clone().set_headers(headers) as &_));
    assert_eq!(other.ready(), 1);
    Ok(())
}

fn a_wrong_name_takes_no_message(subject: &Subject) -> Result<()> {
    let (scene, missing) = (Scene::new(subject)?, Scene::without_queue(subject)?);
    scene.fill("tea")?;
    let no_queue = format!("there is no queue \"{}\"", missing.queue);
    move_between(&scene, &missing, "").failed(&["nothing was moved", &no_queue]);
    move_between(&missing, &scene, "").failed(&["nothing was moved", &no_queue]);
    move_between(&scene, &scene, "").failed(&["already"]);
    let refused = move_between(&scene, &scene, &format!("--to-url amqp://nobody:secret@{}", subject.address()));
    refused.failed(&["nothing was moved"]);
    assert!(!refused.stderr[0].contains("secret"));
    assert!(!scene.channel.consume(&*scene.queue)?.recv()?.redelivered());
    Ok(())
}

fn it_moves_to_another_broker_and_back(subject: &Subject) -> Result<()> {
    let (here, (_broker, there)) = (Scene::new(subject)?, in_memory());
    here.fill(&numbered(200))?;
    move_between(&here, &there, &format!("--to-url {}", there.url)).quietly();
    assert_eq!((here.ready(), there.ready()), (0, 200));
    move_between(&there, &here, &format!("--to-url {}", here.url)).quietly();
    assert_eq!((lines(here.drain()?), there.ready()), (numbered(200), 0));
    Ok(())
}

fn a_full_queue_gets_what_fits(subject: &Subject) -> Result<()> {
    // It fails with one window in hand, and the next asked for.
    for declare in [Queue::durable, Queue::quorum] {
        let from = declared(subject, declare)?;
        let to = declared(subject, |name| Queue::durable(name).max_length(500).overflow(Overflow::RejectPublish))?;
        from.fill(&numbered(4000))?;
        move_between(&from, &to, "").failed(&["after moving 500,", "\": the queue is full"]);
        assert!(lines(to.drain()?) + &lines(from.drain()?) == numbered(4000));
    }
    Ok(())
}

fn it_stops_when_a_queue_with_unknown_settings_drops_messages(subject: &Subject) -> Result<()> {
    let (from, to) =
        (Scene::new(subject)?, declared(subject, |name| Queue::durable(name).message_ttl(Duration::ZERO))?);
    from.fill(&numbered(300))?;
    move_between(&from, &to, "").failed(&["after moving 0,", "holds 0 messages and not 1", "management API"]);
    let to = declared(subject, |name| Queue::durable(name).max_length(10))?;
    move_between(&from, &to, "").failed(&["after moving 5,", "holds 10 messages and not 21", "The last 16"]);
    assert_eq!(from.ready(), 295);

    // A consumer explains where they go.
    let _consumer = to.channel.consume(Subscription::new(&to.queue).auto_ack())?;
    assert!(move_between(&from, &to, "").quietly().starts_with("moved 295 messages"));
    Ok(())
}

fn it_moves_what_a_consumer_that_has_the_queue_to_itself_leaves(subject: &Subject) -> Result<()> {
    for is_exclusive in [true, false] {
        let declare =
            |name| if is_exclusive { Queue::durable(name) } else { Queue::durable(name).single_active_consumer() };
        let (from, to) = (declared(subject, declare)?, Scene::new(subject)?);
        from.fill(&numbered(40))?;
        let subscription = Subscription::new(&from.queue).prefetch(1);
        let consumer = from.channel.consume(subscription.exclusive(is_exclusive))?;
        let _held = consumer.recv()?;
        assert!(move_between(&from, &to, "").quietly().starts_with("moved 39 messages"));
        assert_eq!(lines(to.drain()?), numbered(40)[2..]);
    }
    Ok(())
}

fn a_move_that_is_stopped_says_how_many_it_moved(subject: &Subject) -> Result<()> {
    let (from, to) = (declared(subject, Queue::quorum)?, Scene::new(subject)?);
    from.fill(&numbered(1000))?;
    let moving = start(&from.url, &format!("queue move {} {} --rate 20", from.queue, to.queue));
    wait_until("some are moved", || to.ready() > 2);
    moving.signal(Signal::INT);
    moving.end().failed(&[&format!("stopped after moving {},", to.ready())]);
    assert_eq!(lines(to.drain()?) + &lines(from.drain()?), numbered(1000));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn it_stops_before_a_full_queue_drops_its_oldest() -> Result<()> {
    let subject = Subject::RabbitMq(RabbitMq::shared());
    for declare in [Queue::durable, Queue::quorum] {
        let (from, to) = (Scene::new(&subject)?, declared(&subject, |name| declare(name).max_length(30))?);
        from.fill(&numbered(100))?;
        management_option(&subject, &from.queue);
        move_between(&from, &to, &management_option(&subject, &to.queue)).failed(&["after moving 30,", "length limit"]);
        assert_eq!(lines(to.drain()?) + &lines(from.drain()?), numbered(100));
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn it_stops_before_a_limit_in_bytes_drops_the_oldest() -> Result<()> {
    let subject = Subject::RabbitMq(RabbitMq::shared());
    let messages: String = (1000..1300).map(|number| format!("{number}\n")).collect();
    for declare in [Queue::durable, Queue::quorum] {
        let to = declared(&subject, |name| declare(name).argument("x-max-length-bytes", 500))?;
        let from = Scene::new(&subject)?;
        from.fill(&messages)?;
        management_option(&subject, &from.queue);
        let option = management_option(&subject, &to.queue);
        move_between(&from, &to, &format!("{option} --count 20")).quietly();
        move_between(&from, &to, &option).failed(&["length limit of 500 bytes"]);
        assert!(to.ready() > 20);
        assert_eq!(lines(to.drain()?) + &lines(from.drain()?), messages);

        from.fill(&format!("{}\ntea", "x".repeat(501)))?;
        move_between(&from, &to, &option).gave_up(&["after moving 1,", "larger than the 500 bytes"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn it_warns_of_a_time_to_live_and_stops_when_that_erases_a_copy() -> Result<()> {
    let subject = Subject::RabbitMq(RabbitMq::shared());
    let to = declared(&subject, |name| Queue::durable(name).message_ttl(Duration::ZERO))?;
    let from = Scene::new(&subject)?;
    from.fill(&numbered(10))?;
    management_option(&subject, &from.queue);
    let ended = move_between(&from, &to, &management_option(&subject, &to.queue));
    ended.gave_up(&["after moving 0,", "for its time to live"]);
    assert!(ended.stderr[0].contains("erases each message that has waited for 0 ms"), "{:?}", ended.stderr);
    assert_eq!(lines(from.drain()?), numbered(10));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn a_stream_whose_count_lags_is_not_taken_for_one_that_drops_messages() -> Result<()> {
    let subject = Subject::RabbitMq(RabbitMq::shared());
    let (from, to) = (Scene::new(&subject)?, declared(&subject, Queue::stream)?);
    from.fill(&numbered(30))?;
    assert!(move_between(&from, &to, "").quietly().starts_with("moved 30 messages"));
    Ok(())
}

#[test]
fn a_message_that_is_too_large_for_the_other_broker_is_reported_and_the_rest_go_on() -> Result<()> {
    // A body that any broker should take is sent among others, which its refusal leaves in doubt.
    for limit in [100, 10_000] {
        let (_broker, from) = in_memory();
        let to = Scene::new(&Subject::InMemory(Broker::with_options(Options::new().max_message_size(limit))))?;
        let large = "x".repeat(limit + 1) + "\n";
        from.fill(&format!("1\n2\n3\n{large}4\n5\n6\n7\n8"))?;

        let ended = move_between(&from, &to, &format!("--to-url {}", to.url));
        ended.gave_up(&["after moving 8,", "1 message can't be copied"]);
        assert!(ended.stderr.iter().any(|line| line.starts_with("warning: message 4 of")), "{:?}", ended.stderr);
        let moved: BTreeSet<_> = to.drain()?.into_iter().collect();
        assert_eq!((lines(moved.into_iter().collect()), lines(from.drain()?)), (numbered(8), large));
    }
    Ok(())
}

#[test]
fn a_lost_link_ends_a_move_at_once_and_it_says_that_some_may_be_there_twice() -> Result<()> {
    let subject = Subject::InMemory(Broker::new());
    let (from, to, (proxy, _)) = (Scene::new(&subject)?, Scene::new(&subject)?, subject.behind_proxy());
    from.fill(&numbered(1000))?;
    let moving = start(&proxy.url(), &format!("queue move {} {} --rate 40 --timeout 0", from.queue, to.queue));
    wait_until("some are moved", || to.ready() > 30);
    drop(proxy);
    moving.end().failed(&["some may be in both queues"]);
    Ok(())
}

#[test]
fn an_alarm_ends_a_move_by_its_timeout() -> Result<()> {
    let (broker, from) = in_memory();
    let to = Scene::new(&Subject::InMemory(broker.clone()))?;
    from.fill(&numbered(40))?;
    broker.with(|engine| engine.raise_alarm("low on disk"));
    move_between(&from, &to, "--timeout 3").gave_up(&["after moving 0,", "low on disk"]);
    broker.with(|engine| engine.clear_alarm());
    assert_eq!(lines(from.drain()?), numbered(40));
    Ok(())
}
