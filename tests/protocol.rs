//! The control socket and the bus.

use crate::harness::*;

#[test]
fn garbage_gets_an_error_and_costs_neither_the_connection_nor_a_run() {
    let w = World::with_replies([vec![write("a")], done()]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    let mut control = Control::connect(&w.home).unwrap();
    assert_eq!(control.error_code(json!({"op": "list"})), "bad_frame");
    assert_eq!(control.error_code(json!({"op": "hello", "protocol": 0})), "unsupported_version");
    assert_eq!(control.ok(json!({"op": "hello", "protocol": 99}))["protocol"], 1);
    let deep = "[".repeat(100_000);
    for line in [
        &b"{not json"[..],
        b"\xff\xfe",
        b"42",
        br#"{"op":"explode"}"#,
        br#"{"op":"list","sandbox":true}"#,
        deep.as_bytes(),
    ] {
        control.write(&[line, b"\n"].concat());
        assert_eq!(control.frame().unwrap()["error"]["code"], "bad_frame");
    }
    // It is refused before its end has even been sent.
    control.write(&vec![b'x'; (32 << 20) + 1]);
    assert_eq!(control.frame().unwrap()["error"]["message"], "the frame is over the limit of 32 MiB");
    control.write(b"rest\n");
    assert_eq!(control.ask(&json!({"id": "q", "op": "cancel", "run": "nothing"})).unwrap()["id"], "q");
    control.ok(json!({"op": "respond", "request": request, "answer": {"type": "approve"}}));
    w.completes(&run);
}

#[test]
fn a_request_sent_again_under_its_key_acts_once() {
    let w = World::with_replies([vec![write("a")], done()]);
    let _daemon = w.daemon(&[]);
    let spawn = json!({"op": "spawn", "key": "k", "task": "Go.", "workdir": w.work, "count": 2});
    let mut peers: Vec<_> = (0..5).map(|_| w.control()).collect();
    for peer in &mut peers {
        peer.write(format!("{spawn}\n").as_bytes());
    }
    let spawned: Vec<_> = peers.iter_mut().map(|peer| peer.frame().unwrap()["ok"]["run_ids"].clone()).collect();
    assert!(spawned.iter().all(|ids| *ids == spawned[0]) && w.json(&["ps"])["runs"].as_array().unwrap().len() == 2);

    let control = &mut peers[0];
    let run = spawned[0][0].as_str().unwrap();
    let message = |text| json!({"op": "message", "key": "k", "run": run, "text": text});
    let answer = |kind| json!({"op": "respond", "key": "k", "request": w.request(run, 0), "answer": {"type": kind}});
    for request in [message("Once."), message("Once."), answer("approve"), answer("approve")] {
        control.ok(request);
    }
    w.completes(run);
    control.ok(message("Once."));
    assert_eq!(w.meta(run)["status"], "complete");
    for request in [
        message("Other."),
        answer("deny"),
        json!({"op": "spawn", "key": "k", "task": "Go.", "workdir": w.work, "count": 3}),
    ] {
        assert_eq!(control.error_code(request), "key_reused");
    }
}

#[test]
fn the_bus_tells_a_runs_whole_story_and_resumes_from_any_cursor() {
    let w = World::with_replies([
        vec![Step::Delta(json!({"reasoning": "Hm."})), say("One "), say("two."), shell("env echo hi")],
        done(),
    ]);
    let _daemon = w.daemon(&[]);
    let mut control = w.control();
    control.ok(json!({"op": "subscribe"}));
    control.stop_sending();
    let run = w.run(&[]);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    let events = control.events_through("completed");
    assert_eq!(
        events.iter().map(|event| event["type"].as_str().unwrap()).collect::<Vec<_>>().join(" "),
        "spawned stage_entered message_queued model_chosen status_changed message_delivered reply_started thinking_delta \
         text_delta text_delta reply_completed tokens_used context_used tool_call_proposed interaction_opened status_changed \
         interaction_settled status_changed tool_call_started tool_call_output tool_call_finished reply_started text_delta \
         reply_completed tokens_used context_used status_changed completed"
    );
    assert_eq!(
        (&events[9]["offset"], &events[9]["text"], &events[9]["seq"]),
        (&json!(4), &json!("two."), &Value::Null)
    );
    let committed: Vec<_> = events.into_iter().filter(|event| event["seq"].is_u64()).collect();
    let rest = w.ok(&["events", "--no-follow", "--since", committed[4]["cursor"].as_str().unwrap()]);
    assert_eq!(rest.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>(), committed[5..]);
    for cursor in ["99999", "elsewhere:1"] {
        w.lev(&["events", "--since", cursor]).failed_with(1, "is not in this journal");
    }
}

#[test]
fn a_subscriber_that_does_not_read_holds_up_nothing_and_misses_nothing() {
    let w = World::with_replies([vec![say(&"x".repeat(300_000))]]);
    let _daemon = w.daemon(&[]);
    let mut slow = w.control();
    slow.ok(json!({"op": "subscribe"}));
    w.ok(&["run", "-t", "Do it.", "--count", "12", "--wait"]);
    let seen = (0..12).flat_map(|_| slow.events_through("completed")).filter_map(|event| event["seq"].as_u64());
    let stored = w.ok(&["events", "--no-follow"]);
    let stored = stored.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["seq"].as_u64().unwrap());
    assert_eq!(seen.collect::<Vec<_>>(), stored.collect::<Vec<_>>());
}

#[test]
fn a_long_list_comes_in_pages() {
    let w = World::with_replies([done()]);
    let _daemon = w.daemon(&[]);
    let mut control = w.control();
    control.ok(json!({"op": "spawn", "workdir": w.work, "count": 2001}));
    assert!(control.ok(json!({"op": "list"}))["next_page"].is_i64());
    assert_eq!(w.json(&["ps", "--all"])["runs"].as_array().unwrap().len(), 2001);
}
