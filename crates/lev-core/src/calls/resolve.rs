//! What a tool's name means in a run.
//!
//! Invariant: this is the only place that decides it. The core and the daemon match on [`ToolKind`], so a new kind of
//! tool does not compile until each of them says what to do with it.

use lev_blueprint::tools::{
    self, CONTEXT_APPEND, CONTEXT_WRITE, DELEGATE, FAN_OUT, FIND_TOOLS, READ_JOB, SKILL, SPAWN_AGENT, STOP_JOB,
    SUBMIT_OUTPUT, ToolClass, USE_TOOL, WRITE_JOB,
};
use lev_blueprint::{Blueprint, Script};
use lev_protocol::{CallId, ClientTool, McpTool};

use crate::Run;

/// What stands behind a tool's name, and so who carries out its calls.
#[derive(Clone, Copy, Debug)]
pub enum ToolKind<'a> {
    /// The client that started the turn declared it, and carries it out.
    Client(&'a ClientTool),
    /// A Rhai script.
    Script(&'a Script),
    /// A tool of an MCP server.
    Mcp(&'a McpTool),
    /// A built-in tool that `lev-tools` reads and runs: the file tools, `shell`, the questions and `update_plan`.
    Local(ToolClass),
    /// A tool for a command that runs in the background.
    Job(JobTool),
    /// `web_fetch` or `web_search`.
    Web,
    /// `submit_output`, whose arguments the daemon checks.
    SubmitOutput,
    /// `skill`, whose text the daemon reads.
    Skill,
    /// A tool that moves text between a region and a file. It reaches the disk as a file tool, under the same checks.
    RegionFile(RegionFileTool),
    /// A tool that only looks at the run or changes it, which the core does by itself.
    Context(ContextTool),
    /// A tool that starts child runs, waits for them or steers them.
    Child(ChildTool),
    /// `delegate`, which starts or continues a child whose turns another agent takes.
    Delegate,
    /// The run has no tool of this name.
    Unknown,
}

/// `read_job`, `write_job` or `stop_job`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobTool {
    Read,
    Write,
    Stop,
}

/// `context_attach` or `context_export`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionFileTool {
    Attach,
    Export,
}

/// The other `context_*` tools, the `todo_*` tools, `runtime_info`, and the two for MCP tools that are looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContextTool {
    Write,
    Append,
    Read,
    Delete,
    List,
    TodoAdd,
    TodoDone,
    TodoNote,
    RuntimeInfo,
    FindTools,
    UseTool,
}

/// `fan_out`, and the tools whose names end in `_agent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildTool {
    Spawn,
    FanOut,
    Wait,
    Check,
    Send,
    Kill,
}

impl ToolKind<'_> {
    /// What a call can do. A script, an MCP server's tool and a client's have no class, because they may do anything.
    pub fn class(self) -> Option<ToolClass> {
        match self {
            Self::Local(class) => Some(class),
            Self::Job(JobTool::Read) => Some(ToolClass::Reads),
            Self::Job(JobTool::Write) => Some(ToolClass::Command),
            Self::Job(JobTool::Stop) => Some(ToolClass::Internal),
            Self::Web => Some(ToolClass::Web),
            Self::RegionFile(RegionFileTool::Attach) => Some(ToolClass::Reads),
            Self::RegionFile(RegionFileTool::Export) => Some(ToolClass::Writes),
            Self::SubmitOutput | Self::Skill | Self::Context(_) => Some(ToolClass::Internal),
            Self::Child(_) | Self::Delegate => Some(ToolClass::Subagent),
            Self::Client(_) | Self::Script(_) | Self::Mcp(_) | Self::Unknown => None,
        }
    }

    /// Whether a call changes nothing. Such calls run beside each other, and again after a crash.
    pub fn only_reads(self) -> bool {
        matches!(self.class(), Some(ToolClass::Reads | ToolClass::Web))
    }

    /// Whether a call reads or writes the run's regions.
    pub(crate) fn uses_regions(self) -> bool {
        if let Self::Context(tool) = self {
            return !matches!(tool, ContextTool::RuntimeInfo | ContextTool::FindTools | ContextTool::UseTool);
        }
        matches!(self, Self::RegionFile(_))
    }

    /// Whether a call changes nothing outside the run and its children, which share its mode.
    pub(crate) fn suits_plan_mode(self) -> bool {
        self.only_reads() || matches!(self.class(), Some(ToolClass::Internal | ToolClass::Subagent))
    }
}

/// The tools that a name is looked up among, besides the built-in ones.
#[derive(Clone, Copy)]
pub struct Toolbox<'a> {
    blueprint: &'a Blueprint,
    client_tools: &'a [ClientTool],
    mcp_tools: &'a [McpTool],
}

impl<'a> Toolbox<'a> {
    pub(crate) fn new(blueprint: &'a Blueprint, client_tools: &'a [ClientTool], mcp_tools: &'a [McpTool]) -> Self {
        Self { blueprint, client_tools, mcp_tools }
    }

    /// The built-in tools and the blueprint's scripts, which are all that a seed can name.
    pub fn of_blueprint(blueprint: &'a Blueprint) -> Self {
        Self::new(blueprint, &[], &[])
    }

    /// A client's tool replaces any other of its name, and a script replaces a built-in one.
    pub fn resolve(self, name: &str) -> ToolKind<'a> {
        if let Some(tool) = self.client_tools.iter().find(|tool| tool.name == name) {
            return ToolKind::Client(tool);
        }
        if let Some(script) = self.blueprint.script(name) {
            return ToolKind::Script(script);
        }
        if let Some(class) = tools::class_of(name) {
            return built_in(name, class);
        }
        match self.mcp_tools.iter().find(|tool| tool.name == name) {
            Some(tool) => ToolKind::Mcp(tool),
            None => ToolKind::Unknown,
        }
    }
}

fn built_in(name: &str, class: ToolClass) -> ToolKind<'static> {
    match name {
        CONTEXT_WRITE => ToolKind::Context(ContextTool::Write),
        CONTEXT_APPEND => ToolKind::Context(ContextTool::Append),
        "context_read" => ToolKind::Context(ContextTool::Read),
        "context_delete" => ToolKind::Context(ContextTool::Delete),
        "context_list" => ToolKind::Context(ContextTool::List),
        "todo_add" => ToolKind::Context(ContextTool::TodoAdd),
        "todo_done" => ToolKind::Context(ContextTool::TodoDone),
        "todo_note" => ToolKind::Context(ContextTool::TodoNote),
        "runtime_info" => ToolKind::Context(ContextTool::RuntimeInfo),
        FIND_TOOLS => ToolKind::Context(ContextTool::FindTools),
        USE_TOOL => ToolKind::Context(ContextTool::UseTool),
        "context_attach" => ToolKind::RegionFile(RegionFileTool::Attach),
        "context_export" => ToolKind::RegionFile(RegionFileTool::Export),
        SPAWN_AGENT => ToolKind::Child(ChildTool::Spawn),
        FAN_OUT => ToolKind::Child(ChildTool::FanOut),
        "wait_for_agent" => ToolKind::Child(ChildTool::Wait),
        "check_agent" => ToolKind::Child(ChildTool::Check),
        "send_to_agent" => ToolKind::Child(ChildTool::Send),
        "kill_agent" => ToolKind::Child(ChildTool::Kill),
        READ_JOB => ToolKind::Job(JobTool::Read),
        WRITE_JOB => ToolKind::Job(JobTool::Write),
        STOP_JOB => ToolKind::Job(JobTool::Stop),
        DELEGATE => ToolKind::Delegate,
        SKILL => ToolKind::Skill,
        SUBMIT_OUTPUT => ToolKind::SubmitOutput,
        _ if class == ToolClass::Web => ToolKind::Web,
        _ => ToolKind::Local(class),
    }
}

impl Run {
    pub(crate) fn toolbox(&self) -> Toolbox<'_> {
        Toolbox::new(self.blueprint(), &self.settings().client_tools, self.mcp_tools())
    }

    /// What `name` means in this turn.
    pub fn resolve(&self, name: &str) -> ToolKind<'_> {
        self.toolbox().resolve(name)
    }

    /// What the tool of a call that has no result yet is.
    pub fn resolve_call(&self, call: CallId) -> ToolKind<'_> {
        match self.pending_call(call) {
            Some(pending) => self.resolve(&pending.call.tool),
            None => ToolKind::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_tool_has_the_class_that_blueprints_are_checked_with() {
        let blueprint = Blueprint::default();
        for (name, class) in tools::BUILT_IN {
            assert_eq!(Toolbox::of_blueprint(&blueprint).resolve(name).class(), Some(*class), "{name}");
        }
    }

    #[test]
    fn no_tool_that_the_core_carries_out_is_left_to_the_daemon() {
        let left_to_the_daemon: Vec<_> = tools::BUILT_IN
            .iter()
            .filter(|(name, class)| {
                matches!(built_in(name, *class), ToolKind::Local(ToolClass::Internal | ToolClass::Subagent))
            })
            .map(|(name, _)| *name)
            .collect();
        assert_eq!(left_to_the_daemon, ["update_plan"]);
    }
}
