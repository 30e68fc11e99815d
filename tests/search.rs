//! `lev search`.

use crate::harness::*;

fn finished(w: &World, task: &str) -> String {
    let run = w.json(&["run", "--yolo", "-t", task])["run_id"].as_str().unwrap().to_owned();
    w.completes(&run);
    run
}

pub fn found(w: &World, text: &str) -> Vec<String> {
    let hits = w.json(&["search", text]);
    hits.as_array().unwrap().iter().map(|hit| hit["run_id"].as_str().unwrap().to_owned()).collect()
}

/// Where the first run that is found has the text, and its snippet.
fn snippet(w: &World, text: &str) -> String {
    let hit = &w.json(&["search", text])[0];
    format!("{}: {}", hit["found_in"].as_str().unwrap_or("nowhere"), hit["snippet"].as_str().unwrap_or_default())
}

/// Whether the journal has these bytes anywhere on the disk.
fn journal_has(w: &World, text: &str) -> bool {
    let bytes = ["world.db", "world.db-wal"].map(|name| std::fs::read(w.home.join(name)).unwrap_or_default());
    String::from_utf8_lossy(&bytes.concat()).contains(text)
}

#[test]
fn a_run_is_found_by_any_word_of_its_messages_replies_and_commands() {
    let w = World::new(|request| match (request.task(), request.replies()) {
        ("Other.", _) | (_, 2..) => done(),
        (_, 0) => vec![say("Je regarde le RÉSUMÉ."), shell("printf '%s%s' quag ga # src/parse_config.rs")],
        (_, 1) => vec![say("修复了数据库连接。")],
    });
    let run = finished(&w, "Fix the café\r\nmenu");
    let other = finished(&w, "Other.");
    assert_eq!(snippet(&w, "CAFE"), "message: Fix the café menu");
    assert_eq!(snippet(&w, "resume"), "reply: Je regarde le RÉSUMÉ.");
    assert_eq!(snippet(&w, "parse_config"), "command: printf '%s%s' quag ga # src/parse_config.rs");
    assert_eq!(snippet(&w, "数据库"), "reply: 修复了数据库连接。");
    // Every word must be there, in whichever text. What a command printed is not searched.
    assert_eq!(found(&w, "menu printf résumé"), [run.as_str()]);
    for text in ["menu other", "quagga", "men", "库数"] {
        assert_eq!(found(&w, text), [""; 0], "{text}");
    }

    w.ok(&["run", "--continue", &run, "-t", "Now the terrace.", "--wait"]);
    assert_eq!((found(&w, "terrace cafe"), found(&w, "done")), (vec![run.clone()], vec![other, run.clone()]));
    let shown = w.ok(&["search", "the", "terrace"]);
    assert!(
        shown.starts_with(&run) && shown.ends_with("complete  Fix the café…\n  message: Now the terrace.\n"),
        "{shown}"
    );
}

#[test]
fn a_run_at_work_is_found_and_so_is_an_answer() {
    let gate = Gate::default();
    let w = World::with_replies([vec![shell("make deploy")], vec![gate.hold(), say("Understood.")]]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    assert_eq!(found(&w, "deploy"), [run.as_str()]);
    w.ok(&["respond", &request, "--deny", "--feedback", "Not on a Friday"]);
    w.model.wait_for(2);
    assert_eq!((snippet(&w, "friday"), found(&w, "understood").len()), ("message: Not on a Friday".into(), 0));
    gate.open();
    w.completes(&run);
    assert_eq!(found(&w, "understood friday deploy"), [run]);
}

#[test]
fn another_agents_replies_and_commands_are_found() {
    for agent in ["claude", "codex"] {
        let w = World::in_order([]);
        let recording = format!("{}/crates/lev-delegate/recordings/{agent}-tool.jsonl", env!("CARGO_MANIFEST_DIR"));
        w.write("../script", format!("#!/bin/sh\nread line; cat '{recording}'\n"));
        w.sh("install ../script ../agent");
        w.configure(&format!("[other_agents.{agent}]\ncommand = {}", json!(w.root.join("agent"))));
        w.event(&w.run(&["--via", agent, "--yolo"]), "completed");
        assert_eq!(snippet(&w, "mock"), "reply: Hello from the mock.");
        assert!(snippet(&w, "out.txt").starts_with("command: "), "{agent}");
    }
}

#[test]
fn quotes_and_operators_stay_text_and_a_snippet_cannot_act_on_the_terminal() {
    let w = World::with_replies([done()]);
    let cats = finished(&w, "cats \x1b[2J rm -rf");
    let both = finished(&w, "cats OR dogs, NOT \"near\" words");
    for text in ["cats OR dogs", "cats NOT dogs", "NEAR(cats dogs)", "\"cats\" \"dogs", "words:cats", "dogs*", "-dogs"]
    {
        assert_eq!(found(&w, text), [both.as_str()], "{text}");
    }
    assert_eq!(found(&w, "-rf"), [cats]);
    for text in ["cats AND dogs", "cat*", "'; DROP TABLE runs; --", "\"", "*"] {
        assert_eq!(found(&w, text), [""; 0], "{text}");
    }
    assert_has(&w.ok(&["search", "rm"]), "message: cats \\u{1b}[2J rm -rf\n");
    assert_has(&w.lev(&["search", "*"]).err, "a search goes by letters and digits");
    w.lev(&["search", " "]).failed_with(2, "there is nothing to search for");
    w.lev(&["search", &"word ".repeat(1000)]).failed_with(1, "has a limit of 4096 bytes");
}

#[test]
fn the_newest_runs_come_first_up_to_the_limit() {
    let w = World::with_replies([done()]);
    let started = w.json(&["run", "-t", "Do it.", "--count", "22", "--wait"]);
    let newest: Vec<_> = started.as_array().unwrap().iter().rev().map(|run| run["run_id"].as_str().unwrap()).collect();
    assert_eq!(found(&w, "done"), newest[..20]);
    assert_has(&w.lev(&["search", "done"]).err, "older runs match too");
    let all = w.lev(&["search", "done", "--limit", "22"]);
    assert_eq!((all.out.lines().count(), all.err.as_str()), (44, ""));
}

#[test]
fn a_removed_pruned_or_deleted_run_is_not_found_and_erasure_leaves_none_of_its_words() {
    let w = World::with_replies([done()]);
    // The index has a word in small letters, and the run's own text does not.
    let words = ["zebra", "quagga", "okapi"];
    let [removed, deleted, pruned] = words.map(|word| finished(&w, &word.to_uppercase()));
    assert_eq!(found(&w, "done").len(), 3);
    // This leaves an older row for it in the index.
    w.ok(&["run", "--continue", &removed, "-t", "Again.", "--wait"]);
    assert_eq!(found(&w, "again"), [removed.as_str()]);
    assert_eq!(words.map(|word| journal_has(&w, word)), [true; 3]);

    w.ok(&["rm", &removed]);
    w.control().ok(json!({"op": "delete", "run": deleted}));
    assert_eq!(found(&w, "done"), [pruned]);
    assert_eq!(words.map(|word| journal_has(&w, word)), [false, true, true]);
    w.ok(&["prune", "--older-than", "0s"]);
    assert_eq!((found(&w, "done").len(), words.map(|word| journal_has(&w, word))), (0, [false; 3]));
}

#[test]
fn a_run_is_indexed_with_no_search_and_an_erasure_that_was_cut_short_is_finished() {
    let w = World::with_replies([done()]);
    let run = finished(&w, "ZEBRA");
    until("the run to be indexed", || journal_has(&w, "zebra").then_some(()));
    let database = rusqlite::Connection::open(w.home.join("world.db")).unwrap();
    let refuse = "CREATE TRIGGER cut BEFORE UPDATE OF has_erased_words ON world WHEN NOT new.has_erased_words
                  BEGIN SELECT RAISE(FAIL, 'cut short'); END";
    database.execute_batch(refuse).unwrap();
    w.lev(&["rm", &run]).failed_with(1, "cut short");
    database.execute_batch("DROP TRIGGER cut").unwrap();
    w.ok(&["daemon", "restart"]);
    let has_erased_words = || database.query_row("SELECT has_erased_words FROM world", [], |row| row.get::<_, bool>(0));
    until("the index to be cleared", || (!has_erased_words().unwrap() && !journal_has(&w, "zebra")).then_some(()));
}

#[test]
fn while_the_index_cannot_be_written_a_search_says_so_and_finds_what_it_has() {
    let w = World::with_replies([done()]);
    let first = finished(&w, "One.");
    assert_eq!(found(&w, "done"), [first.as_str()]);
    let database = rusqlite::Connection::open(w.home.join("world.db")).unwrap();
    let refuse = "CREATE TRIGGER no_room BEFORE DELETE ON unindexed_runs BEGIN SELECT RAISE(FAIL, 'disk is full'); END";
    database.execute_batch(refuse).unwrap();
    let second = finished(&w, "Two.");
    assert_has(&w.lev(&["search", "done"]).err, "the latest texts were not searched");
    assert_eq!(found(&w, "done"), [first.as_str()]);
    database.execute_batch("DROP TRIGGER no_room").unwrap();
    assert_eq!(found(&w, "done"), [second, first]);
}
