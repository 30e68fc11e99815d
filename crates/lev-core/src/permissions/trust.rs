//! Whether the project that a blueprint came with may act, and the request that asks the user.
//!
//! Invariant: until it is trusted, none of its seed commands, seed tools, scripts and servers runs, and only those of
//! its policies hold that restrict.

use std::path::{Path, PathBuf};

use lev_blueprint::Script;
use lev_protocol::text::revealed;
use lev_protocol::{CallKind, CallPreview, Interaction, InteractionKind, RunMode};
use serde::{Deserialize, Serialize};

use crate::{Event, Run, Settings, Tick};

/// Whether the user lets a project act, as that stands in one turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProjectTrust {
    Granted,
    Declined,
    /// The user has yet to answer for what it brings: `shown`, which `digest` stands for.
    Undecided {
        digest: String,
        shown: String,
    },
}

/// What a request for trust is about. These are its arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustSubject {
    /// The project's blueprint, or its config.
    #[serde(rename = "blueprint")]
    pub file: PathBuf,
    /// Stands for the text that is shown.
    pub digest: String,
    /// The other files that the same answer is about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Self>,
}

/// The files of a project's set-up that wait for the user's word, and what they bring.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustQuestion {
    pub subject: TrustSubject,
    pub shown: String,
}

impl TrustSubject {
    pub fn new(file: PathBuf, digest: String) -> Self {
        Self { file, digest, others: Vec::new() }
    }

    /// Each file that it is about, with its digest.
    pub fn files(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.others)
    }

    /// `None` for a request about anything else.
    pub fn of(request: &Interaction) -> Option<Self> {
        if request.is_about_trust() { Self::deserialize(&request.arguments).ok() } else { None }
    }
}

/// The user's word on a project, given in this turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustAnswer {
    pub subject: TrustSubject,
    pub is_trusted: bool,
}

impl Settings {
    pub(super) fn is_distrusted(&self) -> bool {
        self.trust.as_ref().is_some_and(|trust| *trust != ProjectTrust::Granted)
    }
}

impl Run {
    /// Whether the blueprint's commands, scripts and servers wait for the user's word.
    pub fn needs_trust(&self) -> bool {
        self.launch().from_project && !self.launch().is_named_by_user && self.mode() != RunMode::Yolo
    }

    /// Whether a person is asked about the project's set-up before the model next gets a message.
    pub fn may_ask_about_setup(&self) -> bool {
        let is_before_message = self.is_between_turns() || !self.turn().has_message();
        self.launch().asks_trust && !self.is_unattended() && is_before_message
    }

    /// Whether the project needs trust and does not have it in this turn.
    pub fn is_distrusted(&self) -> bool {
        self.settings().is_distrusted()
    }

    /// The answer that was given in the turn that is under way.
    pub fn trust_answer(&self) -> Option<&TrustAnswer> {
        if self.is_between_turns() { None } else { self.turn().trust_answer() }
    }

    /// The scripts that lie beside the blueprint, and not in the user's home.
    pub fn own_scripts(&self) -> impl Iterator<Item = &Script> {
        let folder = Path::new(&self.launch().origin).with_file_name("tools");
        self.blueprint().scripts.iter().filter(move |script| Path::new(&script.origin).parent() == Some(&folder))
    }

    /// Whether the tool is a script of a project that is not trusted.
    pub(crate) fn is_withheld(&self, tool: &str) -> bool {
        self.is_distrusted() && self.own_scripts().any(|script| script.name == tool)
    }

    /// Opens the request for trust, if the turn cannot begin without it.
    ///
    /// A turn keeps only its last answer. The set-up is asked about first, since it can do without that record.
    pub(crate) fn ask_for_trust(&self, tick: Tick) -> Option<Event> {
        let is_first_question = self.turn().trust_answer().is_none() && !self.turn().has_message();
        if let Some(TrustQuestion { subject, shown }) = &self.settings().setup_question
            && is_first_question
            && !self.turn().only_compacts()
        {
            let title = format!("Trust this project's set-up, which brings:\n\n{shown}");
            return Some(self.request_for_trust(title, subject, tick));
        }
        let Some(ProjectTrust::Undecided { digest, shown }) = &self.settings().trust else { return None };
        Some(self.trust_request(self.launch().blueprint_file(), digest, shown, tick))
    }

    /// The request to trust what `file` brings, which is `shown`.
    pub(crate) fn trust_request(&self, file: &str, digest: &str, shown: &str, tick: Tick) -> Event {
        let title = format!("Trust {file}, which brings:\n\n{shown}");
        self.request_for_trust(title, &TrustSubject::new(file.into(), digest.into()), tick)
    }

    fn request_for_trust(&self, title: String, subject: &TrustSubject, tick: Tick) -> Event {
        let prompt = revealed(&title).into_owned();
        let preview = CallPreview { kind: CallKind::Execute, title, ..CallPreview::default() };

        let mut request = self.new_request(None, InteractionKind::ToolApproval, prompt, &preview, tick);
        request.tool = Interaction::TRUST_PROJECT.into();
        request.arguments = serde_json::json!(subject);
        request.caution =
            Some("the answer is remembered until any of this changes; after a no, the run does without".into());
        Event::RequestOpened(Box::new(request))
    }
}
