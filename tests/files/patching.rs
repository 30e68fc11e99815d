//! `apply_patch` changes all its files or none, under the approvals and guards of an edit.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::{bytes, read, utf16};
use crate::harness::*;

pub const PATCHING: &str = "[stages.work]\navailable_tools = [\"read_file\", \"apply_patch\"]";
const UPDATE_A: &str = "*** Update File: a\n-old\n+new";

pub fn patch(sections: &[&str]) -> Step {
    call("apply_patch", json!({"input": format!("*** Begin Patch\n{}\n*** End Patch\n", sections.join("\n"))}))
}

/// A world with the file `a`, whose agent has the tool.
fn world<const N: usize>(replies: [Vec<Step>; N]) -> World {
    let w = World::with_replies(replies);
    w.unnudged(PATCHING);
    w.write("a", "old\n");
    w
}

/// Every file and folder in the workdir but the blueprint.
fn tree(w: &World) -> String {
    w.sh("find . -mindepth 1 ! -name agent.leviath | cut -c3- | LC_ALL=C sort | tr '\\n' ' '").trim().to_owned()
}

#[test]
fn a_patch_adds_updates_moves_and_deletes_and_keeps_each_files_form() {
    let sections = [
        "*** Add File: new dir/é.txt\n+fresh",
        "*** Update File: wide\n@@ eins\n-zwei\n+zwölf",
        "*** Update File: latin\n Gr\u{fffd}n\n-1\n+2",
        "*** Update File: run.sh\n*** Move to: bin/run.sh\n-one\n+two",
        "*** Delete File: a",
    ];
    let w = world([vec![read("a")], vec![patch(&sections)], done()]);
    w.write("wide", utf16("eins\r\nzwei\r\n"));
    w.write("latin", b"Gr\xfcn\n1\n");
    w.write("run.sh", "\u{feff}one\r\nrest\n");
    std::fs::set_permissions(w.work.join("run.sh"), std::fs::Permissions::from_mode(0o751)).unwrap();
    assert_eq!(
        w.results_of(&["--yolo"])[1],
        "Success. Updated the following files:\nA new dir/é.txt\nM wide\nM latin\nD run.sh\nM bin/run.sh\nD a"
    );
    assert_eq!(tree(&w), "bin bin/run.sh latin new dir new dir/é.txt wide");
    assert_eq!([bytes(&w, "wide"), bytes(&w, "latin")], [utf16("eins\r\nzwölf\r\n"), b"Gr\xfcn\n2\n".into()]);
    assert_eq!(["bin/run.sh", "new dir/é.txt"].map(|name| w.read(name).unwrap()), ["\u{feff}two\r\nrest\n", "fresh\n"]);
    assert_eq!(w.work.join("bin/run.sh").metadata().unwrap().permissions().mode() & 0o777, 0o751);
}

#[test]
fn a_patch_that_fails_anywhere_changes_nothing() {
    let w = world([
        vec![
            patch(&[UPDATE_A, "*** Update File: b\n-let sum = 1;\n+x"]),
            patch(&[UPDATE_A, "*** Update File: fixed\n-x\n+y"]),
            // The last file cannot be written, since the one before it has taken its folder's name.
            patch(&[
                UPDATE_A,
                "*** Update File: b\n*** Move to: c",
                "*** Add File: d/e\n+1",
                "*** Add File: d/e/f\n+2",
            ]),
            patch(&["*** Delete File: link"]),
            patch(&[UPDATE_A, "*** Update File: link\n-old\n+other"]),
        ],
        done(),
    ]);
    w.write("b", "let sum = 2;\n");
    w.write("fixed", "x\n");
    std::fs::set_permissions(w.work.join("fixed"), std::fs::Permissions::from_mode(0o444)).unwrap();
    symlink("a", w.work.join("link")).unwrap();
    let results = w.results_of(&["--yolo"]);
    assert_has(&results[0], "Failed to find expected lines in b:\nlet sum = 1;\n");
    assert_has(&results[0], "1\tlet sum = 2;");
    assert_has(&results[1], "cannot change fixed: it is read-only");
    assert_has(&results[2], "cannot change d/e/f: Not a directory (os error 20); no other file was changed");
    assert_has(&results[3], "link is a link");
    assert_has(&results[4], "a and link are one file");
    assert_eq!((tree(&w), w.read("a").unwrap()), ("a b fixed link".into(), "old\n".into()));
}

#[test]
fn a_patch_drops_no_text_that_no_one_has_seen() {
    let losses = vec![
        patch(&["*** Add File: a\n+new"]),
        patch(&["*** Delete File: a"]),
        patch(&["*** Update File: b\n*** Move to: a"]),
        patch(&["*** Update File: a\n*** Move to: c", "*** Delete File: c"]),
    ];
    let swap =
        ["a\n*** Move to: t", "b\n*** Move to: a", "t\n*** Move to: b"].map(|it| format!("*** Update File: {it}"));
    let rewrite = patch(&["*** Delete File: b", "*** Add File: b\n+first", "*** Update File: ./b\n first\n+second"]);
    let w = world([losses, vec![patch(&[&swap.join("\n")]), rewrite.clone(), read("b")], vec![rewrite], done()]);
    w.write("b", "bee\n");
    let results = w.results_of(&["--yolo"]);
    for result in &results[..4] {
        assert_has(result, "a exists, and you have not read it");
    }
    assert_has(&results[5], "b exists, and you have not read it");
    assert_eq!(results[6], "1\told");
    assert_eq!(tree(&w), "a b");
    assert_eq!(["a", "b"].map(|name| w.read(name).unwrap()), ["bee\n", "first\nsecond\n"]);
}

#[test]
fn an_approval_shows_every_file_and_covers_only_what_it_showed() {
    let w = world([vec![patch(&[UPDATE_A, "*** Delete File: b", "*** Update File: c\n*** Move to: d"])], done()]);
    w.write("b", "unread\n");
    w.write("c", "moved\n");
    let run = w.run(&[]);
    let first = w.request(&run, 0);
    let shown = "=== Edit a\n@@ line 1 @@\n-old\n+new\n=== Delete b\n@@ line 1 @@\n-unread\n=== Move c to d\n";
    let relative = |text: &str| text.replace(&format!("{}/", w.work.display()), "");
    assert_eq!(relative(w.json(&["respond"])[0]["body"].as_str().unwrap()), shown);
    let proposed = w.event(&run, "tool_call_proposed");
    assert_eq!((&proposed["title"], &proposed["change"]), (&json!("Change 4 files"), &Value::Null));

    w.write("d", "saved meanwhile\n");
    w.ok(&["respond", &first, "--approve"]);
    let second = w.request(&run, 1);
    assert_has(&relative(&w.ok(&["respond"])), "-saved meanwhile");
    assert_eq!(w.read("a").unwrap(), "old\n");
    w.ok(&["respond", &second, "--approve"]);
    w.completes(&run);
    assert_eq!((tree(&w), w.read("d").unwrap()), ("a d".into(), "moved\n".into()));
    assert_has(&relative(&w.ok(&["export", &run])), "=== Delete b\n@@ line 1 @@\n-unread\n");
    assert_has(&w.ok(&["diff", &run]), "--- a/d\n+++ b/d\n@@ -1 +1 @@\n-saved meanwhile\n+moved\n");
}

#[test]
fn an_editor_is_shown_every_files_diff() {
    let w = world([vec![patch(&[UPDATE_A, "*** Delete File: b"])], done()]);
    w.write("b", "bee\n");
    let (mut editor, session) = Editor::open(&w, &[]);
    editor.prompt(&session, "Go.");
    let request = editor.asked("session/request_permission", 1);
    let content = &request["params"]["toolCall"]["content"];
    assert_eq!(content[0], json!({"type": "diff", "path": w.work.join("a"), "oldText": "old\n", "newText": "new\n"}));
    assert_has(content[1]["content"]["text"].as_str().unwrap(), "Delete ");
    assert_eq!(content[2], json!({"type": "diff", "path": w.work.join("b"), "oldText": "bee\n", "newText": ""}));
}

#[test]
fn the_guards_of_an_edit_hold_for_every_file_of_a_patch() {
    let calls = vec![
        patch(&[UPDATE_A, "*** Add File: ../beside\n+x"]),
        patch(&[UPDATE_A, "*** Add File: .git/hooks/pre-commit\n+x"]),
        patch(&[UPDATE_A, "*** Update File: .env\n*** Move to: readable"]),
        patch(&[UPDATE_A, "*** Add File: b\n+[masked: DEPLOY_TOKEN]"]),
        call("apply_patch", json!({"cwd": "..", "input": "*** Begin Patch\n*** Add File: beside\n*** End Patch"})),
    ];
    let w = world([calls, done()]);
    w.write(".env", "KEY=private");
    let run = w.run_with(&[("DEPLOY_TOKEN", "made-up-0123456789")], &["--yolo"]);
    w.completes(&run);
    let results = w.model.last().results();
    let reasons = ["is outside the", "git's hooks", ".env holds credentials", "stands for a secret", "is outside the"];
    assert_eq!(results.len(), reasons.len());
    for (result, reason) in results.iter().zip(reasons) {
        assert_has(result, reason);
    }
    assert_eq!((tree(&w), w.read("a").unwrap(), w.read("../beside")), (".env a".into(), "old\n".into(), None));
    assert!(!w.ok(&["export", &run]).contains("KEY=private"));
}

#[test]
fn allowing_edits_lets_a_patch_edit_but_not_create() {
    let in_folder = |cwd: &str| {
        call("apply_patch", json!({"cwd": cwd, "input": format!("*** Begin Patch\n{UPDATE_A}\n*** End Patch")}))
    };
    let w = world([vec![in_folder("absent"), in_folder("sub"), patch(&[UPDATE_A, "*** Add File: b\n+x"])], done()]);
    w.write("sub/a", "old\n");
    let run = w.run(&["--allow", "edit_file"]);
    let request = w.request(&run, 0);
    assert_has(&w.ok(&["respond"]), "also allows: write_file\n");
    w.ok(&["respond", &request, "--deny"]);
    w.completes(&run);
    assert_has(&w.model.last().results()[0], "no such folder");
    assert_eq!(["sub/a", "a"].map(|name| w.read(name).unwrap()), ["new\n", "old\n"]);
}

#[test]
fn patches_that_name_two_files_in_either_order_lose_nothing() {
    let gate = Gate::default();
    let held = gate.clone();
    let w = World::new(move |request| {
        if !request.results().is_empty() {
            return done();
        }
        let update = |name| format!("*** Update File: {name}\n-todo {}\n+done", request.number);
        let names = if request.number % 2 == 0 { ["a", "b"] } else { ["b", "a"] };
        vec![held.hold(), patch(&[&update(names[0]), &update(names[1])])]
    });
    w.unnudged(PATCHING);
    for name in ["a", "b"] {
        w.write(name, (0..8).map(|number| format!("todo {number}\n")).collect::<String>());
    }
    let runs = w.json(&["run", "-t", "Do it.", "--yolo", "--count", "8"]);
    w.model.wait_for(8);
    gate.open();
    for run in runs.as_array().unwrap() {
        w.completes(run["run_id"].as_str().unwrap());
    }
    assert_eq!(["a", "b"].map(|name| w.read(name).unwrap()), ["done\n".repeat(8), "done\n".repeat(8)]);
}

#[test]
fn the_coder_takes_a_patch_that_comes_as_a_shell_line() {
    let line = format!("cd 'my app' && apply_patch <<'EOF'\n*** Begin Patch\n{UPDATE_A}\n*** End Patch\nEOF");
    let w = World::with_replies([vec![shell(&line)], done()]);
    w.write("my app/a", "old\n");
    assert_eq!(w.results_of(&["--allow", "edit_file"]), ["Success. Updated the following files:\nM my app/a"]);
    assert_eq!(w.read("my app/a").unwrap(), "new\n");
}

#[test]
fn a_chunk_lands_where_it_is_meant_or_nowhere() {
    let before = "fn parse_args() {\n    n = 0;\n}\nfn parse() {\n    n = 0;\n}\nfn parse() {\n    n = 0;\n}\n";
    let cases = [
        ("@@ fn parse\n", Some(4)),
        ("@@ -1,1 +1,1 @@ fn parse() {\n", Some(4)),
        ("@@ -8 +8 @@\n", Some(7)),
        ("@@ fn parse() {\n fn parse() {\n", Some(4)),
        ("@@ -4 +4 @@\n", None),
    ];
    for (header, line) in cases {
        let input = format!("*** Begin Patch\n*** Update File: a\n{header}-    n = 0;\n+    n = 1;\n*** End Patch");
        let w = World::with_replies([vec![call("apply_patch", json!({ "input": input }))], done()]);
        w.write("a", before);
        w.results_of(&["--yolo"]);
        assert_eq!(w.read("a").unwrap().lines().position(|line| line.contains("n = 1")), line, "{header}");
    }
}
