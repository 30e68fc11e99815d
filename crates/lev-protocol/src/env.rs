//! The variables that travel with a request.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rustix::fs::Mode;
use serde::{Deserialize, Serialize};

/// A caller's environment. `Debug` hides it, because it holds keys.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Env(pub BTreeMap<String, String>);

/// This process's umask. It can be read only by setting it, so that is done once, and to a stricter one.
static OWN_UMASK: LazyLock<Mode> = LazyLock::new(|| {
    let mask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
    rustix::process::umask(mask);
    mask
});

impl Env {
    /// The variable that carries the caller's umask, in octal.
    pub const UMASK_VARIABLE: &str = "LEV_UMASK";
    /// The variables that say which certificates to trust and which proxy to use.
    pub const NETWORK_VARIABLES: &[&str] = &[
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "NODE_EXTRA_CA_CERTS",
        "REQUESTS_CA_BUNDLE",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "ALL_PROXY",
        "NO_PROXY",
        "http_proxy",
        "https_proxy",
        "all_proxy",
        "no_proxy",
    ];

    /// This process's variables, less any that are not Unicode, and its umask.
    pub fn capture() -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            if let Ok(name) = name.into_string()
                && let Ok(value) = value.into_string()
            {
                variables.insert(name, value);
            }
        }
        variables.insert(Self::UMASK_VARIABLE.into(), format!("{:03o}", OWN_UMASK.bits()));
        Self(variables)
    }

    /// The caller's umask, if its client sent one.
    pub fn umask(&self) -> Option<u32> {
        let mask = u32::from_str_radix(self.get(Self::UMASK_VARIABLE)?, 8).ok()?;
        Some(mask & 0o777)
    }

    /// The variable's value, trimmed. A blank one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

impl std::fmt::Debug for Env {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Env({} variables)", self.0.len())
    }
}
