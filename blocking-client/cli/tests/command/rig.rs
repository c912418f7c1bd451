//! Runs the binary. Every wait has a limit, and no process outlives its test.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, unbounded};
use harebell::{Channel, Message, Queue, Result};
use harebell_suite::Subject;
use rustix::process::{Pid, Signal, kill_process};

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn url(subject: &Subject) -> String {
    format!("amqp://{}", subject.address())
}

/// `line` is the arguments, with spaces between them.
pub(crate) fn command(url: &str, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_harebell"));
    command.args(line.split_whitespace()).env("AMQP_URL", url);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn start(url: &str, line: &str) -> Running {
    Running::new(&mut command(url, line))
}

pub(crate) fn run(url: &str, line: &str, input: impl Into<Vec<u8>>) -> Ended {
    let mut running = start(url, line);
    running.feed(input);
    running.end()
}

pub(crate) struct Running {
    pub(crate) child: Child,
    stderr: Receiver<String>,
}

impl Running {
    pub(crate) fn new(command: &mut Command) -> Running {
        let mut child = command.spawn().unwrap();
        Running { stderr: lines_of(child.stderr.take().unwrap()), child }
    }

    pub(crate) fn without_pipes(child: Child) -> Running {
        Running { child, stderr: unbounded().1 }
    }

    /// Gives it all its input, as fast as it reads. It may stop reading early.
    pub(crate) fn feed(&mut self, input: impl Into<Vec<u8>>) {
        let (mut stdin, input) = (self.child.stdin.take().unwrap(), input.into());
        thread::spawn(move || stdin.write_all(&input));
    }

    /// Leaves stdin open.
    pub(crate) fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Reads stdout from now on, and gives a function that waits for the next line.
    pub(crate) fn read_lines(&mut self) -> impl Fn() -> String + use<> {
        let lines = lines_of(self.child.stdout.take().unwrap());
        move || lines.recv_timeout(PATIENCE).expect("another line comes")
    }

    pub(crate) fn wait_for_warning(&self, part: &str) {
        while !self.stderr.recv_timeout(PATIENCE).expect("the warning comes").contains(part) {}
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for it to end by itself, without closing its stdin.
    pub(crate) fn end(mut self) -> Ended {
        let stdout = self.child.stdout.take().map(|stdout| thread::spawn(|| read_all(stdout)));
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        Ended {
            code: self.child.wait().unwrap().code(),
            stdout: stdout.map(|reader| reader.join().unwrap()).unwrap_or_default(),
            stderr: self.stderr.iter().collect(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<String>,
}

impl Ended {
    /// Asserts success with nothing on stderr, and gives stdout.
    #[track_caller]
    pub(crate) fn quietly(self) -> String {
        assert_eq!((self.code, self.stderr), (Some(0), vec![]));
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn succeeded(&self) {
        assert_eq!(self.code, Some(0), "{:?}", self.stderr);
    }

    /// Asserts a failure whose last words hold these parts.
    #[track_caller]
    pub(crate) fn gave_up(&self, parts: &[&str]) {
        assert_eq!(self.code, Some(1), "{:?}", self.stderr);
        let last = self.stderr.last().unwrap();
        assert!(last.starts_with("error: ") && parts.iter().all(|part| last.contains(part)), "{:?}", self.stderr);
    }

    /// As `gave_up`, and it said nothing else.
    #[track_caller]
    pub(crate) fn failed(&self, parts: &[&str]) {
        self.gave_up(parts);
        assert_eq!(self.stderr.len(), 1, "{:?}", self.stderr);
    }
}

fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = unbounded();
    thread::spawn(move || BufReader::new(pipe).lines().try_for_each(|line| sender.send(line.unwrap())));
    lines
}

pub(crate) fn read_all(mut pipe: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes).unwrap();
    bytes
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The numbers from 1, a line each.
pub(crate) fn numbered(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

/// A name for a queue, and a view of that queue from outside the command. The queue is deleted at the end.
pub(crate) struct Scene {
    pub(crate) url: String,
    pub(crate) queue: String,
    pub(crate) channel: Channel,
}

impl Scene {
    pub(crate) fn without_queue(subject: &Subject) -> Result<Scene> {
        Ok(Scene { url: url(subject), queue: subject.name("command"), channel: subject.connect().channel()? })
    }

    pub(crate) fn new(subject: &Subject) -> Result<Scene> {
        let scene = Scene::without_queue(subject)?;
        scene.channel.declare_queue(Queue::durable(&scene.queue))?;
        Ok(scene)
    }

    pub(crate) fn start(&self, line: &str) -> Running {
        start(&self.url, &format!("{line} --queue {}", self.queue))
    }

    pub(crate) fn run(&self, line: &str, input: impl Into<Vec<u8>>) -> Ended {
        run(&self.url, &format!("{line} --queue {}", self.queue), input)
    }

    pub(crate) fn fill(&self, lines: &str) -> Result<()> {
        for line in lines.lines() {
            self.channel.publish(Message::new(line).to(self.queue.as_str()))?;
        }
        self.channel.wait_for_confirms()
    }

    pub(crate) fn ready(&self) -> usize {
        self.channel.inspect_busy_queue(self.queue.as_str()).unwrap().message_count() as usize
    }

    pub(crate) fn wait_for_ready(&self, count: usize) {
        wait_until(&format!("{count} messages are ready"), || self.ready() == count);
    }

    pub(crate) fn wait_for_consumer(&self) {
        wait_until("it consumes", || self.channel.inspect_queue(self.queue.as_str()).unwrap().consumer_count() == 1);
    }

    pub(crate) fn drain(&self) -> Result<Vec<Vec<u8>>> {
        Ok(self.take(self.ready())?.iter().map(|delivery| delivery.body().to_vec()).collect())
    }

    pub(crate) fn take(&self, count: usize) -> Result<Vec<harebell::Delivery>> {
        let consumer = self.channel.consume(harebell::Subscription::new(self.queue.as_str()).auto_ack())?;
        let taken = consumer.iter().take(count).collect();
        // A drop would not wait, and the consumer could still get what the test sends next.
        consumer.cancel().and(taken)
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let _ = self.channel.delete_queue(self.queue.as_str());
    }
}

pub(crate) fn in_memory() -> (harebell_testkit::Broker, Scene) {
    let broker = harebell_testkit::Broker::new();
    let scene = Scene::new(&Subject::InMemory(broker.clone())).unwrap();
    (broker, scene)
}
