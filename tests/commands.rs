//! The command line, off a terminal.

use crate::harness::*;

fn fields(value: &Value) -> String {
    value.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn json_output_and_meta_json_keep_their_shapes() {
    let w = World::with_replies([vec![write("a")], done()]);
    let spawned = w.json(&["run", "-t", "Do it."]);
    let run = spawned["run_id"].as_str().unwrap();
    assert_eq!(spawned, json!({"run_id": run, "blueprint_path": "bundled:coder", "workdir": w.work, "yolo": false}));
    let request = w.request(run, 0);
    let row = &w.json(&["ps"])["runs"][0];
    assert_eq!(
        fields(row),
        "run_id status stage stage_index num_stages iteration tool_calls title project started_at last_progress_at \
         age_secs unattended empty_output has_final_output parent_run_id depth wait_reason"
    );
    assert_eq!((&row["status"], &row["wait_reason"]), (&json!("Waiting"), &json!({"reason": "tool_approval"})));
    w.ok(&["respond", &request, "--approve"]);
    w.completes(run);
    assert_eq!(w.json(&["ps"])["finished"][0]["status"], "Complete");
    assert_eq!(
        fields(&w.meta(run)),
        "run_id agent_name agent_path model workdir project status error current_stage stage_index num_stages iteration \
         tool_calls prompt_tokens completion_tokens cached_tokens cache_write_tokens cost_usd started_at updated_at \
         last_progress_at title parent_run_id depth yolo sandbox final_output flags task children pid"
    );
}

#[test]
fn wait_exits_with_the_runs_outcome() {
    let w = World::new(|request| if request.raw.contains("fail!") { refuse(401, "no") } else { done() });
    let code = |arguments: &[&str]| w.lev(&[&["run", "--wait"], arguments].concat()).code.unwrap();
    assert_eq!([code(&["-t", "Go."]), code(&["-t", "fail!"]), code(&["-t", "fail!", "--count", "2"])], [0, 1, 1]);
    assert_eq!(
        [code(&[]), code(&["-t", " "]), code(&["-t", "x", "--count", "0"]), code(&["-t", "x", "--workdir", "nowhere"])],
        [2; 4]
    );
    let run = w.json(&["run", "-t", "Go.", "--wait"])["run_id"].clone();
    assert_eq!(w.meta(run.as_str().unwrap())["status"], "complete");
}

#[test]
fn a_task_comes_from_text_files_or_standard_input() {
    let w = World::with_replies([done()]);
    w.write("my task.md", "\u{feff}From a\r\nfilé.");
    w.write("data", "1,2");
    w.write("latin", b"caf\xe9");
    let task = |arguments: &[&str]| {
        w.meta(w.json(&[&["run"], arguments].concat())["run_id"].as_str().unwrap())["task"].clone()
    };
    assert_eq!([task(&["-t", "my task.md"]), task(&["--file", "my task.md"])], ["From a\nfilé."; 2]);
    assert_eq!(task(&["-t", "- Sum it.", "--file", "data"]), "- Sum it.\n\n--- data ---\n1,2");
    assert_has(&finish(w.program("sh", &["-c", "echo Piped. | lev run -t - --wait"])).out, "All done.");
    assert_has(&w.model.last().raw, "Piped.");
    w.lev(&["run", "-t", "x", "--file", "latin"]).failed_with(2, "latin is not UTF-8");
    w.lev(&["run", "-t", "x", "--file", "/dev/zero"]).failed_with(2, "limit of 32 MiB");
}

#[test]
fn ids_may_be_shortened_but_not_guessed_at() {
    let w = World::with_replies([done()]);
    let run = w.run(&[]);
    let _other = w.run(&[]);
    w.completes(&run);
    assert_eq!(w.ok(&["result", &run[run.len() - 12..run.len() - 2]]), "All done.\n");
    for command in ["result", "logs", "cancel", "attach", "pause"] {
        w.lev(&[command, "coder-"]).failed_with(1, "matches more than one run");
        w.lev(&[command, ".."]).failed_with(1, "no run has the id `..`");
    }
}

#[test]
fn logs_follows_a_run_to_its_end_and_like_result_needs_no_daemon() {
    let w = World::with_replies([vec![say("Looking."), write("a")], done()]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    w.lev(&["result", &run]).failed_with(1, "has no result: its status is waiting_input");
    w.ok(&["daemon", "stop"]);
    let mut logs = Screen::piped(w.command(&["logs", "-f", &run]));
    logs.expect("agent: Looking.");
    w.ok(&["daemon", "start"]);
    w.ok(&["respond", &request, "--approve"]);
    logs.expect("agent: All done.");
    assert_eq!(logs.process.exit_code(), Some(0));
    w.ok(&["daemon", "stop"]);
    assert_eq!([w.ok(&["logs", &run, "--output"]), w.ok(&["result", &run])], ["Looking.\nAll done.\n", "All done.\n"]);
}

#[test]
fn no_command_passes_on_an_escape_sequence() {
    const HOSTILE: &str = "a\x1b[2J\x1b]0;title\x07\u{9b}1m\u{202e}b";
    let w = World::with_replies([vec![say(HOSTILE), shell(&format!("env echo '{HOSTILE}'"))], vec![say(HOSTILE)]]);
    let run = w.json(&["run", "-t", HOSTILE])["run_id"].as_str().unwrap().to_owned();
    let request = w.request(&run, 0);
    let mut shown = vec![w.ok(&["respond"]), w.ok(&["respond", "--json"]), w.ok(&["ps"])];
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    let later: [&[&str]; 5] = [
        &["attach", &run],
        &["logs", &run],
        &["logs", &run, "--output"],
        &["result", &run],
        &["events", "--no-follow"],
    ];
    shown.extend(later.map(|command| w.ok(command)));
    for text in shown {
        assert!(text.contains("[2J") && !text.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{text:?}");
    }
    assert_eq!([json!(w.ok(&["result", &run, "--raw"])), w.json(&["result", &run])["content"].clone()], [HOSTILE; 2]);
}

#[test]
fn the_demo_fixes_its_test_from_a_recording_and_says_so() {
    let w = World::with_replies([done()]);
    w.write_config("");
    let shown = w.ok(&["demo"]);
    for words in [
        "replies are a recording",
        "FAIL: expected",
        "the demo answers this itself",
        "+    echo \"Hello",
        "The test passes now.",
    ] {
        assert_has(&shown, words);
    }
}

#[test]
fn the_demo_uses_the_users_model_and_does_not_take_its_word() {
    let w = World::with_replies([done()]);
    let ran = w.lev(&["demo"]);
    assert_eq!((ran.code, ran.out.contains("recording"), w.model.count()), (Some(1), false, 1));
    assert_has(&ran.out, "has not been fixed");
}
