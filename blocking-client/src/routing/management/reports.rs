//! Every queue with its counts and policies, from whichever lists this RabbitMQ has them in.
//!
//! | List | Has | Lacks |
//! |---|---|---|
//! | With statistics | Everything, by default up to 5 seconds old | Counts and policies of a new queue |
//! | The same, where statistics are disabled | Counts of messages, except a stream's | Consumers, and most policies |
//! | Without statistics | The policies of this moment | Counts. RabbitMQ 3 gives only the regular policy's name |

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::answers::{BINDING_COLUMNS, ListedExchange, policy_definition, table, topology};
use super::client::Client;
use crate::routing::{Definitions, QueueReport};
use crate::{Queue, Result, Table, Topology};

const SETTINGS: &str = "sort=&columns=name,type,durable,exclusive,auto_delete,arguments,state,members,online,policy,\
                        operator_policy,effective_policy_definition";
/// The totals are used only where statistics are disabled.
const COUNTS: &str = ",messages_ready,messages_unacknowledged,consumers&enable_queue_totals=true";
const EXCHANGES: &str = "columns=name,type,durable,internal,arguments,policy&disable_stats=true";

/// All but the name can be missing, null or an empty string, above all while the queue's node is down.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReportedQueue {
    name: String,
    r#type: Json,
    durable: Json,
    exclusive: Json,
    auto_delete: Json,
    arguments: Json,
    state: Json,
    members: Json,
    online: Json,
    policy: Json,
    operator_policy: Json,
    effective_policy_definition: Json,
    messages_ready: Json,
    messages_unacknowledged: Json,
    consumers: Json,
}

#[derive(Deserialize)]
struct ListedPolicy {
    name: String,
    definition: Json,
}

#[derive(Deserialize)]
struct Overview {
    #[serde(default)]
    rabbitmq_version: String,
}

fn name(value: &Json) -> Option<&str> {
    value.as_str().filter(|name| !name.is_empty())
}

impl ReportedQueue {
    fn definition(&self) -> Option<Table> {
        policy_definition(&self.effective_policy_definition)
    }

    fn take_policies_of(&mut self, other: ReportedQueue) {
        self.policy = other.policy;
        self.operator_policy = other.operator_policy;
        self.effective_policy_definition = other.effective_policy_definition;
    }

    fn is_down(&self) -> bool {
        let nodes = self.members.as_array().zip(self.online.as_array());
        let lacks_majority = nodes.is_some_and(|(members, online)| online.len() * 2 <= members.len());
        matches!(self.state.as_str(), Some("down" | "crashed" | "stopped" | "minority"))
            || (self.r#type == "quorum" && lacks_majority)
    }

    fn into_report(self) -> QueueReport {
        let mut queue = Queue::durable(&self.name)
            .with_durability(self.durable != false)
            .exclusive(self.exclusive == true)
            .auto_delete(self.auto_delete == true)
            .with_arguments(table(&self.arguments));
        if let Some(queue_type) = name(&self.r#type) {
            queue = queue.argument("x-queue-type", queue_type);
        }
        let [policy, operator_policy] = [&self.policy, &self.operator_policy].map(|it| name(it).map(String::from));
        let mut report = QueueReport::new(queue).with_policy_names(policy, operator_policy);
        if let Some(definition) = self.definition() {
            report = report.with_policy(definition);
        }
        // Its counts are old ones, or zeros that stand for no answer.
        if self.is_down() {
            return report.down(true);
        }
        if let Some((ready, unacked)) = self.messages_ready.as_u64().zip(self.messages_unacknowledged.as_u64()) {
            report = report.with_messages(ready, unacked);
        }
        match self.consumers.as_u64() {
            Some(consumers) => report.with_consumers(consumers),
            None => report,
        }
    }
}

/// Gives each queue whose policies are not known those that another list has for it.
fn fill_in_policies(queues: &mut [ReportedQueue], others: Vec<ReportedQueue>) {
    let known = others.into_iter().filter(|other| other.definition().is_some());
    let mut known: HashMap<_, _> = known.map(|other| (other.name.clone(), other)).collect();
    for queue in queues.iter_mut().filter(|queue| queue.definition().is_none()) {
        if let Some(other) = known.remove(&queue.name) {
            queue.take_policies_of(other);
        }
    }
}

/// Requests that share one timeout.
pub(super) struct Reporter<'a> {
    client: &'a Client,
    /// Percent-encoded.
    virtual_host: &'a str,
    began: Instant,
    timeout: Duration,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(client: &'a Client, virtual_host: &'a str, timeout: Duration) -> Reporter<'a> {
        Reporter { client, virtual_host, began: Instant::now(), timeout }
    }

    pub(super) fn queue_reports(&self) -> Result<Vec<QueueReport>> {
        let mut queues = self.with_statistics()?;
        let has_statistics = queues.iter().any(|queue| queue.consumers.is_u64());
        if !has_statistics && !queues.is_empty() {
            fill_in_policies(&mut queues, self.without_statistics()?);
        }
        Ok(queues.into_iter().map(ReportedQueue::into_report).collect())
    }

    pub(super) fn definitions(&self) -> Result<Definitions> {
        let mut queues = self.without_statistics()?;
        if queues.iter().any(|queue| queue.definition().is_none()) {
            fill_in_policies(&mut queues, self.with_statistics()?);
        }
        // After the queues, since a program declares a dead-letter exchange before the queue that names it.
        let topology = self.topology()?;
        let overview =
            self.client.get::<Overview>("overview?columns=rabbitmq_version&disable_stats=true", self.left())?;
        let version = overview.ok_or_else(|| self.client.not_found())?.rabbitmq_version;
        Ok(Definitions::new(version, queues.into_iter().map(ReportedQueue::into_report).collect(), topology))
    }

    fn left(&self) -> Duration {
        self.timeout.saturating_sub(self.began.elapsed())
    }

    fn list<T: DeserializeOwned>(&self, what: &str, query: &str) -> Result<Vec<T>> {
        let listed = self.client.get(&format!("{what}/{}?{query}", self.virtual_host), self.left())?;
        listed.ok_or_else(|| self.client.not_found())
    }

    fn with_statistics(&self) -> Result<Vec<ReportedQueue>> {
        self.list("queues", &format!("{SETTINGS}{COUNTS}"))
    }

    fn without_statistics(&self) -> Result<Vec<ReportedQueue>> {
        let mut queues: Vec<ReportedQueue> = self.list("queues", &format!("{SETTINGS}&disable_stats=true"))?;
        // The regular policy is all that applies only if there are no operator policies.
        if queues.iter().any(|queue| queue.definition().is_none()) && self.policies("operator-policies")?.is_empty() {
            let policies = self.policies("policies")?;
            for queue in queues.iter_mut().filter(|queue| queue.definition().is_none()) {
                queue.effective_policy_definition = match name(&queue.policy) {
                    Some(policy) => policies.get(policy).cloned().unwrap_or_default(),
                    None => serde_json::json!({}),
                };
            }
        }
        Ok(queues)
    }

    /// Their definitions, by name.
    fn policies(&self, collection: &str) -> Result<HashMap<String, Json>> {
        let listed: Vec<ListedPolicy> = self.list(collection, "columns=name,definition")?;
        Ok(listed.into_iter().map(|policy| (policy.name, policy.definition)).collect())
    }

    fn topology(&self) -> Result<Topology> {
        let mut exchanges: Vec<ListedExchange> = self.list("exchanges", EXCHANGES)?;
        if exchanges.iter().any(|exchange| exchange.policy().is_some()) {
            let policies = self.policies("policies")?;
            for exchange in &mut exchanges {
                let definition = exchange.policy().and_then(|policy| policies.get(policy));
                if let Some(alternate) = definition.and_then(|definition| definition["alternate-exchange"].as_str()) {
                    exchange.default_alternate_to(alternate);
                }
            }
        }
        Ok(topology(exchanges, self.list("bindings", BINDING_COLUMNS)?))
    }
}
