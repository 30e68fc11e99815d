//! Decides whether a file is read from an editor's buffer or from the disk, and sends its write the same way.
//!
//! An editor does not say whether a buffer has unsaved text, and it reloads a changed file late or never. So both
//! texts are read, and [`rule`] judges them.
//!
//! Invariant: unsaved text is never overwritten, and the model never gets text older than its run's last change.

mod rule;
mod states;

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use lev_protocol::{ClientOutcome, READ_TEXT_FILE, RunId, WRITE_TEXT_FILE};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::text_file::{TextFile, with_crlf};
use crate::workspace::{FileAccess, ResolvedPath, Workspace};
use rule::{BufferStanding, BufferState, Disk};
pub use states::BufferStates;

/// How long after a file's change its editor is given to reload it.
const RELOAD_TIME: Duration = Duration::from_secs(2);
const RELOAD_POLL: Duration = Duration::from_millis(100);

pub(crate) const CONFLICT: &str = "the user's editor has other text for this file, perhaps unsaved. That was left \
                                   alone and the file on disk was used; tell the user";

/// Has a client carry out a tool, and blocks until it has. With no such client it gives [`ClientOutcome::Passed`].
pub type ClientToolCaller = Arc<dyn Fn(&str, Value) -> ClientOutcome + Send + Sync>;

/// Says whether the run's tree had a call under way, at some time in the range, that can change files. It blocks.
pub type CallHistory = Arc<dyn Fn(RangeInclusive<SystemTime>) -> bool + Send + Sync>;

/// The editor that a run works with.
#[derive(Clone)]
pub struct Editor {
    pub run: RunId,
    pub tools: ClientToolCaller,
    pub history: CallHistory,
    pub buffer_states: Arc<BufferStates>,
}

/// Where a file's present text is.
pub(crate) enum TextSource<'a> {
    Disk,
    /// On the disk, while the editor has text that cannot be combined with it.
    Conflict,
    Editor(Buffer<'a>),
}

/// A file as its editor has it.
pub(crate) struct Buffer<'a> {
    /// Its text, with the line ends and the encoding that it has on disk. It is absent if there is no such file.
    pub file: Option<TextFile>,
    /// What the editor gave.
    given: String,
    /// The disk at the same moment.
    disk: Disk,
    view: EditorFile<'a>,
}

/// An editor's answer to a read.
#[derive(Deserialize)]
struct BufferText {
    content: String,
}

/// One file, with the means to look at it from both sides.
#[derive(Clone, Copy)]
struct EditorFile<'a> {
    editor: &'a Editor,
    workspace: &'a Workspace,
    place: &'a ResolvedPath,
}

/// A text without what editors change as they load it: the byte-order mark and the kind of line end.
fn normalised(text: &str) -> String {
    text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n").replace('\r', "\n")
}

fn changed_at(file: &std::fs::Metadata) -> SystemTime {
    let seconds = u64::try_from(file.ctime()).unwrap_or(0);
    let nanoseconds = u32::try_from(file.ctime_nsec()).unwrap_or(0);
    SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds)
}

/// Finds the file's present text. It blocks on the editor.
pub(crate) fn source<'a>(
    workspace: &'a Workspace,
    place: &'a ResolvedPath,
    access: FileAccess,
) -> io::Result<TextSource<'a>> {
    // An editor knows only the files of its project.
    let is_in_project = place.inside && place.path.starts_with(&workspace.workdir);
    match &workspace.editor {
        Some(editor) if is_in_project => EditorFile { editor, workspace, place }.source(access),
        Some(_) | None => Ok(TextSource::Disk),
    }
}

/// Looks for saves of the buffers that had unsaved text. After a command, they could not be told from its changes.
pub(crate) fn before_command(workspace: &Workspace) {
    let Some(editor) = &workspace.editor else { return };
    for path in editor.buffer_states.unsaved(&editor.run) {
        let place = ResolvedPath { path, inside: true, is_credential: false, link: None };
        let view = EditorFile { editor, workspace, place: &place };
        if let Some((_, disk)) = view.read_disk() {
            let mut state = view.state();
            state.before_command(&disk, || view.is_own_change(&disk));
            view.remember(state);
        }
    }
}

impl<'a> EditorFile<'a> {
    fn source(self, access: FileAccess) -> io::Result<TextSource<'a>> {
        let mut state = self.state();
        let deadline = std::time::Instant::now() + RELOAD_TIME;
        loop {
            let Some((file, disk)) = self.read_disk() else { return Ok(TextSource::Disk) };
            let given = match self.read_buffer()? {
                Some(given) => given,
                // Nothing can be lost, so the editor may create the file.
                None if file.is_none() => String::new(),
                None => return Ok(TextSource::Disk),
            };
            let text = normalised(&given);
            if std::time::Instant::now() < deadline && is_worth_waiting(&text, &disk, &state, access) {
                std::thread::sleep(RELOAD_POLL);
                continue;
            }
            let choice = state.choose(&text, &disk, || self.is_own_change(&disk));
            self.remember(state);
            let file = match choice {
                BufferStanding::Behind => return Ok(TextSource::Disk),
                BufferStanding::Conflict => return Ok(TextSource::Conflict),
                BufferStanding::Same => file,
                BufferStanding::Unsaved => Some(file.unwrap_or_default().holding(&text)),
                BufferStanding::Merged(merged) => Some(file.unwrap_or_default().holding(&merged)),
            };
            return Ok(TextSource::Editor(Buffer { file, given, disk, view: self }));
        }
    }

    /// The file on disk, if it exists, and its state. The whole is `None` for a file that an editor could not give back
    /// as it is: one that is too large, or is not Unicode.
    fn read_disk(self) -> Option<(Option<TextFile>, Disk)> {
        match self.workspace.open(self.place) {
            Ok(opened) => {
                let changed_at = changed_at(&opened.metadata().ok()?);
                let file = TextFile::read(opened).ok()?;
                let text = normalised(str::from_utf8(&file.text).ok()?);
                Some((Some(file), Disk { text, exists: true, changed_at }))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let folder = self.place.path.ancestors().find_map(|folder| folder.metadata().ok())?;
                Some((None, Disk { text: String::new(), exists: false, changed_at: changed_at(&folder) }))
            }
            Err(_) => None,
        }
    }

    fn read_buffer(self) -> io::Result<Option<String>> {
        match (self.editor.tools)(READ_TEXT_FILE, json!({ "path": self.place.path })) {
            ClientOutcome::Result(result) => {
                Ok(serde_json::from_value(result).ok().map(|BufferText { content }| content))
            }
            ClientOutcome::Error(_) | ClientOutcome::Passed => Ok(None),
            ClientOutcome::Aborted => Err(io::Error::other("the turn was cancelled")),
        }
    }

    /// Whether the run may have made the disk's last change. Of a removal, only the latest possible time is known.
    fn is_own_change(self, disk: &Disk) -> bool {
        let earliest = if disk.exists { disk.changed_at } else { SystemTime::UNIX_EPOCH };
        (self.editor.history)(earliest..=disk.changed_at)
    }

    fn state(self) -> BufferState {
        self.editor.buffer_states.get(&self.editor.run, &self.place.path)
    }

    fn remember(self, state: BufferState) {
        self.editor.buffer_states.put(&self.editor.run, &self.place.path, state);
    }
}

/// Whether the editor may be about to reload the file, and something would be gained if it did.
fn is_worth_waiting(buffer: &str, disk: &Disk, state: &BufferState, access: FileAccess) -> bool {
    let is_recent = disk.changed_at.elapsed().is_ok_and(|age| age < RELOAD_TIME);
    if buffer == disk.text || !disk.exists || !is_recent || state.is_untouched(disk) {
        return false;
    }
    if state.is_base(buffer) {
        // A read can do without a buffer that is behind. A write is better made where the user can review it.
        return access == FileAccess::Write && state.unsaved.is_none();
    }
    true
}

impl Buffer<'_> {
    /// Offers `text` to the editor, and returns whether it took it. If not, the disk is to be written. A refusal is an
    /// error, so that the editor is not gone around.
    pub fn write(&self, text: &[u8]) -> io::Result<bool> {
        let Some(content) = self.as_the_editor_has_it(text) else { return Ok(false) };
        let arguments = json!({ "path": self.view.place.path, "content": content });
        match (self.view.editor.tools)(WRITE_TEXT_FILE, arguments) {
            ClientOutcome::Result(_) => {}
            ClientOutcome::Passed => return Ok(false),
            ClientOutcome::Error(why) => return Err(io::Error::other(why)),
            ClientOutcome::Aborted => {
                let why = "the turn was cancelled before the editor answered, so the outcome is unknown";
                return Err(io::Error::other(why));
            }
        }
        let Some((saved, disk)) = self.view.read_disk() else { return Ok(true) };
        // An editor may not save at all, or may format what it saves.
        if disk.changed_at == self.disk.changed_at && disk.text == self.disk.text {
            self.view.remember(BufferState::of(&normalised(&content), &disk));
            return Ok(true);
        }
        self.view.remember(BufferState::of(&disk.text, &disk));
        // It may also save with the line ends that the file had before a command changed them.
        let keeps_line_ends = saved.is_none_or(|saved| saved.is_mostly_crlf() == text.contains_str("\r\n"));
        let had_line_ends = self.disk.text.contains('\n') && text.contains(&b'\n');
        Ok(keeps_line_ends || !had_line_ends)
    }

    /// Notes that the disk was written in the editor's place, and so has all that the buffer had.
    pub fn note_written_to_disk(&self) {
        self.view.remember(BufferState::of_absorbed(&normalised(&self.given), &self.disk));
    }

    /// `text` in the editor's own form, or `None` if it has line ends that the editor would not keep.
    fn as_the_editor_has_it(&self, text: &[u8]) -> Option<String> {
        let plain = normalised(str::from_utf8(text).ok()?);
        let is_crlf = self.file.as_ref().is_some_and(TextFile::is_mostly_crlf);
        let saved = if is_crlf { with_crlf(&plain) } else { plain.clone() };
        if saved.as_bytes() != text {
            return None;
        }
        let mark = if self.given.starts_with('\u{feff}') { "\u{feff}" } else { "" };
        let content = if self.given.contains("\r\n") { saved } else { plain };
        Some(format!("{mark}{content}"))
    }
}
