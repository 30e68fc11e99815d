//! Puts this process under Landlock and seccomp, and takes root's powers from it.
//!
//! Invariant: a rule is attached to the very path that was judged. A link that has appeared since grants nothing.

use std::error::Error;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, LandlockStatus, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::bounds::{Bounds, ReadRight};
use super::{ABI_SIGNALS, ABI_UNIX_SOCKETS, Confinement, filter};

/// The devices that stay open. A command has no terminal, so `/dev/tty`
/// gives it the same error as outside the sandbox.
const HARMLESS_DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// The kernel's Landlock ABI, if both Landlock and seccomp work. A thread that ends at once tries them on itself.
pub fn abi() -> Result<u32, String> {
    let trial = std::thread::Builder::new().spawn(try_on_this_thread);
    let trial = trial.map_err(|error| format!("cannot start a thread to try the sandbox: {error}; try again"))?;
    trial.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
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
/// `protected` holds the processes, and negated the groups, to keep signals from where Landlock cannot.
pub fn enter(confinement: &Confinement, scratch: &Path, protected: &[i32]) -> Result<(), String> {
    // Rights of later ABIs stay unhandled until they are understood here.
    let abi = confinement.abi()?.min(ABI_UNIX_SOCKETS);
    let bounds = confinement.bounds()?;
    // A descriptor that the daemon inherited would be a way out that no rule sees.
    close_fds::set_fds_cloexec(3, &[]);
    restrict_files(&bounds, scratch, abi).map_err(|error| format!("cannot apply the Landlock rules: {error}"))?;
    drop_capabilities().map_err(|error| format!("cannot drop capabilities: {error}"))?;
    filter::apply(abi, confinement.network, protected)
        .map_err(|error| format!("cannot apply the seccomp filter: {error}"))
}

fn restrict_files(bounds: &Bounds, scratch: &Path, abi: u32) -> Result<(), Box<dyn Error>> {
    let level = ABI::from(abi.cast_signed());
    let all = AccessFs::from_all(level);
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(all)?;
    if abi >= ABI_SIGNALS {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    let mut ruleset = ruleset.create()?;
    let mut grant = |path: &Path, rights: BitFlags<AccessFs>| -> Result<(), Box<dyn Error>> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let handle = match rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Ok(handle) => handle,
            Err(error @ (Errno::NOSYS | Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => return Err(error.into()),
            // It is a link, gone, or out of the user's reach. Leaving it out only grants less.
            Err(_) => return Ok(()),
        };
        let Ok(status) = rustix::fs::fstat(&handle) else { return Ok(()) };
        let is_folder = FileType::from_raw_mode(status.st_mode).is_dir();
        let rights = if is_folder { rights } else { rights & AccessFs::from_file(level) };
        if !rights.is_empty() {
            // The kernel takes no rule on a few special mounts, and leaving one out only grants less.
            let _ = (&mut ruleset).add_rule(PathBeneath::new(handle, rights));
        }
        Ok(())
    };
    for (path, right) in bounds.read_rights() {
        match right {
            ReadRight::Everything => grant(&path, AccessFs::from_read(level))?,
            ReadRight::Names => grant(&path, AccessFs::ReadDir.into())?,
        }
    }
    let own = all & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let shared = own & !AccessFs::ResolveUnix;
    grant(scratch, own)?;
    for (index, path) in bounds.writable.iter().enumerate() {
        grant(path, if index == 0 { own } else { shared })?;
    }
    for device in HARMLESS_DEVICES {
        grant(Path::new(device), shared)?;
    }
    match ruleset.restrict_self()?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        RulesetStatus::PartiallyEnforced | RulesetStatus::NotEnforced => Err("the kernel left some out".into()),
    }
}

/// Gives up root's powers. `no_new_privs` keeps the next program from getting them back.
fn drop_capabilities() -> rustix::io::Result<()> {
    // Root in a container often works in a folder of another user. Landlock binds it all the same.
    let kept = rustix::thread::capabilities(None)?.permitted & CapabilitySet::DAC_OVERRIDE;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)
}
