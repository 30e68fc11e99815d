//! A job's output on disk, as its supervisor writes it.
//!
//! The output is cut into segments of one size, named `out`, `out.1` and so on, so an offset tells where its byte is.
//! A command keeps its first segment and its last two. An agent's stream must be whole, so it keeps all, up to a limit.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub(crate) const SEGMENT_BYTES: u64 = 4 << 20;
/// The most that an agent may print in one turn.
const MAX_WHOLE_BYTES: u64 = 1 << 30;
const FIRST_SEGMENT: &str = "out";

pub(crate) fn segment_path(folder: &Path, number: u64) -> PathBuf {
    if number == 0 { folder.join(FIRST_SEGMENT) } else { folder.join(format!("{FIRST_SEGMENT}.{number}")) }
}

/// The number of the first segment after this one that is still there.
pub(crate) fn segment_after(folder: &Path, number: u64) -> Option<u64> {
    let number_of = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix(FIRST_SEGMENT)?.strip_prefix('.')?.parse::<u64>().ok()
    };
    fs::read_dir(folder).ok()?.flatten().filter_map(number_of).filter(|other| *other > number).min()
}

pub(crate) struct Spool {
    folder: PathBuf,
    keeps_all: bool,
    segment: File,
    segment_number: u64,
    written_bytes: u64,
}

impl Spool {
    /// Fails if the folder has had a spool, which is what keeps a program from starting twice.
    pub fn create(folder: &Path, keeps_all: bool) -> io::Result<Self> {
        let segment = File::create_new(segment_path(folder, 0))?;
        Ok(Self { folder: folder.to_owned(), keeps_all, segment, segment_number: 0, written_bytes: 0 })
    }

    pub fn is_full(&self) -> bool {
        self.keeps_all && self.written_bytes >= MAX_WHOLE_BYTES
    }

    /// Moves the bytes to the disk. After an error, those that were not written are still in `bytes`.
    pub fn append(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        while !bytes.is_empty() {
            let number = self.written_bytes / SEGMENT_BYTES;
            if number != self.segment_number {
                self.begin_segment(number)?;
            }
            let room = (SEGMENT_BYTES - self.written_bytes % SEGMENT_BYTES) as usize;
            let count = self.segment.write(&bytes[..bytes.len().min(room)])?;
            self.written_bytes += count as u64;
            bytes.drain(..count);
        }
        Ok(())
    }

    fn begin_segment(&mut self, number: u64) -> io::Result<()> {
        self.segment = File::create(segment_path(&self.folder, number))?;
        self.segment_number = number;
        if !self.keeps_all && number > 2 {
            let _ = fs::remove_file(segment_path(&self.folder, number - 2));
        }
        Ok(())
    }
}
