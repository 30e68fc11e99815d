//! What the model is told of its circumstances: the date, the repository, the mode, the sandbox, servers and skills.
//!
//! Invariant: the system prompt has them as they were when it was built. A later change is a note at the end of the
//! conversation, so the provider's cache holds.

use std::collections::BTreeSet;

use lev_protocol::RunMode;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::{Entry, Event, Run};

const UPDATE: &str = "[System] Your circumstances have changed:";

/// The time and the place in which a turn begins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    /// The user's local date, such as `Monday 2026-03-02`.
    pub date: String,
    pub system: String,
    pub git: GitStatus,
}

/// What git says of the working folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GitStatus {
    /// Git has failed, has taken too long, or was not to be asked.
    #[default]
    Unknown,
    NoRepository,
    /// The start of what `git status --short --branch` prints.
    Short(String),
}

impl Environment {
    fn facts(&self) -> Vec<String> {
        let mut facts = vec![format!("Today is {}.", self.date), format!("The system is {}.", self.system)];
        match &self.git {
            GitStatus::Unknown => {}
            GitStatus::NoRepository => facts.push("The folder is in no git repository.".into()),
            GitStatus::Short(status) => {
                facts.push(format!("When this turn began, `git status -sb` gave:\n```\n{status}\n```"));
            }
        }
        facts
    }
}

impl Context {
    pub fn set_environment(&mut self, environment: Environment) {
        self.environment = Some(environment);
        self.is_environment_current = true;
    }

    /// Has the environment described again before the next model call.
    pub fn forget_environment(&mut self) {
        self.is_environment_current = false;
    }

    /// Puts `facts` in the place of those that the model knows.
    pub fn brief(&mut self, facts: Vec<String>) {
        let news: Vec<&str> = facts.iter().filter(|fact| !self.facts.contains(fact)).map(String::as_str).collect();
        // A system prompt that is yet to be sent will have the news, but an earlier note may contradict it.
        let is_update = |entry: &Entry| matches!(entry, Entry::Note(text) if text.starts_with(UPDATE));
        let needs_note = self.shown.is_sent() || self.conversation.entries().any(is_update);
        if needs_note && !news.is_empty() {
            self.add_entry(Entry::Note(format!("{UPDATE}\n{}", news.join("\n"))));
        }
        self.keep_prompt();
        self.facts = facts;
    }
}

impl Run {
    /// Whether the run must learn of its environment before it calls the model.
    pub(crate) fn needs_environment(&self) -> bool {
        let is_wanted = self.blueprint().agent.describe_environment && !self.turn().only_compacts();
        is_wanted && !self.context().is_environment_current
    }

    /// The event that brings the model up to date, unless it is.
    pub(crate) fn brief_model(&self) -> Option<Event> {
        if self.facts() == self.context().facts { None } else { Some(Event::Briefed) }
    }

    /// All that the model is to know of its circumstances now. Each fact is told again only when it changes.
    pub(crate) fn facts(&self) -> Vec<String> {
        let mut facts = Vec::new();
        if let Some(environment) = &self.context().environment {
            facts.extend(environment.facts());
            facts.extend(self.worktree_fact());
            facts.extend(self.mode_fact());
        }
        facts.extend(self.move_fact());
        facts.extend(self.sandbox_fact());
        facts.extend(self.goal_briefing());

        let servers: BTreeSet<&str> = self.stage_mcp_tools().map(|tool| tool.server.as_str()).collect();
        for (server, instructions) in &self.mcp().instructions {
            if servers.contains(server.as_str()) {
                facts.push(format!("The MCP server `{server}` says this of its own tools:\n{}", instructions.trim()));
            }
        }
        facts.extend(self.tool_index());
        facts.extend(self.guidance_facts());
        facts
    }

    /// Plan mode has a note of its own, which every agent gets.
    fn mode_fact(&self) -> Option<String> {
        let (name, meaning) = match self.mode() {
            RunMode::Ask => ("ask", "reading is free, but an edit or a command may wait for approval"),
            RunMode::Auto => ("auto", "edits and commands run without approval, but the web tools may wait for it"),
            RunMode::Yolo => ("yolo", "calls run without approval, and no one is there to ask"),
            RunMode::Plan => return None,
        };
        // An agent that only reads is not to hear of edits and commands.
        if !self.blueprint().has_full_shell() {
            return Some(format!("The mode is `{name}`."));
        }
        Some(format!("The mode is `{name}`: {meaning}."))
    }

    fn worktree_fact(&self) -> Option<String> {
        if self.launch().worktree.is_none() && !self.launch().shares_worktree {
            return None;
        }
        let mut fact = String::from(
            "The folder is a fresh git worktree, on a branch of its own. It began without what git does not track, such \
             as installed packages and build output.",
        );
        if let Some(setup) = &self.launch().setup {
            fact += &format!(" The project's command to set it up is `{}`.", setup.command);
        }
        Some(fact)
    }

    fn sandbox_fact(&self) -> Option<String> {
        if !self.blueprint().has_full_shell() {
            return None;
        }
        if self.has_left_sandbox() {
            return Some("Commands no longer run in a sandbox.".into());
        }
        self.sandbox_briefing()
    }
}
