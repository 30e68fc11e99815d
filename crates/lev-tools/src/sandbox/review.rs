//! What a call means in a confined run.
//!
//! Invariant: a call that would leave the sandbox, or plant code for git to run outside it, needs an approval of its own.

use std::path::{Path, PathBuf};

use lev_core::{Review, ToolCall};
use lev_protocol::CallKind;

use super::Confinement;
use crate::arguments::Invocation;
use crate::git::Git;

/// Folders whose files git reads as config or runs as hooks, by default or by a common convention.
const GIT_FOLDERS: [&str; 3] = [".git", ".githooks", ".husky"];

/// Turns the review of a call into one for a run with this confinement. It blocks on the disk.
pub fn confine(
    _workspace: &crate::Workspace,
    confinement: Option<&Confinement>,
    call: &ToolCall,
    review: Review,
) -> Review {
    let (Some(confinement), Review::Action(action)) = (confinement, &review) else { return review };
    let mut action = action.clone();
    if matches!(Invocation::parse(call), Ok(Invocation::Shell(shell)) if shell.outside_sandbox == Some(true)) {
        action.caution = Some("it would run outside the sandbox".into());
        return Review::Action(action);
    }
    action.confined = true;
    if action.preview.kind == CallKind::Execute {
        // The kernel judges where a command writes.
        action.outside.clear();
    } else if !action.outside.is_empty() {
        let bounds = match confinement.bounds() {
            Ok(bounds) => bounds,
            Err(why) => return Review::Invalid(why),
        };
        if let Some(hidden) = action.outside.iter().find(|path| !bounds.may_read(path)) {
            return Review::Invalid(format!("the sandbox hides {}, so it cannot be read or changed", hidden.display()));
        }
        action.outside.retain(|path| !bounds.may_write(path));
    }
    if matches!(action.preview.kind, CallKind::Edit | CallKind::Execute) && !action.preview.paths.is_empty() {
        let controls = git_controls(confinement);
        let is_control = |path: &&PathBuf| {
            let mut names = path.strip_prefix(&confinement.workdir).unwrap_or(path).iter();
            names.any(|name| GIT_FOLDERS.iter().any(|folder| name.eq_ignore_ascii_case(folder)))
                || controls.iter().any(|control| path.starts_with(control))
        };
        let caution = |_| "it would change git's hooks or config, which act outside the sandbox".to_owned();
        action.caution = action.preview.paths.iter().find(is_control).map(caution);
    }
    Review::Action(action)
}

/// Where this repository really keeps its hooks and config, which links and `core.hooksPath` can move.
fn git_controls(confinement: &Confinement) -> Vec<PathBuf> {
    let env = [("PATH", "/usr/local/bin:/usr/bin:/bin".into()), ("HOME", confinement.home.display().to_string())];
    let env = lev_protocol::Env(env.map(|(name, value)| (name.to_owned(), value)).into());
    let git = Git::plain(&confinement.workdir, &env);
    let places = git.text(&["rev-parse", "--git-common-dir", "--git-path", "hooks", "--git-path", "config"]);
    let origins = git.text(&["config", "--local", "--includes", "--list", "--show-origin", "--name-only", "-z"]);
    let (places, origins) = (places.unwrap_or_default(), origins.unwrap_or_default());
    let included = origins.split('\0').filter_map(|origin| origin.strip_prefix("file:"));
    let resolve = |path: &str| crate::workspace::resolve(confinement.workdir.clone(), Path::new(path), &mut 0);
    places.lines().chain(included).filter_map(resolve).collect()
}
