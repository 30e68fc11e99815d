//! `lev create`: writes a new blueprint from a template.
//!
//! Invariant: no file is ever replaced, and none is left half written.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lev_blueprint::BLUEPRINT_FILE;
use lev_protocol::{Error, ErrorCode};

use super::{catalog, shell_word, usage};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The agent's name, and the folder to make. Of a path, the last part is the name
    name: PathBuf,
    /// What to start from
    #[arg(short, long, value_enum, default_value_t)]
    template: Template,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Template {
    /// One stage that reads the project and answers
    #[default]
    Default,
    /// Plans a change, makes it, checks it and reports
    Coder,
}

impl Template {
    fn text(self, name: &str) -> String {
        let text = match self {
            Self::Default => include_str!("create/default.leviath"),
            Self::Coder => include_str!("create/coder.leviath"),
        };
        text.replacen("\"NAME\"", &toml_edit::Value::from(name).to_string(), 1)
    }
}

pub fn main(arguments: &Arguments) -> Result<(), Error> {
    let folder = &arguments.name;
    let whole = super::absolute(folder)?;
    let hint = "choose a name such as `release-notes`";
    let name = whole.file_name().and_then(|name| name.to_str());
    let name = name.ok_or_else(|| usage(format!("`{}` cannot name an agent", folder.display())).with_hint(hint))?;
    catalog::check_name(name).map_err(|error| error.with_hint(hint))?;

    let file = folder.join(BLUEPRINT_FILE);
    let failed = |path: &Path, error: std::io::Error| match error.kind() {
        ErrorKind::AlreadyExists => Error::new(ErrorCode::WrongState, format!("{} already exists", path.display()))
            .with_hint("choose another name, or move it away first"),
        _ => Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", path.display())),
    };
    std::fs::create_dir_all(folder).map_err(|error| failed(folder, error))?;
    write_new(folder, &file, &arguments.template.text(name)).map_err(|error| failed(&file, error))?;

    let path = folder.to_string_lossy();
    let typed = if super::is_path(&path) { shell_word(&path) } else { shell_word(&format!("./{path}")) };
    terminal::line(&format!("created {}\nedit it, and then:", file.display()));
    terminal::line(&format!("  lev validate {typed}\n  lev run {typed} -t 'a task'\n  lev add {typed}"));
    Ok(())
}

fn write_new(folder: &Path, path: &Path, text: &str) -> std::io::Result<()> {
    // The umask narrows this, as for any file of the user's.
    let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist_noclobber(path)?;
    Ok(())
}
