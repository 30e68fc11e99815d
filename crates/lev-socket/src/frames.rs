//! Writes replies and events to one client, a frame to a line.

use std::sync::Arc;

use interprocess::local_socket::tokio::Stream;
use lev_protocol::{Error, ErrorCode, Frame};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;

/// A longer event is sent from the copy that all subscribers share.
const MAX_COPIED_BYTES: usize = 16 << 10;

/// The outcome of a request, with its value as JSON.
pub type EncodedReply = Result<Box<RawValue>, Error>;

pub fn encode(reply: Result<impl Serialize, Error>) -> EncodedReply {
    to_raw_value(&reply?).map_err(|error| Error::new(ErrorCode::Internal, format!("cannot encode the reply: {error}")))
}

/// The sending half of a connection. Its subscriptions share it, and their frames never mix.
#[derive(Clone)]
pub struct FrameWriter(Arc<Mutex<Arc<Stream>>>);

fn write_failed(error: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorCode::Internal, format!("cannot write to the client: {error}"))
}

async fn write(mut stream: &Stream, bytes: &[u8]) -> Result<(), Error> {
    stream.write_all(bytes).await.map_err(|error| write_failed(&error))
}

impl FrameWriter {
    pub fn new(stream: Arc<Stream>) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    pub async fn send(&self, frame: Frame<&RawValue, &RawValue>) -> Result<(), Error> {
        let mut line = serde_json::to_vec(&frame).map_err(|error| write_failed(&error))?;
        line.push(b'\n');
        let stream = self.0.lock().await;
        write(&stream, &line).await
    }

    /// Answers the request with this `id`.
    pub async fn reply(&self, id: Option<Value>, reply: EncodedReply) -> Result<(), Error> {
        let frame = match &reply {
            Ok(value) => Frame { id, ok: Some(&**value), ..Frame::default() },
            Err(error) => Frame { id, error: Some(error.clone()), ..Frame::default() },
        };
        self.send(frame).await
    }

    /// Sends each event as the `event` of a [`Frame`], without encoding it again.
    pub async fn send_events(&self, id: Option<&Value>, events: &[&RawValue]) -> Result<(), Error> {
        let frame_start = match id {
            Some(id) => format!(r#"{{"id":{id},"event":"#),
            None => r#"{"event":"#.to_owned(),
        };
        let stream = self.0.lock().await;
        let mut lines = Vec::new();
        for event in events {
            let json = event.get().as_bytes();
            lines.extend_from_slice(frame_start.as_bytes());
            if json.len() > MAX_COPIED_BYTES {
                write(&stream, &std::mem::take(&mut lines)).await?;
                write(&stream, json).await?;
            } else {
                lines.extend_from_slice(json);
            }
            lines.extend_from_slice(b"}\n");
        }
        write(&stream, &lines).await
    }
}
