//! The OpenAPI description against the server.

use std::collections::BTreeSet;

use serde_json::json;

use crate::openapi::{DESCRIPTION, METHODS, fits, operations};
use crate::rig::Server;

#[test]
fn every_example_in_the_description_works() {
    let server = Server::demo();
    assert_eq!(server.get("/api/openapi.json").is(200), *DESCRIPTION);
    let mut operations = operations();
    // The others need what is deleted.
    operations.sort_by_key(|(method, ..)| *method == "DELETE");
    for (method, path, body) in operations {
        let reply = server.request(method, &path, &[], &body);
        // The fan-out has queues.
        let expected = if path == "/api/exchanges/order-paid" { 409..410 } else { 200..300 };
        assert!(expected.contains(&reply.status), "{method} {path}: {reply:?}");
    }
}

#[test]
fn the_server_has_no_route_or_method_that_is_not_described() {
    let routes = include_str!("../../src/commands/serve/api.rs").split(".route(\"").skip(1);
    let routed: BTreeSet<_> = routes.map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(routed, DESCRIPTION["paths"].as_object().unwrap().keys().map(String::as_str).collect());

    let (server, operations) = (Server::demo(), operations());
    for (_, path, _) in &operations {
        let described = |method: &&str| operations.iter().any(|other| (other.0, &other.1) == (*method, path));
        for method in METHODS.into_iter().filter(|method| !described(method)) {
            let reply = server.request(method, path, &[], "");
            reply.fails(405, "method_not_allowed");
            let allowed = reply.headers["allow"].to_str().unwrap().split(',').filter(|method| *method != "HEAD");
            assert_eq!(allowed.collect::<BTreeSet<_>>(), METHODS.into_iter().filter(described).collect());
        }
    }
    server.get("/api/nothing").fails(404, "no_route");
    server.post("/", json!({})).fails(405, "method_not_allowed");
}

#[test]
fn a_missing_an_extra_or_a_mistyped_field_does_not_fit() {
    let queues = json!({ "$ref": "#/components/schemas/Queues" });
    let fits = |queue| fits(&queues, &json!({ "queues": [queue] }));
    assert!(fits(json!({ "name": "a", "namespace": "b" })));
    assert!(!fits(json!({ "name": "a" })));
    assert!(!fits(json!({ "name": "a", "namespace": "b", "size": 1 })));
    assert!(!fits(json!({ "name": "a", "namespace": null })));
}
