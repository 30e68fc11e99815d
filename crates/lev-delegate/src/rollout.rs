//! Finds Codex's permission mode, which it writes to its record of the thread and not to its output.
//!
//! Invariant: only what was written after the turn began counts. Everything here blocks on the disk.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use lev_protocol::MAX_FRAME_BYTES;
use serde::{Deserialize, Serialize};

use crate::json::lenient_structs;

/// Rollouts lie in folders by year, month and day.
const FOLDER_LEVELS: usize = 3;

lenient_structs! {
    struct RolloutRecord {
        #[serde(rename = "type")]
        kind: String,
        payload: TurnContext,
    }

    struct TurnContext {
        sandbox_policy: SandboxPolicy,
    }

    struct SandboxPolicy {
        #[serde(rename = "type")]
        mode: Option<String>,
    }
}

/// The file in which Codex records a thread, and how far it has been read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rollout {
    sessions: PathBuf,
    file: Option<PathBuf>,
    read_bytes: u64,
}

impl Rollout {
    /// Notes where the file ends now. Call this before Codex starts.
    pub fn before(codex_home: &Path, thread: Option<&str>) -> Self {
        let sessions = codex_home.join("sessions");
        let file = thread.and_then(|thread| find(&sessions, thread, FOLDER_LEVELS));
        let read_bytes = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |it| it.len());
        Self { sessions, file, read_bytes }
    }

    /// The mode of the present turn. It is `None` until Codex has written it.
    pub fn mode(&mut self, thread: &str) -> Option<String> {
        if self.file.is_none() {
            self.file = find(&self.sessions, thread, FOLDER_LEVELS);
        }
        let mut file = BufReader::new(File::open(self.file.as_ref()?).ok()?);
        file.seek(SeekFrom::Start(self.read_bytes)).ok()?;
        loop {
            let mut line = Vec::new();
            let count = file.by_ref().take(MAX_FRAME_BYTES as u64).read_until(b'\n', &mut line).ok()?;
            if !line.ends_with(b"\n") && count < MAX_FRAME_BYTES {
                return None;
            }
            self.read_bytes += count as u64;
            let record: RolloutRecord = serde_json::from_slice(&line).unwrap_or_default();
            if record.kind == "turn_context" {
                return record.payload.sandbox_policy.mode;
            }
        }
    }
}

/// Finds the thread's file, looking at the newest days first.
fn find(folder: &Path, thread: &str, levels: usize) -> Option<PathBuf> {
    let mut entries: Vec<_> = std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path()).collect();
    entries.sort();
    let mut newest_first = entries.into_iter().rev();
    if levels > 0 {
        return newest_first.find_map(|subfolder| find(&subfolder, thread, levels - 1));
    }
    let ending = format!("-{thread}.jsonl");
    newest_first.find(|path| path.to_str().is_some_and(|name| name.ends_with(&ending)) && path.is_file())
}
