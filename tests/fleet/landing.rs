//! What becomes of a fleet run's files: landing them, and removing the run.

use super::{Team, one_command};
use crate::harness::*;

/// Each message is a command.
fn as_told(request: &Request) -> Vec<Step> {
    let commands = ["echo 1 > a", "echo 2 > a", "rm a", "git init -q nested; echo only > nested/here"];
    let told: Vec<_> = commands.into_iter().filter(|command| request.raw.contains(command)).collect();
    if request.replies().is_multiple_of(2) { vec![shell(told.last().unwrap())] } else { done() }
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_landing_that_conflicts_changes_nothing() {
    let t = Team::new(one_command);
    let _m = t.machine("box1");
    let run = t.run("Theirs.", &["--yolo"]);
    t.completes(&run);
    let head = t.laptop.sh("echo mine > made.txt; git add .; git commit -qm Mine; git rev-parse HEAD");
    t.lev(&["land", &run]).failed_with(1, "run `git merge ");
    t.lev(&["land", &run, "--send-back"]).failed_with(1, "cannot work across a fleet");
    assert_eq!(t.laptop.sh("git rev-parse HEAD; git status --short; git branch"), format!("{head}* main\n"));
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_lands_again_after_a_squash_and_can_take_all_back() {
    let t = Team::new(as_told);
    let _m = t.machine("box1");
    let run = t.run("echo 1 > a", &["--yolo"]);
    t.completes(&run);
    t.ok(&["land", &run, "--squash"]);
    for (turn, command, left) in [(1, "echo 2 > a", Some("2\n")), (2, "rm a", None)] {
        t.ok(&["msg", &run, command]);
        t.nth_event(&run, "completed", turn);
        t.ok(&["land", &run, "--squash"]);
        assert_eq!(t.laptop.read("a").as_deref(), left);
    }
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_lands_in_the_checkout_that_the_caller_is_in_or_not_at_all() {
    let t = Team::new(one_command);
    let _m = t.machine("box1");
    t.laptop.sh("git clone -q ../app.git ../other; git commit -q --allow-empty -m Later; git push -q");
    let run = t.run("Go.", &["--yolo"]);
    t.completes(&run);
    let land_in_other = || {
        let mut land = t.command(&["land", &run]);
        land.current_dir(t.laptop.root.join("other"));
        finish(land)
    };
    land_in_other().failed_with(1, "after `git pull`");
    t.laptop.sh("git -C ../other pull -q");
    assert_eq!(land_in_other().code, Some(0));
    assert_eq!(t.laptop.read("../other/made.txt").as_deref(), Some("Go.\n"));
    assert_eq!(t.laptop.read("made.txt"), None);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn removing_a_run_keeps_the_files_that_were_never_pushed() {
    let t = Team::new(as_told);
    let m = t.machine("box1");
    let nested = t.run("git init -q nested; echo only > nested/here", &["--yolo"]);
    assert_has(t.nth_event(&nested, "notice", 0)["text"].as_str().unwrap(), "nested/");
    let alone = t.run("echo 1 > a", &["--yolo", "--no-repo"]);
    t.completes(&alone);
    t.ok(&["rm", &nested, &alone]);
    until("the machine to erase them", || (t.db.sql("SELECT count(*) FROM lev.chores") == "0").then_some(()));
    assert!(m.own_runs().is_empty());
    assert_eq!(m.world.read(format!("../.lev/worktrees/{nested}/nested/here")).as_deref(), Some("only\n"));
    assert_eq!(m.world.read(format!("../.lev/worktrees/{alone}.work/a")).as_deref(), Some("1\n"));
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_machine_with_a_turn_that_the_remote_has_refused_cannot_be_removed() {
    let t = Team::new(one_command);
    let _m = t.machine("box1");
    t.laptop.sh("cd ../app.git; mkdir -p hooks; printf '#!/bin/sh\\nexit 1' > hooks/update; chmod +x hooks/update");
    let run = t.run("Go.", &["--yolo"]);
    assert_has(t.nth_event(&run, "notice", 0)["text"].as_str().unwrap(), "cannot push");
    t.lev(&["fleet", "remove", "box1"]).failed_with(1, "not pushed");
    t.laptop.sh("rm ../app.git/hooks/update");
    assert_eq!(t.pushed(&run, "made.txt"), "Go.\n");
}
