//! The files that are built into the binary. They hold nothing private, so they need no sign-in.

use std::sync::LazyLock;

use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

use crate::access::digest;
use crate::refusal::Refusal;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// A later sheet overrides an earlier one.
const STYLE: &str = concat!(
    include_str!("../assets/style/base.css"),
    include_str!("../assets/style/controls.css"),
    include_str!("../assets/style/frame.css"),
    include_str!("../assets/style/requests.css"),
    include_str!("../assets/style/runs.css"),
    include_str!("../assets/style/run.css"),
    include_str!("../assets/style/diffs.css"),
    include_str!("../assets/style/usage.css"),
    include_str!("../assets/style/narrow.css"),
);

pub struct Asset {
    path: &'static str,
    media_type: &'static str,
    content: &'static [u8],
}

macro_rules! asset {
    ($name:literal, $media_type:expr) => {
        Asset {
            path: concat!("/", $name),
            media_type: $media_type,
            content: include_bytes!(concat!("../assets/", $name)),
        }
    };
}

static ASSETS: &[Asset] = &[
    Asset { path: "/console.css", media_type: "text/css; charset=utf-8", content: STYLE.as_bytes() },
    asset!("script/comments.js", SCRIPT),
    asset!("script/dom.js", SCRIPT),
    asset!("script/drafts.js", SCRIPT),
    asset!("script/forms.js", SCRIPT),
    asset!("script/lock.js", SCRIPT),
    asset!("script/main.js", SCRIPT),
    asset!("script/page.js", SCRIPT),
    asset!("script/scrolling.js", SCRIPT),
    asset!("script/status.js", SCRIPT),
    asset!("script/stream.js", SCRIPT),
    asset!("worker.js", SCRIPT),
    asset!("offline.html", "text/html; charset=utf-8"),
    asset!("manifest.json", "application/manifest+json"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("icon-192.png", "image/png"),
    asset!("icon-512.png", "image/png"),
];

/// A folder whose name changes with any asset, so that a browser can keep what it has fetched from there for good.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let contents: Vec<_> = ASSETS.iter().map(|asset| asset.content).collect();
    format!("/v-{}", &digest(contents.concat())[..12])
});

pub fn find(path: &str) -> Option<&'static Asset> {
    let path = path.strip_prefix(&*VERSION).unwrap_or(path);
    ASSETS.iter().find(|asset| asset.path == path)
}

pub fn versioned(path: &str) -> String {
    format!("{}{path}", *VERSION)
}

/// Answers any request that no route has taken.
pub async fn serve(method: Method, uri: Uri) -> Result<Response, Refusal> {
    let asset = find(uri.path()).ok_or_else(|| Refusal::not_found("there is no such page"))?;
    if !matches!(method, Method::GET | Method::HEAD) {
        return Err(wrong_method().await);
    }
    let caching = if uri.path().starts_with(&*VERSION) { "max-age=31536000, immutable" } else { "no-cache" };
    Ok(([("content-type", asset.media_type), ("cache-control", caching)], asset.content).into_response())
}

pub async fn wrong_method() -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this address does not take that method; use the console's own pages")
}
