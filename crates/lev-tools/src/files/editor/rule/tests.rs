use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const OWN: bool = true;
const THEIRS: bool = false;
const LINES: usize = 8;

fn disk(text: &str, seconds: u64) -> Disk {
    Disk { text: text.into(), exists: true, changed_at: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds) }
}

#[test]
fn the_side_that_has_changed_wins_and_the_runs_own_change_is_never_passed_over() {
    let unseen = BufferState::default();
    let saved = BufferState::of("a\nb\nc\n", &disk("a\nb\nc\n", 1));
    let unsaved = BufferState::of("A\nb\nc\n", &disk("a\nb\nc\n", 1));
    let removed = Disk { exists: false, ..disk("", 2) };
    let cases = [
        ("x\n", disk("x\n", 2), &unseen, OWN, BufferStanding::Same),
        ("typed\n", disk("x\n", 2), &unseen, THEIRS, BufferStanding::Unsaved),
        ("old or typed\n", disk("x\n", 2), &unseen, OWN, BufferStanding::Conflict),
        ("a\nb\nc\n", disk("a\nb\nc\nd\n", 2), &saved, OWN, BufferStanding::Behind),
        ("A\nb\nc\n", disk("a\nb\nc\n", 1), &saved, OWN, BufferStanding::Unsaved),
        // The run changed the file and changed it back, and the editor has loaded only the first of the two.
        ("A\nb\nc\n", disk("a\nb\nc\n", 2), &saved, OWN, BufferStanding::Conflict),
        // The user saved a new line, took it out again, and typed elsewhere.
        ("a\nb\nC\n", disk("new\na\nb\nc\n", 2), &saved, THEIRS, BufferStanding::Unsaved),
        ("AA\nb\nc\n", disk("a\nb\nC\n", 2), &unsaved, OWN, BufferStanding::Merged("AA\nb\nC\n".into())),
        // Another program changed the file, since a save would have written the buffer.
        ("A\nb\nc\n", disk("a\nb\nC\n", 2), &unsaved, THEIRS, BufferStanding::Merged("A\nb\nC\n".into())),
        ("AA\nb\nc\n", disk("B\nb\nc\n", 2), &unsaved, OWN, BufferStanding::Conflict),
        ("AA\nb\nc\n", disk("A\nb\nc\n", 2), &unsaved, THEIRS, BufferStanding::Unsaved),
        ("a\nb\nc\nd\n", removed, &unsaved, OWN, BufferStanding::Conflict),
    ];
    for (buffer, disk, state, is_own, expected) in cases {
        assert_eq!(state.clone().choose(buffer, &disk, || is_own), expected, "{buffer:?} against {:?}", disk.text);
    }
}

#[test]
fn a_change_stays_the_runs_own_when_the_files_time_moves() {
    let mut state = BufferState::default();
    assert_eq!(state.choose("typed\n", &disk("own\n", 1), || OWN), BufferStanding::Conflict);
    assert_eq!(state.choose("typed\n", &disk("own\n", 2), || THEIRS), BufferStanding::Conflict);
}

#[test]
fn another_programs_change_is_still_merged_after_a_command() {
    let mut state = BufferState::of("A\nb\nc\n", &disk("a\nb\nc\n", 1));
    let pulled = disk("a\nb\nC\n", 2);
    state.before_command(&pulled, || THEIRS);
    assert_eq!(state.choose("A\nb\nc\n", &pulled, || THEIRS), BufferStanding::Merged("A\nb\nC\n".into()));
}

#[derive(Clone, Debug)]
enum Step {
    Type(usize),
    Save,
    Reload,
    Command(usize),
    /// A command that gives a line its first text again.
    Revert(usize),
    Look,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        (0..LINES).prop_map(Step::Type),
        Just(Step::Save),
        Just(Step::Reload),
        (0..LINES).prop_map(Step::Command),
        (0..LINES).prop_map(Step::Revert),
        Just(Step::Look),
        Just(Step::Look),
    ];
    prop::collection::vec(step, 0..40)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_text_that_goes_to_the_editor_has_what_was_typed_and_what_commands_did(steps in steps()) {
        let first: Vec<String> = (0..LINES).map(|line| format!("line {line}\n")).collect();
        let mut on_disk = first.clone();
        let mut in_buffer = first.clone();
        // What the editor last loaded or saved.
        let mut loaded = first.clone();
        let mut now = disk(&first.concat(), 0);
        let mut is_own = false;
        let mut state = BufferState::default();
        for (time, step) in (1..).zip(steps) {
            match step {
                Step::Type(line) => in_buffer[line] = format!("typed {time}\n"),
                Step::Save => {
                    on_disk.clone_from(&in_buffer);
                    loaded.clone_from(&in_buffer);
                    now = disk(&on_disk.concat(), time);
                    is_own = false;
                }
                Step::Reload if in_buffer == loaded => {
                    in_buffer.clone_from(&on_disk);
                    loaded.clone_from(&on_disk);
                }
                Step::Reload => {}
                Step::Command(line) | Step::Revert(line) => {
                    if state.unsaved.is_some() {
                        state.before_command(&now, || is_own);
                    }
                    let is_revert = matches!(step, Step::Revert(_));
                    on_disk[line] = if is_revert { first[line].clone() } else { format!("command {time}\n") };
                    now = disk(&on_disk.concat(), time);
                    is_own = true;
                }
                Step::Look => {
                    let chosen = match state.choose(&in_buffer.concat(), &now, || is_own) {
                        BufferStanding::Same | BufferStanding::Conflict => continue,
                        BufferStanding::Behind => {
                            prop_assert_eq!(&in_buffer, &loaded);
                            continue;
                        }
                        BufferStanding::Unsaved => in_buffer.concat(),
                        BufferStanding::Merged(merged) => merged,
                    };
                    let newest = |line: usize| if in_buffer[line] == loaded[line] { &*on_disk[line] } else { &*in_buffer[line] };
                    prop_assert_eq!(chosen, (0..LINES).map(newest).collect::<String>());
                }
            }
        }
    }
}
