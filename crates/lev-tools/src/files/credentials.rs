//! Tells whether a file holds credentials. The file tools ask before they read such a file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bstr::ByteSlice;
use lev_process::links;
use lev_process::sandbox::credentials::IN_THE_HOME;

use crate::Workspace;

/// Files that hold credentials wherever they lie. So do `*.env`, and `.env.*` but for templates.
const FILE_NAMES: &[&str] =
    &[".netrc", ".pgpass", ".git-credentials", ".pypirc", "master.key", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const TEMPLATE_ENDINGS: &[&str] = &[".example", ".sample", ".template", ".dist", ".defaults"];
/// How much of a file is read to judge it. It is enough for a key that follows a chain of certificates.
const MAX_JUDGED_BYTES: u64 = 64 << 10;

/// [`IN_THE_HOME`], with links resolved.
static PLACES_AT_HOME: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let Some(home) = std::env::home_dir() else { return Vec::new() };
    let resolve = |name: &&str| links::resolve(Path::new(""), &home.join(name));
    IN_THE_HOME.iter().filter_map(resolve).collect()
});

/// Whether a file of this name holds credentials, wherever it lies.
pub(crate) fn has_credential_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_template = TEMPLATE_ENDINGS.iter().any(|ending| name.ends_with(ending));
    let is_dotenv = name.ends_with(".env") || (name.starts_with(".env.") && !is_template);
    is_dotenv || FILE_NAMES.contains(&&*name)
}

/// Whether a file holds credentials by its name or its text, wherever it lies.
pub fn is_credential_file(path: &Path) -> bool {
    has_credential_name(path) || holds_login(path, &path.file_name().unwrap_or_default().to_string_lossy())
}

pub(crate) fn is_credential(workspace: &Workspace, path: &Path) -> bool {
    if has_credential_name(path) {
        // A virtual environment is often called `.env`.
        return path.is_file();
    }
    if holds_login(path, &path.file_name().unwrap_or_default().to_string_lossy()) {
        return true;
    }
    // Whoever starts a run inside such a folder means it to work there. lev's home has a rule of its own.
    let holds_path = |place: &PathBuf| path.starts_with(place) && !workspace.workdir.starts_with(place);
    !path.starts_with(&workspace.lev_home) && !workspace.holds_skill(path) && PLACES_AT_HOME.iter().any(holds_path)
}

/// Whether the text holds a key or a login, for a file whose name is as often that of a harmless one.
fn holds_login(path: &Path, name: &str) -> bool {
    let is_login: fn(&[u8]) -> bool = if name.ends_with(".pem") || name.ends_with(".key") {
        |line| line.starts_with(b"-----BEGIN") && line.contains_str("PRIVATE KEY")
    } else if name == ".npmrc" {
        |line| (line.contains_str("_auth") || line.contains_str("_password")) && !line.contains_str("${")
    } else {
        return false;
    };
    // Opening a pipe could block.
    if !path.is_file() {
        return false;
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_JUDGED_BYTES).read_to_end(&mut start));
    read.is_ok() && start.lines().any(is_login)
}
