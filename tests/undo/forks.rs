//! A fork that starts from the files, and shows the conversation, of an earlier turn.

use super::*;
use crate::worktrees::{COMMIT, commit_all};

/// Returns the fork, and its files.
fn fork_at(w: &World, source: &str, turn: &str) -> (String, String) {
    let fork = w.json(&["fork", source, "--turn", turn, "--worktree"])["run_id"].as_str().unwrap().to_owned();
    let list = format!("cd ../.lev/worktrees/{fork} && grep -r . --exclude=.git --exclude=agent.leviath | sort");
    (fork.clone(), w.sh(&list))
}

#[test]
fn a_fork_gets_the_files_as_they_were_with_the_users_own_changes_until_then() {
    let w = obedient();
    w.sh("echo 0 | tee a gone mine");
    commit_all(&w);
    let base = w.sh("git rev-parse HEAD");
    w.sh("echo uncommitted > mine");
    let source = start(&w, &[], "$ echo 1 > a; rm gone");
    w.sh(&format!("echo later | tee mine added; git add -A; {COMMIT} later"));
    turn(&w, &source, "$ echo 2 | tee a second");
    let now = files(&w);

    let (fork, past) = fork_at(&w, &source, "1");
    assert_eq!(past, "a:1\nmine:uncommitted\n");
    assert_eq!((w.meta(&fork)["worktree"]["base"].as_str().unwrap(), files(&w)), (base.trim(), now));
    assert_eq!(fork_at(&w, &source, "2").1, "a:2\nadded:later\nmine:later\nsecond:2\n");

    let shown = w.ok(&["export", &fork]);
    for words in ["inherited message: $ echo 1 > a; rm gone", "inherited call: shell", "inherited reply: All done."] {
        assert_has(&shown, words);
    }
    assert!(!shown.contains("second"), "{shown}");
    assert_has(&w.ok(&["logs", &fork]), "inherited reply: All done.");
}

#[test]
fn a_fork_of_a_worktree_run_needs_neither_its_later_commits_nor_its_folder() {
    let w = obedient();
    w.sh("echo 0 | tee a b");
    commit_all(&w);
    let source = start(&w, &["--worktree"], "> new");
    turn(&w, &source, &format!("$ echo 2 | tee a c; rm b; git add -A; {COMMIT} step"));
    assert_eq!(fork_at(&w, &source, "1").1, "a:0\nb:0\nnew:héllo\n");

    w.sh(&format!("git worktree remove --force ../.lev/worktrees/{source}"));
    assert_eq!(fork_at(&w, &source, "2").1, "a:2\nc:2\nnew:héllo\n");
    assert_has(&w.ok(&["diff", &source, "--stat"]), "4 files changed");
}

#[test]
fn landing_a_fork_neither_takes_back_the_users_commits_nor_commits_their_files() {
    let w = obedient();
    w.sh("echo 0 | tee notes dirty");
    commit_all(&w);
    start(&w, &[], "$ touch notes");
    assert!(w.home.join("restore.db").exists());
    w.sh(&format!("echo 1 | tee notes added; git add -A; {COMMIT} second; echo mine | tee dirty private"));
    // The reflog counts whole seconds.
    w.sh("sleep 1");
    let source = start(&w, &[], "> of-run");
    w.write("later", "mine");
    let (fork, past) = fork_at(&w, &source, "1");
    assert_eq!(past, "added:1\ndirty:mine\nnotes:1\nof-run:héllo\nprivate:mine\n");

    w.ok(&["undo", &source, "--yes"]);
    assert!(w.ok(&["land", &fork]).starts_with("A of-run\nlanded"));
    assert_eq!(w.sh("git status --short"), " M dirty\n?? later\n?? private\n");
}

#[test]
fn a_fork_says_so_when_a_file_has_changed_and_there_is_no_copy_from_then() {
    let w = obedient();
    w.write("a", "0\n");
    commit_all(&w);
    let source = start(&w, &[], "> of-run");
    w.sh("echo later | tee a b of-run");
    assert_has(&w.lev(&["fork", &source, "--turn", "1", "--worktree"]).err, "no copy of them from then");
    assert_eq!(fork_at(&w, &source, "1").1, "a:0\nof-run:héllo\n");
}

#[test]
fn the_users_files_stay_out_even_if_a_fork_of_the_fork_commits_them_or_has_a_conflict() {
    let w = obedient();
    w.sh("echo 0 | tee a dirty");
    commit_all(&w);
    w.sh("echo mine | tee dirty private later-committed");
    let source = start(&w, &[], "$ echo run > a");
    let (first, _) = fork_at(&w, &source, "1");
    w.ok(&["undo", &source, "--yes"]);
    w.ok(&["mode", &first, "yolo"]);
    turn(&w, &first, "$ git stash -qu; git stash pop");
    let (fork, _) = fork_at(&w, &first, "1");
    w.ok(&["mode", &fork, "yolo"]);
    turn(&w, &fork, &format!("$ git add -A; {COMMIT} all"));
    assert!(w.ok(&["land", &fork, "--dry-run"]).starts_with("M a\nwould land"));

    w.sh(&format!("echo user > a; git add a later-committed; {COMMIT} second"));
    assert_has(&w.lev(&["land", &first, "--send-back"]).out, "sent the conflict");
    w.nth_event(&first, "completed", 1);
    turn(&w, &first, "$ echo both > a");
    assert!(w.ok(&["land", &first]).starts_with("M a\nlanded"));
    assert_eq!(
        w.sh("git status --short; git log --format= --name-only | grep -c private; true"),
        " M dirty\n?? private\n0\n"
    );
}
