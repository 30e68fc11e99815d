//! A repeat finishes a landing that a crash has cut short, and merges nothing twice.

use super::*;

/// The git commands of a landing that write anything.
const WRITING: &str = "update-index|write-tree|commit-tree|merge-tree|read-tree|update-ref|reset";

/// A finished run whose branch has moved on, with unrelated work of the user's lying about, and no daemon.
fn ready() -> (World, String) {
    let w = repository(WORK);
    let run = finished(&w);
    w.sh("sed -i s/^7$/seven/ list; git commit -qam seven; echo staged > other; git add other");
    w.ok(&["daemon", "stop"]);
    (w, run)
}

/// Sends the request to a daemon that is killed after git's `step`-th write. Returns whether it came to that.
fn is_killed_at(w: &World, step: usize, mut request: Value) -> bool {
    let mut daemon = w.daemon(&[]);
    let kill = format!(
        "case $1 in {WRITING}) echo >> ~/steps; [ $(wc -l < ~/steps) = {step} ] && kill -9 {};; esac",
        daemon.0.id()
    );
    request["env"] = json!({"PATH": path_with_git(w, &kill), "HOME": w.root});
    if let Some(reply) = w.control().ask(&request) {
        assert!(reply["error"].is_null(), "{reply}");
        return false;
    }
    daemon.exit_code();
    true
}

#[track_caller]
fn finish_and_check(w: &World, run: &str, is_squashed: bool) {
    w.ok(&[&["land", run][..], if is_squashed { &["--squash"] } else { &[] }].concat());
    assert_landed(w, "main");
    let commits = if is_squashed { 3 } else { 5 };
    assert_eq!(w.sh("git status --short; git rev-list --count main"), format!("M  other\n{commits}\n"));
    assert_eq!(w.event(run, "landed")["commit"], w.sh("git rev-parse main").trim());
    assert_eq!(w.ok(&["logs", run]).matches("landed on").count(), 1);
}

#[test]
fn a_kill_after_any_of_gits_steps_is_made_good() {
    for step in 1.. {
        let (w, run) = ready();
        let is_squashed = step % 2 == 0;
        let was_killed = is_killed_at(&w, step, json!({"op": "land", "run": run, "squash": is_squashed}));
        finish_and_check(&w, &run, is_squashed);
        if !was_killed {
            assert!(step > 10, "a landing has only {step} steps");
            return;
        }
    }
}

#[test]
fn a_kill_after_any_commit_of_the_journal_is_made_good() {
    for commits in 1.. {
        let (w, run) = ready();
        let mut daemon = w.daemon(&[("LEV_CRASH_AFTER_COMMITS", &commits.to_string())]);
        let env = json!({"PATH": "/usr/bin:/bin", "HOME": w.root});
        let was_killed = w.control().ask(&json!({"op": "land", "run": run, "squash": true, "env": env})).is_none();
        if was_killed {
            assert_eq!(daemon.exit_code(), Some(137));
        }
        finish_and_check(&w, &run, true);
        if !was_killed {
            assert!(commits > 1);
            return;
        }
    }
}

/// Lands with `--squash` on a daemon that is killed after the first git command that matches `pattern`.
fn kill_after(w: &World, run: &str, pattern: &str) {
    let mut daemon = w.daemon(&[]);
    let path = path_with_git(w, &format!("case $1 in {pattern}) kill -9 {};; esac", daemon.0.id()));
    let request = json!({"op": "land", "run": run, "squash": true, "env": {"PATH": path, "HOME": w.root}});
    assert_eq!(w.control().ask(&request), None);
    daemon.exit_code();
}

#[test]
fn a_squash_that_the_user_has_reverted_since_the_crash_is_not_merged_again() {
    let (w, run) = ready();
    kill_after(&w, &run, "update-ref");
    w.sh("git reset -q --hard; git revert --no-edit HEAD");
    assert_has(&w.ok(&["land", &run, "--squash"]), "has the work of");
    assert_eq!((w.sh("git rev-list --count main; cat gone").as_str(), place(&w, &run).exists()), ("4\nbye\n", false));
}

#[test]
fn files_that_were_written_before_a_power_cut_are_not_taken_for_the_users_but_an_edit_of_them_is() {
    let (w, run) = ready();
    w.sh("cp .git/index ../index");
    kill_after(&w, &run, "read-tree");
    // As if git had died with one file to go, before it saved the index.
    w.sh("cp ../index .git/index; git show HEAD:gone > gone; cp list ../list; echo mine >> list");
    w.lev(&["land", &run, "--squash"]).failed_with(1, ": list\n");
    w.sh("cp ../list list");
    finish_and_check(&w, &run, true);
}

#[test]
fn a_kill_while_a_conflict_is_sent_back_lands_no_markers_and_loses_neither_side() {
    for step in 1.. {
        let (w, run) = ready();
        w.write("../later.sh", "sed -i '/^[<=>]/d; /^neun/d; s/^nine$/both/' list");
        w.sh("sed -i s/^9$/neun/ list; git commit -qam neun");
        if !is_killed_at(&w, step, json!({"op": "land", "run": run, "send_back": true})) {
            return;
        }
        for turn in 1.. {
            if w.lev(&["land", &run, "--send-back"]).code == Some(0) {
                break;
            }
            assert!(turn < 3, "step {step}");
            w.nth_event(&run, "completed", turn);
        }
        assert_eq!(
            w.sh("git status --short; tail -3 list; cat other sub/*"),
            "seven\n8\nboth\nstaged\nnew\n",
            "{step}"
        );
    }
}
