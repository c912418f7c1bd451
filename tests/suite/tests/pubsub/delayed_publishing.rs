//! Publishing after a delay. Tests on RabbitMQ assert only that a message comes, and is not early.

use std::collections::BTreeSet;
use std::sync::Once;
use std::time::{Duration, Instant, SystemTime};

use harebell::pubsub::middleware::DelayedRetry;
use harebell::pubsub::rpc::Client;
use harebell::pubsub::{DeadLetters, Envelope, Failure, Naming, Preset, Publisher, Publishing, Route, Router};
use harebell::{Array, ErrorKind, Exchange, Result, table};
use harebell_suite::{Node, RabbitMq, Subject, on_every_broker};
use harebell_testkit::Broker;
use harebell_testkit::engine::{Options, Profile};

use crate::rig::*;
use crate::steps::{eventually, fails};

on_every_broker!(
    it_reaches_every_kind_of_topic_intact_and_not_early,
    a_short_delay_passes_a_long_one_in_every_mode,
    a_high_priority_holds_no_other_message_back,
    a_message_can_be_delayed_again_and_again,
    an_output_is_delayed_and_then_retried_and_replayed_like_any_other,
    an_expiration_starts_when_the_message_is_due,
    a_missing_work_queue_is_reported,
    what_no_queue_takes_holds_no_other_message_back,
    a_deleted_exchange_or_delay_queue_is_declared_again,
    a_user_who_may_not_configure_uses_what_was_declared,
    a_user_who_may_not_write_to_the_exchange_is_refused,
);

const STEP: Duration = Duration::from_millis(100);
const DAY: Duration = Duration::from_secs(86_400);
const PROFILES: [Profile; 3] = [Profile::RabbitMq3_10, Profile::RabbitMq4_2, Profile::RabbitMq4_3];

fn after(delay: Duration, payload: &str) -> Envelope {
    Envelope::new(payload).with_delay(delay)
}

/// Creates the delay queues that tests share. RabbitMQ nacks a publish to one that another test is still creating.
fn declare_shared_delays(broker: &Subject) {
    static DECLARED: Once = Once::new();
    if broker.version().is_some() {
        DECLARED.call_once(|| {
            let (publisher, _) = ends(broker, Preset::pub_sub("a")).unwrap();
            publisher.declare_delays(&Topic::new(broker), 7 * STEP).unwrap();
        });
    }
}

/// With delay queues that no other test uses.
fn apart(preset: Preset, topic: &Topic) -> Preset {
    preset.delay_prefix(topic.with(".delay"))
}

fn it_reaches_every_kind_of_topic_intact_and_not_early(broker: &Subject) -> Result<()> {
    declare_shared_delays(broker);
    let presets: [fn(&str) -> Preset; 6] = [
        |_| Preset::work_queue(),
        |_| Preset::pub_sub("a"),
        |_| Preset::pub_sub("a").mandatory(true),
        |name| {
            Preset::topic(name, name).routing_key(Naming::constant("order.new")).binding_key(Naming::constant("*.new"))
        },
        |name| Preset::topic("amq.direct", name),
        |name| Preset::watermill_topic(name, name).mandatory(true),
    ];
    for preset in presets {
        let topic = Topic::new(broker);
        let names = preset(&topic).names(&topic)?;
        let (publisher, subscriber) = ends(broker, preset(&topic))?;
        let inbox = subscriber.subscribe(&topic)?;
        let sent = Envelope::new("tea").with_metadata("table", "7").with_priority(3).with_user_id("guest");
        publisher.publish(&topic, &sent)?;
        let undelayed = pull(&inbox);

        let start = Instant::now();
        publisher.publish(&topic, sent.with_delay(5 * STEP))?;

        let message = pull(&inbox);
        assert!(start.elapsed() >= 5 * STEP);
        assert_eq!((message.exchange(), message.routing_key()), (names.exchange(), names.routing_key()));
        assert_eq!((message.id(), message.text()?, message.get("table")), (undelayed.id(), "tea", Some("7")));
        assert_eq!((message.attempt(), message.delay()), (1, Duration::ZERO));
        let [mut first, mut second] =
            [&undelayed, &message].map(|x| x.content().unwrap().properties().unwrap().clone());
        assert_eq!(first.clear_headers(), second.clear_headers());
        assert_eq!(message.content().unwrap().routing_key(), undelayed.content().unwrap().routing_key());
    }
    Ok(())
}

fn a_short_delay_passes_a_long_one_in_every_mode(broker: &Subject) -> Result<()> {
    declare_shared_delays(broker);
    for mode in [Publishing::Confirmed, Publishing::AtLeastOnce, Publishing::Transactional, Publishing::Unconfirmed] {
        let topic = Topic::new(broker);
        let (publisher, subscriber) = ends(broker, Preset::work_queue().publishing(mode))?;
        let inbox = subscriber.subscribe(&topic)?;

        publisher.publish_all(&topic, [after(77 * DAY, "last"), Envelope::new("now"), after(INSTANT, "soon")])?;

        assert_eq!(pull_texts(&inbox, 2)?, ["now", "soon"]);
    }
    Ok(())
}

/// In one queue, RabbitMQ 4.2 would keep the first message until the second expires.
fn a_high_priority_holds_no_other_message_back(broker: &Subject) -> Result<()> {
    let topic = Topic::new(broker);
    let (publisher, subscriber) = ends(broker, apart(Preset::work_queue(), &topic))?;
    let inbox = subscriber.subscribe(&topic)?;
    publisher.declare_delays(&topic, 16 * STEP)?;

    publisher.publish_all(&topic, [4, 5].map(|priority| after(16 * STEP, "").with_priority(priority)))?;

    let messages = [pull(&inbox), pull(&inbox)];
    let levels = messages.each_ref().map(|message| message.get("x-first-death-queue").unwrap().to_owned());
    assert_eq!(BTreeSet::from(levels), [".delay.1600ms", ".delay.high.1600ms"].map(|level| topic.with(level)).into());
    Ok(())
}

fn a_message_can_be_delayed_again_and_again(broker: &Subject) -> Result<()> {
    declare_shared_delays(broker);
    let topic = Topic::new(broker);
    // As a marshaler might that passes all headers on.
    let death = table! { "queue" => "harebell.delay.100ms", "reason" => "expired", "count" => 1i64 };
    let preset =
        Preset::pub_sub("a").on_outgoing(move |out, _| out.header("x-death", Array::from_iter([death.clone()])));
    let (publisher, subscriber) = ends(broker, preset)?;
    let inbox = subscriber.subscribe(&topic)?;
    let mut envelope = Envelope::new("again");
    for steps in [3, 3, 2, 1] {
        publisher.publish(&topic, envelope.with_delay(steps * STEP))?;
        let message = pull(&inbox);
        assert_eq!((message.text()?, message.attempt()), ("again", 1));
        assert!(!message.metadata().keys().any(|key| key.starts_with("x-harebell-delay")));
        envelope = message.to_envelope();
        message.ack()?;
    }
    Ok(())
}

fn an_output_is_delayed_and_then_retried_and_replayed_like_any_other(broker: &Subject) -> Result<()> {
    declare_shared_delays(broker);
    let (topic, spy) = (Topic::new(broker), Spy::new());
    let preset = Preset::topic(&*topic, "").queue_name(Naming::topic());
    let router = Router::open_with(broker.config(), preset)?;
    let (publisher, input) = (router.publisher().clone(), topic.with("_a"));
    let delaying = Route::between("delaying", &*input, &*topic, |_| Ok(vec![after(3 * STEP, "fail")]));
    let failing = Route::new("failing", &*topic, spy.on(picky)).middleware(DelayedRetry::new(&publisher, [INSTANT]));
    let workers = router.route(delaying).route(failing).start()?;
    let two_attempts = || {
        for attempt in 1..=2 {
            let call = spy.next();
            assert_eq!((call.attempt(), call.exchange(), call.routing_key()), (attempt, &*topic, &*topic));
        }
    };

    let start = Instant::now();
    publisher.publish(&input, Envelope::new(""))?;
    two_attempts();
    assert!(start.elapsed() >= 3 * STEP);
    topic.await_depth(".dead", 1);
    assert_eq!(DeadLetters::new(publisher.connection(), &topic)?.replay()?, 1);
    two_attempts();

    assert_eq!(Failure::of(&topic.take(".dead")).unwrap().attempts(), 2);
    workers.close()?;

    // With no retry in between, the letter still has the deaths of its delay.
    let (_, subscriber) = ends(broker, Preset::topic(&*topic, &*topic))?;
    let inbox = subscriber.subscribe(&topic)?;
    publisher.publish(&topic, after(3 * STEP, "direct"))?;
    pull(&inbox).discard()?;
    topic.await_depth(".dead", 1);
    assert_eq!(DeadLetters::new(publisher.connection(), &topic)?.replay()?, 1);
    let replayed = pull(&inbox);
    assert_eq!((replayed.text()?, replayed.attempt(), replayed.exchange()), ("direct", 1, &*topic));
    topic.channel.delete_queue(topic.with(".retry.1ms")).map(drop)
}

fn an_expiration_starts_when_the_message_is_due(broker: &Subject) -> Result<()> {
    declare_shared_delays(broker);
    let topic = Topic::new(broker);
    let (publisher, subscriber) = ends(broker, Preset::work_queue())?;
    publisher.declare(&topic)?;
    publisher.publish(&topic, after(3 * STEP, "stale").with_expiration(INSTANT))?;
    topic.await_depth("", 1);
    publisher.publish(&topic, after(3 * STEP, "fresh").with_expiration(HOUR))?;
    let first_was_due = Instant::now();
    eventually("the first has expired", || Ok(first_was_due.elapsed() > 11 * STEP));

    let inbox = subscriber.subscribe(&topic)?;
    assert_eq!(pull_texts(&inbox, 1)?, ["fresh"]);

    // As a dead letter it expires no more.
    let reader = ends(broker, Preset::work_queue().topology(|_| harebell::Topology::new()))?.1;
    let letters = reader.subscribe(&topic.with(".dead"))?;
    let letter = pull(&letters);
    let failure = Failure::of(letter.content().unwrap()).unwrap();
    assert_eq!((letter.text()?, failure.error()), ("stale", Some("the message expired 1ms after it was due")));
    Ok(())
}

#[test]
fn a_delay_uses_up_none_of_the_expiration() -> Result<()> {
    let broker = Broker::with_options(Options::new().start_time(SystemTime::now() - DAY));
    let (publisher, subscriber) = ends(&Subject::InMemory(broker.clone()), Preset::work_queue())?;
    publisher.declare("jobs")?;
    publisher.publish_all("jobs", [after(HOUR, "stale"), after(DAY, "fresh")].map(|x| x.with_expiration(HOUR)))?;

    broker.advance_clock(DAY + STEP);

    assert_eq!(pull_texts(&subscriber.subscribe("jobs")?, 1)?, ["fresh"]);
    broker.wait_for_queue("jobs.dead", |queue| queue.ready().count() == 1);
    Ok(())
}

fn a_missing_work_queue_is_reported(broker: &Subject) -> Result<()> {
    declare_shared_delays(broker);
    let topic = Topic::new(broker);
    let (publisher, _) = ends(broker, Preset::work_queue())?;
    let is_reported = || {
        let error = fails(publisher.publish(&topic, after(STEP, "lost")), ErrorKind::Returned, "declare it first");
        assert!(error.nothing_was_sent());
    };

    is_reported();
    publisher.declare(&topic)?;
    publisher.publish(&topic, after(STEP, "kept"))?;
    assert_eq!(topic.take("").text()?, "kept");
    topic.channel.delete_queue(&*topic)?;
    is_reported();
    Ok(())
}

/// RabbitMQ works on 32 dead letters of a queue at a time.
fn what_no_queue_takes_holds_no_other_message_back(broker: &Subject) -> Result<()> {
    declare_shared_delays(broker);
    let topic = Topic::new(broker);
    let (publisher, subscriber) = ends(broker, Preset::topic(&*topic, &*topic))?;
    let (holding, _) = ends(broker, Preset::work_queue().mandatory(false))?;
    let inbox = subscriber.subscribe("bound")?;
    let hundred = || numbered(100).map(|envelope| envelope.with_delay(STEP));

    holding.publish_all(&topic.with(".missing"), hundred())?;
    publisher.publish_all("unbound", hundred())?;
    publisher.publish("bound", after(STEP, "through"))?;

    assert_eq!(pull_texts(&inbox, 1)?, ["through"]);
    eventually("nothing is left over", || {
        Ok(topic.channel.inspect_queue("harebell.delay.discard")?.message_count() == 0)
    });
    Ok(())
}

#[test]
fn a_mandatory_message_is_held_until_a_queue_takes_it() -> Result<()> {
    let broker = Broker::new();
    let publisher = Publisher::open_with(broker.config(), Preset::pub_sub("a").mandatory(true))?;
    publisher.publish("news", after(HOUR, "held"))?;
    broker.advance_clock(DAY);

    publisher.declare("news")?;
    broker.advance_clock(Duration::from_secs(180));

    assert_eq!(broker.texts("news_a"), ["held"]);
    Ok(())
}

fn a_deleted_exchange_or_delay_queue_is_declared_again(broker: &Subject) -> Result<()> {
    let topic = Topic::new(broker);
    let (publisher, _) = ends(broker, apart(Preset::pub_sub("a"), &topic))?;
    publisher.declare(&topic)?;
    publisher.publish(&topic, after(STEP, "first"))?;
    assert_eq!(topic.take("_a").text()?, "first");

    topic.channel.delete_queue(topic.with(".delay.100ms"))?;
    fails(publisher.publish(&topic, after(STEP, "refused")), ErrorKind::Returned, "a delay queue is missing");
    publisher.publish(&topic, after(STEP, "second"))?;
    assert_eq!(topic.take("_a").text()?, "second");

    topic.channel.delete_exchange(&topic)?;
    ends(broker, Preset::pub_sub("a"))?.0.declare(&topic)?;
    eventually("the exchange is bound again", || {
        publisher.publish(&topic, after(STEP, "third"))?;
        Ok(topic.channel.inspect_queue(topic.with("_a"))?.message_count() > 0)
    });
    Ok(())
}

fn a_user_who_may_not_configure_uses_what_was_declared(broker: &Subject) -> Result<()> {
    for (preset, queue) in [(Preset::work_queue(), ""), (Preset::pub_sub("a"), "_a")] {
        let (topic, other) = (Topic::new(broker), Topic::new(broker));
        let preset = apart(preset, &topic);
        let (owner, _) = ends(broker, preset.clone())?;
        owner.declare(&topic)?;
        owner.declare(&other)?;
        owner.declare_delays(&topic, 3 * STEP)?;
        let publisher = Publisher::open_with(broker.add_user("^$", r"\.delay$", "^$"), preset)?;

        for priority in [0, 9] {
            publisher.publish(&topic, after(3 * STEP, "allowed").with_priority(priority))?;
            assert_eq!(topic.take(queue).text()?, "allowed");
        }

        let (too_long, elsewhere) =
            (publisher.publish(&topic, after(4 * STEP, "")), publisher.publish(&other, after(STEP, "")));
        if broker.is_from_4_3() {
            // There this user can't look the queues up.
            fails(too_long, ErrorKind::Returned, "call `declare_delays`");
            fails(elsewhere, ErrorKind::Returned, "call `declare_delays`");
        } else {
            fails(too_long, ErrorKind::Broker, ".delay.400ms\" does not exist");
            fails(elsewhere, ErrorKind::Broker, "does not exist");
        }
    }
    Ok(())
}

#[test]
fn what_was_not_declared_is_reported_also_where_it_can_not_be_looked_up() -> Result<()> {
    let (broker, subject) = journalled(Profile::RabbitMq4_3);
    let (owner, _) = ends(&subject, Preset::work_queue())?;
    owner.declare("jobs")?;
    owner.declare_delays("jobs", HOUR)?;
    broker.with(|engine| engine.deny_passive_declares(true));
    let publisher = Publisher::open_with(subject.add_user("^$", ".*", "^$"), Preset::work_queue())?;

    fails(publisher.publish("other", after(STEP, "")), ErrorKind::Returned, "`declare_delays`");
    fails(publisher.publish("jobs", after(2 * HOUR, "")), ErrorKind::Returned, "`declare_delays`");
    publisher.publish("jobs", after(HOUR, "allowed"))?;

    broker.advance_clock(DAY);
    assert_eq!(broker.texts("jobs"), ["allowed"]);
    Ok(())
}

fn a_user_who_may_not_write_to_the_exchange_is_refused(broker: &Subject) -> Result<()> {
    let topic = Topic::new(broker);
    let publisher = Publisher::open_with(broker.add_user(".*", "delay", ".*"), apart(Preset::pub_sub("a"), &topic))?;
    fails(publisher.publish(&topic, after(STEP, "")), ErrorKind::Broker, "ACCESS_REFUSED");
    Ok(())
}

#[test]
fn any_mix_of_delays_is_on_time_with_26_levels() -> Result<()> {
    // The in-memory broker's clock runs by itself too, so each wait is judged by how far it has been moved in all.
    let mut delays: Vec<_> = (0..100u32).map(|number| 18 * HOUR * number + STEP * number * 7 + INSTANT).collect();
    delays.push(77 * DAY);
    for profile in PROFILES {
        let broker = Broker::with_options(Options::new().profile(profile));
        let publisher = Publisher::open_with(broker.config(), Preset::work_queue())?;
        publisher.declare("jobs")?;
        let start = Instant::now();
        publisher.publish_all("jobs", delays.iter().rev().map(|delay| after(*delay, &format!("{delay:?}"))))?;

        let mut moved = Duration::ZERO;
        let mut move_to = |time: Duration| {
            broker.advance_clock(time.saturating_sub(moved));
            moved = moved.max(time);
            let arrived = broker.with(|engine| engine.queue("jobs").unwrap().ready().count());
            assert!(arrived <= delays.iter().filter(|delay| **delay <= moved + start.elapsed()).count(), "early");
            arrived
        };
        for (before, delay) in delays.iter().enumerate() {
            move_to(delay.saturating_sub(start.elapsed() + STEP));
            assert!(move_to(*delay + STEP + INSTANT) > before, "{delay:?} is late");
        }

        assert_eq!(broker.texts("jobs"), delays.iter().map(|delay| format!("{delay:?}")).collect::<Vec<_>>());
        assert_eq!(broker.with(|engine| engine.queues().count()), 26 + ["jobs", "jobs.dead", "its exit"].len());
    }
    Ok(())
}

#[test]
fn what_can_not_be_delayed_is_refused_before_anything_is_sent() -> Result<()> {
    let broker = Broker::new();
    let refuse = |preset: Preset, delay, words| {
        let publisher = Publisher::open_with(broker.config(), preset).unwrap();
        publisher.declare("jobs").unwrap();
        fails(publisher.publish_all("jobs", [Envelope::new(""), after(delay, "")]), ErrorKind::InvalidInput, words);
    };

    refuse(Preset::work_queue(), 77 * DAY + INSTANT, "77 days is the most");
    refuse(Preset::work_queue(), Duration::MAX, "77 days is the most");
    refuse(Preset::work_queue().delay_prefix(""), STEP, "`delay_prefix` is empty");
    refuse(Preset::work_queue().delay_prefix("x".repeat(250)), STEP, "255");
    refuse(Preset::watermill_topic("shop", "all"), STEP, "`mandatory(true)`");
    refuse(Preset::pub_sub("a").exchange(|exchange: Exchange| exchange.auto_delete(true)), STEP, "auto-delete");
    let call = Client::open_with(broker.config(), Preset::work_queue())?.call("jobs", after(STEP, ""), HOUR);
    assert!(format!("{:?}", call.unwrap_err()).contains("can't have a delay"));

    assert!(broker.with(|engine| engine.queues().all(|queue| queue.ready().count() == 0)));
    Ok(())
}

/// Some messages fall due before the restart, some during it and some after it. Their publishers have gone by then.
fn messages_outlive_a_restart(broker: &Subject, restart: impl Fn()) -> Result<()> {
    let topics = [("jobs", Preset::work_queue()), ("news", Preset::pub_sub("a"))];
    let mut starts = Vec::new();
    for (topic, preset) in topics.clone() {
        let (publisher, _) = ends(broker, preset)?;
        publisher.declare(topic)?;
        publisher.declare_delays(topic, 200 * STEP)?;
        starts.push(Instant::now());
        publisher.publish_all(topic, (1..=200).map(|steps| after(steps * STEP, &steps.to_string())))?;
        publisher.close()?;
    }

    restart();

    for ((topic, preset), start) in topics.into_iter().zip(starts) {
        let inbox = ends(broker, preset)?.1.subscribe(topic)?;
        let mut missing: BTreeSet<u32> = (1..=200).collect();
        while !missing.is_empty() {
            // RabbitMQ tries a dead letter again after three minutes.
            let message = inbox.recv_timeout(Duration::from_secs(240))?.unwrap_or_else(|| panic!("lost {missing:?}"));
            let steps = text(&message).parse().unwrap();
            assert!(broker.version().is_none() || start.elapsed() >= steps * STEP, "{steps} is early");
            missing.remove(&steps);
            message.ack()?;
        }
    }
    Ok(())
}

#[test]
fn messages_outlive_a_restart_in_memory() -> Result<()> {
    let broker = Broker::new();
    messages_outlive_a_restart(&Subject::InMemory(broker.clone()), || {
        broker.advance_clock(50 * STEP);
        broker.restart();
        broker.advance_clock(200 * STEP);
    })
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn messages_outlive_a_restart_of_rabbitmq() -> Result<()> {
    let node = Node::launch();
    messages_outlive_a_restart(&Subject::RabbitMq(RabbitMq::clone(&node)), || node.restart())
}

/// On Mnesia, RabbitMQ restores bindings in this order while its queues already dead-letter.
#[test]
fn the_way_to_the_exits_is_restored_after_the_bindings_of_every_topic() -> Result<()> {
    let broker = Broker::new();
    let publisher = Publisher::open_with(broker.config(), Preset::pub_sub("a"))?;
    publisher.declare("zzz")?;
    publisher.publish("zzz", after(HOUR, ""))?;

    let last = broker.with(|engine| engine.exchanges().map(|exchange| exchange.name().to_owned()).max());
    assert_eq!(last.as_deref(), Some("~harebell.delay.due"));
    Ok(())
}
