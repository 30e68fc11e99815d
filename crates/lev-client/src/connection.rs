//! One connection to the control socket.

use std::path::{Path, PathBuf};
use std::task::Poll;
use std::time::Duration;

use interprocess::local_socket::tokio::Stream;
use interprocess::local_socket::traits::StreamCommon as _;
use interprocess::local_socket::traits::tokio::Stream as _;
use interprocess::local_socket::{GenericFilePath, ToFsName};
use lev_protocol::lines::{Line, LineReader};
use lev_protocol::{Error, ErrorCode, Frame, Hello, Home, MAX_FRAME_BYTES, PROTOCOL_VERSION, Request, Welcome};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};

use crate::{Link, versions};

/// An event wraps a message or a reply that may itself be near its limit.
const MAX_INCOMING_BYTES: usize = 16 * MAX_FRAME_BYTES;

const HELLO_TIMEOUT: Duration = Duration::from_secs(20);

/// A frame from the daemon, with its reply or event still as JSON.
pub(crate) type Incoming = Frame<Box<RawValue>, Box<RawValue>>;

/// A connection on which the daemon has answered `hello`.
pub(crate) struct Connection {
    lines: LineReader<ReadHalf<Stream>>,
    outgoing: WriteHalf<Stream>,
    home: Home,
    /// The daemon has said that it is stopping.
    pub was_stopped: bool,
    /// The last frame was an error.
    pub has_refused: bool,
}

pub fn not_running() -> Error {
    Error::new(ErrorCode::NoDaemon, "the daemon is not running").with_hint("start it with `lev daemon start`")
}

fn lost() -> Error {
    Error::new(ErrorCode::NoDaemon, "the connection to the daemon broke")
        .with_hint("`lev daemon status` says if it runs")
}

/// Where the daemon listens. The link is followed here, since the home's own path may be too long to connect to.
pub(crate) fn socket_path(home: &Home) -> PathBuf {
    std::fs::read_link(home.socket()).unwrap_or(home.socket())
}

/// Refuses a socket that another user serves, because the caller's environment goes down it.
async fn connect_to_own_daemon(path: &Path) -> Result<Stream, Error> {
    let name = path.to_fs_name::<GenericFilePath>().map_err(|_| not_running())?;
    let stream = Stream::connect(name).await.map_err(|_| not_running())?;
    let peer_uid = stream.peer_creds().ok().and_then(|peer| peer.euid());
    if peer_uid != Some(rustix::process::geteuid().as_raw()) {
        return Err(Error::new(ErrorCode::Forbidden, format!("another user is serving {}", path.display())));
    }
    Ok(stream)
}

impl Connection {
    pub async fn open(link: &Link) -> Result<Self, Error> {
        let (connection, welcome) = Self::greet(link).await?;
        versions::warn_if_different(&link.home, &welcome.release);
        Ok(connection)
    }

    /// Connects and says `hello`, with no warning about the daemon's release.
    pub async fn greet(link: &Link) -> Result<(Self, Welcome), Error> {
        let path = socket_path(&link.home);
        let stream = connect_to_own_daemon(&path).await?;
        let (incoming, outgoing) = tokio::io::split(stream);
        let mut connection = Self {
            lines: LineReader::new(incoming, MAX_INCOMING_BYTES),
            outgoing,
            home: link.home.clone(),
            was_stopped: false,
            has_refused: false,
        };

        let hello = Hello { protocol: PROTOCOL_VERSION, client: link.name.clone() }.into();
        let Ok(reply) = tokio::time::timeout(HELLO_TIMEOUT, connection.request::<Welcome>(&hello)).await else {
            let error = Error::new(ErrorCode::Internal, "the daemon does not answer");
            return Err(error.with_hint("end its process; its runs are kept"));
        };
        let welcome = reply?;

        // A copy of a home has the link to the original's socket.
        let is_link = path != link.home.socket();
        if is_link && welcome.home != link.home.path().canonicalize().ok() {
            return Err(not_running());
        }
        Ok((connection, welcome))
    }

    /// Whether the connection can take another request. Between requests the daemon sends nothing, unless it is going
    /// away.
    pub async fn is_alive(&mut self) -> bool {
        let mut next = std::pin::pin!(self.lines.next());
        std::future::poll_fn(|context| Poll::Ready(next.as_mut().poll(context).is_pending())).await
    }

    pub async fn request<Reply: DeserializeOwned>(&mut self, request: &Request) -> Result<Reply, Error> {
        let unsendable = |error| Error::new(ErrorCode::BadArgument, format!("cannot send the request: {error}"));
        let mut line = serde_json::to_vec(request).map_err(unsendable)?;
        if line.len() > MAX_FRAME_BYTES {
            let error = Error::new(ErrorCode::TooLarge, "the request is over the limit of 32 MiB");
            return Err(error.with_hint("name large files in the task, and let the agent read them"));
        }
        line.push(b'\n');
        // If the write fails, what the daemon said last tells why.
        let _ = self.outgoing.write_all(&line).await;
        loop {
            if let Some(reply) = self.next().await?.ok {
                return serde_json::from_str(reply.get()).map_err(|error| versions::garbled(&self.home, &error));
            }
        }
    }

    /// The next frame. One that holds an error is returned as that error.
    pub async fn next(&mut self) -> Result<Incoming, Error> {
        self.has_refused = false;
        let Ok(Some(Line::Whole(line))) = self.lines.next().await else { return Err(lost()) };
        let mut frame: Incoming = match serde_json::from_slice(&line) {
            Ok(frame) => frame,
            Err(error) if error.is_eof() => return Err(lost()),
            Err(error) => return Err(versions::garbled(&self.home, &error)),
        };
        if frame.stopping == Some(true) {
            self.was_stopped = true;
        }
        self.has_refused = frame.error.is_some();
        match frame.error.take() {
            Some(error) => Err(versions::explain(&self.home, error)),
            None => Ok(frame),
        }
    }
}
