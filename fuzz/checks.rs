//! What must hold for any input to each of lev's own parsers. `just fuzz` searches for inputs that break it, and the
//! end-to-end tests run those in `inputs/`.

use std::process::{Command, Stdio};

use lev_core::{Review, ToolCall};
use lev_models::WireFormat;
use lev_protocol::lines::{Line, LineReader};
use lev_protocol::{CallId, Home};
use serde_json::{Value, json};

pub type Check = fn(&[u8]);

pub const CHECKS: [(&str, Check); 5] = [
    ("control_frames", control_frames),
    ("acp_loop", acp_loop),
    ("provider_streams", provider_streams),
    ("agent_streams", agent_streams),
    ("shell_lines", shell_lines),
];

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// A refusal is short, and a request that is taken means the same when a client sends it again.
fn control_frames(input: &[u8]) {
    let mut lines = LineReader::new(input, 2000);
    block_on(async {
        while let Some(line) = lines.next().await.unwrap() {
            match line.into_request().1 {
                Err(error) => assert!(error.message.chars().count() < 500, "{error}"),
                Ok(request) => {
                    let resent = Line::Whole(serde_json::to_vec(&request).unwrap()).into_request().1;
                    assert_eq!(std::mem::discriminant(&resent.unwrap()), std::mem::discriminant(&request));
                }
            }
        }
    });
}

/// With no daemon to be had, each request gets one reply, and every line is JSON-RPC of at most 64 KiB.
fn acp_loop(input: &[u8]) {
    let output = block_on(lev_acp::converse(Home::at("/dev/null/home"), Default::default(), input));
    let mut answered = Vec::new();
    for line in output {
        let message: Value = serde_json::from_slice(&line).unwrap();
        assert!(line.len() <= 64 << 10 && message["jsonrpc"] == "2.0", "{message}");
        assert!(message.get("result").is_some() != message.get("error").is_some(), "{message}");
        answered.extend(message["id"].as_i64());
    }
    let messages = input.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let is_response = |it: &Value| it.get("method").is_none() && it.get("result").or(it.get("error")).is_some();
    let mut asked: Vec<_> = messages.filter(|it| !is_response(it)).filter_map(|it| it["id"].as_i64()).collect();
    asked.sort_unstable();
    answered.sort_unstable();
    assert_eq!(asked, answered);
}

/// A reply does not depend on where the network cuts its bytes, and can be stored.
fn provider_streams(input: &[u8]) {
    for format in
        [WireFormat::Messages, WireFormat::Chat, WireFormat::Responses, WireFormat::Gemini, WireFormat::Ollama]
    {
        let whole = lev_models::decode(format, [input]).ok();
        assert_eq!(whole, lev_models::decode(format, input.chunks(1 + input.len() % 23)).ok(), "{format:?}");
        if let Some((reply, usage)) = whole {
            let event = lev_core::Event::ReplyReceived { message: lev_protocol::MessageId(1), attempt: 1, reply };
            serde_json::from_str::<lev_core::Event>(&serde_json::to_string(&event).unwrap()).unwrap();
            assert!((usage + usage).prompt_tokens >= usage.prompt_tokens);
        }
    }
}

/// Nothing that an agent prints can become a flag on its next command line, or make its cost negative.
fn agent_streams(input: &[u8]) {
    for agent in ["claude", "codex", "gemini", "pi", "amp", "gemini-acp"] {
        for heard in lev_delegate::replay(&lev_delegate::Adapters::default().get(agent).unwrap(), input) {
            if let lev_core::AgentReport::Session(Some(id)) = &heard {
                assert!(id.starts_with(|first: char| first.is_alphanumeric()), "{agent}: {id}");
            } else if let lev_core::AgentReport::Used { cost_usd: Some(cost), .. } = heard {
                assert!(cost.is_finite() && cost >= 0.0, "{agent}: {cost}");
            }
        }
    }
}

/// Has bash report each command in place of running it. It is restricted, and has no programs and one builtin.
const REPORTER: &str = r#"command_not_found_handle() { printf '%s\0' $'\2' "$@" $'\1'; }
set -r; enable -n $(for name in $(compgen -b); do [[ $name == printf ]] || echo "$name"; done)
"#;

/// When a line is judged command by command, bash runs no command but those, word for word.
fn shell_lines(input: &[u8]) {
    let Some(line) = str::from_utf8(input).ok().filter(|line| !line.contains(['\0', '\x01', '\x02'])) else { return };
    let folder = std::env::temp_dir();
    let workspace = lev_tools::Workspace {
        workdir: folder.clone(),
        lev_home: "/none".into(),
        results: "/none".into(),
        ..Default::default()
    };
    let arguments = json!({ "command": line }).to_string();
    let call = ToolCall { id: CallId(1), ..ToolCall::new("shell", arguments) };
    let Review::Action(action) = lev_tools::review(&workspace, &Default::default(), &call) else { return };
    let judged = action.shell.unwrap();
    let commands: Vec<_> = judged.commands.into_iter().map(|command| command.plain_words).collect();
    if commands.iter().any(|words| words.first().is_none_or(|program| program == "printf")) {
        return;
    }
    let mut bash = Command::new("/bin/bash");
    bash.args(["-c", &format!("{REPORTER}{line}")]).env_clear().env("PATH", "/none").current_dir(folder);
    let output = bash.stdin(Stdio::null()).output().unwrap();
    // With `2>&1`, bash's own complaints stand between the reports.
    let printed = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    for (report, _) in printed.split("\x02\0").filter_map(|rest| rest.split_once("\x01\0")) {
        let words: Vec<_> = report.split_terminator('\0').collect();
        // A keyword such as `time` is judged as a program, whose grant is for those very words.
        let is_keyword = |judged: &[String]| ["time", "coproc"].contains(&&*judged[0]) && judged.len() > words.len();
        assert!(
            commands.iter().any(|judged| *judged == words || is_keyword(judged)),
            "{words:?} is not in {commands:?}"
        );
    }
    let wrote = errors.lines().any(|error| error.ends_with("cannot redirect output"));
    assert!(!wrote || judged.writes || line.contains("/dev/") || line.contains(">&"), "a redirect was missed");
}
