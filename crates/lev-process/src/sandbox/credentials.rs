//! The well-known places of credentials. Every sandbox hides them, and the file tools ask before they read one.

use std::path::{Path, PathBuf};

/// Every well-known place, for a user with this home.
pub(super) fn all_places(home: &Path) -> Vec<PathBuf> {
    let in_the_home = IN_THE_HOME.iter().map(|name| home.join(name));
    in_the_home.chain(OF_THE_SYSTEM.iter().map(PathBuf::from)).collect()
}

/// The places outside the home. Devices hold the user's terminals and, for root, the disks. The other two
/// hold logins and mounted secrets.
pub(super) const OF_THE_SYSTEM: &[&str] = &["/dev", "/run/user", "/run/secrets"];

/// The places in the caller's home. Where a folder also holds a toolchain, only its credentials are named.
pub const IN_THE_HOME: &[&str] = &[
    // Keys and passwords.
    ".ssh",
    ".gnupg",
    ".netrc",
    ".pgpass",
    ".my.cnf",
    ".pki",
    ".password-store",
    ".vault-token",
    ".Xauthority",
    ".config/op",
    ".config/sops",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    // Forges.
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh",
    ".config/glab-cli",
    ".config/hub",
    // Clouds and containers.
    ".aws",
    ".azure",
    ".oci",
    ".kube",
    ".s3cfg",
    ".config/gcloud",
    ".config/doctl",
    ".config/rclone",
    ".config/containers/auth.json",
    ".docker/config.json",
    ".terraform.d/credentials.tfrc.json",
    // Tokens for publishing.
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".npmrc",
    ".pypirc",
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
    // Agents.
    ".lev",
    ".leviath",
    ".claude",
    ".claude.json",
    ".codex",
    ".copilot",
    ".gemini",
    ".qwen",
    ".pi",
    ".aider.conf.yml",
    ".config/cursor",
    ".config/github-copilot",
    ".config/goose",
    ".config/opencode",
    ".local/share/amp",
    ".local/share/opencode",
    // Browsers and mail.
    ".mozilla",
    ".thunderbird",
    ".config/mozilla",
    ".config/google-chrome",
    ".config/chromium",
    ".config/microsoft-edge",
    ".config/BraveSoftware",
    // What was typed.
    ".bash_history",
    ".zsh_history",
    ".python_history",
    ".psql_history",
    ".mysql_history",
    ".local/share/fish/fish_history",
];
