//! Words the modes of a run.

use lev_protocol::RunMode;

/// Every mode, in the order in which they are offered.
pub const MODES: [RunMode; 4] = [RunMode::Ask, RunMode::Auto, RunMode::Plan, RunMode::Yolo];

/// The word that a person types for a mode.
pub fn mode_name(mode: RunMode) -> &'static str {
    match mode {
        RunMode::Ask => "ask",
        RunMode::Auto => "auto",
        RunMode::Plan => "plan",
        RunMode::Yolo => "yolo",
    }
}

/// What a run does in a mode, in one line.
pub fn mode_meaning(mode: RunMode) -> &'static str {
    match mode {
        RunMode::Ask => "Asks before it changes a file or runs a command",
        RunMode::Auto => "Runs commands and edits files unasked, inside the sandbox",
        RunMode::Plan => "Reads and searches, and changes nothing",
        RunMode::Yolo => "Asks for nothing. What is denied stays denied",
    }
}

/// The mode that has this name.
pub fn mode_named(name: &str) -> Option<RunMode> {
    MODES.into_iter().find(|mode| mode_name(*mode) == name)
}
