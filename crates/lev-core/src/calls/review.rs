//! What the daemon finds out about a call before it is judged.

use std::path::PathBuf;

use lev_blueprint::tools::Policy;
use lev_protocol::{Artifact, CallPreview, Grant, InteractionKind, PlanStep};
use serde::{Deserialize, Serialize};

use crate::{LoadedSkill, NestedInstructions, Reach};

/// What a call turns out to be, once its arguments are read and its paths resolved.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "it is never kept, and nearly always an action")]
pub enum Review {
    /// The call cannot run, for a reason that the model is told.
    Invalid(String),
    /// The call asks the user something.
    Question {
        kind: InteractionKind,
        prompt: String,
        options: Vec<String>,
        /// A document to review or to edit.
        body: Option<String>,
    },
    /// The call submits the run's output, with these files.
    Output(String, Vec<Artifact>),
    /// The call replaces the plan that front ends show.
    Plan(Vec<PlanStep>),
    /// The call gives the model a skill.
    Skill(LoadedSkill),
    /// The call does something, for which it needs permission.
    Action(Action),
}

/// What a call would do, in the detail that its permission depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Action {
    pub preview: CallPreview,
    /// Those of the preview's paths that lie outside the workdir.
    pub outside: Vec<PathBuf>,
    /// Set if the call runs a shell line.
    pub shell: Option<ShellLine>,
    /// For a patch, the tools that would otherwise do its work. Their policies, grants and refusals hold for it.
    pub counterparts: Vec<&'static str>,
    /// Stands for the diff in the preview.
    pub stamp: Option<String>,
    /// It replaces text that the preview does not show, so an approval cannot stand in for a read.
    pub overwrites_unshown: bool,
    /// It is to run in the sandbox.
    pub confined: bool,
    /// Why it needs an approval of its own, whatever the policy and the grants.
    pub caution: Option<String>,
    /// The one grant that covers it all the same, and its paths outside too.
    pub exemption: Option<Grant>,
    /// What rules are tried on.
    pub reach: Reach,
    /// One of the paths outside lies in lev's home, which no rule opens.
    pub reaches_lev_home: bool,
    /// The instructions for the parts of the project that it touches.
    pub instructions: Vec<NestedInstructions>,
    /// What keeps more such instructions from being read, if the user has yet to be told.
    pub warnings: Vec<String>,
    /// What hooks have said of it. The run fills this in.
    pub hook_ruling: Option<Policy>,
}

/// What a shell line really does, as far as its text shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShellLine {
    /// Its commands. A line that only an exact grant covers counts as one.
    pub commands: Vec<ShellCommand>,
    /// The commands in such a line, if each of them is known all the same. Rules can allow them one by one.
    pub parts: Vec<ShellCommand>,
    /// It redirects output to a file.
    pub writes: bool,
    /// By its text, it only reads the workdir.
    pub only_inspects: bool,
    /// This machine can confine it so that it changes nothing.
    pub can_be_confined: bool,
}

/// One of the commands in a shell line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellCommand {
    /// The grant that covers it.
    pub grant: Grant,
    /// Its words. They are empty unless every word is known in advance and none points outside the workdir.
    pub plain_words: Vec<String>,
    /// It does nothing that `read_file` and `list_dir` could not.
    pub only_reads: bool,
    /// Its words with one space between them, as a rule sees it. It is empty if it stands for a whole line.
    pub text: String,
    pub names_credential: bool,
}

impl ShellCommand {
    /// A line that cannot be judged command by command.
    pub fn whole_line(line: &str) -> Self {
        let grant = Grant::Exact(line.to_owned());
        Self { grant, plain_words: Vec::new(), only_reads: false, text: String::new(), names_credential: false }
    }
}
