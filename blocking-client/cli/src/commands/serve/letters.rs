//! The routes for the dead letters in a queue. A replay or a drop names each letter by its key, so it never takes one
//! that has arrived since the client looked.

use std::ops::ControlFlow;

use axum::Json;
use axum::extract::State;
use harebell::pubsub::{DeadLetters, LetterFilter};
use serde::Deserialize;
use serde_json::{Value, json};

use super::backend::Backend;
use super::failure::{Answer, Code, Failure};
use super::input::{Body, Named};
use super::jobs::Job;
use super::messages::{self, Count, Sample};
use super::once::Once;
use super::responses;

const MAX_GROUPS: usize = 200;

/// So many fit into the body of a request.
const MAX_KEYS: u32 = 20_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct Search {
    text: Option<String>,
    group: Option<String>,
}

impl Search {
    fn filter(&self) -> LetterFilter {
        let filter = self.group.iter().fold(LetterFilter::new(), LetterFilter::group);
        self.text.as_deref().filter(|text| !text.is_empty()).into_iter().fold(filter, LetterFilter::text)
    }
}

pub(super) async fn summary(State(backend): State<Backend>, Named(queue): Named, Body(search): Body<Search>) -> Answer {
    let count = move |job: &Job| {
        let summary = job.letters()?.filter(search.filter()).summary()?;
        let total = summary.groups().iter().map(|group| group.count()).sum::<u32>() + summary.others();
        let groups: Value = summary.groups().iter().take(MAX_GROUPS).map(responses::group).collect();
        Ok(Json(json!({ "total": total, "groups": groups, "timed_out": job.has_timed_out() })))
    };
    backend.job(queue, count).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct Listing {
    text: Option<String>,
    group: Option<String>,
    #[serde(default)]
    count: Count,
}

pub(super) async fn list(State(backend): State<Backend>, Named(queue): Named, Body(listing): Body<Listing>) -> Answer {
    let Listing { text, group, count } = listing;
    let look = move |job: &Job| {
        let letters = job.letters()?.filter(Search { text, group }.filter().count(count.get()));
        let mut sample = Sample::new(count);
        letters.list(|delivery| sample.add(messages::letter(&letters.describe(delivery), delivery)))?;
        Ok(sample.into_answer(job.has_timed_out()))
    };
    backend.job(queue, look).await
}

pub(super) async fn keys(State(backend): State<Backend>, Named(queue): Named, Body(search): Body<Search>) -> Answer {
    let look = move |job: &Job| {
        let letters = job.letters()?.filter(search.filter().count(MAX_KEYS));
        let mut keys = Vec::new();
        letters.list(|delivery| {
            keys.push(letters.describe(delivery).key());
            ControlFlow::Continue(())
        })?;
        let at_limit = keys.len() >= MAX_KEYS as usize;
        Ok(Json(json!({ "keys": keys, "at_limit": at_limit, "timed_out": job.has_timed_out() })))
    };
    backend.job(queue, look).await
}

/// A filter with no key would choose every letter, so none is refused.
fn by_keys(keys: Vec<String>) -> Answer<LetterFilter> {
    if !(1..=MAX_KEYS as usize).contains(&keys.len()) {
        return Err(Failure::new(Code::InvalidRequest, format!("give 1 to {MAX_KEYS} keys")));
    }
    Ok(keys.into_iter().fold(LetterFilter::new(), LetterFilter::key))
}

fn removal(removed: u32, job: &Job) -> Json<Value> {
    Json(json!({ "removed": removed, "timed_out": job.has_timed_out() }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `keys`")]
pub(super) struct Replay {
    keys: Vec<String>,
    to: Option<String>,
}

pub(super) async fn replay(
    State(backend): State<Backend>,
    _: Once,
    Named(queue): Named,
    Body(replay): Body<Replay>,
) -> Answer {
    let filter = by_keys(replay.keys)?;
    if replay.to.as_deref() == Some("") {
        return Err(Failure::new(Code::InvalidRequest, "`to` is empty: name a queue, or leave it out"));
    }
    backend.refuse_during_alarm()?;
    let send = move |job: &Job| {
        let letters = replay.to.into_iter().fold(job.letters()?.filter(filter), DeadLetters::to);
        Ok(removal(letters.replay()?, job))
    };
    backend.job(queue, send).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `keys`")]
pub(super) struct Chosen {
    keys: Vec<String>,
}

pub(super) async fn remove(
    State(backend): State<Backend>,
    _: Once,
    Named(queue): Named,
    Body(chosen): Body<Chosen>,
) -> Answer {
    let filter = by_keys(chosen.keys)?;
    backend.job(queue, move |job| Ok(removal(job.letters()?.filter(filter).remove()?, job))).await
}
