//! Says where a path really leads, and opens it without leaving the workdir.
//!
//! Invariant: a path that was found to be inside is opened through the workdir's own handle, so a link that appears
//! afterwards cannot lead it out.

use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use lev_core::Ruleset;
use lev_process::links;
use lev_process::sandbox::cell::TMP;
use lev_protocol::{CallId, Home};

use crate::files::credentials::is_credential;
use crate::files::editor::Editor;
use crate::files::text_file::{self, NOT_UTF8};

const MAX_PATH_BYTES: usize = 4096;

/// The folders that a run's tools work with. All paths are absolute, with links resolved.
#[derive(Clone, Default)]
pub struct Workspace {
    pub workdir: PathBuf,
    /// lev's home holds keys and policies, so it counts as outside even when it lies in the workdir.
    pub lev_home: PathBuf,
    /// Where this run's long results are kept. The run may read them.
    pub results: PathBuf,
    pub editor: Option<Editor>,
    /// It is set if the run's commands have a `/tmp` of their own, which the file tools must then use too.
    pub tmp: Option<PrivateTmp>,
    /// The folders of the run's skills, which it may read.
    pub skills: Vec<PathBuf>,
    /// The run's rules, which may keep files out of a search.
    pub ruleset: Arc<Ruleset>,
}

/// The folder that a run's confined commands see as `/tmp`.
#[derive(Clone)]
pub struct PrivateTmp {
    pub folder: PathBuf,
    /// The entries of the system's `/tmp` that those commands see in it as well.
    pub shown: Vec<PathBuf>,
}

impl PrivateTmp {
    /// Where a path really is, if commands find it in their own `/tmp`.
    fn locate(&self, path: &Path) -> Option<PathBuf> {
        let is_the_systems = self.shown.iter().chain([&self.folder]).any(|entry| path.starts_with(entry));
        if is_the_systems || path.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        Some(self.folder.join(path.strip_prefix(TMP).ok()?))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileAccess {
    Read,
    Write,
}

/// Where a path in a call really leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ResolvedPath {
    /// It is absolute, with links resolved.
    pub path: PathBuf,
    /// Whether it may be used without an approval for leaving the workdir.
    pub inside: bool,
    /// This is judged by the name that led here too, since `.env` is often a link.
    pub is_credential: bool,
    /// The link that led here, if the last name in the written path is one.
    pub link: Option<PathBuf>,
}

impl ResolvedPath {
    /// The paths by which a rule may know it.
    pub fn names(&self) -> Vec<PathBuf> {
        [self.path.clone()].into_iter().chain(self.link.clone()).collect()
    }

    /// Whether nothing about the place itself calls for an approval before it is read.
    pub fn is_open(&self) -> bool {
        self.inside && !self.is_credential
    }
}

impl Workspace {
    pub(crate) fn resolve(&self, written: &str, access: FileAccess) -> Result<ResolvedPath, String> {
        if written == "~" || written.starts_with("~/") {
            return Err("`~` is not expanded here; write the path in full".into());
        }
        self.resolve_from(&self.workdir, Path::new(written), access)
    }

    pub(crate) fn resolve_from(&self, base: &Path, written: &Path, access: FileAccess) -> Result<ResolvedPath, String> {
        if written.as_os_str().len() > MAX_PATH_BYTES {
            return Err("the path is over the limit of 4096 bytes".into());
        }
        let path = self.follow(&base.join(written)).filter(|path| path.to_str().is_some()).ok_or_else(|| {
            format!("{} leads into a loop of links, or to a name that is not UTF-8", written.display())
        })?;
        let is_lent = access == FileAccess::Read && (path.starts_with(&self.results) || self.holds_skill(&path));
        let named = base.join(written);
        let is_credential = is_credential(self, &path) || (named != path && is_credential(self, &named));
        let link = if named == path { None } else { self.link_at(&named) };
        Ok(ResolvedPath { inside: is_lent || self.holds(&path), is_credential, path, link })
    }

    /// Whether the last name in a path is that of a link.
    pub(crate) fn is_link(&self, written: &str) -> bool {
        self.link_at(&self.workdir.join(written)).is_some()
    }

    fn link_at(&self, named: &Path) -> Option<PathBuf> {
        let link = self.follow(named.parent()?)?.join(named.file_name()?);
        if link.is_symlink() { Some(link) } else { None }
    }

    /// Follows the links in a path, of which the path itself or its target may lie in the run's own `/tmp`.
    fn follow(&self, named: &Path) -> Option<PathBuf> {
        let in_own_tmp = |path: &Path| self.tmp.as_ref()?.locate(path);
        let root = Path::new("/");
        let target = links::resolve(root, in_own_tmp(named).as_deref().unwrap_or(named))?;
        match in_own_tmp(&target) {
            Some(real) => links::resolve(root, &real),
            None => Some(target),
        }
    }

    /// The run's own `/tmp`, if a path whose links are resolved lies in it.
    pub(crate) fn own_tmp_of(&self, path: &Path) -> Option<&Path> {
        self.tmp.as_ref().map(|tmp| tmp.folder.as_path()).filter(|folder| path.starts_with(folder))
    }

    pub fn result_file(&self, call: CallId) -> PathBuf {
        self.results.join(format!("{call}.txt"))
    }

    /// Whether a path whose links are resolved counts as inside.
    pub fn holds(&self, path: &Path) -> bool {
        self.own_tmp_of(path).is_some() || (path.starts_with(&self.workdir) && !self.hides(path))
    }

    pub(crate) fn holds_skill(&self, path: &Path) -> bool {
        self.skills.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether the path is in the part of lev's home that is not the run's own.
    pub(crate) fn hides(&self, path: &Path) -> bool {
        // Of lev's home, a run that works in it has its own folder, or the whole of its worktree.
        let own = Home::at(&self.lev_home).worktree_of(&self.workdir).unwrap_or(&self.workdir);
        let is_own = own != self.lev_home && own.starts_with(&self.lev_home) && path.starts_with(own);
        path.starts_with(&self.lev_home) && !is_own && self.own_tmp_of(path).is_none()
    }

    /// The path as the model and the user are shown it.
    pub(crate) fn shown(&self, place: &ResolvedPath) -> String {
        self.relative(&place.path)
    }

    pub(crate) fn relative(&self, path: &Path) -> String {
        if let Some(rest) = self.own_tmp_of(path).and_then(|folder| path.strip_prefix(folder).ok()) {
            return Path::new(TMP).join(rest).display().to_string();
        }
        match path.strip_prefix(&self.workdir) {
            Ok(inside) if inside.as_os_str().is_empty() => ".".into(),
            Ok(inside) => inside.display().to_string(),
            Err(_) => path.display().to_string(),
        }
    }

    /// The folder that confines `place`, and the path from there.
    pub(crate) fn anchor<'a>(&self, place: &'a ResolvedPath) -> io::Result<(Dir, &'a Path)> {
        let root = if place.path.starts_with(&self.workdir) { &self.workdir } else { Path::new("/") };
        let root = self.own_tmp_of(&place.path).unwrap_or(root);
        let rest = place.path.strip_prefix(root).ok().filter(|rest| !rest.as_os_str().is_empty());
        Ok((Dir::open_ambient_dir(root, cap_std::ambient_authority())?, rest.unwrap_or(Path::new("."))))
    }

    /// Opens a regular file. A pipe or a device could block for ever.
    pub(crate) fn open(&self, place: &ResolvedPath) -> io::Result<std::fs::File> {
        if place.path.starts_with(Home::at(&self.lev_home).mcp_logins()) {
            return Err(io::Error::other("it holds the tokens of a login, which no tool may read"));
        }
        let (folder, path) = self.anchor(place)?;
        let no_wait = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
        let file = folder.open_with(path, OpenOptions::new().read(true).custom_flags(no_wait))?.into_std();
        match file.metadata()?.file_type() {
            kind if kind.is_file() => Ok(file),
            kind if kind.is_dir() => Err(ErrorKind::IsADirectory.into()),
            _ => Err(io::Error::other("not a regular file")),
        }
    }

    /// The start of a file in the workdir, for a region's seed.
    pub fn read_seed(&self, written: &str, max_bytes: usize) -> io::Result<SeedText> {
        // As for a write: the folder of results, which only reads may enter, has no part in this.
        let place = self.resolve(written, FileAccess::Write).map_err(io::Error::other)?;
        if !place.inside {
            return Err(io::Error::other("it leads outside the folder"));
        }
        let file = self.open(&place)?;
        if place.is_credential {
            return Err(io::Error::other("it holds credentials, and a seed cannot ask for them"));
        }
        if self.ruleset.guards(&place.path) {
            return Err(io::Error::other("a rule keeps it from being read unasked"));
        }
        SeedText::read(file, max_bytes)
    }

    /// Whether a file holds credentials, or a rule keeps it from being read unasked.
    pub fn is_secret(&self, path: &Path) -> bool {
        is_credential(self, path) || self.ruleset.guards(path)
    }
}

/// The text of a file, as a region is seeded with it.
pub struct SeedText {
    pub text: String,
    /// How it differs from the file, if it does.
    pub flaw: Option<String>,
}

impl SeedText {
    pub fn read(file: impl Read, max_bytes: usize) -> io::Result<Self> {
        let mut bytes = Vec::new();
        text_file::decoded(file).take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.contains(&0) {
            return Err(io::Error::other("it is not UTF-8 text; save it as UTF-8"));
        }
        let flaw = if bytes.len() > max_bytes {
            Some(format!("only its first {} KiB were read", max_bytes >> 10))
        } else if str::from_utf8(&bytes).is_err() {
            Some(format!("{NOT_UTF8}; save it as UTF-8"))
        } else {
            None
        };
        Ok(Self { text: String::from_utf8_lossy(&bytes).replace("\r\n", "\n"), flaw })
    }
}
