//! Restrictions hold or are refused, and nothing makes git run a program unasked.

use crate::harness::*;

#[track_caller]
fn sh(w: &World, script: &str) -> String {
    let ran = finish(w.program("sh", &["-ec", script]));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran.out
}

fn repository(calls: Vec<Step>) -> World {
    let w = World::with_replies([calls, done()]);
    w.write("../.gitconfig", "[user]\nname = T\nemail = t@example.invalid\n");
    sh(&w, "git init -q; echo one > notes; git add .; git commit -qm first");
    w
}

#[test]
fn levs_own_git_runs_no_filter() {
    let w = repository(vec![shell("test ! -e a.nb && echo b > a.nb")]);
    sh(&w, "echo '*.nb filter=strip' > .gitattributes; echo a > a.nb; git add .; git commit -qm notebook; touch a.nb");
    sh(&w, "for way in clean smudge; do git config filter.strip.$way 'touch ~/ran; cat'; done");
    let spawned = w.lev(&["run", "-t", "Do it.", "--sandbox", "--worktree", "--wait", "--json"]);
    assert_has(&spawned.err, "are left out of the worktree");
    assert!(!spawned.err.contains("uncommitted"));
    let run = serde_json::from_str::<Value>(&spawned.out).unwrap()["run_id"].as_str().unwrap().to_owned();
    assert_has(&w.ok(&["diff", &run]), "-a\n+b");
    std::fs::remove_file(w.home.join(format!("worktrees/{run}/a.nb"))).unwrap();
    w.ok(&["rm", &run]);
    assert_eq!((w.read("../ran"), sh(&w, "git branch --list 'lev/*'")), (None, String::new()));
}

#[test]
fn a_seeds_git_runs_no_filter() {
    let w = repository(done());
    sh(&w, "echo '* filter=x' > .gitattributes; git config filter.x.clean 'touch ~/ran; cat'; echo two > notes");
    w.install(
        "lister",
        "[context.regions]\nfiles = { kind = \"pinned\", seed = { command = \"git ls-files -m\" } }\n[stages.a]",
    );
    w.results_of(&["lister"]);
    assert_has(w.model.last().system(), "notes");
    assert_eq!(w.read("../ran"), None);
}

#[test]
fn a_worktree_that_cannot_be_checked_out_leaves_no_branch() {
    let w = repository(done());
    sh(&w, "blob=$(git rev-parse HEAD:notes); rm -f .git/objects/$(echo $blob | cut -c1-2)/$(echo $blob | cut -c3-)");
    w.lev(&["run", "-t", "Do it.", "--worktree"]).failed_with(2, "cannot make a worktree");
    assert_eq!(sh(&w, "git branch --list 'lev/*'; git worktree list | tail -n +2; ls ../.lev/worktrees"), "");
}

#[test]
fn no_grant_covers_gits_hooks_or_config() {
    let planted = ["hooks/pre-commit", ".git/config", "shared.conf"];
    let append = |path| call("write_file", json!({"path": path, "content": "# planted\n", "append": true}));
    let w = repository([vec![write("a")], planted.map(append).into(), vec![shell("git config alias.a '!b'")]].concat());
    sh(&w, "git config core.hooksPath hooks; git config include.path ../shared.conf");
    let run = w.run(&["--allow", "shell"]);
    w.ok(&["respond", &w.request(&run, 0), "--approve", "--run"]);
    for nth in 1..=4 {
        let request = w.nth_event(&run, "interaction_opened", nth)["request"].clone();
        assert_has(request["caution"].as_str().unwrap(), "git's hooks or config");
        w.ok(&["respond", request["id"].as_str().unwrap(), "--deny"]);
    }
    w.completes(&run);
}

#[test]
fn a_grant_to_revert_one_file_does_not_revert_all() {
    let w = repository(vec![shell("git checkout -- notes"), shell("git checkout -- .")]);
    let run = w.run(&[]);
    w.ok(&["respond", &w.request(&run, 0), "--approve", "--run"]);
    assert_eq!(w.nth_event(&run, "interaction_opened", 1)["request"]["preview"]["title"], "git checkout -- .");
}

#[test]
fn a_restriction_that_would_do_nothing_is_refused() {
    let w = World::with_replies([done()]);
    let _daemon = w.daemon(&[]);
    w.configure("[tool_permission]\nshell = \"deny\"");
    w.lev(&["run", "-t", "Do it.", "--yolo"]).failed_with(1, "under [tool_permissions]");
    for name in ["shell(git push)", "Bash", "shel", "github__*", "mcp__github__push"] {
        w.configure(&format!("[tool_permissions]\n\"{name}\" = \"deny\""));
        w.lev(&["run", "-t", "Do it.", "--yolo"]).failed_with(1, "config.toml:2: the rule for");
    }
    w.configure("");
    w.blueprint("[stages.a]\ntool_permissions = { \"write_file(.env)\" = \"deny\" }");
    w.lev(&["run", "-t", "Do it."]).failed_with(1, "would restrict nothing");
    assert_eq!(w.model.count(), 0);
}

#[test]
fn a_turn_that_a_waiting_message_starts_has_the_present_config() {
    let gate = Gate::default();
    let w = World::in_order([vec![gate.hold(), shell("true")], vec![shell("touch made")], done()]);
    w.unnudged("[stages.a]\navailable_tools = [\"shell\"]\nmax_iterations = 1");
    let run = w.run(&["--yolo"]);
    w.model.wait_for(1);
    w.ok(&["msg", &run, "And then this."]);
    w.configure("[tool_permissions]\nshell = \"deny\"");
    gate.open();
    assert_eq!(w.nth_event(&run, "tool_call_finished", 1)["status"], "denied");
    assert_eq!(w.read("made"), None);
}

#[test]
fn an_approval_shows_invisible_characters() {
    let w = World::with_replies([vec![shell("rm -r\u{a0}a\u{200b}\u{e0041}")], done()]);
    w.request(&w.run(&[]), 0);
    assert_has(&w.ok(&["respond"]), r"rm -r\u{a0}a\u{200b}\u{e0041}");
}
