//! Finds the Unix sockets outside a cell that its commands could connect to.
//!
//! A read-only mount does not stop `connect`, and Landlock judges it only from ABI 9, and there not under the cell's
//! own `/tmp`. So a cell covers each such socket with a mount.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{TMP, top_entry};
use crate::sandbox::{ABI_UNIX_SOCKETS, Confinement};

/// How many fields stand before the path in a line of `/proc/net/unix`.
const FIELDS_BEFORE_PATH: usize = 7;

/// A socket that is bound again is another one, and the mount on the old one has gone with it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct HostSocket {
    pub path: PathBuf,
    inode: u64,
    made_at: (i64, i64),
}

/// The sockets that Landlock alone would not keep a command from. Those in the workdir are the run's to use.
pub(super) fn within_reach(confinement: &Confinement) -> Result<Vec<HostSocket>, String> {
    let is_judged = confinement.abi()? >= ABI_UNIX_SOCKETS;
    let shown = confinement.shown_entries();
    let shares_tmp = confinement.shares_tmp();
    if is_judged && !shown.iter().any(|entry| entry.starts_with(TMP)) {
        return Ok(Vec::new());
    }
    let is_within_reach = |path: &Path| {
        let is_in_sight = match top_entry(path) {
            Some(entry) => shown.iter().any(|shown| shown == entry) || (shares_tmp && entry.starts_with(TMP)),
            None => !path.starts_with("/dev"),
        };
        let is_exempt = path.starts_with(&confinement.workdir) || path.starts_with(&confinement.lev_home);
        is_in_sight && !is_exempt && (!is_judged || path.starts_with(TMP))
    };

    let listing =
        std::fs::read("/proc/net/unix").map_err(|error| format!("cannot list the sockets to hide: {error}"))?;
    let listing = String::from_utf8_lossy(&listing);
    let mut paths: Vec<&str> = listing.lines().filter_map(bound_path).collect();
    paths.sort_unstable();
    paths.dedup();

    let mut sockets = Vec::new();
    for path in paths.into_iter().filter_map(|path| Path::new(path).canonicalize().ok()) {
        if is_within_reach(&path)
            && let Ok(file) = path.metadata()
            && file.file_type().is_socket()
        {
            sockets.push(HostSocket { path, inode: file.ino(), made_at: (file.ctime(), file.ctime_nsec()) });
        }
    }
    sockets.sort();
    sockets.dedup();
    Ok(sockets)
}

/// The absolute path in a line of `/proc/net/unix`. It may hold spaces.
fn bound_path(line: &str) -> Option<&str> {
    let mut rest = line;
    for _ in 0..FIELDS_BEFORE_PATH {
        rest = rest.trim_start().split_once(' ')?.1;
    }
    // A job's socket is bound through a descriptor, which means nothing in another process.
    if rest.starts_with('/') && !rest.starts_with("/proc/") { Some(rest) } else { None }
}
