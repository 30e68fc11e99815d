//! Finds the blueprint that a name or a path means.

use std::path::{Path, PathBuf};

use lev_protocol::{Error, ErrorCode};

use crate::toml_file;

pub const BLUEPRINT_FILE: &str = "agent.leviath";
const DEFAULT_AGENT: &str = "coder";
const BUNDLED: &[(&str, &str)] = &[(DEFAULT_AGENT, include_str!("../agents/coder/agent.leviath"))];

#[derive(Debug)]
pub struct Source {
    /// The file's path, or `bundled:<name>`.
    pub origin: String,
    /// The folder of the file.
    pub folder: Option<PathBuf>,
    pub text: String,
}

/// `agent` is an absolute path or a name. A name is looked for in `own`, among the bundled agents, then in `others`.
pub fn locate(agent: Option<&str>, workdir: &Path, own: &[PathBuf], others: &[PathBuf]) -> Result<Source, Error> {
    let name = match agent {
        Some(path) if Path::new(path).is_absolute() => return read(Path::new(path)),
        Some(name) => name,
        None if workdir.join(BLUEPRINT_FILE).exists() => return read(workdir),
        None => DEFAULT_AGENT,
    };
    let installed = |folders: &[PathBuf]| {
        let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.join(BLUEPRINT_FILE).exists());
        found.filter(|_| !name.contains('/')).map(|path| read(&path))
    };
    let bundled = || {
        let (_, text) = BUNDLED.iter().find(|(bundled, _)| *bundled == name)?;
        Some(Ok(Source { origin: format!("bundled:{name}"), folder: None, text: (*text).to_owned() }))
    };
    installed(own).or_else(bundled).or_else(|| installed(others)).unwrap_or_else(|| {
        let searched: Vec<_> = own.iter().chain(others).map(|folder| folder.display().to_string()).collect();
        let message = format!("no agent is called `{name}`, among the bundled ones or in {}", searched.join(", "));
        let hint = format!("name a folder that holds an {BLUEPRINT_FILE}, or `{DEFAULT_AGENT}`; a task goes after -t");
        Err(Error::new(ErrorCode::NotFound, message).with_hint(hint))
    })
}

fn read(path: &Path) -> Result<Source, Error> {
    let file = if path.is_dir() { path.join(BLUEPRINT_FILE) } else { path.to_owned() };
    let text = toml_file::read(&file).map_err(|message| Error::new(ErrorCode::BadBlueprint, message))?;
    Ok(Source { origin: file.display().to_string(), folder: file.parent().map(Path::to_owned), text })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved_as(bytes: &[u8]) -> Result<String, Error> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(BLUEPRINT_FILE), bytes).unwrap();
        locate(None, folder.path(), &[], &[]).map(|source| source.text)
    }

    #[test]
    fn a_mark_and_crlf_make_no_difference() {
        assert_eq!(saved_as("\u{feff}a = \"\"\"é\r\nb\"\"\"\r\n".as_bytes()).unwrap(), "a = \"\"\"é\nb\"\"\"\n");
    }

    #[test]
    fn another_encoding_and_a_huge_file_are_refused_by_name() {
        assert!(saved_as(b"a = 1\nb = \"\xe9\"").unwrap_err().message.contains(":2: the file is not UTF-8"));
        assert!(saved_as(&vec![b'#'; 5 << 20]).unwrap_err().message.contains("limit of 4 MiB"));
    }
}
