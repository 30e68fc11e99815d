//! Renders the whole of one request, or of one pause, as rows.
//!
//! Invariant: nothing of it is cut or rendered away, and every row of the model's text stands behind a bar, so that
//! none can pass for lev's.

use std::time::Duration;

use lev_client::transcript::ForcedPause;
use lev_protocol::text::revealed;
use lev_protocol::{CallKind, FileChange, Grant, Interaction, InteractionKind};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use similar::{ChangeTag, TextDiff};

use crate::text::{ATTENTION, BAD, BOLD, Break, DIM, GOOD, PLAIN, Row, Wrapper};

const CONTEXT_LINES: usize = 3;
/// After this the diff is still right, though it may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// Collects the rows of one request.
struct RequestRenderer {
    rows: Vec<Row>,
    width: usize,
    is_approval: bool,
}

impl RequestRenderer {
    fn write(&mut self, margins: [Span<'static>; 2], line: &str, style: Style, how: Break) {
        let [first, later] = margins;
        let mut wrapper = Wrapper::new(first, later, self.width);
        let line = if self.is_approval { revealed(line) } else { line.into() };
        wrapper.push(&line.replace('\n', "\\n"), style, how);
        self.rows.extend(wrapper.finish());
    }

    /// Writes a line of lev's own, which may name something foreign.
    fn own_line(&mut self, line: &str, style: Style) {
        self.write([Span::raw(""), Span::raw("  ")], line, style, Break::AtWords);
    }

    /// Writes foreign text behind a bar. A broken bar tells a row that goes on from a new line, which in a command is a
    /// new command.
    fn quote(&mut self, text: &str, style: Style, how: Break) {
        for line in text.strip_suffix('\n').unwrap_or(text).split('\n') {
            self.write([Span::styled("│ ", DIM), Span::styled("┆ ", DIM)], line, style, how);
        }
    }

    fn diff(&mut self, change: &FileChange) {
        let old = change.old_text.as_deref().unwrap_or_default();
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, &change.new_text);
        // Where every line on both sides ends alike, the CR is only noise.
        let is_crlf = |text: &str| text.matches('\n').count() == text.matches("\r\n").count();
        let same_endings = is_crlf(old) && is_crlf(&change.new_text);
        let hunks = diff.grouped_ops(CONTEXT_LINES);
        if hunks.is_empty() && !change.removed {
            let note = if change.old_text.is_some() { "The text stays as it is." } else { "The file is empty." };
            self.own_line(note, DIM);
        }
        // Otherwise two lines that differ only in this would look the same.
        let ends_differ = !old.is_empty() && old.ends_with('\n') != change.new_text.ends_with('\n');
        for hunk in hunks {
            self.quote(&format!("@@ line {} @@", change.first_line + hunk[0].new_range().start), DIM, Break::Anywhere);
            for line in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
                self.diff_line(line.tag(), line.value(), same_endings);
                if ends_differ && line.missing_newline() {
                    self.own_line("(no line break at the end)", DIM);
                }
            }
        }
    }

    fn diff_line(&mut self, tag: ChangeTag, line: &str, hides_cr: bool) {
        let (sign, style) = match tag {
            ChangeTag::Delete => ('-', BAD),
            ChangeTag::Insert => ('+', GOOD),
            ChangeTag::Equal => (' ', PLAIN),
        };
        let ending = if hides_cr && line.ends_with("\r\n") { "\r\n" } else { "\n" };
        let value = line.strip_suffix(ending).unwrap_or(line);
        let margins = [Span::styled("│ ", DIM), Span::styled("┆  ", DIM)];
        self.write(margins, &format!("{sign}{value}"), style, Break::Anywhere);
    }

    fn approval(&mut self, request: &Interaction) {
        let preview = &request.preview;
        let subject = if request.is_about_trust() {
            "Let this project act"
        } else if preview.kind == CallKind::Execute {
            "Run this command"
        } else {
            &preview.title
        };
        self.own_line(&format!("{subject}? ({})", request.tool), ATTENTION);
        let changes = preview.headed_changes();
        match preview.kind {
            CallKind::Execute => self.quote(&preview.title, BOLD, Break::Anywhere),
            _ if !changes.is_empty() => {
                for (heading, change) in changes {
                    if let Some(heading) = heading {
                        self.own_line(&heading, BOLD);
                    }
                    self.diff(change);
                }
            }
            CallKind::Other if request.host().is_some() => {}
            // A title may be short of what the call does, and the arguments are not.
            CallKind::Read | CallKind::Search | CallKind::Edit | CallKind::Other => {
                self.quote(&format!("{:#}", request.arguments), PLAIN, Break::Anywhere);
            }
        }
        if let Some(caution) = &request.caution {
            self.own_line(caution, BAD);
        }
        for path in &request.outside {
            self.own_line(&format!("outside the workdir: {}", path.display()), BAD);
        }
        if request.host().is_some() {
            self.own_line("R allows it for the run, and A adds it to the config", DIM);
        } else if request.can_be_saved() {
            let grants: Vec<_> = request.grants.iter().map(Grant::to_string).collect();
            self.own_line(&format!("S and R also allow, from now on: {}", grants.join(", ")), DIM);
            self.own_line("A allows that always in this project; `lev rules` lists and revokes those", DIM);
        }
    }

    fn question(&mut self, request: &Interaction) {
        let heading = if request.is_checkpoint() {
            format!("Checkpoint after {}:", request.stage)
        } else if request.kind == InteractionKind::EditText {
            "The agent asks you to edit:".into()
        } else {
            "The agent asks:".into()
        };
        self.own_line(&heading, ATTENTION);
        // The body is shown as its source, because rendering would hide comments and unused link targets.
        if let Some(body) = &request.body
            && !body.trim().is_empty()
        {
            self.quote(&body.replace("\r\n", "\n"), PLAIN, Break::AtWords);
            self.rows.push(Line::styled("├──", DIM));
        }
        self.quote(&request.prompt, BOLD, Break::AtWords);
        for (index, option) in request.options.iter().enumerate() {
            self.write(
                [Span::styled(format!("{index}) "), ATTENTION), Span::styled("┆  ", DIM)],
                option,
                PLAIN,
                Break::AtWords,
            );
        }
        if request.is_checkpoint() {
            let alone = if request.optional { "skips this" } else { "stops the run" };
            self.own_line(&format!("d sends the stage back with what to change; n {alone}"), DIM);
        }
    }
}

pub fn rows(request: &Interaction, width: usize) -> Vec<Row> {
    let mut renderer =
        RequestRenderer { rows: Vec::new(), width, is_approval: request.kind == InteractionKind::ToolApproval };
    if renderer.is_approval {
        renderer.approval(request);
    } else {
        renderer.question(request);
    }
    renderer.rows
}

pub fn pause_rows(pause: &ForcedPause, width: usize) -> Vec<Row> {
    let mut renderer = RequestRenderer { rows: Vec::new(), width, is_approval: false };
    renderer.own_line(&format!("This run {}:", pause.cause()), ATTENTION);
    if let Some(detail) = &pause.waiting.detail {
        renderer.quote(detail, PLAIN, Break::AtWords);
    }
    if pause.is_at_budget() {
        renderer.own_line("r asks for a new total, which is for the whole tree, and resumes it", DIM);
    } else {
        renderer.own_line("r resumes it, once you have seen to that", DIM);
    }
    renderer.rows
}
