//! `AGENTS.md` and `CLAUDE.md`.

use super::*;

fn system_prompt(w: &World, flags: &[&str]) -> String {
    w.completes(&w.run(flags));
    w.model.last().system().to_owned()
}

#[test]
fn personal_ones_come_first_and_then_the_projects_from_its_root_down() {
    let w = calling([]);
    w.sh("git init -q");
    w.write("../.codex/AGENTS.md", "First.");
    w.write("../.claude/CLAUDE.md", "Second.");
    w.write("AGENTS.md", "Third. <!-- stays -->\n\n<!-- For people. -->\n");
    w.write("web/CLAUDE.md", from_windows("Fourth.\nSee @../docs/the\\ style.md.\n"));
    w.write("docs/the style.md", "Fifth.");
    w.write("api/AGENTS.md", "Elsewhere.");

    let prompt = system_prompt(&w, &["--workdir", "web"]);
    let places = ["First.", "Second.", "Third.", "Fourth.\nSee", "Fifth."].map(|text| prompt.find(text).expect(text));
    assert!(places.is_sorted(), "{prompt}");
    assert_lacks(&prompt, "Elsewhere.");
    assert_lacks(&prompt, "For people.");
}

#[test]
fn those_of_a_folder_or_of_some_paths_come_once_when_a_file_there_is_touched() {
    let w = calling([read("a.txt"), read("web/a.ts"), read("web/a.ts")]);
    w.write("a.txt", "a");
    w.write("web/a.ts", "a");
    w.write("web/AGENTS.md", "Use React.");
    w.write(".claude/rules/types.md", markdown("paths:\n  - \"**/*.ts\"", "No any."));
    w.completes(&w.run(&[]));

    let prompts: Vec<String> = w.model.requests().iter().map(|request| request.body.to_string()).collect();
    for text in ["Use React.", "No any."] {
        assert_eq!(prompts.iter().map(|prompt| prompt.matches(text).count()).collect::<Vec<_>>(), [0, 0, 1, 1]);
    }
}

#[test]
fn a_change_shows_in_the_next_turn() {
    let w = calling([]);
    w.write("AGENTS.md", "Use tabs.");
    let run = w.run(&[]);
    w.completes(&run);
    w.write("AGENTS.md", "Use spaces.");
    w.ok(&["msg", &run, "More."]);
    w.nth_event(&run, "completed", 1);
    assert_has(w.model.last().system(), "Use spaces.");
    assert_lacks(&last_prompt(&w), "Use tabs.");
}

#[test]
fn a_projects_import_brings_no_credential_and_a_file_from_outside_only_with_trust() {
    let w = calling([]);
    w.write("CLAUDE.md", "@.env\n@~/notes.md\n@CLAUDE.md\n");
    w.write(".env", "KEY=hunter2");
    w.write("../notes.md", "My notes.");

    let warnings = warnings_of(&w, "Go.", &[]);
    assert_has(&warnings, ".env: it is left out, because it holds credentials");
    assert_has(&warnings, "notes.md: it leads outside the project, so it waits for `lev trust`");
    assert_lacks(&last_prompt(&w), "My notes.");

    assert_has(&w.ok(&["trust"]), "notes.md");
    assert_has(&system_prompt(&w, &[]), "My notes.");
    assert_lacks(&last_prompt(&w), "hunter2");
}

#[test]
fn a_long_file_is_cut_so_that_those_after_it_still_fit_and_the_user_is_told() {
    let w = calling([]);
    w.write("CLAUDE.md", "A long rule.\n".repeat(30_000));
    w.write("CLAUDE.local.md", "The last word.");
    assert_has(&warnings_of(&w, "Go.", &[]), "CLAUDE.md: only the first");
    assert_has(w.model.last().system(), "The last word.");
    assert_lacks(w.model.last().system(), "did not fit");
}

#[test]
fn a_folders_file_that_cannot_be_used_is_named_once_and_a_huge_glob_costs_nothing() {
    let w = calling([read("web/a"), read("web/a")]);
    w.write("web/a", "a");
    w.write("web/CLAUDE.md", "A\0B");
    w.write("web/CLAUDE.local.md", "Use React.");
    w.write(".claude/rules/huge.md", markdown(&format!("paths: \"{}\"", "?".repeat(400_000)), "Never."));
    assert_eq!(warnings_of(&w, "Go.", &[]).matches("web/CLAUDE.md: ").count(), 1);
    assert_has(&last_prompt(&w), "Use React.");
}

#[test]
fn a_run_in_the_users_home_has_their_own_files() {
    let w = calling([]);
    w.write("../.claude/CLAUDE.md", "Be brief.");
    w.write("../.claude/skills/pdf/SKILL.md", markdown("description: Fills forms.", "Use pdftk."));
    let prompt = system_prompt(&w, &["--workdir", ".."]);
    assert_has(&prompt, "Be brief.");
    assert_has(&prompt, "Fills forms.");
}
