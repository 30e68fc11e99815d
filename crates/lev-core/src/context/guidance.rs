//! What the model is given of the user's and the project's own texts: instructions, skills and sub-agents.
//!
//! Invariant: a text that was loaded on the way is still shown when its entry has left the conversation.

use std::path::PathBuf;
use std::sync::Arc;

use lev_blueprint::tools::{SKILL, SPAWN_AGENT};
use lev_blueprint::{Blueprint, Seed};
use lev_protocol::{CallId, CallResult};
use serde::{Deserialize, Serialize};

use super::Context;
use super::regions::Origin;
use super::size::bytes;
use crate::calls::schedule::titled;
use crate::{Entry, Event, Rule, Run, ToolCall};

/// How much of one loaded text, and of all, is shown again after its entry has left.
const MAX_RESTORED_TOKENS: u64 = 5000;
const MAX_ALL_RESTORED_TOKENS: u64 = 25_000;

/// The texts that a turn starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guidance {
    /// The instruction files, for the regions whose seed asks for them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub instructions: String,
    /// The skills, one to a line.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub skills: String,
    /// The sub-agents, one to a line.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub agents: String,
    /// The folders that hold the skills, which may be read wherever they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<PathBuf>,
    /// What could not be used. It is kept so that the user is told only once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// An instruction file that holds for only a part of the project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NestedInstructions {
    /// Its path from the project's root.
    pub file: String,
    pub text: String,
}

/// A skill as the model asked for it.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadedSkill {
    pub name: String,
    pub text: String,
    /// What it allows or denies for the rest of the turn.
    pub rules: Vec<Rule>,
}

/// A skill or an instruction file that entered the conversation on the way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadedText {
    /// It says what the text is, and no two are alike.
    heading: String,
    text: Arc<str>,
    /// The number of the entry that holds it.
    entry: u32,
}

impl NestedInstructions {
    fn heading(&self) -> String {
        format!("[System] The instructions in {} hold for the files that they are about:", self.file)
    }
}

impl Context {
    pub fn loaded(&self) -> &[LoadedText] {
        &self.loaded
    }

    pub fn inherit_loaded(&mut self, loaded: Vec<LoadedText>) {
        self.loaded = loaded;
    }

    pub fn set_guidance(&mut self, blueprint: &Blueprint, guidance: &Arc<Guidance>) {
        if guidance.instructions != self.guidance.instructions {
            let wants_them = |seed: &Option<Seed>| matches!(seed, Some(Seed::Instructions { instructions: true }));
            for (name, _) in blueprint.context.regions.iter().filter(|(_, region)| wants_them(&region.seed)) {
                self.seed(name, &guidance.instructions);
                self.regions.remove(name, |item| item.origin == Origin::Seed && item.text.is_empty());
            }
        }
        self.guidance = Arc::clone(guidance);
    }

    pub fn add_instructions(&mut self, nested: &NestedInstructions) {
        let heading = nested.heading();
        let entry = self.conversation.next_number();
        self.add_entry(Entry::Note(format!("{heading}\n{}", nested.text)));
        self.keep_loaded(LoadedText { heading, text: nested.text.as_str().into(), entry });
    }

    /// Keeps the result of a call of `skill`.
    pub fn note_skill(&mut self, call: CallId, name: &str) {
        let entry = self.conversation.newest_exchange();
        let Some((_, Some(result))) = self.conversation.result_mut(call) else { return };
        let text = result.text.as_str().into();
        self.keep_loaded(LoadedText { heading: format!("[System] You have loaded the skill `{name}`:"), text, entry });
    }

    /// An earlier copy goes only if it is still in the conversation, since the start of the prompt must not change.
    fn keep_loaded(&mut self, loaded: LoadedText) {
        self.loaded.retain(|kept| kept.heading != loaded.heading || !self.conversation.has_entry(kept.entry));
        self.loaded.push(loaded);
    }
}

impl Run {
    pub fn guidance(&self) -> &Guidance {
        &self.context().guidance
    }

    /// The event that puts `guidance` in the place of the run's, unless they are equal.
    pub(crate) fn renew_guidance(&self, guidance: Arc<Guidance>) -> Option<Event> {
        if *guidance == *self.guidance() { None } else { Some(Event::GuidanceChanged(guidance)) }
    }

    /// The lists of skills and of sub-agents, for a stage that can use them.
    pub(super) fn guidance_facts(&self) -> Vec<String> {
        let Guidance { skills, agents, .. } = self.guidance();
        let mut facts = Vec::new();
        if !skills.is_empty() && self.stage().offers(SKILL) {
            facts.push(format!("When a task fits one of these skills, load it with `{SKILL}` first:\n{skills}"));
        }
        if !agents.is_empty() && self.stage().offers(SPAWN_AGENT) {
            facts.push(format!("The user has these agents, which `{SPAWN_AGENT}` starts by name:\n{agents}"));
        }
        facts
    }

    /// Cuts a skill or an instruction file that would crowd out all else. `file` has the whole of it.
    pub fn fit_loaded_text(&self, text: &mut String, file: &str) {
        let max_bytes = self.room_bytes() / 4;
        if text.len() > max_bytes {
            text.truncate(text.floor_char_boundary(max_bytes));
            *text += &format!("\n[this is only its start; the rest is in {file}]");
        }
    }

    /// The events that give the model those of the instructions that it does not have.
    pub(crate) fn add_nested_instructions(&self, found: Vec<NestedInstructions>) -> Vec<Event> {
        let is_known = |nested: &NestedInstructions| {
            let heading = nested.heading();
            let newest = self.context().loaded.iter().rfind(|loaded| loaded.heading == heading);
            newest.is_some_and(|loaded| *loaded.text == nested.text)
        };
        found.into_iter().filter(|nested| !is_known(nested)).map(Event::InstructionsAdded).collect()
    }

    /// The events that give the user these warnings, and remember that for the turn.
    pub(crate) fn warn_of_guidance(&self, warnings: Vec<String>) -> Vec<Event> {
        if warnings.is_empty() {
            return Vec::new();
        }
        let mut guidance = self.guidance().clone();
        guidance.warnings.extend_from_slice(&warnings);
        let mut events: Vec<_> = warnings.into_iter().map(|text| Event::Noticed { text }).collect();
        events.push(Event::GuidanceChanged(Arc::new(guidance)));
        events
    }

    pub(crate) fn take_skill(&self, call: &ToolCall, skill: LoadedSkill) -> Vec<Event> {
        let LoadedSkill { name, text, rules } = skill;
        let mut events = vec![
            Event::proposed(call, titled(&format!("Load the skill {name}"))),
            Event::finished(call, CallResult::completed(text)),
            Event::SkillLoaded { call: call.id, name },
        ];
        if !rules.is_empty() {
            events.push(Event::TurnRulesAdded { rules });
        }
        events
    }

    /// The loaded texts whose entries have left the conversation, oldest first. The newest get room first.
    pub(super) fn restored_texts(&self) -> Vec<String> {
        let context = self.context();
        let mut left_bytes = bytes(MAX_ALL_RESTORED_TOKENS).min(self.room_bytes() / 6);
        let mut headings = Vec::new();
        let mut notes = Vec::new();
        for loaded in context.loaded.iter().rev().filter(|loaded| !context.conversation.has_entry(loaded.entry)) {
            if headings.contains(&&loaded.heading) || left_bytes < 2 * loaded.heading.len() {
                continue;
            }
            let mut note = format!("{}\n{}", loaded.heading, loaded.text);
            let max_bytes = bytes(MAX_RESTORED_TOKENS).min(left_bytes);
            if note.len() > max_bytes {
                note.truncate(note.floor_char_boundary(max_bytes));
                note += "\n[this is only its start; load or read it again for the rest]";
            }
            left_bytes = left_bytes.saturating_sub(note.len());
            headings.push(&loaded.heading);
            notes.push(note);
        }
        notes.reverse();
        notes
    }
}
