//! A work queue with its dead-letter queue, and the warnings that were logged about them.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use harebell::pubsub::DeadLetters;
use harebell::routing::Management;
use harebell::{Channel, Config, Connection, Message, Queue, Result, Table};
use harebell_suite::Subject;

const PATIENCE: Duration = Duration::from_secs(60);

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder;

impl log::Log for Recorder {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target() == "harebell::pubsub"
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            WARNINGS.lock().unwrap().push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

pub(crate) fn as_a_preset_declares(name: String) -> Queue {
    Queue::quorum(name).delivery_limit(i32::MAX as u32)
}

pub(crate) struct Scene<'a> {
    pub(crate) subject: &'a Subject,
    pub(crate) channel: Channel,
    pub(crate) work: String,
    pub(crate) dead: String,
}

impl<'a> Scene<'a> {
    pub(crate) fn new(subject: &'a Subject, dead: impl Fn(String) -> Queue) -> Result<Scene<'a>> {
        Scene::with_policy(subject, dead, Table::new())
    }

    pub(crate) fn with_policy(
        subject: &'a Subject,
        dead: impl Fn(String) -> Queue,
        policy: Table,
    ) -> Result<Scene<'a>> {
        if log::set_logger(&Recorder).is_ok() {
            log::set_max_level(log::LevelFilter::Warn);
        }
        let work = subject.name("letters");
        let scene = Scene { subject, channel: subject.connect().channel()?, dead: format!("{work}.dead"), work };
        if !policy.is_empty() {
            subject.set_policy(&scene.dead, policy);
        }
        scene.channel.declare_queue(Queue::quorum(&scene.work).delivery_limit(2).dead_letter_queue(&scene.dead))?;
        scene.channel.declare_queue(dead(scene.dead.clone()))?;
        Ok(scene)
    }

    pub(crate) fn put(&self, letter: Message<'_>) -> Result<()> {
        self.channel.publish(letter.to(self.dead.as_str()))?.wait()
    }

    /// Publishes letters straight to the dead-letter queue, and gives their bodies.
    pub(crate) fn fill(&self, count: usize) -> Result<Vec<String>> {
        let bodies: Vec<_> = (1..=count).map(|number| number.to_string()).collect();
        for body in &bodies {
            self.channel.publish(Message::new(body).to(self.dead.as_str()))?;
        }
        self.channel.wait_for_confirms().map(|()| bodies)
    }

    /// Lets a message reach the work queue's delivery limit. From RabbitMQ 4.3 its letter has a count of 3.
    pub(crate) fn let_die(&self, body: &str) -> Result<()> {
        let before = self.ready(&self.dead);
        self.channel.publish(Message::new(body).to(self.work.as_str()))?.wait()?;
        let consumer = self.channel.consume(self.work.as_str())?;
        for _ in 0..3 {
            consumer.recv()?.reject()?;
        }
        wait_until(|| self.ready(&self.dead) == before + 1);
        consumer.cancel()
    }

    pub(crate) fn letters(&self, user: &Config) -> Result<DeadLetters> {
        DeadLetters::new(&Connection::open_with(user.clone())?, &self.work)
    }

    /// With a directory that this user asks.
    pub(crate) fn informed_letters(&self, user: &Config) -> Result<DeadLetters> {
        // RabbitMQ 3 takes a few seconds to report a new queue's policies.
        let directory = self.subject.directory();
        for queue in [&self.dead, &self.work] {
            wait_until(|| directory.queue(queue, PATIENCE).unwrap().is_some());
        }
        Ok(match self.subject {
            Subject::InMemory(_) => self.letters(user)?.directory(directory),
            Subject::RabbitMq(node) => {
                self.letters(user)?.directory(Management::with_url(user, &node.management_url())?)
            }
        })
    }

    pub(crate) fn ready(&self, queue: &str) -> usize {
        self.channel.inspect_busy_queue(queue).unwrap().message_count() as usize
    }

    /// Empties a queue, and gives each body and whether it had been delivered before.
    pub(crate) fn drain(&self, queue: &str) -> Result<Vec<(String, bool)>> {
        let mut found = Vec::new();
        while let Some(delivery) = self.channel.get(queue)? {
            found.push((delivery.text()?.to_owned(), delivery.redelivered()));
            delivery.ack()?;
        }
        Ok(found)
    }

    pub(crate) fn drain_bodies(&self, queue: &str) -> Result<Vec<String>> {
        Ok(self.drain(queue)?.into_iter().map(|(body, _)| body).collect())
    }

    /// Those since the last call.
    pub(crate) fn warnings(&self) -> Vec<String> {
        WARNINGS.lock().unwrap().extract_if(.., |warning| warning.contains(&self.work)).collect()
    }
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        let _ = self.channel.delete_queue(self.work.as_str());
        let _ = self.channel.delete_queue(self.dead.as_str());
    }
}

pub(crate) fn list(letters: &DeadLetters) -> Result<Vec<String>> {
    let mut bodies = Vec::new();
    letters.list(|letter| {
        bodies.push(letter.text().unwrap().to_owned());
        ControlFlow::Continue(())
    })?;
    Ok(bodies)
}

#[track_caller]
pub(crate) fn says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[track_caller]
pub(crate) fn fails<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    says(&format!("{:#}", result.unwrap_err()), parts);
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out");
        thread::sleep(Duration::from_millis(20));
    }
}
