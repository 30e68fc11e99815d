//! `lev logs`.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use lev_client::files;
use lev_protocol::{Error, ErrorCode, Home, RunMeta};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::terminal::{self, PLAIN};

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
    let log = |meta: &RunMeta, stage| {
        let folder = home.run(&meta.summary.run_id);
        if arguments.output { folder.output_log(stage) } else { folder.activity_log(stage) }
    };
    let present = |meta: RunMeta| {
        let path = log(&meta, meta.summary.stage_index);
        path.metadata().map(|_| meta).map_err(|error| files::unreadable(&path, &error))
    };
    let run = super::read_run(&home, &arguments.id, present).await?.summary.run_id;
    // One pending signal is enough, because each pass reads all that is new.
    let (changed, mut changes) = tokio::sync::mpsc::channel(1);
    let _watcher = arguments.follow.then(|| watch(home.run(&run).path(), changed)).transpose()?;
    let mut printed_bytes = Vec::new();
    loop {
        // The status is written after the logs, so reading it first misses no last line.
        let meta = files::meta(&home, &run)?;
        printed_bytes.resize(meta.summary.num_stages, 0);
        for (stage, printed) in printed_bytes.iter_mut().enumerate() {
            print_from(log(&meta, stage), printed)?;
        }
        if !arguments.follow || meta.summary.status.is_finished() || changes.recv().await.is_none() {
            return Ok(());
        }
    }
}

fn watch(folder: &Path, changed: tokio::sync::mpsc::Sender<()>) -> Result<RecommendedWatcher, Error> {
    let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
    let watcher = RecommendedWatcher::new(move |_| _ = changed.try_send(()), config);
    watcher.and_then(|mut watcher| watcher.watch(folder, RecursiveMode::Recursive).map(|()| watcher)).map_err(|error| {
        Error::new(ErrorCode::Internal, format!("cannot watch {}: {error}", folder.display()))
            .with_hint("try `lev attach`")
    })
}

/// Prints the whole lines after `printed` bytes. A stage that was never entered has no log.
fn print_from(path: PathBuf, printed: &mut u64) -> Result<(), Error> {
    let mut new = Vec::new();
    let read = std::fs::File::open(&path)
        .and_then(|mut log| log.seek(SeekFrom::Start(*printed)).and_then(|_| log.read_to_end(&mut new)));
    match read {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(files::unreadable(&path, &error)),
        _ => new.truncate(new.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)),
    }
    *printed += new.len() as u64;
    terminal::write(PLAIN, &String::from_utf8_lossy(&new).replace("\r\n", "\n"));
    Ok(())
}
