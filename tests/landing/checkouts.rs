//! What a landing does to the checkout of its branch, wherever that is.

use super::*;

#[test]
fn uncommitted_work_elsewhere_stays_exactly_as_it_is() {
    let w = repository(WORK);
    let run = finished(&w);
    w.sh("echo staged > other; git add other; echo unstaged >> other; touch list junk; mkdir sub; echo u > sub/mine");
    let mine = || w.sh("git status --short --ignored -uall; git diff --cached; git diff; cat sub/mine");
    let before = mine();
    w.ok(&["land", &run]);
    assert_landed(&w, "main");
    assert_eq!((mine(), w.sh("git show main:other")), (before, "mine\n".into()));
}

#[test]
fn uncommitted_work_in_the_way_is_refused_and_nothing_changes() {
    let w = repository(WORK);
    let run = finished(&w);
    let cases = [
        ("echo 0 >> list", "list"),
        ("echo 0 >> list; git add list; git show HEAD:list > list", "list"),
        ("rm list", "list"),
        ("echo more >> gone", "gone"),
        ("echo 0 >> list; git update-index --assume-unchanged list", "list"),
        ("mkdir sub; echo new > 'sub/né w'", "sub/né w"),
        ("mkdir sub; echo x > 'sub/né w'; echo '*' > sub/.gitignore", "sub/né w"),
        ("mkdir -p 'sub/né w'; touch 'sub/né w/junk'", "sub/né w/junk"),
        ("touch sub", "sub"),
        ("ln -s .. sub", "sub"),
    ];
    for (edit, path) in cases {
        w.sh(edit);
        let before = state_of(&w);
        let refusal = format!("uncommitted work in {}: {path}\n", w.work.display());
        let ran = w.lev(&["land", &run]);
        assert!(ran.code == Some(1) && ran.err.contains(&refusal), "{edit}: {}{}", ran.out, ran.err);
        assert_eq!(state_of(&w), before, "{edit}");
        w.sh("git update-index --no-assume-unchanged list; git reset -q --hard; git clean -qfdx");
    }
    w.ok(&["land", &run]);
}

#[test]
fn files_and_folders_and_links_take_each_others_places() {
    let w = repository("rm gone; mkdir gone; echo in > gone/a; rm -r d e; echo file > d; ln -s gone e; chmod +x list");
    w.sh("mkdir d e; touch d/a e/a; git add .; git commit -qm folders");
    let run = finished(&w);
    w.ok(&["land", &run]);
    assert_eq!(w.sh("git status --short; cat gone/a d; readlink e; test -x list"), "in\nfile\ngone\n");
}

#[test]
fn a_branch_is_landed_on_where_it_is_checked_out_or_without_a_checkout() {
    let w = repository(WORK);
    let run = finished(&w);
    w.sh("git switch -qc side; echo 0 >> list");
    w.ok(&["land", &run]);
    assert_landed(&w, "main");
    assert_eq!(w.sh("git status --short -b; cat gone"), "## side\n M list\nbye\n");

    let run = finished(&w);
    w.sh("git worktree add -q -b third '../else where' side");
    w.ok(&["land", &run, "--into", "third"]);
    assert_landed(&w, "third");
    assert_eq!(w.sh("cd '../else where'; git status --short; tail -1 list"), "nine\n");
}

#[test]
fn a_branch_that_is_unknown_or_in_the_middle_of_something_is_refused() {
    let w = repository(WORK);
    w.sh("git switch -q --detach");
    let run = finished(&w);
    w.lev(&["land", &run]).failed_with(1, "name a branch with --into");
    for branch in ["nowhere", "main~0", "--all", ""] {
        w.lev(&["land", &run, &format!("--into={branch}")]).failed_with(2, "has no branch");
    }
    w.lev(&["land", &run, "--into", &format!("lev/{run}")]).failed_with(2, "is its own branch");

    w.sh(
        "git switch -q main; git commit -q --allow-empty -m second; git rebase -q HEAD~ --exec false 2>/dev/null; true",
    );
    w.lev(&["land", &run, "--into", "main"]).failed_with(1, "in the middle of a rebase");
    w.sh("git rebase --abort");
    w.ok(&["land", &run, "--into", "main"]);
    assert_landed(&w, "main");
}

#[test]
fn a_lock_that_another_git_holds_leaves_the_checkout_as_it_was() {
    let w = repository(WORK);
    let run = finished(&w);
    let before = state_of(&w);
    for lock in [".git/index.lock", ".git/refs/heads/main.lock"] {
        w.write(lock, "");
        w.lev(&["land", &run]).failed_with(1, ".lock");
        w.sh(&format!("rm {lock}"));
        assert_eq!(state_of(&w), before);
    }
    w.ok(&["land", &run]);
    assert_landed(&w, "main");
}

#[test]
fn a_run_that_has_left_its_branch_lands_its_files_and_that_branch_stays() {
    let w = repository("git commit -q --allow-empty -m aside; git switch -qc elsewhere main; echo new > new");
    let run = finished(&w);
    w.ok(&["land", &run]);
    assert_eq!(w.sh(&format!("cat new; git log -1 --format=%s lev/{run}")), "new\naside\n");
}

#[test]
fn a_run_that_started_in_anothers_worktree_lands_there_once_that_one_is_idle() {
    let w = repository(WORK);
    let outer = w.run(&["--worktree"]);
    w.request(&outer, 0);
    let inner = w.run(&["--worktree", "--yolo", "--workdir", place(&w, &outer).to_str().unwrap()]);
    w.completes(&inner);
    w.lev(&["land", &inner]).failed_with(1, &format!("run {outer} is waiting_input"));
    w.ok(&["cancel", &outer]);
    assert_has(&w.ok(&["land", &inner]), &format!("on lev/{outer}"));
    w.lev(&["land", &outer]).failed_with(0, "the run ended as cancelled");
    assert_landed(&w, "main");
}
