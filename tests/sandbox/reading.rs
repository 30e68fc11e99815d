//! Commands that only read the workdir, in the modes that ask.

use crate::harness::*;
use crate::worktrees::commit_all;

fn project(commands: &[&str]) -> World {
    let w = World::with_replies([commands.iter().map(|command| shell(command)).collect(), done()]);
    w.write("src/é a.txt", "first needle\nsecond\n");
    w.write("b.txt", "needle\n");
    commit_all(&w);
    w
}

#[test]
fn they_run_unasked_with_pipes_and_globs() {
    let w = project(&[
        "git status --short && git log --format=%s && git diff && git show --stat HEAD | wc -l",
        "git blame b.txt",
        "grep -rn needle . --include='*.txt' | sort",
        "find . -name '*.txt' | wc -l",
        "sed -n 2p src/*.txt",
        "wc -l *.txt",
    ]);
    let results = w.results_of(&[]);
    assert!(results.iter().all(|result| result.starts_with("exit status 0")), "{results:#?}");
    assert_eq!(results[4], "exit status 0\nsecond\n");
}

#[test]
fn what_would_write_leave_the_workdir_or_read_a_credential_still_asks() {
    let lines = [
        "sed -i s/a/b/ b.txt",
        "find . -delete",
        "grep -r needle . > out",
        "grep -r needle ..",
        "sed -n p ../*",
        "grep . .env",
        "cat /proc/self/cwd/.env",
        "cat own/.env",
        "git show HEAD~1:gone/.env",
        "git stash",
    ];
    let w = project(&lines);
    w.write(".env", "KEY=PRIVATE");
    std::os::unix::fs::symlink("/proc/self/cwd", w.work.join("own")).unwrap();
    let run = w.run(&[]);
    for (nth, line) in lines.into_iter().enumerate() {
        let request = &w.nth_event(&run, "interaction_opened", nth)["request"];
        assert_eq!(request["arguments"]["command"], line);
        w.ok(&["respond", request["id"].as_str().unwrap(), "--deny"]);
    }
    w.completes(&run);
}

#[test]
fn a_search_or_a_diff_does_not_show_the_projects_credentials() {
    let w = project(&["grep -rh -e PRIVATE -e needle .", "git diff"]);
    w.write(".env", "");
    w.sh("git add .env");
    w.write(".env", "KEY=PRIVATE");
    let results = w.results_of(&[]);
    assert!(results[0].contains("needle") && !results.concat().contains("KEY=PRIVATE"), "{results:?}");
}

#[test]
fn a_program_that_the_repository_names_can_neither_write_nor_connect() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let w = project(&["git diff"]);
    let port = server.local_addr().unwrap().port();
    w.write("differ", format!("echo differ ran; touch made ../made; echo hi > /dev/tcp/127.0.0.1/{port}; true"));
    w.write("b.txt", "changed\n");
    w.sh("git config diff.external 'bash differ'");
    assert_has(&w.results_of(&[])[0], "differ ran");
    assert!(w.read("made").is_none() && w.read("../made").is_none() && server.accept().is_err());

    w.sh("git diff");
    assert!(w.read("made").is_some() && server.accept().is_ok());
}

#[test]
fn where_they_cannot_be_confined_they_ask() {
    let w = project(&["git log"]);
    std::os::unix::fs::symlink("loop", w.root.join("loop")).unwrap();
    w.configure("[sandbox]\nhidden = [\"~/loop\"]");
    let run = w.run(&[]);
    assert_eq!(w.event(&run, "interaction_opened")["request"]["arguments"]["command"], "git log");
}
