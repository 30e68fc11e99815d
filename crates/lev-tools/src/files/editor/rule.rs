//! The rule that chooses between an editor's buffer and the disk. All texts here have plain line ends.

use std::sync::Arc;
use std::time::SystemTime;

use similar::TextMerge;

use crate::files::text_file::version;

/// A file on disk. One that is missing has no text, and the change time of its folder.
pub(super) struct Disk {
    pub text: String,
    pub exists: bool,
    pub changed_at: SystemTime,
}

/// What earlier looks at a file have shown.
#[derive(Clone, Default)]
pub(super) struct BufferState {
    pub base: Option<Base>,
    /// The version of the buffer, if it had unsaved text. An editor does not reload such a buffer, so all that has
    /// changed in it since is the user's work.
    pub unsaved: Option<String>,
    /// Something other than the run has written the file since, so a buffer that differs from `unsaved` may be saved.
    may_be_saved: bool,
    /// The version of the disk's text, once that is known to hold a change of the run's. A file's time does not last.
    own: Option<String>,
}

/// The newest text from which both the buffer and the disk are known to descend.
#[derive(Clone)]
pub(super) struct Base {
    pub text: Arc<str>,
    /// The disk's change time when it held this text, if it ever did.
    pub changed_at: Option<SystemTime>,
}

/// How a buffer stands to the disk.
#[derive(Debug, PartialEq)]
pub(super) enum BufferStanding {
    Same,
    /// The buffer has nothing that the disk has not had.
    Behind,
    /// The buffer is the newer text.
    Unsaved,
    /// Each side has changes, and this text has them all.
    Merged(String),
    /// Each side may have changes that the other lacks, so neither may replace the other.
    Conflict,
}

impl BufferState {
    /// The state of a buffer that has all that the disk has.
    pub fn of(buffer: &str, disk: &Disk) -> Self {
        let base = Base { text: disk.text.as_str().into(), changed_at: Some(disk.changed_at) };
        let unsaved = if buffer == disk.text { None } else { Some(version(buffer.as_bytes())) };
        Self { base: Some(base), unsaved, may_be_saved: false, own: None }
    }

    /// The state of a buffer whose text has gone into a write to the disk. `disk` is what was there before.
    pub fn of_absorbed(buffer: &str, disk: &Disk) -> Self {
        Self { base: Some(Base { text: buffer.into(), changed_at: None }), ..Self::of(buffer, disk) }
    }

    pub fn is_base(&self, text: &str) -> bool {
        self.base.as_ref().is_some_and(|base| *base.text == *text)
    }

    /// Whether nothing has been done to the file on disk since it held the base.
    pub fn is_untouched(&self, disk: &Disk) -> bool {
        self.is_base(&disk.text) && self.base.as_ref().is_some_and(|base| base.changed_at == Some(disk.changed_at))
    }

    /// Judges the buffer against the disk, and notes what that has shown.
    ///
    /// `was_at_work` says whether the run may have made the disk's last change. It is costly, and seldom needed.
    pub fn choose(&mut self, buffer: &str, disk: &Disk, was_at_work: impl FnOnce() -> bool) -> BufferStanding {
        if buffer == disk.text {
            *self = Self::of(buffer, disk);
            return BufferStanding::Same;
        }
        if self.is_base(buffer) {
            return BufferStanding::Behind;
        }
        // The user may have saved and typed on, unless the run changed the disk or the buffer is as it was.
        let is_as_it_was = self.unsaved.as_deref() == Some(&version(buffer.as_bytes()));
        if self.is_untouched(disk) || !(is_as_it_was || self.is_own(disk, was_at_work)) {
            *self = Self::of(buffer, disk);
            return BufferStanding::Unsaved;
        }
        self.own = Some(version(disk.text.as_bytes()));
        // A buffer that was saved may since have loaded a state of the disk that the run has then changed again.
        let is_still_unsaved = is_as_it_was || (self.unsaved.is_some() && !self.may_be_saved);
        if !is_still_unsaved {
            return BufferStanding::Conflict;
        }
        self.merge(buffer, disk).map_or(BufferStanding::Conflict, BufferStanding::Merged)
    }

    /// Notices a save while it can still be told from what the run's next command does to the file.
    pub fn before_command(&mut self, disk: &Disk, was_at_work: impl FnOnce() -> bool) {
        if self.is_untouched(disk) {
            return;
        }
        let on_disk = version(disk.text.as_bytes());
        if self.unsaved.as_ref() == Some(&on_disk) {
            *self = Self::of(&disk.text, disk);
        } else if !self.may_be_saved && self.is_own(disk, was_at_work) {
            self.own = Some(on_disk);
        } else {
            self.may_be_saved = true;
        }
    }

    fn is_own(&self, disk: &Disk, was_at_work: impl FnOnce() -> bool) -> bool {
        self.own.as_deref() == Some(&version(disk.text.as_bytes())) || was_at_work()
    }

    fn merge(&self, buffer: &str, disk: &Disk) -> Option<String> {
        let base = self.base.as_ref()?;
        if !disk.exists && !base.text.is_empty() {
            return None;
        }
        let merge = TextMerge::from_lines(&*base.text, buffer, disk.text.as_str());
        if merge.is_conflicted() { None } else { Some(merge.to_string()) }
    }
}

#[cfg(test)]
mod tests;
