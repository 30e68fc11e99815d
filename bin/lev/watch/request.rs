//! Shows a request in full, and reads a typed answer to it.

use lev_protocol::text::revealed;
use lev_protocol::{Answer, CallKind, Error, ErrorCode, FileChange, Interaction, InteractionKind, Scope};
use similar::{ChangeTag, TextDiff};

use crate::terminal::{self, BAD, DIM, GOOD, NOTABLE, PLAIN};
use crate::text_input;

const CONTEXT_LINES: usize = 3;
/// After this the diff is still right, though it may not be the shortest.
const DIFF_TIME: std::time::Duration = std::time::Duration::from_millis(500);

/// The document, the whole command, or the diff.
pub fn body(request: &Interaction) -> Option<String> {
    if request.kind != InteractionKind::ToolApproval {
        return request.body.clone();
    }
    let command = (request.preview.kind == CallKind::Execute).then(|| request.preview.title.clone());
    // Of a tool that lev does not know, the arguments are all that there is to show.
    let is_foreign = request.preview.kind == CallKind::Other;
    command
        .or_else(|| request.preview.change.as_ref().map(diff))
        .or_else(|| is_foreign.then(|| format!("{:#}", request.arguments)))
        .map(|text| revealed(&text).into_owned())
}

pub fn diff(change: &FileChange) -> String {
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
    let one_line = |text: &str| revealed(text).replace('\n', "\\n");
    if request.kind != InteractionKind::ToolApproval {
        let heading = match request.kind {
            _ if request.is_checkpoint() => format!("? Checkpoint after {}:\n", one_line(&request.stage)),
            InteractionKind::EditText => "? The agent asks you to edit:\n".into(),
            InteractionKind::FreeText
            | InteractionKind::ClientTool
            | InteractionKind::Confirm
            | InteractionKind::MultipleChoice
            | InteractionKind::ToolApproval => "? The agent asks:\n".into(),
        };
        terminal::write(NOTABLE, &heading);
        if let Some(body) = request.body.as_deref().filter(|body| !body.trim().is_empty()) {
            quote(&body.replace("\r\n", "\n"), false);
            terminal::write(DIM, "  ├──\n");
        }
        quote(&request.prompt, false);
        request
            .options
            .iter()
            .enumerate()
            .for_each(|(index, option)| quote(&format!("{index}) {}", one_line(option)), false));
        return;
    }
    let subject = if request.is_about_trust() {
        "Let this project act".into()
    } else if request.preview.kind == CallKind::Execute {
        "Run this command".into()
    } else {
        one_line(&request.preview.title)
    };
    terminal::write(NOTABLE, &format!("? {subject}? ({})\n", request.tool));
    body(request).iter().for_each(|body| quote(body, request.preview.change.is_some()));
    request.caution.iter().for_each(|caution| terminal::write(BAD, &format!("  {caution}\n")));
    for path in &request.outside {
        terminal::write(BAD, &format!("  outside the workdir: {}\n", one_line(&path.display().to_string())));
    }
    if !request.grants.is_empty() {
        let grants: Vec<_> = request.grants.iter().map(|grant| one_line(&grant.to_string())).collect();
        terminal::write(DIM, &format!("  approving for the stage or the run also allows: {}\n", grants.join(", ")));
    }
}

/// Whether free text is about a document or a stage, which can also be approved or turned down.
fn is_review(request: &Interaction) -> bool {
    request.is_checkpoint() || request.body.is_some()
}

pub fn prompt(request: &Interaction) -> String {
    let no = match (request.is_checkpoint(), request.optional) {
        (true, false) => "[n]o and what to change (n alone stops the run)",
        (true, true) => "[n]o and what to change (n alone skips this)",
        (false, _) => "[n]o and why",
    };
    match request.kind {
        InteractionKind::ToolApproval if request.grants.is_empty() => format!("  [y]es, or {no}: "),
        InteractionKind::ToolApproval => format!("  [y]es, yes for the [s]tage, yes for the [r]un, or {no}: "),
        InteractionKind::Confirm if request.is_checkpoint() => format!("  [y]es, or {no}: "),
        InteractionKind::Confirm => "  [y]es or [n]o: ".into(),
        InteractionKind::MultipleChoice if request.is_checkpoint() => format!("  number, or {no}: "),
        InteractionKind::MultipleChoice => "  number: ".into(),
        InteractionKind::EditText => format!("  [e]dit, [y]es to keep it, or {no}: "),
        InteractionKind::FreeText if is_review(request) => format!("  [y]es, an answer, or {no}: "),
        InteractionKind::FreeText | InteractionKind::ClientTool => "  answer: ".into(),
    }
}

/// `None` for anything that is not clearly an answer, an empty line above all.
pub fn read_answer(request: &Interaction, line: &str) -> Option<Answer> {
    let line = Some(line.trim()).filter(|line| !line.is_empty())?;
    let named = request.options.iter().position(|option| option.eq_ignore_ascii_case(line));
    let choice = line.parse().ok().filter(|index| *index < request.options.len()).or(named);
    let verdict = yes_or_no(line).filter(|it| !matches!(it, Answer::Approve { scope: Scope::Stage | Scope::Run }));
    let text = Answer::Text { text: line.into() };
    choice.map(|index| Answer::Choice { index }).or(match request.kind {
        InteractionKind::ToolApproval => yes_or_no(line),
        InteractionKind::Confirm | InteractionKind::EditText => verdict,
        InteractionKind::MultipleChoice => {
            verdict.filter(|verdict| request.is_checkpoint() && matches!(verdict, Answer::Deny { .. }))
        }
        InteractionKind::FreeText | InteractionKind::ClientTool => match verdict.filter(|_| is_review(request)) {
            // In a sentence such as "no tests yet", the first word is part of what is said.
            Some(Answer::Deny { feedback: Some(_), scope }) if line.to_lowercase().starts_with("no ") => {
                Some(Answer::Deny { feedback: Some(line.into()), scope })
            }
            verdict => verdict.or(Some(text)),
        },
    })
}

pub fn asks_for_editor(line: &str) -> bool {
    ["e", "edit"].iter().any(|word| line.trim().eq_ignore_ascii_case(word))
}

/// An empty file is no answer, and a document that comes back as it was is kept.
pub fn answer_in_editor(request: &Interaction) -> Result<Answer, Error> {
    let refusal = |why| Error::new(ErrorCode::BadArgument, why).with_hint(request.respond_line());
    let start = match request.kind {
        InteractionKind::EditText => request.body.as_deref().unwrap_or_default(),
        InteractionKind::FreeText | InteractionKind::ClientTool => "",
        InteractionKind::ToolApproval | InteractionKind::Confirm | InteractionKind::MultipleChoice => {
            return Err(refusal("this request has no text to edit"));
        }
    };
    match text_input::from_editor(start)? {
        text if text.trim().is_empty() => Err(refusal("the text is empty, so the request stays open")),
        text if text.trim_end() == start.replace("\r\n", "\n").trim_end() => Ok(Answer::Approve { scope: Scope::Once }),
        text => Ok(Answer::Text { text }),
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
