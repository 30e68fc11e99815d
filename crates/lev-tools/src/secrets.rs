//! Which variables look secret, and the masking of their values in what tools give back.

use std::borrow::Cow;
use std::path::Path;

use bstr::ByteSlice;
use lev_protocol::Env;

/// A name looks secret if one of its words ends in one of these, as `PGPASSWORD` does.
const SECRET_ENDINGS: &[&str] = &[
    "BEARER",
    "COOKIE",
    "COOKIES",
    "CREDENTIAL",
    "CREDENTIALS",
    "CREDS",
    "DSN",
    "JWT",
    "KEY",
    "KEYS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "SECRETS",
    "TOKEN",
    "WEBHOOK",
    "AUTH",
    "AUTHORIZATION",
    "CONNECTIONSTRING",
];
/// These count only as whole words, so that `PATH` and `GOPRIVATE` do not.
const SECRET_WORDS: &[&str] = &[
    "CERT",
    "CONNECTION",
    "CRED",
    "PASS",
    "PAT",
    "PIN",
    "PRIVATE",
    "PW",
    "PWD",
    "SALT",
    "SESSION",
    "SIGNATURE",
    "SIGNING",
    "SK",
];
/// How the names start that shells, desktops and git set, and that hold no secret although they have such a word.
const HARMLESS_STARTS: &[&str] = &[
    "DBUS_",
    "DESKTOP_",
    "GIT_CONFIG_KEY_",
    "GNOME_",
    "ITERM_",
    "KDE_",
    "SESSION_MANAGER",
    "SHELL_SESSION",
    "SSH_AUTH_SOCK",
    "SSH_CONNECTION",
    "TERM_",
    "WT_",
    "XDG_",
    "ZELLIJ_",
];
/// A name that ends so tells about a secret, and holds none.
const HARMLESS_ENDS: &[&str] = &["_NAME", "_PATH", "_FILE", "_DIR", "_HOST", "_TYPE", "_MODE", "AUTH_URL"];
/// Gas City's agents need these to do their work.
const PASSED_STARTS: &[&str] = &["GC_", "BEADS_"];
/// A shorter value is as likely to be ordinary text.
const MIN_MASKED_BYTES: usize = 8;
/// Up to this length, so is one that has only small letters, such as `postgres`.
const MAX_WORD_BYTES: usize = 12;

/// Whether tools must do without this variable. `allowed` is `security.allow_env_vars`.
pub fn is_secret(name: &str, value: &str, allowed: &[String]) -> bool {
    if allowed.iter().any(|it| it == name) || PASSED_STARTS.iter().any(|start| name.starts_with(start)) {
        return false;
    }
    if password_in(value).is_some() {
        return true;
    }
    let is_switch = ["0", "1", "true", "false"].contains(&value);
    let names_a_file = || value.starts_with('/') && Path::new(value).exists();
    has_secret_name(name) && !is_switch && !names_a_file()
}

fn has_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_harmless = HARMLESS_STARTS.iter().any(|start| name.starts_with(start))
        || HARMLESS_ENDS.iter().any(|end| name.ends_with(end));
    if is_harmless || name == "PWD" {
        return false;
    }
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.any(|word| SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

/// The password in a URL or a connection string, such as `DATABASE_URL` holds.
fn password_in(value: &str) -> Option<&str> {
    if let Some(at) = value.to_ascii_lowercase().find("password=") {
        return value[at + "password=".len()..].split(['&', ';', ' ']).next();
    }
    let (scheme, rest) = value.split_once("://")?;
    let (login, _) = rest.rsplit_once('@')?;
    match login.split_once(':') {
        // A port, and then a path with an `@` in it.
        Some((_, rest)) if rest.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok()) => None,
        Some((user, password)) => {
            if user.contains('/') {
                None
            } else {
                Some(password)
            }
        }
        // Over HTTP a token often stands in the user's place.
        None if scheme.contains("http") && !login.contains('/') => Some(login),
        None => None,
    }
}

#[derive(Clone)]
struct Secret {
    value: String,
    mask: String,
}

/// The values that no result may show.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Secret>);

impl Secrets {
    /// The values of the variables in `env` that look secret.
    pub fn of(env: &Env, allowed: &[String]) -> Self {
        let mut secrets = Self::default();
        for (name, value) in env.0.iter().filter(|(name, value)| is_secret(name, value, allowed)) {
            secrets.add(name, password_in(value).unwrap_or(value));
        }
        secrets
    }

    /// Adds a value. Each line counts by itself, so that a key of several lines is masked where only a part is shown.
    pub fn add(&mut self, name: &str, value: &str) {
        for line in value.lines().map(str::trim) {
            let is_word = line.len() <= MAX_WORD_BYTES && line.bytes().all(|byte| byte.is_ascii_lowercase());
            let is_armour = line.starts_with("-----");
            if line.len() >= MIN_MASKED_BYTES && !is_word && !is_armour {
                self.0.push(Secret { value: line.to_owned(), mask: format!("[masked: {name}]") });
            }
        }
        // A value may hold a shorter one.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    }

    pub fn mask(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(&secret.value) {
                *text = text.replace(&secret.value, &secret.mask);
            }
        }
    }

    pub(crate) fn are_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|secret| bytes.contains_str(&secret.value))
    }

    fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut masked = Cow::Borrowed(bytes);
        for secret in &self.0 {
            if masked.contains_str(&secret.value) {
                masked = Cow::Owned(masked.replace(&secret.value, &secret.mask));
            }
        }
        masked
    }

    /// How many bytes at the end may be the start of a value.
    fn unfinished_bytes(&self, bytes: &[u8]) -> usize {
        let overlap = |secret: &Secret| {
            let value = secret.value.as_bytes();
            (1..value.len()).rfind(|length| bytes.ends_with(&value[..*length]))
        };
        self.0.iter().filter_map(overlap).max().unwrap_or(0)
    }

    /// Fails if writing `new_text` would put a mask where a value belongs.
    pub(crate) fn check_unmasked(&self, new_text: &str, old_text: &[u8]) -> Result<(), String> {
        match self.0.iter().find(|secret| new_text.contains(&secret.mask) && !old_text.contains_str(&secret.mask)) {
            Some(Secret { mask, .. }) => Err(format!(
                "{mask} stands for a secret that you cannot see, so nothing was written; leave it out, and use \
                 edit_file on the text around it"
            )),
            None => Ok(()),
        }
    }
}

/// Masks output that comes in pieces, which may split a value.
pub(crate) struct Masker {
    secrets: Secrets,
    held_back: Vec<u8>,
}

impl Masker {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, held_back: Vec::new() }
    }

    /// Takes the next piece, and returns what can be shown by now.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.held_back.extend_from_slice(piece);
        let mut masked = self.secrets.mask_bytes(&self.held_back).into_owned();
        self.held_back = masked.split_off(masked.len() - self.secrets.unfinished_bytes(&masked));
        masked
    }

    pub fn held_back_bytes(&self) -> usize {
        self.held_back.len()
    }

    /// The rest, once no more will come.
    pub fn flush(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held_back)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::env;

    #[test]
    fn names_and_logins_look_secret_and_ordinary_settings_do_not() {
        for name in ["AWS_SECRET_ACCESS_KEY", "GH_TOKEN", "PGPASSWORD", "npm_config__authToken", "MYSQL_PWD", "APIKEY2"]
        {
            assert!(is_secret(name, "/a1b2", &[]), "{name}");
        }
        for url in ["postgres://me:a/b@db/a", "jdbc:pg://db/a?password=a/b&ssl=1", "Server=db;Password=a/b;"] {
            assert_eq!((is_secret("DATABASE_URL", url, &[]), password_in(url)), (true, Some("a/b")));
        }
        let ordinary = [
            ("GIT_AUTHOR_NAME", "A"),
            ("GOPRIVATE", "example.com/a"),
            ("XDG_SESSION_TYPE", "wayland"),
            ("SSL_CERT_DIR", "/"),
            ("USE_AUTH", "true"),
            ("MAX_TOKENS", "4096"),
            ("SESSION_COOKIE_NAME", "session_id"),
            ("REPO", "ssh://git@example.com/a"),
            ("REGISTRY", "https://example.com/@scope"),
            ("GC_SESSION_TOKEN", "a1b2"),
            ("LISTED_KEY", "a1b2"),
        ];
        for (name, value) in ordinary {
            assert!(!is_secret(name, value, &["LISTED_KEY".into()]), "{name}");
        }
    }

    #[test]
    fn a_value_is_masked_wherever_its_output_is_parted() {
        let variables = [("A_KEY", "s3cr3t-s3cr3t"), ("DB", "pg://me:pa55-w0rd@db"), ("DB_PASSWORD", "postgres")];
        let secrets = Secrets::of(&env(&variables), &[]);
        let output = b"s3cr3t-s3cr3t postgres pa55-w0rd s3cr3t-";
        for size in 1..=output.len() {
            let mut masker = Masker::new(secrets.clone());
            let mut shown: Vec<u8> = output.chunks(size).flat_map(|piece| masker.push(piece)).collect();
            shown.extend(masker.flush());
            assert_eq!(shown.as_bstr(), "[masked: A_KEY] postgres [masked: DB] s3cr3t-");
        }
    }
}
