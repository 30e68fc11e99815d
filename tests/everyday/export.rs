//! `lev export`.

use pulldown_cmark::{Event, Options, Parser, Tag};

use super::mode;
use crate::harness::*;

fn of_type<'a>(export: &'a Value, kind: &str) -> Vec<&'a Value> {
    export["entries"].as_array().unwrap().iter().filter(|entry| entry["type"] == kind).collect()
}

#[test]
fn both_formats_hold_the_whole_run_and_need_no_running_daemon() {
    let thinking = Step::Delta(json!({"reasoning_content": "Hmm."}));
    let w = World::with_replies([vec![thinking, say("First."), write("a"), shell("echo out; touch b")], done()]);
    let run = w.run(&[]);
    let first = w.request(&run, 0);
    let waiting = w.ok(&["export", &run]);
    assert_has(&waiting, &format!("**Request** `{first}`: still open\n\nNo result yet."));
    w.ok(&["respond", &first, "--deny", "--feedback", "Not that."]);
    w.ok(&["respond", &w.request(&run, 1), "--approve"]);
    w.completes(&run);
    w.ok(&["daemon", "stop"]);

    let export = w.json(&["export", &run]);
    let kinds: Vec<_> = export["entries"].as_array().unwrap().iter().map(|it| it["type"].as_str().unwrap()).collect();
    assert_eq!(
        kinds.join(" "),
        "stage_entered message_queued model_chosen reply_completed tool_call tool_call tokens_used reply_completed \
         tokens_used completed"
    );
    let [denied, ran] = of_type(&export, "tool_call")[..] else { panic!() };
    assert_eq!(denied["arguments"], json!({"path": "a", "content": "héllo\n"}));
    assert_eq!(denied["requests"][0]["settlement"]["answer"]["feedback"], "Not that.");
    assert_eq!([&denied["result"]["status"], &ran["result"]["status"]], ["denied", "completed"]);
    assert_eq!((&export["run"], &export["output"]), (&w.meta(&run), &json!("All done.")));

    let markdown = w.ok(&["export", &run]);
    let in_order = [
        "- Status: complete",
        " tokens in, 14 out",
        "## Stage",
        "```text\nDo it.\n```",
        "Thinking:\n\n```text\nHmm.\n```\n\nReply:\n\n```text\nFirst.\n```",
        "#### Call 1: `write_file`",
        "+héllo",
        "`denied by lev respond`\n\n```text\nNot that.\n```\n\nResult (denied)",
        "\"command\": \"echo out; touch b\"",
        "`approved by lev respond`",
        "\nout\n",
        "## Output\n\n```text\nAll done.\n```\n",
    ];
    let rest =
        in_order.iter().fold(&*markdown, |rest, it| rest.split_once(it).unwrap_or_else(|| panic!("{it}: {rest}")).1);
    assert_eq!(rest, "");
}

#[test]
fn text_from_a_model_or_a_tool_adds_no_markup_and_no_control() {
    let exports = ["plain", "```\n# Own\r```\r\n`````\n<img src=x> ![i](x) \x1b[2J\u{9b}\u{202e}"].map(|text| {
        let read = call("read_file", json!({"path": "data"}));
        let w = World::with_replies([vec![say(text), read, call(text, json!({text: text}))], vec![say(text)]]);
        w.write("data", text);
        let run = w.json(&["run", "-t", text, "--wait"])["run_id"].as_str().unwrap().to_owned();
        let markdown = w.ok(&["export", &run]);
        let json = w.ok(&["export", &run, "--json"]);
        assert!(!format!("{markdown}{json}").contains(['\x1b', '\r', '\u{9b}', '\u{202e}']));
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["output"], text);
        let markup = Parser::new_ext(&markdown, Options::all()).filter_map(|event| match event {
            Event::Text(_) | Event::Code(_) => None,
            Event::Start(Tag::Heading { level, .. }) => Some(level.to_string()),
            event => Some(format!("{event:?}")),
        });
        markup.collect::<Vec<_>>()
    });
    assert_eq!(exports[0], exports[1]);
}

#[test]
fn a_file_is_private_takes_its_format_from_its_name_and_is_replaced_only_on_demand() {
    let w = World::with_replies([done()]);
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!(w.ok(&["export", &run, "-o", "my é.json"]), "");
    let json = w.ok(&["export", &run, "--format", "json"]);
    assert_eq!((w.read("my é.json").unwrap(), mode(&w.work.join("my é.json"))), (json.clone(), 0o600));
    let again = ["export", &run, "-o", "my é.json", "--format", "md"];
    w.lev(&again).failed_with(1, "add --force");
    w.lev(&["export", "nobody", "-o", "my é.json", "--force"]).failed_with(1, "no run has the id");
    assert_eq!(w.read("my é.json").unwrap(), json);
    let file = w.work.join("my é.json");
    std::fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    w.ok(&[&again[..], &["--force"]].concat());
    assert_eq!(mode(&file), 0o600);
    assert_eq!(w.read("my é.json").unwrap(), w.ok(&["export", &run]));
}

#[test]
fn a_tree_has_its_children_and_a_run_its_stages_and_checkpoints() {
    let w = World::new(|request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => vec![call("spawn_agent", json!({"blueprint": "coder", "task": "Help.", "wait": true}))],
        ("Help.", _) => vec![say("Helped.")],
        _ => done(),
    });
    w.unnudged(
        "[stages.plan]\nmode = \"interactive_points\"\navailable_tools = [\"spawn_agent\"]\n\
         [[stages.plan.interaction_points]]\nname = \"go\"\nprompt = \"Go on?\"\nstyle = \"confirm\"\n[stages.build]\n",
    );
    let run = w.run(&["--allow", "spawn_agent"]);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    w.completes(&run);
    let export = w.json(&["export", &run, "--tree"]);
    let stages: Vec<_> = of_type(&export, "stage_entered").iter().map(|it| &it["stage"]).collect();
    assert_eq!(stages, ["plan", "build"]);
    assert_eq!(of_type(&export, "checkpoint")[0]["settlement"]["answer"]["type"], "approve");
    let child = &export["descendants"][0];
    assert_eq!((&child["run"]["parent_run_id"], &child["output"]), (&json!(run), &json!("Helped.")));
    let headings = |flags: &[&str]| w.ok(&[&["export", &run], flags].concat()).matches("# Run `").count();
    assert_eq!([headings(&[]), headings(&["--tree"])], [1, 2]);
}

#[test]
fn a_hosted_run_has_its_calls_too() {
    let w = World::in_order([]);
    let recording = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/lev-delegate/recordings/claude-tool.jsonl");
    let args = json!(["-c", "read -r line; cat \"$0\"", recording]);
    w.configure(&format!("[other_agents.claude]\ncommand = \"sh\"\nargs = {args}"));
    let run = w.run(&["--via", "claude", "--yolo"]);
    w.completes(&run);
    let export = w.json(&["export", &run]);
    let [call] = of_type(&export, "tool_call")[..] else { panic!("{export}") };
    assert_eq!([&call["result"]["status"], &export["output"]], ["completed", "Hello from the mock."]);
    assert_has(&w.ok(&["export", &run]), &format!("\"command\": {}", call["arguments"]["command"]));
}
