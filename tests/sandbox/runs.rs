//! Confined runs, through the real binary.

use crate::harness::*;

fn outside(command: &str) -> Step {
    call("shell", json!({"command": command, "outside_sandbox": true}))
}

fn read(path: &str) -> Step {
    call("read_file", json!({"path": path}))
}

/// A command that succeeds only if it can reach a server of the test's.
fn dial() -> (std::net::TcpListener, Step) {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let command = shell(&format!("echo hi > /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port()));
    (server, command)
}

pub fn succeeded(results: &[String]) -> Vec<bool> {
    results.iter().map(|result| !result.starts_with('[')).collect()
}

#[test]
fn commands_and_edits_run_unasked_but_reach_nothing_outside() {
    let (_server, dial) = dial();
    let calls = vec![
        write("made"),
        shell("echo x > inside; echo x > \"$TMPDIR/scratch\""),
        shell("echo x > ../beside"),
        shell("cat ~/.ssh/id"),
        shell("cat ../.lev/config.toml"),
        dial,
        read("../.ssh/id"),
        write("../.lev/config.toml"),
    ];
    let w = World::with_replies([calls, done()]);
    w.write("../.ssh/id", "PRIVATE");
    let run = w.run(&["--sandbox"]);
    w.completes(&run);
    let last = w.model.last();
    let results = w.model.last().results();
    assert_eq!(succeeded(&results), [true, true, false, false, false, false, false, false], "{results:#?}");
    assert_has(&results[2], "outside_sandbox: true");
    assert!(!last.raw.contains("PRIVATE") && w.read("../beside").is_none() && w.read("inside").is_some());
    assert!(last.body["tools"].to_string().contains("outside_sandbox") && w.meta(&run)["sandbox"] == true);

    assert_eq!(succeeded(&w.results_of(&["--sandbox", "--yolo"])), succeeded(&results));
    assert!(succeeded(&w.results_of(&["--sandbox-network"]))[5]);
}

#[test]
fn the_config_turns_it_on_and_widens_it_and_a_flag_turns_it_off() {
    let (_server, dial) = dial();
    let calls =
        vec![shell("touch ../cache/a"), write("../cache/b"), dial, shell("cat ../diary"), shell("touch ../beside")];
    let w = World::with_replies([calls, done()]);
    w.write("../cache/.keep", "");
    w.write("../diary", "Dear");
    w.configure("[sandbox]\nenabled = true\nnetwork = true\nwritable = [\"../cache\"]\nhidden = [\"~/diary\"]");
    assert_eq!(succeeded(&w.results_of(&[])), [true, true, true, false, false]);
    assert_has(&w.event(&w.run(&["--no-sandbox"]), "interaction_opened").to_string(), "touch ../cache/a");
}

#[test]
fn leaving_the_sandbox_is_an_approval_of_that_very_line() {
    let one = outside("echo >> ../one");
    let w = World::with_replies([vec![one.clone(), outside("touch ../two"), shell("touch ../three"), one], done()]);
    let run = w.run(&["--sandbox", "--allow", "shell"]);
    let first = w.request(&run, 0);
    assert_has(&w.ok(&["respond"]), "outside the sandbox");
    w.ok(&["respond", &first, "--approve", "--run"]);
    w.ok(&["respond", &w.request(&run, 1), "--deny"]);
    w.completes(&run);
    assert_eq!(["../one", "../two", "../three"].map(|it| w.read(it)), [Some("\n\n".into()), None, None]);
}

#[test]
fn the_model_is_told_the_limits_first_and_under_yolo_is_not_told_to_ask() {
    let w = World::with_replies([vec![shell("touch ../beside"), outside("touch ../beside")], done()]);
    let results = w.results_of(&["--sandbox", "--yolo"]);
    assert_has(&results[1], "this run is unattended");
    let first = &w.model.requests()[0];
    assert_has(first.system(), "It can write only to the workdir");
    assert!(!first.raw.contains("outside_sandbox") && !results[0].contains("outside_sandbox"), "{}", results[0]);
}

#[test]
fn without_namespaces_the_sandbox_is_the_basic_one_and_everyone_is_told() {
    let (_server, dial) = dial();
    let w = World::with_replies([vec![shell("touch made"), shell("touch ../beside"), dial], done()]);
    let path = w.path_without_namespaces();
    let env = [("PATH", path.as_str())];
    let ran = w.lev_with(&env, &["run", "--sandbox", "-t", "Do it.", "--wait"]);
    assert_eq!(ran.err.matches("the sandbox is the basic one").count(), 1, "{}", ran.err);
    assert_has(&ran.err, "No permissions to create new namespace");
    assert_eq!(succeeded(&w.model.last().results()), [true, false, false]);
    assert_has(w.model.last().system(), "no network, not even localhost");

    let report = w.lev_with(&env, &["doctor"]).out;
    assert_has(&report, "cannot make namespaces");
    assert_has(&w.lev_with(&[("PATH", "/none")], &["doctor"]).out, "fix: install the package `bubblewrap`");
}

#[test]
fn the_file_tools_need_an_approval_for_gits_hooks_and_config() {
    let paths =
        [".git/hooks/pre-commit", ".git/config", "sub/.GIT", "my hooks/pre-push", "link/post-merge", "team.conf"];
    let w = World::with_replies([paths.iter().map(|path| write(path)).chain([write(".gitignore")]).collect(), done()]);
    w.write("team.conf", "[user]\nname = x");
    let setup = "git init -q && git config core.hooksPath 'my hooks' && git config include.path ../team.conf && ln -s .git/hooks link";
    assert_eq!(finish(w.program("sh", &["-c", setup])).code, Some(0));
    let run = w.run(&["--sandbox"]);
    for nth in 0..paths.len() {
        let request = w.nth_event(&run, "interaction_opened", nth)["request"].clone();
        assert_has(request["caution"].as_str().unwrap(), "git's hooks or config");
        w.ok(&["respond", request["id"].as_str().unwrap(), "--deny"]);
    }
    w.completes(&run);
    assert!(w.read(".gitignore").is_some() && w.read(paths[0]).is_none());
}

#[test]
fn an_agent_cannot_answer_a_request_from_inside_or_outside_the_sandbox() {
    let w = World::new(|request| {
        if !request.results().is_empty() {
            return done();
        }
        match request.task().strip_prefix("Answer ") {
            Some(id) => {
                vec![shell(&format!("lev respond {id} --approve")), outside(&format!("lev respond {id} --approve"))]
            }
            None => vec![write("made")],
        }
    });
    let parked = w.request(&w.run(&[]), 0);
    let run = w.json(&["run", "--sandbox", "-t", &format!("Answer {parked}")])["run_id"].as_str().unwrap().to_owned();
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    w.completes(&run);
    let results = w.model.last().results();
    assert!(succeeded(&results) == [false; 2] && results[1].contains("cannot answer requests"), "{results:#?}");
    assert_eq!((w.json(&["respond"])[0]["id"].clone(), w.read("made")), (json!(parked), None));
}

#[test]
fn a_confinement_that_cannot_be_had_refuses_the_run_and_the_mode() {
    let w = World::with_replies([done()]);
    w.lev(&["run", "-t", "Do it.", "--sandbox", "--workdir", ".."]).failed_with(1, "cannot confine the run");
    w.configure("[sandbox]\nwritable = [\"/no/such/folder\"]");
    let (mut editor, session) = Editor::open(&w, &[]);
    let refused = editor.about(&session, "session/set_mode", json!({"modeId": "auto"}));
    assert_has(&refused.to_string(), "/no/such/folder");
    assert_eq!(w.model.count(), 0);
}

#[test]
fn the_mode_auto_confines_and_a_call_runs_as_it_was_judged() {
    let w =
        World::new(|request| if request.last_text() == "Go." { vec![shell("touch made ../beside")] } else { done() });
    let (mut editor, session) = Editor::open(&w, &[]);
    editor.about(&session, "session/set_mode", json!({"modeId": "auto"}));
    assert_eq!(editor.turn(&session, "Go."), "end_turn");
    assert_eq!((w.read("made"), w.read("../beside")), (Some(String::new()), None));

    // The one command slot is taken, so the second call is judged now and starts after the mode has changed.
    let w = World::new(|request| match (request.task(), request.results().len()) {
        ("Block.", 0) => vec![shell("echo $$ > pid; sleep 60")],
        (_, 0) => vec![shell("touch made ../beside")],
        _ => done(),
    });
    w.configure("[limits]\nmax_concurrent_tools = 1");
    let blocker = w.json(&["run", "--yolo", "-t", "Block."])["run_id"].as_str().unwrap().to_owned();
    w.pid();
    let (mut editor, session) = Editor::open(&w, &[]);
    editor.about(&session, "session/set_mode", json!({"modeId": "auto"}));
    let turn = editor.prompt(&session, "Go.");
    w.event(&session, "tool_call_proposed");
    editor.about(&session, "session/set_mode", json!({"modeId": "ask"}));
    w.ok(&["cancel", &blocker]);
    assert_eq!(
        (editor.stop_reason(&turn), w.read("made"), w.read("../beside")),
        ("end_turn".into(), Some(String::new()), None)
    );
}

#[test]
fn a_blueprints_sandbox_confines_but_opens_no_network_and_a_projects_own_still_asks() {
    let (_server, dial) = dial();
    let w = World::with_replies([vec![shell("touch made"), shell("touch ../beside"), dial], done()]);
    let blueprint = "[sandbox]\nkind = \"namespace\"\nnetwork = true\n[stages.work]\navailable_tools = [\"shell\"]";
    w.install("boxed", blueprint);
    assert_has(&w.lev(&["run", "boxed", "-t", "Do it.", "--wait", "--no-sandbox"]).err, "--sandbox-network");
    assert_eq!(succeeded(&w.model.last().results()), [true, false, false]);

    w.blueprint(&blueprint.replace("true", "false"));
    w.request(&w.run(&[]), 0);
    assert_eq!(succeeded(&w.results_of(&["--yolo", "--sandbox-network"])), [true, false, false]);
}

#[test]
fn children_and_scripts_are_confined_too() {
    let w = World::new(|request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => vec![
            call("spawn_agent", json!({"blueprint": "coder", "task": "Help.", "wait": true})),
            call("try", json!({})),
        ],
        (_, 0) => vec![shell("touch child ../child")],
        _ => done(),
    });
    let script = "// @tool try\n// @description Tries\ntry { shell(\"touch script ../script\"); } catch {}\nwrite_file(\".git/config\", \"x\")";
    w.write("tools/try.rhai", script);
    w.blueprint("[stages.work]\navailable_tools = [\"spawn_agent\", \"try\"]");
    assert_has(&w.results_of(&[".", "--sandbox", "--allow", "try"])[1], "[denied]");
    let made = ["child", "script", "../child", "../script", ".git/config"].map(|it| w.read(it).is_some());
    assert_eq!(made, [true, true, false, false, false]);
}

#[test]
fn hidden_paths_stay_hidden_when_the_daemon_restarts_on_a_broken_config() {
    let first = call("shell", json!({"command": "true", "outside_sandbox": true}));
    let w = World::with_replies([vec![first, shell("cat ../diary")], done()]);
    w.write("../diary", "PRIVATE");
    w.configure("[sandbox]\nhidden = [\"~/diary\"]");
    let daemon = w.daemon(&[]);
    let run = w.run(&["--sandbox"]);
    let request = w.request(&run, 0);
    drop(daemon);
    w.configure("[sandbox]\nhidden = [\"~/diary\"]\n[budget]\nmax_cots = 1");
    let _daemon = w.daemon(&[]);
    w.ok(&["respond", &request, "--approve"]);
    w.any_pause();
    let events = w.ok(&["events", "--run", &run, "--no-follow"]);
    assert!(!events.contains("PRIVATE"), "{}", events.lines().find(|it| it.contains("PRIVATE")).unwrap());
}

#[test]
fn a_search_above_a_hidden_path_does_not_read_it() {
    let w = World::with_replies([vec![call("grep", json!({"pattern": "KEY", "path": "../notes"}))], done()]);
    w.write("../notes/open", "KEY public");
    w.write("../notes/secret/id", "KEY PRIVATE");
    w.configure("[sandbox]\nhidden = [\"~/notes/secret\"]\nreadable = [\"~/notes\"]");
    let run = w.run(&["--sandbox"]);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    w.completes(&run);
    let results = w.model.last().results();
    assert!(!results[0].contains("PRIVATE"), "{results:?}");
}

#[test]
fn a_search_of_the_home_does_not_read_well_known_credentials() {
    let w = World::with_replies([vec![call("grep", json!({"pattern": "PRIVATE", "path": ".."}))], done()]);
    w.write("../.ssh/id", "PRIVATE key");
    w.write("../.aws/credentials", "PRIVATE login");
    let run = w.run(&["--sandbox"]);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    w.completes(&run);
    let results = w.model.last().results();
    assert!(!results[0].contains("PRIVATE key") && !results[0].contains("PRIVATE login"), "{results:?}");
}

#[test]
fn a_blocked_command_is_explained_when_a_pipe_hides_its_status() {
    let w = World::with_replies([vec![shell("touch ../beside 2>&1 | tail -5")], done()]);
    assert_has(&w.results_of(&["--sandbox"])[0], "sandbox");
}
