//! Interaction points, and the tools that show a person a document.

use crate::harness::*;

const PLAN: &str = r#"
    context.regions.plan = { kind = "pinned" }
    [stages.plan]
    mode = "interactive_points"
    [[stages.plan.interaction_points]]
    name = "approval"
    prompt = "Good?"
    style = "multiple_choice"
    options = ["Go", "Revise", "Edit", "Stop"]
    abort_options = ["Stop"]
    edit_options = ["Edit"]
    directives = { Revise = "Try harder." }
    document_region = "plan"
    [stages.build]"#;

fn drafting(blueprint: &str) -> World {
    let w = World::new(|request| vec![say(&format!("Draft {}.", request.number))]);
    w.blueprint(blueprint);
    w
}

fn asked(w: &World, run: &str, nth: usize) -> Value {
    w.nth_event(run, "interaction_opened", nth)["request"].clone()
}

fn answer(w: &World, run: &str, nth: usize, how: &[&str]) {
    w.ok(&[&["respond", &w.request(run, nth)], how].concat());
}

#[test]
fn a_plan_is_revised_edited_and_approved_across_a_restart() {
    let w = drafting(PLAN);
    let daemon = w.daemon(&[]);
    let run = w.run(&[]);
    let first = asked(&w, &run, 0);
    assert_eq!(
        json!([first["kind"], first["body"], first["options"][3]]),
        json!(["multiple_choice", "Draft 0.", "Stop"])
    );
    assert_eq!(w.meta(&run)["waiting_on"]["reason"], "interaction_point");
    w.lev(&["respond", &w.request(&run, 0), "Maybe"]).failed_with(2, "numbered 0 to 3");
    drop(daemon);
    let _daemon = w.daemon(&[]);
    answer(&w, &run, 0, &["--choice", "1"]);
    answer(&w, &run, 1, &["edit"]);
    assert_eq!(w.model.last().last_text(), "[System] Try harder.");
    assert_eq!(json!([asked(&w, &run, 2)["kind"], asked(&w, &run, 2)["body"]]), json!(["edit_text", "Draft 1."]));
    answer(&w, &run, 2, &["My plan."]);
    assert_eq!(asked(&w, &run, 3)["body"], "My plan.");
    answer(&w, &run, 3, &["--choice", "0"]);
    w.completes(&run);
    assert!(w.model.last().system().ends_with("## plan\nMy plan.") && w.model.count() == 3);
}

#[test]
fn yolo_passes_a_point_unless_it_insists_and_silence_never_does() {
    let w = drafting(PLAN);
    w.completes(&w.run(&["--yolo"]));
    assert!(w.model.last().system().ends_with("## plan\nDraft 0."));

    w.blueprint(&PLAN.replace("document_region", "unattended = \"ask\"\ndocument_region"));
    w.configure("[limits]\ninteraction_timeout_secs = 1");
    let run = w.run(&["--yolo"]);
    assert_has(&w.error_of(&run), "no one answered checkpoint `approval`");
    assert_eq!(w.path(&run), "plan");
}

#[test]
fn a_document_is_edited_kept_or_commented_on() {
    let edit = || call("edit_document", json!({"content": "Old."}));
    let present = || call("present_for_review", json!({"title": "Report", "markdown": "# Hi"}));
    let w = World::with_replies([vec![edit(), edit(), present(), present()], done()]);
    w.blueprint("[stages.work]\navailable_tools = [\"edit_document\", \"present_for_review\"]");
    let run = w.run(&[]);
    w.write("editor", "#!/bin/sh\necho New. >> \"$1\"");
    let id = w.request(&run, 0);
    assert_eq!(w.lev_with(&[("EDITOR", "sh editor")], &["respond", &id, "--edit"]).code, Some(0));
    answer(&w, &run, 1, &["--approve"]);
    w.request(&run, 2);
    assert_has(&w.ok(&["respond"]), "# Hi");
    answer(&w, &run, 2, &["--approve"]);
    answer(&w, &run, 3, &["Too short."]);
    w.completes(&run);
    let results = w.model.last().results();
    assert!(results[0].starts_with("Old.") && results[0].contains("New."), "{results:?}");
    assert_eq!(results[1..], ["Old.", "the user approves", "Too short."]);
}

#[test]
fn a_checkpoint_is_asked_in_place_on_a_terminal() {
    let w = drafting(PLAN);
    let mut terminal = Screen::terminal(w.command(&["run", "-t", "Do it."]));
    terminal.expect("Stop");
    terminal.enter("Go");
    terminal.expect("build");
    terminal.expect("Draft 1.");
}

#[test]
fn a_checkpoint_reaches_an_editor_as_a_form_or_as_text() {
    let w = drafting(PLAN);
    let (mut editor, session) = Editor::open(&w, &[]);
    assert_eq!(editor.turn(&session, "Plan it."), "end_turn");
    assert_eq!(["Draft 0.", "Good?"].map(|text| editor.text().matches(text).count()), [1, 1]);
    editor.turn(&session, "Go");
    assert_eq!(w.path(&session), "plan build");

    let mut editor = Editor::able_to(&w, &[], json!({"elicitation": {"form": {}}}));
    let session = editor.new_session(&w);
    let turn = editor.prompt(&session, "Plan it.");
    let form = editor.asked("elicitation/create", 1);
    assert_has(&form.to_string(), "Revise");
    editor.send(json!({"id": form["id"], "result": {"action": "accept", "content": {"answer": "Stop"}}}));
    assert_eq!(editor.stop_reason(&turn), "cancelled");
}
