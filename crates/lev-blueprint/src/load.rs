//! Turns a source into a [`Blueprint`] that can run, and into the one string that a run keeps of it.
//!
//! Invariant: `load_stored` runs no check, so a stricter release still opens the runs of an older one.

use lev_protocol::text::counted;
use lev_protocol::{Error, ErrorCode};
use serde::{Deserialize, Serialize};

use crate::check::Checker;
use crate::normalise::normalise;
use crate::toml_file::Document;
use crate::{Blueprint, ExternalChecks, Finding, Script, Source, check};

/// The outcome of checking a source.
#[derive(Debug)]
pub struct Report {
    /// The blueprint, unless a finding is an error.
    pub blueprint: Option<Blueprint>,
    /// The findings in the blueprint by line, and then those in its scripts.
    pub findings: Vec<Finding>,
}

/// Checks a source as far as that is possible from its own files.
pub fn examine(source: &Source) -> Report {
    report(source, None)
}

/// Like [`examine`], and it also compiles the scripts and schemas, and looks for the agents that workers run.
pub fn examine_with(source: &Source, external: &ExternalChecks<'_>) -> Report {
    report(source, Some(external))
}

fn report(source: &Source, external: Option<&ExternalChecks<'_>>) -> Report {
    let document = match Document::try_parse(&source.origin, &source.text) {
        Ok(document) => document,
        Err(error) => return Report { blueprint: None, findings: vec![check::syntax_error(&source.origin, &error)] },
    };
    let mut checker = Checker::new(&source.origin, &document);
    let Some(mut blueprint) = checker.decode() else { return Report { blueprint: None, findings: checker.finish() } };

    // These checks look at the blueprint as it was written.
    blueprint.scripts = source.scripts.all().cloned().collect();
    checker.check(&blueprint);
    let mut script_findings: Vec<_> = source.scripts.findings(&blueprint).cloned().collect();

    normalise(&mut blueprint);
    let kept = source.scripts.all().filter(|script| source.scripts.is_own(script) || blueprint.uses(&script.name));
    blueprint.scripts = kept.cloned().collect();
    if let Some(external) = external {
        checker.check_external(&blueprint, external);
        script_findings.extend(external.script_findings(&blueprint));
    }

    let mut findings = checker.finish();
    findings.extend(script_findings);
    if findings.iter().any(Finding::is_error) {
        return Report { blueprint: None, findings };
    }
    Report { blueprint: Some(blueprint), findings }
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
        let mut hint = first.fix;
        let more_errors = errors.count();
        if more_errors > 0 {
            let note = format!("(`lev validate` shows {})", counted(more_errors, "more error"));
            hint = match hint {
                Some(fix) => Some(format!("{fix} {note}")),
                None => Some(note),
            };
        }
        Err(Error { code: ErrorCode::BadBlueprint, message: first.message, hint })
    }
}

/// Loads a blueprint that has no scripts. `name` is the file's path, for messages.
pub fn parse(name: &str, text: &str) -> Result<(Blueprint, Vec<String>), Error> {
    let (blueprint, findings) = load(&Source::from_text(name, text))?;
    Ok((blueprint, findings.iter().map(Finding::to_string).collect()))
}

/// The stored form of a blueprint that uses scripts. It is JSON, and one without scripts is stored as its TOML. No TOML
/// document starts with a brace, so the two forms cannot be confused.
#[derive(Serialize, Deserialize)]
struct Bundle {
    blueprint: String,
    scripts: Vec<Script>,
}

impl Source {
    /// What a run keeps: the text, with the scripts that a stage or a seed uses if there are any.
    pub fn stored(&self) -> String {
        let scripts = self.used_scripts();
        if scripts.is_empty() {
            return self.text.clone();
        }
        serde_json::json!(Bundle { blueprint: self.text.clone(), scripts }).to_string()
    }

    fn used_scripts(&self) -> Vec<Script> {
        let scripts: Vec<_> = self.scripts.all().cloned().collect();
        if scripts.is_empty() {
            return scripts;
        }
        let Ok(blueprint) = decode(&self.text, scripts) else { return Vec::new() };
        blueprint.scripts.iter().filter(|script| blueprint.uses(&script.name)).cloned().collect()
    }
}

/// Opens what [`Source::stored`] returned for a source that loaded.
pub fn load_stored(stored: &str) -> Result<Blueprint, Error> {
    let damaged = |message| Error::new(ErrorCode::BadBlueprint, message);
    if !stored.starts_with('{') {
        return decode(stored, Vec::new()).map_err(damaged);
    }
    let bundle: Bundle =
        serde_json::from_str(stored).map_err(|error| damaged(format!("the stored blueprint is damaged: {error}")))?;
    decode(&bundle.blueprint, bundle.scripts).map_err(damaged)
}

/// Reads a blueprint without checking it. A value that no longer fits its key takes the key's default.
fn decode(text: &str, scripts: Vec<Script>) -> Result<Blueprint, String> {
    let decoded = Document::parse("the stored blueprint", text)?.decode_leniently::<Blueprint>();
    let mut blueprint = match decoded.value {
        Some(blueprint) if !blueprint.stages.is_empty() => blueprint,
        _ => return Err("the stored blueprint is damaged: it has no stage that can be read".into()),
    };
    blueprint.scripts = scripts;
    normalise(&mut blueprint);
    Ok(blueprint)
}
