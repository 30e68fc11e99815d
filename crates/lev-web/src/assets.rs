//! The files that are built into the binary. They hold nothing private, so they need no sign-in.

use std::sync::LazyLock;

use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

use crate::access::digest;
use crate::refusal::Refusal;

const SCRIPT: &str = "text/javascript; charset=utf-8";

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

static ASSETS: [Asset; 8] = [
    asset!("console.css", "text/css; charset=utf-8"),
    asset!("console.js", SCRIPT),
    asset!("worker.js", SCRIPT),
    asset!("offline.html", "text/html; charset=utf-8"),
    asset!("manifest.json", "application/manifest+json"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("icon-192.png", "image/png"),
    asset!("icon-512.png", "image/png"),
];

/// A query that changes with any asset, so that a browser can keep what it has fetched with it for good.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let contents: Vec<_> = ASSETS.iter().map(|asset| asset.content).collect();
    format!("v={}", &digest(contents.concat())[..12])
});

pub fn find(path: &str) -> Option<&'static Asset> {
    ASSETS.iter().find(|asset| asset.path == path)
}

pub fn versioned(path: &str) -> String {
    format!("{path}?{}", *VERSION)
}

/// Answers any request that no route has taken.
pub async fn serve(method: Method, uri: Uri) -> Result<Response, Refusal> {
    let asset = find(uri.path()).ok_or_else(|| Refusal::not_found("there is no such page"))?;
    if !matches!(method, Method::GET | Method::HEAD) {
        return Err(wrong_method().await);
    }
    let caching = if uri.query() == Some(&VERSION) { "max-age=31536000, immutable" } else { "no-cache" };
    Ok(([("content-type", asset.media_type), ("cache-control", caching)], asset.content).into_response())
}

pub async fn wrong_method() -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this address does not take that method; use the console's own pages")
}
