//! The example `service`: it starts before its broker, and lives through a restart and a rolling deploy.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, thread};

use harebell::pubsub::{Envelope, Preset, Publisher};
use harebell::{Config, Queue, Result};
use harebell_suite::{Admission, Node, Proxy, Subject, on_every_broker};
use harebell_testkit::Broker;
use socket2::{Domain, Socket, Type};

use crate::examples::{Running, example};
use crate::steps::{PATIENCE, eventually, run};

on_every_broker!(a_handler_that_outlasts_the_grace_period_loses_no_order);

const CUSTOMERS: u64 = 5;

struct Service {
    process: Running,
    /// It is bound and does not listen, which keeps the port for the service.
    port: Socket,
}

impl Service {
    fn start(program: &Command, broker: &str, orders: &Path) -> Service {
        let mut command = Command::new(program.get_program());
        command.env("RUST_LOG", "off");
        Service::spawn(command, broker, orders)
    }

    fn spawn(mut command: Command, broker: &str, orders: &Path) -> Service {
        let port = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        port.set_reuse_address(true).unwrap();
        port.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        command.env("AMQP_URL", broker).env("ORDERS_FILE", orders).env("HTTP_ADDRESS", address(&port));
        let service = Service { process: Running(command.spawn().unwrap()), port };
        service.await_status("/health", 200);
        service
    }

    fn get(&self, path: &str) -> Option<(u16, String)> {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let mut response = agent.get(format!("http://{}{path}", address(&self.port))).call().ok()?;
        Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
    }

    #[track_caller]
    fn await_status(&self, path: &str, status: u16) {
        eventually(&format!("{path} gives {status}"), || Ok(self.get(path).is_some_and(|got| got.0 == status)));
    }

    #[track_caller]
    fn terminate(self) {
        assert!(self.end_by_sigterm().success());
    }

    #[track_caller]
    fn end_by_sigterm(mut self) -> ExitStatus {
        run(Command::new("sh").args(["-c", &format!("kill -TERM {}", self.process.0.id())]));
        eventually("the service has ended", || Ok(self.process.0.try_wait().unwrap().is_some()));
        self.process.0.wait().unwrap()
    }
}

fn address(port: &Socket) -> String {
    port.local_addr().unwrap().as_socket().unwrap().to_string()
}

/// The ids in the file, but for a line that is still being written.
fn stored(orders: &Path) -> Vec<u64> {
    let text = fs::read_to_string(orders).unwrap();
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| line.split(' ').next().unwrap().parse().unwrap()).collect()
}

/// Publishes orders one by one, each until it is confirmed.
fn place_orders(publisher: &Publisher, placed: &AtomicU64, is_over: &AtomicBool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !is_over.load(SeqCst) && Instant::now() < deadline {
        let id = placed.load(SeqCst);
        let order = serde_json::json!({ "id": id, "customer": format!("customer-{}", id % CUSTOMERS) });
        if publisher.publish("orders", Envelope::from_json(&order).unwrap()).is_ok() {
            placed.store(id + 1, SeqCst);
        }
        // This only keeps the load low.
        thread::sleep(Duration::from_millis(2));
    }
}

fn accounts_for_every_order(
    broker: SocketAddr,
    stop_broker: impl Fn() + Sync,
    start_broker: impl Fn() + Sync,
) -> Result<()> {
    let (program, proxy, file) = (example("service"), Proxy::start(broker), tempfile::NamedTempFile::new().unwrap());
    let start = || Service::start(&program, &proxy.url(), file.path());
    proxy.admit(Admission::Reset);
    start().terminate();
    let old = start();
    old.await_status("/ready", 503);
    proxy.admit(Admission::Forward);
    old.await_status("/ready", 200);

    let preset = Preset::work_queue().queue(Queue::single_active_consumer);
    let publisher = Publisher::open_with(Config::from_uri(&format!("amqp://{broker}"))?, preset)?;
    let (placed, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let await_more = || {
        let id = placed.load(SeqCst) + 20;
        eventually("more orders are stored", || Ok(stored(file.path()).contains(&id)));
    };
    let deploy = || {
        await_more();
        stop_broker();
        old.await_status("/ready", 503);
        old.await_status("/health", 200);
        start_broker();
        await_more();
        let (first_of_deploy, new) = (placed.load(SeqCst), start());
        new.await_status("/ready", 200);
        let page = old.get("/metrics").unwrap().1;
        assert!(page.contains("harebell_handler_duration_seconds_bucket{topic=\"orders\""), "{page}");
        old.terminate();
        await_more();
        (first_of_deploy, new)
    };
    let (first_of_deploy, new) = thread::scope(|scope| {
        scope.spawn(|| place_orders(&publisher, &placed, &is_over));
        let deployed = scope.spawn(deploy).join();
        is_over.store(true, SeqCst);
        deployed.expect("the deploy has failed")
    });

    let all: BTreeSet<u64> = (0..placed.load(SeqCst)).collect();
    eventually("every order is stored", || Ok(BTreeSet::from_iter(stored(file.path())) == all));
    new.terminate();
    let (mut seen, mut latest) = (BTreeSet::new(), BTreeMap::new());
    for id in stored(file.path()) {
        if seen.insert(id) {
            assert!(latest.insert(id % CUSTOMERS, id) < Some(id), "order {id} was overtaken");
        } else {
            assert!(id < first_of_deploy, "the deploy repeated order {id}");
        }
    }
    let channel = publisher.connection().channel()?;
    for queue in ["orders", "orders.dead"] {
        eventually(&format!("{queue} is empty"), || Ok(channel.inspect_queue(queue)?.message_count() == 0));
    }
    Ok(())
}

#[test]
fn in_memory() -> Result<()> {
    let broker = Broker::new();
    accounts_for_every_order(broker.listen().unwrap(), || broker.stop(), || broker.start())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn rabbitmq() -> Result<()> {
    let node = Node::launch();
    accounts_for_every_order(node.address(), || node.stop(), || node.start())
}

fn a_handler_that_outlasts_the_grace_period_loses_no_order(broker: &Subject) -> Result<()> {
    let (program, config, folder) =
        (example("service"), broker.add_quorum_virtual_host(), tempfile::tempdir().unwrap());
    let url = format!("amqp://{}/{}", broker.address(), config.get_virtual_host());
    // A pipe that is hardly read stands for a database that hangs.
    let (pipe, file) = (folder.path().join("pipe"), folder.path().join("orders"));
    run(Command::new("mkfifo").arg(&pipe));
    let mut database = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    let mut command = Command::new(program.get_program());
    command.env("GRACE_SECONDS", "1").env_remove("RUST_LOG").stderr(Stdio::piped());
    let mut slow = Service::spawn(command, &url, &pipe);
    let errors = slow.process.0.stderr.take().unwrap();
    slow.await_status("/ready", 200);
    let publisher = Publisher::open_with(config, Preset::work_queue().queue(Queue::single_active_consumer))?;
    let order = |id| Envelope::from_json(&serde_json::json!({ "id": id, "customer": "a".repeat(1 << 20) })).unwrap();
    publisher.publish("orders", Envelope::new("tea"))?;
    let channel = publisher.connection().channel()?;
    eventually("the bad order is dead", || Ok(channel.inspect_queue("orders.dead")?.message_count() == 1));
    publisher.publish_all("orders", [0, 1].map(order))?;
    let (first_byte, has_begun) = crossbeam_channel::bounded(1);
    thread::spawn(move || first_byte.send(database.read_exact(&mut [0]).map(|()| database)));
    let _database = has_begun.recv_timeout(PATIENCE).expect("the handler has not begun").unwrap();

    let start = Instant::now();
    let status = slow.end_by_sigterm();

    assert!(start.elapsed() >= Duration::from_secs(1));
    let errors = io::read_to_string(errors).unwrap();
    assert!(status.code() == Some(1) && errors.contains("still being handled after 1s"), "{status}: {errors}");
    assert!(errors.contains("of queue \"orders\" failed"), "the bad order was not logged: {errors}");
    let next = Service::start(&program, &url, &file);
    eventually("the next process has stored both", || Ok(file.exists() && stored(&file) == [0, 1]));
    next.terminate();
    Ok(())
}
