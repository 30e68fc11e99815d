//! Restore points and undo, whenever the daemon dies.

use super::*;

const SET_UP: &str = "echo 1 > a; echo 2 > b; mkdir e; echo 3 > e/x";
const CHANGES: &str = "$ echo new > a; rm -r b e; mkdir b; touch b/y e";

#[test]
fn an_undo_that_is_killed_at_any_commit_or_write_is_finished_once() {
    for (variable, least_crashes) in [("LEV_CRASH_AFTER_COMMITS", 2), ("LEV_CRASH_AFTER_STEPS", 10)] {
        let w = obedient();
        w.sh(SET_UP);
        let before = files(&w);
        let run = start(&w, &[], CHANGES);
        for count in 1.. {
            w.ok(&["daemon", "stop"]);
            let mut daemon = w.daemon(&[(variable, &count.to_string())]);
            let request = json!({"op": "undo", "run": run, "key": format!("key-{count}"), "to": {"turn": 0}});
            if w.control().ask(&request).is_some() {
                assert!(count > least_crashes, "{variable} ended the daemon {} times", count - 1);
                break;
            }
            assert_eq!(daemon.exit_code(), Some(137));
            w.ok(&["daemon", "start"]);
            let done = w.control().ok(request.clone());
            assert_eq!((files(&w), &done["kept"]), (before.clone(), &json!([])), "{variable}={count}");
            assert_eq!(w.control().ok(request)["restored"], done["restored"]);
            assert_eq!(done["restored"]["files"].as_array().unwrap().len(), 5);
            w.ok(&["undo", &run, "--yes"]);
            assert_eq!(w.read("a").unwrap(), "new\n");
        }
    }
}

#[test]
fn half_an_undo_is_finished_by_the_next_one_or_before_the_next_turn() {
    for next in [&["undo", "RUN", "--yes"][..], &["run", "--continue", "RUN", "--wait", "-t", "Go on."]] {
        let w = obedient();
        w.sh(SET_UP);
        let before = files(&w);
        let run = start(&w, &[], CHANGES);
        w.ok(&["daemon", "stop"]);
        let mut daemon = w.daemon(&[("LEV_CRASH_AFTER_STEPS", "4")]);
        assert_eq!(w.control().ask(&json!({"op": "undo", "run": run})), None);
        assert_eq!(daemon.exit_code(), Some(137));
        assert_ne!(files(&w), before);

        w.ok(&next.iter().map(|word| if *word == "RUN" { run.as_str() } else { word }).collect::<Vec<_>>());
        assert_eq!(files(&w), before);
        turn(&w, &run, "And?");
        assert_eq!(w.model.last().raw.matches("has put files back").count(), 1);
    }
}

#[test]
fn a_run_that_is_killed_at_any_commit_can_be_undone_whole() {
    for count in 1.. {
        let w = obedient();
        w.sh(SET_UP);
        let before = files(&w);
        let mut daemon = w.daemon(&[("LEV_CRASH_AFTER_COMMITS", &count.to_string())]);
        let run = w.json(&["run", "--yolo", "-t", &format!("> f\n{CHANGES}")])["run_id"].as_str().unwrap().to_owned();
        let has_crashed = until("the end of the run or the daemon", || match daemon.0.try_wait().unwrap() {
            Some(_) => Some(true),
            None => (w.meta(&run)["status"] == "complete").then_some(false),
        });
        w.ok(&["daemon", "start"]);
        w.completes(&run);
        assert_eq!(w.read("a").unwrap(), "new\n");
        w.ok(&["undo", &run, "--yes"]);
        assert_eq!(files(&w), before, "killed at commit {count}");
        if !has_crashed {
            assert!(count > 5);
            return;
        }
    }
}

#[test]
fn what_the_user_does_while_no_daemon_runs_is_not_taken_for_the_commands() {
    let w = obedient();
    let daemon = w.daemon(&[]);
    let line = "$ echo $$ > pid; until [ -e ../go ]; do sleep 0.01; done; touch of-run";
    let run = w.json(&["run", "--yolo", "-t", line])["run_id"].as_str().unwrap().to_owned();
    w.pid();
    drop(daemon);
    w.write("../go", "");
    let exit = format!("../.lev/jobs/{}/exit", w.job_folders()[0]);
    until("the command's end", || w.read(&exit));
    w.sh(&format!("touch of-user; until [ of-user -nt {exit} ]; do touch of-user; done"));

    w.ok(&["daemon", "start"]);
    w.completes(&run);
    assert_eq!(w.ok(&["undo", &run, "--yes"]), "remove      of-run\nremove      pid\n");
}
