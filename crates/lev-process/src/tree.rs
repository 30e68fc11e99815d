//! The process tree, which each platform shows in its own way.

use std::collections::HashMap;
use std::io;

use rustix::process::{Pid, Signal, getpid, getppid, kill_process};

/// Deeper than any real tree. It ends a walk that pid reuse has bent into a loop.
const MAX_DEPTH: usize = 4096;

/// One line of the system's list of processes.
struct ListedProcess {
    pid: u32,
    parent: u32,
}

/// `pid` and its ancestors, nearest first.
pub(crate) fn lineage(pid: u32) -> io::Result<Vec<u32>> {
    let mut lineage = vec![pid];
    while let Some(&last) = lineage.last()
        && last > 1
        && lineage.len() < MAX_DEPTH
    {
        match platform::parent(last) {
            Ok(parent) => lineage.push(parent),
            Err(error) if last == pid => return Err(error),
            Err(_) => {
                let child = lineage[lineage.len() - 2];
                if platform::parent(child).ok() == Some(last) {
                    // It is another user's and hidden from us, so nothing above it is a supervisor of ours.
                    break;
                }
                // The ancestor has just exited, and its children have a new parent.
                lineage.pop();
            }
        }
    }
    Ok(lineage)
}

/// All processes below `root`. Parents come before their children.
pub(crate) fn descendants(root: u32) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for process in platform::all() {
        children.entry(process.parent).or_default().push(process.pid);
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Kills every process in the session that `leader` started.
pub(crate) fn kill_session(leader: u32) {
    for process in platform::all() {
        if let Some(pid) = Pid::from_raw(process.pid.cast_signed())
            && platform::session(pid) == Some(leader)
        {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

/// What a confined program must not signal: this process and its parent, and their groups. A group is a negative
/// number, the way `kill` names it.
pub(crate) fn protected_targets() -> Vec<i32> {
    let mut targets = Vec::new();
    for pid in [Some(getpid()), getppid()].into_iter().flatten() {
        targets.push(pid.as_raw_pid());
        if let Some(group @ 1..) = platform::group(pid) {
            targets.push(-group.cast_signed());
        }
    }
    targets
}

pub(crate) use platform::adopt_orphans;
pub use platform::{own_binary, own_group};

#[cfg(target_os = "linux")]
mod platform {
    use std::io;

    use super::ListedProcess;

    /// The fields of `/proc/PID/stat`, counted from the one after the program's name.
    const PARENT_FIELD: usize = 1;
    const GROUP_FIELD: usize = 2;
    const SESSION_FIELD: usize = 3;

    /// The path of the running program. It leads to this very build even after an upgrade has replaced the file.
    pub fn own_binary() -> io::Result<std::path::PathBuf> {
        Ok("/proc/self/exe".into())
    }

    /// This process's group. It is 0 if the leader is outside our namespace, which `getpgrp` cannot return.
    pub fn own_group() -> io::Result<u32> {
        stat_field(std::process::id(), GROUP_FIELD)
    }

    pub fn adopt_orphans() -> io::Result<()> {
        Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
    }

    pub fn parent(pid: u32) -> io::Result<u32> {
        stat_field(pid, PARENT_FIELD)
    }

    pub fn session(pid: rustix::process::Pid) -> Option<u32> {
        stat_field(pid.as_raw_pid().cast_unsigned(), SESSION_FIELD).ok()
    }

    /// It is 0 for a group whose leader is outside our namespace.
    pub fn group(pid: rustix::process::Pid) -> Option<u32> {
        stat_field(pid.as_raw_pid().cast_unsigned(), GROUP_FIELD).ok()
    }

    fn stat_field(pid: u32, index: usize) -> io::Result<u32> {
        let stat = std::fs::read(format!("/proc/{pid}/stat"))?;
        // The program's name comes first, in brackets, and may hold any byte.
        let fields = String::from_utf8_lossy(stat.rsplit(|byte| *byte == b')').next().unwrap_or_default());
        fields
            .split_whitespace()
            .nth(index)
            .and_then(|field| field.parse().ok())
            .ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn all() -> Vec<ListedProcess> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter_map(|pid| Some(ListedProcess { pid, parent: parent(pid).ok()? })).collect()
    }
}

/// There are no subreapers here, so a process whose parent has exited is out of reach.
#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;

    use super::ListedProcess;

    pub fn own_binary() -> io::Result<std::path::PathBuf> {
        std::env::current_exe()
    }

    pub fn own_group() -> io::Result<u32> {
        Ok(rustix::process::getpgrp().as_raw_pid().cast_unsigned())
    }

    pub fn adopt_orphans() -> io::Result<()> {
        Ok(())
    }

    pub fn session(pid: rustix::process::Pid) -> Option<u32> {
        Some(rustix::process::getsid(Some(pid)).ok()?.as_raw_pid().cast_unsigned())
    }

    pub fn group(pid: rustix::process::Pid) -> Option<u32> {
        Some(rustix::process::getpgid(Some(pid)).ok()?.as_raw_pid().cast_unsigned())
    }

    pub fn parent(pid: u32) -> io::Result<u32> {
        all()
            .into_iter()
            .find(|process| process.pid == pid)
            .map(|process| process.parent)
            .ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn all() -> Vec<ListedProcess> {
        let listing = std::process::Command::new("/bin/ps").args(["-axo", "pid=,ppid="]).output();
        let listing = listing.map(|listing| String::from_utf8_lossy(&listing.stdout).into_owned()).unwrap_or_default();
        let parse = |line: &str| {
            let mut fields = line.split_whitespace().map(str::parse);
            Some(ListedProcess { pid: fields.next()?.ok()?, parent: fields.next()?.ok()? })
        };
        listing.lines().filter_map(parse).collect()
    }
}
