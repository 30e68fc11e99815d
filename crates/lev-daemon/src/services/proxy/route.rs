//! The way to an allowed host: straight to the addresses that were checked, or through the caller's own proxy.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use lev_protocol::{Env, Host};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection in both directions.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) enum Route {
    Direct(Vec<SocketAddr>),
    Proxied { proxy: String, port: u16, authorization: Option<HeaderValue> },
}

/// The proxies that the caller's environment names.
pub(super) struct OuterProxies(Matcher);

impl OuterProxies {
    pub fn of(env: &Env) -> Self {
        let variable = |name: &str| env.get(name).or(env.get(&name.to_uppercase())).unwrap_or_default().to_owned();
        let matcher = Matcher::builder()
            .all(variable("all_proxy"))
            .http(variable("http_proxy"))
            .https(variable("https_proxy"))
            .no(variable("no_proxy"));
        Self(matcher.build())
    }

    /// `None` if the host is reached without one.
    pub fn route_for(&self, host: &Host, is_plain_http: bool) -> Result<Option<Route>, String> {
        if host.evident_address().is_some_and(|address| address.is_loopback()) {
            return Ok(None);
        }
        let scheme = if is_plain_http { "http" } else { "https" };
        let url: Uri = format!("{scheme}://{host}").parse().map_err(|_| "it is no valid address")?;
        let Some(outer) = self.0.intercept(&url) else { return Ok(None) };
        let (Some("http"), Some(name)) = (outer.uri().scheme_str(), outer.uri().host()) else {
            return Err("the caller's own proxy is not an http:// one, and lev can use no other kind".into());
        };
        Ok(Some(Route::Proxied {
            proxy: name.trim_matches(['[', ']']).to_owned(),
            port: outer.uri().port_u16().unwrap_or(80),
            authorization: outer.basic_auth().cloned(),
        }))
    }
}

impl Route {
    /// Connects to the host, or to the proxy on the way to it.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let connect = async {
            match self {
                Self::Direct(addresses) => TcpStream::connect(addresses.as_slice()).await,
                Self::Proxied { proxy, port, .. } => TcpStream::connect((proxy.as_str(), *port)).await,
            }
        };
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, connect).await??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// Opens a connection whose other end is the host itself.
    pub async fn open_tunnel(&self, host: &Host) -> io::Result<Box<dyn Stream>> {
        let stream = self.connect().await?;
        let Self::Proxied { authorization, .. } = self else { return Ok(Box::new(stream)) };

        let mut request = Request::connect(host.to_string()).header(HOST, host.to_string());
        if let Some(authorization) = authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        let response = sender.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("the caller's own proxy answered {}", response.status())));
        }
        let upgraded = hyper::upgrade::on(response).await.map_err(io::Error::other)?;
        Ok(Box::new(TokioIo::new(upgraded)))
    }
}
