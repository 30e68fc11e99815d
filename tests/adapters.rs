//! Other agents as runs. Shell scripts stand in for them here, and `interop/agents` runs the real ones.

mod approvals;
mod delegate;
mod goals;
mod interruptions;
mod turns;

use crate::harness::*;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/lev-delegate/recordings");
/// A command that detaches from the agent and outlives it, unless lev ends it.
const LINGER: &str = "setsid sh -c 'echo $$ > pid; exec tail -f /dev/null' >/dev/null 2>&1 & wait";

pub const CLAUDE: &str = r#"hear; if [[ $* = *--resume* ]]; then play claude-resume; else play claude-text; fi"#;
/// Claude Code, which asks to run `echo hi > out.txt && cat out.txt`.
const ASKS: &str = "hear; play claude-approval 1,3; hear; play claude-approval '4,$'";

/// Installs `script` as `agent`, with `config` in its table. It notes its arguments in the file `args`, and has
/// `play RECORDING [LINES]` and `hear`, which adds a line of its input to the file `heard`.
fn stand_in(w: &World, agent: &str, config: &str, script: &str) {
    let play = format!(r#"play() {{ sed -n "${{2:-1,\$}}p" "{RECORDINGS}/$1.jsonl"; }}"#);
    let hear = r#"hear() { IFS= read -r line; printf '%s\n' "$line" >> heard; }"#;
    w.write("../script", format!("#!/bin/bash\n{play}\n{hear}\necho \"$*\" >> args\n{script}\n"));
    // A file that this process had open for writing could not be run while another test forks.
    assert_eq!(finish(w.program("install", &["../script", "../agent"])).code, Some(0));
    w.configure(&format!("[other_agents.{agent}]\ncommand = {}\n{config}", json!(w.root.join("agent"))));
}

pub fn hosting(agent: &str, script: &str) -> World {
    let w = World::in_order([]);
    stand_in(&w, agent, "", script);
    w
}

/// The shell command that prints these events.
fn print(events: &[Value]) -> String {
    format!("cat <<'END'\n{}END\n", events.iter().map(|event| format!("{event}\n")).collect::<String>())
}

fn lines(w: &World, file: &str) -> Vec<String> {
    w.read(file).unwrap_or_default().lines().map(str::to_owned).collect()
}

/// Sends the run another message, and returns the end of its `nth` turn.
fn next_turn(w: &World, run: &str, nth: usize) -> Value {
    w.ok(&["msg", run, "Again."]);
    w.nth_event(run, "completed", nth)
}
