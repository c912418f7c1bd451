//! Checking a reply against the OpenAPI description. It is stricter than a validator: a field that is not described
//! fails.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::reply::Reply;

pub(crate) static DESCRIPTION: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../src/commands/serve/openapi.json")).unwrap());

pub(crate) const METHODS: [&str; 5] = ["DELETE", "GET", "PATCH", "POST", "PUT"];

fn resolve(node: &Value) -> &Value {
    node["$ref"].as_str().map_or(node, |pointer| DESCRIPTION.pointer(&pointer[1..]).expect("the reference leads on"))
}

pub(crate) fn fits(schema: &Value, value: &Value) -> bool {
    let schema = resolve(schema);
    if let Some(choices) = schema["oneOf"].as_array() {
        return choices.iter().filter(|choice| fits(choice, value)).count() == 1;
    }
    let is =
        |name: &str| schema["type"] == name || schema["type"].as_array().is_some_and(|all| all.contains(&name.into()));
    match value {
        Value::Null => is("null"),
        Value::Bool(_) => is("boolean"),
        Value::Number(number) => is("integer") && number.is_u64(),
        Value::String(_) => is("string"),
        Value::Array(items) => is("array") && items.iter().all(|item| fits(&schema["items"], item)),
        Value::Object(fields) => {
            let mut required = schema["required"].as_array().into_iter().flatten();
            let field_fits = |(name, field)| match schema["properties"].get(name) {
                Some(described) => fits(described, field),
                None => schema["additionalProperties"] == true || fits(&schema["additionalProperties"], field),
            };
            is("object")
                && required.all(|name| fields.contains_key(name.as_str().unwrap()))
                && fields.iter().all(field_fits)
        }
    }
}

/// Panics unless the description allows for this answer and, if it is a success, for the request's body.
pub(crate) fn check(method: &str, path: &str, body: &str, reply: &Reply) {
    if !path.starts_with("/api") && reply.status == 200 {
        return;
    }
    let mut segments: Vec<_> = path.split('?').next().unwrap().split('/').collect();
    if let ["", "api", "exchanges" | "queues", name, ..] = &mut segments[..] {
        *name = "{name}";
    }
    let operation = &DESCRIPTION["paths"][segments.join("/")][method.to_lowercase()];
    let schema_of = |part: &Value| resolve(part)["content"]["application/json"]["schema"].clone();
    let schema = if operation.is_null() {
        json!({ "$ref": "#/components/schemas/Error" })
    } else {
        let response = operation["responses"].get(reply.status.to_string());
        schema_of(response.unwrap_or_else(|| panic!("{method} {path} is not said to answer {reply:?}")))
    };
    if schema.is_null() {
        assert_eq!(reply.text, "");
    } else {
        assert_eq!(reply.headers["content-type"], "application/json");
        assert!(fits(&schema, &serde_json::from_str(&reply.text).unwrap()), "{method} {path} answered {}", reply.text);
    }
    if reply.status < 300 && !body.is_empty() {
        let sent = serde_json::from_str(body.trim_start_matches('\u{feff}')).unwrap();
        assert!(fits(&schema_of(&operation["requestBody"]), &sent), "{method} {path} took {body}");
    }
}

/// Each method and path, with a fan-out or a queue of the demo's for `{name}`, and the description's example body.
pub(crate) fn operations() -> Vec<(&'static str, String, String)> {
    let mut all = Vec::new();
    for (path, item) in DESCRIPTION["paths"].as_object().unwrap() {
        for method in METHODS {
            let Some(operation) = item.get(method.to_lowercase()) else { continue };
            let example = operation["requestBody"]["content"]["application/json"].get("example");
            let name = if path.starts_with("/api/queues") { "payments.dead" } else { "order-paid" };
            all.push((method, path.replace("{name}", name), example.map(Value::to_string).unwrap_or_default()));
        }
    }
    all
}
