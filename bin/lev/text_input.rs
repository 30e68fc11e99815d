//! Reads the user's text from a file, standard input or an editor.
//!
//! Invariant: the text is UTF-8 within the frame limit, without a byte-order mark, and its lines end in LF.

use std::io::Read;
use std::path::Path;

use lev_protocol::{Error, ErrorCode, MAX_FRAME_BYTES};

fn refusal(message: String) -> Error {
    Error::new(ErrorCode::BadArgument, message)
}

pub fn file(path: &Path) -> Result<String, Error> {
    text_of(&path.display().to_string(), std::fs::File::open(path))
}

pub fn standard_input() -> Result<String, Error> {
    text_of("standard input", Ok(std::io::stdin()))
}

/// The value itself, or the content of `@FILE`. `@@` stands for a leading `@`.
pub fn value_or_file(value: &str) -> Result<String, Error> {
    match value.strip_prefix('@') {
        Some(text) if text.starts_with('@') => Ok(text.into()),
        Some(path) if !Path::new(path).exists() => {
            file(Path::new(path)).map_err(|error| error.with_hint("`@` names a file; write `@@` for a leading `@`"))
        }
        Some(path) => file(Path::new(path)),
        None => Ok(value.into()),
    }
}

fn text_of(name: &str, source: std::io::Result<impl Read>) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(MAX_FRAME_BYTES as u64 + 1).read_to_end(&mut bytes));
    let length = read.map_err(|error| refusal(format!("cannot read {name}: {error}")))?;
    if length > MAX_FRAME_BYTES {
        return Err(refusal(format!("{name} is over the limit of 32 MiB"))
            .with_hint("name it in the task, and let the agent read it"));
    }
    let not_text = || {
        refusal(format!("{name} is not UTF-8 text"))
            .with_hint("save it as UTF-8; if it is no text, put it in the workdir and name it in the task")
    };
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(not_text)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Has the user edit `start` in their editor, and returns the result. It blocks until the editor exits.
pub fn from_editor(start: &str) -> Result<String, Error> {
    let chosen =
        ["VISUAL", "EDITOR"].iter().find_map(|name| std::env::var(name).ok().filter(|editor| !editor.is_empty()));
    let editor = chosen.unwrap_or_else(|| "vi".into());
    let failed = |why: &dyn std::fmt::Display| {
        refusal(format!("cannot get the text from {editor}: {why}")).with_hint("set VISUAL or EDITOR to your editor")
    };
    let draft = tempfile::Builder::new().prefix("lev-").suffix(".md").tempfile().map_err(|error| failed(&error))?;
    std::fs::write(draft.path(), start).map_err(|error| failed(&error))?;
    // The variable may hold arguments too, as in `code --wait`.
    let status =
        std::process::Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(draft.path()).status();
    match status.map_err(|error| failed(&error))? {
        status if status.success() => file(draft.path()),
        status => Err(failed(&status)),
    }
}
