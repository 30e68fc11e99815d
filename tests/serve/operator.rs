//! The routes for operators.

use super::*;

#[test]
fn the_bus_outlasts_a_restart_and_resumes_after_the_last_event_id() {
    let w = World::with_replies([done()]);
    let s = serve(&w, &[]);
    let mut live = s.get("/events");
    w.ok(&["daemon", "restart"]);
    let run = w.run(&[]);
    let last = string(&live.until("message_queued")["sse_id"]);
    let through_end = |stream: &mut Reply| {
        let mut events = Vec::new();
        while events.last().is_none_or(|it: &Value| it["type"] != "completed") {
            events.extend(Some(stream.event().unwrap()).filter(|it| it["seq"].is_u64()));
        }
        events
    };
    let seen = through_end(&mut live);
    assert_eq!(through_end(&mut s.send("GET", "/events?since=0", &[("last-event-id", &last)], "")), seen);
    for cursor in ["soon", "other:1"] {
        s.send("GET", "/events", &[("last-event-id", cursor)], "").refused(400, "bad_cursor");
    }
    let inspected = s.get(&format!("/runs/{run}")).json();
    assert_eq!([&inspected["run"]["task"], &inspected["inspection"]["run_id"]], ["Do it.", &run]);
}

#[test]
fn probes_report_on_the_daemon_and_do_not_start_it() {
    let w = World::with_replies([vec![write("out.txt")]]);
    let s = serve(&w, &[]);
    s.park("t");
    s.get("/nowhere");
    let metrics = s.get("/metrics").text();
    for line in [
        "lev_open_requests 1",
        "lev_http_responses_total{status=\"404\"} 1",
        "lev_tokens_total{model=\"local/scripted\",kind=\"output\"} 7",
        "lev_daemon_up 1",
    ] {
        assert_has(&metrics, &format!("\n{line}\n"));
    }
    w.ok(&["daemon", "stop"]);
    s.get("/health").refused(503, "no_daemon");
    assert_has(&s.get("/metrics").text(), "\nlev_daemon_up 0\n");
}

#[test]
fn every_route_is_in_the_manual_and_needs_a_token_unless_the_openapi_document_says_otherwise() {
    let w = World::with_replies([done()]);
    let s = serve(&w, &[]);
    let document = s.get("/openapi.json").json();
    assert_eq!(
        document["paths"]["/chat"]["post"]["requestBody"]["content"]["application/json"]["schema"]["required"],
        json!(["message"])
    );
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let method = method.to_uppercase();
            assert_has(include_str!("../../docs/reference/http.md"), &format!("`{method} {path}`"));
            let status = s.with_token("").send(&method, &path.replace(['{', '}'], ""), &[], "").status;
            assert_eq!(status, if operation["security"] == json!([]) { 200 } else { 401 }, "{method} {path}");
        }
    }
}
