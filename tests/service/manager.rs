//! A stand-in for systemd and launchd, with one service. Its `systemctl` and `launchctl` pass their words to a thread.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::harness::*;

const CONTROL_PROGRAM: &str = r#"#!/bin/sh
here=${0%/*}
mkfifo "$here/$$"
IFS='	'
printf '%s\n' "$$	$*" > "$here/calls"
IFS=' ' read -r status text < "$here/$$"
rm "$here/$$"
printf '%b\n' "$text" >&"$((status + 1))"
exit "$status"
"#;

/// A `NOTIFY_SOCKET`.
pub struct Notices {
    pub path: PathBuf,
    socket: UnixDatagram,
}

impl Notices {
    pub fn at(path: &Path) -> Self {
        let socket = UnixDatagram::bind(path).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self { path: path.into(), socket }
    }

    pub fn next(&self) -> Option<String> {
        let mut notice = [0; 4096];
        self.socket.recv(&mut notice).ok().map(|length| String::from_utf8_lossy(&notice[..length]).into_owned())
    }
}

pub struct Manager {
    pub calls: Vec<String>,
    pub is_away: bool,
    pub has_failed: bool,
    /// A verb that fails.
    pub refuses: &'static str,
    /// The unit that was enabled, or the agent that is loaded.
    file: Option<PathBuf>,
    daemon: Option<Process>,
    notices: Notices,
    units: PathBuf,
}

/// The words of a line in a unit, as systemd reads them.
fn words(line: &str) -> Vec<String> {
    let line = line.replace("%%", "%");
    let mut words = vec![String::new()];
    let mut is_quoted = false;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            ' ' if !is_quoted => words.push(String::new()),
            '\\' => words.last_mut().unwrap().extend(chars.next()),
            c => words.last_mut().unwrap().push(c),
        }
    }
    words
}

/// The command line and the variables in a unit or an agent.
fn parse(text: &str) -> (Vec<String>, Vec<(String, String)>) {
    let values = |key: &'static str| text.lines().filter_map(move |line| line.strip_prefix(key));
    if let Some(line) = values("ExecStart=").next() {
        let pair = |line| words(line)[0].split_once('=').map(|(name, value)| (name.into(), value.into()));
        return (words(&line.replace("$$", "$")), values("Environment=").filter_map(pair).collect());
    }
    let plain =
        |xml: &str| xml.replace("</string>", "").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
    let pairs = values("    <key>").filter_map(|line| line.split_once("</key><string>"));
    (values("    <string>").map(plain).collect(), pairs.map(|(name, value)| (name.into(), plain(value))).collect())
}

impl Manager {
    fn pid(&mut self) -> Option<u32> {
        let daemon = &mut self.daemon.as_mut()?.0;
        daemon.try_wait().unwrap().is_none().then(|| daemon.id())
    }

    /// As systemd does, it waits for readiness if asked to. Returns false if the daemon exits first.
    fn start(&mut self, waits: bool) -> bool {
        if self.pid().is_some() {
            return true;
        }
        let (line, variables) = parse(&std::fs::read_to_string(self.file.as_ref().unwrap()).unwrap());
        let mut command = Command::new(&line[0]);
        command
            .args(&line[1..])
            .env_clear()
            .envs(variables)
            .current_dir("/")
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        command.envs(waits.then_some(("NOTIFY_SOCKET", &self.notices.path)));
        // A binary that was just copied is busy while another test's child holds it open.
        self.daemon = Some(Process(until("the daemon to start", || command.spawn().ok())));
        !waits
            || until("readiness or an exit", || {
                let has_exited = self.pid().is_none();
                let is_ready = std::iter::from_fn(|| self.notices.next()).any(|notice| notice.contains("READY=1\n"));
                (is_ready || has_exited).then_some(is_ready)
            })
    }

    /// Returns the exit code of a daemon that reports readiness and then ends by itself.
    pub fn start_and_wait(&mut self) -> Option<i32> {
        assert!(self.start(true));
        self.daemon.take()?.exit_code()
    }

    /// Returns the daemon's exit code.
    pub fn stop(&mut self) -> Option<i32> {
        self.pid()?;
        let mut daemon = self.daemon.take()?;
        daemon.signal(Signal::TERM);
        daemon.exit_code()
    }

    fn answer(&mut self, words: &[&str]) -> Result<String, &'static str> {
        self.calls.push(words.join(" "));
        let wanted = |file: &Path| file.with_file_name("default.target.wants").join(file.file_name().unwrap());
        match *words {
            _ if self.is_away => return Err("Failed to connect to bus: No medium found"),
            _ if words.contains(&self.refuses) => return Err("Refused."),
            ["--user", "show", "--property=ActiveState,SubState,Result", _] => {
                let state = if self.has_failed { "failed" } else { "inactive" };
                return Ok(format!("ActiveState={state}\\nSubState=dead\\nResult=start-limit-hit"));
            }
            ["--user", "show", _, name] => {
                let file = Some(self.units.join(name)).filter(|file| file.exists()).unwrap_or_default();
                return Ok(format!("MainPID={}\\nFragmentPath={}", self.pid().unwrap_or(0), file.display()));
            }
            ["--user", "enable", file] => {
                let file = self.file.insert(file.into());
                std::fs::create_dir_all(wanted(file).parent().unwrap()).unwrap();
                let _ = std::os::unix::fs::symlink(&file, wanted(file));
            }
            ["--user", "disable", name] => drop(std::fs::remove_file(wanted(&self.units.join(name)))),
            ["--user", "start", _] => return self.start(true).then(String::new).ok_or("Job failed."),
            ["--user", "stop", _] => drop(self.stop()),
            ["--user", "daemon-reload" | "reset-failed", ..] | ["enable", _] => {}
            ["print", domain] if !domain.contains("lev") => {}
            ["print" | "kickstart" | "bootout", _] if self.file.is_none() => return Err("Could not find service"),
            ["print", _] => return Ok(self.pid().map(|pid| format!("\\tpid = {pid}")).unwrap_or_default()),
            ["bootstrap", _, file] if self.file.is_none() => {
                self.file = Some(file.into());
                self.start(false);
            }
            ["kickstart", _] => drop(self.start(false)),
            ["bootout", _] => drop((self.stop(), self.file.take())),
            _ => return Err("Unknown command"),
        }
        Ok(String::new())
    }
}

/// A world whose user has a manager.
pub struct Host<'a> {
    world: &'a World,
    manager: Arc<Mutex<Manager>>,
    folder: PathBuf,
}

impl<'a> Host<'a> {
    pub fn new(world: &'a World) -> Self {
        let folder = world.root.join("manager");
        std::fs::create_dir(&folder).unwrap();
        for program in ["systemctl", "launchctl"] {
            // A file that this process had open for writing could be busy when it is run.
            let script = ["-c", "printf %s \"$1\" > \"$0\"", &format!("../manager/{program}"), CONTROL_PROGRAM];
            finish(world.program("sh", &script));
            std::fs::set_permissions(folder.join(program), PermissionsExt::from_mode(0o700)).unwrap();
        }
        mkfifoat(CWD, folder.join("calls"), Mode::RWXU).unwrap();
        let calls = std::fs::File::options().read(true).write(true).open(folder.join("calls")).unwrap();
        let notices = Notices::at(&folder.join("notify"));
        let units = world.root.join(".config/systemd/user");
        let manager = Manager {
            calls: vec![],
            is_away: false,
            has_failed: false,
            refuses: "",
            file: None,
            daemon: None,
            notices,
            units,
        };
        let manager = Arc::new(Mutex::new(manager));
        let shared = Arc::clone(&manager);
        let replies = folder.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(calls).lines().map(Result::unwrap).take_while(|line| !line.is_empty()) {
                let words: Vec<_> = line.split('\t').collect();
                let answer = shared.lock().unwrap().answer(&words[1..]);
                let reply = answer.map_or_else(|why| format!("1 {why}\n"), |text| format!("0 {text}\n"));
                std::fs::write(replies.join(words[0]), reply).unwrap();
            }
        });
        Self { world, manager, folder }
    }

    pub fn set<T>(&self, change: impl FnOnce(&mut Manager) -> T) -> T {
        change(&mut self.manager.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn pid(&self) -> Option<u32> {
        self.set(Manager::pid)
    }

    /// A `PATH` with the stand-in first.
    pub fn path(&self) -> String {
        let own = Path::new(env!("CARGO_BIN_EXE_lev")).parent().unwrap();
        format!("{}:{}:/usr/bin:/bin", self.folder.display(), own.display())
    }

    pub fn lev_with(&self, env: &[(&str, &str)], arguments: &[&str]) -> Ran {
        self.world.lev_with(&[&[("PATH", &*self.path())], env].concat(), arguments)
    }

    pub fn lev(&self, arguments: &[&str]) -> Ran {
        self.lev_with(&[], arguments)
    }

    /// It must succeed with no warning.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.lev(arguments);
        assert!(ran.code == Some(0) && !ran.err.contains("warning"), "lev {arguments:?}: {}", ran.err);
        ran.out
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        self.set(|manager| manager.daemon = None);
        let _ = std::fs::write(self.folder.join("calls"), "\n");
        // The world's own last command has the real manager on its PATH, and must find no service.
        for folder in [".config", "Library"] {
            let _ = std::fs::remove_dir_all(self.world.root.join(folder));
        }
    }
}
