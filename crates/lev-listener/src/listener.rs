//! Listens on a port, with or without TLS, and serves each connection.
//!
//! Invariant: no connection is taken in the clear beyond loopback, unless the user has said that a proxy does TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use lev_protocol::{Error, ErrorCode};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a server listens, and how its traffic is protected.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub transport: Transport,
}

/// What keeps others from reading a server's traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transport {
    /// It never leaves the machine.
    Loopback,
    /// The server does TLS, with these PEM files.
    Tls { certificates: PathBuf, key: PathBuf },
    /// A proxy in front of the server does TLS.
    BehindProxy,
}

/// A bound port that does not answer yet.
pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn bind(Endpoint { host, port, transport }: &Endpoint) -> Result<Self, Error> {
        let failed = |error: std::io::Error| {
            Error::new(ErrorCode::BadConfig, format!("cannot listen on {host}:{port}: {error}"))
                .with_hint("choose another --host or --port; --port 0 takes any free one")
        };
        let tls = match transport {
            Transport::Tls { certificates, key } => Some(tls_acceptor(certificates, key)?),
            Transport::Loopback | Transport::BehindProxy => None,
        };
        let name = host.trim_matches(['[', ']']);
        let addresses: Vec<_> = tokio::net::lookup_host((name, *port)).await.map_err(failed)?.collect();
        if *transport == Transport::Loopback && !addresses.iter().all(|it| it.ip().to_canonical().is_loopback()) {
            let message = format!("other machines can reach {host}, so secrets would cross the network in the clear");
            return Err(Error::new(ErrorCode::BadArgument, message)
                .with_hint("give --tls-cert and --tls-key, or --behind-proxy if a proxy in front does TLS"));
        }
        let socket = TcpListener::bind(&addresses[..]).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        Ok(Self { socket, tls, address })
    }

    /// What the port itself speaks: `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Serves until the process ends. A connection on which no request begins within `idle_time` is closed.
    pub async fn serve(mut self, router: Router, idle_time: Duration) -> Infallible {
        // `axum::serve` sets no such limit, so connections that never speak would use up the descriptors.
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(idle_time);
        let service = TowerToHyperService::new(router);
        loop {
            let (stream, _) = axum::serve::Listener::accept(&mut self.socket).await;
            // Deltas are small, and would otherwise wait for the acknowledgement of the one before.
            let _ = stream.set_nodelay(true);
            let Some(tls) = &self.tls else {
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
                continue;
            };
            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
            let http = http.clone();
            let service = service.clone();
            tokio::spawn(async move {
                if let Ok(Ok(stream)) = handshake.await {
                    let _ = http.serve_connection(TokioIo::new(stream), service).await;
                }
            });
        }
    }
}

fn tls_acceptor(certificates: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let chain =
        read_chain(certificates).map_err(|error| unreadable("certificate", certificates, "--tls-cert", error))?;
    let private_key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("key", key, "--tls-key", error))?;
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
        .map_err(|error| {
            let message = format!("cannot use {} with {}: {error}", certificates.display(), key.display());
            Error::new(ErrorCode::BadConfig, message).with_hint("the key must be that of the file's first certificate")
        })?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
    if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
}

fn unreadable(what: &str, path: &Path, flag: &str, error: pem::Error) -> Error {
    let why = match error {
        pem::Error::Io(error) => error.to_string(),
        pem::Error::NoItemsFound => "it holds none".into(),
        // The others quote the file, which may hold a key.
        _ => "it is damaged".into(),
    };
    Error::new(ErrorCode::BadConfig, format!("cannot read a {what} from {}: {why}", path.display()))
        .with_hint(format!("{flag} takes a PEM file with no password and no byte-order mark"))
}
