//! Reads the choice of a run's mode.

use lev_client::transcript::{MODES, mode_name, mode_named};
use lev_protocol::RunMode;

/// The mode that was typed. It takes a whole name, so that no slip of a finger widens a run's rights.
pub(super) fn read_mode(text: &str) -> Result<RunMode, String> {
    let name = text.trim();
    mode_named(name)
        .ok_or_else(|| format!("there is no mode `{name}`; type one of {}", MODES.map(mode_name).join(", ")))
}

/// The mode that the new-run prompt offers after this one. `None` leaves it to the flags and the config.
pub(super) fn next_start_mode(mode: Option<RunMode>) -> Option<RunMode> {
    match mode {
        None | Some(RunMode::Yolo) => Some(RunMode::Plan),
        Some(RunMode::Plan) => Some(RunMode::Ask),
        Some(RunMode::Ask) => Some(RunMode::Auto),
        Some(RunMode::Auto) => None,
    }
}
