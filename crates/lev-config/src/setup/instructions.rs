//! The instruction files, `AGENTS.md` and `CLAUDE.md`, with the files that they import.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use lev_core::{NestedInstructions, PathPattern};
use lev_tools::SeedText;
use pulldown_cmark::{Event, Parser, Tag};

use super::access::Lead;
use super::front_matter::Document;
use super::text::{self, MAX_FILE_BYTES, is_markdown, markdown_below, problem};
use super::{Access, Inventory, Locations, PromptFile, Scope};

const MAX_IMPORT_HOPS: usize = 4;
const MAX_IMPORT_CHARS: usize = 512;
/// What a file's heading and the note about its cut may take.
const FILE_NOTE_BYTES: usize = 300;
/// Folders whose instruction files are somebody else's.
const FOREIGN_FOLDERS: &[&str] = &[".git", ".venv", "node_modules", "site-packages", "vendor"];

/// The instructions that have been read, in the order in which the model gets them.
#[derive(Default)]
pub struct Instructions {
    pub(super) files: Vec<InstructionFile>,
    /// One for each file outside the project that the project's files lead to.
    pub inventories: Vec<Inventory>,
    pub problems: Vec<String>,
    pub(super) remarks: Vec<String>,
}

pub(super) struct InstructionFile {
    pub path: PathBuf,
    shown: String,
    text: String,
}

struct Reader<'a> {
    access: &'a Access,
    locations: &'a Locations,
    /// `lev trust` sees the files that are read, so it can let one lead outside the project.
    can_be_trusted: bool,
    seen_paths: HashSet<PathBuf>,
    total_bytes: usize,
    found: Instructions,
}

impl Instructions {
    /// The user's own, and then the project's from its root down to the workdir.
    pub fn read(access: &Access) -> Self {
        let locations = &access.locations;
        let mut reader = Reader::new(access);
        reader.add(&locations.lev_home.path().join("AGENTS.md"), Scope::Personal);
        if let Some(home) = &locations.codex_home {
            reader.add_first_of(home, &["AGENTS.override.md", "AGENTS.md"], Scope::Personal);
        }
        if let Some(home) = &locations.claude_home {
            reader.add(&home.join("CLAUDE.md"), Scope::Personal);
            reader.add_rules(&home.join("rules"), Scope::Personal, &[]);
        }
        for folder in locations.folders() {
            reader.add_folder(&folder);
            if locations.settings_folders().contains(&folder) {
                reader.add_rules(&folder.join(".claude/rules"), Scope::Project, &[]);
            }
        }
        reader.found
    }

    /// Those that hold only for a part of the project, in which a call touches these paths.
    pub fn nested(access: &Access, paths: &[PathBuf]) -> Self {
        let locations = &access.locations;
        let mut reader = Reader { can_be_trusted: false, ..Reader::new(access) };
        let paths: Vec<_> = paths.iter().filter(|path| path.starts_with(&locations.root)).cloned().collect();
        for path in &paths {
            let mut folder = locations.root.clone();
            let names = path.strip_prefix(&locations.root).unwrap_or(path).iter();
            for name in names.take_while(|name| !FOREIGN_FOLDERS.iter().any(|foreign| name == foreign)) {
                folder.push(name);
                if !locations.workdir.starts_with(&folder) && folder.is_dir() {
                    reader.add_folder(&folder);
                }
            }
        }
        if !paths.is_empty() {
            for (folder, scope) in locations.claude_folders("rules") {
                reader.add_rules(&folder, scope, &paths);
            }
        }
        reader.found
    }

    /// The files that the text of a command or a skill names with `@`. Their paths start at the workdir.
    pub fn named_by(access: &Access, prompt: &PromptFile) -> Self {
        let mut reader = Reader::new(access);
        let lead = Lead::direct(prompt.scope);
        reader.add_imports(&prompt.file, &access.locations.workdir, &prompt.document.body, lead);
        reader.found
    }

    pub fn into_nested(self) -> Vec<NestedInstructions> {
        self.files.into_iter().map(|file| NestedInstructions { file: file.shown, text: file.text }).collect()
    }

    /// Cuts the longest files until all fit, so that none is lost for coming last. Each cut adds a problem.
    pub fn fit(&mut self, max_bytes: usize) {
        let mut left_bytes = max_bytes.saturating_sub(self.files.len() * FILE_NOTE_BYTES);
        let mut by_length: Vec<_> = self.files.iter_mut().collect();
        by_length.sort_by_key(|file| file.text.len());
        let count = by_length.len();
        for (position, file) in by_length.into_iter().enumerate() {
            let share = left_bytes / (count - position);
            left_bytes -= share.min(file.text.len());
            if file.text.len() > share {
                let why = format!("only the first {share} of its {} bytes fit the model's window", file.text.len());
                self.problems.push(problem(&file.path, why));
                file.text.truncate(file.text.floor_char_boundary(share));
                file.text += "\n[this is only its start; read the file for the rest]";
            }
        }
    }

    /// All of them, each under the name of its file.
    pub fn text(&self) -> String {
        self.files.iter().map(|file| format!("--- {} ---\n{}\n", file.shown, file.text)).collect()
    }
}

impl<'a> Reader<'a> {
    fn new(access: &'a Access) -> Self {
        Self {
            access,
            locations: &access.locations,
            can_be_trusted: true,
            seen_paths: HashSet::new(),
            total_bytes: 0,
            found: Instructions::default(),
        }
    }

    /// A folder's `AGENTS.md`, or else its `CLAUDE.md`. It gets both if one points to the other.
    fn add_folder(&mut self, folder: &Path) {
        let of_agents = self.add_first_of(folder, &["AGENTS.override.md", "AGENTS.md"], Scope::Project);
        let mut files = vec![folder.join("CLAUDE.md")];
        if Some(folder) != self.locations.user_home.as_deref() {
            files.push(folder.join(".claude/CLAUDE.md"));
        }
        for file in files {
            let Some(agents_text) = &of_agents else {
                self.add(&file, Scope::Project);
                continue;
            };
            let Ok(Some(SeedText { text, .. })) = text::read(&file) else { continue };
            if text.contains("AGENTS.md") || agents_text.contains("CLAUDE.md") {
                self.add(&file, Scope::Project);
            } else if without_comments(&text) != *agents_text && !text.trim().is_empty() {
                let why = "the folder's AGENTS.md takes its place; put a line `@AGENTS.md` in it to have both";
                self.found.remarks.push(problem(&file, why));
            }
        }
        self.add(&folder.join("CLAUDE.local.md"), Scope::Project);
    }

    /// Adds the first of these files that has some text, and returns that text.
    fn add_first_of(&mut self, folder: &Path, names: &[&str], scope: Scope) -> Option<String> {
        names.iter().find_map(|name| self.add(&folder.join(name), scope))
    }

    /// With no `touched` paths, it adds the files that hold everywhere, and otherwise those whose `paths` cover one.
    fn add_rules(&mut self, folder: &Path, scope: Scope, touched: &[PathBuf]) {
        let base = match scope {
            Scope::Personal => self.locations.root.clone(),
            Scope::Project => self.locations.in_own_tree(folder.ancestors().nth(2).unwrap_or(folder)),
        };
        for file in markdown_below(folder, &mut self.found.problems) {
            let lead = Lead::direct(scope);
            let Some((text, scope)) = self.read(&file, lead) else { continue };
            let document = match Document::parse(&text) {
                Ok(document) => document,
                Err(why) => {
                    self.found.problems.push(problem(&file, why));
                    continue;
                }
            };
            let patterns = document.paths("paths");
            let is_covered = |path: &PathBuf| path.strip_prefix(&base).is_ok_and(|path| covers(&patterns, path));
            if (patterns.is_empty() && touched.is_empty()) || touched.iter().any(is_covered) {
                self.keep(&file, &document.body, Lead { scope, ..lead });
            } else if touched.is_empty() {
                self.found.remarks.push(problem(&file, format!("it holds for {}", patterns.join(", "))));
            }
        }
    }

    /// Adds a file, and returns its text if it has any.
    fn add(&mut self, file: &Path, scope: Scope) -> Option<String> {
        self.follow(file, Lead::direct(scope))
    }

    fn follow(&mut self, file: &Path, lead: Lead<'_>) -> Option<String> {
        let (text, scope) = self.read(file, lead)?;
        self.keep(file, &text, Lead { scope, ..lead })
    }

    /// The text of a file that has not been read yet and may be, and whose file it turns out to be.
    fn read(&mut self, file: &Path, lead: Lead<'_>) -> Option<(String, Scope)> {
        let real = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        if !self.seen_paths.insert(real.clone()) {
            return None;
        }
        match self.read_if_allowed(file, &real, lead) {
            Ok(read) => read,
            Err(why) => {
                self.found.problems.push(problem(file, why));
                None
            }
        }
    }

    fn read_if_allowed(&mut self, file: &Path, real: &Path, lead: Lead<'_>) -> Result<Option<(String, Scope)>, String> {
        let Some(read) = text::read(file)? else { return Ok(None) };
        let inventories = if self.can_be_trusted { Some(&mut self.found.inventories) } else { None };
        let scope = self.access.check(file, real, lead, inventories)?;
        self.found.problems.extend(read.flaw.map(|flaw| problem(file, flaw)));
        Ok(Some((read.text, scope)))
    }

    /// Keeps a file's text, and then that of its imports. Returns it, unless there is none.
    fn keep(&mut self, file: &Path, written: &str, lead: Lead<'_>) -> Option<String> {
        let text = if is_markdown(file) { without_comments(written) } else { written.trim().to_owned() };
        if text.is_empty() {
            return None;
        }
        if self.total_bytes >= MAX_FILE_BYTES {
            self.found.problems.push(problem(file, "it is left out, because the instructions are over 1 MiB"));
            return None;
        }
        if self.found.files.iter().all(|kept| kept.text != text) {
            self.total_bytes += text.len();
            let shown = self.locations.shown(file);
            self.found.files.push(InstructionFile { path: file.to_owned(), shown, text: text.clone() });
        }
        if is_markdown(file) {
            let real = file.canonicalize().unwrap_or_else(|_| file.to_owned());
            self.add_imports(file, real.parent().unwrap_or(&real), &text, lead);
        }
        Some(text)
    }

    fn add_imports(&mut self, importer: &Path, folder: &Path, text: &str, lead: Lead<'_>) {
        for written in imports_in(text) {
            let place = |name: &str| match (name.strip_prefix("~/"), &self.locations.user_home) {
                (Some(rest), Some(home)) => home.join(rest),
                (Some(_) | None, _) => folder.join(name).components().collect(),
            };
            // The end of a sentence may follow the path.
            let bare = written.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '*']);
            let found = [place(&written), place(bare)].into_iter().find(|path| path.is_file());
            match found {
                Some(_) if lead.hops == MAX_IMPORT_HOPS => {
                    let why =
                        format!("its import @{bare} is more than {MAX_IMPORT_HOPS} imports deep, and is left out");
                    self.found.problems.push(problem(importer, why));
                }
                Some(file) => {
                    // A file of the project's stays the project's, whoever names it.
                    let real = file.canonicalize().unwrap_or_else(|_| file.clone());
                    let is_the_projects = self.access.is_the_projects(&file) || self.access.is_the_projects(&real);
                    let scope = if is_the_projects { Scope::Project } else { lead.scope };
                    self.follow(&file, Lead { scope, importer: Some(importer), hops: lead.hops + 1 });
                }
                // Any other word after `@` may be a person or a package.
                None if is_markdown(Path::new(bare)) => {
                    self.found
                        .remarks
                        .push(problem(importer, format!("it imports @{bare}, and there is no such file")));
                }
                None => {}
            }
        }
    }
}

/// Whether one of the globs matches a path from their folder, or a folder above that path.
fn covers(patterns: &[String], path: &Path) -> bool {
    patterns.iter().any(|pattern| {
        let pattern = pattern.trim_end_matches('/');
        let anchored = pattern.trim_start_matches("./").trim_start_matches('/');
        let glob = if pattern.contains('/') { anchored.to_owned() } else { format!("**/{pattern}") };
        PathPattern::new(glob).is_ok_and(|glob| glob.covers(path))
    })
}

/// The text without the HTML comments that stand as blocks of their own, which are notes for people.
fn without_comments(text: &str) -> String {
    let mut kept = String::new();
    let mut done = 0;
    for (event, range) in Parser::new(text).into_offset_iter() {
        let block = &text[range.clone()];
        if event == Event::Start(Tag::HtmlBlock)
            && block.trim_start().starts_with("<!--")
            && let Some(end) = block.find("-->")
        {
            kept += &text[done..range.start];
            done = range.start + end + "-->".len();
        }
    }
    (kept + &text[done..]).trim().to_owned()
}

/// The words that follow an `@` outside code, as they are written. `\ ` stands for a space.
fn imports_in(text: &str) -> Vec<String> {
    let is_code = |event: &Event<'_>| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_)));
    let events = Parser::new(text).into_offset_iter();
    let code: Vec<Range<usize>> = events.filter(|(event, _)| is_code(event)).map(|(_, range)| range).collect();

    let mut imports = Vec::new();
    for (start, _) in text.match_indices('@') {
        let starts_word = text[..start].chars().next_back().is_none_or(|c| c.is_whitespace() || "(*".contains(c));
        let is_in_code =
            code.get(code.partition_point(|range| range.end <= start)).is_some_and(|it| it.contains(&start));
        if !starts_word || is_in_code {
            continue;
        }
        let word = first_word(&text[start + 1..]);
        if !word.is_empty() {
            imports.push(word);
        }
    }
    imports
}

fn first_word(text: &str) -> String {
    let mut word = String::new();
    for c in text.chars().take(MAX_IMPORT_CHARS) {
        if c == ' ' && word.ends_with('\\') {
            word.pop();
        } else if c.is_whitespace() {
            break;
        }
        word.push(c);
    }
    word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_import_is_a_word_after_an_at_sign_outside_code() {
        let text = "@a.md\nSee @docs/my\\ notes.md, (@b_c.md) and me@example.com.\n`@c.md`\n```\n@d.md\n```\n- @~/e.md";
        assert_eq!(imports_in(text), ["a.md", "docs/my notes.md,", "b_c.md)", "~/e.md"]);
    }

    #[test]
    fn a_comment_is_dropped_only_where_it_is_a_block() {
        let text = "<!-- a\n\nb -->\nKept <!-- c -->\n\n```\n<!-- d -->\n```\n\n<!-- e --> too\n\n<!-- open";
        assert_eq!(without_comments(text), "Kept <!-- c -->\n\n```\n<!-- d -->\n```\n\n too\n\n<!-- open");
    }
}
