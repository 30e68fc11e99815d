//! Shows a request in full, and reads a typed answer to it.

use lev_protocol::{Answer, CallKind, FileChange, Interaction, InteractionKind, Scope};
use similar::{ChangeTag, TextDiff};

use crate::terminal::{self, BAD, DIM, GOOD, NOTABLE, PLAIN};

const CONTEXT_LINES: usize = 3;
/// After this the diff is still right, though it may not be the shortest.
const DIFF_TIME: std::time::Duration = std::time::Duration::from_millis(500);

/// The whole command, or the diff.
pub fn body(request: &Interaction) -> Option<String> {
    let command = (request.preview.kind == CallKind::Execute).then(|| request.preview.title.clone());
    // Of a tool that lev does not know, the arguments are all that there is to show.
    let is_foreign = request.kind == InteractionKind::ToolApproval && request.preview.kind == CallKind::Other;
    command
        .or_else(|| request.preview.change.as_ref().map(diff))
        .or_else(|| is_foreign.then(|| format!("{:#}", request.arguments)))
}

fn diff(change: &FileChange) -> String {
    let old = change.old_text.as_deref().unwrap_or_default();
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, &change.new_text);
    // Where both sides end their lines alike, the CR is only noise.
    let same_endings = old.contains("\r\n") && change.new_text.contains("\r\n");
    let mut text = String::new();
    for hunk in diff.grouped_ops(CONTEXT_LINES) {
        text += &format!("@@ line {} @@\n", change.first_line + hunk[0].new_range().start);
        for line in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let sign = match line.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            };
            let value = line.value();
            let value =
                value.strip_suffix("\r\n").filter(|_| same_endings).or(value.strip_suffix('\n')).unwrap_or(value);
            text += &format!("{sign}{value}\n");
        }
    }
    text
}

/// Every line of the model's text stands behind a bar, so none of it can pass for lev's.
pub fn show(request: &Interaction) {
    let quote = |text: &str, is_diff: bool| {
        for line in text.strip_suffix('\n').unwrap_or(text).split('\n') {
            let style = match line.chars().next().filter(|_| is_diff) {
                Some('+') => GOOD,
                Some('-') => BAD,
                Some('@') => DIM,
                _ => PLAIN,
            };
            terminal::write(style, &format!("  │ {line}\n"));
        }
    };
    let one_line = |text: &str| text.replace('\n', "\\n");
    if request.kind != InteractionKind::ToolApproval {
        terminal::write(NOTABLE, "? The agent asks:\n");
        quote(&request.prompt, false);
        request
            .options
            .iter()
            .enumerate()
            .for_each(|(index, option)| quote(&format!("{index}) {}", one_line(option)), false));
        return;
    }
    let is_command = request.preview.kind == CallKind::Execute;
    let subject = if is_command { "Run this command".into() } else { one_line(&request.preview.title) };
    terminal::write(NOTABLE, &format!("? {subject}? ({})\n", request.tool));
    body(request).iter().for_each(|body| quote(body, request.preview.change.is_some()));
    for path in &request.outside {
        terminal::write(BAD, &format!("  outside the workdir: {}\n", one_line(&path.display().to_string())));
    }
    if !request.grants.is_empty() {
        let grants: Vec<_> = request.grants.iter().map(|grant| one_line(&grant.to_string())).collect();
        terminal::write(DIM, &format!("  approving for the stage or the run also allows: {}\n", grants.join(", ")));
    }
}

pub fn prompt(request: &Interaction) -> &'static str {
    match request.kind {
        InteractionKind::ToolApproval if request.grants.is_empty() => "  [y]es, or [n]o and why: ",
        InteractionKind::ToolApproval => "  [y]es, yes for the [s]tage, yes for the [r]un, or [n]o and why: ",
        InteractionKind::Confirm => "  [y]es or [n]o: ",
        InteractionKind::MultipleChoice => "  number: ",
        InteractionKind::FreeText | InteractionKind::EditText => "  answer: ",
    }
}

/// `None` for anything that is not clearly an answer, an empty line above all.
pub fn read_answer(request: &Interaction, line: &str) -> Option<Answer> {
    let line = Some(line.trim()).filter(|line| !line.is_empty())?;
    match request.kind {
        InteractionKind::FreeText | InteractionKind::EditText => Some(Answer::Text { text: line.into() }),
        InteractionKind::MultipleChoice => {
            let named = request.options.iter().position(|option| option.eq_ignore_ascii_case(line));
            line.parse()
                .ok()
                .filter(|index| *index < request.options.len())
                .or(named)
                .map(|index| Answer::Choice { index })
        }
        InteractionKind::ToolApproval | InteractionKind::Confirm => yes_or_no(line),
    }
}

pub fn looks_like_an_approval(line: &str) -> bool {
    matches!(yes_or_no(line.trim()), Some(Answer::Approve { .. } | Answer::Deny { feedback: None, .. }))
}

fn yes_or_no(line: &str) -> Option<Answer> {
    let (word, rest) = line.split_once([' ', ',', ':']).map_or((line, ""), |(word, rest)| (word, rest.trim()));
    match (word.to_lowercase().as_str(), rest) {
        ("y" | "yes", "") => Some(Answer::Approve { scope: Scope::Once }),
        ("s", "") => Some(Answer::Approve { scope: Scope::Stage }),
        ("r", "") => Some(Answer::Approve { scope: Scope::Run }),
        ("n" | "no", why) => Some(Answer::Deny { feedback: (!why.is_empty()).then(|| why.into()), scope: Scope::Once }),
        _ => None,
    }
}
