//! What each tool does and tells the model.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

fn world(calls: Vec<Step>) -> World {
    World::with_replies([calls, done()])
}

#[test]
fn files_are_read_listed_and_searched() {
    let w = world(vec![
        call("read_file", json!({"path": "src/a é.rs", "start_line": 2, "end_line": 3})),
        call("read_file", json!({"path": "src/a é.rs", "start_line": 9})),
        call("read_files", json!({"paths": ["b.txt", "missing"]})),
        call("list_dir", json!({})),
        call("grep", json!({"pattern": "^T.*e$", "ignore_case": true})),
        call("glob", json!({"pattern": "*.rs"})),
    ]);
    w.write("src/a é.rs", "one\r\ntwo\r\nthree\r\nfour\r\n");
    w.write("b.txt", "\u{feff}bee");
    w.write(".gitignore", "target\n");
    w.write("target/c.rs", "three\n");
    assert_eq!(
        w.results_of(&[]),
        [
            "2\ttwo\n3\tthree\n[it has CRLF line ends, which edits keep]\n[lines 2-3 of 4]",
            "[error] cannot read src/a é.rs: it has only 4 lines",
            "--- b.txt ---\n1\tbee\n--- missing ---\n[error] cannot read missing: No such file or directory (os error 2)",
            ".gitignore\nb.txt\nsrc/\ntarget/",
            "src/a é.rs:3:three\n[skipped as ignored: target/; set include_ignored]",
            "src/a é.rs",
        ]
    );
}

#[test]
fn calls_see_the_work_of_those_before_them() {
    let read = || call("read_file", json!({"path": "deep/a"}));
    let w = world(vec![write("deep/a"), read(), call("bash", json!({"command": "printf new > deep/a"})), read()]);
    assert_eq!(w.results_of(&["--yolo"]), ["wrote 7 bytes to deep/a", "1\théllo", "exit status 0", "1\tnew"]);
}

#[test]
fn reads_that_stand_together_start_together() {
    let list = || call("list_dir", json!({}));
    let w = world(vec![list(), list(), write("a")]);
    let run = w.run(&["--yolo"]);
    let mut control = w.control();
    control.ok(json!({"op": "subscribe", "run": run, "since": "0"}));
    let events = control.events_through("completed");
    let order = events
        .iter()
        .filter_map(|event| event["type"].as_str()?.strip_prefix("tool_call_"))
        .filter(|it| *it != "proposed");
    assert_eq!(order.collect::<Vec<_>>(), ["started", "started", "finished", "finished", "started", "finished"]);
}

#[test]
fn an_edit_keeps_line_endings_mark_and_mode_and_needs_one_match() {
    let edit = |old: &str| call("edit_file", json!({"path": "a", "old_str": old, "new_str": "x\ny"}));
    let w = world(vec![edit("o"), edit("absent"), edit("one\ntwo")]);
    w.write("a", "\u{feff}one\r\ntwo\r\nfour\r\n");
    std::fs::set_permissions(w.work.join("a"), std::fs::Permissions::from_mode(0o751)).unwrap();
    let results = w.results_of(&["--yolo"]);
    assert_has(&results[0], "occurs 3 times");
    assert_has(&results[1], "is not in the file");
    assert_eq!(w.read("a").unwrap(), "\u{feff}x\r\ny\r\nfour\r\n");
    assert_eq!(w.work.join("a").metadata().unwrap().permissions().mode() & 0o777, 0o751);
}

#[test]
fn bad_calls_go_back_to_the_model_without_asking_anyone() {
    let w = world(vec![
        Step::Call("write_file".into(), r#"{"path": "a", "cont"#.into()),
        call("write_file", json!({"path": "a"})),
        call("shell", json!({"command": "touch a", "env": {"A": "b"}})),
        call("no such tool", json!({})),
        call("read_file", json!({"path": "pipe"})),
        call("read_file", json!({"path": "binary"})),
        call("grep", json!({"pattern": "("})),
        call("glob", json!({"pattern": "../*"})),
    ]);
    assert_eq!(finish(w.program("mkfifo", &["pipe"])).code, Some(0));
    w.write("binary", [1, 0, 2]);
    let causes =
        ["not valid JSON", "`content`", "`env`", "not one of", "not a regular", "binary", "bad pattern", "relative"];
    let results = w.results_of(&[]);
    assert_eq!(results.len(), causes.len());
    for (result, cause) in results.iter().zip(causes) {
        assert_has(result, cause);
    }
}

#[test]
fn a_command_reports_all_its_output_and_how_it_ended() {
    let w = world(vec![
        shell("echo out; echo err >&2"),
        shell("echo bad; exit 3"),
        call("shell", json!({"command": "echo early; sleep 60", "timeout_secs": 2})),
        shell("cat; kill 0"),
        shell("sleep 60 & echo $! > pid"),
    ]);
    assert_eq!(
        w.results_of(&["--yolo"]),
        [
            "exit status 0\nout\nerr\n",
            "[error] exit status 3\nbad\n",
            "[error] timed out after 2 s and was ended\nearly\n",
            "[error] ended by signal 15",
            "exit status 0; lev ended 1 program left in the background",
        ]
    );
    assert!(!is_alive(w.pid()));
}

#[test]
fn output_is_live_and_a_character_is_never_split() {
    let w = world(vec![shell(r"printf 'caf\303'; cat gate; printf '\251'")]);
    assert_eq!(finish(w.program("mkfifo", &["gate"])).code, Some(0));
    let _daemon = w.daemon(&[]);
    let mut control = w.control();
    control.ok(json!({"op": "subscribe"}));
    w.run(&["--yolo"]);
    assert_eq!(control.event("tool_call_output")["text"], "caf");
    w.write("gate", "");
    let rest = control.event("tool_call_output");
    assert_eq!((&rest["text"], &rest["offset"]), (&json!("é"), &json!(3)));
}

#[test]
fn a_long_result_is_cut_for_the_model_which_can_read_the_rest() {
    let w = World::new(|request| match &request.results()[..] {
        [] => vec![shell("seq 200000")],
        [cut] => {
            let path = cut.split("all of it is in ").nth(1).unwrap().split(']').next().unwrap();
            vec![call("read_file", json!({"path": path, "start_line": 100_000, "end_line": 100_000}))]
        }
        _ => done(),
    });
    let results = w.results_of(&["--yolo"]);
    assert!(
        results[0].len() < 101_000
            && results[0].starts_with("exit status 0\n1\n")
            && results[0].ends_with("\n200000\n")
    );
    assert_eq!(results[1], "100000\t100000\n[line 100000 of 200000]");
}

#[test]
fn keys_reach_no_tool_and_the_environment_is_kept_only_while_it_is_needed() {
    let w = world(vec![shell("printenv OPENROUTER_API_KEY || test -n \"$PRIVATE\"")]);
    let holders = || finish(w.program("grep", &["-rl", "made-up", w.home.to_str().unwrap()])).out;
    let run = w.run_with(&[("OPENROUTER_API_KEY", "made-up-key"), ("PRIVATE", "made-up-value")], &[]);
    let request = w.request(&run, 0);
    let file = w.home.join("env").join(&run);
    assert_eq!(
        (holders().trim(), file.metadata().unwrap().permissions().mode() & 0o777),
        (file.to_str().unwrap(), 0o600)
    );
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert_eq!((w.model.last().results(), holders()), (vec!["exit status 0".into()], String::new()));
}

#[test]
fn one_command_slot_serves_runs_in_turn_and_a_parked_run_holds_none() {
    let w = world(vec![shell("mkdir lock && sleep 0.1 && rmdir lock")]);
    w.configure("[limits]\nmax_concurrent_tools = 1\nmax_concurrent_inferences = 1");
    w.request(&w.run(&[]), 0);
    w.ok(&["run", "-t", "Do it.", "--yolo", "--count", "4", "--wait"]);
    assert_eq!(w.model.requests().iter().flat_map(Request::results).collect::<Vec<_>>(), ["exit status 0"; 4]);
}

#[test]
fn the_coder_reads_agents_md_but_not_through_a_link_out() {
    let w = World::with_replies([done()]);
    w.write("AGENTS.md", "\u{feff}Use tabs.\r\nAlways.\r\n");
    w.results_of(&[]);
    assert_has(
        w.model.last().with_role("system")[0]["content"].as_str().unwrap(),
        "--- AGENTS.md ---\nUse tabs.\nAlways.",
    );
    std::fs::remove_file(w.work.join("AGENTS.md")).unwrap();
    std::os::unix::fs::symlink(w.home.join("config.toml"), w.work.join("AGENTS.md")).unwrap();
    assert_has(&w.lev(&["run", "-t", "Do it.", "--wait"]).err, "AGENTS.md: it is left out");
    assert!(!w.model.last().raw.contains("base_url"));
}

#[test]
fn an_output_stage_is_reminded_until_it_submits() {
    let w = World::with_replies([vec![say("Done?")], vec![call("submit_output", json!({"content": "42"}))], done()]);
    w.blueprint("[stages.answer]\nmode = \"output\"");
    let run = w.run(&[]);
    w.completes(&run);
    let result = w.json(&["result", &run]);
    assert_eq!(
        (&result["content"], &result["stage"], &result["truncated"]),
        (&json!("42"), &json!("answer"), &json!(false))
    );
}

#[test]
fn a_command_does_not_outlive_a_supervisor_that_is_killed() {
    let w = world(vec![shell("echo $$ > pid; kill -9 $PPID; sleep 60")]);
    assert_has(&w.results_of(&["--yolo"])[0], "outcome unknown");
    until("the command to end", || (!is_alive(w.pid())).then_some(()));
}

#[test]
fn a_parent_that_holds_the_only_command_slot_does_not_block_its_child() {
    let w = World::new(|request| match request.results().len() {
        0 if request.raw.contains("Do it.") => vec![shell("lev run -t child --yolo --wait")],
        0 => vec![shell("touch a")],
        _ => done(),
    });
    w.configure("[limits]\nmax_concurrent_tools = 1");
    assert_has(&w.results_of(&["--yolo"])[0], "exit status 0");
    assert!(w.read("a").is_some());
}
