//! Says where a path really leads, and opens it without leaving the workdir.
//!
//! Invariant: a path that was found to be inside is opened through the workdir's own handle, so a link that appears
//! afterwards cannot lead it out.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;

/// All three paths are absolute, with links resolved.
#[derive(Clone, Debug)]
pub struct Workspace {
    pub workdir: PathBuf,
    /// lev's home holds keys and policies, so it counts as outside even when it lies in the workdir.
    pub lev_home: PathBuf,
    /// Where this run's long results are kept. The run may read them.
    pub results: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub path: PathBuf,
    pub inside: bool,
}

impl Workspace {
    pub(crate) fn place(&self, written: &str, access: Access) -> Result<Place, String> {
        if written == "~" || written.starts_with("~/") {
            return Err("`~` is not expanded here; write the path in full".into());
        }
        self.place_from(&self.workdir, Path::new(written), access)
    }

    pub(crate) fn place_from(&self, base: &Path, written: &Path, access: Access) -> Result<Place, String> {
        if written.as_os_str().len() > MAX_PATH_BYTES {
            return Err("the path is over the limit of 4096 bytes".into());
        }
        let mut links = 0;
        let path =
            resolve(base.to_owned(), written, &mut links).filter(|path| path.to_str().is_some()).ok_or_else(|| {
                format!("{} leads into a loop of links, or to a name that is not UTF-8", written.display())
            })?;
        let own_result = access == Access::Read && path.starts_with(&self.results);
        Ok(Place { inside: own_result || (path.starts_with(&self.workdir) && !self.hides(&path)), path })
    }

    pub(crate) fn hides(&self, path: &Path) -> bool {
        path.starts_with(&self.lev_home) && (!self.workdir.starts_with(&self.lev_home) || self.workdir == self.lev_home)
    }

    pub(crate) fn shown(&self, place: &Place) -> String {
        self.relative(&place.path)
    }

    pub(crate) fn relative(&self, path: &Path) -> String {
        match path.strip_prefix(&self.workdir) {
            Ok(inside) if inside.as_os_str().is_empty() => ".".into(),
            Ok(inside) => inside.display().to_string(),
            Err(_) => path.display().to_string(),
        }
    }

    /// The folder that confines `place`, and the path from there.
    pub(crate) fn anchor<'a>(&self, place: &'a Place) -> io::Result<(Dir, &'a Path)> {
        let root = if place.path.starts_with(&self.workdir) { &self.workdir } else { Path::new("/") };
        let rest = place.path.strip_prefix(root).ok().filter(|rest| !rest.as_os_str().is_empty());
        Ok((Dir::open_ambient_dir(root, cap_std::ambient_authority())?, rest.unwrap_or(Path::new("."))))
    }

    /// Opens a regular file. A pipe or a device could block for ever.
    pub(crate) fn open(&self, place: &Place) -> io::Result<std::fs::File> {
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
    pub fn read_seed(&self, written: &str, max_bytes: u64) -> io::Result<String> {
        // As for a write: the folder of results, which only reads may enter, has no part in this.
        let place = self.place(written, Access::Write).map_err(io::Error::other)?;
        if !place.inside {
            return Err(io::Error::other("it leads outside the folder"));
        }
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(self.open(&place)?, max_bytes), &mut bytes)?;
        if bytes.contains(&0) {
            return Err(io::Error::other("it is not UTF-8 text; save it as UTF-8"));
        }
        Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }
}

/// Like `canonicalize`, but the path need not exist, and a link to nothing is followed too.
fn resolve(mut at: PathBuf, path: &Path, links: &mut usize) -> Option<PathBuf> {
    for component in path.components() {
        match component {
            Component::RootDir | Component::Prefix(_) => at = PathBuf::from("/"),
            Component::CurDir => {}
            Component::ParentDir => drop(at.pop()),
            Component::Normal(name) => match std::fs::read_link(at.join(name)) {
                Ok(_) if *links == MAX_LINKS => return None,
                Ok(target) => {
                    *links += 1;
                    at = resolve(at, &target, links)?;
                }
                Err(_) => at.push(name),
            },
        }
    }
    Some(at)
}
