//! A hosted agent with a goal, at its usage limit, and handing over to another.

use super::*;

/// Claude Code at its limit, which ends at the Unix time in the file `reset`.
const CLAUDE_AT_LIMIT: &str = r#"play claude-usage-limit | sed "s/\"resetsAt\":[0-9]*/\"resetsAt\":$(cat reset)/""#;

fn now_secs() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Claude Code, which is at its limit until the file `lifted` exists.
fn limited_claude() -> String {
    format!("hear; if [ -e lifted ]; then play claude-resume; else {CLAUDE_AT_LIMIT}; fi")
}

/// Installs Claude Code at its limit for an hour, and a Codex that then runs `script`.
fn two_agents(script: &str) -> World {
    let w = World::in_order([]);
    let both = format!("if [ \"$1\" = exec ]; then cat > told; {script}; else {}; fi", limited_claude());
    // With no name for its mode, lev does not look for Codex's record of it.
    let codex = format!("[other_agents.codex]\ncommand = {}\nask = {{}}", json!(w.root.join("agent")));
    stand_in(&w, "claude", &codex, &both);
    w.write("reset", (now_secs() + 3600).to_string());
    w
}

#[test]
fn a_failed_check_resumes_the_agents_conversation() {
    let w = hosting("claude", &format!("[[ $* = *--resume* ]] && touch fixed; {CLAUDE}"));
    let run = w.run(&["--via", "claude", "--until", "ls fixed"]);
    w.completes(&run);
    let heard = lines(&w, "heard");
    assert_has(&heard[0], "The check is: ls fixed");
    assert_has(&heard[1], "No such file or directory");
    assert_eq!((heard.len(), &w.meta(&run)["goal"]["rounds"]), (2, &json!(2)));
}

#[test]
fn an_agent_at_its_limit_holds_nothing_and_goes_on_at_the_reset_under_a_new_daemon() {
    let at_limit = format!("echo $$ > pid; echo $(($(date +%s) + 5)) > reset; {CLAUDE_AT_LIMIT}");
    let w = hosting("claude", &format!("hear; if [[ $* = *--resume* ]]; then play claude-resume; else {at_limit}; fi"));
    let daemon = w.daemon(&[]);
    let run = w.run(&["--via", "claude"]);
    let waiting = w.nth_event(&run, "status_changed", 1)["waiting_on"].clone();
    let reset_ms = w.read("reset").unwrap().trim().parse::<u64>().unwrap() * 1000;
    assert_eq!((&waiting["reason"], &waiting["until_ms"]), (&json!("usage_limit"), &json!(reset_ms)));
    w.wait_until_idle();
    assert!(!is_alive(w.pid()) && w.job_folders().is_empty());

    drop(daemon);
    let _daemon = w.daemon(&[]);
    w.completes(&run);
    assert!(w.event(&run, "reply_started")["at_ms"].as_u64().unwrap() >= reset_ms);
    assert_has(&lines(&w, "args")[1], "--resume 6fee7623");
    assert_has(&lines(&w, "heard")[1], "Do it.");
}

#[test]
fn a_reset_in_the_past_is_not_tried_again_at_once_unless_the_user_says_so() {
    let w = hosting("claude", &limited_claude());
    w.write("reset", "1");
    let ran = w.lev(&["run", "-t", "Do it.", "--via", "claude", "--exit-on-park"]);
    ran.failed_with(4, "claude is at its usage limit, so the run waits 1m and then goes on by itself, at ");
    assert_has(&ran.out, "You've hit your 5-hour limit");
    let run = ran.out.split_whitespace().nth(1).unwrap();
    w.write("lifted", "");
    w.ok(&["resume", run]);
    w.completes(run);
    assert_eq!(lines(&w, "args").len(), 2);
}

#[test]
fn the_next_agent_takes_over_with_the_task_and_the_goal_but_not_the_first_ones_model() {
    let w = two_agents("touch fixed; play codex-text");
    let run = w.run(&["--via", "claude, codex", "-m", "opus", "--effort", "max", "--until", "ls fixed"]);
    w.completes(&run);
    let told = w.read("told").unwrap();
    for words in ["claude stopped at its usage limit", "Do it.", "The check is: ls fixed"] {
        assert_has(&told, words);
    }
    let args = lines(&w, "args");
    assert_has(&args[0], "--model opus --effort max");
    assert_eq!(args[1], "exec --json --skip-git-repo-check -");
    let meta = w.meta(&run);
    assert_eq!(
        json!([meta["agent_name"], meta["model"], meta["goal"]["passed"]]),
        json!(["codex", "codex/default", true])
    );
}

#[test]
fn the_next_agent_has_the_permissions_that_the_config_gives_it() {
    let w = two_agents("play codex-text");
    let config = w.read(w.home.join("config.toml")).unwrap();
    w.write_config(&format!("{config}[agent_tool_permissions.codex]\nshell = \"deny\""));
    w.completes(&w.run(&["--via", "claude,codex"]));
    let args = lines(&w, "args");
    assert!(!args[0].contains("Bash") && args[1].contains("features.shell_tool=false"), "{args:?}");
}

#[test]
fn a_crash_after_any_commit_starts_no_agent_and_no_check_twice() {
    let mut commits = 1;
    loop {
        let w = two_agents("[ $2 = resume ] && touch fixed; play codex-text");
        let spawn = json!({
            "op": "spawn", "key": "s", "task": "Go.", "workdir": w.work,
            "env": {"PATH": "/usr/bin:/bin", "HOME": w.root},
            "via": "claude,codex", "until": "echo ran >> checks; ls fixed",
        });
        let (end, has_crashed) = crate::goals::end_despite_a_crash(&w, &spawn, commits);
        let counts = (lines(&w, "args").len(), lines(&w, "checks").len());
        assert_eq!((&end["status"], counts), (&json!("complete"), (3, 2)), "after commit {commits}");
        if !has_crashed {
            break;
        }
        commits += 1;
    }
    assert!(commits > 10, "only {commits} commits were tried");
}

#[test]
fn with_both_at_their_limits_the_run_waits_for_the_earlier_reset_which_codex_states_in_local_time() {
    let stated = r#"$(date -d @$(cat codex-reset) '+%b %-dth, %Y %-I:%M %p')"#;
    let w = two_agents(&format!(r#"play codex-usage-limit | sed "s/2:45 AM/{stated}/""#));
    let minute = now_secs() / 60 + 30;
    w.write("codex-reset", (minute * 60 + 15).to_string());
    let run = w.run_with(&[("TZ", "JST-9")], &["--via", "claude,codex"]);
    let waiting = w.any_pause()["waiting_on"].clone();
    assert_eq!(waiting["until_ms"], (minute + 1) * 60_000);
    assert_has(waiting["detail"].as_str().unwrap(), "claude and codex are at their usage limits");

    w.write("lifted", "");
    w.ok(&["resume", &run]);
    w.completes(&run);
    let args = lines(&w, "args");
    assert!(args[2].starts_with("exec resume 01a2") && args[3].contains("--resume 6fee7623"), "{args:?}");
}

#[test]
fn every_listed_agent_is_checked_before_the_run_starts() {
    let w = two_agents("play codex-text");
    for (flags, words) in [
        (&["claude,nobody"][..], "nobody could not take over: lev knows no agent `nobody`"),
        (&["claude,amp"], "amp could not take over: amp is not installed"),
        (&["claude,codex", "--max-cost", "1"], "codex could not take over: the price of codex/default is not known"),
        (&["claude,claude"], "one name twice"),
        (&["claude,"], "an empty name"),
    ] {
        let ran = w.lev(&[&["run", "-t", "Do it.", "--via"], flags].concat());
        assert!(ran.code != Some(0) && ran.err.contains(words), "{}", ran.err);
    }
    assert_eq!(w.read("args"), None);
}

#[test]
fn a_limit_is_only_what_the_agents_own_failure_says() {
    let rejected = json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 9}});
    let said = json!({"type": "assistant", "message": {"content": [{"type": "text", "text": "A usage limit."}]}});
    let failed = json!({"type": "result", "is_error": true, "api_error_status": 500, "result": "overloaded"});
    let events = print(&[rejected, said, failed]);
    let w = hosting("claude", &format!("hear; play claude-text 1; echo 'usage limit' >&2; {events}"));
    assert_eq!(w.error_of(&w.run(&["--via", "claude"])), "claude failed: overloaded");
}
