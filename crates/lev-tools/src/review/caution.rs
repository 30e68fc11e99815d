//! Finds the calls that need an approval of their own, whatever the policy and the grants: those that read a
//! credential, and those that change what git or lev runs.

use std::path::Path;

use lev_core::Rule;
use lev_protocol::Env;

use crate::git::controls::GitControls;
use crate::shell::Analysis;
use crate::workspace::{ResolvedPath, Workspace};

/// What git reads as config or runs as hooks, by default or by a common convention.
const GIT_NAMES: [&str; 4] = [".git", ".githooks", ".husky", ".gitconfig"];
const CHANGES_GIT: &str = "it would change git's hooks or config, which can run programs later";
/// The files in which a project keeps its rules, hooks and servers, and the folder that usually has its hooks' scripts.
pub const SETTINGS_FILES: [&str; 6] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".codex/hooks.json",
    ".lev/config.toml",
    ".mcp.json",
];
const CHANGES_SETTINGS: &str = "it would change the project's rules, hooks or servers";

/// Why reading these paths needs an approval of its own, if it does.
pub(crate) fn of_reading(workspace: &Workspace, places: &[ResolvedPath]) -> Option<String> {
    let place = places.iter().find(|place| place.is_credential)?;
    Some(format!("{} holds credentials", workspace.shown(place)))
}

/// Why writing these paths needs an approval of its own, if it does.
pub(crate) fn of_writing(workspace: &Workspace, places: &[ResolvedPath]) -> Option<String> {
    if places.is_empty() {
        return None;
    }
    let controls = GitControls::of(&workspace.workdir, &Env::capture());
    let is_control = |path: &Path| {
        let mut names = path.strip_prefix(&workspace.workdir).unwrap_or(path).iter();
        names.any(|name| GIT_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known)))
            || path.ends_with(".config/git/config")
            || path.ancestors().any(is_control_of_bare_repository)
            || controls.holds(path)
    };
    let is_harmless = |path: &Path| path.ends_with(".git/info/exclude") || path.ends_with(".git/index.lock");
    let changes_git = places.iter().any(|place| is_control(&place.path) && !is_harmless(&place.path));
    if changes_git {
        return Some(CHANGES_GIT.to_owned());
    }
    let changes_settings = places.iter().any(|place| holds_settings(workspace, &place.path));
    if changes_settings { Some(CHANGES_SETTINGS.to_owned()) } else { None }
}

/// An agent that could change these files could take back the rules that it is under.
fn holds_settings(workspace: &Workspace, path: &Path) -> bool {
    let is_settings = |place: &Path| SETTINGS_FILES.iter().any(|file| place.ends_with(file));
    let is_their_folder = SETTINGS_FILES
        .iter()
        .filter_map(|file| file.split_once('/'))
        .any(|(folder, name)| path.ends_with(folder) && path.join(name).exists());
    // A file with rules may be a link to one of another name.
    let has_rules = |rule: &Rule| rule.restricts() && rule.file.canonicalize().is_ok_and(|file| file == path);
    let mut files_of_rules: Vec<&Rule> = workspace.ruleset.rules.iter().collect();
    files_of_rules.dedup_by_key(|rule| (&rule.file, rule.policy));
    path.ancestors().any(is_settings) || is_their_folder || files_of_rules.into_iter().any(has_rules)
}

/// Why this shell line needs an approval of its own, if it does.
pub(crate) fn of_command(workspace: &Workspace, analysis: &Analysis) -> Option<String> {
    if analysis.configures_git {
        return Some(CHANGES_GIT.to_owned());
    }
    of_writing(workspace, &analysis.written)
}

/// Whether this is the config or the hooks of a folder that git would take for a repository.
fn is_control_of_bare_repository(path: &Path) -> bool {
    let is_repository = |folder: &Path| folder.join("HEAD").is_file() && folder.join("objects").is_dir();
    (path.ends_with("config") || path.ends_with("hooks")) && path.parent().is_some_and(is_repository)
}
