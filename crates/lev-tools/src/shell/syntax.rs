//! Takes a shell line apart.
//!
//! Invariant: a line is split into commands only if every byte of it is understood. The grammar and bash disagree in
//! corners, so anything beyond literal words, lists, pipes and redirects makes the whole line opaque.

use tree_sitter::{Node, Parser};

#[derive(Debug, PartialEq)]
pub(super) enum Item {
    Command(Vec<String>),
    /// `target` is absent when only the running shell can tell what it is.
    Redirect {
        writes: bool,
        /// It empties the file first.
        truncates: bool,
        target: Option<String>,
    },
}

#[derive(Debug, PartialEq)]
pub(super) struct Parsed {
    /// In the order written. For an opaque line, only those that could be made out.
    pub items: Vec<Item>,
    pub opaque: bool,
    /// The commands with a word that only the running shell can tell. Such a word is given as written, without quotes.
    pub unclear_commands: Vec<Vec<String>>,
    /// The same for the files that redirects write to.
    pub unclear_targets: Vec<String>,
}

/// The nodes that only arrange commands.
const ARRANGING: &[&str] = &["program", "list", "pipeline", "subshell", "redirected_statement", "command_name"];
const LITERAL: &[&str] = &["word", "number", "string", "raw_string", "concatenation"];
const OPERATORS: &[&str] =
    &[";", "&&", "||", "|", "|&", "&", "(", ")", "<", ">", ">>", ">|", "&>", "&>>", ">&", "<&", "file_descriptor"];

pub(super) fn parse(line: &str) -> Parsed {
    let mut parser = Parser::new();
    let tree = parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok().and_then(|()| parser.parse(line, None));
    let mut reader = Reader { line, ..Reader::default() };
    let mut waiting: Vec<Node<'_>> = tree.iter().map(tree_sitter::Tree::root_node).collect();
    while let Some(node) = waiting.pop() {
        if reader.visit(node) {
            let children: Vec<_> = node.children(&mut node.walk()).collect();
            waiting.extend(children.into_iter().rev());
        }
    }
    reader.pass_gap(line.len(), true);
    if tree.as_ref().is_none_or(|tree| tree.root_node().has_error()) {
        reader.opaque = true;
        reader.items.extend(line.contains('>').then_some(Item::Redirect {
            writes: true,
            truncates: true,
            target: None,
        }));
    }
    let Reader { items, opaque, unclear_commands, unclear_targets, .. } = reader;
    Parsed { items, opaque, unclear_commands, unclear_targets }
}

#[derive(Default)]
struct Reader<'a> {
    line: &'a str,
    items: Vec<Item>,
    opaque: bool,
    unclear_commands: Vec<Vec<String>>,
    unclear_targets: Vec<String>,
    /// The end of the last token.
    read_to: usize,
}

impl Reader<'_> {
    /// Returns whether the node's children need a visit.
    fn visit(&mut self, node: Node<'_>) -> bool {
        let kind = node.kind();
        if kind == "command" {
            self.pass_gap(node.start_byte(), true);
            self.command(node);
        } else if kind == "file_redirect" {
            self.redirect(node);
        } else if OPERATORS.contains(&kind) || (LITERAL.contains(&kind) && self.literal(node).is_some()) {
            // Two words with nothing between them are one word to bash.
            let glued =
                LITERAL.contains(&kind) && node.start_byte() == self.read_to && !self.follows_break(node.start_byte());
            self.opaque |= glued;
            self.pass_gap(node.start_byte(), matches!(kind, "(" | ")"));
            self.read_to = node.end_byte();
            return false;
        } else if !ARRANGING.contains(&kind) {
            self.opaque = true;
        }
        true
    }

    fn follows_break(&self, at: usize) -> bool {
        self.line.as_bytes()[..at].last().is_none_or(|byte| b" \t\n;&|(<>".contains(byte))
    }

    /// Between tokens there may be only blanks, and a newline only where a command can start.
    fn pass_gap(&mut self, to: usize, may_break: bool) {
        let gap = self.line.as_bytes().get(self.read_to..to).unwrap_or_default();
        self.opaque |= !gap.iter().all(|byte| matches!(byte, b' ' | b'\t') || (may_break && *byte == b'\n'));
        self.read_to = self.read_to.max(to);
    }

    fn command(&mut self, node: Node<'_>) {
        let name = node.child_by_field_name("name").and_then(|name| name.named_child(0));
        let mut cursor = node.walk();
        let arguments = node.children_by_field_name("argument", &mut cursor);
        let nodes: Vec<_> = name.into_iter().chain(arguments).collect();
        let words: Option<Vec<_>> = nodes.iter().map(|it| self.literal(*it)).collect();
        match (name, words) {
            (Some(_), Some(words)) if !words[0].contains('=') => self.items.push(Item::Command(words)),
            (Some(_), _) => {
                self.opaque = true;
                self.unclear_commands.push(nodes.iter().map(|it| self.as_written(*it)).collect());
            }
            (None, _) => self.opaque = true,
        }
    }

    fn as_written(&self, node: Node<'_>) -> String {
        self.line.get(node.byte_range()).unwrap_or_default().replace(['"', '\''], "")
    }

    fn redirect(&mut self, node: Node<'_>) {
        let operator = node.children(&mut node.walk()).find(|child| !child.is_named()).map_or("", |it| it.kind());
        // The grammar takes the words after a target for more targets. To bash they are arguments.
        let destinations: Vec<_> = node.children_by_field_name("destination", &mut node.walk()).collect();
        self.opaque |= destinations.len() != 1;
        let Some(destination) = destinations.first().filter(|it| it.kind() != "process_substitution") else { return };
        let target = self.literal(*destination).or_else(|| self.under_home(*destination));
        let is_descriptor = |target: &String| target == "-" || target.bytes().all(|byte| byte.is_ascii_digit());
        if !(operator.ends_with('&') && target.as_ref().is_some_and(is_descriptor)) {
            // To bash, `<& --x` closes the input and passes `-x` as an argument.
            self.opaque |= operator.ends_with('&');
            let writes = operator.contains('>');
            if writes && target.is_none() {
                self.unclear_targets.push(self.as_written(*destination));
            }
            self.items.push(Item::Redirect { writes, truncates: writes && !operator.ends_with(">>"), target });
        }
    }

    fn under_home(&self, node: Node<'_>) -> Option<String> {
        let text = self.line.get(node.byte_range())?.replace('"', "");
        let rest = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|prefix| text.strip_prefix(prefix))?;
        Some(std::env::home_dir()?.join(rest).to_str()?.to_owned())
    }

    /// The word as the program receives it, if nothing in it is expanded.
    fn literal(&self, node: Node<'_>) -> Option<String> {
        let mut chars = self.line.get(node.byte_range()).filter(|text| !text.is_empty())?.chars();
        let (mut word, mut quote) = (String::new(), None);
        while let Some(c) = chars.next() {
            match (quote, c) {
                (Some(open), _) if c == open => quote = None,
                (None, '\'' | '"') => quote = Some(c),
                (Some('"'), '$' | '`') => return None,
                (Some('"'), '\\') => word.extend(['\\', chars.next().filter(|next| !"$`\"\\\n".contains(*next))?]),
                (Some(_), _) => word.push(c),
                (None, _) if c.is_alphanumeric() || "_-./:=,+@%".contains(c) => word.push(c),
                (None, _) => return None,
            }
        }
        quote.is_none().then_some(word)
    }
}
