//! What a run is told of its children.

use lev_core::{Input, Outcome};
use lev_protocol::{RunId, RunStatus};

use super::TestInput;

pub fn children_spawned(children: &[&str]) -> TestInput {
    children_spawned_with_warnings(children, &[])
}

pub fn children_spawned_with_warnings(children: &[&str], warnings: &[&str]) -> TestInput {
    let children = children.iter().map(|child| RunId((*child).into())).collect();
    Input::ChildrenSpawned(Ok(children), warnings.iter().map(|warning| warning.to_string()).collect()).into()
}

pub fn children_cannot_spawn(why: &str) -> TestInput {
    Input::ChildrenSpawned(Err(why.into()), Vec::new()).into()
}

pub fn child_ends(child: &str, status: RunStatus, text: &str) -> TestInput {
    Input::ChildEnded { child: RunId(child.into()), outcome: Outcome { status, text: text.into() } }.into()
}

pub fn child_completes(child: &str, text: &str) -> TestInput {
    child_ends(child, RunStatus::Complete, text)
}
