//! The order in which the calls of one reply run, and what the model is told of them.

use crate::harness::*;

#[test]
fn reads_that_stand_together_start_together() {
    let mut run = agent().yolo().start();
    run.check(
        calls([read("a"), tool("grep"), tool("web_fetch"), write("a"), read("a")]),
        &["call_started call=1 tool=read_file", "call_started call=2 tool=grep", "call_started call=3 tool=web_fetch"],
    );
    run.check(returns(3, "page"), &["call_finished call=3: page"]);
    run.check(returns(1, "text"), &["call_finished call=1: text"]);
    run.check(returns(2, "match"), &["call_finished call=2: match", "call_started call=4 tool=write_file"]);
    run.check(returns(4, "written"), &["call_finished call=4: written", "call_started call=5 tool=read_file"]);
    run.check(returns(5, "new text"), &["call_finished call=5: new text", "reply_started"]);
    run.check_messages(&[
        "User: The task.",
        "Agent: \nCall: read_file {\"path\":\"a\"}\nResult: text\nCall: grep {}\nResult: match\nCall: \
             web_fetch {}\nResult: page\nCall: write_file {\"path\":\"a\"}\nResult: written\nCall: read_file \
             {\"path\":\"a\"}\nResult: new text",
    ]);
}

#[test]
fn any_other_call_waits_for_all_before_it_and_holds_up_all_after_it() {
    let setup = agent().yolo().script("/project", "count").mcp_tool("db", "query");
    let cases = [
        (write("a"), "write_file"),
        (shell("ls"), "shell"),
        (tool("count"), "count"),
        (tool("db__query"), "db__query"),
    ];
    for (call, name) in cases {
        let mut run = setup.start();
        run.check(calls([read("a"), call, read("b")]), &["call_started call=1 tool=read_file"]);
        run.check(returns(1, "ok"), &["call_finished call=1: ok", &format!("call_started call=2 tool={name}")]);
    }
}

#[test]
fn the_runs_own_tools_wait_their_turn_too() {
    let mut run = agent().start();
    run.check(calls([read("a"), put("context_write", "tool_results", "A.")]), &["call_started call=1 tool=read_file"]);
    run.check(
        returns(1, "ok"),
        &[
            "call_finished call=1: ok",
            "region_written region=tool_results replaces: A.",
            "call_finished call=2: written to `tool_results`",
            "reply_started",
        ],
    );
}

#[test]
fn at_most_sixteen_reads_run_at_once() {
    let started: Vec<String> = (1..=16).map(|call| format!("call_started call={call} tool=read_file")).collect();
    let started: Vec<&str> = started.iter().map(String::as_str).collect();
    let mut run = agent().start();
    run.check(calls(vec![read("a"); 18]), &started);
    run.check(returns(5, "ok"), &["call_finished call=5: ok", "call_started call=17 tool=read_file"]);
}

#[test]
fn a_request_holds_up_the_calls_after_it_and_a_denial_does_not() {
    let mut run = agent().start();
    run.check(
        calls([write("a"), write("b").invalid("no content"), read("a")]),
        &["request_opened call=1 kind=tool_approval grants=[{tool=edit_file} {tool=write_file}]: Allow write_file: \
           Write a"],
    );
    assert_eq!(run.verdict(deny()), "[denied] the user declined this call");
    run.check(returns(3, "ok"), &["call_finished call=3: ok", "reply_started"]);
}

#[test]
fn a_call_takes_only_one_result() {
    let mut run = agent().then(calls([read("a"), read("b")])).then(returns(1, "first")).start();
    run.check(returns(1, "second"), &[]);
    run.check(returns(9, "of no call"), &[]);
}

#[test]
fn an_id_on_the_wire_that_is_empty_or_taken_is_replaced() {
    let first = calls([read("a").with_wire_id("x"), read("b").with_wire_id("x"), read("c")]);
    let setup = agent().then(first).then(returns(1, "")).then(returns(2, "")).then(returns(3, ""));
    let run = setup.then(calls([read("d").with_wire_id("x"), read("e").with_wire_id("y")])).start();

    let replies = run.events().filter_map(|event| event["reply_received"]["reply"]["parts"].as_array());
    let ids: Vec<&Value> = replies.flatten().map(|part| &part["call"]["wire_id"]).collect();
    assert_eq!(ids, ["x", "lv0000002", "lv0000003", "lv0000004", "y"]);
}

#[test]
fn only_a_completed_write_counts_as_a_modified_file() {
    let mut run = agent().yolo().then(calls([write("a"), edit("b"), write("c"), read("d")])).start();
    run.feed(returns(1, "ok")).feed(returns(2, "ok"));
    run.feed(finishes(3, lev_protocol::CallResult::failed("the disk is full"))).feed(returns(4, "ok"));
    assert_eq!(run.summary().flags.modified_files, ["a", "b"]);
}
