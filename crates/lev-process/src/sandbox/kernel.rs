//! Puts this process into its cell and under Landlock and seccomp, and takes root's powers from it.
//!
//! Invariant: a rule is attached to the very path that was judged. A link that has appeared since grants nothing.

use std::error::Error;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::OnceLock;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, LandlockStatus, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, ThreadNameSpaceType};

use super::bounds::{Bounds, ReadRight};
use super::cell::CellEntry;
use super::cell::keeper::own_mount_namespace;
use super::{ABI_SIGNALS, ABI_UNIX_SOCKETS, Confinement, filter};

/// The devices that stay open. A command has no terminal, so `/dev/tty`
/// gives it the same error as outside the sandbox.
const HARMLESS_DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const OVERLAY_FILE_SYSTEM: u32 = 0x794c_7630;

/// The kernel's Landlock ABI, if both Landlock and seccomp work. A thread that ends at once tries them on itself.
pub fn abi() -> Result<u32, String> {
    static KNOWN: OnceLock<u32> = OnceLock::new();
    if let Some(abi) = KNOWN.get() {
        return Ok(*abi);
    }
    let trial = std::thread::Builder::new().spawn(try_on_this_thread);
    let trial = trial.map_err(|error| format!("cannot start a thread to try the sandbox: {error}; try again"))?;
    let abi = trial.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    Ok(*KNOWN.get_or_init(|| abi))
}

fn try_on_this_thread() -> Result<u32, String> {
    let status = Ruleset::default()
        .handle_access(AccessFs::Execute)
        .and_then(Ruleset::create)
        .and_then(|ruleset| ruleset.restrict_self())
        .map_err(|error| format!("the kernel refuses Landlock rules ({error}); run without the sandbox"))?;
    let abi = match status.landlock {
        LandlockStatus::Available { effective_abi, kernel_abi } => {
            kernel_abi.map_or(effective_abi as u32, i32::cast_unsigned)
        }
        LandlockStatus::NotEnabled => {
            return Err("Landlock is turned off; add `landlock` to the kernel's `lsm=` boot parameter".into());
        }
        LandlockStatus::NotImplemented => {
            return Err("this system has no Landlock; use Linux 5.13 or newer with CONFIG_SECURITY_LANDLOCK, \
                            and in a container allow the landlock system calls"
                .into());
        }
    };
    filter::try_out().map_err(|error| format!("seccomp does not work here ({error}); run without the sandbox"))?;
    Ok(abi)
}

/// Confines the calling thread for good, and so the program that it becomes. After an error, run nothing.
///
/// It must be the process's only thread. `abi` is the one that the command gets. `protected` holds the processes, and
/// negated the groups, to keep signals from where Landlock cannot.
pub fn enter(confinement: &Confinement, abi: u32, scratch: Option<&Path>, protected: &[i32]) -> Result<(), String> {
    // Rights of later ABIs stay unhandled until they are understood here.
    let abi = abi.min(ABI_UNIX_SOCKETS);
    let bounds = confinement.bounds()?;
    // A descriptor that the daemon inherited would be a way out that no rule sees.
    close_fds::set_fds_cloexec(3, &[]);

    let no_rules = |error| format!("cannot apply the Landlock rules: {error}");
    let mut rules = Rules::new(abi, confinement.read_only).map_err(no_rules)?;
    // What a cell shows in a folder of its own is granted with that folder, so it needs no rule for each entry.
    let cells_own = confinement.cell.as_ref().map(CellEntry::own_roots).unwrap_or_default();
    rules.grant_outside(&bounds, &cells_own, scratch).map_err(no_rules)?;
    let mut protected = protected.to_vec();
    if let Some(cell) = &confinement.cell {
        rules.grant_cells_files(cell).map_err(no_rules)?;
        join(cell, &confinement.workdir).map_err(|error| format!("cannot enter the sandbox: {error}"))?;
        rules.grant_cells_mounts(cell).map_err(no_rules)?;
        protected.push(cell.keeper.pid);
    }
    rules.enforce().map_err(no_rules)?;

    drop_capabilities().map_err(|error| format!("cannot drop capabilities: {error}"))?;
    filter::apply(abi, confinement, &protected).map_err(|error| format!("cannot apply the seccomp filter: {error}"))
}

/// Moves this process into the keeper's namespaces.
fn join(cell: &CellEntry, workdir: &Path) -> io::Result<()> {
    let gone = || io::Error::other("its keeper has gone");
    let keeper = rustix::process::pidfd_open(Pid::from_raw(cell.keeper.pid).ok_or_else(gone)?, PidfdFlags::empty())?;
    let mut namespaces = ThreadNameSpaceType::MOUNT | ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION;
    namespaces.set(ThreadNameSpaceType::USER, cell.has_user_namespace);
    namespaces.set(ThreadNameSpaceType::NETWORK, cell.has_own_network);
    rustix::thread::move_into_thread_name_spaces(keeper.as_fd(), namespaces)?;
    if own_mount_namespace()? != cell.keeper.mount_namespace {
        return Err(gone());
    }
    std::env::set_current_dir(workdir)
}

type RuleResult<T = ()> = Result<T, Box<dyn Error>>;

/// A Landlock ruleset that is being filled. A rule holds for a file wherever that is mounted.
struct Rules {
    ruleset: RulesetCreated,
    level: ABI,
    read: BitFlags<AccessFs>,
    /// What a command may do in a folder that is the run's own, and in one that other programs use too.
    own: BitFlags<AccessFs>,
    shared: BitFlags<AccessFs>,
}

impl Rules {
    fn new(abi: u32, read_only: bool) -> RuleResult<Self> {
        let level = ABI::from(abi.cast_signed());
        let all = AccessFs::from_all(level);
        let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(all)?;
        if abi >= ABI_SIGNALS {
            ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        }
        let read = AccessFs::from_read(level);
        let own = if read_only { read } else { all & !(AccessFs::MakeChar | AccessFs::MakeBlock) };
        Ok(Self { ruleset: ruleset.create()?, level, read, own, shared: own & !AccessFs::ResolveUnix })
    }

    fn grant_outside(&mut self, bounds: &Bounds, left_out: &[&Path], scratch: Option<&Path>) -> RuleResult {
        for (path, right) in bounds.read_rights(left_out) {
            match right {
                ReadRight::Everything => self.grant(&path, self.read)?,
                ReadRight::Names => self.grant(&path, AccessFs::ReadDir.into())?,
            }
        }
        if let Some(scratch) = scratch {
            self.grant(scratch, AccessFs::from_all(self.level) & !(AccessFs::MakeChar | AccessFs::MakeBlock))?;
        }
        for (index, path) in bounds.writable.iter().enumerate() {
            self.grant(path, if index == 0 { self.own } else { self.shared })?;
        }
        for device in HARMLESS_DEVICES {
            self.grant(Path::new(device), AccessFs::from_all(self.level) & !AccessFs::ResolveUnix)?;
        }
        Ok(())
    }

    /// These are named by their paths outside, so that nothing else is granted if one's mount has been lost.
    fn grant_cells_files(&mut self, cell: &CellEntry) -> RuleResult {
        if let Some(tmp) = &cell.tmp {
            self.grant(tmp, self.own)?;
        }
        for folder in &cell.private_folders {
            self.grant(folder, self.own)?;
        }
        for stand_in in std::fs::read_dir(&cell.stand_ins)? {
            self.grant(&stand_in?.path(), self.read)?;
        }
        Ok(())
    }

    /// These exist only in the cell.
    fn grant_cells_mounts(&mut self, cell: &CellEntry) -> RuleResult {
        self.grant(Path::new("/dev"), self.own)?;
        self.grant(Path::new("/run"), self.read)?;
        for cache in &cell.overlays {
            if rustix::fs::statfs(cache).is_ok_and(|system| system.f_type as u32 == OVERLAY_FILE_SYSTEM) {
                self.grant(cache, self.own)?;
            }
        }
        Ok(())
    }

    fn grant(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> RuleResult {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let handle = match rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Ok(handle) => handle,
            Err(error @ (Errno::NOSYS | Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => return Err(error.into()),
            // It is a link, gone, or out of the user's reach. Leaving it out only grants less.
            Err(_) => return Ok(()),
        };
        let Ok(status) = rustix::fs::fstat(&handle) else { return Ok(()) };
        let is_folder = FileType::from_raw_mode(status.st_mode).is_dir();
        let rights = if is_folder { rights } else { rights & AccessFs::from_file(self.level) };
        if !rights.is_empty() {
            // The kernel takes no rule on a few special mounts, and leaving one out only grants less.
            let _ = (&mut self.ruleset).add_rule(PathBeneath::new(handle, rights));
        }
        Ok(())
    }

    fn enforce(self) -> RuleResult {
        match self.ruleset.restrict_self()?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            RulesetStatus::PartiallyEnforced | RulesetStatus::NotEnforced => Err("the kernel left some out".into()),
        }
    }
}

/// Whether this process can make namespaces without a user namespace, as root outside a container can.
pub fn may_make_namespaces() -> bool {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN | CapabilitySet::SYS_CHROOT;
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
}

/// Makes the file by which an overlay's layer hides what the layers below have under that name.
pub fn create_whiteout(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?)
}

/// Gives up root's powers. `no_new_privs` keeps the next program from getting them back.
fn drop_capabilities() -> rustix::io::Result<()> {
    // Root in a container often works in a folder of another user. Landlock binds it all the same.
    let kept = rustix::thread::capabilities(None)?.permitted & CapabilitySet::DAC_OVERRIDE;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)
}
