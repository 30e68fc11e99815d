//! The checks that every request passes, and the headers that every response gets.
//!
//! Invariant: a request that changes something has the console's own `Origin`, a device's cookie and that device's key.
//! The one exception is signing in, which has the origin and a link.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cookie::{Cookie, SameSite};
use lev_listener::{AllowedHosts, Endpoint, Listener, Upload, forbid_caching_and_sniffing};
use lev_protocol::text::excerpt;

use crate::access::Device;
use crate::app::App;
use crate::assets;
use crate::pages::sign_in;
use crate::refusal::Refusal;

const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_SIGN_IN_BYTES: usize = 4 << 10;
const KEY_HEADER: &str = "x-lev-key";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      manifest-src 'self'; worker-src 'self'; form-action 'self'; base-uri 'none'; \
                      frame-ancestors 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, some browsers would send `Origin: null` to the console itself.
    ("referrer-policy", "same-origin"),
];

/// The addresses under which the console answers.
pub struct Origins {
    /// The origin of its own socket.
    pub own: String,
    public: Option<String>,
    scheme: &'static str,
    hosts: AllowedHosts,
}

impl Origins {
    pub fn new(endpoint: &Endpoint, listener: &Listener, public: Option<String>) -> Self {
        let scheme = listener.scheme();
        let address = listener.address;
        let is_name = endpoint.host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_err();
        let own = if is_name {
            format!("{scheme}://{}:{}", endpoint.host, address.port())
        } else if address.ip().is_unspecified() {
            format!("{scheme}://localhost:{}", address.port())
        } else {
            format!("{scheme}://{address}")
        };
        let mut names = vec![endpoint.host.clone()];
        let public_uri = public.as_deref().and_then(|url| url.parse::<Uri>().ok());
        names.extend(public_uri.as_ref().and_then(Uri::host).map(str::to_owned));
        Self { own, public, scheme, hosts: AllowedHosts(names) }
    }

    pub fn for_links(&self) -> &str {
        self.public.as_deref().unwrap_or(&self.own)
    }

    fn is_own(&self, origin: &str, host: &str) -> bool {
        self.public.as_deref() == Some(origin) || origin.eq_ignore_ascii_case(&format!("{}://{host}", self.scheme))
    }
}

pub async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let accept = text_of(request.headers(), "accept").unwrap_or_default();
    let wants_page = request.method() == Method::GET && accept.contains("text/html");
    let mut response = match admit(&app, request).await {
        Ok(request) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    if wants_page && let Some(refusal) = response.extensions().get::<Refusal>() {
        response = refusal.as_page();
    }
    let headers = response.headers_mut();
    forbid_caching_and_sniffing(headers);
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn admit(app: &App, request: Request) -> Result<Request, Refusal> {
    let (mut parts, body) = request.into_parts();
    let upload = Upload::new(body);
    let host = app.origins.hosts.check(&parts.headers).map_err(|given| {
        let why = format!(
            "this console does not answer to `{}`; set `public_url` under [web] in the config, and start it again",
            excerpt(given, 100)
        );
        Refusal::new(StatusCode::MISDIRECTED_REQUEST, why)
    })?;
    let is_read = matches!(parts.method, Method::GET | Method::HEAD);
    let is_from_here = match text_of(&parts.headers, "origin") {
        Some(origin) => app.origins.is_own(origin, host),
        None => is_read && !is_embedded_elsewhere(&parts.headers),
    };
    if !is_from_here {
        return Err(Refusal::forbidden("this request comes from another site; use the console's own pages"));
    }

    let device = device_of(app, &parts);
    let is_public = parts.uri.path() == sign_in::PATH || assets::find(parts.uri.path()).is_some();
    if !is_public {
        check_device(device.as_ref(), &parts.headers, is_read)?;
    }
    if let Some(device) = device {
        parts.extensions.insert(device);
    }
    let limit_bytes = if is_public { MAX_SIGN_IN_BYTES } else { MAX_BODY_BYTES };
    let body = if is_read { Body::empty() } else { upload.read(limit_bytes).await? };
    Ok(Request::from_parts(parts, body))
}

/// Whether another site's page asks for this as a part of itself. A link from there is fine.
fn is_embedded_elsewhere(headers: &HeaderMap) -> bool {
    matches!(text_of(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
        && text_of(headers, "sec-fetch-mode") != Some("navigate")
}

fn check_device(device: Option<&Device>, headers: &HeaderMap, is_read: bool) -> Result<(), Refusal> {
    let device = device.ok_or_else(Refusal::signed_out)?;
    if is_read || headers.get(KEY_HEADER).is_some_and(|key| device.has_key(key.as_bytes())) {
        return Ok(());
    }
    Err(Refusal::forbidden("this browser has lost its key; sign in again with a link from `lev web link`"))
}

fn device_of(app: &App, parts: &Parts) -> Option<Device> {
    cookies(app, &parts.headers).iter().find_map(|cookie| app.devices.recognise(cookie))
}

/// The values of the console's cookie. A page on another port can have set one more of the same name.
fn cookies(app: &App, headers: &HeaderMap) -> Vec<String> {
    let mut values = Vec::new();
    for line in headers.get_all(header::COOKIE) {
        let line = String::from_utf8_lossy(line.as_bytes());
        let own = Cookie::split_parse(line).flatten().filter(|cookie| cookie.name() == app.cookie_name);
        values.extend(own.map(|cookie| cookie.value().to_owned()));
    }
    values
}

/// The `Set-Cookie` header for a browser that has just signed in.
pub fn new_cookie(app: &App, value: String, request: &HeaderMap) -> String {
    // Browsers keep none for longer. The console itself ends one that goes unused.
    let lifetime = cookie::time::Duration::days(400);
    let is_secure = text_of(request, "origin").is_some_and(|origin| origin.starts_with("https://"));
    // With `Strict`, a link in a notification would open as if signed out.
    let cookie = Cookie::build((app.cookie_name.clone(), value)).http_only(true).same_site(SameSite::Lax);
    cookie.secure(is_secure).path("/").max_age(lifetime).to_string()
}

fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
