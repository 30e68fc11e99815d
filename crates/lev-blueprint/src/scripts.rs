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

/// The script files that were found for a blueprint, usable or not.
#[derive(Debug, Default)]
pub(crate) struct Scripts {
    /// The blueprint's own come first.
    files: Vec<ScriptFile>,
}

#[derive(Debug)]
struct ScriptFile {
    /// The tool's name, or the file's if the header gives none.
    name: String,
    /// Whether it lies beside the blueprint, and not in the global folder.
    is_own: bool,
    /// The script, unless it cannot be used.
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
        self.files.iter().filter_map(|file| file.script.as_ref())
    }

    pub fn is_own(&self, script: &Script) -> bool {
        self.files.iter().any(|file| file.is_own && file.script.as_ref().is_some_and(|own| own.name == script.name))
    }

    /// The findings that concern a blueprint, which has not been normalised. Those in a global script concern it only
    /// if it asks for that script.
    pub fn findings<'a>(&'a self, written: &'a Blueprint) -> impl Iterator<Item = &'a Finding> {
        let wants_all = written.uses("@all") || written.uses("@scripts");
        let wanted = self.files.iter().filter(move |file| file.is_own || wants_all || written.uses(&file.name));
        wanted.flat_map(|file| &file.findings)
    }

    fn add(&mut self, folder: &Path, is_own: bool) {
        let mut paths = match list(folder) {
            Ok(paths) => paths,
            Err(error) => {
                self.warn_of_folder(format!("cannot read {}: {error}", folder.display()));
                return;
            }
        };
        if let Some(first) = paths.get(MAX_SCRIPTS_PER_FOLDER) {
            let limit = format!("a folder holds at most {MAX_SCRIPTS_PER_FOLDER} scripts");
            self.warn_of_folder(format!("{} and the scripts after it are not read: {limit}", first.display()));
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

    fn warn_of_folder(&mut self, message: String) {
        let findings = vec![Finding::warning(Code::BadScript, message)];
        self.files.push(ScriptFile { name: String::new(), is_own: true, script: None, findings });
    }
}

fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let path = entry.path();
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && path.extension().is_some_and(|extension| extension == "rhai") {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

impl ScriptFile {
    fn read(path: &Path, is_own: bool) -> Self {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut file = Self { name, is_own, script: None, findings: Vec::new() };
        match file.script_at(path) {
            Ok(script) => {
                file.name = script.name.clone();
                file.script = Some(script);
            }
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
        let origin = path.display().to_string();
        let source = read(path)?;
        let sibling = path.with_extension("toml");
        let header = if sibling.exists() {
            header::from_toml(&sibling.display().to_string(), &read(&sibling)?, &mut self.findings)?
        } else {
            header::from_comments(&origin, &source, &mut self.findings)?
        };
        check_name(&header)?;
        Ok(Script { parameters: header.schema(), name: header.name, description: header.description, origin, source })
    }
}

fn check_name(header: &header::Header) -> Result<(), Finding> {
    let name = header.name.as_str();
    let refusal = |why: &str, fix: &str| {
        let message = format!("{}: the tool name `{name}` {why}", header.place);
        Err(Finding::warning(Code::BadScript, message).with_fix(fix))
    };
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) && !name.contains("__");
    if !is_plain || !(1..=64).contains(&name.len()) {
        return refusal("is not valid", "use up to 64 letters, digits, hyphens and single underscores");
    }
    let is_built_in = tools::class_of(tools::canonical(name)).is_some();
    if is_built_in && ![WEB_FETCH, WEB_SEARCH].contains(&name) {
        return refusal("is built in", "rename it; a script can replace only `web_fetch` and `web_search`");
    }
    Ok(())
}

fn read(path: &Path) -> Result<String, Finding> {
    let text = toml_file::read(path).map_err(|message| Finding::warning(Code::BadScript, message))?;
    if text.len() > MAX_SCRIPT_BYTES {
        let message = format!("{} is over the limit of {} KiB", path.display(), MAX_SCRIPT_BYTES >> 10);
        return Err(Finding::warning(Code::BadScript, message));
    }
    Ok(text)
}
