//! Turns a change of a file into hunks of lines, as every front end shows it.

use std::time::Duration;

use lev_protocol::FileChange;
use similar::{ChangeTag, TextDiff};

const CONTEXT_LINES: usize = 3;
/// After this the diff is still right, though it may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    Kept,
    Added,
    Removed,
}

impl LineKind {
    /// The character before such a line in a patch.
    pub fn sign(self) -> char {
        match self {
            Self::Kept => ' ',
            Self::Added => '+',
            Self::Removed => '-',
        }
    }
}

/// Lines that have changed, with a few around them.
#[derive(Debug, PartialEq, Eq)]
pub struct Hunk<'a> {
    /// The number of its first line in the old file.
    pub old_start: usize,
    pub new_start: usize,
    pub lines: Vec<HunkLine<'a>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct HunkLine<'a> {
    pub kind: LineKind,
    /// The line without its line break.
    pub text: &'a str,
    /// It has no line break, and the other side's last line has one. Unless that is said, the two look the same.
    pub lacks_line_break: bool,
}

impl HunkLine<'_> {
    pub const NO_LINE_BREAK: &'static str = "(no line break at the end)";
}

pub fn of_change(change: &FileChange) -> Vec<Hunk<'_>> {
    let old = change.old_text.as_deref().unwrap_or_default();
    let old_lines: Vec<_> = old.split_inclusive('\n').collect();
    let new_lines: Vec<_> = change.new_text.split_inclusive('\n').collect();
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old_lines, &new_lines);
    // Where every line on both sides ends alike, the CR is only noise.
    let is_crlf = |text: &str| text.matches('\n').count() == text.matches("\r\n").count();
    let line_break = if is_crlf(old) && is_crlf(&change.new_text) { "\r\n" } else { "\n" };
    let ends_differ = !old.is_empty() && old.ends_with('\n') != change.new_text.ends_with('\n');

    let mut hunks = Vec::new();
    for operations in diff.grouped_ops(CONTEXT_LINES) {
        let mut lines = Vec::new();
        for line in operations.iter().flat_map(|operation| operation.iter_changes(&old_lines, &new_lines)) {
            let kind = match line.tag() {
                ChangeTag::Equal => LineKind::Kept,
                ChangeTag::Insert => LineKind::Added,
                ChangeTag::Delete => LineKind::Removed,
            };
            let whole: &str = line.value();
            let text = whole.strip_suffix(line_break).unwrap_or(whole);
            lines.push(HunkLine { kind, text, lacks_line_break: ends_differ && !whole.ends_with('\n') });
        }
        let old_start = change.first_line + operations[0].old_range().start;
        let new_start = change.first_line + operations[0].new_range().start;
        hunks.push(Hunk { old_start, new_start, lines });
    }
    hunks
}

/// Reads the hunks of one file's patch, as git writes it.
pub fn of_patch(patch: &str) -> Vec<Hunk<'_>> {
    let mut hunks: Vec<Hunk<'_>> = Vec::new();
    let mut is_in_hunk = false;
    for line in patch.split_terminator('\n') {
        // A file that becomes a link has a second header.
        is_in_hunk &= !line.starts_with("diff --git ");
        if line.starts_with("@@ ") {
            is_in_hunk = true;
            let mut starts = line.split(' ').skip(1).map(|range| range.get(1..)?.split(',').next()?.parse().ok());
            let old_start = starts.next().flatten().unwrap_or(1);
            let new_start = starts.next().flatten().unwrap_or(1);
            hunks.push(Hunk { old_start, new_start, lines: Vec::new() });
            continue;
        }
        if !is_in_hunk {
            continue;
        }
        let Some(hunk) = hunks.last_mut() else { continue };
        let kind = match line.as_bytes().first() {
            Some(b'+') => LineKind::Added,
            Some(b'-') => LineKind::Removed,
            // git can be set to leave out the blank before an empty line.
            Some(b' ') | None => LineKind::Kept,
            Some(b'\\') => {
                if let Some(last) = hunk.lines.last_mut() {
                    last.lacks_line_break = true;
                }
                continue;
            }
            _ => continue,
        };
        hunk.lines.push(HunkLine { kind, text: line.get(1..).unwrap_or_default(), lacks_line_break: false });
    }
    // Where every line on both sides ends alike, the CR is only noise.
    let mut lines = hunks.iter().flat_map(|hunk| &hunk.lines);
    if lines.all(|line| line.lacks_line_break || line.text.ends_with('\r')) {
        for line in hunks.iter_mut().flat_map(|hunk| &mut hunk.lines).filter(|line| !line.lacks_line_break) {
            line.text = &line.text[..line.text.len() - 1];
        }
    }
    hunks
}

/// What to say of a change that has no hunks. A removal speaks for itself.
pub fn note_on_empty(change: &FileChange) -> Option<&'static str> {
    match change.old_text {
        _ if change.removed => None,
        Some(_) => Some("The text stays as it is."),
        None => Some("The file is empty."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_header_is_no_content_and_an_empty_line_is_kept() {
        let patch = "--- a/t\n+++ b/t\n@@ -4,2 +4 @@\n\n-old\ndiff --git a/t b/t\n--- /dev/null\n+++ b/t\n@@ -0,0 +1 @@\n+new\n";
        let shown = |hunk: &Hunk<'_>| {
            let lines: Vec<_> = hunk.lines.iter().map(|line| format!("{}{}", line.kind.sign(), line.text)).collect();
            format!("{} {} {lines:?}", hunk.old_start, hunk.new_start)
        };
        assert_eq!(of_patch(patch).iter().map(shown).collect::<Vec<_>>(), [r#"4 4 [" ", "-old"]"#, r#"0 1 ["+new"]"#]);
    }
}
