//! Words the checks of a run's goal.

use lev_protocol::EventKind;
use lev_protocol::text::excerpt;

const MAX_COMMAND_CHARS: usize = 200;
const MAX_LINE_CHARS: usize = 200;
/// The end of a failed check's output that is shown. The event has more.
const SHOWN_LINES: usize = 10;

/// The notices that tell of a check's start or end.
pub(super) fn notices(event: &EventKind) -> Vec<String> {
    if let EventKind::CheckStarted { round, max_rounds, command } = event {
        return vec![format!("checking, round {round} of {max_rounds}: `{}`", excerpt(command, MAX_COMMAND_CHARS))];
    }
    let EventKind::CheckFinished { passed, interrupted, ending, output, .. } = event else { return Vec::new() };
    if *passed {
        return vec!["the check has passed".into()];
    }
    if *interrupted {
        return vec![format!("the check was cut short: {ending}")];
    }
    let mut notices = vec![format!("the check has failed: {ending}")];
    notices.extend(end_of(output));
    notices
}

/// The last lines of an output. They are indented, which makes them a block of code where Markdown is shown.
fn end_of(output: &str) -> Option<String> {
    let lines: Vec<&str> = output.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
    let last_lines = lines.get(lines.len().saturating_sub(SHOWN_LINES)..).filter(|lines| !lines.is_empty())?;
    let shown: Vec<String> = last_lines.iter().map(|line| indented(line)).collect();
    Some(format!("its output ends with:\n\n{}", shown.join("\n")))
}

fn indented(line: &str) -> String {
    match line.char_indices().nth(MAX_LINE_CHARS) {
        Some((end, _)) => format!("    {}…", &line[..end]),
        None => format!("    {line}"),
    }
}
