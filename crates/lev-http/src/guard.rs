//! Checks every request before a handler sees it: its `Host`, its `Origin`, its token and the size of its body.

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use lev_listener::{Upload, forbid_caching_and_sniffing};
use lev_protocol::MAX_FRAME_BYTES;

use crate::refusal::{Code, Handled, Refusal, quoted};
use crate::{App, Shared, routes};

/// The address under which the client reached this server, with no final slash.
#[derive(Clone)]
pub struct BaseUrl(pub String);

pub async fn guard(app: Shared, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let origin = head.headers.get(header::ORIGIN).cloned();
    let upload = Upload::new(body);
    let mut response = match origin {
        Some(origin) if !is_allowed_origin(&app, &origin) => {
            let origin = quoted(&String::from_utf8_lossy(origin.as_bytes()));
            let why = format!("pages from {origin} may not call this server; `allowed_origins` in [serve] lets them");
            Refusal::new(Code::OriginNotAllowed, why).into_response()
        }
        Some(origin) => {
            let mut response = admit(&app, head, upload, next).await.into_response();
            let headers = response.headers_mut();
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("x-thread-id"));
            response
        }
        None => admit(&app, head, upload, next).await.into_response(),
    };
    forbid_caching_and_sniffing(response.headers_mut());
    app.response_counts.count(response.status());
    response
}

fn is_allowed_origin(app: &App, origin: &HeaderValue) -> bool {
    app.config.allowed_origins.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
}

/// Checks the host and the token, reads the body, and calls the handler. It answers a CORS preflight itself.
async fn admit(app: &App, mut head: Parts, upload: Upload, next: Next) -> Handled {
    let base = base_url(app, &head.headers)?;
    if head.method == Method::OPTIONS && head.headers.contains_key(header::ORIGIN) {
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, last-event-id, a2a-version"),
            (header::ACCESS_CONTROL_MAX_AGE, "600"),
        ];
        return Ok((StatusCode::NO_CONTENT, allowed).into_response());
    }
    let mut body = Body::empty();
    if !routes::PUBLIC.contains(&head.uri.path()) {
        let caller = bearer(&head.headers).and_then(|token| app.tokens.holder(token)).ok_or_else(|| {
            Refusal::new(Code::Unauthorized, "the token is missing or unknown; send `Authorization: Bearer TOKEN`")
        })?;
        head.extensions.insert(caller.clone());
        body = upload.read(MAX_FRAME_BYTES).await?;
    }
    head.extensions.insert(base);
    Ok(next.run(Request::from_parts(head, body)).await)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(token.trim())
}

/// Checks the `Host` header, and returns the address that links to this server start with.
fn base_url(app: &App, headers: &HeaderMap) -> Result<BaseUrl, Refusal> {
    let host = app.allowed_hosts.check(headers).map_err(|given| {
        let why = format!("this server does not answer to {}; `allowed_hosts` in [serve] adds a name", quoted(given));
        Refusal::new(Code::HostNotAllowed, why)
    })?;
    match &app.config.public_url {
        Some(url) => Ok(BaseUrl(url.trim_end_matches('/').to_owned())),
        None => Ok(BaseUrl(format!("{}://{host}", app.scheme()))),
    }
}
