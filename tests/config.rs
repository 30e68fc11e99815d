//! `config.toml`, and finding blueprints.

use crate::harness::*;

#[test]
fn a_broken_save_keeps_the_last_good_config_and_says_so() {
    let w = World::with_replies([vec![write("a")], done()]);
    w.configure("[tool_permissions]\nwrite_file = \"deny\"");
    w.ok(&["daemon", "start"]);
    w.write_config("\n[limits\n");
    let log =
        until("the save to be noticed", || w.read(w.home.join("daemon.log")).filter(|log| log.contains("last good")));
    assert_has(&log, "config.toml:2: ");
    assert_has(&w.ok(&["daemon", "status"]), "config.toml:2: ");
    let ran = w.lev(&["run", "-t", "Do it.", "--yolo", "--wait"]);
    assert_eq!((ran.code, ran.err.contains("the last good config stays in use"), w.read("a")), (Some(0), true, None));
    w.configure("");
    assert_eq!((w.lev(&["run", "-t", "Do it.", "--yolo", "--wait"]).err, w.read("a").is_some()), (String::new(), true));
}

#[test]
fn with_no_good_config_no_run_starts_and_no_key_is_quoted() {
    let w = World::with_replies([done()]);
    w.write_config("\nproviders = \"made-up-key\"");
    let ran = w.lev(&["run", "-t", "Do it."]);
    ran.failed_with(1, "config.toml:2: found a string");
    assert!(!ran.err.contains("made-up") && !w.read(w.home.join("daemon.log")).unwrap().contains("made-up"));
}

#[test]
fn what_came_along_in_a_paste_is_named_in_a_config_a_blueprint_and_an_import() {
    let w = World::with_replies([done()]);
    let faults = [
        ("a =\u{a0}\"made-up\"", "a special space, U+00A0"),
        ("\u{3000}a = \"made-up\"", "a special space, U+3000"),
        ("a = \"made-up\"\u{200b}", "an invisible character, U+200B"),
        ("\u{feff}a = \"made-up\"", "an invisible character, U+FEFF"),
        ("a = “made-up”", "a curly quote"),
        ("a = \"made-up”", "a curly quote"),
        ("```toml", "a Markdown fence"),
    ];
    for (line, cause) in faults {
        let text = format!("# “Pasted”\n{line}\n");
        w.write("pasted.toml", &text);
        w.write("pasted/agent.leviath", &text);
        w.configure("");
        let mut refusals = vec![w.lev(&["setup", "--import", "pasted.toml"]), w.lev(&["run", "./pasted", "-t", "Go."])];
        w.write_config(&text);
        refusals.push(w.lev(&["serve", "--port", "0"]));
        for ran in refusals {
            ran.failed_with(1, cause);
            assert!(ran.err.contains(":2: ") && !ran.err.contains("made-up"), "{}", ran.err);
        }
    }
    w.write_config("a = \"“fine”\u{a0}\"\n[limits\n");
    let ran = w.lev(&["serve", "--port", "0"]);
    assert!(ran.err.contains("config.toml:2: ") && !ran.err.contains("the line"), "{}", ran.err);
}

#[test]
fn unknown_keys_warn_with_their_line_whatever_the_line_endings() {
    let w = World::with_replies([done()]);
    w.configure("\u{feff}colour = 1\r\n[tool_permissions]\r\nshel = \"allow\"\r\n");
    let ran = w.lev(&["run", "-t", "Do it.", "--wait"]);
    assert_eq!(ran.code, Some(0));
    assert_has(&ran.err, "config.toml:1: unknown key `colour`");
    assert_has(&ran.err, "config.toml:3: there is no tool `shel` (did you mean `shell`?)");
}

#[test]
fn an_agents_own_permissions_replace_the_general_ones() {
    let w = World::with_replies([vec![write("a")], done()]);
    w.configure("[tool_permissions]\nwrite_file = \"deny\"\n[agent_tool_permissions.coder]\nwrite_file = \"allow\"");
    assert_eq!(w.results_of(&[]), ["wrote 7 bytes to a"]);
}

#[test]
fn agents_are_found_by_name_folder_or_file() {
    let w = World::with_replies([done()]);
    for (folder, name) in [("../.lev/agents/own", "own"), ("../.leviath/agents/old", "old"), ("my agent", "../near")] {
        w.write(&format!("{folder}/agent.leviath"), format!("[agent]\nname = \"{name}\"\n[stages.work]"));
    }
    w.write("coder/unrelated", "");
    let names = [
        ("own", "own-"),
        ("old", "old-"),
        ("./my agent", "near-"),
        ("my agent/agent.leviath", "near-"),
        ("coder", "coder-"),
    ];
    for (agent, prefix) in &names {
        assert!(w.run(&[agent]).starts_with(prefix), "{agent}");
    }
    w.lev(&["run", "nobody", "-t", "Do it."]).failed_with(1, "no agent is called `nobody`");
}

#[test]
fn a_broken_blueprint_is_refused_with_its_line_and_a_run_keeps_the_one_it_started_with() {
    let w = World::with_replies([vec![write("a")], done()]);
    w.blueprint("[stages.work]\navailable_tools = [\"write_file\"]\nsystem_prompt = \"Be brief.\"");
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    w.blueprint("[stages.work]\nmode = \"sideways\"");
    w.lev(&["run", "-t", "Do it."]).failed_with(1, "agent.leviath:2: `mode` cannot be `sideways`");
    w.ok(&["daemon", "restart"]);
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert_has(&w.model.last().raw, "Be brief.");
}
