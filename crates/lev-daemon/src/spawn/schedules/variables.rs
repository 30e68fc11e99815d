//! Chooses the variables that a schedule keeps for its runs.
//!
//! Invariant: they are stored in the journal, so none is a key or looks like a secret.

use lev_config::BRAVE_KEY_VARIABLE;
use lev_protocol::text::excerpt;
use lev_protocol::{Env, Error, ErrorCode};
use lev_tools::secrets::is_secret;

/// What commands and other agents need to find their programs and their files. A service has few of them.
const KEPT: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    Env::UMASK_VARIABLE,
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "GOPATH",
    "GOROOT",
    "JAVA_HOME",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
];

/// The part of the caller's environment that is kept. `asked_for` names more than the usual variables.
pub(super) fn kept(env: &Env, asked_for: &[String], warnings: &mut Vec<String>) -> Result<Env, Error> {
    let mut kept = Env::default();
    let usual = KEPT.iter().chain(Env::NETWORK_VARIABLES).copied();
    // Without its address, a provider's key from the config would go to another server than `lev run` sends it to.
    for name in usual.chain(lev_models::address_variables()) {
        let Some(value) = env.0.get(name) else { continue };
        if may_hold_a_secret(name, value) {
            warnings.push(format!("{name} may hold a secret, so the schedule's runs do not get it"));
        } else {
            kept.0.insert(name.to_owned(), value.clone());
        }
    }

    for name in asked_for {
        let refused = |why| Error::new(ErrorCode::BadArgument, format!("cannot keep {}: {why}", excerpt(name, 80)));
        let Some(value) = env.0.get(name) else {
            return Err(refused("it is not set").with_hint("give the name of a variable that your shell exports"));
        };
        if may_hold_a_secret(name, value) {
            return Err(refused("it may hold a secret, and a schedule stores none")
                .with_hint("put a provider's key in config.toml, and have a command read its own from a file"));
        }
        kept.0.insert(name.clone(), value.clone());
    }
    Ok(kept)
}

fn may_hold_a_secret(name: &str, value: &str) -> bool {
    let is_key = name == BRAVE_KEY_VARIABLE || lev_models::secret_variables().any(|key| key == name);
    // A gateway may take its token in the query, and a proxy may be written with a login and no scheme.
    let has_query = value.contains("://") && value.contains('?');
    let is_proxy_with_login = name.to_lowercase().ends_with("_proxy") && value.contains('@');
    is_key || has_query || is_proxy_with_login || is_secret(name, value, &[])
}
