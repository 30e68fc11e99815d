//! Sub-agents and fan-out: their results, their rights, and the tree as a whole.

use crate::harness::*;

const PARENT: &str = "[stages.lead]\navailable_tools = [\"@subagent\"]";
const HELPER: &str = "[stages.help]\navailable_tools = [\"write_file\", \"shell\", \"spawn_agent\"]";

fn spawn(task: &str, wait: bool) -> Step {
    call("spawn_agent", json!({"blueprint": "helper", "task": task, "wait": wait}))
}

/// A world in which the root and its children each have their replies, by the number that they have had.
fn family(root: impl Fn(&Request, usize) -> Vec<Step> + Send + Sync + 'static, child: Vec<Vec<Step>>) -> World {
    let w = World::new(move |request| match request.with_role("assistant").len() {
        step if request.task().starts_with("Do it.") => root(request, step),
        step => child.get(step).cloned().unwrap_or_else(|| vec![say(&format!("Did: {}", request.task()))]),
    });
    w.unnudged(PARENT);
    w.install("helper", HELPER);
    w
}

fn waiting_parent(child: Vec<Vec<Step>>) -> World {
    family(|_, step| if step == 0 { vec![spawn("Help.", true)] } else { done() }, child)
}

fn child_of(w: &World, run: &str, nth: usize) -> String {
    w.nth_event(run, "child_spawned", nth)["child"].as_str().unwrap().to_owned()
}

fn root_results(w: &World) -> Vec<String> {
    w.model.requests().iter().rfind(|it| it.task().starts_with("Do it.")).unwrap().results()
}

fn status(w: &World, run: &str) -> String {
    w.meta(run)["status"].as_str().unwrap().to_owned()
}

#[test]
fn a_parent_waits_in_no_memory_for_a_child_whose_request_shows_on_the_root() {
    let w = waiting_parent(vec![vec![write("made")]]);
    let mut terminal = Screen::terminal(w.command(&["run", "-t", "Do it."]));
    let run = terminal.run_id();
    let child = child_of(&w, &run, 0);
    terminal.expect("Create made");
    w.wait_until_idle();
    assert_eq!(json!([w.meta(&run)["waiting_on"]["reason"], w.meta(&run)["children"]]), json!(["children", [child]]));
    let listing = w.ok(&["ps"]);
    assert!(listing.find(&run) < listing.find(&format!("└ {child}")), "{listing}");
    terminal.enter("y");
    w.completes(&run);
    assert_eq!(
        (root_results(&w), w.read("made").is_some()),
        (vec![format!("agent {child}: complete\n\nDid: Help.")], true)
    );
}

#[test]
fn a_childs_request_reaches_the_editor_that_shows_the_root() {
    let w = waiting_parent(vec![vec![write("made")]]);
    let (mut editor, session) = Editor::open(&w, &[]);
    let turn = editor.prompt(&session, "Do it.");
    let request = editor.asked("session/request_permission", 1);
    editor.choose(&request, "allow_once");
    assert_eq!((editor.stop_reason(&turn), w.read("made").is_some()), ("end_turn".into(), true));
}

#[test]
fn a_parent_checks_on_tells_waits_for_and_kills_only_its_own_children() {
    let gate = Gate::default();
    let opener = gate.clone();
    let w = family(
        move |request, step| {
            let results = request.results();
            let about = |tool, nth: usize| call(tool, json!({"agent_id": results[nth].rsplit(' ').next()}));
            let tell = || json!({"agent_id": results[0].rsplit(' ').next(), "message": "Blue.", "target_region": "tool_results"});
            match step {
                0 => vec![spawn("One.", false), spawn("Two.", false)],
                1 => vec![about("check_agent", 0), about("kill_agent", 1), call("send_to_agent", tell())],
                2 => {
                    opener.open();
                    vec![
                        about("wait_for_agent", 0),
                        about("wait_for_agent", 1),
                        call("kill_agent", json!({"agent_id": "x"})),
                    ]
                }
                _ => done(),
            }
        },
        vec![vec![gate.hold(), call("shell", json!({"command": "pwd"}))]],
    );
    let run = w.run(&[]);
    w.completes(&run);
    let (one, two) = (child_of(&w, &run, 0), child_of(&w, &run, 1));
    let results = root_results(&w);
    assert_eq!(
        results[2..5],
        [format!("agent {one}: running"), format!("agent {two} is cancelled"), format!("sent to agent {one}")]
    );
    assert!(
        results[5].starts_with(&format!("agent {one}: complete"))
            && results[6] == format!("[error] agent {two}: cancelled")
    );
    assert_has(&results[7], "not an agent that you started");
    assert!(w.model.requests().iter().any(|it| it.system().ends_with("## tool_results\nBlue.")));
}

#[test]
fn a_child_has_its_parents_rights_and_no_more() {
    let w = waiting_parent(vec![vec![write("made"), shell("touch touched")]]);
    w.unnudged(&format!("{PARENT}\ntool_permissions = {{ write_file = \"deny\" }}"));
    w.configure("[agent_tool_permissions.helper]\nwrite_file = \"allow\"\nshell = \"allow\"");
    let run = w.run(&[]);
    w.ok(&["respond", &w.request(&child_of(&w, &run, 0), 0), "--deny"]);
    w.completes(&run);
    assert_eq!((w.read("made"), w.read("touched")), (None, None));
    w.completes(&w.run(&["--yolo"]));
    assert_eq!((w.read("made"), w.read("touched")), (None, Some(String::new())));
}

#[test]
fn a_change_of_mode_reaches_the_children() {
    let gate = Gate::default();
    let w = waiting_parent(vec![vec![gate.hold(), write("made")]]);
    let run = w.run(&["--yolo"]);
    w.model.wait_for(2);
    w.control().ok(json!({"op": "configure", "run": run, "mode": "plan"}));
    gate.open();
    w.completes(&run);
    assert!(w.read("made").is_none() && w.model.requests()[2].results()[0].contains("plan mode is on"));
}

#[test]
fn the_depth_is_limited_and_a_blueprint_is_a_name_or_lies_in_the_workdir() {
    let by_path = |path: &str| call("spawn_agent", json!({"blueprint": path, "task": "Help.", "wait": true}));
    let calls = vec![by_path("../.lev/agents/helper"), by_path("helpr"), by_path("./own"), spawn("Help.", true)];
    let w = family(move |_, step| if step == 0 { calls.clone() } else { done() }, vec![vec![spawn("Deeper.", true)]]);
    w.write("own/agent.leviath", "[stages.work]");
    w.completes(&w.run(&["--max-depth", "2"]));
    let results = root_results(&w);
    assert_has(&results[0], "no blueprint at");
    assert_has(&results[1], "did you mean `helper`");
    assert_has(&results[2], ": complete");
    let runs = w.json(&["ps"])["finished"].as_array().unwrap().clone();
    assert_eq!((runs.len(), runs.iter().filter_map(|it| it["depth"].as_u64()).max()), (4, Some(2)));
    assert!(w.model.requests().iter().flat_map(Request::results).any(|it| it.contains("depth limit of 2")));
}

#[test]
fn pause_resume_and_cancel_reach_the_whole_tree() {
    let w = World::new(|request| match request.task() {
        "Do it." => vec![spawn("Child.", true)],
        "Child." => vec![spawn("Grandchild.", true)],
        _ => vec![shell("echo $$ > pid; sleep 60")],
    });
    w.unnudged(PARENT);
    w.install("helper", HELPER);
    let run = w.run(&["--yolo"]);
    let pid = w.pid();
    let child = child_of(&w, &run, 0);
    let tree = [&run, &child, &child_of(&w, &child, 0)];
    let after = |verb| {
        w.ok(&[verb, &run]);
        tree.map(|run| status(&w, run))
    };
    assert_eq!(after("pause"), ["paused"; 3]);
    assert_eq!(after("resume"), ["waiting_input", "waiting_input", "running"]);
    assert_eq!((after("cancel"), is_alive(pid), w.model.count()), (["cancelled"; 3].map(String::from), false, 3));
}

#[test]
fn a_stage_that_requires_its_children_ends_only_after_them() {
    let w = family(|_, step| if step == 0 { vec![spawn("Help.", false)] } else { done() }, vec![vec![write("made")]]);
    w.unnudged(&format!("{PARENT}\nrequires_children = true\n[stages.after]"));
    let run = w.run(&[]);
    let request = w.request(&child_of(&w, &run, 0), 0);
    until("the parent to wait", || (status(&w, &run) == "waiting_input").then_some(()));
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert_has(w.model.last().last_text(), "Did: Help.");
}

pub const SPLIT: &str = r#"
    [context.regions]
    rules = { kind = "pinned", seed = { literal = "Shared rules." } }
    found = { kind = "pinned", max_tokens = 500 }
    [stages.split]
    mode = "fan_out"
    split_prompt = "Split it."
    worker_stage = "worker"
    merge_stage = "merge"
    results_region = "found"
    max_workers = 2
    transitions.mend = { condition = "error" }
    [stages.worker]
    allow_as_worker = true
    available_tools = ["shell"]
    [stages.merge]
    transitions = {}
    [stages.mend]"#;

pub fn fan_out(ids: &[&str]) -> Vec<Step> {
    vec![call(
        "fan_out",
        json!({"items": ids.iter().map(|id| json!({"id": id, "context": {"n": id}})).collect::<Value>()}),
    )]
}

fn splitting(ids: &'static [&str], worker: impl Fn(&str) -> Vec<Step> + Send + Sync + 'static) -> World {
    World::new(move |request| match request.task().strip_prefix("Work item id: ") {
        Some(item) => worker(item.lines().next().unwrap()),
        None if request.tools() == ["fan_out"] => fan_out(ids),
        None => done(),
    })
}

#[test]
fn workers_run_a_few_at_a_time_and_share_one_report_equally() {
    let gate = Gate::default();
    let held = gate.clone();
    let w = splitting(&["a", "b", "bad", "long", "extra"], move |id| match id {
        "bad" => refuse(400, "it broke"),
        "long" => vec![say(&"x".repeat(9000))],
        id => vec![held.hold(), say(&format!("Found {id}."))],
    });
    w.unnudged(&SPLIT.replace("max_workers", "max_items = 4\nmax_workers"));
    let run = w.run(&[]);
    w.model.wait_for(3);
    assert_eq!(
        (w.meta(&run)["children"].as_array().unwrap().len(), &w.meta(&run)["waiting_on"]["reason"]),
        (2, &json!("fan_out_workers"))
    );
    gate.open();
    w.completes(&run);
    let calls = w.model.requests();
    assert!(calls[0].system().starts_with("Split it.") && calls[1].system().ends_with("Shared rules."));
    assert!(calls.iter().any(|it| it.task() == "Work item id: a\nContext: {\"n\":\"a\"}"));
    let report = calls[5].system().split_once("## found\n").unwrap().1;
    let start = "4 workers: 3 succeeded, 1 failed; 1 item over `max_items` left out\n\n## worker a\nFound a.\n\n\
        ## worker b\nFound b.\n\n## worker bad\n[error] ";
    assert!(report.starts_with(start) && report.contains("it broke") && report.len() <= 2000, "{report}");
    assert_eq!((calls.len(), w.path(&run)), (6, "split merge".into()));
}

#[test]
fn fail_all_cancels_the_other_workers_and_fails_the_stage() {
    let w = splitting(&["slow", "bad", "never"], |id| {
        if id == "bad" { refuse(400, "it broke") } else { vec![Gate::default().hold()] }
    });
    w.unnudged(&SPLIT.replace("max_workers", "on_worker_failure = \"fail_all\"\nmax_workers"));
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!((w.path(&run), status(&w, &child_of(&w, &run, 0))), ("split mend".into(), "cancelled".into()));
    assert_has(w.model.last().last_text(), "worker bad ended with the status error");
    assert_has(w.model.last().system(), "1 item not started");
}

#[test]
fn workers_can_be_an_installed_agent_named_or_found_and_a_missing_one_fails_the_stage() {
    for (source, path) in [
        ("worker_agent = \"helper\"", "merge"),
        ("worker_query = \"HELP\"", "merge"),
        ("worker_agent = \"gone\"", "mend"),
    ] {
        let w = splitting(&["a"], |_| vec![say("Found.")]);
        w.install("helper", HELPER);
        w.unnudged(&SPLIT.replace("worker_stage = \"worker\"", source).replace("results_region = \"found\"", ""));
        let run = w.run(&[]);
        w.completes(&run);
        assert_eq!(w.path(&run), format!("split {path}"));
        assert_has(&w.model.last().results()[0], if path == "merge" { "## worker a\nFound." } else { "`gone`" });
    }
}

#[test]
fn a_stage_that_never_splits_is_urged_and_then_moves_on_flagged() {
    let w = World::with_replies([done()]);
    w.blueprint(SPLIT);
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!((w.model.count(), &w.meta(&run)["flags"]["splits_degraded"]), (5, &json!(1)));
}
