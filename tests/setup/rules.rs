//! Rules from the config, the project and Claude Code's settings, on real shell lines and paths.

use super::*;

fn permissions(lists: Value) -> String {
    json!({ "permissions": lists }).to_string()
}

/// The first word that `lev rules test` prints.
fn policy_for(w: &World, arguments: &[&str]) -> String {
    w.ok(&[&["rules", "test"], arguments].concat()).lines().next().unwrap().to_owned()
}

#[test]
fn a_denied_command_is_found_wherever_it_stands_in_a_line() {
    let w = calling([]);
    w.write(SETTINGS, from_windows(&permissions(json!({"deny": ["Bash(git push:*)"], "allow": ["Bash"]}))));
    w.ok(&["trust"]);
    for line in [
        "git push",
        "make && git push origin main",
        "GIT_TRACE=1 git push",
        "timeout 5 nice git push",
        "env A=b git  'push'",
        "/usr/bin/git -C . push",
        "echo $(git push)",
        "for i in 1; do git push; done",
        "bash -c 'git push'",
        "echo a | xargs git push",
    ] {
        assert_eq!(policy_for(&w, &[line]), "deny", "{line}");
    }
    for line in ["git pushy", "echo git push", "git commit -m 'git push'"] {
        assert_eq!(policy_for(&w, &[line]), "allow", "{line}");
    }
}

#[test]
fn an_allow_rule_covers_its_command_and_nothing_that_rides_on_it() {
    let w = calling([]);
    w.configure("[permissions]\nallow = [\"Bash(npm test *)\"]");
    for line in ["npm test", "CI=1 timeout 60 npm test -- -u", "npm test 2>&1 | tail -5", "npm test src/*.js"] {
        assert_eq!(policy_for(&w, &[line]), "allow", "{line}");
    }
    for line in ["npm test; rm a", "npm test $(rm a)", "NODE_OPTIONS=-r./x npm test", "npm test > a", "./npm test"] {
        assert_eq!(policy_for(&w, &[line]), "ask", "{line}");
    }
}

#[test]
fn a_test_names_the_rule_that_decides_and_its_file() {
    let w = calling([]);
    w.configure("[permissions]\nallow = [\"WebFetch(domain:*.example)\", \"Edit(docs/**)\"]");
    w.write(".lev/config.toml", "[permissions]\nask = [\"Bash(git push *)\"]\ndeny = [\"Read(secrets/**)\"]");
    let rule = format!("ask\n  the rule `Bash(git push *)` in {}/.lev/config.toml asks about it\n", w.work.display());
    assert_eq!(w.ok(&["rules", "test", "git", "push", "--force"]), rule);
    assert_eq!(w.json(&["rules", "test", "--read", "secrets/a"])["rules"][0]["rule"], "Read(secrets/**)");
    assert_eq!(policy_for(&w, &["--edit", "docs/a.md"]), "allow");
    assert_eq!(policy_for(&w, &["--edit", "src/a.rs"]), "ask");
    assert_eq!(policy_for(&w, &["--fetch", "https://a.example/b"]), "allow");
    assert_eq!(w.model.count(), 0);
}

#[test]
fn a_projects_allow_rules_wait_for_trust_and_its_other_rules_hold_at_once() {
    let w = calling([shell("rm a"), shell("touch b")]);
    w.write(SETTINGS, permissions(json!({"deny": ["Bash(rm *)"], "allow": ["Bash(touch *)"]})));
    assert_has(&w.ok(&["rules"]), ".claude/settings.json, once you run `lev trust`");
    let run = w.run(&[]);
    assert_eq!(w.event(&run, "interaction_opened")["request"]["arguments"]["command"], "touch b");
    assert_has(&w.model.last().results()[0], "denies this call");

    w.ok(&["trust"]);
    w.completes(&w.run(&[]));
    assert!(w.read("b").is_some());
}

#[test]
fn a_file_that_may_not_be_read_shows_through_no_tool() {
    let w = calling([
        read("secrets/key"),
        read("link"),
        shell("cat sec*/key"),
        shell("cd secrets && head key"),
        call("grep", json!({"pattern": "hunter"})),
        shell("grep -r hunter ."),
        shell("cat \"$PWD/secrets/key\""),
        shell("cat secrets/{key,other}"),
        shell("for name in secrets/*; do cat $name; done"),
        read("named.pem"),
        write("secrets/new"),
    ]);
    w.write("secrets/key", "hunter2");
    w.write("blob", "hun ter3");
    w.write("notes", "A hunter.");
    w.sh("ln -s secrets/key link && ln -s blob named.pem");
    w.write(SETTINGS, permissions(json!({"deny": ["Read(./secrets/**)", "Read(*.pem)"]})));
    for rights in ["--yolo", "--sandbox", "--allow=shell"] {
        w.completes(&w.run(&[rights]));
        assert_lacks(&last_prompt(&w), "hunter2");
        assert_lacks(&last_prompt(&w), "ter3");
        assert_has(&w.model.last().results()[5], "./notes:A hunter.");
    }
    assert_eq!(w.read("secrets/new"), None);
}

#[test]
fn a_changed_rule_holds_from_the_next_call_and_a_file_that_breaks_keeps_what_it_denied() {
    let gates = [Gate::default(), Gate::default()];
    let replies = [
        vec![shell("touch a")],
        vec![gates[0].hold(), shell("touch b")],
        vec![gates[1].hold(), shell("touch c")],
        done(),
    ];
    let w = World::with_replies(replies);
    let run = w.run(&["--yolo"]);
    for (step, text) in
        [permissions(json!({"deny": ["Bash(touch *)"]})), "{ \"permissions\": ".into()].iter().enumerate()
    {
        w.model.wait_for(step + 2);
        w.write(SETTINGS, text);
        gates[step].open();
    }
    w.completes(&run);
    assert_eq!(w.sh("ls"), "a\n");
    assert_has(&w.ok(&["logs", &run]), "settings.json: it is not valid JSON");
}

#[test]
fn a_rule_that_cannot_be_used_is_named_and_costs_only_itself() {
    let w = calling([shell("rm a")]);
    w.write(SETTINGS, permissions(json!({"deny": ["Bash(curl *", 7, "Bash(rm *)"]})));
    let warnings = warnings_of(&w, "Go.", &["--yolo"]);
    assert_has(&warnings, "cannot use the rule `Bash(curl *`: its `(` has no `)` at the end");
    assert_has(&warnings, "cannot use an item of `deny`");
    assert_has(&w.model.last().results()[0], "the rule `Bash(rm *)`");
}

#[test]
fn a_small_feature_with_tests_takes_two_approvals() {
    let file = |path, content| call("write_file", json!({"path": path, "content": content}));
    let edit = |old, new| call("edit_file", json!({"path": "calc.py", "old_str": old, "new_str": new}));
    let w = calling([
        shell("git status --short && ls"),
        read("calc.py"),
        edit("pass", "return a - b"),
        file("test_calc.py", "def test_add(): assert add(1, 2) == 3\n"),
        shell(".venv/bin/pytest -q"),
        edit("a - b", "a + b"),
        shell("PYTHONPATH=. .venv/bin/pytest test_calc.py::test_add -x 2>&1 | tail -20"),
        shell("CI=1 timeout 60 .venv/bin/pytest"),
        shell("git diff"),
    ]);
    w.write("calc.py", "def add(a, b): pass\n");
    w.sh("git init -q && mkdir -p .venv/bin && ln -s /bin/echo .venv/bin/pytest");
    let run = w.run(&[]);
    for nth in 0..2 {
        w.ok(&["respond", &w.request(&run, nth), "--approve", "--session"]);
    }
    w.completes(&run);
    assert!(w.model.last().results().iter().all(|result| !result.starts_with("[denied]")));
}

#[test]
fn a_path_that_may_not_be_changed_is_found_in_everyday_lines_and_a_mere_word_is_not() {
    let w = calling([]);
    w.sh("mkdir -p db/prod new secrets && touch Cargo.lock new/poetry.lock");
    w.write(OWN_SETTINGS, permissions(json!({"allow": ["Bash", "Edit"]})));
    w.write(SETTINGS, permissions(json!({"deny": ["Edit(/*.lock)", "Edit(db/prod/**)", "Read(secrets/**)"]})));
    for line in [
        "sed -i s/a/b/ Cargo.*",
        "cp new/poetry.lock .",
        "sudo tee Cargo.lock",
        "bash -c 'echo a > db/prod/1.sql'",
        "touch db/prod/2.sql",
        "git checkout -- Cargo.lock",
        "rm -rf db",
        "git -C . restore Cargo.lock",
        "grep -v -- -x secrets/",
        "ls # \\\ncat secrets/",
    ] {
        assert_eq!(policy_for(&w, &[line]), "deny", "{line}");
    }
    for line in [
        "cp Cargo.lock new",
        "cp a .",
        "grep -rn secrets new",
        "git commit -am secrets",
        "rm -r new",
        "git checkout -b db",
        "rsync -a new/ .",
    ] {
        assert_eq!(policy_for(&w, &[line]), "allow", "{line}");
    }
    assert_eq!(policy_for(&w, &["sed -i s/deny/x/ .claude/*.json"]), "ask");
}

#[test]
fn a_rule_that_comes_while_a_call_waits_beats_its_approval() {
    let w = calling([shell("touch made")]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    w.ok(&["rules", "add", "--deny", "Bash(touch *)"]);
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert_has(&w.model.last().results()[0], "the rule `Bash(touch *)`");
    assert_eq!(w.read("made"), None);
}

#[test]
fn the_input_for_a_job_is_held_to_the_rules_on_commands() {
    let w = calling([
        call("shell", json!({"command": "bash", "background": true})),
        call("write_job", json!({"job": 1, "input": "A=1 touch made\n"})),
    ]);
    w.write(SETTINGS, permissions(json!({"deny": ["Bash(touch *)"]})));
    assert_has(&w.results_of(&["--yolo"])[1], "the rule `Bash(touch *)`");
}
