//! What is left out, who is taken to have made a change, and what the store frees.

use lev_restore::{MAX_FILE_BYTES, RestoreError};

use super::*;

const NONE: [&str; 0] = [];

/// Waits until the file system's clock has left the files that are there well behind.
const LET_FILES_AGE: &str = "sleep 0.05";

#[test]
fn what_was_ignored_is_not_deleted_when_the_rules_change() {
    let mut project =
        Project::new("printf '.env\\r\\nmodules/\\r\\n' > .gitignore; mkdir modules; echo 1 | tee .env modules/m");
    project.command("rm .gitignore; touch new");
    assert_eq!(project.undo(0), NONE);
    assert_eq!([".env", "modules/m", "new"].map(|path| project.read(path).is_some()), [true, true, false]);
}

#[test]
fn what_the_run_has_only_moved_here_is_not_deleted() {
    let mut project = Project::new(&format!(
        "printf 'data\\nraw\\n*.key\\n' > .gitignore; mkdir data raw
         echo 1 | tee data/x data/y raw/r a.key b.key ../outside tracked; echo 0 > replaced; {LET_FILES_AGE}"
    ));
    project
        .command("mv data/x x; mv data/y replaced; mv raw in; touch in/new; mv a.key a; mv b.key b; mv ../outside .");
    project.command("echo 2 | tee -a a b; mv tracked renamed; echo 2 >> renamed");
    project.folder = None;
    project.command("mv a a2");
    assert_eq!(project.undo(0), ["a.key", "a2", "b", "b.key", "in/r", "outside", "raw", "replaced", "x"]);
    for path in ["a2", "b", "in/r", "outside", "x", "tracked"] {
        assert!(project.read(path).is_some(), "{path}");
    }
    assert_eq!((project.read("in/new"), project.read("renamed")), (None, None));
}

#[test]
fn a_file_that_comes_back_from_a_backup_or_out_of_the_runs_own_build_is_undone() {
    let mut project =
        Project::new(&format!("echo build > .gitignore; mkdir src; echo 1 | tee src/a src/b; {LET_FILES_AGE}"));
    let start = project.tree();
    project.command("echo fix >> src/a; cp src/a ../backup; echo mutant > src/a; mkdir build; echo 1 > build/made");
    project.command(&format!("{LET_FILES_AGE}; mv ../backup src/a; mv src ../aside"));
    project.command("mv ../aside src; mv build/made src; rmdir build; echo 2 >> src/b");
    assert_eq!((project.undo(0), project.tree()), (Vec::new(), start));
}

#[test]
fn a_change_to_credentials_is_named_and_they_are_never_copied() {
    for rules in ["", "id_rsa"] {
        let mut project = Project::new(&format!("echo {rules} > .gitignore; head -c 500000 /dev/urandom > id_rsa"));
        project.tool("id_rsa", "echo more >> id_rsa");
        project.command("echo more >> id_rsa");
        assert_eq!(project.undo(0), ["id_rsa"]);
        assert!(project.stored_bytes() < 500_000);
    }
}

#[test]
fn a_file_that_has_grown_too_large_comes_back_once_it_is_out_of_the_way() {
    let mut project = Project::new("echo 1 > a");
    project.command(&format!("truncate -s {} a", MAX_FILE_BYTES + 1));
    assert_eq!(project.undo(0), ["a"]);
    project.user("mv a ../large");
    for _ in 0..2 {
        assert_eq!((project.undo(0), project.read("a")), (Vec::new(), Some("1\n".into())));
    }
}

#[test]
fn a_file_that_becomes_ignored_or_that_a_tool_writes_is_followed() {
    let mut project = Project::new("echo build > .gitignore; mkdir build; echo 1 | tee a build/old build/other");
    let start = project.tree();
    project.command("echo a >> .gitignore; echo 2 > a");
    project.tool("build/old", "echo 2 > build/old");
    project.tool("build/new", "echo 2 > build/new");
    project.command("rm .gitignore");
    assert_eq!(project.undo(0), NONE);
    assert_eq!(project.tree(), start);
}

#[test]
fn a_nested_repository_has_its_files_restored_and_its_git_folder_left_alone() {
    let mut project = Project::new("mkdir -p sub/.git secret; echo 1 | tee sub/a sub/.git/HEAD secret/key");
    project.command("echo 2 | tee sub/a sub/.git/HEAD secret/key");
    assert_eq!(project.undo(0), NONE);
    let texts = ["sub/a", "sub/.git/HEAD", "secret/key"].map(|path| project.read(path).unwrap());
    assert_eq!(texts, ["1\n", "2\n", "2\n"]);
}

#[test]
fn the_rules_of_the_repository_above_hold_unless_they_ignore_the_folder_itself() {
    for (rules, log_stays) in [("*.log", true), ("*", false)] {
        let mut project = Project::new(&format!("mkdir ../.git; echo '{rules}' > ../.gitignore"));
        project.command("touch a a.log");
        project.undo(0);
        assert_eq!((project.read("a"), project.read("a.log").is_some()), (None, log_stays), "{rules}");
    }
}

#[test]
fn a_file_that_is_too_large_and_a_pipe_are_named_and_never_touched() {
    let large = MAX_FILE_BYTES + 1;
    let mut project = Project::new(&format!("truncate -s {large} gone shrunk; echo 1 > grown"));
    project.command(&format!("rm gone; echo 1 > shrunk; truncate -s {large} grown new; mkfifo pipe .gitignore"));
    let all = [".gitignore", "gone", "grown", "new", "pipe", "shrunk"];
    assert!(project.patch(DiffFormat::Text).remarks[0].ends_with(&all.join(", ")));
    assert_eq!(project.undo(0), all);
    assert!(["grown", "new", "pipe", "shrunk"].iter().all(|path| project.root.join(path).exists()));
}

#[test]
fn a_link_that_takes_a_folders_place_leads_no_write_elsewhere() {
    let mut project = Project::new("mkdir d e ../outside; echo 1 | tee d/x e/x");
    project.command("rm d/x e/x");
    project.user("rmdir d e; mkdir inside; ln -s ../outside d; ln -s inside e");
    assert_eq!(project.undo(0), ["d/x", "e/x"]);
    assert_eq!((project.read("../outside/x"), project.read("inside/x")), (None, None));
}

#[test]
fn a_save_between_the_plan_and_the_write_is_kept() {
    let mut project = Project::new("echo 1 | tee a b");
    project.command("echo 2 | tee a b c");
    let (_, point) = project.begin_undo(0);
    project.user("echo mine | tee a c");
    let kept: Vec<_> = project.finish_undo(point).kept.into_iter().map(|kept| kept.path).collect();
    assert_eq!(kept, ["a", "c"]);
    assert_eq!(["a", "b", "c"].map(|path| project.read(path).unwrap()), ["mine\n", "1\n", "mine\n"]);
}

#[test]
fn a_named_path_counts_for_the_run_that_named_it_and_not_for_anothers_command() {
    let mut project = Project::new("");
    let other = RunId("other".into());
    project.scan(&Scope::All);
    let span = Span { owners: vec![other.clone()], scope: Scope::All, ended_at: None };
    project.folder().open_span(other.clone(), span, 1).unwrap();
    project.user("touch by-command");
    project.tool("by-tool", "touch by-tool");
    project.scan(&Scope::All);
    let paths: Vec<_> = project.folder().close_span(&other).files.into_iter().map(|file| file.path).collect();
    assert_eq!(paths, ["by-command"]);
    project.undo(0);
    assert_eq!((project.read("by-tool"), project.read("by-command")), (None, Some(String::new())));
}

#[test]
fn what_changed_after_unwatched_work_ended_is_the_users() {
    let mut project = Project::new("");
    project.scan(&Scope::All);
    project.user("touch of-run");
    let made = project.root.join("of-run").metadata().unwrap();
    let ended_at = SystemTime::UNIX_EPOCH + std::time::Duration::new(made.ctime() as u64, made.ctime_nsec() as u32);
    project.user("touch of-user; while [ ! of-user -nt of-run ]; do touch of-user; done");

    let run = project.run.clone();
    let span = Span { owners: vec![run.clone()], scope: Scope::All, ended_at: Some(ended_at) };
    project.folder().open_span(run, span, 1).unwrap();
    project.scan(&Scope::All);
    let patch = project.patch(DiffFormat::Stat);
    assert_eq!(patch.files.iter().map(|file| &*file.file.path).collect::<Vec<_>>(), ["of-run"]);
}

#[test]
fn a_patch_has_the_runs_lines_and_not_those_that_the_user_wrote_in_between() {
    let mut project = Project::new("seq 30 > list");
    project.command("sed -i s/^1$/first/ list");
    project.user("sed -i s/^15$/mine/ list");
    project.command("sed -i s/^30$/last/ list");
    let patch = project.patch(DiffFormat::Text);
    let text: String = patch.files.iter().map(|file| file.patch.as_str()).collect();
    assert!(text.contains("+first") && text.contains("+last") && !text.contains("mine"), "{text}");
    assert!(patch.remarks[0].ends_with("several parts: list"));
}

#[test]
fn the_oldest_points_go_at_the_cap_and_the_run_knows_it() {
    let mut project = Project::new("");
    project.max_store_bytes = 1 << 20;
    for _ in 0..12 {
        project.command("head -c 200000 /dev/urandom > a");
    }
    let before_last = project.tree();
    let since = project.seq + 1;
    project.command("echo short > a");
    let database_bytes = project.scratch.path().join("restore.db").metadata().unwrap().len();
    assert!(database_bytes <= 1 << 20, "{database_bytes}");
    assert!(project.history().has_lost_points);
    let start = lev_restore::Moment { seq: 2, time: SystemTime::now(), was_scanned: true, written: Default::default() };
    assert!(project.folder().past_state(&start).unwrap().is_in_doubt());
    project.undo(since);
    assert_eq!(project.tree(), before_last);

    project.user("head -c 2000000 /dev/zero > large");
    assert!(matches!(project.folder().scan(&Scope::All, 99), Err(RestoreError::TooLarge(_))));
}

#[test]
fn forgetting_a_run_frees_its_copies_and_leaves_anothers() {
    let mut project = Project::new("head -c 1000000 /dev/urandom > shared");
    project.command("head -c 1000000 /dev/urandom > a");
    project.command("rm a");
    let first = std::mem::replace(&mut project.run, RunId("second".into()));
    let start = project.tree();
    project.command("rm shared");
    project.folder = None;

    project.store.forget(&[first]).unwrap();
    assert!((1_000_000..1_200_000).contains(&project.stored_bytes()), "{}", project.stored_bytes());
    project.undo(0);
    assert_eq!(project.tree(), start);
    project.folder = None;
    project.store.forget(&[project.run.clone()]).unwrap();
    assert!(project.stored_bytes() < 100_000, "{}", project.stored_bytes());
}

#[test]
fn each_step_back_finds_the_latest_work_that_is_still_in_effect() {
    let mut project = Project::new("");
    project.command("touch a");
    project.command("touch b");
    let [first, second] = project.history().points[..] else { panic!("there are two points") };
    let in_effect = |project: &Project| project.history().latest_in_effect().map(|point| point.seq);
    project.undo(second.seq);
    assert_eq!(in_effect(&project), Some(first.seq));
    project.undo(first.seq);
    assert_eq!(in_effect(&project), None);
    project.undo(project.history().undo_in_effect().unwrap().seq);
    assert_eq!((in_effect(&project), project.read("a").is_some()), (Some(first.seq), true));
    project.undo(project.history().undo_in_effect().unwrap().seq);
    assert!(project.read("b").is_some() && project.history().undo_in_effect().is_none());
}
