//! What a guest may do: its permission mode, whether it may start, and the answers to its questions.
//!
//! Invariant: it has full permissions only in yolo mode, and only if that overrides no denial of the user's.

use lev_blueprint::tools::{EDIT_FILE, Policy, READ_FILE, SHELL, WEB_FETCH, WEB_SEARCH, WRITE_FILE};
use lev_protocol::text::revealed;
use lev_protocol::{
    Answer, CallKind, CallPreview, CallResult, CallStatus, Grant, Interaction, InteractionKind, RunMode, Scope,
    Settlement,
};

use super::{Access, Ask, GuestCall, Hosted, Readiness};
use crate::permissions::unattended;
use crate::{Event, Run, Tick};

/// The name under which a guest's start is approved.
const START: &str = "start_agent";

impl Ask {
    /// Whether it is lev's own question, whether the guest may start.
    fn is_start(&self) -> bool {
        self.id.is_empty()
    }

    /// Those of lev's own tools whose policies hold for the call.
    fn counterparts(&self) -> &'static [&'static str] {
        match self.about.preview.kind {
            _ if self.is_start() => &[],
            CallKind::Execute if self.about.redirects => &[SHELL, WRITE_FILE],
            CallKind::Execute => &[SHELL],
            CallKind::Edit => &[WRITE_FILE, EDIT_FILE],
            CallKind::Read | CallKind::Search => &[READ_FILE],
            CallKind::Other => match self.about.tool.to_lowercase().replace('_', "").as_str() {
                "webfetch" | "fetch" => &[WEB_FETCH],
                "websearch" => &[WEB_SEARCH],
                _ => &[],
            },
        }
    }

    /// What an answer for the whole run covers. Only a command is known well enough to be recognised again.
    fn grant(&self) -> Option<Grant> {
        if self.about.caution.is_some() {
            return None;
        }
        let command = self.about.arguments["command"].as_str().filter(|it| *it == self.about.preview.title);
        self.caution.as_deref().or(command).map(|text| Grant::Exact(text.to_owned()))
    }
}

impl Run {
    pub fn access(&self) -> Access {
        match self.mode {
            RunMode::Plan => Access::Plan,
            RunMode::Yolo if self.denied_tool().is_none() && self.launch.always_ask.is_empty() => Access::Full,
            RunMode::Yolo | RunMode::Ask | RunMode::Auto => Access::Ask,
        }
    }

    /// The guest does not ask about every command, so it must be started without that tool.
    pub fn is_shell_ruled_out(&self) -> bool {
        self.is_ruled_out(SHELL)
    }

    /// A tool that the user has ruled out, and that a guest uses unasked when it has full permissions.
    fn denied_tool(&self) -> Option<&'static str> {
        [SHELL, WRITE_FILE, EDIT_FILE, WEB_FETCH, WEB_SEARCH].into_iter().find(|tool| self.is_ruled_out(tool))
    }

    fn is_ruled_out(&self, tool: &str) -> bool {
        self.policy(tool) == Policy::Deny || self.refusals.contains(&Grant::Tool(tool.to_owned()))
    }

    /// Why the guest's start needs an approval, if it does.
    fn caution(&self, ready: &Readiness) -> Result<Option<String>, String> {
        let agent = &self.launch.agent;
        if let Some(tool) = self.denied_tool().filter(|_| ready.is_unguarded) {
            return Err(format!("{tool} is not permitted in this run, and {agent} never asks; use an agent that does"));
        }
        // No agent asks before it reads the project, and one that cannot ask has no switch for the web.
        let reading = [READ_FILE, "read_files", "list_dir", "grep", "glob"];
        let web: &[&str] = if ready.can_ask { &[] } else { &[WEB_FETCH, WEB_SEARCH] };
        if let Some(tool) = reading.iter().chain(web).find(|tool| self.is_ruled_out(tool)) {
            return Err(format!(
                "{tool} is not permitted in this run, and {agent} does that without asking; use one of lev's own \
                 agents, or lift the rule under [agent_tool_permissions.{agent}]"
            ));
        }
        let hooks =
            ready.hooks.as_ref().map(|files| format!("the project can make {agent} run commands, through {files}"));
        if let Some(hooks) = hooks.as_ref().filter(|_| self.mode == RunMode::Yolo) {
            return Err(format!(
                "{hooks}. That needs a person's approval, and this run is unattended; leave out --yolo, or set \
                 `project_hooks = []` under [other_agents.{agent}] to trust every project"
            ));
        }
        let is_free = matches!(self.mode, RunMode::Yolo | RunMode::Auto) && self.launch.always_ask.is_empty();
        let unguarded = (ready.is_unguarded && !is_free).then(|| format!("{agent} runs every tool without asking"));
        Ok(unguarded.into_iter().chain(hooks).reduce(|first, second| format!("{first}; {second}")))
    }

    pub(super) fn start_guest(&self, ready: &Result<Readiness, String>) -> Vec<Event> {
        let checked = ready.as_ref().map_err(String::clone).and_then(|ready| Ok((ready, self.caution(ready)?)));
        match checked {
            Err(error) => self.end_guest_turn(CallStatus::Cancelled, Err(error)),
            Ok((ready, Some(caution))) if self.guest.turn.cleared != Some((ready.shown.clone(), caution.clone())) => {
                let preview = CallPreview { kind: CallKind::Execute, title: ready.shown.clone(), ..Default::default() };
                let arguments = serde_json::json!({ "prompt": self.guest_prompt() });
                let about = Box::new(GuestCall { tool: START.into(), arguments, preview, ..GuestCall::default() });
                let (call, mut events) = self.announce(&about);
                events.push(Hosted::Asked { ask: String::new(), call, about, caution: Some(caution) }.into());
                events
            }
            Ok((ready, _)) => {
                let asks = ready.can_ask && self.access() != Access::Full;
                vec![Hosted::Started { asks, confined: self.is_confined() }.into()]
            }
        }
    }

    /// `None` if a person must decide.
    fn verdict(&self, ask: &Ask) -> Option<Result<(), String>> {
        let (tools, grant, kind) = (ask.counterparts(), ask.grant(), ask.about.preview.kind);
        if self.mode == RunMode::Plan && !ask.is_start() && !matches!(kind, CallKind::Read | CallKind::Search) {
            return Some(Err(crate::run::session::PLAN_MODE_REFUSAL.into()));
        }
        if let Some(tool) = tools.iter().find(|tool| self.is_ruled_out(tool)) {
            return Some(Err(format!("{tool} is not permitted in this run")));
        }
        if let Some(grant) = grant.as_ref().filter(|grant| self.refusals.contains(grant)) {
            return Some(Err(format!("the user has declined {grant} for the rest of this run")));
        }
        if ask.verdict.is_some() {
            return ask.verdict.clone();
        }
        let always_asks = |name: &String| ask.is_start() || *name == ask.about.tool || tools.contains(&&**name);
        if self.launch.always_ask.iter().any(always_asks) {
            return None;
        }
        if let Some(caution) = &ask.about.caution {
            return (self.mode == RunMode::Yolo).then(|| Err(unattended(caution)));
        }
        let is_held_back = self.mode == RunMode::Yolo && self.access() != Access::Full;
        if let Some(path) = ask.about.outside.as_ref().filter(|_| is_held_back) {
            return Some(Err(unattended(&format!("{} is outside the working folder", path.display()))));
        }
        (self.needs_no_person(ask) || grant.is_some_and(|grant| self.run_grants.contains(&grant))).then_some(Ok(()))
    }

    /// By the run's mode, `--allow` or the config.
    fn needs_no_person(&self, ask: &Ask) -> bool {
        let GuestCall { preview, outside, .. } = &ask.about;
        let allows = |tool: &&str| self.policy(tool) == Policy::Allow;
        let is_confined = self.guest.turn.process.is_some_and(|process| process.confined);
        match (self.mode, preview.kind) {
            _ if ask.is_start() => false,
            (RunMode::Yolo, _) => true,
            (_, CallKind::Other) => false,
            (RunMode::Auto, _) => is_confined,
            (RunMode::Ask | RunMode::Plan, _) if outside.is_some() => false,
            (RunMode::Ask | RunMode::Plan, CallKind::Execute) => ask.counterparts().iter().all(allows),
            (RunMode::Ask | RunMode::Plan, CallKind::Edit) => {
                let replaces_text = preview.change.as_ref().is_some_and(|change| change.old_text.is_some());
                !preview.paths.is_empty() && (allows(&WRITE_FILE) || (replaces_text && allows(&EDIT_FILE)))
            }
            // An agent that asks before it reads has been told to by its own settings.
            (RunMode::Ask | RunMode::Plan, CallKind::Read | CallKind::Search) => false,
        }
    }

    /// Answers the oldest question, or puts it to a person.
    pub(super) fn see_to(&self, ask: &Ask, tick: Tick) -> Vec<Event> {
        let open = self.guest.turn.calls.iter().find(|(call, _)| call.id == ask.call);
        let answered = |refusal| Event::from(Hosted::Answered { ask: ask.id.clone(), refusal });
        let Some((call, has_started)) = open else {
            let why = ask.verdict.clone().and_then(Result::err).unwrap_or("the call is over".into());
            let failed =
                || self.end_guest_turn(CallStatus::Cancelled, Err(format!("the agent was not started: {why}")));
            return if ask.is_start() { failed() } else { vec![answered(Some(why))] };
        };
        match self.verdict(ask) {
            Some(Ok(())) if ask.is_start() => {
                vec![answered(None), Event::finished(call, CallResult::completed("it may start"))]
            }
            Some(Ok(())) => {
                let started = (!has_started).then(|| Event::CallStarted { call: call.id, tool: call.tool.clone() });
                started.into_iter().chain([answered(None)]).collect()
            }
            Some(Err(why)) => {
                let denied = Event::finished(call, CallResult::new(CallStatus::Denied, &why));
                [denied].into_iter().chain((!ask.is_start()).then(|| answered(Some(why)))).collect()
            }
            None => {
                let GuestCall { tool, arguments, preview, .. } = ask.about.clone();
                let caution = ask.caution.clone().or(ask.about.caution.clone());
                let reason = caution.as_ref().map(|caution| format!(" ({caution})")).unwrap_or_default();
                let prompt = format!("Allow {tool}{reason}: {}", revealed(&preview.title));
                let request = self.request(Some(call), InteractionKind::ToolApproval, prompt, &preview, tick);
                let grants = ask.grant().into_iter().collect();
                vec![Event::RequestOpened(Box::new(Interaction { arguments, grants, caution, ..request }))]
            }
        }
    }

    /// The run has one stage, so an answer for the stage holds for the run.
    pub(super) fn note_verdict(&mut self, settlement: &Settlement) {
        let grants = self.guest.turn.request.take().map(|request| request.grants).unwrap_or_default();
        let verdict = match settlement {
            Settlement::Answered { answer: Answer::Approve { scope }, .. } => {
                self.run_grants.extend(grants.into_iter().filter(|_| *scope != Scope::Once));
                Ok(())
            }
            Settlement::Answered { answer: Answer::Deny { feedback, scope }, .. } => {
                self.refusals.extend(grants.into_iter().filter(|_| *scope != Scope::Once));
                let feedback = feedback.as_ref().map(|feedback| format!(": {feedback}")).unwrap_or_default();
                Err(format!("the user declined this call{feedback}"))
            }
            Settlement::Answered { .. } | Settlement::Expired | Settlement::Cancelled => {
                Err("no one approved this call".into())
            }
        };
        if let Some(ask) = self.guest.turn.asks.front_mut() {
            ask.verdict = Some(verdict);
        }
    }
}
