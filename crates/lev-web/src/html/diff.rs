//! Renders a diff, from a change that a call proposes or from a patch.

use lev_client::hunks::{self, Hunk, HunkLine, LineKind};
use lev_protocol::FileChange;
use maud::{Markup, html};

use super::highlight::Highlighter;
use super::words::Exact;

/// What is shown in one row.
pub enum Row<'a> {
    /// The start of a hunk that follows another, with the number of its first line.
    Start(usize),
    /// A line with its number, which for a removed line is the one that it had.
    Line(usize, HunkLine<'a>),
}

pub fn rows_of(hunks: Vec<Hunk<'_>>) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for hunk in hunks {
        let (mut old, mut new) = (hunk.old_start, hunk.new_start);
        if !rows.is_empty() {
            rows.push(Row::Start(new));
        }
        for line in hunk.lines {
            let number = if line.kind == LineKind::Removed { old } else { new };
            old += usize::from(line.kind != LineKind::Added);
            new += usize::from(line.kind != LineKind::Removed);
            rows.push(Row::Line(number, line));
        }
    }
    rows
}

/// How the lines of a diff are shown.
pub enum Look {
    /// To the letter, for an approval.
    Exact,
    Coloured(Highlighter),
    /// With a button on each line that opens a comment.
    ForReview(Highlighter),
}

pub fn of_change(change: &FileChange, look: &Look) -> Markup {
    let rows = rows_of(hunks::of_change(change));
    html! {
        @if !rows.is_empty() {
            div.diff { (render(&rows, look)) }
        } @else if let Some(note) = hunks::note_on_empty(change) {
            p.quiet { (note) }
        }
    }
}

pub fn render(rows: &[Row<'_>], look: &Look) -> Markup {
    let fresh = match look {
        Look::Exact => None,
        Look::Coloured(highlighter) | Look::ForReview(highlighter) => Some(highlighter),
    };
    // Each side is read by itself, or a quote that one opens would colour the other.
    let mut sides = fresh.map(|fresh| (fresh.clone(), fresh.clone()));
    let mut page = String::new();
    for row in rows {
        let html = match row {
            Row::Start(number) => {
                sides = fresh.map(|fresh| (fresh.clone(), fresh.clone()));
                html! { div.gap { "Line " (number) } }
            }
            Row::Line(number, line) => {
                let code = match &mut sides {
                    Some((old, new)) => colour(line, old, new),
                    None => html! { (Exact(line.text)) },
                };
                render_line(*number, line, &code, matches!(look, Look::ForReview(_)))
            }
        };
        page.push_str(&html.0);
    }
    maud::PreEscaped(page)
}

fn colour(line: &HunkLine<'_>, old: &mut Highlighter, new: &mut Highlighter) -> Markup {
    if line.kind == LineKind::Removed {
        return old.line(line.text);
    }
    let code = new.line(line.text);
    if line.kind == LineKind::Kept {
        old.clone_from(new);
    }
    code
}

fn render_line(number: usize, line: &HunkLine<'_>, code: &Markup, takes_comment: bool) -> Markup {
    let (class, name) = match line.kind {
        LineKind::Kept => ("line", "line"),
        LineKind::Added => ("line added", "line"),
        LineKind::Removed => ("line removed", "removed line"),
    };
    html! {
        div class=(class) {
            @if takes_comment {
                button.number type="button" tabindex="-1" aria-label={ "Comment on " (name) " " (number) } { (number) }
            } @else {
                span.number { (number) }
            }
            span.sign { (line.kind.sign()) }
            code { (code) }
        }
        @if line.lacks_line_break { div.gap { (HunkLine::NO_LINE_BREAK) } }
    }
}
