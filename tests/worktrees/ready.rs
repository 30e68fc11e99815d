//! What a new worktree gets besides its commit: submodules, included files and the project's set-up.

use super::{COMMIT, commit_all};
use crate::harness::*;

fn project_with_setup(command: &str) -> World {
    let w = World::with_replies([done()]);
    w.write(".lev/config.toml", format!("\u{feff}[worktree]\r\nsetup = {}\r\n", json!(command)));
    w.write("ready.sh", "echo once >> readied\n");
    commit_all(&w);
    w
}

fn in_worktree(w: &World, run: &str, name: &str) -> Option<String> {
    w.read(w.home.join("worktrees").join(run).join(name))
}

#[test]
fn submodules_are_checked_out_and_included_files_are_copied() {
    let w = World::with_replies([done()]);
    w.write("../library/lib.txt", "shared\n");
    w.sh(&format!("cd ../library && git init -q && git add . && {COMMIT} first"));
    w.write(".gitignore", ".env\nlocal/\nbuild/\n");
    w.write(".worktreeinclude", "\u{feff}.env\r\n# notes\r\nlocal/*.json\r\n");
    for name in [".env", "local/é a.json", "local/other.txt", "build/out"] {
        w.write(name, "mine\n");
    }
    w.sh("git init -q && git -c protocol.file.allow=always submodule -q add ../library vendor/library");
    commit_all(&w);
    // It needs nothing but what the checkout has.
    std::fs::remove_dir_all(w.root.join("library")).unwrap();

    let run = w.run(&["--worktree"]);
    w.completes(&run);
    let names = ["vendor/library/lib.txt", ".env", "local/é a.json", "local/other.txt", "build/out"];
    assert_eq!(names.map(|name| in_worktree(&w, &run, name).is_some()), [true, true, true, false, false]);
    assert_eq!(w.ok(&["diff", &run]), "");
}

#[test]
fn the_set_up_command_waits_for_trust_and_runs_confined_before_the_first_model_call() {
    let w = project_with_setup("sh ready.sh; touch ~/beside");
    let run = w.run(&["--worktree"]);
    let request = w.request(&run, 0);
    assert_has(&w.ok(&["respond"]), "sh ready.sh; touch ~/beside");
    assert_eq!((in_worktree(&w, &run, "readied"), w.model.count()), (None, 0));
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert_eq!((in_worktree(&w, &run, "readied").unwrap(), w.read("../beside")), ("once\n".into(), None));
    assert_has(&w.model.requests()[0].raw, "has run in this worktree: exit status 1");

    let second = w.run(&["--worktree", "--sandbox"]);
    w.completes(&second);
    assert!(in_worktree(&w, &second, "readied").is_some());

    w.write("ready.sh", "echo changed\n");
    w.sh(&format!("{COMMIT} second -a"));
    w.completes(&w.run(&["--worktree", "--yolo"]));
    let third = w.run(&["--worktree"]);
    w.ok(&["respond", &w.request(&third, 0), "--deny"]);
    w.completes(&third);
    assert_has(w.event(&third, "notice")["text"].as_str().unwrap(), "set-up command does not run");
}

#[test]
fn it_runs_once_through_a_crash_and_a_cancel_ends_it() {
    let w = project_with_setup("sh ready.sh; echo $$ > pid; until [ -e go ]; do sleep 0.01; done");
    let daemon = w.daemon(&[]);
    assert_has(&w.ok(&["trust"]), "ready.sh (SHA-256");
    let pid_of = |run: &str| until("the set-up", || in_worktree(&w, run, "pid")?.trim().parse::<u32>().ok());

    let cancelled = w.run(&["--worktree"]);
    let pid = pid_of(&cancelled);
    w.ok(&["cancel", &cancelled]);
    assert!(!is_alive(pid));

    let run = w.run(&["--worktree"]);
    pid_of(&run);
    drop(daemon);
    let _daemon = w.daemon(&[]);
    assert_eq!(w.model.count(), 0);
    std::fs::write(w.home.join("worktrees").join(&run).join("go"), "").unwrap();
    w.completes(&run);
    assert_eq!(in_worktree(&w, &run, "readied").unwrap(), "once\n");
}

#[test]
fn a_projects_config_with_a_fault_is_named_and_cannot_widen_rights() {
    let w = project_with_setup("true");
    w.write(".lev/config.toml", "[worktree]\nsetup = [1]");
    w.lev(&["run", "-t", "Do it.", "--worktree"]).failed_with(1, ".lev/config.toml:2");
    assert_eq!(w.sh("git worktree list | wc -l"), "1\n");
    w.write(".lev/config.toml", "[sandbox]\nnetwork = true");
    assert_has(&w.lev(&["run", "-t", "Do it.", "--worktree"]).err, "`sandbox` has no effect");
}
