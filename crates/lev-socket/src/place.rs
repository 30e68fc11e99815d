//! The home's lock and the control socket's place.
//!
//! Invariant: the socket lies in a folder that only its owner can enter, and `control.sock` in the home leads to it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use interprocess::local_socket::tokio::Listener;
use interprocess::local_socket::{GenericFilePath, ListenerOptions, ToFsName};
use lev_protocol::{Error, ErrorCode, Home};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const MAX_PATH_BYTES: usize = if cfg!(target_os = "linux") { 107 } else { 103 };
/// How long to wait for a daemon that holds the lock to either serve or exit.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_RETRY: Duration = Duration::from_millis(5);

fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    let what = format!("cannot {verb} {}", path.display());
    move |error| Error::new(ErrorCode::Storage, format!("{what}: {error}")).with_hint("LEV_HOME chooses lev's folder")
}

/// Creates the home, owner-only, and locks it. Returns the home with links resolved.
pub async fn lock(home: &Home) -> Result<(Home, File), Error> {
    let home = Home::at(create_private_folder(home.path()).map_err(failed("create", home.path()))?);
    let opened = fs::OpenOptions::new().append(true).create(true).mode(0o600).open(home.lock());
    let file = opened.map_err(failed("open", &home.lock()))?;

    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok((home, file)),
            Err(fs::TryLockError::Error(error)) => return Err(failed("lock", &home.lock())(error)),
            Err(fs::TryLockError::WouldBlock) => {}
        }
        if daemon_answers(&fs::read_link(home.socket()).unwrap_or(home.socket())).await {
            let message = format!("a daemon is already running in {}", home.path().display());
            return Err(Error::new(ErrorCode::WrongState, message).with_hint("`lev daemon stop` stops it"));
        }
        if began.elapsed() > LOCK_TIMEOUT {
            let message = format!("another process holds {} and does not answer on the socket", home.lock().display());
            return Err(Error::new(ErrorCode::NoDaemon, message).with_hint("end that daemon; its runs are kept"));
        }
        tokio::time::sleep(LOCK_RETRY).await;
    }
}

/// Returns the folder's path with links resolved.
fn create_private_folder(path: &Path) -> io::Result<PathBuf> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    fs::canonicalize(path)
}

/// Whether a daemon answers on the socket.
///
/// A connection alone proves nothing: a child that a dead daemon had just forked holds the lock and the socket until it
/// starts its program.
async fn daemon_answers(socket: &Path) -> bool {
    let ask = async {
        let mut stream = tokio::net::UnixStream::connect(socket).await?;
        stream.write_all(b"{\"op\":\"hello\",\"protocol\":1}\n").await?;
        stream.read_u8().await
    };
    matches!(tokio::time::timeout(ANSWER_TIMEOUT, ask).await, Ok(Ok(_)))
}

/// The path asked for, else the home's own, else a short one when that is too long for a socket.
pub fn choose_path(home: &Home, asked: Option<PathBuf>) -> Result<PathBuf, Error> {
    match asked {
        Some(path) if path.as_os_str().len() > MAX_PATH_BYTES => {
            let message = format!("socket path is {} bytes and the limit is {MAX_PATH_BYTES}", path.as_os_str().len());
            Err(Error::new(ErrorCode::BadArgument, message).with_hint("choose a shorter one, or leave out --socket"))
        }
        Some(path) => Ok(path),
        None if home.socket().as_os_str().len() <= MAX_PATH_BYTES => Ok(home.socket()),
        None => {
            let uid = rustix::process::geteuid().as_raw();
            let folder = PathBuf::from(format!("/tmp/lev-{uid}"));
            let _ = fs::DirBuilder::new().mode(0o700).create(&folder);
            let metadata = fs::symlink_metadata(&folder).map_err(failed("create", &folder))?;
            if !metadata.is_dir() || metadata.uid() != uid || metadata.mode() & 0o077 != 0 {
                let message =
                    format!("{} is not a private folder of yours, so the socket cannot go there", folder.display());
                return Err(
                    Error::new(ErrorCode::Forbidden, message).with_hint("remove it, or choose a shorter LEV_HOME")
                );
            }
            let digest = Sha256::digest(home.path().as_os_str().as_encoded_bytes());
            Ok(folder.join(format!("{}.sock", hex::encode(&digest[..8]))))
        }
    }
}

/// Listens at `path`, in place of a dead daemon's socket, and links the home's `control.sock` to it.
pub fn bind(home: &Home, path: &Path) -> Result<Listener, Error> {
    let _ = fs::remove_file(home.socket());
    let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        let _ = fs::remove_file(path);
    }
    let name = path.to_fs_name::<GenericFilePath>().map_err(failed("listen on", path))?;
    let listener =
        ListenerOptions::new().name(name).reclaim_name(false).create_tokio().map_err(failed("listen on", path))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).map_err(failed("protect", path))?;
    if !home.socket().exists() {
        std::os::unix::fs::symlink(path, home.socket()).map_err(failed("create", &home.socket()))?;
    }
    Ok(listener)
}

pub fn remove(home: &Home, path: &Path) {
    let _ = fs::remove_file(path);
    let _ = fs::remove_file(home.socket());
}
