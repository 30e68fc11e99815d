//! Names the projects that runs belong to, and picks one out.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use lev_config::setup::Locations;
use lev_protocol::text::excerpt;
use lev_protocol::{Env, Home};

/// What `--project` asks for.
pub enum ProjectFilter {
    All,
    /// The project with this root, and those below it.
    Folder(PathBuf),
    /// The projects whose root has this name, as the table shows it.
    Name(OsString),
}

impl ProjectFilter {
    /// A folder stands for the project that it lies in, and any other word for a name.
    pub fn new(home: &Home, typed: Option<PathBuf>) -> Self {
        let Some(typed) = typed else { return Self::All };
        let is_bare_name = typed.file_name() == Some(typed.as_os_str());
        match typed.canonicalize() {
            // The name in the table must not turn into this project because of a subfolder that is called the same.
            Ok(_) | Err(_) if is_bare_name => Self::Name(typed.into()),
            Ok(folder) => Self::Folder(Locations::of_folder(home, &folder, &Env::capture()).project),
            // Its runs outlast a folder that has been removed.
            Err(_) => Self::Folder(std::path::absolute(&typed).unwrap_or(typed)),
        }
    }

    pub fn shows(&self, project: Option<&Path>) -> bool {
        match self {
            Self::All => true,
            Self::Folder(root) => project.is_some_and(|project| project.starts_with(root)),
            Self::Name(name) => project.and_then(Path::file_name) == Some(name),
        }
    }
}

/// A project's name in a table.
pub fn name(project: &Path) -> String {
    excerpt(&project.file_name().unwrap_or(project.as_os_str()).to_string_lossy(), 24)
}
