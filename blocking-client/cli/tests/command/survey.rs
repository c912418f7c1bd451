//! `queue list --long`, `queue purge` and `check`.

use harebell::{Connection, Message, Queue, Result};
use harebell_suite::{RabbitMq, Subject, on_every_broker};
use serde_json::{Value as Json, json};

use crate::rig::{Running, Scene, command, in_memory, numbered, run, url, wait_until};
use crate::terminal::Terminal;

on_every_broker!(purge_deletes_what_is_ready_and_only_when_told_to, purge_names_what_it_cannot_do);

fn purge_deletes_what_is_ready_and_only_when_told_to(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject)?;
    let line = format!("queue purge {}", scene.queue);
    scene.fill(&numbered(4))?;
    let held = scene.channel.get(scene.queue.as_str())?.unwrap();

    run(&scene.url, &line, "y\n").failed(&["no terminal", "--yes"]);
    for answer in ["\n", "no\n", "\u{4}"] {
        let (code, shown) = Terminal::open().run(command(&scene.url, &line), answer);
        assert!(code == Some(1) && shown.contains("has 3 messages ready") && shown.contains("nothing was deleted"));
    }
    assert_eq!(scene.ready(), 3);

    let (code, shown) = Terminal::open().run(command(&scene.url, &line), "Y\n");
    assert!(code == Some(0) && shown.contains("deleted 3 messages"), "{shown}");
    held.nack()?;
    scene.wait_for_ready(1);
    let said = run(&scene.url, &format!("{line} --yes"), "").quietly();
    assert_eq!((said, scene.ready()), (format!("deleted 1 message from {:?}\n", scene.queue), 0));
    Ok(())
}

fn purge_names_what_it_cannot_do(subject: &Subject) -> Result<()> {
    let scene = Scene::without_queue(subject)?;
    let purge = || run(&scene.url, &format!("queue purge {} --yes", scene.queue), "");
    purge().failed(&["404", &scene.queue]);
    scene.channel.declare_queue(Queue::stream(&scene.queue))?;
    purge().gave_up(&["it is a stream"]);
    Ok(())
}

#[test]
fn purge_takes_any_name_and_the_namespace() -> Result<()> {
    let (broker, scene) = in_memory();
    for (on_broker, typed) in [("a/b#é", "a/b#é"), ("eu:jobs", "jobs --namespace eu"), ("jobs", "default:jobs")] {
        let queue = scene.channel.declare_queue(Queue::durable(on_broker))?;
        scene.channel.publish(Message::new("").to(&queue))?.wait()?;
        run(&scene.url, &format!("queue purge -y {typed}"), "").quietly();
        assert!(broker.texts(on_broker).is_empty());
    }
    Ok(())
}

#[test]
fn a_management_api_that_may_be_another_brokers_is_not_asked() {
    let (_broker, scene) = in_memory();
    for line in ["check", "queue list --long", "queue list --json"] {
        let mut command = command(&scene.url, line);
        Running::new(command.env_remove("HAREBELL_MANAGEMENT_URL")).end().failed(&["--management-url"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn a_virtual_host_is_listed_and_checked() -> Result<()> {
    let node = RabbitMq::shared();
    let subject = Subject::RabbitMq(node.clone());
    let host = subject.name("survey");
    node.put_virtual_host(&host, "classic");
    let channel = Connection::open_with(subject.config().virtual_host(&host))?.channel()?;
    let harebell = |line: &str| {
        run(&format!("{}/{host}", url(&subject)), &format!("{line} --management-url {}", node.management_url()), "")
    };
    channel.declare_queue(Queue::durable("jobs.dead"))?;
    channel.declare_queue(Queue::durable("jobs").dead_letter_queue("jobs.dead"))?;
    channel.declare_queue(Queue::durable("eu:\u{1b}[2J"))?;
    for queue in ["jobs"; 12].into_iter().chain(["jobs.dead"]) {
        channel.publish(Message::new("").to(queue))?.wait()?;
    }

    let table = "TYPE     READY  UNACKED  CONSUMERS  DEAD  QUEUE\n\
                 classic     12        0          0     1  jobs\n\
                 classic      1        0          0     -  jobs.dead\n";
    let with_all = format!("{table}classic      0        0          0     -  eu:\\u{{1b}}[2J\n");
    wait_until("the counts are reported", || harebell("queue list --long --all").quietly() == with_all);
    let listed = harebell("queue list --long");
    assert!(listed.stdout == table.as_bytes() && listed.stderr[0].contains("--all shows 1 more"));
    let first: Json = serde_json::from_str(harebell("queue list --json").quietly().lines().next().unwrap()).unwrap();
    let expected = json!({
        "name": "jobs", "type": "classic", "ready": 12, "unacked": 0, "consumers": 0, "dead_letters": 1,
        "dead_letter_queue": "jobs.dead", "is_dead_letter_queue": false, "dead_letter_queue_of": [],
        "expires": false, "exclusive": false, "down": false,
    });
    assert_eq!(first, expected);

    assert_eq!(harebell("check").quietly(), "Found no setting that would lose messages.\n");
    assert_eq!(harebell("check --json").quietly(), "");
    channel.declare_queue(Queue::durable("mail\u{9b}").dead_letter_exchange("typo\u{1b}"))?;
    let checked = harebell("check");
    checked.failed(&["found 1 problem"]);
    let text = String::from_utf8(checked.stdout).unwrap();
    assert!(text.starts_with("mail\\u{9b}\n  Problem: ") && text.contains("Fix: Declare the exchange \"typo\\u{1b}\""));
    let finding: Json = serde_json::from_slice(&harebell("check --json").stdout).unwrap();
    assert_eq!([&finding["kind"], &finding["queue"]], ["unroutable_dead_letters", "mail\u{9b}"]);
    node.delete(&["vhosts", &host]);
    Ok(())
}
