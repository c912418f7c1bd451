//! `admin::check`. Each kind of finding is shown to lose a message, and its fix to keep one.

use std::time::Duration;

use harebell::admin::{self, Finding, FindingKind};
use harebell::pubsub::{Naming, Preset, Publisher};
use harebell::routing::Directory;
use harebell::{Binding, Delivery, ErrorKind, Exchange, Message, Overflow, Queue, Result, Table, table};
use harebell_suite::{RabbitMq, Subject, on_every_broker};
use harebell_testkit::{Broker, Options, Policy, Profile};

use crate::rig::{PATIENCE, Scene, wait_until};

use FindingKind::*;

const NO_LIMIT: u32 = i32::MAX as u32;
const HOUR: Duration = Duration::from_secs(3600);

on_every_broker!(
    what_harebell_declares_has_no_findings,
    an_expires_policy_deletes_a_dead_letter_queue,
    a_time_to_live_erases_dead_letters,
    a_length_limit_loses_dead_letters_whichever_way_it_overflows,
    a_delivery_limit_with_no_dead_letter_exchange_erases_a_message,
    a_dead_letter_exchange_that_leads_nowhere_drops_a_message,
    a_dead_letter_exchange_that_leads_back_drops_an_expired_message,
    an_overflow_policy_makes_a_retry_queue_drop_a_message,
    a_route_is_found_exactly_where_the_broker_has_one,
);

impl Scene {
    /// Those of this test's queues.
    fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        wait_until("the policies are reported", || {
            findings = admin::check(&self.directory.inner, PATIENCE).unwrap();
            findings.retain(|finding| finding.queue().contains(&self.unique));
            findings.iter().all(|finding| finding.kind() != PoliciesUnknown)
        });
        findings
    }

    /// Waits until these are all the findings: on RabbitMQ 3, another test's operator policy makes them lag.
    #[track_caller]
    fn expect_findings(&self, expected: &[(&str, FindingKind)]) -> Vec<Finding> {
        let mut findings = Vec::new();
        wait_until(&format!("the findings are {expected:?}"), || {
            let latest = self.findings();
            if latest != findings {
                println!("found {latest:#?}");
                findings = latest;
            }
            findings.iter().map(|finding| (finding.queue(), finding.kind())).eq(expected.iter().copied())
        });
        findings
    }

    fn kill(&self, queue: &str, body: &str) -> Result<()> {
        self.send(queue, body)?;
        self.discard_first(queue)
    }

    fn discard_first(&self, queue: &str) -> Result<()> {
        self.other.get(queue)?.unwrap().discard()?;
        // The answer shows that the queue has dealt with the rejection.
        assert!(self.other.get(queue)?.is_none());
        Ok(())
    }

    fn ready(&self, queue: &str) -> u32 {
        self.other.inspect_queue(queue).unwrap().message_count()
    }

    /// Takes what is in the queue, up to and with `last`.
    fn take_until(&self, queue: &str, last: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        wait_until(&format!("{last:?} is in {queue:?}"), || {
            if let Some(delivery) = self.other.get(queue).unwrap() {
                bodies.push(delivery.text().unwrap().to_owned());
                delivery.ack().unwrap();
            }
            bodies.last().is_some_and(|body| body == last)
        });
        bodies
    }

    /// Another program's work queue and its dead-letter queue, whose name says nothing.
    fn work_and_failed(&self) -> Result<(String, String)> {
        let (work, failed) = (self.on_broker("work"), self.on_broker("failed"));
        self.other.declare_queue(Queue::durable(&failed))?;
        self.other.declare_queue(Queue::durable(&work).dead_letter_queue(&failed))?;
        Ok((work, failed))
    }
}

#[track_caller]
fn says(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

fn retry_queue(queue: &str, millis: u64) -> Queue {
    let retry = Queue::quorum(format!("{queue}.retry.{millis}ms")).message_ttl(Duration::from_millis(millis));
    retry.dead_letter_queue(queue).dead_letter_at_least_once()
}

fn what_harebell_declares_has_no_findings(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["plain"])?;
    let presets = [
        Preset::work_queue(),
        Preset::pub_sub("group"),
        Preset::topic(scene.on_broker("events"), scene.on_broker("audit")).mandatory(true),
        Preset::watermill_pub_sub(Naming::suffix("group")),
    ];
    for (number, preset) in presets.into_iter().enumerate() {
        let publisher = Publisher::new(&scene.connection, preset.delay_prefix(scene.on_broker("later")))?;
        let topic = scene.on_broker(&format!("topic{number}"));
        publisher.declare(&topic)?;
        publisher.declare_delays(&topic, Duration::from_millis(200))?;
        // Nobody has subscribed to this one.
        publisher.declare_delays(&scene.on_broker(&format!("unread{number}")), Duration::from_millis(100))?;
    }
    scene.other.declare_queue(retry_queue(&scene.on_broker("topic0"), 10_000))?;
    assert_eq!(scene.findings(), []);

    let level = scene.on_broker("later.200ms");
    subject.set_policy(&level, table! { "expires" => 3_600_000 });
    says(scene.expect_findings(&[(&level, QueueExpires)])[0].problem(), "This delay queue is deleted");
    subject.clear_policy(&level);
    Ok(())
}

fn an_expires_policy_deletes_a_dead_letter_queue(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &[])?;
    let (work, failed) = scene.work_and_failed()?;
    scene.kill(&work, "lost")?;
    wait_until("the letter is there", || scene.ready(&failed) == 1);
    subject.set_policy(&failed, table! { "expires" => 3_600_000 });
    says(scene.expect_findings(&[(&failed, QueueExpires)])[0].fix(), "Remove `expires` from");
    subject.clear_policy(&failed);
    scene.expect_findings(&[]);

    subject.set_policy(&failed, table! { "expires" => 100 });
    scene.expect_findings(&[(&work, UnroutableDeadLetters)]);
    subject.clear_policy(&failed);
    scene.other.declare_queue(Queue::durable(&failed))?;
    scene.kill(&work, "kept")?;
    assert_eq!(scene.take_until(&failed, "kept"), ["kept"]);
    Ok(())
}

fn a_time_to_live_erases_dead_letters(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &[])?;
    let (work, failed) = scene.work_and_failed()?;
    subject.set_policy(&failed, table! { "message-ttl" => 0 });
    says(scene.expect_findings(&[(&failed, MessagesExpire)])[0].problem(), "erases each message after 0 ms");
    scene.kill(&work, "lost")?;
    assert!(scene.other.get(&failed)?.is_none());

    subject.clear_policy(&failed);
    scene.expect_findings(&[]);
    scene.kill(&work, "kept")?;
    assert_eq!(scene.take_until(&failed, "kept"), ["kept"]);
    Ok(())
}

fn a_length_limit_loses_dead_letters_whichever_way_it_overflows(subject: &Subject) -> Result<()> {
    for (overflow, survivor, loss) in [("drop-head", "b", "erases its oldest"), ("reject-publish", "a", "drops new")] {
        let scene = Scene::new(subject, &[])?;
        let (work, failed) = scene.work_and_failed()?;
        subject.set_policy(&failed, table! { "max-length" => 1, "overflow" => overflow });
        says(scene.expect_findings(&[(&failed, LengthLimit)])[0].problem(), loss);
        scene.kill(&work, "a")?;
        scene.kill(&work, "b")?;
        // Its answer comes after the letters, which were sent to it first.
        let first = scene.other.get(&failed)?.unwrap();
        assert_eq!((first.text()?, first.remaining()), (survivor, Some(0)));
        first.ack()?;

        subject.clear_policy(&failed);
        scene.expect_findings(&[]);
        scene.kill(&work, "c")?;
        scene.kill(&work, "d")?;
        assert_eq!(scene.take_until(&failed, "d"), ["c", "d"]);
    }
    Ok(())
}

fn a_delivery_limit_with_no_dead_letter_exchange_erases_a_message(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["failed"])?;
    let is_before_4 = scene.connection.server().is_rabbitmq_before((4, 0));
    let [unset, negative, one, failed] = ["unset", "negative", "one", "failed"].map(|name| scene.on_broker(name));
    scene.other.declare_queue(Queue::quorum(&unset))?;
    scene.other.declare_queue(Queue::quorum(&negative).argument("x-delivery-limit", -1))?;
    scene.other.declare_queue(Queue::quorum(&one).delivery_limit(1))?;
    // Whether a message outlasts 22 failures.
    let survives = |queue: &str| -> Result<bool> {
        scene.send(queue, "poison")?;
        for _ in 0..22 {
            scene.other.get(queue)?.map(Delivery::reject).transpose()?;
        }
        Ok(scene.other.get(queue)?.map(Delivery::ack).transpose()?.is_some())
    };

    let (lossy, safe) = if is_before_4 { (&negative, &unset) } else { (&unset, &negative) };
    let mut expected = [(lossy.as_str(), DeliveryLimit), (one.as_str(), DeliveryLimit)];
    expected.sort();
    let findings = scene.expect_findings(&expected);
    let finding = findings.iter().find(|finding| finding.queue() == lossy).unwrap();
    says(finding.problem(), if is_before_4 { "a negative limit acts as 0" } else { "default delivery limit" });
    says(finding.fix(), "Set `dead-letter-exchange`");
    assert_eq!([survives(lossy)?, survives(safe)?, survives(&one)?], [false, true, false]);

    scene.other.declare_exchange(Exchange::fanout(&failed))?;
    scene.other.bind(Binding::queue(&failed, &failed))?;
    for queue in [lossy, &one] {
        subject.set_policy(queue, table! { "dead-letter-exchange" => failed.as_str() });
    }
    scene.expect_findings(&[]);
    assert!(!survives(&one)?);
    scene.take_until(&failed, "poison");
    [lossy, &one].into_iter().for_each(|queue| subject.clear_policy(queue));
    Ok(())
}

fn a_dead_letter_exchange_that_leads_nowhere_drops_a_message(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["failed"])?;
    let [work, failed, exchange] = ["work", "failed", "dlx"].map(|name| scene.on_broker(name));
    scene.other.declare_queue(Queue::durable(&work).dead_letter_exchange(&exchange))?;
    says(scene.expect_findings(&[(&work, UnroutableDeadLetters)])[0].fix(), "Declare the exchange");
    scene.kill(&work, "no exchange")?;

    scene.other.declare_exchange(Exchange::direct(&exchange))?;
    scene.other.bind(Binding::queue(&failed, &exchange).key("failed"))?;
    says(scene.expect_findings(&[(&work, UnroutableDeadLetters)])[0].fix(), &format!("the routing key {work:?}"));
    scene.kill(&work, "wrong key")?;

    scene.other.bind(Binding::queue(&failed, &exchange).key(&work))?;
    scene.expect_findings(&[]);
    scene.kill(&work, "kept")?;
    assert_eq!(scene.take_until(&failed, "kept"), ["kept"]);
    Ok(())
}

fn a_dead_letter_exchange_that_leads_back_drops_an_expired_message(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["work", "failed"])?;
    let [work, failed] = ["work", "failed"].map(|name| scene.on_broker(name));
    let policy = table! { "message-ttl" => 0, "dead-letter-exchange" => "" };
    subject.set_policy(&work, policy.clone());
    says(scene.expect_findings(&[(&work, UnroutableDeadLetters)])[0].problem(), "only back to this queue");
    scene.send(&work, "lost")?;
    assert!(scene.other.get(&work)?.is_none());

    subject.set_policy(&work, policy.with("dead-letter-routing-key", failed.as_str()));
    scene.expect_findings(&[]);
    scene.send(&work, "kept")?;
    assert_eq!(scene.take_until(&failed, "kept"), ["kept"]);
    subject.clear_policy(&work);
    Ok(())
}

fn an_overflow_policy_makes_a_retry_queue_drop_a_message(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &[])?;
    let work = scene.on_broker("work");
    scene.other.declare_queue(Queue::durable(&work).max_length(1).overflow(Overflow::RejectPublish))?;
    scene.send(&work, "filler")?;
    let retry = scene.other.declare_queue(retry_queue(&work, 1))?.name();
    subject.set_policy(&retry, table! { "overflow" => "drop-head" });
    says(scene.expect_findings(&[(&retry, AtMostOnce)])[0].fix(), "to `reject-publish`");
    scene.send(&retry, "lost")?;
    wait_until("it has expired", || scene.ready(&retry) == 0);
    assert!(scene.other.get(&retry)?.is_none());
    assert_eq!(scene.take_until(&work, "filler"), ["filler"]);

    subject.set_policy(&retry, table! { "overflow" => "reject-publish" });
    scene.expect_findings(&[]);
    scene.send(&retry, "kept")?;
    assert_eq!(scene.take_until(&work, "kept"), ["kept"]);
    subject.clear_policy(&retry);
    Ok(())
}

/// The work queue gets its messages from `amq.topic`, with a key that ends in `.eu`.
fn a_route_is_found_exactly_where_the_broker_has_one(subject: &Subject) -> Result<()> {
    type Case = (&'static str, Option<&'static str>, &'static [(&'static str, &'static str, &'static str)], bool);
    // The kind of the exchange, the dead-letter key, bindings as source, destination and key, and whether it routes.
    let cases: [Case; 11] = [
        ("topic", Some("a.b"), &[("first", "queue", "a.*")], true),
        ("topic", Some("a.b.c"), &[("first", "queue", "a.*")], false),
        ("topic", None, &[("first", "queue", "#.eu")], true),
        ("topic", None, &[("first", "queue", "other.#")], false),
        ("headers", None, &[("first", "queue", "")], true),
        ("headers", None, &[], false),
        ("fanout", Some("k"), &[("first", "second", ""), ("second", "queue", "k")], true),
        ("fanout", Some("k"), &[("first", "second", ""), ("second", "first", "k")], false),
        ("direct", Some("k"), &[("alternate", "queue", "")], true),
        // A binding matches, so the alternate exchange is not asked.
        ("direct", Some("k"), &[("alternate", "queue", ""), ("first", "second", "k")], false),
        ("direct", Some("k"), &[("first", "queue", "other")], false),
    ];
    let scene = Scene::new(subject, &[])?;
    let mut expected = Vec::new();
    for (number, (kind, key, bindings, routes)) in cases.into_iter().enumerate() {
        let name = |part: &str| scene.on_broker(&format!("{number:02}{part}"));
        let (work, failed) = (name("work"), name("queue"));
        scene.other.declare_exchange(Exchange::new(name("first"), kind).alternate_exchange(&name("alternate")))?;
        scene.other.declare_exchange(Exchange::direct(name("second")))?;
        scene.other.declare_exchange(Exchange::fanout(name("alternate")))?;
        scene.other.declare_queue(Queue::durable(&failed))?;
        let queue = Queue::durable(&work).dead_letter_exchange(&name("first"));
        scene.other.declare_queue(key.into_iter().fold(queue, Queue::dead_letter_routing_key))?;
        scene.other.bind(Binding::queue(&work, "amq.topic").key(format!("{work}.*")))?;
        for &(source, destination, key) in bindings {
            let binding = match destination {
                "queue" => Binding::queue(&failed, name(source)),
                exchange => Binding::exchange(name(exchange), name(source)),
            };
            scene.other.bind(binding.key(key))?;
        }

        scene.other.publish(Message::new("letter").to_exchange("amq.topic", format!("{work}.eu")))?.wait()?;
        scene.discard_first(&work)?;
        scene.send(&failed, "last")?;
        assert_eq!(scene.take_until(&failed, "last").len() == 2, routes, "case {number}");
        expected.extend((!routes).then_some(work));
    }
    scene.expect_findings(&expected.iter().map(|work| (work.as_str(), UnroutableDeadLetters)).collect::<Vec<_>>());
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn an_operator_policy_is_named_and_a_policy_can_give_an_alternate_exchange() -> Result<()> {
    let node = RabbitMq::shared();
    let subject = Subject::RabbitMq(node.clone());
    // In a virtual host of its own, since on RabbitMQ 3 an operator policy would make the other tests wait.
    let host = subject.name("check");
    node.put_virtual_host(&host, "classic");
    let config = subject.config().virtual_host(&host);
    let channel = harebell::Connection::open_with(config.clone())?.channel()?;
    channel.declare_queue(Queue::durable("failed"))?;
    channel.bind(Binding::queue("failed", "amq.fanout"))?;
    channel.declare_queue(Queue::durable("work").dead_letter_exchange("amq.direct"))?;
    node.ctl(&["set_policy", "-p", &host, "spare", "^amq.direct$", r#"{"alternate-exchange":"amq.fanout"}"#]);
    node.ctl(&["set_operator_policy", "-p", &host, "cap", "^failed$", r#"{"max-length":5}"#]);

    let management = harebell::routing::Management::with_url(&config, &node.management_url())?;
    wait_until("the operator policy is the one finding", || match &admin::check(&management, PATIENCE).unwrap()[..] {
        [only] => only.kind() == LengthLimit && only.fix().contains("from the operator policy \"cap\""),
        _ => false,
    });
    node.delete(&["vhosts", &host]);
    Ok(())
}

/// The kinds found for `queues`, whose first has `policy`.
fn kinds(profile: Profile, queues: impl IntoIterator<Item = Queue>, policy: Table) -> Vec<FindingKind> {
    let broker = Broker::with_options(Options::new().profile(profile));
    let channel = broker.connect().unwrap().channel().unwrap();
    let names: Vec<_> = queues.into_iter().map(|queue| channel.declare_queue(queue).unwrap().name()).collect();
    if !policy.is_empty() {
        let set = |policy: Policy, (key, value)| policy.set(&ToString::to_string(&key), value);
        broker.set_policy("p", policy.into_iter().fold(Policy::new(format!("^{}$", names[0])), set)).unwrap();
    }
    admin::check(&broker, PATIENCE).unwrap().iter().map(Finding::kind).collect()
}

#[test]
fn a_delivery_limit_depends_on_the_release_and_the_lower_one_wins() {
    for (argument, policy, before_4, from_4) in [
        (None, None, false, true),
        (Some(-1), None, true, false),
        (Some(i32::MAX), None, false, false),
        (Some(i32::MAX), Some(5), true, true),
        (Some(5), Some(i32::MAX), true, true),
        (None, Some(i32::MAX), false, false),
    ] {
        for (profile, is_lossy) in [(Profile::RabbitMq3_10, before_4), (Profile::RabbitMq4_3, from_4)] {
            let queue = argument.iter().fold(Queue::quorum("q"), |it, &limit| it.argument("x-delivery-limit", limit));
            let found = kinds(profile, [queue], policy.map(|limit| ("delivery-limit", limit)).into_iter().collect());
            assert_eq!(found, is_lossy.then_some(DeliveryLimit).as_slice(), "{profile:?} {argument:?} {policy:?}");
        }
    }
}

#[test]
fn only_what_loses_messages_is_found() {
    let found = |queues: &[Queue], policy| kinds(Profile::default(), queues.to_vec(), policy);
    let dead = Queue::quorum("q.dead").delivery_limit(NO_LIMIT);
    let work = Queue::quorum("q").dead_letter_queue("q.dead").dead_letter_at_least_once();
    let own = [dead, work];
    assert_eq!(found(&own, table! { "max-length-bytes" => 9 }), [LengthLimit]);
    assert_eq!(found(&own, table! { "max-length" => 9, "overflow" => "reject-publish" }), []);
    assert_eq!(found(&own, table! { "max-length" => 9, "overflow" => "reject-publish-dlx" }), [LengthLimit]);
    assert_eq!(found(&own, table! { "delivery-limit" => 9 }), [DeliveryLimit]);
    let back = table! { "message-ttl" => 9, "dead-letter-exchange" => "", "dead-letter-routing-key" => "q" };
    assert_eq!(found(&own, back), []);

    let own_retry = [retry_queue("q", 10_000), Queue::durable("q")];
    assert_eq!(found(&own_retry, table! { "expires" => 20_000 }), [QueueExpires]);
    assert_eq!(found(&own_retry, table! { "expires" => 20_001, "message-ttl" => 9, "max-length" => 9 }), []);

    // Nothing in its name says that it is a retry queue.
    let parked = Queue::durable("parked").message_ttl(HOUR).dead_letter_queue("q");
    let cycle = [parked, Queue::durable("q").dead_letter_queue("parked").max_length(9)];
    assert_eq!(found(&cycle, table! { "expires" => 9_000_000 }), [QueueExpires]);
    assert_eq!(found(&cycle, table! { "max-length" => 9 }), []);
    assert_eq!(found(&cycle, table! { "max-length" => 9, "overflow" => "reject-publish" }), [LengthLimit]);
    let renewed = Queue::durable("q-wait").message_ttl(HOUR).expires(HOUR * 2).dead_letter_queue("q");
    assert_eq!(found(&[renewed, Queue::durable("q").expires(HOUR)], Table::new()), []);

    let mass_transit = [Queue::durable("q_error").message_ttl(HOUR), Queue::durable("q")];
    assert_eq!(found(&mass_transit, table! { "message-ttl" => 9 }), [MessagesExpire, MessagesExpire]);
    assert_eq!(found(&mass_transit[..1], Table::new()), []);
    assert_eq!(found(&[Queue::stream("q-dlq").max_age(HOUR)], Table::new()), [MessagesExpire]);
    assert_eq!(found(&[Queue::durable("dead-links").message_ttl(HOUR)], Table::new()), []);
}

#[test]
fn a_directory_that_cannot_tell_is_an_error_and_not_a_clean_result() -> Result<()> {
    let (_broker, scene) = Scene::in_memory(&[])?;
    let released: &dyn Directory = &*scene.directory;
    assert_eq!(admin::check(released, PATIENCE).unwrap_err().kind(), ErrorKind::InvalidInput);
    Ok(())
}
