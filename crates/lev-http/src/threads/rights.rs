//! Notes in a thread's tags what its server let it do, so that another server can compare that with its own flags.

use std::collections::BTreeSet;

use lev_protocol::RunSummary;
use sha2::{Digest, Sha256};

use crate::Options;

const PERMISSIONS_TAG: &str = "http.liberties";
const RESTRICTIONS_TAG: &str = "http.restraints";

/// What the server lets through: its agent, the flags that widen rights, its allowed tools and its allowed hosts.
fn permissions(options: &Options) -> BTreeSet<String> {
    let spawn = &options.template;
    let flags = [
        ("--yolo", spawn.yolo),
        ("--sandbox", spawn.sandbox == Some(true)),
        ("--no-sandbox", spawn.sandbox == Some(false)),
        ("--sandbox-network", spawn.sandbox_network),
        ("--keep-jobs", spawn.keep_jobs),
        ("--via", spawn.via.is_some()),
    ];
    let mut digests: BTreeSet<_> = spawn.allow.iter().map(|tool| digest(tool)).collect();
    digests.insert(digest(&format!("--agent {}", options.agent_name)));
    digests.extend(spawn.allow_hosts.iter().map(|host| digest(&format!("--allow-host {host}"))));
    digests.extend(spawn.until.iter().map(|command| digest(&format!("--until {command}"))));
    for (flag, is_given) in flags {
        if is_given {
            digests.insert(digest(flag));
        }
    }
    digests
}

/// What the server holds back: the sandbox, and the tools that need a role.
fn restrictions(options: &Options) -> BTreeSet<String> {
    let spawn = &options.template;
    let mut digests: BTreeSet<_> = spawn.always_ask.iter().map(|tool| digest(tool)).collect();
    if spawn.sandbox == Some(true) {
        digests.insert(digest("--sandbox"));
    }
    digests
}

/// A digest that is short, so that many fit in a tag. That is safe because no request chooses a name.
fn digest(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..3])
}

/// The tags that record this server's rights on a new thread.
pub fn tags(options: &Options) -> [(&'static str, String); 2] {
    [(PERMISSIONS_TAG, join_digests(permissions(options))), (RESTRICTIONS_TAG, join_digests(restrictions(options)))]
}

fn join_digests(digests: BTreeSet<String>) -> String {
    Vec::from_iter(digests).join(" ")
}

fn digests_in_tag(run: &RunSummary, tag: &str) -> BTreeSet<String> {
    match run.tags.get(tag) {
        Some(value) => value.split_whitespace().map(str::to_owned).collect(),
        None => BTreeSet::new(),
    }
}

/// Whether a new thread of this server could do all that the run can.
pub fn are_given(run: &RunSummary, options: &Options) -> bool {
    digests_in_tag(run, PERMISSIONS_TAG).is_subset(&permissions(options))
        && digests_in_tag(run, RESTRICTIONS_TAG).is_superset(&restrictions(options))
        && run.workdir.starts_with(&options.template.workdir)
}
