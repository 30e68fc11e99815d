//! Bearer tokens, and who holds each.
//!
//! Invariant: only a token's digest is kept, and every digest is compared in full with the one that was presented.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use lev_protocol::{Env, Error, ErrorCode, Home};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::{Config, bad_config};
use crate::refusal::{Code, Refusal};

const TOKEN_VARIABLE: &str = "LEV_API_TOKEN";
const TOKEN_FILE: &str = "serve.token";
const OPERATOR: &str = "operator";
/// A shorter token could be part of an unrelated value, such as `PATH`, by chance.
const DISTINCTIVE_BYTES: usize = 12;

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
        let why = || format!("this route needs a token with the role `{OPERATOR}`");
        if self.is_operator() { Ok(()) } else { Err(Refusal::new(Code::Forbidden, why())) }
    }
}

pub struct Tokens(Vec<([u8; 32], Caller)>);

impl Tokens {
    /// Takes every token out of `env`, and out of what other processes see of this one. The path is that of the token file, if it is in use.
    pub fn gather(home: &Home, config: &Config, env: &mut Env) -> Result<(Self, Option<PathBuf>), Error> {
        let mut found = Vec::new();
        for entry in &config.tokens {
            let name = &entry.name;
            let token = match (&entry.token, &entry.token_env) {
                (Some(serde_json::Value::String(token)), None) => token.as_str(),
                (None, Some(variable)) => env
                    .get(variable)
                    .ok_or_else(|| bad_config(format!("the variable that holds the token of `{name}` is not set")))?,
                _ => return Err(bad_config(format!("`{name}` needs one string, in either `token` or `token_env`"))),
            };
            found.push((token.to_owned(), Caller { name: name.clone(), roles: entry.roles.clone() }));
        }
        let default = || Caller { name: "default".into(), roles: vec![OPERATOR.into()] };
        let is_claimed = config.tokens.iter().any(|it| it.token_env.as_deref() == Some(TOKEN_VARIABLE));
        found.extend(env.get(TOKEN_VARIABLE).filter(|_| !is_claimed).map(|token| (token.to_owned(), default())));
        let file = found.is_empty().then(|| home.path().join(TOKEN_FILE));
        if let Some(path) = &file {
            found.push((token_in_file(home, path)?, default()));
        }
        for (position, (token, Caller { name, .. })) in found.iter().enumerate() {
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(bad_config(format!("the token of `{name}` must be printable ASCII with no spaces")));
            }
            if let Some((_, other)) = found[..position].iter().find(|(earlier, _)| earlier == token) {
                return Err(bad_config(format!("`{}` and `{name}` have the same token", other.name)));
            }
        }
        let tells = |value: &str, token: &str| {
            value.trim() == token || (token.len() >= DISTINCTIVE_BYTES && value.contains(token))
        };
        let telling = env.0.extract_if(.., |_, value| found.iter().any(|(token, _)| tells(value, token)));
        blank_out(&telling.map(|(name, _)| name).collect::<Vec<_>>());
        Ok((Self(found.into_iter().map(|(token, caller)| (Sha256::digest(token).into(), caller)).collect()), file))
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

fn token_in_file(home: &Home, path: &Path) -> Result<String, Error> {
    let shown = path.display();
    let failed = |error: std::io::Error| {
        Error::new(ErrorCode::Storage, format!("cannot keep a token in {shown}: {error}"))
            .with_hint(format!("set {TOKEN_VARIABLE} instead"))
    };
    if !path.exists() {
        write_token(home, path).map_err(failed)?;
    }
    if std::fs::metadata(path).map_err(failed)?.permissions().mode() & 0o077 != 0 {
        return Err(Error::new(ErrorCode::BadConfig, format!("other users have access to {shown}"))
            .with_hint("delete it, and a new token is made"));
    }
    Ok(std::fs::read_to_string(path).map_err(failed)?.trim().to_owned())
}

/// The file appears whole and private, and of two servers that start together one wins.
fn write_token(home: &Home, path: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(home.path())?;
    let random = || uuid::Uuid::new_v4().simple();
    let mut draft = tempfile::NamedTempFile::new_in(home.path())?;
    writeln!(draft, "{}{}", random(), random())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(refused) if refused.error.kind() != std::io::ErrorKind::AlreadyExists => Err(refused.error),
        _ => Ok(()),
    }
}

/// Linux shows the variables that a process started with to every command of the same user, until they are
/// overwritten in place.
fn blank_out(names: &[String]) -> Option<()> {
    /// Of `env_start` in `/proc/self/stat`, counted from the field after the program's name.
    const ADDRESS_FIELD: usize = 47;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let mut address: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(ADDRESS_FIELD)?.parse().ok()?;
    let memory = std::fs::OpenOptions::new().write(true).open("/proc/self/mem").ok()?;
    for entry in std::fs::read("/proc/self/environ").ok()?.split(|byte| *byte == 0) {
        address += entry.len() as u64;
        if let Some(value) = names.iter().find_map(|name| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")) {
            memory.write_all_at(&vec![0; value.len()], address - value.len() as u64).ok()?;
        }
        address += 1;
    }
    Some(())
}
