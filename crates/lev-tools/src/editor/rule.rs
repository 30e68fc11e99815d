//! The rule that chooses between an editor's buffer and the disk. All texts here have plain line ends.

use std::time::SystemTime;

use similar::TextMerge;

/// A file on disk. One that is missing has no text, and the change time of its folder.
pub(super) struct Disk {
    pub text: String,
    pub exists: bool,
    pub changed_at: SystemTime,
}

/// The newest text from which both the buffer and the disk are known to descend.
pub(super) struct Base {
    pub text: String,
    /// The disk's change time when it held this text, if it ever did.
    pub changed_at: Option<SystemTime>,
    /// The buffer had unsaved text. Such a buffer is not reloaded, so all that changes in it is the user's work.
    pub has_unsaved: bool,
}

impl Base {
    pub fn of(disk: &Disk, has_unsaved: bool) -> Self {
        Self { text: disk.text.clone(), changed_at: Some(disk.changed_at), has_unsaved }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Choice {
    Same,
    /// The buffer has nothing that the disk has not had.
    Behind,
    /// The buffer is the newer text.
    Unsaved,
    /// Each side has changes, and this text has them all.
    Merged(String),
    /// The disk has a change of the run's, and the buffer may have one of the user's. Neither may replace the other.
    Conflict,
}

/// `may_be_own` says whether the run may have made the disk's last change. It is costly, and seldom needed.
pub(super) fn choose(buffer: &str, disk: &Disk, base: Option<&Base>, may_be_own: impl FnOnce() -> bool) -> Choice {
    if buffer == disk.text {
        return Choice::Same;
    }
    let Some(base) = base else {
        return if may_be_own() { Choice::Conflict } else { Choice::Unsaved };
    };
    if buffer == base.text {
        return Choice::Behind;
    }
    let is_untouched = base.changed_at == Some(disk.changed_at);
    if disk.text == base.text && (is_untouched || base.has_unsaved) {
        return Choice::Unsaved;
    }
    let is_own = may_be_own();
    // A buffer that was saved may since have loaded a state of the disk that the run has then changed again.
    if is_own && !(base.has_unsaved && disk.exists) {
        return Choice::Conflict;
    }
    let merge = TextMerge::from_lines(base.text.as_str(), buffer, disk.text.as_str());
    if merge.is_conflicted() {
        // If the change is not the run's, the user has saved, and then gone on typing in the same place.
        return if is_own { Choice::Conflict } else { Choice::Unsaved };
    }
    let merged = merge.to_string();
    if merged == buffer { Choice::Unsaved } else { Choice::Merged(merged) }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const OWN: bool = true;
    const THEIRS: bool = false;

    fn disk(text: &str, seconds: u64) -> Disk {
        Disk { text: text.into(), exists: true, changed_at: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds) }
    }

    #[test]
    fn the_side_that_has_changed_wins_and_the_runs_own_change_is_never_passed_over() {
        let saved = Base::of(&disk("a\nb\nc\n", 1), false);
        let unsaved = Base::of(&disk("a\nb\nc\n", 1), true);
        let removed = Disk { exists: false, ..disk("", 2) };
        let cases = [
            ("x\n", disk("x\n", 2), None, OWN, Choice::Same),
            ("typed\n", disk("x\n", 2), None, THEIRS, Choice::Unsaved),
            ("old or typed\n", disk("x\n", 2), None, OWN, Choice::Conflict),
            ("a\nb\nc\n", disk("a\nb\nc\nd\n", 2), Some(&saved), OWN, Choice::Behind),
            ("A\nb\nc\n", disk("a\nb\nc\n", 1), Some(&saved), OWN, Choice::Unsaved),
            // The run changed the file and changed it back, and the editor has loaded only the first of the two.
            ("A\nb\nc\n", disk("a\nb\nc\n", 2), Some(&saved), OWN, Choice::Conflict),
            ("A\nb\nc\n", disk("a\nb\nC\n", 2), Some(&unsaved), OWN, Choice::Merged("A\nb\nC\n".into())),
            ("A\nb\nc\n", disk("a\nb\nC\n", 2), Some(&saved), THEIRS, Choice::Merged("A\nb\nC\n".into())),
            ("AA\nb\nc\n", disk("A\nb\nc\n", 2), Some(&unsaved), OWN, Choice::Conflict),
            ("AA\nb\nc\n", disk("A\nb\nc\n", 2), Some(&unsaved), THEIRS, Choice::Unsaved),
            ("a\nb\nc\nd\n", removed, Some(&unsaved), OWN, Choice::Conflict),
        ];
        for (buffer, disk, base, is_own, expected) in cases {
            assert_eq!(choose(buffer, &disk, base, || is_own), expected, "{buffer:?} against {:?}", disk.text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// Each step rewrites one of twelve lines: by typing, by a command, by the editor's reload, or not at all.
        #[test]
        fn a_text_that_is_chosen_has_all_of_the_disks_changes(steps in prop::collection::vec((0..4, 0..12_usize), 0..30)) {
            let mut on_disk: Vec<String> = (0..12).map(|line| format!("line {line}\n")).collect();
            let mut in_buffer = on_disk.clone();
            let mut is_dirty = false;
            let mut changed_at = 0;
            let mut base = None;
            for (number, (action, line)) in (1..).zip(steps) {
                match action {
                    0 => {
                        in_buffer[line] = format!("typed {number}\n");
                        is_dirty = true;
                    }
                    1 => {
                        on_disk[line] = format!("command {number}\n");
                        changed_at = number;
                    }
                    2 if !is_dirty => in_buffer.clone_from(&on_disk),
                    _ => {
                        let now = disk(&on_disk.concat(), changed_at);
                        let buffer = in_buffer.concat();
                        let chosen = match choose(&buffer, &now, base.as_ref(), || changed_at > 0) {
                            Choice::Same => {
                                base = Some(Base::of(&now, false));
                                continue;
                            }
                            Choice::Behind => {
                                prop_assert!(!is_dirty);
                                continue;
                            }
                            Choice::Conflict => continue,
                            Choice::Unsaved => {
                                base = Some(Base::of(&now, true));
                                buffer
                            }
                            Choice::Merged(merged) => merged,
                        };
                        for (saved, buffered) in on_disk.iter().zip(&in_buffer) {
                            let is_typed_over = buffered.starts_with("typed");
                            let wanted = if is_typed_over { buffered } else { saved };
                            prop_assert!(chosen.contains(wanted), "{wanted:?} is not in {chosen:?}");
                        }
                    }
                }
            }
        }
    }
}
