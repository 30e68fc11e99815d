//! Loads the bearer tokens, and finds the caller who holds one.
//!
//! Invariant: only a token's digest is kept, and every digest is compared in full with the one that was presented.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use lev_protocol::{Env, Error, ErrorCode, Home};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::{Config, TokenEntry, bad_config};
use crate::refusal::{Code, Refusal};

const TOKEN_VARIABLE: &str = "LEV_API_TOKEN";
const TOKEN_FILE: &str = "serve.token";
const OPERATOR: &str = "operator";
/// The length from which a token is looked for inside other values. A shorter one could be part of an unrelated value,
/// such as `PATH`, by chance.
const DISTINCTIVE_BYTES: usize = 12;

/// The holder of a token, on whose behalf a request is made.
#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    pub roles: Vec<String>,
}

impl Caller {
    pub fn is_operator(&self) -> bool {
        self.roles.iter().any(|role| role == OPERATOR)
    }

    pub fn require_operator(&self) -> Result<(), Refusal> {
        if !self.is_operator() {
            return Err(Refusal::new(Code::Forbidden, format!("this route needs a token with the role `{OPERATOR}`")));
        }
        Ok(())
    }

    /// The owner to whose threads this caller's listings are limited. An operator has no such limit.
    pub fn owner_filter(&self) -> Option<&str> {
        if self.is_operator() { None } else { Some(&self.name) }
    }
}

/// The SHA-256 digest of each token that the server accepts, with its holder.
pub struct Tokens(Vec<([u8; 32], Caller)>);

impl Tokens {
    /// Loads the tokens, and takes each out of `env` and out of what other processes see of this one.
    ///
    /// It also returns the path of the token file, if that is in use.
    pub fn gather(home: &Home, config: &Config, env: &mut Env) -> Result<(Self, Option<PathBuf>), Error> {
        let mut credentials = Vec::new();
        for entry in &config.tokens {
            credentials.push(Credential::from_config(entry, env)?);
        }
        let is_claimed = config.tokens.iter().any(|it| it.token_env.as_deref() == Some(TOKEN_VARIABLE));
        if !is_claimed && let Some(token) = env.get(TOKEN_VARIABLE) {
            credentials.push(Credential::for_default_caller(token.to_owned()));
        }
        let mut token_file = None;
        if credentials.is_empty() {
            let path = home.path().join(TOKEN_FILE);
            credentials.push(Credential::for_default_caller(token_in_file(home, &path)?));
            token_file = Some(path);
        }
        check_credentials(&credentials)?;
        remove_from_env(&credentials, env);
        let digests = credentials.into_iter().map(|it| (Sha256::digest(it.token).into(), it.caller)).collect();
        Ok((Self(digests), token_file))
    }

    pub fn holder(&self, token: &str) -> Option<&Caller> {
        let presented = Sha256::digest(token);
        let mut holder = None;
        for (digest, caller) in &self.0 {
            if digest[..].ct_eq(&presented[..]).into() {
                holder = Some(caller);
            }
        }
        holder
    }
}

/// A token in plain text, with its holder. It exists only while the server starts.
struct Credential {
    token: String,
    caller: Caller,
}

impl Credential {
    fn from_config(entry: &TokenEntry, env: &Env) -> Result<Self, Error> {
        let name = &entry.name;
        let token = match (&entry.token, &entry.token_env) {
            (Some(serde_json::Value::String(token)), None) => token.as_str(),
            (None, Some(variable)) => env
                .get(variable)
                .ok_or_else(|| bad_config(format!("the variable that holds the token of `{name}` is not set")))?,
            _ => return Err(bad_config(format!("`{name}` needs one string, in either `token` or `token_env`"))),
        };
        Ok(Self { token: token.to_owned(), caller: Caller { name: name.clone(), roles: entry.roles.clone() } })
    }

    fn for_default_caller(token: String) -> Self {
        Self { token, caller: Caller { name: "default".into(), roles: vec![OPERATOR.into()] } }
    }

    fn is_revealed_by(&self, value: &str) -> bool {
        value.trim() == self.token || (self.token.len() >= DISTINCTIVE_BYTES && value.contains(&self.token))
    }
}

/// Checks that each token fits in a header and has only one holder.
fn check_credentials(credentials: &[Credential]) -> Result<(), Error> {
    for (position, Credential { token, caller }) in credentials.iter().enumerate() {
        let name = &caller.name;
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(bad_config(format!("the token of `{name}` must be printable ASCII with no spaces")));
        }
        if let Some(earlier) = credentials[..position].iter().find(|earlier| earlier.token == *token) {
            return Err(bad_config(format!("`{}` and `{name}` have the same token", earlier.caller.name)));
        }
    }
    Ok(())
}

/// Removes every variable that reveals a token.
fn remove_from_env(credentials: &[Credential], env: &mut Env) {
    let removed = env.0.extract_if(.., |_, value| credentials.iter().any(|it| it.is_revealed_by(value)));
    let names: Vec<_> = removed.map(|(name, _)| name).collect();
    blank_out(&names);
}

/// Reads the token file, which is first written if there is none.
fn token_in_file(home: &Home, path: &Path) -> Result<String, Error> {
    let shown = path.display();
    let failed = |error: std::io::Error| {
        Error::new(ErrorCode::Storage, format!("cannot keep a token in {shown}: {error}"))
            .with_hint(format!("set {TOKEN_VARIABLE} instead"))
    };
    if !path.exists() {
        write_token(home, path).map_err(failed)?;
    }
    let mode = std::fs::metadata(path).map_err(failed)?.permissions().mode();
    if mode & 0o077 != 0 {
        return Err(Error::new(ErrorCode::BadConfig, format!("other users have access to {shown}"))
            .with_hint("delete it, and a new token is made"));
    }
    Ok(std::fs::read_to_string(path).map_err(failed)?.trim().to_owned())
}

/// Writes a new token. The file appears whole and private, and of two servers that start together one wins.
fn write_token(home: &Home, path: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(home.path())?;
    let random = || uuid::Uuid::new_v4().simple();
    let mut temporary = tempfile::NamedTempFile::new_in(home.path())?;
    writeln!(temporary, "{}{}", random(), random())?;
    temporary.as_file().sync_all()?;
    match temporary.persist_noclobber(path) {
        Err(refused) if refused.error.kind() != std::io::ErrorKind::AlreadyExists => Err(refused.error),
        _ => Ok(()),
    }
}

/// Overwrites the values of these variables in the process's memory, and gives up where the system does not allow it.
///
/// Until then, Linux shows the variables that a process started with to every command of the same user.
fn blank_out(names: &[String]) -> Option<()> {
    let mut address = environment_address()?;
    let memory = std::fs::OpenOptions::new().write(true).open("/proc/self/mem").ok()?;
    let environment = std::fs::read("/proc/self/environ").ok()?;
    for entry in environment.split(|byte| *byte == 0) {
        let end = address + entry.len() as u64;
        if let Some(value) = names.iter().find_map(|name| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")) {
            memory.write_all_at(&vec![0; value.len()], end - value.len() as u64).ok()?;
        }
        address = end + 1;
    }
    Some(())
}

/// The address of the variables that the process started with.
fn environment_address() -> Option<u64> {
    /// The position of `env_start` in `/proc/self/stat`, counted from the field after the program's name.
    const ADDRESS_FIELD: usize = 47;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    after_name.split(' ').nth(ADDRESS_FIELD)?.parse().ok()
}
