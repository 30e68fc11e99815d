//! `submit_output`, the `--output-*` flags and `lev result`.

use crate::harness::*;

fn submit(content: &str) -> Vec<Step> {
    vec![call("submit_output", json!({"content": content}))]
}

#[test]
fn an_output_is_checked_against_its_format_and_schema_and_the_last_one_wins() {
    let w = World::in_order([submit("{"), submit("{}"), submit(r#"{"n":1}"#), submit(r#"{"n":2}"#), done()]);
    w.blueprint(
        r#"[agent.output]
        format = "json"
        instructions = "Count."
        [stages.report]
        mode = "output"
        output = { schema = { type = "object", required = ["n"] }, example = '{"n":0}' }"#,
    );
    let run = w.run(&[]);
    w.completes(&run);
    let last = w.model.last();
    assert_eq!(
        last.results().iter().map(|it| it.starts_with("[error]")).collect::<Vec<_>>(),
        [true, true, false, false]
    );
    for it in ["format is json", "Count.", r#""required":["n"]"#, r#"{"n":0}"#] {
        assert_has(last.system(), it);
    }
    assert_eq!(w.ok(&["result", &run, "--raw"]), r#"{"n":2}"#);
    assert_eq!(w.meta(&run)["final_output"]["format"], "json");
}

#[test]
fn the_flags_go_before_the_blueprint_and_make_any_agent_submit() {
    let w = World::in_order([done(), submit("{"), submit("[1]"), done()]);
    let run = w.run(&["--output-format", "json", "--output-schema", r#"{"type":"array"}"#]);
    w.completes(&run);
    assert_eq!(w.ok(&["result", &run]), "[1]\n");
    w.lev(&["run", "-t", "Do it.", "--output-schema", r#"{"type":"nonsense"}"#]).failed_with(2, "schema");

    let w = World::in_order([submit("a,b"), done()]);
    w.blueprint("[stages.report]\nmode = \"output\"\noutput = { format = \"json\", instructions = \"Kept.\" }");
    w.completes(&w.run(&["--output-format", "csv"]));
    assert_has(w.model.last().system(), "format is csv.\nKept.");
}

#[test]
fn a_schema_too_deep_to_be_read_back_starts_no_run() {
    let nested = |levels| (1..levels).fold(json!({}), |inner, _| json!({"not": inner}));
    let w = World::in_order([]);
    w.ok(&["daemon", "start"]);
    for levels in [65, 125, 126] {
        let ran = w.lev(&["run", "-t", "Do it.", "--output-schema", &nested(levels).to_string()]);
        ran.failed_with(2, "more than 64 levels");
    }
    let spawn = |levels| json!({"op": "spawn", "workdir": w.work, "output": {"schema": nested(levels)}});
    assert_eq!(w.control().error_code(spawn(125)), "bad_argument");
    assert_eq!(w.control().ok(json!({"op": "list"}))["items"], json!([]));
    w.control().ok(spawn(64));
}

#[test]
fn artifacts_are_required_and_kept_as_they_were() {
    let with = json!({"content": "See the table.", "artifacts": [{"name": "table", "path": "t.csv"}]});
    let w = World::in_order([submit("Bare."), vec![call("submit_output", with)], done()]);
    w.write("t.csv", "a,b\n");
    w.blueprint("[stages.report]\nmode = \"output\"\noutput.artifacts = [{ name = \"table\", type = \"text/csv\", required = true }]");
    let run = w.run(&[]);
    w.completes(&run);
    assert_has(&w.model.last().results()[0], "table");
    w.write("t.csv", "changed");
    let kept = w.meta(&run)["final_output"]["artifacts"][0].clone();
    assert_eq!(
        (w.read(kept["path"].as_str().unwrap()).unwrap(), &kept["mime_type"]),
        ("a,b\n".into(), &json!("text/csv"))
    );
}

#[test]
fn a_later_stage_reads_the_output_and_a_run_that_ends_without_one_fails() {
    let w = World::in_order([submit("The answer."), done(), done()]);
    w.blueprint("[stages.report]\nrequire_output = true\n[stages.after]");
    let run = w.run(&[]);
    w.completes(&run);
    assert!(
        w.model.last().system().ends_with("## final_output\nThe answer.") && w.ok(&["result", &run]) == "The answer.\n"
    );

    let w = World::with_replies([vec![say("DONE")]]);
    w.blueprint(
        "[stages.early]\nallow_complete = true\ntransitions = { report = {} }\n[stages.report]\nmode = \"output\"",
    );
    assert_has(&w.error_of(&w.run(&[])), "stage `report` needs an output");
}

#[test]
fn a_policy_of_ask_for_submit_output_asks_or_is_named() {
    let w = World::with_replies([vec![call("submit_output", json!({"content": "It."}))], done()]);
    w.blueprint("[tool_permissions]\nsubmit_output = \"ask\"\n[stages.work]\nmode = \"output\"");
    let is_named = w.lev(&["validate", ".", "--deny-warnings"]).code != Some(0);
    let run = w.run(&[]);
    w.model.wait_for(1);
    w.wait_until_idle();
    assert!(is_named || w.meta(&run)["status"] == "waiting_input");
}
