//! Approvals for always, `lev rules add` and `revoke`, and the rules that the journal suggests.

use super::*;

fn parks(w: &World, flags: &[&str]) -> bool {
    w.lev(&[&["run", "--wait", "--exit-on-park", "-t", "Go."], flags].concat()).code == Some(4)
}

#[test]
fn an_approval_for_always_holds_in_this_project_until_it_is_revoked() {
    let w = calling([shell("mkdir -p made")]);
    w.sh("git init -q && mkdir sub ../other");
    let run = w.run(&[]);
    w.ok(&["respond", &w.request(&run, 0), "--approve", "--always"]);
    w.completes(&run);
    assert_eq!(w.sh("ls -A"), ".git\nmade\nsub\n");

    w.ok(&["daemon", "restart"]);
    assert!(!parks(&w, &["--workdir", "sub"]));
    assert!(parks(&w, &["--workdir", "../other"]));

    let saved = &w.json(&["rules"])["rules"][0];
    assert_eq!(saved["rule"], "`mkdir …`");
    w.ok(&["rules", "revoke", saved["id"].as_str().unwrap()]);
    assert!(parks(&w, &[]));
}

#[test]
fn an_editor_can_approve_for_always() {
    let w = calling([shell("mkdir -p made")]);
    let (mut editor, session) = Editor::open(&w, &[]);
    let prompt = editor.prompt(&session, "Go.");
    let request = editor.asked("session/request_permission", 1);
    editor.choose(&request, "allow_in_project");
    assert_eq!(editor.stop_reason(&prompt), "end_turn");
    assert!(!parks(&w, &[]));
}

#[test]
fn a_wrong_rule_or_id_is_refused_with_the_fix() {
    let w = calling([]);
    w.lev(&["rules", "add", "make"]).failed_with(2, "for a command, write `Bash(make *)`");
    w.lev(&["rules", "add", "Bash(make"]).failed_with(2, "has no `)` at the end");
    w.lev(&["rules", "revoke", "abc123"]).failed_with(1, "`lev rules` lists the ids");
    assert_has(&w.ok(&["rules"]), "no rule holds in");
}

#[test]
fn an_agent_can_neither_add_nor_revoke_a_rule() {
    let w = calling([shell("lev rules add Bash"), shell("lev rules revoke --all")]);
    w.ok(&["rules", "add", "--deny", "Bash(rm *)"]);
    for result in w.results_of(&["--yolo"]) {
        assert_has(&result, "cannot");
    }
    assert_eq!(w.json(&["rules"])["rules"].as_array().unwrap().len(), 1);
}

#[test]
fn a_suggestion_counts_the_questions_that_it_would_have_saved_and_names_what_it_would_have_let_through() {
    let w = calling(["mkdir a", "mkdir b", "mkdir c", "mkdir unwanted", "touch d"].map(shell));
    let run = w.run(&[]);
    for (nth, answer) in ["--approve", "--approve", "--approve", "--deny", "--approve"].into_iter().enumerate() {
        w.ok(&["respond", &w.request(&run, nth), answer]);
    }
    w.completes(&run);

    let of_touch = json!({"rules": ["Bash(touch *)"], "saved": 1, "let_through": []});
    let of_mkdir = json!({"rules": ["Bash(mkdir *)"], "saved": 3, "let_through": ["mkdir unwanted"]});
    assert_eq!(w.json(&["rules", "suggest"]), json!([of_mkdir, of_touch]));

    let printed = w.ok(&["rules", "suggest"]);
    w.sh(printed.lines().next().unwrap());
    assert_eq!(w.json(&["rules", "suggest"]), json!([of_touch]));
}

#[test]
fn what_is_saved_holds_in_the_users_own_worktrees_and_not_in_a_folder_that_only_claims_to_be_one() {
    let w = calling([]);
    w.sh("git init -q && git -c user.name=a -c user.email=a@a.example commit -q --allow-empty -m first");
    w.sh("git worktree add -q ../real && mkdir ../claimed && cp ../real/.git ../claimed");
    w.ok(&["rules", "add", "Bash(make *)"]);
    assert!(w.sh("cd ../real && lev rules test make").starts_with("allow"));
    assert!(w.sh("cd ../claimed && lev rules test make").starts_with("ask"));
}
