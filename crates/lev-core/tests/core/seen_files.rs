//! What a run knows of a file that it is about to overwrite.

use crate::harness::*;

#[test]
fn a_file_is_known_as_far_as_its_present_text_was_shown_or_written() {
    let cases = [
        (vec![returns(1, ""), returns(2, "")], "Unseen"),
        (vec![has_shown(1, "new", 0..30), returns(2, "")], "Whole"),
        (vec![has_written(1, "new", 0..30), returns(2, "")], "Whole"),
        (vec![has_shown(1, "new", 0..10), returns(2, "")], "Partial"),
        (vec![has_shown(1, "new", 10..30), has_shown(2, "new", 0..10)], "Whole"),
        (vec![has_shown(1, "new", 11..30), has_shown(2, "new", 0..10)], "Partial"),
        (vec![has_shown(1, "old", 0..20), has_shown(2, "new", 20..30)], "Partial"),
        (vec![has_shown(1, "old", 0..30), returns(2, "")], "Outdated"),
        (vec![has_shown(1, "old", 0..30), has_written(2, "new", 0..30)], "Whole"),
    ];
    for (row, (results, knowledge)) in cases.into_iter().enumerate() {
        let mut run = agent().then(calls([read("a"), read("a")])).start();
        for result in results {
            run.feed(result);
        }
        run.feed(restart()).feed(write("a"));
        assert_eq!(run.knowledge(3, "new", 30), knowledge, "in row {row}");
    }
}

#[test]
fn a_read_counts_only_once_the_model_has_had_its_result() {
    let same_reply = |first, result| agent().yolo().then(calls([first, write("a")])).then(result).start();
    assert_eq!(same_reply(read("a"), has_shown(1, "new", 0..30)).knowledge(2, "new", 30), "Unseen");
    assert_eq!(same_reply(write("a"), has_written(1, "new", 0..30)).knowledge(2, "new", 30), "Whole");
}

#[test]
fn what_a_call_has_shown_is_stored_with_its_result() {
    agent().then(read("a")).start().check(
        has_shown(1, "v1", 0..30),
        &[
            "files_seen sightings=[{path=/project/a version=v1 bytes={start=0 end=30}}]",
            "call_finished call=1: ok",
            "reply_started",
        ],
    );
}

#[test]
fn no_one_is_asked_to_approve_a_write_over_text_that_neither_has_seen() {
    let blind = || write("a").overwriting_unshown_text();
    check_verdicts([
        (agent(), blind(), "[error] the file exists, and you have not read it; read it first, or use edit_file"),
        (agent().then(read("a")).then(has_shown(1, "v1", 0..1)), blind(), "asks, offering edit_file and write_file"),
        // The tool itself refuses such a write.
        (agent().yolo(), blind(), "runs"),
    ]);
}

#[test]
fn a_read_that_was_cut_to_fit_does_not_count_as_seen() {
    let reads = agent().yolo().window(2000).then(calls([read("a"), read("b")]));
    let run = reads.then(has_shown(1, "v1", 0..30)).then(returns(2, &"x".repeat(50_000))).then(write("a")).start();
    assert_eq!(run.knowledge(3, "v1", 30), "Unseen");
}
