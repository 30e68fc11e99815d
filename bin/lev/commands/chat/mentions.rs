//! Finds the files that a message mentions as `@path` or `@"a path"`, and attaches them as `lev run --file` does.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use lev_protocol::{Error, Image, Prompt};

use crate::commands::run::task;
use crate::text_input;

/// How much text one message attaches. The agent can read a file that is left out, a part at a time.
const MAX_ATTACHED_BYTES: u64 = 128 << 10;
/// What may follow a path in a sentence.
const PUNCTUATION: [char; 9] = ['.', ',', ';', ':', '!', '?', ')', '\'', '`'];

/// One `@path` in a text.
#[derive(Debug, PartialEq)]
pub struct Mention<'a> {
    pub path: &'a str,
    /// Its place in the text, with the `@` and any quotes.
    pub range: Range<usize>,
}

/// The mentions in a text. One starts a word, so an e-mail address is none. An open quote ends with its line.
fn mentions(text: &str) -> Vec<Mention<'_>> {
    let mut found: Vec<Mention> = Vec::new();
    for (start, _) in text.match_indices('@') {
        let starts_word = start == 0 || text[..start].ends_with(|c: char| c.is_whitespace() || c == '(');
        if !starts_word || found.last().is_some_and(|last| last.range.end > start) {
            continue;
        }
        let rest = &text[start + 1..];
        let (path, length) = match rest.strip_prefix('"') {
            Some(quoted) => {
                let path = quoted.split(['"', '\n']).next().unwrap_or_default();
                let quotes = if quoted[path.len()..].starts_with('"') { 2 } else { 1 };
                (path, path.len() + quotes)
            }
            None => {
                let path = rest.split(char::is_whitespace).next().unwrap_or_default();
                (path, path.len())
            }
        };
        found.push(Mention { path, range: start..start + 1 + length });
    }
    found
}

/// The mention that is being typed at the end of `text`.
pub fn at_end(text: &str) -> Option<Mention<'_>> {
    mentions(text).pop().filter(|mention| mention.range.end == text.len())
}

/// How a path is mentioned. A folder is left open, so that the path can go on.
pub fn spelled(path: &str) -> String {
    let quote = if path.contains(char::is_whitespace) { "\"" } else { "" };
    if path.ends_with('/') { format!("@{quote}{path}") } else { format!("@{quote}{path}{quote} ") }
}

/// The file that a mention names, if there is one.
fn file_of(mention: &Mention, workdir: &Path) -> Option<PathBuf> {
    let resolve = |path: &str| match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => workdir.join(path),
    };
    [mention.path, mention.path.trim_end_matches(PUNCTUATION)].into_iter().map(resolve).find(|file| file.is_file())
}

fn is_image(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(64).read_to_end(&mut start));
    read.is_ok() && Image::media_type_of(&start).is_some()
}

/// The message with the files that it mentions, and a warning for each that is left out. It blocks on the disk.
pub fn attach(text: &str, workdir: &Path) -> Result<(Prompt, Vec<String>), Error> {
    let mut files = Vec::new();
    let mut warnings = Vec::new();
    let mut room = MAX_ATTACHED_BYTES;
    for mention in mentions(text) {
        let Some(file) = file_of(&mention, workdir) else { continue };
        if files.contains(&file) {
            continue;
        }
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        if is_image(&file) {
            files.push(file);
        } else if size > room {
            warnings.push(format!("{} is too large to attach, so the agent gets only its name", mention.path));
        } else if let Err(error) = text_input::file(&file) {
            warnings.push(format!("{error}, so the agent gets only its name"));
        } else {
            room -= size;
            files.push(file);
        }
    }
    if files.is_empty() {
        return Ok((Prompt { text: text.to_owned(), images: Vec::new() }, warnings));
    }
    let (text, images) = task::read_with_images(Some(text.to_owned()), &files, false)?;
    Ok((Prompt { text: text.unwrap_or_default(), images }, warnings))
}

/// Undoes [`attach`] for the screen: the message up to the heading of the first file that it mentions.
pub fn as_typed(message: &str) -> &str {
    for (at, _) in message.match_indices("\n\n") {
        let heading = message[at + 2..].lines().next().unwrap_or_default();
        if !heading.starts_with("--- /") && !heading.starts_with("[image 1: /") {
            continue;
        }
        let typed = &message[..at];
        let is_named = |mention: &Mention| {
            let name = mention.path.trim_end_matches(PUNCTUATION).trim_start_matches('~');
            !name.is_empty() && heading.contains(name)
        };
        if mentions(typed).iter().any(is_named) {
            return typed;
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_starts_a_word_and_may_be_quoted() {
        let paths: Vec<_> = mentions("@a me@b.org (@c) @\"d @e\" @\"f g\nh").iter().map(|it| it.path).collect();
        assert_eq!(paths, ["a", "c)", "d @e", "f g"]);
        assert_eq!(at_end("see @\"my n"), Some(Mention { path: "my n", range: 4..10 }));
        assert_eq!(at_end("see @a "), None);
    }

    #[test]
    fn text_is_attached_once_and_what_is_large_or_binary_is_only_named() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a"), "text").unwrap();
        std::fs::write(folder.path().join("large"), "x".repeat(200_000)).unwrap();
        std::fs::write(folder.path().join("binary"), [0, 1]).unwrap();
        let typed = "Read @a, @a @large @binary\n\nand @nothing.";
        let (prompt, warnings) = attach(typed, folder.path()).unwrap();
        assert_eq!(prompt.text, format!("{typed}\n\n--- {}/a ---\ntext", folder.path().display()));
        assert_eq!(warnings.len(), 2);
        assert_eq!(as_typed(&prompt.text), typed);
        assert_eq!(as_typed("@a\n\n--- /etc/x ---\ny"), "@a\n\n--- /etc/x ---\ny");
    }
}
