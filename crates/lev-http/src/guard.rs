//! What every request passes before a handler sees it: `Host`, `Origin`, the token and the size of its body.

use std::net::IpAddr;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::body::Upload;
use crate::refusal::{Code, Handled, Refusal, quoted};
use crate::{App, Shared, routes};

/// The address under which the client reached this server, with no final slash.
#[derive(Clone)]
pub struct BaseUrl(pub String);

pub async fn guard(app: Shared, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let (origin, upload) = (head.headers.get(header::ORIGIN).cloned(), Upload::new(body));
    let is_allowed = |origin: &HeaderValue| {
        app.config.allowed_origins.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    };
    let mut response = match origin {
        Some(origin) if !is_allowed(&origin) => {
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
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    app.response_counts.count(response.status());
    response
}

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
        body = upload.read().await?;
    }
    head.extensions.insert(base);
    Ok(next.run(Request::from_parts(head, body)).await)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Any IP address passes, because only a name can be pointed at this server by someone else's DNS.
fn base_url(app: &App, headers: &HeaderMap) -> Result<BaseUrl, Refusal> {
    let given = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_known = |host: &str| {
        let mut names = app.config.allowed_hosts.iter().map(String::as_str).chain(["localhost", &app.options.host]);
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host))
    };
    if given.contains('@') || !given.parse::<Authority>().is_ok_and(|it| is_known(it.host())) {
        let why = format!("this server does not answer to {}; `allowed_hosts` in [serve] adds a name", quoted(given));
        return Err(Refusal::new(Code::HostNotAllowed, why));
    }
    let public = app.config.public_url.as_deref().map(|url| url.trim_end_matches('/').to_owned());
    Ok(BaseUrl(public.unwrap_or_else(|| format!("http://{given}"))))
}
