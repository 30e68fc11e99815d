//! Turns a source into a [`Blueprint`] that can run, and into the one string that a run keeps of it.
//!
//! Invariant: `load_stored` runs no check, so a stricter release still opens the runs of an older one.

use lev_protocol::text::counted;
use lev_protocol::{Error, ErrorCode};
use serde::{Deserialize, Serialize};

use crate::check::Checker;
use crate::normalise::normalise;
use crate::toml_file::Document;
use crate::{Blueprint, Finding, Probes, Script, Source, check};

/// All that can be said of a source.
#[derive(Debug)]
pub struct Report {
    /// Present when no finding is an error.
    pub blueprint: Option<Blueprint>,
    /// The blueprint's by line, and then those of its scripts.
    pub findings: Vec<Finding>,
}

pub fn examine(source: &Source) -> Report {
    report(source, None)
}

/// Like [`examine`], and it also compiles the scripts and schemas, and looks for the agents that workers run.
pub fn examine_with(source: &Source, probes: &Probes<'_>) -> Report {
    report(source, Some(probes))
}

fn report(source: &Source, probes: Option<&Probes<'_>>) -> Report {
    let document = match Document::try_parse(&source.origin, &source.text) {
        Ok(document) => document,
        Err(fault) => return Report { blueprint: None, findings: vec![check::syntax_error(&source.origin, &fault)] },
    };
    let mut checker = Checker::new(&source.origin, &document);
    let Some(mut blueprint) = checker.decode() else { return Report { blueprint: None, findings: checker.finish() } };
    blueprint.scripts = source.scripts.all().cloned().collect();
    checker.check(&blueprint);
    let headers: Vec<_> = source.scripts.findings(&blueprint).cloned().collect();
    normalise(&mut blueprint);
    let kept = source.scripts.all().filter(|script| source.scripts.is_own(script) || blueprint.uses(&script.name));
    blueprint.scripts = kept.cloned().collect();
    if let Some(probes) = probes {
        checker.probe(&blueprint, probes);
    }
    let mut findings = checker.finish();
    findings.extend(headers);
    findings.extend(probes.into_iter().flat_map(|probes| probes.script_findings(&blueprint)));
    Report { blueprint: (!findings.iter().any(Finding::is_error)).then_some(blueprint), findings }
}

/// The blueprint and its warnings, or its first error.
pub fn load(source: &Source) -> Result<(Blueprint, Vec<Finding>), Error> {
    examine(source).into_result()
}

impl Report {
    /// The blueprint and its warnings, or its first error.
    pub fn into_result(self) -> Result<(Blueprint, Vec<Finding>), Error> {
        let Self { blueprint, findings } = self;
        if let Some(blueprint) = blueprint {
            return Ok((blueprint, findings));
        }
        let mut errors = findings.into_iter().filter(Finding::is_error);
        let first = errors.next().expect("only an error withholds the blueprint");
        let others = Some(errors.count()).filter(|count| *count > 0);
        let others = others.map(|count| format!("(`lev validate` shows {})", counted(count, "more error")));
        let hint = first.fix.into_iter().chain(others).reduce(|fix, others| format!("{fix} {others}"));
        Err(Error { code: ErrorCode::BadBlueprint, message: first.message, hint })
    }
}

/// Loads a blueprint that has no scripts. `name` is the file's path, for messages.
pub fn parse(name: &str, text: &str) -> Result<(Blueprint, Vec<String>), Error> {
    let (blueprint, findings) = load(&Source::from_text(name, text))?;
    Ok((blueprint, findings.iter().map(Finding::to_string).collect()))
}

/// Kept as JSON. No TOML document starts with a brace, so the two forms cannot be confused.
#[derive(Serialize, Deserialize)]
struct Bundle {
    blueprint: String,
    scripts: Vec<Script>,
}

impl Source {
    /// What a run keeps: the text, with the scripts that a stage or a seed uses if there are any.
    pub fn stored(&self) -> String {
        let scripts: Vec<_> = self.scripts.all().cloned().collect();
        let decoded = (!scripts.is_empty()).then(|| decode(&self.text, scripts).ok()).flatten();
        let used = decoded.iter().flat_map(|it| it.scripts.iter().filter(|script| it.uses(&script.name)));
        let bundle = Bundle { blueprint: self.text.clone(), scripts: used.cloned().collect() };
        if bundle.scripts.is_empty() { bundle.blueprint } else { serde_json::json!(bundle).to_string() }
    }
}

/// Opens what [`Source::stored`] returned for a source that loaded.
pub fn load_stored(stored: &str) -> Result<Blueprint, Error> {
    let decoded = if stored.starts_with('{') {
        let bundle = serde_json::from_str(stored).map_err(|error| format!("the stored blueprint is damaged: {error}"));
        bundle.and_then(|Bundle { blueprint, scripts }| decode(&blueprint, scripts))
    } else {
        decode(stored, Vec::new())
    };
    decoded.map_err(|message| Error::new(ErrorCode::BadBlueprint, message))
}

/// A value that no longer fits its key takes the key's default.
fn decode(text: &str, scripts: Vec<Script>) -> Result<Blueprint, String> {
    let (decoded, _) = Document::parse("the stored blueprint", text)?.decode_leniently::<Blueprint>();
    let decoded = decoded.map(|(blueprint, _)| blueprint).filter(|blueprint| !blueprint.stages.is_empty());
    let mut blueprint = decoded.ok_or("the stored blueprint is damaged: it has no stage that can be read")?;
    blueprint.scripts = scripts;
    normalise(&mut blueprint);
    Ok(blueprint)
}
