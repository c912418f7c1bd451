//! A cluster that loses the node which the server is connected to.

use harebell::{Connection, Message, Queue, Result};
use harebell_suite::{Cluster, Proxy};
use serde_json::json;

use crate::rig::{Server, wait_until};

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn it_goes_on_through_another_node_and_tells_which_queues_are_down() -> Result<()> {
    let cluster = Cluster::with_management();
    let [lost, survivor, _] = cluster.nodes();
    let connection = Connection::open(&lost.url())?;
    let channel = connection.channel()?;
    channel.declare_queue(Queue::durable("local"))?;
    channel.declare_queue(Queue::quorum("work"))?;
    channel.declare_queue(Queue::quorum("work.dead").argument("x-delivery-limit", i32::MAX))?;
    (0..10).try_for_each(|number| channel.publish(Message::new(number.to_string()).to("work.dead"))?.wait())?;
    connection.close()?;

    // The management API is behind a load balancer.
    let balancer = Proxy::start(lost.management_address());
    let second = Proxy::start(survivor.address());
    let endpoints = format!("--endpoints {},{}", lost.address(), second.address());
    let server = Server::on(&lost.url(), &format!("http://{}", balancer.address()), &endpoints);
    let keys = server.post("/api/queues/work.dead/dead/keys", json!({})).is(200)["keys"].take();
    assert_eq!(second.accepted(), 0, "it is connected to the first node");

    lost.kill();
    balancer.redirect(survivor.management_address());
    wait_until("it lists again", || server.get("/api/overview").status == 200);
    let depths = || server.post("/api/depths", json!({ "queues": ["work.dead"] }));
    wait_until("it is connected again", || depths().status == 200);
    wait_until("the classic queue is down", || server.status_of("local")["down"] == true);
    server.post("/api/queues/local/peek", json!({})).fails(503, "queue_unavailable");
    server.delete("/api/queues/local").fails(503, "queue_unavailable");

    wait_until("the letters have a leader", || server.depth("work.dead") == 10);
    let connection = Connection::open(&survivor.url())?;
    let probe = || connection.channel()?.publish(Message::new("probe").to("work"))?.wait();
    wait_until("their queue has a leader too", || probe().is_ok());
    let channel = connection.channel()?;
    channel.purge_queue("work")?;
    assert_eq!(server.post("/api/queues/work.dead/dead/replay", json!({ "keys": keys })).is(200)["removed"], 10);
    server.post("/api/publish", json!({ "address": { "topic": "work" }, "body": "10" })).is(200);

    for number in 0..=10 {
        let message = channel.get("work")?.unwrap();
        assert_eq!(message.body(), number.to_string().as_bytes());
        message.ack()?;
    }
    assert!(channel.get("work")?.is_none() && channel.get("work.dead")?.is_none());
    Ok(())
}
