use std::collections::HashSet;

use harebell::{Binding, Overflow, Queue, Result, table};
use harebell_suite::{Subject, on_every_broker};
use serde_json::{Value as Json, json};

use crate::rig::{Scene, in_memory, numbered, run};

on_every_broker!(
    a_hundred_thousand_lines_come_out_whole_and_in_order,
    messages_are_persistent_and_carry_their_key_and_headers,
    a_slow_stdin_is_published_as_it_comes,
    a_nack_names_its_line_while_stdin_is_idle,
    a_message_with_nowhere_to_go_is_one_failure,
    declare_creates_a_durable_queue,
    declare_accepts_a_queue_of_any_kind,
    every_property_can_be_set,
);

fn a_hundred_thousand_lines_come_out_whole_and_in_order(subject: &Subject) -> Result<()> {
    let (scene, lines) = (Scene::without_queue(subject)?, numbered(100_000));
    assert_eq!(scene.run("publish --declare", lines.as_str()).quietly(), "");
    assert!(scene.run("consume --count 100000", "").quietly() == lines);
    assert_eq!(scene.ready(), 0);
    Ok(())
}

fn messages_are_persistent_and_carry_their_key_and_headers(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject)?;
    let key = scene.queue.as_str();
    scene.channel.bind(Binding::queue(key, "amq.direct").key(key))?;

    let line = format!("publish --exchange amq.direct --key {key} --header a=1=2 --header b=");
    run(&scene.url, &line, "hi").quietly();

    let delivery = scene.channel.get(key)?.unwrap();
    assert_eq!(delivery.routing_key(), key);
    assert_eq!(delivery.properties()?.delivery_mode(), Some(2));
    assert_eq!(delivery.headers()?, &table! { "a" => "1=2", "b" => "" });
    delivery.ack().map(drop)
}

fn a_slow_stdin_is_published_as_it_comes(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject)?;
    let mut publish = scene.start("publish");
    for count in 1..=3 {
        publish.type_in("a\n");
        scene.wait_for_ready(count);
    }
    publish.feed("");
    publish.end().quietly();
    Ok(())
}

fn a_nack_names_its_line_while_stdin_is_idle(subject: &Subject) -> Result<()> {
    let scene = Scene::without_queue(subject)?;
    scene.channel.declare_queue(Queue::durable(&scene.queue).max_length(2).overflow(Overflow::RejectPublish))?;
    let mut publish = scene.start("publish");
    publish.type_in(&numbered(5));
    publish.end().failed(&["line 3: ", "nacked"]);
    assert_eq!(scene.drain()?, [b"1", b"2"]);
    Ok(())
}

fn a_message_with_nowhere_to_go_is_one_failure(subject: &Subject) -> Result<()> {
    let (scene, lines) = (Scene::without_queue(subject)?, numbered(1000));
    let publish = |line: String| run(&scene.url, &line, lines.as_str());
    publish(format!("publish --queue {}", scene.queue)).failed(&["line 1: ", &scene.queue]);
    publish(format!("publish --exchange amq.direct --key {}", scene.queue)).failed(&["line 1: ", "amq.direct"]);
    publish(format!("publish --exchange {}", scene.queue)).failed(&["line 1: ", "404", "no exchange"]);
    Ok(())
}

fn declare_creates_a_durable_queue(subject: &Subject) -> Result<()> {
    let scene = Scene::without_queue(subject)?;
    scene.run("publish --declare", "a").quietly();
    assert_eq!(scene.channel.declare_queue(Queue::durable(&scene.queue))?.message_count(), 1);
    run(&scene.url, "publish --declare --queue amq.reserved", "a").failed(&["can't declare", "403"]);
    Ok(())
}

fn declare_accepts_a_queue_of_any_kind(subject: &Subject) -> Result<()> {
    let scene = Scene::without_queue(subject)?;
    scene.channel.declare_queue(Queue::quorum(&scene.queue).max_length(10))?;
    scene.run("publish --declare", "a").quietly();
    assert_eq!(scene.run("consume --declare --count 1", "").quietly(), "a\n");

    let exclusive = scene.channel.declare_queue(Queue::server_named())?;
    run(&scene.url, &format!("publish --declare --queue {}", exclusive.name()), "a").quietly();
    assert_eq!(scene.channel.inspect_queue(&exclusive)?.message_count(), 1);
    Ok(())
}

fn every_property_can_be_set(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject)?;
    let expected = json!({
        "app_id": "shop", "cluster_id": "c", "content_encoding": "identity", "content_type": "text/plain;a=b",
        "correlation_id": "é", "delivery_mode": 1, "expiration": "3600000", "message_id": "7", "priority": 255,
        "reply_to": "", "timestamp": 1_000_000_000, "type": "t", "user_id": "guest",
    });
    let properties_after = |options: &str| {
        scene.run(&format!("publish {options}"), "hi").quietly();
        serde_json::from_str::<Json>(&scene.run("consume --json --count 1", "").quietly()).unwrap()["properties"].take()
    };
    let option =
        |(name, value): (&String, &Json)| format!("--property {name}={} ", value.to_string().trim_matches('"'));
    assert_eq!(properties_after(&expected.as_object().unwrap().iter().map(option).collect::<String>()), expected);

    let in_words =
        "--property Delivery-Mode=transient --property expiration=1h --property timestamp=2001-09-09T03:46:40+02:00";
    let expected = json!({ "delivery_mode": 1, "expiration": "3600000", "timestamp": 1_000_000_000 });
    assert_eq!(properties_after(in_words), expected);
    assert!(properties_after("--property timestamp=now")["timestamp"].as_u64() > Some(1_000_000_000));
    assert_eq!(properties_after(""), json!({ "delivery_mode": 2 }));
    Ok(())
}

#[test]
fn each_message_gets_an_id_of_its_own_on_request_and_route_takes_properties() -> Result<()> {
    let (_broker, scene) = in_memory();
    scene.run("publish --ids --property type=t", "a\na").quietly();
    run(&scene.url, &format!("route --direct {} --property type=t", scene.queue), "a").quietly();
    let mut ids = HashSet::new();
    while let Some(delivery) = scene.channel.get(scene.queue.as_str())? {
        assert_eq!(delivery.properties()?.message_type().unwrap(), "t");
        ids.insert(delivery.properties()?.message_id().unwrap().to_string());
        delivery.ack()?;
    }
    assert_eq!(ids.len(), 3);
    Ok(())
}

#[test]
fn a_wrong_property_is_named_and_nothing_is_published() {
    let (_broker, scene) = in_memory();
    for (line, complaint) in [
        ("publish --queue Q --property colour=red", "use --header"),
        ("publish --queue Q --property priority", "NAME=VALUE"),
        ("publish --queue Q --property priority=256", "0 to 255"),
        ("publish --queue Q --property expiration=1,000", "milliseconds"),
        ("publish --queue Q --property delivery_mode=3", "persistent"),
        (&format!("publish --queue Q --property type={}", "é".repeat(128)), "256 bytes"),
        ("publish --queue Q --property app_id=a --property app-id=b", "twice"),
        ("publish --queue Q --property message_id=1 --ids", "--ids"),
        ("route --direct Q --property message_id=1", "each copy"),
    ] {
        let ended = run(&scene.url, &line.replace('Q', &scene.queue), "a");
        assert!(ended.code == Some(2) && ended.stderr[0].contains(complaint), "{line}: {:?}", ended.stderr);
    }
    assert_eq!(scene.ready(), 0);
}
