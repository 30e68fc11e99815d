//! `lev mode`, `lev model` and `--mode`.

use crate::harness::*;

#[test]
fn a_run_starts_in_plan_mode_and_changes_nothing_until_its_mode_changes() {
    let w = World::new(|request| if request.replies() % 2 == 0 { vec![write("a")] } else { done() });
    let rows = w.json(&["run", "-t", "Do it.", "--mode", "plan", "--allow", "write_file", "--count", "2", "--wait"]);
    let run = rows[1]["run_id"].as_str().unwrap();
    assert_has(&w.model.last().results()[0], "plan mode is on");
    assert_eq!(w.read("a"), None);
    assert_has(&w.ok(&["mode", run]), "\n* plan  Reads and searches");

    let changed = json!({"run_id": run, "mode": "ask", "modes": ["ask", "auto", "plan", "yolo"]});
    assert_eq!(w.json(&["mode", run, "ask"]), changed);
    w.ok(&["run", "--continue", run, "-t", "Now.", "--wait"]);
    assert_eq!(w.read("a").unwrap(), "héllo\n");

    let fork = w.json(&["fork", run, "--mode", "plan"]);
    assert_eq!(w.json(&["mode", fork["run_id"].as_str().unwrap()])["mode"], "plan");
}

#[test]
fn a_mode_holds_over_the_config_and_is_refused_with_a_flag_that_contradicts_it() {
    let w = World::with_replies([done()]);
    let mode_of = |flags: &[&str]| w.json(&["mode", &w.run(flags)])["mode"].clone();
    assert_eq!([mode_of(&["--mode", "auto"]), mode_of(&["--mode", "yolo"])], ["auto", "yolo"]);
    w.configure("[sandbox]\nenabled = true");
    assert_eq!([mode_of(&[]), mode_of(&["--mode", "ask"])], ["auto", "ask"]);

    let run = |flags: &[&str]| w.lev(&[&["run", "-t", "Do it."], flags].concat());
    run(&["--mode", "plan", "--yolo"]).failed_with(2, "--yolo");
    run(&["--mode", "auto", "--no-sandbox"]).failed_with(2, "needs the sandbox");
    run(&["--mode", "plan", "--continue", "7f3a"]).failed_with(2, "lev mode 7f3a MODE");
    w.lev(&["mode", "7f3a", "fast"]).failed_with(2, "ask, auto, plan, yolo");
}

#[test]
fn the_next_call_goes_to_the_model_that_was_chosen() {
    let w = World::with_replies([done()]);
    let provider =
        format!("[model_providers.local]\nbase_url = \"{}\"\nmodels = [\"scripted\", \"other\"]", w.model.url);
    w.write_config(&provider);
    let run = w.run(&["-m", "local/scripted"]);
    w.completes(&run);
    let listed = w.ok(&["model", &run]);
    assert_has(&listed, "\n* local/scripted\n");
    assert_has(&listed, "\n  local/other\n");

    assert_eq!(w.json(&["model", &run, "local/other"])["model"], "local/other");
    w.ok(&["run", "--continue", &run, "-t", "Again.", "--wait"]);
    assert_has(&w.model.last().raw, r#""model":"other""#);
}
