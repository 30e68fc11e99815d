//! Lists the files that `@` can complete, in the background, and finds the best matches among them.

use std::path::{Path, PathBuf};

use tokio::task::JoinHandle;

/// The walk stops after this many paths.
const MAX_PATHS: usize = 300_000;

/// A path from the workdir. A folder's ends with a slash.
struct IndexedPath {
    path: String,
    lower_case: String,
    /// Where the last part starts in `lower_case`.
    name_start: usize,
}

/// How well a path matches, the best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    PathStarts,
    NameStarts,
    NameContains,
    PathContains,
    /// The letters come in the same order, with others between them.
    ScatteredInName,
    ScatteredInPath,
}

impl IndexedPath {
    fn new(path: String) -> Self {
        let lower_case = path.to_lowercase();
        let name_start = lower_case.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1);
        Self { path, lower_case, name_start }
    }

    fn closeness(&self, query: &str) -> Option<Closeness> {
        if !has_in_order(&self.lower_case, query) {
            return None;
        }
        let name = &self.lower_case[self.name_start..];
        // A path that starts with the query counts as such only in the folder that the query has reached.
        Some(if self.lower_case.starts_with(query) && self.name_start <= query.len() {
            Closeness::PathStarts
        } else if name.starts_with(query) {
            Closeness::NameStarts
        } else if name.contains(query) {
            Closeness::NameContains
        } else if self.lower_case.contains(query) {
            Closeness::PathContains
        } else if has_in_order(name, query) {
            Closeness::ScatteredInName
        } else {
            Closeness::ScatteredInPath
        })
    }
}

/// Whether `text` has all the letters of `query` in their order.
fn has_in_order(text: &str, query: &str) -> bool {
    let mut letters = text.chars();
    query.chars().all(|wanted| letters.any(|letter| letter == wanted))
}

/// The files and folders below a workdir that git does not ignore.
pub struct FileIndex {
    workdir: PathBuf,
    paths: Vec<IndexedPath>,
    walk: Option<JoinHandle<Vec<IndexedPath>>>,
}

impl FileIndex {
    pub fn new(workdir: PathBuf) -> Self {
        Self { workdir, paths: Vec::new(), walk: None }
    }

    /// Starts to list the files again. The old list serves until that is done.
    pub fn refresh(&mut self) {
        if self.walk.is_none() {
            let workdir = self.workdir.clone();
            self.walk = Some(tokio::task::spawn_blocking(move || walk(&workdir)));
        }
    }

    pub fn is_listed(&self) -> bool {
        !self.paths.is_empty()
    }

    pub fn is_walking(&self) -> bool {
        self.walk.is_some()
    }

    /// Waits until a new list has replaced the old one, for ever if none is being made. It is safe to cancel.
    pub async fn refreshed(&mut self) {
        let Some(walk) = &mut self.walk else { return std::future::pending().await };
        self.paths = walk.await.unwrap_or_default();
        self.walk = None;
    }

    /// The `count` paths that match best. Among equals, hidden ones come last and short ones first.
    pub fn best_matches(&self, query: &str, count: usize) -> Vec<&str> {
        let query = query.trim_start_matches("./").to_lowercase();
        let mut matches = Vec::new();
        for indexed in &self.paths {
            let is_the_folder_itself = query.ends_with('/') && indexed.lower_case == query;
            if !is_the_folder_itself && let Some(closeness) = indexed.closeness(&query) {
                let path = indexed.path.as_str();
                matches.push((closeness, path.starts_with('.'), path.len(), path));
            }
        }
        if matches.len() > count {
            matches.select_nth_unstable(count);
            matches.truncate(count);
        }
        matches.sort_unstable();
        matches.into_iter().map(|(.., path)| path).collect()
    }
}

fn walk(workdir: &Path) -> Vec<IndexedPath> {
    let mut builder = ignore::WalkBuilder::new(workdir);
    builder.hidden(false).require_git(false).filter_entry(|entry| entry.file_name() != ".git");
    let mut paths = Vec::new();
    for entry in builder.build().flatten().take(MAX_PATHS) {
        let Some(path) = entry.path().strip_prefix(workdir).ok().and_then(Path::to_str) else { continue };
        // A mention cannot hold these.
        if path.is_empty() || path.contains(['\n', '"']) {
            continue;
        }
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        paths.push(IndexedPath::new(if is_folder { format!("{path}/") } else { path.to_owned() }));
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_comes_before_a_path_and_that_before_scattered_letters() {
        let paths = ["my/a/index.n", "main/x.rs", "src/domain.rs", "src/Main.rs", "main/", "other.rs", "src/"];
        let paths = paths.map(|path| IndexedPath::new(path.into())).into();
        let index = FileIndex { workdir: PathBuf::new(), paths, walk: None };
        let expected = ["main/", "src/Main.rs", "src/domain.rs", "main/x.rs", "my/a/index.n"];
        assert_eq!(index.best_matches("main", 9), expected);
        assert_eq!(index.best_matches("src/", 9), ["src/Main.rs", "src/domain.rs"]);
        assert_eq!(index.best_matches("", 3), ["src/", "main/", "other.rs"]);
    }
}
