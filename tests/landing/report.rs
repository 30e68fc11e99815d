//! `lev report`.

use super::*;

/// The lines under one of the report's headings.
fn section<'a>(report: &'a str, heading: &str) -> Vec<&'a str> {
    let (_, rest) = report.split_once(&format!("### {heading}")).unwrap_or_else(|| panic!("{report}"));
    rest.lines().skip(1).take_while(|line| !line.starts_with("###")).filter(|line| !line.is_empty()).collect()
}

#[test]
fn it_names_the_files_the_checks_after_the_last_edit_and_who_approved_what() {
    let w = World::with_replies([
        vec![shell("sh -c 'exit 7'")],
        vec![write("a")],
        vec![shell("sh -c 'exit 3'")],
        vec![shell("make deploy")],
        vec![shell("sh -c true")],
        done(),
    ]);
    let run = w.run(&[]);
    for (number, answer) in ["--approve", "--approve", "--approve", "--deny", "--approve"].iter().enumerate() {
        w.ok(&["respond", &w.request(&run, number), answer]);
    }
    w.completes(&run);
    w.sh("rm a");
    let report = w.ok(&["report", &run]);
    assert_eq!(section(&report, "Files changed (1)")[0], "- `a` added");
    assert_eq!(section(&report, "Checks"), ["- `sh -c 'exit 3'`: **exit 3**", "- `sh -c true`: exit 0"]);
    let approvals = section(&report, "Approvals");
    assert_eq!((approvals.len(), approvals[3]), (5, "- `make deploy`: `denied by lev respond`"));
    assert_has(&report, "paused or waiting for an answer\n- Cost: no known price, for ");
}

#[test]
fn a_childs_work_counts_and_no_name_or_command_becomes_markup() {
    const NAME: &str = "` ![x](y)\n# Approvals @all";
    let help = call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": true}));
    let w = World::new(move |request| match (request.task(), request.replies()) {
        ("Help.", 0) => vec![write(NAME)],
        ("Help.", 1) => vec![shell("echo '`<b>\u{1b}[2J'")],
        (_, 0) => vec![help.clone()],
        _ => done(),
    });
    w.unnudged("[stages.lead]\navailable_tools = [\"@subagent\", \"write_file\", \"shell\"]");
    w.install("helper", "[stages.work]\navailable_tools = [\"write_file\", \"shell\"]");
    let run = w.run(&["--yolo"]);
    w.completes(&run);
    let report = w.ok(&["report", &run]);
    assert_eq!(section(&report, "Files changed (1)")[0], "- `` ` ![x](y)\\n# Approvals @all `` added");
    assert_has(section(&report, "Checks")[0], "- `` echo '`<b>\\u{1b}[2J' ``: exit 0, in the child `helper-");
    assert_has(&report, "with 1 child run");

    let tokens = |id: &str| w.meta(id)["prompt_tokens"].as_u64().unwrap();
    let total = tokens(&run) + tokens(w.meta(&run)["children"][0].as_str().unwrap());
    assert_has(&report, &format!("for {total} tokens in"));
}

#[test]
fn a_commands_changes_and_a_goals_check_are_still_told_after_the_landing() {
    let w = repository(WORK);
    let run = w.run(&["--worktree", "--yolo", "--until", "grep -q nine list"]);
    w.completes(&run);
    w.ok(&["land", &run]);
    let report = w.ok(&["report", &run]);
    assert_eq!(section(&report, "Files changed"), ["- `gone` deleted", "- `list` modified", "- `sub/né w` added"]);
    assert_eq!(
        section(&report, "Checks"),
        [
            "- `sh ~/first.sh`: exit 0, and it changed files itself",
            "- `grep -q nine list`: exit 0, as the check of the goal"
        ]
    );
    assert_has(&report, "- Landed: on `main` as `");
}

#[test]
fn the_files_are_those_that_an_undo_has_left_and_then_those_that_landed() {
    let w = repository("echo 10 >> list; touch new; rm gone");
    w.write("../later.sh", "echo 11 >> list; echo 2 > other");
    let run = finished(&w);
    w.ok(&["run", "--continue", &run, "--wait", "-t", "More."]);
    let files = || section(&w.ok(&["report", &run]), "Files changed").join("\n");
    w.ok(&["undo", &run, "--to", "0", "--yes"]);
    assert_eq!(files(), "None recorded.");
    w.ok(&["undo", &run, "--to", "1", "--yes"]);
    assert_eq!(files(), "- `gone` deleted\n- `list` modified\n- `new` added");

    w.sh(&format!("rm ../.lev/worktrees/{run}/new"));
    w.ok(&["land", &run]);
    assert!(files().starts_with("- `gone` deleted\n- `list` modified\nThese are the files that landed."));
}

#[test]
fn a_command_is_shown_past_its_first_line_and_without_its_secrets() {
    let w = World::with_replies([vec![shell("cd .\nAPI_KEY=sk-made-up-0123456789 sh -c 'exit 1'")], done()]);
    let env = [("DEPLOY_TOKEN", "made-up-9876543210")];
    let spawned = w.lev_with(&env, &["run", "--yolo", "-t", "Deploy with made-up-9876543210."]).out;
    let run = spawned.trim().strip_prefix("spawned ").unwrap();
    w.completes(run);
    let report = w.lev_with(&env, &["report", run]).out;
    assert_has(&report, "- `cd . ↵ API_KEY=[masked: API_KEY] sh -c 'exit 1'`: **exit 1**");
    assert!(!report.contains("made-up"), "{report}");
}
