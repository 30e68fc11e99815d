//! How a run moves through a blueprint's stages.

use crate::harness::*;

fn words(text: &str) -> Vec<Step> {
    vec![say(text)]
}

fn look() -> Vec<Step> {
    vec![call("list_dir", json!({}))]
}

#[test]
fn stages_follow_in_file_order_from_the_entry_each_with_its_own_prompt_tools_and_log() {
    let w = World::in_order([vec![write("a")], words("Planned."), words("Built.")]);
    w.unnudged(
        r#"entry_stage = "plan"
        [stages.skipped]
        [stages.plan]
        system_prompt = "Plan it."
        available_tools = ["read_file"]
        [stages.build]
        system_prompt = "Build it."
        available_tools = ["bash"]"#,
    );
    let run = w.run(&["--yolo"]);
    w.completes(&run);
    let calls = w.model.requests();
    assert_eq!(
        (calls[0].tools(), calls[2].tools(), w.path(&run)),
        (vec!["read_file"], vec!["shell"], "plan build".into())
    );
    assert!(calls[2].system().starts_with("Build it.") && !calls[2].raw.contains("Plan it."));
    assert_has(&calls[2].results()[0], "not one of your tools");
    let log = |stage| w.read(w.run_file(&run, &format!("stages/{stage}/output.log"))).unwrap();
    assert_eq!((log(1), log(2), w.ok(&["result", &run])), ("Planned.\n".into(), "Built.\n".into(), "Built.\n".into()));
    assert_has(&w.ok(&["stages", &run]), "plan");
}

const FORK: &str = r#"
    [stages.pick]
    available_tools = ["list_dir"]
    transition_prompt = "Where to?"
    transitions = { zebra = { hint = "stripes" }, apple = {} }
    [stages.apple]
    description = "fruit"
    transitions = {}
    [stages.zebra]"#;

#[test]
fn the_model_picks_the_edge_in_a_call_that_shares_the_prompt_and_leaves_no_trace() {
    let w = World::in_order([words("Thinking."), words("APPLE, I think"), done()]);
    w.unnudged(FORK);
    let run = w.run(&[]);
    w.completes(&run);
    let calls = w.model.requests();
    let question = "[System] Where to?\n\n- zebra: stripes\n- apple: fruit\n\nReply with the stage's name alone.";
    assert_eq!(
        (calls[1].last_text(), calls[1].system(), w.path(&run)),
        (question, calls[0].system(), "pick apple".into())
    );
    let body = &calls[1].body;
    assert_eq!(json!([body["tool_choice"], body["temperature"], body["max_tokens"]]), json!(["none", 0.0, 256]));
    assert!(!calls[2].raw.contains("Where to?") && !calls[2].raw.contains("APPLE"));

    let replayed = w.run(&["-m", &format!("replay/{run}")]);
    w.completes(&replayed);
    assert_eq!((w.path(&replayed), w.model.count()), ("pick apple".into(), 3));
}

#[test]
fn an_unclear_route_takes_the_first_edge_in_the_file_or_finishes_where_it_may() {
    for (extra, path) in [("", "pick zebra"), ("allow_complete = true", "pick")] {
        let w = World::with_replies([words("Who knows?")]);
        w.unnudged(&FORK.replace("transition_prompt", &format!("{extra}\ntransition_prompt")));
        let run = w.run(&[]);
        w.completes(&run);
        assert_eq!(w.path(&run), path);
        assert_has(w.event(&run, "notice")["text"].as_str().unwrap(), "named no stage");
    }
}

#[test]
fn a_model_that_thinks_past_the_routing_limit_is_asked_again_with_room() {
    let w = World::in_order([done(), vec![Step::Finish("length")], words("apple"), done()]);
    w.unnudged(FORK);
    let run = w.run(&[]);
    w.completes(&run);
    assert!(w.model.requests()[2].body["max_tokens"].as_u64().unwrap() > 256 && w.path(&run) == "pick apple");
}

#[test]
fn a_loop_ends_at_max_revisits_by_its_dead_end_edge_or_else_fails() {
    let looping = r#"
        [stages.try]
        max_revisits = 1
        transitions = { check = {} }
        [stages.check]
        transitions = { try = {}, giveup = { condition = "dead_end" } }
        [stages.giveup]"#;
    let w = World::with_replies([done()]);
    w.unnudged(looping);
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!(w.path(&run), "try check try check giveup");
    assert_has(w.model.last().last_text(), "max_revisits");

    w.unnudged(&looping.replace("\"dead_end\"", "\"stuck\", stuck_after_iterations = 9"));
    assert_has(&w.error_of(&w.run(&[])), "max_revisits");
}

#[test]
fn a_failed_stage_takes_its_error_edge_and_a_provider_that_stays_down_ends_the_run() {
    let blueprint = r#"
        [context.regions]
        error_report = { kind = "pinned" }
        [stages.work]
        transitions = { mend = { condition = "error" } }
        [stages.mend]
        transitions = { work = { condition = "error" } }"#;
    let w = World::in_order([refuse(400, "the sky fell"), done()]);
    w.unnudged(blueprint);
    let run = w.run(&[]);
    w.completes(&run);
    assert_has(w.model.last().system().split("## error_report").nth(1).unwrap(), "the sky fell");
    assert_eq!(w.event(&run, "stage_left")["condition"], "error");

    let run = w.run(&[]);
    assert_has(&w.error_of(&run), "one call too many");
    assert_eq!(w.path(&run), "work mend work mend");
}

#[test]
fn each_threshold_of_a_stuck_edge_and_the_cap_lead_out_of_a_busy_stage() {
    let cases = [
        ("condition = \"stuck\", stuck_after_iterations = 3", 3, "3 model calls"),
        ("condition = \"stuck\", stuck_after_tool_calls = 4", 2, "4 tool calls"),
        ("condition = \"stuck\", stuck_after_same_file_edits = 2", 2, "2 edits of same.txt"),
        ("condition = \"max_iterations\"", 5, "limit of model calls"),
    ];
    for (edge, calls, reason) in cases {
        let w = World::new(|request| match request.tools().len() {
            0 => done(),
            _ => vec![write("same.txt"), write(&format!("{}.txt", request.number))],
        });
        let work = "[stages.work]\navailable_tools = [\"write_file\"]\nmax_iterations = 5";
        w.blueprint(&format!("{work}\ntransitions = {{ out = {{ {edge} }} }}\n[stages.out]"));
        let run = w.run(&["--yolo"]);
        w.completes(&run);
        assert_eq!((w.model.count(), w.path(&run)), (calls + 1, "work out".into()), "{edge}");
        assert_has(w.model.last().last_text(), reason);
    }
}

#[test]
fn a_gate_sends_the_model_back_until_it_holds_or_its_attempts_run_out() {
    let blueprint = r#"
        [context.regions]
        notes = { kind = "pinned" }
        todo = { kind = "checklist" }
        [stages.work]
        available_tools = ["write_file", "context_append", "todo_add", "todo_done"]
        [stages.work.transitions.end.gate]
        require_modifications = true
        require_region_updated = "notes"
        require_region_entries = { region = "notes", at_least = 2 }
        require_no_open_items = "todo"
        max_attempts = 2
        [stages.end]"#;
    let note = || call("context_append", json!({"region": "notes", "content": "n"}));
    let w = World::in_order([
        vec![call("todo_add", json!({"region": "todo", "item": "Test it"}))],
        done(),
        vec![write("a"), note(), note(), call("todo_done", json!({"region": "todo", "id": 1}))],
        done(),
        done(),
    ]);
    w.unnudged(blueprint);
    let run = w.run(&["--yolo"]);
    w.completes(&run);
    let objection = "[System] You cannot go on to `end` yet: no file has been changed, and the region `notes` has not \
        been updated in this stage, and the region `notes` has fewer than 2 entries, and the checklist `todo` has open items.";
    assert_eq!((w.model.requests()[2].last_text(), &w.meta(&run)["flags"]["gates_forced"]), (objection, &json!(0)));

    let w = World::with_replies([done()]);
    w.unnudged(&blueprint.replace("max_attempts", "message = \"Not yet.\"\nmax_attempts"));
    let run = w.run(&["--yolo"]);
    w.completes(&run);
    assert_eq!(w.model.last().raw.matches("[System] Not yet.").count(), 2);
    assert_eq!((w.path(&run), &w.meta(&run)["flags"]["gates_forced"]), ("work end".into(), &json!(1)));
}

#[test]
fn an_idle_model_is_nudged_but_never_without_tools_nor_on_a_follow_up() {
    let w = World::with_replies([done()]);
    w.blueprint("[stages.talk]\n[stages.work]\navailable_tools = [\"list_dir\"]");
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!((w.model.count(), w.model.last().raw.matches("not used a tool").count()), (5, 3));
    w.ok(&["msg", &run, "Thanks. Why?"]);
    w.nth_event(&run, "completed", 1);
    assert_eq!((w.model.count(), w.path(&run)), (6, "talk work".into()));

    let w = World::in_order([done(), look(), done()]);
    w.blueprint("[stages.work]\navailable_tools = [\"list_dir\"]\nnudge = { text = \"Look first.\" }");
    w.completes(&w.run(&[]));
    assert_eq!(w.model.requests()[1].last_text(), "[System] Look first.");
}

#[test]
fn an_empty_required_region_is_asked_for_and_then_flagged() {
    let w = World::with_replies([done()]);
    w.unnudged(
        r#"[context.regions]
        plan = { kind = "pinned", required = true, required_message = "Fill {region}." }
        [stages.work]
        available_tools = ["context_write"]
        max_revisits = 2"#,
    );
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!((w.model.count(), w.model.last().last_text()), (3, "[System] Fill plan."));
    assert_eq!(w.meta(&run)["flags"]["required_regions_abandoned"], json!(["plan"]));
}

#[test]
fn a_stage_that_takes_no_messages_leaves_them_to_the_next() {
    let gate = Gate::default();
    let w = World::in_order([[vec![gate.hold()], look()].concat(), done(), done()]);
    w.unnudged("[stages.deaf]\navailable_tools = [\"list_dir\"]\naccepts_messages = false\n[stages.open]");
    let run = w.run(&[]);
    w.model.wait_for(1);
    w.ok(&["msg", &run, "Psst."]);
    gate.open();
    w.completes(&run);
    assert_eq!(w.model.requests().iter().map(|it| it.raw.contains("Psst.")).collect::<Vec<_>>(), [false, false, true]);
}

#[test]
fn permissions_and_grants_belong_to_their_stage() {
    let w = World::in_order([vec![write("a"), write("b")], done(), vec![write("c")], done(), vec![write("d")], done()]);
    let stage = |name| format!("[stages.{name}]\navailable_tools = [\"write_file\"]\n");
    w.unnudged(&format!("{}{}tool_permissions = {{ write_file = \"deny\" }}\n{}", stage("a"), stage("b"), stage("c")));
    let run = w.run(&[]);
    w.ok(&["respond", &w.request(&run, 0), "--approve", "--stage"]);
    w.ok(&["respond", &w.request(&run, 1), "--deny"]);
    w.completes(&run);
    assert_eq!(["a", "b", "c", "d"].map(|name| w.read(name).is_some()), [true, true, false, false]);
}

fn with_models(w: &World) {
    let provider = format!("[model_providers.local]\nbase_url = \"{}\"", w.model.url);
    w.write_config(&format!("{provider}\nmodels = [\"scripted\", \"flaky\", \"spare\", \"other\"]"));
}

fn models(w: &World) -> String {
    w.model.requests().iter().map(|it| it.body["model"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

const LISTS: &str = r#"
    [stages.a]
    model = { models = [{ provider = "anthropic", model = "x" }, "flaky", "spare"], parameters = { top_p = 0.5 } }
    [stages.b]
    model = { provider = "local", model = "other" }
    [stages.c]
    model = { provider = "openai", model = "x" }
    [stages.d]
    model = { provider = "google", model = "y" }"#;

#[test]
fn each_stage_has_its_own_models_with_failover_and_the_users_stands_in_with_one_notice() {
    let w = World::new(|request| if request.body["model"] == "flaky" { refuse(404, "no such model") } else { done() });
    with_models(&w);
    w.blueprint(LISTS);
    let ran = w.lev(&["run", "-t", "Do it.", "--wait"]);
    assert_eq!((ran.code, models(&w)), (Some(0), "flaky spare other scripted scripted".into()));
    let said = format!("{}{}", ran.out, ran.err);
    assert_eq!(said.matches("for c, d: none of the blueprint's models is reachable").count(), 1, "{said}");
    assert_has(&said, "local/flaky failed, so local/spare takes over");
    assert_eq!(w.model.requests().iter().filter(|it| it.body["top_p"] == 0.5).count(), 2);
}

#[test]
fn a_model_named_by_the_user_replaces_every_list() {
    let w = World::with_replies([done()]);
    with_models(&w);
    w.blueprint(LISTS);
    w.completes(&w.run(&["-m", "local/other"]));
    assert_eq!(models(&w), "other other other other");
}

#[test]
fn a_key_that_lev_does_not_act_on_is_named_at_spawn_and_one_that_would_restrict_refuses_it() {
    let w = World::with_replies([done()]);
    w.blueprint("[stages.work]\nhooks = { on_enter = \"x.rhai\" }");
    assert_has(&w.lev(&["run", "-t", "Do it."]).err, "hooks");
    w.blueprint("[security]\ntaint_tracking = true\n[stages.work]");
    w.lev(&["run", "-t", "Do it."]).failed_with(1, "taint_tracking");
    assert_eq!(w.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().len(), 1);
}

#[test]
fn a_blueprint_with_a_mark_and_crlf_sends_the_same_requests_as_a_clean_one() {
    let clean = "[context.regions]\nstyle = { kind = \"pinned\", seed = { literal = \"\"\"é\nb\"\"\" } }\n\
        [stages.a]\nsystem_prompt = \"\"\"\nOne.\nTwo.\n\"\"\"\n[stages.b]\n";
    let w = World::with_replies([done()]);
    for text in [clean.to_owned(), format!("\u{feff}{}", clean.replace('\n', "\r\n"))] {
        w.blueprint(&text);
        w.completes(&w.run(&[]));
    }
    let sent: Vec<_> = w.model.requests().iter().map(|it| it.body["messages"].clone()).collect();
    assert_eq!((sent.len(), &sent[..2]), (4, &sent[2..]));
}

/// Does the least that any stage could want, and names the first choice when it is asked for a route.
fn obliging(request: &Request) -> Vec<Step> {
    let choices = request.last_text().lines().filter_map(|line| line.strip_prefix("- ")?.split_once(':'));
    if request.body["tool_choice"] == "none" {
        return words(choices.map(|(stage, _)| stage).next().unwrap());
    }
    let calls = request.tools().into_iter().filter_map(|tool| match tool {
        "list_dir" | "glob" | "current_time" => {
            Some(call(tool, if tool == "glob" { json!({"pattern": "*"}) } else { json!({}) }))
        }
        "write_file" => Some(write("made")),
        "submit_output" => Some(call(tool, json!({"content": "The result."}))),
        _ => None,
    });
    let has_called = request.body["messages"].as_array().unwrap().last().unwrap()["role"] == "tool"
        || request.last_text().contains("the same call");
    calls.filter(|_| !has_called).chain(done()).collect()
}

#[test]
fn the_bundled_agents_the_template_and_the_manuals_example_run_to_their_ends() {
    let w = World::new(obliging);
    w.ok(&["create", "mine", "-t", "coder"]);
    let manual = include_str!("../docs/reference/blueprints.md");
    w.write("fixer/agent.leviath", manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap());
    for (agent, last) in
        [("reviewer", "report"), ("researcher", "answer"), ("./mine", ""), ("./fixer", "plan fix report")]
    {
        let run = w.run(&[agent, "--yolo"]);
        w.completes(&run);
        let path = w.path(&run);
        assert!(path.ends_with(last) && path.contains(' '), "{agent}: {path}");
    }
}

fn listing(w: &World) {
    let provider = format!("[model_providers.local]\nbase_url = \"{}\"", w.model.url);
    w.write_config(&format!("{provider}\nmodels = [\"scripted\", \"first\", \"second\"]"));
}

#[test]
fn a_share_of_the_window_asks_for_no_more_than_the_model_can_write() {
    let w = World::with_replies([done()]);
    w.configure("[model_capabilities.scripted]\nmax_context_tokens = 200000\nmax_output_tokens = 64000");
    w.blueprint("[stages.work.model]\nparameters = { max_output_tokens = \"40%\" }");
    w.completes(&w.run(&[]));
    assert_eq!(w.model.last().body["max_tokens"], 64000);
}

#[test]
fn a_new_turn_tries_the_first_model_again_after_all_have_failed() {
    let w = World::new(|request| match request.number == 0 || request.body["model"] == "second" {
        true => refuse(400, "not now"),
        false => done(),
    });
    listing(&w);
    w.blueprint("[stages.work.model]\nmodels = [\"first\", \"second\"]");
    let run = w.run(&[]);
    w.error_of(&run);
    w.ok(&["msg", &run, "Try again."]);
    assert_eq!(w.nth_event(&run, "completed", 1)["status"], "complete");
}

#[test]
fn the_stages_model_stands_in_for_a_summariser_that_is_not_served() {
    let w = World::new(|request| if request.body["model"] == "second" { refuse(404, "no such model") } else { done() });
    listing(&w);
    w.blueprint("[compaction]\nprovider = \"local\"\nmodel = \"second\"\n[stages.work]");
    let run = w.run(&[]);
    w.completes(&run);
    w.ok(&["compact", &run]);
}
