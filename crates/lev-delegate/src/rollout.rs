//! Finds Codex's permission mode, which it writes to its record of the thread and not to its output.
//!
//! Invariant: only what was written after the turn began counts. Everything here blocks on the disk.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;

/// Year, month and day.
const FOLDER_LEVELS: usize = 3;

#[derive(Clone)]
pub(crate) struct Rollout {
    sessions: PathBuf,
    file: Option<PathBuf>,
    read_bytes: u64,
}

impl Rollout {
    /// Call this before Codex starts.
    pub fn before(codex_home: &Path, thread: Option<&str>) -> Self {
        let sessions = codex_home.join("sessions");
        let file = thread.and_then(|thread| find(&sessions, thread, FOLDER_LEVELS));
        let read_bytes = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |it| it.len());
        Self { sessions, file, read_bytes }
    }

    /// `None` until Codex has written it.
    pub fn mode(&mut self, thread: &str) -> Option<String> {
        self.file = self.file.take().or_else(|| find(&self.sessions, thread, FOLDER_LEVELS));
        let mut file = BufReader::new(File::open(self.file.as_ref()?).ok()?);
        file.seek(SeekFrom::Start(self.read_bytes)).ok()?;
        loop {
            let (mut line, limit) = (Vec::new(), lev_protocol::MAX_FRAME_BYTES);
            let count = file.by_ref().take(limit as u64).read_until(b'\n', &mut line).ok()?;
            if !line.ends_with(b"\n") && count < limit {
                return None;
            }
            self.read_bytes += count as u64;
            let record: Value = serde_json::from_slice(&line).unwrap_or_default();
            if record["type"] == "turn_context" {
                return record["payload"]["sandbox_policy"]["type"].as_str().map(str::to_owned);
            }
        }
    }
}

/// Looks at the newest days first.
fn find(folder: &Path, thread: &str, levels: usize) -> Option<PathBuf> {
    let mut entries: Vec<_> = std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path()).collect();
    entries.sort();
    entries.into_iter().rev().find_map(|path| match levels {
        0 => (path.to_str()?.ends_with(&format!("-{thread}.jsonl")) && path.is_file()).then_some(path),
        _ => find(&path, thread, levels - 1),
    })
}
