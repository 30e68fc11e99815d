//! The command and the webhook that are told when a run parks or ends.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc;

use crate::budgets::counted;
use crate::harness::*;

const NOTIFY: &str = "[notify]\ncommand = 'cat >> told'";

/// The notifications that the command has appended to `told`, once there are `count`.
fn told(w: &World, count: usize) -> Vec<Value> {
    until("the notifications", || {
        let text = w.read(w.home.join("told")).filter(|text| text.matches('\n').count() >= count)?;
        Some(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    })
}

#[test]
fn the_command_is_told_of_a_request_a_pause_and_the_end_with_run_text_only_as_data() {
    let hostile = "$(touch owned) `touch owned` '; touch owned #";
    let w = World::with_replies([vec![shell(hostile)], vec![say(hostile)]]);
    w.configure("[notify]\ncommand = 'echo $LEV_EVENT $LEV_RUN_ID >> names; cat >> told'");
    let run = w.json(&["run", "-t", hostile, "--max-tokens", "1"])["run_id"].as_str().unwrap().to_owned();
    let id = told(&w, 1)[0]["request"]["id"].as_str().unwrap().to_owned();
    w.ok(&["respond", &id, "--deny"]);
    told(&w, 2);
    w.ok(&["resume", &run, "--max-tokens", "999999"]);
    let all = told(&w, 3);
    assert_eq!(
        all.iter()
            .map(|it| json!([it["event"], it["status"], it["waiting_on"]["reason"], it["result"]]))
            .collect::<Value>(),
        json!([
            ["parked", "waiting_input", null, null],
            ["parked", "paused", "budget", null],
            ["ended", "complete", null, hostile]
        ])
    );
    assert_eq!(w.read(w.home.join("names")).unwrap(), format!("parked {run}\nparked {run}\nended {run}\n"));
    assert!(
        w.read("owned").or(w.read(w.home.join("owned"))).is_none() && all[0]["delivery_id"] != all[1]["delivery_id"]
    );
}

#[test]
fn a_notification_links_to_the_console_if_that_has_an_address() {
    let w = World::with_replies([vec![write("a")], done()]);
    w.configure(&format!("{NOTIFY}\n[web]\npublic_url = \"https://lev.test\""));
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    assert_eq!(told(&w, 1)[0]["url"], format!("https://lev.test/requests/{request}"));
    w.ok(&["respond", &request, "--approve"]);
    assert_eq!(told(&w, 2)[1]["url"], format!("https://lev.test/runs/{run}"));
}

#[test]
fn a_delivery_that_fails_or_is_cut_by_a_crash_is_repeated_under_its_id_until_it_succeeds() {
    let w = World::with_replies([done()]);
    let attempts = "case $(wc -l < told) in 1) exit 1;; 2) kill -9 $(cat ../daemon); sleep 60;; esac";
    w.configure(&format!("[notify]\ncommand = 'cat >> told; {attempts}'"));
    let mut daemon = w.daemon(&[]);
    w.write("../daemon", daemon.0.id().to_string());
    w.run(&[]);
    assert_eq!(daemon.exit_code(), None);
    let _daemon = w.daemon(&[]);
    told(&w, 3);
    let second = w.run(&[]);
    let all = told(&w, 4);
    assert!(all[0] == all[1] && all[1] == all[2] && all[3]["run_id"] == second, "{all:#?}");
}

#[test]
fn a_webhook_is_signed_and_tried_again_after_an_error() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let (sender, posts) = mpsc::channel();
    std::thread::spawn(move || {
        for (mut stream, status) in listener.incoming().flatten().zip([500, 204]) {
            let mut reader = BufReader::new(stream.try_clone().unwrap());
            let head: Vec<_> =
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap()[2..].to_owned();
            let mut body = String::new();
            reader.take(header("content-length").parse().unwrap()).read_to_string(&mut body).unwrap();
            write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
            sender.send((["webhook-id", "webhook-timestamp", "webhook-signature"].map(header), body)).unwrap();
        }
    });
    let w = World::with_replies([refuse(401, "bad key")]);
    w.configure(&format!("[notify]\nwebhook_url = \"{url}\""));
    w.lev(&["run", "-t", "Do it."]).failed_with(1, "webhook_secret");
    w.configure(&format!("[notify]\nwebhook_url = \"{url}\"\nwebhook_secret = \"whsec_c2VzYW1l\""));
    w.run(&[]);
    let [first, ([id, time, signature], body)] = [(); 2].map(|()| posts.recv_timeout(DEADLINE).unwrap());
    assert_eq!((&first.0[0], &first.1), (&id, &body));
    let told: Value = serde_json::from_str(&body).unwrap();
    assert!(
        told["delivery_id"] == id && told["status"] == "error" && told["error"].as_str().unwrap().contains("bad key")
    );

    use base64::Engine;
    use hmac::{KeyInit, Mac};
    let mac =
        hmac::Hmac::<sha2::Sha256>::new_from_slice(b"sesame").unwrap().chain_update(format!("{id}.{time}.{body}"));
    assert_eq!(signature, format!("v1,{}", base64::prelude::BASE64_STANDARD.encode(mac.finalize().into_bytes())));
}

#[test]
fn a_childs_request_is_told_and_its_end_is_not() {
    let w = World::new(|request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => vec![call("spawn_agent", json!({"blueprint": "coder", "task": "Help.", "wait": true}))],
        (_, 0) => vec![write("made")],
        _ => done(),
    });
    w.blueprint("[stages.work]\navailable_tools = [\"spawn_agent\"]");
    w.configure(NOTIFY);
    let run = w.run(&[]);
    w.ok(&["respond", told(&w, 1)[0]["request"]["id"].as_str().unwrap(), "--approve"]);
    let all = told(&w, 2);
    assert_eq!(json!([all[0]["parent_run_id"], all[1]["run_id"], all[1]["event"]]), json!([run, run, "ended"]));
}

#[test]
fn a_child_that_reaches_the_budget_after_its_root_has_ended_is_told() {
    let gate = Gate::default();
    let held = gate.clone();
    let w = World::new(move |request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => counted(vec![call("spawn_agent", json!({"blueprint": "coder", "task": "Help."}))]),
        ("Do it.", _) => counted(done()),
        _ => counted(vec![held.hold(), call("list_dir", json!({}))]),
    });
    w.unnudged("[stages.work]\navailable_tools = [\"spawn_agent\"]");
    w.configure(NOTIFY);
    w.completes(&w.run(&["--max-tokens", "4000"]));
    gate.open();
    w.any_pause();
    until("the notification", || w.read(w.home.join("told")).filter(|it| it.contains("\"budget\"")));
}

#[test]
fn a_turn_that_fails_is_not_told_with_the_result_of_the_turn_before() {
    let w = World::in_order([vec![say("First answer.")]]);
    w.configure(NOTIFY);
    let run = w.run(&[]);
    w.completes(&run);
    w.ok(&["msg", &run, "Again."]);
    let second = &told(&w, 2)[1];
    assert_eq!(json!([second["status"], second["result"]]), json!(["error", null]));
}

#[test]
fn a_notify_command_ends_with_the_daemon() {
    let w = World::with_replies([done()]);
    w.configure("[notify]\ncommand = 'echo $$ > ../work/pid; exec sleep 60'");
    w.run(&[]);
    let pid = w.pid();
    w.ok(&["daemon", "stop"]);
    until("the command to end", || (!is_alive(pid)).then_some(()));
}

#[test]
fn a_run_that_pauses_over_a_broken_config_is_told_once_that_is_mended() {
    let w = World::with_replies([vec![write("made")], done()]);
    w.configure(NOTIFY);
    let daemon = w.daemon(&[]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    until("the request to be told", || w.read(w.home.join("told")).filter(|it| it.contains(&request)));
    drop(daemon);
    w.configure(&format!("{NOTIFY}\n[budget]\nmax_cots = 1"));
    let _daemon = w.daemon(&[]);
    w.ok(&["respond", &request, "--approve"]);
    w.any_pause();
    w.configure(NOTIFY);
    w.ok(&["ps"]);
    until("the notification", || w.read(w.home.join("told")).filter(|it| it.contains("needs_setup")));
}
