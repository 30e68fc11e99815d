//! Serves lev over HTTP, in four protocols: chat, A2A, AG-UI and the run line.
//!
//! Invariant: the server knows nothing of a thread that the daemon does not. Each request reads what it needs from the
//! journal, so the server can be restarted, or run twice, at any time.

mod a2a;
mod agui;
mod approvals;
mod callers;
mod chat;
mod config;
mod extract;
mod guard;
mod history;
mod history_cache;
mod json;
mod messages;
mod metrics;
mod operator;
mod refusal;
mod routes;
mod run_line;
mod session;
mod thread_update;
mod threads;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lev_client::{Client, Follower, Link};
use lev_listener::{AllowedHosts, Endpoint, Listener, Streams, Transport};
use lev_protocol::{Env, Error, ErrorCode, Home, Spawn, Status, Subscribe};

use callers::{Caller, Tokens};
pub use config::{Config, TokenEntry, bad_config};

/// How often a subscription is tried. A daemon can die between taking a connection and taking the subscription on it.
const SUBSCRIBE_TRIES: usize = 3;

/// What the command line chooses for the server.
pub struct Options {
    pub endpoint: Endpoint,
    /// What every thread starts from. Its `workdir` has no links in it, and is the root of the allowed ones.
    pub template: Spawn,
    /// The agent's name on the A2A agent card.
    pub agent_name: String,
    pub agent_description: String,
}

/// The state that all requests share.
struct App {
    home: Home,
    options: Options,
    config: Config,
    tokens: Tokens,
    /// The environment that runs are given. It holds no token.
    env: Env,
    allowed_hosts: AllowedHosts,
    streams: Streams,
    history_cache: history_cache::HistoryCache,
    response_counts: metrics::ResponseCounts,
}

type Shared = axum::extract::State<Arc<App>>;

impl App {
    fn link(&self, caller: &Caller) -> Link {
        Link { home: self.home.clone(), name: format!("{} through lev serve", caller.name), may_start: true }
    }

    /// What clients speak to reach the server.
    fn scheme(&self) -> &'static str {
        if self.options.endpoint.transport == Transport::Loopback { "http" } else { "https" }
    }

    fn client(&self, caller: &Caller) -> Client {
        Client::new(self.link(caller))
    }

    async fn follow(&self, caller: &Caller, request: Subscribe) -> Result<Follower, Error> {
        let link = self.link(caller);
        for _ in 1..SUBSCRIBE_TRIES {
            match Follower::start(&link, request.clone()).await {
                Err(error) if error.code == ErrorCode::NoDaemon => {}
                outcome => return outcome,
            }
        }
        Follower::start(&link, request).await
    }

    /// A client for the routes that report on the daemon, which must not start it.
    fn probe(&self) -> Client {
        Client::new(Link { home: self.home.clone(), name: "lev serve".into(), may_start: false })
    }
}

/// A server that has its port and a daemon, and does not answer yet.
pub struct Server {
    app: Arc<App>,
    pub listener: Listener,
    /// Where the token is, if neither the environment nor the config gave one.
    pub token_file: Option<PathBuf>,
}

impl Server {
    pub async fn bind(home: Home, mut options: Options, config: Config) -> Result<Self, Error> {
        let mut env = Env::capture();
        let (tokens, token_file) = Tokens::gather(&home, &config, &mut env)?;
        options.template.always_ask = config.approvals.keys().cloned().collect();
        let listener = Listener::bind(&options.endpoint).await?;

        // This starts the daemon if none is running.
        let link = Link { home: home.clone(), name: "lev serve".into(), may_start: true };
        Client::new(link).call(Status {}).await?;
        let app = App {
            allowed_hosts: AllowedHosts(
                [&config.allowed_hosts[..], std::slice::from_ref(&options.endpoint.host)].concat(),
            ),
            streams: Streams::new(Duration::from_secs_f64(config.keep_alive_secs)),
            history_cache: history_cache::HistoryCache::default(),
            response_counts: metrics::ResponseCounts::default(),
            home,
            options,
            config,
            tokens,
            env,
        };
        Ok(Self { app: Arc::new(app), listener, token_file })
    }

    /// Serves until the process ends. There is nothing to wind down: runs are the daemon's.
    pub async fn run(self) -> Result<(), Error> {
        let idle_time = Duration::from_secs_f64(self.app.config.idle_secs);
        match self.listener.serve(routes::router(self.app), idle_time).await {}
    }
}
