//! Has git compare a worktree with the commit that it started from. Everything here blocks on git.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bstr::ByteSlice;
use lev_protocol::text::revealed;
use lev_protocol::{ChangedPath, DiffFormat, Env, Error, ErrorCode, FilePatch, PathChange, Worktree};

use super::worktree::{changed_submodules, copy_index, git_in, stop_leaving_out_written_files};

const FILE_HEADER: &str = "diff --git ";

/// A worktree's changes since it was made.
pub struct WorktreeDiff {
    pub patch: Vec<u8>,
    /// One for each new folder that is a repository of its own, and each submodule with changes.
    pub remarks: Vec<String>,
}

/// A [`WorktreeDiff`], file by file.
pub struct FileDiffs {
    pub files: Vec<FilePatch>,
    pub remarks: Vec<String>,
}

/// All that differs from the base, committed or not, new files included. The `options` are those of `git diff`.
pub fn whole(worktree: &Worktree, options: &[&str], env: &Env) -> Result<WorktreeDiff, Error> {
    compare(worktree, options, env).map_err(|why| failure(worktree, &why))
}

pub fn by_file(worktree: &Worktree, format: DiffFormat, env: &Env) -> Result<FileDiffs, Error> {
    let mut options = vec!["--patch-with-raw", "-z", "--no-renames", "--submodule=short"];
    if format == DiffFormat::Exact {
        options.push("--binary");
    }
    let WorktreeDiff { patch, remarks } = whole(worktree, &options, env)?;
    let files = split_by_file(&patch, format);
    let files = files.ok_or_else(|| failure(worktree, "its files changed meanwhile; try again"))?;
    Ok(FileDiffs { files, remarks })
}

fn failure(worktree: &Worktree, why: &str) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot compare {}: {why}", worktree.path.display()))
}

fn compare(worktree: &Worktree, options: &[&str], env: &Env) -> Result<WorktreeDiff, String> {
    let no_scratch = |error: std::io::Error| format!("cannot prepare the comparison: {error}");
    let scratch = tempfile::tempdir().map_err(no_scratch)?;
    let index = scratch.path().join("index");
    copy_index(&worktree.git_dir.join("index"), &index).map_err(no_scratch)?;
    let git = git_in(worktree, env).with("GIT_INDEX_FILE", &index);
    stop_leaving_out_written_files(&git, worktree)?;

    let untracked = git.bytes(&["ls-files", "--others", "--exclude-standard", "-z"])?;
    // A name that ends in a slash is a repository of its own, with a config of its own.
    let (nested, files): (Vec<_>, Vec<_>) =
        untracked.split_inclusive(|byte| *byte == 0).partition(|name| name.ends_with(b"/\0"));
    if !files.is_empty() {
        let list = scratch.path().join("new");
        std::fs::write(&list, files.concat()).map_err(no_scratch)?;
        let from = format!("--pathspec-from-file={}", list.display());
        git.bytes(&["--literal-pathspecs", "add", "--intent-to-add", &from, "--pathspec-file-nul"])?;
    }

    let mut arguments = vec!["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty"];
    arguments.extend(["--src-prefix=a/", "--dst-prefix=b/"]);
    arguments.extend(options);
    arguments.extend([&worktree.base, "--"]);
    let patch = git.bytes(&arguments)?;
    let left_out = nested.into_iter().map(|name| String::from_utf8_lossy(&name[..name.len() - 1]).into_owned());
    let mut left_out: Vec<_> = left_out.collect();
    for submodule in changed_submodules(worktree, &[], env) {
        left_out.push(format!("{}/", submodule.strip_prefix(&worktree.path).unwrap_or(&submodule).display()));
    }
    let describe = |folder: &String| {
        let folder = revealed(folder).replace('\n', "\\n");
        format!("{folder} is a git repository of its own, so the changes in it are left out")
    };
    Ok(WorktreeDiff { patch, remarks: left_out.iter().map(describe).collect() })
}

/// Reads git's list of files and the patch that follows it. It is `None` if the two do not match.
fn split_by_file(output: &[u8], format: DiffFormat) -> Option<Vec<FilePatch>> {
    let (listing, patch) = output.split_once_str(b"\0\0").unwrap_or((output, b""));
    let listing = String::from_utf8_lossy(listing);
    let fields: Vec<_> = listing.split_terminator('\0').collect();
    let sections = sections_of(patch);
    if fields.len() != 2 * sections.len() {
        return None;
    }
    let mut files = Vec::new();
    for (entry, section) in fields.chunks(2).zip(sections) {
        let change = match entry[0].chars().last() {
            Some('A') => PathChange::Added,
            Some('D') => PathChange::Deleted,
            _ => PathChange::Modified,
        };
        let text = String::from_utf8_lossy(&section).into_owned();
        let mut file = file_patch(ChangedPath { path: entry[1].to_owned(), change }, text);
        match format {
            DiffFormat::Text => {}
            DiffFormat::Stat => file.patch.clear(),
            DiffFormat::Exact => file.patch = STANDARD.encode(section),
        }
        files.push(file);
    }
    Some(files)
}

/// The part of a patch for each file. A file that has become a link has two parts under one header, which are joined.
fn sections_of(patch: &[u8]) -> Vec<Vec<u8>> {
    let mut sections: Vec<Vec<u8>> = Vec::new();
    for line in patch.split_inclusive(|byte| *byte == b'\n') {
        let is_header = line.starts_with(FILE_HEADER.as_bytes());
        match sections.last_mut() {
            Some(section) if !is_header || section.starts_with(line) => section.extend_from_slice(line),
            _ => sections.push(line.to_owned()),
        }
    }
    sections
}

fn file_patch(file: ChangedPath, patch: String) -> FilePatch {
    let mut added_lines = 0;
    let mut removed_lines = 0;
    let mut is_binary = false;
    let mut is_in_hunks = false;
    for line in patch.split('\n') {
        if line.starts_with(FILE_HEADER) {
            is_in_hunks = false;
        } else if line.starts_with("@@") {
            is_in_hunks = true;
        } else if !is_in_hunks {
            is_binary |= line.starts_with("Binary files ") || line == "GIT binary patch";
        } else if line.starts_with('+') {
            added_lines += 1;
        } else if line.starts_with('-') {
            removed_lines += 1;
        }
    }
    FilePatch { file, added_lines, removed_lines, is_binary, patch }
}
