//! The routes that show queues and their messages, and that purge and delete them.

use axum::Json;
use axum::extract::State;
use harebell::admin;
use serde::Deserialize;
use serde_json::{Value, json};

use super::backend::Backend;
use super::failure::{Answer, Failure};
use super::input::{Body, Named};
use super::jobs::Job;
use super::messages::{self, Count, Sample};
use super::once::Once;
use super::responses;

pub(super) async fn overview(State(backend): State<Backend>) -> Answer {
    let statuses = backend.ask_directory(admin::queue_statuses).await?;
    Ok(Json(json!({ "queues": statuses.iter().map(responses::queue_status).collect::<Value>() })))
}

pub(super) async fn findings(State(backend): State<Backend>) -> Answer {
    let findings = backend.ask_directory(admin::check).await?;
    Ok(Json(json!({ "findings": findings.iter().map(responses::finding).collect::<Value>() })))
}

/// It waits for its turn, so no look of this server's hides messages from it.
pub(super) async fn counts(State(backend): State<Backend>, Named(queue): Named) -> Answer {
    let (ready, consumers) = backend.job(queue, Job::counts).await?;
    Ok(Json(json!({ "ready": ready, "consumers": consumers })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct Peek {
    #[serde(default)]
    count: Count,
    #[serde(default)]
    by_copy: bool,
}

pub(super) async fn peek(State(backend): State<Backend>, Named(queue): Named, Body(peek): Body<Peek>) -> Answer {
    let look = move |job: &Job| {
        let backlog = job.backlog()?.count(peek.count.get());
        let backlog = if peek.by_copy { backlog.by_copy() } else { backlog };
        let mut sample = Sample::new(peek.count);
        backlog.peek(|delivery| sample.add(messages::message(delivery))).map_err(Failure::of_peek)?;
        Ok(sample.into_answer(job.has_timed_out()))
    };
    backend.job(queue, look).await
}

pub(super) async fn purge(State(backend): State<Backend>, _: Once, Named(queue): Named) -> Answer {
    Ok(Json(json!({ "removed": backend.job(queue, Job::purge).await? })))
}

pub(super) async fn delete(State(backend): State<Backend>, _: Once, Named(queue): Named) -> Answer {
    Ok(Json(json!({ "removed": backend.job(queue, Job::delete).await? })))
}
