//! What happens to a model that goes round in circles.

use crate::harness::*;

fn detecting(table: &str) -> Setup {
    blueprint(&format!("[repetition_detection]\n{table}\n[stages.work]\navailable_tools = [\"@all\"]")).yolo()
}

/// Makes each call in a reply of its own. Returns a letter for what follows each: `.` nothing, `n` a note, `p` a pause.
fn responses(run: &mut TestRun, calls: impl IntoIterator<Item = (Call, String)>) -> String {
    let mut letters = String::new();
    for (call, result) in calls {
        let before = run.events().count();
        run.feed(call);
        run.feed(returns(run.summary().tool_calls, &result));
        let has = |kind: &str| run.events().skip(before).any(|event| event.get(kind).is_some());
        letters.push(match (has("paused"), has("repetition_noted")) {
            (true, _) => 'p',
            (false, true) => 'n',
            (false, false) => '.',
        });
    }
    letters
}

/// Reads of the files that these letters name, each with the same result.
fn reads(names: &str) -> Vec<(Call, String)> {
    names.chars().map(|name| (read(&name.to_string()), "same".to_owned())).collect()
}

#[test]
fn repeats_are_told_and_then_pause_the_run_until_anything_new_comes() {
    let cases = [
        ("", "aaaaaaaaaa", "..nnnnnnnp"),
        ("", "abababababababababa", "....nnnnnnnnnnnnnnp"),
        ("", "aabaacaa", "....n..n"),
        ("max_repeat_calls = 2\npause_after_repeats = 3", "aaa", ".np"),
        ("max_repeat_calls = 5\npause_after_repeats = 2", "aaa", ".np"),
        ("pause_after_repeats = 0", "aaaaaaaaaaaa", "..nnnnnnnnnn"),
        ("enabled = false", "aaaaaaaaaaaa", "............"),
        ("max_readonly_streak = 3", "abcdef", "..n..n"),
    ];
    for (table, names, expected) in cases {
        assert_eq!(responses(&mut detecting(table).start(), reads(names)), expected, "{table} {names}");
    }
}

#[test]
fn a_call_whose_result_changes_is_no_repeat() {
    let results = ["1", "2", "3", "4", "5", "6", "6", "6"].map(|result| (shell("make"), result.to_owned()));
    let mut run = detecting("max_repeat_calls = 2\npause_after_repeats = 3").start();
    assert_eq!(responses(&mut run, results), "......np");
}

#[test]
fn the_name_of_the_file_that_holds_a_long_result_makes_no_difference() {
    let results = (1..=3).map(|call| (shell("make"), format!("the rest is in results/{call}.txt")));
    assert_eq!(responses(&mut detecting("").start(), results), "..n");
}

#[test]
fn the_note_and_the_pause_name_the_call_and_resume_starts_the_count_again() {
    let mut run = detecting("max_repeat_calls = 2\npause_after_repeats = 3").start();
    run.feed(read("a")).feed(returns(1, "same")).feed(read("a"));
    run.check(
        returns(2, "same"),
        &[
            "call_finished call=2: same",
            "repetition_noted: [System] You have made the same call of read_file 2 times, with the same result \
             each time. Try another way, or stop and say what holds you up.",
            "reply_started",
        ],
    );
    run.feed(read("a")).check(
        returns(3, "same"),
        &[
            "call_finished call=3: same",
            "paused reason=repetition: the model has made the same call of read_file 3 times, with the same result",
        ],
    );
    run.check(resume(), &["resumed", "reply_started"]);
    assert_eq!(responses(&mut run, reads("aa")), ".n");
}

#[test]
fn a_message_starts_the_count_again() {
    let mut run = detecting("").start();
    responses(&mut run, reads("aa"));
    run.feed(message("Keep looking."));
    assert_eq!(responses(&mut run, reads("aaaa")), "...n");
}
