//! Lands random work over random uncommitted changes, with the real git.

use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::*;

use super::*;
use crate::git::worktree::{self, Checkout};

/// Few paths, so that edits meet. `d` is a file or a folder.
const PATHS: [&str; 6] = ["a", "b", "d", "d/x", "d/y", "e/é f"];

/// A change of one of the paths.
#[derive(Clone, Copy, Debug)]
enum Edit {
    Write,
    Remove,
    WriteAndStage,
    RemoveAndStage,
}

fn edits(most: usize) -> impl Strategy<Value = Vec<(&'static str, Edit)>> {
    let edit =
        prop::sample::select(vec![Edit::Write, Edit::Write, Edit::Remove, Edit::WriteAndStage, Edit::RemoveAndStage]);
    prop::collection::vec((prop::sample::select(PATHS.to_vec()), edit), 1..=most)
}

fn apply(root: &Path, env: &Env, author: &str, edits: &[(&str, Edit)]) {
    for (number, (name, edit)) in edits.iter().enumerate() {
        let path = root.join(name);
        let _ = fs::remove_dir_all(&path);
        let _ = fs::remove_file(&path);
        if matches!(edit, Edit::Write | Edit::WriteAndStage) {
            let folder = path.parent().unwrap();
            let _ = fs::remove_file(folder);
            fs::create_dir_all(folder).unwrap();
            fs::write(&path, format!("{author} {number}\n")).unwrap();
        }
        if matches!(edit, Edit::WriteAndStage | Edit::RemoveAndStage) {
            // It fails for a path that never was there.
            let _ = Git::plain(root, env).bytes(&["add", "--all", "--", name]);
        }
    }
}

/// The text of each of the paths that is a file.
fn files(root: &Path) -> BTreeMap<&'static str, String> {
    PATHS.into_iter().filter_map(|name| Some((name, fs::read_to_string(root.join(name)).ok()?))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::fixtures::seeded() })]

    #[test]
    fn a_landing_is_refused_whole_or_keeps_all_uncommitted_work(first in edits(5), run in edits(3), user in edits(2)) {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let root = top.join("checkout");
        fs::create_dir(&root).unwrap();
        fs::write(top.join(".gitconfig"), "[user]\nname = A\nemail = a@example.com\n").unwrap();
        let variables = [("PATH", std::env::var("PATH").unwrap()), ("HOME", top.display().to_string())];
        let env = Env(variables.map(|(name, value)| (name.to_owned(), value)).into());
        let git = |arguments: &[&str]| Git::plain(&root, &env).text(arguments).unwrap();
        git(&["init", "--quiet"]);
        apply(&root, &env, "first", &first);
        git(&["add", "--all"]);
        git(&["commit", "--quiet", "--allow-empty", "--message", "first"]);

        let id = RunId("run".into());
        let (worktree, workdir) = Checkout::of(&root, &env).unwrap().plan(&top, &id);
        worktree::create(&worktree, &workdir, &env).unwrap();
        apply(&workdir, &env, "run", &run);
        let committed = files(&root);
        apply(&root, &env, "user", &user);
        let mine = files(&root);
        let theirs = files(&workdir);
        let uncommitted = || [git(&["status", "--porcelain", "-uall"]), git(&["diff", "--cached"]), git(&["diff"])];
        let before = uncommitted();

        let source = Source { run: id, title: None, worktree, private: None };
        let mut expected = mine.clone();
        match Plan::new(source, &Land { env: env.clone(), ..Land::default() }) {
            Ok(plan) => {
                plan.merge().unwrap();
                for name in PATHS.into_iter().filter(|name| theirs.get(name) != committed.get(name)) {
                    prop_assert_eq!(mine.get(name), committed.get(name), "{} was overwritten", name);
                    expected.remove(name);
                    expected.extend(theirs.get(name).map(|text| (name, text.clone())));
                }
            }
            Err(error) => {
                prop_assert!(error.message.contains("uncommitted work"), "{}", error);
                let top_of = |name: &str| name.split('/').next().map(str::to_owned);
                let meets_the_run = |name| run.iter().any(|(other, _)| top_of(other) == top_of(name));
                prop_assert!(user.iter().any(|(name, _)| meets_the_run(name)), "{}", error);
            }
        }
        prop_assert_eq!((files(&root), uncommitted()), (expected, before));
    }
}
