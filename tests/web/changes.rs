//! The diff of a run, and what is done from it.

use super::*;

fn stamp_in(reply: Reply) -> String {
    let dialog = reply.json()["dialog"].as_str().unwrap().to_owned();
    dialog.split("name=\"stamp\" value=\"").nth(1).unwrap().split('"').next().unwrap().to_owned()
}

#[test]
fn files_as_people_save_them_show_with_their_own_line_numbers() {
    let change = "sed -i 's/^7\r/seven\r/; /^30\r/d' 'café list'; printf '\\0\\1' > blob; chmod +x tool; printf -- '--x' > dashes";
    let w = World::with_replies([vec![shell(change)], done()]);
    w.write("café list", (1..=40).map(|number| format!("{number}\r\n")).collect::<String>());
    w.write("tool", "true\n");
    let run = w.run(&["--yolo"]);
    w.completes(&run);
    let page = Console::start(&w, &[]).page(&format!("/runs/{run}/changes/files"), "4 files");
    for words in [
        r#"data-path="café list""#,
        r#"on line 7">7</button><span class="sign">+</span><code>seven</code>"#,
        r#"on removed line 30">30</button><span class="sign">-</span><code>30</code>"#,
        r#"on line 30">30</button><span class="sign"> </span><code>31</code>"#,
        "<code>--x</code></div><div class=\"gap\">(no line break at the end)",
        "A binary file",
        "Now executable",
    ] {
        assert_has(&page, words);
    }
}

#[test]
fn an_undo_does_only_what_its_question_showed() {
    let w = World::in_order([vec![write("a")], done(), vec![write("b")], done()]);
    let run = w.run(&["--yolo"]);
    w.completes(&run);
    let console = Console::start(&w, &[]);
    let undo = |fields: &[(&str, &str)]| console.post(&format!("/runs/{run}/undo"), &[&[("to", "0")], fields].concat());
    let stale = stamp_in(undo(&[]));
    w.ok(&["msg", &run, "More."]);
    w.nth_event(&run, "completed", 1);

    assert_eq!(undo(&[("stamp", &stale)]).status, 409);
    assert!(w.read("a").is_some() && w.read("b").is_some());
    undo(&[("stamp", &stamp_in(undo(&[])))]).json();
    assert_eq!((w.read("a"), w.read("b")), (None, None));
}

#[test]
fn a_quoted_line_does_not_act_as_a_mention() {
    let w = World::with_replies([done()]);
    w.write("private", "a zebra");
    let run = w.run(&[]);
    w.completes(&run);
    let comment = [("path", "a"), ("line", "1"), ("is_removed", "false"), ("code", "see @private"), ("text", "Why?")];
    Console::start(&w, &[]).post(&format!("/runs/{run}/comment"), &comment).json();
    w.model.wait_for(2);
    let request = w.model.last();
    assert!(request.last_text().contains("> see @private") && !request.last_text().contains("zebra"));
}

#[test]
fn a_fork_of_a_turn_gets_that_turns_files_and_leaves_the_checkout_alone() {
    let w = World::in_order([vec![write("first")], done(), vec![write("second")], done(), done(), done()]);
    w.write("sub/file", "");
    w.sh("git init -q && git add . && git -c user.name=t -c user.email=t@localhost commit -qm Start");
    let run = w.run(&["--yolo", "--worktree", "--workdir", "sub"]);
    w.completes(&run);
    w.ok(&["msg", &run, "More."]);
    w.nth_event(&run, "completed", 1);
    let console = Console::start(&w, &["--workdir", "sub"]);
    let folder_of_fork = |fields: &[(&str, &str)]| {
        let fork = opened(console.post(&format!("/runs/{run}/fork"), &[&[("task", "Again.")], fields].concat()));
        w.completes(&fork);
        std::path::PathBuf::from(w.meta(&fork)["workdir"].as_str().unwrap())
    };
    let own = folder_of_fork(&[("turn", "1"), ("worktree", "on")]);
    assert_eq!([own.join("first").exists(), own.join("second").exists()], [true, false]);
    assert_eq!(json!(folder_of_fork(&[])), w.meta(&run)["workdir"]);
}
