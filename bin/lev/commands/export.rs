//! `lev export`.

mod markdown;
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

#[derive(Serialize)]
struct Export {
    #[serde(flatten)]
    root: Record,
    /// In the order in which they started.
    #[serde(skip_serializing_if = "Option::is_none")]
    descendants: Option<Vec<Record>>,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let export = read(super::starting_client(home, "export"), arguments.id, arguments.tree).await?;
    let file = arguments.output.filter(|path| path.as_os_str() != "-");
    let is_json =
        arguments.json || file.as_ref().and_then(|it| it.extension()).is_some_and(|it| it.eq_ignore_ascii_case("json"));
    let text = match arguments.format.unwrap_or(if is_json { Format::Json } else { Format::Markdown }) {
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
    let (mut events, mut recorder) = (Follower::start(client.link(), request).await?, Recorder::default());
    while let Update::Event(event, _) = events.next().await? {
        recorder.take(*event);
    }
    drop(events);
    let (root, mut descendants) = (finish(&mut client, &mut recorder, &root).await?, Vec::new());
    for run in recorder.runs() {
        match finish(&mut client, &mut recorder, &run).await {
            Err(error) if error.code == ErrorCode::NotFound => terminal::warn(&[format!("run {run} was deleted")]),
            record => descendants.push(record?),
        }
    }
    Ok(Export { root, descendants: tree.then_some(descendants) })
}

/// The totals are read after the events, so that they are not behind them.
async fn finish(client: &mut Client, recorder: &mut Recorder, id: &RunId) -> Result<Record, Error> {
    let run = client.call(Get { run: id.to_string() }).await?;
    let path = client.link().home.run(id).final_output();
    let output = run.summary.final_output.as_ref().map(|_| std::fs::read_to_string(&path)).transpose();
    let output = output.map_err(|error| files::unreadable(&path, &error))?;
    Ok(Record { run, entries: recorder.remove(id), output })
}

fn save(path: &Path, text: &str, replaces: bool) -> Result<(), Error> {
    let mut options = std::fs::OpenOptions::new();
    // A transcript holds whatever the agent read.
    options.write(true).create(true).truncate(true).create_new(!replaces).mode(0o600);
    let write = |mut file: std::fs::File| {
        if file.metadata()?.is_file() {
            file.set_permissions(std::fs::Permissions::from_mode(0o600))?;
        }
        file.write_all(text.as_bytes())
    };
    options.open(path).and_then(write).map_err(|error| {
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
