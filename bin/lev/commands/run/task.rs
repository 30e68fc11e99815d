//! Gathers a task from the command line, files, standard input or an editor.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use lev_protocol::{Error, MAX_FRAME_BYTES};

use crate::commands::usage;

pub fn read(task: Option<String>, files: &[PathBuf]) -> Result<String, Error> {
    let (mut text, attached) = match (task.as_deref(), files) {
        (Some("-"), _) => (text_of("standard input", Ok(std::io::stdin()))?, files),
        (Some(path), _) if Path::new(path).is_file() => (file(Path::new(path))?, files),
        (Some(text), _) => (text.to_owned(), files),
        (None, [first, rest @ ..]) => (file(first)?, rest),
        (None, []) if std::io::stdin().is_terminal() => (from_editor()?, files),
        (None, []) => (String::new(), files),
    };
    if text.trim().is_empty() {
        return Err(
            usage("there is no task").with_hint("give one with -t \"what to do\", -t FILE, or -t - for standard input")
        );
    }
    for path in attached {
        text += &format!("\n\n--- {} ---\n{}", path.display(), file(path)?);
    }
    Ok(text)
}

fn file(path: &Path) -> Result<String, Error> {
    text_of(&path.display().to_string(), std::fs::File::open(path))
}

fn text_of(name: &str, source: std::io::Result<impl Read>) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(MAX_FRAME_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| usage(format!("cannot read {name}: {error}")))? > MAX_FRAME_BYTES {
        return Err(usage(format!("{name} is over the limit of 32 MiB"))
            .with_hint("name it in the task, and let the agent read it"));
    }
    let not_text = || usage(format!("{name} is not UTF-8 text")).with_hint("save it as UTF-8");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(not_text)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn from_editor() -> Result<String, Error> {
    let chosen =
        ["VISUAL", "EDITOR"].iter().find_map(|name| std::env::var(name).ok().filter(|editor| !editor.is_empty()));
    let editor = chosen.unwrap_or_else(|| "vi".into());
    let failed = |why: &dyn std::fmt::Display| {
        usage(format!("cannot get a task from {editor}: {why}")).with_hint("give it with -t")
    };
    let draft =
        tempfile::Builder::new().prefix("lev-task-").suffix(".md").tempfile().map_err(|error| failed(&error))?;
    // The variable may hold arguments too, as in `code --wait`.
    let status =
        std::process::Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(draft.path()).status();
    match status.map_err(|error| failed(&error))? {
        status if status.success() => file(draft.path()),
        status => Err(failed(&status)),
    }
}
