//! The process tree, which each platform shows in its own way.

use std::collections::HashMap;
use std::io;

/// Deeper than any real tree. It ends a walk that pid reuse has bent into a loop.
const MAX_DEPTH: usize = 4096;

/// `pid` and its ancestors, nearest first.
pub(crate) fn lineage(pid: u32) -> io::Result<Vec<u32>> {
    let mut lineage = vec![pid];
    while let Some(&last) = lineage.last().filter(|last| **last > 1 && lineage.len() < MAX_DEPTH) {
        match platform::parent(last) {
            Ok(parent) => lineage.push(parent),
            Err(error) if last == pid => return Err(error),
            // The ancestor has just exited, and its children have a new parent.
            Err(_) if platform::parent(lineage[lineage.len() - 2]).ok() != Some(last) => drop(lineage.pop()),
            // It is another user's and hidden from us, so nothing above it is a supervisor of ours.
            Err(_) => break,
        }
    }
    Ok(lineage)
}

/// Parents come before their children.
pub(crate) fn descendants(root: u32) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for (pid, parent) in platform::all() {
        children.entry(parent).or_default().push(pid);
    }
    let (mut found, mut next) = (children.remove(&root).unwrap_or_default(), 0);
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Kills every process in the session that `leader` started.
pub(crate) fn kill_session(leader: u32) {
    use rustix::process::{Pid, Signal, kill_process};
    let pids = platform::all().into_iter().filter_map(|(pid, _)| Pid::from_raw(pid.cast_signed()));
    for pid in pids.filter(|pid| platform::session(*pid) == Some(leader)) {
        let _ = kill_process(pid, Signal::KILL);
    }
}

/// This process and its parent, and their groups as negative numbers, the way `kill` names them.
pub(crate) fn keepers() -> Vec<i32> {
    let pids = [Some(rustix::process::getpid()), rustix::process::getppid()].into_iter().flatten();
    let group = |pid: rustix::process::Pid| platform::group(pid).filter(|group| *group > 0).map(|id| -id.cast_signed());
    pids.flat_map(|pid| [Some(pid.as_raw_pid()), group(pid)]).flatten().collect()
}

pub(crate) use platform::adopt_orphans;
pub use platform::{own_binary, own_group};

#[cfg(target_os = "linux")]
mod platform {
    use std::io;

    /// Still this very build after an upgrade has replaced the file.
    pub fn own_binary() -> io::Result<std::path::PathBuf> {
        Ok("/proc/self/exe".into())
    }

    /// It is 0 if the group's leader is outside our namespace, a value that `getpgrp` cannot return.
    pub fn own_group() -> io::Result<u32> {
        stat_field(std::process::id(), 2)
    }

    pub fn adopt_orphans() -> io::Result<()> {
        Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
    }

    pub fn parent(pid: u32) -> io::Result<u32> {
        stat_field(pid, 1)
    }

    pub fn session(pid: rustix::process::Pid) -> Option<u32> {
        stat_field(pid.as_raw_pid().cast_unsigned(), 3).ok()
    }

    /// It is 0 for a group whose leader is outside our namespace.
    pub fn group(pid: rustix::process::Pid) -> Option<u32> {
        stat_field(pid.as_raw_pid().cast_unsigned(), 2).ok()
    }

    /// Counted from the field after the program's name.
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

    pub fn all() -> Vec<(u32, u32)> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter_map(|pid| Some((pid, parent(pid).ok()?))).collect()
    }
}

/// There are no subreapers here, so a process whose parent has exited is out of reach.
#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;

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
            .find(|(listed, _)| *listed == pid)
            .map(|(_, parent)| parent)
            .ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn all() -> Vec<(u32, u32)> {
        let listing = std::process::Command::new("/bin/ps").args(["-axo", "pid=,ppid="]).output();
        let listing = listing.map(|listing| String::from_utf8_lossy(&listing.stdout).into_owned()).unwrap_or_default();
        let pair = |line: &str| {
            let mut fields = line.split_whitespace().map(str::parse);
            Some((fields.next()?.ok()?, fields.next()?.ok()?))
        };
        listing.lines().filter_map(pair).collect()
    }
}
