//! Calls that need a role's approval.

use super::*;

fn rule(tool: &str) -> String {
    format!("[serve.approvals]\n{tool} = [\"release\"]\n{PEOPLE}")
}

#[test]
fn a_role_approval_holds_under_yolo_and_is_never_the_requesters_to_give() {
    let w = World::with_replies([vec![shell("echo hi > out.txt")], done()]);
    w.configure(&rule("write_file"));
    let s = serve(&w, &["--yolo"]);
    let [ann, bob, cy] = ["ann-token", "bob-token", "cy-token"].map(|token| s.with_token(token));
    let id = ann.park("t");
    assert_eq!(cy.get("/threads/t/approvals").json()["approvals"][0]["approvers"], json!(["role:release"]));
    ann.decide("t", &id, "approve").refused(403, "not_an_approver");
    let resume = json!([{"interruptId": id, "status": "resolved", "payload": {"approved": true}}]);
    ann.post("/agui", json!({"threadId": "t", "runId": "r", "messages": [], "resume": resume}))
        .refused(403, "not_an_approver");
    let part = json!({"data": {"approval_id": id, "decision": "approve"}});
    let refusal = a2a::rpc(&ann, "SendMessage", a2a::message(json!({"taskId": "t:1", "parts": [part]}))).json();
    assert_has(&string(&refusal["error"]["message"]), "not_an_approver");
    bob.decide("t", &id, "approve").refused(404, "approval_not_found");
    assert_eq!(w.read("out.txt"), None);
    // The approver is not shown the conversation.
    assert_eq!(kinds(&cy.decide("t", &id, "approve").rest()), "message.start message.end");
    assert_eq!(w.read("out.txt").unwrap(), "hi\n");
}

#[test]
fn an_approval_for_the_whole_run_covers_no_later_call() {
    let w = World::with_replies([vec![write("one")], vec![write("two")], done()]);
    w.configure(&rule("write_file"));
    let s = serve(&w, &["--allow", "write_file"]);
    let first = s.park("t");
    w.control().ok(json!({"op": "respond", "request": first, "answer": {"type": "approve", "scope": "run"}}));
    let second = w.request(&string(&s.get("/v1/sessions/t").json()["run_id"]), 1);
    s.decide("t", &second, "approve").refused(403, "not_an_approver");
    assert_eq!((w.read("one").is_some(), w.read("two")), (true, None));
}

#[test]
fn a_rule_holds_for_another_agent_whatever_it_calls_its_tools() {
    let recordings = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/lev-delegate/recordings");
    let asks = "read -r; sed -n 1,3p claude-approval.jsonl; read -r; sed -n '4,$p' claude-approval.jsonl";
    for (agent, script, asked) in [("claude", asks, "Bash"), ("pi", "cat pi-tool.jsonl", "start_agent")] {
        let w = World::in_order([]);
        w.write("../script", format!("#!/bin/bash\ncd '{recordings}'\n{script}\n"));
        assert_eq!(finish(w.program("install", &["../script", "../agent"])).code, Some(0));
        w.configure(&format!("{}[other_agents.{agent}]\ncommand = {}", rule("shell"), json!(w.root.join("agent"))));
        let s = serve(&w, &["--via", agent, "--yolo"]);
        let approval = &s.chat("t", "Go.").last()["approval"];
        assert_eq!((&approval["path"], &approval["approvers"]), (&json!(asked), &json!(["role:release"])));
        let id = string(&approval["approval_id"]);
        s.decide("t", &id, "approve").refused(403, "not_an_approver");
        assert_eq!(s.with_token("ann-token").decide("t", &id, "approve").last()["status"], "ok");
    }
}

#[test]
fn a_script_cannot_do_what_needs_a_role() {
    for (tool, act) in [("web_fetch", "http_get(params.url)"), ("shell", "shell(\"true\")")] {
        let w = World::new(|request| match request.results().is_empty() {
            true => vec![call("act", json!({"url": format!("http://{}/", request.headers["host"])}))],
            false => done(),
        });
        w.write(
            "tools/act.rhai",
            format!("// @tool act\n// @description Acts\n// @param url string required \"U\"\n{act}"),
        );
        w.unnudged("[stages.work]\navailable_tools = [\"act\"]");
        w.configure(&rule(tool));
        serve(&w, &["--yolo"]).chat("t", "Go.").rest();
        assert_has(&w.model.last().results()[0], &format!("every use of {tool} in this run needs approval"));
    }
}
