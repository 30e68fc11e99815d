//! Has the linker pack the binary's relocations where the system can read them so. Otherwise every process reads over a
//! megabyte of them as it starts, and the daemon keeps them in memory.

use std::env::var;
use std::process::Command;

const FIRST_GLIBC: (u32, u32) = (2, 36);

fn glibc_version() -> Option<(u32, u32)> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&answer).ok()?.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var("TARGET") == var("HOST") && glibc_version().is_some_and(|version| version >= FIRST_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
