//! The keys of `config.toml` as they are written, and the checks on them.

mod providers;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lev_blueprint::toml_file::{Document, Key};
use lev_blueprint::tools::{self, Policies, Policy};
use lev_core::Settings;
use lev_delegate::Adapters;
use lev_models::{Capabilities, CustomProvider, ProviderConfig};
use lev_protocol::{Env, Home, McpServer};
use serde::Deserialize;

use crate::config::{CacheTtl, ConcurrencyLimits, Config, WebSearch, absolute_path, unless_blank};
use crate::safety::{DefaultBudget, Linger, NotifyConfig, SandboxConfig};
use crate::setup::{Locations, RuleLists, parse_rule};
use crate::web::{PUBLIC_URL, WebTable};
use providers::Providers;

/// Tries of a model call that cannot connect, or that has a failover.
const DEFAULT_ATTEMPTS: u32 = 4;

/// The whole file.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct File {
    default_provider: Option<String>,
    override_model: Option<String>,
    #[serde(alias = "default_model")]
    fallback_model: Option<String>,
    agent_paths: Vec<PathBuf>,
    openrouter_api_key: Option<String>,
    ollama_base_url: Option<String>,
    request_timeout_secs: Option<u64>,
    prompt_cache_ttl: CacheTtl,
    providers: Providers,
    model_providers: IndexMap<String, CustomProvider>,
    model_capabilities: BTreeMap<String, Capabilities>,
    limits: LimitsTable,
    tool_permissions: Policies,
    agent_tool_permissions: BTreeMap<String, Policies>,
    permissions: RuleLists,
    safe_commands: SafeCommands,
    security: Security,
    sandbox: SandboxConfig,
    budget: DefaultBudget,
    notify: NotifyConfig,
    web_search: WebSearch,
    mcp_servers: Vec<McpServer>,
    other_agents: Adapters,
    /// Only `lev serve` needs what is in this table, so a fault there stops no run.
    #[serde(rename = "serve")]
    _serve: serde_json::Map<String, serde_json::Value>,
    web: WebTable,
    update_check: bool,
    title: Title,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default)]
struct LimitsTable {
    max_concurrent_inferences: NonZeroUsize,
    max_concurrent_tools: NonZeroUsize,
    default_max_iterations: NonZeroU32,
    inference_retry_attempts: Option<u32>,
    inference_retry_secs: u32,
    interaction_timeout_secs: Option<u32>,
    linger: Linger,
    restore_store_mb: u32,
}

impl Default for LimitsTable {
    fn default() -> Self {
        let concurrency = ConcurrencyLimits::default();
        Self {
            max_concurrent_inferences: concurrency.inferences,
            max_concurrent_tools: concurrency.tools,
            default_max_iterations: const { NonZeroU32::new(50).unwrap() },
            inference_retry_attempts: None,
            inference_retry_secs: 3600,
            interaction_timeout_secs: None,
            linger: Linger::default(),
            restore_store_mb: crate::DEFAULT_RESTORE_MB,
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
    trust_proxy: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Title {
    enabled: bool,
}

/// Decodes `text`, which is the file at `path`. Returns the config and its warnings, or what is wrong with it.
pub(crate) fn parse(path: &Path, text: &str) -> Result<(Config, Vec<String>), String> {
    let name = path.display().to_string();
    let document = Document::parse(&name, text)?;
    let (file, unknown) = document.decode::<File>()?;

    let refusal = match unknown.iter().find(|key| key[0].contains("permission")) {
        Some(key) => {
            let fix = "write a tool's policy under [tool_permissions], or a list `deny`, `ask` or `allow` under \
                       [permissions]";
            Some(document.at(key, format!("`{}` would restrict nothing; {fix}", key.join("."))))
        }
        None => file.check_restrictions(&document).err(),
    };

    let mut warnings = Vec::from_iter(refusal.clone());
    for key in &unknown {
        warnings.push(document.at(key, format!("unknown key `{}` has no effect", key.join("."))));
    }
    warnings.extend(file.warnings(&document));
    Ok((Config { refusal, ..file.into_config(path) }, warnings))
}

/// What a daemon would make of a config that has not been saved.
pub struct ConfigCheck {
    pub providers: ProviderConfig,
    /// The keys that lev does not have.
    pub unknown: Vec<Key>,
    /// What else is odd about it.
    pub warnings: Vec<String>,
}

impl ConfigCheck {
    /// Fails if `text` would not load from `path`.
    pub fn of(path: &Path, text: &str) -> Result<Self, String> {
        let name = path.display().to_string();
        let document = Document::parse(&name, text)?;
        let (file, unknown) = document.decode::<File>()?;
        let warnings = file.warnings(&document);
        Ok(Self { providers: file.into_config(path).providers, unknown, warnings })
    }
}

impl File {
    /// Each rule of each table of policies: its whole key, its tool and its policy.
    fn rules(&self) -> Vec<(Vec<&str>, &str, Policy)> {
        let mut rules = Vec::new();
        for (agent, policies) in &self.agent_tool_permissions {
            for (tool, policy) in policies.iter() {
                rules.push((vec!["agent_tool_permissions", agent, tool], tool, policy));
            }
        }
        for (tool, policy) in self.tool_permissions.iter() {
            rules.push((vec!["tool_permissions", tool], tool, policy));
        }
        rules
    }

    /// A restriction that would do nothing is an error, because the user relies on it.
    fn check_restrictions(&self, document: &Document<'_>) -> Result<(), String> {
        for (key, tool, policy) in self.rules() {
            if policy == Policy::Allow {
                continue;
            }
            let is_server = self.mcp_servers.iter().any(|server| server.name == tool) && !tools::may_exist(tool);
            let fix = if is_server {
                Some(format!("a policy is for one tool; name each, as in `{tool}__TOOL`"))
            } else {
                tools::unusable_restriction(tool)
            };
            if let Some(fix) = fix {
                return Err(document.at(&key, format!("the rule for `{tool}` would restrict nothing: {fix}")));
            }
        }
        // Whether a rule can be read does not depend on the folder.
        let anywhere = Locations::of_folder(&Home::at("/"), Path::new("/"), &Env::default());
        for (policy, text) in self.permissions.iter().filter(|(policy, _)| *policy != Policy::Allow) {
            let list = if policy == Policy::Deny { "deny" } else { "ask" };
            parse_rule(policy, text, Path::new(""), &anywhere)
                .map_err(|why| document.at(&["permissions", list], why))?;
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
        if let Err(why) = self.web.origin() {
            warnings.push(document.at(&PUBLIC_URL, why));
        }
        for (name, provider) in &self.model_providers {
            if let Some(fault) = provider.fault() {
                warnings
                    .push(document.at(&["model_providers", name], format!("cannot use provider `{name}`: {fault}")));
            }
        }
        for (name, fault) in self.other_agents.faults() {
            warnings.push(document.at(&["other_agents", name], fault));
        }
        for (key, tool, policy) in self.rules() {
            if policy != Policy::Allow {
                continue;
            }
            // Any other unknown name may be that of an agent's script.
            let is_typo = !tools::may_exist(tool) && tools::typo_for(tool).is_some();
            if is_typo || tools::unusable_restriction(tool).is_some() {
                warnings.push(document.at(&key, tools::describe_unknown(tool)));
            }
        }
        warnings
    }

    /// `path` is that of the file.
    fn into_config(self, path: &Path) -> Config {
        let folder = path.parent().unwrap_or(path);
        let mut sandbox = self.sandbox;
        for path in [&mut sandbox.writable, &mut sandbox.readable, &mut sandbox.hidden].into_iter().flatten() {
            *path = absolute_path(folder, path);
        }
        let mut known = self.providers;
        if let Some(key) = unless_blank(self.openrouter_api_key) {
            known.keys.insert("openrouter", key);
        }
        if let Some(url) = unless_blank(self.ollama_base_url) {
            known.base_urls.insert("ollama", url);
        }
        // A number of attempts takes the place of the time for which a call is retried.
        let retry_secs = match self.limits.inference_retry_attempts {
            Some(_) => None,
            None => Some(self.limits.inference_retry_secs),
        };
        Config {
            refusal: None,
            sandbox,
            budget: self.budget.0,
            notify: self.notify,
            console_url: self.web.origin().ok().flatten(),
            providers: ProviderConfig {
                default_provider: self.default_provider,
                override_model: self.override_model,
                fallback_model: self.fallback_model,
                provider_order: known.order,
                keys: known.keys,
                base_urls: known.base_urls,
                custom: self.model_providers,
                capabilities: self.model_capabilities,
            },
            agent_paths: self.agent_paths.iter().map(|path| absolute_path(folder, path)).collect(),
            request_timeout_secs: self.request_timeout_secs,
            prompt_cache_ttl: self.prompt_cache_ttl,
            limits: ConcurrencyLimits {
                inferences: self.limits.max_concurrent_inferences,
                tools: self.limits.max_concurrent_tools,
            },
            linger: self.limits.linger,
            restore_store_mb: self.limits.restore_store_mb,
            mcp_servers: self.mcp_servers,
            other_agents: self.other_agents,
            allow_env_vars: self.security.allow_env_vars,
            allow_local_network: self.security.allow_local_network,
            trust_proxy: self.security.trust_proxy,
            web_search: self.web_search,
            settings: Settings {
                permissions: self.tool_permissions,
                allow_blueprint_permissions: self.security.allow_blueprint_permissions,
                safe_commands: self.safe_commands.shell,
                default_max_iterations: self.limits.default_max_iterations.get(),
                model_attempts: self.limits.inference_retry_attempts.unwrap_or(DEFAULT_ATTEMPTS),
                retry_secs,
                interaction_timeout_secs: self.limits.interaction_timeout_secs.filter(|secs| *secs > 0),
                ..Settings::default()
            },
            rules: self.permissions,
            agent_permissions: self.agent_tool_permissions,
        }
    }
}
