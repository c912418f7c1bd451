//! The table of the routes under `/api`, and those that do routing.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use harebell::routing::{FanoutName, QueueName};
use serde::Deserialize;
use serde_json::{Value, json};

use super::backend::Backend;
use super::failure::{Answer, Code, Failure};
use super::input::{Body, MAX_BODY, Named, Parameters};
use super::once::Once;
use super::requests::{Address, Publication, Reference};
use super::token::Token;
use super::{guard, letters, queues, remark, responses};

/// Each depth costs a round trip.
const MAX_DEPTHS: usize = 500;

/// Takes every path that is not the page's, so that nothing is told to a client without the token.
pub(super) fn routes(backend: Backend, token: Token) -> Router {
    Router::new()
        .route("/api/openapi.json", get(([(CONTENT_TYPE, "application/json")], include_str!("openapi.json"))))
        .route("/api/status", get(status))
        .route("/api/exchanges", get(list_exchanges).post(create_exchange))
        .route("/api/exchanges/{name}", delete(delete_exchange))
        .route("/api/exchanges/{name}/queues", get(list_bound_queues))
        .route("/api/exchanges/{name}/bind", post(bind))
        .route("/api/exchanges/{name}/unbind", post(unbind))
        .route("/api/queues", get(list_queues).post(create_queue))
        .route("/api/queues/{name}", get(queues::counts).delete(queues::delete))
        .route("/api/queues/{name}/peek", post(queues::peek))
        .route("/api/queues/{name}/purge", post(queues::purge))
        .route("/api/queues/{name}/dead/summary", post(letters::summary))
        .route("/api/queues/{name}/dead/list", post(letters::list))
        .route("/api/queues/{name}/dead/keys", post(letters::keys))
        .route("/api/queues/{name}/dead/replay", post(letters::replay))
        .route("/api/queues/{name}/dead/drop", post(letters::remove))
        .route("/api/overview", get(queues::overview))
        .route("/api/findings", get(queues::findings))
        .route("/api/depths", post(depths))
        .route("/api/preview", post(preview))
        .route("/api/publish", post(publish))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(from_fn_with_state(Arc::new(token), guard::admit))
        .with_state(backend)
}

pub(super) async fn wrong_method(method: Method) -> Failure {
    Failure::new(Code::MethodNotAllowed, format!("this path does not take {method}; see the header `Allow`"))
}

async fn no_route() -> Failure {
    Failure::new(Code::NoRoute, "there is no such path; /api/openapi.json lists those that there are")
}

async fn status(State(backend): State<Backend>) -> Json<Value> {
    let outage = backend.outage();
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "namespace": backend.routing.namespace(),
        "demo": backend.is_demo,
        "broker": { "available": outage.is_none(), "reason": outage },
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExchangeFilter {
    queue: Option<String>,
}

async fn list_exchanges(State(backend): State<Backend>, Parameters(filter): Parameters<ExchangeFilter>) -> Answer {
    let listed = backend.call(move |routing| {
        let mut fanouts = routing.fanouts()?;
        if let Some(queue) = filter.queue {
            let names = routing.fanouts_of(queue.as_str())?;
            fanouts.retain(|fanout| names.contains(fanout.name()));
        }
        Ok(Json(json!({ "exchanges": fanouts.iter().map(responses::exchange).collect::<Value>() })))
    });
    listed.await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `name`")]
struct Creation {
    name: String,
}

fn creation_status(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { StatusCode::OK }
}

async fn create_exchange(
    State(backend): State<Backend>,
    Body(new): Body<Creation>,
) -> Answer<(StatusCode, Json<Value>)> {
    let created = backend.call(move |routing| {
        let name = FanoutName::parse(&new.name)?;
        let is_new = routing.create_fanout(&name)?;
        // A new one is empty, so the management API is not asked, and can't make its creation look like a failure.
        let fanout =
            if is_new { responses::exchange_of(&name, &[]) } else { responses::exchange(&routing.fanout(&name)?) };
        Ok((creation_status(is_new), Json(fanout)))
    });
    created.await
}

async fn delete_exchange(State(backend): State<Backend>, Named(name): Named) -> Answer<StatusCode> {
    backend.call(move |routing| Ok(routing.delete_fanout(FanoutName::verbatim(&name))?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn list_bound_queues(State(backend): State<Backend>, Named(name): Named) -> Answer {
    backend
        .call(move |routing| Ok(Json(responses::queues(routing.fanout(FanoutName::verbatim(&name))?.queues()))))
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `queue`")]
struct Member {
    queue: Reference,
}

async fn bind(State(backend): State<Backend>, Named(name): Named, Body(member): Body<Member>) -> Answer<StatusCode> {
    backend.call(move |routing| Ok(routing.bind(FanoutName::verbatim(&name), member.queue.queue(routing)?)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn unbind(State(backend): State<Backend>, Named(name): Named, Body(member): Body<Member>) -> Answer<StatusCode> {
    backend.call(move |routing| Ok(routing.unbind(FanoutName::verbatim(&name), member.queue.queue(routing)?)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QueueFilter {
    namespace: Option<String>,
}

async fn list_queues(State(backend): State<Backend>, Parameters(filter): Parameters<QueueFilter>) -> Answer {
    let listed = backend.call(move |routing| {
        let queues = match filter.namespace {
            Some(namespace) => routing.with_namespace(&namespace)?.queues()?,
            None => routing.all_queues()?,
        };
        Ok(Json(responses::queues(&queues)))
    });
    listed.await
}

async fn create_queue(State(backend): State<Backend>, Body(new): Body<Creation>) -> Answer<(StatusCode, Json<Value>)> {
    let created = backend.call(move |routing| {
        let queue = routing.queue_name(new.name.as_str())?;
        Ok((creation_status(routing.create_queue(&queue)?), Json(responses::queue(&queue))))
    });
    created.await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `queues`")]
struct Selection {
    queues: Vec<Reference>,
}

async fn depths(State(backend): State<Backend>, Body(selection): Body<Selection>) -> Answer {
    if selection.queues.len() > MAX_DEPTHS {
        return Err(Failure::new(Code::InvalidRequest, format!("ask for at most {MAX_DEPTHS} depths at a time")));
    }
    let jobs = backend.jobs.clone();
    let measured = backend.call(move |routing| {
        let start = Instant::now();
        let queues: Vec<QueueName> =
            selection.queues.iter().map(|queue| queue.queue(routing)).collect::<Result<_, _>>()?;
        let depths = queues.iter().zip(routing.depths(&queues)?);
        let depths = depths.map(|(queue, ready)| {
            json!({ "queue": responses::queue(queue), "ready": jobs.count_before(queue.as_str(), start).or(ready) })
        });
        Ok(Json(json!({ "depths": depths.collect::<Value>() })))
    });
    measured.await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with an `address`")]
struct Preview {
    address: Address,
}

async fn preview(State(backend): State<Backend>, Body(preview): Body<Preview>) -> Answer {
    let previewed = backend.call(move |routing| {
        let queues = routing.matches(&preview.address.resolve(routing)?)?;
        let mut answer = responses::queues(&queues);
        answer["remark"] = preview.address.topic().and_then(|it| remark::skipped_queues(routing, it, &queues)).into();
        Ok(Json(answer))
    });
    previewed.await
}

async fn publish(State(backend): State<Backend>, _: Once, Body(publication): Body<Publication>) -> Answer {
    let published = backend.call(move |routing| {
        let published = match (&publication.address, &publication.retry) {
            (Some(address), None) => routing.publish(&address.resolve(routing)?, publication.message()?)?,
            (None, Some(earlier)) => routing.retry(&earlier.unconfirmed()?, publication.message()?)?,
            _ => return Err(Failure::new(Code::InvalidRequest, "give exactly one of `address` and `retry`")),
        };
        Ok(Json(responses::published(&published)))
    });
    published.await
}
