//! Gathers a task from the command line, files, standard input or an editor.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use lev_protocol::Error;

use crate::commands::usage;
use crate::text_input::{self, file};

/// Reads the task, with the attached files after it. `None` for a run that has inputs and so needs no task.
pub fn read(task: Option<String>, files: &[PathBuf], has_inputs: bool) -> Result<Option<String>, Error> {
    let (mut text, attached) = match (task.as_deref(), files) {
        (Some("-"), _) => (text_input::standard_input()?, files),
        (Some(path), _) if Path::new(path).is_file() => (file(Path::new(path))?, files),
        (Some(text), _) => (text.to_owned(), files),
        (None, [first, rest @ ..]) => (file(first)?, rest),
        (None, []) if has_inputs => return Ok(None),
        (None, []) if std::io::stdin().is_terminal() => {
            (text_input::from_editor("").map_err(|error| error.with_hint("give the task with -t"))?, files)
        }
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
    Ok(Some(text))
}
