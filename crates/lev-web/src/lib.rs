//! The web console: pages that show every run, and forms that answer and steer them.
//!
//! It is a client of the daemon like any other. It keeps an [`overview`] of all runs, and a [`run_log`] of each that is
//! looked at. [`pages`] are rendered from those, and [`live`] sends what has changed in one to the browser.
//!
//! Invariant: text reaches a page only through a template that escapes it, and only the [`guard`] lets a request in.

mod access;
mod actions;
mod app;
mod assets;
mod caps;
mod guard;
mod html;
mod live;
mod overview;
mod pages;
mod refusal;
mod routes;
mod run_log;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use lev_listener::{Endpoint, Listener, Transport};
use lev_protocol::{Error, ErrorCode, Home};

use access::Claim;
pub use access::{Device, Devices, LINK_LIFETIME, SignInLinks, running_console};
use app::App;
pub use caps::{Caps, Choices};
use guard::Origins;

/// How long a connection may stay open with no request on it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Options {
    pub endpoint: Endpoint,
    /// The origin at which other devices reach the console.
    pub public_url: Option<String>,
    pub caps: Caps,
    /// Reads what a new run can be given. It may block.
    pub choices: Box<dyn Fn() -> Choices + Send + Sync>,
}

/// A console that has its port, and does not answer yet.
pub struct Console {
    listener: Listener,
    app: Arc<App>,
    _claim: Claim,
    /// The origin that a browser on this machine uses.
    pub local_url: String,
    /// The origin that sign-in links name.
    pub url: String,
    /// Other devices can reach it, but its links name `localhost`.
    pub lacks_name: bool,
}

impl Console {
    pub async fn bind(home: Home, options: Options) -> Result<Self, Error> {
        let Options { endpoint, public_url, caps, choices } = options;
        if endpoint.transport == Transport::BehindProxy && public_url.is_none() {
            return Err(Error::new(
                ErrorCode::BadConfig,
                "--behind-proxy needs the address at which the proxy answers",
            )
            .with_hint("set `public_url` under [web] in the config"));
        }
        let is_everywhere =
            endpoint.host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
        let lacks_name = is_everywhere && public_url.is_none();
        let mut claim = Claim::take(&home)?;
        let listener = Listener::bind(&endpoint).await?;
        let origins = Origins::new(&endpoint, &listener, public_url);
        let url = origins.for_links().to_owned();
        let local_url = match endpoint.transport {
            Transport::Loopback => origins.own.clone(),
            Transport::Tls { .. } | Transport::BehindProxy => url.clone(),
        };
        claim.publish(&url)?;
        let app = Arc::new(App::new(home, origins, caps, choices));
        Ok(Self { listener, app, _claim: claim, local_url, url, lacks_name })
    }

    /// Where it listens, as an origin.
    pub fn address(&self) -> String {
        format!("{}://{}", self.listener.scheme(), self.listener.address)
    }

    pub async fn run(self) -> Infallible {
        tokio::task::spawn_blocking(html::highlight::load_grammars);
        tokio::spawn(overview::follow(self.app.link.clone(), self.app.overview.clone()));
        self.listener.serve(routes::router(self.app), IDLE_TIMEOUT).await
    }
}
