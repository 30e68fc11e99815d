//! Shapes lev's own words for a person who reads them in a host.

/// The words that start lev's messages. Any other first word may be a name, and keeps its case.
const OPENERS: [&str; 18] = [
    "a", "all", "an", "cannot", "invalid", "it", "its", "no", "none", "nothing", "only", "outcome", "run", "that",
    "the", "there", "this", "unknown",
];

/// One of lev's messages, which have no capital and no full stop, as a sentence.
pub(crate) fn sentence(message: &str) -> String {
    let mut sentence = message.trim().to_owned();
    let first_word = sentence.split(' ').next().unwrap_or_default();
    if OPENERS.contains(&first_word) {
        sentence[..1].make_ascii_uppercase();
    }
    if !sentence.ends_with(['.', '!', '?', '…']) {
        sentence.push('.');
    }
    sentence
}

/// Markdown that shows one line of `text` as it is. A line with no mark in it stays the same.
pub(crate) fn as_markdown(text: &str) -> String {
    let mut markdown = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let before = &text[..at];
        let after = &text[at + c.len_utf8()..];
        let is_mark = match c {
            '\\' | '`' | '*' | '[' | '<' | '&' | '~' => true,
            '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
            '#' | '>' | '-' | '+' => before.is_empty(),
            _ => false,
        };
        if is_mark {
            markdown.push('\\');
        }
        markdown.push(c);
    }
    markdown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_gets_a_capital_unless_it_starts_with_a_name() {
        assert_eq!(sentence("there is no such run"), "There is no such run.");
        assert_eq!(sentence("openai answered 401: Who are you?"), "openai answered 401: Who are you?");
    }

    #[test]
    fn only_what_markdown_would_read_is_escaped() {
        assert_eq!(as_markdown("Read my_app/a-b.py"), "Read my_app/a-b.py");
        assert_eq!(as_markdown("# __init__.py *.rs [a](b) <i>"), r"\# \_\_init\_\_.py \*.rs \[a](b) \<i>");
    }
}
