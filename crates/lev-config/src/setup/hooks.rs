//! The hooks in a settings file, and which of them match.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fancy_regex::Regex;
use lev_blueprint::tools::Policy;
use lev_core::{HookEvent, Rule};
use lev_protocol::text::excerpt;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Scope;
use super::rules::{RuleSource, usual_spelling};
use super::text::problem;
use super::trust::{InventoryBuilder, shell_quoted, with_relative_paths};

const TIMEOUT: Duration = Duration::from_secs(600);
/// The user is waiting for the answer to their message.
const PROMPT_TIMEOUT: Duration = Duration::from_secs(30);

/// One command that runs at an event.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub event: HookEvent,
    pub matcher: String,
    /// A shell line, or with `args` a program.
    pub command: String,
    pub args: Option<Vec<String>>,
    pub timeout: Duration,
    /// It runs only for a call that this rule is about.
    pub condition: Option<Rule>,
    /// What it says is not heeded.
    pub is_async: bool,
    pub scope: Scope,
    /// What it gets as `CLAUDE_PROJECT_DIR`.
    pub project_dir: PathBuf,
    /// That folder in the user's checkout, which is another for a run in a worktree.
    checkout_dir: PathBuf,
}

#[derive(Deserialize)]
struct Group {
    matcher: Option<String>,
    hooks: Vec<Value>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    timeout: Option<f64>,
    #[serde(rename = "if")]
    condition: Option<String>,
    #[serde(default, rename = "async")]
    is_async: bool,
    shell: Option<String>,
}

/// The hooks under a file's key `hooks`. Each that lev cannot run adds a problem.
pub(super) fn read(
    events: &Map<String, Value>,
    source: RuleSource<'_>,
    scope: Scope,
    problems: &mut Vec<String>,
) -> Vec<Hook> {
    let mut hooks = Vec::new();
    for (name, groups) in events {
        let Some(event) = event_named(name) else {
            if let Some(guess) = guess_at(name) {
                problems.push(problem(source.file, format!("there is no event `{name}`; {guess}")));
            }
            continue;
        };
        let Value::Array(groups) = groups else {
            problems.push(problem(source.file, format!("`hooks.{name}` must be a list")));
            continue;
        };
        for hook in groups.iter().flat_map(|group| read_group(event, group, source, scope)) {
            match hook {
                Ok(hook) => hooks.push(hook),
                Err(why) => problems.push(problem(source.file, format!("a hook for {name} does not run: {why}"))),
            }
        }
    }
    hooks
}

/// The events that only other agents have. Nearly every set-up has a hook for one, so no run warns of them.
pub(super) fn other_events_in(events: &Map<String, Value>) -> impl Iterator<Item = &String> {
    events.keys().filter(|name| event_named(name).is_none() && guess_at(name).is_none())
}

fn event_named(name: &str) -> Option<HookEvent> {
    HookEvent::deserialize(Value::from(name)).ok()
}

/// The event that a name is a slip for.
fn guess_at(name: &str) -> Option<String> {
    let events =
        ["PermissionRequest", "PostToolUse", "PreToolUse", "SessionStart", "Stop", "SubagentStop", "UserPromptSubmit"];
    let letters = name.replace(['_', '-'], "").to_lowercase();
    let is_near = |event: &&str| strsim::damerau_levenshtein(&letters, &event.to_lowercase()) <= 1;
    events.into_iter().find(is_near).map(|event| format!("did you mean `{event}`?"))
}

fn read_group(event: HookEvent, group: &Value, source: RuleSource<'_>, scope: Scope) -> Vec<Result<Hook, String>> {
    let Group { matcher, hooks } = match Group::deserialize(group) {
        Ok(group) => group,
        Err(error) => return vec![Err(error.to_string())],
    };
    let matcher = matcher.unwrap_or_default().trim().to_owned();
    if names_in(&matcher).is_none()
        && let Err(error) = Regex::new(&matcher)
    {
        return vec![Err(format!("its matcher is no regular expression: {error}"))];
    }
    let mut read: Vec<_> =
        hooks.into_iter().map(|entry| Hook::of_entry(event, &matcher, entry, source, scope)).collect();
    for name in names_in(&matcher).unwrap_or_default() {
        if let Some(meant) = usual_spelling(name).filter(|meant| !matcher.contains(meant)) {
            read.push(Err(format!("`{name}` in its matcher takes no tool; write `{meant}`")));
        }
    }
    read
}

/// The names that a matcher lists, or `None` if it is a regular expression. One that takes all lists none.
fn names_in(matcher: &str) -> Option<Vec<&str>> {
    if matcher.is_empty() || matcher == "*" {
        return Some(Vec::new());
    }
    let is_list = matcher.chars().all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c));
    if is_list { Some(matcher.split(['|', ',']).map(str::trim).collect()) } else { None }
}

impl Hook {
    fn of_entry(
        event: HookEvent,
        matcher: &str,
        entry: Value,
        source: RuleSource<'_>,
        scope: Scope,
    ) -> Result<Self, String> {
        let entry = Entry::deserialize(entry).map_err(|error| error.to_string())?;
        if let Some(kind) = entry.kind.filter(|kind| kind != "command") {
            return Err(format!("lev runs only hooks of the type `command`, and not `{}`", excerpt(&kind, 40)));
        }
        if let Some(shell) = entry.shell.filter(|shell| shell != "bash") {
            return Err(format!("lev runs hooks with bash, and not with `{}`", excerpt(&shell, 40)));
        }
        let command = entry.command.filter(|command| !command.trim().is_empty()).ok_or("it has no `command`")?;
        let timeout = match entry.timeout {
            Some(seconds) if seconds > 0.0 => Duration::from_secs_f64(seconds.min(f64::from(u32::MAX))),
            Some(_) => return Err("its `timeout` must be more than 0 seconds".into()),
            None if event == HookEvent::UserPromptSubmit => PROMPT_TIMEOUT,
            None => TIMEOUT,
        };
        Ok(Self {
            event,
            matcher: matcher.to_owned(),
            command,
            args: entry.args,
            timeout,
            condition: entry.condition.map(|text| source.parse(Policy::Ask, &text)).transpose()?,
            is_async: entry.is_async,
            scope,
            project_dir: source.locations.in_own_tree(source.folder),
            checkout_dir: source.folder.to_owned(),
        })
    }

    /// Whether its matcher takes one of these names for the same tool, source or agent.
    pub fn matches(&self, names: &[&str]) -> bool {
        match names_in(&self.matcher) {
            Some(listed) => listed.is_empty() || names.iter().any(|name| listed.contains(name)),
            None => Regex::new(&self.matcher).is_ok_and(|regex| regex.is_match(names[0]).unwrap_or(true)),
        }
    }

    /// Whether a path from the project's folder names a script that git does not track, and a worktree therefore lacks.
    fn is_only_in_checkout(&self, name: &str) -> bool {
        let name = name.trim_start_matches("./");
        let is_of_setup = name.starts_with(".claude/") || name.starts_with(".codex/");
        is_of_setup && !self.project_dir.join(name).exists() && self.checkout_dir.join(name).is_file()
    }

    /// A shell line with such scripts named by their paths in the checkout.
    pub fn with_scripts_found(&self, line: &str) -> String {
        let mut found = line.to_owned();
        let names = with_relative_paths(&line.replace([';', '&', '|'], " "));
        for name in names.iter().filter(|name| self.is_only_in_checkout(name)) {
            let name_pattern = fancy_regex::escape(name);
            let word = format!(r#"(?<!\S)["']?(\$\{{?CLAUDE_PROJECT_DIR\}}?"?/)?{name_pattern}["']?(?![^\s;&|)])"#);
            let Ok(word) = Regex::new(&word) else { continue };
            let path = shell_quoted(&self.checkout_dir.join(name).display().to_string());
            found = word.replace_all(&found, fancy_regex::NoExpand(&path)).into_owned();
        }
        found
    }

    /// The same for one argument.
    pub fn path_found(&self, word: &str) -> String {
        let name = Path::new(word).strip_prefix(&self.project_dir).unwrap_or(Path::new(word));
        if self.is_only_in_checkout(&name.to_string_lossy()) {
            return self.checkout_dir.join(name).display().to_string();
        }
        word.to_owned()
    }

    /// Its command as one shell line.
    pub fn line(&self) -> String {
        let Some(args) = &self.args else { return self.command.clone() };
        let words: Vec<_> = [&self.command].into_iter().chain(args).map(|word| shell_quoted(word)).collect();
        words.join(" ")
    }

    /// Its event and its matcher, in a few words.
    pub fn occasion(&self) -> String {
        let mut occasion = format!("{:?}", self.event);
        if !self.matcher.is_empty() {
            occasion += &format!(" of {}", self.matcher);
        }
        if let Some(condition) = &self.condition {
            occasion += &format!(" if {}", condition.text);
        }
        occasion
    }

    pub(super) fn add_to(&self, inventory: &mut InventoryBuilder) {
        inventory.add(&format!("A hook at {}", self.occasion()), &self.line());
        for word in with_relative_paths(&self.line()) {
            inventory.bind(word);
        }
    }
}
