//! Which tools the model is told of, and which it may call.

use lev_blueprint::tools::{
    APPLY_PATCH, EDIT_FILE, FIND_TOOLS, Policy, READ_JOB, SHELL, STOP_JOB, SUBMIT_OUTPUT, ToolClass, USE_TOOL,
    WRITE_JOB,
};

use crate::{Run, ToolKind};

impl Run {
    /// The names of the tools whose definitions the model is sent now, in that order.
    pub fn offered_tools(&self) -> Vec<&str> {
        let stage = self.stage();
        let mut names: Vec<&str> = stage.available_tools.iter().map(String::as_str).collect();
        if self.offers_patches_for_edits()
            && let Some(edit) = names.iter_mut().find(|name| **name == EDIT_FILE)
        {
            *edit = APPLY_PATCH;
        }
        // A blueprint need not list these to let its model see to the jobs that it has.
        if stage.offers(SHELL) && self.jobs().has_had_one() {
            names.extend([READ_JOB, WRITE_JOB, STOP_JOB].into_iter().filter(|tool| !stage.offers(tool)));
        }

        let are_looked_up = !self.unsent_mcp_tools().is_empty();
        for tool in self.stage_mcp_tools() {
            if !are_looked_up || stage.lists_mcp_tool(tool) {
                names.push(&tool.name);
            }
        }
        if are_looked_up {
            names.extend([FIND_TOOLS, USE_TOOL].into_iter().filter(|tool| !stage.offers(tool)));
        }

        if self.caller_wants_output() {
            names.push(SUBMIT_OUTPUT);
        }
        names.retain(|name| self.can_offer(name));
        names.extend(self.settings().client_tools.iter().map(|tool| tool.name.as_str()));
        names
    }

    /// The offered tools, and those that work although their definitions are not sent.
    pub(crate) fn callable_tools(&self) -> Vec<&str> {
        let mut names = self.offered_tools();
        if self.stage().takes_patches() {
            let unsent: Vec<_> = [EDIT_FILE, APPLY_PATCH].into_iter().filter(|tool| !names.contains(tool)).collect();
            names.extend(unsent);
        }
        names.extend(self.unsent_mcp_tools().into_iter().map(|tool| tool.name.as_str()));
        names
    }

    pub(crate) fn may_call(&self, tool: &str) -> bool {
        self.callable_tools().contains(&tool)
    }

    /// Whether `apply_patch` takes the place of `edit_file`, for a model that was trained on it.
    fn offers_patches_for_edits(&self) -> bool {
        let stage = self.stage();
        let is_preferred = self.models().current().is_some_and(|model| model.prefers_patches);
        if !is_preferred || !stage.takes_patches() || stage.offers(APPLY_PATCH) {
            return false;
        }
        self.can_offer(APPLY_PATCH) && self.rules().policy(APPLY_PATCH) != Policy::Deny
    }

    /// Whether a tool that the stage lists is of use in this run.
    fn can_offer(&self, name: &str) -> bool {
        match self.resolve(name) {
            // It is offered once, with the client's other tools.
            ToolKind::Client(_) => false,
            ToolKind::Script(_) => !self.is_withheld(name),
            ToolKind::Skill => !self.guidance().skills.is_empty(),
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
