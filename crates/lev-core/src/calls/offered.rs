//! Which tools the model is offered.

use lev_blueprint::tools::{READ_JOB, SHELL, STOP_JOB, SUBMIT_OUTPUT, ToolClass, WRITE_JOB};

use crate::{Run, ToolKind};

impl Run {
    /// The names of the tools that the model may call now, in the order in which it is told of them.
    pub fn offered_tools(&self) -> Vec<&str> {
        let stage = self.stage();
        let mut names: Vec<&str> = stage.available_tools.iter().map(String::as_str).collect();
        // A blueprint need not list these to let its model see to the jobs that it has.
        if stage.offers(SHELL) && self.jobs().has_had_one() {
            names.extend([READ_JOB, WRITE_JOB, STOP_JOB].into_iter().filter(|tool| !stage.offers(tool)));
        }
        for tool in self.mcp_tools() {
            if stage.offers_mcp_tool(tool) {
                names.push(&tool.name);
            }
        }
        if self.caller_wants_output() {
            names.push(SUBMIT_OUTPUT);
        }
        names.retain(|name| self.can_offer(name));
        names.extend(self.settings().client_tools.iter().map(|tool| tool.name.as_str()));
        names
    }

    /// Whether a tool that the stage lists is of use in this run.
    fn can_offer(&self, name: &str) -> bool {
        match self.resolve(name) {
            // It is offered once, with the client's other tools.
            ToolKind::Client(_) => false,
            ToolKind::Script(_) => !self.is_withheld(name),
            ToolKind::Delegate => !self.settings().delegates.is_empty(),
            // An unattended run has no one to answer a question.
            ToolKind::Local(ToolClass::Question) if self.launch().yolo => {
                self.stage().required_tools.iter().any(|required| required == name)
            }
            ToolKind::Mcp(_)
            | ToolKind::Local(_)
            | ToolKind::Job(_)
            | ToolKind::Web
            | ToolKind::SubmitOutput
            | ToolKind::RegionFile(_)
            | ToolKind::Context(_)
            | ToolKind::Child(_)
            | ToolKind::Unknown => true,
        }
    }
}
