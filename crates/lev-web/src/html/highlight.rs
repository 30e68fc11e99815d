//! Colours code, a line at a time. It is slow, so it is done only for parts that are fetched after their page.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use maud::{Markup, html};
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use super::words::Text;

/// A grammar can take very long over a line, and one this long is not written by hand.
const MAX_LINE_BYTES: usize = 2000;

static GRAMMARS: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// The class for each kind of token. The first that fits counts.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let names = [
        ("comment", "comment"),
        ("string", "string"),
        ("constant", "constant"),
        ("keyword.operator", ""),
        ("keyword", "keyword"),
        ("storage", "keyword"),
        ("entity.name", "name"),
        ("support.function", "name"),
        ("variable.function", "name"),
        ("support.type", "constant"),
        ("markup.heading", "keyword"),
    ];
    names.into_iter().filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, class))).collect()
});

pub fn load_grammars() {
    LazyLock::force(&GRAMMARS);
}

/// Reads the lines of one piece of code, in order. After its deadline it leaves them plain.
#[derive(Clone)]
pub struct Highlighter {
    parser: Option<ParseState>,
    scopes: ScopeStack,
    deadline: Instant,
}

impl Highlighter {
    pub fn plain() -> Self {
        Self::new(None, Instant::now())
    }

    /// `name` is what follows the fence of a block of code.
    pub fn for_language(name: &str, deadline: Instant) -> Self {
        Self::new(GRAMMARS.find_syntax_by_token(name), deadline)
    }

    pub fn for_file(path: &Path, deadline: Instant) -> Self {
        let mut names = [path.file_name(), path.extension()].into_iter().flatten();
        Self::new(names.find_map(|name| GRAMMARS.find_syntax_by_extension(name.to_str()?)), deadline)
    }

    fn new(grammar: Option<&SyntaxReference>, deadline: Instant) -> Self {
        Self { parser: grammar.map(ParseState::new), scopes: ScopeStack::new(), deadline }
    }

    /// Takes a line without its line break.
    pub fn line(&mut self, line: &str) -> Markup {
        let Some(tokens) = self.tokens(line) else { return html! { (Text(line)) } };
        html! {
            @for (class, text) in tokens {
                @if class.is_empty() { (Text(&text)) } @else { span class=(class) { (Text(&text)) } }
            }
        }
    }

    /// Takes whole lines.
    pub fn block(&mut self, code: &str) -> Markup {
        html! { @for line in code.lines() { (self.line(line)) "\n" } }
    }

    fn tokens(&mut self, line: &str) -> Option<Vec<(&'static str, String)>> {
        if line.len() > MAX_LINE_BYTES || Instant::now() > self.deadline {
            return None;
        }
        let ended = format!("{line}\n");
        let steps = self.parser.as_mut()?.parse_line(&ended, &GRAMMARS).ok()?;
        let mut tokens: Vec<(&str, String)> = Vec::new();
        for (range, step) in ScopeRangeIterator::new(&steps, &ended) {
            self.scopes.apply(step).ok()?;
            let text = ended.get(range)?.trim_end_matches('\n');
            let class = class_of(&self.scopes);
            match tokens.last_mut() {
                Some((last_class, last_text)) if *last_class == class || text.is_empty() => last_text.push_str(text),
                _ => tokens.push((class, text.to_owned())),
            }
        }
        Some(tokens)
    }
}

fn class_of(scopes: &ScopeStack) -> &'static str {
    let class_for = |scope: &Scope| CLASSES.iter().find(|(kind, _)| kind.is_prefix_of(*scope));
    scopes.as_slice().iter().rev().find_map(class_for).map_or("", |(_, class)| class)
}
