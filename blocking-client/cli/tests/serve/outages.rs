//! A broker or a management API that goes away, or refuses.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use harebell::Message;
use harebell_suite::{Admission, Direction, Node, Proxy};
use harebell_testkit::Broker;
use rustix::process::Signal;
use serde_json::json;

use crate::reply::Reply;
use crate::rig::{PATIENCE, Process, Server, lines_of, management_that_answers, wait_until};

fn publish(server: &Server, kind: &str) -> Reply {
    server.post("/api/publish", json!({ "address": { kind: "jobs" }, "body": "x" }))
}

fn serve(broker: &Broker) -> Server {
    let server = Server::on(&broker.uri().unwrap(), &management_that_answers(401), "");
    server.create_queues(&["jobs"]);
    server
}

#[test]
fn it_outlasts_an_outage_that_is_longer_than_the_timeout() {
    let broker = Broker::new();
    let proxy = Proxy::start(broker.listen().unwrap());
    let server = Server::on(&proxy.url(), &management_that_answers(401), "--timeout 4");
    server.create_queues(&["jobs"]);

    proxy.admit(Admission::Reset);
    proxy.cut();
    wait_until("it notices", || !server.is_available());
    let lost = Instant::now();
    wait_until("the timeout is past", || {
        let refusal = publish(&server, "direct");
        assert!(refusal.fails(503, "broker_unavailable").contains("being restored"));
        assert_eq!(refusal.headers["retry-after"], "1");
        lost.elapsed().as_secs() >= 5
    });
    assert_eq!(server.get("/").status, 200);

    proxy.admit(Admission::Forward);
    wait_until("it publishes again", || publish(&server, "direct").status == 200);
}

#[test]
fn a_silent_broker_holds_up_neither_a_request_nor_the_end() {
    let broker = Broker::new();
    let proxy = Proxy::start(broker.listen().unwrap());
    let server = Server::on(&proxy.url(), &management_that_answers(401), "--timeout 4");
    proxy.silence();
    server.post("/api/queues", json!({ "name": "jobs" })).fails(503, "broker_unavailable");
    server.signal(Signal::TERM);
    server.end();
}

#[test]
fn a_blocked_connection_is_told_with_its_reason() {
    let broker = Broker::new();
    let server = serve(&broker);
    broker.with(|engine| engine.raise_alarm("low on memory"));
    std::thread::scope(|scope| {
        // The broker blocks a connection when it first publishes.
        scope.spawn(|| publish(&server, "direct"));
        wait_until("it is blocked", || !server.is_available());
        assert!(publish(&server, "direct").fails(503, "broker_unavailable").contains("low on memory"));
        broker.with(|engine| engine.clear_alarm());
    });
    wait_until("it publishes again", || publish(&server, "direct").status == 200);
}

#[test]
fn a_nacked_copy_is_reported_and_can_be_retried_under_its_tag_and_id() {
    let broker = Broker::new();
    let server = serve(&broker);
    broker.with(|engine| engine.nack_publishes(1));
    let failed = publish(&server, "direct").is(502)["error"]["published"].take();
    assert_eq!(failed["copies"][0]["confirmed"], false);

    let retry = |earlier| server.post("/api/publish", json!({ "retry": earlier, "body": "again" })).is(200);
    let retried = retry(&failed);
    assert_eq!((&retried["tag"], &retried["copies"][0]["id"]), (&failed["tag"], &failed["copies"][0]["id"]));
    // A confirmed copy is not sent twice.
    assert_eq!(retry(&retried)["copies"], json!([]));
    assert_eq!(broker.bodies("jobs"), [b"again"]);
}

#[test]
fn a_replay_keeps_the_count_meanwhile_and_says_what_a_lost_link_leaves() {
    const LETTERS: usize = 20;
    let broker = Broker::new();
    let proxy = Proxy::start(broker.listen().unwrap());
    let server = Server::on(&proxy.url(), &management_that_answers(401), "");
    server.create_queues(&["jobs", "jobs.dead"]);
    let channel = broker.connect().unwrap().channel().unwrap();
    for _ in 0..LETTERS {
        channel.publish(Message::new(vec![0; 200_000]).to("jobs.dead")).unwrap().wait().unwrap();
    }
    let keys = server.post("/api/queues/jobs.dead/dead/keys", json!({})).is(200)["keys"].take();
    let ready = |queue| broker.with(|engine| engine.queue(queue).unwrap().ready().count());

    // A letter then takes a second to arrive, and a small answer hardly any time.
    proxy.throttle(Direction::ToClient, 2000, Duration::from_millis(10));
    std::thread::scope(|scope| {
        let replay = scope.spawn(|| server.post("/api/queues/jobs.dead/dead/replay", json!({ "keys": keys })));
        wait_until("the replay has sent a copy", || ready("jobs") > 0);
        assert_eq!(server.depth("jobs.dead"), LETTERS);
        proxy.cut();
        assert!(replay.join().unwrap().fails(503, "broker_unavailable").contains("some may be in both queues"));
    });
    wait_until("the letters are back", || ready("jobs.dead") + ready("jobs") >= LETTERS);
}

#[test]
fn without_the_management_api_only_listing_fails() {
    let broker = Broker::new();
    let refused = serve(&broker);
    refused.get("/api/queues").fails(502, "management_failed");
    publish(&refused, "direct").is(200);
    assert_eq!(refused.post("/api/exchanges", json!({ "name": "prices" })).is(201)["queues"], json!([]));

    let closed = Proxy::start(broker.listen().unwrap());
    closed.admit(Admission::Refuse);
    let unreachable = Server::on(&broker.uri().unwrap(), &format!("http://{}", closed.address()), "");
    publish(&unreachable, "topic").fails(503, "management_unavailable");
    publish(&unreachable, "direct").is(200);
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn it_and_route_outlive_a_restart_of_rabbitmq() {
    let node = Node::with_management();
    let server = Server::on(&node.url(), &node.management_url(), "");
    server.create_queues(&["jobs"]);
    server.post("/api/exchanges", json!({ "name": "jobs" })).is(201);
    server.post("/api/exchanges/jobs/bind", json!({ "queue": "jobs" })).is(204);
    publish(&server, "fanout").is(200);

    server.create_queues(&["piped"]);
    server.post("/api/exchanges", json!({ "name": "piped" })).is(201);
    server.post("/api/exchanges/piped/bind", json!({ "queue": "piped" })).is(204);
    let routes = ["--topic", "--fanout"].map(|kind| {
        let mut route = Command::new(env!("CARGO_BIN_EXE_harebell"));
        route.args(["route", kind, "piped", "--timeout", "0"]);
        route.args(["--url", &node.url(), "--management-url", &node.management_url()]);
        let mut route = Process(route.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        (lines_of(route.0.stdout.take().unwrap()), route)
    });
    let type_lines = || routes.iter().for_each(|(_, route)| writeln!(route.0.stdin.as_ref().unwrap(), "x").unwrap());
    let see_copies =
        || routes.iter().for_each(|(out, _)| assert!(out.recv_timeout(PATIENCE).unwrap().contains("piped")));
    type_lines();
    see_copies();

    node.stop();
    wait_until("it notices", || !server.is_available());
    server.get("/api/exchanges").fails(503, "broker_unavailable");
    type_lines();

    node.start();
    see_copies();
    assert_eq!(routes.map(|(_, mut route)| route.0.stdin.take().map(drop).and_then(|()| route.wait())), [Some(0); 2]);
    wait_until("it lists again", || server.get("/api/exchanges").status == 200);
    wait_until("the queue is back", || server.depth("jobs") == 1);
    publish(&server, "fanout").is(200);
    publish(&server, "topic").is(200);
    assert_eq!(server.depth("jobs"), 3);
}
