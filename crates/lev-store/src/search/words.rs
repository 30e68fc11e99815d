//! Splits text into words, and folds away their case and accents.
//!
//! The index, a query and a snippet all take their words from here. SQLite's own tokenizer would fold only Latin
//! accents, and would take a whole sentence of Chinese for one word.
//!
//! Invariant: a word is letters and digits only. A change to what a word is needs a migration that queues every run
//! for the index again.

use std::ops::Range;

use unicode_normalization::char::{canonical_combining_class, decompose_compatible};

/// A longer word, such as a line of Base64, is known by its start.
const MAX_WORD_BYTES: usize = 64;

/// Shows `visit` each word, folded, with its place in `text`. Places come in the order of their ends.
///
/// In a script that has no spaces, each character is a word, and so is each pair of neighbours.
pub(super) fn for_each_word(text: &str, mut visit: impl FnMut(&str, Range<usize>)) {
    let mut word = String::new();
    let mut word_start = 0;
    // The last character and where it starts, if it is of a script without spaces.
    let mut neighbour: Option<(char, usize)> = None;

    for (at, written) in text.char_indices() {
        let end = at + written.len_utf8();
        fold(written, |letter| {
            let is_unspaced = is_unspaced(letter);
            if letter.is_alphanumeric() && !is_unspaced {
                if word.is_empty() {
                    word_start = at;
                }
                if word.len() < MAX_WORD_BYTES {
                    word.push(letter);
                }
            } else if !word.is_empty() {
                visit(&word, word_start..at);
                word.clear();
            }

            if is_unspaced {
                if let Some((before, start)) = neighbour {
                    visit(&String::from_iter([before, letter]), start..end);
                }
                visit(letter.encode_utf8(&mut [0; 4]), at..end);
                neighbour = Some((letter, at));
            } else {
                neighbour = None;
            }
        });
    }
    if !word.is_empty() {
        visit(&word, word_start..text.len());
    }
}

/// Gives `emit` the small letters without accents that a character stands for. What is no letter stays as it is.
fn fold(written: char, mut emit: impl FnMut(char)) {
    if written.is_ascii() {
        return emit(written.to_ascii_lowercase());
    }
    if !written.is_alphanumeric() && !is_accent(written) {
        return emit(written);
    }
    decompose_compatible(written, |part| {
        for small in part.to_lowercase().filter(|small| !is_accent(*small)) {
            match plain_spelling(small) {
                Some(spelling) => spelling.chars().for_each(&mut emit),
                None => emit(small),
            }
        }
    });
}

fn is_accent(c: char) -> bool {
    canonical_combining_class(c) != 0
}

/// How a small letter is typed, if Unicode does not take it apart into a plain letter and an accent.
fn plain_spelling(small: char) -> Option<&'static str> {
    Some(match small {
        'ß' => "ss",
        'æ' => "ae",
        'œ' => "oe",
        'ø' => "o",
        'đ' => "d",
        'ħ' => "h",
        'ı' => "i",
        'ł' => "l",
        'ς' => "σ",
        _ => return None,
    })
}

/// Whether it is a letter of Thai, Lao, Burmese, Khmer, Japanese or Chinese.
fn is_unspaced(c: char) -> bool {
    let is_in_range = matches!(
        c,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3005}'..='\u{30ff}'
            | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}'
    );
    is_in_range && c.is_alphanumeric()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> String {
        let mut words = Vec::new();
        for_each_word(text, |word, _| words.push(word.to_owned()));
        words.join(" ")
    }

    #[test]
    fn case_and_accents_are_folded_however_they_are_written() {
        assert_eq!(words("Café CAFE\u{301} İstanbul Straße Łódź ＡＢ ﬁn"), "cafe cafe istanbul strasse lodz ab fin");
        assert_eq!(words("ΟΔΌΣ οδός Ёлка"), "οδοσ οδοσ елка");
    }

    #[test]
    fn punctuation_and_symbols_only_separate() {
        assert_eq!(
            words("parse_config(src/main.rs)\r\n--max-cost=5 Acme™"),
            "parse config src main rs max cost 5 acme"
        );
    }

    #[test]
    fn a_script_without_spaces_gives_characters_and_pairs() {
        assert_eq!(words("修复bug了吗。好"), "修 修复 复 bug 了 了吗 吗 好");
    }

    #[test]
    fn every_character_gives_only_letters_and_digits_at_a_real_place() {
        let text: String = ('\0'..='\u{1ffff}').collect();
        for_each_word(&text, |word, place| {
            assert!(!word.is_empty() && word.chars().all(char::is_alphanumeric), "{word:?}");
            assert!(word.len() < MAX_WORD_BYTES + 4 && text.get(place).is_some(), "{word:?}");
        });
    }
}
