//! Follows the symbolic links in a path that need not exist. `canonicalize` fails for such a path.
//!
//! The sandbox and the file tools both judge a path by where it leads, so they must agree on that.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

/// As in Linux, a path with more links than this counts as a loop.
const MAX_LINKS: usize = 40;

/// Where `path` leads from the folder `base`, or `None` for a loop. A link to nothing is followed too.
pub fn resolve(base: &Path, path: &Path) -> Option<PathBuf> {
    LinkWalk::default().follow(base.to_owned(), path)
}

/// The links through which `path` leads from the folder `base`.
pub fn on_the_way(base: &Path, path: &Path) -> Vec<PathBuf> {
    let mut walk = LinkWalk::default();
    walk.follow(base.to_owned(), path);
    walk.links
}

/// What was met on the way along one path.
#[derive(Default)]
pub(crate) struct LinkWalk {
    pub links: Vec<PathBuf>,
    /// The folders in which a name could not be looked at, and so was taken to be no link.
    pub denied: Vec<PathBuf>,
}

impl LinkWalk {
    /// Does what [`resolve`] does, and notes what it meets.
    pub fn follow(&mut self, mut at: PathBuf, path: &Path) -> Option<PathBuf> {
        for component in path.components() {
            match component {
                Component::RootDir | Component::Prefix(_) => at = PathBuf::from("/"),
                Component::CurDir => {}
                Component::ParentDir => {
                    at.pop();
                }
                Component::Normal(name) => match std::fs::read_link(at.join(name)) {
                    Ok(_) if self.links.len() == MAX_LINKS => return None,
                    Ok(target) => {
                        self.links.push(at.join(name));
                        at = self.follow(at, &target)?;
                    }
                    Err(error) => {
                        if error.kind() == ErrorKind::PermissionDenied {
                            self.denied.push(at.clone());
                        }
                        at.push(name);
                    }
                },
            }
        }
        Some(at)
    }
}
