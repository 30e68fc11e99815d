//! Passes the bytes of a `CONNECT` in both directions.
//!
//! Many sites share an address, and TLS names the one that is meant. So a tunnel that begins with TLS must name the
//! host that was allowed.

use std::io;

use lev_protocol::Host;
use lev_protocol::text::excerpt;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::gate::Gate;
use super::route::Stream;

/// The first byte of a TLS handshake.
const HANDSHAKE_RECORD: u8 = 0x16;

/// Returns when both sides have closed, or one has failed.
pub(super) async fn join(client: impl Stream, server: impl Stream, host: &Host, gate: &Gate) -> io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let outward = async {
        let opening = read_opening(&mut from_client).await?;
        if let Err(why) = check_server_name(opening.server_name, host) {
            gate.refuse(host, &why);
            return Err(io::Error::other(why));
        }
        to_server.write_all(&opening.bytes).await?;
        copy_to_end(&mut from_client, &mut to_server).await
    };
    // In some protocols the server speaks first.
    tokio::try_join!(outward, copy_to_end(&mut from_server, &mut to_client))?;
    Ok(())
}

async fn copy_to_end(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    tokio::io::copy(from, to).await?;
    to.shutdown().await
}

/// The first bytes that a client sends.
struct Opening {
    bytes: Vec<u8>,
    /// The server that they name, if they are TLS and name one. It is an error if they are TLS that cannot be read.
    server_name: Result<Option<String>, rustls::Error>,
}

async fn read_opening(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Opening> {
    let mut bytes = Vec::with_capacity(4096);
    client.read_buf(&mut bytes).await?;
    if bytes.first() != Some(&HANDSHAKE_RECORD) {
        return Ok(Opening { bytes, server_name: Ok(None) });
    }

    // It takes no more than 64 KiB.
    let mut acceptor = Acceptor::default();
    let mut parsed_bytes = 0;
    loop {
        if parsed_bytes == bytes.len() && client.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        parsed_bytes += acceptor.read_tls(&mut &bytes[parsed_bytes..])?;
        let server_name = match acceptor.accept() {
            Ok(None) => continue,
            Ok(Some(accepted)) => Ok(accepted.client_hello().server_name().map(str::to_owned)),
            Err((error, _alert)) => Err(error),
        };
        return Ok(Opening { bytes, server_name });
    }
}

fn check_server_name(server_name: Result<Option<String>, rustls::Error>, host: &Host) -> Result<(), String> {
    match server_name {
        Ok(Some(name)) if Host::new(&name, host.port()).as_ref() != Some(host) => {
            Err(format!("its TLS asks for another host, {}", excerpt(&name, 80)))
        }
        Ok(_) => Ok(()),
        Err(error) => Err(format!("its TLS cannot be read ({error})")),
    }
}
