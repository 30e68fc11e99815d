//! Reads newline-delimited frames with a bound on their size.

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::text::excerpt;
use crate::{Error, ErrorCode, Request};

const MAX_ID_BYTES: usize = 256;

/// What a [`LineReader`] has read.
#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Whole(Vec<u8>),
    /// A line over the limit. It is reported as soon as the limit is passed, and the rest is dropped as it arrives.
    TooLong,
}

impl Line {
    /// The request's id, as far as it can be read, and the request.
    pub fn into_request(self) -> (Option<Value>, Result<Request, Error>) {
        let bad = |why: String| Error::new(ErrorCode::BadFrame, excerpt(&why, 400));
        let Line::Whole(line) = self else {
            return (None, Err(Error::new(ErrorCode::TooLarge, "the frame is over the limit of 32 MiB")));
        };
        let mut fields = match serde_json::from_slice(&line) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => return (None, Err(bad("the frame is not a JSON object".into()))),
            Err(error) => return (None, Err(bad(format!("the frame is not JSON: {error}")))),
        };

        let id = fields.remove("id");
        if id.as_ref().is_some_and(|id| id.to_string().len() > MAX_ID_BYTES) {
            return (None, Err(bad(format!("`id` is over the limit of {MAX_ID_BYTES} bytes"))));
        }
        let request = serde_json::from_value(Value::Object(fields));
        (id, request.map_err(|error| bad(format!("the request is not valid: {error}"))))
    }
}

/// Reads lines from a stream, and never holds more than `max_bytes` of one.
pub struct LineReader<R> {
    source: BufReader<R>,
    line: Vec<u8>,
    max_bytes: usize,
    /// Whether the rest of a line that was too long is still to come.
    is_dropping: bool,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(source: R, max_bytes: usize) -> Self {
        Self { source: BufReader::new(source), line: Vec::new(), max_bytes, is_dropping: false }
    }

    /// The next line that is not blank, or `None` at the end. Safe to cancel.
    pub async fn next(&mut self) -> std::io::Result<Option<Line>> {
        loop {
            let ready = self.source.fill_buf().await?;
            if ready.is_empty() {
                return Ok(self.take_line());
            }
            let newline = ready.iter().position(|byte| *byte == b'\n');
            let ends_line = newline.is_some();
            let piece = &ready[..newline.unwrap_or(ready.len())];
            let read_bytes = if ends_line { piece.len() + 1 } else { piece.len() };

            if self.is_dropping {
                self.source.consume(read_bytes);
                self.is_dropping = !ends_line;
                continue;
            }
            if self.line.len() + piece.len() > self.max_bytes {
                self.source.consume(read_bytes);
                self.is_dropping = !ends_line;
                self.line = Vec::new();
                return Ok(Some(Line::TooLong));
            }

            self.line.extend_from_slice(piece);
            self.source.consume(read_bytes);
            if ends_line && let Some(line) = self.take_line() {
                return Ok(Some(line));
            }
        }
    }

    /// Takes what has been gathered, and returns it unless it is blank.
    fn take_line(&mut self) -> Option<Line> {
        let line = std::mem::take(&mut self.line);
        if line.trim_ascii().is_empty() { None } else { Some(Line::Whole(line)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_line_is_reported_once_and_the_next_is_read() {
        let input = format!("one\r\n\n{}\nlast", "x".repeat(50_000));
        let mut reader = LineReader::new(input.as_bytes(), 10);
        let mut lines = Vec::new();
        while let Some(line) = reader.next().await.unwrap() {
            lines.push(line);
        }
        assert_eq!(lines, [Line::Whole(b"one\r".into()), Line::TooLong, Line::Whole(b"last".into())]);
    }
}
