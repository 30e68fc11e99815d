//! Cuts the line that shows where a run has the words of a search.

use std::collections::BTreeSet;
use std::ops::Range;

use lev_protocol::{Snippet, TextKind};

use super::words::for_each_word;

/// How much is shown before the first word, and from there on.
const BYTES_BEFORE: usize = 30;
const BYTES_FROM: usize = 90;
/// No text may have every word, and a long run is not read to its end in the hope of one.
const MAX_TEXTS_AFTER_BEST: usize = 200;
const MAX_BYTES_AFTER_BEST: usize = 64 << 10;

/// Keeps the best snippet of the texts that it is shown: the first with the most of the words.
pub(super) struct SnippetFinder<'a> {
    words: &'a BTreeSet<String>,
    best: Option<Snippet>,
    /// How many of the words the best snippet's text has.
    best_count: usize,
    texts_after_best: usize,
    bytes_after_best: usize,
}

/// One of the words, at a place in a text.
struct Occurrence<'a> {
    word: &'a str,
    place: Range<usize>,
}

impl<'a> SnippetFinder<'a> {
    pub fn new(words: &'a BTreeSet<String>) -> Self {
        Self { words, best: None, best_count: 0, texts_after_best: 0, bytes_after_best: 0 }
    }

    pub fn consider(&mut self, kind: TextKind, text: &str) {
        let found = self.occurrences(text);
        let count = count_words(&found);
        if count <= self.best_count {
            self.texts_after_best += 1;
            self.bytes_after_best += text.len();
            return;
        }
        let line = line_around(text, densest_place(&found));
        let matches = merged_places(self.occurrences(&line));
        self.best = Some(Snippet { found_in: kind, text: line, matches });
        self.best_count = count;
        self.texts_after_best = 0;
        self.bytes_after_best = 0;
    }

    /// Whether later texts are not worth reading.
    pub fn is_done(&self) -> bool {
        let has_every_word = self.best_count == self.words.len();
        let has_read_enough =
            self.texts_after_best >= MAX_TEXTS_AFTER_BEST || self.bytes_after_best >= MAX_BYTES_AFTER_BEST;
        has_every_word || (self.best.is_some() && has_read_enough)
    }

    pub fn into_best(self) -> Option<Snippet> {
        self.best
    }

    /// The places of the words in a text, in order.
    fn occurrences(&self, text: &str) -> Vec<Occurrence<'a>> {
        let mut found = Vec::new();
        for_each_word(text, |word, place| {
            if let Some(word) = self.words.get(word) {
                found.push(Occurrence { word, place });
            }
        });
        found.sort_by_key(|occurrence| occurrence.place.start);
        found
    }
}

/// How many different words these are.
fn count_words(found: &[Occurrence<'_>]) -> usize {
    found.iter().map(|occurrence| occurrence.word).collect::<BTreeSet<_>>().len()
}

/// The first occurrence from which a snippet shows the most different words. There must be one.
fn densest_place(found: &[Occurrence<'_>]) -> Range<usize> {
    let all = count_words(found);
    let mut best = &found[0];
    let mut best_count = 0;
    for (index, first) in found.iter().enumerate() {
        let rest = &found[index..];
        let shown = rest.partition_point(|it| it.place.start < first.place.start + BYTES_FROM);
        let count = count_words(&rest[..shown]);
        if count > best_count {
            best = first;
            best_count = count;
        }
        if count == all {
            break;
        }
    }
    best.place.clone()
}

/// The text around a place, on one line. It is cut at spaces where there are any.
fn line_around(text: &str, place: Range<usize>) -> String {
    let mut start = text.floor_char_boundary(place.start.saturating_sub(BYTES_BEFORE));
    let mut end = text.ceil_char_boundary(place.start + BYTES_FROM);
    if start > 0
        && let Some(space) = text[start..place.start].find(char::is_whitespace)
    {
        start += space;
    }
    if end < text.len()
        && let Some(space) = text.get(place.end..end).and_then(|after| after.rfind(char::is_whitespace))
    {
        end = place.end + space;
    }

    let mark = |left_out: &str| if left_out.trim().is_empty() { "" } else { "…" };
    let shown: Vec<_> = text[start..end].split_whitespace().collect();
    format!("{}{}{}", mark(&text[..start]), shown.join(" "), mark(&text[end..]))
}

/// Joins the places that overlap, as those of a character and of its pair do.
fn merged_places(found: Vec<Occurrence<'_>>) -> Vec<Range<usize>> {
    let mut places: Vec<Range<usize>> = Vec::new();
    for Occurrence { place, .. } in found {
        match places.last_mut() {
            Some(last) if place.start <= last.end => last.end = last.end.max(place.end),
            Some(_) | None => places.push(place),
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SearchWords;

    /// The snippet, with its matches in brackets.
    fn best(search: &str, texts: &[&str]) -> String {
        let words = SearchWords::of(search).unwrap();
        let mut finder = SnippetFinder::new(&words.0);
        for text in texts {
            finder.consider(TextKind::Reply, text);
        }
        let Snippet { mut text, matches, .. } = finder.into_best().unwrap();
        for place in matches.iter().rev() {
            text.insert(place.end, ']');
            text.insert(place.start, '[');
        }
        text
    }

    #[test]
    fn the_first_text_with_the_most_words_is_shown_as_it_was_written() {
        let texts = ["a café", "The CAFÉ\r\n\tis  open.", "open café"];
        assert_eq!(best("cafe open", &texts), "The [CAFÉ] is [open].");
    }

    #[test]
    fn a_long_text_is_cut_where_the_words_stand_together() {
        let filler = "élan vital ".repeat(20);
        let text = format!("red {filler}red fox {filler}fox");
        let expected = format!("…élan vital élan vital [red] [fox] {}élan…", "élan vital ".repeat(6));
        assert_eq!(best("fox red", &[&text]), expected);
    }

    #[test]
    fn text_without_spaces_is_cut_between_characters() {
        let text = format!("{}数据库{}", "一".repeat(50), "二".repeat(50));
        assert_eq!(best("数据库", &[&text]), format!("…{}[数据库]{}…", "一".repeat(10), "二".repeat(27)));
        assert_eq!(best(&"a".repeat(200), &[&"a".repeat(200)]), format!("[{}]…", "a".repeat(90)));
    }
}
