//! How each agent is started: the table in `agents.toml`, and the config's changes to it.
//!
//! Invariant: nothing that a user, a model or an agent supplies can be read as a flag.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lev_core::AgentAccess;
use lev_protocol::text::excerpt;
use lev_protocol::{Env, Error, ErrorCode, Host, HostPattern};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

type Tables = BTreeMap<String, Map<String, Value>>;

const MAX_WORD_BYTES: usize = 200;
/// Linux takes 128 KiB in one argument.
const MAX_PROMPT_ARGUMENT_BYTES: usize = 120 << 10;
const PROMPT: &str = "{prompt}";

static BUILT_IN: LazyLock<Tables> =
    LazyLock::new(|| toml::from_str(include_str!("../agents.toml")).expect("agents.toml is valid"));

/// The format in which an agent prints its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StreamFormat {
    Claude,
    /// Claude Code's events, with a plain prompt, no questions and no report of the mode.
    ClaudeLike,
    Codex,
    Gemini,
    Pi,
    Acp,
}

impl StreamFormat {
    /// Whether lev can learn which permission mode such an agent is really in.
    pub(crate) fn reports_mode(self) -> bool {
        matches!(self, Self::Claude | Self::Codex | Self::Acp)
    }
}

/// One of an agent's permission modes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table for a permission mode")]
pub struct PermissionMode {
    /// What the agent calls it.
    pub name: Option<String>,
    args: Vec<String>,
}

/// How one agent is started, and what it can do. It is one table of `agents.toml` or `[other_agents]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adapter {
    #[serde(skip)]
    pub name: String,
    command: String,
    pub format: StreamFormat,
    #[serde(default)]
    args: Vec<String>,
    /// The arguments that set the model. In this field and the next four, `{}` stands for the value.
    model: Option<Vec<String>>,
    effort: Option<Vec<String>>,
    resume: Option<Vec<String>>,
    takeover: Option<Vec<String>>,
    max_cost: Option<Vec<String>>,
    #[serde(default)]
    no_shell: Vec<String>,
    ask: Option<PermissionMode>,
    plan: Option<PermissionMode>,
    full: Option<PermissionMode>,
    #[serde(default)]
    project_hooks: Vec<String>,
    /// The provider keys that it gets of the caller's.
    #[serde(default)]
    pub keys: Vec<String>,
    /// What it must be able to write in a sandbox, relative to the caller's home. An entry that ends in `/` is a
    /// folder, which is made if it is missing.
    #[serde(default)]
    pub state: Vec<String>,
    /// The hosts of its provider, which it may reach from a sandbox.
    #[serde(default)]
    hosts: Vec<HostPattern>,
    /// The variables that give it another address for its provider. It may reach those hosts too.
    #[serde(default)]
    url_variables: Vec<String>,
    pub(crate) sign_in: Option<String>,
}

/// What varies in an agent's command line and prompt from turn to turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TurnOptions {
    pub prompt: String,
    pub access: AgentAccess,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub session: Option<String>,
    pub workdir: PathBuf,
    /// Whether an earlier process has done a part of the turn, which then must not start afresh.
    pub is_continuing: bool,
    pub is_shell_ruled_out: bool,
    pub cost_left_usd: Option<f64>,
}

/// All agents that lev knows: the built-in ones, and the tables under `[other_agents]`.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Adapters(Tables);

impl Adapters {
    fn names(&self) -> impl Iterator<Item = &str> {
        BUILT_IN.keys().chain(self.0.keys().filter(|name| !BUILT_IN.contains_key(*name))).map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Result<Adapter, Error> {
        if !self.names().any(|known| known == name) {
            let known = self.names().collect::<Vec<_>>().join(", ");
            let error = Error::new(ErrorCode::BadArgument, format!("lev knows no agent `{}`", excerpt(name, 80)));
            return Err(
                error.with_hint(format!("choose one of {known}, or add it under [other_agents] in config.toml"))
            );
        }
        let unusable = |why: String| {
            Error::new(ErrorCode::BadConfig, format!("cannot use agent `{name}`: {why}"))
                .with_hint(format!("correct [other_agents.{name}] in config.toml"))
        };
        check_word("name", name).map_err(unusable)?;
        let mut own = self.0.get(name).cloned().unwrap_or_default();
        let mut table = match own.remove("like") {
            Some(like) => match like.as_str().and_then(|like| BUILT_IN.get(like)) {
                Some(built_in) => built_in.clone(),
                None => return Err(unusable(format!("`like` is {like}, which is not a built-in agent"))),
            },
            None => BUILT_IN.get(name).cloned().unwrap_or_default(),
        };
        table.extend(own);
        let adapter: Adapter = serde_json::from_value(table.into()).map_err(|error| unusable(error.to_string()))?;
        Ok(Adapter { name: name.to_owned(), ..adapter })
    }

    /// Each agent of the config that cannot be used, and why.
    pub fn faults(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.keys().filter_map(|name| Some((name.as_str(), self.get(name).err()?.message)))
    }

    /// The names of the agents whose programs are found. It blocks on the disk.
    pub fn installed(&self, env: &Env) -> Vec<String> {
        let is_installed = |name: &&str| self.get(name).and_then(|adapter| adapter.program(env)).is_ok();
        self.names().filter(is_installed).map(str::to_owned).collect()
    }
}

/// Checks that a word cannot be read as a flag, and cannot leave the quotes of a setting.
pub(crate) fn check_word(what: &str, word: &str) -> Result<(), String> {
    let is_plain = word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.len() <= MAX_WORD_BYTES
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@+[]".contains(c));
    if is_plain {
        return Ok(());
    }
    Err(format!(
        "the {what} `{}` must start with a letter or digit, and hold only those and -_.:/@+[]",
        excerpt(word, 80)
    ))
}

/// `template` with `value` in the place of each `{}`.
fn filled(template: &[String], value: &str) -> Vec<String> {
    template.iter().map(|word| word.replace("{}", value)).collect()
}

impl Adapter {
    /// Finds the agent's program. It blocks on the disk.
    ///
    /// A relative folder on `PATH` is passed over, since it would let a project supply the agent.
    pub fn program(&self, env: &Env) -> Result<PathBuf, Error> {
        let is_program = |path: &PathBuf| {
            path.is_absolute() && path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let mut places = env.get("PATH").unwrap_or_default().split(':').map(|it| Path::new(it).join(&self.command));
        places.find(is_program).ok_or_else(|| {
            let Self { name, command, .. } = self;
            let place = if command.contains('/') { "" } else { " on PATH" };
            Error::new(ErrorCode::NotFound, format!("{name} is not installed: there is no program `{command}`{place}"))
                .with_hint(format!("install it, or set `command` under [other_agents.{name}] to its absolute path"))
        })
    }

    /// The hosts at which it finds its provider, with this environment.
    pub fn provider_hosts(&self, env: &Env) -> Vec<HostPattern> {
        let host_in = |variable: &String| {
            let url: http::Uri = env.get(variable)?.parse().ok()?;
            let usual_port = if url.scheme() == Some(&http::uri::Scheme::HTTP) { 80 } else { 443 };
            Host::new(url.host()?, url.port_u16().unwrap_or(usual_port))
        };
        let mut hosts = self.hosts.clone();
        hosts.extend(self.url_variables.iter().filter_map(host_in).map(HostPattern::from));
        hosts
    }

    /// The agent's mode for this access, or `None` if it has no permission modes.
    pub fn mode(&self, access: AgentAccess) -> Option<&PermissionMode> {
        match access {
            AgentAccess::Ask => self.ask.as_ref(),
            AgentAccess::Plan => self.plan.as_ref(),
            AgentAccess::Full => self.full.as_ref().or(self.ask.as_ref()),
        }
    }

    pub(crate) fn mode_name(&self, access: AgentAccess) -> Option<&str> {
        self.mode(access)?.name.as_deref()
    }

    pub fn can_ask(&self) -> bool {
        matches!(self.format, StreamFormat::Claude | StreamFormat::Acp)
    }

    /// Whether it can be told what is left of a limit on cost.
    pub fn takes_max_cost(&self) -> bool {
        self.max_cost.is_some()
    }

    pub fn reports_cost(&self) -> bool {
        matches!(self.format, StreamFormat::Claude | StreamFormat::Pi)
    }

    pub(crate) fn reads_prompt(&self) -> bool {
        !self.args.iter().any(|word| word == PROMPT)
    }

    pub(crate) fn has_model_flag(&self) -> bool {
        self.model.is_some()
    }

    pub(crate) fn has_effort_flag(&self) -> bool {
        self.effort.is_some()
    }

    /// The files of the project from which the agent would run commands. Agents look in the folders above too, but what
    /// is in the home folder is the user's own. It blocks on the disk.
    pub fn hooks_in(&self, workdir: &Path, env: &Env) -> Vec<PathBuf> {
        let home = env.get("HOME").and_then(|home| Path::new(home).canonicalize().ok());
        let folders = workdir.ancestors().take_while(|folder| Some(*folder) != home.as_deref());
        let files = folders.flat_map(|folder| self.project_hooks.iter().map(|file| folder.join(file)));
        let found = files.filter(|file| file.symlink_metadata().is_ok());
        found.map(|file| file.strip_prefix(workdir).unwrap_or(&file).to_owned()).collect()
    }

    /// The arguments for one turn. Those for which the table's `args` have no placeholder come last.
    pub fn args(&self, options: &TurnOptions) -> Result<Vec<String>, String> {
        let name = &self.name;
        if options.access == AgentAccess::Plan && self.plan.is_none() {
            return Err(format!("{name} has no plan mode; choose another mode"));
        }
        let fits_in_argument = options.prompt.len() <= MAX_PROMPT_ARGUMENT_BYTES && !options.prompt.contains('\0');
        if !self.reads_prompt() && !fits_in_argument {
            return Err(format!("{name} takes a prompt of at most 120 KiB, with no NUL; put the rest in a file"));
        }

        let mut unplaced = vec![
            ("{mode}", self.limit_args(options)),
            ("{model}", self.choice_args("model", self.model.as_deref(), options.model.as_deref())?),
            ("{effort}", self.choice_args("effort", self.effort.as_deref(), options.effort.as_deref())?),
            ("{resume}", self.choice_args("conversation", self.resume.as_deref(), options.session.as_deref())?),
        ];
        let mut args = Vec::new();
        for word in &self.args {
            if let Some(index) = unplaced.iter().position(|(placeholder, _)| placeholder == word) {
                let (_, words) = unplaced.remove(index);
                args.extend(words);
            } else if word == PROMPT {
                // With the space it is neither a flag nor a subcommand.
                args.push(format!(" {}", options.prompt));
            } else {
                args.push(word.clone());
            }
        }
        args.extend(unplaced.into_iter().flat_map(|(_, words)| words));
        Ok(args)
    }

    /// The arguments that limit what the agent may do and spend.
    fn limit_args(&self, options: &TurnOptions) -> Vec<String> {
        let mut args = self.mode(options.access).map(|mode| mode.args.clone()).unwrap_or_default();
        if options.is_shell_ruled_out {
            args.extend_from_slice(&self.no_shell);
        }
        if let Some(template) = &self.max_cost
            && let Some(dollars) = options.cost_left_usd
        {
            args.extend(filled(template, &dollars.to_string()));
        }
        args
    }

    /// The arguments that give the agent `value`, if there is one, as its `what`.
    fn choice_args(&self, what: &str, template: Option<&[String]>, value: Option<&str>) -> Result<Vec<String>, String> {
        let Some(value) = value else { return Ok(Vec::new()) };
        check_word(what, value)?;
        match template {
            Some(template) => Ok(filled(template, value)),
            // It is told in its session instead.
            None if self.format == StreamFormat::Acp => Ok(Vec::new()),
            None => Err(format!("{} has no way to be given the {what}; start a run without one", self.name)),
        }
    }

    /// The arguments that open the conversation in the agent's own terminal interface, if lev knows of one.
    pub fn takeover_args(&self, session: &str) -> Option<Vec<String>> {
        Some(filled(self.takeover.as_ref()?, session))
    }
}
