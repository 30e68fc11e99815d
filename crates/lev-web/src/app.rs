//! What all requests share, and what a handler is given of one.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header;
use axum::http::request::Parts;
use lev_client::{Client, Link};
use lev_listener::Streams;
use lev_protocol::{Error, ErrorCode, Home, Operation, RunSummary, Summaries};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::access::{Device, Devices, SignInLinks, digest};
use crate::caps::{Caps, Choices};
use crate::guard::Origins;
use crate::overview::Overview;
use crate::pages::changes::Snapshots;
use crate::refusal::Refusal;
use crate::run_log::RunLogs;

const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub struct App {
    pub link: Link,
    pub origins: Origins,
    /// It differs by home, because the consoles of two homes on one machine get each other's cookies.
    pub cookie_name: String,
    pub devices: Devices,
    pub links: SignInLinks,
    pub caps: Caps,
    pub overview: watch::Sender<Overview>,
    pub run_logs: RunLogs,
    pub snapshots: Snapshots,
    pub streams: Streams,
    choices: Box<dyn Fn() -> Choices + Send + Sync>,
}

impl App {
    pub fn new(home: Home, origins: Origins, caps: Caps, choices: Box<dyn Fn() -> Choices + Send + Sync>) -> Self {
        let link = Link { home: home.clone(), name: "web".into(), may_start: false };
        Self {
            origins,
            cookie_name: format!("lev-{}", &digest(home.path().as_os_str().as_bytes())[..8]),
            devices: Devices::of(&home),
            links: SignInLinks::of(&home),
            caps,
            overview: watch::Sender::default(),
            run_logs: RunLogs::new(link.clone()),
            snapshots: Snapshots::default(),
            streams: Streams::new(KEEP_ALIVE),
            link,
            choices,
        }
    }

    pub async fn choices(self: &Arc<Self>) -> Result<Choices, Error> {
        let app = Arc::clone(self);
        blocking(move || (app.choices)()).await
    }

    /// Has every open page rendered again, after a change that the daemon's events do not tell.
    pub fn refresh_pages(&self) {
        self.overview.send_modify(|_| {});
    }
}

/// Does work that may take long on a thread where it holds up no other request.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Error::new(ErrorCode::Internal, format!("the console broke down on this request: {error}")))
}

/// A request from a device that is signed in.
#[derive(Clone)]
pub struct Visit {
    pub app: Arc<App>,
    pub device: Device,
    /// It asks for the changes of a page, and not for the page.
    pub wants_stream: bool,
}

impl Visit {
    /// A client under this device's name. It starts no daemon, so that looking at a page does not undo a stop.
    pub fn client(&self) -> Client {
        Client::new(Link { name: format!("web ({})", self.device.name), ..self.app.link.clone() })
    }

    pub async fn call<O: Operation>(&self, operation: O) -> Result<O::Reply, Error> {
        self.client().call(operation).await
    }

    /// The run with this whole id. The daemon is asked about one that the overview does not have yet.
    pub async fn run(&self, id: &str) -> Result<Arc<RunSummary>, Error> {
        let id = lev_protocol::RunId(id.into());
        let known = self.app.overview.borrow().run(&id).cloned();
        if let Some(run) = known {
            return Ok(run);
        }
        let found = self.call(Summaries { runs: vec![id] }).await?.pop();
        let missing = || Error::new(ErrorCode::NotFound, "there is no such run").with_hint("it may have been removed");
        found.map(Arc::new).ok_or_else(missing)
    }
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        let device = parts.extensions.get::<Device>().cloned().ok_or_else(Refusal::signed_out)?;
        let wants_stream = parts.headers.get(header::ACCEPT).is_some_and(|accept| accept == "text/event-stream");
        Ok(Self { app: Arc::clone(app), device, wants_stream })
    }
}

/// The variable parts of an address's path.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let found = axum::extract::Path::from_request_parts(parts, state).await;
        found.map(|path| Self(path.0)).map_err(unreadable_address)
    }
}

fn unreadable_address(why: impl std::fmt::Display) -> Refusal {
    Refusal::bad_request(format!("this address cannot be read: {why}"))
}

/// The fields of an address's query.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let fields = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        fields.map(Self).map_err(unreadable_address)
    }
}

/// The fields of a posted form.
pub struct Form<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Form<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let unreadable = |why: &dyn std::fmt::Display| Refusal::bad_request(format!("this form cannot be read: {why}"));
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        if !kind.is_some_and(|kind| kind.starts_with("application/x-www-form-urlencoded")) {
            return Err(unreadable(&"send it as application/x-www-form-urlencoded"));
        }
        // The guard has read it already, within its limit.
        let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.map_err(|error| unreadable(&error))?;
        serde_urlencoded::from_bytes(&body).map(Self).map_err(|error| unreadable(&error))
    }
}
