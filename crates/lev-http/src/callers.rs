//! Bearer tokens, and who holds each.
//!
//! Invariant: only a token's digest is kept, and every digest is compared in full with the one that was presented.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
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
    /// Takes every token out of `env`. The path is that of the token file, if it is in use.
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
            env.0.retain(|_, value| {
                value.trim() != token && (token.len() < DISTINCTIVE_BYTES || !value.contains(token.as_str()))
            });
        }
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

/// The file appears whole, and of two servers that start together one wins.
fn write_token(home: &Home, path: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(home.path())?;
    let random = || uuid::Uuid::new_v4().simple().to_string();
    let draft = path.with_extension(random());
    let mut file = std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = writeln!(file, "{}{}", random(), random()).and_then(|()| file.sync_all());
    let linked = written.and_then(|()| std::fs::hard_link(&draft, path));
    std::fs::remove_file(&draft)?;
    linked.or_else(|error| if error.kind() == std::io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
