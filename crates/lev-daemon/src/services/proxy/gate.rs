//! Decides whether a cell's connection may go to a host, and by which route.
//!
//! Invariant: a private address is reached only if the user has named that very host on a list, or has approved the
//! address itself. A name that was merely approved could lead anywhere.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use lev_config::LiveConfig;
use lev_core::{HostVerdict, Rule, Ruleset};
use lev_protocol::{Env, Host, HostPattern, RunId};
use lev_tools::web::is_public;
use tokio::sync::watch;

use super::route::{OuterProxies, Route};
use crate::services::threads::locked;

/// How many refusals are kept for the model between two commands.
const MAX_NOTES: usize = 8;

/// Asks a run about a host that no list allows. The run puts the question to the user if it has no answer yet.
pub(crate) type AskRun = Arc<dyn Fn(RunId, Host) -> BoxFuture<'static, HostVerdict> + Send + Sync>;

/// What one run may reach besides the config's list.
#[derive(Clone)]
pub(crate) struct HostRules {
    pub allowed: Vec<HostPattern>,
    /// Its blueprint allows no network, so no list holds.
    pub is_closed: bool,
    /// A host that one of these restricts is put to the run, even if a list has it.
    ruleset: Arc<Ruleset>,
    outer_proxies: Arc<OuterProxies>,
}

impl HostRules {
    /// `env` is the caller's, which may name a proxy that this machine needs.
    pub fn new(allowed: Vec<HostPattern>, is_closed: bool, ruleset: Arc<Ruleset>, env: &Env) -> Self {
        Self { allowed, is_closed, ruleset, outer_proxies: Arc::new(OuterProxies::of(env)) }
    }
}

/// Why a connection does not come about, in words for the model.
pub(super) enum Refusal {
    Forbidden(String),
    Unreachable(String),
}

pub(super) struct Gate {
    run: RunId,
    config: LiveConfig,
    rules: Mutex<HostRules>,
    ask_run: AskRun,
    /// Held while the run is asked, so that many connections cannot fill its mailbox.
    asking: tokio::sync::Mutex<()>,
    /// Changes when the run may have a new answer.
    answers: watch::Sender<()>,
    notes: Mutex<Vec<String>>,
}

impl Gate {
    pub fn new(run: RunId, config: LiveConfig, rules: HostRules, ask_run: AskRun) -> Self {
        Self {
            run,
            config,
            rules: Mutex::new(rules),
            ask_run,
            asking: tokio::sync::Mutex::default(),
            answers: watch::Sender::new(()),
            notes: Mutex::default(),
        }
    }

    pub fn set_rules(&self, rules: HostRules) {
        *locked(&self.rules) = rules;
    }

    pub fn recheck(&self) {
        self.answers.send_replace(());
    }

    pub fn note(&self, note: String) {
        let mut notes = locked(&self.notes);
        if notes.len() < MAX_NOTES && !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut locked(&self.notes))
    }

    /// The entries of the run's own list and of the config's.
    fn listed(&self) -> Vec<HostPattern> {
        let HostRules { mut allowed, is_closed, .. } = locked(&self.rules).clone();
        if is_closed {
            return Vec::new();
        }
        if let Ok(config) = self.config.last_good() {
            allowed.extend_from_slice(&config.sandbox.allow_hosts);
        }
        allowed
    }

    pub fn listed_on_loopback(&self) -> Vec<(SocketAddr, Host)> {
        let mut found = Vec::new();
        for host in self.listed().iter().filter_map(HostPattern::only_host) {
            if let Some(ip) = host.evident_address().filter(|ip| ip.is_loopback()) {
                found.push((SocketAddr::new(ip, host.port()), host));
            }
        }
        found
    }

    /// Waits until the host is allowed or refused. `is_plain_http` chooses among the caller's own proxies.
    pub async fn admit(&self, host: &Host, is_plain_http: bool) -> Result<Route, Refusal> {
        let is_restricted = locked(&self.rules).ruleset.rule_on_host(host.name()).is_some_and(Rule::restricts);
        if is_restricted || !self.listed().iter().any(|pattern| pattern.matches(host)) {
            self.ask(host).await?;
        }
        let outer_proxies = Arc::clone(&locked(&self.rules).outer_proxies);
        let outer_proxy = outer_proxies.route_for(host, is_plain_http);
        if let Some(route) = outer_proxy.map_err(|why| self.refuse(host, &why))? {
            return Ok(route);
        }

        let found = tokio::net::lookup_host((host.name(), host.port())).await;
        let addresses: Vec<_> = found.map_err(|error| Refusal::Unreachable(format!("{host}: {error}")))?.collect();
        if !may_lead_to(host, &addresses, &self.listed()) {
            let why = "it leads to a private address, which takes this very host in `sandbox.allow_hosts`";
            return Err(self.refuse(host, why));
        }
        Ok(Route::Direct(addresses))
    }

    async fn ask(&self, host: &Host) -> Result<(), Refusal> {
        let mut answers = self.answers.subscribe();
        loop {
            let verdict = {
                let _asking = self.asking.lock().await;
                answers.mark_unchanged();
                (self.ask_run)(self.run.clone(), host.clone()).await
            };
            match verdict {
                HostVerdict::Allowed => return Ok(()),
                // The run tells the model by itself.
                HostVerdict::Refused(why) => return Err(Refusal::Forbidden(host.describe_refusal(&why))),
                HostVerdict::Undecided => {
                    let _ = answers.changed().await;
                }
            }
        }
    }

    /// Refuses a host that the run has allowed, and keeps the reason for the model.
    pub fn refuse(&self, host: &Host, why: &str) -> Refusal {
        let refusal = host.describe_refusal(why);
        self.note(refusal.clone());
        Refusal::Forbidden(refusal)
    }
}

/// Whether a host that is allowed may be reached at the addresses that its name has turned out to have.
fn may_lead_to(host: &Host, addresses: &[SocketAddr], listed: &[HostPattern]) -> bool {
    let is_named = listed.iter().any(|pattern| pattern.matches(host) && !pattern.is_wildcard());
    is_named || host.evident_address().is_some() || addresses.iter().all(|address| is_public(address.ip()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_is_listed_exactly_may_lead_to_a_private_address() {
        let listed = ["*.example.com", "git.example.com"].map(|pattern| pattern.parse().unwrap());
        let table = [
            ("a.example.com", &["8.8.8.8"][..], true),
            ("a.example.com", &["8.8.8.8", "10.0.0.1"], false),
            ("approved.test", &["127.0.0.1"], false),
            ("approved.test", &["::ffff:192.168.0.1"], false),
            ("git.example.com", &["10.0.0.1"], true),
            ("10.0.0.1", &["10.0.0.1"], true),
        ];
        for (name, ips, expected) in table {
            let addresses: Vec<_> = ips.iter().map(|ip| SocketAddr::new(ip.parse().unwrap(), 443)).collect();
            assert_eq!(may_lead_to(&Host::new(name, 443).unwrap(), &addresses, &listed), expected, "{name} {ips:?}");
        }
    }
}
