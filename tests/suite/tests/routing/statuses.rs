//! `admin::queue_statuses`.

use std::time::Duration;

use harebell::admin::{self, FindingKind, QueueStatus};
use harebell::pubsub::{Preset, Publisher};
use harebell::routing::{Definitions, Directory, Management, QueueReport};
use harebell::{Binding, Config, Exchange, Queue, Result, Subscription, Table, Topology, table};
use harebell_suite::{Subject, on_every_broker};

use crate::http::{Server, answer};
use crate::rig::{PATIENCE, Scene, wait_until};

on_every_broker!(queues_come_fullest_first_with_their_dead_letters, listing_does_not_keep_a_queue_alive);

fn statuses(scene: &Scene) -> Vec<QueueStatus> {
    let mut statuses = admin::queue_statuses(&scene.directory.inner, PATIENCE).unwrap();
    statuses.retain(|status| status.name().contains(&scene.unique));
    statuses
}

fn queues_come_fullest_first_with_their_dead_letters(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["failed", "bus", "bus_error"])?;
    let name = |name: &str| scene.on_broker(name);
    Publisher::new(&scene.connection, Preset::work_queue())?.declare(&name("own"))?;
    let retry = Queue::durable(name("own.retry.5ms")).message_ttl(Duration::from_millis(5));
    scene.other.declare_queue(retry.dead_letter_queue(&name("own")))?;
    scene.other.declare_exchange(Exchange::topic(name("dlx")))?;
    scene.other.bind(Binding::queue(name("failed"), name("dlx")).key("#"))?;
    for queue in ["a", "b"] {
        scene.other.declare_queue(Queue::durable(name(queue)).dead_letter_exchange(&name("dlx")))?;
    }
    subject.set_policy(&name("b"), table! { "expires" => 3_600_000 });
    for (queue, count) in [("a", 4), ("own.dead", 3), ("failed", 2), ("bus_error", 1)] {
        (0..count).try_for_each(|_| scene.send(&name(queue), ""))?;
    }
    let consumer = scene.other.consume(Subscription::new(name("a")).prefetch(1))?;
    let _held = consumer.recv()?;

    let row = |it: &QueueStatus| {
        let counts = [it.ready()?, it.unacked()?, it.consumers()?];
        let dead = it.dead_letter_queue().zip(it.dead_letters());
        let row = format!("{} {} {counts:?} {dead:?} {:?}", it.name(), it.queue_type()?, it.dead_letter_queue_of());
        Some(row.replace(&name(""), "").replace('"', "") + if it.expires() { " expires" } else { "" })
    };
    let expected = [
        "a classic [3, 1, 1] Some((failed, 2)) []",
        "own.dead quorum [3, 0, 0] None [own]",
        "failed classic [2, 0, 0] None [a, b]",
        "bus_error classic [1, 0, 0] None [bus]",
        "own quorum [0, 0, 0] Some((own.dead, 3)) []",
        "b classic [0, 0, 0] Some((failed, 2)) [] expires",
        "bus classic [0, 0, 0] Some((bus_error, 1)) []",
        "own.retry.5ms classic [0, 0, 0] None []",
    ];
    let mut rows = Vec::new();
    wait_until("the broker reports the counts", || {
        let latest: Vec<_> = statuses(&scene).iter().filter_map(row).collect();
        if latest != rows {
            println!("{latest:#?}");
            rows = latest;
        }
        rows == expected
    });
    subject.clear_policy(&name("b"));
    Ok(())
}

fn listing_does_not_keep_a_queue_alive(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &[])?;
    scene.other.declare_queue(Queue::durable(scene.on_broker("brief")).expires(Duration::from_secs(1)))?;
    wait_until("it has expired", || {
        let listed = statuses(&scene);
        assert!(listed.iter().all(QueueStatus::expires));
        listed.is_empty()
    });
    Ok(())
}

fn management(answers: &[&str]) -> (Server, Management) {
    let server = Server::start(answers.iter().map(|body| answer("200 OK", body)));
    let management = Management::with_url(&Config::new(), &server.url).unwrap();
    (server, management)
}

#[test]
fn counts_that_are_not_reported_are_unknown_and_come_last() -> Result<()> {
    let (server, management) = management(&[r#"[
        {"name":"new","type":"classic","exclusive":false,"arguments":{}},
        {"name":"down","state":"down","exclusive":"","policy":"","messages_ready":0,"messages_unacknowledged":0},
        {"name":"minority","type":"quorum","members":["a","b","c"],"online":["a"],"exclusive":null,"consumers":1},
        {"name":"running","messages_ready":0,"messages_unacknowledged":0,"consumers":0,"arguments":[]}
    ]"#]);
    let listed = admin::queue_statuses(&management, PATIENCE)?;
    let rows: Vec<_> = listed.iter().map(|it| (it.name(), it.ready(), it.consumers(), it.is_down())).collect();
    let unknown = |name, is_down| (name, None, None, is_down);
    let running = ("running", Some(0), Some(0), false);
    assert_eq!(rows, [running, unknown("down", true), unknown("minority", true), unknown("new", false)]);
    assert_eq!(server.requests.try_iter().count(), 1);
    Ok(())
}

#[test]
fn with_statistics_disabled_the_policies_are_looked_up_by_name() -> Result<()> {
    let (_server, management) = management(&[
        r#"[{"name":"q","type":"classic","policy":"p","messages_ready":7,"messages_unacknowledged":1}]"#,
        r#"[{"name":"q","type":"classic","policy":"p"}]"#,
        "[]",
        r#"[{"name":"p","definition":{"expires":5}}]"#,
    ]);
    let queue = admin::queue_statuses(&management, PATIENCE)?.remove(0);
    assert_eq!((queue.ready(), queue.unacked(), queue.consumers(), queue.expires()), (Some(7), Some(1), None, true));
    Ok(())
}

#[test]
fn check_says_when_an_operator_policy_may_be_hidden() -> Result<()> {
    let queues = r#"[{"name":"q.dead","type":"classic"},{"name":"plain","type":"classic"}]"#;
    let operator_policies = r#"[{"name":"cap","definition":{"max-length":5}}]"#;
    let (_server, management) =
        management(&[queues, operator_policies, queues, "[]", "[]", r#"{"rabbitmq_version":"3.10.8"}"#]);
    let findings = admin::check(&management, PATIENCE)?;
    let found: Vec<_> = findings.iter().map(|finding| (finding.queue(), finding.kind())).collect();
    assert_eq!(found, [("q.dead", FindingKind::PoliciesUnknown)]);
    Ok(())
}

#[test]
fn a_directory_from_before_there_were_reports_gives_the_names() -> Result<()> {
    let (_broker, scene) = Scene::in_memory(&["q", "q.dead"])?;
    let listed = admin::queue_statuses(&*scene.directory, PATIENCE)?;
    assert_eq!((listed[0].ready(), listed[0].dead_letter_queue()), (None, Some(listed[1].name())));
    Ok(())
}

/// 5,000 work queues with a dead-letter queue each, behind one exchange that can't be told their keys in advance.
struct Large(Definitions);

impl Directory for Large {
    fn queues(&self, _: Duration) -> Result<Vec<Queue>> {
        unreachable!("the reports have the names")
    }

    fn exchanges(&self, _: Duration) -> Result<Topology> {
        Ok(self.0.topology().clone())
    }

    fn queue_reports(&self, _: Duration) -> Result<Vec<QueueReport>> {
        Ok(self.0.queues().to_vec())
    }

    fn definitions(&self, _: Duration) -> Result<Definitions> {
        Ok(self.0.clone())
    }
}

#[test]
fn ten_thousand_queues_that_share_an_exchange_each_find_their_own_dead_letters() -> Result<()> {
    let mut topology = Topology::new().exchange(Exchange::fanout("in")).exchange(Exchange::topic("dlx"));
    let mut queues = Vec::new();
    for number in 0..5000 {
        let (work, failed) = (format!("q{number}"), format!("q{number}-failed"));
        topology = topology.binding(Binding::queue(&work, "in"));
        topology = topology.binding(Binding::queue(&failed, "dlx").key(format!("{work}.#")));
        queues.extend([Queue::durable(work).dead_letter_exchange("dlx"), Queue::durable(failed)]);
    }
    let reports = queues.into_iter().map(|queue| QueueReport::new(queue).with_policy(Table::new())).collect();
    let directory = Large(Definitions::new("4.2.5", reports, topology));

    let listed = admin::queue_statuses(&directory, PATIENCE)?;
    assert_eq!(listed.len(), 10_000);
    for queue in listed {
        match queue.name().strip_suffix("-failed") {
            Some(work) => assert_eq!(queue.dead_letter_queue_of(), [work]),
            None => assert_eq!(queue.dead_letter_queue(), Some(&*format!("{}-failed", queue.name()))),
        }
    }
    assert_eq!(admin::check(&directory, PATIENCE)?, []);
    Ok(())
}
