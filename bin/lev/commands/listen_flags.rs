//! The flags that say where `lev serve` and `lev web` listen, and what protects their traffic.

use std::path::PathBuf;

use lev_listener::{Endpoint, Transport};

const LOOPBACK: &str = "127.0.0.1";

#[derive(clap::Args, Default, PartialEq)]
pub struct ListenFlags {
    /// The address to listen on. Beyond loopback it needs --tls-cert or --behind-proxy [default: 127.0.0.1]
    #[arg(long)]
    host: Option<String>,
    /// Serve over TLS, with the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Say that a proxy in front does TLS, and that no one else can reach the port
    #[arg(long, conflicts_with = "tls_cert")]
    behind_proxy: bool,
}

impl ListenFlags {
    pub fn endpoint(self, port: u16) -> Endpoint {
        let transport = match (self.tls_cert, self.tls_key) {
            (Some(certificates), Some(key)) => Transport::Tls { certificates, key },
            _ if self.behind_proxy => Transport::BehindProxy,
            _ => Transport::Loopback,
        };
        Endpoint { host: self.host.unwrap_or_else(|| LOOPBACK.into()), port, transport }
    }
}
