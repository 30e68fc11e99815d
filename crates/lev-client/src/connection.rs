//! One connection to the control socket.

use std::task::Poll;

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

const HELLO_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

pub(crate) type Incoming = Frame<Box<RawValue>, Box<RawValue>>;

pub(crate) struct Connection {
    lines: LineReader<ReadHalf<Stream>>,
    outgoing: WriteHalf<Stream>,
    home: Home,
    /// The daemon has said that it is stopping.
    pub was_stopped: bool,
}

pub fn not_running() -> Error {
    Error::new(ErrorCode::NoDaemon, "the daemon is not running").with_hint("start it with `lev daemon start`")
}

fn lost() -> Error {
    Error::new(ErrorCode::NoDaemon, "the connection to the daemon broke")
        .with_hint("`lev daemon status` says if it runs")
}

/// The home's own path may be too long to connect to, even as a link.
pub(crate) fn socket_path(home: &Home) -> std::path::PathBuf {
    std::fs::read_link(home.socket()).unwrap_or(home.socket())
}

impl Connection {
    pub async fn open(link: &Link) -> Result<Self, Error> {
        let (connection, welcome) = Self::greet(link).await?;
        versions::compare(&link.home, &welcome.release);
        Ok(connection)
    }

    pub async fn greet(link: &Link) -> Result<(Self, Welcome), Error> {
        let absent = |_| not_running();
        let path = socket_path(&link.home);
        let stream =
            Stream::connect(path.as_path().to_fs_name::<GenericFilePath>().map_err(absent)?).await.map_err(absent)?;
        // The caller's environment goes down this socket.
        if stream.peer_creds().ok().and_then(|peer| peer.euid()) != Some(rustix::process::geteuid().as_raw()) {
            return Err(Error::new(ErrorCode::Forbidden, format!("another user is serving {}", path.display())));
        }
        let (incoming, outgoing) = tokio::io::split(stream);
        let mut connection = Self {
            lines: LineReader::new(incoming, MAX_INCOMING_BYTES),
            outgoing,
            home: link.home.clone(),
            was_stopped: false,
        };
        let hello = Hello { protocol: PROTOCOL_VERSION, client: link.name.clone() };
        let mute = |_| {
            Error::new(ErrorCode::Internal, "the daemon does not answer")
                .with_hint("end its process; its runs are kept")
        };
        let welcome: Welcome =
            tokio::time::timeout(HELLO_TIMEOUT, connection.request(&hello.into())).await.map_err(mute)??;
        // A copy of a home has the link to the original's socket.
        let is_link = path != link.home.socket();
        if is_link && welcome.home.is_some() && welcome.home != link.home.path().canonicalize().ok() {
            return Err(not_running());
        }
        Ok((connection, welcome))
    }

    /// Between requests the daemon sends nothing, unless it is going away.
    pub async fn if_alive(mut self) -> Option<Self> {
        let quiet = {
            let mut next = std::pin::pin!(self.lines.next());
            std::future::poll_fn(|context| Poll::Ready(next.as_mut().poll(context).is_pending())).await
        };
        quiet.then_some(self)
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
        let Ok(Some(Line::Whole(line))) = self.lines.next().await else { return Err(lost()) };
        let mut frame: Incoming = serde_json::from_slice(&line)
            .map_err(|error| if error.is_eof() { lost() } else { versions::garbled(&self.home, &error) })?;
        self.was_stopped |= frame.stopping == Some(true);
        frame.error.take().map_or(Ok(frame), |error| Err(versions::explain(&self.home, error)))
    }
}
