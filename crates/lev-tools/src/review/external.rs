//! Examines the calls that another agent asks about.

use std::path::PathBuf;

use lev_core::AgentCall;
use lev_protocol::CallKind;

use super::caution;
use crate::workspace::{FileAccess, ResolvedPath};
use crate::{Workspace, shell, web};

/// Finds what a call that the agent asks about would reach, as for lev's own tools. It blocks on the disk.
pub fn review_external_call(workspace: &Workspace, call: &mut AgentCall) {
    let resolve = |path: &PathBuf| match workspace.resolve_from(&workspace.workdir, path, FileAccess::Write) {
        Ok(place) => place,
        // A path that cannot be resolved counts as outside.
        Err(_) => ResolvedPath { path: path.clone(), inside: false, is_credential: false, link: None },
    };
    let mut places: Vec<_> = call.preview.paths.iter().map(resolve).collect();
    call.preview.paths = places.iter().map(|place| place.path.clone()).collect();
    call.caution = match call.preview.kind {
        CallKind::Read | CallKind::Search => caution::of_reading(workspace, &places),
        CallKind::Edit => caution::of_writing(workspace, &places),
        CallKind::Execute | CallKind::Other => None,
    };
    match call.preview.kind {
        CallKind::Read | CallKind::Search => call.reach.reads.extend(places.iter().flat_map(ResolvedPath::names)),
        CallKind::Edit => call.reach.writes.extend(places.iter().flat_map(ResolvedPath::names)),
        CallKind::Execute | CallKind::Other => {}
    }
    let url = call.arguments["url"].as_str().and_then(|url| web::parse_url(url).ok());
    if call.tool.to_lowercase().contains("fetch") && !call.tool.starts_with("mcp") {
        call.reach.host = url.as_ref().map(web::host_of);
    }
    if call.preview.kind == CallKind::Execute {
        let analysis = shell::analyse(workspace, &call.preview.title);
        call.caution = caution::of_command(workspace, &analysis);
        call.kinds = analysis.line.kinds();
        call.redirects = analysis.line.writes;
        call.reach = shell::reach_of(workspace, &call.preview.title, &analysis);
        call.shell = Some(analysis.line);
        places.extend(analysis.redirects);
    }
    call.outside = places.into_iter().find(|place| !place.inside).map(|place| place.path);
}
