//! `consume --until-empty` and `--offset`.

use std::collections::HashSet;

use harebell::{Queue, Result, Subscription};
use harebell_suite::{Direction, Subject, on_every_broker};

use crate::rig::{Scene, in_memory, numbered, run, wait_until};

on_every_broker!(
    a_queue_is_read_to_its_end,
    a_stream_is_read_from_an_offset_to_its_end,
    a_cut_link_is_not_taken_for_the_end,
    messages_that_another_consumer_has_first_call_on_are_waited_for,
);

fn scene_with(subject: &Subject, queue: impl Fn(String) -> Queue, lines: &str) -> Result<Scene> {
    let scene = Scene::without_queue(subject)?;
    scene.channel.declare_queue(queue(scene.queue.clone()))?;
    scene.fill(lines)?;
    Ok(scene)
}

fn a_queue_is_read_to_its_end(subject: &Subject) -> Result<()> {
    for queue in [Queue::classic, Queue::quorum] {
        let scene = scene_with(subject, queue, "")?;
        for (count, options) in [(0, ""), (1, ""), (3000, ""), (40, "--prefetch 1"), (150, "--count 200")] {
            scene.fill(&numbered(count))?;
            assert!(scene.run(&format!("consume --until-empty {options}"), "").quietly() == numbered(count));
            assert_eq!(scene.ready(), 0);
        }
        scene.run("consume --offset first", "").failed(&["only a stream"]);
    }
    let missing = Scene::without_queue(subject)?;
    missing.run("consume --offset first", "").failed(&["can't consume from the queue", "404"]);
    Ok(())
}

fn a_stream_is_read_from_an_offset_to_its_end(subject: &Subject) -> Result<()> {
    let all = numbered(3000);
    let scene = scene_with(subject, Queue::stream, &all)?;
    let from = |offset: &str| scene.run(&format!("consume --until-empty --offset {offset}"), "").quietly();
    for offset in
        ["first", "0", "1h", "1960-01-01", "2001-01-01T02:00+02:00", "FIRST --prefetch 7", "first --count 3001"]
    {
        assert!(from(offset) == all, "{offset}");
    }
    assert_eq!(from("2998"), "2999\n3000\n");
    let last_chunk = from("last");
    assert!(!last_chunk.is_empty() && all.ends_with(&last_chunk));
    assert_eq!(from("next"), "");
    assert_eq!(scene.run("consume --offset 5 --count 2", "").quietly(), "6\n7\n");
    scene.run("consume --until-empty", "").failed(&["is a stream", "--offset first"]);
    Ok(())
}

fn a_cut_link_is_not_taken_for_the_end(subject: &Subject) -> Result<()> {
    let all = numbered(2000);
    let scenes = [(Queue::quorum as fn(String) -> Queue, ""), (Queue::stream, "--offset first")];
    for (queue, options) in scenes {
        let (scene, (proxy, _)) = (scene_with(subject, queue, &all)?, subject.behind_proxy());
        proxy.cut_after(Direction::ToClient, 30_000);
        let ended = run(&proxy.url(), &format!("consume --until-empty --queue {} {options}", scene.queue), "");
        ended.succeeded();
        let printed = String::from_utf8(ended.stdout).unwrap();
        assert!(printed.lines().collect::<HashSet<_>>() == all.lines().collect());
        assert!(ended.stderr.iter().any(|line| line.contains("Reconnecting")));
    }
    Ok(())
}

fn messages_that_another_consumer_has_first_call_on_are_waited_for(subject: &Subject) -> Result<()> {
    let scene = scene_with(subject, |name| Queue::classic(name).single_active_consumer(), &numbered(3))?;
    let active = scene.channel.consume(Subscription::new(&scene.queue).prefetch(1))?;
    let first = active.recv()?;
    let consume = scene.start("consume --until-empty");
    let consumers = || scene.channel.inspect_queue(&scene.queue).unwrap().consumer_count();
    wait_until("it stands by", || consumers() == 2);
    active.cancel()?;
    // RabbitMQ 3.10 serves the next consumer only once a message comes back. A publish would crash the queue.
    first.nack()?;
    assert_eq!(consume.end().quietly().replace("1\n", ""), "2\n3\n");
    Ok(())
}

#[test]
fn a_queue_that_delivers_nothing_is_given_up_on() -> Result<()> {
    let subject = Subject::InMemory(harebell_testkit::Broker::new());
    let scene = scene_with(&subject, |name| Queue::classic(name).single_active_consumer(), &numbered(3))?;
    let _active = scene.channel.consume(Subscription::new(&scene.queue).prefetch(1))?;
    scene.run("consume --until-empty --timeout 2", "").failed(&["--timeout", "single active consumer"]);
    Ok(())
}

#[test]
fn a_wrong_offset_is_a_wrong_command_line() {
    let (_broker, scene) = in_memory();
    for options in
        ["--queue q --offset=-1", "--queue q --offset 1,000", "--exchange e --offset 1", "--exchange e --until-empty"]
    {
        assert_eq!(run(&scene.url, &format!("consume {options}"), "").code, Some(2), "{options}");
    }
}
