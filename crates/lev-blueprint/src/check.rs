//! Finds what is wrong in a blueprint as it was written, and what in it would have no effect.
//!
//! Invariant: an error is something that the format forbids, or a restriction that lev cannot keep. All else is a
//! warning, so that a blueprint that runs in Leviath loads here. Without an error, every stage that the blueprint
//! names exists.

mod edges;
mod external;
mod keys;
mod regions;
mod stages;
mod tool_names;

use indexmap::IndexSet;

pub use external::ExternalChecks;

use crate::finding::choose_from;
use crate::toml_file::{Document, TomlError};
use crate::{Blueprint, Code, Finding, IMPLICIT_REGIONS, Severity, Stage};

/// The most findings of each severity that are reported. Finding the line of one costs a pass over the text.
const MAX_FINDINGS: usize = 200;
/// How many stages or regions a misspelt name is compared with, so that a huge file does not take quadratic time.
const MAX_CANDIDATES: usize = 100;

/// The path of a key.
type KeyPath<'a> = [&'a str];

fn join<'a>(table: &KeyPath<'a>, rest: &KeyPath<'a>) -> Vec<&'a str> {
    [table, rest].concat()
}

pub(crate) fn syntax_error(origin: &str, error: &TomlError) -> Finding {
    Finding::error(Code::Syntax, format!("{origin}:{}: {}", error.line, error.message))
}

/// Collects the findings in one blueprint. The files under `check/` hold the checks, by subject.
pub(crate) struct Checker<'a> {
    origin: &'a str,
    document: &'a Document<'a>,
    /// The findings, each with its line.
    findings: Vec<(usize, Finding)>,
    errors: usize,
    warnings: usize,
    /// Every region that some stage has.
    regions: IndexSet<String>,
}

/// A stage under examination.
struct CheckedStage<'a> {
    blueprint: &'a Blueprint,
    name: &'a str,
    stage: &'a Stage,
    /// The tools that it will offer.
    offered: IndexSet<String>,
}

impl<'a> CheckedStage<'a> {
    fn key<'k>(&self, rest: &KeyPath<'k>) -> Vec<&'k str>
    where
        'a: 'k,
    {
        join(&["stages", self.name], rest)
    }

    fn sees(&self, region: &str) -> bool {
        self.blueprint.region(self.stage, region).is_some()
    }
}

impl<'a> Checker<'a> {
    pub fn new(origin: &'a str, document: &'a Document<'a>) -> Self {
        Self { origin, document, findings: Vec::new(), errors: 0, warnings: 0, regions: IndexSet::new() }
    }

    /// Runs all checks on a blueprint that has its scripts, and has not been normalised.
    pub fn check(&mut self, blueprint: &Blueprint) {
        self.regions.extend(blueprint.context.regions.keys().cloned());
        for stage in blueprint.stages.values() {
            if let Some(layout) = &stage.context.regions {
                self.regions.extend(layout.keys().cloned());
            }
        }
        self.regions.extend(IMPLICIT_REGIONS.iter().map(|(name, _)| (*name).to_owned()));

        self.restrictions(blueprint);
        self.output(&["agent", "output"], &blueprint.agent.output);
        self.policies(blueprint, &["tool_permissions"], &blueprint.tool_permissions);
        self.top_level_regions(blueprint);
        self.summariser(blueprint);
        for (name, stage) in &blueprint.stages {
            let offered = crate::normalise::offered(stage, &blueprint.scripts);
            let checked = CheckedStage { blueprint, name, stage, offered };
            self.stage(&checked);
            self.stage_tools(&checked);
            self.stage_regions(&checked);
            self.edges(&checked);
        }
        self.graph(blueprint);
    }

    pub fn finish(mut self) -> Vec<Finding> {
        self.findings.sort_by_key(|(line, _)| *line);
        let mut findings: Vec<_> = self.findings.into_iter().map(|(_, finding)| finding).collect();
        let left_out = self.errors + self.warnings - findings.len();
        if left_out > 0 {
            let message = format!("{}: {left_out} more findings are not shown", self.origin);
            findings.push(Finding::warning(Code::TooMany, message));
        }
        findings
    }

    /// Adds a finding, and gives it its stage and its place: `line`, or else the line of `key`.
    fn report_at(&mut self, line: Option<usize>, key: &KeyPath<'_>, mut finding: Finding) {
        let count = match finding.severity {
            Severity::Error => &mut self.errors,
            Severity::Warning => &mut self.warnings,
        };
        *count += 1;
        if *count > MAX_FINDINGS {
            return;
        }

        let line = line.unwrap_or_else(|| self.document.line(key));
        finding.message = format!("{}:{line}: {}", self.origin, finding.message);
        if let ["stages", stage, ..] = key {
            finding.stage = Some((*stage).to_owned());
        }
        self.findings.push((line, finding));
    }

    fn report(&mut self, key: &KeyPath<'_>, finding: Finding) {
        self.report_at(None, key, finding);
    }

    fn no_effect(&mut self, key: &KeyPath<'_>, why: &str) {
        self.report(key, Finding::warning(Code::NoEffect, format!("`{}` has no effect: {why}", key.join("."))));
    }

    /// Warns of each of `keys` that `table` has.
    fn no_effect_if_set(&mut self, table: &KeyPath<'_>, keys: &[&str], why: &str) {
        for key in keys.iter().map(|key| join(table, &[key])) {
            if self.document.has(&key) {
                self.no_effect(&key, why);
            }
        }
    }

    fn not_implemented(&mut self, key: &KeyPath<'_>, outcome: &str) {
        let message = format!("lev does not implement `{}`: {outcome}", key.join("."));
        self.report(key, Finding::warning(Code::NotImplemented, message));
    }

    /// Returns the stage, or reports that there is none of this name.
    fn expect_stage<'b>(&mut self, blueprint: &'b Blueprint, key: &KeyPath<'_>, name: &str) -> Option<&'b Stage> {
        let stage = blueprint.stages.get(name);
        if stage.is_none() {
            let fix = choose_from(name, blueprint.stages.keys().map(String::as_str).take(MAX_CANDIDATES));
            self.report(key, Finding::error(Code::UnknownStage, format!("there is no stage `{name}`")).with_fix(fix));
        }
        stage
    }

    /// Reports a region that no stage has. Returns whether one has it.
    fn expect_region(&mut self, severity: Severity, key: &KeyPath<'_>, name: &str) -> bool {
        let exists = self.regions.contains(name);
        if !exists {
            let fix = choose_from(name, self.regions.iter().map(String::as_str).take(MAX_CANDIDATES));
            let finding = Finding::error(Code::UnknownRegion, format!("there is no region `{name}`")).with_fix(fix);
            self.report(key, Finding { severity, ..finding });
        }
        exists
    }
}
