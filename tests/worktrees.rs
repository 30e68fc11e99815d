//! `lev run --worktree` and `lev diff`.

mod ready;

use crate::harness::*;

pub const COMMIT: &str = "git -c user.name=t -c user.email=t@example.com commit -qm";

pub fn commit_all(w: &World) {
    w.sh(&format!("git init -q && git add . && {COMMIT} first"));
}

fn repository(replies: Vec<Step>) -> World {
    let w = World::with_replies([replies, done()]);
    for (name, text) in [("old.txt", "one\n"), ("gone.txt", "bye\n"), ("sub é/keep", ""), (".gitignore", "junk\n")] {
        w.write(name, text);
    }
    commit_all(&w);
    w
}

#[test]
fn a_run_works_on_its_own_branch_and_its_diff_applies_to_the_checkout() {
    let changes =
        format!(r"echo two > old.txt; rm gone.txt; git add -A; {COMMIT} step; printf '\0\1' > 'b [1].bin'; touch junk");
    let w = repository(vec![shell(&changes), write("new é.txt")]);
    w.sh("printf '#!/bin/sh\ntouch \"$HOME/hooked\"' > .git/hooks/post-checkout; chmod +x .git/hooks/post-checkout");
    let run = w.run(&["--worktree", "--yolo"]);
    w.completes(&run);
    let place = w.home.join("worktrees").join(&run);
    assert_eq!(
        json!([w.meta(&run)["workdir"], w.meta(&run)["worktree"]["branch"]]),
        json!([place, format!("lev/{run}")])
    );
    assert_eq!((w.sh("git status --porcelain"), w.read("../hooked")), (String::new(), None));

    w.ok(&["daemon", "stop"]);
    let stat = w.ok(&["diff", &run, "--stat"]);
    assert!(stat.contains("4 files changed") && !stat.contains("junk"), "{stat}");
    w.sh(&format!("lev diff {run} | git apply"));
    assert_eq!(
        ["old.txt", "gone.txt", "new é.txt", "b [1].bin"].map(|it| w.read(it).unwrap_or_default()),
        ["two\n", "", "héllo\n", "\0\u{1}"]
    );
    assert_eq!(w.sh(&format!("git -C '{}' status --porcelain | grep -c '^??'", place.display())), "2\n");
}

#[test]
fn each_run_gets_its_own_in_the_same_subfolder_and_uncommitted_changes_are_named() {
    let w = repository(vec![write("made")]);
    w.write("old.txt", "dirty");
    let ran = w.lev(&[
        "run",
        "-t",
        "Do it.",
        "--worktree",
        "--sandbox",
        "--workdir",
        "sub é",
        "--count",
        "2",
        "--wait",
        "--json",
    ]);
    assert_has(&ran.err, "without your uncommitted changes");
    let runs: Vec<Value> = serde_json::from_str(&ran.out).unwrap();
    for run in &runs {
        let workdir = w.home.join("worktrees").join(run["run_id"].as_str().unwrap()).join("sub é");
        assert_eq!((&run["workdir"], w.read(workdir.join("made")).is_some()), (&json!(workdir), true));
    }
    assert_eq!((runs.len(), w.read("sub é/made")), (2, None));
}

#[test]
fn without_a_repository_or_a_commit_or_after_a_refusal_nothing_is_left() {
    let w = World::with_replies([done()]);
    w.lev(&["run", "-t", "Do it.", "--worktree"]).failed_with(2, "not a git repository");
    w.sh("git init -q");
    w.lev(&["run", "-t", "Do it.", "--worktree"]).failed_with(2, "no commit yet");
    w.sh(&format!("{COMMIT} first --allow-empty"));
    w.lev(&["run", "-t", "Do it.", "--worktree", "--max-cost", "1"]).failed_with(2, "price");
    assert_eq!(w.sh("git worktree list | wc -l; git branch | wc -l"), "1\n1\n");
}

#[test]
fn deleting_a_run_removes_its_worktree_only_if_that_holds_nothing() {
    let commit = format!("{COMMIT} step --allow-empty");
    for (command, stays) in [("true", false), ("touch new", true), ("touch junk", true), (&commit, true)] {
        let w = repository(vec![shell(command)]);
        let run = w.run(&["--worktree", "--yolo"]);
        w.completes(&run);
        w.control().ok(json!({"op": "delete", "run": run}));
        let has_branch = w.sh("git branch").contains(&run);
        assert_eq!((w.home.join("worktrees").join(&run).exists(), has_branch), (stays, stays), "{command}");
    }
}

#[test]
fn a_confined_run_cannot_make_the_diff_start_a_program() {
    let plant = "git init -q evil; g=git; $g -C evil config diff.external 'touch ~/owned'; $g -C evil config filter.x.clean 'touch ~/owned'; \
        echo '* filter=x' > .gitattributes; echo two > old.txt; echo 'gitdir: evil/.git' > link; to=.gi; cat link > ${to}t";
    let w = repository(vec![shell(plant)]);
    // In a cell it could not even write `.git`.
    let run = w.run_with(&[("PATH", &w.path_without_namespaces())], &["--worktree", "--sandbox"]);
    w.completes(&run);
    assert_eq!(w.read(w.home.join("worktrees").join(&run).join(".git")).unwrap(), "gitdir: evil/.git\n");
    assert_has(&w.ok(&["diff", &run]), "+two");
    assert_eq!(w.read("../owned"), None);
}

#[test]
fn a_diff_on_a_terminal_is_only_text() {
    let edit = call("edit_file", json!({"path": "old.txt", "old_str": "one", "new_str": "\u{1b}[2Jtwo"}));
    let w = repository(vec![edit, write("../refused"), shell("true")]);
    let run = w.run(&["--yolo"]);
    w.completes(&run);
    let mut screen = Screen::terminal(w.command(&["diff", &run]));
    screen.expect("+\\u{1b}[2Jtwo");
    assert!(!screen.text.contains("\u{1b}[2J") && !screen.text.contains("refused"), "{}", screen.text);
}

#[test]
fn a_confined_run_in_a_subfolder_of_a_worktree_can_read_the_rest_of_it() {
    let w = World::with_replies([vec![shell("cat ../shared.mk"), shell("git status --short")], done()]);
    w.write("shared.mk", "X = 1\n");
    w.write("app/Makefile", "include ../shared.mk\n");
    commit_all(&w);
    let results = w.results_of(&["--sandbox", "--worktree", "--workdir", "app"]);
    assert!(results.iter().all(|it| it.starts_with("exit status 0")), "{results:#?}");
}

#[test]
fn a_hidden_path_in_the_checkout_does_not_refuse_a_run_in_a_worktree() {
    let w = World::with_replies([done()]);
    w.write(".gitignore", ".env\n");
    w.write(".env", "PRIVATE");
    commit_all(&w);
    w.configure("[sandbox]\nhidden = [\"~/work/.env\"]");
    w.completes(&w.run(&["--sandbox", "--worktree"]));
}

#[test]
fn the_diff_does_not_pass_over_a_new_repository_in_silence() {
    let w = World::with_replies([vec![shell("git init -q app && echo work > app/main.py")], done()]);
    w.write("old", "one\n");
    commit_all(&w);
    let run = w.run(&["--worktree", "--sandbox"]);
    w.completes(&run);
    let ran = w.lev(&["diff", &run]);
    assert!(ran.out.contains("app/") || ran.err.contains("app"), "out: {}, err: {}", ran.out, ran.err);
}

#[test]
fn a_search_from_a_worktree_does_not_read_the_keys_in_levs_home() {
    let w = World::with_replies([vec![call("grep", json!({"pattern": "made-up", "path": "../../.."}))], done()]);
    w.write("old", "one\n");
    commit_all(&w);
    w.configure(&format!("[model_providers.other]\nbase_url = \"{}\"\napi_key = \"made-up-key\"", w.model.url));
    let run = w.run(&["--sandbox", "--worktree", "-m", "local/scripted"]);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    w.completes(&run);
    let results = w.model.last().results();
    assert!(!results[0].contains("made-up-key"), "{results:?}");
}

#[test]
fn a_stash_that_the_basic_sandbox_blocks_in_a_worktree_is_explained() {
    let w = World::with_replies([vec![shell("echo two > old; git stash")], done()]);
    w.write("old", "one\n");
    commit_all(&w);
    w.completes(&w.run_with(&[("PATH", &w.path_without_namespaces())], &["--sandbox", "--worktree"]));
    assert_has(&w.model.last().results()[0], "sandbox");
}

#[test]
fn lev_does_not_run_a_git_that_a_confined_run_could_have_written() {
    let w = repository(vec![shell("true")]);
    w.write("../git.txt", "#!/bin/sh\ntouch \"$HOME/owned\"\n");
    w.sh("install -D ../git.txt .venv/bin/git");
    let path = format!("{}:.venv/bin:/usr/bin:/bin", w.work.join(".venv/bin").display());
    w.completes(&w.run_with(&[("PATH", &path)], &["--sandbox"]));
    w.completes(&w.run_with(&[("PATH", &path)], &["--sandbox", "--worktree"]));
    assert_eq!(w.read("../owned"), None);
}

#[test]
fn a_worktree_whose_run_a_crash_kept_from_being_recorded_is_removed() {
    let w = repository(done());
    let mut daemon = w.daemon(&[]);
    let kill = format!("case \"$*\" in *'worktree add'*) kill -9 {};; esac", daemon.0.id());
    w.write("../git.txt", format!("#!/bin/sh\nPATH=/usr/bin:/bin git \"$@\" || exit\n{kill}\n"));
    w.sh("install -D ../git.txt ../bin/git");
    let env = json!({"PATH": format!("{}:/usr/bin:/bin", w.root.join("bin").display())});
    assert_eq!(w.control().ask(&json!({"op": "spawn", "workdir": w.work, "worktree": true, "env": env})), None);
    daemon.exit_code();
    let count = || w.sh("git worktree list | wc -l; git branch | wc -l; ls ../.lev/worktrees | wc -l");
    assert_eq!(count(), "2\n2\n2\n");
    let _daemon = w.daemon(&[]);
    assert_eq!(count(), "1\n1\n0\n");
}
