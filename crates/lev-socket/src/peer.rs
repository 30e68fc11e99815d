//! Who is at the other end of a connection, and the rules that it must keep.

use interprocess::local_socket::tokio::Stream;
use lev_protocol::text::excerpt;
use lev_protocol::{Error, ErrorCode, Hello, PROTOCOL_VERSION};

const MAX_SUBSCRIPTIONS: usize = 1024;

/// The client's process, if that is known. It fails for a client of another user.
pub fn own_users_pid(Stream::UdSocket(socket): &Stream) -> Result<Option<i32>, Error> {
    // Tokio knows the peer's pid on macOS too.
    match socket.inner().peer_cred() {
        Ok(peer) if peer.uid() == rustix::process::geteuid().as_raw() => Ok(peer.pid()),
        Ok(_) | Err(_) => Err(Error::new(ErrorCode::Forbidden, "this daemon belongs to another user")),
    }
}

/// The name by which others know the client. It fails if the two have no protocol in common.
pub fn client_name(hello: &Hello) -> Result<String, Error> {
    if hello.protocol == 0 {
        let message = format!("there is no protocol 0; this daemon speaks up to {PROTOCOL_VERSION}");
        return Err(Error::new(ErrorCode::UnsupportedVersion, message));
    }
    Ok(if hello.client.trim().is_empty() { "a script".into() } else { excerpt(&hello.client, 60) })
}

/// The refusal of a request that comes before `hello`.
pub fn no_hello() -> Error {
    Error::new(ErrorCode::BadFrame, "the first request must be `hello`")
        .with_hint(format!(r#"send {{"op":"hello","protocol":{PROTOCOL_VERSION}}}"#))
}

/// Fails if a connection with this many subscriptions may have no more.
pub fn check_room(subscriptions: usize) -> Result<(), Error> {
    if subscriptions >= MAX_SUBSCRIPTIONS {
        let message = format!("a connection has a limit of {MAX_SUBSCRIPTIONS} subscriptions");
        return Err(Error::new(ErrorCode::TooLarge, message));
    }
    Ok(())
}
