//! Reads `runs/` directly, for the commands that work without a daemon.

use lev_protocol::{Error, ErrorCode, Home, RunId, RunMeta, only_match};

pub fn run_ids(home: &Home) -> Vec<RunId> {
    let entries = std::fs::read_dir(home.runs()).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some(RunId(entry.file_name().to_str()?.into()))).collect()
}

/// Takes the same prefixes as the daemon does.
pub fn find_run(home: &Home, typed: &str) -> Result<RunId, Error> {
    let exact = RunId(typed.into());
    if !typed.is_empty() && !typed.contains(['/', '.']) && home.run(&exact).path().is_dir() {
        return Ok(exact);
    }
    let matches =
        run_ids(home).into_iter().filter(|run| run.as_str().starts_with(typed) || run.tail().starts_with(typed));
    only_match("run", typed, matches.collect(), "`lev ps --all` lists the runs")
}

pub fn meta(home: &Home, run: &RunId) -> Result<RunMeta, Error> {
    let path = home.run(run).meta();
    let parsed = std::fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?));
    parsed.map_err(|error| unreadable(&path, &error))
}

pub fn unreadable(path: &std::path::Path, error: &std::io::Error) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot read {}: {error}", path.display()))
        .with_hint("run `lev daemon start` and try again; the daemon rebuilds it from the journal")
}
