//! Changes to a node through its management API, which costs far less than `rabbitmqctl`.

use std::time::Duration;

use harebell_core::wire::Table;
use serde_json::{Map, Value, json};
use ureq::Agent;
use ureq::http::Request;

use super::RabbitMq;

/// `guest:guest`.
const AUTHORIZATION: &str = "Basic Z3Vlc3Q6Z3Vlc3Q=";

/// These need the management plugin, and panic if the node refuses, unless they return that.
impl RabbitMq {
    /// Sets a policy for queues of `/`. `collection` is `policies` or `operator-policies`.
    ///
    /// When it returns, a quorum queue has applied the policy, and a classic queue has been told to.
    #[track_caller]
    pub fn put_policy(
        &self,
        collection: &str,
        name: &str,
        pattern: &str,
        priority: i32,
        definition: &Table,
    ) -> Result<(), String> {
        let definition: Map<_, _> = definition
            .iter()
            .map(|(key, value)| (key.to_string(), value.as_i64().map_or_else(|| json!(value.as_str()), Value::from)))
            .collect();
        let policy =
            json!({ "pattern": pattern, "priority": priority, "apply-to": "queues", "definition": definition });
        self.try_request("PUT", &[collection, "/", name], &policy)
    }

    /// Sets a policy for the queue of that name in another virtual host. The policy has the same name.
    #[track_caller]
    pub fn put_policy_in(&self, virtual_host: &str, queue: &str, definition: &Value) {
        let pattern = format!("^{}$", regex_lite::escape(queue));
        let policy = json!({ "pattern": pattern, "apply-to": "queues", "definition": definition });
        self.request("PUT", &["policies", virtual_host, queue], &policy);
    }

    /// Adds a user, who may use no virtual host yet. The tag `management` lets the user list what it may use.
    #[track_caller]
    pub fn put_user(&self, name: &str, password: &str) {
        self.request("PUT", &["users", name], &json!({ "password": password, "tags": "management" }));
    }

    /// Sets the patterns for what a user may configure, write and read.
    #[track_caller]
    pub fn put_permissions(&self, virtual_host: &str, user: &str, [configure, write, read]: [&str; 3]) {
        let permissions = json!({ "configure": configure, "write": write, "read": read });
        self.request("PUT", &["permissions", virtual_host, user], &permissions);
    }

    /// Adds a virtual host in which `guest` may do everything.
    #[track_caller]
    pub fn put_virtual_host(&self, name: &str, default_queue_type: &str) {
        // RabbitMQ 3.10 reads only the second spelling.
        let settings = json!({ "default_queue_type": default_queue_type, "defaultqueuetype": default_queue_type });
        self.request("PUT", &["vhosts", name], &settings);
        self.put_permissions(name, "guest", [".*"; 3]);
    }

    /// Deletes what is at a path below `/api`, such as `["policies", "/", name]`, if anything is.
    #[track_caller]
    pub fn delete(&self, path: &[&str]) {
        self.request("DELETE", path, &json!({}));
    }

    #[track_caller]
    fn request(&self, method: &str, path: &[&str], body: &Value) {
        if let Err(refusal) = self.try_request(method, path, body) {
            panic!("{refusal}");
        }
    }

    #[track_caller]
    fn try_request(&self, method: &str, path: &[&str], body: &Value) -> Result<(), String> {
        let path: Vec<_> = path.iter().map(|segment| percent_encode(segment)).collect();
        let url = format!("{}/api/{}", self.management_url(), path.join("/"));
        let request = Request::builder().method(method).uri(&url).header("Authorization", AUTHORIZATION);
        let request = request.header("Content-Type", "application/json").body(body.to_string());
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(60))).build().new_agent();
        let mut response = match agent.run(request.expect("the request is sound")) {
            Ok(response) => response,
            Err(error) => panic!("{method} {url} failed: {error}"),
        };
        let status = response.status();
        let answer = response.body_mut().read_to_string().unwrap_or_default();
        let is_done = status.is_success() || method == "DELETE" && status == 404;
        if is_done { Ok(()) } else { Err(format!("{method} {url} {body}: {status} {answer}")) }
    }
}

fn percent_encode(segment: &str) -> String {
    let encode = |byte: u8| match byte {
        b'.' | b'-' | b'_' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    segment.bytes().map(encode).collect()
}
