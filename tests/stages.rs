//! How a run moves through a blueprint's stages.

use crate::harness::*;

fn words(text: &str) -> Vec<Step> {
    vec![say(text)]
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
    if has_called {
        return done();
    }
    calls.chain(done()).collect()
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
