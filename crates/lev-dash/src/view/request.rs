//! Renders the whole of one request, or of one pause, as rows.
//!
//! Invariant: nothing of it is cut or rendered away, and every row of the model's text stands behind a bar, so that
//! none can pass for lev's.

use lev_client::hunks::{self, HunkLine, LineKind};
use lev_client::transcript::ForcedPause;
use lev_protocol::text::revealed;
use lev_protocol::{CallKind, FileChange, Grant, Interaction, InteractionKind};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::text::{ATTENTION, BAD, BOLD, Break, DIM, GOOD, PLAIN, Row, Wrapper};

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
        let hunks = hunks::of_change(change);
        if hunks.is_empty()
            && let Some(note) = hunks::note_on_empty(change)
        {
            self.own_line(note, DIM);
        }
        for hunk in hunks {
            self.quote(&format!("@@ line {} @@", hunk.new_start), DIM, Break::Anywhere);
            for line in &hunk.lines {
                self.diff_line(line);
            }
        }
    }

    fn diff_line(&mut self, line: &HunkLine<'_>) {
        let style = match line.kind {
            LineKind::Removed => BAD,
            LineKind::Added => GOOD,
            LineKind::Kept => PLAIN,
        };
        let margins = [Span::styled("│ ", DIM), Span::styled("┆  ", DIM)];
        self.write(margins, &format!("{}{}", line.kind.sign(), line.text), style, Break::Anywhere);
        if line.lacks_line_break {
            self.own_line(HunkLine::NO_LINE_BREAK, DIM);
        }
    }

    fn approval(&mut self, request: &Interaction) {
        let preview = &request.preview;
        self.own_line(&format!("{}? ({})", request.subject(), request.tool), ATTENTION);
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
        self.own_line(&format!("{}:", request.subject()), ATTENTION);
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
