//! The instruction files, `AGENTS.md` and `CLAUDE.md`, with the files that they import.
//!
//! Invariant: a project's file brings no credential into the prompt, and nothing from outside the project unless the
//! user has trusted that.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use lev_core::NestedInstructions;
use lev_tools::{SeedText, Workspace};
use pulldown_cmark::{Event, Parser, Tag};

use super::front_matter::Document;
use super::text::{self, MAX_FILE_BYTES, is_markdown, markdown_below, problem};
use super::trust::{InventoryBuilder, part_of};
use super::{Inventory, Locations, Scope, TrustAnswers};

const MAX_IMPORT_HOPS: usize = 4;
const MAX_IMPORT_CHARS: usize = 512;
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
    locations: &'a Locations,
    /// It knows which files hold credentials, and which a rule keeps from being read.
    workspace: &'a Workspace,
    answers: &'a TrustAnswers,
    seen_paths: HashSet<PathBuf>,
    total_bytes: usize,
    found: Instructions,
}

/// How a file was come upon.
#[derive(Clone, Copy)]
struct Lead<'a> {
    scope: Scope,
    importer: Option<&'a Path>,
    hops: usize,
}

impl Instructions {
    /// The user's own, and then the project's from its root down to the workdir.
    pub fn read(locations: &Locations, workspace: &Workspace, answers: &TrustAnswers) -> Self {
        let mut reader = Reader::new(locations, workspace, answers);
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
    pub fn nested(locations: &Locations, workspace: &Workspace, paths: &[PathBuf]) -> Vec<NestedInstructions> {
        let no_answers = TrustAnswers::default();
        let mut reader = Reader::new(locations, workspace, &no_answers);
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
        let as_nested = |file: InstructionFile| NestedInstructions { file: file.shown, text: file.text };
        reader.found.files.into_iter().map(as_nested).collect()
    }

    /// All of them, each under the name of its file.
    pub fn text(&self) -> String {
        self.files.iter().map(|file| format!("--- {} ---\n{}\n", file.shown, file.text)).collect()
    }
}

impl<'a> Reader<'a> {
    fn new(locations: &'a Locations, workspace: &'a Workspace, answers: &'a TrustAnswers) -> Self {
        Self {
            locations,
            workspace,
            answers,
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
            let lead = Lead { scope, importer: None, hops: 0 };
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
        self.follow(file, Lead { scope, importer: None, hops: 0 })
    }

    fn follow(&mut self, file: &Path, lead: Lead<'_>) -> Option<String> {
        let (text, scope) = self.read(file, lead)?;
        self.keep(file, &text, Lead { scope, ..lead })
    }

    /// The text of a file that has not been read yet and may be, and whose file it turns out to be.
    fn read(&mut self, file: &Path, lead: Lead<'_>) -> Option<(String, Scope)> {
        let read = match text::read(file) {
            Ok(read) => read?,
            Err(why) => {
                self.found.problems.push(problem(file, why));
                return None;
            }
        };
        let real = file.canonicalize().ok()?;
        if !self.seen_paths.insert(real.clone()) {
            return None;
        }
        let scope = match self.check(file, &real, lead) {
            Ok(scope) => scope,
            Err(why) => {
                self.found.problems.push(problem(file, why));
                return None;
            }
        };
        self.found.problems.extend(read.flaw.map(|flaw| problem(file, flaw)));
        Some((read.text, scope))
    }

    /// Whether the file may enter the prompt. One outside the project that the user has trusted counts as their own.
    fn check(&mut self, file: &Path, real: &Path, lead: Lead<'_>) -> Result<Scope, String> {
        let Locations { project, root, claude_home, codex_home, lev_home, .. } = self.locations;
        let own_folders = [claude_home.as_deref(), codex_home.as_deref(), Some(lev_home.path())];
        let is_in_own_folder =
            own_folders.iter().flatten().any(|folder| real.starts_with(folder)) && !real.starts_with(root);
        // The agents' own folders count as credentials, for the tokens in them.
        let is_own_text = is_in_own_folder && is_markdown(real);
        if !is_own_text && (is_in_own_folder || self.workspace.is_secret(real) || self.workspace.is_secret(file)) {
            return Err("it is left out of the instructions, because it holds credentials or a rule guards it".into());
        }
        let is_the_projects = (real.starts_with(project) || real.starts_with(root)) && !is_in_own_folder;
        if lead.scope == Scope::Personal || is_the_projects {
            return Ok(lead.scope);
        }

        let mut inventory = InventoryBuilder::default();
        inventory.add("A file outside the project that goes into the instructions", &real.display().to_string());
        let inventory = inventory.build(&part_of(lead.importer.unwrap_or(file), &real.display().to_string()), &[]);
        let is_trusted = self.answers.permits(Some(&inventory));
        self.found.inventories.push(inventory);
        if is_trusted {
            Ok(Scope::Personal)
        } else {
            Err("it leads outside the project, so it waits for `lev trust`".into())
        }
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
            self.add_imports(file, &text, lead);
        }
        Some(text)
    }

    fn add_imports(&mut self, importer: &Path, text: &str, lead: Lead<'_>) {
        let real = importer.canonicalize().unwrap_or_else(|_| importer.to_owned());
        for written in imports_in(text) {
            let place = |name: &str| match (name.strip_prefix("~/"), &self.locations.user_home) {
                (Some(rest), Some(home)) => home.join(rest),
                (Some(_) | None, _) => real.with_file_name(name).components().collect(),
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
                    self.follow(&file, Lead { importer: Some(importer), hops: lead.hops + 1, ..lead });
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
        let Ok(glob) = GlobBuilder::new(&glob).literal_separator(true).build() else { return false };
        let matcher = glob.compile_matcher();
        path.ancestors().any(|place| matcher.is_match(place))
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
