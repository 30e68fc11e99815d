//! The process that holds a cell's namespaces open, and makes sockets in them for the daemon.
//!
//! Its standard input is a listening socket in its job's folder, which no command can see. Each connection carries one
//! request, and gets either a descriptor or the words of an error.
//!
//! Invariant: [`KeeperRequest`] and [`KeeperIdentity`] never change, because an old keeper meets a new daemon.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType};
use serde::{Deserialize, Serialize};

/// The name of the keeper's socket in its job's folder.
pub(crate) const SOCKET: &str = "keeper";
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// What the keeper prints once it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeeperIdentity {
    pub pid: i32,
    /// The inode of its mount namespace, by which a command knows that the pid is still the keeper's.
    pub mount_namespace: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum KeeperRequest {
    /// A socket that listens here. The same address gives the same socket again.
    Listen(SocketAddr),
    /// A TCP socket that is not connected yet.
    Socket { is_ipv6: bool },
}

pub(crate) fn own_mount_namespace() -> io::Result<u64> {
    Ok(std::fs::metadata("/proc/self/ns/mnt")?.ino())
}

pub(crate) fn main() -> io::Result<()> {
    let requests = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let identity = KeeperIdentity { pid: std::process::id().cast_signed(), mount_namespace: own_mount_namespace()? };
    io::stderr().write_all(format!("{}\n", serde_json::to_string(&identity)?).as_bytes())?;

    let mut listeners = HashMap::new();
    for mut connection in requests.incoming().flatten() {
        if let Err(error) = answer(&mut connection, &mut listeners) {
            let _ = connection.write_all(error.to_string().as_bytes());
        }
    }
    Ok(())
}

fn answer(connection: &mut UnixStream, listeners: &mut HashMap<SocketAddr, TcpListener>) -> io::Result<()> {
    let mut request = Vec::new();
    connection.read_to_end(&mut request)?;
    let socket: OwnedFd = match serde_json::from_slice(&request)? {
        KeeperRequest::Listen(address) => match listeners.entry(address) {
            Entry::Occupied(listener) => listener.get().try_clone()?.into(),
            Entry::Vacant(place) => place.insert(TcpListener::bind(address)?).try_clone()?.into(),
        },
        KeeperRequest::Socket { is_ipv6 } => {
            let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
            rustix::net::socket(family, SocketType::STREAM, None)?
        }
    };
    rustix::io::ioctl_fionbio(&socket, true)?;

    crate::descriptors::send(connection, socket.as_fd())
}

/// Puts a request to the keeper, from the daemon's side. It blocks. The socket that it gives does not.
pub(super) fn ask(mut connection: &UnixStream, request: &KeeperRequest) -> io::Result<OwnedFd> {
    connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
    connection.write_all(&serde_json::to_vec(request)?)?;
    connection.shutdown(Shutdown::Write)?;

    crate::descriptors::receive(connection, &mut [0; 512])
}
