//! Worktrees stay listed until they are landed or dropped, and `lev ps` knows their projects.

use super::*;

fn states(w: &World, flags: &[&str]) -> Vec<String> {
    let listing = w.json(&[&["ps"], flags].concat());
    listing["worktrees"].as_array().into_iter().flatten().map(|it| it["state"].as_str().unwrap().into()).collect()
}

#[test]
fn force_drops_a_worktree_with_its_changes_and_its_branch() {
    let w = repository(&format!("{WORK}; chmod a-w sub"));
    let before = state_of(&w);
    let run = finished(&w);
    assert_eq!(w.ok(&["rm", "--force", &run]), format!("removed {run}\n"));
    assert_eq!((state_of(&w), w.sh("ls -A ../.lev/worktrees")), (before, String::new()));
}

#[test]
fn a_kept_worktree_is_listed_after_its_run_has_gone_and_can_be_landed_or_dropped() {
    let w = repository(WORK);
    let [dropped, landed] = [finished(&w), finished(&w)];
    assert_eq!(states(&w, &[]), ["not_landed"; 2]);
    w.lev(&["rm", &dropped]).failed_with(0, &format!("`lev rm --force {dropped}`"));
    w.ok(&["prune", "--older-than", "0s"]);
    w.ok(&["daemon", "stop"]);
    assert_eq!(states(&w, &["--all"]), ["run_removed"; 2]);
    let _daemon = w.daemon(&[]);
    let listing = w.ok(&["ps"]);
    assert!(listing.contains(&dropped) && listing.contains("run removed"), "{listing}");

    w.lev(&["rm", &dropped]).failed_with(1, "it holds changes");
    let tail = &dropped[dropped.len() - 12..][..8];
    assert_eq!(w.ok(&["rm", "-f", tail]), format!("removed the worktree of {tail}\n"));
    w.ok(&["land", &landed]);
    assert_landed(&w, "main");
    assert!(states(&w, &[]).is_empty());
}

#[test]
fn a_worktree_that_an_older_release_has_kept_is_recognised_unless_its_link_leads_elsewhere() {
    let w = repository(WORK);
    let [sound, forged] = [finished(&w), finished(&w)];
    w.ok(&["rm", &sound, &forged]);
    w.sh(&format!("cd ../.lev/worktrees; rm *.kept; echo \"gitdir: $HOME/work/.git\" > {forged}/.git"));
    w.lev(&["land", &forged, "--into", "main"]).failed_with(1, "no repository knows its worktree");
    w.ok(&["rm", "--force", &forged]);
    w.sh(&format!("git worktree prune; git branch -D lev/{forged}"));
    w.lev(&["land", &sound]).failed_with(1, "--into");
    w.ok(&["land", &sound, "--into", "main"]);
    assert_landed(&w, "main");
}

#[test]
fn force_leaves_a_worktree_to_the_fork_that_has_it() {
    let w = repository(WORK);
    let run = finished(&w);
    let fork = w.json(&["fork", &run, "--yolo", "-t", "More."])["run_id"].as_str().unwrap().to_owned();
    w.completes(&fork);
    w.lev(&["rm", "--force", &run]).failed_with(0, "another run works");
    w.lev(&["rm", "--force", &run]).failed_with(1, "another run works there");
    w.ok(&["rm", "--force", &fork, &run]);
    assert!(!place(&w, &run).exists());
}

#[test]
fn ps_shows_each_runs_project_and_filters_by_it() {
    let w = repository("touch new");
    let in_worktree = finished(&w);
    w.sh("mkdir '../café shop' 'café shop'");
    let elsewhere = w.run(&["--yolo", "--workdir", "../café shop"]);
    w.completes(&elsewhere);
    assert_eq!(w.json(&["ps", "--project"])["finished"][0]["project"], json!(w.work));
    let cases = [("work", true), ("./café shop", true), ("café shop", false), ("../café shop", false)];
    for (project, is_work) in cases {
        let listing = w.ok(&["ps", "--project", project]);
        assert_eq!((listing.contains(&in_worktree), listing.contains(&elsewhere)), (is_work, !is_work), "{project}");
        assert_eq!(listing.contains("  café shop  "), !is_work);
    }
    assert_has(&w.ok(&["ps", "-p", "nowhere"]), "no runs in that project");
}
