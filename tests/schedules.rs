//! `lev schedule`: what it takes and refuses, and what its runs get.

mod firings;

use crate::harness::*;

/// A time that no test lives to see.
const NEVER: &str = "0 0 0 1 1 * 2999";
const TASK: [&str; 4] = ["-t", "Do it.", "--max-tokens", "900000"];

fn try_add(w: &World, env: &[(&str, &str)], own_flags: &[&str], run_flags: &[&str]) -> Ran {
    w.lev_with(env, &[&["schedule", "add", "nightly"], own_flags, &["--"], run_flags].concat())
}

/// Adds the schedule `nightly`, for someone in Paris.
#[track_caller]
fn add(w: &World, cron: &str, flags: &[&str]) -> Ran {
    let ran = try_add(w, &[("TZ", "Europe/Paris")], &["--cron", cron], &[&TASK, flags].concat());
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran
}

fn nightly(w: &World) -> Value {
    w.json(&["schedule", "list", "nightly"])
}

#[track_caller]
fn fire(w: &World) -> String {
    w.json(&["schedule", "run", "nightly"])["run_ids"][0].as_str().unwrap().to_owned()
}

/// All runs, oldest first.
fn runs(w: &World) -> Vec<String> {
    let runs = w.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().clone();
    runs.iter().rev().map(|run| run["run_id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_schedule_is_added_listed_fired_by_hand_and_removed() {
    let w = World::with_replies([done()]);
    assert_has(&w.ok(&["schedule"]), "no schedules");
    let added = add(&w, NEVER, &[]);
    assert_eq!(added.out, "added nightly; it fires next on Tue 2999-01-01 00:00:00 CET (Europe/Paris)\n");
    assert_has(&added.err, "`lev daemon install` makes it a service");
    assert_has(&added.err, "a run that asks for an approval waits for you");
    assert_eq!((runs(&w).len(), w.model.count()), (0, 0));
    try_add(&w, &[], &["--cron", NEVER], &TASK).failed_with(1, "`lev schedule rm nightly`");

    let before = nightly(&w);
    let run = fire(&w);
    w.completes(&run);
    let meta = w.meta(&run);
    assert_eq!((&meta["tags"], &meta["budget"]), (&json!({"schedule": "nightly"}), &json!({"max_tokens": 900_000})));
    let after = w.json(&["schedule", "list"])[0].clone();
    assert_eq!((&after["next_at_ms"], &after["firings"][0]["run_ids"]), (&before["next_at_ms"], &json!([run])));
    assert_has(&w.ok(&["schedule", "list"]), "Tue 2999-01-01 00:00:00 CET  started ");
    let details = w.ok(&["schedule", "list", "nightly"]);
    assert_has(&details, "-t 'Do it.' --max-tokens 900000\n");
    assert_has(&details, &format!("{run} (by hand)"));

    assert_eq!(w.ok(&["schedule", "rm", "nightly"]), "removed nightly\n");
    assert_eq!((w.json(&["schedule", "list"]), runs(&w)), (json!([]), vec![run]));
    for action in ["list", "pause", "resume", "run", "rm"] {
        w.lev(&["schedule", action, "nightly"]).failed_with(1, "there is no schedule `nightly`");
    }
}

#[test]
fn what_could_not_start_at_night_is_refused_at_once() {
    let w = World::in_order([]);
    let daily = ["--cron", "@daily"];
    for (own_flags, words) in [
        (&["--cron", "61 * * * *"][..], "is no cron expression"),
        (&["--cron", "nightly"], "such as '30 2 * * mon-fri'"),
        (&["--cron", "0 0 30 2 *"], "names no time in the future"),
        (&["--cron", "@daily", "--time-zone", "Mars/Olympus"], "knows no time zone `Mars/Olympus`"),
        (&["--cron", "@daily", "--keep-env", "UNSET"], "cannot keep UNSET: it is not set"),
    ] {
        try_add(&w, &[], own_flags, &TASK).failed_with(2, words);
    }
    for (run_flags, code, words) in [
        (&["--wait"][..], 2, "cannot take --wait"),
        (&["--json"], 2, "go before the `--`"),
        (&["--continue", "7f3a"], 2, "cannot take --continue"),
        (&["--effort", "heroic"], 2, "there is no effort `heroic`"),
        (&["--workdir", "missing"], 2, "cannot work in"),
        (&["--worktree"], 2, "cannot make a worktree"),
        (&["--max-cost", "5"], 2, "a limit on cost cannot be kept"),
        (&["--colour", "red"], 2, "has no input `colour`"),
        (&["--via", "claude"], 1, "claude is not installed"),
        (&["nobody"], 1, "nobody"),
    ] {
        try_add(&w, &[], &daily, &[&TASK, run_flags].concat()).failed_with(code, words);
    }
    try_add(&w, &[], &daily, &["-t", "Do it."]).failed_with(2, "a schedule needs a budget");
    try_add(&w, &[], &daily, &["--max-tokens", "9"]).failed_with(2, "there is no task");
    try_add(&w, &[], &daily, &["Do it.", "--yolo"]).failed_with(2, "'@daily' -- --yolo -t 'Do it.'");
    w.lev(&[&["schedule", "add", "a b", "--cron", "@daily", "--"], &TASK[..]].concat())
        .failed_with(2, "cannot be the name");
    assert_eq!((w.json(&["schedule"]), runs(&w).len()), (json!([]), 0));
}

#[test]
fn the_configs_budget_counts_and_stays_with_the_schedule() {
    let w = World::with_replies([done()]);
    w.configure("[budget]\nmax_tokens = 700000");
    assert_eq!(try_add(&w, &[], &["--cron", NEVER], &["-t", "Do it."]).code, Some(0));
    w.configure("");
    assert_eq!(w.meta(&fire(&w))["budget"], json!({"max_tokens": 700_000}));
}

#[test]
fn keys_come_from_the_config_and_a_key_in_the_shell_is_not_enough() {
    let w = World::with_replies([done()]);
    let env = [("GROQ_API_KEY", "made-up-shell-key"), ("GROQ_BASE_URL", &w.model.url)];
    let flags = [&TASK[..], &["-m", "groq/scripted"]].concat();
    w.write_config("");
    let refused = try_add(&w, &env, &["--cron", NEVER], &flags);
    refused.failed_with(
        1,
        "(a schedule does not keep GROQ_API_KEY)\nhint: a schedule takes its keys only from config.toml",
    );

    w.write_config("[providers]\ngroq_api_key = \"made-up-config-key\"");
    assert_has(&try_add(&w, &env, &["--cron", NEVER], &flags).err, "with the config alone, its runs use groq/scripted");
    w.completes(&fire(&w));
    assert_eq!(w.model.last().headers["authorization"], "Bearer made-up-config-key");
    assert_eq!(finish(w.program("grep", &["-rl", "made-up-shell-key", "../.lev"])).out, "");
}

#[test]
fn commands_get_the_path_and_home_of_the_shell_and_no_secret() {
    let w = World::with_replies([vec![shell("echo \"$PATH $HOME $ROOM|$OTHER$DEPLOY_TOKEN$HTTPS_PROXY\"")], done()]);
    let _daemon = w.daemon(&[("OTHER", "of the daemon")]);
    let env = [
        ("PATH", "/opt/tools:/usr/bin:/bin"),
        ("ROOM", "attic"),
        ("OTHER", "made-up-other"),
        ("DEPLOY_TOKEN", "made-up-token"),
        ("HTTPS_PROXY", "me:made-up-password@proxy.invalid"),
    ];
    let flags = [&TASK[..], &["--yolo"]].concat();
    try_add(&w, &env, &["--cron", NEVER, "--keep-env", "DEPLOY_TOKEN"], &flags).failed_with(2, "may hold a secret");
    let added = try_add(&w, &env, &["--cron", NEVER, "--keep-env", "ROOM"], &flags);
    assert_has(&added.err, "HTTPS_PROXY may hold a secret");
    w.completes(&fire(&w));
    assert_eq!(w.model.last().results(), [format!("exit status 0\n{} {} attic|\n", env[0].1, w.root.display())]);
    assert_eq!(finish(w.program("grep", &["-rl", "made-up", "../.lev"])).out, "");
}

#[test]
fn another_agent_is_found_on_the_shells_path_and_gets_no_key() {
    let w = World::in_order([]);
    let recording = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/lev-delegate/recordings/claude-text.jsonl");
    w.write("../script", format!("#!/bin/sh\nread line; echo \"[$ANTHROPIC_API_KEY]\" > key; cat '{recording}'\n"));
    w.sh("install -D ../script ../bin/claude");
    let path = format!("{}/bin:/usr/bin:/bin", w.root.display());
    let env = [("PATH", path.as_str()), ("ANTHROPIC_API_KEY", "made-up-key")];
    let added = try_add(&w, &env, &["--cron", NEVER], &[&TASK[..], &["--via", "claude"]].concat());
    assert_has(&added.err, "a schedule does not keep ANTHROPIC_API_KEY, so claude needs a sign-in of its own");
    w.completes(&fire(&w));
    assert_eq!(w.read("key").unwrap(), "[]\n");
}

#[test]
fn each_firing_gets_a_worktree_of_the_commit_of_its_day() {
    let w = World::with_replies([done()]);
    let commit = || w.sh("git -c user.name=a -c user.email=a@b commit -q --allow-empty -m more && git rev-parse HEAD");
    w.sh("git init -q");
    commit();
    add(&w, NEVER, &["--worktree"]);
    assert_eq!(w.sh("git branch --list 'lev/*'"), "");
    for _ in 0..2 {
        let head = commit();
        let run = fire(&w);
        w.completes(&run);
        assert_eq!(w.meta(&run)["worktree"]["base"], head.trim());
    }
}

#[test]
fn an_agents_command_can_only_list_schedules() {
    let line = "lev schedule add mine --cron @daily -- -t More --yolo --max-tokens 9; \
                for action in run pause resume rm list; do lev schedule $action nightly; done";
    let w = World::with_replies([vec![shell(line)], done()]);
    add(&w, NEVER, &[]);
    let before = w.json(&["schedule"]);
    let result = &w.results_of(&["--yolo"])[0];
    assert_eq!(result.matches("hint: a person can do this").count(), 5, "{result}");
    assert_has(result, "it has not fired yet");
    assert_eq!((w.json(&["schedule"]), runs(&w).len()), (before, 1));
}

#[test]
fn a_named_blueprint_that_has_changed_since_must_be_trusted() {
    let w = World::with_replies([done()]);
    let seeded = |command| {
        w.unnudged(&format!(
            "[context.regions]\na = {{ kind = \"pinned\", seed = {{ command = \"{command}\" }} }}\n[stages.work]"
        ));
    };
    seeded("echo first");
    add(&w, NEVER, &["./agent.leviath"]);
    w.completes(&fire(&w));
    assert_has(w.model.last().system(), "first");

    seeded("echo second");
    w.request(&fire(&w), 0);
    assert_has(&w.ok(&["respond"]), "echo second");
    assert_eq!(w.model.count(), 1);
}

#[test]
fn a_request_that_is_sent_again_adds_and_fires_once() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), say("All done.")]]);
    let _daemon = w.daemon(&[]);
    let spawn = json!({"task": "Go.", "workdir": w.work, "budget": {"max_tokens": 900_000}});
    let add =
        json!({"op": "add_schedule", "key": "a", "name": "nightly", "cron": NEVER, "time_zone": "UTC", "spawn": spawn});
    let run = json!({"op": "run_schedule", "key": "r", "name": "nightly"});
    let mut control = w.control();
    assert_eq!(control.ok(add.clone())["schedule"], control.ok(add)["schedule"]);
    assert_eq!(control.ok(run.clone())["run_ids"], control.ok(run)["run_ids"]);
    assert_eq!((runs(&w).len(), nightly(&w)["firings"].as_array().unwrap().len()), (1, 1));
    gate.open();
}
