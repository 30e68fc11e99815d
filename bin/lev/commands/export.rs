//! `lev export`, which writes a run's whole transcript as Markdown or as JSON.

pub(super) mod markdown;
mod record;

use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use lev_client::{Client, Follower, Update, files};
use lev_protocol::{Cursor, Error, ErrorCode, Get, Home, RunId, Subscribe};
use serde::Serialize;

use crate::terminal;
use record::{Record, Recorder};

#[derive(clap::Args)]
pub struct Arguments {
    /// The run
    id: String,
    /// What to write [default: json for a file that ends in .json, else markdown]
    #[arg(long)]
    format: Option<Format>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write to this file, which only you can read, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// With --output: replace the file if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// Add the runs that it started, and theirs
    #[arg(long)]
    tree: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "md")]
    Markdown,
    Json,
}

/// The JSON form: the run's record, and with `--tree` those of its descendants.
#[derive(Serialize)]
struct Export {
    #[serde(flatten)]
    root: Record,
    /// They stand in the order in which they started.
    #[serde(skip_serializing_if = "Option::is_none")]
    descendants: Option<Vec<Record>>,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let export = read(super::starting_client(home, "export"), arguments.id, arguments.tree).await?;
    let file = arguments.output.filter(|path| path.as_os_str() != "-");
    let is_json_file =
        file.as_ref().and_then(|path| path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("json"));
    let format = match arguments.format {
        Some(format) => format,
        None if arguments.json || is_json_file => Format::Json,
        None => Format::Markdown,
    };

    let text = match format {
        Format::Json => terminal::inert_json(&format!("{:#}", serde_json::json!(export))),
        Format::Markdown => {
            let records = [&export.root].into_iter().chain(export.descendants.iter().flatten());
            records.map(markdown::render).collect::<Vec<_>>().join("\n")
        }
    };
    match file {
        Some(path) => save(&path, &text, arguments.force)?,
        None => terminal::write_raw(text.as_bytes()),
    }
    Ok(())
}

async fn read(mut client: Client, typed: String, tree: bool) -> Result<Export, Error> {
    let root = client.call(Get { run: typed }).await?.summary.run_id;
    let request = Subscribe { since: Some(Cursor::default()), run: Some(root.to_string()), tree };
    let mut events = Follower::start(client.link(), request).await?;
    let mut recorder = Recorder::default();
    while let Update::Event(event, _) = events.next().await? {
        recorder.take(*event);
    }
    drop(events);

    let root = finish(&mut client, &mut recorder, &root).await?;
    if !tree {
        return Ok(Export { root, descendants: None });
    }
    let mut descendants = Vec::new();
    for run in recorder.runs() {
        match finish(&mut client, &mut recorder, &run).await {
            Err(error) if error.code == ErrorCode::NotFound => terminal::warn(&[format!("run {run} was deleted")]),
            record => descendants.push(record?),
        }
    }
    Ok(Export { root, descendants: Some(descendants) })
}

/// Completes a run's record. Its totals are read after the events, so that they are not behind them.
async fn finish(client: &mut Client, recorder: &mut Recorder, id: &RunId) -> Result<Record, Error> {
    let run = client.call(Get { run: id.to_string() }).await?;
    let output = files::final_output(client, &run.summary).await?;
    Ok(Record { run, entries: recorder.remove(id), output })
}

/// Writes a file that only its owner can read, because a transcript holds whatever the agent read.
fn write_privately(path: &Path, text: &str, replaces: bool) -> std::io::Result<()> {
    let mut options = std::fs::OpenOptions::new();
    options.write(true).create(true).truncate(true).create_new(!replaces).mode(0o600);
    let mut file = options.open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(std::fs::Permissions::from_mode(0o600))?;
    }
    file.write_all(text.as_bytes())
}

fn save(path: &Path, text: &str, replaces: bool) -> Result<(), Error> {
    write_privately(path, text, replaces).map_err(|error| {
        let failed = |why: &str| Error::new(ErrorCode::Storage, format!("cannot write {}: {why}", path.display()));
        match error.kind() {
            ErrorKind::AlreadyExists if path.is_dir() => failed("it is a folder").with_hint("name a file in it"),
            ErrorKind::AlreadyExists => failed("it exists").with_hint("choose another name, or add --force"),
            _ => failed(&error.to_string()).with_hint("choose another place with --output"),
        }
    })?;
    terminal::aside(&format!("wrote {}", path.display()));
    Ok(())
}
