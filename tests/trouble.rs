//! A run outlasts trouble, and trouble gets past no limit.

use crate::harness::*;

fn overloaded() -> Vec<Step> {
    vec![Step::Refuse(529, "retry-after-ms: 10\r\n", json!({"error": {"message": "overloaded"}}))]
}

#[test]
fn a_run_waits_for_its_provider_without_a_slot_and_says_why() {
    let is_back = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let seen = std::sync::Arc::clone(&is_back);
    let w = World::new(move |_| if seen.load(std::sync::atomic::Ordering::Relaxed) { done() } else { overloaded() });
    let run = w.run(&[]);
    let waiting = until("the wait", || Some(w.meta(&run)).filter(|meta| meta["waiting_on"]["reason"] == "provider"));
    assert_eq!(waiting["status"], "running");
    assert_has(&w.lev(&["ps"]).err, "overloaded");
    w.wait_until_idle();
    is_back.store(true, std::sync::atomic::Ordering::Relaxed);
    w.completes(&run);
}

#[test]
fn a_provider_that_stays_down_pauses_the_run() {
    let w = World::new(|request| if request.number < 5 { overloaded() } else { done() });
    w.configure("[limits]\ninference_retry_secs = 1");
    let run = w.run(&[]);
    assert_eq!(w.any_pause()["waiting_on"]["reason"], "provider");
    w.ok(&["resume", &run]);
    w.completes(&run);
}

#[test]
fn a_long_wait_that_the_provider_asks_for_is_shown_and_one_past_the_limit_pauses() {
    for (header, status) in [("retry-after: 600\r\n", "running"), ("retry-after: 7200\r\n", "paused")] {
        let w = World::with_replies([vec![Step::Refuse(429, header, json!({"error": "slow down"}))]]);
        let run = w.run(&[]);
        let meta = until("the wait", || Some(w.meta(&run)).filter(|meta| meta["waiting_on"]["reason"] == "provider"));
        assert_eq!(meta["status"], status);
    }
}

#[test]
fn a_first_call_that_cannot_connect_fails_soon_and_resume_takes_it_up() {
    let w = World::with_replies([done()]);
    let (closed, _kept) = closed_port();
    w.write_config(&format!("[model_providers.local]\nbase_url = \"http://{closed}/v1\"\nmodels = [\"scripted\"]"));
    let run = w.run(&[]);
    assert_has(&w.error_of(&run), "cannot reach");
    w.configure("");
    w.ok(&["resume", &run]);
    assert_eq!(w.nth_event(&run, "completed", 1)["status"], "complete");
    assert_has(w.model.last().task(), "Do it.");
}

#[test]
fn a_refused_image_is_left_out() {
    let w = World::new(|request| if request.raw.contains("image_url") { refuse(400, "bad request") } else { done() });
    let _daemon = w.daemon(&[]);
    let mut control = w.control();
    let run = control.ok(json!({"op": "spawn", "workdir": w.work}))["run_ids"][0].as_str().unwrap().to_owned();
    let image = json!({"media_type": "image/png", "data": "AAAA"});
    control.ok(json!({"op": "message", "run": run, "text": "Look.", "images": [image]}));
    w.completes(&run);
    assert_has(w.event(&run, "notice")["text"].as_str().unwrap(), "the image is left out");
}

#[test]
fn keep_alives_do_not_put_off_the_timeout() {
    use std::io::{Read, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut start = [0; 4];
            if stream.read_exact(&mut start).is_ok() && &start == b"POST" {
                let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n");
                while stream.write_all(b": keep-alive\n\ndata: {\"choices\":[{\"delta\":{}}]}\n\n").is_ok() {
                    std::thread::sleep(std::time::Duration::from_millis(20));
                }
            }
        }
    });
    let w = World::with_replies([done()]);
    w.write_config(&format!(
        "request_timeout_secs = 1\n[limits]\ninference_retry_attempts = 1\n\
         [model_providers.local]\nbase_url = \"http://{address}/v1\"\nmodels = [\"scripted\"]"
    ));
    assert_has(&w.error_of(&w.run(&[])), "sent nothing for 1 s");
}

#[test]
fn replies_that_break_off_count_toward_a_budget() {
    let w = World::new(|_| vec![say(&"word ".repeat(8000)), Step::Cut]);
    let run = w.run(&["--max-tokens", "10000"]);
    assert_eq!(w.any_pause()["waiting_on"]["limit"], "tokens");
    assert_eq!((w.model.count(), &w.meta(&run)["completion_tokens"]), (1, &json!(10_000)));
}

#[test]
fn the_time_limit_stops_a_command_and_a_model_call() {
    let gate = Gate::default();
    let w = World::in_order([vec![shell("echo $$ > pid; echo begun; sleep 600")], vec![gate.hold()], done()]);
    let run = w.run(&["--yolo", "--max-time", "2s"]);
    let result = w.event(&run, "tool_call_finished")["text"].clone();
    assert_eq!(result, "[cancelled] it was stopped at the run's time limit\nbegun");
    assert!(!is_alive(w.pid()));
    assert_eq!(w.any_pause()["waiting_on"]["limit"], "time");
    w.ok(&["resume", &run, "--max-time", "5s"]);
    w.event(&run, "reply_abandoned");
    w.ok(&["resume", &run, "--max-time", "1h"]);
    w.completes(&run);
}

#[test]
fn searches_hold_up_neither_a_listing_nor_a_cancel() {
    let search = |number| call("grep", json!({"pattern": format!(r"(?i)[a-z]\w{{12}}[0-9]{number}")}));
    let w = World::with_replies([(0..16).map(search).collect(), done()]);
    w.write("0", "a line of ordinary source text without digits\n".repeat(100_000));
    for number in 1..3000 {
        std::fs::hard_link(w.work.join("0"), w.work.join(number.to_string())).unwrap();
    }
    let runs = w.json(&["run", "-t", "Search.", "--count", "6"]);
    let runs: Vec<_> = runs.as_array().unwrap().iter().map(|run| run["run_id"].as_str().unwrap()).collect();
    for run in &runs {
        w.nth_event(run, "tool_call_started", 15);
    }
    assert_has(&w.ok(&["ps"]), "running");
    for run in runs {
        w.ok(&["cancel", run]);
        assert_eq!(w.event(run, "completed")["status"], "cancelled");
    }
}

#[test]
fn scripts_take_a_command_slot() {
    let w = World::with_replies([vec![call("alone", json!({}))], done()]);
    w.configure("[limits]\nmax_concurrent_tools = 1");
    w.blueprint("[stages.a]\navailable_tools = [\"alone\"]");
    w.write(
        "tools/alone.rhai",
        "// @tool alone\n// @description x\nshell(\"mkdir lock && sleep 0.1 && rmdir lock\")\n",
    );
    w.ok(&["run", "-t", "Do it.", "--yolo", "--count", "4", "--wait"]);
    assert!(w.model.requests().iter().flat_map(Request::results).all(|result| !result.contains("error")));
}

#[test]
fn a_client_starts_the_daemon_again_after_its_own_binary_was_replaced() {
    let gate = Gate::default();
    let w = World::in_order([vec![gate.hold()], done()]);
    let own = w.root.join("lev");
    // Another process copies, so that no child of this one can hold the file open for writing.
    let install =
        || finish(w.program("sh", &["-c", "cp \"$0\" ../new && mv ../new ../lev", env!("CARGO_BIN_EXE_lev")]));
    assert_eq!(install().code, Some(0));
    let daemon = w.daemon(&[]);
    let mut waiting = w.program(own.to_str().unwrap(), &["run", "-t", "Do it.", "--wait", "--json"]);
    let mut client = Process(waiting.stdout(std::process::Stdio::null()).spawn().unwrap());
    w.model.wait_for(1);
    assert_eq!(install().code, Some(0));
    drop(daemon);
    assert_eq!(client.exit_code(), Some(0));
}
