//! The seccomp filter: system calls that reach outside where Landlock, or this ABI of it, does not look.
//!
//! Invariant: kinds of socket are allowed by list, so one that a later kernel adds is refused.

use std::collections::BTreeMap;
use std::error::Error;

use libc::c_long;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch, sock_filter,
};

use super::{ABI_SIGNALS, ABI_TRUNCATION, ABI_UNIX_SOCKETS, Confinement};

type FilterResult = Result<(), Box<dyn Error>>;

// Calls this new have one number on every architecture.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;
const X32_SYSCALL_BIT: u32 = 0x4000_0000;
const SOCK_TYPE_MASK: u64 = 0xf;
const F_SETOWN_EX: i32 = 15;
const FIOSETOWN: i32 = 0x8901;
const SIOCSPGRP: i32 = 0x8902;
const FS_IOC_FSSETXATTR: i32 = 0x401c_5820;
const FS_IOC_ENABLE_VERITY: i32 = 0x4080_6685;
/// The calls that change a file's mode, each with the place of the mode among its arguments.
const CHANGES_OF_MODE: &[(c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
];

/// A comparison of one argument of a system call with a value.
#[derive(Clone)]
struct ArgumentTest {
    index: u8,
    size: SeccompCmpArgLen,
    comparison: SeccompCmpOp,
    value: u64,
}

/// A test of an `int`. The kernel reads only its lower half, so the upper half must not sway the filter.
fn int(index: u8, comparison: SeccompCmpOp, value: i32) -> ArgumentTest {
    ArgumentTest { index, size: SeccompCmpArgLen::Dword, comparison, value: value.cast_unsigned().into() }
}

/// System calls that fail with one error. A call is refused if it passes all the tests of any one entry.
#[derive(Default)]
struct RefusedCalls(Vec<(c_long, Vec<ArgumentTest>)>);

impl RefusedCalls {
    fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
    }

    fn when(&mut self, call: c_long, tests: impl IntoIterator<Item = ArgumentTest>) {
        self.0.push((call, tests.into_iter().collect()));
    }

    /// Installs the filter. It also ends a process that makes a call of another architecture, such as 32-bit x86.
    fn apply(self, errno: i32) -> FilterResult {
        let always: Vec<_> = self.0.iter().filter(|(_, tests)| tests.is_empty()).map(|(call, _)| *call).collect();
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for (call, tests) in self.0 {
            // A call that has no rule at all is refused whatever its arguments.
            let of_call = rules.entry(call).or_default();
            if !always.contains(&call) {
                let condition =
                    |test: ArgumentTest| SeccompCondition::new(test.index, test.size, test.comparison, test.value);
                of_call.push(SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?)?);
            }
        }
        let refusal = SeccompAction::Errno(errno.cast_unsigned());
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, architecture()?)?;
        Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
    }
}

fn architecture() -> Result<TargetArch, String> {
    let name = std::env::consts::ARCH;
    name.try_into().map_err(|_| format!("lev has no filter for {name}"))
}

/// Filters the calling thread a little, to learn whether it can be filtered.
pub(super) fn try_out() -> FilterResult {
    architecture()?;
    refuse_x32()
}

pub(super) fn apply(abi: u32, confinement: &Confinement, protected: &[i32]) -> FilterResult {
    let mut denied = RefusedCalls::default();
    // Programs have a fallback for a call that is missing, and for a file system without attributes.
    let mut missing = RefusedCalls::default();
    let mut unsupported = RefusedCalls::default();

    sockets(&mut denied, &Sockets::allowed(abi, confinement));
    // A ring opens sockets with no system call for a filter to see.
    missing.always(&[libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register]);
    other_processes(&mut denied);
    if confinement.cell.is_none() {
        shared_memory_and_queues(&mut denied);
    }
    attributes(&mut denied, &mut unsupported);
    if confinement.read_only {
        modes_and_times(&mut denied);
    }
    if abi < ABI_TRUNCATION {
        truncation(&mut denied, &mut missing);
    }
    if abi < ABI_SIGNALS {
        signals(&mut denied, &mut missing, protected);
    }

    refuse_x32()?;
    denied.apply(libc::EPERM)?;
    missing.apply(libc::ENOSYS)?;
    unsupported.apply(libc::EOPNOTSUPP)
}

/// The kinds of socket that a command may open.
struct Sockets {
    internet: bool,
    unix: bool,
}

impl Sockets {
    fn allowed(abi: u32, confinement: &Confinement) -> Self {
        if confinement.read_only {
            return Self { internet: false, unix: false };
        }
        match &confinement.cell {
            // A cell hides the sockets that have a path. Abstract ones belong to the network namespace.
            Some(cell) => Self { internet: true, unix: cell.has_own_network || abi >= ABI_SIGNALS },
            None => Self { internet: confinement.network, unix: abi >= ABI_UNIX_SOCKETS },
        }
    }
}

fn sockets(denied: &mut RefusedCalls, allowed: &Sockets) {
    let mut families = Vec::new();
    if allowed.internet {
        families.extend([libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]);
        // Resolvers ask this way which addresses the machine has.
        denied.when(libc::SYS_socket, [int(0, Eq, libc::AF_NETLINK), int(2, Ne, libc::NETLINK_ROUTE)]);
    }
    if allowed.unix {
        families.push(libc::AF_UNIX);
    } else {
        // One end of a datagram pair can send to any address. The other two kinds stay with their peer.
        for kind in 0..=SOCK_TYPE_MASK as i32 {
            if kind != libc::SOCK_STREAM && kind != libc::SOCK_SEQPACKET {
                denied.when(libc::SYS_socketpair, [int(1, MaskedEq(SOCK_TYPE_MASK), kind)]);
            }
        }
    }
    denied.when(libc::SYS_socket, families.into_iter().map(|family| int(0, Ne, family)));
    denied.when(libc::SYS_socketpair, [int(0, Ne, libc::AF_UNIX)]);
}

/// Refuses System V objects and message queues, which only a cell has its own of.
fn shared_memory_and_queues(denied: &mut RefusedCalls) {
    denied.always(&[libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl]);
    denied.always(&[libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl]);
    denied.always(&[libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl]);
    denied.always(&[libc::SYS_mq_open, libc::SYS_mq_unlink]);
}

/// Refuses what else a user's processes share without a file: keyrings, terminal input and limits.
fn other_processes(denied: &mut RefusedCalls) {
    denied.always(&[libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]);
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        denied.when(libc::SYS_ioctl, [int(1, Eq, request as i32)]);
    }
    // A lowered limit ends or cripples the supervisor as surely as a signal.
    let sets_limit = ArgumentTest { index: 2, size: SeccompCmpArgLen::Qword, comparison: Ne, value: 0 };
    denied.when(libc::SYS_prlimit64, [int(0, Ne, 0), sets_limit]);
}

/// Refuses the changes of attributes that ordinary work can do without. Landlock does not judge these, and a filter
/// cannot see the path, so they are refused everywhere.
fn attributes(denied: &mut RefusedCalls, unsupported: &mut RefusedCalls) {
    unsupported.always(&[libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, SYS_SETXATTRAT]);
    unsupported.always(&[libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr, SYS_REMOVEXATTRAT]);
    unsupported.always(&[SYS_FILE_SETATTR]);
    for request in [libc::FS_IOC_SETFLAGS as i32, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY] {
        unsupported.when(libc::SYS_ioctl, [int(1, Eq, request)]);
    }
    for &(call, mode) in CHANGES_OF_MODE {
        denied.when(call, [int(mode, MaskedEq(libc::S_ISUID.into()), libc::S_ISUID.cast_signed())]);
    }
}

/// Refuses the changes to a file that Landlock does not judge, for a command that may only read.
fn modes_and_times(denied: &mut RefusedCalls) {
    for &(call, _) in CHANGES_OF_MODE {
        denied.always(&[call]);
    }
    denied.always(&[libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat]);
    #[cfg(target_arch = "x86_64")]
    denied.always(&[libc::SYS_chown, libc::SYS_lchown, libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat]);
}

/// Leaves only the ways to truncate that need the file open for writing, which Landlock does judge.
fn truncation(denied: &mut RefusedCalls, missing: &mut RefusedCalls) {
    denied.always(&[libc::SYS_truncate]);
    // Its flags are behind a pointer.
    missing.always(&[libc::SYS_openat2]);
    let opens = [
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, 1),
        (libc::SYS_openat, 2),
    ];
    let mask = (libc::O_TRUNC | libc::O_WRONLY | libc::O_RDWR) as u64;
    for (call, flags) in opens {
        // Both bits at once open a file for neither reading nor writing.
        for access in [libc::O_RDONLY, libc::O_WRONLY | libc::O_RDWR] {
            denied.when(call, [int(flags, MaskedEq(mask), libc::O_TRUNC | access)]);
        }
    }
}

/// A filter cannot tell the command's own processes from others, so it guards those that it knows by number.
fn signals(denied: &mut RefusedCalls, missing: &mut RefusedCalls, protected: &[i32]) {
    let senders =
        [libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];
    denied.when(libc::SYS_kill, [int(0, Eq, -1)]);
    for &target in protected {
        for call in senders {
            denied.when(call, [int(0, Eq, target)]);
        }
        denied.when(libc::SYS_fcntl, [int(1, Eq, libc::F_SETOWN), int(2, Eq, target)]);
        if target < 0 {
            // From inside the group, `kill 0` would reach it.
            denied.when(libc::SYS_setpgid, [int(1, Eq, -target)]);
        }
    }
    // These name their target where a filter cannot read it.
    missing.always(&[libc::SYS_pidfd_send_signal]);
    denied.when(libc::SYS_fcntl, [int(1, Eq, F_SETOWN_EX)]);
    for request in [FIOSETOWN, SIOCSPGRP] {
        denied.when(libc::SYS_ioctl, [int(1, Eq, request)]);
    }
}

/// x32 calls pass for x86-64 but have other numbers, so the rules above would miss them. seccompiler has no ranges.
fn refuse_x32() -> FilterResult {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    Ok(seccompiler::apply_filter(&[
        // The call's number is the first word of the filter's input.
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_SYSCALL_BIT, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned(), 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ])?)
}
