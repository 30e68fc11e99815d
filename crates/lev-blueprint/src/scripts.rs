//! Reads the Rhai tools in a `tools` folder.
//!
//! Invariant: a script that cannot be used is left out with a finding, and never stops the blueprint or another script
//! from loading.

mod header;

use std::path::{Path, PathBuf};

use crate::tools::{self, WEB_FETCH, WEB_SEARCH};
use crate::{Blueprint, Code, Finding, Script, toml_file};

const MAX_SCRIPT_BYTES: usize = 256 << 10;
const MAX_SCRIPTS_PER_FOLDER: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct Scripts {
    /// The blueprint's own come first.
    files: Vec<ScriptFile>,
}

#[derive(Debug)]
struct ScriptFile {
    /// The tool's name, or the file's if the header gives none.
    name: String,
    is_own: bool,
    script: Option<Script>,
    findings: Vec<Finding>,
}

impl Scripts {
    pub fn own(folder: &Path) -> Self {
        let mut scripts = Self::default();
        scripts.add(folder, true);
        scripts
    }

    pub fn add_global(&mut self, folder: &Path) {
        self.add(folder, false);
    }

    pub fn all(&self) -> impl Iterator<Item = &Script> {
        self.files.iter().flat_map(|file| &file.script)
    }

    pub fn is_own(&self, script: &Script) -> bool {
        self.files.iter().any(|file| file.is_own && file.script.as_ref().is_some_and(|own| own.name == script.name))
    }

    /// A global script concerns only the blueprints that ask for it. `written` has not been normalised.
    pub fn findings<'a>(&'a self, written: &'a Blueprint) -> impl Iterator<Item = &'a Finding> {
        let wants_all = written.uses("@all") || written.uses("@scripts");
        let wanted = self.files.iter().filter(move |file| file.is_own || wants_all || written.uses(&file.name));
        wanted.flat_map(|file| &file.findings)
    }

    fn add(&mut self, folder: &Path, is_own: bool) {
        let mut paths = match list(folder) {
            Ok(paths) => paths,
            Err(error) => return self.complain(format!("cannot read {}: {error}", folder.display())),
        };
        if let Some(first) = paths.get(MAX_SCRIPTS_PER_FOLDER) {
            let limit = format!("a folder holds at most {MAX_SCRIPTS_PER_FOLDER} scripts");
            self.complain(format!("{} and the scripts after it are not read: {limit}", first.display()));
            paths.truncate(MAX_SCRIPTS_PER_FOLDER);
        }
        for path in paths {
            let mut file = ScriptFile::read(&path, is_own);
            // Even a broken script shadows a global one, so that a slip never swaps in other code.
            match self.files.iter().find(|other| other.name == file.name) {
                Some(other) if other.is_own != is_own => continue,
                Some(ScriptFile { script: Some(other), .. }) if file.script.is_some() => {
                    let message = format!("{}:1: {} already defines `{}`", path.display(), other.origin, file.name);
                    file.refuse(Finding::warning(Code::BadScript, message).with_fix("rename one of the two tools"));
                }
                Some(_) | None => {}
            }
            self.files.push(file);
        }
    }

    fn complain(&mut self, message: String) {
        let findings = vec![Finding::warning(Code::BadScript, message)];
        self.files.push(ScriptFile { name: String::new(), is_own: true, script: None, findings });
    }
}

fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "rhai") && !is_hidden(path));
    paths.sort();
    Ok(paths)
}

impl ScriptFile {
    fn read(path: &Path, is_own: bool) -> Self {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut file = Self { name, is_own, script: None, findings: Vec::new() };
        match file.script_at(path) {
            Ok(script) => (file.name, file.script) = (script.name.clone(), Some(script)),
            Err(finding) => file.refuse(finding),
        }
        file
    }

    fn refuse(&mut self, mut finding: Finding) {
        finding.message += ", so the script is left out";
        self.script = None;
        self.findings.push(finding);
    }

    fn script_at(&mut self, path: &Path) -> Result<Script, Finding> {
        let (origin, source) = (path.display().to_string(), read(path)?);
        let sibling = path.with_extension("toml");
        let header = if sibling.exists() {
            header::from_toml(&sibling.display().to_string(), &read(&sibling)?, &mut self.findings)?
        } else {
            header::from_comments(&origin, &source, &mut self.findings)?
        };
        let refusal = |why: &str, fix: &str| {
            let message = format!("{}: the tool name `{}` {why}", header.place, header.name);
            Err(Finding::warning(Code::BadScript, message).with_fix(fix))
        };
        let name = header.name.as_str();
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) && !name.contains("__");
        if !is_plain || !(1..=64).contains(&name.len()) {
            return refusal("is not valid", "use up to 64 letters, digits, hyphens and single underscores");
        }
        if tools::class_of(tools::canonical(name)).is_some() && ![WEB_FETCH, WEB_SEARCH].contains(&name) {
            return refusal("is built in", "rename it; a script can replace only `web_fetch` and `web_search`");
        }
        Ok(Script { parameters: header.schema(), name: header.name, description: header.description, origin, source })
    }
}

fn read(path: &Path) -> Result<String, Finding> {
    let text = toml_file::read(path).and_then(|text| match text.len() {
        ..=MAX_SCRIPT_BYTES => Ok(text),
        _ => Err(format!("{} is over the limit of {} KiB", path.display(), MAX_SCRIPT_BYTES >> 10)),
    });
    text.map_err(|message| Finding::warning(Code::BadScript, message))
}
