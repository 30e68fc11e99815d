//! A project's own config, `.lev/config.toml` at the root of its repository.
//!
//! Invariant: what it asks to run or to allow waits for the user's trust.

use std::path::Path;

use lev_blueprint::toml_file::{self, Document};
use lev_core::WorktreeSetup;
use lev_protocol::{Error, ErrorCode, Home};
use serde::Deserialize;

use crate::config::unless_blank;
use crate::setup::RuleLists;

/// What a project's config says.
#[derive(Default)]
pub struct ProjectConfig {
    pub setup: Option<WorktreeSetup>,
    pub rules: RuleLists,
    pub warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProjectFile {
    worktree: WorktreeTable,
    permissions: RuleLists,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorktreeTable {
    setup: Option<String>,
}

impl ProjectConfig {
    /// The file's place in a project.
    pub const PATH: &str = ".lev/config.toml";

    /// It is empty for a project that has no such file. It blocks on the disk.
    pub fn read(root: &Path, home: &Home) -> Result<Self, Error> {
        let file = root.join(Self::PATH);
        // In a repository of the user's whole home folder, the file is lev's own config.
        if !file.exists() || file == home.config() {
            return Ok(Self::default());
        }
        let broken = |why| Error::new(ErrorCode::BadConfig, why).with_hint("correct the project's config");
        let name = file.display().to_string();
        let text = toml_file::read(&file).map_err(broken)?;
        let document = Document::parse(&name, &text).map_err(broken)?;
        let (written, unknown) = document.decode::<ProjectFile>().map_err(broken)?;

        let mut warnings = Vec::new();
        for key in &unknown {
            let message = format!(
                "`{}` has no effect: a project sets only `worktree.setup` and the lists of `permissions`",
                key.join(".")
            );
            warnings.push(document.at(key, message));
        }
        let setup = unless_blank(written.worktree.setup).map(|command| WorktreeSetup { file, command });
        Ok(Self { setup, rules: written.permissions, warnings })
    }
}
