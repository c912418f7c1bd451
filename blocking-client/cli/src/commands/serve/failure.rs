//! The API's one error shape, and the status and code that each failure gets.

use std::error::Error;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use harebell::routing::{RoutingError, RoutingErrorKind};
use harebell::{ErrorKind, ReplyCode};
use serde::Serialize;
use serde_json::{Value, json};

use super::responses;

pub(super) type Answer<T = Json<Value>> = Result<T, Failure>;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Code {
    InvalidRequest,
    Unauthorized,
    CrossOrigin,
    AccessRefused,
    NoRoute,
    MissingQueue,
    MissingFanout,
    NoMatch,
    MethodNotAllowed,
    RequestTimeout,
    InUse,
    Conflict,
    Refused,
    NeedsCopies,
    Repeated,
    BodyTooLarge,
    UnsupportedMediaType,
    Internal,
    Incomplete,
    BrokerFailed,
    ManagementFailed,
    BrokerUnavailable,
    ManagementUnavailable,
    QueueUnavailable,
    Busy,
}

impl Code {
    fn status(self) -> StatusCode {
        match self {
            Code::InvalidRequest => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::CrossOrigin | Code::AccessRefused => StatusCode::FORBIDDEN,
            Code::NoRoute | Code::MissingQueue | Code::MissingFanout | Code::NoMatch => StatusCode::NOT_FOUND,
            Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Code::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Code::InUse | Code::Conflict | Code::Refused | Code::NeedsCopies | Code::Repeated => StatusCode::CONFLICT,
            Code::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::UnsupportedMediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Code::Incomplete | Code::BrokerFailed | Code::ManagementFailed => StatusCode::BAD_GATEWAY,
            Code::BrokerUnavailable | Code::ManagementUnavailable | Code::QueueUnavailable | Code::Busy => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        }
    }
}

#[derive(Serialize)]
pub(super) struct Failure {
    code: Code,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    published: Option<Value>,
}

impl Failure {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Failure {
        Failure { code, message: message.into(), published: None }
    }

    /// A look that is refused only for want of `by_copy` has a code of its own, so that a client can offer that.
    pub(super) fn of_peek(error: harebell::Error) -> Failure {
        let failure = Failure::from(error);
        let needs_copies = matches!(failure.code, Code::Refused) && failure.message.ends_with("replaced by a copy");
        if needs_copies { Failure { code: Code::NeedsCopies, ..failure } } else { failure }
    }

    pub(super) fn of_directory(error: harebell::Error) -> Failure {
        let code = if is_passing(error.kind()) { Code::ManagementUnavailable } else { Code::ManagementFailed };
        Failure::new(code, format!("{error:#}"))
    }
}

/// The failure of a job.
impl From<harebell::Error> for Failure {
    fn from(error: harebell::Error) -> Failure {
        let mut causes = std::iter::successors(Some(&error), |&error| error.source()?.downcast_ref());
        let code = match error.kind() {
            ErrorKind::InvalidInput => Code::Refused,
            kind if is_passing(kind) => Code::BrokerUnavailable,
            _ if causes.any(|cause| cause.reply_code() == Some(ReplyCode::ACCESS_REFUSED)) => Code::AccessRefused,
            _ => Code::BrokerFailed,
        };
        Failure::new(code, format!("{error:#}"))
    }
}

impl From<RoutingError> for Failure {
    fn from(error: RoutingError) -> Failure {
        let cause = error.client_error();
        let is_passing = cause.is_some_and(|cause| is_passing(cause.kind()));
        let code = match error.kind() {
            RoutingErrorKind::InvalidInput => Code::InvalidRequest,
            RoutingErrorKind::MissingQueue => Code::MissingQueue,
            RoutingErrorKind::MissingFanout => Code::MissingFanout,
            RoutingErrorKind::NoMatch => Code::NoMatch,
            RoutingErrorKind::InUse => Code::InUse,
            RoutingErrorKind::Conflict => Code::Conflict,
            RoutingErrorKind::Incomplete => Code::Incomplete,
            RoutingErrorKind::Directory if is_passing => Code::ManagementUnavailable,
            RoutingErrorKind::Directory => Code::ManagementFailed,
            _ if is_passing => Code::BrokerUnavailable,
            _ if cause.and_then(harebell::Error::reply_code) == Some(ReplyCode::ACCESS_REFUSED) => Code::AccessRefused,
            _ => Code::BrokerFailed,
        };
        Failure { code, message: format!("{error:#}"), published: error.published().map(responses::published) }
    }
}

/// Whether the same request may well succeed later.
fn is_passing(kind: ErrorKind) -> bool {
    use ErrorKind::{Closed, Connect, Interrupted, LinkLost, Timeout, WouldBlock};
    matches!(kind, Closed | Connect | Interrupted | LinkLost | Timeout | WouldBlock)
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.code.status(), Json(json!({ "error": self }))).into_response();
        let (name, value) = match response.status() {
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE => (RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
