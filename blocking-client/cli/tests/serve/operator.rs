//! The routes for an operator's jobs: queues, their messages, dead letters and findings.

use harebell::{Binding, Channel, Exchange, Message, Queue, Result};
use harebell_testkit::Broker;
use serde_json::{Value, json};

use crate::rig::{Server, VirtualHost, management_that_answers, wait_until};

fn field(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}

fn fill(channel: &Channel, queue: &str, bodies: &[&str]) -> Result<()> {
    bodies.iter().try_for_each(|body| channel.publish(Message::new(*body).to(queue))?.wait())
}

fn bodies(server: &Server, queue: &str) -> Value {
    field(&server.post(&format!("/api/queues/{queue}/peek"), json!({})).is(200)["messages"], "/body")
}

#[test]
fn the_overview_has_counts_and_dead_letters_and_the_findings_have_a_fix() {
    let server = Server::demo();
    assert_eq!(server.get("/api/overview").names()[..2], ["payments.dead", "audit"]);
    let payments = server.status_of("payments");
    assert_eq!((&payments["dead_letter_queue"], &payments["dead_letters"]), (&json!("payments.dead"), &json!(24)));
    assert_eq!(server.status_of("billing:invoices")["namespace"], "billing");

    let findings = server.get("/api/findings").is(200)["findings"].take();
    assert_eq!(field(&findings, "/queue"), json!(["shipping.failed"]));
    assert_eq!(findings[0]["kind"], "length_limit");
}

#[test]
fn only_the_chosen_letters_are_replayed_or_dropped() {
    let server = Server::demo();
    let dead = |verb: &str, body| server.post(&format!("/api/queues/payments.dead/dead/{verb}"), body);
    let groups = dead("summary", json!({})).is(200)["groups"].take();
    assert_eq!(field(&groups, "/count"), json!([12, 8, 4]));

    let search = json!({ "text": "ADA", "group": groups[0]["key"] });
    let letters = dead("list", search.clone()).is(200)["messages"].take();
    assert_eq!(field(&letters, "/letter/id"), json!(["payment-4", "payment-8", "payment-16", "payment-20"]));
    let keys = dead("keys", search).is(200)["keys"].take();
    assert_eq!(keys, field(&letters, "/letter/key"));

    dead("drop", json!({ "keys": [] })).fails(400, "invalid_request");
    dead("replay", json!({ "keys": keys, "to": "" })).fails(400, "invalid_request");
    assert!(dead("replay", json!({ "keys": keys, "to": "typo" })).fails(409, "refused").contains("no queue \"typo\""));
    assert_eq!(server.depth("payments.dead"), 24);

    assert_eq!(dead("replay", json!({ "keys": [keys[1], keys[2]] })).is(200)["removed"], 2);
    assert_eq!(bodies(&server, "payments"), json!([letters[1]["body"], letters[2]["body"]]));
    assert_eq!(dead("drop", json!({ "keys": keys })).is(200)["removed"], 2);
    assert_eq!(server.depth("payments.dead"), 20);
}

#[test]
fn a_look_is_bounded_and_bad_input_is_named() -> Result<()> {
    let broker = Broker::new();
    let channel = broker.connect()?.channel()?;
    channel.declare_queue(Queue::durable("large"))?;
    channel.publish(Message::new("€".repeat(30_000)).to("large"))?.wait()?;
    channel.publish(Message::new(vec![0xff, 0]).to("large"))?.wait()?;
    let server = Server::on(&broker.uri().unwrap(), &management_that_answers(401), "");

    let messages = server.post("/api/queues/large/peek", json!({})).is(200)["messages"].take();
    assert_eq!(field(&messages, "/body"), json!(["€".repeat(21_845), { "$base64": "/wA=" }]));
    assert_eq!(field(&messages, "/body_cut"), json!([true, false]));
    assert_eq!(server.post("/api/queues/large/peek", json!({ "count": 1 })).is(200)["at_limit"], true);

    assert!(server.post("/api/queues/large/peek", json!({ "count": 0 })).fails(400, "invalid_request").contains("200"));
    server.post("/api/queues/-/peek?name=", json!({})).fails(400, "invalid_request");
    server.post("/api/queues/nothing/peek", json!({})).fails(404, "missing_queue");
    server.get("/api/overview").fails(502, "management_failed");
    assert_eq!(broker.bodies("large").len(), 2);
    Ok(())
}

#[test]
fn a_queue_can_be_emptied_while_an_alarm_blocks_the_server() -> Result<()> {
    let broker = Broker::new();
    let channel = broker.connect()?.channel()?;
    channel.declare_queue(Queue::durable("flood"))?;
    channel.declare_queue(Queue::durable("other"))?;
    fill(&channel, "flood", &["a", "b", "c"])?;
    let server = Server::on(&broker.uri().unwrap(), &management_that_answers(401), "");
    broker.with(|engine| engine.raise_alarm("low on disk"));
    std::thread::scope(|scope| {
        scope.spawn(|| server.post("/api/publish", json!({ "address": { "direct": "other" }, "body": "" })));
        wait_until("it is blocked", || !server.is_available());
        let first = json!({ "keys": [server.post("/api/queues/flood/dead/keys", json!({})).is(200)["keys"][0]] });
        server.post("/api/queues/flood/dead/replay", first.clone()).fails(503, "broker_unavailable");
        assert_eq!(server.post("/api/queues/flood/dead/drop", first).is(200)["removed"], 1);
        assert_eq!(server.request("POST", "/api/queues/flood/purge", &[], "").is(200)["removed"], 2);
        broker.with(|engine| engine.clear_alarm());
    });
    Ok(())
}

#[test]
fn a_request_that_arrives_twice_takes_effect_once() {
    let server = Server::demo();
    let body = json!({ "address": { "direct": "payments" }, "body": "" }).to_string();
    let publish = |once: &str| server.request("POST", "/api/publish", &[("harebell-once", once)], &body);
    publish("a").is(200);
    publish("a").fails(409, "repeated");
    publish("b").is(200);
    publish(&"c".repeat(101)).fails(400, "invalid_request");
    server.request("POST", "/api/queues/payments/purge", &[("harebell-once", "b")], "").fails(409, "repeated");
    assert_eq!(server.depth("payments"), 2);
}

#[test]
fn a_topic_says_why_it_skips_a_queue() {
    let server = Server::demo();
    let remark = |topic| server.post("/api/preview", json!({ "address": { "topic": topic } })).is(200)["remark"].take();
    let refusal = |topic| {
        server.post("/api/publish", json!({ "address": { "topic": topic }, "body": "" })).fails(404, "no_match")
    };
    assert!(refusal("payments.dead").contains("only a direct address reaches \"payments.dead\""));
    assert_eq!(remark("payments"), remark("payments.dead"));
    for topic in ["payments.dead", "invoices"] {
        assert!(refusal(topic).ends_with(remark(topic).as_str().unwrap()));
    }
    assert!(refusal("invoices").contains("skips \"billing:invoices\""));
    assert_eq!((remark("orders"), remark("pay")), (Value::Null, Value::Null));
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn rabbitmq_keeps_what_is_looked_at_and_an_unsafe_look_is_refused() -> Result<()> {
    let host = VirtualHost::new();
    let (server, channel) = (host.serve(), host.channel());
    channel.declare_queue(Queue::durable("plain"))?;
    channel.declare_queue(Queue::quorum("limited").argument("x-delivery-limit", 1))?;
    channel.declare_queue(Queue::durable("stream").argument("x-queue-type", "stream"))?;
    channel.declare_queue(Queue::durable("private").exclusive(true))?;
    ["plain", "limited", "stream"].into_iter().try_for_each(|queue| fill(&channel, queue, &["a", "b"]))?;
    let peek = |queue: &str, body| server.post(&format!("/api/queues/{queue}/peek"), body);

    assert!(peek("limited", json!({})).fails(409, "needs_copies").contains("delivery limit"));
    for _ in 0..3 {
        assert_eq!(bodies(&server, "plain"), json!(["a", "b"]));
        let by_copy = peek("limited", json!({ "by_copy": true })).is(200);
        assert_eq!(field(&by_copy["messages"], "/body"), json!(["a", "b"]));
    }
    assert_eq!(bodies(&server, "stream"), json!(["a", "b"]));
    assert!(peek("private", json!({})).fails(409, "conflict").contains("exclusive"));

    assert_eq!(server.get("/api/queues/plain").is(200), json!({ "ready": 2, "consumers": 0 }));
    assert_eq!(server.request("POST", "/api/queues/limited/purge", &[], "").is(200)["removed"], 2);
    assert_eq!(server.delete("/api/queues/plain").is(200)["removed"], 2);
    server.delete("/api/queues/plain").fails(404, "missing_queue");
    assert!(!server.get("/api/queues").names().contains(&"plain".into()));

    channel.declare_exchange(Exchange::fanout("front"))?;
    channel.bind(Binding::exchange("amq.topic", "front"))?;
    assert!(server.delete("/api/exchanges/front").fails(409, "in_use").contains("the exchange \"amq.topic\" is bound"));
    Ok(())
}
