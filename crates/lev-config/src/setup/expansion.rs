//! Puts the arguments into the text of a command or a skill.
//!
//! Invariant: the text is read once, so nothing in an argument is taken for a placeholder or a command.

use std::collections::BTreeMap;
use std::path::Path;

use lev_core::{ExpansionPart, InlineCommand};

use super::{Locations, PromptFile};

const ARGUMENTS: &str = "ARGUMENTS";
/// Takes the place of `#` while words are split, since the splitter would take `#12` for a comment.
const HASH_STAND_IN: char = '\u{e023}';

/// A use of a command or a skill.
pub struct Invocation<'a> {
    /// The rest of the line, as it was typed.
    pub arguments: &'a str,
    /// The run's id.
    pub session: &'a str,
    pub locations: &'a Locations,
}

/// A stretch of a file's text.
enum Piece<'a> {
    Text(&'a str),
    /// The line in `` !`line` ``.
    Command(&'a str),
}

/// What the placeholders of one use stand for.
struct Values {
    words: Vec<String>,
    /// `ARGUMENTS`, the named arguments, and the variables that start with `CLAUDE_`.
    named: BTreeMap<String, String>,
}

impl<'a> Invocation<'a> {
    /// The name and the arguments in a message that starts with a slash.
    pub fn split(message: &'a str) -> Option<(&'a str, &'a str)> {
        let call = message.trim_end().strip_prefix('/')?;
        let (name, arguments) = call.split_once(char::is_whitespace).unwrap_or((call, ""));
        if super::prompts::is_usable_name(name) { Some((name, arguments.trim())) } else { None }
    }
}

impl PromptFile {
    /// The text for the model, with the commands whose output belongs in it.
    pub fn expand(&self, invocation: &Invocation<'_>) -> Vec<ExpansionPart> {
        let values = self.values(invocation);
        let body = &self.document.body;
        let mut parts = Vec::new();
        if let Some(folder) = &self.folder {
            let heading =
                format!("This is the skill `{}`. Its other files are in {}.\n\n", self.name, folder.display());
            parts.push(ExpansionPart::Text(heading));
        }
        for piece in pieces(body) {
            parts.push(match piece {
                Piece::Text(text) => ExpansionPart::Text(values.put_into(text)),
                Piece::Command(line) => ExpansionPart::Command(values.command(line)),
            });
        }
        let takes_them_whole = body.replace("\\$", "").contains("$ARGUMENTS") || body.contains("${ARGUMENTS}");
        if !takes_them_whole && !invocation.arguments.is_empty() {
            parts.push(ExpansionPart::Text(format!("\n\nARGUMENTS: {}", invocation.arguments)));
        }
        parts
    }

    fn values(&self, Invocation { arguments, session, locations }: &Invocation<'_>) -> Values {
        let words = split_words(arguments);
        let mut named = BTreeMap::new();
        // They become variables of a shell too, where a name in capitals could be `PATH`.
        let is_own_name = |name: &String| name.chars().any(|c| c.is_ascii_lowercase());
        for (position, name) in self.document.list("arguments").into_iter().enumerate() {
            if is_own_name(&name) && name.chars().all(is_name_character) {
                named.insert(name, words.get(position).cloned().unwrap_or_default());
            }
        }
        let shown = |path: &Path| path.display().to_string();
        let own_folder = self.folder.as_deref().or(self.file.parent()).unwrap_or(&self.file);
        named.insert(ARGUMENTS.into(), (*arguments).to_owned());
        named.insert("CLAUDE_SKILL_DIR".into(), shown(own_folder));
        named.insert("CLAUDE_PROJECT_DIR".into(), shown(&locations.in_own_tree(&self.project_folder)));
        named.insert("CLAUDE_SESSION_ID".into(), (*session).to_owned());
        // A plugin keeps its `skills` and `commands` side by side, as `.claude` does.
        named.insert("CLAUDE_PLUGIN_ROOT".into(), shown(self.shelf.parent().unwrap_or(&self.shelf)));
        Values { words, named }
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The words as a shell would split them, or by their spaces if a quote is left open.
fn split_words(arguments: &str) -> Vec<String> {
    match shlex::split(&arguments.replace('#', &HASH_STAND_IN.to_string())) {
        Some(words) => words.iter().map(|word| word.replace(HASH_STAND_IN, "#")).collect(),
        None => arguments.split_whitespace().map(str::to_owned).collect(),
    }
}

/// The shell lines in a text.
pub(super) fn inline_commands(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).into_iter().filter_map(|piece| if let Piece::Command(line) = piece { Some(line) } else { None })
}

/// A command's `!` starts a line or follows a space. So the end of `` `println!` `` starts none.
fn pieces(text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut done = 0;
    for (start, mark) in text.match_indices("!`") {
        let follows_space = text[..start].chars().next_back().is_none_or(char::is_whitespace);
        let rest = &text[start + mark.len()..];
        let Some(length) = rest.find(['`', '\n']).filter(|length| rest[*length..].starts_with('`')) else { continue };
        if start < done || !follows_space || rest[..length].trim().is_empty() {
            continue;
        }
        pieces.push(Piece::Text(&text[done..start]));
        pieces.push(Piece::Command(&rest[..length]));
        done = start + mark.len() + length + 1;
    }
    pieces.push(Piece::Text(&text[done..]));
    pieces
}

impl Values {
    fn put_into(&self, text: &str) -> String {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            let placeholder = self.placeholder_at(after);
            let is_placeholder = placeholder.is_some() || after.starts_with(|c: char| c.is_ascii_digit());
            rest = after;
            match (before.strip_suffix('\\'), placeholder) {
                (Some(unescaped), _) if is_placeholder => filled += &format!("{unescaped}$"),
                (_, Some((value, length))) => {
                    filled += &format!("{before}{value}");
                    rest = &after[length..];
                }
                (_, None) => filled += &format!("{before}$"),
            }
        }
        filled + rest
    }

    /// The value of the placeholder that follows a `$`, and its length. One that has no value stays as it is.
    fn placeholder_at(&self, text: &str) -> Option<(&str, usize)> {
        let name_length = |text: &str| text.find(|c| !is_name_character(c)).unwrap_or(text.len());
        if let Some(braced) = text.strip_prefix('{') {
            let name = &braced[..name_length(braced)];
            if !braced[name.len()..].starts_with('}') {
                return None;
            }
            return Some((self.named.get(name)?, name.len() + 2));
        }
        if let Some((position, length)) = indexed_argument(text) {
            return Some((self.words.get(position)?, length));
        }
        let name = &text[..name_length(text)];
        let value = match name.parse::<usize>() {
            Ok(position) => self.words.get(position)?,
            Err(_) => self.named.get(name)?,
        };
        Some((value, name.len()))
    }

    /// The shell fills in the placeholders itself. Only `$ARGUMENTS[N]` is unknown to it.
    fn command(&self, line: &str) -> InlineCommand {
        let mut rewritten = String::new();
        let mut rest = line;
        while let Some((before, after)) = rest.split_once('$') {
            let indexed = indexed_argument(after);
            rewritten +=
                &format!("{before}${}", indexed.map(|(position, _)| format!("{{{position}}}")).unwrap_or_default());
            rest = &after[indexed.map_or(0, |(_, length)| length)..];
        }
        InlineCommand { line: rewritten + rest, words: self.words.clone(), variables: self.named.clone() }
    }
}

/// The number in an `ARGUMENTS[N]` at the start of `text`, and the length of all that.
fn indexed_argument(text: &str) -> Option<(usize, usize)> {
    let inside = text.strip_prefix("ARGUMENTS[")?;
    let digits = &inside[..inside.find(|c: char| !c.is_ascii_digit())?];
    if !inside[digits.len()..].starts_with(']') {
        return None;
    }
    Some((digits.parse().ok()?, "ARGUMENTS[]".len() + digits.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(arguments: &str) -> Values {
        let named = [(ARGUMENTS, arguments), ("ticket", "12"), ("CLAUDE_SKILL_DIR", "/s")];
        Values { words: split_words(arguments), named: named.map(|(name, value)| (name.into(), value.into())).into() }
    }

    #[test]
    fn each_placeholder_is_filled_once_and_others_stay() {
        let table = [
            ("Fix $ARGUMENTS.", "#12 'a b'", "Fix #12 'a b'."),
            ("$0 and $1, not $2", "#12 'a b'", "#12 and a b, not $2"),
            ("$ARGUMENTS[1] $ARGUMENTS[5]", "a b", "b $ARGUMENTS[5]"),
            ("$0", "don't stop", "don't"),
            ("$ARGUMENTS $0", "$0 $ARGUMENTS", "$0 $ARGUMENTS $0"),
            ("\\$1 \\$ARGUMENTS \\$9 \\$HOME", "a b", "$1 $ARGUMENTS $9 \\$HOME"),
            ("$ticket $tickets ${CLAUDE_SKILL_DIR}/a ${HOME} $", "", "12 $tickets /s/a ${HOME} $"),
        ];
        for (text, arguments, expected) in table {
            assert_eq!(values(arguments).put_into(text), expected, "{text}");
        }
    }

    #[test]
    fn only_a_mark_after_a_space_starts_a_command() {
        let text = "!`date`\nUse `println!` and `dbg!`, or: !`git log -$ARGUMENTS[0]` !`` !`open";
        let lines: Vec<_> = inline_commands(text).map(|line| values("3").command(line).line).collect();
        assert_eq!(lines, ["date", "git log -${0}"]);
    }
}
