//! Skills and Markdown commands. Both are texts that a name calls up, and they share their front matter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lev_blueprint::did_you_mean;
use lev_blueprint::tools::Policy;
use lev_core::{Rule, TrustSubject};
use lev_protocol::SlashCommand;
use lev_protocol::text::excerpt;

use super::expansion::inline_commands;
use super::front_matter::Document;
use super::listing::{self, Item};
use super::rules::RuleSource;
use super::text::{find_below, markdown_below, problem};
use super::trust::{InventoryBuilder, with_relative_paths};
use super::{Access, Inventory, Locations, Scope};

const SKILL_FILE: &str = "SKILL.md";
const MAX_NAME_CHARS: usize = 64;
/// The keys that change how Claude Code runs such a file, and that lev does not heed.
const UNREAD_KEYS: &[&str] = &["agent", "context", "effort", "hooks", "model", "paths"];

/// A skill or a command.
#[derive(Debug)]
pub struct PromptFile {
    pub name: String,
    pub description: String,
    pub file: PathBuf,
    pub scope: Scope,
    /// A skill's folder, with links resolved. A command has none.
    pub folder: Option<PathBuf>,
    /// The project's folder that it belongs to.
    pub(super) project_folder: PathBuf,
    /// The folder of skills or of commands in which it was found.
    pub(super) shelf: PathBuf,
    pub(super) document: Document,
}

/// The skills and commands that hold in one folder, by name.
#[derive(Default)]
pub struct Prompts {
    by_name: BTreeMap<String, PromptFile>,
    /// What keeps files from being used.
    pub problems: Vec<String>,
    /// One for each link that leads out of the project.
    pub(super) inventories: Vec<Inventory>,
    /// What is odd about files that are used all the same.
    pub(super) remarks: Vec<String>,
}

/// Whether a name can be typed after a slash, and be put in a list.
pub(super) fn is_usable_name(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.:+".contains(c));
    is_plain && (1..=2 * MAX_NAME_CHARS).contains(&name.chars().count())
}

/// Whether a name is one that the Agent Skills specification takes.
fn is_standard_name(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    name.len() <= MAX_NAME_CHARS && name.split('-').all(is_word)
}

/// A name from a file's or a folder's, whose spaces could not be typed after a slash.
fn name_from(path: &Path) -> String {
    let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy().replace(char::is_whitespace, "-")).collect();
    parts.join(":")
}

fn skill_file_in(folder: &Path) -> Option<PathBuf> {
    [SKILL_FILE, "skill.md"].iter().map(|name| folder.join(name)).find(|file| file.symlink_metadata().is_ok())
}

impl Prompts {
    /// Only the skills.
    pub fn skills(access: &Access) -> Self {
        let mut prompts = Self::default();
        prompts.read_skills(access);
        prompts
    }

    /// The commands and the skills. A skill wins over a command of its name, and a project's file over the user's.
    pub fn all(access: &Access) -> Self {
        let mut prompts = Self::default();
        for (shelf, scope) in access.locations.claude_folders("commands") {
            for file in markdown_below(&shelf, &mut prompts.problems) {
                let name = name_from(&file.strip_prefix(&shelf).unwrap_or(&file).with_extension(""));
                let text = access.read(&file, scope, &mut prompts.inventories);
                let read =
                    text.and_then(|text| PromptFile::parse(name, &text, &file, &shelf, scope, &access.locations));
                prompts.add(&file, read.and_then(PromptFile::into_command));
            }
        }
        prompts.read_skills(access);
        prompts
    }

    fn read_skills(&mut self, access: &Access) {
        let locations = &access.locations;
        let of_user = locations.user_home.iter().map(|home| (home.join(".agents/skills"), Scope::Personal));
        let of_codex = locations.codex_home.iter().map(|home| (home.join("skills"), Scope::Personal));
        let of_project = locations.settings_folders().into_iter().map(|it| (it.join(".agents/skills"), Scope::Project));
        let mut shelves: Vec<_> =
            of_codex.chain(of_user).chain(of_project).chain(locations.claude_folders("skills")).collect();
        shelves.sort_by_key(|(shelf, scope)| if *scope == Scope::Project { shelf.components().count() } else { 0 });

        for (shelf, scope) in shelves {
            for folder in find_below(&shelf, |path| skill_file_in(path).is_some(), &mut self.problems) {
                let Some(file) = skill_file_in(&folder) else { continue };
                let name = name_from(Path::new(folder.file_name().unwrap_or_default()));
                // A skill is written for models wherever it lies, so a link to one needs no trust.
                let is_a_skill = file.canonicalize().is_ok_and(|real| real.file_name() == file.file_name());
                let text = access.read(&file, if is_a_skill { Scope::Personal } else { scope }, &mut self.inventories);
                let read = text.and_then(|text| PromptFile::parse(name, &text, &file, &shelf, scope, locations));
                let skill = read.map(|read| self.as_skill(read, &folder));
                self.add(&file, skill);
            }
        }
    }

    fn as_skill(&mut self, mut skill: PromptFile, folder: &Path) -> PromptFile {
        skill.folder = Some(folder.canonicalize().unwrap_or_else(|_| folder.to_owned()));
        if let Some(name) = skill.document.text("name") {
            if name != skill.name || !is_standard_name(&name) {
                let why = "its `name` should be that of its folder, in lower-case letters, digits and hyphens";
                self.remarks.push(problem(&skill.file, why));
            }
            if is_usable_name(&name) {
                skill.name = name;
            }
        }
        if skill.description.is_empty() {
            let why = "it has no `description` in its front matter, so the model is not told of it";
            self.problems.push(problem(&skill.file, why));
        }
        skill
    }

    fn add(&mut self, file: &Path, read: Result<PromptFile, String>) {
        let prompt = match read {
            Ok(prompt) if is_usable_name(&prompt.name) => prompt,
            Ok(_) => return self.problems.push(problem(file, "its name may hold only letters, digits and `-_.`")),
            Err(why) => return self.problems.push(problem(file, why)),
        };
        let real = file.canonicalize().ok();
        if let Some(hidden) = self.by_name.insert(prompt.name.clone(), prompt)
            && hidden.file.canonicalize().ok() != real
        {
            self.remarks
                .push(problem(&hidden.file, format!("{} has the same name, and takes its place", file.display())));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &PromptFile> {
        self.by_name.values()
    }

    /// The file that `/name` calls, or why there is none. A command in a subfolder also goes by its last name, and a
    /// skill by its folder's, if no other does.
    pub fn into_called_by_user(mut self, name: &str) -> Result<PromptFile, String> {
        let goes_by_it = |prompt: &&PromptFile| {
            let folder = prompt.folder.as_ref().and(prompt.file.parent()).and_then(Path::file_name);
            prompt.name.rsplit(':').next() == Some(name) || folder.is_some_and(|folder| folder == name)
        };
        let others: Vec<_> = self.iter().filter(goes_by_it).map(|prompt| prompt.name.clone()).collect();
        let full_name = match &others[..] {
            [only] if !self.by_name.contains_key(name) => only,
            _ => name,
        };
        if let Some(prompt) = self.by_name.remove(full_name) {
            return if prompt.is_for_user() { Ok(prompt) } else { Err("that skill is only for the model".into()) };
        }
        if !others.is_empty() {
            return Err(format!("it may mean /{}", others.join(" or /")));
        }
        let path = name.replace(':', "/");
        let is_about_it = |text: &&String| {
            text.contains(&format!("/{path}.md: ")) || text.contains(&format!("/{path}/{SKILL_FILE}: "))
        };
        if let Some(problem) = self.problems.iter().find(is_about_it) {
            return Err(problem.clone());
        }
        let guess = did_you_mean(name, self.by_name.keys().map(String::as_str));
        Err(format!("there is no such command; {}", guess.unwrap_or("`lev doctor` lists those that there are".into())))
    }

    pub fn slash_commands(&self) -> Vec<SlashCommand> {
        let as_command = |prompt: &PromptFile| SlashCommand {
            name: prompt.name.clone(),
            description: excerpt(&prompt.description, 200),
            argument_hint: prompt.document.text("argument-hint").map(|hint| excerpt(&hint, 100)),
        };
        self.iter().filter(|prompt| prompt.is_for_user()).map(as_command).collect()
    }

    fn for_model<'a>(&'a self, access: &Access) -> Vec<&'a PromptFile> {
        let ruleset = access.ruleset();
        let is_ruled_out = |name: &str| ruleset.rules.iter().any(|rule| rule.restricts() && rule.names_skill(name));
        self.iter().filter(|prompt| prompt.is_for_model() && !is_ruled_out(&prompt.name)).collect()
    }

    /// The skill that the model asks for, or what to tell it.
    pub fn called_by_model(&self, name: &str, access: &Access) -> Result<&PromptFile, String> {
        let skills = self.for_model(access);
        // Skills that were written for a plugin call each other `plugin:name`.
        let bare = name.trim_start_matches('/').rsplit(':').next().unwrap_or(name);
        let named = |wanted: &str| skills.iter().copied().find(|skill| skill.name == wanted);
        named(name).or(named(bare)).ok_or_else(|| {
            let guess = did_you_mean(bare, skills.iter().map(|skill| skill.name.as_str()));
            format!("you have no skill `{}`; {}", excerpt(name, 80), guess.unwrap_or("use one from the list".into()))
        })
    }

    /// The skills that the model may load, one to a line.
    pub fn listing(&self, access: &Access, room_bytes: usize) -> String {
        let skills = self.for_model(access);
        let mut items = Vec::new();
        for skill in skills {
            let path = Some(skill.file.display().to_string());
            items.push(Item { name: &skill.name, description: &skill.description, path });
        }
        listing::list(&items, room_bytes)
    }

    /// The folders that hold the skills, with links resolved.
    pub fn folders(&self, access: &Access) -> Vec<PathBuf> {
        let locations = &access.locations;
        let mut folders = Vec::new();
        for skill in self.iter() {
            let Some(folder) = &skill.folder else { continue };
            // A project's link may lead anywhere. Then only the skill's own folder is lent, and only with trust.
            if !access.is_the_projects(folder) && !skill.is_trusted(access) {
                continue;
            }
            let may_lend = |shelf: &PathBuf| skill.scope == Scope::Personal || shelf.starts_with(&locations.project);
            let shelf = skill.shelf.canonicalize().ok().filter(|shelf| folder.starts_with(shelf) && may_lend(shelf));
            folders.push(shelf.unwrap_or_else(|| folder.clone()));
        }
        folders.sort();
        folders.dedup();
        folders.retain(|folder| !locations.project.starts_with(folder));
        folders
    }
}

impl PromptFile {
    fn parse(
        name: String,
        text: &str,
        file: &Path,
        shelf: &Path,
        scope: Scope,
        locations: &Locations,
    ) -> Result<Self, String> {
        let document = Document::parse(text)?;
        let parts: Vec<_> = ["description", "when_to_use"].iter().filter_map(|key| document.text(key)).collect();
        let project_folder = match scope {
            Scope::Personal => &locations.project,
            Scope::Project => shelf.ancestors().nth(2).unwrap_or(shelf),
        };
        Ok(Self {
            name,
            description: parts.join(" "),
            file: file.to_owned(),
            scope,
            folder: None,
            project_folder: project_folder.to_owned(),
            shelf: shelf.to_owned(),
            document,
        })
    }

    /// A command with no description is described by its first line.
    fn into_command(mut self) -> Result<Self, String> {
        let Some(first_line) = self.document.body.lines().next() else { return Err("it has no text".into()) };
        if self.description.is_empty() {
            self.description = first_line.trim_start_matches(['#', ' ']).to_owned();
        }
        Ok(self)
    }

    fn is_for_user(&self) -> bool {
        self.document.flag("user-invocable") != Some(false)
    }

    fn is_for_model(&self) -> bool {
        let is_withheld = self.document.flag("disable-model-invocation") == Some(true);
        self.folder.is_some() && !self.description.is_empty() && !is_withheld
    }

    pub(super) fn unread_keys(&self) -> Vec<&'static str> {
        UNREAD_KEYS.iter().copied().filter(|key| self.document.has(key)).collect()
    }

    /// What it denies for the turn, and what it allows if it `is_trusted`.
    pub fn rules(&self, is_trusted: bool, locations: &Locations, problems: &mut Vec<String>) -> Vec<Rule> {
        let denied = self.document.list("disallowed-tools");
        let allowed = if is_trusted { self.document.list("allowed-tools") } else { Vec::new() };
        let denying = denied.iter().map(|text| (Policy::Deny, text.as_str()));
        let written = denying.chain(allowed.iter().map(|text| (Policy::Allow, text.as_str())));
        RuleSource { file: &self.file, folder: &self.project_folder, locations }.parse_all(written, problems)
    }

    pub fn is_trusted(&self, access: &Access) -> bool {
        access.answers.permits(self.inventory(access).as_ref())
    }

    /// What the user would be asked about it, if they have yet to answer.
    pub fn open_question(&self, access: &Access) -> Option<TrustSubject> {
        Some(access.answers.question(&[self.inventory(access)?])?.subject)
    }

    /// What a project's file runs or allows, if anything.
    pub(super) fn inventory(&self, access: &Access) -> Option<Inventory> {
        if self.scope == Scope::Personal {
            return None;
        }
        let mut inventory = InventoryBuilder::default();
        if let Some(folder) = self.folder.as_ref().filter(|folder| !access.is_the_projects(folder)) {
            inventory.add("A folder outside the project that the model may read", &folder.display().to_string());
        }
        let allowed = self.document.list("allowed-tools");
        if !allowed.is_empty() {
            inventory.add(&format!("Calls that run unasked in a turn with /{}", self.name), &allowed.join("\n"));
        }
        for line in inline_commands(&self.document.body) {
            inventory.add(&format!("A command that /{} runs", self.name), line);
            for word in with_relative_paths(line) {
                inventory.bind(word);
            }
        }
        let own_folder = access.locations.in_own_tree(&self.project_folder);
        let mut folders = vec![own_folder.as_path(), &self.project_folder];
        folders.extend(self.folder.as_deref());
        Some(inventory.build(&self.file, &folders)).filter(|built| !built.shown.is_empty())
    }
}
