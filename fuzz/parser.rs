//! Gives libFuzzer's inputs to the check that `FUZZ_PARSER` names.

#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<lev_fuzz::Check> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_PARSER").unwrap_or_default();
    let found = lev_fuzz::CHECKS.iter().find(|(name, _)| *name == wanted);
    found.expect("FUZZ_PARSER must be the name of a folder in fuzz/inputs").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
