//! Edits the text that is being typed into a prompt.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

pub const MAX_INPUT_BYTES: usize = 64 << 10;

/// A text of one or more lines, with a cursor.
#[derive(Default)]
pub struct TextInput {
    text: String,
    /// The cursor's offset in bytes, which is always between two characters.
    cursor: usize,
}

impl TextInput {
    pub fn with_text(text: &str) -> Self {
        Self { text: text.to_owned(), cursor: text.len() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// What is before the cursor, and the rest.
    pub fn split_at_cursor(&self) -> (&str, &str) {
        self.text.split_at(self.cursor)
    }

    /// Inserts a text at the cursor. It returns false, and inserts nothing, if the whole would pass the limit.
    pub fn insert(&mut self, text: &str) -> bool {
        if self.text.len() + text.len() > MAX_INPUT_BYTES {
            return false;
        }
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
        true
    }

    /// Applies a key. It returns false if the key would take the text past the limit.
    pub fn edit(&mut self, key: KeyEvent) -> bool {
        let (before, after) = self.split_at_cursor();
        let left = self.text.floor_char_boundary(self.cursor.saturating_sub(1));
        let right = self.text.ceil_char_boundary(self.cursor + 1);
        let line_start = start_of_last_line(before);
        let line_end = self.cursor + after.find('\n').unwrap_or(after.len());
        let word_start = before.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len();
        let column = before[line_start..].chars().count();
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => return self.insert("\n"),
            (KeyCode::Char(c), false) => return self.insert(c.encode_utf8(&mut [0; 4])),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => self.cut(left, self.cursor),
            (KeyCode::Delete, _) => self.cut(self.cursor, right),
            (KeyCode::Char('w'), true) => self.cut(word_start, self.cursor),
            (KeyCode::Char('u'), true) => self.cut(line_start, self.cursor),
            (KeyCode::Left, _) => self.cursor = left,
            (KeyCode::Right, _) => self.cursor = right,
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => self.cursor = line_start,
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => self.cursor = line_end,
            (KeyCode::Up, _) if line_start > 0 => {
                self.move_to_column(start_of_last_line(&before[..line_start - 1]), column)
            }
            (KeyCode::Down, _) if line_end < self.text.len() => self.move_to_column(line_end + 1, column),
            _ => {}
        }
        true
    }

    fn cut(&mut self, from: usize, to: usize) {
        self.text.replace_range(from..to, "");
        self.cursor = from;
    }

    fn move_to_column(&mut self, line_start: usize, column: usize) {
        let passed = self.text[line_start..].chars().take(column).take_while(|c| *c != '\n');
        self.cursor = line_start + passed.map(char::len_utf8).sum::<usize>();
    }
}

fn start_of_last_line(text: &str) -> usize {
    text.rfind('\n').map_or(0, |at| at + 1)
}
