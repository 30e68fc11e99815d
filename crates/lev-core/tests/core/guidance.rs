//! What the model is given of the user's instructions, skills and commands, and for how long.

use crate::harness::*;

const TAKES_INSTRUCTIONS: &str = r#"
    [compaction]
    [context.regions]
    rules = { kind = "pinned", seed = { instructions = true } }
    [stages.work]
    available_tools = ["@all"]"#;

fn count_in_prompt(run: &TestRun, text: &str) -> usize {
    run.prompt().messages.concat().matches(text).count()
}

#[test]
fn instructions_go_to_the_region_that_asks_for_them_and_are_stored_once() {
    let guidance = json!({"instructions": "Use tabs."});
    let run =
        blueprint(TAKES_INSTRUCTIONS).guidance(guidance.clone()).then(say("Done.")).then(message("More.")).start();
    assert_eq!(run.prompt().region("rules"), "Use tabs.");
    assert_eq!(run.events().filter(|event| event.get("guidance_changed").is_some()).count(), 1);
    assert!(!agent().guidance(guidance).start().prompt().system.contains("Use tabs."));
}

#[test]
fn skills_are_listed_and_their_tool_is_offered_only_if_there_are_any() {
    let listed = agent().guidance(json!({"skills": "- pdf: Fills forms."})).start();
    assert!(listed.prompt().system.contains("- pdf: Fills forms."));
    assert!(listed.offered_tools().contains(&"skill"));
    assert!(!agent().start().offered_tools().contains(&"skill"));
}

#[test]
fn the_instructions_of_a_folder_are_given_once_and_again_when_they_change() {
    let touching = |text| read("web/a").under_instructions(text);
    let mut run = agent().then(touching("Use React.")).then(returns(1, "ok")).start();
    run.feed(touching("Use React.")).feed(returns(2, "ok"));
    assert_eq!(count_in_prompt(&run, "Use React."), 1);
    run.feed(touching("Use Vue.")).feed(returns(3, "ok"));
    assert_eq!(count_in_prompt(&run, "Use Vue."), 1);
}

#[test]
fn a_denied_call_brings_no_instructions() {
    let setup = agent().rules([rule("deny", "read", "/project/web")]);
    assert_eq!(count_in_prompt(&setup.then(read("web/a").under_instructions("Use React.")).start(), "Use React."), 0);
}

#[test]
fn what_was_loaded_outlasts_a_summary_and_passes_to_a_fork() {
    let mut run = blueprint(TAKES_INSTRUCTIONS).guidance(json!({"skills": "- pdf: Fills forms."})).start();
    run.feed(skill("pdf", "Use pdftk.", &[])).feed(read("web/a").under_instructions("Use React."));
    run.feed(returns(2, "ok")).feed(say("Done.")).feed(compact()).feed(say("A summary."));

    let mut fork = run.fork().unwrap();
    for run in [&mut run, &mut fork] {
        run.feed(message("More."));
        assert_eq!(count_in_prompt(run, "Result: Use pdftk."), 0);
        assert_eq!(count_in_prompt(run, "You have loaded the skill `pdf`:\nUse pdftk."), 1);
        assert_eq!(count_in_prompt(run, "Use React."), 1);
        run.check_reloads();
    }
}

#[test]
fn what_a_skill_or_a_command_allows_holds_for_its_turn_only() {
    let rules = [rule("allow", "command", "make *")];
    let by_skill = agent().guidance(json!({"skills": "- build: Builds."})).then(skill("build", "Run make.", &rules));
    let expansion = json!({"parts": [{"text": "Run make."}], "rules": rules});
    let by_command = agent().first_message(message("/build").expanding_to(expansion));
    for setup in [by_skill, by_command] {
        assert_eq!(setup.start().verdict(shell("make")), "runs");
        let mut next_turn = setup.then(say("Done.")).then(message("More.")).start();
        assert_eq!(next_turn.verdict(shell("make")), "asks, offering `make …`");
    }
}

#[test]
fn a_command_that_is_sent_before_the_question_of_trust_acts_only_after_a_yes_to_that_very_file() {
    let subject = |digest| json!({"blueprint": "/project/build.md", "digest": digest});
    let asked_about = |digest| {
        let parts = json!([{"command": {"line": "date", "words": [], "variables": {}}}]);
        let expansion =
            json!({"parts": parts, "rules": [rule("allow", "command", "make")], "awaits_trust": subject("1")});
        let question = json!({"subject": subject(digest), "shown": "A command."});
        agent().settings(json!({ "setup_question": question })).first_message(message("/build").expanding_to(expansion))
    };
    let answered = |digest, answer| asked_about(digest).then(answer).then(reopen(json!({}))).start();

    let mut trusted = answered("1", approve());
    trusted.feed(hook_adds("noon")).check_messages(&["User: noon"]);
    assert_eq!(trusted.verdict(shell("make")), "runs");
    for mut untrusted in [answered("1", deny()), answered("2", approve())] {
        untrusted.check_messages(&["User: !`date`"]);
        assert!(untrusted.verdict(shell("make")).starts_with("asks"));
    }
}
