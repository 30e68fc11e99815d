use std::os::unix::fs::{PermissionsExt, symlink};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::shell::spellings;

fn workspace() -> (tempfile::TempDir, Workspace) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let workspace = Workspace {
        workdir: root.join("work"),
        lev_home: root.join("home"),
        results: root.join("home/results"),
        ..Workspace::default()
    };
    std::fs::create_dir_all(workspace.workdir.join("sub")).unwrap();
    symlink("../..", workspace.workdir.join("sub/out")).unwrap();
    (folder, workspace)
}

/// Each command as `reads`, `program …` or `=text`, then `>` if the line writes.
fn needs(text: &str) -> String {
    let line = analyse(&workspace().1, text).line;
    let describe = |command: &ShellCommand| match &command.grant {
        _ if command.only_reads => "reads".into(),
        Grant::Program(program) => format!("{program} …"),
        Grant::Exact(text) => format!("={text}"),
        other => panic!("{other:?}"),
    };
    let mut parts: Vec<_> = line.commands.iter().map(describe).collect();
    if line.writes {
        parts.push(">".into());
    }
    parts.join(", ")
}

#[test]
fn a_plain_line_needs_a_grant_for_each_command() {
    let cases = [
        ("cargo test --all 2>&1 | tail -n 20", "cargo test …, reads"),
        ("cd sub && ls -la\n(git status; echo 'a; b' \"é\")", "reads, reads, git status …, echo …"),
        ("echo x >> 'a b' 2>/dev/null", "echo …, >"),
        ("echo x &> a", "echo …, >"),
        ("git branch -a; git branch -D main; git push --forc", "git branch …, =git branch -D main, =git push --forc"),
        ("# All of them.\ncargo test \\\n  --all # twice", "cargo test …"),
        ("git commit -m \"Say \\\"no\\\"\"", "git commit …"),
        ("git commit -m \"$(cat <<'EOF'\nIt's `done`\n\n$(rm a)\nEOF\n)\"", "git commit …"),
        ("git -c core.pager=x log", "=git -c core.pager=x log"),
        ("sh -c 'touch a'", "=sh -c 'touch a'"),
        ("timeout 5 touch a; npm run x; rm a", "touch …, =npm run x, =rm a"),
        ("tail -f a; grep -R x; ./ls", "=tail -f a, =grep -R x, =./ls"),
        (
            "cat ../a; touch /a; cp --target-directory=/ a; cc -o/a",
            "=cat ../a, =touch /a, =cp --target-directory=/ a, =cc -o/a",
        ),
    ];
    for (line, expected) in cases {
        assert_eq!(needs(line), expected, "{line}");
    }
}

#[test]
fn a_test_runner_needs_one_grant_however_it_is_started() {
    let cases = [
        (".venv/bin/pytest -q tests/a.py::b", ".venv/bin/pytest …"),
        ("PYTHONPATH=src CI=1 timeout 60 pytest -x", "pytest …"),
        ("python3 -m pytest -k a", "python3 -m pytest …"),
        ("uv run pytest", "uv run pytest …"),
        ("NODE_ENV=test npm run test -- -u", "npm run test …"),
        ("RUST_BACKTRACE=1 nice -n 5 cargo test", "cargo test …"),
        ("go test -run A ./...", "go test …"),
    ];
    for (line, expected) in cases {
        assert_eq!(needs(line), expected, "{line}");
    }
}

#[test]
fn a_variable_or_a_flag_that_makes_a_runner_do_more_needs_an_exact_grant() {
    let lines = [
        "LD_PRELOAD=a.so pytest",
        "PATH=. pytest",
        "PYTHONPATH=/tmp pytest",
        "PYTHONPATH=. python3 a.py",
        "RAILS_ENV=production rspec",
        "CI=$(id) pytest",
        "pytest --basetemp=src",
        "go test -exec rm",
        "npm run test --script-shell=./x",
        "timeout --foreground 5 pytest",
    ];
    for line in lines {
        assert_eq!(needs(line), format!("={line}"));
    }
}

#[test]
fn what_can_discard_work_needs_an_exact_grant() {
    let lines = [
        "git checkout -- a",
        "git restore a",
        "git reset a",
        "git stash list",
        "git clean -n",
        "git rm a",
        "git worktree list",
        "git rebase main",
        "git merge --abort",
        "git commit --amend",
        "git switch --discard-changes main",
        "git branch -C a b",
        "git push origin +main",
        "git push origin :main",
        "git wipe-alias now",
        "cp a b",
        "mv a b",
        "tee a",
        "uniq a b",
        "truncate a -s 0",
        "pytest tests --basetemp=sub",
        "hg revert a",
        "hg update -C main",
        "aws s3 cp a b",
        "docker volume rm a",
    ];
    for line in lines {
        assert_eq!(needs(line), format!("={line}"));
    }
    let harmless = "git commit -m 'clean up'; git push origin main; pytest -x tests; gh pr view 1";
    assert_eq!(needs(harmless), "git commit …, git push …, pytest …, gh pr view …");
}

#[test]
fn a_redirect_that_empties_a_file_and_a_read_of_a_credential_need_an_exact_grant() {
    let (_folder, workspace) = workspace();
    for name in ["notes", ".env"] {
        std::fs::write(workspace.workdir.join(name), "text").unwrap();
    }
    let is_exact = |line| matches!(analyse(&workspace, line).line.commands[0].grant, Grant::Exact(_));
    let lines = ["echo > notes", "cat .env", "cat < .env", "echo >> notes", "echo > new", "cat notes"];
    assert_eq!(lines.map(is_exact), [true, true, true, false, false, false]);
}

#[test]
fn commands_that_change_gits_hooks_or_config_are_known() {
    let (_folder, workspace) = workspace();
    let is_cautioned =
        |line: &&str| crate::review::caution::of_command(&workspace, &analyse(&workspace, line)).is_some();
    let changing = [
        "echo x >> .git/config",
        "cp a .git/hooks/pre-commit",
        "cd .git && tee config",
        "sed -i s/a/b/ sub/.git/config",
        "git config core.fsmonitor ./a",
        "git config core.hooksPath \"$PWD/hooks\"",
        "git config --unset core.hooksPath",
        "for hook in hooks/*; do cp \"$hook\" .git/hooks/; done",
        "echo x > \"$PWD/.git/hooks/a\"",
        "echo x > $(git rev-parse --git-dir)/hooks/a",
        "rm .git/hooks/pre-commit",
        "git -C sub config set --local alias.a '!b'",
    ];
    let others = [
        "cat < .git/config",
        "cp .git/config a",
        "git config user.name A",
        "git config --get a.b c",
        "du .git",
        "rm -rf clone/.git",
        "git config --type bool core.bare",
        "echo x >> .git/info/exclude",
        "cp * sub",
    ];
    assert_eq!(changing.into_iter().chain(others).filter(is_cautioned).collect::<Vec<_>>(), changing);
}

#[test]
fn any_other_line_needs_a_grant_for_exactly_itself() {
    let lines = [
        "PATH=/x ls",
        "ls $(touch a)",
        "ls `touch a`",
        "cat \"$HOME/a\"",
        "cat ~/a",
        "cat *",
        "tail -2>&1",
        "find . <& --delete",
        "cat {a,/b}",
        "cat <(touch a)",
        "ls\\\n a",
        "cat \"$(cat <<EOF\n$(touch a)\nEOF\n)\"",
        "cat \"$(cat <<'EOF'\na\nEOF\ntouch a\nEOF\n)\"",
        "ls() { touch a; }; ls",
        "for f in a; do ls; done",
        "export PATH=.; ls",
        "printf -v PATH .; ls",
        "cd; ls",
        "cd sub; cat out/a",
        "cd sub && rm a",
        "cd sub/..; ls",
        "cat < ../a",
        "cat < a /b",
        "ls\rtouch a",
        "ls 'open",
        "cat <<E\n$(touch a)\nE",
    ];
    for line in lines {
        assert_eq!(needs(line), format!("={line}"));
    }
    for line in [
        "echo $(echo x > a)",
        "if true; then echo x > $a; fi",
        "echo x 1<> a",
        "cat > a <<E\nx\nE",
        "cat <<E > a\nx\nE",
    ] {
        assert_eq!(needs(line), format!("={line}, >"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The programs `p` and `q` log how they were called.
    #[test]
    fn bash_runs_no_command_that_a_plain_line_did_not_show(
        tokens in prop::collection::vec(prop::sample::select(&[
            "p", "p", "p ", "p ", "q", " q", " q", "q ", " ", " ", "a", " a", "\n", "\n", ";", "; p", "|", "| q", "| p", "&&", "||", "(", ")",
            "'", "\"", "'a q'", "\"q\"", "\\", "#", "=", "<", ">", "> a", "2", "2>&1", ">&", "-", "$", "!", "%", ":", "\t",
            " #", " \\\n", "\"\\\"\"", "\"\\\\\"",
        ][..]), 1..9),
    ) {
        let (folder, workspace) = workspace();
        let text = format!("p {}", tokens.concat());
        let line = analyse(&workspace, &text).line;
        if line.commands.iter().any(|command| command.plain_words.is_empty()) {
            return Ok(());
        }
        let spellings = spellings::spellings_of(&spellings::take_apart(&text).commands);
        for command in &line.commands {
            prop_assert!(spellings.contains(&command.text), "no rule could deny {:?} in {:?}", command.text, text);
        }
        let log = folder.path().join("log");
        let script = "#!/bin/sh\nIFS=,\nprintf '%s\\n' \"${0##*/},$*\" >> ../log\n";
        for name in ["p", "q"] {
            std::fs::write(folder.path().join(name), script).unwrap();
            std::fs::set_permissions(folder.path().join(name), std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        let mut bash = std::process::Command::new("/bin/bash");
        bash.args(["-c", &text]).env_clear().env("PATH", folder.path()).current_dir(&workspace.workdir).output().unwrap();
        let shown: String = line.commands.iter().map(|it| format!("{},{}\n", it.plain_words[0], it.plain_words[1..].join(","))).collect();
        for ran in std::fs::read_to_string(log).unwrap_or_default().lines() {
            prop_assert!(shown.lines().any(|shown| shown == ran), "{:?} ran {:?}, but showed {:?}", text, ran, shown);
        }
        prop_assert!(line.writes || std::fs::read_dir(&workspace.workdir).unwrap().count() == 1, "{:?} wrote a file", text);
    }
}
