//! Keeps what was typed in a project's chats, in one file for all projects.
//!
//! Invariant: only the user can read the file, it has a bounded size, and two chats lose none of each other's entries.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// When the file passes this size, its older half is dropped.
const MAX_FILE_BYTES: usize = 1 << 20;
/// A longer message is remembered only until the chat ends.
const MAX_ENTRY_BYTES: usize = 16 << 10;
const MAX_ENTRIES: usize = 1000;

/// One line of the file.
#[derive(Serialize, Deserialize)]
struct Entry {
    project: String,
    text: String,
}

/// A project's earlier messages, and the place among them that the arrow keys have reached.
pub struct History {
    file: PathBuf,
    project: String,
    /// The oldest is first.
    entries: Vec<String>,
    /// The entry that is in the editor. It is the number of entries while none is.
    position: usize,
    /// What was in the editor before an entry took its place.
    draft: String,
}

impl History {
    /// A file that is missing gives an empty history, and a line that is damaged is passed over.
    pub fn load(file: PathBuf, project: String) -> Self {
        let content = std::fs::read(&file).unwrap_or_default();
        let mut history = Self { file, project, entries: Vec::new(), position: 0, draft: String::new() };
        for line in content.split(|byte| *byte == b'\n') {
            if let Ok(entry) = serde_json::from_slice::<Entry>(line)
                && entry.project == history.project
            {
                history.remember(entry.text);
            }
        }
        history
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    pub fn entries(&self) -> &[String] {
        &self.entries
    }

    fn remember(&mut self, text: String) {
        self.entries.retain(|entry| *entry != text);
        if self.entries.len() == MAX_ENTRIES {
            self.entries.remove(0);
        }
        self.entries.push(text);
        self.rewind();
    }

    /// Has the arrow keys start from the newest entry again.
    pub fn rewind(&mut self) {
        self.position = self.entries.len();
    }

    pub fn add(&mut self, text: &str) -> io::Result<()> {
        self.remember(text.to_owned());
        if text.len() > MAX_ENTRY_BYTES {
            return Ok(());
        }
        let mut line = serde_json::to_vec(&Entry { project: self.project.clone(), text: text.to_owned() })?;
        line.push(b'\n');
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&self.file)?;
        file.lock()?;
        if file.metadata()?.len() > MAX_FILE_BYTES as u64 {
            drop_older_half(&mut file)?;
        }
        file.write_all(&line)
    }

    /// Steps to the entry before. `typed` is what the editor holds, which [`Self::newer`] comes back to.
    pub fn older(&mut self, typed: &str) -> Option<&str> {
        if self.position == self.entries.len() {
            typed.clone_into(&mut self.draft);
        }
        self.position = self.position.checked_sub(1)?;
        Some(&self.entries[self.position])
    }

    pub fn newer(&mut self) -> Option<&str> {
        if self.position == self.entries.len() {
            return None;
        }
        self.position += 1;
        Some(self.entries.get(self.position).unwrap_or(&self.draft))
    }
}

fn drop_older_half(file: &mut File) -> io::Result<()> {
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    let newer = &content[content.len().saturating_sub(MAX_FILE_BYTES / 2)..];
    let line_start = newer.iter().position(|byte| *byte == b'\n').map_or(newer.len(), |newline| newline + 1);
    file.set_len(0)?;
    file.write_all(&newer[line_start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_stays_bounded_and_gives_each_project_its_own_newest_entries() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("history");
        let mut history = History::load(file.clone(), "/a".into());
        for number in 0..200 {
            history.add(&format!("{number} {}", "x".repeat(10_000))).unwrap();
        }
        History::load(file.clone(), "/b".into()).add("other").unwrap();
        history.add("two\nlines").unwrap();
        assert!(file.metadata().unwrap().len() < (MAX_FILE_BYTES + MAX_ENTRY_BYTES) as u64);

        let mut history = History::load(file, "/a".into());
        assert_eq!(history.older("draft"), Some("two\nlines"));
        assert!(history.older("two\nlines").unwrap().starts_with("199 "));
        history.newer();
        assert_eq!(history.newer(), Some("draft"));
    }
}
