//! Confines a command with the kernel's own means: Landlock for files, and seccomp for what Landlock leaves open.
//!
//! The supervisor stays outside. It starts `lev` once more, and that process confines itself and becomes the shell.
//! Where the system has bubblewrap, it first enters the run's [cell].
//!
//! Invariant: a command runs with all of its confinement or not at all.

mod bounds;
pub mod cell;
pub mod credentials;
#[cfg(target_os = "linux")]
mod filter;
#[cfg(target_os = "linux")]
mod kernel;
mod limits;
pub(crate) mod scratch;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use bounds::Bounds;
use cell::CellEntry;
pub(crate) use kernel::enter;
pub use scratch::remove_tree;

/// The Landlock ABIs from which the kernel can judge a move between folders, a truncation, a signal, and the path of a
/// Unix socket.
const ABI_MOVES: u32 = 2;
#[cfg(target_os = "linux")]
const ABI_TRUNCATION: u32 = 3;
const ABI_SIGNALS: u32 = 6;
const ABI_UNIX_SOCKETS: u32 = 9;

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
    /// Those of the hidden folders whose names may be listed all the same, so that the folders above them can be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listable: Vec<PathBuf>,
    /// What a cell is to show although it lies under `/tmp` or `/run`, such as a folder on `PATH`.
    pub visible: Vec<PathBuf>,
    /// Whether it has the system's whole network.
    pub network: bool,
    /// It may change nothing but a temporary folder, and open no socket, whatever else is said here.
    pub read_only: bool,
    /// The cell that it runs in.
    pub cell: Option<CellEntry>,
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
    pub(crate) fn abi(&self) -> Result<u32, String> {
        match kernel::abi()?.min(self.max_abi.unwrap_or(u32::MAX)) {
            0 => Err("the Landlock ABI is limited to 0, which confines nothing; raise the limit".into()),
            abi => Ok(abi),
        }
    }

    /// Whether a command needs a temporary folder of its own.
    pub(crate) fn needs_scratch(&self) -> bool {
        self.cell.is_none()
    }
}

/// Whether exactly this confinement can be had here. The error gives the cause and the fix. It blocks on the disk.
pub fn check(confinement: &Confinement) -> Result<(), String> {
    confinement.abi()?;
    confinement.bounds().map(drop)
}

/// One line on what this system offers, and what a confined command gives up or gets away with on it.
pub fn describe_support(has_cells: bool) -> String {
    kernel::abi().map_or_else(|why| format!("not available: {why}"), |abi| describe(abi, has_cells))
}

fn describe(abi: u32, has_cells: bool) -> String {
    let of_sockets = if has_cells {
        "; commands can reach a Unix socket that is made outside while they run"
    } else {
        "; commands cannot open Unix sockets of their own"
    };
    let gaps = [
        (ABI_UNIX_SOCKETS, of_sockets),
        (ABI_SIGNALS, "; commands can signal your other processes"),
        (ABI_MOVES, "; commands cannot rename or link a file into another folder, which some compilers need"),
    ];
    let gaps: String = gaps.into_iter().filter(|(closed_in, _)| abi < *closed_in).map(|(_, gap)| gap).collect();
    let cells = if has_cells { ", in bubblewrap's namespaces" } else { "" };
    format!("Landlock ABI {abi} with seccomp{cells}{gaps}")
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    const NO_SUPPORT: &str = "the sandbox needs Linux; run without it, or run lev in a Linux virtual machine";

    pub fn abi() -> Result<u32, String> {
        Err(NO_SUPPORT.into())
    }

    pub fn enter(_: &super::Confinement, _: u32, _: Option<&std::path::Path>, _: &[i32]) -> Result<(), String> {
        Err(NO_SUPPORT.into())
    }

    pub fn may_make_namespaces() -> bool {
        false
    }

    pub fn create_whiteout(_: &std::path::Path) -> std::io::Result<()> {
        Err(std::io::Error::other(NO_SUPPORT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_description_names_what_an_older_kernel_lacks() {
        assert_eq!(describe(9, false), "Landlock ABI 9 with seccomp");
        assert_eq!(describe(6, false), "Landlock ABI 6 with seccomp; commands cannot open Unix sockets of their own");
        assert_eq!([5, 2, 1].map(|abi| describe(abi, false).matches(';').count()), [2, 2, 3]);
    }
}
