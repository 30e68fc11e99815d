//! `lev land`, and the worktrees that wait for it.

mod checkouts;
mod conflicts;
mod crashes;
mod filters;
mod kept;
mod report;

use crate::harness::*;

const IDENTITY: &str = "[user]\nname = A\nemail = a@example.com\n[init]\ndefaultBranch = main\n";
/// What a run does unless a test says otherwise: one commit, and changes of each kind that are left over.
const WORK: &str =
    "sed -i s/^9$/nine/ list; git commit -qam nine; rm gone; mkdir -p sub; echo new > 'sub/né w'; touch junk";

/// A repository whose model runs `~/first.sh` in its first turn, and `~/later.sh` in any other.
fn repository(first: &str) -> World {
    let w = World::new(|request| {
        let last_role = request.body["messages"].as_array().unwrap().last().unwrap()["role"].clone();
        match request.replies() {
            _ if last_role == "tool" => done(),
            0 => vec![shell("sh ~/first.sh")],
            _ => vec![shell("sh ~/later.sh")],
        }
    });
    w.write("../.gitconfig", IDENTITY);
    w.write("../first.sh", first);
    w.write(".gitignore", "junk\n");
    w.sh("git init -q; seq 9 > list; echo bye > gone; echo mine > other; git add .; git commit -qm first");
    w
}

fn finished(w: &World) -> String {
    let run = w.run(&["--worktree", "--yolo"]);
    w.completes(&run);
    run
}

fn place(w: &World, run: &str) -> std::path::PathBuf {
    w.home.join("worktrees").join(run)
}

/// The user's refs, index and files.
fn state_of(w: &World) -> String {
    w.sh("git for-each-ref; git ls-files -s; git status --short --ignored; git diff; git stash list; git worktree list")
}

/// Checks that the branch has what [`WORK`] does, and that nothing of the run's worktree is left.
#[track_caller]
fn assert_landed(w: &World, branch: &str) {
    let files =
        w.sh(&format!("git -c core.quotePath=false ls-tree -r --name-only {branch}; git show {branch}:list | tail -1"));
    assert_eq!(files, ".gitignore\nlist\nother\nsub/né w\nnine\n");
    assert_eq!(w.sh("ls -A ../.lev/worktrees; git branch --list 'lev/*'; git worktree list | grep -F .lev; true"), "");
    w.sh("git fsck");
}

#[test]
fn a_run_lands_with_its_commits_and_what_it_left_and_then_takes_no_message() {
    let w = repository(WORK);
    let run = finished(&w);
    let before = state_of(&w);
    assert_eq!(w.ok(&["land", &run, "-n"]), format!("D gone\nM list\nA sub/né w\nwould land {run} on main: 3 files\n"));
    assert_eq!(state_of(&w), before);

    let ran = w.lev(&["land", &run]);
    assert_has(&ran.out, &format!("landed {run} on main as "));
    assert_eq!(ran.err, "warning: what git ignores does not land, and goes with the worktree: junk\n");
    assert_landed(&w, "main");
    assert_eq!(w.sh("git status --short; git log --format='%an %s'"), "A Do it.\nA nine\nA first\n");
    let commit = w.sh("git rev-parse main").trim().to_owned();
    assert_eq!((&w.event(&run, "landed")["commit"], w.read("sub/né w").unwrap().as_str()), (&json!(commit), "new\n"));
    assert_has(&w.ok(&["ps"]), "landed");

    assert_has(&w.ok(&["land", &run]), "main has the work of");
    w.lev(&["land", &run, "--into", "side"]).failed_with(1, "it has landed on main");
    let refused = w.lev(&["msg", &run, "More."]);
    refused.failed_with(1, "has landed on main");
    refused.failed_with(1, &format!("lev fork {run} --workdir . --worktree"));
    w.write("../later.sh", "cat 'sub/né w'");
    w.completes(
        w.json(&["fork", &run, "--workdir", ".", "--worktree", "--yolo", "-t", "More."])["run_id"].as_str().unwrap(),
    );
    assert_eq!(w.model.last().results()[1], "exit status 0\nnew\n");
}

#[test]
fn a_branch_that_has_moved_gets_a_merge_or_one_squashed_commit() {
    let squash = ["--squash", "-m", "Spell out nine"];
    for (flags, log) in [(&[][..], "Merge branch"), (&squash, "Spell out nine\n\n* nine\n\nLev-Run: ")] {
        let w = repository(WORK);
        let run = finished(&w);
        w.sh("sed -i s/^7$/seven/ list; git commit -qam seven");
        w.ok(&[&["land", &run], flags].concat());
        assert_landed(&w, "main");
        assert_eq!(w.sh("git status --short; tail -3 list; git log -1 --format=%s main^"), "seven\n8\nnine\nseven\n");
        assert_has(&w.sh("git log -1 --format=%B"), log);
        assert_eq!(w.sh("git rev-list --count main"), if flags.is_empty() { "5\n" } else { "3\n" });
    }
}

#[test]
fn a_run_without_changes_or_without_a_worktree_lands_nothing() {
    let w = repository("touch junk");
    let run = finished(&w);
    let before = state_of(&w);
    assert_has(&w.ok(&["land", &run]), "has nothing to land");
    assert_eq!((state_of(&w), place(&w, &run).join("junk").exists()), (before, true));
    let in_place = w.run(&["--yolo"]);
    w.completes(&in_place);
    w.lev(&["land", &in_place]).failed_with(1, "it has no worktree of its own");
    w.lev(&["land", "nobody"]).failed_with(1, "no run has the id");
}

#[test]
fn without_an_identity_lev_commits_in_its_own_name_and_says_so() {
    let w = repository("echo new > new");
    w.write("../.gitconfig", "[user]\nuseConfigOnly = true\n");
    let [first, second] = [finished(&w), finished(&w)];
    w.write(&format!("../.lev/worktrees/{second}/more"), "");
    w.lev(&["land", &first]).failed_with(0, "lev commits as lev <lev@localhost>");
    assert_eq!(w.sh("git log -1 --format='%an %ce'"), "lev lev@localhost\n");
    let env = [
        ("GIT_AUTHOR_NAME", "B"),
        ("GIT_COMMITTER_NAME", "B"),
        ("GIT_AUTHOR_EMAIL", "b@b"),
        ("GIT_COMMITTER_EMAIL", "b@b"),
    ];
    assert_eq!(w.lev_with(&env, &["land", &second]).err, "");
    assert_eq!(w.sh("git log -1 --format='%an %ce'"), "B b@b\n");
}

#[test]
fn an_agents_command_cannot_land() {
    let w = repository(WORK);
    let run = finished(&w);
    w.write("../first.sh", format!("lev land {run}; lev rm --force {run}"));
    let before = state_of(&w);
    let results = w.results_of(&["--yolo"]);
    assert_has(&results[0], "cannot land a run");
    assert_has(&results[0], "cannot remove a run");
    assert_eq!(state_of(&w), before);
}

#[test]
fn a_worktree_in_which_a_run_or_its_fork_works_does_not_land() {
    let w = repository(WORK);
    let asking = w.run(&["--worktree"]);
    w.request(&asking, 0);
    w.lev(&["land", &asking]).failed_with(1, "is waiting_input");

    let run = finished(&w);
    let fork = w.json(&["fork", &run, "-t", "More."])["run_id"].as_str().unwrap().to_owned();
    w.request(&fork, 0);
    w.lev(&["land", &run]).failed_with(1, &format!("run {fork} is waiting_input"));
    w.ok(&["cancel", &fork]);
    w.lev(&["land", &fork]).failed_with(1, &format!("`lev land {run}`"));
    w.ok(&["land", &run]);
    w.lev(&["msg", &fork, "Go on."]).failed_with(1, "its worktree has been removed");
}

/// A `PATH` whose git runs `after` in a shell each time that it has worked, with its arguments in `$*`.
fn path_with_git(w: &World, after: &str) -> String {
    w.write("../git.txt", format!("#!/bin/sh\nPATH=/usr/bin:/bin; git \"$@\"; status=$?\n{after}\nexit $status\n"));
    w.sh("install -D ../git.txt ../bin/git");
    format!("{}:/usr/bin:/bin", w.root.join("bin").display())
}

#[test]
fn no_turn_starts_in_a_worktree_while_it_lands() {
    let w = repository(WORK);
    let run = finished(&w);
    let fork = w.json(&["fork", &run])["run_id"].as_str().unwrap().to_owned();
    let hold = "case $1 in write-tree) touch ~/held; until [ -e ~/go ]; do sleep 0.01; done;; esac";
    let env = json!({"PATH": path_with_git(&w, hold), "HOME": w.root});
    let [mut lander, mut sender] = [w.control(), w.control()];
    lander.write(format!("{}\n", json!({"op": "land", "run": run, "env": env})).as_bytes());
    until("the landing to begin", || w.read("../held"));

    sender.write(format!("{}\n", json!({"op": "message", "run": run, "text": "More."})).as_bytes());
    w.lev(&["msg", &fork, "More."]).failed_with(1, "is being landed");
    w.lev(&["fork", &run, "-t", "More."]).failed_with(1, "is being landed");
    w.write("../go", "");
    assert_eq!(lander.frame().unwrap()["ok"]["outcome"], "merged");
    assert_eq!(sender.frame().unwrap()["error"]["code"], "wrong_state");
    assert_eq!(w.model.count(), 2);
}

#[test]
fn a_confirmation_lands_only_what_was_previewed() {
    let w = repository(WORK);
    let run = finished(&w);
    let env = json!({"PATH": "/usr/bin:/bin", "HOME": w.root});
    let stamp = || w.control().ok(json!({"op": "land", "run": run, "dry_run": true, "env": env}))["stamp"].clone();
    let confirm = |stamp| w.control().error_code(json!({"op": "land", "run": run, "stamp": stamp, "env": env}));
    let old = stamp();
    w.write(&format!("../.lev/worktrees/{run}/other"), "unseen");
    assert_eq!(confirm(old), "wrong_state");
    assert_eq!(confirm(stamp()), Value::Null);
}

#[test]
fn a_repository_inside_the_worktree_keeps_it_until_that_can_land_too() {
    let w = repository("echo new > new; git init -q app; echo work > app/main.py");
    let run = finished(&w);
    w.lev(&["land", &run]).failed_with(0, "the worktree stays, because the work in other git repositories");
    assert_eq!((w.read("new").is_some(), w.read("app/main.py")), (true, None));
    assert_has(&w.ok(&["ps"]), "landed, and kept");
    w.sh(&format!("rm -rf ../.lev/worktrees/{run}/app/.git"));
    w.ok(&["land", &run]);
    assert_eq!(
        (w.sh("git rev-list --count main; cat app/main.py").as_str(), place(&w, &run).exists()),
        ("3\nwork\n", false)
    );
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn a_sandboxed_run_lands_and_a_stash_of_its_own_keeps_the_worktree() {
    for has_stash in [false, true] {
        let stash = if has_stash { "echo kept > other; git stash -q; " } else { "" };
        let w = repository(&format!("{stash}{WORK}"));
        w.configure("[sandbox]\nreadable = [\"~/first.sh\"]");
        let run = w.run(&["--worktree", "--sandbox"]);
        w.completes(&run);
        let ran = w.lev(&["land", &run]);
        assert_eq!(w.sh("git status --short; git log --format=%s"), "Do it.\nnine\nfirst\n", "{}", ran.err);
        if has_stash {
            assert_has(&ran.err, "a stash is only in the sandbox's git folder");
            w.ok(&["rm", "--force", &run]);
        }
        assert_landed(&w, "main");
    }
}

#[test]
fn the_dashboard_lands_a_run_after_showing_what_that_does() {
    let w = repository(WORK);
    finished(&w);
    let mut window = crate::dash::window::Window::new(w.program("setsid", &[env!("CARGO_BIN_EXE_lev"), "dash"]));
    window.expect("complete");
    window.press("L");
    window.expect("Merge 3 files into main, and remove the worktree?\n");
    window.expect("│ D gone\n│ M list\n");
    window.expect("y land");
    window.press("y");
    window.expect("✓ landed");
    assert_landed(&w, "main");
}

#[test]
fn the_dashboard_shows_a_runs_diff_and_undoes_it() {
    let w = repository("echo new > new");
    w.completes(&w.run(&["--yolo"]));
    let mut window = crate::dash::window::Window::new(w.program("setsid", &[env!("CARGO_BIN_EXE_lev"), "dash"]));
    window.expect("P project: work");
    window.press("d");
    window.expect("│ +new\n");
    window.press("qu");
    window.expect("│ D new\n");
    window.expect("y undo");
    assert!(w.read("new").is_some());
    window.press("y");
    window.expect("✓ put 1 file back");
    assert_eq!(w.read("new"), None);
}

#[test]
fn a_commit_that_the_user_has_thrown_away_does_not_come_back() {
    let w = repository(WORK);
    w.sh("echo key > key; git add key; git commit -qm key");
    let run = finished(&w);
    w.sh("git reset -q --hard HEAD~");
    assert_has(&w.lev(&["land", &run]).err, "gets only the run's changes");
    assert_landed(&w, "main");
    assert_eq!(w.sh("git log --format=%B main | grep -c key; true"), "0\n");
}

#[test]
fn the_files_that_land_get_the_umask_of_whoever_lands_them() {
    let w = repository(WORK);
    let run = finished(&w);
    w.sh(&format!("umask 077; lev land {run}"));
    assert_eq!(w.sh("stat -c %a list"), "600\n");
}
