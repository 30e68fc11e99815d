//! All of a folder's set-up at once, for `lev doctor` and `lev trust`.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lev_protocol::text::counted;

use super::text::problem;
use super::{
    Access, Instructions, Inventory, Locations, Prompts, Scope, ServerFile, Settings, Subagents, TrustAnswers,
};
use crate::Config;

/// What a run in one folder would find.
#[derive(Default)]
pub struct Survey {
    pub findings: Vec<Finding>,
    /// All that the project brings that needs trust, whether or not it has it.
    pub inventories: Vec<Inventory>,
    /// What keeps files, or parts of them, from being used.
    pub problems: Vec<String>,
    /// What else someone who wonders about a file should know.
    pub remarks: Vec<String>,
}

/// The things of one kind in one file or folder.
pub struct Finding {
    /// Such as `skills`.
    pub kind: &'static str,
    pub source: PathBuf,
    pub names: Vec<String>,
}

impl Survey {
    pub fn of(locations: &Locations, config: Option<&Config>, answers: &TrustAnswers) -> Self {
        let mut survey = Self::default();
        let settings = Settings::read(locations, config);
        let ruleset = settings.ruleset(answers, &lev_core::Ruleset::default());
        let access = Access::new(locations.clone(), ruleset.into(), answers.clone());
        survey.add_instructions(Instructions::read(&access));
        survey.add_prompts(Prompts::all(&access), &access);
        survey.add_agents(Subagents::read(&access));
        for file in ServerFile::all(locations) {
            survey.add("MCP servers", &file.path, file.servers.iter().map(|server| server.name.clone()).collect());
            survey.inventories.push(file.inventory(locations));
            survey.problems.extend(file.problems);
        }
        survey.add_settings(settings);
        survey.add_unread(locations);
        survey.inventories.retain(|inventory| !inventory.shown.is_empty());
        survey
    }

    fn add(&mut self, kind: &'static str, source: &Path, names: Vec<String>) {
        if !names.is_empty() {
            self.findings.push(Finding { kind, source: source.to_owned(), names });
        }
    }

    fn add_instructions(&mut self, instructions: Instructions) {
        for file in instructions.files {
            self.findings.push(Finding { kind: "instructions", source: file.path, names: Vec::new() });
        }
        self.inventories.extend(instructions.inventories);
        self.problems.extend(instructions.problems);
        self.remarks.extend(instructions.remarks);
    }

    fn add_prompts(&mut self, prompts: Prompts, access: &Access) {
        let mut groups = IndexMap::<_, Vec<String>>::new();
        for prompt in prompts.iter() {
            let kind = if prompt.folder.is_some() { "skills" } else { "commands" };
            groups.entry((kind, &prompt.shelf)).or_default().push(prompt.name.clone());
            self.inventories.extend(prompt.inventory(access));
            if prompt.scope == Scope::Project {
                self.inventories.extend(Instructions::named_by(access, prompt).inventories);
            }
            prompt.rules(true, &access.locations, &mut self.problems);
            self.note_unread(&prompt.file, &prompt.unread_keys());
        }
        for ((kind, shelf), names) in groups {
            self.add(kind, shelf, names);
        }
        self.inventories.extend(prompts.inventories);
        self.problems.extend(prompts.problems);
        self.remarks.extend(prompts.remarks);
    }

    fn add_agents(&mut self, agents: Subagents) {
        let mut groups = IndexMap::<_, Vec<String>>::new();
        for agent in agents.iter() {
            groups.entry(&agent.shelf).or_default().push(agent.name.clone());
            self.remarks.extend(agent.remarks());
        }
        for (shelf, names) in groups {
            self.add("sub-agents", shelf, names);
        }
        self.inventories.extend(agents.inventories);
        self.problems.extend(agents.problems);
        self.remarks.extend(agents.remarks);
    }

    fn add_settings(&mut self, settings: Settings) {
        for file in settings.files {
            self.add("hooks", &file.path, file.hooks.iter().map(super::Hook::occasion).collect());
            if !file.rules.is_empty() {
                self.add(
                    "rules",
                    &file.path,
                    vec![format!("{}, which `lev rules` lists", counted(file.rules.len(), "rule"))],
                );
            }
            let unread: Vec<_> = file.unread_keys.iter().map(String::as_str).collect();
            self.note_unread(&file.path, &unread);
            self.inventories.extend(file.inventory);
            self.problems.extend(file.problems);
            self.problems.extend(file.hook_problems);
        }
    }

    /// Names the files of other agents that a user may expect to hold here too.
    fn add_unread(&mut self, locations: &Locations) {
        let of_codex = locations.codex_home.iter().map(|home| home.join("rules"));
        for folder in of_codex.filter(|folder| folder.is_dir()) {
            self.remarks.push(problem(&folder, "lev does not read Codex's rules; write them under [permissions]"));
        }
    }

    fn note_unread(&mut self, file: &Path, keys: &[&str]) {
        if !keys.is_empty() {
            self.remarks.push(problem(file, format!("lev does not heed its `{}`", keys.join("`, `"))));
        }
    }
}
