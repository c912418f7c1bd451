//! What the tests of dead letters and of the jobs on a queue share.

use std::time::Duration;

use harebell::{Queue, Result};
use harebell_suite::{Proxy, Subject};
use serde_json::Value as Json;

use crate::rig::{Ended, Running, Scene, run, start, wait_until};

/// A work queue and its dead-letter queue.
pub(crate) struct Graveyard {
    pub(crate) work: Scene,
    pub(crate) dead: Scene,
}

impl Graveyard {
    pub(crate) fn unmade(subject: &Subject) -> Result<Graveyard> {
        let (work, mut dead) = (Scene::without_queue(subject)?, Scene::without_queue(subject)?);
        dead.queue = format!("{}.dead", work.queue);
        Ok(Graveyard { work, dead })
    }

    pub(crate) fn new(
        subject: &Subject,
        work: impl Fn(String) -> Queue,
        dead: impl Fn(String) -> Queue,
    ) -> Result<Graveyard> {
        let yard = Graveyard::unmade(subject)?;
        yard.work.channel.declare_queue(work(yard.work.queue.clone()))?;
        yard.dead.channel.declare_queue(dead(yard.dead.queue.clone()))?;
        Ok(yard)
    }

    pub(crate) fn run(&self, action: &str) -> Ended {
        run(&self.work.url, &format!("dead {action} {}", self.work.queue), "")
    }

    pub(crate) fn start_behind(&self, proxy: &Proxy, action: &str) -> Running {
        start(&proxy.url(), &format!("dead {action} {}", self.work.queue))
    }

    pub(crate) fn list(&self) -> Vec<Json> {
        self.run("list --json").quietly().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn listed_bodies(&self) -> String {
        bodies_in(&self.run("list --json").quietly())
    }
}

pub(crate) fn as_a_preset_declares(name: String) -> Queue {
    Queue::quorum(name).delivery_limit(i32::MAX as u32)
}

pub(crate) fn lines(bodies: Vec<Vec<u8>>) -> String {
    bodies.into_iter().map(|body| String::from_utf8(body).unwrap() + "\n").collect()
}

pub(crate) fn declared(subject: &Subject, declare: impl Fn(String) -> Queue) -> Result<Scene> {
    let scene = Scene::without_queue(subject)?;
    scene.channel.declare_queue(declare(scene.queue.clone()))?;
    Ok(scene)
}

/// The option that names the management API, once that shows the queue. The in-memory broker has none.
pub(crate) fn management_option(subject: &Subject, queue: &str) -> String {
    let Subject::RabbitMq(node) = subject else { return String::new() };
    let directory = subject.directory();
    wait_until("the API shows the queue", || directory.queue(queue, Duration::from_secs(60)).unwrap().is_some());
    format!("--management-url {}", node.management_url())
}

/// The bodies in lines of JSON, a line each.
pub(crate) fn bodies_in(json_lines: &str) -> String {
    let objects = json_lines.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    objects.filter_map(|object| Some(format!("{}\n", object.get("body")?.as_str()?))).collect()
}
