//! The servers in a project's `.mcp.json`.

use super::*;

fn project_with_server() -> World {
    let w = calling([call("notes__secret", json!({}))]);
    w.write("server.sh", w.read(mcp::stdio_server(&w)).unwrap());
    let notes = json!({"command": "sh", "args": ["server.sh"], "env": {"SECRET": "${WORD:-plain}"}});
    w.write(".mcp.json", from_windows(&format!("{:#}", json!({"mcpServers": {"notes": notes, "odd": {"args": []}}}))));
    w
}

#[test]
fn one_starts_only_with_trust_and_a_change_to_its_script_takes_that_back() {
    let w = project_with_server();
    let warnings = warnings_of(&w, "Go.", &["--yolo"]);
    assert_has(&warnings, ".mcp.json is not trusted");
    assert_has(&warnings, "cannot use the server `odd`: it has neither a `command` nor a `url`");
    assert_eq!(w.read("server.sh.starts"), None);

    assert_has(&w.ok(&["trust"]), "sh server.sh");
    assert_eq!(w.results_of(&["--yolo"]), ["plain"]);

    w.sh("echo '# changed' >> server.sh");
    assert_has(&warnings_of(&w, "Go.", &["--yolo"]), ".mcp.json is not trusted");
    assert!(!w.model.last().tools().contains(&"notes__secret"));
}

#[test]
fn a_rule_names_its_tools_as_claude_code_does_and_the_user_can_turn_it_off() {
    let w = project_with_server();
    w.ok(&["trust"]);
    w.write(OWN_SETTINGS, json!({"permissions": {"allow": ["mcp__notes__*"]}}).to_string());
    assert_eq!(w.results_of(&[]), ["plain"]);

    w.write(OWN_SETTINGS, json!({"disabledMcpjsonServers": ["notes"]}).to_string());
    w.completes(&w.run(&[]));
    assert!(!w.model.last().tools().contains(&"notes__secret"));
}

#[test]
fn an_editor_asks_once_for_trust_and_the_same_turn_has_the_server() {
    let w = project_with_server();
    let (mut editor, session) = Editor::open(&w, &["--allow", "notes__secret"]);
    let prompt = editor.prompt(&session, "Go.");
    let request = editor.asked("session/request_permission", 1);
    assert_has(&request.to_string(), "sh server.sh");
    editor.choose(&request, "allow_once");
    assert_eq!(editor.stop_reason(&prompt), "end_turn");
    assert_eq!(w.model.last().results(), ["plain"]);
    assert_lacks(&warnings_of(&w, "Go.", &["--yolo"]), "not trusted");
}
