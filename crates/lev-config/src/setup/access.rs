//! Decides which files may enter a prompt as instructions, skills, commands or sub-agents.
//!
//! Invariant: none holds credentials or is guarded by a rule. A project's link or import that leads out of the project
//! waits for the user's trust.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use lev_core::Ruleset;
use lev_tools::Workspace;

use super::text::{is_markdown, read_whole};
use super::trust::{InventoryBuilder, part_of};
use super::{Inventory, Locations, Scope, TrustAnswers};

/// The most that is read of all skills, commands and sub-agents together.
const MAX_TOTAL_BYTES: usize = 32 << 20;

/// What one reading of a set-up may see.
pub struct Access {
    pub locations: Locations,
    pub answers: TrustAnswers,
    /// It knows which files hold credentials, and which a rule keeps from being read.
    workspace: Workspace,
    read_bytes: Cell<usize>,
}

/// How a file was come upon.
#[derive(Clone, Copy)]
pub(super) struct Lead<'a> {
    pub scope: Scope,
    pub importer: Option<&'a Path>,
    pub hops: usize,
}

impl Lead<'_> {
    /// For a file that lies where such files are looked for.
    pub fn direct(scope: Scope) -> Self {
        Self { scope, importer: None, hops: 0 }
    }
}

impl Access {
    pub fn new(locations: Locations, ruleset: Arc<Ruleset>, answers: TrustAnswers) -> Self {
        let workspace = Workspace {
            workdir: locations.workdir.clone(),
            lev_home: locations.lev_home.path().to_owned(),
            ruleset,
            ..Workspace::default()
        };
        Self { locations, answers, workspace, read_bytes: Cell::new(0) }
    }

    pub(super) fn ruleset(&self) -> &Ruleset {
        &self.workspace.ruleset
    }

    /// Whether a path, with its links resolved, lies in the project.
    pub(super) fn is_the_projects(&self, real: &Path) -> bool {
        let Locations { project, root, .. } = &self.locations;
        (real.starts_with(project) || real.starts_with(root)) && !self.is_in_own_folder(real)
    }

    /// Whether it lies in the user's folder of one of the agents.
    fn is_in_own_folder(&self, real: &Path) -> bool {
        let Locations { root, claude_home, codex_home, lev_home, .. } = &self.locations;
        let own_folders = [claude_home.as_deref(), codex_home.as_deref(), Some(lev_home.path())];
        // A project may lie in such a folder, as a worktree does.
        let is_in_project = |folder: &Path| root.starts_with(folder) && real.starts_with(root);
        own_folders.into_iter().flatten().any(|folder| real.starts_with(folder) && !is_in_project(folder))
    }

    /// Whose the file turns out to be, if it may be read. One outside that the user has trusted counts as their own.
    ///
    /// What needs trust is added to `inventories`. There are none where the user is never asked.
    pub(super) fn check(
        &self,
        file: &Path,
        real: &Path,
        lead: Lead<'_>,
        inventories: Option<&mut Vec<Inventory>>,
    ) -> Result<Scope, String> {
        // The agents' own folders count as credentials, for the tokens in them.
        let is_secret = if self.is_in_own_folder(real) {
            !is_markdown(real)
        } else {
            self.workspace.is_secret(real) || (!self.is_in_own_folder(file) && self.workspace.is_secret(file))
        };
        if is_secret {
            return Err("it is left out, because it holds credentials or a rule guards it".into());
        }
        if lead.scope == Scope::Personal || self.is_the_projects(real) {
            return Ok(lead.scope);
        }

        let Some(inventories) = inventories else {
            return Err("it is left out, because it leads outside the project".into());
        };
        let mut inventory = InventoryBuilder::default();
        inventory.add("A file outside the project that goes to the model", &real.display().to_string());
        let inventory = inventory.build(&part_of(lead.importer.unwrap_or(file), &real.display().to_string()), &[]);
        let is_trusted = self.answers.permits(Some(&inventory));
        inventories.push(inventory);
        if is_trusted {
            Ok(Scope::Personal)
        } else {
            Err("it leads outside the project, so it waits for `lev trust`".into())
        }
    }

    /// Reads a skill, a command or a sub-agent.
    pub(super) fn read(&self, file: &Path, scope: Scope, inventories: &mut Vec<Inventory>) -> Result<String, String> {
        if let Ok(real) = file.canonicalize() {
            self.check(file, &real, Lead::direct(scope), Some(inventories))?;
        }
        if self.read_bytes.get() > MAX_TOTAL_BYTES {
            return Err("it is left out, because the files before it are over 32 MiB in all".into());
        }
        let text = read_whole(file)?.ok_or("it is gone")?;
        self.read_bytes.update(|bytes| bytes + text.len());
        Ok(text)
    }
}
