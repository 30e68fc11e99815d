//! The keys of `config.toml`.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lev_blueprint::toml_file::Document;
use lev_blueprint::tools::{self, Policies, Policy};
use lev_core::{Launch, Settings};
use lev_delegate::Adapters;
use lev_models::{Capabilities, CustomProvider, ProviderConfig};
use lev_protocol::{Budget, Env, McpServer};
use lev_tools::web::{BRAVE_URL, SearchEndpoint, WebConfig};
use serde::Deserialize;

use super::safety::{DefaultBudget, Notify, Sandbox};
use crate::checkup::ConfigDraft;

/// The variable that holds the key for Brave's search, if the config does not.
pub(crate) const BRAVE_KEY_VARIABLE: &str = "BRAVE_API_KEY";

/// Tries of a model call that cannot connect, or that has a failover.
const DEFAULT_ATTEMPTS: u32 = 4;

pub(crate) struct Config {
    /// Names a restriction that would do nothing. No turn starts while there is one, and the rest of the file holds.
    pub refusal: Option<String>,
    pub providers: ProviderConfig,
    pub agent_paths: Vec<PathBuf>,
    pub request_timeout_secs: Option<u64>,
    pub limits: Limits,
    pub mcp_servers: Vec<McpServer>,
    pub other_agents: Adapters,
    /// Variables that tools get and may show, although they look secret.
    pub allow_env_vars: Vec<String>,
    /// Its paths are absolute.
    pub sandbox: Sandbox,
    pub budget: Budget,
    pub notify: Notify,
    allow_local_network: bool,
    web_search: WebSearch,
    /// With the permissions that hold for every agent.
    settings: Settings,
    agent_permissions: BTreeMap<String, Policies>,
}

impl Config {
    pub fn web(&self, env: &Env) -> WebConfig {
        let set = |value: &Option<String>| value.clone().filter(|value| !value.trim().is_empty());
        let WebSearch { searxng_url, brave_api_key, brave_url } = &self.web_search;
        let brave = set(brave_api_key).or(env.get(BRAVE_KEY_VARIABLE).map(str::to_owned));
        let brave =
            brave.map(|api_key| SearchEndpoint::Brave { url: set(brave_url).unwrap_or(BRAVE_URL.into()), api_key });
        let search = set(searxng_url).map(|url| SearchEndpoint::SearXNG { url }).or(brave);
        WebConfig { allow_local_network: self.allow_local_network, search }
    }

    pub fn settings(&self, launch: &Launch) -> Settings {
        let mut settings = self.settings.clone();
        let tables = self.agent_permissions.iter().filter(|(agent, _)| agent.eq_ignore_ascii_case(&launch.agent));
        for (agent, specific) in tables {
            // A project's blueprint can call itself anything, so its name may tighten a policy but not loosen one.
            let general = |tool| settings.permissions.get(tool).unwrap_or(tools::default_policy(tool));
            let may_loosen = !launch.from_project && *agent == launch.agent;
            let honoured = specific.iter().filter(|(tool, policy)| may_loosen || *policy >= general(tool));
            let specific = honoured.map(|(tool, policy)| (tool.to_owned(), policy)).collect();
            settings.permissions = settings.permissions.overridden_by(&specific);
        }
        settings
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct File {
    default_provider: Option<String>,
    override_model: Option<String>,
    #[serde(alias = "default_model")]
    fallback_model: Option<String>,
    agent_paths: Vec<PathBuf>,
    openrouter_api_key: Option<String>,
    ollama_base_url: Option<String>,
    request_timeout_secs: Option<u64>,
    providers: Providers,
    model_providers: IndexMap<String, CustomProvider>,
    model_capabilities: BTreeMap<String, Capabilities>,
    limits: Limits,
    tool_permissions: Policies,
    agent_tool_permissions: BTreeMap<String, Policies>,
    safe_commands: SafeCommands,
    security: Security,
    sandbox: Sandbox,
    budget: DefaultBudget,
    notify: Notify,
    web_search: WebSearch,
    mcp_servers: Vec<McpServer>,
    other_agents: Adapters,
    /// `lev serve` reads and checks this table.
    #[serde(rename = "serve")]
    _serve: serde_json::Map<String, serde_json::Value>,
    update_check: bool,
    title: Title,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Providers {
    provider_order: Vec<String>,
    anthropic_api_key: Option<String>,
    openai_api_key: Option<String>,
    openrouter_api_key: Option<String>,
    google_api_key: Option<String>,
    anthropic_base_url: Option<String>,
    openai_base_url: Option<String>,
    openrouter_base_url: Option<String>,
    google_base_url: Option<String>,
    ollama_base_url: Option<String>,
    llama_server_base_url: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default)]
pub(crate) struct Limits {
    pub max_concurrent_inferences: NonZeroUsize,
    pub max_concurrent_tools: NonZeroUsize,
    default_max_iterations: NonZeroU32,
    inference_retry_attempts: Option<u32>,
    inference_retry_secs: u32,
    interaction_timeout_secs: Option<u32>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_concurrent_inferences: const { NonZeroUsize::new(8).unwrap() },
            max_concurrent_tools: const { NonZeroUsize::new(64).unwrap() },
            default_max_iterations: const { NonZeroU32::new(50).unwrap() },
            inference_retry_attempts: None,
            inference_retry_secs: 3600,
            interaction_timeout_secs: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SafeCommands {
    shell: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Security {
    allow_env_vars: Vec<String>,
    allow_blueprint_permissions: bool,
    allow_local_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WebSearch {
    searxng_url: Option<String>,
    brave_api_key: Option<String>,
    brave_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Title {
    enabled: bool,
}

/// The config and its warnings, or what is wrong with it.
pub(super) fn parse(path: &Path, text: &str) -> Result<(Config, Vec<String>), String> {
    let name = path.display().to_string();
    let document = Document::parse(&name, text)?;
    let (file, unknown) = document.decode::<File>()?;
    let misspelt_table = unknown.iter().find(|key| key.len() == 1 && key[0].contains("permission"));
    let refusal = match misspelt_table {
        Some(key) => Some(document.at(key, format!("`{}` would restrict nothing; write `tool_permissions`", key[0]))),
        None => file.check_restrictions(&document).err(),
    };
    let unknown = unknown.iter().map(|key| document.at(key, format!("unknown key `{}` has no effect", key.join("."))));
    let warnings = refusal.clone().into_iter().chain(unknown).chain(file.warnings(&document)).collect();
    Ok((Config { refusal, ..file.into_config(path.parent().unwrap_or(path)) }, warnings))
}

pub(crate) fn draft(path: &Path, text: &str) -> Result<ConfigDraft, String> {
    let name = path.display().to_string();
    let document = Document::parse(&name, text)?;
    let (file, unknown) = document.decode::<File>()?;
    let warnings = file.warnings(&document);
    Ok(ConfigDraft { providers: file.into_config(path.parent().unwrap_or(path)).providers, unknown, warnings })
}

impl File {
    /// Each table of policies, with its key.
    fn policy_tables(&self) -> impl Iterator<Item = (Vec<&str>, &Policies)> {
        let per_agent =
            self.agent_tool_permissions.iter().map(|(agent, it)| (vec!["agent_tool_permissions", agent], it));
        per_agent.chain([(vec!["tool_permissions"], &self.tool_permissions)])
    }

    /// A restriction that would do nothing is an error, because the user relies on it.
    fn check_restrictions(&self, document: &Document<'_>) -> Result<(), String> {
        for (table, policies) in self.policy_tables() {
            for (tool, _) in policies.iter().filter(|(_, policy)| *policy != Policy::Allow) {
                let is_server = self.mcp_servers.iter().any(|server| server.name == tool) && !tools::may_exist(tool);
                let fix = match is_server {
                    true => Some(format!("a policy is for one tool; name each, as in `{tool}__TOOL`")),
                    false => tools::unusable_restriction(tool),
                };
                if let Some(fix) = fix {
                    let message = format!("the rule for `{tool}` would restrict nothing: {fix}");
                    return Err(document.at(&[&table[..], &[tool]].concat(), message));
                }
            }
        }
        Ok(())
    }

    fn warnings(&self, document: &Document<'_>) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.update_check {
            warnings.push(document.at(&["update_check"], "`update_check` has no effect: lev never checks for updates"));
        }
        if self.title.enabled {
            warnings.push(document.at(&["title"], "`title` has no effect: a run's title is the start of its task"));
        }
        for (name, provider) in &self.model_providers {
            let unusable =
                |fault| document.at(&["model_providers", name], format!("cannot use provider `{name}`: {fault}"));
            warnings.extend(provider.fault().map(unusable));
        }
        warnings.extend(self.other_agents.faults().map(|(name, fault)| document.at(&["other_agents", name], fault)));
        for (table, policies) in self.policy_tables() {
            // Any other name may be that of an agent's script.
            let unknown = policies.iter().filter(|(_, policy)| *policy == Policy::Allow).filter(|(tool, _)| {
                tools::unusable_restriction(tool).is_some()
                    || (!tools::may_exist(tool) && tools::slip_for(tool).is_some())
            });
            warnings.extend(
                unknown.map(|(tool, _)| document.at(&[&table[..], &[tool]].concat(), tools::describe_unknown(tool))),
            );
        }
        warnings
    }

    fn into_config(self, folder: &Path) -> Config {
        fn set<const N: usize>(values: [(&'static str, Option<String>); N]) -> BTreeMap<&'static str, String> {
            let filled = |(name, value): (_, Option<String>)| Some((name, value.filter(|it| !it.trim().is_empty())?));
            values.into_iter().filter_map(filled).collect()
        }
        let known = self.providers;
        let absolute = |path: PathBuf| match path.strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => folder.join(path),
        };
        let mut sandbox = self.sandbox;
        for path in [&mut sandbox.writable, &mut sandbox.readable, &mut sandbox.hidden].into_iter().flatten() {
            *path = absolute(std::mem::take(path));
        }
        Config {
            refusal: None,
            sandbox,
            budget: self.budget.0,
            notify: self.notify,
            providers: ProviderConfig {
                default_provider: self.default_provider,
                override_model: self.override_model,
                fallback_model: self.fallback_model,
                provider_order: known.provider_order,
                keys: set([
                    ("anthropic", known.anthropic_api_key),
                    ("openai", known.openai_api_key),
                    ("openrouter", self.openrouter_api_key.or(known.openrouter_api_key)),
                    ("google", known.google_api_key),
                ]),
                base_urls: set([
                    ("anthropic", known.anthropic_base_url),
                    ("openai", known.openai_base_url),
                    ("openrouter", known.openrouter_base_url),
                    ("google", known.google_base_url),
                    ("ollama", self.ollama_base_url.or(known.ollama_base_url)),
                    ("llama-server", known.llama_server_base_url),
                ]),
                custom: self.model_providers,
                capabilities: self.model_capabilities,
            },
            agent_paths: self.agent_paths.into_iter().map(absolute).collect(),
            request_timeout_secs: self.request_timeout_secs,
            limits: self.limits,
            mcp_servers: self.mcp_servers,
            other_agents: self.other_agents,
            allow_env_vars: self.security.allow_env_vars,
            allow_local_network: self.security.allow_local_network,
            web_search: self.web_search,
            settings: Settings {
                permissions: self.tool_permissions,
                allow_blueprint_permissions: self.security.allow_blueprint_permissions,
                safe_commands: self.safe_commands.shell,
                default_max_iterations: self.limits.default_max_iterations.get(),
                model_attempts: self.limits.inference_retry_attempts.unwrap_or(DEFAULT_ATTEMPTS),
                retry_secs: self.limits.inference_retry_attempts.is_none().then_some(self.limits.inference_retry_secs),
                interaction_timeout_secs: self.limits.interaction_timeout_secs.filter(|secs| *secs > 0),
                ..Settings::default()
            },
            agent_permissions: self.agent_tool_permissions,
        }
    }
}
