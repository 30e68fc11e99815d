//! Rules that allow, ask about or deny calls by their command, path or host, and how a call is matched against them.
//!
//! Invariant: a rule that restricts is tried on all that a call may touch, and one that allows only on what is certain.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use globset::{GlobBuilder, GlobMatcher};
use lev_blueprint::tools::Policy;
use lev_protocol::Grant;
use serde::{Deserialize, Serialize};

use crate::{HookEvent, ShellCommand};

/// A much longer glob is too large to compile.
const MAX_GLOB_BYTES: usize = 4096;

/// What the user's and the project's files say about a run's calls, as far as they are trusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ruleset {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// What the user has approved for always in this project.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// The events for which there are hooks.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub hooked: BTreeSet<HookEvent>,
    /// The files whose hooks have guarded the run's calls.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub guarding_files: BTreeSet<PathBuf>,
    /// What could not be used. It is kept so that the user is told only once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// One entry of an `allow`, `ask` or `deny` list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub policy: Policy,
    /// The rule as it is written, such as `Bash(git push *)`.
    pub text: String,
    pub file: PathBuf,
    /// It is about a call that any of these matches.
    pub targets: Vec<Target>,
}

/// What a rule is about. In every text but a path's, `*` stands for anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Every call of a tool, by lev's name for it.
    Tool(String),
    /// A command. A final ` *` or `:*` stands for any further words, or none.
    Command(String),
    Read(PathPattern),
    Edit(PathPattern),
    /// The name of a host, in lower case.
    Host(String),
    /// The name of an agent that is started as a child.
    Agent(String),
    Skill(String),
}

/// A glob of absolute paths. It also covers whatever lies in a folder that it matches.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PathPattern {
    glob: String,
    #[serde(skip)]
    matcher: OnceLock<Option<GlobMatcher>>,
}

/// What a call may touch, in the terms of rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reach {
    /// Its shell line, as it is written.
    pub line: Option<String>,
    /// Each command that can be made out in that line, in every way in which it can be spelled.
    pub spellings: Vec<String>,
    pub reads: Vec<PathBuf>,
    pub writes: Vec<PathBuf>,
    /// Those of its writes that take a path away, with all that is in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removals: Vec<PathBuf>,
    /// It redirects to a file that only the running shell can tell.
    pub has_unknown_write: bool,
    pub host: Option<String>,
    pub agent: Option<String>,
}

impl Reach {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl PartialEq for PathPattern {
    fn eq(&self, other: &Self) -> bool {
        self.glob == other.glob
    }
}

impl PathPattern {
    /// Fails with what is wrong with the glob.
    pub fn new(glob: String) -> Result<Self, String> {
        if glob.len() > MAX_GLOB_BYTES {
            return Err(format!("it is over the limit of {MAX_GLOB_BYTES} bytes"));
        }
        Self::builder(&glob).build().map_err(|error| error.kind().to_string())?;
        Ok(Self { glob, matcher: OnceLock::new() })
    }

    fn builder(glob: &str) -> GlobBuilder<'_> {
        let mut builder = GlobBuilder::new(glob);
        builder.literal_separator(true);
        builder
    }

    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|place| self.matches(place))
    }

    fn matches(&self, path: &Path) -> bool {
        let compile = || Self::builder(&self.glob).build().ok().map(|glob| glob.compile_matcher());
        self.matcher.get_or_init(compile).as_ref().is_some_and(|matcher| matcher.is_match(path))
    }

    /// Whether it names a place inside this folder, which would go with it.
    fn lies_in(&self, folder: &Path) -> bool {
        let rest = self.glob.strip_prefix(&globset::escape(&folder.to_string_lossy()));
        rest.is_some_and(|rest| rest.starts_with('/') && !rest.starts_with("/**"))
    }
}

/// Whether `text` fits a pattern in which `*` stands for anything.
pub fn fits_pattern(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut text) = text.strip_prefix(start).and_then(|text| text.strip_suffix(end)) else { return false };
    for piece in middle.split('*') {
        let Some((_, after)) = text.split_once(piece) else { return false };
        text = after;
    }
    true
}

/// Whether a command fits a rule's pattern. `command` has its words without quotes, and one space between them.
fn fits_command(pattern: &str, command: &str) -> bool {
    let start = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *"));
    let written = start.unwrap_or(pattern);
    // To the splitter, a word that starts with `#` begins a comment.
    let words = if written.contains('#') { None } else { shlex::split(written) };
    let words = words.map_or_else(|| written.trim().to_owned(), |words| words.join(" "));
    fits_pattern(&words, command) || (start.is_some() && fits_pattern(&format!("{words} *"), command))
}

impl Target {
    /// Whether a call may touch it. What cannot be read cannot be changed either, if `guards_edits` says so.
    fn is_touched_by(&self, reach: &Reach, guards_edits: bool) -> bool {
        match self {
            Self::Command(pattern) => {
                reach.line.as_deref().is_some_and(|line| fits_pattern(pattern, line.trim()))
                    || reach.spellings.iter().any(|command| fits_command(pattern, command))
            }
            Self::Read(pattern) => {
                reach.reads.iter().any(|path| pattern.covers(path))
                    || (guards_edits && reach.writes.iter().any(|path| pattern.covers(path)))
            }
            Self::Edit(pattern) => {
                reach.writes.iter().any(|path| pattern.covers(path))
                    || reach.removals.iter().any(|path| pattern.lies_in(path))
            }
            Self::Host(pattern) => reach.host.as_deref().is_some_and(|host| fits_pattern(pattern, host)),
            Self::Agent(pattern) => reach.agent.as_deref().is_some_and(|agent| fits_pattern(pattern, agent)),
            Self::Tool(_) | Self::Skill(_) => false,
        }
    }
}

impl Rule {
    /// The rule and where it stands, for a person or a model.
    pub fn describe(&self) -> String {
        format!("the rule `{}` in {}", self.text, self.file.display())
    }

    pub fn restricts(&self) -> bool {
        self.policy != Policy::Allow
    }

    /// Whether it is about every call of this tool.
    pub fn names_tool(&self, tool: &str) -> bool {
        self.targets.iter().any(|target| matches!(target, Target::Tool(pattern) if fits_pattern(pattern, tool)))
    }

    pub fn names_skill(&self, skill: &str) -> bool {
        self.targets.iter().any(|target| matches!(target, Target::Skill(pattern) if fits_pattern(pattern, skill)))
    }

    pub fn names_host(&self, host: &str) -> bool {
        self.targets.iter().any(|target| matches!(target, Target::Host(pattern) if fits_pattern(pattern, host)))
    }

    /// Whether any part of a call may be what the rule is about.
    pub fn is_touched_by(&self, reach: &Reach) -> bool {
        self.targets.iter().any(|target| target.is_touched_by(reach, self.policy == Policy::Deny))
    }

    pub(super) fn covers_reading(&self, path: &Path) -> bool {
        self.targets.iter().any(|target| matches!(target, Target::Read(pattern) if pattern.covers(path)))
    }

    pub(super) fn covers_editing(&self, path: &Path) -> bool {
        self.targets.iter().any(|target| matches!(target, Target::Edit(pattern) if pattern.covers(path)))
    }

    /// Whether it is this very line, whatever shell features that has.
    pub(super) fn covers_line(&self, line: &str) -> bool {
        self.command_patterns().any(|pattern| pattern == line.trim())
    }

    /// A pattern with a `*` does not cover a command that names a credential.
    pub(super) fn covers_command(&self, command: &ShellCommand) -> bool {
        if command.text.is_empty() {
            return false;
        }
        let may_cover = |pattern: &str| !command.names_credential || !pattern.contains('*');
        self.command_patterns().any(|pattern| may_cover(pattern) && fits_command(pattern, &command.text))
    }

    fn command_patterns(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().filter_map(|target| if let Target::Command(text) = target { Some(&**text) } else { None })
    }

    /// Whether it restricts something that another agent does without asking once it has full permissions.
    pub(crate) fn restricts_acting(&self) -> bool {
        let acts = |target: &Target| matches!(target, Target::Command(_) | Target::Edit(_) | Target::Host(_));
        self.restricts() && self.targets.iter().any(acts)
    }

    /// Whether it keeps some paths from being read unasked.
    pub(crate) fn restricts_reading(&self) -> bool {
        self.restricts() && self.targets.iter().any(|target| matches!(target, Target::Read(_)))
    }
}

impl Ruleset {
    /// Whether a rule keeps this file from being read unasked, so that a search must pass it by.
    pub fn guards(&self, path: &Path) -> bool {
        self.rules.iter().any(|rule| rule.restricts() && rule.covers_reading(path))
    }

    /// The same, for a path that lies in no guarded folder.
    pub fn guards_itself(&self, path: &Path) -> bool {
        let mut targets = self.rules.iter().filter(|rule| rule.restricts()).flat_map(|rule| &rule.targets);
        targets.any(|target| matches!(target, Target::Read(pattern) if pattern.matches(path)))
    }

    pub fn has_denial(&self) -> bool {
        self.rules.iter().any(|rule| rule.policy == Policy::Deny)
    }

    pub fn guards_any_path(&self) -> bool {
        self.rules.iter().any(Rule::restricts_reading)
    }

    /// The strictest rule about a host, if there is one.
    pub fn rule_on_host(&self, host: &str) -> Option<&Rule> {
        self.rules.iter().filter(|rule| rule.names_host(host)).max_by_key(|rule| rule.policy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_final_star_needs_a_word_boundary_and_matches_the_bare_command() {
        let table = [
            ("npm run test:*", "npm run test", true),
            ("npm run test:*", "npm run test -- -u", true),
            ("npm run test:*", "npm run testing", false),
            ("ls *", "ls", true),
            ("ls *", "lsof -i", false),
            ("ls*", "lsof -i", true),
            ("git * main", "git push origin main", true),
            ("git * main", "git push origin mainline", false),
            ("* --version", "node --version", true),
            ("git  commit -m \"wip\":*", "git commit -m wip -q", true),
            ("echo #a", "echo", false),
            ("a*a", "a", false),
            ("make", "make install", false),
        ];
        for (pattern, command, expected) in table {
            assert_eq!(fits_command(pattern, command), expected, "{pattern} on {command}");
        }
    }

    #[test]
    fn a_path_pattern_covers_what_lies_in_its_folders_and_a_star_stays_in_one() {
        let table = [
            ("/p/secrets", "/p/secrets/a/b", true),
            ("/p/secrets", "/p/secrets2", false),
            ("/p/**/*.pem", "/p/a.pem", true),
            ("/p/*.pem", "/p/a/b.pem", false),
            ("/p/src/**/*.{ts,tsx}", "/p/src/a/b.tsx", true),
        ];
        for (glob, path, expected) in table {
            assert_eq!(PathPattern::new(glob.into()).unwrap().covers(Path::new(path)), expected, "{glob} on {path}");
        }
    }
}
