//! Commands under the real supervisor, in a made-up home. Each refusal has a control that runs unconfined.

mod files;
mod processes;
mod sockets;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_core::{Clearance, Review, ToolCall};
use lev_process::Supervisors;
use lev_process::sandbox::{self, Confinement};
use lev_protocol::{CallResult, CallStatus, Env, RunId};
use lev_tools::{PreparedCall, Workspace};

use crate::harness::*;

/// The ABIs at which the means of confinement change.
const ABIS: [u32; 6] = [1, 2, 3, 5, 6, 9];

struct Site {
    root: PathBuf,
    rules: Confinement,
    env: Env,
    program: PathBuf,
    _folder: tempfile::TempDir,
}

/// A fresh site for each of [`ABIS`]. One that the kernel lacks is lowered to the kernel's.
fn at_each_abi() -> impl Iterator<Item = Site> {
    ABIS.into_iter().map(|abi| {
        println!("at ABI {abi}");
        let mut site = Site::new();
        site.rules.max_abi = Some(abi);
        site
    })
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(4 * DEADLINE, work).await.expect("the command did not end") })
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("lev é ").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let rules = Confinement {
            workdir: root.join("home/work"),
            lev_home: root.join("home/state"),
            socket: root.join("run/control"),
            home: root.join("home"),
            ..Confinement::default()
        };
        for folder in [&rules.workdir, &rules.lev_home, &root.join("run")] {
            std::fs::create_dir_all(folder).unwrap();
        }
        if let Err(why) = sandbox::check(&rules) {
            panic!("this test cannot run here: {why}");
        }
        let env = [("PATH", "/usr/bin:/bin"), ("HOME", rules.home.to_str().unwrap()), ("LC_ALL", "C.UTF-8")];
        let env = Env(env.map(|(name, text)| (name.into(), text.into())).into());
        Self { root, rules, env, program: env!("CARGO_BIN_EXE_lev").into(), _folder: folder }
    }

    /// The ABI that commands really get.
    fn abi(&self) -> u32 {
        let kernel: u32 = sandbox::describe_support(false).split(' ').nth(2).unwrap().parse().unwrap();
        kernel.min(self.rules.max_abi.unwrap_or(kernel))
    }

    fn at(&self, in_home: &str) -> PathBuf {
        self.rules.home.join(in_home)
    }

    fn write(&self, in_home: &str, text: &str) -> PathBuf {
        let path = self.at(in_home);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    /// Has supervisors start by way of a script, in which `$lev` is the real binary.
    fn wrap(&mut self, script: &str) {
        let script = format!("#!/bin/sh\nlev='{}'\n{script}\n", env!("CARGO_BIN_EXE_lev"));
        // Another process writes it, or a fork of this one could still hold it open when it is to run.
        let source = self.write("wrapper.txt", &script);
        let program = self.root.join("wrapper");
        assert!(std::process::Command::new("cp").args([&source, &program]).status().unwrap().success());
        std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o755)).unwrap();
        self.program = program;
    }

    fn prepare(&self, arguments: Value, confined: bool) -> PreparedCall {
        let call = json!({"id": 1, "wire_id": "1", "tool": "shell", "arguments": arguments.to_string()});
        let call: ToolCall = serde_json::from_value(call).unwrap();
        let Confinement { workdir, lev_home, .. } = self.rules.clone();
        let workspace = Workspace { workdir, results: lev_home.join("results"), lev_home, ..Workspace::default() };
        let Review::Action(action) = lev_tools::review(&workspace, &Default::default(), &call) else {
            panic!("{arguments} is invalid")
        };
        PreparedCall {
            secrets: Default::default(),
            hints: Default::default(),
            sightings: Default::default(),
            run: RunId::new("test", 0, 0),
            workspace,
            clearance: Clearance { call, paths: action.preview.paths, stamp: None, seen_files: Default::default() },
            env: self.env.clone(),
            supervisors: Arc::new(Supervisors::new(
                self.program.clone(),
                self.rules.lev_home.join("jobs"),
                Default::default,
            )),
            job: None,
            may_leave_sandbox: true,
            max_result_bytes: 100_000,
            sandbox: confined.then(|| self.rules.clone()),
        }
    }

    fn run(&self, line: &str, confined: bool) -> CallResult {
        block_on(lev_tools::run(self.prepare(json!({"command": line}), confined), std::future::pending(), |_| {}))
    }

    /// Returns the output.
    #[track_caller]
    fn succeeds(&self, line: &str, confined: bool) -> String {
        let result = self.run(line, confined);
        assert_eq!(result.status, CallStatus::Completed, "`{line}`, confined: {confined}\n{}", result.text);
        result.text.split_once('\n').unwrap_or_default().1.trim_end().to_owned()
    }

    #[track_caller]
    fn allows(&self, line: &str) -> String {
        self.succeeds(line, true)
    }

    /// The line starts, and fails for want of permission.
    #[track_caller]
    fn stops(&self, line: &str) {
        let result = self.run(line, true);
        assert!(matches!(result.exit_code, Some(1..)), "`{line}` was not stopped: {}", result.text);
        assert_has(&result.text, "outside_sandbox: true");
    }

    #[track_caller]
    fn refuses(&self, line: &str) {
        self.stops(line);
        self.succeeds(line, false);
    }

    fn temporary_folders(&self) -> usize {
        std::fs::read_dir(self.rules.lev_home.join("tmp")).unwrap().count()
    }
}

fn python(code: &str) -> String {
    format!("python3 - <<'END'\nimport ctypes, fcntl, os, resource, signal, socket, termios\n{code}\nEND")
}

#[test]
fn ordinary_work_goes_on() {
    for site in at_each_abi() {
        site.write(".gitconfig", "[user]\nname = A\nemail = a@example.invalid\n");
        site.write("work/a.c", "#include <stdio.h>\nint main() { puts(\"built\"); }\n");
        let git = "git init -q && git add . && git commit -qm first && git status --short && git log --format=%s";
        assert_eq!(site.allows(git), "first");
        assert_eq!(site.allows("cc a.c -o a && ./a"), "built");
        let shell = "echo a >b; echo c >b; chmod +x b; cp -p b d; mkdir e; mv d e; cat <(cat e/d) >/dev/stderr; \
                     head -c1 /dev/urandom >/dev/null; rm -r e; sleep 60 & kill $!; ulimit -n 99; yes | head -1";
        assert_eq!(site.allows(&format!("set -e; {shell}")), "c\ny");
        let code = "import asyncio, shutil, subprocess, tempfile\nshutil.copy2('b', tempfile.mkdtemp())\n\
                    asyncio.run(asyncio.sleep(0))\nsubprocess.run(['echo', 'ran'])";
        assert_eq!(site.allows(&python(code)), "ran");
    }
}

#[test]
fn cargo_builds_with_the_users_toolchain() {
    for abi in [2, 9] {
        let mut site = Site::new();
        site.rules.max_abi = Some(abi);
        let toolchain = Path::new(env!("CARGO")).parent().unwrap();
        site.env.0.insert("PATH".into(), format!("{}:/usr/bin:/bin", toolchain.display()));
        site.write(".cargo/credentials.toml", "");
        site.write("work/Cargo.toml", "[package]\nname = \"a\"\nedition = \"2021\"\n[workspace]\n");
        site.write("work/src/lib.rs", "pub const WORD: &str = \"built\";");
        site.write("work/src/main.rs", "fn main() { println!(\"{}\", a::WORD) }");
        assert_eq!(site.allows("cargo run -q --offline"), "built");
    }
}

#[test]
fn it_holds_for_a_user_who_is_not_root() {
    for mut site in at_each_abi() {
        site.write(".ssh/key", "secret");
        site.write("notes", "plain");
        let linked = site.write("dotfiles/token", "secret");
        std::os::unix::fs::symlink(linked, site.at(".ssh/token")).unwrap();
        if rustix::process::geteuid().is_root() {
            site.succeeds("chown -R 65534:65534 ~/..", false);
            site.wrap(r#"chown -R 65534 ../state/jobs; exec setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/9 "$@" 9<"$lev""#);
        }
        // As `/home` is on some systems.
        std::fs::set_permissions(&site.root, std::fs::Permissions::from_mode(0o311)).unwrap();
        assert_eq!(site.allows("test $(id -u) != 0 && cp ~/notes . && cat notes"), "plain");
        for line in ["cat ~/.ssh/key", "touch ~/new", "cat /proc/$PPID/environ", "kill -0 $PPID"] {
            site.refuses(line);
        }
        for folder in [".ssh", "dotfiles"] {
            site.allows(&format!("chmod 0 ~/{folder}"));
            let line = format!("chmod 700 ~/{folder} && cat ~/dotfiles/token");
            assert_has(&site.run(&line, true).text, &format!("{folder} to see what to hide"));
            site.succeeds(&line, false);
        }
        site.allows(r#"cd "$TMPDIR" && mkdir -p a/b && touch a/b/c && chmod 0 a/b a ."#);
        assert_eq!(site.temporary_folders(), 0);
        std::fs::set_permissions(&site.root, std::fs::Permissions::from_mode(0o700)).unwrap();
    }
}

#[test]
fn a_command_does_not_run_if_it_cannot_be_confined() {
    let mut site = Site::new();
    site.rules.max_abi = Some(0);
    assert_has(&sandbox::check(&site.rules).unwrap_err(), "confines nothing");
    assert_has(&site.run("touch ran", true).text, "cannot start the shell: the Landlock ABI is limited to 0");
    site.rules.max_abi = None;
    site.rules.hidden.push(site.at("work/.env"));
    let result = site.run("touch ran", true);
    assert_eq!((result.status, result.exit_code), (CallStatus::Failed, None));
    assert_has(&result.text, ".env lies in the workdir");
    assert!(!site.at("work/ran").exists());
    assert_eq!(site.temporary_folders(), 0);
}

#[test]
fn only_a_confined_failure_that_looks_like_a_refusal_is_explained() {
    let mut site = Site::new();
    site.rules.writable.push(site.write("log", ""));
    let note = site.run("touch ~/new", true).text;
    assert_has(&note, &format!("write only to the workdir, {} and $TMPDIR", site.at("log").display()));
    assert_has(&note, "has no network");
    for (line, confined) in
        [("echo wrong; false", true), ("echo Permission denied", true), ("echo Permission denied; false", false)]
    {
        assert!(!site.run(line, confined).text.contains("sandbox"), "{line}");
    }
}
