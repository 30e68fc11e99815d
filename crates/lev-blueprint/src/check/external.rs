//! The checks that need more than the blueprint's own files: a compiler, or the other agents on this machine.

use lev_protocol::OutputSpec;

use super::{Checker, KeyPath, join};
use crate::finding::did_you_mean;
use crate::locate::best_match;
use crate::{Blueprint, Code, Finding, Installed, Script, Severity};

/// What the caller lends to [`examine_with`](crate::examine_with).
pub struct ExternalChecks<'a> {
    /// Compiles a script. Its error starts with the file and line.
    pub script: fn(&Script) -> Result<(), String>,
    /// Compiles a JSON Schema.
    pub schema: fn(&serde_json::Value) -> Result<(), String>,
    /// The agents that a fan-out can start.
    pub agents: &'a [Installed],
}

impl ExternalChecks<'_> {
    /// Compiles the blueprint's scripts. One that nothing uses harms no run, so its fault is only a warning.
    pub(crate) fn script_findings(&self, blueprint: &Blueprint) -> Vec<Finding> {
        let mut findings = Vec::new();
        for script in &blueprint.scripts {
            if let Err(message) = (self.script)(script) {
                let severity = if blueprint.uses(&script.name) { Severity::Error } else { Severity::Warning };
                findings.push(Finding { severity, ..Finding::error(Code::BadScript, message) });
            }
        }
        findings
    }
}

impl Checker<'_> {
    /// Checks the schemas and the workers of a blueprint that has been normalised.
    pub fn check_external(&mut self, blueprint: &Blueprint, external: &ExternalChecks<'_>) {
        self.output_schema(&["agent"], &blueprint.agent.output, external);
        for (name, stage) in &blueprint.stages {
            self.output_schema(&["stages", name], &stage.output, external);
        }

        for (name, stage) in &blueprint.stages {
            if let Some(worker) = &stage.worker_agent {
                self.worker_agent(name, worker, external.agents);
            }
            if let Some(query) = &stage.worker_query
                && best_match(query, external.agents).is_none()
            {
                let message = format!("no agent here has `{query}` in its name or description");
                let finding = Finding::warning(Code::UnknownAgent, message).with_fix("install one with `lev add`");
                self.report(&["stages", name, "worker_query"], finding);
            }
        }
    }

    fn output_schema(&mut self, table: &KeyPath<'_>, output: &OutputSpec, external: &ExternalChecks<'_>) {
        if let Some(schema) = &output.schema
            && let Err(why) = (external.schema)(schema)
        {
            let fix = "write a JSON Schema that refers to nothing outside itself";
            self.report(&join(table, &["output", "schema"]), Finding::error(Code::BadSchema, why).with_fix(fix));
        }
    }

    /// Warns of a worker that cannot run. It is no error, because the worker may be installed later, or elsewhere.
    fn worker_agent(&mut self, stage: &str, worker: &str, agents: &[Installed]) {
        let (message, fix) = match agents.iter().find(|agent| agent.name == worker) {
            Some(Installed { error: None, .. }) => return,
            Some(_) => (format!("the agent `{worker}` does not load"), format!("`lev validate {worker}` says why")),
            None => {
                let nearest = did_you_mean(worker, agents.iter().map(|agent| agent.name.as_str()));
                let fix = nearest.unwrap_or_else(|| "install it with `lev add`".into());
                (format!("no agent called `{worker}` is installed"), fix)
            }
        };
        self.report(&["stages", stage, "worker_agent"], Finding::warning(Code::UnknownAgent, message).with_fix(fix));
    }
}
