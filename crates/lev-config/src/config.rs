//! The config as the daemon uses it, with its defaults filled in and its paths absolute.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use lev_blueprint::tools::{self, Policies};
use lev_core::{Launch, Run, Settings};
use lev_delegate::Adapters;
use lev_models::ProviderConfig;
use lev_process::sandbox::{Confinement, cell};
use lev_protocol::{Budget, Env, Home, McpServer};
use lev_tools::web::{BRAVE_URL, SearchEndpoint, WebConfig};
use serde::Deserialize;

use crate::safety::{Linger, NotifyConfig, SandboxConfig};
use crate::setup::RuleLists;

/// The variable that holds the key for Brave's search, if the config does not.
pub const BRAVE_KEY_VARIABLE: &str = "BRAVE_API_KEY";

pub const DEFAULT_RESTORE_MB: u32 = 5 << 10;

/// The contents of a `config.toml` that has loaded.
pub struct Config {
    /// Names a restriction that would do nothing. No turn starts while there is one, and the rest of the file holds.
    pub refusal: Option<String>,
    pub providers: ProviderConfig,
    pub agent_paths: Vec<PathBuf>,
    pub request_timeout_secs: Option<u64>,
    pub(crate) prompt_cache_ttl: CacheTtl,
    pub limits: ConcurrencyLimits,
    pub(crate) linger: Linger,
    /// The cap on restore points. With 0, none are taken.
    pub restore_store_mb: u32,
    pub mcp_servers: Vec<McpServer>,
    pub other_agents: Adapters,
    /// Variables that tools get and may show, although they look secret.
    pub allow_env_vars: Vec<String>,
    pub sandbox: SandboxConfig,
    pub budget: Budget,
    pub notify: NotifyConfig,
    /// The origin at which other devices reach the web console.
    pub console_url: Option<String>,
    pub(crate) allow_local_network: bool,
    pub(crate) trust_proxy: bool,
    pub(crate) web_search: WebSearch,
    /// The settings of any run, with the permissions that hold for every agent.
    pub(crate) settings: Settings,
    /// The `[permissions]` table.
    pub(crate) rules: RuleLists,
    pub(crate) agent_permissions: BTreeMap<String, Policies>,
}

/// How long a provider is asked to keep a prompt in its cache.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) enum CacheTtl {
    /// Five minutes, until the run has once waited for longer.
    #[default]
    #[serde(rename = "auto")]
    Auto,
    #[serde(rename = "5m")]
    FiveMinutes,
    #[serde(rename = "1h")]
    OneHour,
}

/// How many calls may be in flight at once, over all runs.
#[derive(Clone, Copy)]
pub struct ConcurrencyLimits {
    /// Calls to each model.
    pub inferences: NonZeroUsize,
    /// Commands of the runs at each depth.
    pub tools: NonZeroUsize,
}

impl Default for ConcurrencyLimits {
    fn default() -> Self {
        Self { inferences: const { NonZeroUsize::new(8).unwrap() }, tools: const { NonZeroUsize::new(64).unwrap() } }
    }
}

/// The `[web_search]` table.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WebSearch {
    searxng_url: Option<String>,
    brave_api_key: Option<String>,
    brave_url: Option<String>,
}

impl WebSearch {
    fn endpoint(&self, env: &Env) -> Option<SearchEndpoint> {
        if let Some(url) = unless_blank(self.searxng_url.clone()) {
            return Some(SearchEndpoint::SearXNG { url });
        }
        let api_key = match unless_blank(self.brave_api_key.clone()) {
            Some(key) => key,
            None => env.get(BRAVE_KEY_VARIABLE)?.to_owned(),
        };
        let url = unless_blank(self.brave_url.clone()).unwrap_or(BRAVE_URL.into());
        Some(SearchEndpoint::Brave { url, api_key })
    }
}

/// A blank value counts as one that is not set.
pub(crate) fn unless_blank(value: Option<String>) -> Option<String> {
    value.filter(|text| !text.trim().is_empty())
}

/// Makes a path of the config absolute. `~` is the user's home, and a relative path starts at the config's `folder`.
pub(crate) fn absolute_path(folder: &Path, path: &Path) -> PathBuf {
    if let Ok(rest) = path.strip_prefix("~")
        && let Some(home) = std::env::home_dir()
    {
        return home.join(rest);
    }
    folder.join(path)
}

impl Config {
    /// What the web tools of a caller with this environment may reach.
    pub fn web(&self, env: &Env) -> WebConfig {
        WebConfig {
            allow_local_network: self.allow_local_network,
            trusts_proxy: self.trust_proxy,
            search: self.web_search.endpoint(env),
        }
    }

    /// Whether the run's next call is to use the one-hour cache. A summary's prompt is never sent again.
    pub fn caches_for_an_hour(&self, run: &Run) -> bool {
        let is_summary = run.called_table().is_none();
        match self.prompt_cache_ttl {
            CacheTtl::Auto => !is_summary && run.models().has_paused_long(),
            CacheTtl::FiveMinutes => false,
            CacheTtl::OneHour => !is_summary,
        }
    }

    /// The settings for a run, with the permissions of its agent laid over the general ones.
    pub fn settings(&self, launch: &Launch) -> Settings {
        let mut settings = self.settings.clone();
        for (agent, specific) in &self.agent_permissions {
            if !agent.eq_ignore_ascii_case(&launch.agent) {
                continue;
            }
            // A project's blueprint can call itself anything, so its name may tighten a policy but not loosen one.
            let may_loosen = !launch.from_project && *agent == launch.agent;
            let general = |tool| settings.permissions.get(tool).unwrap_or(tools::default_policy(tool));
            let honoured = specific.iter().filter(|(tool, policy)| may_loosen || *policy >= general(tool));
            let honoured = honoured.map(|(tool, policy)| (tool.to_owned(), policy)).collect();
            settings.permissions = settings.permissions.overridden_by(&honoured);
        }
        settings
    }

    /// The sandbox that the config describes for commands in `workdir`.
    pub fn confinement(&self, home: &Home, workdir: PathBuf, env: &Env) -> Confinement {
        let mut sandbox = self.sandbox.clone();
        if let Some(worktree) = home.worktree_of(&workdir) {
            sandbox.readable.push(worktree.to_owned());
        }
        let users_home = env.get("HOME").map(Into::into).or_else(std::env::home_dir);
        let program_folders = std::env::split_paths(env.get("PATH").unwrap_or_default());
        Confinement {
            workdir,
            lev_home: home.path().to_owned(),
            socket: home.socket(),
            home: users_home.unwrap_or_else(|| home.path().to_owned()),
            writable: sandbox.writable,
            readable: sandbox.readable,
            hidden: sandbox.hidden,
            visible: program_folders.filter(|folder| cell::is_out_of_sight(folder)).collect(),
            network: sandbox.network,
            ..Confinement::default()
        }
    }
}
