//! A topic of its own for each test, and a handler that the test holds up.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use harebell::pubsub::rpc::{CallError, Client, Server};
use harebell::pubsub::{Envelope, HandlerError, Preset, Received};
use harebell::{Channel, Queue, Result};
use harebell_suite::Subject;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// A call with this timeout can only end in time for another reason.
pub(crate) const FOR_EVER: Duration = Duration::MAX;

pub(crate) struct Scene {
    pub(crate) topic: String,
    pub(crate) client: Client,
    pub(crate) server: Server,
    pub(crate) channel: Channel,
}

impl Scene {
    pub(crate) fn new(subject: &Subject) -> Result<Scene> {
        Scene::with(subject, Preset::rpc())
    }

    pub(crate) fn with(subject: &Subject, preset: Preset) -> Result<Scene> {
        Ok(Scene {
            topic: subject.name("rpc"),
            client: Client::open_with(subject.config(), preset.clone())?,
            server: Server::open_with(subject.config(), preset)?,
            channel: subject.connect().channel()?,
        })
    }

    pub(crate) fn declare(&self) -> Result<()> {
        self.channel.declare_queue(Queue::durable(&self.topic)).map(drop)
    }

    pub(crate) fn call(&self, text: &str) -> Result<String, CallError> {
        ask(&self.client, &self.topic, text, PATIENCE)
    }

    /// Serves with [`shout`], but each request waits for the test's word.
    pub(crate) fn serve_by_hand(&self, workers: usize) -> Result<Gate> {
        let ((arrive, arrived), (open, opened)) = (unbounded(), unbounded());
        let _workers = self.server.handle(&self.topic, workers, move |request| {
            let _ = arrive.send(request.text()?.to_owned());
            let _ = opened.recv();
            shout(request)
        })?;
        Ok(Gate { arrived, open })
    }

    pub(crate) fn ready(&self) -> u32 {
        self.channel.inspect_busy_queue(self.topic.as_str()).unwrap().message_count()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let _ = self.server.close();
        let _ = self.channel.delete_queue(self.topic.as_str());
        let _ = self.channel.delete_queue(format!("{}.dead", self.topic).as_str());
    }
}

/// Once it is dropped, every request passes.
pub(crate) struct Gate {
    arrived: Receiver<String>,
    open: Sender<()>,
}

impl Gate {
    pub(crate) fn next(&self) -> String {
        self.arrived.recv_timeout(PATIENCE).expect("a request comes")
    }

    pub(crate) fn let_one_pass(&self) {
        self.open.send(()).unwrap();
    }
}

pub(crate) fn shout(request: &Received) -> Result<Envelope, HandlerError> {
    match request.text()? {
        "fail" => Err("out of\ntea".into()),
        "refuse" => Err(HandlerError::permanent("no such tea")),
        "ramble" => Err("é".repeat(200_000).into()),
        "panic" => panic!("the pot broke"),
        text => Ok(Envelope::new(text.to_uppercase())),
    }
}

pub(crate) fn ask(client: &Client, topic: &str, text: &str, timeout: Duration) -> Result<String, CallError> {
    client.call(topic, Envelope::new(text), timeout).map(|reply| reply.text().unwrap().to_owned())
}

/// A call on another thread, which never times out.
pub(crate) struct Call(JoinHandle<Result<String, CallError>>);

impl Call {
    pub(crate) fn start(client: &Client, topic: &str, text: &'static str) -> Call {
        let (client, topic) = (client.clone(), topic.to_owned());
        Call(thread::spawn(move || ask(&client, &topic, text, FOR_EVER)))
    }

    pub(crate) fn end(self) -> Result<String, CallError> {
        wait_until("the call ends", || self.0.is_finished());
        self.0.join().unwrap()
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
