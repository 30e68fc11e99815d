//! Edits the text that is being typed, with readline's keys, and lays it out in rows.
//!
//! Invariant: a key moves over or deletes a whole grapheme, such as a letter with its accents or a joined emoji.

use std::ops::Range;

use lev_dash::text::{ACCENT, Row, SELECTED, cells, drawn};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;

pub const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_UNDO_STEPS: usize = 50;
/// The most rows that the editor shows. It scrolls within a longer text.
pub const MAX_ROWS: usize = 8;
/// The cells that the prompt and the cursor after the last character take.
const MARGIN_CELLS: usize = 3;

/// What came of a key.
#[derive(Debug, PartialEq)]
pub enum Edit {
    Done,
    /// The text would have passed its limit, and is unchanged.
    TooLong,
    /// The cursor is in the first row, and cannot go up.
    AtTop,
    /// The cursor is in the last row, and cannot go down.
    AtBottom,
}

/// A text of one or more lines, with a cursor.
#[derive(Default)]
pub struct Editor {
    text: String,
    /// The cursor's offset in bytes.
    cursor: usize,
    /// What was last cut, which Ctrl-Y brings back.
    killed: String,
    /// Earlier states of the text and the cursor, oldest first.
    undo_steps: Vec<(String, usize)>,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    fn after_cursor(&self) -> &str {
        &self.text[self.cursor..]
    }

    /// Replaces the whole text, and puts the cursor at its end.
    pub fn set(&mut self, text: &str) {
        self.replace(0..self.text.len(), text);
    }

    /// Replaces a part of the text in a step that can be undone, and puts the cursor after it.
    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        self.save_undo_step();
        self.cursor = range.start + text.len();
        self.text.replace_range(range, text);
    }

    pub fn insert(&mut self, text: &str) -> Edit {
        if self.text.len() + text.len() > MAX_TEXT_BYTES {
            return Edit::TooLong;
        }
        // Letters that are typed one after another are undone together.
        let is_one_letter = text.chars().count() == 1 && !text.starts_with(char::is_whitespace);
        if self.text.is_empty() || !is_one_letter {
            self.save_undo_step();
        }
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
        Edit::Done
    }

    /// Takes Enter, and returns whether it was for a new line. It is with Alt or Shift, or after a backslash.
    pub fn breaks_line(&mut self, key: KeyEvent) -> bool {
        if self.before_cursor().ends_with('\\') && key.modifiers.is_empty() {
            self.replace(self.cursor - 1..self.cursor, "\n");
            return true;
        }
        if key.modifiers.is_empty() {
            return false;
        }
        self.insert("\n");
        true
    }

    /// Applies a key. `width` is the screen's, by which the cursor moves up and down.
    pub fn edit(&mut self, key: KeyEvent, width: usize) -> Edit {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let alt = key.modifiers.contains(KeyModifiers::ALT);
        match key.code {
            KeyCode::Char(c) if control => return self.edit_with_control(c, width),
            KeyCode::Char('b') if alt => self.cursor = self.word_start(),
            KeyCode::Char('f') if alt => self.cursor = self.word_end(),
            KeyCode::Char('d') if alt => self.kill(self.cursor..self.word_end()),
            KeyCode::Char(c) if !alt => return self.insert(c.encode_utf8(&mut [0; 4])),
            KeyCode::Backspace if alt || control => self.kill(self.word_start()..self.cursor),
            KeyCode::Backspace => self.replace(self.left()..self.cursor, ""),
            KeyCode::Delete => self.replace(self.cursor..self.right(), ""),
            KeyCode::Left if alt || control => self.cursor = self.word_start(),
            KeyCode::Right if alt || control => self.cursor = self.word_end(),
            KeyCode::Left => self.cursor = self.left(),
            KeyCode::Right => self.cursor = self.right(),
            KeyCode::Home => self.cursor = self.line_start(),
            KeyCode::End => self.cursor = self.line_end(),
            KeyCode::Up => return self.move_up(width),
            KeyCode::Down => return self.move_down(width),
            _ => {}
        }
        Edit::Done
    }

    fn edit_with_control(&mut self, letter: char, width: usize) -> Edit {
        match letter {
            'a' => self.cursor = self.line_start(),
            'e' => self.cursor = self.line_end(),
            'b' => self.cursor = self.left(),
            'f' => self.cursor = self.right(),
            'p' => return self.move_up(width),
            'n' => return self.move_down(width),
            'j' => return self.insert("\n"),
            'h' => self.replace(self.left()..self.cursor, ""),
            'd' => self.replace(self.cursor..self.right(), ""),
            // At the edge of a line, these two take the line break.
            'u' => self.kill(self.line_start().min(self.left())..self.cursor),
            'k' => self.kill(self.cursor..self.line_end().max(self.right())),
            'w' => {
                let kept = self.before_cursor().trim_end().trim_end_matches(|c: char| !c.is_whitespace());
                self.kill(kept.len()..self.cursor);
            }
            'y' => return self.insert(&self.killed.clone()),
            't' => self.transpose(),
            // Most terminals send Ctrl-_ as Ctrl-7.
            '_' | '7' | '-' | '/' => self.undo(),
            _ => {}
        }
        Edit::Done
    }

    fn left(&self) -> usize {
        self.cursor - self.before_cursor().graphemes(true).next_back().map_or(0, str::len)
    }

    fn right(&self) -> usize {
        self.cursor + self.after_cursor().graphemes(true).next().map_or(0, str::len)
    }

    fn line_start(&self) -> usize {
        self.before_cursor().rfind('\n').map_or(0, |newline| newline + 1)
    }

    fn line_end(&self) -> usize {
        self.after_cursor().find('\n').map_or(self.text.len(), |newline| self.cursor + newline)
    }

    fn word_start(&self) -> usize {
        self.cursor - bytes_through_word(self.before_cursor().graphemes(true).rev())
    }

    fn word_end(&self) -> usize {
        self.cursor + bytes_through_word(self.after_cursor().graphemes(true))
    }

    fn kill(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.killed = self.text[range.clone()].to_owned();
            self.replace(range, "");
        }
    }

    /// Swaps the graphemes on the two sides of the cursor, or the last two of a line.
    fn transpose(&mut self) {
        if self.cursor == self.line_end() && self.cursor > self.line_start() {
            self.cursor = self.left();
        }
        let both = self.left()..self.right();
        let swapped = format!("{}{}", &self.text[self.cursor..both.end], &self.text[both.start..self.cursor]);
        self.replace(both, &swapped);
    }

    fn save_undo_step(&mut self) {
        if self.undo_steps.len() == MAX_UNDO_STEPS {
            self.undo_steps.remove(0);
        }
        self.undo_steps.push((self.text.clone(), self.cursor));
    }

    fn undo(&mut self) {
        if let Some((text, cursor)) = self.undo_steps.pop() {
            self.text = text;
            self.cursor = cursor;
        }
    }

    fn move_up(&mut self, width: usize) -> Edit {
        let layout = self.layout(width);
        if layout.cursor_row == 0 {
            return Edit::AtTop;
        }
        self.move_to_row(&layout, layout.cursor_row - 1);
        Edit::Done
    }

    fn move_down(&mut self, width: usize) -> Edit {
        let layout = self.layout(width);
        if layout.cursor_row + 1 == layout.rows.len() {
            return Edit::AtBottom;
        }
        self.move_to_row(&layout, layout.cursor_row + 1);
        Edit::Done
    }

    /// Moves the cursor to another row, as near to its column as that row allows.
    fn move_to_row(&mut self, layout: &Layout, number: usize) {
        let column = cells(&self.text[layout.rows[layout.cursor_row].start..self.cursor]);
        let row = layout.rows[number].clone();
        // The end of a row that wraps is the start of the next.
        let wraps = layout.rows.get(number + 1).is_some_and(|next| next.start == row.end);
        let mut used = 0;
        self.cursor = row.start;
        for grapheme in self.text[row.clone()].graphemes(true) {
            used += cells(grapheme);
            if used > column || (wraps && self.cursor + grapheme.len() == row.end) {
                break;
            }
            self.cursor += grapheme.len();
        }
    }

    /// Lays out the lines around the cursor. Those further away cannot be on the screen.
    fn layout(&self, width: usize) -> Layout {
        let first = self.before_cursor().rmatch_indices('\n').nth(MAX_ROWS).map_or(0, |(newline, _)| newline + 1);
        let mut rows = Vec::new();
        let mut line_start = first;
        for line in self.text[first..].split('\n').take(2 * MAX_ROWS + 1) {
            wrap(line, line_start, width.saturating_sub(MARGIN_CELLS), &mut rows);
            line_start += line.len() + 1;
        }
        let cursor_row = rows.iter().rposition(|row| row.start <= self.cursor).unwrap_or(0);
        Layout { rows, cursor_row }
    }

    /// At most `max_rows` rows around the cursor. An arrow in the margin says that there is more.
    pub fn rows(&self, width: usize, max_rows: usize, shows_cursor: bool) -> Vec<Row> {
        let layout = self.layout(width);
        let count = max_rows.clamp(1, MAX_ROWS).min(layout.rows.len());
        let first = layout.cursor_row.saturating_sub(count / 2).min(layout.rows.len() - count);
        let mut rows = Vec::new();
        for (number, range) in layout.rows.iter().enumerate().skip(first).take(count) {
            let mark = if range.start == 0 {
                "› "
            } else if number == first {
                "↑ "
            } else if number + 1 == first + count && range.end < self.text.len() {
                "↓ "
            } else {
                "  "
            };
            let mut spans = vec![Span::styled(mark, ACCENT)];
            if shows_cursor && number == layout.cursor_row {
                let cursor_end = self.right().min(range.end);
                let under_cursor = if cursor_end > self.cursor { &self.text[self.cursor..cursor_end] } else { " " };
                spans.push(Span::raw(drawn(&self.text[range.start..self.cursor])));
                spans.push(Span::styled(drawn(under_cursor), SELECTED));
                spans.push(Span::raw(drawn(&self.text[cursor_end..range.end])));
            } else {
                spans.push(Span::raw(drawn(&self.text[range.clone()])));
            }
            rows.push(Line::from(spans));
        }
        rows
    }
}

/// Some rows of the text, each as a range of its bytes.
struct Layout {
    rows: Vec<Range<usize>>,
    cursor_row: usize,
}

/// The bytes from the first of these graphemes to the far end of the first word among them.
fn bytes_through_word<'a>(graphemes: impl Iterator<Item = &'a str>) -> usize {
    let mut bytes = 0;
    let mut is_in_word = false;
    for grapheme in graphemes {
        let is_letter = grapheme.starts_with(char::is_alphanumeric);
        if is_in_word && !is_letter {
            break;
        }
        is_in_word = is_letter;
        bytes += grapheme.len();
    }
    bytes
}

/// Breaks a line into rows, after a blank where it can. The line starts at `offset` in the whole text.
fn wrap(line: &str, offset: usize, width: usize, rows: &mut Vec<Range<usize>>) {
    let mut row_start = 0;
    let mut word_start = 0;
    let mut used = 0;
    for (at, grapheme) in line.grapheme_indices(true) {
        let needed = cells(grapheme);
        if used + needed > width && at > row_start {
            let row_end = if word_start > row_start { word_start } else { at };
            rows.push(offset + row_start..offset + row_end);
            row_start = row_end;
            used = cells(&line[row_start..at]);
        }
        used += needed;
        if grapheme == " " {
            word_start = at + 1;
        }
    }
    rows.push(offset + row_start..offset + line.len());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Reads `C-x` and `M-x` as a letter with Control and Alt.
    fn key(name: &str) -> KeyEvent {
        let letter = KeyCode::Char(name.chars().last().unwrap());
        match name {
            "Up" => KeyCode::Up.into(),
            "Down" => KeyCode::Down.into(),
            "Backspace" => KeyCode::Backspace.into(),
            _ if name.starts_with("C-") => KeyEvent::new(letter, KeyModifiers::CONTROL),
            _ if name.starts_with("M-") => KeyEvent::new(letter, KeyModifiers::ALT),
            _ => letter.into(),
        }
    }

    /// The text after these keys, with `|` for the cursor. A row holds ten cells.
    fn after(text: &str, keys: &str) -> String {
        let mut editor = Editor::default();
        editor.set(text);
        for name in keys.split(' ') {
            editor.edit(key(name), 10 + MARGIN_CELLS);
        }
        format!("{}|{}", editor.before_cursor(), editor.after_cursor())
    }

    #[test]
    fn readline_keys_move_cut_and_bring_back() {
        assert_eq!(after("one two/three", "M-b M-b"), "one |two/three");
        assert_eq!(after("one two/three", "C-w"), "one |");
        assert_eq!(after("one two", "C-a M-d C-e C-y"), " twoone|");
        assert_eq!(after("a\nbc", "C-b C-u C-u"), "a|c");
        assert_eq!(after("ab\ncd", "Up C-a C-k C-k"), "|cd");
        assert_eq!(after("teh", "C-t"), "the|");
        assert_eq!(after("one two", "C-u C-7"), "one two|");
    }

    #[test]
    fn a_key_takes_a_whole_grapheme() {
        assert_eq!(after("ae\u{301}👨\u{200d}👩\u{200d}👧", "Backspace"), "ae\u{301}|");
        assert_eq!(after("ae\u{301}", "C-b"), "a|e\u{301}");
        assert_eq!(after("e\u{301}b", "C-a C-d"), "|b");
    }

    #[test]
    fn up_and_down_keep_the_column_over_wide_characters_and_wrapped_rows() {
        assert_eq!(after("漢字漢字\nabcd", "Up"), "漢字|漢字\nabcd");
        assert_eq!(after("first word again", "Up"), "first| word again");
        assert_eq!(after("first word again", "C-a C-f Down"), "first w|ord again");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_keys_make_a_row_too_wide_or_lose_the_cursor(
            keys in prop::collection::vec("[a 漢\u{301}\t]|C-[abdefjktuwy7]|M-[bdf]|Up|Down|Backspace", 0..60),
        ) {
            let mut editor = Editor::default();
            for name in &keys {
                editor.edit(key(name), 20);
                let rows = editor.rows(20, 3, true);
                let cursors = rows.iter().flat_map(|row| &row.spans).filter(|span| span.style == SELECTED);
                prop_assert_eq!(cursors.count(), 1);
                prop_assert!(rows.len() <= 3);
            }
            prop_assert!(editor.rows(20, MAX_ROWS, false).iter().all(|row| row.width() <= 20));
        }
    }
}
