//! A run ends as complete only if it is, and what the model is told stays true.

use crate::harness::*;

fn read(path: &str) -> Step {
    call("read_file", json!({"path": path}))
}

#[test]
fn an_empty_reply_and_a_call_written_as_text_are_asked_again() {
    let written = say("<tool_call>\n{\"name\": \"shell\", \"arguments\": {\"command\": \"ls\"}}\n</tool_call>");
    let w = World::in_order([vec![Step::Delta(json!({"reasoning_content": "Next."}))], vec![written], done()]);
    w.results_of(&[]);
    let requests = w.model.requests();
    assert_has(requests[1].last_text(), "Your reply was empty");
    assert_has(requests[2].last_text(), "written as text");
}

#[test]
fn a_model_that_stays_silent_fails_the_run() {
    let w = World::new(|_| vec![]);
    assert_eq!(w.lev(&["run", "-t", "Do it.", "--wait"]).code, Some(1));
    assert_eq!(w.model.count(), 4);
}

#[test]
fn a_model_that_goes_round_in_circles_is_told_and_then_paused() {
    let w = World::new(|request| match request.number {
        ..20 => vec![read(["a", "b"][request.number % 2])],
        _ => done(),
    });
    let run = w.run(&[]);
    assert_eq!(w.any_pause()["waiting_on"]["reason"], "repetition");
    assert_has(w.model.requests()[5].last_text(), "the same call of read_file 3 times");
    assert_eq!(w.model.count(), 19);
    w.ok(&["resume", &run]);
    w.completes(&run);
}

#[test]
fn the_step_limit_is_told_everywhere_and_resume_goes_on_from_it() {
    let w = World::new(|request| if request.number < 2 { vec![read("a")] } else { done() });
    w.configure("[limits]\ndefault_max_iterations = 1\n[notify]\ncommand = \"cat >> ~/told\"");
    w.unnudged("[stages.a]\navailable_tools = [\"read_file\"]");
    let followed = w.lev(&["run", "-t", "Do it.", "--wait"]);
    assert_eq!(followed.code, Some(1));
    assert_has(&(followed.out + followed.err.as_str()), "stopped at its step limit");
    let silent = w.lev(&["run", "-t", "Do it.", "--wait", "--json"]);
    silent.failed_with(1, "stopped at its step limit");
    let run = serde_json::from_str::<Value>(&silent.out).unwrap()["run_id"].as_str().unwrap().to_owned();
    assert_has(&w.ok(&["ps"]), "at its step limit");
    assert_has(&w.ok(&["export", &run]), "stopped at its step limit");
    until("the notification", || w.read("../told").filter(|told| told.contains("stopped at its step limit")));

    w.ok(&["resume", &run]);
    assert_eq!(w.nth_event(&run, "completed", 1)["reason"], "done");
    assert_eq!(w.meta(&run)["flags"]["stopped_at_step_limit"], Value::Null);
}

#[test]
fn content_in_pieces_is_kept_and_reasoning_in_tags_is_not_the_result() {
    let pieces = json!([{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Do not "}]);
    let w = World::in_order([
        vec![Step::Delta(json!({"content": pieces})), say("merge.")],
        vec![say("<think>Ship? No."), say("</think>\n\nWait.")],
        done(),
    ]);
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!(w.ok(&["result", &run]), "Do not merge.\n");
    w.ok(&["run", "--continue", &run, "-t", "Sure?", "--wait"]);
    assert_eq!(w.ok(&["result", &run]), "Wait.\n");
    w.ok(&["run", "--continue", &run, "-t", "Thanks.", "--wait"]);
    assert!(!w.model.last().raw.contains("Ship?"));
}

/// A long second turn in a small window, whose summaries come as `summary` says.
fn after_a_rule(summary: fn(&Request) -> Vec<Step>) -> World {
    let steps = std::sync::atomic::AtomicUsize::new(0);
    let w = World::new(move |request| {
        if request.is_summary() {
            return summary(request);
        }
        match steps.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            step @ 2..20 => vec![say(&format!("thought {step}\n").repeat(1200)), read(&format!("f{step}"))],
            _ => done(),
        }
    });
    w.configure("[model_capabilities.\"local/scripted\"]\nmax_context_tokens = 32000\nmax_output_tokens = 8000");
    let run = w.run(&[]);
    w.completes(&run);
    for text in ["Rule: NEVER-TOUCH-PROD", "Now go on."] {
        w.ok(&["run", "--continue", &run, "-t", text, "--wait"]);
    }
    w
}

#[test]
fn a_summary_that_is_cut_is_tried_again_with_more_room() {
    let w = after_a_rule(|request| match request.body["max_tokens"].as_u64().unwrap() {
        ..=4000 => vec![say("The user wan"), Step::Finish("length")],
        _ => vec![say("A whole summary.")],
    });
    let last = w.model.last().raw;
    assert!(last.contains("A whole summary.") && last.contains("NEVER-TOUCH-PROD") && !last.contains("The user wan"));
}

#[test]
fn the_users_messages_outlast_summaries_that_never_come() {
    let w = after_a_rule(|_| vec![]);
    let last = w.model.last().raw;
    assert!(last.contains("Earlier messages were removed") && last.contains("NEVER-TOUCH-PROD"));
}

#[test]
fn instructions_that_are_cut_are_reported() {
    let w = World::with_replies([done()]);
    w.configure("[model_capabilities.\"local/scripted\"]\nmax_context_tokens = 32000");
    w.write("AGENTS.md", "- Keep functions short and name them well.\n".repeat(2000));
    assert_has(&w.lev(&["run", "-t", "Do it."]).err, "AGENTS.md: only the first");
}
