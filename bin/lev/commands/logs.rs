//! `lev logs`, which prints the activity logs of a run's stages as one.
//!
//! It reads the files and not the bus, because it works without a daemon, and because the logs hold entries, such as
//! lev's reminders to the model, that are not published as events.

mod entry;
mod merge;

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use lev_client::{FolderWatch, files};
use lev_protocol::{Error, Home, RunMeta};

use crate::terminal::{self, PLAIN};
use merge::Merge;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run
    id: String,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Only the model's replies
    #[arg(long)]
    output: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let run = super::read_run(&home, &arguments.id, |meta| require_log(&home, meta)).await?.summary.run_id;
    let folder = home.run(&run);
    let mut watch = None;
    if arguments.follow {
        watch = Some(FolderWatch::tree(folder.path()).map_err(|error| error.with_hint("try `lev attach`"))?);
    }

    let mut offsets = Vec::new();
    let mut merge = Merge::default();
    loop {
        // The status is written after the logs, so reading it first misses no last line.
        let summary = files::meta(&home, &run)?.summary;
        offsets.resize(summary.num_stages, 0);
        for (stage, offset) in offsets.iter_mut().enumerate() {
            merge.add(stage, &read_new_lines(&folder.activity_log(stage), offset)?);
        }

        let is_last_pass = !arguments.follow || summary.status.is_finished();
        let through_stage = if is_last_pass { None } else { Some(summary.stage_index) };
        let mut text = String::new();
        while let Some(entry) = merge.next(through_stage) {
            if !arguments.output {
                text += entry.lines();
            } else if let Some(reply) = entry.reply() {
                // A stage's `output.log` does not say which visit a reply is from, so replies are taken from here too.
                text += &reply;
            }
        }
        terminal::write(PLAIN, &text);

        match &watch {
            Some(watch) if !is_last_pass => watch.changed().await,
            Some(_) | None => return Ok(()),
        }
    }
}

/// Fails if the log of the run's current stage is missing, so that the run's files are rebuilt.
fn require_log(home: &Home, meta: RunMeta) -> Result<RunMeta, Error> {
    let path = home.run(&meta.summary.run_id).activity_log(meta.summary.stage_index);
    path.metadata().map_err(|error| files::unreadable(&path, &error))?;
    Ok(meta)
}

/// Reads the whole lines after `offset`, and moves it past them.
fn read_new_lines(path: &Path, offset: &mut u64) -> Result<String, Error> {
    let mut bytes = match read_from(path, *offset) {
        Ok(bytes) => bytes,
        // A stage that was never entered has no log.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(files::unreadable(path, &error)),
    };
    let whole_lines_end = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
    bytes.truncate(whole_lines_end);
    *offset += bytes.len() as u64;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn read_from(path: &Path, offset: u64) -> std::io::Result<Vec<u8>> {
    let mut file = std::fs::File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
