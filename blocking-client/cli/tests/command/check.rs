//! `check` on RabbitMQ: each fault is found, and doing what its finding says clears it.

use harebell::{Binding, Connection, Exchange, Queue, Result};
use harebell_suite::{RabbitMq, Subject};
use serde_json::{Value as Json, json};

use crate::rig::{run, url, wait_until};

/// The queue, the kind of finding, and a part of the fix.
const FINDINGS: [[&str; 3]; 13] = [
    ["aged.dead", "messages_expire", "Remove `message-ttl` from the policy \"aged.dead\""],
    ["capped.dead", "length_limit", "Remove `max-length` from the policy \"capped.dead\""],
    ["careless", "at_most_once", "Set `overflow` to `reject-publish` in a policy for this queue"],
    ["declared.dead", "messages_expire", "delete the queue and declare it again without that argument"],
    ["idle.dead", "queue_expires", "Remove `expires` from the policy \"idle.dead\""],
    ["limited", "delivery_limit", "Set `dead-letter-exchange` in a policy for this queue, and bind a queue"],
    ["limited.dead", "delivery_limit", "Set `delivery-limit` in the policy \"limited.dead\" to 2147483647"],
    ["no-binding", "unroutable_dead_letters", "the exchange \"amq.direct\" for the routing key \"no-binding\""],
    ["no-exchange", "unroutable_dead_letters", "Declare the exchange \"missing\", and bind a queue to it"],
    ["no-queue", "unroutable_dead_letters", "Declare a queue with that name"],
    ["strict.dead", "delivery_limit", "Set `x-delivery-limit` to 2147483647"],
    ["work.retry", "queue_expires", "Remove `expires` from the policy \"work.retry\""],
    ["work.retry", "length_limit", "Remove `max-length` from the policy \"work.retry\""],
];

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn each_fault_is_found_and_its_fix_clears_it() -> Result<()> {
    let node = RabbitMq::shared();
    let subject = Subject::RabbitMq(node.clone());
    let host = subject.name("check");
    node.put_virtual_host(&host, "classic");
    let channel = Connection::open_with(subject.config().virtual_host(&host))?.channel()?;
    let declare = |queue: Queue| channel.declare_queue(queue).map(drop);
    let set_policy = |queue: &str, keys: Json| node.put_policy_in(&host, queue, &keys);
    // Waits, since the broker reports a policy some time after it is set.
    let expect = |expected: &[[&str; 3]]| {
        let mut last = String::new();
        wait_until("the findings are as expected", || {
            let line = format!("check --json --management-url {}", node.management_url());
            let ended = run(&format!("{}/{host}", url(&subject)), &line, "");
            let printed = String::from_utf8(ended.stdout).unwrap();
            if printed != last {
                println!("found:\n{printed}");
            }
            last = printed;
            assert_eq!(ended.code, Some(i32::from(!last.is_empty())), "{:?}", ended.stderr);
            let is_same = |(line, [queue, kind, fix]): (&str, &[&str; 3])| {
                let found: Json = serde_json::from_str(line).unwrap();
                found["queue"] == *queue && found["kind"] == *kind && found["fix"].as_str().unwrap().contains(fix)
            };
            last.lines().count() == expected.len() && last.lines().zip(expected).all(is_same)
        });
    };

    for name in ["aged.dead", "capped.dead", "idle.dead", "failed"] {
        declare(Queue::durable(name))?;
    }
    declare(Queue::durable("work").dead_letter_queue("work.retry"))?;
    declare(Queue::durable("work.retry").argument("x-message-ttl", 60_000).dead_letter_queue("work"))?;
    expect(&[]);

    set_policy("aged.dead", json!({ "message-ttl": 60_000 }));
    set_policy("capped.dead", json!({ "max-length": 5 }));
    set_policy("idle.dead", json!({ "expires": 3_600_000 }));
    set_policy("work.retry", json!({ "expires": 3_600_000, "max-length": 5, "overflow": "reject-publish" }));
    set_policy("limited.dead", json!({ "delivery-limit": 5 }));
    let careless = Queue::quorum("careless").dead_letter_queue("failed").argument("x-overflow", "drop-head");
    declare(careless.argument("x-dead-letter-strategy", "at-least-once"))?;
    declare(Queue::durable("declared.dead").argument("x-message-ttl", 60_000))?;
    declare(Queue::quorum("limited").delivery_limit(5))?;
    declare(Queue::quorum("limited.dead"))?;
    declare(Queue::quorum("strict.dead").delivery_limit(5))?;
    declare(Queue::durable("no-binding").dead_letter_exchange("amq.direct"))?;
    declare(Queue::durable("no-exchange").dead_letter_exchange("missing"))?;
    declare(Queue::durable("no-queue").dead_letter_queue("absent"))?;
    expect(&FINDINGS);

    for policy in ["aged.dead", "capped.dead", "idle.dead"] {
        node.delete(&["policies", &host, policy]);
    }
    set_policy("work.retry", json!({ "overflow": "reject-publish" }));
    set_policy("limited.dead", json!({ "delivery-limit": i32::MAX }));
    set_policy("careless", json!({ "overflow": "reject-publish" }));
    set_policy("limited", json!({ "dead-letter-exchange": "amq.fanout" }));
    channel.bind(Binding::queue("failed", "amq.fanout"))?;
    channel.delete_queue("declared.dead")?;
    declare(Queue::durable("declared.dead"))?;
    channel.delete_queue("strict.dead")?;
    declare(Queue::quorum("strict.dead").argument("x-delivery-limit", i32::MAX))?;
    channel.bind(Binding::queue("failed", "amq.direct").key("no-binding"))?;
    channel.declare_exchange(Exchange::fanout("missing"))?;
    channel.bind(Binding::queue("failed", "missing"))?;
    declare(Queue::durable("absent"))?;
    expect(&[]);

    node.delete(&["vhosts", &host]);
    Ok(())
}
