//! A2A when things go wrong or overlap. The real clients, in `interop/http`, cover the usual flows.

use super::*;

pub(super) fn rpc(s: &Http, method: &str, params: Value) -> Reply {
    s.post("/a2a", json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}))
}

/// `fields` replace those of a plain message.
pub(super) fn message(fields: Value) -> Value {
    let mut message = json!({"messageId": "m", "contextId": "t", "role": "ROLE_USER", "parts": [{"text": "Go."}]});
    message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({"message": message})
}

#[test]
fn a_task_asks_for_its_approval_and_is_then_kept() {
    let w = World::with_replies([vec![write("out.txt")], done()]);
    let s = serve(&w, &[]);
    let send = |fields| rpc(&s, "SendMessage", message(fields)).json();
    let task = &send(json!({}))["result"]["task"];
    assert_eq!([&task["id"], &task["status"]["state"]], ["t:1", "TASK_STATE_INPUT_REQUIRED"]);
    let id = &task["status"]["message"]["parts"][1]["data"]["approval"]["approval_id"];
    let yes = send(json!({"messageId": "yes", "taskId": "t:1", "parts": [{"text": "yes"}]}));
    assert_has(&string(&yes["error"]["message"]), "approval_pending");
    assert_eq!(w.read("out.txt"), None);
    let decision =
        json!({"messageId": "d", "taskId": "t:1", "parts": [{"data": {"approval_id": id, "decision": "approve"}}]});
    let task = send(decision)["result"]["task"].clone();
    assert_eq!(
        [&task["status"]["state"], &task["artifacts"][0]["parts"][0]["text"]],
        ["TASK_STATE_COMPLETED", "All done."]
    );
    assert_eq!(w.read("out.txt").unwrap(), "héllo\n");
    let next = string(&send(json!({"messageId": "next"}))["result"]["task"]["id"]);
    assert_eq!(rpc(&s, "GetTask", json!({"id": "t:1"})).json()["result"], task);
    assert_eq!((send(json!({}))["result"]["task"].clone(), w.model.count()), (task, 3));
    let page = rpc(&s, "ListTasks", json!({"pageSize": 1})).json()["result"].clone();
    assert_eq!((&page["tasks"][0]["id"], &page["totalSize"]), (&json!(next), &json!(2)));
    let page = rpc(&s, "ListTasks", json!({"pageToken": page["nextPageToken"]})).json()["result"].clone();
    assert_eq!([&page["tasks"][0]["id"], &page["nextPageToken"]], ["t:1", ""]);
}

#[test]
fn a_subscriber_gets_the_text_so_far_and_sees_the_cancel() {
    let gate = Gate::default();
    let w = World::with_replies([vec![say("So far"), gate.hold()]]);
    let s = serve(&w, &[]);
    let mut sent = rpc(&s, "SendStreamingMessage", message(json!({})));
    let task = json!({"id": sent.event().unwrap()["result"]["task"]["id"]});
    let text = |stream: &mut Reply| stream.event().unwrap()["result"]["artifactUpdate"]["artifact"]["parts"][0].clone();
    assert_eq!(text(&mut sent), json!({"text": "So far"}));
    let mut subscribed = rpc(&s, "SubscribeToTask", task.clone());
    assert_eq!(subscribed.event().unwrap()["result"]["task"]["status"]["state"], "TASK_STATE_WORKING");
    assert_eq!(text(&mut subscribed), json!({"text": "So far"}));
    assert_eq!(rpc(&s, "CancelTask", task.clone()).json()["result"]["status"]["state"], "TASK_STATE_CANCELED");
    assert_eq!(subscribed.last()["result"]["statusUpdate"]["status"]["state"], "TASK_STATE_CANCELED");
    assert_eq!(rpc(&s, "CancelTask", task.clone()).json()["error"]["code"], -32002);
    assert_eq!(rpc(&s, "SubscribeToTask", task).json()["error"]["code"], -32004);
    gate.open();
}

#[test]
fn failures_have_their_json_rpc_codes_and_a_failed_task_says_why_in_an_artifact() {
    let w = World::with_replies([refuse(400, "not today")]);
    let s = serve(&w, &[]);
    let code = |reply: Reply| reply.json()["error"]["code"].clone();
    assert_eq!(s.send("POST", "/a2a", &[], "{").refused(400, "bad_request")["error"]["code"], -32700);
    assert_eq!(s.post("/a2a", json!({"id": 1})).refused(400, "bad_request")["error"]["code"], -32600);
    assert_eq!(code(rpc(&s, "message/send", json!({}))), -32601);
    assert_eq!(code(rpc(&s, "SendMessage", json!({}))), -32602);
    assert_eq!(code(rpc(&s, "CreateTaskPushNotificationConfig", json!({}))), -32003);
    assert_eq!(code(rpc(&s, "SendMessage", message(json!({"parts": [{"url": "file:///x"}]})))), -32005);
    assert_eq!(
        code(s.send("POST", "/a2a", &[("a2a-version", "0.3")], r#"{"jsonrpc":"2.0","id":1,"method":"GetTask"}"#)),
        -32009
    );
    let events = rpc(&s, "SendStreamingMessage", message(json!({}))).rest();
    assert_has(&events[1]["result"]["artifactUpdate"].to_string(), "not today");
    assert_eq!(events[2]["result"]["statusUpdate"]["status"]["state"], "TASK_STATE_FAILED");
}
