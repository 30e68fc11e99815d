//! How each agent is started: the table in `agents.toml`, and the config's changes to it.
//!
//! Invariant: nothing that a user, a model or an agent supplies can be read as a flag.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lev_core::Access;
use lev_protocol::text::excerpt;
use lev_protocol::{Env, Error, ErrorCode};
use serde::Deserialize;
use serde_json::{Map, Value};

type Tables = BTreeMap<String, Map<String, Value>>;

const MAX_WORD_BYTES: usize = 200;
/// Linux takes 128 KiB in one argument.
const MAX_PROMPT_ARGUMENT_BYTES: usize = 120 << 10;
const PROMPT: &str = "{prompt}";

static BUILT_IN: LazyLock<Tables> =
    LazyLock::new(|| toml::from_str(include_str!("../agents.toml")).expect("agents.toml is valid"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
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

/// One of an agent's permission modes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PermissionMode {
    /// What the agent calls it.
    pub name: Option<String>,
    args: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adapter {
    #[serde(skip)]
    pub name: String,
    command: String,
    pub format: StreamFormat,
    #[serde(default)]
    args: Vec<String>,
    /// In these five, `{}` stands for the value.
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
    /// What it must be able to write in a sandbox, relative to the caller's home.
    #[serde(default)]
    pub state: Vec<PathBuf>,
    pub(crate) sign_in: Option<String>,
}

/// What varies from turn to turn.
#[derive(Clone, Debug)]
pub struct TurnOptions {
    pub prompt: String,
    pub access: Access,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub session: Option<String>,
    pub workdir: PathBuf,
    /// An earlier process has done a part of the turn, so it must not start afresh.
    pub is_continuing: bool,
    pub is_shell_ruled_out: bool,
    pub cost_left_usd: Option<f64>,
}

/// The tables under `[other_agents]`.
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
            Some(like) => (like.as_str().and_then(|like| BUILT_IN.get(like)).cloned())
                .ok_or_else(|| unusable(format!("`like` is {like}, which is not a built-in agent")))?,
            None => BUILT_IN.get(name).cloned().unwrap_or_default(),
        };
        table.extend(own);
        let adapter: Adapter = serde_json::from_value(table.into()).map_err(|error| unusable(error.to_string()))?;
        Ok(Adapter { name: name.to_owned(), ..adapter })
    }

    /// Each of the config's own that cannot be used, and why.
    pub fn faults(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.keys().filter_map(|name| Some((name.as_str(), self.get(name).err()?.message)))
    }

    /// It blocks on the disk.
    pub fn installed(&self, env: &Env) -> Vec<String> {
        let is_installed = |name: &&str| self.get(name).and_then(|adapter| adapter.program(env)).is_ok();
        self.names().filter(is_installed).map(str::to_owned).collect()
    }
}

/// Such a word is no flag, and cannot leave the quotes of a setting.
pub(crate) fn check_word(what: &str, word: &str) -> Result<(), String> {
    let is_plain = word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.len() <= MAX_WORD_BYTES
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@+[]".contains(c));
    is_plain.then_some(()).ok_or_else(|| {
        format!(
            "the {what} `{}` must start with a letter or digit, and hold only those and -_.:/@+[]",
            excerpt(word, 80)
        )
    })
}

fn filled(fragment: &[String], value: &str) -> Vec<String> {
    fragment.iter().map(|word| word.replace("{}", value)).collect()
}

impl Adapter {
    /// A relative folder on `PATH` is passed over, since it would let a project supply the agent. It blocks on the disk.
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

    /// `None` if it has no permission modes.
    pub fn mode(&self, access: Access) -> Option<&PermissionMode> {
        match access {
            Access::Ask => self.ask.as_ref(),
            Access::Plan => self.plan.as_ref(),
            Access::Full => self.full.as_ref().or(self.ask.as_ref()),
        }
    }

    pub(crate) fn mode_name(&self, access: Access) -> Option<&str> {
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

    /// The model and the effort that an ACP agent has no flag for.
    pub(crate) fn session_settings(&self, options: &TurnOptions) -> [Option<String>; 2] {
        [
            options.model.clone().filter(|_| self.model.is_none()),
            options.effort.clone().filter(|_| self.effort.is_none()),
        ]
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

    pub fn args(&self, options: &TurnOptions) -> Result<Vec<String>, String> {
        let name = &self.name;
        let fragment = |what: &str, fragment: &Option<Vec<String>>, value: &Option<String>| {
            let Some(value) = value else { return Ok(Vec::new()) };
            check_word(what, value)?;
            match fragment {
                Some(fragment) => Ok(filled(fragment, value)),
                None if self.format == StreamFormat::Acp => Ok(Vec::new()),
                None => Err(format!("{name} has no way to be given the {what}; start a run without one")),
            }
        };
        if options.access == Access::Plan && self.plan.is_none() {
            return Err(format!("{name} has no plan mode; choose another mode"));
        }
        if !self.reads_prompt() && (options.prompt.len() > MAX_PROMPT_ARGUMENT_BYTES || options.prompt.contains('\0')) {
            return Err(format!("{name} takes a prompt of at most 120 KiB, with no NUL; put the rest in a file"));
        }
        let mut rights = self.mode(options.access).map(|mode| mode.args.clone()).unwrap_or_default();
        if options.is_shell_ruled_out {
            rights.extend_from_slice(&self.no_shell);
        }
        if let (Some(fragment), Some(dollars)) = (&self.max_cost, options.cost_left_usd) {
            rights.extend(filled(fragment, &dollars.to_string()));
        }
        let mut slots = vec![
            ("{mode}", rights),
            ("{model}", fragment("model", &self.model, &options.model)?),
            ("{effort}", fragment("effort", &self.effort, &options.effort)?),
            ("{resume}", fragment("conversation", &self.resume, &options.session)?),
        ];
        let mut args = Vec::new();
        for word in &self.args {
            match slots.iter().position(|(slot, _)| slot == word) {
                Some(index) => args.extend(slots.remove(index).1),
                // With the space it is neither a flag nor a subcommand.
                None if word == PROMPT => args.push(format!(" {}", options.prompt)),
                None => args.push(word.clone()),
            }
        }
        args.extend(slots.into_iter().flat_map(|(_, words)| words));
        Ok(args)
    }

    /// `None` if lev knows of no terminal interface.
    pub fn takeover_args(&self, session: &str) -> Option<Vec<String>> {
        Some(filled(self.takeover.as_ref()?, session))
    }
}
