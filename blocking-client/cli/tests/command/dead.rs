use std::collections::HashSet;
use std::time::Duration;

use harebell::pubsub::middleware::DelayedRetry;
use harebell::pubsub::{Envelope, HandlerError, Preset, Publisher, Route, Router, Subscriber};
use harebell::{Binding, Message, Overflow, Queue, Result, Subscription, Value, table};
use harebell_suite::{Direction, RabbitMq, Subject, on_every_broker};
use harebell_testkit::Broker;
use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::graveyard::{Graveyard, as_a_preset_declares, lines};
use crate::rig::{Scene, numbered, run, start, wait_until};

on_every_broker!(
    list_says_why_each_died,
    list_shows_a_failure_safely,
    list_shows_any_message_safely,
    list_keeps_every_letter_and_their_order,
    list_erases_nothing_from_a_queue_with_a_delivery_limit,
    list_that_is_stopped_keeps_the_order,
    list_fails_with_its_link_and_repeats_nothing,
    replay_sends_fresh_copies_to_that_queue_only,
    replay_ends_although_its_messages_die_again,
    replay_to_a_full_queue_moves_what_fits,
    replay_loses_nothing_however_it_is_interrupted,
    a_wrong_name_is_explained,
);

fn list_says_why_each_died(subject: &Subject) -> Result<()> {
    let (yard, preset) = (Graveyard::unmade(subject)?, Preset::work_queue().delivery_limit(1));
    let (queue, moment) = (yard.work.queue.as_str(), Duration::from_millis(1));
    let subscriber = Subscriber::open_with(subject.config(), preset.clone().backoff(moment, moment))?;
    let publisher = Publisher::open_with(subject.config(), preset)?;
    let workers = subscriber.handle(queue, 1, |_| Err("no".into()))?;
    publisher.publish(queue, Envelope::new("tea").with_id("first"))?;
    yard.dead.wait_for_ready(1);
    workers.close()?;
    let retrying = Route::new("retrying", queue, |_| Err::<(), HandlerError>("no".into()));
    let router = Router::new(&subscriber, &publisher).middleware(DelayedRetry::new(&publisher, [moment; 2]));
    let workers = router.route(retrying).start()?;
    publisher.publish(queue, Envelope::new("milk").with_id("second"))?;
    yard.dead.wait_for_ready(2);
    workers.close()?;
    let workers = subscriber.handle(queue, 1, |_| Err(HandlerError::permanent("card declined")))?;
    publisher.publish(queue, Envelope::new("cake").with_id("third"))?;
    yard.dead.wait_for_ready(3);
    workers.close()?;
    yard.work.channel.delete_queue(format!("{queue}.retry.1ms").as_str())?;

    let text = yard.run("list").quietly();
    let (times, rest): (Vec<_>, Vec<_>) = text.lines().map(|line| line.split_once(' ').unwrap()).unzip();
    let line = |reason, attempts, handler, rest| {
        format!(r#"reason={reason} queue="{queue}" count=1 attempts={attempts} handler="{handler}" {rest}"#)
    };
    assert_eq!(
        rest,
        [
            line("delivery_limit", 2, queue, r#"error="no" id="first" size=3 body="tea""#),
            line("rejected", 3, "retrying", r#"error="no" id="second" size=4 body="milk""#),
            line("rejected", 1, queue, r#"error="card declined" id="third" size=4 body="cake""#),
        ]
    );
    let second = &yard.list()[1];
    let time = humantime::parse_rfc3339(times[1].strip_prefix("time=").unwrap()).unwrap();
    let seconds = time.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
    assert_eq!(second["death"], json!({ "reason": "rejected", "queue": queue, "count": 1, "time": seconds }));
    assert_eq!([&second["id"], &second["attempts"], &second["body"]], [&json!("second"), &json!(3), &json!("milk")]);
    Ok(())
}

fn list_shows_a_failure_safely(subject: &Subject) -> Result<()> {
    let yard = Graveyard::new(subject, Queue::durable, as_a_preset_declares)?;
    let (queue, hostile) = (yard.work.queue.as_str(), "a\r\n\x1b[2J\x7f\u{85}\u{9b}\u{2028}\u{202e}\"");
    let death = table! { "queue" => queue, "reason" => "rejected", "count" => 1i64, "time" => Value::Timestamp(60) };
    for (failed_in, handler, error) in [(queue, "pay", "card declined"), (queue, hostile, hostile), ("other", "", "")] {
        let headers = table! {
            "x-death" => [Value::from(death.clone())],
            "x-harebell-failed-at" => "60500",
            "x-harebell-failed-attempts" => "2",
            "x-harebell-failed-error" => error,
            "x-harebell-failed-handler" => handler,
            "x-harebell-failed-queue" => failed_in,
        };
        yard.dead.channel.publish(Message::new("tea").headers(headers).to(yard.dead.queue.as_str()))?.wait()?;
    }

    let line = |failure: &str| {
        format!(r#"time=1970-01-01T00:01:00Z reason=rejected queue="{queue}" count=1 {failure}size=3 body="tea""#)
    };
    let escaped = r#""a\r\n\u{1b}[2J\u{7f}\u{85}\u{9b}\u{2028}\u{202e}\"""#;
    assert_eq!(
        yard.run("list").quietly().lines().collect::<Vec<_>>(),
        [
            line(r#"attempts=2 handler="pay" error="card declined" "#),
            line(&format!("attempts=2 handler={escaped} error={escaped} ")),
            line(""),
        ]
    );
    assert!(yard.run("list --json").quietly().chars().all(|c| c == '\n' || (' '..='~').contains(&c)));
    let letters = yard.list();
    assert_eq!(
        letters[0]["failure"],
        json!({ "error": "card declined", "handler": "pay", "queue": queue, "time": 60 })
    );
    assert_eq!([&letters[0]["attempts"], &letters[1]["failure"]["error"]], [&json!(2), &json!(hostile)]);
    assert_eq!(letters[2]["failure"], Json::Null);
    Ok(())
}

fn list_shows_any_message_safely(subject: &Subject) -> Result<()> {
    let yard = Graveyard::new(subject, Queue::durable, Queue::durable)?;
    assert_eq!(yard.run("list").quietly(), "");
    let forged = table! { "queue" => "q\n", "reason" => "\x1b[2J", "time" => Value::Timestamp(1 << 40) };
    let long = format!("a{}", "é".repeat(500));
    for message in [
        Message::new("\x1b[31m\"a\"\n\u{9b}\u{202e}").message_id("\x07"),
        Message::new(b"\xff\x00").correlation_id(b"\xfe").header("x-death", [Value::from(forged)]),
        Message::new(&long),
    ] {
        yard.dead.channel.publish(message.to(yard.dead.queue.as_str()))?.wait()?;
    }
    assert_eq!(
        yard.run("list").quietly().lines().collect::<Vec<_>>(),
        [
            r#"reason=unknown id="\u{7}" size=14 body="\u{1b}[31m\"a\"\n\u{9b}\u{202e}""#,
            r#"reason="\u{1b}[2J" queue="q\n" count=1 id=b"\xfe" size=2 body=b"\xff\x00""#,
            &format!(r#"reason=unknown size=1001 body="a{}"..."#, "é".repeat(99)),
        ]
    );
    let letters = yard.list();
    assert_eq!(letters[1]["id"], json!({ "$base64": "/g==" }));
    assert_eq!([&letters[2]["body"], &letters[2]["death"]], [&json!(long), &Json::Null]);
    Ok(())
}

fn list_keeps_every_letter_and_their_order(subject: &Subject) -> Result<()> {
    for dead in [as_a_preset_declares, Queue::durable, Queue::quorum] {
        let yard = Graveyard::new(subject, Queue::durable, dead)?;
        yard.dead.fill(&numbered(150))?;
        for _ in 0..3 {
            assert_eq!(yard.listed_bodies(), numbered(150));
        }
        assert_eq!(lines(yard.dead.drain()?), numbered(150));
    }
    Ok(())
}

fn list_erases_nothing_from_a_queue_with_a_delivery_limit(subject: &Subject) -> Result<()> {
    type Declare = fn(String) -> Queue;
    let queues: [(Declare, usize); 3] = [
        (|name| Queue::quorum(name).delivery_limit(0), 3),
        // The broker's refusal names the other argument, so this limit shows only in the counts.
        (|name| Queue::quorum(name).delivery_limit(1).message_ttl(Duration::from_secs(3600)), 5),
        (Queue::quorum, 23),
    ];
    for (dead, times) in queues {
        let yard = Graveyard::new(
            subject,
            |name| Queue::durable(&name).max_length(0).dead_letter_queue(&format!("{name}.dead")),
            dead,
        )?;
        yard.work.fill(&numbered(3))?;
        yard.dead.wait_for_ready(3);
        let first = yard.run("list").quietly();
        assert_eq!(first.matches("reason=maxlen").count(), 3);
        for _ in 0..times {
            assert_eq!(yard.run("list").quietly(), first);
        }
        assert_eq!(lines(yard.dead.drain()?), numbered(3));
    }
    Ok(())
}

fn list_that_is_stopped_keeps_the_order(subject: &Subject) -> Result<()> {
    // More than a pipe holds, so that the command is held up midway.
    let bodies: String = numbered(50).lines().map(|number| format!("{number:>10000}\n")).collect();
    for dead in [as_a_preset_declares, |name| Queue::quorum(name).delivery_limit(0)] {
        let yard = Graveyard::new(subject, Queue::durable, dead)?;
        yard.dead.fill(&bodies)?;
        for by_signal in [true, false] {
            let mut list = start(&yard.work.url, &format!("dead list --json {}", yard.work.queue));
            let mut stdout = list.child.stdout.take().unwrap();
            std::io::Read::read_exact(&mut stdout, &mut [0]).unwrap();
            if by_signal {
                list.signal(Signal::INT)
            } else {
                drop(stdout)
            }
            list.end().quietly();
            assert!(yard.listed_bodies() == bodies);
        }
    }
    Ok(())
}

fn list_fails_with_its_link_and_repeats_nothing(subject: &Subject) -> Result<()> {
    let (yard, (proxy, _)) = (Graveyard::new(subject, Queue::durable, Queue::durable)?, subject.behind_proxy());
    yard.dead.fill(&numbered(200))?;
    proxy.cut_after(Direction::ToClient, 8000);
    let ended = yard.start_behind(&proxy, "list").end();
    ended.gave_up(&["listing "]);
    let text = String::from_utf8(ended.stdout).unwrap();
    assert_eq!(text.matches("body=\"1\"").count(), 1);
    yard.dead.wait_for_ready(200);
    Ok(())
}

fn replay_sends_fresh_copies_to_that_queue_only(subject: &Subject) -> Result<()> {
    let (yard, other) = (Graveyard::unmade(subject)?, Scene::new(subject)?);
    let (channel, queue) = (&yard.work.channel, yard.work.queue.as_str());
    Subscriber::open_with(subject.config(), Preset::work_queue().delivery_limit(1))?.declare(queue)?;
    for bound in [queue, &other.queue] {
        channel.bind(Binding::queue(bound, "amq.direct").key(queue))?;
    }
    let headers = table! { "CC" => [other.queue.as_str()], "tenant" => "acme", "x-harebell-attempts" => "4" };
    let message = Message::new("tea").headers(headers).message_id("1").user_id("guest");
    channel.publish(message.expiration(Duration::from_secs(3600)).to_exchange("amq.direct", queue))?.wait()?;
    let consumer = channel.consume(queue)?;
    for _ in 0..2 {
        consumer.recv()?.reject()?;
    }
    yard.dead.wait_for_ready(1);
    yard.run("list").quietly();

    assert_eq!(yard.run("replay").quietly(), format!("moved 1 dead letter to \"{queue}\"\n"));
    let copy = consumer.recv()?;
    let mut headers = copy.headers()?.clone();
    // RabbitMQ 3 drops `CC` when it dead-letters.
    headers.remove("x-harebell-cc");
    let expected =
        table! { "tenant" => "acme", "x-harebell-exchange" => "amq.direct", "x-harebell-routing-key" => queue };
    assert_eq!((copy.text()?, copy.redelivered(), headers.sorted()), ("tea", false, expected));
    assert_eq!(copy.properties()?.message_id().unwrap(), "1");
    assert_eq!(copy.properties()?.user_id().unwrap(), "guest");
    assert_eq!(copy.properties()?.expiration(), None);
    assert_eq!(other.ready(), 1);
    assert_eq!(yard.run("replay").quietly(), format!("moved 0 dead letters to \"{queue}\"\n"));
    Ok(())
}

fn replay_ends_although_its_messages_die_again(subject: &Subject) -> Result<()> {
    let dying = |name| Queue::durable(&name).message_ttl(Duration::ZERO).dead_letter_queue(&format!("{name}.dead"));
    let yard = Graveyard::new(subject, dying, as_a_preset_declares)?;
    yard.work.fill(&numbered(100))?;
    for _ in 0..2 {
        yard.dead.wait_for_ready(100);
        assert!(yard.run("replay").quietly().starts_with("moved 100 dead letters"));
    }
    yard.dead.wait_for_ready(100);
    assert_eq!(yard.listed_bodies(), numbered(100));
    Ok(())
}

fn replay_to_a_full_queue_moves_what_fits(subject: &Subject) -> Result<()> {
    let small = |name| Queue::durable(name).max_length(20).overflow(Overflow::RejectPublish);
    for dead in [as_a_preset_declares, |name| Queue::quorum(name).delivery_limit(0)] {
        let yard = Graveyard::new(subject, small, dead)?;
        yard.dead.fill(&numbered(60))?;
        yard.run("replay").failed(&["after moving 20,", "full"]);
        yard.run("replay").failed(&["after moving 0,", "full"]);
        assert_eq!(lines(yard.work.drain()?) + &yard.listed_bodies(), numbered(60));
    }
    Ok(())
}

fn replay_loses_nothing_however_it_is_interrupted(subject: &Subject) -> Result<()> {
    let (yard, (proxy, _)) = (Graveyard::new(subject, Queue::durable, as_a_preset_declares)?, subject.behind_proxy());
    let all = numbered(300);
    yard.dead.fill(&all)?;
    // It can't finish while its copies are throttled so.
    let midway = |command| {
        let before = yard.work.ready();
        proxy.throttle(Direction::ToBroker, 200, Duration::from_millis(10));
        let replay = yard.start_behind(&proxy, command);
        wait_until("some are moved", || yard.work.ready() > before + 3);
        proxy.hold(Direction::ToClient);
        proxy.unthrottle();
        replay
    };
    // The rate keeps it from taking its last letters before the signal comes.
    let replay = midway("replay --rate 20");
    replay.signal(Signal::INT);
    proxy.throttle(Direction::ToBroker, 200, Duration::from_millis(10));
    proxy.resume();
    let ended = replay.end();
    ended.failed(&[&format!("stopped after moving {},", yard.work.ready())]);
    assert_eq!(lines(yard.work.drain()?) + &yard.listed_bodies(), all);
    yard.dead.channel.purge_queue(yard.dead.queue.as_str())?;
    yard.dead.fill(&all)?;

    let replay = midway("replay");
    replay.signal(Signal::KILL);
    assert_eq!(replay.end().code, None);
    proxy.cut();
    proxy.resume();

    let replay = midway("replay");
    proxy.cut();
    proxy.resume();
    replay.end().gave_up(&["failed after moving"]);

    let mut missing: HashSet<_> = all.lines().map(|line| line.as_bytes().to_vec()).collect();
    let consumer = yard.work.channel.consume(Subscription::new(yard.work.queue.as_str()).auto_ack())?;
    // The broker takes a moment to put back what a dead link held.
    wait_until("every letter has been moved", || {
        yard.run("replay").quietly();
        while let Some(delivery) = consumer.try_recv().unwrap() {
            missing.remove(delivery.body());
        }
        missing.is_empty()
    });
    Ok(())
}

fn a_wrong_name_is_explained(subject: &Subject) -> Result<()> {
    let yard = Graveyard::unmade(subject)?;
    let (url, work, dead) = (&yard.work.url, yard.work.queue.as_str(), yard.dead.queue.as_str());
    for action in ["list", "replay"] {
        yard.run(action).failed(&[&format!("there is no queue \"{work}\"")]);
    }
    yard.work.channel.declare_queue(Queue::durable(work))?;
    yard.run("list").failed(&[&format!("has no dead-letter queue \"{dead}\""), "--from"]);
    yard.dead.channel.declare_queue(Queue::durable(dead))?;
    yard.dead.fill("tea")?;
    for action in ["list", "replay"] {
        run(url, &format!("dead {action} {dead}"), "").failed(&[&format!("name its work queue, \"{work}\"")]);
    }
    yard.work.channel.delete_queue(work)?;
    yard.run("replay").failed(&["no queue", "to replay to"]);
    assert_eq!(yard.listed_bodies(), "tea\n");
    run(url, &format!("dead list {work} --namespace eu"), "").failed(&[&format!("no queue \"eu:{work}\"")]);
    Ok(())
}

#[test]
fn a_replay_that_an_alarm_blocks_ends_by_its_timeout_or_a_signal() -> Result<()> {
    for dead in [as_a_preset_declares, Queue::durable] {
        let broker = Broker::new();
        let yard = Graveyard::new(&Subject::InMemory(broker.clone()), Queue::durable, dead)?;
        yard.dead.fill(&numbered(40))?;
        broker.with(|engine| engine.raise_alarm("low on disk"));
        let replay = start(&yard.work.url, &format!("dead replay --timeout 0 {}", yard.work.queue));
        replay.wait_for_warning("low on disk");
        replay.signal(Signal::INT);
        replay.end().gave_up(&["after moving 0,"]);
        yard.run("replay --timeout 3").gave_up(&["after moving 0,", "low on disk"]);

        broker.with(|engine| engine.clear_alarm());
        yard.dead.wait_for_ready(40);
    }
    Ok(())
}

#[test]
fn a_work_queue_that_is_deleted_midway_ends_the_replay() -> Result<()> {
    let broker = Broker::new();
    let yard = Graveyard::new(&Subject::InMemory(broker.clone()), Queue::durable, Queue::durable)?;
    yard.dead.fill(&numbered(40))?;
    let replay = start(&yard.work.url, &format!("dead replay --rate 4 {}", yard.work.queue));
    wait_until("some are moved", || yard.work.ready() > 1);
    let moved = yard.work.channel.delete_queue(yard.work.queue.as_str())? as usize;

    replay.end().failed(&[&format!("after moving {moved},"), "deleted"]);
    assert_eq!(yard.listed_bodies(), numbered(40)[numbered(moved).len()..]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn the_management_api_lets_a_reader_list_and_shows_harmful_policies() -> Result<()> {
    let node = RabbitMq::shared();
    let subject = Subject::RabbitMq(node.clone());
    let yard = Graveyard::unmade(&subject)?;
    let dead = yard.dead.queue.as_str();
    node.put_policy("operator-policies", dead, &format!("^{dead}$"), 0, &table! { "message-ttl" => 3_600_000 })
        .unwrap();
    yard.dead.channel.declare_queue(as_a_preset_declares(dead.into()))?;
    yard.dead.fill("tea")?;
    let directory = subject.directory();
    wait_until("the policy shows", || directory.queue(dead, Duration::from_secs(60)).unwrap().is_some());

    let reader = subject.add_user("^$", "^$", ".*");
    let url = format!("amqp://{0}:{0}@{1}", reader.get_user().unwrap(), subject.address());
    let list = format!("dead list {}", yard.work.queue);
    run(&url, &list, "").failed(&["no letter was taken", "management API"]);
    let ended = run(&url, &format!("{list} --management-url {}", node.management_url()), "");
    ended.succeeded();
    assert_eq!(ended.stdout, b"reason=unknown size=3 body=\"tea\"\n");
    assert!(
        matches!(&*ended.stderr, [line] if line.starts_with("warning: ") && line.contains("`message-ttl` to 3600000"))
    );
    node.delete(&["operator-policies", "/", dead]);
    Ok(())
}

#[test]
fn a_management_url_that_can_not_be_used_is_only_a_warning() -> Result<()> {
    let yard = Graveyard::new(&Subject::InMemory(Broker::new()), Queue::durable, as_a_preset_declares)?;
    yard.dead.fill("tea")?;
    let ended = yard.run("list --management-url ftp://user:secret@nowhere");
    ended.succeeded();
    assert!(
        matches!(&*ended.stderr, [line] if line.contains("without the management API") && !line.contains("secret"))
    );
    assert!(ended.stdout.ends_with(b"body=\"tea\"\n"));
    Ok(())
}
