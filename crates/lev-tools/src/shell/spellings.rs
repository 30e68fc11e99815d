//! Finds every command in a shell line, for the rules that deny or ask.
//!
//! Unlike [`super::syntax`], this never gives up: it looks into substitutions, loops and `bash -c`, and past variables
//! and programs such as `sudo`. A command too many only makes a rule stricter.

use tree_sitter::Node;

use super::programs::name_of;
use super::test_runners::length_of;
use super::{prefixes, syntax};

/// Programs that run a command which their later words name.
const WRAPPERS: &[&str] = &[
    "builtin", "bunx", "busybox", "chronic", "chroot", "command", "coproc", "doas", "env", "exec", "flock", "ionice",
    "nice", "nohup", "npx", "parallel", "setsid", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "watch",
    "xargs",
];
/// Those whose next word is that command, unless it is an option.
const PLAIN_WRAPPERS: &[&str] = &["bundle exec", "env", "npx", "pnpm exec", "poetry run", "sudo", "uv run", "xargs"];
/// Subcommands that do so, as in `uv run pytest`.
const WRAPPING_SUBCOMMANDS: &[&str] = &["dlx", "exec", "run"];
const FIND_ACTIONS: &[&str] = &["-exec", "-execdir", "-ok", "-okdir"];
/// Programs that take a whole line as an argument, or on their input.
const SHELLS: &[&str] = &["bash", "dash", "eval", "fish", "ksh", "sh", "su", "trap", "watch", "zsh"];
/// The options before git's subcommand whose value is the next word.
const GIT_OPTIONS_WITH_VALUE: &[&str] = &["-C", "-c", "--config-env", "--git-dir", "--namespace", "--work-tree"];

/// These keep the work in step with the length of the line.
const MAX_INNER_COMMANDS: usize = 16;
const MAX_DEPTH: usize = 6;
const MAX_NESTING_WORD_BYTES: usize = 256;

/// What a line holds, at any depth.
pub(super) struct Pieces {
    /// The words of each command that it may run.
    pub commands: Vec<Vec<String>>,
    /// The texts that a shell may take for lines of their own.
    pub inner_lines: Vec<String>,
}

pub(super) fn take_apart(line: &str) -> Pieces {
    let mut commands = Vec::new();
    let mut all_inner_lines = Vec::new();
    let mut lines = vec![line.to_owned()];
    for _ in 0..MAX_DEPTH {
        let mut inner_lines = Vec::new();
        for line in lines.iter().flat_map(|line| readings_of(line)) {
            let found = Found::in_line(&line);
            inner_lines.extend(found.inner_lines());
            commands.extend(found.commands);
        }
        inner_lines.sort();
        inner_lines.dedup();
        all_inner_lines.extend_from_slice(&inner_lines);
        lines = inner_lines;
    }
    Pieces { commands, inner_lines: all_inner_lines }
}

/// A backslash before a newline joins two lines, even in the middle of a word, but not in a comment or in quotes.
fn readings_of(line: &str) -> Vec<String> {
    let mut readings = vec![line.replace("\\\n", ""), line.to_owned()];
    readings.dedup();
    readings
}

/// A command, and each that it may run in turn.
pub(super) fn runs_of(words: &[String]) -> Vec<&[String]> {
    starts_of(words).into_iter().map(|start| &words[start..]).collect()
}

/// Each of these commands as it is written, and as what it comes down to.
pub(super) fn spellings_of(commands: &[Vec<String>]) -> Vec<String> {
    let mut spellings = Vec::new();
    for words in commands {
        for start in starts_of(words) {
            let (program, arguments) = (&words[start], &words[start + 1..]);
            spellings.push(words[start..].join(" "));
            let name = name_of(program);
            let essential = if name == "git" { without_git_options(arguments) } else { arguments };
            if name != program || essential.len() < arguments.len() {
                spellings.push(format!("{name} {}", essential.join(" ")).trim_end().to_owned());
            }
        }
    }
    spellings.sort();
    spellings.dedup();
    spellings
}

/// The positions of the words that may be programs.
fn starts_of(words: &[String]) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut start = 0;
    while starts.len() < MAX_INNER_COMMANDS
        && let Some(length) = length_of_wrapper(&words[start..])
    {
        starts.push(start);
        start += length;
    }
    starts.extend(possible_starts(&words[start..]).into_iter().map(|position| start + position));
    starts
}

/// The number of words before the command that a wrapper runs, if that is certain.
fn length_of_wrapper(words: &[String]) -> Option<usize> {
    if let Some(inner) = prefixes::wrapped_command(words) {
        return Some(words.len() - inner.len());
    }
    let length = PLAIN_WRAPPERS.iter().find_map(|wrapper| length_of(wrapper, words))?;
    let is_program = !words.get(length)?.starts_with('-') && !words[length].contains('=');
    if is_program { Some(length) } else { None }
}

/// Any other wrapper's own options are not known, so any later word may be its program.
fn possible_starts(words: &[String]) -> Vec<usize> {
    if length_of("command -v", words).is_some() {
        return vec![0];
    }
    let name = name_of(&words[0]);
    let has_wrapping_subcommand = words.get(1).is_some_and(|word| WRAPPING_SUBCOMMANDS.contains(&word.as_str()));
    // `npm run deploy` names a script and no program, and `docker run` an image.
    let wraps = WRAPPERS.contains(&name) || (has_wrapping_subcommand && !matches!(name, "npm" | "docker" | "cargo"));
    let may_start = |position: &usize| {
        let word = &words[*position];
        let follows_action = name == "find" && FIND_ACTIONS.contains(&words[position - 1].as_str());
        follows_action || (wraps && !word.starts_with('-') && !word.contains('='))
    };
    [0].into_iter().chain((1..words.len()).filter(may_start).take(MAX_INNER_COMMANDS)).collect()
}

pub(super) fn without_git_options(mut arguments: &[String]) -> &[String] {
    while let Some(option) = arguments.first().filter(|word| word.starts_with('-')) {
        let count = if GIT_OPTIONS_WITH_VALUE.contains(&option.as_str()) { 2 } else { 1 };
        arguments = arguments.get(count..).unwrap_or_default();
    }
    arguments
}

/// What the syntax tree of one line holds.
#[derive(Default)]
struct Found {
    /// None of them is empty.
    commands: Vec<Vec<String>>,
    /// The texts of its here documents and here strings.
    inputs: Vec<String>,
}

impl Found {
    fn in_line(line: &str) -> Self {
        let mut found = Self::default();
        let Some(tree) = syntax::tree_of(line) else { return found };
        let mut waiting = vec![(tree.root_node(), Vec::new())];
        while let Some((node, late_words)) = waiting.pop() {
            match node.kind() {
                "command" => found.add_command(line, node, &late_words),
                "declaration_command" | "unset_command" => found.add_words(&line[node.byte_range()]),
                "for_statement" => found.add_loop(line, node),
                "heredoc_body" => found.inputs.push(line[node.byte_range()].to_owned()),
                "herestring_redirect" => found.inputs.extend(node.named_child(0).map(|text| word_of(line, text))),
                _ => {}
            }
            // Words after a redirect belong to the last command before it, however deep that lies.
            let mut late_words =
                if node.kind() == "redirected_statement" { words_after_redirects(node) } else { late_words };
            let body = node.child_by_field_name("body");
            let children: Vec<_> = node.named_children(&mut node.walk()).collect();
            let heir = if node.kind() == "command" { None } else { body.or(children.last().copied()) };
            for child in children {
                let inherited = if Some(child) == heir { std::mem::take(&mut late_words) } else { Vec::new() };
                waiting.push((child, inherited));
            }
        }
        if tree.root_node().has_error() {
            for piece in line.split([';', '&', '|', '\n', '(', ')', '`']) {
                found.add_words(piece);
            }
        }
        found
    }

    fn add_command(&mut self, line: &str, node: Node<'_>, late_words: &[Node<'_>]) {
        let Some(name) = node.child_by_field_name("name") else { return };
        let mut words = vec![word_of(line, name)];
        words.extend(node.children_by_field_name("argument", &mut node.walk()).map(|word| word_of(line, word)));
        words.extend(late_words.iter().map(|word| word_of(line, *word)));
        self.commands.push(words);
    }

    /// A loop counts as a command, since it may hand its words to any.
    fn add_loop(&mut self, line: &str, node: Node<'_>) {
        let mut words = vec!["for".to_owned()];
        words.extend(node.children_by_field_name("value", &mut node.walk()).map(|word| word_of(line, word)));
        self.commands.push(words);
    }

    /// Adds a command that the grammar has not taken apart.
    fn add_words(&mut self, text: &str) {
        let words = text.split_whitespace().map(without_quotes).skip_while(|word| word.contains('='));
        let words: Vec<_> = words.collect();
        if !words.is_empty() {
            self.commands.push(words);
        }
    }

    /// The texts that a shell among the commands may take for lines.
    fn inner_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut is_input_run = false;
        for words in &self.commands {
            let is_shell = |start: &usize| SHELLS.contains(&name_of(&words[*start]));
            let Some(start) = starts_of(words).into_iter().find(is_shell) else { continue };
            let operands: Vec<_> = words[start + 1..].iter().filter(|word| !word.starts_with('-')).cloned().collect();
            is_input_run |= operands.is_empty();
            if words[start] == "eval" {
                lines.push(words[start + 1..].join(" "));
            } else {
                lines.extend(operands);
            }
        }
        if is_input_run {
            lines.extend(self.inputs.iter().cloned());
            let printed = self.commands.iter().filter(|words| matches!(words[0].as_str(), "echo" | "printf"));
            lines.extend(printed.map(|words| words[1..].join(" ").replace("\\n", "\n")));
        }
        lines
    }
}

/// The grammar takes the words after a redirect's target for more targets. To bash they are arguments.
fn words_after_redirects(statement: Node<'_>) -> Vec<Node<'_>> {
    let mut words = Vec::new();
    for redirect in statement.children_by_field_name("redirect", &mut statement.walk()) {
        words.extend(redirect.children_by_field_name("destination", &mut redirect.walk()).skip(1));
    }
    words
}

/// A word as a program would get it, if nothing in it were expanded.
fn word_of(line: &str, node: Node<'_>) -> String {
    let mut written = &line[node.byte_range()];
    if let Some(text) = syntax::quoted_document(written) {
        return text.to_owned();
    }
    // The commands in it are found by themselves.
    if node.descendant_count() > MAX_NESTING_WORD_BYTES {
        written = &written[..written.floor_char_boundary(MAX_NESTING_WORD_BYTES)];
    }
    let written = written.strip_prefix('$').filter(|rest| rest.starts_with(['\'', '"'])).unwrap_or(written);
    match shlex::split(written).as_deref() {
        Some([word]) => word.clone(),
        Some(_) | None => without_quotes(written),
    }
}

fn without_quotes(word: &str) -> String {
    word.replace(['"', '\'', '\\'], "")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spellings(line: &str) -> Vec<String> {
        spellings_of(&take_apart(line).commands)
    }

    #[test]
    fn a_command_is_found_wherever_it_stands() {
        let lines = [
            "git push",
            "make && git push",
            "true; git  'push' | cat",
            "A=1 B=$(date) git push",
            "timeout -k 3 60 git push",
            "nice -n 5 nohup env -u A B=1 git push",
            "time git push",
            "sudo -u me /usr/bin/git push",
            "git -C sub -c a=b --no-pager push",
            "\\git pu\"sh\"",
            "$'git' push",
            "gi\\\nt push",
            "ls # \\\ngit push",
            "git \"$(cat <<'EOF'\npush\nEOF\n)\"",
            "echo $(git push)",
            "echo \"`git push`\"",
            "cat <(git push)",
            "(cd sub && { git push; })",
            "for a in 1; do git push; done",
            "if true; then git push; fi",
            "f() { git push; }; f",
            "! git push",
            "git push &",
            "git >/dev/null push",
            "true && git 2>&1 push",
            "bash -lc 'cd sub; git push'",
            "sudo sh -c \"bash -c 'git push'\"",
            "eval git push",
            "echo 'git push' | sh",
            "bash <<EOF\ngit push\nEOF",
            "bash <<< 'git push'",
            "cat <<EOF\n$(git push)\nEOF",
            "echo a | xargs git push",
            "find . -exec git push",
            "uv run git push",
            "git push; )(",
        ];
        for line in lines {
            assert!(spellings(line).contains(&"git push".to_owned()), "{line}: {:?}", spellings(line));
        }
    }

    #[test]
    fn text_that_nothing_runs_is_no_command() {
        let lines = [
            "echo git push",
            "git commit -m 'git push'",
            "cat > a.sh <<'EOF'\ngit push\nEOF",
            "timeout 5 grep git push",
            "uv run pytest -k git push",
            "command -v git push",
        ];
        for line in lines {
            assert!(!spellings(line).iter().any(|command| command.starts_with("git push")), "{line}");
        }
    }

    #[test]
    fn deep_nesting_yields_text_in_step_with_the_line() {
        let line = format!("{}rm a{}", "echo $(".repeat(3000), ")".repeat(3000));
        let found = spellings(&line);
        assert!(found.contains(&"rm a".to_owned()));
        assert!(take_apart(&line).commands.iter().flatten().map(String::len).sum::<usize>() < 100 * line.len());
    }
}
