//! `--demo`: the in-memory broker, with the queues and dead letters of a small shop.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use harebell::routing::{Address, Routing};
use harebell::{Channel, Message, Queue};
use harebell_testkit::Broker;

use super::backend::Backend;
use super::jobs::Jobs;

/// Each with the number of messages that wait in it.
const QUEUES: &[(&str, usize)] = &[
    ("audit", 12),
    ("mail.receipts", 3),
    ("orders.eu", 0),
    ("orders.eu.express", 2),
    ("orders.eu.returns", 0),
    ("orders.europe", 0),
    ("orders.us", 7),
    ("billing:invoices", 4),
    ("billing:refunds", 0),
];

const FANOUTS: &[(&str, &[&str])] = &[
    ("order-paid", &["audit", "billing:invoices", "mail.receipts"]),
    ("order-returned", &["billing:refunds", "orders.eu.returns"]),
];

/// The error and the handler of each dead letter of `payments`, in turn.
const FAILURES: &[(&str, &str)] = &[
    ("the card issuer timed out", "charge"),
    ("the card issuer timed out", "charge"),
    ("unknown currency \"XBT\"", "charge"),
    ("the card issuer timed out", "charge"),
    ("the ledger is read-only", "book"),
    ("unknown currency \"XBT\"", "charge"),
];

const CUSTOMERS: &[&str] = &["ada", "grace", "linus", "margaret"];

pub(super) fn open(namespace: &str) -> Result<Backend> {
    let broker = Broker::new();
    let for_jobs = broker.clone();
    let jobs = Jobs::new(move || for_jobs.connect(), Some(broker.clone()));
    let mut backend = Backend::new(broker.connect()?, namespace, broker, jobs)?;
    backend.is_demo = true;
    let (routing, channel) = (&backend.routing, backend.connection.channel()?);
    add_queues_and_fanouts(routing)?;
    add_failed_payments(routing, &channel)?;
    add_rejected_parcels(routing, &channel)?;
    Ok(backend)
}

fn add_queues_and_fanouts(routing: &Routing) -> Result<()> {
    for &(queue, depth) in QUEUES {
        routing.create_queue(queue)?;
        for number in 1..=depth {
            routing.publish(&Address::direct(queue)?, order(number))?;
        }
    }
    for &(fanout, queues) in FANOUTS {
        routing.create_fanout(fanout)?;
        queues.iter().try_for_each(|&queue| routing.bind(fanout, queue))?;
    }
    Ok(())
}

fn order(number: usize) -> Message<'static> {
    let (id, customer) = (9_007_199_254_740_992 + number as u64, CUSTOMERS[number % CUSTOMERS.len()]);
    let body = format!(r#"{{"order":{id},"customer":"{customer}","total":{}.50,"items":["tea"]}}"#, 7 * number);
    Message::new(body).content_type("application/json").header("customer", customer).header("order", id as i64)
}

/// As a subscriber leaves them.
fn add_failed_payments(routing: &Routing, channel: &Channel) -> Result<()> {
    let (work, dead) = (routing.queue_name("payments")?, routing.queue_name("payments.dead")?);
    routing.create_queue(&dead)?;
    routing.create_queue_with(&work, |name| Queue::durable(name).dead_letter_queue(dead.as_str()))?;
    for (number, &(error, handler)) in (1..=24).zip(FAILURES.iter().cycle()) {
        let time = SystemTime::now() - Duration::from_secs(97 * (25 - number as u64));
        let letter = order(number)
            .message_id(format!("payment-{number}"))
            .header("x-harebell-failed-error", error)
            .header("x-harebell-failed-handler", handler)
            .header("x-harebell-failed-attempts", "5")
            .header("x-harebell-failed-at", time.duration_since(UNIX_EPOCH)?.as_millis().to_string())
            .header("x-harebell-failed-queue", work.as_str());
        channel.publish(letter.to(&dead))?.wait()?;
    }
    Ok(())
}

/// As the broker leaves them, in a queue whose length limit gives `check` something to find.
fn add_rejected_parcels(routing: &Routing, channel: &Channel) -> Result<()> {
    let (work, dead) = (routing.queue_name("shipping")?, routing.queue_name("shipping.failed")?);
    routing.create_queue_with(&dead, |name| Queue::durable(name).argument("x-max-length", 1000))?;
    routing.create_queue_with(&work, |name| Queue::durable(name).dead_letter_queue(dead.as_str()))?;
    for number in 1..=3 {
        channel.publish(order(number).to(&work))?.wait()?;
        channel.get(&work)?.context("the demo's message is missing")?.discard()?;
    }
    Ok(())
}
