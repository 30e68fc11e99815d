//! What a message that calls one of the user's commands stands for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Rule, TrustSubject};

/// The text that the model gets in place of `/name arguments`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expansion {
    pub parts: Vec<ExpansionPart>,
    /// What the command allows or denies for the rest of the turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// Its file, while the user is being asked to trust that. Without a yes, it runs and allows nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits_trust: Option<TrustSubject>,
}

/// A stretch of an [`Expansion`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExpansionPart {
    Text(String),
    /// Its output takes its place before the model reads the message.
    Command(InlineCommand),
}

/// A shell line in a command's text. What the user typed reaches it as arguments and variables, never as code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InlineCommand {
    pub line: String,
    /// The shell's `$0`, `$1` and so on.
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl Expansion {
    /// The whole text. A command that has not run stands as it was written.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for part in &self.parts {
            match part {
                ExpansionPart::Text(written) => text += written,
                ExpansionPart::Command(command) => text += &format!("!`{}`", command.line),
            }
        }
        text
    }

    /// The first command that has yet to run.
    pub(crate) fn next_command(&self) -> Option<&InlineCommand> {
        if self.awaits_trust.is_some() {
            return None;
        }
        self.parts.iter().find_map(|part| if let ExpansionPart::Command(command) = part { Some(command) } else { None })
    }

    /// Those of its rules that hold.
    pub(crate) fn into_rules(mut self) -> Vec<Rule> {
        self.rules.retain(|rule| rule.restricts() || self.awaits_trust.is_none());
        self.rules
    }

    /// The user has trusted these files.
    pub(crate) fn take_trust(&mut self, trusted: &TrustSubject) {
        self.awaits_trust.take_if(|own| trusted.files().any(|it| it.file == own.file && it.digest == own.digest));
    }

    /// Puts its output in the place of [`Self::next_command`].
    pub(crate) fn insert_output(&mut self, output: &str) {
        if let Some(part) = self.parts.iter_mut().find(|part| matches!(part, ExpansionPart::Command(_))) {
            *part = ExpansionPart::Text(output.to_owned());
        }
    }
}
