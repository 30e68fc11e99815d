//! Questions to a person, and their answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::text::excerpt;
use crate::{CallId, CallKind, CallPreview, Error, ErrorCode, Host, RequestId, RunId};

const MAX_CLIENT_TOOLS: usize = 128;
/// The deepest value that an event may hold. JSON is read back to a depth of 128, and the event adds levels of its own.
pub const MAX_JSON_DEPTH: usize = 64;

/// Whether a value could be stored in an event and then not be read.
pub fn is_too_deep(value: &serde_json::Value) -> bool {
    fn depth(value: &serde_json::Value) -> usize {
        match value {
            serde_json::Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            serde_json::Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    depth(value) > MAX_JSON_DEPTH
}

/// What an [`Interaction`] asks for, which decides the answers that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InteractionKind {
    MultipleChoice,
    Confirm,
    ToolApproval,
    /// `text` answers with the edited `body`, and `approve` keeps it as it is.
    EditText,
    /// No person is asked: the client that declared the tool is to carry the call out, and answer with `result`.
    ClientTool,
    #[serde(other)]
    FreeText,
}

/// A request for a person's answer, bound to one call of one run, or to one of its checkpoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interaction {
    pub id: RequestId,
    pub run_id: RunId,
    /// The call that it is about. At a checkpoint this is 0, and `tool` is empty.
    pub call: CallId,
    pub kind: InteractionKind,
    pub stage: String,
    pub prompt: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    /// A document to review or to edit, in Markdown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// Declining it lets the run go on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    pub tool: String,
    pub arguments: serde_json::Value,
    pub preview: CallPreview,
    /// What approving for the stage or the run lets through unasked from then on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// Paths outside the workdir. They are approved for this call alone, whatever the scope.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outside: Vec<PathBuf>,
    /// Why the run must ask for this very call, whatever its grants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caution: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at_ms: Option<i64>,
}

impl Interaction {
    /// The `call` of a checkpoint, and of a request to trust a project or to reach a host.
    pub const NO_CALL: CallId = CallId(0);
    /// The `tool` of the request to trust a project.
    pub const TRUST_PROJECT: &str = "trust_project";
    /// The `tool` of the request to let the sandbox connect to a host.
    pub const REACH_HOST: &str = "reach_host";

    pub fn has_call(&self) -> bool {
        self.call != Self::NO_CALL
    }

    pub fn is_checkpoint(&self) -> bool {
        !self.has_call() && !self.is_about_trust() && self.host().is_none()
    }

    pub fn is_about_trust(&self) -> bool {
        !self.has_call() && self.tool == Self::TRUST_PROJECT
    }

    /// The host that the sandbox wants to connect to, if that is what the request is about.
    pub fn host(&self) -> Option<&Host> {
        match self.grants.as_slice() {
            [Grant::Host(host)] => Some(host),
            _ => None,
        }
    }

    /// Whether [`Scope::Always`] would let anything through in later runs.
    pub fn can_be_saved(&self) -> bool {
        self.kind == InteractionKind::ToolApproval && !self.grants.is_empty()
    }

    /// Whether free text is about a document or a stage, which can also be approved or turned down.
    pub fn is_review(&self) -> bool {
        self.is_checkpoint() || self.body.is_some()
    }

    /// The scopes for which it makes a difference to approve this request. There are none if it wants a choice or a
    /// text.
    pub fn scopes(&self) -> &'static [Scope] {
        match self.kind {
            InteractionKind::ToolApproval if self.host().is_some() => &[Scope::Once, Scope::Run, Scope::Always],
            InteractionKind::ToolApproval if self.can_be_saved() => {
                &[Scope::Once, Scope::Stage, Scope::Run, Scope::Always]
            }
            InteractionKind::ToolApproval | InteractionKind::Confirm | InteractionKind::EditText => &[Scope::Once],
            InteractionKind::FreeText if self.is_review() => &[Scope::Once],
            InteractionKind::FreeText | InteractionKind::MultipleChoice | InteractionKind::ClientTool => &[],
        }
    }

    /// The heading under which it is shown, with no mark at the end.
    pub fn subject(&self) -> String {
        match self.kind {
            InteractionKind::ToolApproval if self.is_about_trust() => "Let this project act".into(),
            InteractionKind::ToolApproval if self.preview.kind == CallKind::Execute => "Run this command".into(),
            InteractionKind::ToolApproval => self.preview.title.clone(),
            _ if self.is_checkpoint() => format!("Checkpoint after {}", self.stage),
            InteractionKind::EditText => "The agent asks you to edit".into(),
            _ => "The agent asks".into(),
        }
    }

    /// The command line that answers this request.
    pub fn respond_line(&self) -> String {
        let id = &self.id;
        match self.kind {
            InteractionKind::ToolApproval if self.host().is_some() => {
                format!("lev respond {id} --approve --run   (or --approve --always, or --deny)")
            }
            InteractionKind::ToolApproval | InteractionKind::Confirm => {
                format!("lev respond {id} --approve   (or --deny)")
            }
            InteractionKind::MultipleChoice => format!("lev respond {id} --choice N"),
            InteractionKind::EditText => format!("lev respond {id} --edit   (or --approve to keep it)"),
            InteractionKind::ClientTool => format!("lev respond {id} \"its result\"   (or --deny)"),
            InteractionKind::FreeText => format!("lev respond {id} \"your answer\""),
        }
    }
}

/// A kind of call that a person can approve ahead of time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// Every call of a tool.
    Tool(String),
    /// A program, or a program and its subcommand, with any plain arguments.
    Program(String),
    /// A shell line or command, to the letter.
    Exact(String),
    /// Shell redirects to files in the workdir.
    Redirects,
    /// A shell line, to the letter, outside the sandbox.
    OutsideSandbox(String),
    /// Connections from the sandbox to a host.
    Host(Host),
}

impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tool(tool) => f.write_str(tool),
            Self::Program(program) => write!(f, "`{program} …`"),
            Self::Exact(line) => write!(f, "exactly `{}`", excerpt(line, 60)),
            Self::Redirects => f.write_str("redirects into the workdir"),
            Self::OutsideSandbox(line) => write!(f, "exactly `{}` outside the sandbox", excerpt(line, 60)),
            Self::Host(host) => write!(f, "connections to {host}"),
        }
    }
}

/// How long an answer to an approval lasts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    Once,
    Stage,
    Run,
    /// For the run, and for later ones: in every project for a host, and in this project for anything else.
    Always,
}

/// An answer to an [`Interaction`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Answer {
    Approve {
        #[serde(default)]
        scope: Scope,
    },
    Deny {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        feedback: Option<String>,
        /// Beyond `once`, calls like it are denied unasked from then on.
        #[serde(default)]
        scope: Scope,
    },
    /// One of the options, counted from 0.
    Choice {
        index: usize,
    },
    Text {
        text: String,
    },
    /// The result of a call to a client's tool.
    Result {
        text: String,
        #[serde(default)]
        is_error: bool,
    },
}

/// A tool that a client declares for a turn, and carries out itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientTool {
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// A JSON Schema.
    #[serde(default)]
    pub parameters: serde_json::Value,
}

impl ClientTool {
    /// Whether one turn can offer these. `is_taken` knows the names that a client cannot have.
    pub fn check_all(tools: &[Self], is_taken: impl Fn(&str) -> bool) -> Result<(), Error> {
        if tools.len() > MAX_CLIENT_TOOLS {
            let message = format!("a turn has a limit of {MAX_CLIENT_TOOLS} client tools");
            return Err(Error::new(ErrorCode::TooLarge, message).with_hint("offer fewer"));
        }
        for (position, tool) in tools.iter().enumerate() {
            let is_repeated = tools[..position].iter().any(|earlier| earlier.name == tool.name);
            if let Some(why) = tool.fault(|name| is_repeated || is_taken(name)) {
                let message = format!("cannot take the tool `{}`: {why}", excerpt(&tool.name, 80));
                return Err(Error::new(ErrorCode::BadArgument, message));
            }
        }
        Ok(())
    }

    /// Why the tool cannot be offered, if it cannot.
    fn fault(&self, is_taken: impl Fn(&str) -> bool) -> Option<String> {
        let is_portable = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if !(1..64).contains(&self.name.len()) || !self.name.chars().all(is_portable) {
            Some("a name is 1 to 63 letters, digits, `_` or `-`".into())
        } else if is_taken(&self.name) {
            Some("another tool has that name".into())
        } else if !self.parameters.is_object() && !self.parameters.is_null() {
            Some("its `parameters` is not a JSON Schema".into())
        } else if is_too_deep(&self.parameters) {
            Some(format!("its `parameters` has more than {MAX_JSON_DEPTH} levels"))
        } else {
            None
        }
    }
}

/// How a request was closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum Settlement {
    Answered {
        answer: Answer,
        /// The name that the winning client gave in its `hello`.
        by: String,
    },
    Expired,
    #[serde(other)]
    Cancelled,
}

impl std::fmt::Display for Settlement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Answered { answer, by } => {
                let verb = match answer {
                    Answer::Approve { scope: Scope::Once } => "approved",
                    Answer::Approve { scope: Scope::Stage } => "approved for the stage",
                    Answer::Approve { scope: Scope::Run } => "approved for the run",
                    Answer::Approve { scope: Scope::Always } => "approved and saved",
                    Answer::Deny { .. } => "denied",
                    Answer::Choice { .. } | Answer::Text { .. } | Answer::Result { .. } => "answered",
                };
                write!(f, "{verb} by {by}")
            }
            Self::Expired => f.write_str("closed unanswered"),
            Self::Cancelled => f.write_str("withdrawn"),
        }
    }
}
