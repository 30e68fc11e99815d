//! Takes a shell line apart.
//!
//! Invariant: a line is split into commands only if every byte of it is understood. The grammar and bash disagree in
//! corners, so anything beyond literal words, lists, pipes, redirects and harmless variables makes the whole line opaque.

use bstr::ByteSlice;
use tree_sitter::{Node, Parser, Tree};

use super::{prefixes, test_runners};

/// One part of a line: a command as its words, or a redirect.
#[derive(Debug, PartialEq)]
pub(super) enum LinePart {
    Command(Vec<String>),
    Redirect(Redirect),
}

#[derive(Debug, PartialEq)]
pub(super) struct Redirect {
    pub writes: bool,
    /// Whether it empties the file first.
    pub truncates: bool,
    /// It is absent when only the running shell can tell what it is.
    pub target: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Parsed {
    /// The parts in the order written. An opaque line has only those that could be made out.
    pub items: Vec<LinePart>,
    /// Whether some of the line was not understood.
    pub opaque: bool,
    /// The commands with a word that only the running shell can tell. Such a word is given as written, without quotes.
    pub unclear_commands: Vec<Vec<String>>,
    /// The same for the files that redirects write to.
    pub unclear_targets: Vec<String>,
    /// The words that the shell expands as globs. There are none unless the line is read by [`parse_with_globs`].
    pub globs: Vec<String>,
}

pub(super) const GLOB_CHARACTERS: [char; 2] = ['*', '?'];
/// A command with more variables before it is opaque.
const MAX_ASSIGNMENTS: usize = 16;

/// The nodes that only arrange commands.
const ARRANGING: &[&str] = &["program", "list", "pipeline", "subshell", "redirected_statement", "command_name"];
const LITERAL: &[&str] = &["word", "number", "string", "raw_string", "concatenation"];
const OPERATORS: &[&str] =
    &[";", "&&", "||", "|", "|&", "&", "(", ")", "<", ">", ">>", ">|", "&>", "&>>", ">&", "<&", "file_descriptor"];

pub(super) fn parse(line: &str) -> Parsed {
    walk(SyntaxWalker { line, ..SyntaxWalker::default() })
}

/// Like [`parse`], but a glob counts as a word, and so does a revision such as `HEAD~1`.
pub(super) fn parse_with_globs(line: &str) -> Parsed {
    walk(SyntaxWalker { line, takes_globs: true, ..SyntaxWalker::default() })
}

/// The path of a word that starts with `~/` or `$HOME/`.
pub(super) fn path_at_home(written: &str) -> Option<String> {
    let text = written.replace('"', "");
    let rest = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|prefix| text.strip_prefix(prefix))?;
    Some(std::env::home_dir()?.join(rest).to_str()?.to_owned())
}

pub(super) fn tree_of(line: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    parser.parse(line, None)
}

fn walk(mut walker: SyntaxWalker<'_>) -> Parsed {
    let line = walker.line;
    let tree = tree_of(line);

    let mut waiting: Vec<Node<'_>> = tree.iter().map(Tree::root_node).collect();
    while let Some(node) = waiting.pop() {
        if walker.visit(node) {
            let children: Vec<_> = node.children(&mut node.walk()).collect();
            waiting.extend(children.into_iter().rev());
        }
    }
    walker.pass_gap(line.len(), true);

    if tree.as_ref().is_none_or(|tree| tree.root_node().has_error()) {
        walker.opaque = true;
        if line.contains('>') {
            walker.items.push(LinePart::Redirect(Redirect { writes: true, truncates: true, target: None }));
        }
    }
    let SyntaxWalker { items, opaque, unclear_commands, unclear_targets, globs, .. } = walker;
    Parsed { items, opaque, unclear_commands, unclear_targets, globs }
}

/// The text of a word `"$(cat <<'EOF' … EOF)"`, in which models write a commit's message.
pub(super) fn quoted_document(written: &str) -> Option<&str> {
    let (text, end) = written.strip_prefix("\"$(cat <<'EOF'\n")?.split_once("\nEOF")?;
    let is_whole = end.strip_prefix('\n')?.trim_start_matches([' ', '\t']) == ")\"" && !text.starts_with("EOF");
    // The old bash of macOS takes quotes and brackets in such a text for syntax.
    let is_inert = cfg!(target_os = "linux") || !text.contains(['(', ')', '"', '\'', '`']);
    if is_whole && is_inert && !text.contains("\\\n") { Some(text.trim_end_matches('\n')) } else { None }
}

/// Collects a line's parts from the nodes of its syntax tree.
#[derive(Default)]
struct SyntaxWalker<'a> {
    line: &'a str,
    takes_globs: bool,
    globs: Vec<String>,
    items: Vec<LinePart>,
    opaque: bool,
    unclear_commands: Vec<Vec<String>>,
    unclear_targets: Vec<String>,
    /// Where the harmless variables before the last command start.
    harmless_assignments: Vec<usize>,
    /// The end of the last token.
    read_to: usize,
}

impl SyntaxWalker<'_> {
    /// Returns whether the node's children need a visit.
    fn visit(&mut self, node: Node<'_>) -> bool {
        let kind = node.kind();
        if kind == "command" {
            self.pass_gap(node.start_byte(), true);
            self.command(node);
        } else if kind == "file_redirect" {
            self.redirect(node);
        } else if kind == "variable_assignment" && self.harmless_assignments.contains(&node.start_byte()) {
            self.opaque |= !self.follows_break(node.start_byte());
            self.pass_gap(node.start_byte(), false);
            self.read_to = node.end_byte();
            return false;
        } else if kind == "comment" && self.is_comment(node) {
            self.pass_gap(node.start_byte(), true);
            self.read_to = node.end_byte();
        } else if OPERATORS.contains(&kind) || (LITERAL.contains(&kind) && self.literal(node).is_some()) {
            // Two words with nothing between them are one word to bash.
            let glued =
                LITERAL.contains(&kind) && node.start_byte() == self.read_to && !self.follows_break(node.start_byte());
            // The grammar takes the `-2` in `a -2>b` for a descriptor. To bash it is an argument.
            let is_digits = || self.line.as_bytes()[node.byte_range()].iter().all(u8::is_ascii_digit);
            self.opaque |= glued || (kind == "file_descriptor" && !is_digits());
            self.pass_gap(node.start_byte(), matches!(kind, "(" | ")"));
            self.read_to = node.end_byte();
            return false;
        } else if !ARRANGING.contains(&kind) {
            self.opaque = true;
        }
        true
    }

    /// Whether bash too takes it for a comment: it starts a word, and is the rest of one line.
    fn is_comment(&self, node: Node<'_>) -> bool {
        let (before, from_here) = self.line.split_at(node.start_byte());
        let starts_word = before.is_empty() || (before.ends_with([' ', '\t', '\n']) && !before.ends_with("\\\n"));
        let comment = from_here.split('\n').next().unwrap_or_default();
        starts_word && comment.len() == node.byte_range().len() && !comment.ends_with('\\')
    }

    fn follows_break(&self, at: usize) -> bool {
        self.line.as_bytes()[..at].last().is_none_or(|byte| b" \t\n;&|(<>".contains(byte))
    }

    /// Skips to the next token. There may be only blanks on the way, and a newline only where a command can start.
    fn pass_gap(&mut self, to: usize, may_break: bool) {
        let gap = self.line.as_bytes().get(self.read_to..to).unwrap_or_default().replace(" \\\n", " ");
        self.opaque |= !gap.iter().all(|byte| matches!(byte, b' ' | b'\t') || (may_break && *byte == b'\n'));
        self.read_to = self.read_to.max(to);
    }

    fn command(&mut self, node: Node<'_>) {
        let name = node.child_by_field_name("name").and_then(|name| name.named_child(0));
        let mut cursor = node.walk();
        let arguments = node.children_by_field_name("argument", &mut cursor);
        let nodes: Vec<_> = name.into_iter().chain(arguments).collect();
        let words: Option<Vec<_>> = nodes.iter().map(|word| self.literal(*word)).collect();
        match (name, words) {
            (Some(_), Some(words)) if !words[0].contains('=') => {
                self.note_harmless_assignments(node, &words);
                self.items.push(LinePart::Command(words));
            }
            (Some(_), _) => {
                self.opaque = true;
                self.unclear_commands.push(nodes.iter().map(|word| self.as_written(*word)).collect());
            }
            (None, _) => self.opaque = true,
        }
    }

    fn note_harmless_assignments(&mut self, command: Node<'_>, words: &[String]) {
        let is_test_runner = test_runners::recognise(prefixes::unwrapped(words)).is_some();
        self.harmless_assignments.clear();
        for child in command.children(&mut command.walk()).take(MAX_ASSIGNMENTS) {
            let written = self.line.get(child.byte_range()).unwrap_or_default();
            if child.kind() == "variable_assignment" && prefixes::is_harmless_assignment(written, is_test_runner) {
                self.harmless_assignments.push(child.start_byte());
            }
        }
    }

    fn as_written(&self, node: Node<'_>) -> String {
        self.line.get(node.byte_range()).unwrap_or_default().replace(['"', '\''], "")
    }

    fn redirect(&mut self, node: Node<'_>) {
        let operator = node.children(&mut node.walk()).find(|child| !child.is_named()).map_or("", |child| child.kind());
        // The grammar takes the words after a target for more targets. To bash they are arguments.
        let destinations: Vec<_> = node.children_by_field_name("destination", &mut node.walk()).collect();
        self.opaque |= destinations.len() != 1;
        let Some(&destination) = destinations.first() else { return };
        if destination.kind() == "process_substitution" {
            return;
        }

        let target = self.literal(destination).or_else(|| path_at_home(self.line.get(destination.byte_range())?));
        if operator.ends_with('&') {
            let is_descriptor = |target: &str| target == "-" || target.bytes().all(|byte| byte.is_ascii_digit());
            if target.as_deref().is_some_and(is_descriptor) {
                return;
            }
            // To bash, `<& --x` closes the input and passes `-x` as an argument.
            self.opaque = true;
        }
        let writes = operator.contains('>');
        if writes && target.is_none() {
            self.unclear_targets.push(self.as_written(destination));
        }
        let truncates = writes && !operator.ends_with(">>");
        self.items.push(LinePart::Redirect(Redirect { writes, truncates, target }));
    }

    /// The word as the program receives it, if nothing in it is expanded.
    fn literal(&mut self, node: Node<'_>) -> Option<String> {
        let written = self.line.get(node.byte_range()).filter(|text| !text.is_empty())?;
        if let Some(text) = quoted_document(written) {
            return Some(text.to_owned());
        }
        let mut chars = written.chars();
        let mut word = String::new();
        let mut quote = None;
        let mut glob_characters = 0;
        while let Some(c) = chars.next() {
            match (quote, c) {
                (Some(open), _) if c == open => quote = None,
                (None, '\'' | '"') => quote = Some(c),
                (Some('"'), '$' | '`') => return None,
                (Some('"'), '\\') => match chars.next()? {
                    '\n' => return None,
                    escaped @ ('$' | '`' | '"' | '\\') => word.push(escaped),
                    // Before any other character, the backslash stands for itself.
                    next => word.extend(['\\', next]),
                },
                (Some(_), _) => word.push(c),
                (None, _) if c.is_alphanumeric() || "_-./:=,+@%".contains(c) => word.push(c),
                (None, '*' | '?') if self.takes_globs => {
                    glob_characters += 1;
                    word.push(c);
                }
                // A tilde is expanded only at the start of a word, or of a path in an assignment.
                (None, '~') if word.is_empty() || word.ends_with(['=', ':']) => return None,
                (None, '~' | '^') if self.takes_globs => word.push(c),
                (None, _) => return None,
            }
        }
        if glob_characters > 0 {
            // What is quoted stands for itself, which a matcher of globs would not know.
            let is_plain_glob =
                word.matches(GLOB_CHARACTERS).count() == glob_characters && !word.contains(['\\', '{', '[']);
            if !is_plain_glob {
                return None;
            }
            self.globs.push(word.clone());
        }
        if quote.is_none() { Some(word) } else { None }
    }
}
