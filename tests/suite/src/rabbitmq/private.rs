//! Nodes that belong to one test, which may do anything to them. They start empty and are wiped on drop.

use std::ops::Deref;

use super::RabbitMq;
use super::ports::{self, Lease};
use super::scripts::{self, Scripts, Version};

/// A private node, of the same version as the shared one. It dereferences to [`RabbitMq`] for its URL and `ctl`.
///
/// ```no_run
/// let node = harebell_suite::Node::with_config(&["max_message_size = 1024"]);
/// node.kill();
/// node.start();
/// println!("back on {}", node.url());
/// ```
#[derive(Debug)]
pub struct Node {
    rabbitmq: RabbitMq,
    _lease: Lease,
}

impl Node {
    /// Starts a node and waits until it takes connections, which is several seconds.
    pub fn launch() -> Self {
        Self::with_config(&[])
    }

    /// As [`launch`](Self::launch), with lines added to `rabbitmq.conf`.
    pub fn with_config(lines: &[&str]) -> Self {
        Self::configured(lines, Plugins::Few)
    }

    /// As [`launch`](Self::launch), and transient queues are permitted even if the release denies them by default.
    pub fn with_transient_queues() -> Self {
        let permit = ["deprecated_features.permit.transient_nonexcl_queues = true"];
        Self::with_config(if Scripts::from_environment().version >= Version::V4_3 { &permit } else { &[] })
    }

    /// As [`launch`](Self::launch), with the management plugin, which makes each start slower.
    pub fn with_management() -> Self {
        Self::configured(&[], Plugins::Management)
    }

    fn configured(lines: &[&str], plugins: Plugins) -> Self {
        let scripts = Scripts::from_environment();
        let [lease] = ports::lease(&scripts);
        let node = Self::claim(&scripts, lease);
        first_start(&scripts, "node", &[node.port], lines, plugins);
        node
    }

    fn claim(scripts: &Scripts, lease: Lease) -> Self {
        let node = Self { rabbitmq: RabbitMq { scripts: scripts.clone(), port: lease.port }, _lease: lease };
        // A test process that was killed leaves its node behind.
        scripts::expect(node.run("wipe"));
        node
    }

    /// The Erlang node name, as `rabbitmqctl` prints it.
    pub fn name(&self) -> String {
        format!("n{}@localhost", self.port)
    }

    /// Starts the node again, with its data and configuration, and waits until it takes connections.
    pub fn start(&self) {
        scripts::expect(self.run("start"));
    }

    /// Shuts the node down in good order: clients get a `connection.close`.
    pub fn stop(&self) {
        scripts::expect(self.run("stop"));
    }

    /// Ends the node with SIGKILL: clients see their socket close and nothing else.
    pub fn kill(&self) {
        scripts::expect(self.run("kill"));
    }

    /// [`stop`](Self::stop), then [`start`](Self::start).
    pub fn restart(&self) {
        scripts::expect(self.run("restart"));
    }

    /// Makes the node block every connection that publishes.
    pub fn raise_memory_alarm(&self) {
        self.ctl(&["set_vm_memory_high_watermark", "0"]);
    }

    /// Lets blocked connections go on.
    pub fn clear_memory_alarm(&self) {
        self.ctl(&["set_vm_memory_high_watermark", "0.4"]);
    }

    fn run(&self, verb: &str) -> Result<String, String> {
        scripts::run(&mut self.scripts.command("node", verb, &[self.port]))
    }
}

impl Deref for Node {
    type Target = RabbitMq;

    fn deref(&self) -> &RabbitMq {
        &self.rabbitmq
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Err(failure) = self.run("wipe") {
            assert!(std::thread::panicking(), "{failure}");
            eprintln!("{failure}");
        }
    }
}

/// Three private nodes, joined.
///
/// ```no_run
/// let cluster = harebell_suite::Cluster::launch();
/// for node in cluster.nodes() {
///     node.kill();
///     node.start();
/// }
/// ```
#[derive(Debug)]
pub struct Cluster {
    nodes: [Node; 3],
}

impl Cluster {
    /// Starts the nodes and waits until they have joined, which can take a minute.
    pub fn launch() -> Self {
        Self::with_config(&[])
    }

    /// As [`launch`](Self::launch), with lines added to each node's `rabbitmq.conf`.
    pub fn with_config(lines: &[&str]) -> Self {
        Self::configured(lines, Plugins::Few)
    }

    /// As [`launch`](Self::launch), with the management plugin on each node.
    pub fn with_management() -> Self {
        Self::configured(&[], Plugins::Management)
    }

    fn configured(lines: &[&str], plugins: Plugins) -> Self {
        let scripts = Scripts::from_environment();
        let nodes = ports::lease(&scripts).map(|lease| Node::claim(&scripts, lease));
        first_start(&scripts, "cluster", &nodes.each_ref().map(|node| node.port), lines, plugins);
        Self { nodes }
    }

    /// The nodes, running or not.
    pub fn nodes(&self) -> &[Node; 3] {
        &self.nodes
    }

    /// The URL of each node.
    pub fn urls(&self) -> [String; 3] {
        self.nodes.each_ref().map(|node| node.url())
    }
}

#[derive(PartialEq)]
enum Plugins {
    Few,
    Management,
}

fn first_start(scripts: &Scripts, script: &str, ports: &[u16], config: &[&str], plugins: Plugins) {
    let mut command = scripts.command(script, "start", ports);
    command.env("HAREBELL_RABBITMQ_MANAGEMENT", if plugins == Plugins::Management { "1" } else { "0" });
    scripts::expect(scripts::run(command.env("HAREBELL_RABBITMQ_CONF", config.join("\n"))));
}
