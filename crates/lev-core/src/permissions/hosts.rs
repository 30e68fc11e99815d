//! Whether a confined command may reach a host that no list allows, and the request that asks the user.
//!
//! The request belongs to no call, because any of the run's processes may have caused it. While it is open the run
//! takes no step, so the model never goes on from a failure that the user is about to mend.
//!
//! Invariant: one such request is open at a time, and none outlasts its turn.

use std::collections::BTreeMap;

use lev_blueprint::tools::Policy;
use lev_protocol::{Answer, CallKind, CallPreview, Grant, Host, Interaction, InteractionKind, Settlement};
use serde::{Deserialize, Serialize};

use crate::{Event, Run, Tick};

/// How many hosts are remembered, and told of, between two commands.
const MAX_PASSING_ANSWERS: usize = 64;
const UNATTENDED: &str = "it is not an allowed host, and this run is unattended";

/// What becomes of a connection to a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostVerdict {
    Allowed,
    /// It carries the reason, for the model.
    Refused(String),
    /// The connection waits.
    Undecided,
}

/// The question about a host that is open, and the answers that last only for one command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hosts {
    request: Option<Box<Interaction>>,
    /// Each host with the reason for its refusal, or with none if it is allowed. They hold until a command ends, so an
    /// answer that came too late for its command holds for the next.
    for_now: BTreeMap<Host, Option<String>>,
    /// What the model has yet to be told.
    untold: Vec<String>,
}

impl Hosts {
    pub fn request(&self) -> Option<&Interaction> {
        self.request.as_deref()
    }

    pub fn open(&mut self, request: Box<Interaction>) {
        self.request = Some(request);
    }

    /// Closes the open request, and returns it.
    pub fn settle(&mut self, settlement: &Settlement) -> Option<Box<Interaction>> {
        let request = self.request.take()?;
        let host = request.host()?.clone();
        let refusal = match settlement {
            Settlement::Answered { answer: Answer::Approve { .. }, .. } => None,
            Settlement::Answered { answer: Answer::Deny { feedback: Some(feedback), .. }, .. } => {
                Some(format!("the user declined it: {feedback}"))
            }
            Settlement::Answered { .. } => Some("the user declined it".to_owned()),
            Settlement::Expired | Settlement::Cancelled => Some("no one approved it".to_owned()),
        };
        self.decide(host, refusal);
        Some(request)
    }

    pub fn decide(&mut self, host: Host, refusal: Option<String>) {
        if self.untold.len() < MAX_PASSING_ANSWERS {
            self.untold.push(match &refusal {
                Some(why) => format!("The sandbox refused a connection to {host}: {why}."),
                None => format!("The user has allowed {host}. If a command gave up waiting for that, run it again."),
            });
        }
        self.for_now.insert(host, refusal);
    }

    /// Returns the note that tells the model of the answers so far.
    pub fn tell(&mut self) -> String {
        format!("[System] {}", std::mem::take(&mut self.untold).join("\n"))
    }

    pub fn end_command(&mut self) {
        self.for_now.clear();
    }

    pub fn end_turn(&mut self) {
        *self = Self::default();
    }
}

impl Run {
    /// What becomes of a connection to a host that the config and the run's flags do not allow.
    pub fn host_verdict(&self, host: &Host) -> HostVerdict {
        let permissions = self.permissions();
        let grant = Grant::Host(host.clone());
        if let Some(why) = self.standing_refusal(host) {
            return HostVerdict::Refused(why);
        }
        let policy = self.ruleset().rule_on_host(host.name()).map(|rule| rule.policy);
        // A rule names no port, so it allows only those of the web.
        let is_allowed_by_rule = policy == Some(Policy::Allow) && host.is_on_web_port();
        if permissions.is_granted(&grant) || is_allowed_by_rule {
            return HostVerdict::Allowed;
        }
        match permissions.hosts.for_now.get(host) {
            Some(None) => HostVerdict::Allowed,
            Some(Some(why)) => HostVerdict::Refused(why.clone()),
            None if self.is_unattended() => HostVerdict::Refused(UNATTENDED.into()),
            None if self.is_between_turns() || self.is_cancelling() => HostVerdict::Refused("the turn is over".into()),
            None => HostVerdict::Undecided,
        }
    }

    fn standing_refusal(&self, host: &Host) -> Option<String> {
        if self.launch().network == Some(false) {
            return Some("the agent's blueprint allows no network".into());
        }
        if let Some(rule) = self.ruleset().rule_on_host(host.name())
            && rule.policy == Policy::Deny
        {
            return Some(format!("{} denies it", rule.describe()));
        }
        if self.permissions().is_refused(&Grant::Host(host.clone())) {
            return Some("the user has declined it for the rest of this run".into());
        }
        None
    }

    /// Asks the user about a host, or notes its refusal for the model.
    pub(crate) fn take_wanted_host(&self, host: Host, tick: Tick) -> Vec<Event> {
        let hosts = &self.permissions().hosts;
        match self.host_verdict(&host) {
            HostVerdict::Undecided if hosts.request.is_none() => vec![self.host_request(host, tick)],
            HostVerdict::Refused(why) => {
                let is_news = !hosts.for_now.contains_key(&host) && hosts.for_now.len() < MAX_PASSING_ANSWERS;
                if is_news && !self.is_between_turns() { vec![Event::HostRefused { host, why }] } else { Vec::new() }
            }
            HostVerdict::Allowed | HostVerdict::Undecided => Vec::new(),
        }
    }

    fn host_request(&self, host: Host, tick: Tick) -> Event {
        let title = format!("Connect to {host}");
        let preview = CallPreview { kind: CallKind::Other, title, ..CallPreview::default() };
        let prompt = format!("Allow the sandbox to connect to {host}");
        let mut request = self.new_request(None, InteractionKind::ToolApproval, prompt, &preview, tick);
        request.tool = Interaction::REACH_HOST.into();
        request.arguments = serde_json::json!({ "host": host.name(), "port": host.port() });
        if host.evident_address().is_some_and(|address| address.is_loopback()) {
            request.caution = Some("it is a service on this machine".into());
        }
        request.grants = vec![Grant::Host(host)];
        Event::RequestOpened(Box::new(request))
    }

    /// Whether a connection waits for the user, and with it the command that made it.
    pub fn waits_for_host(&self) -> bool {
        self.permissions().hosts.request.is_some()
    }

    pub(crate) fn note_hosts(&self) -> Option<Vec<Event>> {
        if self.permissions().hosts.untold.is_empty() { None } else { Some(vec![Event::HostsNoted]) }
    }

    /// The hosts that the user has approved for the rest of the run, in the form in which a child inherits them.
    pub(crate) fn granted_hosts(&self) -> Vec<Host> {
        let mut hosts = Vec::new();
        for grant in &self.permissions().run_grants {
            if let Grant::Host(host) = grant {
                hosts.push(host.clone());
            }
        }
        hosts
    }
}
