//! Refusing a request that arrives twice. A browser sends even a POST again, unasked, if a connection that it has used
//! before is cut ahead of the answer.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use axum::extract::FromRequestParts;
use axum::http::HeaderValue;
use axum::http::request::Parts;

use super::failure::{Code, Failure};

const MAX_REMEMBERED: usize = 1000;
const MAX_LENGTH: usize = 100;

/// The latest values, the oldest first.
static SEEN: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

/// The request has no header `Harebell-Once`, or is the first with its value.
pub(super) struct Once;

impl<S: Send + Sync> FromRequestParts<S> for Once {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Once, Failure> {
        let Some(value) = parts.headers.get("harebell-once").map(HeaderValue::as_bytes) else { return Ok(Once) };
        if !(1..=MAX_LENGTH).contains(&value.len()) {
            return Err(Failure::new(Code::InvalidRequest, format!("`Harebell-Once` takes 1 to {MAX_LENGTH} bytes")));
        }
        let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.iter().any(|earlier| earlier == value) {
            return Err(Failure::new(Code::Repeated, "this request has arrived before, and may have taken effect"));
        }
        if seen.len() == MAX_REMEMBERED {
            seen.pop_front();
        }
        seen.push_back(value.into());
        Ok(Once)
    }
}
