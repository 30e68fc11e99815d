//! A landing that conflicts, and sending that back to the run.

use super::*;

const EDIT: &str = "sed -i s/^9$/nine/ list; rm gone; mkdir sub; echo new > 'sub/né w'";
const RESOLVE: &str = "sed -i '/^[<=>]/d' list";

/// A finished run whose change of `list` conflicts with the user's.
fn conflicting(w: &World, env: &[(&str, &str)], flags: &[&str]) -> String {
    let run = w.run_with(env, &[&["--worktree"], flags].concat());
    w.completes(&run);
    w.sh("sed -i s/^9$/neun/ list; echo theirs > other; git commit -qam neun");
    run
}

#[track_caller]
fn assert_resolved(w: &World) {
    assert_landed(w, "main");
    assert_eq!(w.sh("git status --short; tail -3 list; cat other"), "8\nneun\nnine\ntheirs\n");
    assert_eq!(w.sh("git log -1 --format=%s main^; git log -p -m | grep -c '<<<<'; true"), "neun\n0\n");
}

#[test]
fn a_conflict_changes_nothing() {
    let w = repository(EDIT);
    let run = conflicting(&w, &[], &["--yolo"]);
    let both = || state_of(&w) + w.sh(&format!("cd ../.lev/worktrees/{run}; git status --short; git diff")).as_str();
    let before = both();
    let ran = w.lev(&["land", &run]);
    ran.failed_with(1, &format!("`lev land {run} --send-back`"));
    assert_has(&ran.out, "Merge conflict in list");
    assert_eq!((both(), w.model.count()), (before, 2));
}

#[test]
fn at_a_terminal_it_offers_to_send_the_conflict_back() {
    let w = repository(EDIT);
    w.write("../later.sh", RESOLVE);
    let run = conflicting(&w, &[], &["--yolo"]);
    let mut screen = Screen::terminal(w.command(&["land", &run]));
    screen.expect("Send the conflict back to the run?");
    screen.enter("y");
    screen.expect("sent the conflict with main back");
    w.nth_event(&run, "completed", 1);
    assert_has(&w.model.last().raw, "Merge conflict in list");
    w.ok(&["land", &run]);
    assert_resolved(&w);
}

#[test]
fn markers_never_land_and_neither_does_a_resolution_that_was_thrown_away() {
    let w = repository(EDIT);
    w.write("../later.sh", format!("{RESOLVE}; git reset -q --hard"));
    let run = conflicting(&w, &[], &["--yolo"]);
    w.lev(&["land", &run, "--send-back"]).failed_with(1, "land it again");
    w.nth_event(&run, "completed", 1);
    let ran = w.lev(&["land", &run]);
    assert_eq!(ran.code, Some(1));
    assert_has(&ran.out, "list still has markers");

    w.write("../later.sh", RESOLVE);
    w.lev(&["land", &run, "--send-back"]).failed_with(1, "land it again");
    w.nth_event(&run, "completed", 2);
    w.ok(&["land", &run, "--squash"]);
    assert_resolved(&w);
}

#[test]
fn a_merge_that_the_run_has_left_unfinished_does_not_land() {
    let w = repository(EDIT);
    let run = conflicting(&w, &[], &["--yolo"]);
    w.sh(&format!("cd ../.lev/worktrees/{run}; git commit -qam edit; git merge -q main; git add -A"));
    w.lev(&["land", &run]).failed_with(1, "its worktree is in the middle of a merge");
}

/// The run sees the merge, and resolves it with nothing but an edit.
fn resolves_in_the_sandbox(has_cell: bool) {
    let w = repository(EDIT);
    w.configure("[sandbox]\nreadable = [\"~/first.sh\", \"~/later.sh\"]");
    w.write("../later.sh", format!("{RESOLVE}; git status --short"));
    let path = if has_cell { "/usr/bin:/bin".into() } else { w.path_without_namespaces() };
    let env = [("PATH", path.as_str())];
    let run = conflicting(&w, &env, &["--sandbox"]);
    w.lev_with(&env, &["land", &run, "--send-back"]).failed_with(1, "land it again");
    w.nth_event(&run, "completed", 1);
    assert_eq!(w.model.last().results()[1], "exit status 0\n M list\n");
    w.ok(&["land", &run]);
    assert_resolved(&w);
}

#[test]
fn a_run_in_the_basic_sandbox_resolves_a_conflict() {
    resolves_in_the_sandbox(false);
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn a_run_in_a_cell_resolves_a_conflict() {
    resolves_in_the_sandbox(true);
}

#[test]
fn markers_under_another_name_and_a_file_that_git_moved_aside_do_not_land() {
    let w = repository(&format!("{EDIT}; mkdir d; touch d/x"));
    w.write("../later.sh", "mv list list2");
    let run = conflicting(&w, &[], &["--yolo"]);
    w.sh("touch d; git add d; git commit -qm d");
    w.lev(&["land", &run, "--send-back"]);
    w.nth_event(&run, "completed", 1);
    let aside = w.sh(&format!("cd ../.lev/worktrees/{run}; ls -d d~*"));
    assert_has(&w.model.last().raw, aside.trim());
    let refused = w.lev(&["land", &run]);
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.out, "list2 still has markers");
    assert_has(&refused.out, "still needs a name of its own");
}

#[test]
fn a_conflict_is_resolved_once_and_brings_no_commit_back_whatever_is_rewritten() {
    let amend = "git commit -q --amend -am amended";
    for (before, after) in [
        (amend, "touch more; git add more; git commit -qm more"),
        ("git commit -qam neun", "git rm -q key; git commit -qm tmp; git reset -q --soft HEAD~3; git commit -qm neun"),
    ] {
        let w = repository(EDIT);
        w.write("../later.sh", RESOLVE);
        w.sh("echo key > key; git add key; git commit -qm key");
        let run = finished(&w);
        w.sh(&format!("sed -i s/^9$/neun/ list; {before}"));
        w.lev(&["land", &run, "--send-back"]);
        w.nth_event(&run, "completed", 1);
        w.sh(after);
        assert!(w.ok(&["land", &run]).starts_with("D gone\nM list\nA sub/né w\nlanded"), "{before}");
        assert_eq!(w.sh("tail -2 list; git log --format=%B | grep -c key; true"), "neun\nnine\n0\n");
    }
}

#[test]
fn a_run_that_has_rebased_onto_a_rewritten_branch_lands_as_it_is() {
    let w = repository("sed -i s/^2$/two/ list; git commit -qam two");
    w.write("../later.sh", "git reset -q --hard main; sed -i s/^2$/two/ list; git commit -qam two");
    let run = finished(&w);
    w.sh("sed -i s/^1$/one/ list; git commit -q --amend -am amended");
    w.ok(&["run", "--continue", &run, "--wait", "-t", "Rebase."]);
    w.ok(&["land", &run]);
    assert_eq!(w.sh("git log --format=%s"), "two\namended\n");
}
