//! `queue peek` and `queue dump`.

use std::io::Read;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use harebell::admin::Backlog;
use harebell::{Message, Queue, Result, Subscription};
use harebell_suite::{RabbitMq, Subject, on_every_broker};
use rustix::process::Signal;

use crate::graveyard::{as_a_preset_declares, bodies_in, declared, lines, management_option};
use crate::rig::{Ended, Scene, numbered, run, start, wait_until};

on_every_broker!(
    peek_shows_the_first_and_touches_no_other,
    peek_shows_any_message_safely,
    a_look_that_could_erase_a_message_is_refused_or_done_by_copy,
    a_dump_of_many_windows_leaves_the_queue_as_it_is,
    a_dump_beside_a_consumer_must_be_asked_for,
    a_dump_that_is_stopped_fails_and_lacks_its_last_line,
    a_look_deletes_no_auto_delete_queue,
    a_missing_queue_is_named,
);

fn look(scene: &Scene, line: &str) -> Ended {
    run(&scene.url, &format!("queue {line} {}", scene.queue), "")
}

fn last_line_for(count: usize) -> String {
    format!("{{\"end\":\"harebell-dump\",\"messages\":{count}}}\n")
}

fn peek_shows_the_first_and_touches_no_other(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject)?;
    assert_eq!(look(&scene, "peek").quietly(), "");
    scene.fill(&numbered(30))?;
    assert_eq!(bodies_in(&look(&scene, "peek --json").quietly()), numbered(10));
    assert_eq!(bodies_in(&look(&scene, "peek --json --count 12").quietly()), numbered(12));

    let consumer = scene.channel.consume(Subscription::new(&scene.queue).auto_ack())?;
    for number in 1..=30 {
        let message = consumer.recv()?;
        assert_eq!((message.text()?, message.redelivered()), (&*number.to_string(), number <= 12));
    }
    Ok(())
}

fn peek_shows_any_message_safely(subject: &Subject) -> Result<()> {
    let (scene, hostile) = (Scene::new(subject)?, "\x1b[2J\r\n\u{9b}\u{202e}");
    let plain = Message::new("tea").message_id("1").header("customer", 42);
    let nasty = Message::new(hostile).message_id(hostile).header(hostile, hostile);
    for message in [plain, nasty] {
        scene.channel.publish(message.to(&scene.queue))?.wait()?;
    }
    let fields = r#"delivery_mode=2 message_id="1" headers={"customer":42} size=3 body="tea""#;
    assert_eq!(look(&scene, "peek --count 1").quietly(), format!("exchange=\"\" key=\"{}\" {fields}\n", scene.queue));
    for (line, count) in [("peek", 2), ("peek --json", 2), ("dump", 4)] {
        let text = look(&scene, line).quietly();
        assert_eq!(text.lines().count(), count);
        assert!(text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{text:?}");
    }
    Ok(())
}

fn a_look_that_could_erase_a_message_is_refused_or_done_by_copy(subject: &Subject) -> Result<()> {
    let scene = declared(subject, |name| Queue::quorum(name).delivery_limit(1))?;
    scene.fill(&numbered(20))?;
    for api in [String::new(), management_option(subject, &scene.queue)] {
        for command in ["peek --json --count 20", "dump"] {
            let refused = look(&scene, &format!("{command} {api}"));
            refused.failed(&["no message was taken", "delivery limit", "with --by-copy"]);
            assert_eq!(refused.stdout, b"");
            assert_eq!(bodies_in(&look(&scene, &format!("{command} {api} --by-copy")).quietly()), numbered(20));
        }
    }
    assert_eq!(bodies_in(&look(&scene, "peek --json --count 3 --by-copy").quietly()), numbered(3));
    assert_eq!(lines(scene.drain()?), numbered(20));
    Ok(())
}

fn a_dump_of_many_windows_leaves_the_queue_as_it_is(subject: &Subject) -> Result<()> {
    const COUNT: usize = 5000;
    let all = numbered(COUNT);
    for declare in [Queue::durable, as_a_preset_declares] {
        let scene = declared(subject, declare)?;
        scene.fill(&all)?;
        // It makes copies only where it must, which is on a quorum queue without the API.
        let options = format!("--by-copy {}", management_option(subject, &scene.queue));
        for _ in 0..2 {
            assert_eq!(bodies_in(&look(&scene, &format!("peek --json {options}")).quietly()), numbered(10));
            let dump = look(&scene, &format!("dump {options}")).quietly();
            assert!(bodies_in(&dump) == all && dump.ends_with(&last_line_for(COUNT)));
        }
        assert!(lines(scene.drain()?) == all);
    }
    Ok(())
}

fn a_dump_beside_a_consumer_must_be_asked_for(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject)?;
    scene.fill(&numbered(5))?;
    let consumer = scene.channel.consume(Subscription::new(&scene.queue).prefetch(2))?;
    let _held = [consumer.recv()?, consumer.recv()?];

    let refused = look(&scene, "dump");
    refused.failed(&["another reader", "with --beside-consumers"]);
    assert_eq!(refused.stdout, b"");
    for line in ["dump --beside-consumers", "peek --json"] {
        assert_eq!(bodies_in(&look(&scene, line).quietly()), "3\n4\n5\n");
    }
    Ok(())
}

fn a_dump_that_is_stopped_fails_and_lacks_its_last_line(subject: &Subject) -> Result<()> {
    // More than a pipe holds, so that the command is held up midway.
    let all: String = numbered(100).lines().map(|number| format!("{number:>10000}\n")).collect();
    let scene = Scene::new(subject)?;
    scene.fill(&all)?;
    for by_signal in [true, false] {
        let mut dump = start(&scene.url, &format!("queue dump {}", scene.queue));
        dump.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        if by_signal {
            dump.signal(Signal::INT);
            dump.wait_for_warning("cut short");
        } else {
            dump.child.stdout = None;
        }
        let ended = dump.end();
        assert_eq!(ended.code, Some(1));
        assert!(!String::from_utf8_lossy(&ended.stdout).contains("\"end\""));
    }
    assert!(lines(scene.drain()?) == all);
    Ok(())
}

fn a_look_deletes_no_auto_delete_queue(subject: &Subject) -> Result<()> {
    let scene = declared(subject, |name| Queue::durable(name).auto_delete(true))?;
    scene.fill(&numbered(40))?;
    assert_eq!(bodies_in(&look(&scene, "peek --json").quietly()), numbered(10));
    let dump = look(&scene, "dump");
    dump.succeeded();
    assert_eq!(bodies_in(&String::from_utf8(dump.stdout).unwrap()), numbered(40));
    assert_eq!(scene.ready(), 40);
    Ok(())
}

fn a_missing_queue_is_named(subject: &Subject) -> Result<()> {
    let scene = Scene::without_queue(subject)?;
    for command in ["peek", "dump"] {
        look(&scene, command).failed(&[&format!("there is no queue \"{}\"", scene.queue)]);
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn a_stream_is_read_from_its_start_to_its_end_and_is_not_moved() -> Result<()> {
    let subject = Subject::RabbitMq(RabbitMq::shared());
    let (scene, target) = (declared(&subject, Queue::stream)?, Scene::new(&subject)?);
    assert!(look(&scene, "dump").quietly().ends_with(&last_line_for(0)));
    scene.fill(&numbered(1000))?;
    assert_eq!(bodies_in(&look(&scene, "peek --json --count 3").quietly()), numbered(3));
    let dump = look(&scene, "dump").quietly();
    assert!(bodies_in(&dump) == numbered(1000) && dump.ends_with(&last_line_for(1000)));
    run(&scene.url, &format!("queue move {} {}", scene.queue, target.queue), "").failed(&["it is a stream"]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn a_user_who_may_only_read_can_dump() -> Result<()> {
    let subject = Subject::RabbitMq(RabbitMq::shared());
    let scene = declared(&subject, |name| Queue::durable(name).message_ttl(Duration::from_secs(3600)))?;
    scene.fill(&numbered(50))?;
    let reader = subject.add_user("^$", "^$", ".*");
    let url = format!("amqp://{0}:{0}@{1}", reader.get_user().unwrap(), subject.address());
    let api = management_option(&subject, &scene.queue);
    assert_eq!(bodies_in(&run(&url, &format!("queue dump {} {api}", scene.queue), "").quietly()), numbered(50));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn small_messages_at_the_head_do_not_make_it_take_many_large_ones_at_once() -> Result<()> {
    let subject = Subject::RabbitMq(RabbitMq::shared());
    let scene = Scene::new(&subject)?;
    scene.fill(&numbered(21))?;
    scene.fill(&("x".repeat(1 << 19) + "\n").repeat(40))?;
    let backlog = Backlog::new(&subject.connect(), &scene.queue)?.directory(subject.directory());

    // The size of the messages is among the statistics, which are some seconds old.
    wait_until("no window has more than 24 messages", || {
        let positions = Arc::new(Mutex::new(vec![61]));
        let seen = Arc::clone(&positions);
        let watcher = move |done, _| {
            seen.lock().unwrap().push(done);
            ControlFlow::Continue(())
        };
        backlog.clone().watch(watcher).peek(|_| ControlFlow::Continue(())).unwrap();
        let mut positions = positions.lock().unwrap();
        positions.sort_unstable();
        positions.windows(2).all(|pair| pair[1] - pair[0] <= 24)
    });
    Ok(())
}
