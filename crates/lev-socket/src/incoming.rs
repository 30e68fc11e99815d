//! The lines that one client sends, until it leaves or the server stops.

use std::os::fd::AsFd;

use interprocess::local_socket::tokio::Stream;
use lev_protocol::lines::{Line, LineReader};
use lev_protocol::{Frame, MAX_FRAME_BYTES};
use tokio::io::Interest;
use tokio::sync::watch;

use crate::frames::FrameWriter;

pub struct Incoming<'a> {
    stream: &'a Stream,
    lines: LineReader<&'a Stream>,
    writer: FrameWriter,
    stopping: watch::Receiver<bool>,
}

impl<'a> Incoming<'a> {
    pub fn new(stream: &'a Stream, writer: FrameWriter, stopping: watch::Receiver<bool>) -> Self {
        Self { stream, lines: LineReader::new(stream, MAX_FRAME_BYTES), writer, stopping }
    }

    /// The next line, or `None` when the connection is over. If that is because the server stops, the client is told.
    ///
    /// A script may close its sending side and still listen, so one that `is_listening` stays until it has closed both.
    pub async fn next(&mut self, is_listening: bool) -> Option<Line> {
        let line = async {
            let line = self.lines.next().await.ok().flatten();
            if line.is_none() && is_listening {
                let _ = hangup(self.stream).await;
            }
            line
        };
        tokio::select! {
            biased;
            _ = self.stopping.wait_for(|stopping| *stopping) => {}
            line = line => return line,
        }
        let _ = self.writer.send(Frame { stopping: Some(true), ..Frame::default() }).await;
        None
    }
}

/// Completes when the client has closed both directions.
async fn hangup(Stream::UdSocket(socket): &Stream) -> std::io::Result<()> {
    let descriptor = socket.as_fd().try_clone_to_owned()?;
    let watched = tokio::net::UnixStream::from_std(descriptor.into())?;
    while !watched.ready(Interest::WRITABLE).await?.is_write_closed() {
        // Forgets that it is writable, so that the next wait lasts until something changes.
        let _ = watched.try_io(Interest::WRITABLE, || Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
    }
    Ok(())
}
