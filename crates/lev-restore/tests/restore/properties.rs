//! Seeded mixes of a run's changes and the user's.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const PLAIN: [&str; 5] = ["a", "é \"b\"", "d/x", "d/y", "d/e/z"];
/// Here a file and a folder may take each other's place.
const NESTED: [&str; 7] = ["a", "é \"b\"", "d", "d/x", "d/e", "d/e/z", "a/w"];
const START: &str = "mkdir -p d/e; printf 'one\\r\\ntwo' > a; echo x > d/x; chmod 600 d/x; printf 'z\\0' > d/e/z";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Actor {
    Tool,
    Command,
    User,
}

#[derive(Clone, Debug)]
struct Step {
    actor: Actor,
    action: usize,
    path: &'static str,
    other: &'static str,
    /// The folder is read from the store again first, as after a restart.
    reloads: bool,
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn steps(actors: &'static [Actor], paths: &'static [&'static str]) -> impl Strategy<Value = Vec<Step>> {
    let path = || prop::sample::select(paths);
    let step = (prop::sample::select(actors), 0..8usize, path(), path(), prop::bool::weighted(0.2));
    let step = step.prop_map(|(actor, action, path, other, reloads)| Step { actor, action, path, other, reloads });
    prop::collection::vec(step, 1..10)
}

/// Each number writes a text and a mode of its own, and every text of one kind has the same length.
fn take(project: &mut Project, step: &Step, number: usize) {
    let Step { path, other, .. } = step;
    let make_room = r#"room() { p=$(dirname "$1"); q=$p
        while [ "$q" != . ]; do if [ -L "$q" ] || [ -f "$q" ]; then rm "$q"; fi; q=$(dirname "$q"); done; mkdir -p "$p"; }
        plain() { if [ -L "$1" ] || [ -d "$1" ]; then rm -r "$1"; fi; }"#;
    let action = match (step.actor, step.action) {
        (Actor::Tool, 0) => format!("if [ -f '{path}' ]; then rm '{path}'; fi"),
        (Actor::Tool, _) => format!(
            "if mkdir -p \"$(dirname '{path}')\" && [ ! -L '{path}' ] && [ ! -d '{path}' ]; then echo tool {number} > '{path}'; fi"
        ),
        (_, 0) => format!("room '{path}'; plain '{path}'; echo text {number} > '{path}'"),
        (_, 1) => format!("room '{path}'; plain '{path}'; printf 'caf\\351 {number}\\r\\n' >> '{path}'"),
        (_, 2) => format!("room '{path}'; plain '{path}'; printf '\\0{number}' > '{path}'"),
        (_, 3) => format!("rm -rf '{path}' || true"),
        (_, 4) => format!("if [ -f '{path}' ]; then chmod {:o} '{path}'; fi", 0o701 + number),
        (_, 5) => format!("room '{path}'; rm -rf '{path}'; ln -s nowhere-{number} '{path}'"),
        (_, 6) => format!("if [ -f '{path}' ] && [ ! -e '{other}' ]; then mv '{path}' '{other}' || true; fi"),
        _ => "rm -rf d".into(),
    };
    let line = format!("{make_room}\n{action}");
    if step.reloads {
        project.folder = None;
    }
    match step.actor {
        Actor::Tool => project.tool(path, &line),
        Actor::Command => project.command(&line),
        Actor::User => project.user(&line),
    }
}

fn files(mut tree: Tree) -> Tree {
    tree.retain(|_, entry| !matches!(entry, Entry::Folder(_)));
    tree
}

/// Git knows only whether a file may be run.
fn as_in_git(tree: Tree) -> Tree {
    let mut tree = files(tree);
    for entry in tree.values_mut() {
        if let Entry::File(_, mode) = entry {
            *mode &= 0o100;
        }
    }
    tree
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn undo_takes_back_exactly_the_runs_changes(steps in steps(&[Actor::Tool, Actor::Command, Actor::User], &PLAIN)) {
        let mut project = Project::new(START);
        // The files count as older than the run, as they do in a real project.
        project.user("sleep 0.03");
        project.began = SystemTime::now();
        let start = files(project.tree());
        let mut of_run = Vec::new();
        for (number, step) in steps.iter().enumerate() {
            let before = files(project.tree());
            take(&mut project, step, number);
            if step.actor != Actor::User {
                of_run.push((before, files(project.tree())));
            }
        }

        // Each path goes back through the run's changes for as long as it holds what the run has left.
        let end = files(project.tree());
        let mut expected = Tree::new();
        let mut held_back = Vec::new();
        for path in PLAIN.map(Path::new) {
            let mut state = end.get(path);
            let changes: Vec<_> = of_run.iter().map(|(before, after)| (before.get(path), after.get(path))).collect();
            let mut changes = changes.into_iter().filter(|(before, after)| before != after).rev().peekable();
            while let Some((before, _)) = changes.next_if(|(_, after)| *after == state) {
                state = before;
            }
            if changes.peek().is_some() {
                held_back.push(path.to_str().unwrap());
            }
            expected.extend(state.map(|state| (path.to_owned(), state.clone())));
        }

        let undo_seq = project.seq + 1;
        let kept = project.undo(0);
        prop_assert_eq!(files(project.tree()), expected.clone());
        for path in kept.iter().filter(|path| !path.ends_with('/')) {
            prop_assert!(held_back.contains(&path.as_str()), "{path} is named, and no one else has changed it");
        }
        for path in held_back {
            let has_runs_text = of_run.iter().any(|(before, after)| {
                let path = Path::new(path);
                before.get(path) != after.get(path) && after.get(path).is_some() && after.get(path) == expected.get(path)
            });
            let is_as_at_start = expected.get(Path::new(path)) == start.get(Path::new(path));
            prop_assert!(!has_runs_text || is_as_at_start || kept.iter().any(|it| it == path), "{path} is not named");
        }
        project.undo(undo_seq);
        prop_assert_eq!(files(project.tree()), end);
    }

    #[test]
    fn a_run_alone_is_undone_redone_and_patched_whole(steps in steps(&[Actor::Tool, Actor::Command], &NESTED)) {
        let mut project = Project::new(START);
        // The files count as older than the run, as they do in a real project.
        project.user("sleep 0.03");
        project.began = SystemTime::now();
        let start = project.tree();
        for (number, step) in steps.iter().enumerate() {
            take(&mut project, step, number);
        }
        let end = project.tree();
        let patch = project.exact_patch();

        let undo_seq = project.seq + 1;
        prop_assert_eq!(project.undo(0), Vec::<String>::new());
        prop_assert_eq!(project.tree(), start);

        let copy = project.scratch.path().join("copy");
        std::fs::write(project.scratch.path().join("patch"), &patch).unwrap();
        project.user("cp -a . ../copy");
        sh(&copy, "GIT_CONFIG_GLOBAL=/dev/null GIT_CEILING_DIRECTORIES=$(dirname \"$PWD\") git apply --allow-empty ../patch");
        prop_assert_eq!(as_in_git(tree(&copy)), as_in_git(end.clone()));

        prop_assert_eq!(project.undo(undo_seq), Vec::<String>::new());
        prop_assert_eq!(project.tree(), end);
    }
}
