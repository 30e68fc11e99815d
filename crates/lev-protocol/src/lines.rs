//! Reads newline-delimited frames with a bound on their size.

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Whole(Vec<u8>),
    /// Reported as soon as the limit is passed. The rest of that line is dropped as it arrives.
    TooLong,
}

pub struct LineReader<R> {
    source: BufReader<R>,
    line: Vec<u8>,
    max_bytes: usize,
    dropping: bool,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(source: R, max_bytes: usize) -> Self {
        Self { source: BufReader::new(source), line: Vec::new(), max_bytes, dropping: false }
    }

    /// The next line that is not blank, or `None` at the end. Safe to cancel.
    pub async fn next(&mut self) -> std::io::Result<Option<Line>> {
        loop {
            let ready = self.source.fill_buf().await?;
            let at_end = ready.is_empty();
            let newline = ready.iter().position(|byte| *byte == b'\n');
            let length = newline.unwrap_or(ready.len());
            let overflows = !self.dropping && self.line.len() + length > self.max_bytes;
            if !self.dropping && !overflows {
                self.line.extend_from_slice(&ready[..length]);
            }
            self.source.consume(length + usize::from(newline.is_some()));
            self.dropping = (self.dropping || overflows) && newline.is_none();
            if overflows {
                self.line = Vec::new();
                return Ok(Some(Line::TooLong));
            }
            if newline.is_some() || at_end {
                let line = std::mem::take(&mut self.line);
                if !line.trim_ascii().is_empty() {
                    return Ok(Some(Line::Whole(line)));
                }
                if at_end {
                    return Ok(None);
                }
            }
        }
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
