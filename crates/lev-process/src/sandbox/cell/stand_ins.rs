//! Harmless files that take the place of hidden ones in a cell.
//!
//! Some package managers give up when they find a config file that they may not read. They go on if it is empty.

use std::path::Path;

/// The hidden files that package managers and git open by themselves, in the user's home.
pub(super) const FILES: &[&str] = &[
    NPMRC,
    ".pypirc",
    ".netrc",
    ".git-credentials",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
];
const NPMRC: &str = ".npmrc";
/// The settings of npm that hold no secret, and that an install should keep to.
const NPM_SETTINGS: &[&str] =
    &["before", "cafile", "engine-strict", "ignore-scripts", "legacy-peer-deps", "min-release-age", "save-exact"];

/// What a command finds in place of the file with this name, which lies at `real`.
pub(super) fn text_for(name: &str, real: &Path) -> String {
    if name != NPMRC {
        return String::new();
    }
    without_logins(&String::from_utf8_lossy(&std::fs::read(real).unwrap_or_default()))
}

/// The lines of an `.npmrc` that name a registry or are among [`NPM_SETTINGS`].
fn without_logins(npmrc: &str) -> String {
    let is_kept = |line: &&str| {
        let Some((key, value)) = line.split_once('=') else { return false };
        let key = key.trim();
        let is_registry = key == "registry" || (key.starts_with('@') && key.ends_with(":registry"));
        let may_hold_login = value.contains(['@', '?', '$']);
        (is_registry || NPM_SETTINGS.contains(&key)) && !may_hold_login
    };
    npmrc.trim_start_matches('\u{feff}').lines().filter(is_kept).map(|line| format!("{line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_npmrc_keeps_its_registries_and_loses_its_logins() {
        let npmrc = "\u{feff}registry=https://npm.example/\r\n//npm.example/:_authToken=abc\r\n_auth = abc\r\n\
                     @own:registry = https://own.example/\r\n@other:registry=https://me:pw@other.example/\r\n\
                     ignore-scripts=true\r\n";
        let kept = "registry=https://npm.example/\n@own:registry = https://own.example/\nignore-scripts=true\n";
        assert_eq!(without_logins(npmrc), kept);
    }
}
