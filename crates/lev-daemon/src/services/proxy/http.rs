//! Speaks HTTP to a client of the proxy.
//!
//! Invariant: a request goes to the host in its target, and names no other.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use lev_protocol::Host;
use tokio::net::TcpStream;

use super::gate::{Gate, Refusal};
use super::route::{Route, Stream};
use super::tunnel;
use crate::services::threads::locked;

/// The headers that are about one connection, and so are not passed on.
const HOP_HEADERS: [&str; 5] = ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"];

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// A `CONNECT` that has been granted. Its bytes flow once the client's connection has left HTTP.
struct GrantedTunnel {
    host: Host,
    client: OnUpgrade,
    server: Box<dyn Stream>,
}

/// Serves one connection until it closes.
pub(super) async fn serve(client: TcpStream, gate: Arc<Gate>) {
    let granted = Mutex::new(None);
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request, &gate, &granted).await) });
    let mut server = hyper::server::conn::http1::Builder::new();
    // A client may close its sending side and still wait for the reply.
    server.half_close(true).preserve_header_case(true).auto_date_header(false);
    let _ = server.serve_connection(TokioIo::new(client), service).with_upgrades().await;

    let Some(GrantedTunnel { host, client, server }) = locked(&granted).take() else { return };
    if let Ok(client) = client.await {
        let _ = tunnel::join(TokioIo::new(client), server, &host, &gate).await;
    }
}

async fn answer(mut request: Request<Incoming>, gate: &Gate, granted: &Mutex<Option<GrantedTunnel>>) -> Reply {
    let is_tunnel = request.method() == Method::CONNECT;
    let Some(host) = target_of(request.uri(), is_tunnel) else {
        return text(StatusCode::BAD_REQUEST, "this is the sandbox's proxy; it takes CONNECT, and http:// addresses");
    };
    let route = match gate.admit(&host, !is_tunnel).await {
        Ok(route) => route,
        Err(Refusal::Forbidden(why)) => return text(StatusCode::FORBIDDEN, &why),
        Err(Refusal::Unreachable(why)) => return text(StatusCode::BAD_GATEWAY, &why),
    };
    let unreachable = |error: io::Error| text(StatusCode::BAD_GATEWAY, &format!("cannot reach {host}: {error}"));
    if !is_tunnel {
        return pass_on(request, &route).await.unwrap_or_else(unreachable);
    }
    match route.open_tunnel(&host).await {
        Ok(server) => {
            *locked(granted) = Some(GrantedTunnel { host, client: hyper::upgrade::on(&mut request), server });
            Response::new(Either::Right(Full::default()))
        }
        Err(error) => unreachable(error),
    }
}

fn target_of(uri: &Uri, is_tunnel: bool) -> Option<Host> {
    let port = match uri.scheme_str() {
        None if is_tunnel => uri.port_u16()?,
        Some("http") if !is_tunnel => uri.port_u16().unwrap_or(80),
        Some(_) | None => return None,
    };
    Host::new(uri.host()?, port)
}

/// Sends a plain request on, over a connection of its own.
async fn pass_on(mut request: Request<Incoming>, route: &Route) -> io::Result<Reply> {
    let uri = request.uri().clone();
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let host_and_port = authority.rsplit('@').next().unwrap_or_default();
    remove_hop_headers(request.headers_mut());
    request.headers_mut().insert(HOST, HeaderValue::from_str(host_and_port).map_err(io::Error::other)?);
    match route {
        Route::Direct(_) => *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
        Route::Proxied { authorization: Some(authorization), .. } => {
            request.headers_mut().insert(PROXY_AUTHORIZATION, authorization.clone());
        }
        Route::Proxied { authorization: None, .. } => {}
    }

    let stream = TokioIo::new(route.connect().await?);
    let handshake = hyper::client::conn::http1::Builder::new().preserve_header_case(true).handshake(stream);
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    // It ends when the response has been read or dropped.
    tokio::spawn(connection);
    let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
    remove_hop_headers(response.headers_mut());
    Ok(response.map(Either::Left))
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_HEADERS {
        headers.remove(name);
    }
}

fn text(status: StatusCode, message: &str) -> Reply {
    let mut response = Response::new(Either::Right(Full::from(format!("lev: {message}\n"))));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
