//! What malformed, oversized and too many requests get.

use super::*;

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!({"a": inner}))
}

#[test]
fn bad_requests_get_a_code_and_store_nothing() {
    let w = World::with_replies([done()]);
    let s = serve(&w, &[]);
    let deep = format!("{{\"messages\":[{{\"role\":\"user\",\"content\":{}", "[".repeat(10_000));
    for path in ["/chat", "/a2a", "/agui", "/v1/runs", "/v1/runs/t/messages", "/threads/t/approvals/a"] {
        for body in ["", "{", "[\"hi\", null, null]", "{}", "{\"message\":1,\"messages\":1}", &deep] {
            s.send("POST", path, &[], body).refused(400, "bad_request");
        }
    }
    s.send("POST", "/chat", &[("content-length", "33554433")], "").refused(413, "too_large");
    s.chat("t", " \n").refused(400, "bad_request");
    for id in ["", "a b", "..", &"x".repeat(129)] {
        s.chat(id, "Go.").refused(400, "bad_request");
    }
    let messages = json!([{"role": "user", "content": "Go."}]);
    for tool in [json!({"name": "a b"}), json!({"name": "a", "parameters": nested(124)})] {
        s.post("/v1/runs", json!({"messages": messages, "tools": [tool]})).refused(400, "bad_request");
    }
    for (kind, data) in [("image/png", "not base64"), ("image/png", ""), ("image/svg+xml", "AAAA")] {
        let messages = json!([{"role": "user", "content": "Look.", "images": [{"mimeType": kind, "data": data}]}]);
        s.post("/v1/runs", json!({"messages": messages})).refused(400, "bad_request");
    }
    s.post("/v1/runs", json!({"messages": messages, "model": "replay/x"})).refused(400, "bad_request");
    s.get("/approvals?limit=-1").refused(400, "bad_request");
    s.get("/threads/%ff/messages").refused(400, "bad_request");
    s.get("/chat").refused(405, "method_not_allowed");
    s.get("/nowhere").refused(404, "not_found");
    assert_eq!(w.ok(&["events", "--no-follow"]), "");
}

#[test]
fn a_model_that_cannot_be_had_is_the_requests_fault_and_leaves_its_thread_id_free() {
    let w = World::with_replies([done()]);
    let s = serve(&w, &[]);
    let messages = json!([{"role": "user", "content": "Go."}]);
    let run = |model: &str| s.post("/v1/runs", json!({"threadId": "t", "model": model, "messages": messages}));
    for model in ["nobody/x", "local/", " ", ""] {
        run(model).refused(400, "bad_request");
    }
    assert_eq!(words(&run("local/scripted").rest()), "All done.");
}

#[test]
fn a_client_that_sends_its_whole_body_first_still_gets_the_refusal() {
    let w = World::with_replies([done()]);
    let s = serve(&w, &[]);
    let body = format!("{{\"message\":\"{}\"}}", "x".repeat(32 << 20));
    s.send("POST", "/chat", &[], &body).refused(413, "too_large");
    s.send("POST", "/v1/sessions/t/stop", &[], &body).refused(413, "too_large");
    s.with_token("wrong").send("POST", "/chat", &[], &body).refused(401, "unauthorized");
}

#[test]
fn a_client_that_stalls_in_an_unwanted_body_still_gets_the_refusal() {
    let w = World::with_replies([done()]);
    let s = serve(&w, &[]);
    let mut stream = TcpStream::connect(&s.address).unwrap();
    let body = vec![b' '; 16 << 20];
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    write!(stream, "POST /chat HTTP/1.0\r\nhost: {}\r\ncontent-length: {}\r\n\r\n", s.address, body.len()).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    stream.write_all(&body).unwrap();
    assert_has(&std::io::read_to_string(stream).unwrap(), "unauthorized");
}

#[test]
fn arguments_too_deep_to_store_fail_their_call_and_spare_the_thread() {
    let w = World::in_order([vec![call("look", nested(125))], done(), done()]);
    let s = serve(&w, &[]);
    let messages = json!([{"role": "user", "content": "Go."}]);
    let run = || s.post("/v1/runs", json!({"threadId": "t", "messages": messages, "tools": [{"name": "look"}]}));
    assert_eq!([words(&run().rest()), words(&run().rest())], ["All done."; 2]);
    assert_has(&w.model.last().results()[0], "more than 64 levels");
}

#[test]
fn at_the_limit_of_streams_the_open_ones_still_get_their_results() {
    let w = World::with_replies([vec![call("look", json!({}))], done()]);
    let script = format!("ulimit -n 232; LEV_API_TOKEN={TOKEN} exec lev serve --port 0");
    let s = start(w.program("sh", &["-c", &script]));
    let messages = json!([{"role": "user", "content": "Go."}]);
    let run = |id: &str| s.post("/v1/runs", json!({"threadId": id, "messages": messages, "tools": [{"name": "look"}]}));
    let mut streams = ["a", "b", "c", "d"].map(run);
    run("e").refused(503, "too_many_streams");
    s.get("/v1/sessions/e").refused(404, "thread_not_found");
    let call = streams[0].until("CUSTOM_TOOL_CALL")["toolCallId"].clone();
    s.post("/v1/runs/a/messages", json!({"messages": [{"role": "tool", "toolCallId": call, "content": "x"}]})).json();
    streams[0].until("RUN_FINISHED");
    until("a stream to be free", || (run("e").status == 200).then_some(()));
}

#[test]
fn what_the_server_lacks_is_not_blamed_on_the_request() {
    let w = World::with_replies([done()]);
    w.configure("[other_agents.claude]\ncommand = \"no-such-program\"");
    w.install("gone", "[stages.work]");
    let servers = [["--via", "claude"], ["--agent", "gone"], ["-m", "nobody/x"]].map(|flags| serve(&w, &flags));
    std::fs::remove_dir_all(w.home.join("agents/gone")).unwrap();
    for s in &servers {
        s.chat("t", "Go.").refused(503, "not_configured");
        assert_eq!(s.get("/threads").json(), json!({"threads": []}));
    }
}

#[test]
fn a_connection_that_sends_no_request_is_closed_and_a_quiet_stream_is_not() {
    let gate = Gate::default();
    let w = World::with_replies([vec![say("One, "), gate.hold(), say("two.")]]);
    w.configure("[serve]\nidle_secs = 2");
    let s = serve(&w, &[]);
    let mut stream = s.chat("t", "Count.");
    stream.until("message.delta");
    let sent = ["", "GET /health HTTP/1.1\r\nHost: loc", "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"];
    let connections = sent.map(|text| {
        let mut connection = TcpStream::connect(&s.address).unwrap();
        connection.set_read_timeout(Some(DEADLINE)).unwrap();
        connection.write_all(text.as_bytes()).unwrap();
        connection
    });
    let answers = connections.map(|connection| std::io::read_to_string(connection).unwrap());
    assert_eq!(answers.map(|answer| answer.starts_with("HTTP/1.1 200")), [false, false, true]);
    gate.open();
    assert_eq!(words(&stream.rest()), "two.");
}
