//! Confines a command with the kernel's own means: Landlock for files, and seccomp for what Landlock leaves open.
//!
//! The supervisor stays outside. It starts `lev` once more, and that process confines itself and becomes the shell.
//!
//! Invariant: a command runs with all of its confinement or not at all.

mod bounds;
pub mod credentials;
#[cfg(target_os = "linux")]
mod filter;
#[cfg(target_os = "linux")]
mod kernel;
pub(crate) mod scratch;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use bounds::Bounds;
pub(crate) use kernel::enter;

/// The Landlock ABIs from which the kernel can judge a move between folders, a truncation, a signal, and the path of a
/// Unix socket.
const ABI_MOVES: u32 = 2;
#[cfg(target_os = "linux")]
const ABI_TRUNCATION: u32 = 3;
const ABI_SIGNALS: u32 = 6;
const ABI_UNIX_SOCKETS: u32 = 9;

/// What programs print when the sandbox has refused them something, in lower case.
const SURE_SIGNS: &[&str] = &[": permission denied", ": operation not permitted", "could not resolve host"];
/// These are also found in ordinary text, so they count only when a command has failed.
const SIGNS_OF_REFUSAL: &[&str] = &[
    "permission denied",
    "operation not permitted",
    "could not write index",
    "read-only",
    "eacces",
    "eperm",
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

/// What a command may reach. All paths are absolute.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    pub workdir: PathBuf,
    pub lev_home: PathBuf,
    /// The control socket, which may lie outside lev's home.
    pub socket: PathBuf,
    /// The caller's `$HOME`, where the well-known credentials are hidden.
    pub home: PathBuf,
    /// Files and folders that may be changed besides the workdir.
    pub writable: Vec<PathBuf>,
    /// What may be read although it lies in a hidden folder, or is one of the well-known credentials.
    pub readable: Vec<PathBuf>,
    /// What may not be read, besides lev's home and the well-known credentials.
    pub hidden: Vec<PathBuf>,
    pub network: bool,
    /// Acts as if the kernel had no newer Landlock ABI than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_abi: Option<u32>,
}

impl Confinement {
    /// Follows the links in its paths as they are now. It blocks on the disk, so keep the result to judge many paths.
    pub fn bounds(&self) -> Result<Bounds, String> {
        Bounds::of(self)
    }

    /// The Landlock ABI that a command gets.
    fn abi(&self) -> Result<u32, String> {
        match kernel::abi()?.min(self.max_abi.unwrap_or(u32::MAX)) {
            0 => Err("the Landlock ABI is limited to 0, which confines nothing; raise the limit".into()),
            abi => Ok(abi),
        }
    }

    /// What to tell the model about a command with this `output`, if the sandbox may have stopped it.
    pub fn explain(&self, line: &str, output: &str, has_failed: bool) -> Option<String> {
        let output = output.to_ascii_lowercase();
        let signs = if has_failed { SIGNS_OF_REFUSAL } else { SURE_SIGNS };
        // Git cannot write its own folder from a worktree, and some of its commands then fail without a word.
        let in_worktree = lev_protocol::Home::at(&self.lev_home).worktree_of(&self.workdir).is_some();
        let is_git_barred = has_failed && in_worktree && line.contains("git ") && output.trim().is_empty();
        if !is_git_barred && !signs.iter().any(|sign| output.contains(sign)) {
            return None;
        }

        let writable: String = self.writable.iter().map(|path| format!(", {}", path.display())).collect();
        let network = if self.network { "can use the network" } else { "has no network, not even localhost" };
        Some(format!(
            "[This command ran in a sandbox, which may be why it failed. It can write only to the workdir\
             {writable} and $TMPDIR, cannot read credentials or lev's home, cannot reach Unix sockets outside, \
             and {network}. If it needs more, call shell again with `outside_sandbox: true` to ask the user.]"
        ))
    }
}

/// Whether exactly this confinement can be had here. The error gives the cause and the fix. It blocks on the disk.
pub fn check(confinement: &Confinement) -> Result<(), String> {
    confinement.abi()?;
    confinement.bounds().map(drop)
}

/// One line on what this system offers, and what a confined command gives up or gets away with on it.
pub fn describe_support() -> String {
    kernel::abi().map_or_else(|why| format!("not available: {why}"), describe)
}

fn describe(abi: u32) -> String {
    let gaps = [
        (ABI_UNIX_SOCKETS, "; commands cannot open Unix sockets of their own"),
        (ABI_SIGNALS, "; commands can signal your other processes"),
        (ABI_MOVES, "; commands cannot rename or link a file into another folder, which some compilers need"),
    ];
    let gaps: String = gaps.into_iter().filter(|(closed_in, _)| abi < *closed_in).map(|(_, gap)| gap).collect();
    format!("Landlock ABI {abi} with seccomp{gaps}")
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    const NO_SUPPORT: &str = "the sandbox needs Linux; run without it, or run lev in a Linux virtual machine";

    pub fn abi() -> Result<u32, String> {
        Err(NO_SUPPORT.into())
    }

    pub fn enter(_: &super::Confinement, _: &std::path::Path, _: &[i32]) -> Result<(), String> {
        Err(NO_SUPPORT.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_description_names_what_an_older_kernel_lacks() {
        assert_eq!(describe(9), "Landlock ABI 9 with seccomp");
        assert_eq!(describe(6), "Landlock ABI 6 with seccomp; commands cannot open Unix sockets of their own");
        assert_eq!([5, 2, 1].map(|abi| describe(abi).matches(';').count()), [2, 2, 3]);
    }
}
