//! What users bring from other agents: instructions, skills, commands, sub-agents, servers, hooks and rules.

mod agents;
mod commands;
mod hooks;
mod instructions;
mod rules;
mod saved_rules;
mod servers;
mod skills;

use crate::harness::*;

const SETTINGS: &str = ".claude/settings.json";
/// The user's home is the folder above the project.
const OWN_SETTINGS: &str = "../.claude/settings.json";

/// A world whose model makes these calls, one to a reply, and is then done.
fn calling<const N: usize>(calls: [Step; N]) -> World {
    World::new(move |request| calls.get(request.replies()).map_or_else(done, |call| vec![call.clone()]))
}

fn read(path: &str) -> Step {
    call("read_file", json!({ "path": path }))
}

/// Runs a task to its end, and returns all that the command printed.
#[track_caller]
fn warnings_of(w: &World, task: &str, flags: &[&str]) -> String {
    let ran = w.lev(&[&["run", "--wait", "--exit-on-park", "-t", task], flags].concat());
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    format!("{}{}", ran.err, ran.out)
}

/// All that the model was last sent.
fn last_prompt(w: &World) -> String {
    w.model.last().body["messages"].to_string()
}

fn markdown(fields: &str, body: &str) -> String {
    format!("---\n{fields}\n---\n{body}\n")
}

/// The text as Notepad saves it.
fn from_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[track_caller]
fn assert_lacks(text: &str, words: &str) {
    assert!(!text.contains(words), "`{words}` is in:\n{text}");
}

#[test]
fn the_doctor_lists_what_was_found_and_where_and_what_is_wrong() {
    let w = calling([]);
    w.write("AGENTS.md", "Use tabs.");
    w.write("../.claude/skills/pdf/SKILL.md", markdown("name: pdf\ndescription: Fills forms.", "Use pdftk."));
    w.write(".claude/commands/fix.md", "Fix it.");
    w.write(".claude/agents/tester.md", markdown("description: Tests.", "You test."));
    w.write(".claude/agents/broken.md", "---\nname: broken\n");
    w.write(".mcp.json", json!({"mcpServers": {"db": {"command": "db-server"}}}).to_string());
    w.write(SETTINGS, json!({"permissions": {"deny": ["Bash(rm *)"]}, "env": {"A": "b"}}).to_string());

    let report = w.lev(&["doctor"]).out.replace(w.root.to_str().unwrap(), "~");
    for line in [
        "~/work/AGENTS.md",
        "~/.claude/skills: pdf",
        "~/work/.claude/commands: fix",
        "~/work/.claude/agents: tester",
        "~/work/.claude/agents/broken.md: its front matter has no end",
        "~/work/.mcp.json: db",
        "your trust is needed for what is run or allowed by ~/work/.mcp.json",
        "~/work/.claude/settings.json: 1 rule",
        "lev does not heed its `env`",
    ] {
        assert_has(&report, line);
    }
}

#[test]
fn a_run_in_a_worktree_has_the_set_up_that_git_does_not_track() {
    let w = calling([shell("touch made")]);
    w.sh("git init -q && git -c user.name=a -c user.email=a@a.example commit -q --allow-empty -m first");
    w.write("CLAUDE.local.md", "Use tabs.");
    w.write(".claude/settings.local.json", json!({"permissions": {"deny": ["Bash(touch *)"]}}).to_string());
    assert_has(&w.results_of(&["--worktree", "--yolo"])[0], "the rule `Bash(touch *)`");
    assert_has(w.model.last().system(), "Use tabs.");
}

#[test]
fn an_agent_must_ask_before_it_changes_the_files_that_hold_its_rules() {
    let w = calling([write(SETTINGS), write(".lev/config.toml"), shell("echo '{}' >> .mcp.json")]);
    for result in w.results_of(&["--yolo"]) {
        assert!(result.starts_with("[denied]"), "{result}");
    }
}
