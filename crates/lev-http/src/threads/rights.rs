//! Notes in a thread's tags what its server let it do, so that another server can compare that with its own flags.

use std::collections::BTreeSet;

use lev_protocol::RunSummary;
use sha2::{Digest, Sha256};

use crate::Options;

const PERMISSIONS_TAG: &str = "http.liberties";
const RESTRICTIONS_TAG: &str = "http.restraints";

/// What the server lets through: its agent, the flags that widen rights, and the tools of `--allow`.
fn permissions(options: &Options) -> BTreeSet<String> {
    let spawn = &options.template;
    let flags = [
        ("--yolo", spawn.yolo),
        ("--sandbox", spawn.sandbox == Some(true)),
        ("--no-sandbox", spawn.sandbox == Some(false)),
        ("--sandbox-network", spawn.sandbox_network),
        ("--via", spawn.via.is_some()),
    ];
    let given = flags.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag));
    let agent = format!("--agent {}", options.agent_name);
    given.chain([agent.as_str()]).chain(spawn.allow.iter().map(String::as_str)).map(digest).collect()
}

/// What it holds back: the sandbox, and the tools that need a role.
fn restrictions(options: &Options) -> BTreeSet<String> {
    let sandbox = (options.template.sandbox == Some(true)).then_some("--sandbox");
    options.template.always_ask.iter().map(String::as_str).chain(sandbox).map(digest).collect()
}

/// Short, so that many fit a tag. No request chooses a name.
fn digest(name: &str) -> String {
    Sha256::digest(name)[..3].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn tags(options: &Options) -> [(&'static str, String); 2] {
    [(PERMISSIONS_TAG, permissions(options)), (RESTRICTIONS_TAG, restrictions(options))]
        .map(|(name, digests)| (name, Vec::from_iter(digests).join(" ")))
}

/// Whether a new thread of this server could do all that the run can.
pub fn are_given(run: &RunSummary, options: &Options) -> bool {
    let noted = |name| -> BTreeSet<String> {
        run.tags.get(name).into_iter().flat_map(|it| it.split_whitespace()).map(str::to_owned).collect()
    };
    noted(PERMISSIONS_TAG).is_subset(&permissions(options))
        && noted(RESTRICTIONS_TAG).is_superset(&restrictions(options))
        && run.workdir.starts_with(&options.template.workdir)
}
