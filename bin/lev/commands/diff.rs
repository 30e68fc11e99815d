//! `lev diff`.
//!
//! A worktree is compared by git, since all that it holds is to land. Any other patch comes from the run's
//! restore points. Of a run that has none, the journal still knows what the file tools did.

mod edits;
mod worktree;

use std::io::IsTerminal;
use std::num::NonZeroU32;

use base64::Engine;
use lev_client::Client;
use lev_protocol::text::counted;
use lev_protocol::{DiffFormat, Error, ErrorCode, FilePatch, Home, Patch, RunSummary};
use lev_tools::git::worktree::exists;

use super::one_line;
use crate::terminal::{self, BAD, BOLD, DIM, GOOD, PLAIN};

/// The longest row of `+` and `-` in `--stat`.
const BAR_COLUMNS: usize = 40;

#[derive(clap::Args)]
#[command(after_help = "\
The patch holds what the run's file tools and commands have changed, and `git apply` takes it.
For a run with a worktree it is all that differs from the commit that it started from.")]
pub struct Arguments {
    /// The run
    id: String,
    /// Only the files, and how many lines changed in each
    #[arg(long)]
    stat: bool,
    /// Only what changed in this turn, counted from 1
    #[arg(long, value_name = "N")]
    turn: Option<NonZeroU32>,
}

/// What a run has changed.
#[derive(Default)]
pub(super) struct Changes {
    pub diffs: Vec<Diff>,
    /// What the diffs leave out.
    pub remarks: Vec<String>,
}

/// A patch, or under a heading one change of a file.
pub(super) struct Diff {
    pub heading: Option<String>,
    pub bytes: Vec<u8>,
}

impl Diff {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

impl Changes {
    /// All that the run has changed, for a person to read.
    pub async fn of(home: Home, run: &RunSummary) -> Result<Self, Error> {
        Self::read(home, run, None, DiffFormat::Text).await
    }

    async fn read(home: Home, run: &RunSummary, turn: Option<NonZeroU32>, format: DiffFormat) -> Result<Self, Error> {
        let whole_worktree = if turn.is_none() { run.worktree.as_deref() } else { None };
        let is_remote = home.fleet().is_some();
        if let Some(worktree) = whole_worktree
            && !is_remote
            && exists(worktree)
        {
            return worktree::changes(worktree.clone(), format).await;
        }

        let mut client = super::starting_client(home, "diff");
        let worktree = is_remote && whole_worktree.is_some();
        let request = lev_protocol::Diff { run: run.run_id.to_string(), turn, worktree, format, ..Default::default() };
        let patch = whole_patch(&mut client, request).await.map_err(|error| match &run.pushed {
            Some(pushed) if error.code == ErrorCode::Unreachable => {
                error.with_hint(format!("what it has pushed is on the branch {}", pushed.branch))
            }
            _ => error,
        })?;
        if !patch.is_unrecorded {
            return Self::from_patch(patch, format);
        }
        if let Some(worktree) = whole_worktree {
            let message = format!("cannot compare {}: the worktree has been removed", worktree.path.display());
            let hint = format!("what was committed may still be on the branch {}", worktree.branch);
            return Err(Error::new(ErrorCode::Storage, message).with_hint(hint));
        }
        let mut changes = Self { diffs: Vec::new(), remarks: patch.remarks };
        if turn.is_none() && format != DiffFormat::Stat {
            changes.diffs = edits::of_file_tools(&client, run).await?;
        }
        Ok(changes)
    }

    fn from_patch(Patch { files, remarks, .. }: Patch, format: DiffFormat) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        match format {
            DiffFormat::Stat if files.is_empty() => {}
            DiffFormat::Stat => bytes = stat(&files).into_bytes(),
            DiffFormat::Text => bytes.extend(files.iter().flat_map(|file| file.patch.bytes())),
            DiffFormat::Exact => {
                for file in &files {
                    let decoded = base64::engine::general_purpose::STANDARD.decode_vec(&file.patch, &mut bytes);
                    decoded.map_err(|error| Error::new(ErrorCode::BadFrame, format!("a patch is damaged: {error}")))?;
                }
            }
        }
        Ok(Self::of_one_patch(bytes, remarks))
    }

    fn of_one_patch(bytes: Vec<u8>, remarks: Vec<String>) -> Self {
        let diffs = if bytes.is_empty() { Vec::new() } else { vec![Diff { heading: None, bytes }] };
        Self { diffs, remarks }
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let run = super::read_run(&home, &arguments.id, async |_, run| Ok(run)).await?;
    let format = if arguments.stat {
        DiffFormat::Stat
    } else if std::io::stdout().is_terminal() {
        DiffFormat::Text
    } else {
        DiffFormat::Exact
    };
    let Changes { diffs, remarks } = Changes::read(home, &run, arguments.turn, format).await?;
    for diff in &diffs {
        match &diff.heading {
            None if format == DiffFormat::Exact => terminal::write_raw(&diff.bytes),
            None => print(&diff.text()),
            Some(heading) => {
                terminal::write(BOLD, &format!("=== {heading}\n"));
                print(&diff.text());
            }
        }
    }
    terminal::warn(&remarks);
    if diffs.is_empty() && remarks.is_empty() {
        terminal::aside("no changes");
    }
    Ok(())
}

async fn whole_patch(client: &mut Client, request: lev_protocol::Diff) -> Result<Patch, Error> {
    let mut patch = client.call(request.clone()).await?;
    while let Some(page) = patch.next_page {
        let more = client.call(lev_protocol::Diff { page: Some(page), ..request.clone() }).await?;
        patch.files.extend(more.files);
        patch.next_page = more.next_page;
    }
    Ok(patch)
}

/// The files and their counts of lines, laid out as git does it.
fn stat(files: &[FilePatch]) -> String {
    let names: Vec<_> = files.iter().map(|file| one_line(&file.file.path)).collect();
    let name_width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let most = files.iter().map(|file| file.added_lines + file.removed_lines).max().unwrap_or(0);
    let count_width = most.to_string().len();
    let bar = |sign: &str, lines: usize| sign.repeat((lines * BAR_COLUMNS).div_ceil(most.max(BAR_COLUMNS)));

    let mut text = String::new();
    for (name, FilePatch { added_lines, removed_lines, is_binary, .. }) in names.iter().zip(files) {
        let lines = added_lines + removed_lines;
        let size = format!("{lines:count_width$} {}{}", bar("+", *added_lines), bar("-", *removed_lines));
        text += &format!(" {name:name_width$} | {}\n", if *is_binary { "Bin" } else { size.trim_end() });
    }
    let added = counted(files.iter().map(|file| file.added_lines).sum(), "insertion");
    let removed = counted(files.iter().map(|file| file.removed_lines).sum(), "deletion");
    format!("{text} {} changed, {added}(+), {removed}(-)\n", counted(files.len(), "file"))
}

fn print(diff: &str) {
    for line in diff.split_terminator('\n') {
        let style = match line.chars().next() {
            Some('+') => GOOD,
            Some('-') => BAD,
            Some('@') => DIM,
            _ => PLAIN,
        };
        terminal::write(style, &format!("{}\n", line.strip_suffix('\r').unwrap_or(line)));
    }
}
