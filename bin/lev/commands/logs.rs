//! `lev logs`.

mod merge;

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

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
    let log = |meta: &RunMeta, stage| home.run(&meta.summary.run_id).activity_log(stage);
    let present = |meta: RunMeta| {
        let path = log(&meta, meta.summary.stage_index);
        path.metadata().map(|_| meta).map_err(|error| files::unreadable(&path, &error))
    };
    let run = super::read_run(&home, &arguments.id, present).await?.summary.run_id;
    let watch = arguments.follow.then(|| FolderWatch::tree(home.run(&run).path()));
    let watch = watch.transpose().map_err(|error| error.with_hint("try `lev attach`"))?;
    let (mut read_bytes, mut merge) = (Vec::new(), Merge::default());
    loop {
        // The status is written after the logs, so reading it first misses no last line.
        let meta = files::meta(&home, &run)?;
        read_bytes.resize(meta.summary.num_stages, 0);
        for (stage, read) in read_bytes.iter_mut().enumerate() {
            merge.add(stage, &read_from(log(&meta, stage), read)?);
        }
        let is_last_pass = !arguments.follow || meta.summary.status.is_finished();
        let entries = std::iter::from_fn(|| merge.next((!is_last_pass).then_some(meta.summary.stage_index)));
        // A stage's `output.log` does not say which visit a reply is from, so replies are taken from here too.
        let shown = entries.filter_map(|entry| if arguments.output { entry.reply() } else { Some(entry.lines) });
        terminal::write(PLAIN, &shown.collect::<String>());
        match &watch {
            Some(watch) if !is_last_pass => watch.changed().await,
            _ => return Ok(()),
        }
    }
}

/// The whole lines after `known` bytes. A stage that was never entered has no log.
fn read_from(path: PathBuf, known: &mut u64) -> Result<String, Error> {
    let mut new = Vec::new();
    let read = std::fs::File::open(&path)
        .and_then(|mut log| log.seek(SeekFrom::Start(*known)).and_then(|_| log.read_to_end(&mut new)));
    match read {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(files::unreadable(&path, &error)),
        _ => new.truncate(new.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)),
    }
    *known += new.len() as u64;
    Ok(String::from_utf8_lossy(&new).into_owned())
}
