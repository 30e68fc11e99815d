//! A machine's profile: the variables that its fleet runs get, and the most that they may be given.
//!
//! Invariant: a wish above a cap is refused, and never lowered in silence. A cap adds no right that was not asked for.

use std::collections::BTreeMap;

use lev_blueprint::tools::canonical;
use lev_protocol::{Budget, Env, Error, ErrorCode, HostPattern, RunMode, RunSummary, Spawn};
use serde::Deserialize;

/// The variables of `lev join` that every run gets, besides those for the network and the locale.
const BASIC_VARIABLES: [&str; 9] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR", Env::UMASK_VARIABLE];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Profile {
    pub repositories: Vec<String>,
    keep_env: Vec<String>,
    env: BTreeMap<String, String>,
    sandbox: bool,
    yolo: bool,
    allow: Vec<String>,
    network: bool,
    allow_hosts: Vec<HostPattern>,
    budget: Budget,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            repositories: Vec::new(),
            keep_env: Vec::new(),
            env: BTreeMap::new(),
            sandbox: true,
            yolo: false,
            allow: Vec::new(),
            network: false,
            allow_hosts: Vec::new(),
            budget: Budget::default(),
        }
    }
}

fn capped(what: &str, key: &str) -> Error {
    Error::new(ErrorCode::Forbidden, format!("its profile does not allow {what}"))
        .with_hint(format!("that depends on `{key}` in the machine's join.toml"))
}

impl Profile {
    pub fn check(&self) -> Result<(), Error> {
        self.budget.check()?;
        let Some(name) = self.keep_env.iter().find(|name| name.contains('=')) else { return Ok(()) };
        let name = name.split('=').next().unwrap_or_default();
        Err(Error::new(ErrorCode::BadArgument, format!("`keep_env` takes the name {name}, without its value")))
    }

    /// The environment of a run. `own` is that of `lev join`.
    pub fn env(&self, own: &Env) -> Env {
        let is_passed = |name: &str| {
            BASIC_VARIABLES.contains(&name)
                || Env::NETWORK_VARIABLES.contains(&name)
                || name.starts_with("LC_")
                || self.keep_env.iter().any(|kept| kept == name)
        };
        let mut variables = own.0.clone();
        variables.retain(|name, _| is_passed(name));
        variables.extend(self.env.clone());
        Env(variables)
    }

    pub fn check_repository(&self, url: &str) -> Result<(), Error> {
        // With these, a URL that starts like an allowed one could lead out of it.
        let may_lead_elsewhere = url.contains("..") || url.contains(['%', '\\', '?', '#']);
        let allows = |allowed: &String| match allowed.strip_suffix('*') {
            Some(start) => url.starts_with(start) && !may_lead_elsewhere,
            None => without_ending(allowed) == without_ending(url),
        };
        if self.repositories.iter().any(allows) {
            return Ok(());
        }
        Err(capped(&format!("the repository {url}"), "repositories"))
    }

    pub fn check_mode(&self, mode: RunMode) -> Result<(), Error> {
        if mode == RunMode::Yolo && !self.yolo { Err(capped("--yolo", "yolo")) } else { Ok(()) }
    }

    pub fn check_budget(&self, wished: Budget) -> Result<(), Error> {
        match wished.first_above(self.budget) {
            Some(limit) => Err(capped(&format!("so high a {}", limit.flag_name()), "budget")),
            None => Ok(()),
        }
    }

    /// The spawn as it may be carried out here.
    pub fn admit(&self, mut spawn: Spawn) -> Result<Spawn, Error> {
        if spawn.yolo {
            self.check_mode(RunMode::Yolo)?;
        }
        self.check_mode(spawn.mode.unwrap_or_default())?;
        self.check_budget(spawn.budget)?;
        if self.sandbox && spawn.sandbox == Some(false) {
            return Err(capped("--no-sandbox", "sandbox"));
        }
        let may_allow = |tool: &&String| self.yolo || self.allow.iter().any(|it| canonical(it) == canonical(tool));
        if let Some(tool) = spawn.allow.iter().find(|tool| !may_allow(tool)) {
            return Err(capped(&format!("--allow {tool}"), "allow"));
        }
        if spawn.sandbox_network && !self.network {
            return Err(capped("--sandbox-network", "network"));
        }
        if let Some(host) = spawn.allow_hosts.iter().find(|host| !self.network && !self.allow_hosts.contains(host)) {
            return Err(capped(&format!("--allow-host {host}"), "allow_hosts"));
        }
        let is_confined = self.sandbox || spawn.sandbox == Some(true) || spawn.mode == Some(RunMode::Auto);
        if spawn.until.is_some() && !is_confined && !self.yolo {
            return Err(capped("--until outside the sandbox, since its check runs unasked", "yolo"));
        }

        // A sandbox that only this machine wants must not let commands run unasked.
        if spawn.mode.is_none() && !spawn.yolo && spawn.sandbox != Some(true) {
            spawn.mode = Some(RunMode::Ask);
        }
        if self.sandbox {
            spawn.sandbox = Some(true);
        }
        spawn.budget = spawn.budget.over(self.budget);
        Ok(spawn)
    }

    /// Fails unless a tree that has begun elsewhere with this `spec` fits the caps as it is now. Its root comes first.
    pub fn admit_moved(&self, spec: Spawn, tree: &[RunSummary]) -> Result<(), Error> {
        let yolo = tree.iter().any(|run| run.yolo);
        let budget = tree.first().map(|root| root.budget).unwrap_or_default();
        let admitted = self.admit(Spawn { yolo, mode: None, budget, ..spec })?;
        if self.sandbox && tree.iter().any(|run| !run.sandbox) {
            return Err(capped("a run outside the sandbox", "sandbox"));
        }
        if admitted.budget != budget {
            return Err(capped("a run without its limits", "budget"));
        }
        Ok(())
    }
}

fn without_ending(url: &str) -> &str {
    url.trim_end_matches('/').trim_end_matches(".git")
}

#[cfg(test)]
mod tests {
    use lev_protocol::{RunFlags, Usage};
    use serde_json::json;

    use super::*;

    fn admit(profile: &str, mut spawn: serde_json::Value) -> Result<Spawn, Error> {
        spawn["workdir"] = "/".into();
        toml::from_str::<Profile>(profile).unwrap().admit(serde_json::from_value(spawn).unwrap())
    }

    #[test]
    fn each_right_needs_its_own_key() {
        for (spawn, without, with) in [
            (json!({"yolo": true}), "", "yolo = true"),
            (json!({"mode": "yolo"}), "", "yolo = true"),
            (json!({"sandbox": false}), "", "sandbox = false"),
            (json!({"allow": ["shell"]}), "allow = ['write_file']", "allow = ['shell']"),
            (json!({"sandbox_network": true}), "yolo = true", "network = true"),
            (json!({"allow_hosts": ["a.example"]}), "allow_hosts = ['b.example']", "allow_hosts = ['a.example']"),
            (json!({"until": "make"}), "sandbox = false", ""),
            (json!({"budget": {"max_tokens": 9}}), "budget.max_tokens = 8", "budget.max_tokens = 9"),
        ] {
            assert_eq!(admit(without, spawn.clone()).unwrap_err().code, ErrorCode::Forbidden, "{spawn}");
            admit(with, spawn).unwrap();
        }
    }

    #[test]
    fn the_profiles_sandbox_confines_a_run_and_lets_nothing_run_unasked() {
        let plain = admit("budget.max_tokens = 8", json!({})).unwrap();
        assert_eq!((plain.sandbox, plain.mode, plain.budget.max_tokens), (Some(true), Some(RunMode::Ask), Some(8)));
        assert_eq!(admit("", json!({"sandbox": true})).unwrap().mode, None);
    }

    #[test]
    fn a_tree_that_moves_is_held_to_the_caps_in_each_of_its_runs() {
        let spec = Spawn { sandbox: Some(true), ..Spawn::default() };
        let mut root = json!({
            "run_id": "root", "agent_name": "", "agent_path": "", "workdir": "/", "status": "running",
            "current_stage": "", "stage_index": 0, "num_stages": 1, "iteration": 0, "tool_calls": 0, "started_at": 0,
            "updated_at": 0, "last_progress_at": 0, "depth": 0, "yolo": false, "sandbox": true,
            "flags": RunFlags::default(),
        });
        root.as_object_mut().unwrap().append(json!(Usage::default()).as_object_mut().unwrap());
        let root: RunSummary = serde_json::from_value(root).unwrap();
        let admit_with = |child: RunSummary| Profile::default().admit_moved(spec.clone(), &[root.clone(), child]);

        admit_with(root.clone()).unwrap();
        assert!(admit_with(RunSummary { yolo: true, ..root.clone() }).unwrap_err().message.contains("--yolo"));
        assert!(admit_with(RunSummary { sandbox: false, ..root.clone() }).unwrap_err().message.contains("sandbox"));
    }

    #[test]
    fn a_wildcard_lets_in_only_what_lies_below_it() {
        let profile: Profile = toml::from_str("repositories = ['https://x.example/team/*', 'git@y:app.git']").unwrap();
        for url in ["https://x.example/team/app.git", "git@y:app", "git@y:app.git/"] {
            profile.check_repository(url).unwrap();
        }
        for url in ["https://x.example/team/../other", "https://x.example/team/%2e%2e/o", "git@y:app2.git"] {
            assert!(profile.check_repository(url).is_err(), "{url}");
        }
    }
}
