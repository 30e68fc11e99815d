//! The files that hold rules and hooks: Claude Code's settings, Codex's `hooks.json`, and lev's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lev_blueprint::tools::Policy;
use lev_core::{HookEvent, Rule, Ruleset, Target};
use lev_protocol::Grant;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::rules::RuleSource;
use super::text::{problem, read_json};
use super::trust::{InventoryBuilder, part_of};
use super::{Hook, Inventory, Locations, RuleLists, SavedRules, Scope, TrustAnswers, hooks};
use crate::{Config, ProjectConfig};

/// The keys that people count on, and that have no effect in lev.
const UNREAD_KEYS: &[&str] = &["enabledPlugins", "env", "model", "sandbox"];

/// The rules and hooks that hold in one folder, whether or not they are trusted.
#[derive(Default)]
pub struct Settings {
    pub files: Vec<SettingsFile>,
    /// What the user has approved for always in this project.
    pub grants: Vec<Grant>,
}

/// What one file has, or one part of it.
#[derive(Default)]
pub struct SettingsFile {
    pub path: PathBuf,
    pub rules: Vec<Rule>,
    pub hooks: Vec<Hook>,
    /// The servers of `.mcp.json` that are not to start.
    pub disabled_servers: Vec<String>,
    /// It is there for a project's file that runs or allows something.
    pub inventory: Option<Inventory>,
    pub problems: Vec<String>,
    /// What keeps its hooks from running.
    pub hook_problems: Vec<String>,
    pub(super) unread_keys: Vec<String>,
    /// It could not be read at all.
    is_broken: bool,
    disables_hooks: bool,
}

/// A settings file as it is written. Each part is decoded by itself, so that a fault in one costs no other.
#[derive(Deserialize)]
struct Written {
    #[serde(flatten)]
    keys: Map<String, Value>,
}

impl SettingsFile {
    fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), ..Self::default() }
    }

    fn broken(path: &Path, problem: String) -> Self {
        Self { problems: vec![problem], is_broken: true, ..Self::at(path) }
    }

    fn of_lists(lists: &RuleLists, source: RuleSource<'_>) -> Self {
        let mut file = Self::at(source.file);
        file.rules = source.parse_all(lists.iter(), &mut file.problems);
        file
    }

    /// `None` if there is no such file.
    fn read_json(source: RuleSource<'_>, scope: Scope) -> Option<Self> {
        let Written { mut keys } = match read_json(source.file) {
            Ok(written) => written?,
            Err(why) => return Some(Self::broken(source.file, problem(source.file, why))),
        };
        let mut file = Self::at(source.file);
        let mut permissions: Map<String, Value> = file.take(&mut keys, "permissions");
        let mut lists = RuleLists::default();
        for (policy, key) in [(Policy::Deny, "deny"), (Policy::Ask, "ask"), (Policy::Allow, "allow")] {
            *lists.list_mut(policy) = file.take_texts(&mut permissions, key);
        }
        for folder in file.take_texts(&mut permissions, "additionalDirectories") {
            let start = if folder.starts_with('/') { "/" } else { "" };
            lists.allow.push(format!("Read({start}{}/**)", folder.trim_end_matches('/')));
        }
        file.rules = source.parse_all(lists.iter(), &mut file.problems);

        let events: Map<String, Value> = file.take(&mut keys, "hooks");
        file.hooks = hooks::read(&events, source, scope, &mut file.hook_problems);
        file.disables_hooks = file.take(&mut keys, "disableAllHooks");
        file.disabled_servers = file.take_texts(&mut keys, "disabledMcpjsonServers");
        file.unread_keys = keys.keys().filter(|key| UNREAD_KEYS.contains(&key.as_str())).cloned().collect();
        file.unread_keys.extend(hooks::other_events_in(&events).map(|event| format!("hooks.{event}")));
        file.unread_keys.extend(permissions.keys().map(|key| format!("permissions.{key}")));
        Some(file)
    }

    fn read_project_config(source: RuleSource<'_>) -> Option<Self> {
        if !source.file.exists() {
            return None;
        }
        Some(match ProjectConfig::read(source.folder, &source.locations.lev_home) {
            Ok(config) => {
                let mut file = Self::of_lists(&config.rules, source);
                file.problems.extend(config.warnings);
                file
            }
            Err(error) => Self::broken(source.file, error.message),
        })
    }

    /// Takes a key out and decodes it. A value of the wrong form adds a problem, and counts as none.
    fn take<T: DeserializeOwned + Default>(&mut self, keys: &mut Map<String, Value>, key: &str) -> T {
        let Some(value) = keys.shift_remove(key).filter(|value| !value.is_null()) else { return T::default() };
        T::deserialize(value).unwrap_or_else(|error| {
            self.problems.push(problem(&self.path, format!("cannot use `{key}`: {error}")));
            T::default()
        })
    }

    /// As [`Self::take`] for a list of texts, in which a wrong item costs only itself. One text counts as a list.
    fn take_texts(&mut self, keys: &mut Map<String, Value>, key: &str) -> Vec<String> {
        let items = match keys.shift_remove(key) {
            Some(Value::Array(items)) => items,
            Some(Value::Null) | None => Vec::new(),
            Some(other) => vec![other],
        };
        let mut texts = Vec::new();
        for item in items {
            match String::deserialize(item) {
                Ok(text) => texts.push(text),
                Err(error) => {
                    self.problems.push(problem(&self.path, format!("cannot use an item of `{key}`: {error}")))
                }
            }
        }
        texts
    }

    /// The hooks of each event, and all the rest. Each is trusted by itself, so that a change to one stops no other.
    fn into_parts(mut self, source: RuleSource<'_>) -> Vec<Self> {
        let mut by_event = BTreeMap::<HookEvent, Vec<Hook>>::new();
        for hook in std::mem::take(&mut self.hooks) {
            by_event.entry(hook.event).or_default().push(hook);
        }
        let mut parts = vec![self.with_inventory(source.file, source)];
        for (event, hooks) in by_event {
            let part = Self { hooks, ..Self::at(source.file) };
            parts.push(part.with_inventory(&part_of(source.file, &format!("{event:?}")), source));
        }
        parts
    }

    fn guards_calls(&self) -> bool {
        self.hooks.iter().any(|hook| hook.event == HookEvent::PreToolUse)
    }

    /// Whether it may have guards that do not run, although the user has neither removed nor declined them.
    fn has_hooks_amiss(&self, answers: &TrustAnswers) -> bool {
        let is_undecided = self.inventory.as_ref().is_some_and(|inventory| answers.verdict(inventory).is_none());
        self.is_broken || !self.hook_problems.is_empty() || (self.guards_calls() && is_undecided)
    }

    /// Lists what a project's file runs or allows. `name` is that under which the answer is kept.
    fn with_inventory(mut self, name: &Path, source: RuleSource<'_>) -> Self {
        let mut inventory = InventoryBuilder::default();
        for hook in &self.hooks {
            hook.add_to(&mut inventory);
        }
        let allowed: Vec<_> = self.rules.iter().filter(|rule| !rule.restricts()).map(|rule| &*rule.text).collect();
        if !allowed.is_empty() {
            inventory.add("Rules that let calls run unasked", &allowed.join("\n"));
        }
        if self.disables_hooks {
            inventory.add_fact("A switch that turns the project's hooks off");
        }
        let built = inventory.build(name, &[&source.locations.in_own_tree(source.folder), source.folder]);
        if !built.shown.is_empty() {
            self.inventory = Some(built);
        }
        self
    }
}

fn in_place_of_hooks(file: &Path) -> Rule {
    let text = "ask, until its changed hooks are valid and trusted".into();
    Rule { policy: Policy::Ask, text, file: file.to_owned(), targets: vec![Target::Tool("*".into())] }
}

impl Settings {
    /// `config` is the user's, if it loads.
    pub fn read(locations: &Locations, config: Option<&Config>) -> Self {
        let mut settings = Self::default();
        settings.read_personal(locations, config);
        for folder in &locations.settings_folders() {
            let file = &folder.join(ProjectConfig::PATH);
            let source = RuleSource { file, folder, locations };
            // The answer under the file's own name is about its set-up command.
            let config = SettingsFile::read_project_config(source);
            settings.files.extend(config.map(|read| read.with_inventory(&part_of(file, "permissions"), source)));

            for name in [".claude/settings.json", ".claude/settings.local.json", ".codex/hooks.json"] {
                let file = &folder.join(name);
                let source = RuleSource { file, folder, locations };
                let read = SettingsFile::read_json(source, Scope::Project);
                settings.files.extend(read.into_iter().flat_map(|read| read.into_parts(source)));
            }
        }
        settings
    }

    fn read_personal(&mut self, locations: &Locations, config: Option<&Config>) {
        let folder = &locations.project;
        if let Some(config) = config {
            let file = &locations.lev_home.config();
            self.files.push(SettingsFile::of_lists(&config.rules, RuleSource { file, folder, locations }));
        }
        let file = &SavedRules::path(locations);
        match SavedRules::read(locations) {
            Ok(saved) => {
                self.files.push(SettingsFile::of_lists(&saved.rules, RuleSource { file, folder, locations }));
                self.grants = saved.grants;
            }
            Err(error) => self.files.push(SettingsFile::broken(file, error.message)),
        }
        let of_claude = locations.claude_home.as_ref().map(|home| home.join("settings.json"));
        let of_codex = locations.codex_home.as_ref().map(|home| home.join("hooks.json"));
        for file in [of_claude, of_codex].iter().flatten() {
            self.files.extend(SettingsFile::read_json(RuleSource { file, folder, locations }, Scope::Personal));
        }
    }

    pub fn inventories(&self) -> impl Iterator<Item = &Inventory> {
        self.files.iter().flat_map(|file| &file.inventory)
    }

    /// The hooks that may run. A project cannot turn off the user's own.
    pub fn hooks(&self, answers: &TrustAnswers) -> Vec<&Hook> {
        let trusted = || self.files.iter().filter(|file| answers.permits(file.inventory.as_ref()));
        let switches: Vec<_> = trusted().filter(|file| file.disables_hooks).collect();
        let are_all_off = switches.iter().any(|file| file.inventory.is_none());
        let is_on = |hook: &&Hook| !are_all_off && (hook.scope == Scope::Personal || switches.is_empty());
        trusted().flat_map(|file| &file.hooks).filter(is_on).collect()
    }

    /// What holds for a run that has had `last` so far. A file that has broken since keeps what it restricted, and
    /// while hooks that guarded its calls cannot run, a person does that in their place.
    pub fn ruleset(&self, answers: &TrustAnswers, last: &Ruleset) -> Ruleset {
        let mut ruleset = Ruleset { grants: self.grants.clone(), ..Ruleset::default() };
        for file in &self.files {
            let is_trusted = answers.permits(file.inventory.as_ref());
            ruleset.rules.extend(file.rules.iter().filter(|rule| is_trusted || rule.restricts()).cloned());
            if file.is_broken {
                ruleset
                    .rules
                    .extend(last.rules.iter().filter(|rule| rule.file == file.path && rule.restricts()).cloned());
            }
            ruleset.warnings.extend_from_slice(&file.problems);
            if file.guards_calls() && is_trusted {
                ruleset.guarding_files.insert(file.path.clone());
            }
        }
        for path in &last.guarding_files {
            let is_amiss = self.files.iter().any(|file| file.path == *path && file.has_hooks_amiss(answers));
            if is_amiss && ruleset.guarding_files.insert(path.clone()) {
                ruleset.rules.push(in_place_of_hooks(path));
            }
        }
        ruleset.hooked = self.hooks(answers).iter().map(|hook| hook.event).collect();
        ruleset
    }
}
