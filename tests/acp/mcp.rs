//! MCP servers in a run, from each place that can name one.

use super::PERMISSION;
use crate::harness::mcp::{http_server, stdio_server};
use crate::harness::*;

fn starts(w: &World) -> Vec<u32> {
    w.read(w.root.join("mcp-server.starts")).unwrap_or_default().lines().map(|pid| pid.parse().unwrap()).collect()
}

fn table(w: &World, name: &str) -> String {
    format!("[[mcp_servers]]\nname = \"{name}\"\ncommand = {:?}\n", stdio_server(w))
}

#[test]
fn a_sessions_servers_are_shared_ask_first_survive_a_restart_and_keep_their_secrets() {
    let w = World::with_replies([
        vec![call("local__echo", json!({"text": "hi"})), call("far__echo", json!({"text": "ho"}))],
        done(),
    ]);
    let daemon = w.daemon(&[("LEV_LOG", "trace")]);
    let secret = json!({"name": "SECRET", "value": "made-up-secret"});
    let servers = json!([
        {"name": "local", "command": stdio_server(&w), "args": [], "env": [secret]},
        {"type": "http", "name": "far", "url": http_server(), "headers": []},
    ]);
    let mut editor = Editor::able_to(&w, &["--allow", "far__echo"], json!({}));
    let mut start = |nth| {
        let session =
            editor.call("session/new", json!({"cwd": w.work, "mcpServers": servers}))["result"]["sessionId"].clone();
        (editor.prompt(session.as_str().unwrap(), "Go."), editor.asked(PERMISSION, nth))
    };
    let turns = [start(1), start(2)];
    assert_has(w.json(&["respond"])[0]["body"].as_str().unwrap(), "\"text\": \"hi\"");
    let [pid] = starts(&w)[..] else { panic!("equal definitions did not share a process") };
    drop(daemon);
    until("the server to end with the daemon", || (!is_alive(pid)).then_some(()));
    for (turn, request) in turns {
        editor.choose(&request, "allow_once");
        assert_eq!(
            (editor.stop_reason(&turn), w.model.last().results()),
            ("end_turn".into(), vec!["hi".into(), "ho".into()])
        );
    }
    assert_eq!(finish(w.program("grep", &["-rl", "made-up-secret", w.home.to_str().unwrap()])).out, "");
    assert!(!json!(editor.frames).to_string().contains("made-up-secret"));
}

#[test]
fn a_dead_or_unsupported_server_costs_its_tools_and_a_warning() {
    let w = World::with_replies([done()]);
    w.configure(&table(&w, "good"));
    let servers =
        json!([{"name": "dead", "command": "/no/such/program"}, {"type": "sse", "name": "old", "url": w.model.url}]);
    let mut editor = Editor::able_to(&w, &[], json!({}));
    let session =
        editor.call("session/new", json!({"cwd": w.work, "mcpServers": servers}))["result"]["sessionId"].clone();
    assert_eq!(["One.", "Two."].map(|text| editor.turn(session.as_str().unwrap(), text)), ["end_turn"; 2]);
    let text = editor.text();
    assert!(text.matches("Warning: ").count() == 2 && text.contains("dead") && text.contains("old"), "{text}");
    assert_has(&w.model.last().raw, "good__echo");
}

#[test]
fn a_projects_blueprint_starts_no_server_unasked_but_an_installed_one_does() {
    let w = World::with_replies([vec![call("own__echo", json!({"text": "hi"}))], done()]);
    let blueprint = format!("{}[stages.work]", table(&w, "own"));
    w.blueprint(&blueprint);
    let run = w.run(&[]);
    w.ok(&["respond", &w.request(&run, 0), "--deny"]);
    w.completes(&run);
    assert!(starts(&w).is_empty());
    w.write("../.lev/agents/mine/agent.leviath", blueprint);
    assert_eq!(w.results_of(&["mine", "--allow", "own__echo"]), ["hi"]);
}

#[test]
fn plan_mode_and_deny_hold_for_mcp_tools() {
    let w = World::with_replies([vec![call("s__echo", json!({"text": "hi"})), call("s__secret", json!({}))], done()]);
    w.configure(&format!("[tool_permissions]\ns__secret = \"deny\"\n{}", table(&w, "s")));
    assert_eq!(w.results_of(&["--yolo"]), ["hi", "[denied] s__secret is not permitted in this run"]);
    let (mut editor, session) = Editor::open(&w, &["--allow", "s__echo"]);
    editor.about(&session, "session/set_mode", json!({"modeId": "plan"}));
    editor.turn(&session, "Go.");
    assert_has(&w.model.last().results()[0], "plan mode is on");
}

#[test]
fn a_stop_during_a_servers_slow_start_comes_before_the_model_is_called() {
    let w = World::with_replies([done()]);
    for (leaves, status) in [(false, "cancelled"), (true, "paused")] {
        let mut host = Editor::start(&w, &[]);
        host.call("initialize", json!({"protocolVersion": 1, "clientInfo": {"name": "gc"}}));
        let slow = json!([{"name": status, "command": "sh", "args": ["-c", format!("touch {status}; sleep 3")]}]);
        let session =
            host.call("session/new", json!({"cwd": w.work, "mcpServers": slow}))["result"]["sessionId"].clone();
        let session = session.as_str().unwrap();
        host.prompt(session, "Go.");
        until("the server to start", || w.read(status));
        if leaves {
            host.process.0.stdin.take();
        } else {
            host.cancel(session);
        }
        assert_eq!((w.nth_event(session, "status_changed", 1)["status"].clone(), w.model.count()), (json!(status), 0));
    }
}
