//! Finds and reads the files of a set-up.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use lev_tools::SeedText;

pub(super) const MAX_FILE_BYTES: usize = 1 << 20;
/// The most entries that are looked at below one folder, and how deep.
const MAX_ENTRIES: usize = 20_000;
const MAX_DEPTH: usize = 5;

/// A problem with a file, as the user is told of it.
pub(super) fn problem(file: &Path, why: impl std::fmt::Display) -> String {
    format!("{}: {why}", file.display())
}

/// The file's text with plain newlines, or `None` if there is no such file.
pub(super) fn read(file: &Path) -> Result<Option<SeedText>, String> {
    match std::fs::metadata(file) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return if file.is_symlink() { Err("it is a link to nothing".into()) } else { Ok(None) };
        }
        // A pipe or a device could block for ever.
        Ok(metadata) if !metadata.is_file() => return Err("it is not a regular file".into()),
        Ok(_) | Err(_) => {}
    }
    let read = std::fs::File::open(file).and_then(|opened| SeedText::read(opened, MAX_FILE_BYTES));
    let SeedText { text, flaw } = read.map_err(|error| error.to_string())?;
    Ok(Some(SeedText { text: text.replace('\r', "\n"), flaw }))
}

/// As [`read`], for a file that is of no use unless it is read exactly.
pub(super) fn read_whole(file: &Path) -> Result<Option<String>, String> {
    if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES as u64) {
        return Err("it is over the limit of 1 MiB".into());
    }
    match read(file)? {
        Some(SeedText { flaw: Some(_), .. }) => Err("it is not UTF-8; save it as UTF-8".into()),
        Some(SeedText { text, flaw: None }) => Ok(Some(text)),
        None => Ok(None),
    }
}

pub(super) fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
}

/// What lies below a folder and is `wanted`, in order of name. Links are followed, and a wanted folder is not entered.
pub(super) fn find_below(folder: &Path, wanted: impl Fn(&Path) -> bool, problems: &mut Vec<String>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    if !folder.is_dir() {
        return found;
    }
    let walk = walkdir::WalkDir::new(folder).min_depth(1).max_depth(MAX_DEPTH).follow_links(true).sort_by_file_name();
    let is_visible = |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut entries = walk.into_iter().filter_entry(|entry| is_visible(entry) && entry.file_name() != "node_modules");
    for _ in 0..MAX_ENTRIES {
        match entries.next() {
            None => return found,
            Some(Err(error)) => {
                let why = error.io_error().map_or("it is a loop of links".into(), ToString::to_string);
                problems.push(problem(error.path().unwrap_or(folder), why));
            }
            Some(Ok(entry)) if wanted(entry.path()) => {
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
                found.push(entry.into_path());
            }
            Some(Ok(_)) => {}
        }
    }
    problems.push(problem(folder, format!("only its first {MAX_ENTRIES} entries were looked at")));
    found
}

/// The Markdown files below a folder.
pub(super) fn markdown_below(folder: &Path, problems: &mut Vec<String>) -> Vec<PathBuf> {
    find_below(folder, |path| is_markdown(path) && !path.is_dir(), problems)
}

/// A JSON file's top-level object. An empty file has none.
pub(super) fn read_json<T: serde::de::DeserializeOwned>(file: &Path) -> Result<Option<T>, String> {
    let Some(text) = read_whole(file)? else { return Ok(None) };
    if text.trim().is_empty() {
        return Ok(None);
    }
    if !text.trim_start().starts_with('{') {
        return Err("it must be a JSON object, which starts with `{`".into());
    }
    serde_json::from_str(&text).map(Some).map_err(|error| format!("it is not valid JSON: {error}"))
}
