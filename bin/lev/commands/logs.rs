//! `lev logs`, which prints the activity logs of a run's stages as one.
//!
//! It reads the files and not the bus, because it works without a daemon, and because the logs hold entries, such as
//! lev's reminders to the model, that are not published as events.

mod entry;
mod merge;

use lev_client::{Client, FolderWatch, Follower, Update, files};
use lev_protocol::{Error, ErrorCode, Home, RunFile, RunId, RunSummary, Subscribe};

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
    let run = super::read_run(&home, &arguments.id, require_log).await?;
    let mut client = super::client(home, "logs");
    let mut growth = None;
    if arguments.follow {
        growth = Some(Growth::watch(&client, &run).await?);
    }

    let mut offsets = Vec::new();
    let mut merge = Merge::default();
    loop {
        // The status is written after the logs, so reading it first misses no last line.
        let summary = files::find_meta(&mut client, run.as_str()).await?.summary;
        offsets.resize(summary.num_stages, 0);
        // The log of a run that is between two machines is read when it has arrived.
        if !(arguments.follow && summary.waits_for_machine()) {
            for (stage, offset) in offsets.iter_mut().enumerate() {
                merge.add(stage, &read_new_lines(&mut client, &summary, stage, offset).await?);
            }
        }

        let is_last_pass = !arguments.follow || summary.status.is_finished();
        let through_stage = if is_last_pass { None } else { Some(summary.stage_index) };
        let mut text = String::new();
        while let Some(entry) = merge.next(through_stage) {
            if !arguments.output {
                text += &entry.shown();
            } else if let Some(reply) = entry.reply() {
                // A stage's `output.log` does not say which visit a reply is from, so replies are taken from here too.
                text += &reply;
            }
        }
        terminal::write(PLAIN, &text);

        match &mut growth {
            Some(growth) if !is_last_pass => growth.next().await?,
            Some(_) | None => return Ok(()),
        }
    }
}

/// Tells when a run's logs may have grown.
enum Growth {
    Here(FolderWatch),
    InFleet(Follower),
}

impl Growth {
    async fn watch(client: &Client, run: &RunId) -> Result<Self, Error> {
        let link = client.link();
        if link.home.fleet().is_some() {
            let request = Subscribe { run: Some(run.to_string()), ..Subscribe::default() };
            return Ok(Self::InFleet(Follower::start(link, request).await?));
        }
        FolderWatch::tree(link.home.run(run).path())
            .map(Self::Here)
            .map_err(|error| error.with_hint("try `lev attach`"))
    }

    async fn next(&mut self) -> Result<(), Error> {
        match self {
            Self::Here(watch) => watch.changed().await,
            Self::InFleet(events) => {
                while !matches!(events.next().await?, Update::Event(event, _) if event.seq.is_some()) {}
            }
        }
        Ok(())
    }
}

/// Fails if the log of the run's current stage is missing here, so that the run's files are rebuilt.
async fn require_log(client: &mut Client, run: RunSummary) -> Result<RunId, Error> {
    let has_started = run.num_stages > 0;
    if !has_started && let Some(why) = &run.error {
        return Err(Error::new(ErrorCode::WrongState, format!("run {} has never started: {why}", run.run_id)));
    }
    let home = &client.link().home;
    if home.fleet().is_none() {
        let path = home.run(&run.run_id).activity_log(run.stage_index);
        path.metadata().map_err(|error| files::unreadable(&path, &error))?;
    }
    Ok(run.run_id)
}

/// Reads the whole lines of a stage's log after `offset`, and moves it past them.
async fn read_new_lines(
    client: &mut Client,
    run: &RunSummary,
    stage: usize,
    offset: &mut u64,
) -> Result<String, Error> {
    let read = files::read(client, run, RunFile::Log(stage), *offset).await.map_err(|error| match error.code {
        ErrorCode::Unreachable => error.with_hint(format!("`lev export {}` needs no machine", run.run_id)),
        _ => error,
    });
    // A stage that was never entered has no log.
    let mut bytes = read?.unwrap_or_default();
    let whole_lines_end = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
    bytes.truncate(whole_lines_end);
    *offset += bytes.len() as u64;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
