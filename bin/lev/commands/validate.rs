//! `lev validate`: checks a blueprint and its scripts, with no daemon.
//!
//! Invariant: the JSON is printed whatever is wrong with the blueprint, and `valid` is true exactly when the exit code
//! is 0.

mod graph;

use std::path::{Path, PathBuf};

use lev_blueprint::{BLUEPRINT_FILE, Blueprint, Code, Finding, Report, Source};
use lev_protocol::text::counted;
use lev_protocol::{Error, ErrorCode, Home};
use serde_json::{Value, json};

use super::catalog::AgentCatalog;
use super::one_line;
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// An agent's folder, file or name
    #[arg(value_name = "PATH|NAME", default_value = ".")]
    agent: PathBuf,
    /// Also show where each stage leads
    #[arg(long)]
    graph: bool,
    /// Fail on a warning too
    #[arg(long)]
    deny_warnings: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(home: &Home, arguments: &Arguments) -> Result<(), Error> {
    let catalog = AgentCatalog::read(home);
    let (Report { blueprint, findings }, verdict) = match find(&catalog, &arguments.agent) {
        Ok(source) => {
            let origin = source.origin.clone();
            let report = catalog.examine(source);
            let verdict = verdict(&origin, &report.findings, arguments.deny_warnings);
            (report, verdict)
        }
        Err(error) if arguments.json => {
            let code = if error.code == ErrorCode::NotFound { Code::UnknownAgent } else { Code::Unreadable };
            let finding = Finding { fix: error.hint.clone(), ..Finding::error(code, &error.message) };
            (Report { blueprint: None, findings: vec![finding] }, Err(error))
        }
        Err(error) => return Err(error),
    };
    if arguments.json {
        let first = findings.iter().find(|finding| finding.is_error()).map(|finding| &finding.message);
        let mut report = json!({
            "valid": verdict.is_ok(),
            "error": first.or(verdict.as_ref().err().map(|error| &error.message)),
            "blueprint": blueprint.as_ref().map(outline),
            "findings": findings,
        });
        if arguments.graph {
            report["graph"] = json!(blueprint.as_ref().map(graph::edges));
        }
        terminal::json(&report);
        return verdict;
    }
    show(&findings);
    if let Some(blueprint) = &blueprint {
        if arguments.graph {
            graph::show(blueprint);
        }
        if verdict.is_ok() {
            terminal::line(&one_line(&summary(blueprint, findings.len())));
        }
    }
    verdict
}

/// What `lev run` would take `typed` for. Failing that, any file or folder of that name.
fn find(catalog: &AgentCatalog, typed: &Path) -> Result<Source, Error> {
    match typed.to_str().filter(|typed| !super::is_path(typed)) {
        Some(name) if catalog.named(name).is_ok() || !typed.exists() => catalog.source(name),
        _ => read(typed),
    }
}

pub(super) fn read(path: &Path) -> Result<Source, Error> {
    if path.is_dir() && !path.join(BLUEPRINT_FILE).exists() {
        let message = format!("there is no {BLUEPRINT_FILE} in {}", super::absolute(path)?.display());
        let hint = "give an agent's folder, or start one with `lev create NAME`";
        return Err(Error::new(ErrorCode::BadBlueprint, message).with_hint(hint));
    }
    Source::read(path)
}

pub(super) fn verdict(origin: &str, findings: &[Finding], deny_warnings: bool) -> Result<(), Error> {
    let message = match findings.iter().filter(|finding| finding.is_error()).count() {
        0 if findings.is_empty() || !deny_warnings => return Ok(()),
        0 => format!("{origin} has {}, and --deny-warnings allows none", counted(findings.len(), "warning")),
        errors => format!("{origin} has {}", counted(errors, "error")),
    };
    Err(Error::new(ErrorCode::BadBlueprint, message))
}

pub(super) fn show(findings: &[Finding]) {
    for finding in findings {
        let severity = if finding.is_error() { "error" } else { "warning" };
        terminal::aside(&format!("{severity}: {}", one_line(&finding.message)));
        if let Some(fix) = &finding.fix {
            terminal::aside(&format!("  hint: {}", one_line(fix)));
        }
    }
}

fn summary(blueprint: &Blueprint, warnings: usize) -> String {
    let mut parts = vec![counted(blueprint.stages.len(), "stage")];
    for (key, _, region) in blueprint.inputs() {
        let part = format!("{}input `{key}`", if region.required { "required " } else { "" });
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    if warnings > 0 {
        parts.push(counted(warnings, "warning"));
    }
    format!("{} {} is valid: {}", blueprint.agent.name, blueprint.agent.version, parts.join(", "))
}

fn outline(blueprint: &Blueprint) -> Value {
    let inputs =
        blueprint.inputs().map(|(key, name, it)| json!({ "key": key, "region": name, "required": it.required }));
    json!({
        "name": blueprint.agent.name,
        "version": blueprint.agent.version,
        "description": blueprint.agent.description,
        "entry_stage": blueprint.stage(blueprint.entry_stage()).0,
        "stages": Vec::from_iter(blueprint.stages.keys()),
        "accepts_task": blueprint.context.regions.iter().any(|(name, region)| region.takes_task(name)),
        "inputs": inputs.collect::<Value>(),
    })
}
