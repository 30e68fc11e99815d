//! Shortens text, and keeps it from acting on a terminal.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::percent_decode_str;

/// Whether `c` is a control that moves the cursor or starts a sequence, or a mark that reorders a line.
pub fn acts_on_terminal(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out every character that a terminal would act on. It keeps no state, so it is safe on pieces of a stream.
pub fn inert(text: &str) -> Cow<'_, str> {
    spell_out(text, acts_on_terminal)
}

/// Like [`inert`], for what a person is to approve. It also spells out what shows as nothing, or passes for a space.
pub fn revealed(text: &str) -> Cow<'_, str> {
    spell_out(text, |c| is_invisible(c) || (acts_on_terminal(c) && c != '\r'))
}

/// Whether `c` is a blank beyond ASCII, or default-ignorable in Unicode. The one that asks for an emoji does not count.
fn is_invisible(c: char) -> bool {
    let is_ignorable = matches!(
        c,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
            | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0e}'
            | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}'
    );
    is_ignorable || (c.is_whitespace() && !c.is_ascii())
}

fn spell_out(text: &str, is_hidden: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&is_hidden) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        if is_hidden(c) {
            let _ = write!(shown, "{}", c.escape_default());
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}

/// The first line, at most `max_chars` long, with `…` when anything is left out.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    let text = text.trim();
    let mut short: String = text.lines().next().unwrap_or_default().chars().take(max_chars).collect();
    if short.len() < text.len() {
        short.push('…');
    }
    short
}

/// A run's title, from its task. A file that an editor mentions by its URI is called by its name.
pub fn title_of(task: &str) -> String {
    const MAX_CHARS: usize = 80;
    const READ_CHARS: usize = 1000;
    let start = excerpt(task, READ_CHARS);
    let mut words = Vec::new();
    for word in start.split(' ') {
        if let Some(path) = word.strip_prefix("file://")
            && let Some((_, name)) = path.trim_end_matches('/').rsplit_once('/')
        {
            let name = percent_decode_str(name).decode_utf8_lossy();
            words.push(inert(&name).into_owned());
        } else {
            words.push(word.into());
        }
    }
    excerpt(&words.join(" "), MAX_CHARS)
}

/// The start and the end of `text`, `max_bytes` in all, or `None` if it fits.
pub fn head_and_tail(text: &str, max_bytes: usize) -> Option<(&str, &str)> {
    if text.len() <= max_bytes {
        return None;
    }
    let head_end = text.floor_char_boundary(max_bytes / 2);
    let tail_start = text.ceil_char_boundary(text.len() - max_bytes / 2);
    Some((&text[..head_end], &text[tail_start..]))
}

/// A count with its noun, such as `1 run` or `2 runs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(inert("é\t漢\n\x1b[2J\r\u{9b}\u{202e}\x07"), "é\t漢\n\\u{1b}[2J\\r\\u{9b}\\u{202e}\\u{7}");
    }

    #[test]
    fn an_approval_hides_no_character() {
        assert_eq!(revealed("rm\u{a0}a\u{200b} é\u{e0041}\r\n"), "rm\\u{a0}a\\u{200b} é\\u{e0041}\r\n");
    }

    #[test]
    fn a_title_has_the_name_of_a_mentioned_file() {
        assert_eq!(title_of("Fix file:///home/a/my%20caf%C3%A9.py now\nmore"), "Fix my café.py now…");
        assert_eq!(title_of("file:///a/src/ file:///a/%1b"), "src \\u{1b}");
        assert_eq!(title_of(&"a".repeat(2000)), "a".repeat(80) + "…");
    }

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(head_and_tail("ééééé", 6), Some(("é", "é")));
        assert_eq!(excerpt("  漢字です\nmore", 2), "漢字…");
    }
}
