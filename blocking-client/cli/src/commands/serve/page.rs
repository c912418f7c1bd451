//! The page's files, built into the binary. They hold nothing of the broker's, so they need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::api;

/// Each file's path, media type and text.
macro_rules! files {
    ($media_type:literal, $($name:literal),+ $(,)?) => {
        &[$((concat!("/", $name), $media_type, include_str!(concat!("page/", $name)))),+]
    };
}

const FILES: &[&[(&str, &str, &str)]] = &[
    &[("/", "text/html; charset=utf-8", include_str!("page/index.html"))],
    files!("image/svg+xml", "icon.svg"),
    files!(
        "text/css; charset=utf-8",
        "base.css",
        "layout.css",
        "operator/messages.css",
        "operator/queues.css",
        "routing/routing.css"
    ),
    files!(
        "text/javascript; charset=utf-8",
        "actions.js",
        "api.js",
        "depths.js",
        "dom.js",
        "list.js",
        "main.js",
        "operator/choice.js",
        "operator/confirm.js",
        "operator/dead-queues.js",
        "operator/figures.js",
        "operator/findings.js",
        "operator/groups.js",
        "operator/json.js",
        "operator/letters.js",
        "operator/message.js",
        "operator/overview.js",
        "operator/queue.js",
        "operator/reading.js",
        "places.js",
        "presses.js",
        "routing/address.js",
        "routing/fanouts.js",
        "routing/panel.js",
        "routing/parts.js",
        "routing/queues.js",
        "routing/receipt.js",
        "store.js",
        "words.js"
    ),
];

pub(super) fn routes() -> Router {
    let add = |routes: Router, &(path, media_type, text)| routes.route(path, get(([(CONTENT_TYPE, media_type)], text)));
    FILES.iter().copied().flatten().fold(Router::new(), add).method_not_allowed_fallback(api::wrong_method)
}
