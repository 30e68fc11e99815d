//! What a check has to say about a blueprint.
//!
//! Invariant: a code keeps its spelling, because scripts match on it.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The blueprint does not load.
    Error,
    Warning,
}

/// The kind of a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    Unreadable,
    Syntax,
    BadValue,
    UnknownKey,
    UnknownStage,
    UnknownRegion,
    UnknownTool,
    UnknownAgent,
    HiddenRegion,
    NoStages,
    NoEnd,
    EndlessLoop,
    UnreachableStage,
    StuckThreshold,
    ImpossibleGate,
    WorkerSource,
    NoOptions,
    NoSummariser,
    BadScript,
    BadSchema,
    /// A restriction that lev cannot keep.
    NotEnforced,
    /// A key of the format that lev does not act on.
    NotImplemented,
    /// A key that does nothing where it stands.
    NoEffect,
    /// Stands for the findings past the limit.
    TooMany,
}

/// An error or a warning about a blueprint or one of its scripts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub stage: Option<String>,
    /// What is wrong. It starts with `file:line: `, where there is a line to point at.
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, code, stage: None, message: message.into(), fix: None }
    }

    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, message) }
    }

    #[must_use]
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message.replace('\n', " "))?;
        if let Some(fix) = &self.fix {
            write!(f, "; {}", fix.replace('\n', " "))?;
        }
        Ok(())
    }
}

/// Proposes the nearest of `names`, if `written` looks like a typing error for it.
pub fn did_you_mean<'a>(written: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // Distance is quadratic in length, and nobody mistypes a name this long.
    if written.len() > 100 {
        return None;
    }
    let written = written.to_lowercase();
    let max_edits = (written.len() / 3).clamp(1, 3);

    let (edits, name) = names
        .into_iter()
        .filter(|name| name.len().abs_diff(written.len()) <= max_edits)
        .map(|name| (strsim::damerau_levenshtein(&written, &name.to_lowercase()), name))
        .min_by_key(|(edits, _)| *edits)?;
    if edits > max_edits {
        return None;
    }
    Some(format!("did you mean `{name}`?"))
}

/// Proposes the nearest of `names`, or else lists the first dozen.
pub(crate) fn choose_from<'a>(written: &str, names: impl IntoIterator<Item = &'a str> + Clone) -> String {
    if let Some(suggestion) = did_you_mean(written, names.clone()) {
        return suggestion;
    }
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(12).map(|name| format!("`{name}`")).collect();
    let ellipsis = if names.next().is_some() { ", ..." } else { "" };
    format!("write one of {}{ellipsis}", shown.join(", "))
}
