//! Skills: their list, and their loading.

use super::*;

fn load(name: &str) -> Step {
    call("skill", json!({ "name": name }))
}

fn skill(name: &str, fields: &str, body: &str) -> String {
    markdown(&format!("name: {name}\ndescription: Use for: {name} work.\n{fields}"), body)
}

#[test]
fn a_skill_is_listed_by_its_description_and_loaded_on_demand_with_its_files() {
    let w = calling([load("pdf"), read("../.agents/skills/pdf/forms.md"), load("pfd")]);
    w.write("../.agents/skills/pdf/SKILL.md", from_windows(&skill("pdf", "", "Use pdftk.\nSee forms.md.")));
    w.write("../.agents/skills/pdf/forms.md", "Fill each field.");
    w.write(".claude/skills/deploy/SKILL.md", skill("deploy", "disable-model-invocation: true", "Ship."));

    let results = w.results_of(&[]);
    let first = w.model.requests()[0].body.to_string();
    assert_has(&first, "- pdf: Use for: pdf work.");
    assert_lacks(&first, "Use pdftk.");
    assert_lacks(&first, "deploy work");
    assert_has(&results[0], "Use pdftk.\nSee forms.md.");
    assert_has(&results[0], ".agents/skills/pdf");
    assert_has(&results[1], "Fill each field.");
    assert_has(&results[2], "did you mean `pdf`?");
}

#[test]
fn without_skills_the_model_hears_nothing_of_them() {
    let w = calling([]);
    w.completes(&w.run(&[]));
    assert_lacks(&w.model.last().body.to_string(), "skill");
}

#[test]
fn a_skill_that_cannot_be_used_is_named_and_costs_only_itself() {
    let w = calling([]);
    w.write(".claude/skills/good/SKILL.md", skill("good", "", "Fine."));
    w.write(".claude/skills/mute/SKILL.md", markdown("name: mute", "No description."));
    w.write(".claude/skills/torn/SKILL.md", markdown("description: Torn.\nmetadata: {a: [", "Body."));
    w.write(".claude/skills/latin/SKILL.md", b"---\ndescription: caf\xe9\n---\n");

    let warnings = warnings_of(&w, "Go.", &[]);
    assert_has(&warnings, "mute/SKILL.md: it has no `description`");
    assert_has(&warnings, "torn/SKILL.md: its front matter is not valid YAML");
    assert_has(&warnings, "latin/SKILL.md: it is not UTF-8");
    assert_has(w.model.last().system(), "- good:");
}

#[test]
fn what_a_projects_skill_allows_waits_for_trust() {
    let w = calling([load("build"), shell("touch built")]);
    w.write(".claude/skills/build/SKILL.md", skill("build", "allowed-tools: Bash(touch *)", "Build."));
    assert_eq!(w.lev(&["run", "--wait", "--exit-on-park", "-t", "Go."]).code, Some(4));
    assert_eq!(w.read("built"), None);

    assert_has(&w.ok(&["trust"]), "Bash(touch *)");
    w.completes(&w.run(&[]));
    assert!(w.read("built").is_some());
}

#[test]
fn a_skills_folder_may_be_read_but_not_changed_unasked() {
    let w = calling([write("../.claude/skills/pdf/SKILL.md"), read("../.claude/.credentials.json")]);
    w.write("../.claude/skills/pdf/SKILL.md", skill("pdf", "", "Use pdftk."));
    w.write("../.claude/.credentials.json", "{}");
    for result in w.results_of(&["--yolo"]) {
        assert!(result.starts_with("[denied]"), "{result}");
    }
}

#[test]
fn hundreds_of_skills_take_a_bounded_part_of_the_prompt_and_each_can_be_loaded() {
    let w = calling([load("skill-299")]);
    for number in 0..300 {
        let fields = format!("description: {}", "Long words. ".repeat(80));
        w.write(&format!(".claude/skills/skill-{number}/SKILL.md"), markdown(&fields, &format!("Body {number}.")));
    }
    assert_has(&w.results_of(&[])[0], "Body 299.");
    assert!(w.model.last().system().len() < 30_000);
}

#[test]
fn a_projects_link_finds_a_skill_elsewhere_but_its_folder_waits_for_trust_and_a_rule_still_holds() {
    let w = calling([load("pdf"), read("../shared/pdf/notes.txt"), load("plan")]);
    w.write("../shared/pdf/SKILL.md", skill("pdf", "", "Use pdftk."));
    w.write("../shared/pdf/notes.txt", "Notes.");
    w.write("secret/SKILL.md", skill("plan", "", "The plan."));
    w.write(SETTINGS, json!({"permissions": {"deny": ["Read(secret/**)"]}}).to_string());
    w.sh("mkdir .claude/skills && ln -s ../../../shared/pdf .claude/skills && ln -s ../../secret .claude/skills/plan");

    let results = w.results_of(&["--yolo"]);
    assert_has(&results[0], "Use pdftk.");
    assert_has(&results[1], "[denied]");
    assert_has(&results[2], "you have no skill `plan`");
    w.ok(&["trust"]);
    assert_has(&w.results_of(&["--yolo"])[1], "Notes.");
}
