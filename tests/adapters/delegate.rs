//! The `delegate` tool.

use super::*;
use crate::children::child_of;

fn delegate(mut arguments: Value) -> Step {
    arguments["prompt"] = "Help.".into();
    arguments.as_object_mut().unwrap().entry("agent").or_insert("gemini".into());
    call("delegate", arguments)
}

fn handle(result: &str) -> &str {
    result.split_once("conversation: ").unwrap().1.lines().next().unwrap()
}

#[test]
fn the_approval_shows_the_command_and_the_handle_continues_the_conversation() {
    let w = World::new(|request| match &request.results()[..] {
        [] => vec![delegate(json!({"model": "flash", "folder": "sub"}))],
        [first] => vec![
            delegate(json!({"conversation": handle(first), "model": "pro"})),
            delegate(json!({"conversation": handle(first)})),
        ],
        _ => done(),
    });
    stand_in(&w, "gemini", "", "if [[ $* = *--resume* ]]; then play gemini-resume; else play gemini-text; fi");
    w.write("sub/keep", "");
    let run = w.run(&[]);
    for (nth, words) in ["-m flash\npermission mode: default\nfolder: ", "-m flash --resume "].into_iter().enumerate() {
        assert_has(w.nth_event(&run, "interaction_opened", nth)["request"]["prompt"].as_str().unwrap(), words);
        assert_eq!(lines(&w, "sub/args").len(), nth);
        w.ok(&["respond", &w.request(&run, nth), "--approve"]);
    }
    w.completes(&run);
    let child = child_of(&w, &run, 0);
    let results = w.model.last().results();
    let result = format!(
        "agent {child}: complete\n\nHello from the mock.\n\nconversation: {child}\nusage: 100 tokens in, 10 out\n\
         permission mode: unverified"
    );
    assert_eq!([&results[0], &results[2]], [&result; 2]);
    assert_has(&results[1], "keeps its model");
    assert_eq!((lines(&w, "sub/args").len(), &w.meta(&run)["children"]), (2, &json!([child])));
}

#[test]
fn what_the_user_has_declined_for_the_run_is_refused_to_a_delegate_even_under_yolo() {
    let w = World::with_replies([
        vec![call("shell", json!({"command": "echo hi > mine.txt"}))],
        vec![call("shell", json!({"command": "make"}))],
        vec![delegate(json!({"agent": "claude"}))],
        done(),
    ]);
    stand_in(&w, "claude", "", ASKS);
    let run = w.run(&[]);
    let for_good = json!({"type": "deny", "scope": "run"});
    w.control().ok(json!({"op": "respond", "request": w.request(&run, 0), "answer": for_good}));
    let second = w.request(&run, 1);
    w.control().ok(json!({"op": "configure", "run": run, "mode": "yolo"}));
    w.ok(&["respond", &second, "--deny"]);
    w.completes(&run);

    assert_has(&lines(&w, "args")[0], "--permission-mode manual");
    assert_has(&lines(&w, "heard")[1], "the user has declined `echo …` for the rest of this run");
}

#[test]
fn only_installed_agents_are_offered_and_bad_calls_start_nothing() {
    let bad = [
        (json!({"agent": "amp"}), "not an installed agent"),
        (json!({"folder": ".."}), "not a folder in the working folder"),
        (json!({"folder": "link"}), "not a folder in the working folder"),
        (json!({"model": "--yolo"}), "must start with a letter"),
        (json!({"conversation": "other"}), "not an agent that you started"),
        (json!({"worktree": true}), "cannot make a worktree"),
    ];
    let w = World::with_replies([bad.iter().map(|it| delegate(it.0.clone())).collect(), done()]);
    w.completes(&w.run(&["--yolo"]));
    assert!(!w.model.last().tools().contains(&"delegate"));
    stand_in(&w, "gemini", "", "");
    std::os::unix::fs::symlink(&w.root, w.work.join("link")).unwrap();
    let results = w.results_of(&["--yolo"]);
    for (index, (_, words)) in bad.iter().enumerate() {
        assert_has(&results[index], words);
    }
    assert_has(&w.model.last().raw, r#""enum":["gemini"]"#);
    assert_has(&w.results_of(&["--yolo", "--max-depth", "0"])[1], "depth limit");
    w.completes(&w.run_with(&[("PATH", &w.path_without_namespaces())], &["--yolo", "--sandbox"]));
    assert_has(&w.model.last().results()[1], "needs the network");
    assert_eq!((w.read("args"), w.read("../args")), (None, None));
}

#[test]
fn a_delegate_works_in_a_worktree_where_the_next_can_follow_it() {
    let w = World::new(|request| match &request.results()[..] {
        [] => vec![delegate(json!({"worktree": true}))],
        [first] => vec![delegate(json!({"folder": first.split_once("worktree: ").unwrap().1.lines().next()}))],
        _ => done(),
    });
    stand_in(&w, "gemini", "", "play gemini-text");
    let init = "git init -q && git -c user.name=t -c user.email=t@example.com commit -qm first --allow-empty";
    assert_eq!(finish(w.program("sh", &["-c", init])).code, Some(0));
    let results = w.results_of(&["--allow", "delegate"]);
    let args = format!("../.lev/worktrees/{}/args", handle(&results[0]));
    assert_eq!((lines(&w, &args).len(), w.read("args")), (2, None));
}

#[test]
fn a_timeout_and_the_parents_cancel_leave_no_process() {
    let w = World::with_replies([vec![delegate(json!({"timeout_secs": 1}))], vec![delegate(json!({"folder": "b"}))]]);
    stand_in(&w, "gemini", "", LINGER);
    w.write("b/keep", "");
    let run = w.run(&["--yolo"]);
    let second = until("the second agent", || w.read("b/pid")?.trim().parse().ok());
    assert_has(&w.model.last().results()[0], "time limit of 1 s");
    // On a loaded machine the first may have been stopped before it started its command.
    assert!(!w.read("pid").and_then(|pid| pid.trim().parse().ok()).is_some_and(is_alive));
    w.ok(&["cancel", &run]);
    assert!(!is_alive(second));
}
