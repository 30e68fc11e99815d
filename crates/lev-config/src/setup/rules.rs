//! Reads a rule such as `Bash(npm test *)`, `Read(./.env)` or `WebFetch(domain:example.com)`.
//!
//! Invariant: where a path could be meant in two ways, a rule that restricts covers both, and one that allows only the
//! documented one.

use std::path::{Component, Path, PathBuf};

use lev_blueprint::tools::{self, EDIT_FILE, Policy, READ_FILE, SHELL, SKILL, SPAWN_AGENT, WEB_FETCH, WRITE_FILE};
use lev_core::{PathPattern, Rule, Target, as_in_rules};
use lev_process::links;
use lev_protocol::text::excerpt;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::Locations;

const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];
const FORMS: &str = "write one such as `Bash(git push *)`, `Read(./.env)`, `Edit(src/**)` or `WebFetch(domain:a.com)`";

/// Claude Code's tools that lev has under a name which no model would write for them.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("Agent", SPAWN_AGENT),
    ("AskUserQuestion", "ask_user_*"),
    ("Glob", "glob"),
    ("Grep", "grep"),
    ("LS", "list_dir"),
    ("MultiEdit", EDIT_FILE),
    ("Skill", SKILL),
    ("SlashCommand", SKILL),
    ("Task", SPAWN_AGENT),
    ("TodoWrite", "update_plan"),
];
/// Those for which lev has nothing, so that a rule about them has nothing to hold for.
const ABSENT_TOOLS: &[&str] = &["NotebookEdit", "NotebookRead", "PowerShell"];

/// The three lists of a `permissions` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleLists {
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
}

impl RuleLists {
    /// Each rule with its policy, the strictest first.
    pub fn iter(&self) -> impl Iterator<Item = (Policy, &str)> {
        let lists = [(Policy::Deny, &self.deny), (Policy::Ask, &self.ask), (Policy::Allow, &self.allow)];
        lists.into_iter().flat_map(|(policy, list)| list.iter().map(move |text| (policy, text.as_str())))
    }

    pub fn list_mut(&mut self, policy: Policy) -> &mut Vec<String> {
        match policy {
            Policy::Allow => &mut self.allow,
            Policy::Ask => &mut self.ask,
            Policy::Deny => &mut self.deny,
        }
    }
}

/// Where a rule stands.
#[derive(Clone, Copy)]
pub(super) struct RuleSource<'a> {
    pub file: &'a Path,
    /// The project's folder that the file belongs to, in the user's checkout. For the user's own it is the root.
    pub folder: &'a Path,
    pub locations: &'a Locations,
}

impl RuleSource<'_> {
    /// The rules that can be read. Each of the others adds a problem.
    pub fn parse_all<'t>(
        self,
        written: impl Iterator<Item = (Policy, &'t str)>,
        problems: &mut Vec<String>,
    ) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (policy, text) in written {
            match self.parse(policy, text) {
                Ok(rule) => rules.push(rule),
                Err(why) => problems.push(super::text::problem(self.file, why)),
            }
        }
        rules
    }

    pub fn parse(self, policy: Policy, text: &str) -> Result<Rule, String> {
        // A rule that was copied from a web page may have no-break spaces.
        let text = &text.trim().replace('\u{a0}', " ");
        let targets = self.targets(policy, text);
        let targets = targets.map_err(|why| format!("cannot use the rule `{}`: {why}", excerpt(text, 80)))?;
        Ok(Rule { policy, text: text.to_owned(), file: self.file.to_owned(), targets })
    }

    fn targets(self, policy: Policy, text: &str) -> Result<Vec<Target>, String> {
        let (name, pattern) = match text.split_once('(') {
            Some((name, rest)) => (name.trim(), rest.strip_suffix(')').ok_or("its `(` has no `)` at the end")?.trim()),
            None => (text, ""),
        };
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-*.:".contains(c)) {
            return Err(format!("it does not start with a tool's name; {FORMS}"));
        }
        if ABSENT_TOOLS.contains(&name) {
            return Ok(Vec::new());
        }
        if pattern.is_empty() || pattern == "*" {
            return whole_tool(name);
        }
        match own_name(name) {
            SHELL => Ok(vec![Target::Command(pattern.replace("\\(", "(").replace("\\)", ")"))]),
            READ_FILE | "grep" | "glob" | "list_dir" => Ok(self.paths(policy, pattern)?.map(Target::Read).collect()),
            EDIT_FILE | WRITE_FILE => Ok(self.paths(policy, pattern)?.map(Target::Edit).collect()),
            WEB_FETCH => Ok(vec![Target::Host(host_pattern(pattern)?)]),
            SPAWN_AGENT => Ok(vec![Target::Agent(pattern.to_lowercase())]),
            SKILL => Ok(vec![Target::Skill(skill_pattern(pattern))]),
            _ => Err(format!("`{name}` takes no pattern; {FORMS}")),
        }
    }

    /// The globs for a pattern, which is written as in a `.gitignore`.
    fn paths(self, policy: Policy, pattern: &str) -> Result<impl Iterator<Item = PathPattern>, String> {
        if pattern.starts_with('!') {
            return Err("a pattern cannot be negated".into());
        }
        let restricts = policy != Policy::Allow;
        let Locations { workdir, user_home, .. } = self.locations;
        let own_folder = self.locations.in_own_tree(self.folder);
        let mut globs = Vec::new();
        if let Some(rest) = pattern.strip_prefix("//") {
            globs.extend(globs_from(Path::new("/"), rest, true));
        } else if let Some(rest) = pattern.strip_prefix("~/") {
            globs.extend(globs_from(user_home.as_deref().ok_or("there is no home folder")?, rest, true));
        } else if let Some(rest) = pattern.strip_prefix('/') {
            globs.extend(globs_from(&own_folder, rest, restricts));
            if restricts {
                globs.extend(globs_from(self.folder, rest, true));
                // `/**/a` must not reach across the whole system.
                if !rest.starts_with(GLOB_CHARACTERS) {
                    globs.extend(globs_from(Path::new("/"), rest, true));
                }
            }
        } else {
            let is_anchored = pattern.trim_end_matches('/').contains('/') || pattern.trim_end_matches('/') == ".";
            let rest = if is_anchored { pattern.to_owned() } else { format!("**/{pattern}") };
            globs.extend(globs_from(workdir, &rest, restricts));
            if restricts {
                globs.extend(globs_from(&own_folder, &rest, true));
                globs.extend(globs_from(self.folder, &rest, true));
            }
        }
        if restricts {
            // An accent is one character or two, by the system on which the name was typed.
            let respelled: Vec<String> =
                globs.iter().flat_map(|glob| [glob.nfc().collect(), glob.nfd().collect()]).collect();
            globs.extend(respelled);
        }
        globs.sort();
        globs.dedup();
        let patterns: Result<Vec<_>, _> = globs.into_iter().map(PathPattern::new).collect();
        Ok(patterns?.into_iter())
    }
}

/// Reads a rule of the user's own, which stands in `file`.
pub fn parse_rule(policy: Policy, text: &str, file: &Path, locations: &Locations) -> Result<Rule, String> {
    RuleSource { file, folder: &locations.project, locations }.parse(policy, text)
}

/// Fails for a rule whose tool is unknown. A file may name an agent's script, but what is typed is more likely a slip.
pub fn check_tool_of(rule: &str) -> Result<(), String> {
    let is_known = rule.contains(['(', '*']) || tools::may_exist(own_name(rule));
    if is_known { Ok(()) } else { Err(format!("there is no tool `{rule}`; for a command, write `Bash({rule} *)`")) }
}

/// lev's name for a tool, if it has the tool under another.
pub(super) fn own_name(name: &str) -> &str {
    let other = OTHER_NAMES.iter().find(|(other, _)| *other == name).map(|(_, tool)| *tool);
    other.or(tools::by_foreign_name(name)).unwrap_or(tools::canonical(name))
}

/// Claude Code's name for a tool, if this is that name in any case.
pub(super) fn usual_spelling(name: &str) -> Option<&'static str> {
    ["Bash", "Edit", "Read", "WebFetch", "WebSearch", "Write"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(name))
}

fn whole_tool(name: &str) -> Result<Vec<Target>, String> {
    if let Some(rest) = name.strip_prefix("mcp__") {
        let pattern: Vec<_> = rest.split('*').map(as_in_rules).collect();
        let any_tool = if rest.contains("__") { "" } else { "__*" };
        return Ok(vec![Target::Tool(pattern.join("*") + any_tool)]);
    }
    if name == "Edit" {
        return Ok(vec![Target::Tool(WRITE_FILE.into())]);
    }
    let tool = own_name(name);
    match usual_spelling(tool) {
        Some(meant) => Err(format!("there is no such tool; write `{meant}`")),
        None if name.contains(':') => Err(format!("it does not start with a tool's name; {FORMS}")),
        None => Ok(vec![Target::Tool(tool.to_owned())]),
    }
}

fn host_pattern(pattern: &str) -> Result<String, String> {
    let host = pattern.strip_prefix("domain:").unwrap_or(pattern).trim().trim_end_matches('.').to_ascii_lowercase();
    if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.*".contains(c)) {
        return Err("it takes only a host's name, as in `WebFetch(domain:example.com)`".into());
    }
    Ok(host)
}

/// A skill's arguments do not count.
fn skill_pattern(pattern: &str) -> String {
    let name = pattern.trim_start_matches('/').split_whitespace().next().unwrap_or_default();
    name.strip_suffix(":*").unwrap_or(name).to_owned()
}

/// The glob for `pattern` from `base`, and with `follows_links` also for where its fixed start really leads.
fn globs_from(base: &Path, pattern: &str, follows_links: bool) -> Vec<String> {
    let parts: Vec<&str> = pattern.split('/').filter(|part| !part.is_empty()).collect();
    let fixed_count = parts.iter().take_while(|part| !part.contains(GLOB_CHARACTERS)).count();
    let fixed: PathBuf = parts[..fixed_count].iter().collect();
    let mut starts = vec![without_dots(&base.join(&fixed))];
    if follows_links {
        starts.extend(links::resolve(base, &fixed));
    }

    // A folder's pattern covers all in it anyway, and so covers a search of the folder too.
    let rest = if parts[fixed_count..] == ["**"] { &[] } else { &parts[fixed_count..] };
    let glob_of = |start: &PathBuf| {
        let start = globset::escape(&start.to_string_lossy().replace('\\', "\\\\"));
        if rest.is_empty() { start } else { format!("{}/{}", start.trim_end_matches('/'), rest.join("/")) }
    };
    starts.iter().map(glob_of).collect()
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use lev_core::Reach;
    use lev_protocol::{Env, Home};

    use super::*;

    /// Reads a rule of the project `/p [1]`, for a run in its folder `api`.
    fn parse(policy: Policy, text: &str) -> Result<Rule, String> {
        let env = Env([("HOME".to_owned(), "/nowhere/me".to_owned())].into());
        let launch =
            lev_core::Launch { workdir: "/p [1]/api".into(), project: Some("/p [1]".into()), ..Default::default() };
        parse_rule(policy, text, Path::new("rules"), &Locations::of_launch(&Home::at("/nowhere/lev"), &launch, &env))
    }

    #[test]
    fn a_path_starts_where_its_form_says_and_a_restriction_covers_each_reading() {
        let table = [
            ("Read(./.env)", "/p [1]/api/.env", true, true),
            ("Read(./.env)", "/p [1]/.env", false, true),
            ("Read(./.env)", "/p [1]/api/sub/.env", false, false),
            ("Read(.env)", "/p [1]/api/sub/.env", true, true),
            ("Read(*.pem)", "/p [1]/api/a/b.pem", true, true),
            ("Read(secrets/)", "/p [1]/api/a/secrets/b", true, true),
            ("Read(src/**)", "/p [1]/api/src/a/b", true, true),
            ("Read(src/**)", "/p [1]/api/a/src/b", false, false),
            ("Read(/docs/**)", "/p [1]/docs/a", true, true),
            ("Read(/docs/**)", "/docs/a", false, true),
            ("Read(/**/a)", "/elsewhere/a", false, false),
            ("Read(//docs/**)", "/docs/a", true, true),
            ("Read(~/notes/*.md)", "/nowhere/me/notes/a.md", true, true),
            ("Read(cafe\u{301}/**)", "/p [1]/api/caf\u{e9}/a", false, true),
            ("Read(my\u{a0}notes/**)", "/p [1]/api/my notes/a", true, true),
            ("Read(../web/**)", "/p [1]/web/a", true, true),
        ];
        for (text, path, is_allowed, is_denied) in table {
            let reach = Reach { reads: vec![path.into()], ..Reach::default() };
            assert_eq!(parse(Policy::Allow, text).unwrap().is_touched_by(&reach), is_allowed, "allow {text} {path}");
            assert_eq!(parse(Policy::Deny, text).unwrap().is_touched_by(&reach), is_denied, "deny {text} {path}");
        }
    }

    #[test]
    fn a_tool_goes_by_either_name() {
        let table = [
            ("Bash", "shell"),
            ("Bash(*)", "shell"),
            ("shell", "shell"),
            ("Edit", "write_file"),
            ("WebSearch", "web_search"),
            ("mcp__git.hub", "git_hub__issues"),
            ("mcp__db__*", "db__query"),
            ("mcp__db__query", "db__query"),
            ("mcp__*", "db__query"),
        ];
        for (text, tool) in table {
            let rule = parse(Policy::Deny, text).unwrap();
            assert!(rule.names_tool(tool) && !rule.names_tool("read_file"), "{text}");
        }
        assert!(!parse(Policy::Deny, "mcp__db").unwrap().names_tool("db2__query"));
    }

    #[test]
    fn a_rule_that_would_hold_for_nothing_names_the_fix() {
        let table = [
            ("Bash(rm", "no `)`"),
            ("git push", "write one such as"),
            ("Bsah(rm *)", "takes no pattern"),
            ("read", "write `Read`"),
            ("WebFetch(https://a.com/)", "only a host's name"),
            ("Read(!a)", "negated"),
            ("Read(a/[b)", "unclosed character class"),
        ];
        for (text, expected) in table {
            let error = parse(Policy::Deny, text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
