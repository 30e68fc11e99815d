//! One entry of an activity log, which is `TIME LABEL: TEXT` with any further lines of the text indented.

use crate::terminal;

/// What a line starts with when it continues an entry.
const INDENT: &str = "    ";

/// The entries that matter for the order of the logs, and for `--output`.
#[derive(PartialEq)]
pub enum EntryKind {
    /// A visit to the stage of this name begins.
    StageEntered(String),
    /// The stage of this name comes next.
    StageLeftFor(String),
    UserMessage,
    Reply,
    /// Its last line is the command that answers it.
    Request,
    Other,
}

pub struct Entry {
    pub kind: EntryKind,
    lines: String,
}

impl Entry {
    pub fn new(first_line: &str) -> Self {
        let kind = match label_and_text(first_line) {
            Some(("stage", stage)) => EntryKind::StageEntered(stage.trim_end().into()),
            Some(("next", edge)) => EntryKind::StageLeftFor(target_of(edge).into()),
            Some(("user", _)) => EntryKind::UserMessage,
            Some(("agent", _)) => EntryKind::Reply,
            Some(("waiting", _)) => EntryKind::Request,
            Some(_) | None => EntryKind::Other,
        };
        Self { kind, lines: first_line.into() }
    }

    pub fn is_continuation(line: &str) -> bool {
        line.starts_with(INDENT)
    }

    pub fn push_line(&mut self, line: &str) {
        self.lines.push_str(line);
    }

    /// The entry as it is printed. A machine does not know under which name its fleet is asked.
    pub fn shown(&self) -> String {
        if self.kind == EntryKind::Request
            && let Some((question, command)) = self.lines.rsplit_once(&format!("\n{INDENT}"))
        {
            return format!("{question}\n{INDENT}{}", terminal::command(command));
        }
        self.lines.clone()
    }

    /// When it was written, in UTC to the second, so that it sorts as text.
    pub fn time(&self) -> &str {
        self.lines.split(' ').next().unwrap_or_default()
    }

    pub fn begins_visit(&self) -> bool {
        matches!(self.kind, EntryKind::StageEntered(_))
    }

    /// The model's words without the indent, if this is a reply.
    pub fn reply(&self) -> Option<String> {
        if self.kind != EntryKind::Reply {
            return None;
        }
        let (_, text) = label_and_text(&self.lines)?;
        Some(text.replace(&format!("\n{INDENT}"), "\n"))
    }
}

fn label_and_text(lines: &str) -> Option<(&str, &str)> {
    let (_time, rest) = lines.split_once(' ')?;
    rest.split_once(": ")
}

/// The stage in `STAGE (CONDITION)`.
fn target_of(edge: &str) -> &str {
    match edge.rsplit_once(" (") {
        Some((stage, _condition)) => stage,
        None => edge.trim_end(),
    }
}
