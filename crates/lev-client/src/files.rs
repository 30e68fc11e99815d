//! Reads `runs/` directly, for the commands that work without a daemon.

use lev_protocol::{Error, ErrorCode, Home, RunId, RunMeta, only_match};

/// The runs that have a folder, in no order.
pub fn run_ids(home: &Home) -> Vec<RunId> {
    let Ok(entries) = std::fs::read_dir(home.runs()) else { return Vec::new() };
    entries.flatten().filter_map(|entry| Some(RunId(entry.file_name().to_str()?.into()))).collect()
}

/// The run that `typed` names. It takes the same prefixes as the daemon does.
pub fn find_run(home: &Home, typed: &str) -> Result<RunId, Error> {
    let exact = RunId(typed.into());
    let is_folder_name = !typed.is_empty() && !typed.contains(['/', '.']);
    if is_folder_name && home.run(&exact).path().is_dir() {
        return Ok(exact);
    }
    let matches =
        run_ids(home).into_iter().filter(|run| run.as_str().starts_with(typed) || run.tail().starts_with(typed));
    only_match("run", typed, matches.collect(), "`lev ps --all` lists the runs")
}

pub fn meta(home: &Home, run: &RunId) -> Result<RunMeta, Error> {
    let path = home.run(run).meta();
    let json = std::fs::read(&path).map_err(|error| unreadable(&path, &error))?;
    serde_json::from_slice(&json).map_err(|error| unreadable(&path, &error.into()))
}

/// The error for a run's file that is missing or damaged.
pub fn unreadable(path: &std::path::Path, error: &std::io::Error) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot read {}: {error}", path.display()))
        .with_hint("run `lev daemon start` and try again; the daemon rebuilds it from the journal")
}
