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

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub stage: Option<String>,
    /// Starts with `file:line: `, where there is a line to point at.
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
        self.fix.iter().try_for_each(|fix| write!(f, "; {}", fix.replace('\n', " ")))
    }
}

/// Proposes the nearest of `names`, if `written` looks like a slip for it.
pub fn did_you_mean<'a>(written: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // Distance is quadratic in length, and nobody mistypes a name this long.
    let written = Some(written).filter(|written| written.len() <= 100)?.to_lowercase();
    let reach = (written.len() / 3).clamp(1, 3);
    let near = names.into_iter().filter(|name| name.len().abs_diff(written.len()) <= reach);
    let distances = near.map(|name| (strsim::damerau_levenshtein(&written, &name.to_lowercase()), name));
    let (distance, name) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= reach).then(|| format!("did you mean `{name}`?"))
}

/// The nearest of `names`, or else the first dozen.
pub(crate) fn choose_from<'a>(written: &str, names: impl IntoIterator<Item = &'a str> + Clone) -> String {
    did_you_mean(written, names.clone()).unwrap_or_else(|| {
        let mut names = names.into_iter();
        let shown: Vec<_> = names.by_ref().take(12).map(|name| format!("`{name}`")).collect();
        format!("write one of {}{}", shown.join(", "), if names.next().is_some() { ", ..." } else { "" })
    })
}
