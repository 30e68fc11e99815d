//! Copies the files that come with a result into the run's folder.
//!
//! Invariant: only regular files inside the workdir are read, and a copy has its final name only once it is whole.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use lev_protocol::text::excerpt;
use lev_protocol::{Artifact, ArtifactSpec};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::workspace::{FileAccess, Workspace};

const MAX_ARTIFACTS: usize = 32;
const MAX_ARTIFACT_BYTES: u64 = 64 << 20;
const MAX_NAME_BYTES: usize = 200;
const TOO_LARGE: &str = "it is over the limit of 64 MiB";

/// An artifact as the model names it.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "each artifact must be a path, or {name, path, type?}")]
pub(super) enum SubmittedArtifact {
    Path(String),
    Described {
        name: Option<String>,
        path: String,
        #[serde(rename = "type")]
        media_type: Option<String>,
    },
}

/// An artifact that has been checked, and is yet to be copied.
struct CheckedArtifact {
    name: String,
    file_name: String,
    media_type: String,
    file: File,
}

/// Copies the artifacts into `folder`. Nothing is copied until all of them have been checked.
pub(super) fn keep(
    workspace: &Workspace,
    wanted: &[ArtifactSpec],
    folder: &Path,
    offers: Vec<SubmittedArtifact>,
) -> Result<Vec<Artifact>, String> {
    if offers.len() > MAX_ARTIFACTS {
        return Err(format!("there are more than {MAX_ARTIFACTS} artifacts; put them in an archive"));
    }
    let mut opened: Vec<CheckedArtifact> = Vec::new();
    for offer in offers {
        let next = open(workspace, wanted, offer)?;
        if opened.iter().any(|earlier| earlier.name == next.name) {
            return Err(format!("two artifacts are named `{}`; give each a `name` of its own", next.name));
        }
        opened.push(next);
    }

    let missing =
        wanted.iter().filter(|spec| spec.required && opened.iter().all(|artifact| artifact.name != spec.name));
    let missing: Vec<_> = missing.map(|spec| format!("`{}`", spec.name)).collect();
    if !missing.is_empty() {
        return Err(format!("`artifacts` lacks {}; add each as {{name, path}} and submit again", missing.join(", ")));
    }
    let copied = |artifact: CheckedArtifact| {
        copy(&artifact, folder).map_err(|error| format!("cannot keep `{}`: {error}", artifact.name))
    };
    opened.into_iter().map(copied).collect()
}

fn open(workspace: &Workspace, wanted: &[ArtifactSpec], offer: SubmittedArtifact) -> Result<CheckedArtifact, String> {
    let (name, written, stated) = match offer {
        SubmittedArtifact::Path(path) => (None, path, None),
        SubmittedArtifact::Described { name, path, media_type } => (name, path, media_type),
    };
    let unusable = |why: &str| format!("cannot use {} as an artifact: {why}", excerpt(&written, 200));
    // As for a write: the folder of results, which only reads may enter, has no part in this.
    let place = workspace.resolve(&written, FileAccess::Write).map_err(|why| unusable(&why))?;
    if !place.inside {
        return Err(unusable("it is outside the working folder"));
    }
    let file = workspace.open(&place).map_err(|error| unusable(&error.to_string()))?;
    if file.metadata().is_ok_and(|file| file.len() > MAX_ARTIFACT_BYTES) {
        return Err(unusable(TOO_LARGE));
    }

    let path = Path::new(&written);
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.unwrap_or_else(|| default_name(wanted, path, &file_name));
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(unusable(&format!("its `name` must be one line of 1 to {MAX_NAME_BYTES} bytes")));
    }
    let pattern = wanted.iter().find(|spec| spec.name == name).and_then(|spec| spec.media_type.as_deref());
    let media_type = media_type(path, stated.as_deref(), pattern.unwrap_or("*/*")).map_err(|why| unusable(&why))?;
    Ok(CheckedArtifact { name, file_name: safe_file_name(&file_name), media_type, file })
}

/// The name of the wanted artifact that the file is called after, with or without its extension, or else its own.
fn default_name(wanted: &[ArtifactSpec], path: &Path, file_name: &str) -> String {
    if wanted.iter().all(|spec| spec.name != file_name)
        && let Some(spec) = wanted.iter().find(|spec| path.file_stem() == Some(spec.name.as_ref()))
    {
        return spec.name.clone();
    }
    file_name.to_owned()
}

/// A media type without its parameters, in lower case.
fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Whether it is one media type, and not a pattern.
fn is_exact(media_type: &str) -> bool {
    let is_token =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
    let Some((kind, subtype)) = media_type.split_once('/') else { return false };
    media_type.len() <= MAX_NAME_BYTES && is_token(kind) && is_token(subtype)
}

/// The stated type, else one that the extension suggests, else the one that was asked for.
fn media_type(path: &Path, stated: Option<&str>, pattern: &str) -> Result<String, String> {
    let pattern = essence(pattern);
    let mut candidates: Vec<String> = match stated.map(essence) {
        Some(stated) if is_exact(&stated) => vec![stated],
        Some(_) => return Err("its `type` must be a MIME type such as `image/png`".into()),
        None => mime_guess::from_path(path).iter_raw().map(str::to_owned).collect(),
    };
    if candidates.is_empty() {
        candidates.push(if is_exact(&pattern) { pattern.clone() } else { "application/octet-stream".into() });
    }
    let fits = |candidate: &&String| match pattern.strip_suffix('*') {
        Some(start) => start == "*/" || candidate.starts_with(start),
        None => **candidate == pattern,
    };
    candidates.iter().find(fits).cloned().ok_or_else(|| {
        format!("it is {} and must be {pattern}; give such a file, or state its true `type`", candidates[0])
    })
}

/// A name that is neither hidden nor an option. A long one keeps its end, where the extension is.
fn safe_file_name(name: &str) -> String {
    let plain: String = name.chars().map(|c| if c.is_alphanumeric() || ".-".contains(c) { c } else { '_' }).collect();
    let end = &plain[plain.ceil_char_boundary(plain.len().saturating_sub(MAX_NAME_BYTES))..];
    match end.trim_start_matches(['.', '-']) {
        "" => "artifact".into(),
        name => name.into(),
    }
}

fn copy(opened: &CheckedArtifact, folder: &Path) -> io::Result<Artifact> {
    let mut bytes = Vec::new();
    let size = (&opened.file).take(MAX_ARTIFACT_BYTES + 1).read_to_end(&mut bytes)? as u64;
    if size > MAX_ARTIFACT_BYTES {
        return Err(io::Error::other(TOO_LARGE));
    }
    let sha256 = hex::encode(Sha256::digest(&bytes));

    let subfolder = folder.join(&sha256);
    let path = subfolder.join(&opened.file_name);
    let temporary = subfolder.join(format!(".{}", uuid::Uuid::new_v4().simple()));
    std::fs::create_dir_all(&subfolder)?;
    let mut file = File::create_new(&temporary)?;
    let written = file.write_all(&bytes).and_then(|()| file.sync_data());
    if let Err(error) = written.and_then(|()| std::fs::rename(&temporary, &path)) {
        let _ = std::fs::remove_file(&temporary);
        return Err(error);
    }

    // The journal is about to name this copy, so it must outlast a power cut.
    File::open(&subfolder)?.sync_all()?;
    File::open(folder)?.sync_all()?;
    Ok(Artifact { name: opened.name.clone(), path, mime_type: opened.media_type.clone(), size, sha256 })
}
