//! Restore points, `lev undo`, `lev diff` and a fork's past files. Single paths are tested in `lev-restore`.

mod crashes;
mod forks;

use crate::harness::*;

/// A world whose model runs each message that starts with `$` as a command, and writes the file that `>` names.
pub fn obedient() -> World {
    let w = World::new(|request| {
        let is_result = request.body["messages"].as_array().unwrap().last().unwrap()["role"] == "tool";
        if is_result {
            return done();
        }
        let mut steps = Vec::new();
        for line in request.last_text().lines() {
            steps.extend(line.strip_prefix("$ ").map(shell));
            steps.extend(line.strip_prefix("> ").map(write));
        }
        if steps.is_empty() { done() } else { steps }
    });
    w.unnudged("[stages.work]\navailable_tools = [\"shell\", \"write_file\", \"read_file\"]");
    w
}

#[track_caller]
fn start(w: &World, flags: &[&str], task: &str) -> String {
    let run = w.json(&[&["run", "--yolo", "-t", task], flags].concat())["run_id"].as_str().unwrap().to_owned();
    w.completes(&run);
    run
}

#[track_caller]
fn turn(w: &World, run: &str, task: &str) {
    w.ok(&["run", "--continue", run, "--wait", "-t", task]);
}

/// Each file with its mode and its text.
fn files(w: &World) -> String {
    w.sh("find . -name .git -prune -o ! -name agent.leviath ! -name . -printf '%p %m ' \\( -type f -exec cat {} \\; -o -true \\) -printf '\\0' | sort -z")
}

#[test]
fn undo_lists_and_restores_what_commands_and_tools_did_and_tells_the_model() {
    let w = obedient();
    w.sh("printf 'one\\r\\n' > a; echo keep > b; chmod 600 b; echo 1 > shared; git init -q; git add a");
    let (before, git) = (files(&w), w.sh("find .git -type f | sort | xargs cksum"));
    let run = start(&w, &[], "$ echo two > a; rm b; mkdir d; touch d/new; echo 2 > shared\n> é f");
    let changed = w.event(&run, "files_changed");
    assert_eq!((&changed["call"], &changed["files"][1]), (&json!(1), &json!({"path": "b", "change": "deleted"})));
    w.sh("echo mine >> shared");
    let after = files(&w);

    let listed = "restore     a\nbring back  b\nremove      d/new\nremove      é f\n\
                  keep        shared: it has been changed since the run left it\n";
    let unasked = w.lev(&["undo", &run]);
    unasked.failed_with(2, "add --yes");
    assert_eq!((&*unasked.out, &*w.ok(&["undo", &run, "--dry-run"]), files(&w)), (listed, listed, after.clone()));
    assert_eq!(w.ok(&["undo", &run, "--yes"]), listed);
    assert_eq!(files(&w), before.replace("1\n", "2\nmine\n"));
    assert_eq!(w.sh("find .git -type f | sort | xargs cksum"), git);

    assert_eq!(w.json(&["undo", &run, "--yes"])["moment"], "the moment before the last undo");
    assert_eq!(files(&w), after);
    turn(&w, &run, "Go on.");
    assert_has(&w.model.last().raw, "put files back as they were at the start of the run");
    assert_has(&w.model.last().raw, "bring back  b");
    assert_has(&w.ok(&["logs", &run]), "put 4 files back as at the start of the run, and kept 1");
}

#[test]
fn undo_goes_to_any_turn_or_call_and_diff_shows_any_turn() {
    let w = obedient();
    let run = start(&w, &[], "$ echo 1 > a\n$ echo 2 > a");
    w.write("of-user", "");
    turn(&w, &run, "$ echo 3 >> a");
    assert_eq!(w.ok(&["diff", &run, "--stat"]), " a | 2 ++\n 1 file changed, 2 insertions(+), 0 deletions(-)\n");
    assert!(w.ok(&["diff", &run, "--turn", "2"]).ends_with("--- a/a\n+++ b/a\n@@ -1 +1,2 @@\n 2\n+3\n"));

    for (flag, number, text) in [
        ("--to", "1", Some("2\n")),
        ("--to-call", "1", Some("1\n")),
        ("--to", "0", None),
        ("--to", "2", Some("2\n3\n")),
    ] {
        w.ok(&["undo", &run, flag, number, "--yes"]);
        assert_eq!((w.read("a").as_deref(), w.read("of-user").is_some()), (text, true), "{flag} {number}");
    }
    w.lev(&["undo", &run, "--to", "3", "-y"]).failed_with(2, "has ended 2 turns");
    w.lev(&["undo", &run, "--to-call", "9", "-y"]).failed_with(2, "no call 9");
    w.lev(&["diff", &run, "--turn", "3"]).failed_with(2, "no turn 3");
}

#[test]
fn a_diff_is_a_patch_that_git_applies_in_both_directions() {
    let w = obedient();
    w.sh("printf 'caf\\351\\r\\n' > 'old é.txt'; echo bye > gone; head -c 3000000 /dev/urandom > large");
    let sums = "cksum * 2>&1; ls -l | cut -c 1-4";
    let before = w.sh(sums);
    let changes =
        "printf 'x\\r\\n' >> old*; rm gone; printf '\\0\\1' > b.bin; chmod +x b.bin; echo more >> large; echo z > z";
    let run = start(&w, &[], &format!("$ {changes}"));
    let after = w.sh(sums);
    w.sh(&format!("lev diff {run} > ../patch && git apply --reverse ../patch"));
    assert_eq!(w.sh(sums), before);
    w.sh("git apply ../patch");
    assert_eq!(w.sh(sums), after);
}

#[test]
fn a_run_that_only_reads_takes_no_point_and_rm_frees_the_store() {
    let w = obedient();
    w.sh("head -c 2000000 /dev/urandom > data");
    let reader = start(&w, &[], "$ ls; wc -c data");
    assert!(!w.home.join("restore.db").exists());
    assert_has(&w.lev(&["undo", &reader, "--yes"]).err, "nothing to undo");
    assert_eq!(w.lev(&["diff", &reader]).err, "no changes\n");

    let stored_kb = || w.sh("cat ../.lev/restore.db* | wc -c").trim().parse::<u64>().unwrap() / 1000;
    let writer = start(&w, &[], "$ rm data");
    assert!(stored_kb() > 2000);
    w.ok(&["rm", &writer]);
    assert!(stored_kb() < 200, "{}", stored_kb());
}

#[test]
fn an_edit_while_the_run_waits_is_the_users_and_a_working_run_is_not_undone() {
    let w = obedient();
    let run = w.json(&["run", "-t", "$ touch first\n$ touch second"])["run_id"].as_str().unwrap().to_owned();
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    let second = w.request(&run, 1);
    w.write("of-user", "");
    w.lev(&["undo", &run, "--yes"]).failed_with(1, "its turn is not over");
    assert_has(&w.ok(&["diff", &run, "--turn", "1"]), "first");
    w.ok(&["respond", &second, "--approve"]);
    w.completes(&run);
    assert_eq!(w.ok(&["undo", &run, "--yes"]), "remove      first\nremove      second\n");
}

#[test]
fn a_list_that_is_out_of_date_undoes_nothing_and_an_agent_cannot_undo() {
    let w = obedient();
    let run = start(&w, &[], "$ touch a b");
    let stamp = w.json(&["undo", &run, "--dry-run"])["stamp"].clone();
    w.write("a", "mine");
    let refused = w.control().ask(&json!({"op": "undo", "run": run, "stamp": stamp})).unwrap();
    assert_has(refused["error"]["message"].as_str().unwrap(), "changed since they were listed");
    start(&w, &[], &format!("$ lev undo {run} --yes"));
    assert_has(&w.model.last().results()[0], "cannot undo a run");
    assert!(w.read("b").is_some());
}

#[test]
fn what_a_child_a_hook_a_background_job_and_a_cancelled_command_did_is_undone() {
    let job = json!({"command": "until [ -e ../go ]; do sleep 0.01; done; touch of-job ../done", "background": true});
    let gate = Gate::default();
    let held = gate.hold();
    let w = World::new(move |request| match (request.task().starts_with("Do it."), request.replies()) {
        (true, 0) => vec![call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": true}))],
        (true, 1) => vec![write("of-tool"), call("shell", job.clone())],
        (true, _) => vec![held.clone(), shell("touch of-cancelled; echo $$ > pid; exec sleep 100")],
        (false, 0) => vec![shell("touch of-child")],
        (false, _) => done(),
    });
    w.unnudged("[stages.lead]\navailable_tools = [\"@subagent\", \"shell\", \"write_file\"]");
    w.install("helper", crate::children::HELPER);
    let hook = json!({"matcher": "Write", "hooks": [{"type": "command", "command": "echo formatted >> of-tool"}]});
    w.write("../.claude/settings.json", json!({"hooks": {"PostToolUse": [hook]}}).to_string());
    let before = files(&w);

    let run = w.run(&["--yolo"]);
    w.model.wait_for(5);
    w.write("../go", "");
    until("the job", || w.read("../done"));
    gate.open();
    w.pid();
    w.ok(&["cancel", &run]);
    assert_has(&w.read("of-tool").unwrap(), "formatted");
    assert_eq!(w.json(&["undo", &run, "--yes"])["restored"]["files"].as_array().unwrap().len(), 5);
    assert_eq!(files(&w), before);
}

#[test]
fn what_a_goals_check_has_written_is_undone() {
    let w = obedient();
    let run = start(&w, &["--until", "echo formatted >> a"], "> a");
    assert_eq!(w.ok(&["undo", &run, "--yes"]), "remove      a\n");
    assert_eq!(w.meta(&run)["goal"]["passed"], false);
}

#[test]
fn runs_that_edit_one_folder_at_once_each_take_back_only_their_own() {
    let w = obedient();
    let tasks = ["> a", "> b", "> c", "> d"];
    let runs = tasks.map(|task| w.json(&["run", "--yolo", "-t", task])["run_id"].as_str().unwrap().to_owned());
    runs.iter().for_each(|run| w.completes(run));
    assert_eq!(w.ok(&["undo", &runs[1], "--yes"]), "remove      b\n");
}

#[test]
fn in_the_home_folder_only_the_file_tools_are_recorded_and_the_user_is_told_once() {
    let w = obedient();
    let run = start(&w, &["./", "--workdir", ".."], "$ touch a\n> b");
    turn(&w, &run, "$ touch c");
    assert_eq!(w.ok(&["logs", &run]).matches("cannot be shown or undone: the folder is your home folder").count(), 1);
    let undone = w.lev(&["undo", &run, "--yes"]);
    assert_eq!(undone.out, "remove      b\n");
    assert_has(&undone.err, "not all that its commands changed is recorded");
}

#[test]
fn a_damaged_store_fails_no_run_and_none_is_made_when_points_are_off() {
    let w = obedient();
    w.configure("[limits]\nrestore_store_mb = 0");
    let unrecorded = start(&w, &[], "$ touch a\n> b");
    assert!(!w.home.join("restore.db").exists());
    let diff = w.lev(&["diff", &unrecorded]);
    assert_has(&diff.out, "=== b\n");
    assert_has(&diff.err, "done with no restore points");

    w.configure("");
    w.write("../.lev/restore.db", "not a database, though long enough to have a header of one");
    let run = start(&w, &[], "$ touch c\n> d");
    assert_has(w.event(&run, "notice")["text"].as_str().unwrap(), "delete restore.db");
    assert!(w.read("c").is_some() && w.read("d").is_some());
}

#[test]
fn an_editor_steps_back_turn_by_turn_and_forward_again() {
    let w = obedient();
    let (mut editor, session) = Editor::open(&w, &["--yolo"]);
    let mut after = |text: &str| {
        assert_eq!(editor.turn(&session, text), "end_turn");
        w.read("a").unwrap_or_default()
    };
    let texts = ["$ echo 1 > a", "$ echo 2 > a", "Thanks.", "/undo", "/undo", "/undo", "/redo", "/redo", "/undo 1"];
    assert_eq!(texts.map(&mut after), ["1\n", "2\n", "2\n", "1\n", "", "", "1\n", "2\n", "1\n"]);
    // What has been taken back stays so when the next try is taken back too.
    assert_eq!(["$ echo 3 > a", "/undo"].map(&mut after), ["3\n", "1\n"]);
    assert_has(&editor.text(), "    restore     a");
    assert_has(&editor.text(), "nothing to undo");
    assert_eq!(w.model.count(), 7);
}

#[test]
fn in_a_subfolder_the_patch_applies_and_a_tracked_file_counts_even_if_a_rule_ignores_it() {
    let w = obedient();
    w.sh("mkdir pkg; echo '*.lock' > .gitignore; echo 1 > pkg/a.lock; git init -q; git add -f .");
    let run = start(&w, &["./", "--workdir", "pkg"], "$ echo 2 > a.lock");
    w.sh(&format!("lev diff {run} > ../patch"));
    assert_eq!(w.ok(&["undo", &run, "--yes"]), "restore     a.lock\n");
    w.sh("cd pkg; git apply ../../patch");
    assert_eq!(w.read("pkg/a.lock").unwrap(), "2\n");
}

#[test]
fn a_child_in_a_subfolder_of_a_worktree_counts_for_its_parent() {
    let w = World::new(|request| match (request.task().starts_with("Do it."), request.replies()) {
        (true, 0) => vec![call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": true}))],
        (false, 0) => vec![shell("touch of-child")],
        _ => done(),
    });
    w.unnudged("[stages.lead]\navailable_tools = [\"@subagent\", \"shell\"]");
    w.install("helper", crate::children::HELPER);
    w.write("pkg/a", "");
    crate::worktrees::commit_all(&w);
    let run = start(&w, &["./", "--workdir", "pkg", "--worktree"], "Do it.");
    assert_eq!(w.ok(&["undo", &run, "--yes"]), "remove      pkg/of-child\n");
}

#[test]
fn kept_files_are_counted_beyond_the_list() {
    let w = obedient();
    let run = start(&w, &[], "$ touch a $(seq 1001)");
    w.sh("echo mine | tee $(seq 1001)");
    let undone = w.lev(&["undo", &run, "--yes"]);
    assert!(undone.out.ends_with("and keep 1 more\n"));
    assert_has(&undone.err, "and kept 1001");
}
