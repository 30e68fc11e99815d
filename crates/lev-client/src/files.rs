//! Reads `runs/` directly, for the commands that work without a daemon. A fleet's files are read through its hub.

use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lev_protocol::{Error, ErrorCode, Get, Home, ReadFile, RunFile, RunId, RunMeta, RunSummary, only_match};

use crate::Client;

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

/// The `meta.json` of the run that `typed` names.
pub async fn find_meta(client: &mut Client, typed: &str) -> Result<RunMeta, Error> {
    let home = &client.link().home;
    if home.fleet().is_some() {
        return client.call(Get { run: typed.to_owned() }).await;
    }
    meta(home, &find_run(home, typed)?)
}

/// One of a run's files from `offset` on, or `None` if there is no such file.
pub async fn read(client: &mut Client, run: &RunSummary, file: RunFile, offset: u64) -> Result<Option<Vec<u8>>, Error> {
    let home = &client.link().home;
    if home.fleet().is_some() {
        return read_through_hub(client, ReadFile { run: run.run_id.to_string(), file, offset }).await;
    }
    let path = file.path(home, run)?;
    match read_from(&path, offset) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(&path, &error)),
    }
}

/// The run's submitted output or else its last reply, if its summary tells of one.
pub async fn final_output(client: &mut Client, run: &RunSummary) -> Result<Option<String>, Error> {
    if run.final_output.is_none() {
        return Ok(None);
    }
    let path = client.link().home.run(&run.run_id).final_output();
    let bytes = read(client, run, RunFile::FinalOutput, 0).await?;
    let bytes = bytes.ok_or_else(|| unreadable(&path, &ErrorKind::NotFound.into()))?;
    String::from_utf8(bytes).map(Some).map_err(|error| unreadable(&path, &std::io::Error::other(error)))
}

fn read_from(path: &Path, offset: u64) -> std::io::Result<Vec<u8>> {
    let mut file = std::fs::File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

async fn read_through_hub(client: &mut Client, request: ReadFile) -> Result<Option<Vec<u8>>, Error> {
    let mut bytes = Vec::new();
    loop {
        let offset = request.offset + bytes.len() as u64;
        let piece = match client.call(ReadFile { offset, ..request.clone() }).await {
            Err(error) if error.code == ErrorCode::NotFound => return Ok(None),
            piece => piece?,
        };
        let damaged = |error| Error::new(ErrorCode::Internal, format!("a piece of a file is damaged: {error}"));
        STANDARD.decode_vec(&piece.data, &mut bytes).map_err(damaged)?;
        if piece.data.is_empty() || request.offset + bytes.len() as u64 >= piece.size {
            return Ok(Some(bytes));
        }
    }
}

/// The error for a run's file that is missing or damaged.
pub fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot read {}: {error}", path.display()))
        .with_hint("run `lev daemon start` and try again; the daemon rebuilds it from the journal")
}
