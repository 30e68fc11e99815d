//! Puts a confinement into words for the model, and tells from a command's output whether it has met a limit.

use super::Confinement;

/// What programs print when the sandbox has refused them something, in lower case.
const SURE_SIGNS: &[&str] = &[
    ": permission denied",
    ": operation not permitted",
    "read-only file system",
    "[errno 13]",
    "[errno 1]",
    "eacces: ",
    "erofs: ",
    "(os error 13)",
    "could not resolve host",
    "network is unreachable",
    "failure in name resolution",
];
/// These are also found in ordinary text, so they count only when a command has failed.
const SIGNS_OF_REFUSAL: &[&str] = &[
    "permission denied",
    "operation not permitted",
    "could not write index",
    "read-only",
    "eacces",
    "eperm",
    "erofs",
    "device or resource busy",
    "cross-device link",
    "bad system call",
    "network is unreachable",
    "network unreachable",
    "name resolution",
    "name or service not known",
    "could not resolve",
    "couldn't resolve",
    "could not connect",
    "couldn't connect",
    "cannot connect",
    "failed to connect",
    "eai_again",
    "enotfound",
];

impl Confinement {
    /// Whether the sandbox may have stopped a part of this shell line.
    pub fn may_have_stopped(&self, line: &str, output: &str, has_failed: bool) -> bool {
        // Without a cell, git cannot write its own folder from a worktree, and some of its commands fail without a word.
        let is_git_barred = self.cell.is_none() && self.is_in_worktree() && line.contains("git ");
        if is_git_barred && has_failed && output.trim().is_empty() {
            return true;
        }
        // The status of such a line is only that of its last part.
        let may_hide_failure = line.contains(['|', ';', '\n']);
        let signs = match (has_failed, may_hide_failure) {
            (true, _) => SIGNS_OF_REFUSAL,
            (false, true) => SURE_SIGNS,
            (false, false) => return false,
        };
        let output = output.to_ascii_lowercase();
        signs.iter().any(|sign| output.contains(sign))
    }

    fn is_in_worktree(&self) -> bool {
        lev_protocol::Home::at(&self.lev_home).worktree_of(&self.workdir).is_some()
    }

    /// What a command can and cannot do, in whole sentences. `has_cell` says whether it will run in one.
    pub fn describe_limits(&self, has_cell: bool) -> String {
        if self.read_only {
            return "It can write only to $TMPDIR, cannot read credentials, and has no network.".into();
        }
        let writable: String = self.writable.iter().map(|path| format!(", {}", path.display())).collect();
        let temporary = if has_cell { ", a private /tmp and private package caches" } else { " and $TMPDIR" };
        let git = match (has_cell, self.is_in_worktree()) {
            (true, true) => {
                " Git works, but only commits on the worktree's own branch (lev/...) are kept, and submodules and a \
                 tracked folder of hooks are read-only."
            }
            (true, false) => " The project's existing .git is read-only, so git can read but not add, commit or stash.",
            (false, true) => " Git can read, but not add, commit or stash.",
            (false, false) => "",
        };
        let network = match (has_cell, self.network) {
            (_, true) => "It can use the network.",
            (true, false) => {
                "Its localhost is private, and shared by your commands. Other hosts are reached only through the \
                 proxy in $HTTPS_PROXY, with no DNS or SSH."
            }
            (false, false) => "It has no network, not even localhost.",
        };
        format!(
            "It can write only to the workdir{writable}{temporary}. It cannot read credentials or lev's home, use \
             sudo, or reach Unix sockets outside, such as Docker's.{git} {network}"
        )
    }
}
