use std::fmt::Write;
use std::path::Path;

use lev_core::AgentCall;
use lev_protocol::text::excerpt;
use serde_json::json;

use super::*;
use crate::Adapters;
use crate::json::parse_line;
use crate::state::MAX_OPEN;

fn options() -> TurnOptions {
    TurnOptions {
        prompt: "Hi.".into(),
        access: AgentAccess::Ask,
        model: None,
        effort: None,
        session: None,
        workdir: "/home/user/project".into(),
        is_continuing: false,
        is_shell_ruled_out: false,
        cost_left_usd: None,
    }
}

fn shown(heard: &AgentReport) -> String {
    let call = |call: &AgentCall| format!("{} {:?} {:?}", call.tool, call.preview.kind, call.preview.title);
    match heard {
        AgentReport::Called(about) => format!("Called {}", call(about)),
        AgentReport::Asked { call: about, .. } => format!("Asked {}", call(about)),
        AgentReport::Returned { result, .. } => format!("Returned {:?} {:?}", result.status, excerpt(&result.text, 70)),
        AgentReport::Used { usage, cost_usd, .. } => {
            format!("Used {} in, {} out, {cost_usd:.4?}", usage.prompt_tokens, usage.completion_tokens)
        }
        heard => excerpt(&format!("{heard:?}"), 110),
    }
}

/// All that is heard and sent. Questions are approved, unless `refusal` is given.
fn play(agent: &str, options: &TurnOptions, lines: &str, refusal: Option<&str>, turn: &mut TurnState) -> Vec<String> {
    let mut dialect = open(&Adapters::default().get(agent).unwrap(), options, turn);
    let mut log = Vec::new();
    for line in [""].into_iter().chain(lines.lines()) {
        if turn.outcome.is_none() {
            dialect.read(&parse_line(line.as_bytes()), turn);
        }
        for heard in std::mem::take(&mut turn.reports) {
            log.push(shown(&heard));
            if let AgentReport::Asked { ask, .. } = heard {
                dialect.answer(&ask, refusal, turn);
            }
        }
        let sent = std::mem::take(&mut turn.input).replace(lev_protocol::RELEASE, "RELEASE");
        log.extend(sent.lines().map(|line| format!("> {line}")));
    }
    log.push(format!("{:?}", turn.outcome));
    log
}

#[test]
fn claudes_turn_ends_with_the_result_that_leaves_no_sub_agent_at_work() {
    let task = |subtype, id, kind| json!({ "type": "system", "subtype": subtype, "task_id": id, "task_type": kind });
    let result = json!({ "type": "result", "subtype": "success" });
    let outcome_after = |events: &[Value]| {
        let mut dialect = claude::Claude::default();
        let mut turn = TurnState::default();
        for event in events {
            dialect.read(event, &mut turn);
        }
        turn.outcome
    };
    let begun = [task("task_started", "a", "local_agent"), task("task_started", "b", "local_bash"), result.clone()];
    assert_eq!(outcome_after(&begun), None);
    assert_eq!(outcome_after(&[&begun[..], &[task("task_notification", "a", ""), result]].concat()), Some(Ok(())));
}

fn recording(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings").join(name)).unwrap()
}

#[test]
fn every_recording_parses_to_the_expected_events() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings");
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    let mut all = String::new();
    for name in names.iter().filter(|name| name.ends_with(".jsonl")) {
        let lines = recording(name);
        let cli = name.split('-').next().unwrap();
        let agent = if name.contains("-acp-") { format!("{cli}-acp") } else { cli.to_owned() };
        let is_full = lines.contains(r#""permissionMode":"bypassPermissions""#);
        let options = TurnOptions { access: if is_full { AgentAccess::Full } else { AgentAccess::Ask }, ..options() };
        let mut turn = TurnState::default();
        if let Some(cli) = name.strip_suffix("-resume.jsonl") {
            play(cli, &options, &recording(&format!("{cli}-text.jsonl")), None, &mut turn);
        }
        let log =
            play(&agent, &options, &lines, name.contains("reject").then_some("no"), &mut TurnState::new(turn.meter));
        writeln!(all, "{name}\n  {}", log.join("\n  ")).unwrap();
    }
    if std::env::var_os("LEV_UPDATE_EXPECTED").is_some() {
        std::fs::write(folder.join("expected.txt"), &all).unwrap();
    }
    assert_eq!(all, recording("expected.txt"));
}

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

#[test]
fn cursor_events_as_its_documentation_gives_them_are_read() {
    let call = |subtype, result| {
        let call = json!({"readToolCall": {"args": {"path": "a"}, "result": result}});
        json!({"type": "tool_call", "subtype": subtype, "call_id": "c", "tool_call": call})
    };
    let events = [
        call("started", json!(null)),
        call("completed", json!({"success": 1})),
        json!({"type": "result", "is_error": false}),
    ];
    assert_eq!(
        play("cursor", &options(), &lines(&events), None, &mut TurnState::default())[1..],
        ["Unverified", r#"Called read Read "read a""#, r#"Returned Completed "{\"success\":1}""#, "Some(Ok(()))"]
    );
}

#[test]
fn an_agent_is_halted_when_it_breaks_a_guarantee() {
    let calls: Vec<_> = (0..=MAX_OPEN).map(|id| json!({"type": "tool_use", "tool_id": id.to_string()})).collect();
    let started = json!({"id": 1, "result": {"protocolVersion": 1}});
    let modes = json!({"currentModeId": "default"});
    let update = json!({"update": {"sessionUpdate": "current_mode_update", "currentModeId": "yolo"}});
    let changed = [
        started.clone(),
        json!({"id": 2, "result": {"sessionId": "s", "modes": modes}}),
        json!({"method": "session/update", "params": update}),
    ];
    let system = |subtype, mode| json!({"type": "system", "subtype": subtype, "permissionMode": mode});
    let widened = [system("init", "default"), system("status", "plan"), system("status", "acceptEdits")];
    let option = json!({"category": "mode", "currentValue": "autoEdit"});
    let mut configured = changed.clone();
    configured[2]["params"]["update"] = json!({"sessionUpdate": "config_option_update", "configOptions": [option]});
    let cases = [
        ("claude", lines(&widened), "is in `acceptEdits`"),
        ("gemini-acp", lines(&configured), "is in `autoEdit`"),
        ("claude", lines(&[json!({"type": "assistant"})]), "reported none"),
        ("gemini", lines(&[json!({"type": "init", "session_id": "--yolo"})]), "must start with a letter"),
        ("gemini", lines(&calls), "calls open"),
        ("gemini-acp", lines(&[started, json!({"id": 2, "result": {"sessionId": "s"}})]), "no permission mode"),
        ("gemini-acp", lines(&changed), "is in `yolo`"),
    ];
    for (agent, lines, words) in cases {
        let mut turn = TurnState::default();
        let log = play(agent, &options(), &lines, None, &mut turn);
        assert!(turn.is_halted && log.last().unwrap().contains(words), "{log:?}");
    }
}

#[test]
fn an_acp_agent_that_cannot_resume_is_not_given_an_interrupted_turn_afresh() {
    let options = TurnOptions { session: Some("s".into()), is_continuing: true, ..options() };
    let started = lines(&[json!({"id": 1, "result": {"protocolVersion": 1}})]);
    let log = play("gemini-acp", &options, &started, None, &mut TurnState::default());
    assert_eq!(log[1..], [r#"Some(Err("it cannot resume the turn that was interrupted; check what it has done"))"#]);
}

#[test]
fn a_prompt_that_is_an_argument_cannot_be_a_flag() {
    let options = TurnOptions { prompt: "--dangerously-allow-all".into(), session: Some("T-1".into()), ..options() };
    assert_eq!(
        Adapters::default().get("amp").unwrap().args(&options).unwrap(),
        ["threads", "continue", "T-1", "-x", " --dangerously-allow-all", "--stream-json"]
    );
}
