//! Shows a request in full, and reads a typed answer to it.

use anstyle::Style;
use lev_client::hunks::{self, HunkLine};
use lev_protocol::text::revealed;
use lev_protocol::{Answer, CallKind, CallPreview, Error, ErrorCode, FileChange, Interaction, InteractionKind, Scope};

use crate::terminal::{self, BAD, DIM, GOOD, NOTABLE, PLAIN};
use crate::text_input;

/// What there is to read before answering: the document, the whole command, or the diff.
pub fn body(request: &Interaction) -> Option<String> {
    if request.kind != InteractionKind::ToolApproval {
        return request.body.clone();
    }
    let text = match request.preview.kind {
        CallKind::Execute => request.preview.title.clone(),
        _ if request.preview.has_changes() => diffs(&request.preview),
        CallKind::Other if request.host().is_some() => return None,
        // Of a tool that lev does not know, the arguments are all that there is to show.
        CallKind::Other => format!("{:#}", request.arguments),
        CallKind::Read | CallKind::Search | CallKind::Edit => return None,
    };
    Some(revealed(&text).into_owned())
}

/// All the changes of a call. Unless it is one simple change, each stands under a heading.
pub fn diffs(preview: &CallPreview) -> String {
    let mut text = String::new();
    for (heading, change) in preview.headed_changes() {
        if let Some(heading) = heading {
            text += &format!("=== {}\n", one_line(&heading));
        }
        text += &diff(change);
    }
    text
}

/// A change as hunks of lines, each hunk under its line number in the new file.
pub fn diff(change: &FileChange) -> String {
    let mut text = String::new();
    for hunk in hunks::of_change(change) {
        text += &format!("@@ line {} @@\n", hunk.new_start);
        for line in hunk.lines {
            text += &format!("{}{}\n", line.kind.sign(), line.text);
            if line.lacks_line_break {
                text += &format!("{}\n", HunkLine::NO_LINE_BREAK);
            }
        }
    }
    text
}

/// Prints a request in full.
pub fn show(request: &Interaction) {
    if request.kind == InteractionKind::ToolApproval {
        show_approval(request);
    } else {
        show_question(request);
    }
}

fn show_question(request: &Interaction) {
    terminal::write(NOTABLE, &format!("? {}:\n", one_line(&request.subject())));

    if let Some(body) = &request.body
        && !body.trim().is_empty()
    {
        quote(&body.replace("\r\n", "\n"), |_| PLAIN);
        terminal::write(DIM, "  ├──\n");
    }
    quote(&request.prompt, |_| PLAIN);
    for (index, option) in request.options.iter().enumerate() {
        quote(&format!("{index}) {}", one_line(option)), |_| PLAIN);
    }
}

fn show_approval(request: &Interaction) {
    let subject = one_line(&request.subject());
    terminal::write(NOTABLE, &format!("? {subject}? ({})\n", request.tool));

    match body(request) {
        Some(diff) if request.preview.has_changes() => quote(&diff, diff_style),
        Some(body) => quote(&body, |_| PLAIN),
        None => {}
    }
    if let Some(caution) = &request.caution {
        terminal::write(BAD, &format!("  {caution}\n"));
    }
    for path in &request.outside {
        terminal::write(BAD, &format!("  outside the workdir: {}\n", one_line(&path.display().to_string())));
    }
    if request.can_be_saved() && request.host().is_none() {
        let grants: Vec<_> = request.grants.iter().map(|grant| one_line(&grant.to_string())).collect();
        terminal::write(DIM, &format!("  approving for the stage or the run also allows: {}\n", grants.join(", ")));
        let place = if terminal::FLEET.get().is_some() { " on the run's machine" } else { "" };
        let always =
            format!("  so does always in this project (--always); `lev rules`{place} lists and revokes those\n");
        terminal::write(DIM, &always);
    }
}

/// Prints someone's text behind a bar, with no colour.
pub fn quote_plainly(text: &str) {
    quote(text, |_| PLAIN);
}

/// Prints the model's text with a bar before every line, so that none of it can pass for lev's.
fn quote(text: &str, style_of: fn(&str) -> Style) {
    for line in text.strip_suffix('\n').unwrap_or(text).split('\n') {
        terminal::write(style_of(line), &format!("  │ {line}\n"));
    }
}

fn diff_style(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        Some('@') => DIM,
        Some('=') => NOTABLE,
        _ => PLAIN,
    }
}

/// The text on one line, with nothing in it hidden.
pub fn one_line(text: &str) -> String {
    revealed(text).replace('\n', "\\n")
}

/// The words before the cursor, which say what can be typed.
pub fn prompt(request: &Interaction) -> String {
    let no = match (request.is_checkpoint(), request.optional) {
        (true, false) => "[n]o and what to change (n alone stops the run)",
        (true, true) => "[n]o and what to change (n alone skips this)",
        (false, _) => "[n]o and why",
    };
    match request.kind {
        InteractionKind::ToolApproval if !request.can_be_saved() => format!("  [y]es, or {no}: "),
        InteractionKind::ToolApproval if request.host().is_some() => {
            format!("  [y]es, yes for the [r]un, [a]lways, or {no}: ")
        }
        InteractionKind::ToolApproval => {
            format!("  [y]es, for the [s]tage or [r]un, [a]lways in this project, or {no}: ")
        }
        InteractionKind::Confirm if request.is_checkpoint() => format!("  [y]es, or {no}: "),
        InteractionKind::Confirm => "  [y]es or [n]o: ".into(),
        InteractionKind::MultipleChoice if request.is_checkpoint() => format!("  number, or {no}: "),
        InteractionKind::MultipleChoice => "  number: ".into(),
        InteractionKind::EditText => format!("  [e]dit, [y]es to keep it, or {no}: "),
        InteractionKind::FreeText if request.is_review() => format!("  [y]es, an answer, or {no}: "),
        InteractionKind::FreeText | InteractionKind::ClientTool => "  answer: ".into(),
    }
}

/// Reads a typed line. It returns `None` for anything that is not clearly an answer, an empty line above all.
pub fn read_answer(request: &Interaction, line: &str) -> Option<Answer> {
    let line = line.trim();
    if line.is_empty() {
        return None;
    }
    if let Some(index) = chosen_option(request, line) {
        return Some(Answer::Choice { index });
    }
    match request.kind {
        InteractionKind::ToolApproval if request.can_be_saved() && is_always(line) => {
            Some(Answer::Approve { scope: Scope::Always })
        }
        InteractionKind::ToolApproval => yes_or_no(line),
        InteractionKind::Confirm | InteractionKind::EditText => verdict(line),
        InteractionKind::MultipleChoice if request.is_checkpoint() => {
            verdict(line).filter(|answer| matches!(answer, Answer::Deny { .. }))
        }
        InteractionKind::MultipleChoice => None,
        InteractionKind::FreeText | InteractionKind::ClientTool if request.is_review() => Some(review_answer(line)),
        InteractionKind::FreeText | InteractionKind::ClientTool => Some(Answer::Text { text: line.into() }),
    }
}

/// The option that `line` picks by its number, or else by its name.
fn chosen_option(request: &Interaction, line: &str) -> Option<usize> {
    if let Ok(index) = line.parse()
        && index < request.options.len()
    {
        return Some(index);
    }
    request.options.iter().position(|option| option.eq_ignore_ascii_case(line))
}

/// A yes or a no to a question, which unlike an approval cannot last for a stage or a run.
fn verdict(line: &str) -> Option<Answer> {
    yes_or_no(line).filter(|answer| !matches!(answer, Answer::Approve { scope: Scope::Stage | Scope::Run }))
}

fn review_answer(line: &str) -> Answer {
    match verdict(line) {
        // In a sentence such as "no tests yet", the first word is part of what is said.
        Some(Answer::Deny { feedback: Some(_), scope }) if line.to_lowercase().starts_with("no ") => {
            Answer::Deny { feedback: Some(line.into()), scope }
        }
        Some(answer) => answer,
        None => Answer::Text { text: line.into() },
    }
}

pub fn asks_for_editor(line: &str) -> bool {
    is_one_of(line, ["e", "edit"])
}

fn is_always(line: &str) -> bool {
    is_one_of(line, ["a", "always"])
}

fn is_one_of(line: &str, words: [&str; 2]) -> bool {
    words.iter().any(|word| line.trim().eq_ignore_ascii_case(word))
}

/// Takes an answer from the user's editor.
///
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
    let text = text_input::from_editor(start)?;
    if text.trim().is_empty() {
        return Err(refusal("the text is empty, so the request stays open"));
    }
    let is_unchanged = text.trim_end() == start.replace("\r\n", "\n").trim_end();
    Ok(if is_unchanged { Answer::Approve { scope: Scope::Once } } else { Answer::Text { text } })
}

/// Whether the line is a bare yes or no.
pub fn looks_like_an_approval(line: &str) -> bool {
    is_always(line)
        || matches!(yes_or_no(line.trim()), Some(Answer::Approve { .. } | Answer::Deny { feedback: None, .. }))
}

fn yes_or_no(line: &str) -> Option<Answer> {
    let (word, rest) = line.split_once([' ', ',', ':']).unwrap_or((line, ""));
    match (word.to_lowercase().as_str(), rest.trim()) {
        ("y" | "yes", "") => Some(Answer::Approve { scope: Scope::Once }),
        ("s", "") => Some(Answer::Approve { scope: Scope::Stage }),
        ("r", "") => Some(Answer::Approve { scope: Scope::Run }),
        ("n" | "no", "") => Some(Answer::Deny { feedback: None, scope: Scope::Once }),
        ("n" | "no", why) => Some(Answer::Deny { feedback: Some(why.into()), scope: Scope::Once }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn always_is_read_only_where_it_is_offered() {
        let always = Some(Answer::Approve { scope: Scope::Always });
        let cases = [
            ("tool_approval", json!([{"program": "cargo test"}]), always),
            ("tool_approval", json!([]), None),
            ("confirm", json!([]), None),
        ];
        for (kind, grants, expected) in cases {
            let request = json!({
                "id": "r", "run_id": "a", "call": 1, "kind": kind, "stage": "", "prompt": "", "tool": "shell",
                "arguments": {}, "preview": {"kind": "execute", "title": "cargo test"}, "grants": grants,
            });
            let request = serde_json::from_value(request).unwrap();
            assert_eq!(prompt(&request).contains("[a]lways in this project"), expected.is_some());
            assert_eq!(read_answer(&request, "a"), expected);
        }
    }
}
