//! Reads the rules by which git would ignore a path. They hold in a folder that is no repository too.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

pub(crate) const IGNORE_FILE: &str = ".gitignore";
pub(crate) const GIT: &str = ".git";

/// The rules that hold in one folder, the weakest first.
#[derive(Clone, Default)]
pub(crate) struct Rules(Vec<Arc<Gitignore>>);

impl Rules {
    pub fn with(&self, nearer: Arc<Gitignore>) -> Self {
        let mut rules = self.clone();
        rules.0.push(nearer);
        rules
    }

    /// `path` is absolute.
    pub fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// Keeps each file's rules until its text changes, because compiling them costs more than a small scan.
#[derive(Default)]
pub(crate) struct RuleFiles {
    compiled: HashMap<PathBuf, (Vec<u8>, Arc<Gitignore>)>,
}

impl RuleFiles {
    /// The rules in `text`, which is that of `file`, for the paths below `base`.
    pub fn compile(&mut self, file: &Path, base: &Path, text: Vec<u8>) -> Arc<Gitignore> {
        if let Some((known_text, rules)) = self.compiled.get(file)
            && *known_text == text
        {
            return Arc::clone(rules);
        }
        let mut builder = GitignoreBuilder::new(base);
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            // Git passes over a pattern that it cannot read, too.
            let _ = builder.add_line(None, line);
        }
        let rules = Arc::new(builder.build().unwrap_or_else(|_| Gitignore::empty()));
        self.compiled.insert(file.to_owned(), (text, Arc::clone(&rules)));
        rules
    }
}

/// The top of the checkout that a folder lies in.
pub(crate) fn repository_top(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.join(GIT).exists())
}

/// The rules from outside `root`: the user's own, the repository's list, and the files in the folders above. For a
/// worktree, `repository` is the checkout that it was made from.
pub(crate) fn outer_rules(root: &Path, repository: Option<&Path>) -> Rules {
    let Some(top) = repository_top(root) else { return Rules::default() };
    let mut files = RuleFiles::default();
    let mut read = |file: &Path, base: &Path| {
        // Opening a pipe could block.
        let text = if file.is_file() { std::fs::read(file).unwrap_or_default() } else { Vec::new() };
        files.compile(file, base, text)
    };

    let mut rules = Rules::default().with(Arc::new(GitignoreBuilder::new(top).build_global().0));
    rules = rules.with(read(&repository.unwrap_or(top).join(GIT).join("info/exclude"), top));
    let mut folder = top.to_owned();
    for name in root.strip_prefix(top).unwrap_or(root) {
        rules = rules.with(read(&folder.join(IGNORE_FILE), &folder));
        folder.push(name);
        // The folder is no part of that repository, which may be one of dotfiles that ignores everything.
        if rules.ignore(&folder, true) {
            return Rules::default();
        }
    }
    rules
}
