//! Reads a job's [spool](super::spool) while it grows.

use std::fs::File;
use std::os::unix::fs::FileExt;

use tokio::io::{AsyncWriteExt, DuplexStream};

use super::spool::{self, SEGMENT_BYTES};
use crate::Job;

const READ_BYTES: usize = 32 << 10;

/// A stretch of a job's output.
#[derive(Debug, PartialEq, Eq)]
pub enum OutputPiece {
    Bytes(Vec<u8>),
    /// This many bytes are no longer kept.
    Dropped(u64),
}

/// A place in a job's output, from which it is read on.
pub struct JobOutput {
    job: Job,
    offset: u64,
    /// The segment that is open, with its number.
    segment: Option<(u64, File)>,
}

impl JobOutput {
    pub(super) fn new(job: Job, offset: u64) -> Self {
        Self { job, offset, segment: None }
    }

    /// How many bytes of the output lie before this place.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Waits for the next piece. It gives `None` once the job has ended and all is read. It is safe to cancel.
    pub async fn next(&mut self) -> Option<OutputPiece> {
        // A job that prints without pause must not keep other tasks from their turn.
        tokio::task::coop::consume_budget().await;
        loop {
            let has_ended = self.job.note_progress();
            let piece = self.next_ready();
            if piece.is_some() || has_ended {
                return piece;
            }
            self.job.progress().await;
        }
    }

    /// The next piece, if it is there already.
    pub fn next_ready(&mut self) -> Option<OutputPiece> {
        let number = self.offset / SEGMENT_BYTES;
        if self.segment.as_ref().is_none_or(|(open, _)| *open != number) {
            let Ok(file) = File::open(spool::segment_path(self.job.folder(), number)) else {
                return self.pass_over_segment(number);
            };
            self.segment = Some((number, file));
        }
        let (_, file) = self.segment.as_ref()?;
        let mut bytes = vec![0; READ_BYTES];
        let count = file.read_at(&mut bytes, self.offset % SEGMENT_BYTES).ok()?;
        if count == 0 {
            return None;
        }
        bytes.truncate(count);
        self.offset += count as u64;
        Some(OutputPiece::Bytes(bytes))
    }

    /// A segment that is missing has either been dropped, or is yet to come.
    fn pass_over_segment(&mut self, number: u64) -> Option<OutputPiece> {
        let later = spool::segment_after(self.job.folder(), number)?;
        // The supervisor may have written both since the segment was looked for.
        if spool::segment_path(self.job.folder(), number).exists() {
            return None;
        }
        let dropped_bytes = later * SEGMENT_BYTES - self.offset;
        self.offset += dropped_bytes;
        Some(OutputPiece::Dropped(dropped_bytes))
    }

    /// The rest of the output as a stream. The task that feeds it ends with the job, or with the stream.
    pub fn into_stream(mut self) -> DuplexStream {
        let (mut writer, reader) = tokio::io::duplex(READ_BYTES);
        tokio::spawn(async move {
            while let Some(OutputPiece::Bytes(bytes)) = self.next().await {
                if writer.write_all(&bytes).await.is_err() {
                    return;
                }
            }
        });
        reader
    }
}
